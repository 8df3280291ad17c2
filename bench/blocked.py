"""What a list of a million blocked subjects costs ingest, against the same table with no `subject`.

Runs alternate, and the best of each kind counts."""

import subprocess
import time
from pathlib import Path

import harness

BUFFERED = {"sinks": {"landing": {"type": "local", "buffer": True}}}
LINES = {"X-API-Key": harness.KEY, "Content-Type": "application/x-ndjson"}


def measure(folder: Path, body: bytes, seconds: int) -> tuple[float, float, float]:
    """Records a second, microseconds of CPU time for each, and megabytes."""
    with harness.serving(folder) as server:
        harness.load(server, harness.records(1), 1, 1, LINES)
        before = server.cpu_seconds()
        load = harness.load(server, body, 32 if len(body) < 4096 else 4, seconds, LINES)
        used, memory = server.cpu_seconds() - before, server.memory_mb("VmRSS")
    assert not load.failures
    subprocess.run(["rm", "-rf", folder / "landing", folder / "state" / "buffers"], check=True)
    records = load.requests * body.count(b"\n")
    return records / load.seconds, used / records * 1e6, memory


def main() -> None:
    quick = harness.arguments(__doc__).parse_args().quick
    subjects, rounds, seconds = (1000, 1, 1) if quick else (1_000_000, 3, 2)
    with harness.scratch() as scratch:
        plain = harness.make_gateway(scratch / "plain", BUFFERED)
        listed = harness.make_gateway(
            scratch / "listed", BUFFERED | {"tables": {harness.TABLE: {"subject": "/user_id"}}}
        )
        (scratch / "subjects").write_text("".join(f"gone-{n}\n" for n in range(subjects)))
        start = time.monotonic()
        harness.run_measured(
            [harness.BINARY, "erase", "--from-file", scratch / "subjects", "--block", "--yes"], listed
        )
        print(f"blocking {subjects:,} subjects took {time.monotonic() - start:.1f} s")
        for size in (1, 10 if quick else 5000):
            body = harness.records(size)
            runs = [(measure(plain, body, seconds), measure(listed, body, seconds)) for _ in range(rounds)]
            for name, kind in zip(("no subject", "blocked"), zip(*runs, strict=True), strict=True):
                rates, costs, memory = zip(*kind, strict=True)
                print(
                    f"{size:>5} a request, {name:<10}: {max(rates):>9,.0f} records a second, "
                    f"{min(costs):.2f} µs of CPU each, {min(memory):.0f} MB"
                )


if __name__ == "__main__":
    main()
