"""The Snowflake source, against a stand-in for its SQL API."""

import json
from datetime import datetime

import pytest

from support.gateway import wait_for
from support.pinot import pinot  # noqa: F401
from support.pulls import JANUARY_1, add_job, change_job, failed_pull, pull, status
from support.snowflake import SqlError, column, snowflake, write_key  # noqa: F401

# Each type, with a cell as the API sends it and the JSON that must land.
CELLS = [
    ("fixed", "99999999999999999999999999999999999999", "99999999999999999999999999999999999999"),
    ("FIXED", "-0.100", "-0.100"),
    ("real", "1e+300", "1e+300"),
    (
        "decfloat",
        "1.2345678901234567890123456789012345678e100",
        "1.2345678901234567890123456789012345678e100",
    ),
    ("real", "NaN", '"NaN"'),
    ("text", 'é😀 "data": [\\', '"é😀 \\"data\\": [\\\\"'),
    ("text", None, "null"),
    ("binary", "00FF", '"00ff"'),
    ("boolean", "false", "false"),
    ("date", "17982", '"2019-03-27"'),
    ("date", "-1", '"1969-12-31"'),
    ("time", "82910.000000000", '"23:01:50"'),
    ("timestamp_ntz", "1616173619.123456789", '"2021-03-19T17:06:59.123456789"'),
    ("timestamp_ntz", "-0.250000000", '"1969-12-31T23:59:59.75"'),
    ("timestamp_ltz", "1616173619.000000000", '"2021-03-19T17:06:59Z"'),
    ("timestamp_tz", "1616173619.000000000 1500", '"2021-03-19T18:06:59+01:00"'),
    ("timestamp_tz", "1616173619.500000000 1230", '"2021-03-19T13:36:59.5-03:30"'),
    ("variant", '{\n  "a": [\n    1.50\n  ]\n}', '{"a":[1.50]}'),
]


def hourly_orders(_statement, bounds):
    start, end = (datetime.fromisoformat(bound).timestamp() for bound in bounds)
    rows = [[str(n), f"{JANUARY_1 + n * 3600}.000000000"] for n in range(72)]
    columns = [column("ID", "fixed", 0, nullable=False), column("AT", "timestamp_ltz")]
    return columns, [row for row in rows if start <= float(row[1]) <= end]


@pytest.fixture
def shop(new_gateway, snowflake):
    snowflake.answer = hourly_orders
    return add_job(new_gateway(), snowflake.source())


def test_rows_go_from_snowflake_to_pinot_once_each(shop, snowflake, pinot):
    shop.add_table("orders", json.loads(shop.run("pull", "infer", "orders").stdout), sinks=["olap"])
    shop.configure(sinks={"landing": {"type": "local", "path": "landing"}, "olap": pinot.sink()})
    shop.configure(defaults={"sinks": ["landing"]}, quarantine="landing")
    pinot.create(**json.loads(shop.run("pull", "infer", "orders", "--pinot").stdout))
    change_job(shop, parallel=2)
    assert pull(shop, 4).items() >= {"done": 4, "rows": 72}.items()
    arrived = sorted((row["ID"], row["AT"].timestamp()) for row in pinot.rows("orders"))
    assert arrived == [(n, JANUARY_1 + n * 3600) for n in range(72)]
    sent = [each for each in snowflake.statements.values() if "orders" in each["statement"]][-1]
    assert sent["statement"].endswith("BETWEEN ? AND ?")
    assert (sent["warehouse"], sent["database"], sent["parameters"]) == ("WH", "DB", {"timezone": "UTC"})


def test_every_type_keeps_its_value(shop, snowflake):
    columns = [column(f"C{n}", kind) for n, (kind, _, _) in enumerate(CELLS)] + [column("AT", "date")]
    snowflake.answer = lambda *_: (columns, [[cell for _, cell, _ in CELLS] + ["20454"]])
    pull(shop, 1)
    members = "".join(f'"C{n}":{expected},' for n, (_, _, expected) in enumerate(CELLS))
    assert shop.landed_text("orders") == f'{{{members}"AT":"2026-01-01"}}\n'


def test_throttling_and_lost_replies_run_no_statement_twice(shop, snowflake):
    seen = set()

    def fail_each_call_once(request):
        reply = snowflake.serve(request)
        call = (request.path, request.query.get("requestId"), request.query.get("partition"))
        if call in seen:
            return reply
        seen.add(call)
        return (504 if request.method == "POST" else 429), {}, b"<html>busy</html>"

    snowflake.respond = fail_each_call_once
    assert pull(shop, 1)["rows"] == 24
    assert len(snowflake.statements) == len(snowflake.handles)


def test_a_poll_may_get_429_for_as_long_as_the_query_runs(shop, snowflake):
    snowflake.status_while_running, snowflake.polls_needed = 429, 6
    assert pull(shop, 1)["rows"] == 24 and snowflake.cancelled == []


def test_a_decfloat_is_drafted_as_a_number_that_may_have_a_fraction(shop, snowflake):
    snowflake.answer = lambda *_: ([column("D", "decfloat", nullable=False)], [["1"]])
    assert json.loads(shop.run("pull", "infer", "orders").stdout)["properties"] == {"D": {"type": "number"}}


def test_a_short_result_is_never_taken_for_the_whole(shop, snowflake):
    snowflake.respond = lambda r: (
        (200, {}, {"data": []}) if r.query.get("partition") == "1" else snowflake.serve(r)
    )
    assert "announced 25 rows and sent 15" in failed_pull(shop, 1)
    assert shop.landed("orders") == []


def test_a_wrong_key_passphrase_or_column_is_named_and_moves_no_checkpoint(shop, snowflake, tmp_path):
    def refuse(*_):
        raise SqlError("42000", "SQL compilation error: error line 1 at position 7\ninvalid identifier 'QYT'")

    snowflake.answer = refuse
    write_key(tmp_path / "other.p8")
    for wrong, code, complaint in [
        ({}, 1, "invalid identifier 'QYT'"),
        ({"private_key_file": str(tmp_path / "other.p8")}, 1, "refused the account, user or private key"),
        ({"passphrase": "open barley"}, 2, "its passphrase is wrong"),
        ({"account": "https://xy.snowflakecomputing.com"}, 2, "sources.wh.account: must be an identifier"),
    ]:
        shop.configure(sources={"wh": snowflake.source(**wrong)})
        assert complaint in failed_pull(shop, 1, code=code)
    shop.configure(sources={"wh": snowflake.source()})
    assert status(shop)["done"] == 0


def test_tables_are_listed_by_schema(shop, snowflake):
    listed = [["PUBLIC", "V", "VIEW"], ["INFORMATION_SCHEMA", "TABLES", "VIEW"], ["A", "T", "BASE TABLE"]]
    snowflake.answer = lambda *_: ([column(name, "text") for name in "SNT"], listed)
    assert "Snowflake 9.1.0" in shop.run("pull", "test").stdout
    assert json.loads(shop.run("pull", "tables", "wh", "--json").stdout)["tables"] == [
        {"schema": "A", "name": "T", "kind": "table"},
        {"schema": "PUBLIC", "name": "V", "kind": "view"},
    ]


def test_stopping_the_server_cancels_a_running_statement(shop, snowflake):
    snowflake.polls_needed = 10**6
    change_job(shop, schedule="* * * * * ?")
    shop.start()
    wait_for(lambda: any(each["polls"] > 1 for each in list(snowflake.statements.values())), "a poll")
    shop.stop()
    assert snowflake.cancelled == ["SELECT * FROM orders WHERE at BETWEEN ? AND ?"]
    assert status(shop)["failed"] == 0
