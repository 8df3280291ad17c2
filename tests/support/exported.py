"""A table of awkward names and values, and what any engine should read from it."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

INTEGER, TIME = {"type": "integer"}, {"type": "string", "format": "date-time"}
NAME = 'it\'s "a" `b`\\ ${c}; DROP TABLE meal --'
COLUMN = 'it\'s_"a"_`b`\\_$_c___DROP_TABLE_meal_--'

SCHEMA = {
    "type": "object",
    "properties": {
        "id": INTEGER,
        "n": INTEGER,
        "price": {"type": "number", "multipleOf": 0.01},
        "ratio": {"type": "number"},
        "at": TIME,
        "local": {"type": "string"},
        "born": {"type": "string", "format": "date"},
        "line": {"type": "string"},
        "ok": {"type": "boolean"},
        "doses": {"type": "array", "items": {"properties": {"units": INTEGER, NAME: TIME}}},
        "counts": {"type": "object", "additionalProperties": {"type": "array", "items": INTEGER}},
        "any": {},
        NAME: INTEGER,
    },
}
LINES = (
    '{"id":1,"n":310.0,"price":12345678901234567.89,"ratio":0.30000000000000004,'
    '"at":"2026-03-01t09:15:00.5+01:00"}\n'
    r'{"id":2,"n":1e3,"born":"1999-12-31","line":"a \" 12345678901234567.5 \\","ok":true,'
    '"any":[1,{"a":"b"}],NAME:2.0}\n'
    '{"id":3,"n":9007199254740993.0,"doses":[{"units":2e0,NAME:"2026-03-01T08:15:00z"},null],'
    '"counts":{"a":[1.0,1E+2]}}\n'
    '{"id":4,"n":-9223372036854775808,"local":"2026-03-01T08:15:00","doses":[],"undeclared":1}\n'
    '{"id":5,"n":1e30,"ok":false,"local":"2026-03-01T09:15:00+01:00"}\n'
).replace("NAME", json.dumps(NAME))

MORNING = datetime(2026, 3, 1, 8, 15, tzinfo=UTC)
ROWS = [
    {
        "id": 1,
        "n": 310,
        "price": Decimal("12345678901234567.89"),
        "ratio": 0.30000000000000004,
        "at": MORNING.replace(microsecond=500000),
    },
    {
        "id": 2,
        "n": 1000,
        "born": date(1999, 12, 31),
        "line": 'a " 12345678901234567.5 \\',
        "ok": True,
        "any": '[1,{"a":"b"}]',
        COLUMN: 2,
    },
    {
        "id": 3,
        "n": 9007199254740993,
        "doses": [{"units": 2, COLUMN: MORNING}, None],
        "counts": {"a": [1, 100]},
    },
    {"id": 4, "n": -(2**63), "local": MORNING, "doses": []},
    {"id": 5, "ok": False, "local": MORNING},
]


def land(gateway, form, layout="{zone}/{table}"):
    """Lands LINES in the table `meal`, and stops the gateway."""
    sink = {"type": "local", "path": "it's a lake", "format": form, "layout": layout}
    gateway.configure(sinks={"landing": sink})
    gateway.add_table("meal", SCHEMA, columns={"/local": "timestamp"})
    acme = gateway.add_client("acme", grants={"meal": ["write"]})
    gateway.start()
    reply = acme.post("meal", LINES, {"Content-Type": "application/x-ndjson"})
    assert reply.json["accepted"] == len(ROWS), reply.body
    gateway.stop()
    gateway.run("drain")
    return gateway


def values(row):
    """Without nulls, our own columns and the tests' partitions."""
    return {k: v for k, v in row.items() if v is not None and k not in ("_raw", "_rescued", "day", "sender")}
