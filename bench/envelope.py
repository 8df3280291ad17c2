"""What an envelope costs beside a bare array of the same records: the gateway's CPU time for batches of a
thousand, and its peak memory for one body of 200 MB."""

import http.client
import statistics
from contextlib import ExitStack, closing
from pathlib import Path

import harness

ADD = {"transform": {"add": {"batch": {"envelope": "/meta/batch"}}}}
CASES: dict[str, tuple[dict[str, object], bytes]] = {
    "bare array": ({}, b"%b"),
    "envelope": ({"records": "/data"}, b'{"data":%b,"meta":{"batch":"b-1"}}'),
    "adding a value that comes first": ({"records": "/data", **ADD}, b'{"meta":{"batch":"b-1"},"data":%b}'),
    "adding a value that comes last": ({"records": "/data", **ADD}, b'{"data":%b,"meta":{"batch":"b-1"}}'),
}


def array(thousands: int) -> bytes:
    return b"[%b]" % b",".join(harness.records(1000).splitlines() * thousands)


def make_gateway(folder: Path, table: dict[str, object]) -> Path:
    limits = {"body_bytes": "256MiB", "memory_bytes": "2GiB"}
    return harness.make_gateway(folder, {"limits": limits, "tables": {harness.TABLE: table}})


def post(server: harness.Server, body: bytes, times: int = 1) -> None:
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        for _ in range(times):
            connection.request("POST", f"/api/{harness.TABLE}", body, {"X-API-Key": harness.KEY})
            reply = connection.getresponse()
            text = reply.read()
            if reply.status != 200:
                raise RuntimeError(text)


def cpu_ms(server: harness.Server) -> float:
    """To the nanosecond, where cpu_seconds() counts ticks."""
    threads = Path(f"/proc/{server.process.pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e6


def cpu_per_batch(folder: Path, rounds: int) -> dict[str, float]:
    """The cases take turns, so that a change in the machine's speed falls on all alike."""
    costs: dict[str, list[float]] = {name: [] for name in CASES}
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(harness.serving(make_gateway(folder / name, table)))
            for name, (table, _) in CASES.items()
        }
        for _ in range(rounds):
            for name, server in servers.items():
                before = cpu_ms(server)
                post(server, CASES[name][1] % array(1), 5)
                costs[name].append((cpu_ms(server) - before) / 5)
    return {name: statistics.median(each) for name, each in costs.items()}


def main() -> None:
    quick = harness.arguments(__doc__).parse_args().quick
    with harness.scratch() as folder:
        costs = cpu_per_batch(folder, 3 if quick else 40)
    large = array(10 if quick else 200_000_000 // len(array(1)))
    for name, (table, form) in CASES.items():
        with harness.scratch() as folder, harness.serving(make_gateway(folder, table)) as server:
            post(server, form % large)
            print(
                f"{name}: {costs[name]:.2f} ms a batch ({costs[name] / costs['bare array'] - 1:+.1%}),",
                f"peak {server.memory_mb():.0f} MB for {len(large) / 1e6:.0f} MB",
            )


if __name__ == "__main__":
    main()
