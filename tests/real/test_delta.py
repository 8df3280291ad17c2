"""Delta tables as deltalake and Polars read them, and as Landfall does after deltalake has been at them."""

import datetime
import http.client
import itertools
import json
import os
import random
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import polars
import pyarrow
import pyarrow.parquet
import pytest
from deltalake import TableFeatures, write_deltalake
from deltalake.exceptions import DeltaError

from support.delta import Lake, any_lake, cat, lake, land, with_properties  # noqa: F401
from support.disk import meal_gateway, segments
from support.gateway import wait_for
from support.pulls import SQLite, add_job, failed_pull, pull
from support.stores import AZURE_ACCOUNT
from support.stub import Relay

pytest_plugins = ["support.stores"]
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

BY_DAY = "{zone}/{table}/date={date}/client={client}"
KILLS = int(os.environ.get("DELTA_KILLS", "6"))


def held_back(gateway, record, words):
    assert gateway.acme.post("meal", {"id": record}).status == 202
    wait_for(
        lambda: any(words in event["message"] for event in gateway.events("buffer_drain_failed")), words, 20
    )
    assert segments(gateway) and not gateway.admin.get("/api/meal/rejects").json.get("rejects")


def test_a_post_becomes_typed_rows_in_partitions(new_gateway, any_lake):
    gateway = any_lake.gateway(new_gateway, layout=BY_DAY).start()
    sent = {"id": 1, "item": "oats", "kcal": 310, "eaten_at": "2026-03-01T08:15:00.000500Z", "extra": [1]}
    land(gateway, sent, 2)
    first, second = any_lake.rows()
    moment = datetime.datetime(2026, 3, 1, 8, 15, 0, 500, datetime.UTC)
    assert first.items() >= {"kcal": 310.0, "eaten_at": moment, "_rescued": '{"/extra":[1]}'}.items()
    assert second["client"] == "acme" and isinstance(second["date"], datetime.date)
    assert any_lake.open().metadata().partition_columns == ["date", "client"]
    frame = polars.scan_delta(any_lake.open())
    assert frame.filter(polars.col("eaten_at") == moment).collect()["id"].to_list() == [1]
    assert [row["id"] for row in any_lake.rows(filters=[("eaten_at", ">=", moment)])] == [1]
    assert (
        frame.filter(polars.col("id") == 2).collect().height
        == len(any_lake.rows(filters=[("id", "=", 2)]))
        == 1
    )
    assert [row["id"] for row in cat(gateway)] == [1, 2]


def test_two_gateways_share_a_table_in_a_databricks_volume(new_gateway, new_store, lake):
    volume = new_store("databricks")
    sinks = {"landing": volume.settings | {"format": "delta", "buffer": lake.settings["buffer"]}}
    gateways = [meal_gateway(new_gateway, sinks=sinks).start() for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda first: land(gateways[first], *range(first, 8, 2)), range(2)))
    for gateway in gateways:
        gateway.stop()
    for key in volume.every_key():
        lake.store.write(key, volume.read(key))
    assert lake.ids() == list(range(8))


def test_a_new_property_comes_with_its_data_and_a_retyped_one_is_refused(new_gateway, lake):
    gateway = lake.gateway(new_gateway).start()
    land(gateway, 1)
    gateway.add_table("meal", with_properties(tags={"type": "array", "items": {"type": "string"}}))
    land(gateway, {"id": 2, "tags": ["hot"]})
    assert "tags" in lake.actions(2, "metaData")[0]["schemaString"] and lake.actions(2, "add")

    gateway.add_table("meal", with_properties(id={"type": "string"}))
    assert "column id is long, and cannot become string" in gateway.run("check", code=2).stderr
    assert gateway.acme.post("meal", {"id": "three"}).status == 422
    land(gateway, 3)
    assert [(row["id"], row["tags"]) for row in lake.rows()] == [(1, None), (2, ["hot"]), (3, None)]


