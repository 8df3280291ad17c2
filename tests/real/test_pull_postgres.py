"""Pull jobs on a real PostgreSQL, read back with psycopg."""

import hashlib
import json
import signal

import pytest

from support.gateway import wait_for
from support.postgres import Database, database, postgres  # noqa: F401
from support.pulls import add_job, change_job, failed_pull, ids, pull, pull_in_background, status

# An expression, and the JSON that must land for it.
VALUES = [
    ("12345678901234567890.12345678901234567890", "12345678901234567890.12345678901234567890"),
    ("-0.500::numeric(6,3)", "-0.500"),
    ("'-9223372036854775808'::bigint", "-9223372036854775808"),
    ("0.1::float8 + 0.2", "0.30000000000000004"),
    ("12.5::money", "12.50"),
    ("7::quantity", "7"),
    ("NULL::integer", "null"),
    ("''", '""'),
    ("false", "false"),
    ("date '0099-02-28'", '"0099-02-28"'),
    ("time '08:15:00.25'", '"08:15:00.25"'),
    ("timestamp '2026-03-29 02:30:00.123456'", '"2026-03-29T02:30:00.123456"'),
    ("timestamptz '2026-03-01 08:15:00.000001+05:45'", '"2026-03-01T02:30:00.000001Z"'),
    ("interval '1 day 90 minutes'", '"P1DT1H30M"'),
    ("E'crêpe 😀 \"q\" \\\\ \\r\\n'", '"crêpe 😀 \\"q\\" \\\\ \\r\\n"'),
    ("repeat('é', 600000)", f'"{"é" * 600000}"'),
    ("'a'::char(3)", '"a  "'),
    ("'\\x00ff5c'::bytea", '"00ff5c"'),
    ("decode(repeat('00', 70000), 'hex')", f'"{"00" * 70000}"'),
    ("'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid", '"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"'),
    ('E\'{"b": 1.50,\\n "a": [null]}\'::json', '{"b":1.50,"a":[null]}'),
    ("'[18446744073709551616]'::jsonb", "[18446744073709551616]"),
    ("ARRAY['x', NULL]", '["x",null]'),
]
IN_BUCKET = "WHERE at BETWEEN $START AND $END"


def add_orders(database, count, days):
    """Spread over the days, with every thousandth at midnight."""
    database.run(f"""
        CREATE TABLE orders AS SELECT n::bigint AS id, (n / 100.0)::numeric(12, 2) AS amount,
            timestamptz '2026-01-01Z' + (n::bigint * {days} / {count}) * interval '1 day'
                + (n % 1000) * interval '86.399999 seconds' AS at
        FROM generate_series(0, {count} - 1) AS n;
        CREATE INDEX ON orders (at); ANALYZE orders""")


def checksum(lines):
    return sum(int.from_bytes(hashlib.md5(line.encode()).digest()[:7], "big") for line in lines)


def assert_landed_exactly_once(gateway, database):
    text = "id || ' ' || amount || ' ' || (to_json(at AT TIME ZONE 'UTC') #>> '{}') || 'Z'"
    (expected,) = database.run(
        f"SELECT count(*), sum(('x' || left(md5({text}), 14))::bit(56)::bigint) FROM orders"
    )
    count = total = 0
    for path in gateway.files("incoming", "orders"):
        rows = json.loads(f"[{','.join(path.read_text().splitlines())}]", parse_float=str)
        count += len(rows)
        total += checksum(f"{row['id']} {row['amount']} {row['at']}" for row in rows)
    assert (count, total) == expected


def test_a_million_rows_arrive_once_through_a_kill_a_restart_and_a_rerun(new_gateway, postgres, database):
    add_orders(database, 1_000_000, days=30)
    assert database.run("SELECT count(DISTINCT at) FROM orders WHERE at::time = '00:00'") == [(30,)]
    shop = add_job(new_gateway(), database.source(), parallel=2, part_bytes="512KiB", retries=8)
    shop.add_table("orders", json.loads(shop.run("pull", "infer", "orders").stdout))

    def await_files(count):
        wait_for(lambda: len(shop.files("incoming", "orders")) >= count, f"{count} files", timeout=400)

    with pull_in_background(shop, 30):
        await_files(22)
    assert 0 < status(shop)["done"] < 30

    with pull_in_background(shop, 30) as run:
        await_files(50)
        postgres.stop(signal.SIGQUIT)
        assert run.poll() is None
        postgres.start()
        assert run.wait() == 0
    assert_landed_exactly_once(shop, database)

    database.run("DELETE FROM orders WHERE at::date = '2026-01-15' AND id % 2 = 1")
    database.run("UPDATE orders SET amount = -amount WHERE at::date = '2026-01-15'")
    assert pull(shop, 15, "--from", "2026-01-15", "--again")["done"] == 1
    assert_landed_exactly_once(shop, database)
    assert status(shop)["done"] == 30


