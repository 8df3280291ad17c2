"""Idempotency-Key: a retry gets the first answer, and stores nothing twice."""

import errno
import gzip
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from support.disk import (
    PATIENT,
    FaultyDisk,
    Outage,
    drained_ids,
    landed_ids,
    local_sink,
    meal_gateway,
    segments,
)
from support.gateway import wait_for

KEY = {"Idempotency-Key": "lunch-1"}
direct_and_buffered = pytest.mark.parametrize("buffer", [None, PATIENT], ids=["direct", "buffered"])


def assert_repeats(again, first):
    assert (again.status, again.json) == (first.status, first.json)
    assert again.headers["X-Request-Id"] == first.headers["X-Request-Id"]
    assert (first.headers["Idempotent-Replayed"], again.headers["Idempotent-Replayed"]) == (None, "true")


def keys_on_disk(gateway):
    with closing(sqlite3.connect(gateway.folder / "state" / "idempotency.db", timeout=60)) as db:
        return db.execute("SELECT count(*) FROM keys").fetchone()[0]


@direct_and_buffered
def test_a_retry_gets_the_first_reply_also_after_a_crash_and_a_drain(new_gateway, buffer):
    gateway = meal_gateway(new_gateway, buffer).start()
    batch = [{"id": number, "item": "x" * 100} for number in range(1000)]
    first = gateway.acme.post("meal", batch, KEY)
    assert first.status == (202 if buffer else 200)
    assert_repeats(gateway.acme.post("MEAL", batch, KEY), first)
    gateway.kill()
    assert drained_ids(gateway) == list(range(1000))

    gateway.files("incoming", "meal")[0].unlink()  # as a reader that moves what it has loaded
    assert_repeats(gateway.start().acme.post("meal", batch, KEY), first)
    assert drained_ids(gateway) == []


@direct_and_buffered
def test_a_split_is_repeated_with_its_errors(new_gateway, buffer):
    gateway = meal_gateway(new_gateway, buffer, {"on_invalid": "split"}).start()
    body = '{"id":1}\n{"id":"two"}\n{"id":3,"kcal":-1}\n'
    first = gateway.acme.post("meal", body, KEY)
    assert (first.status, len(first.json["errors"])) == (207, 2)
    gateway.kill()
    assert_repeats(gateway.start().acme.post("meal", body, KEY), first)
    assert drained_ids(gateway) == [1]
    assert len(gateway.rejects("bad_records", "meal")) == 1


@direct_and_buffered
def test_another_body_under_the_same_key_is_a_problem_of_its_own(new_gateway, buffer):
    gateway = meal_gateway(new_gateway, buffer).start()
    gateway.acme.post("meal", {"id": 1}, KEY)
    reused, invalid = gateway.acme.post("meal", {"id": 2}, KEY), gateway.acme.post("meal", {})
    assert (reused.status, invalid.status) == (422, 422)
    assert reused.json["type"] != invalid.json["type"]
    assert "Idempotency-Key" in reused.json["detail"]
    assert drained_ids(gateway) == [1]


@direct_and_buffered
def test_a_refusal_leaves_the_key_free_for_a_corrected_body(new_gateway, buffer):
    gateway = meal_gateway(new_gateway, buffer).start()
    statuses = [gateway.acme.post("meal", body, KEY).status for body in ("{", {"id": "one"}, {"id": 1})]
    assert statuses == [400, 422, 202 if buffer else 200]
    assert drained_ids(gateway) == [1]


def test_a_key_belongs_to_one_client_and_one_table(new_gateway):
    gateway = meal_gateway(new_gateway)
    gateway.add_table("snack")
    gateway.start()
    for client, table in [(gateway.acme, "meal"), (gateway.admin, "meal"), (gateway.acme, "snack")]:
        assert client.post(table, {"id": 1}, KEY).status == 200
    assert (landed_ids(gateway), landed_ids(gateway, "snack")) == ([1, 1], [1])


def test_a_body_that_is_compressed_afresh_is_the_same_body(gateway):
    first, again = (
        gateway.acme.post("meal", gzip.compress(b'{"id":1}', mtime=when), KEY | {"Content-Encoding": "gzip"})
        for when in (1, 2)
    )
    assert_repeats(again, first)


def test_the_same_bytes_for_another_schema_version_are_another_body(gateway):
    gateway.write("schemas/meal@2.json", {"type": "object"})
    assert gateway.acme.post("meal", {"id": 1}, KEY).status == 200
    assert gateway.acme.post("meal?schema_version=2", {"id": 1}, KEY).status == 422


def test_a_dry_run_does_not_use_up_a_key(gateway):
    assert gateway.acme.post("meal?dry_run=true", {"id": 1}, KEY).status == 200
    assert gateway.acme.post("meal", {"id": 1}, KEY).status == 200
    assert landed_ids(gateway) == [1]


def test_a_key_expires_and_is_then_removed(new_gateway):
    gateway = meal_gateway(new_gateway, idempotency_ttl="1s").start()
    gateway.acme.post("meal", {"id": 0}, {"Idempotency-Key": "older"})
    gateway.acme.post("meal", {"id": 1}, KEY)
    wait_for(lambda: gateway.acme.post("meal", {"id": 2}, KEY).status == 200)
    assert landed_ids(gateway) == [0, 1, 2]
    assert keys_on_disk(gateway) == 1


