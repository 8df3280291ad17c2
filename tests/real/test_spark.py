"""Spark with Delta Lake reads each format through `schema export`, and rewrites a table that Landfall shares.

It is too slow for CI: LANDFALL_TEST_SPARK=1 runs it."""

import json
import os
import pickle
import subprocess
from datetime import UTC, datetime

import pytest

from support import exported
from support.gateway import ROOT, Gateway

pytestmark = pytest.mark.skipif(
    not os.environ.get("LANDFALL_TEST_SPARK"), reason="SPARK WAS NOT TRIED: set LANDFALL_TEST_SPARK=1"
)

PARTITIONED = "{zone}/{table}/day={date}/sender={client}"
TABLES = {
    "jsonl": ("jsonl", PARTITIONED),
    "parquet": ("parquet", "{zone}/{table}/{client}"),
    "partitioned": ("parquet", PARTITIONED),
    "delta": ("delta", PARTITIONED),
}


def post(gateway, number):
    client = gateway.add_client("acme", grants={"meal": ["write"]})
    gateway.start()
    assert client.post("meal", {"id": number}).status == 202
    gateway.stop()
    gateway.run("drain")


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    """The gateways, and what one Spark session made of their tables."""
    folder = tmp_path_factory.mktemp("spark")
    gateways = {name: exported.land(Gateway(folder / name), *how) for name, how in TABLES.items()}
    scripts = {
        name: f"CREATE DATABASE d_{name};\nUSE d_{name};\n"
        + gateway.run("schema", "export", "meal", "--as", "spark").stdout
        + "SELECT * FROM meal WHERE id <= 5 ORDER BY id"
        for name, gateway in gateways.items()
    }
    post(gateways["delta"], 6)
    scripts["filtered"] = (
        "SELECT id FROM d_delta.meal WHERE at > '2026-03-01T08:15:00Z' OR n = 1000 ORDER BY id"
    )
    scripts["rewritten"] = (
        "OPTIMIZE d_delta.meal;\nDELETE FROM d_delta.meal WHERE id = 6;\n"
        "SELECT count(*) AS n FROM d_delta.meal"
    )
    path = folder / "scripts.pickle"
    path.write_bytes(pickle.dumps(scripts))
    script = ROOT / "tests/servers/spark"
    subprocess.run([script, "install"], check=True)
    subprocess.run([script, "run", ROOT / "tests/support/spark_reader.py", path], cwd=folder, check=True)
    return gateways, pickle.loads(path.read_bytes())


def aware(value):
    """PySpark gives local times."""
    if isinstance(value, dict):
        return {key: aware(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(aware, value))
    return value.astimezone(UTC) if isinstance(value, datetime) else value


@pytest.mark.parametrize("name", TABLES)
def test_spark_reads_every_value_rightly(spark, name):
    rows = spark[1][name]
    assert isinstance(rows, list), rows
    assert [exported.values(row) for row in aware(rows)] == exported.ROWS
    if name in ("partitioned", "delta"):
        assert {row["sender"] for row in rows} == {"acme"}


def test_a_filter_misses_no_row(spark):
    assert spark[1]["filtered"] == [{"id": 1}, {"id": 2}]


def test_landfall_reads_and_appends_to_what_spark_rewrote(spark):
    gateway = spark[0]["delta"]
    assert spark[1]["rewritten"] == [{"n": 5}]
    post(gateway, 7)
    records = {r["id"]: r for r in map(json.loads, gateway.run("cat", "meal").stdout.splitlines())}
    assert sorted(records) == [1, 2, 3, 4, 5, 7]
    assert (records[1]["at"], records[3]["n"]) == ("2026-03-01T08:15:00.500Z", 9007199254740993)
