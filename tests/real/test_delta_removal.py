"""Rows leave a Delta table for good, by erasure or by age, as deltalake sees it."""

import datetime
import io
import json
import os
import random
import subprocess
import threading
import time

import pyarrow
import pyarrow.parquet
import pytest
from deltalake import convert_to_deltalake, write_deltalake

from support.delta import any_lake, cat, lake, land, with_properties  # noqa: F401
from support.disk import segments
from support.expiry import await_pass, id_aged, preview
from support.gateway import BINARY, environment, wait_for

pytest_plugins = ["support.stores"]
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

ANN = "ann-7731"
SCHEMA = with_properties(user={"type": "string"})
KILLS = int(os.environ.get("DELTA_KILLS", "6"))


def people_gateway(new_gateway, lake, **sink):
    gateway = lake.gateway(new_gateway, **sink)
    gateway.add_table("meal", SCHEMA, subject="/user")
    return gateway


def post(gateway, *records):
    assert gateway.acme.post("meal", list(records)).status == 202
    wait_for(lambda: not segments(gateway), "the drain")


def pairs(first, count):
    return [{"id": n, "user": ANN if n % 2 else f"bob-{n}"} for n in range(first, first + count)]


def append(lake, records, **options):
    """As another engine, whose statistics have every column's bounds."""
    table = pyarrow.Table.from_pylist(records, pyarrow.schema(lake.open().schema().to_arrow()))
    write_deltalake(lake.uri, table, mode="append", storage_options=lake.options, **options)


def decoded(key, content):
    if not key.endswith(".parquet"):
        return content
    file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
    return content + repr(file.read().to_pylist()).encode()


def traces(gateway, lake, *words):
    files = lake.objects()
    files |= {str(path): path.read_bytes() for path in gateway.folder.glob("state/delta/*/*/*")}
    if lake.store.kind == "local":
        files |= {str(path): b"" for path in lake.path.rglob("*") if path.is_dir()}
    found = {key: key.encode() + decoded(key, content) for key, content in files.items()}
    return [key for key, content in found.items() if any(word.encode() in content for word in words or [ANN])]


def test_no_byte_is_left_in_any_version_or_in_the_log(new_gateway, any_lake):
    lake = any_lake
    gateway = people_gateway(new_gateway, lake).start()
    post(gateway, *pairs(0, 4), {"id": 5, "user": ANN, "eaten_at": "1987-06-05T04:03:02Z", "extra": ANN})
    append(lake, [{"id": 6, "user": "zed", "kcal": 0.1 + 0.2, "item": "\0é"}, {"id": 7, "user": ANN}])
    lake.open().create_checkpoint()
    lake.open().optimize.compact()
    append(lake, [{"id": 9, "user": ANN}])
    lake.open().delete(f"\"user\" = '{ANN}' AND id = 9")
    post(gateway, *pairs(10, 2))
    post(gateway, {"id": 12})
    before = lake.rows()
    writer = "landfall/buffer/" + (gateway.folder / "state/buffers/landing/writer.v1").read_text()
    number, version = lake.open().transaction_version(writer), lake.open().version()

    counted = json.loads(gateway.run("erase", ANN, "--json").stdout)
    assert counted["records"] == 5 and lake.open().version() == version
    assert any("_delta_log" in key for key in traces(gateway, lake))
    assert json.loads(gateway.run("erase", ANN, "--yes", "--json").stdout)["records"] == 5
    assert not traces(gateway, lake, ANN, "1987-06-05")
    assert lake.rows() == [row for row in before if row["user"] != ANN]
    assert [row["id"] for row in lake.rows(filters=[("user", "=", "zed")])] == [6]
    assert lake.open().transaction_version(writer) == number

    gateway.stop()
    post(gateway.start(), {"id": 14})
    assert lake.ids() == [row["id"] for row in cat(gateway)] == [0, 2, 6, 10, 12, 14]
    assert not gateway.events("delta_commit_lost") and not gateway.events("delta_commit_overwritten")


def test_a_partition_that_is_the_person_leaves_the_log_and_the_disk(new_gateway, lake):
    gateway = lake.gateway(new_gateway, layout="{zone}/{table}/user={client}")
    gateway.add_table("meal", subject="/user")  # the schema may not declare a partition's name
    land(gateway.start(), 1)
    append(lake, [{"id": 2, "user": ANN}, {"id": 3, "user": "bob"}])
    lake.open().create_checkpoint()
    land(gateway, 4)
    reader = lake.open()
    gateway.run("erase", ANN, "--yes")
    assert not traces(gateway, lake)
    reader.update_incremental()
    assert sorted(reader.to_pyarrow_table()["id"].to_pylist()) == lake.ids() == [1, 3, 4]
    assert len(gateway.admin.get("/api/meal/files").json["files"]) == 3


@pytest.mark.parametrize("whose", ["this machine's", "another's"])
def test_an_overwritten_commit_comes_back_with_only_the_others(new_gateway, lake, whose):
    writer = people_gateway(new_gateway, lake).start()
    post(writer, {"id": 0})
    post(writer, *pairs(1, 4))
    writer.stop()
    lake.commit_path(2).write_text('{"commitInfo":{"operation":"WRITE"}}\n')
    (writer if whose == "this machine's" else people_gateway(new_gateway, lake)).run("erase", ANN, "--yes")
    assert not traces(writer, lake)
    writer.start()
    wait_for(lambda: lake.ids() == [0, 2, 4])
    assert not traces(writer, lake)


