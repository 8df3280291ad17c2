"""No pull ends well with part of its rows, or lands them twice, whatever is edited between its runs."""

import json
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from support.disk import Outage
from support.gateway import wait_for
from support.pulls import JANUARY_1, SQLite, add_job, change_job, failed_pull, ids, pull, status

ENDLESS = (
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
    "SELECT i AS at FROM n WHERE i < 0 AND $START < $END"
)


@pytest.fixture
def db(tmp_path):
    return SQLite(tmp_path / "shop.db").with_hourly_orders(days=2)


@pytest.fixture
def shop(new_gateway, db):
    return add_job(new_gateway(), db.source, time_format="epoch_seconds")


def respell(db, spelling, declared="TEXT"):
    db.run("ALTER TABLE orders RENAME TO old")
    db.run(f"CREATE TABLE orders (id INTEGER, at {declared})")
    db.run(f"INSERT INTO orders SELECT id, {spelling} FROM old")


def spelt(pattern):
    return f"strftime('{pattern}', at, 'unixepoch')"


@pytest.mark.parametrize(
    ("spelling", "declared", "wrong", "right"),
    [
        (spelt("%Y/%m/%d %H:%M:%S"), "TEXT", "iso", "yyyy/MM/dd HH:mm:ss"),
        (spelt("%Y-%m-%d %H:%M:%S"), "TEXT", "iso", "yyyy-MM-dd HH:mm:ss"),
        (spelt("%Y-%m-%d %H:%M:%S"), "DATETIME", "iso", "yyyy-MM-dd HH:mm:ss"),
        (spelt("%Y-%m-%d %H:%M:%S"), "DATETIME", "epoch", "yyyy-MM-dd HH:mm:ss"),
        (spelt("%Y-%m-%dT%H:%M:%fZ"), "TEXT", "iso", "yyyy-MM-dd'T'HH:mm:ss.SSS'Z'"),
        ("at", "INTEGER", "iso", "epoch_seconds"),
        ("at", "INTEGER", "epoch_millis", "epoch_seconds"),
        ("at * 1000", "INTEGER", "epoch_seconds", "epoch_millis"),
    ],
)
def test_a_wrong_time_format_is_named_and_once_mended_all_rows_land(
    shop, db, spelling, declared, wrong, right
):
    respell(db, spelling, declared)
    change_job(shop, time_format=wrong)
    for _ in range(2):
        assert "time_format" in failed_pull(shop, 2)
    change_job(shop, time_format=right)
    pull(shop, 2)
    assert ids(shop.landed("orders")) == list(range(48))


@pytest.mark.parametrize("rows", ["id >= 24", "id = 30"], ids=["from then on", "one row"])
@pytest.mark.parametrize(
    ("usual", "time_format", "odd"),
    [
        (spelt("%Y-%m-%dT%H:%M:%SZ"), "iso", spelt("%Y/%m/%d %H:%M:%S")),
        (spelt("%Y-%m-%dT%H:%M:%SZ"), "iso", spelt("%Y-%m-%d %H:%M:%S")),
        (spelt("%Y-%m-%dT%H:%M:%SZ"), "iso", "at"),
        ("at", "epoch_seconds", "at * 1000"),
        ("at", "epoch_seconds", spelt("%Y-%m-%dT%H:%M:%SZ")),
        ("at * 1000", "epoch_millis", "at"),
    ],
)
def test_a_spelling_that_comes_later_stops_the_job_until_it_is_mended(
    shop, db, usual, time_format, odd, rows
):
    def write(spelling, where):
        db.run(f"UPDATE orders SET at = (SELECT {spelling} FROM old WHERE old.id = orders.id) WHERE {where}")

    respell(db, usual, "DATETIME")
    change_job(shop, time_format=time_format)
    pull(shop, 1)
    write(odd, rows)
    assert "time_format" in failed_pull(shop, 2)
    write(usual, rows)
    pull(shop, 2)
    assert ids(shop.landed("orders")) == list(range(48))


def test_rows_with_no_time_and_sums_by_bucket_do_not_stop_a_job(shop, db):
    db.run("INSERT INTO orders (id, at) VALUES (-1, 'n/a'), (-2, 0), (-3, -1), (-4, NULL), (-5, '')")
    pull(shop, 1)
    within = "FROM orders WHERE at >= $START AND at < $END"
    change_job(shop, query=f"SELECT date($START, 'unixepoch') AS at, sum(id) AS id {within}")
    pull(shop, 2)
    assert ids(shop.landed("orders")) == [*range(24), sum(range(24, 48))]