@direct_and_buffered
def test_a_twin_in_flight_is_told_to_wait(new_gateway, buffer):
    gateway = meal_gateway(new_gateway, buffer)
    disk = FaultyDisk(gateway)
    gateway.start()
    disk.on("sync", "*.v1.log" if buffer else "*/incoming/meal", "hang")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(gateway.acme.post, "meal", {"id": 1}, KEY)
        disk.wait_until_struck()
        twin = gateway.acme.post("meal", {"id": 1}, KEY)
        disk.mend()
    assert (twin.status, bool(twin.headers["Retry-After"])) == (409, True)
    assert_repeats(gateway.acme.post("meal", {"id": 1}, KEY), first.result())
    assert drained_ids(gateway) == [1]


@direct_and_buffered
@pytest.mark.parametrize("drained_first", [False, True], ids=["restarted", "drained first"])
def test_a_crash_between_storing_and_replying_makes_no_duplicate(new_gateway, buffer, drained_first):
    gateway = meal_gateway(new_gateway, buffer)
    disk = FaultyDisk(gateway)
    gateway.start()
    disk.on("sync", "*.v1.log" if buffer else "*/incoming/meal", "kill")
    with pytest.raises(ConnectionError):
        gateway.acme.post("meal", {"id": 1}, KEY)
    disk.wait_for_the_crash()
    assert segments(gateway)[0].stat().st_size if buffer else landed_ids(gateway)
    if drained_first:
        assert drained_ids(gateway) == [1]

    retry = gateway.start().acme.post("meal", {"id": 1}, KEY)
    assert (retry.status, retry.json["accepted"]) == (202 if buffer else 200, 1)
    assert drained_ids(gateway) == [1]


@direct_and_buffered
def test_a_retry_completes_only_the_missing_sink(new_gateway, buffer):
    sinks = {"landing": local_sink(buffer), "mirror": local_sink(path="mirror")}
    gateway = meal_gateway(new_gateway, table={"sinks": list(sinks)}, sinks=sinks)
    outage = Outage(gateway.folder / "mirror")
    gateway.start()
    assert [gateway.acme.post("meal", {"id": 1}, KEY).status for _ in range(2)] == [503, 503]
    assert gateway.acme.post("meal", {"id": 2}, KEY).status == 422
    assert drained_ids(gateway) == [1]
    gateway.kill()

    outage.end()
    retry = gateway.start().acme.post("meal", {"id": 1}, KEY)
    assert retry.status == (202 if buffer else 200)
    assert_repeats(gateway.acme.post("meal", {"id": 1}, KEY), retry)
    assert drained_ids(gateway) == [1]
    assert [path.stem for path in gateway.folder.glob("mirror/incoming/meal/*")] == [retry.json["id"]]


def test_nothing_is_written_under_a_key_that_could_not_be_synced(new_gateway):
    gateway = meal_gateway(new_gateway)
    disk = FaultyDisk(gateway)
    gateway.start()
    disk.on("sync", "*/idempotency.db*", errno.EIO)
    assert gateway.acme.post("meal", {"id": 1}, KEY).status == 503
    assert gateway.acme.post("meal", {"id": 2}).status == 200
    disk.mend()
    assert gateway.acme.post("meal", {"id": 1}, KEY).status == 200
    assert sorted(landed_ids(gateway)) == [1, 2]


def test_a_log_keeps_its_keys_until_they_are_safe_elsewhere(new_gateway):
    gateway = meal_gateway(new_gateway, {"file_bytes": 1})
    disk = FaultyDisk(gateway)
    gateway.start()
    disk.on("sync", "*/idempotency.db*", errno.EIO)
    first = gateway.acme.post("meal", {"id": 1}, KEY)
    assert first.status == 202
    wait_for(lambda: gateway.events("buffer_drain_failed"))
    assert gateway.acme.post("meal", {"id": 1}, KEY).status == 503
    gateway.kill()
    disk.mend()
    assert_repeats(gateway.start().acme.post("meal", {"id": 1}, KEY), first)
    assert drained_ids(gateway) == [1]


def test_a_mended_body_that_was_replayed_binds_the_senders_key(gateway):
    assert gateway.acme.post("meal", {"id": "one"}, KEY).status == 422
    [(_, reason)] = gateway.rejects("bad_records", "meal")
    (gateway.folder / "mended.json").write_text('{"id": 1}')
    gateway.run("rejects", "replay", "meal", reason["id"], "--file", "mended.json")
    assert gateway.acme.post("meal", {"id": 1}, KEY).status == 422
    assert gateway.acme.post("meal", {"id": "one"}, KEY).headers["Idempotent-Replayed"] == "true"
    assert landed_ids(gateway) == [1]


def test_a_busy_gateway_still_knows_old_refused_and_fresh_keys(new_gateway):
    """After a thousand keys, it tells new ones by a filter in memory."""
    gateway = meal_gateway(new_gateway, PATIENT).start()

    def post(number, key=None):
        return gateway.acme.post("meal", {"id": number}, {"Idempotency-Key": key or str(number)})

    old = post(0)
    assert post("one", "refused").status == 422
    gateway.stop()
    gateway.start()
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(post, range(1, 1200)))
    assert_repeats(post(0), old)
    assert_repeats(post(1), replies[0])
    assert post("one", "refused").status == 422
    assert len(gateway.rejects("bad_records", "meal")) == 1
    fresh = post(1200)
    assert_repeats(post(1200), fresh)
    assert post(1201, "1200").status == 422
    assert sorted(drained_ids(gateway)) == list(range(1201))
