"""Two gateways that share a store, under a clock that libfaketime moves."""

import csv
import random
from collections import Counter, defaultdict

import duckdb
import pytest

from support.clock import Clock
from support.gateway import ROOT, wait_for
from support.usage import QUIET, scrape, stats

TABLES = ("meal", "walk")
CLIENTS = ("acme", "nimbus", "zenith")


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path / "clock")


class Traffic:
    """Sends requests, and keeps its own account of them."""

    def __init__(self):
        self.random = random.Random(7)
        self.sums = defaultdict(Counter)

    def send(self, gateway, month, names):
        for _ in range(25):
            client = gateway.clients[self.random.choice(names)]
            table = self.random.choice(TABLES)
            self.sums[month, table, client.name].update(self.request(client, table))

    def request(self, client, table):
        if (kind := self.random.random()) < 0.3:
            body, status = ("{", 400) if kind < 0.15 else ("{}", 422)
            assert client.post(table, body).status == status
            return {"rejected": 1}
        records = self.random.randint(1, 9)
        body = "".join(f'{{"id":{self.random.randrange(10**6)}}}\n' for _ in range(records))
        name = client.post(table, body).json["id"]
        downloads = int(kind > 0.7)
        if downloads:
            assert client.get(f"/api/{table}/files/{name}.json").body.decode() == body
        return {"uploads": 1, "records": records, "bytes": len(body), "downloads": downloads}

    def by_table(self):
        totals = defaultdict(Counter)
        for (month, table, _), sums in self.sums.items():
            totals[month, table].update(sums | Counter(clients=1))
        return {key: QUIET | sums for key, sums in totals.items()}


def keyed(rows, **fixed):
    return {(row["month"], (fixed | row)["table"]): {name: int(row[name]) for name in QUIET} for row in rows}


def from_api(gateway):
    figures = {}
    for table in TABLES:
        months = gateway.clients["acme"].get(f"/api/{table}/statistics").json["months"]
        figures |= keyed([month for month in months if month["clients"]], table=table)
    return figures


def from_duckdb(store):
    """Runs the query that the manual gives."""
    query = (ROOT / "docs/usage.md").read_text().split("```sql")[1].split("```")[0]
    result = duckdb.sql(query.replace("'landing/", f"'{store}/"))
    return keyed(dict(zip(result.columns, row, strict=True)) for row in result.fetchall())


def test_the_api_the_command_and_duckdb_agree_across_a_months_end_and_a_restart(new_gateway, clock, tmp_path):
    store = tmp_path / "shared"
    clock.set("2031-12-31T23:50:00Z")
    # One writes as it goes. The other holds its events, so that a batch spans the month's end.
    fleet = eager, lazy = [
        new_gateway(sinks={"landing": {"type": "local", "path": str(store)}}, usage={"flush_every": flush})
        for flush in ("100ms", "1h")
    ]
    for gateway in fleet:
        grants = {"*": ["write", "read", "download"]}
        gateway.clients = {name: gateway.add_client(name, grants=grants) for name in CLIENTS}
        for table in TABLES:
            gateway.add_table(table)
        gateway.env = clock.env
        gateway.start()

    traffic = Traffic()
    traffic.send(eager, "2031-12", CLIENTS[:2])
    traffic.send(lazy, "2031-12", CLIENTS[1:])
    eager.stop()
    traffic.send(eager.start(), "2031-12", CLIENTS[:2])
    clock.set("2032-01-01T00:00:01Z")
    traffic.send(eager, "2032-01", CLIENTS[:2])
    traffic.send(lazy, "2032-01", CLIENTS[:1])
    wait_for(lambda: ("2032-01", "meal") in from_api(eager), "December to be counted, short of one file")
    lazy.stop()
    lazy.start()

    expected = traffic.by_table()
    assert {sums["clients"] for sums in expected.values()} == {2, 3}
    for gateway in fleet:
        wait_for(lambda gateway=gateway: from_api(gateway) == expected, "the API to agree")
        assert keyed(stats(gateway)) == expected
        assert keyed(csv.DictReader(gateway.run("stats", "rebuild", "--csv").stdout.splitlines())) == expected
        assert from_api(gateway) == expected
    assert from_duckdb(store) == expected
    by_client = {(row["month"], row["table"], row["client"]): row for row in stats(lazy, "--by-client")}
    assert by_client.keys() == traffic.sums.keys()
    assert all(sums.items() <= by_client[key].items() for key, sums in traffic.sums.items())


def test_a_restart_does_not_excuse_a_table_to_which_nothing_ever_came(new_gateway, clock):
    gateway = new_gateway()
    gateway.add_table("meal", expect_every="24h")
    admin = gateway.add_client("admin", admin=True)
    gateway.env = clock.env
    clock.set("2031-06-01T00:00:00Z")
    gateway.start()
    assert not wait_for(lambda: (seen := admin.get("/api/_overview").json)["updated"] and seen)["tables"][0][
        "overdue"
    ]
    gateway.stop()
    clock.set("2031-06-02T01:00:00Z")
    gateway.start()
    wait_for(lambda: scrape(admin)['landfall_table_overdue{table="meal"}'] == 1, "the table to be overdue")
