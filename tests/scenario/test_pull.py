"""Pull jobs, on a real SQLite through its ODBC driver."""

import json
import os
import pty
import subprocess
import time
from datetime import UTC, datetime

import pytest

from support.gateway import BINARY, environment, wait_for
from support.pulls import DAY, JANUARY_1, SQLite, add_job, change_job, failed_pull, ids, pull, status

AT_MOST_NINE = {"type": "object", "properties": {"qty": {"type": "integer", "maximum": 9}}}


@pytest.fixture
def db(tmp_path):
    return SQLite(tmp_path / "shop.db").with_hourly_orders(days=4)


@pytest.fixture
def shop(new_gateway, db):
    """Each day makes three parts."""
    return add_job(new_gateway(), db.source, AT_MOST_NINE, time_format="epoch_seconds", part_bytes=1300)


def test_a_row_at_midnight_lands_once_in_the_day_that_it_starts(shop):
    shop.configure(sinks={"landing": {"type": "local", "path": "landing", "layout": "{zone}/{table}/{date}"}})
    change_job(shop, parallel=3)
    assert pull(shop, 3) == dict(job="orders", dry_run=False, due=3, done=3, failed=0, rows=72, rejected=0)
    assert ids(shop.landed("orders")) == list(range(72))
    second_day = [path for path in shop.files("incoming", "orders") if path.parent.name == "2026-01-02"]
    assert len(second_day) == 3
    assert ids(json.loads(line) for path in second_day for line in path.open()) == list(range(24, 48))
    assert not list(shop.folder.glob("state/spool/orders/*.json"))


def test_a_run_fills_gaps_and_repeats_nothing(shop):
    assert pull(shop, 2, "--from", "2026-01-02T12:00:00Z")["rows"] == 24
    assert status(shop)["gaps"][0] == {"start": "2026-01-01T00:00:00Z", "end": "2026-01-02T00:00:00Z"}
    assert "missing 2026-01-01T00:00:00Z to 2026-01-02T00:00:00Z" in shop.run("pull", "status").stdout
    assert pull(shop, 3)["due"] == 2
    assert pull(shop, 3)["due"] == 0
    assert ids(shop.landed("orders")) == list(range(72))
    assert status(shop).items() >= {"done": 3, "failed": 0, "rows": 72, "error": None}.items()


def test_a_bucket_waits_until_it_is_over_and_past_its_delay(shop):
    start = datetime.fromtimestamp(int(time.time()) - 3 * DAY - 3600, UTC).isoformat()
    change_job(shop, start=start, delay="2h")
    assert json.loads(shop.run("pull", "run", "orders", "--json").stdout)["done"] == 2
    change_job(shop, delay="30m")
    assert status(shop)["missing"] == 1


def test_again_replaces_a_bucket_and_removes_the_parts_that_it_no_longer_has(shop, db):
    pull(shop, 2)
    before = set(shop.files("incoming", "orders"))
    db.run("UPDATE orders SET qty = 2")
    db.run("DELETE FROM orders WHERE id > 26")
    assert pull(shop, 2, "--from", "2026-01-02", "--again")["rows"] == 3
    landed = {row["id"]: row["qty"] for row in shop.landed("orders")}
    assert landed == dict.fromkeys(range(24), 1) | dict.fromkeys((24, 25, 26), 2)
    assert len(shop.landed("orders")) == 27 and set(shop.files("incoming", "orders")) < before

    db.run("DELETE FROM orders")
    pull(shop, 2, "--again")
    assert shop.files("incoming", "orders") == []


@pytest.mark.parametrize("row", [1, 24], ids=["in the first part", "in the last part"])
def test_under_reject_one_bad_row_holds_back_its_bucket_and_no_other(shop, db, row):
    db.run(f"UPDATE orders SET qty = 77777 WHERE id = 23 + {row}")
    for _ in range(2):
        complaint = failed_pull(shop, 3)
        assert (
            "2026-01-02T00:00:00Z" in complaint
            and f"row {row}: /qty" in complaint
            and "77777" not in complaint
        )
    assert ids(shop.landed("orders")) == [*range(24), *range(48, 72)]
    ((body, reason),) = shop.rejects("bad_records", "orders")
    assert b'"qty":77777' in body and reason["client"] == "pull.orders"
    assert [failure["start"] for failure in status(shop)["failures"]] == ["2026-01-02T00:00:00Z"]

    db.run("UPDATE orders SET qty = 1")
    assert pull(shop, 3)["due"] == 1
    assert ids(shop.landed("orders")) == list(range(72))
    assert shop.rejects("bad_records", "orders") == [] and status(shop)["failed"] == 0