def test_check_knows_a_cloud_tables_columns(new_gateway, new_store):
    lake = Lake(new_store("s3"))
    writer, elsewhere = lake.gateway(new_gateway).start(), lake.gateway(new_gateway)
    land(writer, 1)
    for gateway, flags in ((writer, []), (elsewhere, ["--connect"])):
        gateway.add_table("meal", with_properties(item={"type": "boolean"}))
        assert "column item is string" in gateway.run("check", *flags, code=2).stderr


def test_a_segment_that_comes_again_is_known_after_its_file_is_forgotten(new_gateway, lake):
    gateway = lake.gateway(new_gateway).start()
    land(gateway, 1)
    gateway.stop()
    gateway.configure(sinks={"landing": lake.settings | {"buffer": {"flush_seconds": "1h"}}})
    assert gateway.start().acme.post("meal", {"id": 2}).status == 202
    gateway.kill()
    shutil.copytree(gateway.folder / "state/buffers", gateway.folder / "before")
    gateway.run("drain")
    lake.open().alter.set_table_properties({"delta.deletedFileRetentionDuration": "interval 0 seconds"})
    lake.open().optimize.compact()
    lake.open().create_checkpoint()
    shutil.copytree(gateway.folder / "before", gateway.folder / "state/buffers", dirs_exist_ok=True)
    assert segments(gateway)
    gateway.run("drain")
    assert lake.ids() == [1, 2]


@pytest.mark.parametrize("winner", ["ours", "theirs"])
def test_a_commit_whose_reply_is_lost_lands_once(new_gateway, new_store, winner):
    lake = Lake(new_store("s3"))
    with Relay(lake.store.port) as relay:
        gateway = lake.gateway(new_gateway, endpoint=relay.url).start()
        land(gateway, 1)
        lost = []

        def respond(request):
            if request.method != "PUT" or not request.path.endswith("02.json") or lost:
                return relay.forward(request)
            lost.append(request)
            if winner == "ours":
                relay.forward(request)
            else:
                theirs = pyarrow.table({"id": [3]})
                write_deltalake(lake.open(), theirs, mode="append", schema_mode="merge")
            return None

        relay.respond = respond
        land(gateway, 2)
        gateway.stop()
    assert lost and lake.ids() == ([1, 2] if winner == "ours" else [1, 2, 3])


def test_a_commit_makes_the_same_requests_in_a_long_log(new_gateway, new_store):
    lake = Lake(new_store("s3"))
    with Relay(lake.store.port) as relay:
        gateway = lake.gateway(new_gateway, endpoint=relay.url).start()
        land(gateway, 1)
        lake.open().alter.set_table_properties({"delta.checkpointInterval": "1000000"})
        seen = []
        relay.respond = lambda request: seen.append(request) or relay.forward(request)

        def cost():
            """Of one commit, and of any upkeep that ran beside it."""
            seen.clear()
            land(gateway, 2)
            return sum("incoming" in request.target for request in seen)

        early = min(cost() for _ in range(6))
        assert early <= 10
        start, end = lake.open().version() + 1, int(os.environ.get("DELTA_VERSIONS", "150"))
        for version in range(start, end):
            key = f"lake/{lake.folder}/_delta_log/{version:020}.json"
            lake.store.client.put_object(Bucket=lake.store.bucket, Key=key, Body=b'{"commitInfo":{}}\n')
        # With no checkpoint, the next commit first reads each of those, one after the other.
        assert gateway.acme.post("meal", {"id": 19}).status == 202
        wait_for(lambda: not segments(gateway), "the writer to catch up", 60 + end / 20)
        # So does upkeep, once, and that outlasts several commits.
        wait_for(lambda: cost() == early, f"a commit of {early} requests", 60 + end / 20)
        gateway.stop()


