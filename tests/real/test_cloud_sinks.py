"""A real gateway in front of each store, read back with the vendors' clients."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest
from azure.storage.blob import generate_container_sas

from support import databricks_files
from support.gateway import wait_for
from support.stores import AZURE_ACCOUNT, AZURE_KEY
from support.stub import ChaosRelay, Relay, refusing_url

pytest_plugins = ["support.stores"]

BUFFER = {"buffer": {"flush_seconds": 0.1}}


@pytest.fixture
def gateway_to(new_gateway):
    """Makes a gateway, not yet serving, whose sink and quarantine have these settings."""

    def make(sink):
        gateway = new_gateway(sinks={"lake": sink}, quarantine="lake", defaults={"sinks": ["lake"]})
        gateway.add_table("meal")
        gateway.acme = gateway.add_client("acme", grants={"*": ["write"]})
        gateway.admin = gateway.add_client("admin", admin=True)
        return gateway

    return make


def post_all(clients, ids):
    """Posts a record for each id, through the clients in turn, and gives the replies."""
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(lambda number: clients[number % len(clients)].post("meal", {"id": number}), ids))


def landed_ids(store):
    return sorted(record["id"] for record in store.landed("meal"))


def test_a_direct_sink_has_the_file_by_the_time_of_the_reply(store, gateway_to):
    gateway = gateway_to(store.settings).start()
    reply = gateway.acme.post("meal", '{"id": 1, "item": "crêpe", "kcal": 72.500}\n{"id": 2}')
    assert reply.status == 200
    key = f"incoming/meal/{reply.json['id']}.json"
    assert store.keys("incoming") == [key]
    assert store.read(key).decode() == '{"id":1,"item":"crêpe","kcal":72.500}\n{"id":2}\n'


def test_a_buffered_sink_lands_every_record_once(store, gateway_to):
    gateway = gateway_to(store.settings | BUFFER).start()
    assert {reply.status for reply in post_all([gateway.acme], range(40))} == {202}
    wait_for(lambda: len(landed_ids(store)) >= 40, "the drain")
    gateway.stop()
    assert landed_ids(store) == list(range(40))


def test_the_quarantine_keeps_refused_bodies_and_replays_them(store, gateway_to):
    gateway = gateway_to(store.settings).start()
    unreadable, invalid = gateway.acme.post("meal", "{oops"), gateway.acme.post("meal", '{"id": "one"}')
    assert (unreadable.status, invalid.status) == (400, 422)
    assert store.read(f"bad_files/meal/{unreadable.json['id']}.body") == b"{oops"
    assert store.read(f"bad_records/meal/{invalid.json['id']}.body") == b'{"id": "one"}'
    assert json.loads(store.read(f"bad_records/meal/{invalid.json['id']}.reason.json"))["client"] == "acme"
    assert invalid.json["id"] in gateway.acme.get("/api/meal/rejects").body.decode()

    gateway.add_table("meal", {"type": "object"})
    gateway.run("rejects", "replay", "meal", "--all", code=1)  # one of the two is still unreadable
    assert store.landed("meal") == [{"id": "one"}]


@pytest.mark.parametrize("buffer", [{}, BUFFER], ids=["direct", "buffered"])
def test_no_acknowledged_record_is_lost_or_doubled_on_a_bad_network(cloud_store, gateway_to, buffer):
    with ChaosRelay(cloud_store.port) as relay:
        gateway = gateway_to(cloud_store.settings_at(relay.url) | buffer).start()
        statuses = []

        def has_met_all_mischief():
            statuses.extend(
                reply.status for reply in post_all([gateway.acme], range(len(statuses), len(statuses) + 8))
            )
            return relay.mischief.keys() == relay.ODDS.keys() and len(statuses) >= 48

        wait_for(has_met_all_mischief, "each kind of fault", timeout=200)
        acknowledged = {number for number, status in enumerate(statuses) if status in (200, 202)}
        wait_for(lambda: acknowledged <= set(landed_ids(cloud_store)), "the drain", timeout=200)
        gateway.stop()
    landed = landed_ids(cloud_store)
    assert len(landed) == len(set(landed))
    assert set(statuses) <= {200, 202, 503}
    assert len(acknowledged) >= 0.9 * len(statuses)


def test_two_gateways_share_a_bucket_and_duckdb_reads_it_as_a_table(store, gateway_to, tmp_path):
    sink = store.settings | {"layout": "{zone}/{table}/source={client}/date={date}"}
    replies = post_all([gateway_to(sink).start().acme for _ in range(2)], range(60))
    assert {reply.status for reply in replies} == {200}

    keys = store.keys("incoming/meal")
    assert len(keys) == 60
    for key in keys:
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).write_bytes(store.read(key))
    query = (
        "SELECT source, count(*), count(DISTINCT id) FROM read_json(?, hive_partitioning = true) GROUP BY ALL"
    )
    assert duckdb.execute(query, [f"{tmp_path}/incoming/meal/**/*.json"]).fetchall() == [("acme", 60, 60)]


def test_a_store_that_hangs_gives_503_and_holds_up_no_other_table(new_store, gateway_to):
    store = new_store("s3")
    with Relay(store.port) as relay, ThreadPoolExecutor(1) as sender:
        relay.respond = relay.hang
        gateway = gateway_to(store.settings_at(relay.url) | {"timeout": 3})
        gateway.configure(sinks=gateway.settings["sinks"] | {"landing": {"type": "local", "path": "landing"}})
        gateway.add_table("snack", sinks=["landing"])
        gateway.start()

        stuck = sender.submit(post_all, [gateway.acme], range(16))
        wait_for(lambda: len(relay.requests) >= 16, "the uploads")
        assert gateway.acme.post("snack", {"id": 1}).status == 200
        assert not stuck.done()
        assert {(reply.status, "Retry-After" in reply.headers) for reply in stuck.result()} == {(503, True)}
        assert gateway.request("GET", "/readyz").status == 200

        relay.respond = relay.forward
        assert gateway.acme.post("meal", {"id": 99}).status == 200
    assert landed_ids(store) == [99]


def test_a_refusal_says_so_when_the_quarantine_is_down(cloud_store, gateway_to):
    with refusing_url() as url:
        gateway = gateway_to(cloud_store.settings_at(url) | {"timeout": 0.3}).start()
        replies = [gateway.acme.post("meal", body) for body in ("{oops", {"id": "one"})]
    assert [(reply.status, reply.json["kept"]) for reply in replies] == [(400, False), (422, False)]


def test_a_probe_passes_and_leaves_nothing_behind(cloud_store, gateway_to):
    gateway = gateway_to(cloud_store.settings).start()
    gateway.run("check", "--connect")
    assert gateway.acme.get("/api/check").status == 200
    assert cloud_store.every_key() == []


def read_only(store):
    if store.kind == "databricks":
        return {"token": databricks_files.READ_ONLY_TOKEN}
    if store.kind == "azure":
        sas = generate_container_sas(
            AZURE_ACCOUNT, store.container, AZURE_KEY, permission="rl", expiry="2099-01-01"
        )
        return {"credentials": "sas", "sas": sas}
    policy = {
        "Version": "2012-10-17",
        "Statement": [{"Effect": "Allow", "Action": "s3:Get*", "Resource": "arn:aws:s3:::*"}],
    }
    role = {"RoleArn": "arn:aws:iam::123456789012:role/reader", "RoleSessionName": "test"}
    keys = store.connect("sts").assume_role(Policy=json.dumps(policy), **role)["Credentials"]
    return {
        "access_key_id": keys["AccessKeyId"],
        "secret_access_key": keys["SecretAccessKey"],
        "session_token": keys["SessionToken"],
    }


def test_a_probe_names_what_is_wrong_and_no_secret(cloud_store, new_gateway):
    good, kind, secret = cloud_store.settings, cloud_store.kind, "d3JvbmdzZWNyZXQh"
    wrong_secret = {"s3": "secret_access_key", "azure": "key", "databricks": "token"}[kind]
    missing = {
        "s3": {"bucket": "absent"},
        "azure": {"container": "absent"},
        "databricks": {"path": "/Volumes/a/b/c"},
    }
    with refusing_url() as url:
        faults = {
            "the address is wrong": cloud_store.settings_at(url) | {"timeout": 0.3},
            "the credential was refused": good | {wrong_secret: secret},
            "permission was denied": good | read_only(cloud_store),
            "does not exist": good | missing[kind],
        }
        sinks = {f"sink{number}": settings for number, settings in enumerate(faults.values())}
        gateway = new_gateway(sinks=sinks, quarantine="sink0", defaults={"sinks": ["sink0"]})
        acme, admin = gateway.add_client("acme"), gateway.add_client("admin", admin=True)
        command = gateway.run("check", "--connect", code=None)
        gateway.start()
        to_admin, to_provider = admin.get("/api/check"), acme.get("/api/check")
    assert command.returncode != 0
    assert (to_admin.status, to_provider.status) == (503, 503)
    for report in (command.stdout + command.stderr, to_admin.body.decode()):
        for name, cause in zip(sinks, faults, strict=True):
            assert re.search(f"{name}(?:(?!sink\\d).)*{cause}", report, re.S), report
        assert secret not in report
    assert "127.0.0.1" not in to_provider.body.decode()
    assert secret not in gateway.log_path.read_text()
