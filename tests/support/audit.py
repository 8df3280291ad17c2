"""Looks at the audit trail, and takes it away."""

import json
import sqlite3
from contextlib import closing, contextmanager


def trail(gateway, *flags):
    return [json.loads(line) for line in gateway.run("audit", "--json", *flags).stdout.splitlines()]


def deeds(gateway, action):
    return [(each["action"], each["object"], each["outcome"]) for each in trail(gateway, "--action", action)]


def verify(gateway, *flags, code=0):
    return json.loads(gateway.run("audit", "verify", "--json", *flags, code=code).stdout)


def copied_lines(gateway):
    files = sorted(gateway.folder.glob("landing/audit/v1/*/*.jsonl"))
    return [line for path in files for line in path.read_text().splitlines()]


def tamper(gateway, script):
    with closing(sqlite3.connect(gateway.folder / "state/audit.db", timeout=60)) as db:
        db.executescript(script)


@contextmanager
def unwritable_trail(gateway):
    trail(gateway)
    tamper(
        gateway, "CREATE TRIGGER full BEFORE INSERT ON audit_entries BEGIN SELECT raise(ABORT, 'full'); END"
    )
    yield
    tamper(gateway, "DROP TRIGGER full")
