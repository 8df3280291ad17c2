"""Pulls from PostgreSQL beside a plain Python script, and again with ten times the rows for memory."""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from harness import (
    BENCH,
    BINARY,
    ROOT,
    arguments,
    free_port,
    make_gateway,
    run_measured,
    running,
    scratch,
    wait_for,
)

DAYS = 4
COLUMNS = {
    "id": {"type": "integer"},
    "at": {"type": "string", "format": "date-time"},
    "customer": {"type": "string", "pattern": "^C[0-9]+$"},
    "status": {"enum": ["open", "paid", "sent"]},
    "quantity": {"type": "integer", "minimum": 1, "maximum": 100},
    "amount": {"type": "number", "minimum": 0},
    "gift": {"type": "boolean"},
    "note": {"type": ["string", "null"], "maxLength": 200},
}


def url_of(port: int) -> str:
    return f"postgresql://landfall:landfall-test@127.0.0.1:{port}/postgres"


def takes_logins(port: int) -> bool:
    try:
        psycopg.connect(url_of(port)).close()
    except psycopg.OperationalError:
        return False
    return True


@contextmanager
def postgres() -> Iterator[int]:
    script, port = ROOT / "tests" / "servers" / "postgres", free_port()
    subprocess.run([script, "install"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        with running([script, "run", folder, str(port)], Path(folder), port):
            wait_for(lambda: takes_logins(port), "PostgreSQL")
            yield port


def add_table(port: int, table: str, rows: int) -> None:
    with psycopg.connect(url_of(port), autocommit=True) as connection:
        connection.execute(f"""
            CREATE UNLOGGED TABLE {table} AS SELECT n::bigint AS id,
                timestamptz '2026-01-01Z' + n::float8 / {rows} * interval '{DAYS} days' AS at,
                'C' || n % 9973 AS customer, (ARRAY['open', 'paid', 'sent'])[n % 3 + 1] AS status,
                n % 100 + 1 AS quantity, (n % 100000 / 100.0)::numeric(12, 2) AS amount, n % 7 = 0 AS gift,
                CASE WHEN n % 4 > 0 THEN 'Livré à côté, ' || md5(n::text) END AS note
            FROM generate_series(0, {rows} - 1) AS n""")
        connection.execute(f"CREATE INDEX ON {table} (at)")
        connection.execute(f"VACUUM ANALYZE {table}")


def measure(command: list[str | Path], folder: Path, rows: int) -> tuple[float, float]:
    """Rows a second and peak MB, once every row is seen to have landed."""
    seconds, megabytes = run_measured(command, folder)
    landed = sum(path.read_bytes().count(b"\n") for path in (folder / "landing/incoming/orders").iterdir())
    if landed != rows:
        raise RuntimeError(f"{landed} rows landed, not {rows}")
    shutil.rmtree(folder / "landing")
    return rows / seconds, megabytes


def run_landfall(port: int, table: str, rows: int, parallel: int) -> tuple[float, float]:
    login = f"Server=127.0.0.1;Port={port};Database=postgres;Uid=landfall;Pwd=landfall-test"
    source = {"type": "odbc", "connection": f"Driver=PostgreSQL Unicode;{login};CommLog=0"}
    query = f"SELECT * FROM {table} WHERE at BETWEEN $START AND $END"
    job = dict(
        table="orders", source="pg", query=query, time_column="at", start="2026-01-01", parallel=parallel
    )
    with scratch() as folder:
        make_gateway(folder, {"sources": {"pg": source}, "pulls": {"orders": job}})
        schema = {"type": "object", "properties": COLUMNS, "required": list(COLUMNS)}
        (folder / "schemas" / "orders.json").write_text(json.dumps(schema))
        return measure([BINARY, "pull", "run", "orders", "--to", f"2026-01-{DAYS + 1:02}"], folder, rows)


def run_peer(port: int, table: str, rows: int) -> tuple[float, float]:
    with scratch() as folder:
        options = [url_of(port), table, str(DAYS), "landing/incoming/orders"]
        return measure([sys.executable, BENCH / "pull_peer.py", *options], folder, rows)


def report(name: str, runs: list[tuple[float, float]], peer_rate: float) -> None:
    rates, peak = [rate for rate, _ in runs], max(megabytes for _, megabytes in runs)
    rate = statistics.median(rates)
    spread = f"({min(rates):,.0f} to {max(rates):,.0f})"
    print(f"{name:36}{rate:>10,.0f} rows/s {spread:24}{rate / peer_rate:5.1f} x the script {peak:6.0f} MB")


def main() -> None:
    rows, rounds = (20_000, 1) if arguments(__doc__).parse_args().quick else (300_000, 3)
    with postgres() as port:
        add_table(port, "usual", rows)
        add_table(port, "tenfold", rows * 10)
        results = [
            (
                run_peer(port, "usual", rows),
                run_landfall(port, "usual", rows, 1),
                run_landfall(port, "usual", rows, 4),
            )
            for _ in range(rounds)
        ]
        peer_rate = statistics.median(peer[0] for peer, _, _ in results)
        print(f"{rows:,} rows in {DAYS} buckets; the median of {rounds}")
        for place, name in enumerate(["Python script", "Landfall, parallel 1", "Landfall, parallel 4"]):
            report(name, [each[place] for each in results], peer_rate)
        report(
            "Landfall, parallel 4, 10 x the rows", [run_landfall(port, "tenfold", rows * 10, 4)], peer_rate
        )


if __name__ == "__main__":
    main()
