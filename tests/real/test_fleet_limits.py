"""Quotas, rates, last uses and the quarantine's cap count for a whole fleet."""

import itertools
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from support.disk import FaultyDisk
from support.fleet import new_fleet  # noqa: F401
from support.gateway import wait_for
from support.postgres import database, pooled, postgres  # noqa: F401

WRITER = {"grants": {"meal": ["write"]}}


@pytest.fixture
def serving(new_fleet):
    """Starts a fleet, and gives it with the client `acme` for each replica."""

    def start(size, policy, **settings):
        fleet = new_fleet(size, fleet={"lease": "3s"}, **settings)
        fleet.add_table("meal", {"type": "object", "required": ["id"]})
        clients = fleet.add_client("acme", **WRITER | policy)
        return fleet.start(), clients

    return start


def quota(records):
    return {"quota": {"records_per_day": records}}


def send(client, count):
    return client.post("meal", [{"id": 1}] * count)


def use_up(client, batch):
    """Returns how many records were taken before the first 429."""
    taken = 0
    while (status := send(client, batch).status) != 429:
        assert status in (200, 503)
        taken += batch if status == 200 else 0
    return taken


def test_replicas_that_race_for_a_quota_land_exactly_that_much(serving, pooled):
    fleet, clients = serving(3, quota(1000), url=pooled.url)
    with ThreadPoolExecutor(6) as pool:
        taken = sum(pool.map(use_up, clients * 2, [1, 7, 30, 11, 5, 1]))
    assert taken == len(fleet.landed("meal")) == 1000


def test_one_request_can_use_what_other_replicas_had_in_hand(serving):
    _, clients = serving(3, quota(1000))
    assert [send(client, 1).status for client in clients] == [200] * 3
    assert wait_for(lambda: (status := send(clients[0], 997).status) != 503 and status) == 200
    assert [use_up(client, 1) for client in clients] == [0] * 3
    assert '"records";r=0' in send(clients[1], 1).headers["RateLimit"]
    assert send(clients[1], 1001).status == 413


def test_kills_refill_no_quota_and_cost_little_of_it(serving):
    fleet, clients = serving(2, quota(2000))
    chance = random.Random(1)
    for victim in (0, 1):
        for _ in range(5):
            assert send(clients[victim], chance.randint(1, 40)).status == 200
        fleet[victim].kill()
        fleet[victim].start()
    use_up(clients[0], 100)
    use_up(clients[0], 5)
    assert 1780 <= len(fleet.landed("meal")) <= 2000


def test_a_stop_costs_none_of_a_quota(serving):
    fleet, clients = serving(2, quota(1000))
    assert send(clients[0], 10).status == 200
    fleet[0].stop()
    assert send(clients[1], 990).status == 200
    assert send(clients[1], 1).status == 429


def test_without_the_database_a_client_gets_what_the_replica_holds_and_then_503(serving, postgres):
    fleet, clients = serving(2, quota(1000))
    assert send(clients[0], 200).status == 200
    postgres.stop()
    try:
        assert send(clients[0], 40).status == 200
        for client in clients:
            reply = send(client, 1)
            assert reply.status == 503
            assert reply.headers["Retry-After"]
    finally:
        postgres.start()
    assert use_up(clients[0], 20) == 760
    assert len(fleet.landed("meal")) == 1000


def test_most_requests_ask_nothing_of_the_database(serving, database):
    _, (client,) = serving(1, quota(1_000_000) | {"rate": {"per_second": 10_000}})
    assert send(client, 1).status == 200
    with psycopg.connect(database.url) as connection:
        connection.execute("LOCK landfall.paces")
        assert {send(client, 10).status for _ in range(100)} == {200}


def test_a_first_start_brings_in_each_replicas_count_once(new_fleet):
    fleet = new_fleet(2)
    fleet.add_table("meal", {"type": "object"})
    clients = fleet.add_client("acme", **WRITER | quota(100))
    joined = (fleet[0].folder / "landfall.json").read_text()
    for replica, client in zip(fleet, clients, strict=True):
        replica.write("landfall.json", {k: v for k, v in json.loads(joined).items() if k != "fleet"})
        replica.start()
        assert send(client, 30).status == 200
        replica.stop()
        replica.write("landfall.json", joined)
    fleet.start().stop()
    fleet.start()
    assert use_up(clients[1], 1) == 40


def test_a_key_used_on_one_replica_shows_as_used_on_another(serving):
    fleet, clients = serving(2, {})

    def last_used():
        return json.loads(fleet[1].run("key", "list", "acme", "--json").stdout)["last_used"]

    assert last_used() is None
    assert send(clients[0], 1).status == 200
    wait_for(last_used)


@pytest.mark.parametrize("spread", [(0, 1, 2), (0,)], ids=["round-robin", "one-replica"])
def test_a_rate_holds_however_the_traffic_is_spread(serving, spread):
    rate, burst = 20, 10
    _, clients = serving(3, {"rate": {"per_second": rate, "burst": burst}})
    began, admitted = time.monotonic(), 0
    for replica in itertools.cycle(spread):
        admitted += clients[replica].get("/api").status == 200
        if admitted == 120:
            break
    assert admitted == pytest.approx(burst + rate * (time.monotonic() - began), rel=0.2)


def test_the_quarantines_cap_is_shared_and_a_purge_anywhere_makes_room(serving, database):
    fleet, clients = serving(2, {}, limits={"quarantine_bytes": 50_000})

    def is_kept(client, size):
        return client.post("meal", {"note": "x" * size}).json["kept"]

    assert is_kept(clients[0], 40_000)
    wait_for(lambda: database.run("SELECT 1 FROM landfall.reject_bytes WHERE bytes > 40000"))
    fleet[1].stop()
    fleet[1].start()
    assert not is_kept(clients[1], 20_000)
    fleet[0].run("rejects", "purge", "meal", "--all")
    wait_for(lambda: is_kept(clients[1], 40_000))


def test_a_count_from_before_a_purge_does_not_fill_the_quarantine_again(new_fleet, database):
    fleet = new_fleet(2, limits={"quarantine_bytes": 50_000})
    fleet.add_table("meal", {"type": "object", "required": ["id"]})
    acme, other = fleet.add_client("acme", **WRITER), fleet.add_client("other", **WRITER)
    disk = FaultyDisk(fleet[1])
    fleet.start()

    def has_bytes(client):
        return database.run(f"SELECT 1 FROM landfall.reject_bytes WHERE client = '{client}' AND bytes > 0")

    def has_counted():
        return acme[1].get("/api/meal/rejects").json["complete"]

    wait_for(has_counted)
    disk.on("sync", "*/rejects.db", "hang")
    assert acme[0].post("meal", {"note": "x" * 40_000}).json["kept"]
    wait_for(lambda: has_bytes("acme"))
    with ThreadPoolExecutor() as pool:
        pool.submit(wait_for, lambda: has_counted() and disk.mark.exists())
        try:
            disk.wait_until_struck()
            fleet[0].run("rejects", "purge", "meal", "--all")
        finally:
            disk.mend()
    assert other[1].post("meal", {}).json["kept"]
    wait_for(lambda: has_bytes("other"))
    assert not has_bytes("acme")
