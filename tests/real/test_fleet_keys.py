"""One Idempotency-Key for all the replicas of a fleet."""

import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.clock import clock_of
from support.disk import PATIENT, PROMPT, FaultyDisk, landed_ids, local_sink, meal_gateway, segments
from support.fleet import new_fleet  # noqa: F401
from support.gateway import wait_for
from support.link import Link
from support.postgres import Database, database, pooled, postgres  # noqa: F401

both_ways = pytest.mark.parametrize("buffer", [None, PROMPT], ids=["direct", "buffered"])


@pytest.fixture
def meal_fleet(new_fleet):
    def make(buffer=None, size=2, url=None, lease="2s"):
        fleet = new_fleet(size, url, sinks={"landing": local_sink(buffer)}, fleet={"lease": lease})
        fleet.add_table("meal")
        fleet.acme = fleet.add_client("acme", grants={"meal": ["write"]})
        return fleet

    return make


@pytest.fixture
def link(database):
    with Link(database.port) as made:
        made.url = Database(made.port, database.name).url
        yield made


def post(client, number, key="lunch"):
    return client.post("meal", {"id": number}, {"Idempotency-Key": key} if key else None)


def post_until_taken(client, number, key="lunch"):
    def attempt():
        reply = post(client, number, key)
        assert reply.status in (200, 202, 409, 503), reply.body
        return reply.status < 300 and reply

    return wait_for(attempt, "a 2xx")


def crash_with_a_logged_request(fleet):
    disk = FaultyDisk(fleet[0])
    fleet.start()
    disk.on("sync", "*.log", "kill")
    with pytest.raises(ConnectionError):
        post(fleet.acme[0], 1)
    disk.wait_for_the_crash()


def drained(fleet):
    for replica in fleet:
        replica.run("drain", "--timeout", "60s")
    return sorted(landed_ids(fleet[0]))


@both_ways
@pytest.mark.parametrize("way", ["database", "pooled"])
def test_a_retry_may_reach_any_replica(meal_fleet, buffer, way, request):
    fleet = meal_fleet(buffer, 3, request.getfixturevalue(way).url, lease="15s").start()
    first, *others = [post(fleet.acme[turn % 3], 1) for turn in range(4)]
    assert first.status == (202 if buffer else 200)
    for reply in others:
        assert (reply.status, reply.json) == (first.status, first.json)
        assert reply.headers["Idempotent-Replayed"] == "true"
    assert post(fleet.acme[1], 2).status == 422
    assert drained(fleet) == [1]
    assert not list(fleet[0].folder.glob("state/idempotency.db"))


@both_ways
def test_tries_that_race_land_once_and_leave_no_claim(meal_fleet, buffer, database):
    fleet = meal_fleet(buffer, 3, lease="15s").start()
    tries = [(client, number, str(number)) for number in range(60) for client in fleet.acme]
    with ThreadPoolExecutor(18) as pool:
        ids = list(pool.map(lambda each: post_until_taken(*each).json["id"], tries))
    assert len(set(ids)) == 60
    assert drained(fleet) == list(range(60))
    wait_for(lambda: not database.run("SELECT 1 FROM landfall.key_claims"), "the claims' release")


def test_a_refused_body_has_one_reject_and_leaves_the_key_free(meal_fleet):
    fleet = meal_fleet(lease="15s").start()
    assert [post(client, "one").status for client in fleet.acme] == [422, 422]
    assert len(fleet[0].rejects("bad_records", "meal")) == 1
    assert post(fleet.acme[0], 1).status == 200


def test_a_replay_binds_the_key_on_every_replica(meal_fleet):
    fleet = meal_fleet(lease="15s").start()
    assert post(fleet.acme[0], "one").status == 422
    fleet.add_table("meal", {"type": "object"})
    fleet[0].run("rejects", "replay", "meal", "--all")
    assert post(fleet.acme[1], "one").headers["Idempotent-Replayed"] == "true"
    assert post(fleet.acme[1], 1).status == 422
    assert landed_ids(fleet[0]) == ["one"]


@pytest.mark.parametrize(
    ("buffer", "call", "path"),
    [
        (None, "rename", "*"),
        (None, "sync", "*/incoming/*"),
        (PATIENT, "write", "*.log"),
        (PATIENT, "sync", "*.log"),
    ],
    ids=["before the file", "after the file", "before the log", "after the log"],
)
def test_a_killed_replica_comes_back_after_another_has_finished(meal_fleet, buffer, call, path):
    fleet = meal_fleet(buffer)
    disk = FaultyDisk(fleet[0])
    fleet.start()
    post_until_taken(fleet.acme[0], 0, "breakfast")
    disk.on(call, path, "kill")
    with pytest.raises(ConnectionError):
        post(fleet.acme[0], 1)
    disk.wait_for_the_crash()
    taken = post_until_taken(fleet.acme[1], 1)
    fleet[0].start()
    assert post(fleet.acme[0], 1).json["id"] == taken.json["id"]
    assert drained(fleet) == [0, 1]


