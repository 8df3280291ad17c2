"""Signing keys, a stand-in identity provider, and senders that keep going while access changes."""

import base64
import functools
import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa

from support.gateway import wait_for
from support.stub import Stub

ISSUER = "https://login.example"
WRITE_MEAL = {"meal": ["write"]}


@functools.cache
def private_key(kind, name="first"):
    """The same key each time for one kind and name."""
    if kind.startswith("RSA"):
        return rsa.generate_private_key(65537, int(kind[3:] or 2048))
    if kind.startswith("Ed"):
        return (ed448.Ed448PrivateKey if kind == "Ed448" else ed25519.Ed25519PrivateKey).generate()
    return ec.generate_private_key({"P-256": ec.SECP256R1, "P-384": ec.SECP384R1}[kind]())


def public_pem(key):
    return key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )


def base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def jwk(key, algorithm="RS256", **members):
    return json.loads(jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key())) | members


def rule(**settings):
    """An entry for a policy's "jwt" list. None leaves a setting out."""
    entry = {"issuer": ISSUER, "audience": "landfall", "subject": "acme"} | settings
    return {name: value for name, value in entry.items() if value is not None}


def token(key, algorithm="RS256", header=None, **claims):
    """Made by PyJWT, to fit rule(). None leaves a claim out."""
    claims = {"iss": ISSUER, "aud": "landfall", "sub": "acme", "exp": int(time.time()) + 3600} | claims
    payload = json.dumps({name: value for name, value in claims.items() if value is not None})
    return jwt.api_jws.encode(payload.encode(), key, algorithm, header)


def bearer(text):
    return {"Authorization": f"Bearer {text}"}


def post(gateway, headers, query=""):
    return gateway.request("POST", f"/api/meal{query}", {"id": 1}, headers)


def logged(gateway, reply):
    """The log's line for a reply."""
    request_id = reply.headers["X-Request-Id"]
    return wait_for(
        lambda: [line for line in gateway.events("request") if line["id"] == request_id], "a log line"
    )[0]


def refusal(gateway, headers):
    """The status of a POST, and the audit log's reason for it."""
    reply = post(gateway, headers)
    return reply.status, logged(gateway, reply).get("refusal")


def has_read_all(gateway, connection):
    """Whether the server has taken in all that was sent on a loopback socket."""
    ports = {connection.getsockname()[1], gateway.port}
    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        _, local, remote, _, queues = line.split()[:5]
        here, there = (int(address.split(":")[1], 16) for address in (local, remote))
        unsent, unread = (int(size, 16) for size in queues.split(":"))
        if {here, there} == ports and (unread if here == gateway.port else unsent):
            return False
    return True


class Provider(Stub):
    """Serves `keys` as a key set, or `outage` while that is set."""

    def __init__(self, *keys, certificate=None):
        self.keys = list(keys)
        self.outage = None
        super().__init__(certificate=certificate)
        self.jwks_url = f"{self.url}/keys"

    def respond(self, _request):
        return self.outage or (200, {}, {"keys": self.keys})


class Senders:
    """Post without pause on open connections, with whatever `headers` is at the time."""

    def __init__(self, gateway, headers, count=4):
        self.gateway, self.headers = gateway, headers
        self.statuses = [Counter() for _ in range(count)]
        self.stopping = threading.Event()
        self.pool = ThreadPoolExecutor(count)
        self.runs = [self.pool.submit(self.send, statuses) for statuses in self.statuses]

    def send(self, statuses):
        with closing(self.gateway.connect()) as connection:
            while not self.stopping.is_set():
                connection.request("POST", "/api/meal", b'{"id":1}', self.headers)
                reply = connection.getresponse()
                reply.read()
                statuses[reply.status] += 1

    def carry_on(self, requests=5):
        """Returns once each sender has had that many more answers."""
        goals = [sum(statuses.copy().values()) + requests for statuses in self.statuses]
        for statuses, goal, run in zip(self.statuses, goals, self.runs, strict=True):
            wait_for(
                lambda s=statuses, g=goal, r=run: r.done() or sum(s.copy().values()) >= g, "more answers"
            )

    def __enter__(self):
        self.carry_on()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.pool.shutdown()
        for run in self.runs:
            run.result()
        self.total = sum(self.statuses, Counter())
