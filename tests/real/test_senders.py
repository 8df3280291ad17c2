"""What every sender that nobody can change is promised."""

import json
import re
import subprocess

import pytest

from support.clock import clock_of
from support.disk import Outage, local_sink
from support.fleet import new_fleet  # noqa: F401
from support.gateway import BINARY, MEAL_SCHEMA, ROOT, Client, environment
from support.postgres import database, postgres  # noqa: F401
from support.senders import SENDERS, Stripe, deliver

GOOD, OTHER = {"id": 1, "kcal": 310}, {"id": 2, "kcal": 95}
FEAST, WORSE = {"id": 3, "kcal": 9000}, {"id": "four"}
ALLOWS_FEASTS = MEAL_SCHEMA | {"properties": {"id": {"type": "integer"}}}


def each_of(senders):
    return pytest.mark.parametrize("sender", senders, ids=lambda sender: sender.name)


each_sender = each_of(SENDERS)
each_with_ids = each_of([sender for sender in SENDERS if sender.retry_days])


def set_up(gateway, sender):
    """Takes a fleet too."""
    gateway.add_table("meal", **sender.table)
    gateway.acme = gateway.add_client("acme", grants={"meal": ["write"]}, **sender.policy())
    return gateway


def rejects(gateway):
    return [reason for _, reason in gateway.rejects("bad_records", "meal")]


def rejects_of_two(sender):
    """Event Grid's records are events, and each of those is a delivery."""
    return 2 if sender.name == "eventgrid" else 1


@each_sender
def test_a_delivery_lands_once_and_only_with_the_secret(new_gateway, sender):
    gateway = set_up(new_gateway(), sender).start()
    assert deliver(gateway, sender, [GOOD], secret=sender.wrong_secret).status == 401
    assert not gateway.files("", "")

    assert deliver(gateway, sender, [GOOD]).status == 200
    assert gateway.landed("meal") == [GOOD]
    assert deliver(gateway, sender, [GOOD], attempt=2).status == 200
    assert deliver(gateway, sender, [OTHER], id="d-2").status == 200
    assert gateway.landed("meal") == [GOOD, OTHER] and not rejects(gateway)


@each_sender
def test_a_mixed_batch_is_split_and_so_is_its_replay(new_gateway, sender):
    gateway = set_up(new_gateway(), sender).start()
    for attempt in 1, 2:
        assert deliver(gateway, sender, [FEAST, GOOD, WORSE], attempt=attempt).status == 200
    assert gateway.landed("meal") == [GOOD] and len(rejects(gateway)) == rejects_of_two(sender)

    gateway.add_table("meal", ALLOWS_FEASTS)
    gateway.run("rejects", "replay", "meal", "--all", code=None)
    assert deliver(gateway, sender, [FEAST, GOOD, WORSE], attempt=3).status == 200
    assert gateway.landed("meal") == [GOOD, FEAST]
    pointers = [[error["pointer"] for error in reason["errors"]] for reason in rejects(gateway)]
    assert len(pointers) == 2 and pointers.count(["/id"]) == 1


@each_sender
def test_a_delivery_with_nothing_good_is_kept_once_and_replayed_once(new_gateway, sender):
    gateway = set_up(new_gateway(), sender).start()
    for attempt in 1, 2:
        assert deliver(gateway, sender, [FEAST, WORSE], attempt=attempt).status == 200
    assert not gateway.landed("meal") and len(rejects(gateway)) == rejects_of_two(sender)

    gateway.add_table("meal", ALLOWS_FEASTS)
    gateway.run("rejects", "replay", "meal", "--all", code=None)
    assert gateway.landed("meal") == [FEAST]
    assert deliver(gateway, sender, [FEAST, WORSE], attempt=3).status == 200
    assert gateway.landed("meal") == [FEAST] and len(rejects(gateway)) == 2


@each_sender
def test_what_could_not_be_stored_is_asked_for_again(new_gateway, sender):
    gateway = set_up(new_gateway(), sender).start()
    sink = Outage(gateway.folder / "landing/incoming")
    quarantine = Outage(gateway.folder / "landing/bad_records")
    assert deliver(gateway, sender, [WORSE], id="d-2").status == 503
    assert deliver(gateway, sender, [GOOD, FEAST]).status == 503
    quarantine.end()
    reply = deliver(gateway, sender, [GOOD, FEAST], attempt=2)
    assert (reply.status, reply.headers["Retry-After"]) == (503, "2")
    sink.end()
    assert deliver(gateway, sender, [GOOD, FEAST], attempt=3).status == 200
    assert deliver(gateway, sender, [WORSE], id="d-2", attempt=2).status == 200
    assert gateway.landed("meal") == [GOOD] and len(rejects(gateway)) == 2

    gateway.add_table("meal", **sender.table, body_bytes=8)
    assert deliver(gateway, sender, [OTHER], id="d-3").status == 503


