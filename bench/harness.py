"""What the benchmarks share: the workload, a gateway to load, wrk, and what a process has used."""

import argparse
import functools
import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent
ROOT = BENCH.parent
BINARY = Path(os.environ.get("LANDFALL_BINARY", ROOT / "build" / "landfall")).resolve()
SCHEMA = BENCH / "workload" / "dose_log.schema.json"
WEBHOOKS = Path(os.environ.get("LANDFALL_TEST_DATA", ROOT.parent / "shared" / "data")) / "github-webhooks"
TABLE = "dose_log"
KEY = "a-key-that-only-the-benchmarks-use"


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a short run, whose figures mean little")
    return parser


@functools.cache
def records(count: int) -> bytes:
    """The workload, as JSON Lines of about 800 bytes each."""
    return subprocess.check_output([sys.executable, BENCH / "workload" / "records.py", str(count)])


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder on the checkout's own disk: /tmp may be in memory, where a sync costs nothing."""
    (ROOT / "build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / "build", prefix="bench-") as folder:
        yield Path(folder)


def wait_for(condition: Callable[[], object], what: str, timeout: float = 120) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.002)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def make_gateway(
    folder: Path, settings: Mapping[str, object] | None = None, policy: Mapping[str, object] | None = None
) -> Path:
    """Lays out a gateway with the workload's table, and an admin whose key is KEY."""
    for name in ("schemas", "policies"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(SCHEMA, folder / "schemas" / f"{TABLE}.json")
    keys = [{"id": "k1", "sha256": hashlib.sha256(KEY.encode()).hexdigest()}]
    (folder / "policies" / "bench.json").write_text(
        json.dumps({"keys": keys, "admin": True, **(policy or {})})
    )
    (folder / "landfall.json").write_text(json.dumps(dict(settings or {})))
    return folder


def family(pid: int) -> list[int]:
    """A process and its descendants."""
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
    return [pid, *(member for child in children.split() for member in family(int(child)))]


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int
    scheme: str = "http"

    @property
    def url(self) -> str:
        return f"{self.scheme}://127.0.0.1:{self.port}"

    def memory_mb(self, field: str = "VmHWM") -> float:
        """The peak by default, and with "VmRSS" the present."""
        lines = [
            line
            for pid in family(self.process.pid)
            for line in Path(f"/proc/{pid}/status").read_text().splitlines()
        ]
        return sum(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6

    def cpu_seconds(self) -> float:
        stats = []
        for pid in family(self.process.pid):
            with suppress(FileNotFoundError, ProcessLookupError):  # a child may just have ended
                stats.append(Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split())
        return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def settle(server: Server) -> None:
    """Waits until a server has gone quiet: its port may open before its workers have loaded."""
    used = -1.0
    while server.cpu_seconds() - used > 0.02:
        used = server.cpu_seconds()
        time.sleep(0.15)


@contextmanager
def running(
    command: Sequence[str | Path], folder: Path, port: int, env: Mapping[str, str] | None = None
) -> Iterator[Server]:
    log_path = folder / "server.log"
    with log_path.open("ab") as log:
        process = subprocess.Popen(
            command, cwd=folder, env={**os.environ, **(env or {})}, stdout=log, stderr=log
        )
    try:
        wait_for(lambda: process.poll() is not None or is_listening(port), "the server")
        if process.poll() is not None:
            raise RuntimeError(log_path.read_text()[-2000:])
        yield Server(process, port)
    finally:
        process.terminate()
        process.wait()


@contextmanager
def serving(folder: Path, env: Mapping[str, str] | None = None, binary: Path = BINARY) -> Iterator[Server]:
    """Runs the gateway in a folder from make_gateway()."""
    port = free_port()
    with running([binary, "serve", "--listen", f"127.0.0.1:{port}"], folder, port, env) as server:
        yield server


def run_measured(command: Sequence[str | Path], folder: Path) -> tuple[float, float]:
    """Runs a command to its end. Gives its seconds and its peak memory in MB."""
    with tempfile.NamedTemporaryFile("r") as report:
        # A child of this process would inherit its peak, so the measuring is left to a small one.
        start = time.monotonic()
        measured: list[str | Path] = ["/usr/bin/time", "-f", "%M", "-o", report.name, *command]
        subprocess.run(measured, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - start, int(report.read()) * 1024 / 1e6


@dataclass
class Load:
    requests: int
    seconds: float
    p99_ms: float
    failures: int

    @property
    def per_second(self) -> float:
        return self.requests / self.seconds


def load(
    server: Server,
    body: bytes,
    connections: int = 64,
    seconds: int = 5,
    headers: Mapping[str, str] | None = None,
    routes: Path | None = None,
    pause_ms: int = 0,
) -> Load:
    """POSTs one body again and again with wrk. Any reply but a 2xx counts as a failure.

    `routes` lists "table key" lines to go through in turn. A connection rests for `pause_ms`, on average,
    after each reply."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(body)
        file.flush()
        command = [
            "wrk",
            "-t1",
            f"-c{connections}",
            f"-d{seconds}s",
            "--timeout",
            "30s",
            "-s",
            str(BENCH / "post.lua"),
        ]
        for name, value in {"Content-Type": "application/json", **(headers or {"X-API-Key": KEY})}.items():
            command += ["-H", f"{name}: {value}"]
        command += [f"{server.url}/api/{TABLE}", "--", file.name, *([str(routes)] if routes else [])]
        output = subprocess.check_output(command, env={**os.environ, "PAUSE_MS": str(pause_ms)})
    return Load(**json.loads(output.splitlines()[-1]))