def test_rows_that_all_sort_before_the_first_bucket_are_noticed(shop, db):
    db.run("DELETE FROM orders WHERE id >= 24")
    respell(db, spelt("%Y-%m-%d %H:%M:%S"))
    change_job(shop, time_format="iso")
    assert "time_format" in failed_pull(shop, 2) and status(shop)["done"] == 0


@pytest.mark.parametrize(("shift", "offset"), [("+2 hours", "+02:00"), ("-5 hours", "-05:00")])
def test_times_with_an_offset_land_once_both_sides_are_compared_alike(shop, db, shift, offset):
    respell(db, f"strftime('%Y-%m-%dT%H:%M:%S{offset}', at, 'unixepoch', '{shift}')")
    change_job(shop, time_format="iso")
    assert "time_format" in failed_pull(shop, 2)
    change_job(
        shop, query="SELECT * FROM orders WHERE datetime(at) BETWEEN datetime($START) AND datetime($END)"
    )
    pull(shop, 2)
    assert ids(shop.landed("orders")) == list(range(48))


@pytest.mark.parametrize("change", ["DELETE FROM orders", "UPDATE orders SET at = iif(id, at - 9999999, 0)"])
def test_buckets_that_are_truly_empty_are_done(shop, db, change):
    db.run(change)
    assert pull(shop, 2).items() >= {"done": 2, "rows": 0}.items()
    assert pull(shop, 2)["due"] == 0


def test_a_bucket_is_not_taken_until_late_rows_have_had_a_quarter_of_an_hour(shop):
    for minutes, due in [(14, 0), (16, 1)]:
        start = datetime.fromtimestamp(int(time.time()) - 3600 - minutes * 60, UTC)
        change_job(shop, start=start.isoformat(), bucket="1h")
        assert json.loads(shop.run("pull", "run", "orders", "--json").stdout)["due"] == due


def rename_job(gateway, **settings):
    (job,) = gateway.settings.pop("pulls").values()
    gateway.configure(pulls={"sales": job | settings})


def pull_sales(gateway, *flags, code=0):
    return gateway.run("pull", "run", "sales", "--to", "2026-01-03", *flags, code=code)


def test_a_renamed_job_stops_until_it_is_told_to_carry_on(shop, db):
    pull(shop, 1)
    rename_job(shop)
    assert '"renamed_from": "orders"' in pull_sales(shop, code=2).stderr
    rename_job(shop, renamed_from="orders")
    pull_sales(shop)
    assert ids(shop.landed("orders")) == list(range(48))
    db.run("DELETE FROM orders WHERE id < 10")
    pull_sales(shop, "--again")
    assert ids(shop.landed("orders")) == list(range(10, 48))

    job = shop.settings["pulls"]["sales"]
    shop.configure(pulls={"sales": job, "orders": job})
    assert "would share the checkpoints" in shop.run("check", code=2).stderr


def test_a_job_that_only_resembles_an_old_one_runs_once_that_is_forgotten(shop):
    pull(shop, 1)
    rename_job(shop, query="SELECT id + 100 AS id, at FROM orders WHERE at BETWEEN $START AND $END")
    assert "pull forget orders" in pull_sales(shop, code=2).stderr
    assert "no checkpoints" in shop.run("pull", "forget", "ordres", code=1).stderr
    shop.run("pull", "forget", "orders")
    pull_sales(shop)
    assert ids(shop.landed("orders")) == [*range(24), *range(100, 148)]


def test_a_changed_table_stops_the_job_until_it_starts_over(shop):
    pull(shop, 2)
    shop.add_table("sales", {"type": "object"})
    change_job(shop, table="sales")
    for flags in ([], ["--dry-run"], []):
        assert 'changed from "orders" to "sales"' in failed_pull(shop, 2, *flags, code=2)
    shop.run("pull", "forget", "orders")
    pull(shop, 2)
    assert ids(shop.landed("sales")) == ids(shop.landed("orders")) == list(range(48))


def allow_up_to(gateway, qty):
    gateway.add_table("orders", {"properties": {"qty": {"maximum": qty}}}, on_invalid="split")


def test_again_replaces_what_replays_landed_of_a_bucket(shop, db):
    db.run("UPDATE orders SET qty = id WHERE id IN (10, 20)")
    for flags in ([], ["--again"]):
        allow_up_to(shop, 9)
        pull(shop, 1, *flags)
        assert len(shop.landed("orders")) == 22
        for qty, code in [(10, 1), (20, 0)]:
            allow_up_to(shop, qty)
            shop.run("rejects", "replay", "orders", "--all", code=code)
        assert ids(shop.landed("orders")) == list(range(24))
    pull(shop, 1, "--again")
    assert ids(shop.landed("orders")) == list(range(24)) and shop.rejects("bad_records", "orders") == []