def test_what_another_engine_left_uncommitted_or_half_written_goes(new_gateway, lake):
    gateway = people_gateway(new_gateway, lake).start()
    post(gateway, {"id": 0})
    paths = [lake.path / f"part-0000{n}-c000.parquet" for n in range(3)]
    pyarrow.parquet.write_table(pyarrow.table({"id": ["retyped"], "user": [ANN]}), paths[0])
    paths[1].write_bytes(b"PAR1" + ANN.encode())
    pyarrow.parquet.write_table(pyarrow.table({"user": ["bob"]}), paths[2])
    for path in paths:
        os.utime(path, (time.time() - 120,) * 2)
    gateway.run("erase", ANN, "--yes")
    assert [path.exists() for path in paths] == [False, False, True] and lake.ids() == [0]


def test_plain_files_that_another_engine_has_made_a_table_are_left_to_its_log(new_gateway, lake):
    gateway = people_gateway(new_gateway, lake, format="parquet").start()
    post(gateway, *pairs(0, 4))
    post(gateway, {"id": 4})
    gateway.stop()
    for path in list(lake.path.glob("*.parquet")):
        path.rename(path.with_stem(str(id_aged(500))))
    convert_to_deltalake(lake.path)
    gateway.configure(sinks={"landing": lake.settings})
    assert json.loads(gateway.run("erase", ANN, "--yes", "--json").stdout)["records"] == 2
    assert lake.ids() == [0, 2, 4] and not traces(gateway, lake)
    gateway.configure(sinks={"landing": lake.settings, "old": {"type": "local", "path": "old"}})
    gateway.add_table("meal", SCHEMA, retention="400d", sinks=["landing"])
    await_pass(gateway, "old")
    assert lake.ids() == [0, 2, 4]


def test_a_table_that_forbids_deletion_is_named(new_gateway, lake):
    gateway = people_gateway(new_gateway, lake).start()
    post(gateway, *pairs(0, 2))
    lake.open().alter.set_table_properties({"delta.appendOnly": "true"})
    failed = gateway.run("erase", ANN, "--yes", code=1)
    assert "appendOnly" in failed.stdout + failed.stderr and lake.ids() == [0, 1]


def test_an_erasure_is_killed_beside_a_writer_that_compacts(new_gateway, lake):
    gateway = people_gateway(new_gateway, lake).start()
    post(gateway, *pairs(0, 2))
    lake.open().alter.set_table_properties({"delta.checkpointInterval": "8"})
    for first in range(2, 40, 2):
        post(gateway, *pairs(first, 2))
    sent, done = list(range(0, 40, 2)), threading.Event()

    def keep_posting():
        while not done.wait(0.05):
            if gateway.acme.post("meal", {"id": sent[-1] + 2}).status == 202:
                sent.append(sent[-1] + 2)

    thread, rng = threading.Thread(target=keep_posting), random.Random(19)
    thread.start()
    try:
        for _ in range(KILLS):
            command = [BINARY, "erase", ANN, "--yes"]
            with subprocess.Popen(command, cwd=gateway.folder, env=environment()) as process:
                time.sleep(1 + rng.random() * 0.6)  # the first second is the block list's
                process.kill()
        gateway.run("erase", ANN, "--yes")
    finally:
        done.set()
        thread.join()
    wait_for(lambda: not segments(gateway))
    gateway.stop()
    assert lake.ids() == sent and not traces(gateway, lake)


def convert_aged(gateway, *ages):
    for days in ages:
        path = gateway.folder / f"old/incoming/meal/{id_aged(days)}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"id": days, "user": f"aged-{days}"}) + "\n")
    gateway.run("convert", "meal", "--from", "old", "--to", "landing")


def aged_gateway(new_gateway, lake, *ages):
    gateway = people_gateway(new_gateway, lake)
    gateway.configure(sinks=gateway.settings["sinks"] | {"old": {"type": "local", "path": "old"}})
    convert_aged(gateway, *ages)
    return gateway


def test_rows_expire_by_arrival_after_another_engine_has_merged_them(new_gateway, any_lake):
    lake = any_lake
    gateway = aged_gateway(new_gateway, lake, 500, 100)
    gateway.add_table("meal", SCHEMA, subject="/user", retention="400d")
    assert [entry.get("rows") for entry in preview(gateway, "--connect")] == [1, None]
    await_pass(gateway, "old")
    assert lake.ids() == [100]
    lake.open().delete("id = 100")
    convert_aged(gateway, 300, 30, 20)
    lake.open().optimize.compact()
    gateway.run("erase", "aged-20", "--yes")
    assert len(lake.open().file_uris()) == 1

    gateway.add_table("meal", SCHEMA, subject="/user", retention="200d")
    await_pass(gateway, "old")
    [row] = lake.rows()
    assert (datetime.datetime.now(datetime.UTC) - row["_landfall_arrived"]).days == row["id"] == 30
    assert cat(gateway) == [{"id": 30, "user": "aged-30"}]


def test_compaction_keeps_days_apart_before_there_is_a_retention(new_gateway, lake):
    gateway = aged_gateway(new_gateway, lake, *range(395, 405))
    for _ in range(8):
        convert_aged(gateway, 404)
    gateway.start()
    wait_for(lambda: list(lake.path.glob("*-merged.parquet")) and len(lake.open().file_uris()) < 18)
    gateway.add_table("meal", SCHEMA, retention="9588h")
    await_pass(gateway, "old")
    assert lake.ids() == list(range(395, 400))


def test_expired_rows_leave_the_old_versions_too(new_gateway, lake):
    gateway = people_gateway(new_gateway, lake).start()
    post(gateway, *pairs(0, 2))
    post(gateway, *pairs(2, 2))
    lake.open().optimize.compact()
    gateway.add_table("meal", SCHEMA, retention="2s")
    wait_for(lambda: not list(lake.path.glob("*.parquet")))
    assert lake.ids() == []
