"""What became of a request, as its sender and an admin are told."""

import http.client
import json
import os
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from support.gateway import wait_for
from support.receipts import HELD, QUICK, WRITE, ask, listed, local, unknown_like

KILLS = int(os.environ.get("LANDFALL_TEST_ROUNDS", "4"))


def serving(new_gateway, buffer=False, table=None, **settings):
    gateway = new_gateway(**{"sinks": {"landing": local(buffer)}} | settings)
    gateway.add_table("meal", **table or {})
    gateway.acme = gateway.add_client("acme", grants=WRITE)
    gateway.admin = gateway.add_client("admin", admin=True)
    return gateway.start()


def test_a_buffered_request_is_followed_into_its_file(new_gateway):
    gateway = serving(new_gateway, HELD)
    sent = gateway.acme.post("meal", [{"id": 1}, {"id": 2}])
    assert sent.headers["Location"] == f"/api/meal/deliveries/{sent.json['id']}"
    receipt = gateway.acme.get(sent.headers["Location"]).json
    assert receipt.pop("time").endswith("Z")
    assert receipt == {"id": sent.json["id"], "accepted": 2, "rejected": 0, "state": "buffered"}
    gateway.run("drain")
    assert ask(gateway.acme, sent).json["state"] == "landed"
    (file,) = gateway.files("incoming", "meal")
    assert ask(gateway.admin, sent).json["sinks"] == [
        {"sink": "landing", "state": "landed", "file": f"incoming/meal/{file.name}"}
    ]


@pytest.mark.parametrize("buffer", [False, QUICK])
def test_every_judged_request_has_one_and_it_outlasts_a_kill(new_gateway, buffer):
    gateway = serving(new_gateway, buffer, {"on_invalid": "split"})
    bodies = [{"id": 1}, [], {"id": "x"}, b"{", [{"id": 2}, {"id": "x"}]]
    sent = [gateway.acme.post("meal", body) for body in bodies]
    dry = gateway.acme.post("meal?dry_run=true", {"id": 3})
    gateway.kill()
    gateway.start().run("drain")
    receipts = [ask(gateway.acme, each).json for each in sent]
    assert [(r["state"], r["accepted"], r["rejected"]) for r in receipts] == [
        ("landed", 1, 0),
        ("landed", 0, 0),
        ("refused", 0, 1),
        ("refused", 0, 0),
        ("landed", 1, 1),
    ]
    assert ask(gateway.acme, dry).status == 404
    assert listed(gateway.acme) == sorted(receipts, key=lambda receipt: receipt["id"])


def test_a_provider_sees_only_its_own(gateway):
    other = gateway.add_client("other", grants=WRITE)
    sent, theirs = gateway.acme.post("meal", {"id": 1}), other.post("meal", {"id": 2})
    assert ask(other, sent).status == gateway.acme.get("/api/meal/deliveries/nonsense").status == 404
    assert [receipt["id"] for receipt in listed(other, "client=acme")] == [theirs.json["id"]]
    assert {receipt["client"] for receipt in listed(gateway.admin)} == {"acme", "other"}
    assert listed(gateway.admin, "client=acme") == [ask(gateway.admin, sent).json]
    assert ask(gateway.admin, sent).json["sinks"][0]["file"] == f"incoming/meal/{sent.json['id']}.json"


def test_the_list_goes_by_pages_and_times(gateway):
    ids = sorted(gateway.acme.post("meal", {"id": n}).json["id"] for n in range(25))
    receipts = listed(gateway.acme, "limit=4")
    assert [receipt["id"] for receipt in receipts] == ids
    since, until = receipts[5]["time"], receipts[20]["time"]
    between = [receipt for receipt in receipts if since <= receipt["time"] < until]
    assert listed(gateway.acme, f"limit=4&since={since}&until={until}") == between
    assert gateway.acme.get("/api/meal/deliveries?until=2020-01-01").json == {"deliveries": [], "next": None}
    assert gateway.acme.get("/api/meal/deliveries?cursor=x").status == 400


def test_a_request_has_landed_only_when_every_sink_has_it(new_gateway):
    sinks = {"landing": local(QUICK), "slow": local(HELD, "slow"), "direct": local(path="direct")}
    gateway = serving(new_gateway, table={"sinks": list(sinks)}, sinks=sinks)
    (gateway.folder / "direct").write_text("in the way")
    failed = gateway.acme.post("meal", {"id": 1}, {"Idempotency-Key": "k"})
    gateway.run("drain")
    assert failed.status == 503 and gateway.landed("meal") and listed(gateway.acme) == []

    (gateway.folder / "direct").unlink()
    assert (
        ask(gateway.acme, gateway.acme.post("meal", {"id": 1}, {"Idempotency-Key": "k"})).json["state"]
        == "landed"
    )
    sent = gateway.acme.post("meal", {"id": 2})
    gateway.run("drain", "landing")
    receipt = ask(gateway.admin, sent).json
    assert receipt["state"] == "buffered"
    assert [sink["sink"] for sink in receipt["sinks"] if sink["state"] == "landed"] == ["direct", "landing"]


