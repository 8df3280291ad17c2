"""Memory while a 2 GB backlog builds up behind a sink that is down, survives a restart, and drains."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import harness

BATCH = 500
CONNECTIONS = 4


def size_of(folder: Path, pattern: str) -> int:
    total = 0
    for path in folder.glob(pattern):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def follow(server: harness.Server, progress: Callable[[], float], step: Callable[[], object]) -> str:
    """Repeats a step until the progress reaches 1. Gives the most memory seen in each quarter of the way."""
    peaks: dict[int, float] = {}
    over = threading.Event()

    def watch() -> None:
        while not over.wait(0.02):
            quarter = min(int(progress() * 4), 3)
            peaks[quarter] = max(peaks.get(quarter, 0), server.memory_mb("VmRSS"))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        while progress() < 1:
            step()
    finally:
        over.set()
        watcher.join()
    quarters = " ".join(f"{peaks[quarter]:.1f}" if quarter in peaks else "-" for quarter in range(4))
    return f"MB by quarter {quarters}, peak {server.memory_mb():.1f}"


def count_records(folder: Path) -> int:
    return sum(path.read_bytes().count(b"\n") for path in folder.glob("*.json"))


def main() -> None:
    quick = harness.arguments(__doc__).parse_args().quick
    target = 20_000_000 if quick else 2_000_000_000
    buffer = {"file_bytes": "2MiB"} if quick else True
    body = harness.records(BATCH)
    loads: list[harness.Load] = []

    with harness.scratch() as folder:
        harness.make_gateway(folder, {"sinks": {"landing": {"type": "local", "buffer": buffer}}})
        obstacle = folder / "landing"
        obstacle.touch()  # the sink is down while a file stands in its folder's place

        def backlog() -> int:
            return size_of(folder, "state/buffers/landing/*.log")

        with harness.serving(folder) as server:
            memory = follow(
                server,
                lambda: backlog() / target,
                lambda: loads.append(send(server, body)),
            )
        size = backlog()
        print(f"built {size / 1e6:.0f} MB in {sum(load.seconds for load in loads):.1f} s: {memory}")

        obstacle.unlink()
        start = time.monotonic()
        with harness.serving(folder) as server:
            memory = follow(server, lambda: 1 - backlog() / size, lambda: time.sleep(0.05))
        print(f"restarted and drained in {time.monotonic() - start:.1f} s: {memory}")

        acknowledged = BATCH * sum(load.requests for load in loads)
        landed = count_records(folder / "landing" / "incoming" / harness.TABLE)
        print(f"{acknowledged} records acknowledged, {landed} landed")
        # Each run of wrk ends with requests in flight, which may land without being counted.
        if not acknowledged <= landed <= acknowledged + BATCH * CONNECTIONS * len(loads):
            raise SystemExit("what landed is not what was acknowledged")


def send(server: harness.Server, body: bytes) -> harness.Load:
    load = harness.load(server, body, CONNECTIONS, seconds=1)
    if load.failures:
        raise SystemExit(f"{load.failures} requests were refused: is the disk full?")
    return load


if __name__ == "__main__":
    main()
