"""Parquet files as pyarrow, DuckDB and Polars read them, and theirs as Landfall does."""

import datetime
import json
import os
import random
from decimal import Decimal

import duckdb
import polars
import pyarrow
import pyarrow.parquet
import pytest

from support import parquet
from support.gateway import wait_for
from support.parquet import loads, step

DIRECT = {"landing": {"type": "local", "path": "landing", "format": "parquet"}}
BUFFERED = {"landing": DIRECT["landing"] | {"buffer": {"flush_seconds": "1h"}}}
pytest_plugins = ["support.stores"]

SEEDS = range(int(os.environ.get("PARQUET_SEEDS", "12")))

# A schema, its column, JSON that fits that, and valid JSON that does not.
SCALARS = [
    ({"type": "boolean"}, "boolean", ["true", "false"], []),
    (
        {"type": "integer"},
        "long",
        ["0", "-1", "310.0", "1e3", "120e-1", "9223372036854775807", "-9223372036854775808", "-0"],
        ["9223372036854775808", "-9223372036854775809", "1e400"],
    ),
    (
        {"type": "integer", "maximum": 10**50},
        "decimal(38,0)",
        ["7", "-1", "9" * 38, "-" + "9" * 38, "1e37"],
        ["1e38", "-1e38"],
    ),
    (
        {"type": "number", "multipleOf": 0.01, "minimum": -1000, "maximum": 1000},
        "decimal(18,2)",
        ["0.10", "-999.99", "1e3", "-1e-2", "0"],
        [],
    ),
    ({"type": "number", "multipleOf": 0.005}, "decimal(38,3)", ["0.125", "-3", "1e30", "-0.005"], ["1e36"]),
    (
        {"type": "number"},
        "double",
        ["0.1", "-0.0", "0", "1e300", "-2.5E-7", "0.30000000000000004", "5e-324", "9007199254740992"],
        ["9007199254740993", "1e999", "1e-999", "0.1000000000000000000001", "4.9e-324"],
    ),
    (
        {"type": "string"},
        "string",
        ['""', '"a"', '"caf\\u00e9"', '"\\u0000\\n\\""', '"😀"', '"null"', f'"{"z" * 70}"', f'"{"!" * 65}"'],
        [],
    ),
    ({"enum": ["b", "é", "Z"]}, "string", ['"b"', '"é"', '"Z"'], []),
    (
        {"type": "string", "format": "date-time"},
        "timestamp",
        [
            '"2026-03-01T08:15:00Z"',
            '"2026-03-01t00:15:00.5+05:30"',
            '"1969-12-31 23:59:59.999999z"',
            '"2024-02-29T23:00:00.123456000-01:00"',
            '"0001-01-02T00:00:00Z"',
            '"9999-12-30T23:59:59Z"',
        ],
        ['"2026-03-01T08:15:00.1234567Z"', '"2016-12-31T23:59:60Z"', '"9999-12-31T23:59:59-01:00"'],
    ),
    (
        {"type": "string", "format": "date"},
        "date",
        ['"2026-03-01"', '"0001-01-01"', '"1900-02-28"', '"2000-02-29"', '"9999-12-31"'],
        ['"0000-01-01"'],
    ),
    ({"type": ["integer", "string"]}, "string", ["1", '"1"', "1e400"], []),
    ({}, "string", ['{"a":[1.10,null]}', "[]", "false", '"x"'], []),
    ({"type": "array", "prefixItems": [{"type": "integer"}]}, "string", ["[]", '[1,"a"]'], []),
]
KEYS = ["a", "B", "c_1", "d e", "f/g", "h~i", "j.k", "é", "l=(m)", "0", ""]
NAMES = {"d e": "d_e", "l=(m)": "l__m_", "": "_"}