@pytest.mark.parametrize("buffer", [False, QUICK])
def test_kills_under_load_lose_no_receipt_and_none_runs_ahead_of_its_file(new_gateway, buffer):
    gateway = serving(new_gateway, buffer)
    chance, numbers, acknowledged = random.Random(1), iter(range(10**9)), {}

    def keep_sending():
        with suppress(OSError, http.client.HTTPException):
            for number in numbers:
                acknowledged[gateway.acme.post("meal", {"id": number}).json["id"]] = number

    for _ in range(KILLS):
        enough = len(acknowledged) + chance.randrange(1, 80)
        with ThreadPoolExecutor(4) as pool:
            for _ in range(4):
                pool.submit(keep_sending)
            wait_for(lambda enough=enough: len(acknowledged) >= enough, "some replies")
            gateway.kill()
        in_files = {record["id"] for record in gateway.landed("meal")}
        page = json.loads(gateway.run("deliveries", "meal", "--json", "--limit", 100000).stdout)
        landed = {receipt["id"] for receipt in page["deliveries"] if receipt["state"] == "landed"}
        assert {acknowledged[each] for each in landed & acknowledged.keys()} <= in_files
        gateway.start()
        assert acknowledged.keys() <= {receipt["id"] for receipt in listed(gateway.acme)}
    gateway.run("drain")
    for receipt in listed(gateway.admin):
        lines = (gateway.folder / "landing" / receipt["sinks"][0]["file"]).read_text().splitlines()
        assert receipt["id"] not in acknowledged or {"id": acknowledged[receipt["id"]]} in map(
            json.loads, lines
        )


def test_after_a_power_cut_an_unknown_id_is_not_denied(gateway):
    sent = gateway.acme.post("meal", {"id": 1})
    gateway.kill()
    assert gateway.start().acme.get(unknown_like(sent)).status == 404
    gateway.kill()
    gateway.write("state/receipts/running", "another boot\n")
    assert gateway.start().acme.get(unknown_like(sent)).status == 503
    assert gateway.acme.get("/api/meal/deliveries").json["complete"] is False
    assert gateway.acme.get(unknown_like(gateway.acme.post("meal", {"id": 2}))).status == 404


def test_old_receipts_leave_the_disk(new_gateway):
    gateway = serving(new_gateway, receipts={"keep": "1s"})
    sent = gateway.acme.post("meal", {"id": 1})
    listed(gateway.acme)

    def rows():
        with closing(sqlite3.connect(gateway.folder / "state/receipts.db", timeout=30)) as db:
            return db.execute("SELECT count(*) FROM receipt_packs").fetchone()[0]

    wait_for(lambda: not rows(), "the expiry")
    assert ask(gateway.acme, sent).status == 404


def test_the_command_shows_them_beside_a_server(gateway):
    sent = gateway.acme.post("meal", {"id": 1})
    assert sent.json["id"] in gateway.run("deliveries", "meal", "--since", "1h").stdout
    assert (
        f"incoming/meal/{sent.json['id']}.json" in gateway.run("deliveries", "meal", sent.json["id"]).stdout
    )
    assert "no such delivery" in gateway.run("deliveries", "meal", unknown_like(sent)[-36:], code=1).stderr


@pytest.mark.parametrize("was_sent_before", [False, True])
def test_send_waits_until_all_has_landed(new_gateway, was_sent_before):
    gateway = serving(new_gateway, {"flush_seconds": "2s"})
    gateway.write("meals.jsonl", '{"id":1}\n{"id":2}\n')
    send = ["send", "--url", gateway.url, "--key", gateway.acme.key, "--batch", 1, "meal", "meals.jsonl"]
    if was_sent_before:
        gateway.run(*send)
    gateway.run(*send, "--wait")
    assert gateway.landed("meal") == [{"id": 1}, {"id": 2}]


def test_a_refused_body_that_is_replayed_has_landed(new_gateway):
    gateway = serving(new_gateway)
    sent = gateway.acme.post("meal", [{"id": 1}, {"id": "x"}], {"Idempotency-Key": "k"})
    refused = ask(gateway.acme, sent).json
    gateway.run("rejects", "replay", "meal", "--all", code=None)
    assert listed(gateway.acme) == [refused] and refused["state"] == "refused"

    gateway.add_table("meal", {"type": "object"})
    gateway.run("rejects", "replay", "meal", "--all")
    again = gateway.acme.post("meal", [{"id": 1}, {"id": "x"}], {"Idempotency-Key": "k"})
    landed = refused | {"state": "landed", "accepted": 2, "rejected": 0}
    assert listed(gateway.acme) == [ask(gateway.acme, again).json] == [landed]
    (file,) = gateway.files("incoming", "meal")
    assert ask(gateway.admin, sent).json["sinks"][0]["file"] == f"incoming/meal/{file.name}"
