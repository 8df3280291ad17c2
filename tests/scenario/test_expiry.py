"""A table's "retention", for plain files. Delta tables, clouds and fleets are in tests/real."""

import json
import os
import time

import pytest

from support.clock import clock_of
from support.disk import landed_ids, meal_gateway
from support.expiry import DAY, await_pass, id_aged, plant, preview
from support.gateway import wait_for
from support.pulls import SQLite, add_job, pull
from support.stub import Stub

KEPT = {"retention": "400d", "reject_retention": "30d"}


def test_files_go_by_when_they_arrived_and_check_says_so_first(new_gateway):
    gateway = meal_gateway(new_gateway, table=KEPT)
    gateway.add_table("sleep")
    old = [plant(gateway, 401, suffix, "meal/date=old") for suffix in (".json", ".json.gz", ".parquet")]
    young = plant(gateway, 399)
    os.utime(young, (time.time() - 500 * DAY,) * 2)
    not_ours = young.with_name("export.json")
    not_ours.write_text("{}\n")
    no_retention = plant(gateway, 900, folder="sleep")

    assert [(entry["table"], entry["sink"], entry["files"]) for entry in preview(gateway)] == [
        ("meal", "landing", 3)
    ]
    assert "would delete 3 files" in gateway.run("check").stdout
    assert all(path.exists() for path in old) and not (gateway.folder / "state").exists()

    gateway.start()
    wait_for(lambda: gateway.events("data_expired"))
    assert not old[0].parent.exists()
    assert young.exists() and not_ours.exists() and no_retention.exists()
    assert preview(gateway)[0]["files"] == 0
    trail = gateway.admin.get("/api/_audit?action=table.expire").json["entries"]
    assert [(entry["object"], entry["outcome"]) for entry in trail] == [("meal", "ok"), ("meal", "started")]
    assert trail[0]["details"]["files"] == 3


def test_what_is_posted_goes_when_its_time_is_up_also_in_a_sink_that_the_table_has_left(new_gateway):
    sinks = {"landing": {"type": "local"}, "new": {"type": "local", "path": "new"}}
    gateway = meal_gateway(new_gateway, sinks=sinks).start()
    posted = time.time()
    assert gateway.acme.post("meal", {"id": 1}).status == 200
    gateway.add_table("meal", sinks=["new"], retention="2s")
    wait_for(lambda: gateway.events("data_expired"))
    assert time.time() - posted >= 2 and not gateway.files("incoming", "meal")


def test_plain_files_expire_after_their_sink_is_switched_to_delta(new_gateway):
    gateway = meal_gateway(new_gateway, table=KEPT, sinks={"landing": {"type": "local", "format": "delta"}})
    old, young = plant(gateway, 401), plant(gateway, 399)
    gateway.start()
    wait_for(lambda: gateway.events("data_expired"))
    assert young.exists() and not old.exists()


def test_a_buffered_file_stays_for_its_last_request(new_gateway):
    gateway = meal_gateway(new_gateway, buffer={"flush_seconds": "1h"}, table=KEPT)
    within_a_flush = plant(gateway, 400 + 0.5 / 24)
    await_pass(gateway)
    assert within_a_flush.exists()


@pytest.mark.parametrize(
    ("retention", "words"),
    [(400, "needs a unit"), ("400", "needs a unit"), ("6m", "minutes"), ("2y", '"7d"')],
)
def test_a_retention_that_may_be_meant_as_longer_does_not_load(new_gateway, retention, words):
    gateway = meal_gateway(new_gateway, table={"retention": retention})
    assert words in gateway.run("check", code=2).stderr


def test_check_names_what_retention_does_not_reach(new_gateway):
    sinks = {"landing": {"type": "local"}, "bus": {"type": "kafka", "brokers": "127.0.0.1:1"}}
    gateway = meal_gateway(new_gateway, sinks=sinks, table={"retention": "1d", "sinks": ["landing", "bus"]})
    warnings = gateway.run("check").stderr
    assert "does not reach the sink bus" in warnings and "no reject_retention" in warnings
    gateway.add_table("meal", retention="1d", sinks=["bus"])
    assert "keeps files" in gateway.run("check", code=2).stderr