class Maker:
    """Each method gives a schema, the column that it must get, and a function that makes a value's text. That
    adds to its list the pointers that must be rescued."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.definitions = {}

    def any(self, depth):
        rng = self.rng
        kinds = [self.scalar] * 4 + [self.struct, self.array, self.map] * (depth < 4)
        schema, column, make = rng.choice(kinds)(depth + 1)
        if rng.random() < 0.3:
            self.definitions[name := f"d{len(self.definitions)}"] = schema
            schema = {"$ref": f"#/$defs/{name}"}
        if rng.random() < 0.6:
            return schema, column, make
        nullable = {"anyOf": [schema, {"type": "null"}]}
        return nullable, column, lambda *at: "null" if rng.random() < 0.3 else make(*at)

    def scalar(self, depth):
        schema, column, fitting, misfits = self.rng.choice(SCALARS)
        texts = self.rng.sample(fitting + misfits, self.rng.randint(1, len(fitting + misfits)))

        def make(pointer, rescued):
            text = self.rng.choice(texts)
            rescued += [pointer] * (text in misfits)
            return text

        return schema, column, make

    def struct(self, depth, size=4):
        members = {key: self.any(depth) for key in self.rng.sample(KEYS, self.rng.randint(size // 2, size))}
        parts = [{"properties": {key: member[0]}} for key, member in members.items()]
        schema = {"type": "object"} | self.rng.choice(
            [{"allOf": parts}, {"properties": {key: member[0] for key, member in members.items()}}]
        )

        def make(pointer, rescued):
            keys = [key for key in members if self.rng.random() < 0.8]
            texts = [f"{json.dumps(key)}:{members[key][2](pointer + step(key), rescued)}" for key in keys]
            if self.rng.random() < 0.1:
                rescued.append(pointer + "/un~1declared~0")
                texts.append('"un/declared~":' + self.rng.choice(["null", '{"x":[1.0]}']))
            self.rng.shuffle(texts)
            return "{" + ",".join(texts) + "}"

        return schema, {NAMES.get(key, key): member[1] for key, member in members.items()}, make

    def array(self, depth):
        schema, column, make_item = self.any(depth)

        def make(pointer, rescued):
            count = self.rng.choice([0, 1, 2, 11 // depth])
            return "[" + ",".join(make_item(pointer + step(i), rescued) for i in range(count)) + "]"

        return {"type": "array", "items": schema}, ["array", column], make

    def map(self, depth):
        schema, column, make_value = self.any(depth)
        if self.resolve(schema) == {}:
            return self.scalar(depth)

        def make(pointer, rescued):
            keys = self.rng.sample(KEYS, self.rng.randint(0, 3))
            return (
                "{"
                + ",".join(f"{json.dumps(k)}:{make_value(pointer + step(k), rescued)}" for k in keys)
                + "}"
            )

        return {"type": "object", "additionalProperties": schema}, ["map", column], make

    def resolve(self, schema):
        schema = schema.get("anyOf", [schema])[0]
        return self.definitions[schema["$ref"].rsplit("/", 1)[1]] if "$ref" in schema else schema


def column_of(kind):
    """A pyarrow type, in the terms of SCALARS."""
    if pyarrow.types.is_struct(kind):
        return {field.name: column_of(field.type) for field in kind}
    if pyarrow.types.is_map(kind):
        return ["map", column_of(kind.item_type)]
    if pyarrow.types.is_list(kind):
        return ["array", column_of(kind.value_type)]
    if pyarrow.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    names = {"bool": "boolean", "int64": "long", "date32[day]": "date", "timestamp[us, tz=UTC]": "timestamp"}
    return names.get(str(kind), str(kind))


def check_filters(path, rng):
    """A filter is answered from statistics, which a full scan never looks at."""
    table = pyarrow.parquet.read_table(path)
    for field in table.schema:
        values = [value for value in table[field.name].to_pylist() if value is not None]
        if pyarrow.types.is_nested(field.type) or not values or "." in field.name:
            continue
        for value in {min(values), max(values), rng.choice(values)}:
            expected = values.count(value)
            literal = pyarrow.scalar(value, field.type)
            assert (
                pyarrow.parquet.read_table(path, filters=[(field.name, "==", literal)]).num_rows == expected
            )
            query = f'SELECT count(*) FROM read_parquet(?) WHERE "{field.name}" = ?'
            assert duckdb.execute(query, [str(path), value]).fetchone() == (expected,)
        nulls = polars.scan_parquet(path).filter(polars.col(field.name).is_null()).collect().height
        assert nulls == table.num_rows - len(values)


def check_statistics(path):
    """Those of every leaf, nested ones too, against its values."""
    file = pyarrow.parquet.ParquetFile(path)

    def leaves(array):
        if pyarrow.types.is_struct(array.type):
            return [leaf for child in array.flatten() for leaf in leaves(child)]
        if pyarrow.types.is_map(array.type):
            return leaves(array.keys) + leaves(array.items)
        return (
            leaves(array.flatten()) if pyarrow.types.is_list(array.type) else [array.drop_null().to_pylist()]
        )

    columns = [leaf for column in file.read().columns for leaf in leaves(column.combine_chunks())]
    for index, values in enumerate(columns):
        statistics = file.metadata.row_group(0).column(index).statistics
        assert statistics.num_values == len(values)
        bounds = values and [min(values), max(values)]
        if not values or any(isinstance(bound, str) and len(bound.encode()) > 64 for bound in bounds):
            assert not statistics.has_min_max
        else:
            assert [statistics.min, statistics.max] == bounds


@pytest.mark.parametrize("seed", SEEDS)
def test_random_records_come_back_from_the_columns_and_rescued_together(new_gateway, seed):
    maker = Maker(seed)
    schema, columns, make = maker.struct(0, size=len(KEYS))
    gateway = new_gateway(sinks=BUFFERED if seed % 2 else DIRECT)
    gateway.add_table("t", schema | {"$defs": maker.definitions})
    acme = gateway.add_client("acme", grants={"t": ["write"]})
    gateway.start()
    rescued = [[] for _ in range(maker.rng.choice([1, 40, 300]))]
    lines = [make("", pointers) for pointers in rescued]
    reply = acme.post("t", "\n".join(lines))
    assert reply.status in (200, 202), reply.body
    if seed % 2:
        gateway.run("drain")

    (path,) = gateway.files("incoming", "t")
    assert column_of(pyarrow.struct(pyarrow.parquet.read_schema(path))) == columns | {"_rescued": "string"}
    parquet.check_file(path, [loads(line) for line in lines])
    rows = parquet.by_pyarrow(path)
    assert [sorted(json.loads(row["_rescued"] or "{}")) for row in rows] == [sorted(each) for each in rescued]
    check_statistics(path)
    check_filters(path, maker.rng)
    # Landfall's own reader must give back records that the same rows stand for.
    for line, row in zip(gateway.run("cat", "t").stdout.split("\n")[:-1], rows, strict=True):
        parquet.check_row(loads(line), row, parquet.columns_of(path))


def test_every_github_webhook_comes_back(new_gateway, public_data):
    webhooks = public_data / "github-webhooks"
    gateway = new_gateway(
        schemas=str(webhooks / "schemas"), sinks=DIRECT, tables={"check_run": {"formats": False}}
    )
    github = gateway.add_client("github", grants={"*": ["write"]})
    gateway.start()
    events, rescued = sorted((webhooks / "payloads").iterdir()), set()
    for event in events:
        bodies = [path.read_bytes() for path in sorted(event.iterdir())]
        assert github.post(event.name, b"[" + b",".join(bodies) + b"]").status == 200
        (path,) = gateway.files("incoming", event.name)
        parquet.check_file(path, [loads(body) for body in bodies])
        gateway.run("validate", event.name, "-", stdin=gateway.run("cat", event.name).stdout)
        for text in pyarrow.parquet.read_table(path, columns=["_rescued"])[0].drop_null().to_pylist():
            rescued |= {(event.name, pointer.rsplit("/", 1)[1]) for pointer in json.loads(text)}
    assert len(events) == 60
    assert rescued == {("check_run", "created_at"), ("check_run", "updated_at")}  # times with no offset


def test_a_large_file_has_several_row_groups_and_filters_find_each_row(new_gateway):
    schema = {
        "properties": {"n": {"type": "integer"}, "kind": {"type": "string"}, "text": {"type": "string"}}
    }
    gateway = new_gateway(sinks=BUFFERED)
    gateway.add_table("t", schema)
    acme = gateway.add_client("acme", grants={"t": ["write"]})
    gateway.start()
    # `kind` outgrows its dictionary in the middle of a row group.
    records = [
        {"n": n, "kind": f"{n if n > 20000 else n % 3:060}", "text": f"{n:0600}"} for n in range(60000)
    ]
    for start in range(0, len(records), 5000):
        assert acme.post("t", records[start : start + 5000]).status in (200, 202)
    gateway.run("drain")

    (path,) = wait_for(lambda: gateway.files("incoming", "t"))
    assert pyarrow.parquet.read_metadata(path).num_row_groups == 2
    for read in parquet.READERS:
        assert read(path) == [record | {"_rescued": None} for record in records]
    for n in (20001, 45000, 59999):
        query = "SELECT n FROM read_parquet(?) WHERE kind = ?"
        assert duckdb.execute(query, [str(path), f"{n:060}"]).fetchall() == [(n,)]


def write_with_duckdb(table, path):
    duckdb.from_arrow(table).write_parquet(str(path))


def write_with_pyarrow(**options):
    return lambda table, path: pyarrow.parquet.write_table(table, path, **options)


WRITERS = {
    "pyarrow": write_with_pyarrow(),
    "like Spark": write_with_pyarrow(
        version="1.0", data_page_version="1.0", use_deprecated_int96_timestamps=True, compression="snappy"
    ),
    "small pages": write_with_pyarrow(
        data_page_size=100, dictionary_pagesize_limit=200, write_batch_size=7, row_group_size=170
    ),
    "plain": write_with_pyarrow(compression="none", use_dictionary=False, store_decimal_as_integer=True),
    "duckdb": write_with_duckdb,
    "polars": lambda table, path: polars.from_arrow(table).write_parquet(path),
}


def foreign_table(gateway):
    gateway.add_table("t", {})
    folder = gateway.folder / "landing/incoming/t"
    folder.mkdir(parents=True)
    return folder / "part-0.parquet"


@pytest.mark.parametrize("writer", WRITERS)
def test_the_files_of_other_engines_are_read(new_gateway, writer):
    gateway = new_gateway(sinks=DIRECT)
    at = datetime.datetime(1969, 12, 31, 23, 59, 59, 123456, datetime.UTC)
    lists = [[], [None, {"b": True}], [{"b": False}] * 9]
    rows = [{"n": n, "s": f"s{n // 3}", "d": Decimal(n - 9) / 4, "l": lists[n % 3]} for n in range(400)]
    table = pyarrow.Table.from_pylist([row | {"at": at} for row in rows])
    WRITERS[writer](table, foreign_table(gateway))
    read = [loads(line) for line in gateway.run("cat", "t").stdout.splitlines()]
    assert read == [row | {"at": "1969-12-31T23:59:59.123456Z"} for row in rows]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compression": "brotli"}, "column n: the Parquet compression BROTLI is not supported"),
        ({"use_dictionary": False, "column_encoding": "DELTA_BINARY_PACKED"}, "DELTA_BINARY_PACKED is not"),
    ],
)
def test_what_the_reader_lacks_is_named(new_gateway, options, message):
    gateway = new_gateway(sinks=DIRECT)
    pyarrow.parquet.write_table(pyarrow.table({"n": range(5000)}), foreign_table(gateway), **options)
    assert message in gateway.run("cat", "t", code=None).stderr


@pytest.mark.parametrize("buffer", [False, {"flush_seconds": "50ms"}], ids=["direct", "buffered"])
@pytest.mark.parametrize("kind", ["s3", "azure"])
def test_files_land_in_a_cloud_store_and_are_read_from_it_by_ranges(
    new_gateway, new_store, tmp_path, kind, buffer
):
    store = new_store(kind)
    gateway = new_gateway(sinks={"landing": store.settings | {"format": "parquet", "buffer": buffer}})
    gateway.add_table("meal")
    acme = gateway.add_client("acme", grants={"meal": ["write"]})
    gateway.start()
    rng = random.Random(1)
    records = [{"id": n, "item": rng.randbytes(200).hex()} for n in range(3000)]
    assert acme.post("meal", records).status in (200, 202)
    (key,) = wait_for(lambda: store.keys("incoming/meal"))
    (tmp_path / "copy").write_bytes(store.read(key))
    assert key.endswith(".parquet")
    parquet.check_file(tmp_path / "copy", records)
    assert [json.loads(line) for line in gateway.run("cat", "meal").stdout.splitlines()] == records