@pytest.mark.parametrize("way", ["no buffer", "replay"])
def test_a_log_drops_what_has_landed_another_way(meal_fleet, way):
    fleet = meal_fleet(PATIENT)
    if way == "replay":
        fleet[1].add_table("meal", {"type": "object", "required": ["item"]})
    else:
        fleet[1].configure(sinks={"landing": local_sink()})
    crash_with_a_logged_request(fleet)
    wait_for(lambda: post(fleet.acme[1], 1).status in (200, 422), "the retry")
    if way == "replay":
        fleet[1].add_table("meal")
        fleet[1].run("drain", "--timeout", "60s")
        fleet[1].run("rejects", "replay", "meal", "--all")
    assert landed_ids(fleet[1]) == [1]
    fleet[0].start().run("drain", "--timeout", "60s")
    assert landed_ids(fleet[0]) == [1]


def let_keys_expire(fleet, database):
    """Those that the fleet has now, by way of its second replica. It lands only records with the id 0."""
    last = post_until_taken(fleet.acme[1], 0, "dinner").json["id"]
    fleet[1].stop()
    fleet.configure(idempotency_ttl="1s")
    fleet[1].start()

    def has_purged():
        post(fleet.acme[1], 0, str(uuid.uuid4()))
        return not database.run(f"SELECT 1 FROM landfall.keys WHERE id = '{last}'")

    wait_for(has_purged, "the purge")


def test_a_replica_may_come_back_after_its_keys_have_expired(meal_fleet, database):
    fleet = meal_fleet(PATIENT)
    crash_with_a_logged_request(fleet)
    post_until_taken(fleet.acme[1], 1)
    let_keys_expire(fleet, database)
    fleet[0].start()
    assert [number for number in drained(fleet) if number] == [1]
    assert post(fleet.acme[1], 3).status == 202


@pytest.mark.parametrize("order", ["return expiry replay", "expiry return replay", "replay expiry return"])
def test_a_refused_retry_and_its_first_try_land_once_after_the_key_has_expired(meal_fleet, database, order):
    fleet = meal_fleet(PATIENT)
    fleet[1].add_table("meal", {"properties": {"id": {"const": 0}}})
    crash_with_a_logged_request(fleet)
    wait_for(lambda: post(fleet.acme[1], 1).status == 422, "the retry")
    for step in order.split():
        if step == "return":
            fleet[0].start().run("drain", "--timeout", "60s")
        elif step == "expiry":
            let_keys_expire(fleet, database)
        else:
            fleet[1].add_table("meal")
            fleet[1].run("drain", "--timeout", "60s")
            fleet[1].run("rejects", "replay", "meal", "--all")
            assert 1 in landed_ids(fleet[0])
    assert [number for number in drained(fleet) if number] == [1]


def test_a_replica_whose_clock_is_ahead_purges_no_key_of_the_others(meal_fleet, database):
    fleet = meal_fleet(PROMPT, lease="15s")
    clock_of(fleet[0]).shift(days=2)
    fleet.start()
    first = post_until_taken(fleet.acme[1], 1)
    # So that a purge falls due while a drain waits for the keys, in a transaction that claims nothing.
    database.run("""
        CREATE FUNCTION public.dawdle() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN PERFORM pg_sleep(0.3); RETURN NEW; END $$;
        CREATE CONSTRAINT TRIGGER dawdle AFTER INSERT ON landfall.keys INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION public.dawdle()""")
    for number in range(2, 8):
        post_until_taken(fleet.acme[0], number, str(number))
        wait_for(lambda number=number: number in landed_ids(fleet[0]), "the record")
    assert post_until_taken(fleet.acme[1], 1).json == first.json


def test_a_replay_leaves_what_a_log_has_brought_back(meal_fleet):
    fleet = meal_fleet(PATIENT)
    fleet[1].add_table("meal", {"type": "object", "required": ["item"]})
    crash_with_a_logged_request(fleet)
    wait_for(lambda: post(fleet.acme[1], 1).status == 422, "the retry")
    fleet[0].start()
    assert drained(fleet) == [1]
    fleet[1].add_table("meal")
    fleet[1].run("rejects", "replay", "meal", "--all")
    assert drained(fleet) == [1]
    (receipt,) = fleet.acme[1].get("/api/meal/deliveries").json["deliveries"]
    assert (receipt["state"], receipt["accepted"]) == ("landed", 1)


