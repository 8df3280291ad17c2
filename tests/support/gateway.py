"""Drives the real program over real sockets, and looks where an operator would."""

import hashlib
import http.client
import json
import os
import re
import secrets
import signal
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("LANDFALL_BINARY", ROOT / "build" / "landfall")).resolve()
SANITIZER_REPORT = re.compile(r": runtime error: |(ERROR|WARNING): \w+Sanitizer")

MEAL_SCHEMA = {
    "type": "object",
    "required": ["id"],
    "properties": {
        "id": {"type": "integer"},
        "item": {"type": "string"},
        "kcal": {"type": "number", "minimum": 0, "maximum": 5000},
        "eaten_at": {"type": "string", "format": "date-time"},
    },
    "examples": [{"id": 1, "item": "porridge", "kcal": 310, "eaten_at": "2026-03-01T08:15:00Z"}],
}


def wait_for(condition, what="a condition", timeout=60):
    """Polls until condition() is truthy, and returns that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def write_atomically(path, content):
    """Writes bytes, text, or anything else as JSON."""
    if not isinstance(content, bytes):
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    hidden = path.with_name(f".{path.name}.new")
    hidden.write_bytes(content)
    hidden.replace(path)


def environment(extra=None):
    """Without the machine's own proxies, cloud credentials or gateway."""
    foreign = ("AWS_", "AZURE_", "DATABRICKS_", "IDENTITY_", "LANDFALL_")
    kept = {k: v for k, v in os.environ.items() if not k.startswith(foreign) and "proxy" not in k.lower()}
    kept |= {k: v for k, v in os.environ.items() if k.startswith("LANDFALL_TEST_")}
    # Last, so that options inherited from a shell cannot let a finding pass.
    for name in ("ASAN_OPTIONS", "TSAN_OPTIONS", "UBSAN_OPTIONS"):
        kept[name] = f"{kept.get(name, '')}:halt_on_error=1:exitcode=99"
    return kept | (extra or {})


def landfall(*arguments, code=0, cwd=None, env=None, stdin=None, timeout=300):
    """Runs a command and checks its exit code, unless `code` is None."""
    done = subprocess.run(
        [BINARY, *map(str, arguments)],
        cwd=cwd,
        env=environment(env),
        input=stdin or "",
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
    )
    expected = (0, 1, 2) if code is None else (code,)
    assert done.returncode in expected, (
        f"exit {done.returncode}\n{done.stdout[-2000:]}\n{done.stderr[-6000:]}"
    )
    return done


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Client:
    gateway: "Gateway"
    name: str
    key: str

    def request(self, method, path, body=None, headers=None):
        return self.gateway.request(method, path, body, {"X-API-Key": self.key} | (headers or {}))

    def get(self, path, headers=None):
        return self.request("GET", path, headers=headers)

    def post(self, table, body, headers=None):
        """`table` may carry a query."""
        return self.request("POST", f"/api/{table}", body, headers)


class Gateway:
    def __init__(self, folder, **settings):
        self.folder = folder
        self.settings = {"listen": "127.0.0.1:0"}
        self.env = {}
        self.process = None
        self.port = None
        self.log_path = folder / "server.log"
        for name in ("schemas", "policies"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        self.log_path.touch()
        self.configure(**settings)

    def write(self, path, content):
        """Changes a file of the gateway, and returns once a running server has taken it in."""
        write_atomically(self.folder / path, content)
        if self.process:
            self.reload()

    def configure(self, **settings):
        self.settings |= settings
        self.write("landfall.json", self.settings)

    def add_table(self, name, schema=MEAL_SCHEMA, **settings):
        self.write(f"schemas/{name}.json", schema)
        if settings:
            self.configure(tables=self.settings.get("tables", {}) | {name: settings})

    def add_client(self, name, **policy):
        key = secrets.token_urlsafe(32)
        keys = [{"id": "k1", "sha256": hashlib.sha256(key.encode()).hexdigest()}]
        self.write(f"policies/{name}.json", {"keys": keys} | policy)
        return Client(self, name, key)

    def run(self, *arguments, env=None, **options):
        """Runs a command in the gateway's folder."""
        return landfall(*arguments, cwd=self.folder, env=self.env | (env or {}), **options)

    def start(self, wrapper=(), **popen):
        """`wrapper` is a command to run the server under. It must exec the server, to pass signals on."""
        before = len(self.events("listening"))
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [*wrapper, BINARY, "serve"], cwd=self.folder, env=environment(self.env), stderr=log, **popen
            )
        wait_for(lambda: self.process.poll() is not None or self.events("listening")[before:], "the start")
        assert self.process.poll() is None, self.log_path.read_text()[-6000:]
        self.url = self.events("listening")[-1]["url"]
        self.port = int(self.url.rsplit(":", 1)[1])
        return self

    def reload(self):
        def asked():
            return sum(event["trigger"] == "signal" for event in self.events("reloaded"))

        before = asked()
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: asked() > before, "a reload")

    def stop(self):
        """A sanitizer's finding, a leak included, shows here as a bad exit code."""
        if process := self.process:
            self.process = None
            process.terminate()
            try:
                process.wait(90)
            except subprocess.TimeoutExpired:
                process.kill()
            assert process.wait() == 0, f"exit {process.returncode}\n{self.log_path.read_text()[-8000:]}"

    def kill(self):
        self.process.kill()
        self.await_kill()

    def await_kill(self):
        """The kill must be what ended the server, and must not have cut a sanitizer's report short."""
        code, self.process = self.process.wait(60), None
        log = self.log_path.read_text(errors="replace")
        assert code == -signal.SIGKILL and not SANITIZER_REPORT.search(log), f"exit {code}\n{log[-8000:]}"

    def connect(self, timeout=60):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=timeout)

    def request(self, method, path, body=None, headers=None):
        """A body that is not bytes or text is sent as JSON."""
        if body is not None and not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        connection = self.connect()
        try:
            connection.connect()
            try:
                connection.request(method, path, body, headers or {})
            except (BrokenPipeError, ConnectionResetError):
                pass  # refused before the body was read; the reply may still be there
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def events(self, name=None):
        """The log so far. It is written a moment after the fact, so wait_for() a line."""
        lines = self.log_path.read_bytes().split(b"\n")[:-1]
        mark = f'"event":"{name}"'.encode() if name else b'"event":'
        return [json.loads(line) for line in lines if line.startswith(b"{") and mark in line]

    def files(self, zone, table):
        return sorted(path for path in (self.folder / "landing" / zone / table).rglob("*") if path.is_file())

    def landed_text(self, table):
        return b"".join(path.read_bytes() for path in self.files("incoming", table)).decode()

    def landed(self, table):
        return [json.loads(line) for line in self.landed_text(table).split("\n")[:-1]]

    def rejects(self, zone, table):
        """Each kept body, with its reason."""
        bodies = [path for path in self.files(zone, table) if path.suffix == ".body"]
        return [
            (path.read_bytes(), json.loads(path.with_suffix(".reason.json").read_bytes())) for path in bodies
        ]
