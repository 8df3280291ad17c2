"""How a replica reaches a real PostgreSQL: TLS, passwords, rights, and `check --connect`."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from support.fleet import new_fleet  # noqa: F401
from support.gateway import wait_for
from support.postgres import PASSWORD, database, postgres  # noqa: F401
from support.stub import make_certificate


def complaint(replica, code=1):
    return replica.run("check", "--connect", code=code).stderr


def has_schema(database):
    return bool(database.run("SELECT 1 FROM pg_namespace WHERE nspname = 'landfall'"))


def keyed_status(client, key):
    return client.post("meal", {"id": 1}, {"Idempotency-Key": key}).status


def meal_fleet(new_fleet, *arguments, **settings):
    fleet = new_fleet(*arguments, **settings)
    fleet.add_table("meal")
    return fleet, fleet.add_client("acme", grants={"meal": ["write"]})


def test_check_reaches_the_database_only_when_asked_and_changes_nothing(new_fleet, database):
    (replica,) = new_fleet(1)
    replica.run("check", "--connect")
    assert not has_schema(database) and not (replica.folder / "state/fleet.json").exists()
    replica.env["FLEET_URL"] = database.url.replace(PASSWORD, "not-the-secret")
    replica.run("check")
    said = complaint(replica)
    assert "password authentication failed" in said and "not-the-secret" not in said
    replica.env["FLEET_URL"] = f"{database.url}?options=-c%20default_transaction_read_only%3Don"
    assert "read-only" in complaint(replica)


def test_check_names_tables_from_a_later_release(new_fleet, database):
    (replica,) = new_fleet(1)
    replica.run("pull", "forget", "orders", code=None)
    database.run("UPDATE landfall.versions SET version = 99 WHERE concern = 'pull'")
    assert '"pull" tables have format version 99' in complaint(replica, code=2)


def test_a_user_needs_only_its_schema_and_its_password_can_be_rotated(new_fleet, database, tmp_path):
    user, file = f"{database.name}_user", tmp_path / "password"
    database.run(f"CREATE USER {user} PASSWORD 'first one'")
    file.write_text("first one\n")
    url = f"postgresql://{user}@127.0.0.1:{database.port}/{database.name}"
    fleet, (acme,) = meal_fleet(new_fleet, 1, url, fleet={"password_file": str(file)})
    assert "may not make tables in the schema landfall" in complaint(fleet[0])
    database.run(f"CREATE SCHEMA landfall AUTHORIZATION {user}")
    fleet[0].run("check", "--connect")
    fleet.start()
    assert keyed_status(acme, "a") == 200

    database.run(f"ALTER USER {user} PASSWORD 'second'")
    database.run("SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE usename = %s", [user])
    assert keyed_status(acme, "b") == 503
    file.write_text("second\r\n")
    wait_for(lambda: keyed_status(acme, "b") == 200, "the new password to be used")


def test_tls_verifies_the_server(new_fleet, postgres, database, tmp_path):
    data = postgres.folder / "data"
    certificate = make_certificate(data)
    shutil.chown(data / "server.key", data.owner())
    database.run("ALTER SYSTEM SET ssl_cert_file = 'server.pem'")
    database.run("ALTER SYSTEM SET ssl = on")
    database.run("SELECT pg_reload_conf()")
    wait_for(lambda: database.run("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()") == [(True,)])

    url = f"{database.url}?sslmode=verify-full&sslrootcert="
    fleet, (acme,) = meal_fleet(new_fleet, 1, f"{url}{make_certificate(tmp_path)}")
    assert "certificate verify failed" in complaint(fleet[0])
    fleet[0].env["FLEET_URL"] = f"{url}{certificate}"
    fleet.start()
    assert [keyed_status(acme, key) for key in "aab"] == [200] * 3
    assert len(fleet.landed("meal")) == 2
    ours = (
        "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)"
        " WHERE application_name = 'landfall'"
    )
    assert database.run(ours) == [(True,)]


def test_replicas_that_start_together_make_the_tables_once(new_fleet, database):
    fleet, clients = meal_fleet(new_fleet, 5)
    with ThreadPoolExecutor() as together:
        list(together.map(lambda replica: replica.start(), fleet))
    assert [keyed_status(client, "one") for client in clients] == [200] * 5
    assert len(fleet.landed("meal")) == 1
    assert [event for each in fleet for event in each.events() if event["level"] != "info"] == []


@pytest.mark.parametrize("password", ["hunter/two", "one@hunter", "12/hunter", "hunter?@two"])
def test_a_password_that_a_url_would_split_is_named_and_not_shown(new_gateway, password):
    url = "postgresql://landfall:{}@127.0.0.1:1/landfall?application_name=a@b"
    gateway = new_gateway(fleet={"postgres": url.format(password)})
    done = gateway.run("check", code=None)
    said = done.stdout + done.stderr
    assert done.returncode and "fleet.postgres" in said and "hunter" not in said
    gateway.configure(fleet={"postgres": url.format(quote(password, safe=""))})
    gateway.run("check")
