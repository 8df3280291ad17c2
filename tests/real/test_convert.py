"""`landfall convert` and `landfall cat`, read back with pyarrow and deltalake."""

import gzip
import json
import os
import re
import sqlite3
import subprocess
from collections import Counter

import deltalake
import pyarrow.dataset
import pytest

from support import pulls
from support.disk import PATIENT
from support.gateway import BINARY, environment, wait_for, write_atomically

KILLS = int(os.environ.get("CONVERT_KILLS", "5"))
CONVERT = ("convert", "meal", "--from", "landing", "--to", "lake", "--json")


@pytest.fixture(params=["parquet", "delta"])
def form(request):
    return request.param


def make(new_gateway, form, old_layout="{zone}/{table}", layout="{zone}/{table}"):
    sinks = {
        "landing": {"type": "local", "layout": old_layout},
        "lake": {"type": "local", "path": "lake", "format": form, "layout": layout},
    }
    gateway = new_gateway(sinks=sinks)
    gateway.add_table("meal")
    gateway.form = form
    return gateway


def put(gateway, name, ids, **more):
    text = "".join(json.dumps({"id": number} | more) + "\n" for number in ids).encode()
    path = gateway.folder / "landing/incoming/meal" / name
    write_atomically(path, gzip.compress(text) if name.endswith(".gz") else text)
    return path


def rows(gateway, columns=None, table="meal"):
    folder = gateway.folder / "lake/incoming" / table
    if gateway.form == "delta":
        return deltalake.DeltaTable(folder).to_pyarrow_dataset().to_table(columns=columns).to_pylist()
    return pyarrow.dataset.dataset(folder, partitioning="hive").to_table(columns=columns).to_pylist()


def ids(gateway):
    return sorted(row["id"] for row in rows(gateway, ["id"]))


def convert(gateway, *more):
    return json.loads(gateway.run(*CONVERT, *more).stdout)


def plans(gateway):
    return sorted((gateway.folder / "lake/_converted").rglob("*.plan"))


def test_history_arrives_typed_and_a_second_run_takes_only_what_is_new(new_gateway, form):
    gateway = make(new_gateway, form, "{zone}/{table}/{client}", "{zone}/{table}/sender={client}")
    acme, zenith = (gateway.add_client(name, grants={"meal": ["write"]}) for name in ("acme", "zenith"))
    gateway.start()
    assert acme.post("meal", '{"id":310.0,"mood":"fine"}').status == 200
    assert acme.post("meal", '{"id":1e3}').status == 200
    assert zenith.post("meal", {"id": 7}).status == 200
    before = gateway.landed_text("meal")

    assert convert(gateway) == {"files": 3, "records": 3, "files_before": 0}
    assert sorted((row["id"], row["sender"], row["_rescued"]) for row in rows(gateway)) == [
        (7, "zenith", None),
        (310, "acme", '{"/mood":"fine"}'),
        (1000, "acme", None),
    ]
    assert len(list((gateway.folder / "lake/incoming").rglob("*.parquet"))) == 2
    assert gateway.run("cat", "meal").stdout == gateway.landed_text("meal") == before
    assert '{"id":310,"mood":"fine"}' in gateway.run("cat", "meal", "--sink", "lake").stdout.splitlines()

    put(gateway, "by-hand.json.gz", [8, 9])
    assert convert(gateway) == {"files": 1, "records": 2, "files_before": 3}
    assert convert(gateway) == {"files": 0, "records": 0, "files_before": 4}
    assert ids(gateway) == [7, 8, 9, 310, 1000]


