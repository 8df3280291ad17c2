"""Sinks with "format": "parquet". tests/real reads the same files with other engines."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from support.disk import Outage
from support.gateway import MEAL_SCHEMA, wait_for
from support.pulls import SQLite, add_job, pull
from support.stub import Stub

JSONL = {"type": "local", "path": "landing"}
DIRECT = JSONL | {"format": "parquet"}
HELD = {"buffer": {"flush_seconds": "1h"}}
MEAL_COLUMNS = {
    "id": "long",
    "item": "string",
    "kcal": "double",
    "eaten_at": "timestamp",
    "_rescued": "string",
}


def make(new_gateway, sink=DIRECT, schema=MEAL_SCHEMA, **table):
    gateway = new_gateway(sinks={"landing": sink})
    gateway.add_table("meal", schema, **table)
    gateway.acme = gateway.add_client("acme", grants={"meal": ["write", "download"]})
    gateway.admin = gateway.add_client("admin", admin=True)
    return gateway


def meal_with(**properties):
    return MEAL_SCHEMA | {"properties": MEAL_SCHEMA["properties"] | properties, "examples": []}


def columns(path):
    content = path.read_bytes()
    assert path.suffix == ".parquet" and content[:4] == content[-4:] == b"PAR1"
    text = content[content.rindex(b"landfall.columns.1") :].decode(errors="replace")
    listed = json.JSONDecoder().raw_decode(text, text.index('{"type":"struct"'))[0]
    return {field["name"]: field["type"] for field in listed["fields"]}


def landed(gateway):
    return gateway.run("cat", "meal").stdout.splitlines()


def rescued(gateway):
    lines = gateway.admin.get("/metrics").body.decode().splitlines()
    (line,) = (line for line in lines if line.startswith('landfall_records_rescued_total{table="meal"}'))
    return int(line.split()[1])


@pytest.mark.parametrize("sink", [DIRECT, DIRECT | {"buffer": {"flush_seconds": "50ms"}}])
def test_records_land_typed_and_what_does_not_fit_is_counted(new_gateway, sink):
    gateway = make(new_gateway, sink).start()
    assert rescued(gateway) == 0
    body = '{"id":1e3,"kcal":310.50,"eaten_at":"2026-03-01T09:15:00+01:00"}\n{"id":1e30,"note":[1.0]}'
    assert gateway.acme.post("meal", body).status in (200, 202)
    assert gateway.acme.post("meal", '{"id":"x"}').status == 422
    wait_for(lambda: rescued(gateway) == 1)

    (path,) = gateway.files("incoming", "meal")
    assert columns(path) == MEAL_COLUMNS
    assert landed(gateway) == [
        '{"id":1000,"kcal":310.5,"eaten_at":"2026-03-01T08:15:00Z"}',
        '{"id":1e30,"note":[1.0]}',
    ]
    assert wait_for(lambda: gateway.files("bad_records", "meal"))[0].read_bytes() == b'{"id":"x"}'
    download = gateway.acme.get(f"/api/meal/files/{path.name}")
    assert download.body == path.read_bytes()
    assert download.headers["Content-Type"] == "application/vnd.apache.parquet"


def test_a_buffered_record_is_written_by_the_schema_that_accepted_it(new_gateway):
    gateway = make(new_gateway, DIRECT | HELD).start()
    gateway.acme.post("meal", {"id": 1})
    gateway.add_table("meal", meal_with(id={"type": "string"}))
    gateway.acme.post("meal", {"id": "two"})
    gateway.kill()
    gateway.add_table("meal", meal_with(id={"type": "boolean"}))
    gateway.start().run("drain")

    assert sorted(columns(path)["id"] for path in gateway.files("incoming", "meal")) == ["long", "string"]
    assert sorted(landed(gateway)) == ['{"id":"two"}', '{"id":1}']
    assert rescued(gateway) == 0
    gateway.stop()
    gateway.start()
    assert list((gateway.folder / "state").rglob("*.columns")) == []


@pytest.mark.parametrize("mishap", ["was jsonl", "columns lost", "columns damaged", "table gone too"])
def test_a_buffered_record_with_no_columns_of_its_own_still_lands(new_gateway, mishap):
    gateway = make(new_gateway, (JSONL if mishap == "was jsonl" else DIRECT) | HELD).start()
    gateway.acme.post("meal", {"id": 1})
    gateway.kill()
    gateway.configure(sinks={"landing": DIRECT | HELD})
    for path in (gateway.folder / "state").rglob("*.columns"):
        path.write_text(path.read_text().replace("long", "date")) if "damaged" in mishap else path.unlink()
    if mishap == "table gone too":
        shutil.move(gateway.folder / "schemas/meal.json", gateway.folder)
    gateway.run("drain")

    (path,) = gateway.files("incoming", "meal")
    assert columns(path) == (
        {"_record": "string", "_rescued": "string"} if "gone" in mishap else MEAL_COLUMNS
    )
    gateway.add_table("meal")
    assert landed(gateway) == ['{"id":1}']


def test_overrides_raw_and_the_transform_shape_the_columns(new_gateway):
    schema = meal_with(email={"type": "integer"}, tags={"type": "array", "items": {"type": "number"}})
    transform = {"drop": ["/item"], "hash": ["/email"], "hash_key": "k" * 16, "stamp": "_landfall"}
    overrides = {"/eaten_at": "string", "/kcal": "decimal(6,1)", "/tags/*": "long"}
    gateway = make(new_gateway, schema=schema, transform=transform, columns=overrides, raw=True).start()
    body = (
        '{"kcal":3.10e2,"id":1,"item":"secret","email":5,"eaten_at":"2026-03-01T09:15:00+01:00","tags":[1]}'
    )
    assert gateway.acme.post("meal", body).status == 200

    kinds = columns(gateway.files("incoming", "meal")[0])
    assert [field["type"] for field in kinds.pop("_landfall")["fields"]] == ["string", "string", "timestamp"]
    assert kinds.pop("tags")["elementType"] == "long"
    assert kinds == {"id": "long", "kcal": "decimal(6,1)"} | dict.fromkeys(
        ["eaten_at", "email", "_rescued", "_raw"], "string"
    )
    (line,) = landed(gateway)
    assert line.startswith('{"kcal":3.10e2,"id":1,"email":"') and "secret" not in line
    assert rescued(gateway) == 0


@pytest.mark.parametrize(
    ("table", "kind", "back"),
    [
        ({}, "string", "2026-03-01T08:15:00"),
        ({"/eaten_at": "timestamp"}, "timestamp", "2026-03-01T08:15:00Z"),
    ],
)
def test_a_time_with_no_offset_is_taken_as_utc_only_when_asked(new_gateway, table, kind, back):
    gateway = make(new_gateway, naive_times=True, columns=table).start()
    gateway.acme.post("meal", {"id": 1, "eaten_at": "2026-03-01T08:15:00"})
    assert columns(gateway.files("incoming", "meal")[0])["eaten_at"] == kind
    assert json.loads(landed(gateway)[0])["eaten_at"] == back


TREE = {"properties": {"n": {"type": "integer"}, "kids": {"type": "array", "items": {"$ref": "#"}}}}
TAGGED = {
    "properties": {"kind": {"type": "string"}, "x": {"type": ["integer", "string"]}},
    "oneOf": [
        {"properties": {"kind": {"const": "a"}, "x": {"type": "integer"}, "a": {"type": "integer"}}},
        {"properties": {"kind": {"const": "b"}, "b": {"type": "boolean"}}},
    ],
    "if": {"required": ["b"]},
    "then": {"properties": {"c": {"type": "string", "format": "date"}}},
}


@pytest.mark.parametrize(
    ("schema", "record", "names"),
    [
        (TREE, '{"n":1,"kids":[{"n":2.0,"kids":[]}]}', ["n", "kids"]),
        (TAGGED, '{"kind":"b","x":"s","b":true,"c":"2026-03-01"}', ["kind", "x", "a", "b", "c"]),
        ({"type": "array", "items": {"type": "integer"}}, "[1,2]", ["_record"]),
        ({"type": "object"}, '{"any":{"thing":1.0}}', ["_record"]),
        (
            {"properties": {"a b": {"type": ["null", "integer"]}}, "required": ["a b"]},
            '{"a b":null}',
            ["a_b"],
        ),
    ],
)
def test_any_schema_has_columns_that_hold_its_records(new_gateway, schema, record, names):
    gateway = make(new_gateway, schema=schema).start()
    assert gateway.acme.post("meal", record).status == 200
    assert list(columns(gateway.files("incoming", "meal")[0])) == [*names, "_rescued"]
    assert (landed(gateway), rescued(gateway)) == ([record], 0)


def test_misfits_under_a_long_key_do_not_multiply_it(new_gateway):
    lists = {"type": "object", "additionalProperties": {"type": "array", "items": {"type": "integer"}}}
    gateway = make(new_gateway, schema=meal_with(m=lists)).start()
    record = f'{{"id":1,"m":{{"{"k" * 500000}":[{",".join(["1e30"] * 100000)}]}}}}'
    assert gateway.acme.post("meal", record).status == 200
    assert landed(gateway) == [record]


def test_a_long_list_of_empty_but_wide_objects_is_rescued_whole(new_gateway):
    wide = {"properties": {f"p{n}": {"type": "integer"} for n in range(2000)}}
    gateway = make(new_gateway, schema=meal_with(l={"type": "array", "items": wide})).start()
    records = [{"id": 1, "l": [{}] * 300000}, {"id": 2, "l": [{"p7": 7}, {}]}]
    assert gateway.acme.post("meal", records).status == 200
    assert ([json.loads(line) for line in landed(gateway)], rescued(gateway)) == (records, 1)


@pytest.mark.parametrize("name", ["ID", "_Rescued", "eaten at"])
def test_names_that_collide_do_not_load_and_the_last_good_schema_stays(new_gateway, name):
    gateway = make(new_gateway).start()
    gateway.add_table("meal", meal_with(**{name: {"type": "integer"}}))
    assert f'"columns": {{"/{name}": "none"}}' in gateway.run("check", code=2).stderr
    assert gateway.acme.post("meal", {"id": 1, name: "as before"}).status == 200

    gateway.configure(tables={"meal": {"columns": {f"/{name}": "none"}}})
    gateway.run("check")
    assert gateway.acme.post("meal", {"id": 2, name: "as before"}).status == 422
    assert gateway.acme.post("meal", {"id": 2, name: 7}).status == 200
    assert json.loads(landed(gateway)[1]) == {"id": 2, name: 7}


@pytest.mark.parametrize(
    ("sink", "table", "message"),
    [
        (DIRECT, {"columns": {"/eaten_on": "string", "/kcl": "long"}}, "no column is at /eaten_on"),
        (DIRECT, {"columns": {"/kcl": "long"}}, 'did you mean "/kcal"?'),
        (DIRECT, {"columns": {"kcal": "long"}}, "is not a JSON Pointer"),
        (DIRECT, {"columns": {"/kcal": "varchar"}}, "must be one of string, json"),
        (DIRECT | {"buffer": {"gzip": True}}, {}, "gzip: is only for"),
        (JSONL | {"format": "parqet"}, {}, "parquet"),
    ],
)
def test_a_setting_that_cannot_be_meant_is_named(new_gateway, sink, table, message):
    assert message in make(new_gateway, sink, **table).run("check", code=2).stderr


def test_diff_tries_landed_rows_and_names_a_damaged_file(new_gateway):
    gateway = make(new_gateway).start()
    gateway.acme.post("meal", [{"id": 1, "kcal": 310}, {"id": 2, "kcal": 4000}, {"id": 3}])
    gateway.write("new.json", meal_with(kcal={"type": "number", "maximum": 1000}))
    diff = ("schema", "diff", "schemas/meal.json", "new.json", "--against", "meal")
    assert "refuses 1 of the 3 records" in gateway.run(*diff, code=1).stdout

    (path,) = gateway.files("incoming", "meal")
    content = bytearray(path.read_bytes())
    content[40] ^= 1
    path.write_bytes(content)
    assert f"{path.name}: column id: the Parquet file is damaged" in gateway.run(*diff, code=None).stderr


@pytest.mark.parametrize(("before", "after"), [(JSONL, DIRECT), (DIRECT, JSONL)])
def test_a_retry_after_a_change_of_format_lands_nothing_twice(new_gateway, before, after):
    gateway = make(new_gateway, before)
    lake = {"type": "local", "path": "lake"}
    gateway.configure(
        sinks={"landing": before, "lake": lake}, tables={"meal": {"sinks": ["landing", "lake"]}}
    )
    outage = Outage(gateway.folder / "lake")
    assert gateway.start().acme.post("meal", {"id": 1}, {"Idempotency-Key": "k"}).status == 503
    gateway.stop()
    outage.end()
    # As after a crash between storing the file and noting that.
    with closing(sqlite3.connect(gateway.folder / "state/idempotency.db")) as db, db:
        assert db.execute(
            "UPDATE keys SET plan = replace(plan, 'stored', 'failed') WHERE plan LIKE '%stored%'"
        ).rowcount
    gateway.configure(sinks={"landing": after, "lake": lake})
    assert gateway.start().acme.post("meal", {"id": 1}, {"Idempotency-Key": "k"}).status == 200
    assert landed(gateway) == ['{"id":1}']


@pytest.mark.parametrize(("before", "after"), [(JSONL, DIRECT), (DIRECT, JSONL), (DIRECT, DIRECT)])
def test_a_bucket_that_is_pulled_again_replaces_its_file_in_either_format(
    new_gateway, tmp_path, before, after
):
    db = SQLite(tmp_path / "shop.db").with_hourly_orders(days=1)
    shop = add_job(new_gateway(sinks={"landing": before}), db.source, time_format="epoch_seconds")
    pull(shop, 1)
    shop.configure(sinks={"landing": after})
    db.run("DELETE FROM orders WHERE id > 11")
    pull(shop, 1, "--again")
    assert [json.loads(line)["id"] for line in shop.run("cat", "orders").stdout.splitlines()] == list(
        range(12)
    )


def test_a_typed_table_is_published(new_gateway):
    gateway = make(new_gateway).start()
    gateway.acme.post("meal", '{"id":1e3,"item":"a,b","note":"private"}\n{"id":1e30}')
    gateway.stop()
    with Stub(lambda _: (502, {}, b"")) as portal:
        gateway.configure(publish={"portal": portal.url, "api_key": "key", "tables": ["meal"]})
        gateway.run("publish", "add", "meal", "--columns", "id,item")
        gateway.run("publish", "run", code=1)
    (extract,) = gateway.folder.glob("landing/published/*/*.csv")
    assert extract.read_text().splitlines() == ["id,item", '1000,"a,b"', "1e30,"]