@each_with_ids
@pytest.mark.parametrize("buffer", [None, {"flush_seconds": "1h"}], ids=["direct", "buffered"])
def test_an_id_is_remembered_while_its_sender_retries(new_gateway, sender, buffer):
    gateway = set_up(new_gateway(sinks={"landing": local_sink(buffer)}, idempotency_ttl="1m"), sender)
    clock = clock_of(gateway)

    def landed_after_a_try(days_ago):
        clock.shift(-days_ago)
        gateway.start()
        assert deliver(gateway, sender, [GOOD], days_ago=days_ago).status == 200
        gateway.kill()
        gateway.run("drain", "--timeout", "60s")
        return len(gateway.landed("meal"))

    assert landed_after_a_try(sender.retry_days + 1) == 1
    assert landed_after_a_try(1.01) == 1
    assert landed_after_a_try(0) == 2


@each_with_ids
def test_other_records_under_a_known_id_are_kept_aside(new_gateway, sender):
    gateway = set_up(new_gateway(), sender).start()
    for records in [GOOD], [OTHER], [OTHER]:
        assert deliver(gateway, sender, records).status == 200
    assert gateway.landed("meal") == [GOOD]
    if isinstance(sender, Stripe):  # whose events change while they are retried
        assert not rejects(gateway)
        return
    assert [reason["errors"][0]["keyword"] for reason in rejects(gateway)] == ["delivery"]
    gateway.run("rejects", "replay", "meal", "--all")
    assert deliver(gateway, sender, [OTHER], attempt=2).status == 200
    assert gateway.landed("meal") == [GOOD, OTHER]


@each_with_ids
@pytest.mark.parametrize("first", ["replay", "redelivery"])
def test_a_mended_pointer_lands_a_delivery_once(new_gateway, sender, first):
    gateway = set_up(new_gateway(), sender)
    records = sender.table.get("records", "")
    gateway.add_table("meal", records=f"{records}/rowz")
    steps = [
        lambda: gateway.run("rejects", "replay", "meal", "--all"),
        lambda: deliver(gateway, sender, [{"rows": [GOOD]}]),
    ]
    assert deliver(gateway.start(), sender, [{"rows": [GOOD]}]).status == 200
    gateway.add_table("meal", records=f"{records}/rows")
    for step in 2 * (steps if first == "replay" else steps[::-1]):
        step()
        assert gateway.landed("meal") == [GOOD] and len(rejects(gateway)) == 1


@each_sender
def test_the_manuals_recipe_works_as_written(new_gateway, sender):
    page = (ROOT / "docs/senders.md").read_text()
    [recipe] = re.findall(rf"^### {sender.heading or sender.name}\n(.*?)(?=^##|\Z)", page, re.S | re.M | re.I)
    blocks = re.findall(r"^```(sh|json)\n(.*?)^```", recipe, re.S | re.M)
    assert 0 < sum(text.count("\n") for _, text in blocks) <= 10
    gateway = new_gateway()
    extra = {"SECRET": sender.secret or "", "PATH": f"{BINARY.parent}:/usr/bin:/bin"}
    printed = ""
    for language, text in blocks:
        if language == "json":
            gateway.configure(**json.loads(text))
        else:
            command = ["bash", "-ec", text]
            printed += subprocess.check_output(command, cwd=gateway.folder, env=environment(extra), text=True)
    gateway.run("check")
    [client], [table] = (
        [path.stem for path in gateway.folder.glob(f"{each}/*.json")] for each in ("policies", "schemas")
    )
    assert (f"/hooks/{client}/{table}" if "webhooks" in sender.policy() else f"/api/{table}") in recipe
    gateway.acme = Client(gateway.start(), client, printed.strip())
    for _ in range(2):
        assert deliver(gateway, sender, [sender.sample], client=client, table=table).status == 200
    [record] = gateway.landed(table)
    assert json.dumps(sender.sample)[1:-1] in json.dumps(record)


def test_a_redelivery_to_another_replica_lands_nothing(new_fleet):  # noqa: F811
    fleet = new_fleet()
    clients = {}
    for sender in SENDERS:
        fleet.add_table(sender.name, **sender.table)
        clients[sender] = fleet.add_client(sender.name, grants={"*": ["write"]}, **sender.policy())[0]
    fleet.start()
    for sender, client in clients.items():
        for attempt, replica in enumerate(fleet, 1):
            replica.acme = client
            details = {"attempt": attempt, "client": sender.name, "table": sender.name}
            assert deliver(replica, sender, [GOOD, FEAST], **details).status == 200
        assert fleet.landed(sender.name) == [GOOD]
        assert len(fleet[0].rejects("bad_records", sender.name)) == 1
