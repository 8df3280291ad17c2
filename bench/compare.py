"""Landfall beside axum, Benthos, Fastify and FastAPI, interleaved, on the same work.

Every contender checks a key and validates the workload's schema with formats. All but Benthos reply only
after a sync, or once Kafka has acknowledged."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import harness

PEERS = harness.BENCH / "peers"
BUILT_PEERS = harness.ROOT / "build" / "peers"
CLOSEST_ONLY = "CLOSEST_ONLY" in os.environ  # leaves out the slower peers, for a quick look at a change
BATCH = 1000
# Flushed often, so that the drain's work falls within Landfall's own turn.
BUFFERED = {"sinks": {"landing": {"type": "local", "buffer": {"flush_seconds": 1}}}}

Start = Callable[[Path], AbstractContextManager[harness.Server]]


@dataclass
class Sample:
    rate: float
    p99_ms: float | None = None
    cpu_us: float | None = None
    peak_mb: float | None = None


def landfall(settings: Mapping[str, object]) -> Start:
    return lambda folder: harness.serving(harness.make_gateway(folder, settings))


@contextmanager
def over_tls(folder: Path) -> Iterator[harness.Server]:
    command = "openssl req -x509 -newkey ed25519 -noenc -subj /CN=localhost -keyout key.pem -out cert.pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    with landfall({**BUFFERED, "tls": {"certificate": "cert.pem", "key": "key.pem"}})(folder) as server:
        server.scheme = "https"
        yield server


def peer(*command: str | Path, **settings: object) -> Start:
    def start(folder: Path) -> AbstractContextManager[harness.Server]:
        port = harness.free_port()
        env = {"PORT": port, "SCHEMA": harness.SCHEMA, "KEY": harness.KEY, **settings}
        return harness.running(command, folder, port, {name: str(value) for name, value in env.items()})

    return start


AXUM = peer(BUILT_PEERS / "release" / "axum-peer")
BENTHOS = peer(BUILT_PEERS / "benthos", "run", PEERS / "benthos" / "benthos.yaml", GOGC=400)


def fastify(mode: str, workers: int, brokers: str = "") -> Start:
    return peer(
        "node", PEERS / "fastify.js", WORKERS=workers, MODE=mode, BROKERS=brokers, NODE_ENV="production"
    )


def fastapi(workers: int) -> Start:
    def start(folder: Path) -> AbstractContextManager[harness.Server]:
        port = harness.free_port()
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            "fastapi_peer:app",
            "--app-dir",
            str(PEERS),
            "--no-access-log",
        ]
        command += ["--port", str(port), "--workers", str(workers)]
        return harness.running(command, folder, port, {"KEY": harness.KEY})

    return start


@dataclass
class Race:
    """One kind of work. Every contender starts once, and idles while the others have their turns."""

    folder: Path
    records: int
    connections: int
    seconds: int
    servers: ExitStack = field(default_factory=ExitStack)

    def measure(self, server: harness.Server, is_keyed: bool = False, pause_ms: int = 0) -> Sample:
        headers = {"X-API-Key": harness.KEY} | ({"Idempotency-Key": uuid.uuid4().hex} if is_keyed else {})
        body, cpu = harness.records(self.records), server.cpu_seconds()
        load = harness.load(server, body, self.connections, self.seconds, headers, pause_ms=pause_ms)
        if load.failures:
            raise SystemExit(f"{load.failures} requests failed")
        harness.settle(server)
        os.sync()
        cpu_us = (server.cpu_seconds() - cpu) * 1e6 / (load.requests * self.records)
        return Sample(load.per_second * self.records, load.p99_ms, cpu_us, server.memory_mb())

    def entrant(self, start: Start, warm_ups: int = 1) -> "partial[Sample]":
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        server = self.servers.enter_context(start(folder))
        harness.settle(server)
        for _ in range(warm_ups):
            self.measure(server)
        return partial(self.measure, server)

    def fastest(self, name: str, make: Callable[[int], Start]) -> dict[str, Callable[[], Sample]]:
        """A peer runs with as many processes as suits it best, once its JIT has settled."""
        tried = {count: self.entrant(make(count), warm_ups=2) for count in {1, len(os.sched_getaffinity(0))}}
        trials = [{count: run().rate for count, run in tried.items()} for _ in range(3)]
        workers = max(tried, key=lambda count: statistics.median(trial[count] for trial in trials))
        return {f"{name}, {workers} process{'es' * (workers > 1)}": tried[workers]}


def median(samples: list[Sample], name: str, form: str) -> str:
    values = [getattr(sample, name) for sample in samples]
    return "" if None in values else format(statistics.median(values), form)


def report(title: str, entrants: Mapping[str, Callable[[], Sample]], rounds: int) -> None:
    samples: dict[str, list[Sample]] = {name: [] for name in entrants}
    for _ in range(rounds):
        for name, run in entrants.items():
            samples[name].append(run())
    ours = statistics.median(sample.rate for sample in samples["Landfall"])
    print(f"\n| {title} | records/s | range | Landfall's ratio | p99 ms | CPU µs a record | peak MB |")
    print("|---" + "|--:" * 6 + "|")
    for name, taken in samples.items():
        rates = [sample.rate for sample in taken]
        cells = [name, median(taken, "rate", ",.0f"), f"{min(rates):,.0f} to {max(rates):,.0f}"]
        cells += ["" if name == "Landfall" else f"{ours / statistics.median(rates):.2f}"]
        cells += [
            median(taken, "p99_ms", ".1f"),
            median(taken, "cpu_us", ".1f"),
            median(taken, "peak_mb", ".0f"),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def buffered(folder: Path, rounds: int, seconds: int) -> None:
    race = Race(folder, 1, 256, seconds)
    with race.servers:
        ours = race.entrant(landfall(BUFFERED))
        full_rate = statistics.median(ours().rate for _ in range(3))
        entrants: dict[str, Callable[[], Sample]] = {
            "Landfall": ours,
            "axum": race.entrant(AXUM),
            "Landfall, with an Idempotency-Key": partial(race.entrant(landfall(BUFFERED)), is_keyed=True),
            "Landfall, over TLS": race.entrant(over_tls),
            "Landfall, at half load": partial(ours, pause_ms=round(2000 * race.connections / full_rate) - 2),
        }
        if not CLOSEST_ONLY:
            entrants["Benthos"] = race.entrant(BENTHOS)
            entrants |= race.fastest("Fastify", partial(fastify, "log"))
        report("single records, buffered", entrants, rounds)


def slower_peers(race: Race) -> dict[str, Callable[[], Sample]]:
    return race.fastest("Fastify", partial(fastify, "files")) | race.fastest("FastAPI", fastapi)


def single(folder: Path, rounds: int, seconds: int) -> None:
    race = Race(folder, 1, 256, seconds)
    with race.servers:
        report(
            "single records, one file each",
            {"Landfall": race.entrant(landfall({}))} | slower_peers(race),
            rounds,
        )


def batches(folder: Path, rounds: int, seconds: int) -> None:
    race = Race(folder, BATCH, 16, seconds)
    larger = Race(folder, 10 * BATCH, 16, seconds, race.servers)
    with race.servers:
        entrants: dict[str, Callable[[], Sample]] = {
            "Landfall": race.entrant(landfall({})),
            "Landfall, buffered": race.entrant(landfall(BUFFERED)),
            "Landfall, in batches of 10,000": larger.entrant(landfall({})),
            "axum": race.entrant(AXUM),
        }
        if not CLOSEST_ONLY:
            entrants |= {"Benthos": race.entrant(BENTHOS)} | slower_peers(race)
        report("batches of 1,000", entrants, rounds)


def webhook_pairs(folder: Path) -> Iterator[tuple[Path, Path]]:
    """Each event's schema, with those of its payloads that are valid as JSON Lines."""
    for event in sorted((harness.WEBHOOKS / "payloads").iterdir()):
        payloads = [
            json.loads(path.read_bytes())
            for path in sorted(event.glob("*.json"))
            if not path.name.startswith("rerequested") or event.name != "check_run"
        ]
        lines = folder / f"{event.name}.jsonl"
        lines.write_text(
            "".join(json.dumps(each, separators=(",", ":"), ensure_ascii=False) + "\n" for each in payloads)
        )
        yield harness.WEBHOOKS / "schemas" / f"{event.name}.json", lines


