"""Steady traffic through reloads, key rotations and sink outages. Fails if a record is lost or doubled, a
valid request is refused, a disturbance has no effect, the server does not stop cleanly, or its memory or
descriptors keep growing."""

import http.client
import itertools
import json
import signal
import statistics
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import harness

SENDERS = 8
PAUSE_S = 0.02
GRACE_S = 30
PATIENCE_S = 60
SINKS = {
    "landing": {"type": "local"},
    "direct": {"type": "local", "path": "mount/direct"},
    "buffered": {"type": "local", "path": "mount/buffered", "buffer": {"flush_seconds": 2}},
}
TABLES = ("direct", "buffered")


@dataclass
class Soak:
    folder: Path
    server: harness.Server
    key: str
    until: float
    acknowledged: dict[str, list[int]] = field(default_factory=lambda: {table: [] for table in TABLES})
    statuses: list[int] = field(default_factory=list)
    retired: list[tuple[float, str]] = field(default_factory=list)  # when each key's grace ends

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.server.port, timeout=PATIENCE_S)

    def read_schema(self, key: str) -> tuple[int, bytes]:
        with closing(self.connect()) as connection:
            connection.request("GET", "/api/direct/schema", headers={"X-API-Key": key})
            reply = connection.getresponse()
            return reply.status, reply.read()

    def post(self, connection: http.client.HTTPConnection, table: str, body: bytes, name: str) -> int:
        connection.request("POST", f"/api/{table}", body, {"X-API-Key": self.key, "Idempotency-Key": name})
        reply = connection.getresponse()
        reply.read()
        self.statuses.append(reply.status)
        time.sleep(PAUSE_S)
        return reply.status

    def send(self, sender: int) -> None:
        table = TABLES[sender % len(TABLES)]
        for number in itertools.count(sender, SENDERS):
            if time.monotonic() > self.until:
                return
            if number // SENDERS % 100 == 0:
                connection = self.connect()
                status = self.post(connection, table, b'{"n": "not a number"}', f"bad-{number}")
                require(status == 422, f"an invalid record got {status}")
            status, give_up = 503, time.monotonic() + PATIENCE_S
            while status == 503 and time.monotonic() < give_up:
                status = self.post(connection, table, json.dumps({"n": number}).encode(), str(number))
            require(status in (200, 202), f"a valid request got {status}")
            self.acknowledged[table].append(number)

    def disturb(self, turn: int) -> None:
        """About ten seconds of trouble."""
        write_schemas(self.folder, str(turn))
        new_key = command(self.folder, "key", "rotate", "acme", "--grace", f"{GRACE_S}s")
        self.retired.append((time.monotonic() + GRACE_S, self.key))
        self.server.process.send_signal(signal.SIGHUP)
        time.sleep(3)
        self.key = new_key
        require(json.loads(self.read_schema(new_key)[1])["title"] == str(turn), "a schema was not reloaded")

        before = len(self.statuses)
        mount(self.folder, "/dev/null")
        time.sleep(2)
        mount(self.folder, "disk")
        require(503 in self.statuses[before:] or time.monotonic() > self.until, "an outage refused nothing")
        time.sleep(5)

        if self.retired[0][0] + 1 < time.monotonic():
            require(self.read_schema(self.retired.pop(0)[1])[0] == 401, "a key outlived its grace")


def require(condition: bool, complaint: str) -> None:
    if not condition:
        raise SystemExit(complaint)


def command(folder: Path, *arguments: str) -> str:
    return subprocess.run(
        [harness.BINARY, *arguments], cwd=folder, check=True, capture_output=True, text=True
    ).stdout.strip()


def write_schemas(folder: Path, title: str) -> None:
    for table in TABLES:
        (folder / "schemas" / ".new").write_text(
            json.dumps({"title": title, "properties": {"n": {"type": "integer"}}})
        )
        (folder / "schemas" / ".new").replace(folder / "schemas" / f"{table}.json")


def mount(folder: Path, target: str) -> None:
    (folder / "next").symlink_to(target)
    (folder / "next").replace(folder / "mount")


def check_landed(soak: Soak) -> None:
    for table, numbers in soak.acknowledged.items():
        files = (soak.folder / "disk" / table / "incoming" / table).iterdir()
        landed = Counter(json.loads(line)["n"] for path in files for line in path.read_bytes().splitlines())
        print(f"{table}: {len(numbers):,} acknowledged, {landed.total():,} landed")
        require(landed == Counter(numbers), f"{table}: records were lost or doubled")


def check_flat(name: str, samples: list[float], allowance: float) -> None:
    quarter = max(len(samples) // 4, 1)
    early, late = statistics.median(samples[quarter : 2 * quarter]), statistics.median(samples[-quarter:])
    print(f"{name}: {early:.1f} in the second quarter, {late:.1f} in the last")
    require(late <= early + allowance, f"{name} kept growing")


def main() -> None:
    quick = harness.arguments(__doc__).parse_args().quick
    with harness.scratch() as folder:
        harness.make_gateway(
            folder, {"sinks": SINKS, "tables": {table: {"sinks": [table]} for table in TABLES}}
        )
        (folder / "disk").mkdir()
        mount(folder, "disk")
        write_schemas(folder, "first")
        key = command(folder, "key", "add", "acme", "--grant", "*")
        memory: list[float] = []
        descriptors: list[float] = []
        with harness.serving(folder) as server, ThreadPoolExecutor(SENDERS) as pool:
            soak = Soak(folder, server, key, time.monotonic() + (35 if quick else 20 * 60))
            senders = [pool.submit(soak.send, sender) for sender in range(SENDERS)]
            try:
                while time.monotonic() < soak.until and not any(sender.done() for sender in senders):
                    memory.append(server.memory_mb("VmRSS"))
                    descriptors.append(len(list(Path(f"/proc/{server.process.pid}/fd").iterdir())))
                    soak.disturb(len(memory))
            finally:
                soak.until = 0  # so that a failure ends the senders too
            for sender in senders:
                sender.result()
            command(folder, "drain")
        if server.process.returncode:
            raise SystemExit(
                "".join(line for line in (folder / "server.log").open() if not line.startswith("{"))
            )
        print(f"{len(memory)} reloads, rotations and outages; replies: {dict(Counter(soak.statuses))}")
        check_landed(soak)
        if not quick:
            check_flat("MB of memory", memory, 3)
            check_flat("descriptors", descriptors, 8)


if __name__ == "__main__":
    main()