def test_a_part_that_was_replayed_does_not_land_twice_with_its_bucket(shop, db):
    db.run("UPDATE orders SET qty = 10 WHERE id = 12")
    failed_pull(shop, 1)
    shop.add_table("orders", {"type": "object"})
    shop.run("rejects", "replay", "orders", "--client", "pull.orders")
    assert 12 in ids(shop.landed("orders"))
    pull(shop, 1)
    assert ids(shop.landed("orders")) == list(range(24))


def test_a_failed_again_leaves_what_had_landed(shop, db):
    pull(shop, 1)
    before = shop.landed("orders")
    db.run("UPDATE orders SET qty = iif(id = 23, 10, 2)")
    failed_pull(shop, 1, "--again")
    assert shop.landed("orders") == before and status(shop)["done"] == 1


def test_under_split_good_rows_land_and_bad_ones_are_kept(shop, db):
    shop.configure(tables={"orders": {"on_invalid": "split"}})
    pull(shop, 1)
    db.run("UPDATE orders SET qty = 10 WHERE id = 3 OR id >= 17")  # one row, and the whole last part
    assert pull(shop, 1, "--again").items() >= {"done": 1, "rows": 16, "rejected": 8}.items()
    assert ids(shop.landed("orders")) == [n for n in range(17) if n != 3]
    kept = [
        json.loads(line) for body, _ in shop.rejects("bad_records", "orders") for line in body.splitlines()
    ]
    assert ids(kept) == [3, *range(17, 24)]

    db.run("UPDATE orders SET qty = 1")
    pull(shop, 1, "--again")
    assert ids(shop.landed("orders")) == list(range(24)) and shop.rejects("bad_records", "orders") == []


def test_a_dry_run_judges_the_rows_and_keeps_nothing(shop, db):
    assert pull(shop, 2, "--dry-run")["rows"] == 48
    db.run("UPDATE orders SET qty = 10 WHERE id = 3")
    assert "/qty" in failed_pull(shop, 2, "--dry-run")
    assert not (shop.folder / "landing").exists()
    assert status(shop).items() >= {"done": 0, "failed": 0, "last_run": None}.items()


def test_a_run_shows_its_progress_on_a_terminal(shop):
    screen, terminal = pty.openpty()
    command = [BINARY, "pull", "run", "orders", "--to", "2026-01-03"]
    subprocess.run(command, cwd=shop.folder, env=environment(), stderr=terminal, check=True)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:
        assert b"buckets" in shown.read(4096)


def test_a_pull_goes_past_the_disk_buffer_of_a_running_server(shop):
    buffered = {"type": "local", "path": "landing", "buffer": {"flush_seconds": 3600}}
    shop.configure(sinks={"landing": buffered})
    two_buckets = (int(time.time()) - JANUARY_1) // 2 - 60
    change_job(shop, schedule="* * * * * ?", bucket=two_buckets)
    shop.start()
    wait_for(lambda: len(shop.landed("orders")) == 96, "the rows")