def test_again_after_a_change_of_layout_leaves_no_old_file(shop, db):
    change_job(shop, part_bytes=1300)
    pull(shop, 1)
    shop.configure(sinks={"landing": {"type": "local", "path": "landing", "layout": "{zone}/{table}/{date}"}})
    db.run("DELETE FROM orders WHERE id > 11")
    pull(shop, 1, "--again")
    assert ids(shop.landed("orders")) == list(range(12))


def test_a_part_that_is_judged_otherwise_on_its_second_try_loses_no_row(shop, db):
    db.run("UPDATE orders SET qty = 10 WHERE id = 10")
    sinks = {name: {"type": "local", "path": name} for name in ("landing", "lake")}
    shop.configure(sinks=sinks, quarantine="landing", defaults={"sinks": list(sinks)})
    allow_up_to(shop, 9)
    outage = Outage(shop.folder / "lake")
    failed_pull(shop, 1)
    outage.end()
    allow_up_to(shop, 10)
    pull(shop, 1)
    assert ids(shop.landed("orders")) == list(range(24)) and shop.rejects("bad_records", "orders") == []


def test_a_spool_with_no_version_is_resumed_and_a_newer_one_refused(shop, db):
    outage = Outage(shop.folder / "landing")
    failed_pull(shop, 1)
    outage.end()
    db.path.unlink()
    mark = shop.folder / "state/spool/orders/format"
    assert mark.read_text() == "1\n"
    mark.write_text("2\n")
    assert "format version 2" in failed_pull(shop, 1, code=2)
    assert "format version 2" in shop.run("check", code=2).stderr
    mark.unlink()
    assert pull(shop, 1)["rows"] == 24


@pytest.mark.parametrize(
    ("scores", "logged"),
    [
        ({"z@example.org": "x"}, "/scores/*: "),
        ({"5550100": "x"}, "/scores/*: "),
        ({"a/b": [1, "x"]}, "/scores/a~1b/1: "),
    ],
)
def test_the_log_has_only_names_that_the_schema_declares(shop, db, scores, logged):
    number = {"type": "number"}
    declared = {"properties": {"a/b": {"type": "array", "items": number}}, "additionalProperties": number}
    shop.add_table("orders", {"type": "object", "properties": {"scores": declared}})
    db.run("ALTER TABLE orders ADD scores JSON")
    db.run("UPDATE orders SET scores = ? WHERE id = 0", [(json.dumps(scores),)])
    change_job(shop, schedule="* * * * * ?", bucket=int(time.time()) - JANUARY_1 - 3600)
    shop.start()
    wait_for(lambda: shop.events("pull_ran"), "a run")
    log = shop.log_path.read_text()
    assert logged in log and "example.org" not in log and "/5550100" not in log


def test_two_columns_of_one_name_are_named(shop):
    change_job(
        shop, query="SELECT o.id, p.id, o.at FROM orders o, orders p WHERE o.at BETWEEN $START AND $END"
    )
    assert 'two columns named "id"' in failed_pull(shop, 1)


def test_a_column_keeps_its_exact_name_and_every_byte(shop):
    names = ["a.b", "id:1", "true", "ID", "id", "é " * 400]
    columns = ", ".join(f"""'x' || char(0) || 'y' AS "{name}" """ for name in names)
    change_job(shop, query=f"SELECT $START AS at, {columns} WHERE $END")
    pull(shop, 1)
    assert shop.landed("orders") == [{"at": JANUARY_1} | dict.fromkeys(names, "x\0y")]


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        ("SELECT * FROM orders WHERE at BETWEEN $START AND $END AND id > :low", "a parameter other than"),
        ("SELECT * FROM orders WHERE at BETWEEN $START AND $END; SELECT 1", "one statement"),
        ("DELETE FROM orders WHERE at BETWEEN $START AND $END RETURNING *", "readonly"),
    ],
)
def test_a_query_that_is_not_one_plain_select_is_refused(shop, query, complaint):
    change_job(shop, query=query)
    assert complaint in failed_pull(shop, 1)


def is_being_read(db):
    with closing(sqlite3.connect(db.path, timeout=0)) as connection:
        try:
            connection.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            return True
    return False


def test_an_endless_sqlite_query_ends_at_its_timeout_or_when_the_server_stops(shop, db):
    change_job(shop, query=ENDLESS.replace("SELECT 1", "SELECT min(qty) FROM orders"), schedule="* * * * * ?")
    shop.start()
    wait_for(lambda: is_being_read(db), "the query to start")
    shop.stop()
    assert status(shop).items() >= {"done": 0, "failed": 0}.items()
    shop.configure(sources={"wh": db.source | {"timeout": 1}})
    assert "after its timeout" in failed_pull(shop, 1)
