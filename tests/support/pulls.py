"""What the tests of pull jobs share. Every job here is called `orders`, and feeds the table of that name."""

import contextlib
import json
import signal
import sqlite3
import subprocess

from support.gateway import BINARY, environment

JANUARY_1 = 1767225600
DAY = 86400
ANY_ROW = {"type": "object"}


def add_job(gateway, source, schema=ANY_ROW, **settings):
    job = {
        "table": "orders",
        "source": "wh",
        "query": "SELECT * FROM orders WHERE at BETWEEN $START AND $END",
        "time_column": "at",
        "start": "2026-01-01T00:00:00Z",
        "retries": 0,
    }
    gateway.add_table("orders", schema)
    gateway.configure(sources={"wh": source}, pulls={"orders": job | settings})
    return gateway


def change_job(gateway, **settings):
    gateway.configure(pulls={"orders": gateway.settings["pulls"]["orders"] | settings})


def until_day(days):
    return ["--to", f"2026-01-{days + 1:02}"]


def pull(gateway, days, *flags):
    """Runs the job over the first days of January, and returns its tally."""
    return json.loads(gateway.run("pull", "run", "orders", "--json", *until_day(days), *flags).stdout)


def failed_pull(gateway, days, *flags, code=1):
    """The same for a run that must fail. Returns what it complained of."""
    return gateway.run("pull", "run", "orders", *until_day(days), *flags, code=code).stderr


@contextlib.contextmanager
def pull_in_background(gateway, days, *flags):
    command = [BINARY, "pull", "run", "orders", *until_day(days), *flags]
    with subprocess.Popen(command, cwd=gateway.folder, env=environment(gateway.env)) as process:
        try:
            yield process
        finally:
            process.kill()
    assert process.returncode in (0, -signal.SIGKILL)


def status(gateway):
    return json.loads(gateway.run("pull", "status", "orders", "--json").stdout)["pulls"][0]


def ids(rows):
    return sorted(row["id"] for row in rows)


class SQLite:
    """A real database, which Landfall reads through its ODBC driver."""

    def __init__(self, path):
        self.path = path
        self.source = {"type": "odbc", "connection": f"Driver=SQLite3;Database={path}"}

    def run(self, sql, rows=((),)):
        with contextlib.closing(sqlite3.connect(self.path)) as connection, connection:
            connection.executemany(sql, rows) if "?" in sql else connection.execute(sql)

    def with_hourly_orders(self, days):
        """Order N is placed N hours into January, so each 24th is at midnight."""
        self.run("CREATE TABLE orders (id INTEGER, at INTEGER, qty INTEGER, note TEXT)")
        rows = [(n, JANUARY_1 + n * 3600, 1, "x" * 100) for n in range(days * 24)]
        self.run("INSERT INTO orders VALUES (?, ?, ?, ?)", rows)
        return self