def test_a_store_that_ignores_the_condition_gets_no_table(new_gateway, new_store):
    lake = Lake(new_store("azure"))
    with Relay(lake.store.port) as relay:

        def respond(request):
            if request.method == "PUT" and request.body == b"second\n":
                name = request.path.split(f"/{lake.store.container}/")[1]
                lake.store.client.upload_blob(name, request.body, overwrite=True)
                return 201, {}, b""
            return relay.forward(request)

        relay.respond = respond
        gateway = lake.gateway(new_gateway, endpoint=f"{relay.url}/{AZURE_ACCOUNT}").start()
        held_back(gateway, 1, "overwrites a file when it is told not to")
        gateway.stop()


def test_it_checkpoints_and_compacts_without_changing_data(new_gateway, lake):
    gateway = lake.gateway(new_gateway, layout=BY_DAY).start()
    land(gateway, 0)
    lake.open().alter.set_table_properties({"delta.checkpointInterval": "10"})
    gateway.stop()
    land(gateway.start(), *range(1, 25))
    wait_for(
        lambda: list(lake.path.glob("_delta_log/*.checkpoint.parquet")) and len(lake.open().file_uris()) < 18
    )
    gateway.stop()
    versions = range(lake.open().version() + 1)
    streamed = [add for version in versions for add in lake.actions(version, "add") if add["dataChange"]]
    assert sum(json.loads(add["stats"])["numRecords"] for add in streamed) == 25
    assert not any(remove["dataChange"] for version in versions for remove in lake.actions(version, "remove"))

    checkpoint = json.loads((lake.path / "_delta_log/_last_checkpoint").read_text())["version"]
    for version in range(checkpoint):
        lake.commit_path(version).unlink()
    assert lake.ids() == [row["id"] for row in cat(gateway)] == list(range(25))
    writer = (gateway.folder / "state/buffers/landing/writer.v1").read_text()
    assert lake.open().transaction_version(f"landfall/buffer/{writer}") is not None


def test_it_removes_only_what_has_expired(new_gateway, lake):
    gateway = lake.gateway(new_gateway).start()
    land(gateway, 1, 2)
    gateway.stop()
    replaced = list(lake.path.glob("*.parquet"))
    lake.open().optimize.compact()
    orphan, fresh, foreign = (
        lake.path / name for name in ("part-a.parquet", "part-b.parquet", "mine.parquet")
    )
    for path in (orphan, fresh, foreign):
        path.touch()
    for path in (orphan, foreign, *replaced):
        os.utime(path, (0, 0))
    gateway.start()
    wait_for(lambda: not orphan.exists())
    gateway.stop()
    assert all(path.exists() for path in replaced) and lake.commit_path(0).exists()

    soon = "interval 1 seconds"
    lake.open().alter.set_table_properties(
        {
            "delta.deletedFileRetentionDuration": soon,
            "delta.logRetentionDuration": soon,
            "delta.checkpointInterval": "2",
        }
    )
    land(gateway.start(), 3, 4)
    wait_for(lambda: not any(path.exists() for path in (*replaced, lake.commit_path(0))))
    land(gateway, 5)
    gateway.stop()
    assert fresh.exists() and foreign.exists() and lake.ids() == [1, 2, 3, 4, 5]


def test_it_goes_on_from_another_engines_checkpoint_and_files(new_gateway, lake):
    gateway = lake.gateway(new_gateway, layout=BY_DAY)
    reader = gateway.add_client("reader", grants={"meal": ["download"]})
    land(gateway.start(), {"id": 1, "item": "tea"}, 2, 3)
    stale = reader.get("/api/meal/files?limit=1").json["files"][0]["name"]
    gateway.stop()
    lake.open().delete("id = 2")
    lake.open().optimize.compact()
    land(gateway.start(), 4)
    for value in "ab":
        lake.open().alter.set_table_description(value)
    lake.open().create_checkpoint()
    for version in range(lake.open().version()):
        lake.commit_path(version).unlink()
    land(gateway, 5)  # from a version whose successor's name is free again
    assert lake.ids() == [1, 3, 4, 5]
    assert cat(gateway) == [{"id": 1, "item": "tea"}, {"id": 3}, {"id": 4}, {"id": 5}]

    page = reader.get("/api/meal/files?limit=2").json
    files = page["files"] + reader.get(f"/api/meal/files?cursor={page['next']}").json["files"]
    assert len(files) == 3 and {file["partition"]["client"] for file in files} == {"acme"}
    bodies = [reader.get(f"/api/meal/files/{quote(file['name'])}").body for file in files]
    assert sorted(polars.concat(polars.read_parquet(body)["id"] for body in bodies)) == [1, 3, 4, 5]
    for name in (stale, "_delta_log/_last_checkpoint"):
        assert (lake.path / name).exists() and reader.get(f"/api/meal/files/{name}").status == 404


