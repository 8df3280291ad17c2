"""Reads and makes usage events and metrics."""

import json
import re
import uuid
from datetime import UTC, datetime

from support.gateway import write_atomically

QUIET = {"uploads": 0, "records": 0, "bytes": 0, "rejected": 0, "downloads": 0, "clients": 0}


def month_name(months_back=0):
    now = datetime.now(UTC)
    year, month = divmod(now.year * 12 + now.month - 1 - months_back, 12)
    return f"{year}-{month + 1:02}"


def stored_events(folder):
    """`folder` is the sink's."""
    files = sorted((folder / "usage").rglob("*.json"))
    return [json.loads(line) for path in files for line in path.read_text().splitlines()]


def event_line(day, **changes):
    event = {"time": f"{day}T12:00:00.000Z", "id": str(uuid.uuid4()), "table": "meal", "client": "acme"}
    event |= {"action": "upload", "outcome": "ok", "records": 1, "bytes": 10, "refused": 0}
    return json.dumps(event | changes) + "\n"


def put_events(gateway, day, text):
    """Adds a file to the store, as another replica would."""
    path = gateway.folder / f"landing/usage/v1/month={day[:7]}/date={day}/{uuid.uuid4()}.json"
    write_atomically(path, text)
    return path


def stats(gateway, *arguments):
    return json.loads(gateway.run("stats", *arguments, "--json").stdout)["months"]


def scrape(client):
    """Each series, spelled as exported, with its value."""
    reply = client.get("/metrics")
    assert reply.status == 200
    return {name: float(value) for name, value in re.findall(r"^(\w.*) (\S+)$", reply.body.decode(), re.M)}


def list_files(client, table, limit=100):
    files, cursor = [], ""
    while cursor is not None:
        page = client.get(f"/api/{table}/files?limit={limit}&cursor={cursor}").json
        assert len(page["files"]) <= limit
        files += page["files"]
        cursor = page["next"]
    return files
