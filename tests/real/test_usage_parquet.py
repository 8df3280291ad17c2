"""Usage events as Parquet, read back with DuckDB and pyarrow."""

import json
import uuid

import duckdb
import pyarrow.parquet

from support.usage import event_line, stats, stored_events

DAY = "2026-03-14"


def parquet_files(gateway):
    return sorted((gateway.folder / "landing/usage/v1/parquet").glob("month=*/date=*/*.parquet"))


def spool(gateway, text, name=None):
    gateway.write(f"state/usage-spool/v1/{DAY}_{name or uuid.uuid4()}.json", text)


def test_events_land_typed_and_statistics_count_both_forms(gateway):
    assert gateway.acme.post("meal", {"id": 1}).status == 200
    gateway.stop()
    gateway.configure(usage={"format": "parquet"})
    gateway.start()
    sent = gateway.acme.post("meal", [{"id": 2}, {"id": 3}]).json["id"]
    assert gateway.acme.post("meal", {}).status == 422
    gateway.stop()

    assert len(stored_events(gateway.folder / "landing")) == 1
    events = duckdb.read_parquet([str(path) for path in parquet_files(gateway)], hive_partitioning=True)
    found = duckdb.sql(
        "SELECT id = $1, outcome, records, typeof(records), _rescued, date = (time AT TIME ZONE 'UTC')::DATE"
        " FROM events ORDER BY records",
        params=[sent],
    )
    assert found.fetchall() == [
        (False, "invalid", 0, "BIGINT", None, True),
        (True, "ok", 2, "BIGINT", None, True),
    ]
    assert len(events) == 2
    for arguments in (), ("rebuild",):
        (month,) = stats(gateway, *arguments)
        assert (month["uploads"], month["records"], month["rejected"]) == (2, 3, 1)


def test_a_file_that_is_sent_again_in_the_other_form_counts_once(new_gateway):
    gateway = new_gateway()
    name, line = uuid.uuid4(), event_line(DAY, records=5)
    for form in "jsonl", "parquet":
        gateway.configure(usage={"format": form})
        spool(gateway, line, name)
        assert [month["records"] for month in stats(gateway)] == [5]
    (path,) = parquet_files(gateway)
    assert pyarrow.parquet.ParquetFile(path).read()["id"].to_pylist() == [json.loads(line)["id"]]


def test_damage_holds_up_no_other_events(new_gateway):
    gateway = new_gateway(usage={"format": "parquet"})
    gateway.write(f"landing/usage/v1/parquet/month=2026-03/date={DAY}/cut.parquet", b"PAR1")
    spool(gateway, event_line(DAY) + "{\n" + event_line(DAY))
    spool(gateway, event_line(DAY))
    spool(gateway, "")
    done = gateway.run("stats", "--json")
    assert json.loads(done.stdout)["months"][0]["uploads"] == 3
    assert "cut.parquet" in done.stderr