def test_a_feature_is_refused_by_name_until_it_is_gone(new_gateway, lake):
    gateway = lake.gateway(new_gateway).start()
    land(gateway, 1)
    lake.open().alter.add_constraint({"positive": "id > 0"})
    held_back(gateway, 2, "uses checkConstraints")
    lake.open().alter.drop_constraint("positive")
    lake.open().alter.add_feature(TableFeatures.AppendOnly, allow_protocol_versions_increase=True)
    gateway.run("drain")
    assert lake.ids() == [1, 2]
    protocol = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["rowTracking"]}
    lake.commit_path(lake.open().version() + 1).write_text(json.dumps({"protocol": protocol}))
    held_back(gateway, 3, "uses rowTracking")
    assert "uses rowTracking" in gateway.run("check", code=2).stderr


def test_an_overwritten_commit_is_made_again(new_gateway, lake):
    gateway = lake.gateway(new_gateway).start()
    land(gateway, 1)
    gateway.add_table("meal", with_properties(size={"type": "integer"}))
    land(gateway, {"id": 2, "size": 7}, {"id": 3, "size": 8})
    gateway.stop()
    lake.commit_path(2).write_text('{"commitInfo":{"operation":"WRITE"}}\n')
    assert lake.ids() == [1, 3]
    gateway.start()
    wait_for(lambda: gateway.events("delta_commit_overwritten"))
    gateway.stop()
    land(gateway.start(), 4)
    assert [(row["id"], row["size"]) for row in lake.rows()] == [(1, None), (2, 7), (3, 8), (4, None)]


def test_no_table_is_started_over_json_files(new_gateway, lake):
    lake.store.write("incoming/meal/old.json", b'{"id":1}\n')
    gateway = lake.gateway(new_gateway)
    assert "such as old.json" in gateway.run("check", code=2).stderr
    held_back(gateway.start(), 2, "landfall convert")
    assert not (lake.path / "_delta_log").exists()
    (lake.path / "old.json").unlink()
    gateway.run("drain")
    assert lake.ids() == [2]


def test_records_wait_for_a_layout_with_the_tables_partitions(new_gateway, lake):
    gateway = lake.gateway(new_gateway, layout=BY_DAY).start()
    land(gateway, 1)
    gateway.stop()
    gateway.configure(sinks={"landing": lake.settings})
    held_back(gateway.start(), 2, 'partition columns ["date", "client"]')
    gateway.stop()
    gateway.configure(sinks={"landing": lake.settings | {"layout": BY_DAY}})
    gateway.run("drain")
    assert [(row["id"], row["client"]) for row in lake.rows()] == [(1, "acme"), (2, "acme")]


@pytest.mark.parametrize("damage", ["cut", "gap", "checkpoint"])
def test_a_damaged_log_is_named_and_never_written_to(new_gateway, lake, damage):
    gateway = lake.gateway(new_gateway).start()
    land(gateway, 1, 2)
    gateway.stop()
    path = lake.commit_path(1)
    if damage == "checkpoint":
        lake.open().create_checkpoint()
        [path] = lake.path.glob("_delta_log/*.parquet")
    whole = path.read_bytes()
    path.unlink() if damage == "gap" else path.write_bytes(whole[:-20])
    assert (
        f"the Delta log is damaged: {lake.folder}/_delta_log/{path.name}"
        in gateway.run("cat", "meal", code=1).stderr
    )
    held_back(gateway.start(), 3, path.name)
    path.write_bytes(whole)
    gateway.run("drain")
    assert lake.ids() == [1, 2, 3]


