"""Batches of events, as Event Grid and CloudEvents brokers regroup them."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

from support.gateway import wait_for


def event(number, **attributes):
    """Every tenth is bad."""
    data = {"id": number, "kcal": 9000 if number % 10 == 9 else 310}
    return {"id": f"e-{number}", "source": "/canteen", "data": data} | attributes


def send(client, numbers):
    return client.post("meal", [event(number) for number in numbers])


def race(clients, count):
    """Each sends all the events, in its own order and groups, and tries a batch again until it is taken."""

    def send_all(seed):
        numbers = random.Random(seed).sample(range(count), count)
        size = count // (seed + 1)
        for start in range(0, count, size):

            def is_taken(batch=numbers[start : start + size]):
                status = send(clients[seed], batch).status
                assert status in (200, 503)
                return status == 200

            wait_for(is_taken, "the batch to be taken")

    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(send_all, range(len(clients))))


def assert_each_is_there_once(gateway, count):
    assert sorted(record["id"] for record in gateway.landed("meal")) == [
        n for n in range(count) if n % 10 != 9
    ]
    kept = [json.loads(body) for body, _ in gateway.rejects("bad_records", "meal")]
    assert sorted(each["data"]["id"] for [each] in kept) == list(range(9, count, 10))
