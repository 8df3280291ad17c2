"""Three replicas behind HAProxy, under load, while things fail. FLEET_ROUNDS and FLEET_SEED vary the run."""

import contextlib
import http.client
import itertools
import json
import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.fleet import new_fleet  # noqa: F401
from support.gateway import free_port, wait_for
from support.link import Link
from support.postgres import Database, database, postgres  # noqa: F401
from support.servers import Server
from support.stores import fetch, new_store, store_servers  # noqa: F401

ROUNDS = int(os.environ.get("FLEET_ROUNDS", "10"))
SEED = int(os.environ.get("FLEET_SEED", "1"))
SENDERS = 8
TABLES = ("direct", "buffered", "both")


class Site:
    """The fleet, each replica's link to the database, the balancer, and senders who retry under keys."""

    def __init__(self, fleet, links, postgres, balancer):
        self.fleet, self.links, self.postgres, self.balancer = fleet, links, postgres, balancer
        self.key = fleet.add_client("acme", grants={"*": ["write"]})[0].key
        self.numbers = itertools.count()
        self.acknowledged = {table: [] for table in TABLES}
        self.failures = Counter()
        self.stopping = threading.Event()
        self.abandoned = threading.Event()

    def try_once(self, table, ids):
        headers = {"X-API-Key": self.key, "Idempotency-Key": str(ids[0])}
        # An impatient sender, so that a retry meets a first try which is still alive.
        connection = http.client.HTTPConnection("127.0.0.1", self.balancer.port, timeout=self.patience)
        try:
            with contextlib.closing(connection):
                connection.request("POST", f"/api/{table}", json.dumps([{"id": n} for n in ids]), headers)
                response = connection.getresponse()
                status, reply = response.status, response.read()
        except (OSError, http.client.HTTPException):
            status, reply = "no reply", None
        if status in (200, 202):
            assert json.loads(reply)["accepted"] == len(ids)
            return json.loads(reply)["id"]
        assert status in ("no reply", 409, 502, 503), reply
        self.failures[status] += 1
        return None

    def deliver(self, table, ids):
        return wait_for(lambda: self.abandoned.is_set() or self.try_once(table, ids), "a 2xx")

    def send(self, seed):
        chance = random.Random(seed)
        while not self.stopping.is_set():
            table = chance.choice(TABLES)
            ids = [next(self.numbers) for _ in range(chance.choice([1, 1, 5]))]
            first = self.deliver(table, ids)
            self.acknowledged[table].extend(ids)
            if chance.random() < 0.3:  # as if the reply had been lost
                assert self.deliver(table, ids) == first

    @contextlib.contextmanager
    def load(self, patience):
        self.patience = patience
        with ThreadPoolExecutor(SENDERS) as pool:
            self.senders = [pool.submit(self.send, SEED * SENDERS + number) for number in range(SENDERS)]
            try:
                yield
                self.stopping.set()
                for sender in self.senders:
                    sender.result()
            finally:
                self.stopping.set()
                self.abandoned.set()

    def await_progress(self):
        def count():
            for sender in self.senders:
                assert not sender.done(), sender.exception()
            return sum(map(len, self.acknowledged.values()))

        before = count()
        wait_for(lambda: count() > before + 40, "progress")

    def kill(self, index, seconds):
        self.fleet[index].kill()
        time.sleep(seconds)
        self.fleet[index].start()

    def pause(self, index, seconds):
        self.fleet[index].process.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        self.fleet[index].process.send_signal(signal.SIGCONT)

    def cut_off(self, index, seconds):
        self.links[index].stall()
        time.sleep(seconds)
        self.links[index].mend()

    def cut_off_and_kill(self, index, seconds):
        """It dies with acknowledged keys that only its log knows, and starts without the database."""
        self.links[index].cut()
        self.kill(index, seconds)
        self.links[index].mend()

    def restart_database(self, _index, _seconds):
        self.postgres.stop(signal.SIGQUIT)  # as in a crash
        self.postgres.start()

    def check(self, store):
        for replica in self.fleet:
            replica.run("drain", "--timeout", "60s")
        for table, ids in self.acknowledged.items():
            landed = Counter(record["id"] for record in store.landed(table))
            wanted = Counter(ids * (2 if table == "both" else 1))
            assert ids and not wanted - landed, f"lost from {table}"
            assert not landed - wanted, f"doubled in {table}"


@pytest.fixture
def new_site(new_fleet, postgres, database, tmp_path):
    with contextlib.ExitStack() as stack:

        def make(store, lease):
            sinks = {
                "direct": store.settings,
                "buffered": store.settings | {"buffer": {"flush_seconds": "200ms"}},
            }
            fleet = new_fleet(3, sinks=sinks, quarantine="direct", fleet={"lease": lease})
            for table in TABLES:
                fleet.add_table(table, sinks=list(sinks) if table == "both" else [table])
            balancer = Server(
                "haproxy", tmp_path, lambda server: fetch(f"http://127.0.0.1:{server.port}/readyz")
            )
            links = [stack.enter_context(Link(database.port)) for _ in fleet]
            for replica, link in zip(fleet, links, strict=True):
                balancer.ports.append(free_port())
                replica.configure(listen=f"127.0.0.1:{balancer.ports[-1]}")
                replica.env["FLEET_URL"] = Database(link.port, database.name).url
            site = Site(fleet, links, postgres, balancer)
            stack.callback(fleet.stop)
            fleet.start()
            stack.enter_context(balancer)
            return site

        yield make


@pytest.mark.parametrize(("kind", "rounds"), [("local", ROUNDS), ("s3", 5)])
def test_every_acknowledged_record_lands_once(new_site, new_store, kind, rounds):
    store = new_store(kind)
    site = new_site(store, lease="1s")
    chance = random.Random(SEED)
    faults = [site.kill, site.pause, site.cut_off, site.cut_off_and_kill, site.restart_database]
    with site.load(patience=0.7):
        for number in range(rounds):
            if number % len(faults) == 0:
                chance.shuffle(faults)
            site.await_progress()
            # For less than the lease, or for long enough that another replica takes over.
            faults[number % len(faults)](chance.randrange(3), chance.choice([0.2, 1.6, 1.6]))
    assert site.failures, "no fault met a request"
    site.check(store)
    print(f"{rounds} rounds, {next(site.numbers)} records, retries after {dict(site.failures)}")


def test_a_rolling_restart_refuses_no_request(new_site, new_store):
    store = new_store("local")
    site = new_site(store, lease="15s")
    with site.load(patience=60):
        for replica in site.fleet:
            site.await_progress()
            replica.stop()
            replica.start()
        site.await_progress()
    assert not site.failures
    site.check(store)