def test_kills_and_a_rival_run_neither_lose_nor_double_a_record(new_gateway, form):
    gateway = make(new_gateway, form, "{zone}/{table}/{date}", "{zone}/{table}/day={date}")
    days = 3 * KILLS + 10
    for day in range(days):
        put(gateway, f"{2000 + day}-03-01/part-0.json", range(day * 200, day * 200 + 200))

    def start():
        return subprocess.Popen([BINARY, *CONVERT], cwd=gateway.folder, env=environment())

    killed = 0
    for turn in range(KILLS):
        # Just after a plan, or just after a data file.
        pattern = "*.parquet" if turn % 2 else "*.plan"
        before = len(list(gateway.folder.rglob(pattern)))
        run = start()
        while run.poll() is None and len(list(gateway.folder.rglob(pattern))) == before:
            pass
        run.kill()
        killed += run.wait() < 0
    assert killed
    rivals = [start(), start()]
    assert all(run.wait() in (0, 1) for run in rivals)
    convert(gateway)

    assert ids(gateway) == list(range(days * 200))
    assert Counter(str(row["day"]) for row in rows(gateway)) == {
        f"{2000 + n}-03-01": 200 for n in range(days)
    }


def test_a_large_file_is_resumed_in_its_middle(new_gateway, form):
    gateway = make(new_gateway, form)
    put(gateway, "large.json", range(400), item="x" * 100_000)
    run = subprocess.Popen([BINARY, *CONVERT], cwd=gateway.folder, env=environment())
    wait_for(lambda: plans(gateway), "the first plan")
    run.kill()
    run.wait()
    convert(gateway)
    assert ids(gateway) == list(range(400))
    assert len(plans(gateway)) == 3


def test_a_batch_whose_end_was_not_noted_is_not_added_again(new_gateway, form):
    gateway = make(new_gateway, form)
    for number in range(2):
        put(gateway, f"{number}.json", [number])
        convert(gateway)
    plans(gateway)[-1].unlink()
    if form == "delta":
        table = deltalake.DeltaTable(gateway.folder / "lake/incoming/meal")
        assert table.optimize.compact()["numFilesRemoved"] == 2
        table.vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)
    assert convert(gateway)["records"] == 0
    assert ids(gateway) == [0, 1]


def test_a_converted_bucket_can_be_pulled_again(new_gateway, form):
    gateway = make(new_gateway, form)
    db = sqlite3.connect(gateway.folder / "wh.db", isolation_level=None)
    db.execute("CREATE TABLE orders (id INTEGER, at INTEGER)")
    db.executemany("INSERT INTO orders VALUES (?, ?)", [(n, pulls.JANUARY_1 + n * pulls.DAY) for n in (0, 1)])
    pulls.add_job(
        gateway,
        pulls.SQLite(gateway.folder / "wh.db").source,
        {"properties": {"id": {"type": "integer"}, "at": {}}},
        time_format="epoch_seconds",
    )
    pulls.pull(gateway, 2)
    gateway.configure(tables={"orders": {"sinks": ["lake"]}})
    gateway.run("convert", "orders", "--from", "landing", "--to", "lake")
    db.execute("UPDATE orders SET id = id + 10")
    db.close()
    pulls.pull(gateway, 1, "--from", "2026-01-01", "--again")
    assert sorted(row["id"] for row in rows(gateway, table="orders")) == [1, 10]


@pytest.mark.parametrize("in_both", [True, False])
def test_a_past_overlap_stops_it_and_a_clean_switch_does_not(new_gateway, form, in_both):
    gateway = make(new_gateway, form)
    acme = gateway.add_client("acme", grants={"meal": ["write"]})
    for number, sinks in enumerate([["landing"], ["landing", "lake"] if in_both else ["lake"], ["lake"]]):
        gateway.configure(tables={"meal": {"sinks": sinks}})
        gateway.start()
        assert acme.post("meal", {"id": number}).status in (200, 202)
        gateway.stop()
        if form == "delta":
            gateway.run("drain", "lake")
    until = ()
    if in_both:
        until = re.search(r"(--until) (\d\S+Z)", gateway.run(*CONVERT, code=2).stderr).groups()
        assert ids(gateway) == [1, 2]
    if in_both and form == "delta":
        deltalake.DeltaTable(gateway.folder / "lake/incoming/meal").optimize.compact()
        assert "do not tell since when" in gateway.run(*CONVERT, code=2).stderr
    convert(gateway, *until)
    assert ids(gateway) == [0, 1, 2]


