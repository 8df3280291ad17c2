"""Reads typed tables back with other engines, and holds their rows to the records that were sent."""

import datetime
import decimal
import json
import re
from pathlib import Path

import duckdb
import polars
import pyarrow.parquet


def loads(text):
    return json.loads(text, parse_float=decimal.Decimal)


def columns_of(path: Path):
    """The file's columns, as Delta's schemaString."""
    return json.loads(pyarrow.parquet.read_metadata(path).metadata[b"landfall.columns.1"])


def by_pyarrow(path: Path):
    return pyarrow.parquet.read_table(path, page_checksum_verification=True).to_pylist()


def by_duckdb(path: Path):
    with duckdb.connect() as db:
        db.execute("SET TimeZone = 'UTC'")
        return db.read_parquet(str(path)).to_arrow_table().to_pylist()


def by_polars(path: Path):
    return polars.read_parquet(path).to_arrow().to_pylist()


READERS = (by_pyarrow, by_duckdb, by_polars)


def step(key):
    return "/" + str(key).replace("~", "~0").replace("/", "~1")


def same(a, b):
    """Equality that does not take True for 1."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same, a, b))
    return isinstance(a, bool) == isinstance(b, bool) and a == b


def instant(text):
    assert not re.search(r"\.\d{6}0*[1-9]", text), f"{text} was cut"
    return datetime.datetime.fromisoformat(text.upper())


def check_value(sent, value, kind, notes, pointer, rescued):
    """Takes what it uses out of `rescued`."""
    if pointer in rescued:
        assert same(rescued.pop(pointer), sent), pointer
    elif sent is None or value is None:
        assert sent is value, pointer
    elif isinstance(kind, str):
        if notes.get("landfall.json"):
            value = loads(value)
        elif kind == "double":
            value = decimal.Decimal(repr(value))
        elif kind == "timestamp":
            sent = instant(sent)
        elif kind == "date":
            value = value.isoformat()
        assert same(value, sent), pointer
    elif kind["type"] == "array":
        assert isinstance(sent, list), pointer
        for index, (item, kept) in enumerate(zip(sent, value, strict=True)):
            check_value(item, kept, kind["elementType"], notes, pointer + step(index), rescued)
    elif kind["type"] == "map":
        pairs = [tuple(pair.values()) if isinstance(pair, dict) else pair for pair in value]
        assert [key for key, _ in pairs] == list(sent), pointer
        for key, kept in pairs:
            check_value(sent[key], kept, kind["valueType"], notes, pointer + step(key), rescued)
    else:
        rest = dict(sent)
        for field in kind["fields"]:
            key = field["metadata"].get("landfall.key", field["name"])
            member, kept = rest.pop(key, None), value[field["name"]]
            check_value(member, kept, field["type"], field["metadata"], pointer + step(key), rescued)
        for key, member in rest.items():
            assert same(rescued.pop(pointer + step(key)), member), pointer + step(key)


def check_row(record, row, columns):
    """Asserts that the columns and _rescued together hold the record, and nothing else."""
    rescued = loads(row["_rescued"] or "{}")
    fields = [field for field in columns["fields"] if field["name"] not in ("_rescued", "_raw")]
    if fields and fields[0]["name"] == "_record":
        check_value(record, row["_record"], fields[0]["type"], fields[0]["metadata"], "", rescued)
    else:
        check_value(record, row, {"type": "struct", "fields": fields}, {}, "", rescued)
    assert rescued == {}


def check_file(path: Path, records, readers=READERS):
    columns = columns_of(path)
    for read in readers:
        for record, row in zip(records, read(path), strict=True):
            check_row(record, row, columns)
