"""An hour of keyed requests and signed webhooks to three replicas on PostgreSQL, through kills, pauses,
outages, reloads, key rotations and erasures.

Fails if a record is lost or doubled, an erased person is found, a valid request is refused, a disturbance has
no effect, or a replica does not stop cleanly. The first replica is never killed, and its memory and
descriptors must stay flat. A run that fails leaves its files in build/soak."""

import base64
import hmac
import http.client
import itertools
import json
import random
import shutil
import signal
import statistics
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.parquet
from deltalake import DeltaTable

import fleet
import harness

FOLDER = harness.ROOT / "build" / "soak"
SENDERS = 8
PAUSE_S = 0.4
TIMEOUT_S = 4  # under the lease, so that a retry can meet a first try which is still alive
LEASE_S = 8
GRACE_S = 40
PATIENCE_S = 300
SECRET = b"a-secret-that-only-the-soak-uses"
SINKS = {
    "landing": {"type": "local", "path": "../rejects"},
    "direct": {"type": "local", "path": "../mount/direct"},
    "buffered": {"type": "local", "path": "../mount/buffered", "buffer": {"flush_seconds": 2}},
    "delta": {"type": "local", "path": "../mount/delta", "format": "delta", "buffer": {"flush_seconds": 3}},
}
SINK_OF = {"direct": "direct", "buffered": "buffered", "lake": "delta", "hooked": "delta"}
NO_REPLY = 0


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise SystemExit(complaint)


def say(text: str) -> None:
    print(time.strftime("%T"), text, flush=True)


def command(folder: Path, *arguments: str) -> str:
    done = subprocess.run([harness.BINARY, *arguments], cwd=folder, capture_output=True, text=True)
    require(done.returncode == 0, f"landfall {' '.join(arguments)}: {done.stderr}")
    return done.stdout.strip()


class Replica:
    def __init__(self, name: str, database: fleet.Database) -> None:
        self.folder, self.port = FOLDER / name, harness.free_port()
        self.running = ExitStack()
        self.asked = threading.Event()
        self.folder.mkdir()
        for shared in ("schemas", "policies"):
            (self.folder / shared).symlink_to(FOLDER / shared)
        settings = {
            "listen": f"127.0.0.1:{self.port}",
            "fleet": {"postgres": database.url, "lease": LEASE_S},
            "sinks": SINKS,
            "tables": {table: {"sinks": [sink], "subject": "/person"} for table, sink in SINK_OF.items()},
        }
        (self.folder / "landfall.json").write_text(json.dumps(settings))

    def start(self) -> None:
        self.server = self.running.enter_context(
            harness.running([harness.BINARY, "serve"], self.folder, self.port)
        )

    def stop(self, how: signal.Signals) -> None:
        with self.running:
            self.server.process.send_signal(how)
            code = self.server.process.wait(PATIENCE_S)
        require(code == (-how if how == signal.SIGKILL else 0), f"{self.folder.name} ended with {code}")

    def request(self, path: str, headers: dict[str, str], body: str | None = None) -> tuple[int, Any]:
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_S)) as connection:
                connection.request("POST" if body else "GET", path, body, headers)
                self.asked.set()
                reply = connection.getresponse()
                return reply.status, json.loads(reply.read())
        except (OSError, http.client.HTTPException):
            return NO_REPLY, None

    def ask(self, path: str, key: str = harness.KEY, body: str | None = None) -> tuple[int, Any]:
        """Tries until there is a verdict."""
        for _ in tries(f"a reply to {path}"):
            status, reply = self.request(path, {"X-API-Key": key}, body)
            if status not in (NO_REPLY, 503):
                break
        return status, reply


def tries(what: str) -> Iterator[None]:
    give_up = time.monotonic() + PATIENCE_S
    while True:
        yield
        require(time.monotonic() < give_up, f"gave up waiting for {what}")
        time.sleep(PAUSE_S)


def wait_for(condition: Callable[[], object], what: str) -> None:
    any(condition() for _ in tries(what))


@dataclass
class Batch:
    table: str
    people: dict[int, str]  # by the number of each valid record
    has_invalid: bool
    is_answered: bool = False

    @property
    def name(self) -> str:
        return str(min(self.people))

    @property
    def should_land(self) -> bool:
        """A webhook's good records land beside a bad one."""
        return self.table == "hooked" or not self.has_invalid

    @property
    def body(self) -> str:
        valid = [{"n": number, "person": person} for number, person in self.people.items()]
        return json.dumps([*valid, *[{"n": "not a number", "person": "typist"}] * self.has_invalid])


