"""Events that are regrouped between the replicas of a fleet."""

import pytest

from support.disk import PATIENT, local_sink
from support.events import assert_each_is_there_once, race
from support.fleet import new_fleet  # noqa: F401
from support.postgres import database, postgres  # noqa: F401


@pytest.mark.parametrize("buffer", [None, PATIENT], ids=["direct", "buffered"])
def test_overlapping_batches_that_race_on_two_replicas(new_fleet, buffer):  # noqa: F811
    fleet = new_fleet(sinks={"landing": local_sink(buffer)})
    fleet.add_table("meal")
    policy = {"sender": "eventgrid", "grants": {"meal": ["write"]}, "quota": {"records_per_day": 10_000}}
    clients = fleet.add_client("acme", **policy)
    fleet.start()
    race(clients * 2, 200)
    fleet.stop()
    for replica in fleet:
        replica.run("drain", "--timeout", "60s")
    assert_each_is_there_once(fleet[0], 200)