def test_each_of_several_sinks_gets_a_keyed_request_once(new_fleet):
    sinks = {"landing": local_sink(PATIENT), "direct": local_sink(path="landing/direct")}
    sinks["second"] = local_sink(PATIENT, "landing/second")
    fleet = new_fleet(sinks=sinks)
    fleet.add_table("meal", sinks=list(sinks))
    acme = fleet.add_client("acme", grants={"meal": ["write"]})
    fleet.start()
    assert [post(client, 1).status for client in acme] == [202, 202]
    fleet[0].kill()
    fleet[0].start()
    assert drained(fleet) == [1]
    for name in ("direct", "second"):
        (file,) = (fleet[0].folder / "landing" / name).glob("incoming/meal/*")
        assert file.read_text() == '{"id":1}\n'


def test_an_entry_that_may_have_been_acknowledged_is_delivered(meal_fleet):
    fleet = meal_fleet(PATIENT)
    crash_with_a_logged_request(fleet)
    wait_for(lambda: post(fleet.acme[1], 2).status == 422, "the key to be bound to the first body")
    assert drained(fleet) == [1]


@pytest.mark.parametrize(("buffer", "call", "path"), [(None, "rename", "*"), (PROMPT, "write", "*.log")])
def test_a_paused_replica_wakes_after_another_has_finished(meal_fleet, buffer, call, path):
    fleet = meal_fleet(buffer)
    disk = FaultyDisk(fleet[0])
    fleet.start()
    disk.on(call, path, "hang")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(post, fleet.acme[0], 1)
        disk.wait_until_struck()
        try:
            assert post(fleet.acme[1], 1).status == 409
            fleet[0].process.send_signal(signal.SIGSTOP)
            second = post_until_taken(fleet.acme[1], 1)
        finally:
            disk.mend()
            fleet[0].process.send_signal(signal.SIGCONT)
        assert first.result().json["id"] == second.json["id"]
    assert drained(fleet) == [1]


@both_ways
def test_without_the_database_only_keyed_requests_wait(meal_fleet, buffer, link):
    fleet = meal_fleet(buffer, 1, link.url).start()
    (acme,) = fleet.acme
    post_until_taken(acme, 1, "breakfast")
    link.cut()
    refused = post(acme, 2)
    assert refused.status == 503 and int(refused.headers["Retry-After"]) > 0
    assert post(acme, 3, None).status < 300
    wait_for(lambda: 3 in landed_ids(fleet[0]), "the unkeyed record")
    assert fleet[0].request("GET", "/readyz").status == 200
    link.mend()
    post_until_taken(acme, 2)
    assert drained(fleet) == [1, 2, 3]


def test_a_start_without_the_database_drains_what_has_no_key(meal_fleet, link):
    fleet = meal_fleet(PATIENT)
    fleet[0].env["FLEET_URL"] = link.url
    disk = FaultyDisk(fleet[0])
    fleet.start()
    post_until_taken(fleet.acme[0], 1, None)
    post_until_taken(fleet.acme[0], 2, "breakfast")
    disk.on("sync", "*.log", "kill")
    with pytest.raises(ConnectionError):
        post(fleet.acme[0], 3)
    disk.wait_for_the_crash()
    post_until_taken(fleet.acme[1], 3)

    link.cut()
    fleet[0].configure(sinks={"landing": local_sink(PROMPT)})
    for number in (4, 5):
        fleet[0].start()
        assert post(fleet.acme[0], number, None).status == 202
        wait_for(lambda number=number: number in landed_ids(fleet[0]), "the unkeyed record")
        fleet[0].kill()
    assert sorted(landed_ids(fleet[0])) == [1, 4, 5]
    fleet[0].start()
    link.mend()
    wait_for(lambda: not segments(fleet[0]), "the drain")
    assert drained(fleet) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("buffer", [None, PATIENT], ids=["direct", "buffered"])
def test_a_first_start_brings_the_keys_in(new_gateway, meal_fleet, buffer):
    fleet = meal_fleet(buffer, lease="15s")
    alone = meal_gateway(new_gateway, buffer).start()
    first = post(alone.acme, 1)
    alone.stop()
    (alone.folder / "state").rename(fleet[0].folder / "state")
    again = post(fleet.start().acme[1], 1)
    assert again.json == first.json and again.headers["Idempotent-Replayed"] == "true"
    assert drained(fleet) + landed_ids(alone) == [1]