def signed(batch: Batch) -> dict[str, str]:
    """As Standard Webhooks has it."""
    now = str(int(time.time()))
    signature = base64.b64encode(hmac.digest(SECRET, f"{batch.name}.{now}.{batch.body}".encode(), "sha256"))
    return {
        "webhook-id": batch.name,
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{signature.decode()}",
    }


class Traffic:
    """Senders who try any replica until one answers, and the ledger of what they sent."""

    def __init__(self, replicas: list[Replica], key: str) -> None:
        self.replicas, self.key = replicas, key
        self.numbers = itertools.count()
        self.ledger: list[Batch] = []
        self.statuses: Counter[int] = Counter()
        self.leaver = "leaver-0-x"  # the next to be erased
        self.lock = threading.Lock()
        self.is_stopping = self.is_abandoned = False

    def deliver(self, batch: Batch) -> object:
        """Gives the request's id."""
        for _ in tries(f"an answer to {batch}"):
            require(not self.is_abandoned, "abandoned")
            if batch.table == "hooked":
                path, headers, wanted = "/hooks/shop/hooked", signed(batch), [200]
            else:
                path, headers = f"/api/{batch.table}", {"X-API-Key": self.key, "Idempotency-Key": batch.name}
                wanted = [422] if batch.has_invalid else [200, 202]
            headers["Content-Type"] = "application/json"
            status, reply = random.choice(self.replicas).request(path, headers, batch.body)
            with self.lock:
                self.statuses[status] += 1
            if status not in (NO_REPLY, 409, 503):
                break
        require(status in wanted, f"{batch} got {status}: {reply}")
        batch.is_answered = True
        return None if batch.has_invalid else reply["id"]

    def send(self, table: str) -> None:
        while not self.is_stopping:
            with self.lock:
                people = random.choices([self.leaver, "al", "bo", "cy", "di"], k=random.choice([1, 1, 10]))
                batch = Batch(table, {next(self.numbers): each for each in people}, random.random() < 0.02)
                self.ledger.append(batch)
            first = self.deliver(batch)
            if random.random() < 0.1:  # as if the reply had been lost
                require(self.deliver(batch) == first, f"{batch} got another id when it was sent again")
            time.sleep(random.uniform(0, 2 * PAUSE_S))

    def meet(self, status: int, seconds: float = 0) -> None:
        """Lets a disturbance last that long, and until a sender has got this from it."""
        before = self.statuses[status]
        time.sleep(seconds)
        wait_for(lambda: self.statuses[status] > before, f"the status {status} from a disturbance")

    def settle(self) -> None:
        """Waits for the answers to all that has been sent so far."""
        waiting = [batch for batch in self.ledger if not batch.is_answered]
        wait_for(lambda: all(batch.is_answered for batch in waiting), "the senders")


