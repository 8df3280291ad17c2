"""Setting the wall clock deletes, refills and revives nothing."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from support.clock import clock_of
from support.disk import landed_ids, meal_gateway
from support.gateway import MEAL_SCHEMA, wait_for

# The clock's distance from the truth, in days: when something is kept, while others are, and at the end.
STEPS = pytest.mark.parametrize("days", [(0, 40, 0), (-40, 0, 0)], ids=["ahead and back", "back and ahead"])


@pytest.fixture
def gateway(new_gateway):
    made = meal_gateway(new_gateway, table={"reject_retention": "30d"})
    made.add_table("zebra", reject_retention="1ms")
    made.clock = clock_of(made)
    return made.start()


@STEPS
def test_a_key_is_remembered(gateway, days):
    gateway.clock.shift(days[0])
    gateway.acme.post("meal", {"id": 1}, {"Idempotency-Key": "first"})
    gateway.clock.shift(days[1])
    gateway.acme.post("meal", {"id": 2}, {"Idempotency-Key": "second"})
    gateway.clock.shift(days[2])
    assert gateway.acme.post("meal", {"id": 1}, {"Idempotency-Key": "first"}).headers["Idempotent-Replayed"]
    assert sorted(landed_ids(gateway)) == [1, 2]
    wait_for(lambda: len(gateway.events("clock_stepped")) == 2, "both steps in the log")


@STEPS
def test_a_reject_is_kept(gateway, days):
    gateway.acme.post("zebra", "{")
    gateway.clock.shift(days[0])
    gateway.acme.post("meal", "{")
    gateway.clock.shift(days[1])
    gateway.add_table("meal", reject_retention="31d")  # which starts a pass
    for _ in range(2):
        wait_for(lambda: not gateway.files("bad_files", "zebra"), "a pass", timeout=20)
        before = len(gateway.events("rejects_expired"))
        gateway.clock.shift(0)
        gateway.acme.post("zebra", "{")
        gateway.clock.shift(days[1])
        wait_for(lambda before=before: len(gateway.events("rejects_expired")) > before, "a pass", timeout=20)
    assert len(gateway.rejects("bad_files", "meal")) == 1


def test_a_quota_is_refilled_only_by_a_new_day(new_gateway):
    gateway = meal_gateway(new_gateway)
    client = gateway.add_client("small", grants={"meal": ["write"]}, quota={"records_per_day": 1})
    clock = clock_of(gateway)
    clock.set("2026-03-10T12:00:00Z")
    gateway.start()
    assert client.post("meal", {"id": 1}).status == 200
    for day in (13, 10, 7, 10):
        clock.set(f"2026-03-{day:02}T12:00:00Z")
        assert client.post("meal", {"id": 2}).status == 429
    for day, status in [(9, 429), (10, 429), (11, 200)]:
        gateway.stop()
        clock.set(f"2026-03-{day:02}T12:00:00Z")
        gateway.start()
        assert client.post("meal", {"id": 2}).status == status


def test_an_expired_api_key_stays_expired(gateway):
    policy = json.loads((gateway.folder / "policies/acme.json").read_text())
    policy["keys"][0]["expires"] = (datetime.now(UTC) - timedelta(hours=1)).isoformat()
    gateway.write("policies/acme.json", policy)
    gateway.clock.shift(-2)
    assert gateway.acme.post("meal", {"id": 1}).status == 401


def test_all_means_also_the_rejects_that_are_dated_ahead(gateway):
    gateway.clock.shift(3)
    reply = gateway.acme.post("meal", {"id": 1, "kcal": 9000})
    assert int(reply.json["id"].replace("-", "")[:12], 16) > (time.time() + 86400) * 1000
    gateway.clock.shift(0)
    gateway.write("schemas/meal.json", MEAL_SCHEMA | {"properties": {}})
    assert gateway.admin.post("meal/rejects/replay", {"all": True}).json["landed"] == 1