def test_a_replay_that_runs_twice_lands_once(new_gateway, lake):
    gateway = lake.gateway(new_gateway).start()
    land(gateway, 1)
    assert gateway.acme.post("meal", {"id": 2, "kcal": 9000}).status == 422
    gateway.run("drain")
    gateway.stop()
    gateway.add_table("meal", with_properties(kcal={"type": "number"}))
    for _ in range(2):
        gateway.run("rejects", "replay", "meal", "--all")
        lake.open().optimize.compact()
        [mark] = lake.store.folder.glob("bad_records/meal/*.replayed*")
        mark.unlink()
        for index in gateway.folder.glob("state/rejects.db"):
            index.unlink()
    assert lake.ids() == [1, 2]


def test_a_bucket_is_replaced_in_one_commit_after_compaction_and_a_failure(new_gateway, new_store, tmp_path):
    lake = Lake(new_store("local"), "orders")
    db = SQLite(tmp_path / "shop.db").with_hourly_orders(days=2)
    schema = {"type": "object", "properties": {name: {"type": "integer"} for name in ("id", "at", "qty")}}
    shop = new_gateway(sinks={"landing": lake.settings})
    add_job(shop, db.source, schema, time_format="epoch_seconds", part_bytes=1300)
    pull(shop, 2)
    assert lake.ids() == list(range(48)) and len(lake.actions(1, "add")) == 3
    lake.open().optimize.compact()
    assert len(lake.open().file_uris()) == 1

    db.run("UPDATE orders SET qty = 2")
    db.run("DELETE FROM orders WHERE id > 36")
    lake.open().alter.set_table_properties({"delta.appendOnly": "true"})
    assert "uses appendOnly" in failed_pull(shop, 2, "--from", "2026-01-02", "--again")
    assert lake.ids() == list(range(48))
    lake.open().alter.set_table_properties({"delta.appendOnly": "false"})
    before = lake.open().version()
    pull(shop, 2)
    assert lake.open().version() == before + 1
    assert [row["qty"] for row in lake.rows()] == [1] * 24 + [2] * 13
    assert set(cat(shop, "orders")[0]) == {"id", "at", "qty", "note"}

    db.run("DELETE FROM orders")
    pull(shop, 2, "--again")
    assert lake.ids() == []


def test_a_bucket_pulled_again_replaces_what_a_replay_landed_of_it(new_gateway, new_store, tmp_path):
    lake = Lake(new_store("local"), "orders")
    db = SQLite(tmp_path / "shop.db").with_hourly_orders(days=1)
    properties = {"id": {"type": "integer"}, "qty": {"type": "integer", "maximum": 0}}
    shop = new_gateway(sinks={"landing": lake.settings}, defaults={"on_invalid": "split"})
    add_job(shop, db.source, {"type": "object", "properties": properties}, time_format="epoch_seconds")
    assert pull(shop, 1)["rejected"] == 24
    shop.add_table("orders", {"type": "object", "properties": properties | {"qty": {"type": "integer"}}})
    shop.run("rejects", "replay", "orders", "--all")
    assert lake.ids() == list(range(24))
    pull(shop, 1, "--again")
    assert lake.ids() == list(range(24))


