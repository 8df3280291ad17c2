"""kill -9 at random moments under load. CRASH_ROUNDS and CRASH_SEED vary the run."""

import http.client
import itertools
import json
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from support.disk import drained_ids, local_sink, meal_gateway
from support.gateway import wait_for

ROUNDS = int(os.environ.get("CRASH_ROUNDS", "20"))
SEED = int(os.environ.get("CRASH_SEED", "1"))
SENDERS = 8
BUSY_BUFFER = {"flush_seconds": "30ms", "file_bytes": "64KiB"}


class Load:
    """Senders of numbered records. With keys, each retries a batch until it is acknowledged."""

    def __init__(self, gateway, with_keys):
        self.gateway = gateway
        self.with_keys = with_keys
        self.numbers = itertools.count()
        self.acknowledged = []
        self.interrupted = []
        self.crashes = 0
        self.serving = threading.Event()
        self.serving.set()
        self.stopping = threading.Event()
        self.abandoned = threading.Event()

    def send(self, seed):
        chance = random.Random(seed)
        previous = None
        while not self.stopping.is_set():
            ids = [next(self.numbers) for _ in range(chance.choice([1, 1, 1, 5, 60]))]
            crashes = self.crashes
            if self.deliver(ids):
                self.acknowledged.extend(ids)
            if self.with_keys and previous and self.crashes != crashes:
                self.deliver(previous)  # as if the last reply before the crash had been lost
            previous = ids

    def deliver(self, ids):
        while not self.try_once(ids):
            if not self.with_keys or self.abandoned.is_set():
                return False
        return True

    def try_once(self, ids):
        body = json.dumps([{"id": number, "item": "x" * 200} for number in ids]).encode()
        headers = {"X-API-Key": self.gateway.acme.key}
        if self.with_keys:
            headers["Idempotency-Key"] = str(ids[0])
        if not self.serving.wait(0.5):
            return False
        try:
            with closing(self.gateway.connect()) as connection:
                connection.request("POST", "/api/meal", body, headers)
                response = connection.getresponse()
                reply = response.read()
        except (OSError, http.client.HTTPException):
            self.interrupted.append(ids)
            return False
        assert response.status in (200, 202) and json.loads(reply)["accepted"] == len(ids), reply
        return True

    def crash_and_restart(self):
        self.serving.clear()  # the old port is no longer ours
        self.gateway.kill()
        self.crashes += 1
        self.gateway.start()
        self.serving.set()

    @contextmanager
    def running(self):
        with ThreadPoolExecutor(SENDERS) as pool:
            senders = [pool.submit(self.send, SEED * SENDERS + number) for number in range(SENDERS)]
            try:
                yield
                self.stopping.set()
                for sender in senders:
                    sender.result(120)
            finally:
                self.stopping.set()
                self.abandoned.set()


def crash_under_load(gateway, rounds, with_keys):
    chance = random.Random(SEED)
    load = Load(gateway.start(), with_keys)
    with load.running():
        for _ in range(rounds):
            # One kill in four comes straight after the start, while the last crash is being cleared up.
            if chance.random() < 0.75:
                before = len(load.acknowledged)
                wait_for(lambda before=before: len(load.acknowledged) > before, "progress")
                time.sleep(chance.uniform(0, 0.15))
            load.crash_and_restart()
    assert load.interrupted, "no kill met a request in flight"
    return load.acknowledged


@pytest.mark.parametrize("buffer", [None, BUSY_BUFFER], ids=["direct", "buffered"])
def test_with_keys_every_acknowledged_record_lands_exactly_once(new_gateway, buffer):
    gateway = meal_gateway(new_gateway, buffer)
    acknowledged = crash_under_load(gateway, ROUNDS, with_keys=True)
    landed = Counter(drained_ids(gateway))
    assert [number for number in acknowledged if landed[number] != 1] == []
    assert landed.total() == len(acknowledged)
    assert gateway.events("buffer_damaged") == []


@pytest.mark.parametrize("buffer", [None, BUSY_BUFFER], ids=["direct", "buffered"])
def test_every_acknowledged_record_survives_and_no_file_is_partial(new_gateway, buffer):
    gateway = meal_gateway(new_gateway, buffer)
    acknowledged = crash_under_load(gateway, max(ROUNDS // 4, 3), with_keys=False)
    landed = Counter(drained_ids(gateway))
    assert [number for number in acknowledged if landed[number] != 1] == []
    for path in gateway.files("incoming", "meal"):
        text = path.read_text()
        records = [json.loads(line) for line in text.splitlines()]
        assert path.suffix == ".json" and text.endswith("\n")
        assert buffer or len(records) in (1, 5, 60)


def test_every_acknowledged_record_is_in_parquet_exactly_once(new_gateway):
    gateway = meal_gateway(new_gateway, sinks={"landing": local_sink(BUSY_BUFFER, format="parquet")})
    acknowledged = crash_under_load(gateway, max(ROUNDS // 4, 3), with_keys=True)
    gateway.run("drain", "--timeout", "60s")
    landed = [json.loads(line)["id"] for line in gateway.run("cat", "meal").stdout.splitlines()]
    assert sorted(landed) == sorted(acknowledged)
    assert {path.suffix for path in gateway.files("incoming", "meal")} == {".parquet"}
    assert gateway.events("buffer_columns_lost") == []
