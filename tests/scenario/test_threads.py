"""Every kind of work at once. Under scripts/races, this is where the threads meet."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.disk import PROMPT, drained_ids, meal_gateway
from support.gateway import MEAL_SCHEMA

ROUNDS = 25
PAGES = ["/api", "/api/check", "/api/_overview", "/metrics", "/readyz", "/openapi.json"] + [
    f"/api/meal/{page}" for page in ("schema", "rejects", "statistics", "files")
]


@pytest.mark.parametrize("buffer", [None, PROMPT], ids=["direct", "buffered"])
def test_each_record_lands_once_amid_reloads_replays_and_readers(new_gateway, buffer):
    usage = {"flush_every": "50ms", "rollup_every": "50ms"}
    gateway = meal_gateway(new_gateway, buffer, {"on_invalid": "split"}, usage=usage)
    limited = gateway.add_client("limited", grants={"meal": ["write"]}, rate={"per_second": 10_000})
    gateway.start()

    def send(client, first):
        for number in range(first, first + ROUNDS):
            assert client.post("meal", [{"id": number}, {"id": "bad"}]).status == 207

    def send_with_keys():
        for number in range(2 * ROUNDS, 3 * ROUNDS):
            reply = gateway.acme.post("meal", {"id": number}, {"Idempotency-Key": f"meal-{number}"})
            assert reply.status in (200, 202, 409), reply.body

    def read():
        for page in PAGES * 4:
            assert gateway.admin.get(page).status == 200, page

    def replay():
        for _ in range(5):
            assert gateway.admin.post("meal/rejects/replay", {"all": True}).status == 200

    def knock():
        for number in range(5):
            assert gateway.request("GET", "/api", headers={"X-API-Key": f"wrong-{number}"}).status == 401

    def edit():
        for number in range(5):
            gateway.add_table("meal", MEAL_SCHEMA | {"title": str(number)})
            gateway.add_client(f"newcomer{number}")

    with ThreadPoolExecutor(9) as pool:
        running = [pool.submit(send, gateway.acme, 0), pool.submit(send, limited, ROUNDS)]
        running += map(pool.submit, (send_with_keys, send_with_keys, read, read, replay, knock, edit))
    for each in running:
        each.result()
    assert sorted(drained_ids(gateway)) == list(range(3 * ROUNDS))
