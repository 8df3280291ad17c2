"""Converts the workload's JSON Lines to Parquet with DuckDB, and prints the CPU seconds of that alone."""

import sys
import time

import duckdb

COLUMNS = {
    "event_id": "VARCHAR",
    "user_id": "VARCHAR",
    "recorded_at": "TIMESTAMPTZ",
    "device": "STRUCT(serial VARCHAR, model VARCHAR, firmware VARCHAR, battery_pct BIGINT)",
    "doses": "STRUCT(taken_at TIMESTAMPTZ, units DOUBLE, kind VARCHAR, confirmed BOOLEAN)[]",
    "tags": "VARCHAR[]",
    "note": "VARCHAR",
}

with duckdb.connect(config={"threads": 1}) as db:
    start = time.process_time()
    rows = db.read_json(sys.argv[1], columns=COLUMNS, format="newline_delimited")
    rows.write_parquet(sys.argv[2], compression="zstd")
    print(time.process_time() - start)