class Soak:
    def __init__(self, replicas: list[Replica], database: fleet.Database, traffic: Traffic) -> None:
        self.replicas, self.database, self.traffic = replicas, database, traffic
        self.survivor = replicas[0]
        self.retired: list[tuple[float, str]] = []  # when each key's grace ends
        self.erased: list[str] = []
        self.faults: list[str] = []

    def victim(self) -> Replica:
        return random.choice(self.replicas[1:])

    def reload_and_rotate(self, title: str) -> None:
        while self.retired and self.retired[0][0] < time.monotonic():
            status, _ = random.choice(self.replicas).ask("/api/direct/schema", self.retired.pop(0)[1])
            require(status == 401, "a key outlived its grace")
        new_key = command(self.survivor.folder, "key", "rotate", "acme", "--grace", f"{GRACE_S}s")
        self.retired.append((time.monotonic() + GRACE_S + 1, self.traffic.key))
        write_schemas(title)
        for replica in self.replicas:
            replica.server.process.send_signal(signal.SIGHUP)
        wait_for(
            lambda: all(each.ask("/api/direct/schema")[1]["title"] == title for each in self.replicas),
            "a reload",
        )
        time.sleep(2)  # a reload that began by itself may have seen the schemas and not yet the key
        self.traffic.key = new_key

    def strike(self, replica: Replica) -> None:
        """Kills it with a request in hand."""
        replica.asked.clear()
        replica.asked.wait(TIMEOUT_S)
        time.sleep(random.uniform(0, 0.006))
        replica.stop(signal.SIGKILL)

    def kill(self) -> None:
        self.strike(replica := self.victim())
        self.traffic.meet(NO_REPLY, random.choice([0, LEASE_S + 2]))
        replica.start()

    def pause(self) -> None:
        process = random.choice(self.replicas).server.process
        process.send_signal(signal.SIGSTOP)
        try:
            self.traffic.meet(NO_REPLY, random.choice([0, LEASE_S + 2]))
        finally:
            process.send_signal(signal.SIGCONT)

    def unmount_sinks(self) -> None:
        mount("/dev/null")
        self.traffic.meet(503, random.choice([2, 6]))
        mount("disk")

    def crash_database(self) -> None:
        self.database.stop(signal.SIGQUIT)
        self.traffic.meet(503, random.choice([0, LEASE_S + 2]))
        self.database.start()

    def crash_both(self) -> None:
        """A replica starts without the database, and with keys that only its log knows."""
        self.strike(replica := self.victim())
        self.database.stop(signal.SIGQUIT)
        replica.start()
        self.traffic.meet(503, 1)
        self.database.start()

    def erase(self) -> None:
        """Every other person is blocked, and senders go on naming them. The replica that is asked dies."""
        person, is_blocked = self.traffic.leaver, len(self.erased) % 2 == 1
        next_person = f"leaver-{len(self.erased) + 1}-x"
        if not is_blocked:
            with self.traffic.lock:
                self.traffic.leaver = next_person
            self.traffic.settle()
        require(holders(FOLDER / "disk", [person]), f"{person} was not there to erase")
        replica = self.victim()
        _, status = replica.ask("/api/_erasures", body=json.dumps({"values": [person], "block": is_blocked}))
        time.sleep(random.uniform(0, 3))
        replica.stop(signal.SIGKILL)
        replica.start()
        path = f"/api/_erasures/{status['id']}"
        wait_for(lambda: self.survivor.ask(path)[1]["state"] == "done", "the erasure")
        self.erased.append(person)
        self.traffic.leaver = next_person
        theirs = [
            batch for batch in self.traffic.ledger if batch.is_answered and person in batch.people.values()
        ]
        for batch in theirs[:20]:
            self.traffic.deliver(batch)
        say(f"erased {self.survivor.ask(path)[1]['records']:,} records of {person}")

    def expect(self, condition: object, complaint: str) -> None:
        """The run goes on after such a fault, to show what else there is."""
        if not condition:
            self.faults.append(complaint)
            say(f"FAULT: {complaint}")

    def numbers(self, batches: list[Batch], table: str) -> Counter[int]:
        landing = [batch.people for batch in batches if batch.table == table and batch.should_land]
        return Counter(n for people in landing for n, person in people.items() if person not in self.erased)

    def check_ledger(self) -> None:
        """All that was answered has landed, and nothing but what was sent. Senders may be at work."""
        answered = [batch for batch in self.traffic.ledger if batch.is_answered]
        for replica in self.replicas:
            command(replica.folder, "drain", "--timeout", f"{PATIENCE_S}s")
        for table in SINK_OF:
            landed, owed = Counter(read_back(table)), self.numbers(answered, table)
            lost, extra = owed - landed, landed - self.numbers(self.traffic.ledger, table)
            say(f"{table}: {owed.total():,} acknowledged and not erased, {landed.total():,} landed")
            self.expect(owed and not lost, f"{table} lost {sorted(lost)[:20]}")
            self.expect(not extra, f"{table} doubled or failed to erase {sorted(extra)[:20]}")

    def check_erased(self) -> None:
        found = holders(FOLDER, self.erased)
        self.expect(not found, f"erased people are in {found[:20]}")
        dump = subprocess.check_output(["pg_dump", self.database.url], text=True)
        self.expect(not any(person in dump for person in self.erased), "erased people are in the database")

    def check_flat(self, name: str, samples: list[float], allowance: float) -> None:
        quarter = len(samples) // 4
        medians = [statistics.median(samples[n * quarter : (n + 1) * quarter]) for n in range(4)]
        say(f"{name}, by quarter: {', '.join(f'{median:.1f}' for median in medians)}")
        self.expect(medians[3] <= medians[1] + allowance, f"{name} kept growing")


def write_schemas(title: str) -> None:
    schema = {"title": title, "properties": {"n": {"type": "integer"}, "person": {"type": "string"}}}
    for table in SINK_OF:
        (FOLDER / "next").write_text(json.dumps(schema))
        (FOLDER / "next").replace(FOLDER / "schemas" / f"{table}.json")