def test_an_overlap_counts_while_it_is_still_in_the_targets_buffer(new_gateway, form):
    gateway = make(new_gateway, form)
    gateway.settings["sinks"]["lake"]["buffer"] = PATIENT
    acme = gateway.add_client("acme", grants={"meal": ["write"]})
    for number, sinks in enumerate([["landing"], ["landing", "lake"]]):
        gateway.configure(tables={"meal": {"sinks": sinks}})
        gateway.start()
        assert acme.post("meal", {"id": number}).status in (200, 202)
        gateway.kill()
    gateway.configure(tables={"meal": {"sinks": ["lake"]}})
    convert(gateway, *re.search(r"(--until) (\d\S+Z)", gateway.run(*CONVERT, code=2).stderr).groups())
    gateway.run("drain", "lake")
    assert ids(gateway) == [0, 1]


@pytest.mark.parametrize(
    "change, left", [("UPDATE orders SET id = id + 10", [1, 10]), ("DELETE FROM orders", [1])]
)
def test_a_bucket_that_was_pulled_into_the_target_is_left_out(new_gateway, form, change, left):
    gateway = make(new_gateway, form)
    db = sqlite3.connect(gateway.folder / "wh.db", isolation_level=None)
    db.execute("CREATE TABLE orders (id INTEGER, at INTEGER)")
    db.executemany("INSERT INTO orders VALUES (?, ?)", [(n, pulls.JANUARY_1 + n * pulls.DAY) for n in (0, 1)])
    pulls.add_job(
        gateway,
        pulls.SQLite(gateway.folder / "wh.db").source,
        {"properties": {"id": {"type": "integer"}, "at": {}}},
        time_format="epoch_seconds",
    )
    pulls.pull(gateway, 2)
    gateway.configure(tables={"orders": {"sinks": ["lake"]}})
    db.execute(change)
    db.close()
    pulls.pull(gateway, 1, "--from", "2026-01-01", "--again")
    for _ in range(2):
        run = gateway.run("convert", "orders", "--from", "landing", "--to", "lake")
        assert "1 files were left out" in run.stderr
        assert sorted(row["id"] for row in rows(gateway, table="orders")) == left


def test_a_damaged_file_is_named_and_can_be_mended(new_gateway):
    gateway = make(new_gateway, "parquet")
    put(gateway, "a.json", [1])
    put(gateway, "b.json", []).write_text('{"id":2}\n{"id":')
    for command in CONVERT, ("cat", "meal"):
        assert "b.json" in gateway.run(*command, code=1).stderr
    put(gateway, "b.json", [2, 3])
    convert(gateway)
    assert ids(gateway) == [1, 2, 3]

    plans(gateway)[0].write_text('{"format":2}')
    assert "format version 2" in gateway.run(*CONVERT, code=1).stderr


def test_records_that_the_target_has_are_not_copied_into_it(new_gateway):
    gateway = make(new_gateway, "parquet", "{zone}/{table}/{date}")
    put(gateway, "2026-03-01/a.json", [1])
    put(gateway, "2026-03-02/a.json", [2])
    gateway.configure(tables={"meal": {"sinks": ["landing", "lake"]}})
    assert "--until" in gateway.run(*CONVERT, code=2).stderr
    convert(gateway, "--until", "2026-03-02")
    assert ids(gateway) == [1]

    gateway.settings["sinks"]["lake"]["path"] = "./landing"
    gateway.configure(tables={})
    assert "twice" in gateway.run(*CONVERT, code=2).stderr
    assert "JSON Lines" in gateway.run("convert", "meal", "--from", "lake", "--to", "landing", code=2).stderr
    assert '"lake"?' in gateway.run("convert", "meal", "--from", "landing", "--to", "laek", code=2).stderr