def validation(title: str, pairs: list[tuple[Path, Path]], rounds: int, seconds: float) -> None:
    counts = [lines.read_bytes().count(b"\n") for _, lines in pairs]

    def overall(output: bytes) -> Sample:
        return Sample(
            sum(counts) / sum(count / float(rate) for count, rate in zip(counts, output.split(), strict=True))
        )

    def ours() -> Sample:
        program = harness.BINARY.with_name("bench_validate")
        return overall(b"".join(subprocess.check_output([program, *pair, str(seconds)]) for pair in pairs))

    def theirs() -> Sample:
        paths = [path for pair in pairs for path in pair]
        return overall(subprocess.check_output(["node", PEERS / "validate.js", str(seconds), *paths]))

    report(f"parse and validate, {title}", {"Landfall": ours, "JSON.parse with Ajv": theirs}, rounds)


def validate(folder: Path, rounds: int, _seconds: int) -> None:
    (folder / "records").write_bytes(harness.records(BATCH))
    validation("the workload", [(harness.SCHEMA, folder / "records")], rounds, 1)
    if harness.WEBHOOKS.is_dir():
        validation("GitHub webhooks", list(webhook_pairs(folder)), rounds, 0.05)
    else:
        print(f"\nSKIPPED the webhooks: there is no {harness.WEBHOOKS}")


