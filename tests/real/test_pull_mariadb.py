"""Pull jobs on a real MariaDB, whose own zone is +05:30."""

import json
import subprocess

import pytest

from support.pulls import add_job, change_job, failed_pull, ids, pull, status
from support.servers import Server

# A column's type, a value, and the JSON that must land for it.
VALUES = [
    ("DECIMAL(40,20)", "12345678901234567890.5", "12345678901234567890.50000000000000000000"),
    ("BIGINT", "-9223372036854775808", "-9223372036854775808"),
    ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615"),
    ("DOUBLE", "0.1e0 + 0.2e0", "0.30000000000000004"),
    ("FLOAT", "1234567", "1234567"),
    ("FLOAT", "0.1", "0.1"),
    ("FLOAT(9,2)", "-12.25", "-12.25"),
    ("FLOAT", "NULL", "null"),
    ("INTEGER(5) ZEROFILL", "42", "42"),
    ("YEAR", "2026", "2026"),
    ("BIT(16)", "258", '"0102"'),
    ("VARCHAR(9)", "CONCAT('a', CHAR(0), 'b ')", '"a\\u0000b "'),
    ("VARCHAR(9) CHARACTER SET latin1", "'é€'", '"é€"'),
    ("INTEGER", "NULL", "null"),
    ("BIT(1)", "1", "true"),
    ("BIT(1)", "0", "false"),
    ("DATE", "'2026-02-28'", '"2026-02-28"'),
    ("TIME(2)", "'08:15:00.25'", '"08:15:00.25"'),
    ("DATETIME(6)", "'2026-03-29 02:30:00.123456'", '"2026-03-29T02:30:00.123456"'),
    ("TIMESTAMP", "'2026-03-01 08:15:00'", '"2026-03-01T02:45:00"'),  # written in the server's zone
    ("TEXT", "''", '""'),
    ("VARCHAR(20)", "'crêpe 😀 \"q\"'", '"crêpe 😀 \\"q\\""'),
    ("LONGTEXT", "REPEAT('é', 70000)", f'"{"é" * 70000}"'),
    ("VARBINARY(9)", "x'00ff5c'", '"00ff5c"'),
    ("LONGBLOB", "REPEAT(x'00ff', 9000)", f'"{"00ff" * 9000}"'),
]


def run_sql(server, sql, check=True):
    command = ["mariadb", "--no-defaults", "--host=127.0.0.1", f"--port={server.port}", "shop"]
    command.append("--default-character-set=utf8mb4")
    return subprocess.run(command, input=sql.encode(), check=check).returncode == 0


@pytest.fixture(scope="module")
def mariadb(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mariadb")
    with Server("mariadb", folder, lambda server: run_sql(server, "DO 1", check=False)) as server:
        yield server


@pytest.fixture
def shop(new_gateway, mariadb):
    run_sql(mariadb, "DROP TABLE IF EXISTS orders")
    place = f"Server=127.0.0.1;Port={mariadb.port};Database=shop"
    source = {"type": "odbc", "connection": f"Driver=MariaDB Unicode;{place};Uid=reader"}
    return add_job(new_gateway(), source, time_format="yyyy-MM-dd HH:mm:ss")


def add_hourly_orders(mariadb):
    at = "TIMESTAMP '2026-01-01 00:00:00' + INTERVAL seq HOUR"
    run_sql(mariadb, f"CREATE TABLE orders AS SELECT seq AS id, {at} AS at FROM seq_0_to_99")


def test_each_row_lands_once_with_those_at_midnight(shop, mariadb):
    add_hourly_orders(mariadb)
    change_job(shop, parallel=2)
    assert "MariaDB" in shop.run("pull", "test").stdout
    listed = json.loads(shop.run("pull", "tables", "wh", "--json").stdout)["tables"]
    assert [(each["name"], each["kind"]) for each in listed] == [("orders", "table")]
    pull(shop, 4)
    assert ids(shop.landed("orders")) == list(range(96))


def test_every_value_lands_exactly_and_fits_the_drafted_schema(shop, mariadb):
    columns = ", ".join(f"c{n} {kind}" for n, (kind, _, _) in enumerate(VALUES))
    row = f"('2026-01-01', {', '.join(sql for _, sql, _ in VALUES)})"
    run_sql(mariadb, f"CREATE TABLE orders (at DATE, {columns}); INSERT INTO orders VALUES {row}, {row}")
    shop.add_table("orders", json.loads(shop.run("pull", "infer", "orders").stdout))
    pull(shop, 1)
    members = "".join(f',"c{n}":{expected}' for n, (_, _, expected) in enumerate(VALUES))
    assert shop.landed_text("orders").split(",") == (f'{{"at":"2026-01-01"{members}}}\n' * 2).split(",")


def test_a_wrong_column_is_named_and_moves_no_checkpoint(shop, mariadb):
    add_hourly_orders(mariadb)
    change_job(shop, query="SELECT idd, at FROM orders WHERE at BETWEEN $START AND $END")
    assert "Unknown column 'idd'" in failed_pull(shop, 1)
    assert status(shop)["done"] == 0


@pytest.mark.parametrize("time_format", ["iso", "yyyy-MM-dd HH:mm:ss"])
def test_a_timestamp_is_read_and_compared_in_utc(shop, mariadb, time_format):
    rows = "(1, '2026-01-01 13:45:00'), (2, '2026-01-02 05:00:00'), (3, '2026-01-02 05:30:00')"
    run_sql(mariadb, f"CREATE TABLE orders (id INT, at TIMESTAMP); INSERT INTO orders VALUES {rows}")
    change_job(shop, time_format=time_format)
    pull(shop, 1)
    assert [row["at"] for row in shop.landed("orders")] == ["2026-01-01T08:15:00", "2026-01-01T23:30:00"]


@pytest.mark.parametrize("kind", ["FLOAT", "DOUBLE"])
def test_names_and_odd_times_land_as_the_database_has_them(shop, mariadb, kind):
    columns = f"at DATE, `é.x` {kind}, never DATE, nor DATETIME, long_ago TIME"
    row = "'2026-01-01', 1234567, '0000-00-00', '0000-00-00 00:00:00', '-100:00:01'"
    run_sql(mariadb, f"CREATE TABLE orders ({columns}); INSERT INTO orders VALUES ({row})")
    pull(shop, 1)
    odd = {"never": "0000-00-00", "nor": "0000-00-00T00:00:00", "long_ago": "-100:00:01"}
    assert shop.landed("orders") == [{"at": "2026-01-01", "é.x": 1234567} | odd]


def test_a_limit_on_rows_in_the_server_cuts_no_bucket_short(shop, mariadb):
    add_hourly_orders(mariadb)
    run_sql(mariadb, "SET GLOBAL sql_select_limit = 5")
    try:
        assert pull(shop, 1)["rows"] == 24
    finally:
        run_sql(mariadb, "SET GLOBAL sql_select_limit = DEFAULT")


def test_a_charset_that_would_lose_characters_is_refused(shop):
    source = shop.settings["sources"]["wh"]
    shop.configure(sources={"wh": source | {"connection": source["connection"] + ";Charset=utf8"}})
    assert "Charset=utf8mb4" in failed_pull(shop, 1, code=2)
