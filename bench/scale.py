"""What a record costs as bodies, clients, tables and connections grow tenfold, and with a JWT for a key.

The requests go through all the clients and tables in turn."""

import hashlib
import json
import resource
import shutil
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

import harness

SIGNING_KEY = rsa.generate_private_key(65537, 2048)


@dataclass(frozen=True)
class Shape:
    records: int = 1
    clients: int = 100
    tables: int = 50
    connections: int = 256
    token: bool = False


SHAPES = {
    "usual: 1 record, 100 clients, 50 tables, 256 connections": Shape(),
    "1,000 clients": Shape(clients=1000),
    "500 tables": Shape(tables=500),
    "2,560 connections": Shape(connections=2560),
    "one client and table, with a key": Shape(clients=1, tables=1),
    "the same, with a repeated RS256 token": Shape(clients=1, tables=1, token=True),
    "batches of 1,000, 16 connections": Shape(records=1000, clients=1, tables=1, connections=16),
    "batches of 10,000, 16 connections": Shape(records=10000, clients=1, tables=1, connections=16),
}


def lay_out(folder: Path, shape: Shape) -> Path:
    issuer = {"issuer": "https://login.example", "audience": "landfall", "algorithms": ["RS256"]}
    public_key = SIGNING_KEY.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    # Flushed often, so that the drain's work is counted.
    buffer = {"flush_seconds": 1} if shape.records == 1 else False
    settings = {"sinks": {"landing": {"type": "local", "buffer": buffer}}}
    harness.make_gateway(
        folder, settings, {"jwt": [{**issuer, "subject": "*", "public_key_file": str(folder / "public.pem")}]}
    )
    (folder / "public.pem").write_bytes(public_key)
    for number in range(shape.tables):
        shutil.copyfile(harness.SCHEMA, folder / "schemas" / f"table{number}.json")
    for number in range(shape.clients):
        keys = [{"id": "k1", "sha256": hashlib.sha256(f"{harness.KEY}{number}".encode()).hexdigest()}]
        (folder / "policies" / f"client{number}.json").write_text(
            json.dumps({"keys": keys, "grants": {"*": ["write"]}})
        )
    turns = range(max(shape.clients, shape.tables))
    (folder / "routes").write_text(
        "".join(f"table{turn % shape.tables} {harness.KEY}{turn % shape.clients}\n" for turn in turns)
    )
    return folder


def measure(folder: Path, shape: Shape, seconds: int) -> tuple[float, float]:
    claims = {"iss": "https://login.example", "aud": "landfall", "exp": int(time.time()) + 3600}
    headers = {"Authorization": f"Bearer {jwt.encode(claims, SIGNING_KEY, 'RS256')}"} if shape.token else None
    routes = folder / "routes" if shape.clients > 1 else None
    body = harness.records(shape.records)
    with harness.serving(folder) as server:
        harness.settle(server)
        cpu = server.cpu_seconds()
        load = harness.load(server, body, shape.connections, seconds, headers, routes)
        if load.failures:
            raise SystemExit(f"{load.failures} requests failed")
        harness.settle(server)
        return load.per_second * shape.records, (server.cpu_seconds() - cpu) * 1e6 / (
            load.requests * shape.records
        )


def main() -> None:
    rounds, seconds = (1, 1) if harness.arguments(__doc__).parse_args().quick else (5, 3)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # Nothing is deleted until the end: ext4 is slow to create files for a minute after many are deleted.
    with harness.scratch() as root:
        gateways = {shape: lay_out(root / str(number), shape) for number, shape in enumerate(SHAPES.values())}
        samples = [
            [measure(folder, shape, seconds) for shape, folder in gateways.items()] for _ in range(rounds)
        ]
    print("| | records/s | CPU µs a record |\n|---|--:|--:|")
    for title, taken in zip(SHAPES, zip(*samples, strict=True), strict=True):
        rate, cpu_us = (statistics.median(column) for column in zip(*taken, strict=True))
        print(f"| {title} | {rate:,.0f} | {cpu_us:.1f} |")


if __name__ == "__main__":
    main()
