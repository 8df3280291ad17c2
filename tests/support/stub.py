"""A loopback HTTP server around one function, for stand-ins, mocks and proxies."""

import contextlib
import http.client
import json
import random
import socket
import ssl
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    target: str
    headers: http.client.HTTPMessage
    body: bytes
    peer_port: int
    time: float = field(default_factory=time.monotonic)

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


def make_certificate(folder, name="IP:127.0.0.1"):
    """Writes server.pem and server.key, and returns the first, which is its own CA."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    files = f"-subj /CN=test -addext subjectAltName={name} -keyout server.key -out server.pem"
    subprocess.run([*command.split(), *files.split()], cwd=folder, check=True, capture_output=True)
    return folder / "server.pem"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.read_exactly(int(self.headers.get("Content-Length", 0)))
        body = b""
        while chunk := self.read_exactly(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    def read_exactly(self, length):
        if len(content := self.rfile.read(length)) < length:
            raise ConnectionError("the sender hung up")
        return content

    def answer(self):
        request = Request(self.command, self.path, self.headers, self.read_body(), self.client_address[1])
        self.server.requests.append(request)
        reply = self.server.respond(request)
        if reply is None:
            self.close_connection = True
            return
        status, headers, body = reply
        if not isinstance(body, bytes | Iterator):
            headers, body = {"Content-Type": "application/json"} | headers, json.dumps(body).encode()
        self.send_response_only(status)
        if not any(name.lower() == "content-length" for name in headers):
            self.send_header("Content-Length", len(body))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.writelines([body] if isinstance(body, bytes) else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


class Stub(ThreadingHTTPServer):
    """respond(request) gives (status, headers, body), or None to hang up without a reply.

    The body is bytes, JSON, or an iterator of bytes whose Content-Length is among the headers."""

    request_queue_size = 512

    def __init__(self, respond=None, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if respond:
            self.respond = respond
        self.requests = []
        self.closing = threading.Event()
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self):
        self.socket.bind(self.server_address)  # without the name lookup
        self.server_port = self.socket.getsockname()[1]

    def hang(self, _request=None):
        self.closing.wait()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Relay(Stub):
    """Stands in front of a loopback server. Replace `respond` to interfere, and call forward() from it."""

    def __init__(self, port):
        super().__init__()
        self.upstream_port = port

    def forward(self, request):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.upstream_port)) as upstream:
            upstream.putrequest(request.method, request.target, skip_host=True, skip_accept_encoding=True)
            for name, value in request.headers.items():
                upstream.putheader(name, value)
            upstream.endheaders(request.body)
            reply = upstream.getresponse()
            hop_by_hop = ("connection", "keep-alive", "transfer-encoding")
            headers = {
                name.lower(): value for name, value in reply.getheaders() if name.lower() not in hop_by_hop
            }
            return reply.status, headers, reply.read()

    def respond(self, request):
        return self.forward(request)


class ChaosRelay(Relay):
    """Drops, delays and throttles at random, and counts what it did in `mischief`."""

    ODDS = {"none": 55, "drop_request": 10, "drop_reply": 10, "fail_after": 5, "throttle": 10, "delay": 10}

    def __init__(self, port):
        super().__init__(port)
        self.random = random.Random(5)
        self.mischief = Counter()

    def respond(self, request):
        (deed,) = self.random.choices(list(self.ODDS), list(self.ODDS.values()))
        self.mischief[deed] += 1
        if deed == "drop_request":
            return None
        if deed == "throttle":
            return self.random.choice([(429, {"Retry-After": "0"}, b""), (503, {}, b"")])
        reply = self.forward(request)
        if deed == "delay":
            self.closing.wait(self.random.uniform(0, 0.3))
        return {"drop_reply": None, "fail_after": (502, {}, b"")}.get(deed, reply)


@contextlib.contextmanager
def refusing_url():
    """An address that is ours for the while, and at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