def mount(target: str) -> None:
    (FOLDER / "next").symlink_to(target)
    (FOLDER / "next").replace(FOLDER / "mount")


def lay_out() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    harness.make_gateway(FOLDER)
    (FOLDER / "schemas" / f"{harness.TABLE}.json").unlink()
    (FOLDER / "disk").mkdir()
    mount("disk")
    write_schemas("first")
    webhook = {"scheme": "standard", "secret": f"whsec_{base64.b64encode(SECRET).decode()}"}
    policy = {"webhooks": [webhook], "grants": {"hooked": ["write"]}}
    (FOLDER / "policies" / "shop.json").write_text(json.dumps(policy))


def read_back(table: str) -> list[int]:
    folder = FOLDER / "disk" / SINK_OF[table] / "incoming" / table
    if SINK_OF[table] == "delta":
        return list(DeltaTable(folder).to_pyarrow_table(columns=["n"])["n"].to_pylist())
    return [json.loads(line)["n"] for path in folder.iterdir() for line in path.read_bytes().splitlines()]


def holders(folder: Path, people: list[str]) -> list[str]:
    """The files that name one of them, a Delta table's old versions among them."""
    found = []
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            data = path.read_bytes()
            if path.suffix == ".parquet" and data.endswith(b"PAR1"):
                rows = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).read(use_threads=False)
                data += repr(rows.to_pydict()).encode()
            if any(person.encode() in data for person in people):
                found.append(str(path))
    return found


def disturb(soak: Soak, senders: list[Future[None]], seconds: float, periods: int) -> None:
    """Each period has every disturbance, and ends with an erasure and a look at the ledger."""
    kinds = [soak.kill, soak.pause, soak.unmount_sinks, soak.crash_database, soak.crash_both]
    memory: list[float] = []
    descriptors: list[float] = []
    start, survivor = time.monotonic(), soak.survivor.server
    for period in range(1, periods + 1):
        for turn, kind in enumerate(itertools.cycle(random.sample(kinds, len(kinds)))):
            if turn >= len(kinds) and time.monotonic() > start + seconds * period / periods:
                break
            for sender in filter(Future.done, senders):
                sender.result()
            soak.reload_and_rotate(f"{period}.{turn}")
            memory.append(survivor.memory_mb("VmRSS"))
            descriptors.append(len(list(Path(f"/proc/{survivor.process.pid}/fd").iterdir())))
            say(f"{memory[-1]:.1f} MB, {descriptors[-1]} descriptors; {kind.__name__}")
            kind()
            soak.traffic.settle()
            time.sleep(seconds / 600)
        soak.erase()
        if period < periods:
            soak.check_ledger()
            soak.check_erased()
    say(f"{len(memory)} disturbances; replies: {dict(soak.traffic.statuses)}")
    if seconds:
        soak.check_flat("MB of memory", memory, 3)
        soak.check_flat("descriptors", descriptors, 8)


def main() -> None:
    quick = harness.arguments(__doc__).parse_args().quick
    lay_out()
    with fleet.postgres() as database, ExitStack() as stack:
        replicas = [Replica(f"replica-{number}", database) for number in range(3)]
        traffic = Traffic(replicas, command(FOLDER, "key", "add", "acme", "--grant", "*"))
        soak = Soak(replicas, database, traffic)
        for replica in replicas:
            stack.push(replica.running)
            replica.start()
        with ThreadPoolExecutor(SENDERS) as pool:
            senders = [
                pool.submit(traffic.send, table) for table in list(SINK_OF) * (SENDERS // len(SINK_OF))
            ]
            try:
                disturb(soak, senders, *((0, 2) if quick else (3600, 6)))
                traffic.is_stopping = True
                for sender in senders:
                    sender.result()
            finally:
                traffic.is_abandoned = True
                for sender in filter(Future.done, senders):
                    if sender.exception():
                        say(f"a sender failed: {sender.exception()!r}")
        soak.check_ledger()
        for replica in replicas:
            replica.stop(signal.SIGTERM)
        soak.check_erased()
    require(not soak.faults, f"{len(soak.faults)} faults: see above, and {FOLDER}")
    shutil.rmtree(FOLDER)
    say("nothing was lost or doubled, and the erased are gone")


if __name__ == "__main__":
    main()
