"""CSV beside FastAPI with csv and Pydantic, and the memory of a large CSV beside an array.

The targets are three times the rate, and no more memory."""

import csv
import http.client
import io
import json
import os
import statistics
import sys
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import harness

ROWS = 1000
SCHEMA: dict[str, Any] = {
    "type": "object",
    "additionalProperties": False,
    "required": ["event_id", "user_id", "serial", "battery_pct", "taken_at", "units", "kind", "confirmed"],
    "properties": {
        "event_id": {"type": "string", "format": "uuid"},
        "user_id": {"type": "string", "pattern": "^u-[0-9]{6}$"},
        "serial": {"type": "string", "minLength": 4, "maxLength": 32},
        "battery_pct": {"type": "integer", "minimum": 0, "maximum": 100},
        "taken_at": {"type": "string", "format": "date-time"},
        "units": {"type": "number", "exclusiveMinimum": 0, "maximum": 100},
        "kind": {"enum": ["bolus", "basal", "prime"]},
        "confirmed": {"type": "boolean"},
        "note": {"type": "string", "maxLength": 500},
    },
}


def doses() -> list[dict[str, object]]:
    """The workload with a row for each dose."""
    logs = [json.loads(line) for line in harness.records(ROWS).splitlines()]
    rows = [log | log["device"] | dose for log in logs for dose in log["doses"]][:ROWS]
    return [
        {name: row[name] for name in SCHEMA["properties"] if row.get(name) not in (None, "")} for row in rows
    ]


def as_csv(rows: list[dict[str, object]], copies: int = 1) -> bytes:
    file = io.StringIO()
    writer = csv.DictWriter(file, list(SCHEMA["properties"]))
    writer.writeheader()
    writer.writerows(rows)
    header, _, body = file.getvalue().encode().partition(b"\n")
    return header + b"\n" + body * copies


def landfall(folder: Path, **settings: object) -> AbstractContextManager[harness.Server]:
    harness.make_gateway(folder, settings)
    (folder / "schemas" / f"{harness.TABLE}.json").write_text(json.dumps(SCHEMA))
    return harness.serving(folder)


def fastapi(folder: Path, workers: int) -> AbstractContextManager[harness.Server]:
    port = harness.free_port()
    command = [sys.executable, "-m", "uvicorn", "fastapi_csv_peer:app", "--no-access-log"]
    command += ["--app-dir", str(harness.BENCH / "peers"), "--port", str(port), "--workers", str(workers)]
    folder.mkdir()
    return harness.running(command, folder, port, {"KEY": harness.KEY})


def rate(server: harness.Server, body: bytes, seconds: int) -> float:
    harness.settle(server)
    load = harness.load(server, body, 8, seconds, {"X-API-Key": harness.KEY, "Content-Type": "text/csv"})
    if load.failures:
        raise SystemExit(f"{load.failures} requests failed")
    return load.per_second * ROWS


def race(body: bytes, rounds: int, seconds: int) -> None:
    cores = len(os.sched_getaffinity(0))
    with harness.scratch() as folder, landfall(folder / "a") as ours, fastapi(folder / "b", cores) as theirs:
        taken = [[rate(server, body, seconds) for server in (ours, theirs)] for _ in range(rounds)]
    medians = []
    for name, rates in zip(
        ("Landfall", f"FastAPI, {cores} processes"), zip(*taken, strict=True), strict=True
    ):
        medians.append(statistics.median(rates))
        print(f"{name}: {medians[-1]:,.0f} rows/s ({min(rates):,.0f} to {max(rates):,.0f})")
    print(f"ratio: {medians[0] / medians[1]:.1f}")


def post_once(name: str, body: bytes, content_type: str, status: int = 200, **headers: str) -> None:
    limits = {"body_bytes": "512MiB", "memory_bytes": "2GiB"} if status == 200 else {}
    with harness.scratch() as folder, landfall(folder, limits=limits) as server:
        connection = http.client.HTTPConnection("127.0.0.1", server.port)
        headers |= {"X-API-Key": harness.KEY, "Content-Type": content_type}
        start = time.monotonic()
        connection.request("POST", f"/api/{harness.TABLE}", body, headers)
        reply = connection.getresponse()
        if reply.status != status:
            raise SystemExit(f"{name}: {reply.read()!r}")
        seconds = time.monotonic() - start
        print(
            f"{name}, {len(body) / 1e6:.1f} MB: {status} in {seconds:.3f} s, peak {server.memory_mb():.0f} MB"
        )


def zstd_bomb(blocks: int) -> bytes:
    """One frame, in which each block of four bytes stands for 128 KiB of spaces."""
    return bytes.fromhex("28b52ffd0058") + bytes.fromhex("02001020") * blocks + bytes.fromhex("03001020")


def main() -> None:
    rounds, seconds, megabytes = (1, 1, 2) if harness.arguments(__doc__).parse_args().quick else (3, 3, 200)
    rows = doses()
    race(as_csv(rows), rounds, seconds)
    copies = megabytes * 10**6 // len(as_csv(rows))
    post_once("CSV", as_csv(rows, copies), "text/csv")
    items = json.dumps(rows, separators=(",", ":"), ensure_ascii=False).encode()[1:-1]
    post_once("the same as an array", b"[" + b",".join([items] * copies) + b"]", "application/json")
    post_once("a million columns", b"kind" + b",c" * 10**6 + b"\n", "text/csv", 400)
    post_once("32 GiB as zstd", zstd_bomb(1 << 18), "text/csv", 413, **{"Content-Encoding": "zstd"})


if __name__ == "__main__":
    main()
