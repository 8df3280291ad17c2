"""`schema export`, whose SQL DuckDB runs, and the columns in `schema diff`."""

import json
from datetime import date

import duckdb
import pytest

from support import exported
from support.gateway import MEAL_SCHEMA

PARTITIONED = "{zone}/{table}/day={date}/sender={client}"


def export(gateway, engine, *more):
    return gateway.run("schema", "export", "meal", "--as", engine, *more).stdout


def by_duckdb(gateway, query="FROM meal ORDER BY id"):
    with duckdb.connect() as db:
        db.execute("SET TimeZone = 'Asia/Tokyo'")
        db.execute(export(gateway, "duckdb"))
        return db.sql(query).to_arrow_table().to_pylist(maps_as_pydicts="strict")


@pytest.mark.parametrize("layout", ["{zone}/{table}", PARTITIONED, "{zone}/{table}/{client}/hour={hour}"])
@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_duckdb_reads_every_value_rightly(new_gateway, form, layout):
    rows = by_duckdb(exported.land(new_gateway(), form, layout))
    assert [exported.values(row) for row in rows] == exported.ROWS
    if form == "jsonl":
        assert [row["_raw"] for row in rows] == exported.LINES.splitlines()
    elif layout == PARTITIONED:
        assert {(type(row["day"]), row["sender"]) for row in rows} == {(date, "acme")}


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_the_view_has_columns_that_no_file_has_and_those_of_other_versions(new_gateway, form):
    gateway = exported.land(new_gateway(), form)
    gateway.write("schemas/meal@v2.json", {"properties": {"later": exported.INTEGER}})
    assert by_duckdb(gateway, "SELECT DISTINCT later, typeof(later) AS kind FROM meal") == [
        {"later": None, "kind": "BIGINT"}
    ]


@pytest.mark.parametrize(
    ("schema", "line", "value"),
    [
        (exported.INTEGER, "1e3", 1000),
        ({}, '{"a":[12345678901234567.891,"x"]}', '{"a":[12345678901234567.891,"x"]}'),
    ],
)
def test_records_with_no_properties_are_one_column(new_gateway, schema, line, value):
    gateway = new_gateway()
    gateway.add_table("meal", schema)
    gateway.write("landing/incoming/meal/a.json", line + "\n")
    assert by_duckdb(gateway, "SELECT _record FROM meal") == [{"_record": value}]


def test_engines_that_are_not_at_hand_get_the_stores_address_and_quoted_names(new_gateway):
    sink = {"type": "s3", "bucket": "raw", "prefix": "it's", "endpoint": "http://127.0.0.1:9"}
    sink |= {"access_key_id": "a", "secret_access_key": "b", "format": "parquet", "layout": PARTITIONED}
    gateway = new_gateway(sinks={"landing": sink})
    gateway.add_table("meal", exported.SCHEMA)
    athena, snowflake = export(gateway, "athena"), export(gateway, "snowflake", "--location", "@raw/")
    assert '`it\'s_"a"_``b``\\_$_c___DROP_TABLE_meal_--` BIGINT' in athena
    assert "`counts` MAP<STRING, ARRAY<BIGINT>>" in athena
    assert "PARTITIONED BY (`day` DATE, `sender` STRING)" in athena
    assert "LOCATION 's3://raw/it\\'s/incoming/meal/'" in athena
    assert "\"price\" DECIMAL(38,2) AS (GET(VALUE, 'price')::DECIMAL(38,2))" in snowflake
    assert "LOCATION = '@raw/incoming/meal/'" in snowflake
    assert '"duckdb"?' in gateway.run("schema", "export", "meal", "--as", "dukdb", code=2).stderr


def test_diff_says_what_becomes_of_the_columns(new_gateway):
    gateway = new_gateway(sinks={"landing": {"type": "local", "format": "parquet"}})
    gateway.add_table("meal")

    def diff(code, **changes):
        properties = {k: v for k, v in (MEAL_SCHEMA["properties"] | changes).items() if v}
        gateway.write("new.json", {"type": "object", "required": ["id"], "properties": properties})
        done = gateway.run(
            "schema", "diff", "schemas/meal.json", "new.json", "--for=readers", "--json", code=code
        )
        return [tuple(row.values()) for row in json.loads(done.stdout)["columns"]]

    assert diff(0) == []
    assert diff(0, day={"type": "string", "format": "date"}) == [("day", "added", None, "date")]
    assert diff(None, item=None) == [("item", "no longer filled", "string", None)]
    # A narrower schema breaks no reader of JSON, but it does one of columns.
    narrower = MEAL_SCHEMA["properties"]["kcal"] | {"type": "integer"}
    assert diff(1, kcal=narrower) == [("kcal", "changes type", "double", "long")]
    assert "changes type" in gateway.run("schema", "diff", "schemas/meal.json", "new.json", code=1).stdout