def test_three_writers_are_killed_while_deltalake_compacts_checkpoints_and_vacuums(new_gateway, any_lake):
    writers = [any_lake.gateway(new_gateway).start() for _ in range(3)]
    land(writers[0], 0)
    any_lake.open().alter.set_table_properties({"delta.checkpointInterval": "15"})
    numbers, done, is_calm = itertools.count(1), threading.Event(), threading.Event()
    acknowledged, rounds = {0}, Counter()

    def send(gateway):
        while not done.wait(1 if is_calm.is_set() else 0.01):
            batch = [next(numbers) for _ in range(3)]
            try:
                if gateway.acme.post("meal", [{"id": number} for number in batch]).status == 202:
                    acknowledged.update(batch)
            except (OSError, http.client.HTTPException):
                pass

    def maintain():
        while not done.wait(0.05):
            try:
                rounds["compacted"] += any_lake.open().optimize.compact()["numFilesRemoved"]
                any_lake.open().create_checkpoint()
                gone = any_lake.open().vacuum(0, dry_run=False, enforce_retention_duration=False)
                rounds["vacuumed"] += len(gone)
            except (DeltaError, OSError) as error:
                print(f"deltalake lost a race: {error}")

    chance = random.Random(17)
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(maintain), *(pool.submit(send, gateway) for gateway in writers)]
        try:
            for victim in itertools.islice(itertools.cycle(writers), KILLS):
                goal = len(acknowledged) + chance.randrange(30, 120)
                wait_for(lambda goal=goal: len(acknowledged) > goal, "more records")
                victim.kill()
                victim.start()
            is_calm.set()  # or the writers might win every race
            wait_for(lambda: rounds["compacted"] and rounds["vacuumed"], "deltalake's upkeep")
        finally:
            done.set()
        for job in jobs:
            job.result()
    for gateway in writers:
        gateway.run("drain")
        gateway.stop()
    ids = any_lake.ids()
    assert len(ids) == len(set(ids)) and acknowledged <= set(ids)
    assert sorted(polars.read_delta(any_lake.open())["id"]) == [row["id"] for row in cat(writers[0])] == ids


def test_json_columns_outlast_another_engines_schema_merge(new_gateway, lake):
    gateway = lake.gateway(new_gateway)
    gateway.add_table("meal", with_properties(note={}))
    land(gateway.start(), {"id": 1, "note": {"a": 1}})
    write_deltalake(lake.uri, pyarrow.table({"id": [2], "extra": [5]}), mode="append", schema_mode="merge")
    land(gateway, {"id": 3, "note": "7"})
    gateway.run("check")
    assert [row["note"] for row in lake.rows()] == ['{"a":1}', None, '"7"']
    assert cat(gateway) == [{"id": 1, "note": {"a": 1}}, {"id": 2, "extra": 5}, {"id": 3, "note": "7"}]


def test_another_engines_update_wins_over_a_rescued_value(new_gateway, lake):
    gateway = lake.gateway(new_gateway).start()
    fine = "2026-03-01T08:15:00.123456789Z"
    land(gateway, {"id": 1, "eaten_at": fine}, {"id": 2, "eaten_at": fine})
    lake.open().update(updates={"eaten_at": "'2026-01-01T00:00:00Z'"}, predicate="id = 2")
    assert cat(gateway) == [{"id": 1, "eaten_at": fine}, {"id": 2, "eaten_at": "2026-01-01T00:00:00Z"}]


@pytest.mark.parametrize("kind", ["local", "s3"])
def test_a_sink_of_plain_files_keeps_out_of_a_delta_table(new_gateway, new_store, kind):
    lake = Lake(new_store(kind))
    gateway = lake.gateway(new_gateway).start()
    land(gateway, 1)
    gateway.stop()
    gateway.configure(sinks={"landing": lake.settings | {"format": "parquet"}})
    assert "into the Delta table incoming/meal" in gateway.run("check", "--connect", code=2).stderr
    printed = gateway.run("cat", "meal", code=None)
    assert printed.returncode and not printed.stdout and "Delta table" in printed.stderr
    if kind == "local":
        assert gateway.start().acme.post("meal", {"id": 2}).status == 503


def test_schema_diff_asks_the_table_about_a_column_that_the_schema_has_dropped(new_gateway, lake):
    gateway = lake.gateway(new_gateway)
    gateway.add_table("meal", with_properties(size={"type": "integer"}))
    land(gateway.start(), 1)
    gateway.add_table("meal")
    gateway.write("new.json", with_properties(size={"type": "string"}))
    printed = gateway.run("schema", "diff", "schemas/meal.json", "new.json", code=1).stdout
    assert "column size is long, and cannot become string" in printed