def test_a_table_can_opt_out_of_the_default(new_gateway):
    gateway = meal_gateway(new_gateway, defaults=KEPT)
    gateway.add_table("sleep", retention=0)
    kept = plant(gateway, 900, folder="sleep")
    await_pass(gateway)
    assert kept.exists()


def test_a_clock_that_jumps_ahead_deletes_nothing_early_also_after_a_restart(new_gateway):
    gateway = meal_gateway(new_gateway, table=KEPT)
    clock = clock_of(gateway)
    young = plant(gateway, 399)
    await_pass(gateway)
    clock.shift(days=3650)
    await_pass(gateway)
    gateway.stop()
    assert "the clock has jumped" in gateway.run("check").stderr and preview(gateway)[0]["files"] == 0
    await_pass(gateway)
    assert young.exists()


def test_a_jump_is_believed_once_it_has_stood_for_a_day(new_gateway):
    gateway = meal_gateway(new_gateway, table=KEPT)
    clock = clock_of(gateway)
    young = plant(gateway, 399)
    await_pass(gateway)
    gateway.stop()
    clock.shift(days=2)
    await_pass(gateway)
    gateway.stop()
    assert young.exists()
    SQLite(gateway.folder / "state/expiry.db").run(f"UPDATE clock SET doubted_for_ms = {DAY * 1000}")
    await_pass(gateway)
    assert not young.exists()


def test_what_arrived_while_the_clock_was_behind_is_not_taken_for_old(new_gateway):
    gateway = meal_gateway(new_gateway, table=KEPT)
    clock = clock_of(gateway)
    await_pass(gateway)
    gateway.stop()
    clock.shift(days=-3650)
    gateway.start()
    wait_for(lambda: gateway.events("expiry_doubts_clock"))
    assert gateway.acme.post("meal", {"id": 1}).status == 200
    gateway.stop()
    clock.shift()
    await_pass(gateway)
    assert landed_ids(gateway) == [1]


def test_pulled_rows_count_from_the_pull_and_not_from_their_bucket(new_gateway, tmp_path):
    shop = meal_gateway(new_gateway, table=KEPT)
    clock = clock_of(shop)
    clock.set("2028-01-01T00:00:00Z")
    add_job(shop, SQLite(tmp_path / "shop.db").with_hourly_orders(days=1).source, time_format="epoch_seconds")
    shop.configure(tables={"orders": KEPT})
    assert pull(shop, 1)["rows"] == 24
    assert preview(shop)[0]["files"] == 0
    clock.set("2029-03-01T00:00:00Z")
    shop.start()
    wait_for(lambda: shop.events("data_expired"))
    assert not shop.files("incoming", "orders")


def test_converted_records_keep_their_time_of_arrival(new_gateway):
    sinks = {"landing": {"type": "local"}, "lake": {"type": "local", "path": "lake", "format": "parquet"}}
    gateway = meal_gateway(new_gateway, sinks=sinks, table=KEPT)
    for days in (402, 399):
        path = gateway.folder / f"landing/incoming/meal/{id_aged(days)}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"id": days}) + "\n")
    gateway.run("convert", "meal", "--from", "landing", "--to", "lake")
    gateway.add_table("meal", sinks=["lake"], **KEPT)
    gateway.start()
    wait_for(lambda: len(gateway.events("data_expired")) == 2)
    assert json.loads(gateway.run("cat", "meal").stdout) == {"id": 399} and landed_ids(gateway) == [399]


def test_a_published_extract_follows(new_gateway):
    with Stub(lambda _: (502, {}, b"")) as portal:
        publish = {"portal": portal.url, "api_key": "key", "tables": ["meal"]}
        gateway = meal_gateway(new_gateway, publish=publish)
        plant(gateway, 401), plant(gateway, 399)
        gateway.run("publish", "add", "meal")

        def rows():
            return {each["rows"] for each in gateway.admin.get("/api/_datasets/meal/log").json["attempts"]}

        gateway.start()
        wait_for(lambda: rows() == {2})
        gateway.add_table("meal", **KEPT)
        wait_for(lambda: 1 in rows())
        gateway.stop()
