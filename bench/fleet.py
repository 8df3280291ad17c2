"""What a fleet costs: buffered single records with and without keys, on SQLite and on PostgreSQL.

The database syncs its commits, and shares the machine with the gateway and wrk."""

import os
import signal
import statistics
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import harness

CONNECTIONS = 256
POSTGRES = harness.ROOT / "tests" / "servers" / "postgres"

# Rows as a buffered request leaves them.
REMEMBER = """
    TRUNCATE {schema}.keys;
    INSERT INTO {schema}.keys (key, body, id, time_ms, answer, held_by, kept_ms)
    SELECT sha256(int8send(n)), sha256(int8send(-n)), gen_random_uuid(), now_ms, repeat('a', 100),
           'landing@' || gen_random_uuid(), now_ms
    FROM generate_series(1, {count}) n, (SELECT (extract(epoch FROM now()) * 1000)::bigint now_ms) clock;
    ANALYZE {schema}.keys"""


class Database:
    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, harness.free_port()
        self.url = f"postgresql://landfall:landfall-test@127.0.0.1:{self.port}/postgres"
        self.running = ExitStack()

    def start(self) -> None:
        command: list[str | Path] = [POSTGRES, "run", self.folder, str(self.port)]
        self.server = self.running.enter_context(
            harness.running(command, self.folder, self.port, {"POSTGRES_FSYNC": "on"})
        )
        ready = ["pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        harness.wait_for(lambda: subprocess.call(ready) == 0, "PostgreSQL")

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        with self.running:
            self.server.process.send_signal(how)

    def run(self, sql: str) -> None:
        subprocess.run(["psql", "-Xq", self.url, "-c", sql, "-c", "CHECKPOINT"], check=True)


@contextmanager
def postgres() -> Iterator[Database]:
    subprocess.run([POSTGRES, "install"], check=True)
    # On a disk, and where the server's own user can reach it.
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="landfall-bench-") as name:
        Path(name).chmod(0o755)
        database = Database(Path(name))
        with database.running:
            database.start()
            try:
                yield database
            finally:
                database.stop()


@dataclass
class Case:
    name: str
    schema: str | None = None
    is_keyed: bool = False
    remembered: int = 0
    rates: list[float] = field(default_factory=list)
    database_us: list[float] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)


def measure(case: Case, database: Database, seconds: int) -> None:
    settings: dict[str, object] = {"sinks": {"landing": {"type": "local", "path": "landing", "buffer": True}}}
    if case.schema:
        settings["fleet"] = {"postgres": database.url, "schema": case.schema}
    headers = {"X-API-Key": harness.KEY} | ({"Idempotency-Key": uuid.uuid4().hex} if case.is_keyed else {})
    with harness.scratch() as folder, harness.serving(harness.make_gateway(folder, settings)) as server:
        harness.settle(server)
        # A small table is put back for each trial, which would otherwise outgrow it.
        if case.remembered and (case.remembered < 100_000 or not case.rates):
            database.run(REMEMBER.format(schema=case.schema, count=case.remembered))
        os.sync()
        before = database.server.cpu_seconds()
        load = harness.load(server, harness.records(1), CONNECTIONS, seconds, headers)
        if load.failures:
            raise RuntimeError(f"{case.name}: {load.failures} requests failed")
        case.rates.append(load.per_second)
        case.database_us.append((database.server.cpu_seconds() - before) / load.requests * 1e6)


def main() -> None:
    quick = harness.arguments(__doc__).parse_args().quick
    trials, seconds, many_keys = (1, 1, 100_000) if quick else (3, 3, 1_000_000)
    cases = alone, fleet, keyed_alone, few, many = (
        Case("no key, SQLite"),
        Case("no key, fleet", "unkeyed"),
        Case("keyed, SQLite", None, True),
        Case("keyed, fleet, 10,000 remembered", "few", True, 10_000),
        Case(f"keyed, fleet, {many_keys:,} remembered", "many", True, many_keys),
    )
    with postgres() as database:
        for _ in range(trials):
            for case in cases:
                measure(case, database, seconds)
    for case in cases:
        print(
            f"{case.name:36}{case.rate:9,.0f} requests/s  ({min(case.rates):,.0f} to {max(case.rates):,.0f})"
        )
    print(f"no key, a fleet against SQLite: {fleet.rate / alone.rate:.0%}")
    print(f"keyed against no key, on SQLite: {keyed_alone.rate / alone.rate:.0%}")
    print(f"keyed against no key, in a fleet: {few.rate / fleet.rate:.0%}")
    print(f"{many_keys:,} keys against 10,000: {many.rate / few.rate:.0%}")
    for case in (few, many):
        cost = statistics.median(case.database_us)
        print(f"a claim among {case.remembered:,} keys: {cost:.0f} us of database CPU")


if __name__ == "__main__":
    main()