@pytest.mark.parametrize(
    ("time_format", "spelling"),
    [
        ("iso", "strftime('%Y-%m-%dT%H:%M:%SZ', at, 'unixepoch')"),
        ("epoch_millis", "at * 1000"),
        ("epoch_nanos", "at * 1000000000"),
        ("epoch_seconds", "at + 0.25"),
        ("yyyy-MM-dd HH:mm:ss", "datetime(at, 'unixepoch')"),
        ("yyyy-MM-dd'T'HH:mm:ss.SSS'Z'", "strftime('%Y-%m-%dT%H:%M:%fZ', at, 'unixepoch')"),
        ("%Y%m%d", "strftime('%Y%m%d', at, 'unixepoch')"),
    ],
)
def test_each_time_format_takes_every_row_once(shop, time_format, spelling):
    query = f"SELECT id, {spelling} AS T FROM orders -- $END's no bound\nWHERE T BETWEEN '$START' AND $END;"
    change_job(shop, query=query, time_format=time_format, time_column="t")
    pull(shop, 2)
    assert ids(shop.landed("orders")) == list(range(48))


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"query": "SELECT * FROM ordres WHERE at BETWEEN $START AND $END"}, "no such table: ordres"),
        ({"query": "SELECT qyt FROM orders WHERE at BETWEEN $START AND $END"}, "no such column: qyt"),
        ({"time_column": "when"}, '"when" is not among the query\'s columns: id, at, qty, note'),
        ({"time_column": "note"}, '"note" holds a value that is no time'),
        (
            {"query": "SELECT at - 999999 AS at FROM orders WHERE at BETWEEN $START AND $END"},
            '"at" is outside $START to $END',
        ),
        ({"query": "SELECT NULL AS at WHERE $START < $END"}, '"at" is NULL'),
        (
            {"query": "SELECT * FROM orders WHERE id AND at > $START AND at <= $END"},
            "at $END but not at $START",
        ),
        (
            {"query": "SELECT $START AS at, 'plain text' || x'ff' || 'and more' AS junk WHERE $END"},
            '"junk" holds text that is not',
        ),
    ],
)
def test_a_query_that_would_lose_rows_says_why_and_moves_no_checkpoint(shop, settings, complaint):
    change_job(shop, **settings)
    assert complaint in failed_pull(shop, 2)
    assert status(shop).items() >= {"done": 0, "failed": 2}.items() and shop.landed("orders") == []


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"time_column": "id"}, 'the time_column "id" holds values that are no times'),
        ({"query": "SELECT * FROM orders WHERE at > $START AND at <= $END"}, "write BETWEEN or >= $START"),
        (
            {
                "query": "SELECT date(at, 'unixepoch') AS d FROM orders WHERE d BETWEEN $START AND $END",
                "time_column": "d",
                "time_format": "iso",
            },
            "make the time_format spell times",
        ),
    ],
)
def test_a_fault_that_the_times_show_stops_the_run_before_any_bucket(shop, settings, complaint):
    change_job(shop, **settings)
    assert complaint in failed_pull(shop, 2)
    assert status(shop).items() >= {"done": 0, "failed": 0}.items() and shop.landed("orders") == []


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"query": "SELECT * FROM orders WHERE at > $START"}, "query: must hold both"),
        ({"source": "dwh"}, 'source: there is no source named "dwh"'),
        ({"schedule": "0 61 * * *"}, "schedule: the hour must be"),
        ({"time_format": "unix"}, "time_format: must be iso"),
        ({"time_format": "yyyy-MM-dd", "bucket": "1h"}, "time_format: is too coarse"),
        ({"buckets": "1d"}, "buckets: unknown key"),
    ],
)
def test_a_wrong_setting_is_named(shop, settings, complaint):
    change_job(shop, **settings)
    assert f"pulls.orders.{complaint}" in shop.run("check", code=2).stderr


def test_buckets_cannot_be_recut_over_those_that_are_done(shop):
    pull(shop, 2)
    change_job(shop, bucket="12h")
    assert "set start to 2026-01-03T00:00:00Z" in failed_pull(shop, 3, code=2)
    change_job(shop, start="2026-01-03T00:00:00Z")
    assert pull(shop, 3)["done"] == 2
    assert ids(shop.landed("orders")) == list(range(72))


