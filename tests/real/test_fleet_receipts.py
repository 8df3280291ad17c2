"""Receipts from any replica of a fleet."""

import json

import pytest

from support.fleet import new_fleet  # noqa: F401
from support.gateway import wait_for
from support.postgres import database, postgres  # noqa: F401
from support.receipts import HELD, QUICK, WRITE, ask, listed, local, unknown_like


def a_fleet(new_fleet, buffer=False):
    fleet = new_fleet(sinks={"landing": local(buffer)})
    fleet.add_table("meal")
    return fleet, fleet.add_client("acme", grants=WRITE)


def test_any_replica_answers_at_once(new_fleet):
    fleet, acme = a_fleet(new_fleet, HELD)
    fleet.start()
    sent = acme[0].post("meal", {"id": 1})
    assert ask(acme[1], sent).json["state"] == "buffered"
    acme[0].post("meal", {"id": 2})
    assert len(listed(acme[1])) == 2
    assert acme[1].get(unknown_like(sent)).status == 404
    fleet[0].run("drain")
    wait_for(lambda: ask(acme[1], sent).json["state"] == "landed", "the landing")
    fleet[0].stop()
    assert acme[1].get(unknown_like(sent)).status == 404


@pytest.mark.parametrize("buffer", [False, QUICK])
def test_what_only_a_dead_replica_could_know_is_not_denied(new_fleet, buffer):
    fleet, acme = a_fleet(new_fleet, buffer)
    fleet.start()
    sent = acme[0].post("meal", {"id": 1})
    fleet[0].kill()
    assert ask(acme[1], sent).status in (200, 503)
    assert acme[1].get(unknown_like(sent)).status == 503
    assert acme[1].get("/api/meal/deliveries").json["complete"] is False
    fleet[0].start()
    wait_for(lambda: ask(acme[1], sent).json["state"] == "landed", "the landing")
    assert acme[1].get(unknown_like(sent)).status == 404


def test_a_forgotten_replica_is_not_waited_for(new_fleet):
    fleet, acme = a_fleet(new_fleet)
    fleet.start()[0].kill()
    sent = acme[1].post("meal", {"id": 1})
    replica = json.loads((fleet[0].folder / "state/replica.json").read_text())["id"]
    assert acme[1].get(unknown_like(sent)).status == 503
    wait_for(
        lambda: fleet[1].run("fleet", "forget", replica, code=None).returncode == 0, "it to count as down"
    )
    assert acme[1].get(unknown_like(sent)).status == 404


def test_receipts_come_into_a_fleet_and_wait_out_its_database(new_fleet):
    fleet, acme = a_fleet(new_fleet)
    first, url = fleet[0], fleet[0].env["FLEET_URL"]
    shared = first.settings.pop("fleet")
    first.configure()
    first.start()
    sent = [acme[0].post("meal", {"id": 1})]
    first.stop()
    first.configure(fleet=shared)
    first.env["FLEET_URL"] = f"host={first.folder} dbname=none"
    first.start()
    sent.append(acme[0].post("meal", {"id": 2}))
    assert (sent[1].status, ask(acme[0], sent[1]).status) == (200, 503)
    fleet[1].start()
    assert ask(acme[1], sent[1]).status == 503
    assert acme[1].get(unknown_like(sent[1])).status == 404
    first.kill()
    first.env["FLEET_URL"] = url
    first.start()
    assert [ask(acme[1], each).json["state"] for each in sent] == ["landed", "landed"]


def test_send_does_not_take_a_dead_replicas_silence_for_a_landing(new_fleet):
    fleet, acme = a_fleet(new_fleet)
    fleet.start()[1].write("meals.jsonl", '{"id":1}\n')
    send = ["send", "--wait", "--url", fleet[1].url, "--key", acme[1].key, "meal", "meals.jsonl"]
    fleet[1].run(*send)
    fleet[0].kill()
    assert "a replica is down" in fleet[1].run(*send, code=1).stderr
    fleet[0].write("state/receipts/running", "another boot\n")
    fleet[0].start()
    fleet[1].run(*send)
    assert fleet.landed("meal") == [{"id": 1}]
