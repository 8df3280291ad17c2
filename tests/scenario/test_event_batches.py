"""Each event of a batch lands, or is kept, once, however its sender regroups them."""

import gzip
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.disk import PATIENT, Outage, landed_ids, local_sink, meal_gateway, segments
from support.events import assert_each_is_there_once, event, race, send
from support.gateway import MEAL_SCHEMA, wait_for
from support.usage import stored_events

direct_and_buffered = pytest.mark.parametrize("buffer", [None, PATIENT], ids=["direct", "buffered"])


@pytest.fixture
def grid(new_gateway):
    def grid(buffer=None, policy=None, **settings):
        gateway = meal_gateway(new_gateway, buffer, **settings)
        policy = {"sender": "eventgrid", "grants": {"meal": ["write"]}} | (policy or {})
        gateway.acme = gateway.add_client("acme", **policy)
        return gateway

    return grid


def drained(gateway):
    gateway.stop()
    gateway.run("drain", "--timeout", "60s")
    return gateway


@direct_and_buffered
@pytest.mark.parametrize("sender", ["eventgrid", "cloudevents"])
def test_events_that_come_again_in_other_groups(grid, buffer, sender):
    gateway = grid(buffer, {"sender": sender}).start()
    assert gateway.acme.post("meal", event(0)).status == 200
    for numbers in range(12), range(11, -1, -1), [9], [3], range(5, 100), [100, 100, 109, 3, 109, 100]:
        assert send(gateway.acme, numbers).status == 200
    packed = gzip.compress(json.dumps([event(n) for n in range(95, 110)], indent=2).encode())
    assert gateway.acme.post("meal", packed, {"Content-Encoding": "gzip"}).status == 200
    assert_each_is_there_once(drained(gateway), 110)


@direct_and_buffered
def test_overlapping_batches_that_race(grid, buffer):
    gateway = grid(buffer).start()
    race([gateway.acme] * 3, 150)
    assert_each_is_there_once(drained(gateway), 150)


@pytest.mark.parametrize("down", ["landing/bad_records", "landing/incoming", "copy"])
def test_a_try_that_failed_half_way(grid, down):
    sinks = {"landing": local_sink(), "copy": local_sink(path="copy/store")}
    gateway = grid(sinks=sinks, quarantine="landing", table={"sinks": list(sinks)}).start()
    shutil.rmtree(gateway.folder / down, ignore_errors=True)
    outage = Outage(gateway.folder / down)
    assert send(gateway.acme, range(100)).status == 503
    outage.end()
    for numbers in range(99, 20, -1), range(30):
        assert send(gateway.acme, numbers).status == 200
    assert_each_is_there_once(gateway, 100)
    assert len(list((gateway.folder / "copy/store/incoming/meal").iterdir())) == 90


@direct_and_buffered
def test_a_try_that_was_killed_half_way(grid, buffer):
    def has_a_reject():
        logs = (path.read_bytes() for path in segments(gateway))
        return gateway.files("bad_records", "meal") or any(b'"e-9"' in log for log in logs)

    gateway = grid(buffer).start()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(send, gateway.acme, range(400))
        wait_for(has_a_reject, "a first reject")
        gateway.kill()
    gateway.start()
    for numbers in range(399, 30, -1), range(50):
        assert send(gateway.acme, numbers).status == 200
    assert_each_is_there_once(drained(gateway), 400)


def test_a_replayed_event_does_not_land_again_in_a_later_batch(grid):
    gateway = grid(table={"transform": {"add": {"event": {"envelope": "/id"}}}}).start()
    assert send(gateway.acme, [8, 9, 19]).status == 200
    gateway.add_table("meal", MEAL_SCHEMA | {"properties": {}})
    assert send(gateway.acme, [19, 20]).status == 200
    gateway.run("rejects", "replay", "meal", "--all")
    assert send(gateway.acme, [29, 19, 9, 8]).status == 200
    landed = sorted((record["id"], record["event"]) for record in gateway.landed("meal"))
    assert landed == [(n, f"e-{n}") for n in (8, 9, 19, 20, 29)]


def test_an_odd_event_costs_the_others_nothing(grid):
    gateway = grid().start()
    deep = event(3, data=json.loads("[" * 200 + "]" * 200))
    other_data, other_source, no_id = event(1, data={"id": 7}), event(1, source="/bar"), {"data": {"id": 4}}
    batch = [event(1), "no event", deep, other_data, other_source, no_id, no_id, event(2)]
    for events in batch, batch, [deep], [event(2), other_data, deep]:
        assert gateway.acme.post("meal", events).status == 200
    assert sorted(landed_ids(gateway)) == [1, 1, 2, 4, 4]
    [(body, reason)] = gateway.rejects("bad_records", "meal")
    assert (json.loads(body), reason["errors"][0]["keyword"]) == ([other_data], "delivery")
    assert len(gateway.rejects("bad_files", "meal")) == 2


def test_an_id_that_is_a_number_is_an_id(grid):
    gateway = grid().start()
    for numbers in [1, 2], [2], [3, 1]:
        assert gateway.acme.post("meal", [event(n, id=n) for n in numbers]).status == 200
    assert sorted(landed_ids(gateway)) == [1, 2, 3]


def test_each_event_has_its_receipt_and_is_counted_once(grid):
    gateway = grid().start()
    assert gateway.acme.post("meal?dry_run=true", [event(1), event(2)]).json["accepted"] == 2
    first, second = send(gateway.acme, [1, 9]), send(gateway.acme, [2, 1, 9])
    assert (second.json["accepted"], second.json["rejected"], second.json["kept"]) == (2, 1, True)
    assert [(error["record"], error["pointer"]) for error in second.json["errors"]] == [(2, "/kcal")]
    ids = second.json["deliveries"]
    assert ids[1:] == first.json["deliveries"]
    states = [gateway.acme.get(f"/api/meal/deliveries/{id}").json["state"] for id in ids]
    assert states == ["landed", "landed", "refused"]
    assert "Idempotent-Replayed" not in second.headers
    gateway.stop()
    usage = stored_events(gateway.folder / "landing")
    assert sorted(each["id"] for each in usage if each["records"]) == sorted(ids[:2])


def test_a_quota_counts_each_event_once_and_a_batch_lands_as_far_as_it_allows(grid):
    wait_for(lambda: time.time() % 86400 < 86400 - 50, "midnight to pass")
    gateway = grid(policy={"quota": {"records_per_day": 6}}).start()
    for numbers in [0, 1, 9], [1, 2, 0, 2], [3, 2, 1]:
        assert send(gateway.acme, numbers).status == 200
    for _ in range(2):
        assert send(gateway.acme, range(8)).status == 429
        assert len(set(landed_ids(gateway))) == len(landed_ids(gateway)) == 6


def test_the_largest_batch_of_event_grid(grid):
    gateway = grid(PATIENT).start()
    numbers = [n * 10 for n in range(5000)]
    assert send(gateway.acme, numbers).json["accepted"] == 5000
    assert send(gateway.acme, numbers[::-7]).headers["Idempotent-Replayed"]
    assert sorted(landed_ids(drained(gateway))) == numbers
