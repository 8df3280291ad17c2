"""A gateway's folder in its owner's CI, where none of its secrets is set."""

import json

import pytest

from support.stub import refusing_url


def lake(**sink):
    return {"sinks": {"lake": sink}}


def hashing(key):
    return {"tables": {"meal": {"transform": {"hash": ["/id"], "hash_key": key}}}}


PULL = {"table": "meal", "source": "db", "time_column": "at", "query": "SELECT $START, $END"}
KAFKA = {"type": "kafka", "brokers": "${BROKERS}", "properties": {"sasl.password": "${SECRET}"}}
NEEDY = {
    "s3 keys": lake(type="s3", bucket="${BUCKET}", access_key_id="${ID}", secret_access_key="${SECRET}"),
    "s3 environment": lake(type="s3", bucket="raw", endpoint="${ENDPOINT}", region="${REGION}"),
    "s3 container": lake(type="s3", bucket="raw", credentials="container"),
    "s3 web identity": lake(type="s3", bucket="raw", credentials="web_identity"),
    "azure key": lake(type="azure", container="raw", account="acme", key="${file:secrets/key}"),
    "azure sas": lake(type="azure", container="raw", account="acme", sas="${SECRET}"),
    "azure string": lake(type="azure", container="raw", connection_string="${SECRET}"),
    "azure environment": lake(type="azure", container="raw"),
    "azure principal": lake(type="azure", container="raw", account="acme", credentials="service_principal"),
    "databricks": lake(type="databricks", path="${VOLUME}", host="${HOST}", token="${SECRET}"),
    "databricks environment": lake(type="databricks", path="/Volumes/a/b/c"),
    "kafka": {"sinks": {"landing": {"type": "local"}, "events": KAFKA}},
    "pinot": {"sinks": {"landing": {"type": "local"}, "olap": {"type": "pinot", "controller": "${URL}"}}},
    "fleet": {"fleet": {"postgres": "postgresql://landfall:${SECRET}@db.invalid:${PORT}/landfall"}},
    "password file": {"fleet": {"postgres": "host=db.invalid", "password_file": "secrets/password"}},
    "hash": hashing("${SECRET}"),
    "schema": {"tables": {"far": {"schema": "${URL}"}}},
    "tls": {"tls": {"certificate": "tls/cert.pem", "key": "tls/key.pem"}},
    "server": {"listen": "0.0.0.0:${PORT}", "public_url": "${URL}", "trusted_proxies": ["${PROXY}"]},
    "numbers": {"loops": "${LOOPS}", "limits": {"body_bytes": "${SIZE}"}},
    "publish": {"publish": {"portal": "${URL}", "api_key": "${SECRET}", "link_secret": "${LINKS}"}},
    "pull": {
        "sources": {"db": {"type": "odbc", "connection": "${SECRET}"}},
        "pulls": {"job": PULL | {"start": "${START}", "schedule": "${WHEN}"}},
    },
}


@pytest.fixture
def folder(new_gateway):
    def make(settings):
        made = new_gateway()
        made.add_table("meal")
        made.configure(**settings)
        return made

    return make


@pytest.mark.parametrize("name", NEEDY)
def test_a_folder_is_checked_and_its_keys_are_managed_without_its_secrets(folder, name):
    gateway = folder(NEEDY[name])
    gateway.run("check", code=2)
    report = json.loads(gateway.run("check", "--no-secrets", "--json").stdout)
    assert report["ok"] and any(warning.startswith("not checked: ") for warning in report["warnings"])
    assert not (gateway.folder / "state").exists()
    gateway.run("key", "add", "acme", "--grant", "meal")
    assert json.loads(gateway.run("key", "list", "--json").stdout)["id"] == "k1"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lake(type="s3", bucket="raw", secret_acess_key="${SECRET}"), "secret_acess_key: unknown key"),
        (lake(type="s3", bucket="raw/x", secret_access_key="${SECRET}"), "bucket: must be a bare name"),
        ({"tables": {"meal": {"transform": {"hash": ["id"], "hash_key": "${SECRET}"}}}}, "JSON Pointer"),
        (hashing("${SHORT}"), "16 characters"),
        ({"policies": "${POLICIES}"}, "POLICIES is not set"),
    ],
)
def test_a_mistake_beside_a_missing_secret_still_fails(folder, mistake, message):
    assert message in folder(mistake).run("check", "--no-secrets", code=2, env={"SHORT": "abc"}).stderr


def test_an_empty_secret_counts_as_one_that_is_not_set(folder):
    done = folder(hashing("${SECRET}")).run("check", "--no-secrets", env={"SECRET": ""})
    assert "not checked: landfall.json: tables.meal.transform.hash_key: SECRET is empty" in done.stderr


def test_a_hash_key_that_is_not_set_has_not_changed(folder):
    gateway = folder(hashing("${SECRET}"))
    gateway.env = {"SECRET": "the first key of this table"}
    gateway.start().stop()
    gateway.env = {}
    gateway.run("check", "--no-secrets")
    gateway.run("check", "--no-secrets", code=2, env={"SECRET": "another key, by mistake"})


def test_a_policys_secrets_may_be_missing_too(folder):
    gateway = folder({})
    rule = {"issuer": "i", "audience": "a", "subject": "s", "secret": "${SHARED}"}
    for name in "acme", "bolt":
        keys = [{"id": "k1", "sha256": f"${{{name}_HASH}}"}]
        hooks = [{"scheme": "standard", "secret": "${SIGNING}"}]
        policy = {"keys": keys, "jwt": [rule | {"subject": name}], "webhooks": hooks}
        gateway.write(f"policies/{name}.json", policy)
    assert "2 clients" in gateway.run("check", "--no-secrets").stdout
    gateway.run("key", "rotate", "acme")
    written = (gateway.folder / "policies/acme.json").read_text()
    assert "${acme_HASH}" in written and "${SHARED}" in written


def test_keys_made_without_the_secrets_work_where_they_are_set(folder):
    gateway = folder(hashing("${SECRET}"))
    assert 'did you mean "meal"' in gateway.run("key", "add", "acme", "--grant", "meel", code=2).stderr
    old = gateway.run("key", "add", "acme", "--grant", "meal").stdout.strip()
    new = gateway.run("key", "rotate", "acme").stdout.strip()
    gateway.run("key", "revoke", "acme", "k1")
    assert "SECRET is not set" in gateway.run("serve", code=2).stderr
    gateway.env = {"SECRET": "only the server has this"}
    gateway.start()
    replies = [gateway.request("POST", "/api/meal", {"id": 1}, {"X-API-Key": key}) for key in (old, new)]
    assert [reply.status for reply in replies] == [401, 200]


def test_a_last_use_that_cannot_be_looked_up_is_not_called_never(folder):
    gateway = folder({"fleet": {"postgres": "${FLEET_URL}"}})
    gateway.add_client("acme")
    assert gateway.run("key", "list").stdout.split()[-1] == "unknown"
    with refusing_url() as url:
        gateway.run("key", "list", code=1, env={"FLEET_URL": url.replace("http", "postgresql")})


def test_nothing_is_probed_with_a_stand_in(folder):
    assert (
        "--connect needs the secrets" in folder({}).run("check", "--no-secrets", "--connect", code=2).stderr
    )
