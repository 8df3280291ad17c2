"""Typed tables: POST to Delta rows beside FastAPI, conversion beside DuckDB, and the cost of a commit."""

import http.client
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import pyarrow.dataset
from deltalake import DeltaTable

import harness

PEERS = harness.BENCH / "peers"
TABLE = Path("landing/incoming") / harness.TABLE
BATCH = 1000
CONNECTIONS = 16
WINDOW = 100  # commits, and so one checkpoint and one compaction
MAX_CLIMB_SECONDS = 55


def landfall(folder: Path, **buffer: int) -> AbstractContextManager[harness.Server]:
    sink = {"type": "local", "format": "delta", "buffer": buffer or True}
    return harness.serving(harness.make_gateway(folder, {"sinks": {"landing": sink}}))


def fastapi(folder: Path, workers: int) -> AbstractContextManager[harness.Server]:
    folder.mkdir()
    port = harness.free_port()
    command = [sys.executable, "-m", "uvicorn", "fastapi_delta_peer:app", "--app-dir", str(PEERS)]
    command += ["--no-access-log", "--port", str(port), "--workers", str(workers)]
    return harness.running(command, folder, port, {"KEY": harness.KEY})


def commit_path(folder: Path, version: int) -> Path:
    return folder / TABLE / "_delta_log" / f"{version:020}.json"


def count_rows(folder: Path) -> int:
    return (
        int(DeltaTable(folder / TABLE).to_pyarrow_dataset().count_rows())
        if commit_path(folder, 0).exists()
        else 0
    )


