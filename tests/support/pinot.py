"""A strict stand-in for a Pinot 1.4 controller, written from its documented API. It is not Pinot."""

import json
import re
import time
from datetime import UTC, datetime
from decimal import Decimal
from email import message_from_bytes
from urllib.parse import unquote

import pytest

from support.stub import Stub

AUTHORIZATION = "Basic YWRtaW46cGlub3Q="


def to_long(value):
    if not -(2**63) <= int(value) < 2**63:
        raise ValueError(value)
    return int(value)


CONVERSIONS = {
    "LONG": to_long,
    "DOUBLE": float,
    "BIG_DECIMAL": Decimal,
    "BOOLEAN": bool,
    "TIMESTAMP": datetime.fromisoformat,
    "STRING": str,
    "JSON": lambda value: json.dumps(value, default=float),
    "BYTES": bytes.fromhex,
}


def check_times(field, rows):
    """A null stands for the present. Times in a SIMPLE_DATE_FORMAT are not read here."""
    _, unit, kind = field["format"].split(":")[:3]
    ticks = {"SECONDS": 1, "MILLISECONDS": 10**3, "MICROSECONDS": 10**6, "NANOSECONDS": 10**9}
    first, last = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (1971, 2071))
    for value in (row[field["name"]] for row in rows):
        if value is None or kind == "SIMPLE_DATE_FORMAT":
            continue
        if not first <= (value / ticks[unit] if kind == "EPOCH" else value.timestamp()) <= last:
            raise ValueError(f"Invalid segment start/end time: {value} for time column: {field['name']}")


def error(status, message):
    return status, {}, {"code": status, "error": message}


class Pinot(Stub):
    def __init__(self):
        super().__init__()
        self.fields = {}
        self.segments = {}
        self.time_fields = {}

    def sink(self, **settings):
        return {"type": "pinot", "controller": self.url, "authorization": AUTHORIZATION} | settings

    def create(self, schema, table):
        """As POST /schemas and POST /tables would."""
        times = schema.get("dateTimeFieldSpecs", [])
        fields = schema["dimensionFieldSpecs"] + times
        assert schema["schemaName"] == table["tableName"] and table["tableType"] == "OFFLINE"
        assert all(field["dataType"] in CONVERSIONS for field in fields)
        assert all(
            re.match(r"\d+:[A-Z]+:(EPOCH|TIMESTAMP|SIMPLE_DATE_FORMAT:.+)$", t["format"]) for t in times
        )
        assert table["segmentsConfig"].get("timeColumnName") in [None, *(t["name"] for t in times)]
        assert {"tenants", "tableIndexConfig", "metadata"} <= table.keys()
        self.fields[f"{table['tableName']}_OFFLINE"] = fields
        self.segments[f"{table['tableName']}_OFFLINE"] = {}
        time_name = table["segmentsConfig"].get("timeColumnName")
        self.time_fields[f"{table['tableName']}_OFFLINE"] = [t for t in times if t["name"] == time_name]

    def rows(self, table):
        return [row for segment in list(self.segments[f"{table}_OFFLINE"].values()) for row in segment]

    def respond(self, request):
        return self.serve(request)

    def serve(self, request):
        if request.headers["Authorization"] != AUTHORIZATION:
            return error(401, "HTTP 401 Unauthorized")
        match request.method, unquote(request.path).split("/")[1:]:
            case "POST", ["ingestFromFile"]:
                return self.ingest(request)
            case "GET", ["tables"]:
                return 200, {}, {"tables": [name.removesuffix("_OFFLINE") for name in self.segments]}
            case "GET", ["segments", table] if table in self.segments:
                return 200, {}, [{"OFFLINE": list(self.segments[table])}]
            case "DELETE", ["segments", table, name] if table in self.segments:
                self.segments[table].pop(name, None)
                return 200, {}, {"status": "Segment deleted"}
        return error(404, "Not found")

    def ingest(self, request):
        table, config = request.query["tableNameWithType"], json.loads(request.query["batchConfigMapStr"])
        if table not in self.segments:
            return error(500, f"Caught exception when ingesting file into table: {table}.")
        if config.get("inputFormat") != "json" or not all(isinstance(each, str) for each in config.values()):
            return error(400, "Bad batch config")
        name = f"{table}_{time.time_ns()}"
        if config.get("segmentNameGenerator.type") == "fixed":
            name = config["segmentNameGenerator.configs.segment.name"]
        head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
        (part,) = message_from_bytes(head + request.body).get_payload()
        lines = part.get_payload(decode=True).splitlines()
        if re.search(r'[\\/:*?"<>|]', name) or part.get_param("name", header="Content-Disposition") != "file":
            return error(400, "Illegal argument")
        try:
            rows = [self.convert(self.fields[table], json.loads(line, parse_float=Decimal)) for line in lines]
            for field in self.time_fields[table]:
                check_times(field, rows)
        except ValueError as problem:
            return error(500, f"Caught exception when ingesting file into table: {table}. {problem}")
        if not rows:
            return error(500, "Cannot build an empty segment")
        self.segments[table][name] = rows
        return 200, {}, {"status": f"Successfully ingested file into table: {table} as segment: {name}"}

    @staticmethod
    def convert(fields, record):
        row = {}
        for field in fields:
            name, value = field["name"], record.get(field["name"])
            try:
                row[name] = None if value is None else CONVERSIONS[field["dataType"]](value)
            except (ValueError, TypeError, ArithmeticError):
                raise ValueError(f"Error transforming data type for column: {name} from {value}") from None
            if isinstance(row[name], str):
                row[name] = row[name][: field.get("maxLength", 512)]
        return row


@pytest.fixture
def pinot():
    with Pinot() as server:
        yield server