@pytest.mark.parametrize("driver", ["PostgreSQL Unicode", "PostgreSQL ANSI"])
def test_every_value_lands_exactly_and_fits_the_drafted_schema(new_gateway, database, driver):
    columns = ", ".join(f'{sql} AS "é{n}"' for n, (sql, _) in enumerate(VALUES))
    database.run("CREATE DOMAIN quantity AS integer")
    database.run(f"CREATE TABLE orders AS SELECT date '2026-01-01' AS at, {columns}")
    shop = add_job(new_gateway(), database.source(driver=driver))
    shop.env["TZ"] = "America/St_Johns"
    shop.add_table("orders", json.loads(shop.run("pull", "infer", "orders").stdout))
    pull(shop, 1)
    members = "".join(f',"é{n}":{expected}' for n, (_, expected) in enumerate(VALUES))
    assert shop.landed_text("orders").split(",") == f'{{"at":"2026-01-01"{members}}}\n'.split(",")


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
@pytest.mark.parametrize("driver", ["PostgreSQL Unicode", "PostgreSQL ANSI"])
def test_text_from_a_latin_1_database_lands_as_utf_8(new_gateway, database, driver, locale):
    database.run(f"CREATE DATABASE {database.name}_old ENCODING LATIN1 TEMPLATE template0")
    old = Database(database.port, f"{database.name}_old")
    old.run("CREATE TABLE orders AS SELECT date '2026-01-01' AS at, 'crêpe' AS \"é\"")
    shop = add_job(new_gateway(), old.source(driver=driver))
    shop.env["LC_ALL"] = locale
    pull(shop, 1)
    assert shop.landed("orders") == [{"at": "2026-01-01", "é": "crêpe"}]


def test_what_json_has_no_form_for_stays_text(new_gateway, database):
    odd = "'NaN'::numeric AS a, '-infinity'::float8 AS b, "
    odd += "'infinity'::timestamptz AS c, date '0044-03-15 BC' AS d"
    database.run(f"CREATE TABLE orders AS SELECT 1767225600 AS at, {odd}")
    shop = add_job(new_gateway(), database.source(), time_format="epoch_seconds")
    pull(shop, 1)
    assert shop.landed("orders") == [
        dict(at=1767225600, a="NaN", b="-Infinity", c="infinity", d="0044-03-15 BC")
    ]


def test_the_bounds_reach_the_server_as_parameters(new_gateway, postgres, database):
    query = "SELECT $START::timestamptz AS at, $END::text AS until"
    shop = add_job(new_gateway(), database.source(), query=query)
    database.run(f"ALTER DATABASE {database.name} SET log_statement = 'all'")
    pull(shop, 1)
    assert "$1 = '2026-01-01 00:00:00+00', $2 = '2026-01-02T00:00:00Z'" in postgres.log_path.read_text()


def test_a_comparison_by_date_hands_the_whole_next_day_over(new_gateway, database):
    add_orders(database, 3000, days=3)
    query = "SELECT * FROM orders WHERE at::date BETWEEN $START AND $END"
    shop = add_job(new_gateway(), database.source(), query=query, time_format="yyyy-MM-dd")
    pull(shop, 2)
    assert ids(shop.landed("orders")) == list(range(2000))


def test_a_wrong_password_is_tried_once_and_named_but_not_shown(new_gateway, postgres, database):
    shop = add_job(new_gateway(), database.source(password="hunter2"), parallel=4, retries=3)
    before = postgres.log_path.read_text().count("password authentication failed")
    complaint = failed_pull(shop, 9)
    assert "source wh" in complaint and "password authentication failed" in complaint
    assert postgres.log_path.read_text().count("password authentication failed") == before + 1
    after = status(shop)
    assert (after["done"], after["failed"]) == (0, 0) and "password" in after["error"]
    assert "hunter2" not in complaint + after["error"] + shop.run("pull", "test", code=1).stdout


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        (f"SELECT * FORM orders {IN_BUCKET}", 'syntax error at or near "FORM"'),
        (f"SELECT amuont, at FROM orders {IN_BUCKET}", 'column "amuont" does not exist'),
        (f"SELECT id, amount AS id, at FROM orders {IN_BUCKET}", 'two columns named "id"'),
        (f"SELECT at, ('secret' || id)::int FROM orders {IN_BUCKET}", "SQLSTATE 22P02"),
        (f"SELECT at, 1 / (id - 900) FROM orders {IN_BUCKET}", "SQLSTATE 22012"),
        (f"SELECT * FROM orders {IN_BUCKET} FOR UPDATE", "read-only transaction"),
    ],
)
def test_a_wrong_query_is_named_and_moves_no_checkpoint(new_gateway, database, query, complaint):
    add_orders(database, 1000, days=1)
    shop = add_job(new_gateway(), database.source(), query=query, part_bytes=1024)
    said = failed_pull(shop, 1)
    assert complaint in said and "secret" not in said
    assert status(shop)["done"] == 0 and shop.landed("orders") == []


def test_tables_are_those_of_exactly_the_schema_named(new_gateway, database):
    database.run("""CREATE SCHEMA a_b; CREATE SCHEMA axb; CREATE TABLE axb.secret ();
        CREATE TABLE a_b."Tä" (); CREATE VIEW a_b.v AS SELECT 1;
        CREATE MATERIALIZED VIEW a_b.m AS SELECT 1""")
    shop = add_job(new_gateway(), database.source())
    listed = json.loads(shop.run("pull", "tables", "wh", "--schema", "a_b", "--json").stdout)["tables"]
    assert [(each["name"], each["kind"]) for each in listed] == [
        ("Tä", "table"),
        ("m", "view"),
        ("v", "view"),
    ]


def test_a_slow_query_ends_at_its_timeout_or_when_the_server_stops(new_gateway, database):
    def sleepers():
        return database.run("SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'")

    query = "SELECT $START::date AS at, $END::date AS until, pg_sleep(3000)"
    shop = add_job(new_gateway(), database.source() | {"timeout": 1}, query=query)
    assert "statement timeout" in failed_pull(shop, 1)

    shop.configure(sources={"wh": database.source()})
    change_job(shop, schedule="* * * * * ?")
    shop.start()
    wait_for(sleepers, "the query to start")
    shop.stop()
    assert not sleepers()
