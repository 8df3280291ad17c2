"""A strict stand-in for Snowflake's SQL API v2, written from its documentation. It runs no SQL."""

import base64
import gzip
import hashlib
import json
import uuid

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from support.stub import Stub

SUBJECT = "XY12345.LOADER"
PASSPHRASE = "open sesame"
REQUEST_KEYS = {"statement", "timeout", "database", "schema", "warehouse", "role", "bindings", "parameters"}


class SqlError(Exception):
    """Takes the SQLSTATE and the message."""


def column(name, kind, scale=None, nullable=True):
    return {"name": name, "type": kind, "scale": scale, "nullable": nullable}


def write_key(path):
    key = rsa.generate_private_key(65537, 2048)
    locked = serialization.BestAvailableEncryption(PASSPHRASE.encode())
    path.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked))
    return key.public_key()


class Snowflake(Stub):
    """Set `answer`: it takes a statement and the values bound to it, and gives the columns and the rows."""

    def __init__(self, key_path):
        super().__init__()
        self.key_path = key_path
        self.public_key = write_key(key_path)
        self.answer = None
        self.partition_rows = 10
        self.polls_needed = 2
        self.status_while_running = 202  # or 429, for a poll
        self.statements = {}
        self.handles = {}
        self.cancelled = []

    def source(self, **settings):
        login = {"account": "xy12345.eu-west-1", "user": "loader", "passphrase": PASSPHRASE}
        place = {"url": self.url, "warehouse": "WH", "database": "DB", "private_key_file": str(self.key_path)}
        return {"type": "snowflake"} | login | place | settings

    def is_logged_in(self, headers):
        der = self.public_key.public_bytes(
            serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        issuer = f"{SUBJECT}.SHA256:{base64.b64encode(hashlib.sha256(der).digest()).decode()}"
        try:
            token = headers["Authorization"].removeprefix("Bearer ")
            claims = jwt.decode(token, self.public_key, ["RS256"], issuer=issuer)
        except jwt.InvalidTokenError:
            return False
        is_key_pair = headers["X-Snowflake-Authorization-Token-Type"] == "KEYPAIR_JWT"
        return is_key_pair and claims["sub"] == SUBJECT and claims["exp"] - claims["iat"] <= 3600

    def respond(self, request):
        return self.serve(request)

    def serve(self, request):
        if not request.headers["User-Agent"] or request.headers["Accept"] != "application/json":
            return 400, {}, {"message": "A User-Agent and an Accept header are required."}
        if not self.is_logged_in(request.headers):
            return 401, {}, {"code": "390144", "message": "JWT token is invalid."}
        match request.method, request.path.removeprefix("/api/v2/statements").split("/")[1:]:
            case "POST", [] if request.headers["Content-Type"] == "application/json":
                return self.submit(request)
            case "GET", [handle] if "partition" in request.query:
                data = self.partitions(handle)[1][int(request.query["partition"])]
                return 200, {"Content-Encoding": "gzip"}, gzip.compress(json.dumps({"data": data}).encode())
            case "GET", [handle]:
                return self.poll(handle)
            case "POST", [handle, "cancel"]:
                self.cancelled.append(self.statements[handle]["statement"])
                return 200, {}, {"code": "000604"}
        return 404, {}, {"message": "Not found"}

    def submit(self, request):
        body, request_id = json.loads(request.body), uuid.UUID(request.query["requestId"])
        bindings = body.get("bindings", {})
        numbers = [str(n + 1) for n in range(body["statement"].count("?"))]
        if body.keys() - REQUEST_KEYS or list(bindings) != numbers:
            return 400, {}, {"message": "Invalid payload"}
        if not all(
            isinstance(each["value"], str) and each["type"] in ("TEXT", "FIXED") for each in bindings.values()
        ):
            return 400, {}, {"message": "Invalid binding"}
        if request.query.get("retry") != "true" or request_id not in self.handles:
            self.handles[request_id] = str(uuid.uuid4())
            self.statements[self.handles[request_id]] = body | {"polls": 0}
        return self.poll(self.handles[request_id])

    def partitions(self, handle):
        body = self.statements[handle]
        if body["statement"] == "SELECT CURRENT_VERSION()":
            return [column("CURRENT_VERSION()", "text")], [[["9.1.0"]]]
        values = [each["value"] for each in body.get("bindings", {}).values()]
        columns, rows = self.answer(body["statement"], values)
        return columns, [
            rows[at : at + self.partition_rows] for at in range(0, len(rows), self.partition_rows)
        ]

    def poll(self, handle):
        body = self.statements[handle]
        body["polls"] += 1
        if body["polls"] <= self.polls_needed and "CURRENT_VERSION" not in body["statement"]:
            status = self.status_while_running if body["polls"] > 1 else 202
            return status, {}, {"code": "333334", "statementHandle": handle}
        try:
            columns, partitions = self.partitions(handle)
        except SqlError as problem:
            state, message = problem.args
            return (
                422,
                {},
                {"code": "000904", "message": message, "sqlState": state, "statementHandle": handle},
            )
        metadata = {"numRows": sum(map(len, partitions)), "rowType": columns}
        if partitions:
            metadata["partitionInfo"] = [{"rowCount": len(each)} for each in partitions]
        first = partitions[0] if partitions else []
        return (
            200,
            {},
            {"resultSetMetaData": metadata, "data": first, "code": "090001", "statementHandle": handle},
        )


@pytest.fixture
def snowflake(tmp_path):
    with Snowflake(tmp_path / "snowflake.p8") as server:
        yield server