def test_a_property_cannot_take_the_name_of_the_part_column(new_gateway, lake):
    gateway = lake.gateway(new_gateway)
    gateway.add_table("meal", with_properties(_landfall_part={"type": "string"}))
    assert "_landfall_part" in gateway.run("check", code=2).stderr


def test_a_timestamp_column_that_is_named_later_takes_naive_times(new_gateway, lake):
    gateway = lake.gateway(new_gateway).start()
    land(gateway, 1)
    gateway.add_table("meal", naive_times=True, columns={"/eaten_at": "timestamp"})
    land(gateway, {"id": 2, "eaten_at": "2026-03-01T08:15:00.0000001"})
    assert lake.rows()[1]["eaten_at"] == datetime.datetime(2026, 3, 1, 8, 15, tzinfo=datetime.UTC)
    assert cat(gateway)[1]["eaten_at"] == "2026-03-01T08:15:00.0000001"


def test_convert_says_that_it_left_files_out(new_gateway, lake):
    gateway = meal_gateway(
        new_gateway,
        sinks={"landing": lake.settings, "old": {"type": "local", "path": "old"}},
        table={"sinks": ["landing"]},
    )
    gateway.write("old/incoming/meal/a.json", '{"id":1}\n')
    gateway.write("old/incoming/meal/b.jsonl", '{"id":2}\n')
    assert (
        "1 files were left out" in gateway.run("convert", "meal", "--from", "old", "--to", "landing").stderr
    )
    assert lake.ids() == [1]


def test_a_cloud_sink_that_was_delta_writes_no_plain_files(new_gateway, new_store):
    lake = Lake(new_store("s3"))
    gateway = lake.gateway(new_gateway).start()
    land(gateway, 1)
    gateway.stop()
    plain = lake.store.settings | {"prefix": "lake"}
    for name in ("renamed", "landing"):
        gateway.configure(sinks={name: plain})
        assert "into the Delta table incoming/meal" in gateway.run("check", code=2).stderr
        assert gateway.start().acme.post("meal", {"id": 2}).status == 503
        gateway.stop()
    with Relay(lake.store.port) as relay:
        relay.respond = lambda _request: (403, {}, b"")
        gateway.configure(sinks={"landing": plain | {"endpoint": relay.url}})
        assert "kept incoming/meal as a Delta table" in gateway.run("check", code=2).stderr
    gateway.configure(sinks={"landing": plain | {"prefix": "elsewhere"}})
    gateway.run("check")
    assert gateway.start().acme.post("meal", {"id": 3}).json["accepted"] == 1


def test_a_receipt_says_landed_only_after_the_commit(new_gateway, new_store):
    lake = Lake(new_store("s3"))
    with Relay(lake.store.port) as relay:
        gateway = lake.gateway(new_gateway, endpoint=relay.url).start()
        land(gateway, 1)
        relay.respond = lambda request: (
            (403, {}, b"")
            if request.method == "PUT" and "_delta_log" in request.path
            else relay.forward(request)
        )
        receipt = gateway.acme.post("meal", {"id": 2}).headers["Location"]
        wait_for(lambda: gateway.events("buffer_drain_failed"), "the refused commit")
        assert sum(key.endswith(".parquet") for key in lake.store.every_key()) == 2
        assert gateway.acme.get(receipt).json["state"] == "buffered" and lake.ids() == [1]
        relay.respond = relay.forward
        wait_for(lambda: gateway.acme.get(receipt).json["state"] == "landed", "the receipt")
        assert lake.ids() == [1, 2]
        (sink,) = gateway.admin.get(receipt).json["sinks"]
        assert any(uri.endswith(sink["file"]) for uri in lake.open().file_uris())
        gateway.stop()