@contextmanager
def broker(folder: Path) -> Iterator[str]:
    script = harness.ROOT / "tests" / "servers" / "kafka"
    ports = [harness.free_port() for _ in range(3)]
    subprocess.run([script, "install"], check=True)
    with harness.running([script, "run", folder, *map(str, ports)], folder, ports[0]):
        yield f"127.0.0.1:{ports[0]}"


def kafka(folder: Path, rounds: int, seconds: int) -> None:
    race = Race(folder, BATCH, 16, seconds)
    count = 100 * BATCH * seconds
    (folder / "records").write_bytes(harness.records(BATCH) * (count // BATCH))
    with broker(folder) as address, race.servers:

        def kcat() -> Sample:
            command = [
                "kcat",
                "-P",
                "-b",
                address,
                "-t",
                "bench",
                "-X",
                "enable.idempotence=true",
                "-l",
                "records",
            ]
            took, peak = harness.run_measured(command, folder)
            return Sample(count / took, peak_mb=peak)

        kcat()  # makes the topic, and warms the broker up
        sinks = {
            "landing": {"type": "local"},
            "events": {"type": "kafka", "brokers": address, "topic": "bench"},
        }
        entrants: dict[str, Callable[[], Sample]] = {
            "Landfall": race.entrant(landfall({"sinks": sinks, "defaults": {"sinks": ["events"]}}))
        }
        if not CLOSEST_ONLY:
            entrants |= race.fastest("Fastify", lambda workers: fastify("kafka", workers, address))
        report("batches of 1,000 to Kafka", entrants | {"kcat, with no HTTP or checks": kcat}, rounds)


# `single` is last: for minutes after its files are deleted, ext4 with no journal is slow to make new ones.
RACES = {race.__name__: race for race in (validate, batches, buffered, kafka, single)}


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--only", choices=RACES, action="append", help="run just this race")
    options = parser.parse_args()
    for name in options.only or RACES:
        with harness.scratch() as folder:
            RACES[name](folder, *((1, 1) if options.quick else (9, 2)))


if __name__ == "__main__":
    main()