def committed_rate(
    title: str, folder: Path, start: AbstractContextManager[harness.Server], seconds: int
) -> float:
    """Rows that deltalake finds, over the time from the first POST to the last commit."""
    body = harness.records(BATCH)
    with start as server:
        harness.settle(server)
        began = time.time()
        load = harness.load(server, body, CONNECTIONS, seconds)
        if (folder / "landfall.json").exists():
            subprocess.run([harness.BINARY, "drain"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        peak = server.memory_mb()
    rows = count_rows(folder)
    # wrk ends with requests in flight, which may land without being counted.
    if load.failures or not 0 <= rows - load.requests * BATCH <= CONNECTIONS * BATCH:
        raise SystemExit(f"{title}: {rows} rows from {load}")
    rate = rows / (commit_path(folder, DeltaTable(folder / TABLE).version()).stat().st_mtime - began)
    print(f"  {title}: {rate:,.0f} records a second, peak {peak:.0f} MB")
    shutil.rmtree(folder)
    return rate


def post_to_rows(folder: Path, seconds: int) -> None:
    print("From POST to committed Delta rows, in batches of 1,000")
    ours = committed_rate("Landfall", folder, landfall(folder), seconds)
    theirs = max(
        committed_rate(f"FastAPI, {n} process(es)", folder, fastapi(folder, n), seconds) for n in (1, 2)
    )
    print(
        f"  Landfall's ratio: {ours / theirs:.1f}" if theirs else "  FastAPI committed nothing in that time"
    )


def measured(command: Sequence[str | Path], folder: Path) -> tuple[float, float, str]:
    """CPU seconds, peak MB and the output."""
    report = folder / "time.txt"
    timed: list[str | Path] = ["/usr/bin/time", "-f", "%U %S %M", "-o", report, *command]
    output = subprocess.check_output(timed, cwd=folder, text=True)
    user, system, kilobytes = map(float, report.read_text().split())
    return user + system, kilobytes * 1024 / 1e6, output


def conversion(folder: Path, records: int, rounds: int) -> None:
    print(f"Converting {records:,} records to Parquet with zstd, on one thread; the median of {rounds}")
    sinks = {"landing": {"type": "local"}, "lake": {"type": "local", "path": "out", "format": "parquet"}}
    source, out = harness.make_gateway(folder, {"sinks": sinks}) / TABLE / "history.json", folder / "out"
    source.parent.mkdir(parents=True)
    source.write_bytes(harness.records(records))
    commands: dict[str, list[str | Path]] = {
        "Landfall": [harness.BINARY, "convert", harness.TABLE, "--from", "landing", "--to", "lake"],
        "DuckDB": [sys.executable, PEERS / "duckdb_peer.py", source, out / "all.parquet"],
    }
    samples: dict[str, list[tuple[float, float, int]]] = {name: [] for name in commands}
    for name in [*commands] * rounds:
        out.mkdir()
        cpu, peak, output = measured(commands[name], folder)
        files = list(out.rglob("*.parquet"))
        if pyarrow.dataset.dataset(files).count_rows() != records:
            raise SystemExit(f"{name} did not convert every record")
        # DuckDB is not charged for starting Python.
        samples[name].append(
            (float(output) if name == "DuckDB" else cpu, peak, sum(f.stat().st_size for f in files))
        )
        shutil.rmtree(out)
    ours, theirs = (
        [statistics.median(figure) for figure in zip(*each, strict=True)] for each in samples.values()
    )
    for name, (cpu, peak, size) in zip(commands, (ours, theirs), strict=True):
        print(f"  {name}: {cpu:.2f} s of CPU, peak {peak:.0f} MB, {size / 1e6:.2f} MB of files")
    print(f"  Landfall's ratio: {ours[0] / theirs[0]:.2f} in CPU, {ours[2] / theirs[2]:.2f} in size")


def post_one(connection: http.client.HTTPConnection) -> None:
    connection.request("POST", f"/api/{harness.TABLE}", harness.records(1), {"X-API-Key": harness.KEY})
    reply = connection.getresponse()
    if (body := reply.read()) and reply.status != 202:
        raise SystemExit(body.decode())


def freshness(folder: Path, rounds: int) -> None:
    waits: list[float] = []
    with landfall(folder, flush_seconds=1) as server:
        connection = http.client.HTTPConnection("127.0.0.1", server.port)
        while len(waits) < rounds:
            start = time.monotonic()
            post_one(connection)
            harness.wait_for(lambda: count_rows(folder) > len(waits), "the row")
            waits.append(time.monotonic() - start)
    print(f"With flush_seconds 1, deltalake sees a record after {min(waits):.2f} to {max(waits):.2f} s")


def commit_cost(folder: Path, last_version: int) -> None:
    print(f"From a POST to its own commit, over {WINDOW} commits; the CPU includes upkeep")
    version = -1
    with landfall(folder, file_bytes=1) as server:
        connection = http.client.HTTPConnection("127.0.0.1", server.port)

        def commit() -> float:
            nonlocal version
            while commit_path(folder, version + 1).exists():
                version += 1
            start = time.monotonic()
            post_one(connection)
            while not commit_path(folder, version + 1).exists():
                if time.monotonic() - start > 60:
                    raise TimeoutError("gave up waiting for a commit")
                time.sleep(0.0002)
            return time.monotonic() - start

        deadline = time.monotonic() + MAX_CLIMB_SECONDS
        for goal in 100, last_version:
            while version < goal and time.monotonic() < deadline:
                commit()
            first, cpu = version, server.cpu_seconds()
            median = statistics.median(commit() for _ in range(WINDOW))
            cpu = (server.cpu_seconds() - cpu) / WINDOW
            short = f" (there was no time to reach {goal:,})" if first < goal else ""
            print(f"  at version {first:,}{short}: median {median * 1e3:.1f} ms, {cpu * 1e3:.1f} ms of CPU")


def main() -> None:
    quick = harness.arguments(__doc__).parse_args().quick
    with harness.scratch() as folder:
        post_to_rows(folder / "rows", 2 if quick else 5)
        conversion(folder / "convert", 5_000 if quick else 200_000, 1 if quick else 3)
        freshness(folder / "fresh", 1 if quick else 4)
        commit_cost(folder / "commits", 250 if quick else 10_000)


if __name__ == "__main__":
    main()