def test_a_checkpoint_in_parts_is_read_only_when_it_is_whole(new_gateway, lake):
    gateway = lake.gateway(new_gateway).start()
    land(gateway, 1, 2, 3)
    gateway.stop()
    lake.open().create_checkpoint()
    log = lake.path / "_delta_log"
    (single,) = log.glob("*.checkpoint.parquet")
    actions = pyarrow.parquet.read_table(single)
    single.unlink()
    (log / "_last_checkpoint").unlink()

    def write_part(part):
        rows = actions.take(list(range(part - 1, len(actions), 2)))
        pyarrow.parquet.write_table(rows, log / f"{3:020}.checkpoint.{part:010}.{2:010}.parquet")

    write_part(1)
    assert [row["id"] for row in cat(gateway)] == [1, 2, 3]
    write_part(2)
    for version in range(3):
        lake.commit_path(version).unlink()
    assert [row["id"] for row in cat(gateway)] == [1, 2, 3]
    (log / "_last_checkpoint").write_text(json.dumps({"version": 3, "size": len(actions), "parts": 2}))
    land(gateway.start(), 4)
    assert lake.ids() == [row["id"] for row in cat(gateway)] == [1, 2, 3, 4]


def test_two_writers_share_a_table_in_a_databricks_volume(new_gateway, new_store, lake):
    volume = new_store("databricks")
    settings = volume.settings | {"format": "delta", "buffer": {"flush_seconds": "20ms"}, "layout": BY_DAY}
    first, second = (meal_gateway(new_gateway, sinks={"landing": settings}).start() for _ in range(2))
    land(first, 1)
    land(second, 2)
    land(first, 3)  # its next version is taken
    second.kill()
    land(second.start(), 4)
    for key in volume.every_key():  # deltalake cannot read a volume, so it gets a copy
        (copy := lake.store.folder / key).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(volume.read(key))
    assert lake.ids() == [row["id"] for row in cat(first)] == [1, 2, 3, 4]
    assert {row["client"] for row in lake.rows()} == {"acme"}


def test_columns_whose_notes_were_dropped_are_refused_until_they_are_put_back(new_gateway, lake):
    gateway = lake.gateway(new_gateway)
    gateway.add_table("meal", with_properties(note={}, **{"cooked by": {"type": "string"}}))
    land(gateway.start(), {"id": 1, "note": {"a": 1}, "cooked by": "me"})
    gateway.stop()
    rows = lake.open().to_pyarrow_table()
    bare = pyarrow.schema([field.remove_metadata() for field in rows.schema])
    write_deltalake(lake.uri, rows.cast(bare), mode="overwrite", schema_mode="overwrite")
    assert "column note is string, and cannot become JSON text" in gateway.run("check", code=2).stderr
    lake.open().alter.set_column_metadata("note", {"landfall.json": "true"})
    assert 'cannot hold "cooked by"' in gateway.run("check", code=2).stderr
    lake.open().alter.set_column_metadata("cooked_by", {"landfall.key": "cooked by"})
    gateway.run("check")
    land(gateway.start(), later := {"id": 2, "note": "7", "cooked by": "you"})
    assert cat(gateway) == [{"id": 1, "note": {"a": 1}, "cooked by": "me"}, later]


@pytest.mark.parametrize("kind", ["local", "s3"])
@pytest.mark.parametrize("plain", ["jsonl", "parquet"])
def test_buffered_records_wait_out_a_switch_away_from_delta(new_gateway, new_store, kind, plain):
    lake = Lake(new_store(kind))
    gateway = lake.gateway(new_gateway, buffer={"flush_seconds": "1h"}).start()
    assert gateway.acme.post("meal", {"id": 1}).status == 202
    gateway.run("drain")
    assert gateway.acme.post("meal", {"id": 2}).status == 202
    gateway.kill()
    before = set(lake.store.every_key())
    gateway.configure(sinks={"landing": lake.settings | {"format": plain}})
    gateway.start()
    (failure, *_) = wait_for(lambda: gateway.events("buffer_drain_failed"), "the refusal", 10)
    assert "into the Delta table" in failure["message"]
    gateway.stop()
    assert not [key for key in set(lake.store.every_key()) - before if lake.folder in key]
    gateway.configure(sinks={"landing": lake.settings})
    land(gateway.start(), 3)
    assert lake.ids() == [1, 2, 3]