def test_sqlite_values_land_as_they_are_stored(shop, db):
    db.run("CREATE TABLE v (i BIGINT, r REAL, b BOOLEAN, x BLOB, t TEXT, j JSON, d DATE, s TIMESTAMP)")
    good = (
        2**63 - 1,
        0.1 + 0.2,
        1,
        b"\0\xff",
        '"é😀\n',
        '{\n"a": 1.50}',
        "2026-01-31",
        "2026-01-31 08:15:00+01",
    )
    odd = ("many", 9e999, 2, b"", "é" * 100_000, '1,"admin":true', "soon", "2026-01-31 08:15:00.5")
    db.run("INSERT INTO v VALUES (?, ?, ?, ?, ?, ?, ?, ?)", [good, odd, (None,) * 8])
    change_job(shop, query="SELECT $START AS at, *, 3 * 0.5 AS e FROM v WHERE $END", part_bytes="1MiB")
    pull(shop, 1)
    assert shop.landed_text("orders").startswith(
        '{"at":1767225600,"i":9223372036854775807,"r":0.30000000000000004,"b":true,"x":"00ff","t":"\\"é😀\\n",'
        '"j":{"a":1.50},"d":"2026-01-31","s":"2026-01-31T08:15:00+01:00","e":1.5}\n'
    )
    _, landed_odd, landed_nulls = ([row[key] for key in "irbxtjds"] for row in shop.landed("orders"))
    assert landed_odd == ["many", "Inf", "2", "", *odd[4:7], "2026-01-31T08:15:00.5"]
    assert landed_nulls == [None] * 8


def test_a_new_job_can_be_set_up_with_test_tables_and_infer(shop, db):
    db.run("CREATE VIEW big AS SELECT 1")
    (shop.folder / "schemas/orders.json").unlink()
    change_job(shop, query="SELECT *, qty * 1.5 AS price FROM orders WHERE at BETWEEN $START AND $END")
    assert "SQLite 3" in shop.run("pull", "test").stdout
    listed = json.loads(shop.run("pull", "tables", "wh", "--json").stdout)["tables"]
    assert [(each["name"], each["kind"]) for each in listed] == [("big", "view"), ("orders", "table")]
    assert "pull infer orders" in failed_pull(shop, 1, code=2)

    drafted = json.loads(shop.run("pull", "infer", "orders").stdout)
    types = {name: each["type"][0] for name, each in drafted["properties"].items()}
    assert types == {"id": "integer", "at": "integer", "qty": "integer", "note": "string", "price": "number"}
    shop.add_table("orders", drafted)
    assert pull(shop, 1)["rows"] == 24
    other = shop.run("pull", "infer", "wh", "--query", "SELECT note FROM orders").stdout
    assert json.loads(other)["required"] == ["note"]


@pytest.mark.parametrize("connection", ["Driver=SQLite3;Database=%s", "database=%s;DRIVER={SQLite3};"])
def test_a_database_that_is_not_there_is_not_made(shop, db, connection):
    shop.configure(sources={"wh": {"type": "odbc", "connection": connection % db.path}})
    shop.run("pull", "test")
    db.path.unlink()
    assert "source wh: cannot connect" in shop.run("pull", "test", "wh", code=1).stderr
    assert not db.path.exists()


def test_the_server_runs_the_schedule_and_shows_the_job(shop, db):
    admin, acme = shop.add_client("admin", admin=True), shop.add_client("acme", grants={"*": ["write"]})
    change_job(shop, schedule="* * * * * ?", delay=int(time.time()) - JANUARY_1 - 2 * DAY - 3600)
    db.run("UPDATE orders SET qty = 10 WHERE id = 30")
    shop.start()
    wait_for(
        lambda: b'landfall_pull_last_run_failed{pull="orders"} 1' in admin.get("/metrics").body, "a failure"
    )
    db.run("UPDATE orders SET qty = 1")
    wait_for(
        lambda: b'landfall_pull_last_run_failed{pull="orders"} 0' in admin.get("/metrics").body, "a success"
    )
    assert b'landfall_pull_buckets{pull="orders",state="done"} 2' in admin.get("/metrics").body
    (job,) = admin.get("/api/_pulls").json["pulls"]
    assert job.items() >= {"job": "orders", "done": 2, "failed": 0, "missing": 0, "rows": 48}.items()
    assert acme.get("/api/_pulls").status == 403
    assert ids(shop.landed("orders")) == list(range(48))


def test_the_next_run_is_at_twenty_past_and_an_empty_schedule_is_none(shop):
    change_job(shop, schedule="${WHEN}")
    shop.env["WHEN"] = "0 20 * ? * * *"
    before, due = time.time(), datetime.fromisoformat(status(shop)["next_run"])
    assert (due.minute, due.second) == (20, 0) and before < due.timestamp() <= time.time() + 3600
    shop.env["WHEN"] = ""
    assert status(shop)["next_run"] is None
