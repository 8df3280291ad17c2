"""What release 0.1 left on disk still opens whole. support/stored.py shows how it came to be."""

import json
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from support.disk import landed_ids, segments
from support.gateway import ROOT, wait_for
from support.pulls import DAY, pull, status
from support.stored import SPLIT_BODY, add_acme, allow_feasts, empty_portal, keyed, set_up
from support.stub import Stub
from support.usage import stats

FIXTURE = ROOT / "tests" / "fixtures" / "v0.1"
SNACKS = ['{"id":1}', '{"id":2,"kcal":72.500,"item":"crêpe"}', '{"id":3}', '{"id":4}']


@pytest.fixture
def old(new_gateway):
    gateway = new_gateway()
    shutil.copytree(FIXTURE, gateway.folder, dirs_exist_ok=True)
    with Stub(empty_portal) as portal:
        yield set_up(gateway, portal.url)
        gateway.stop()


def printed(gateway, *arguments, code=0):
    return json.loads(gateway.run(*arguments, "--json", code=code).stdout)


def drained_snacks(gateway):
    gateway.run("drain", "--timeout", "60s")
    files = sorted(gateway.folder.glob("lake/incoming/snack/*"))
    return [line for path in files for line in path.read_text().splitlines()]


def test_the_backlog_drains_into_the_file_that_was_planned(old):
    [planned] = json.loads((old.folder / "state/buffers/lake/checkpoint.json").read_text())["files"]
    assert len(segments(old, "lake")) == 2
    assert drained_snacks(old) == SNACKS
    assert (old.folder / "lake" / planned["key"]).read_text() == SNACKS[1] + "\n"
    assert segments(old, "lake") == []


def test_each_idempotency_key_gets_its_first_reply(old):
    acme = add_acme(old)
    old.start()
    for table, body, key, answer in [
        ("meal", {"id": 1}, "direct", (200, 1, 0)),
        ("meal", SPLIT_BODY, "split", (207, 1, 1)),
        ("snack", {"id": 1}, "drained", (202, 1, 0)),
        ("snack", [{"id": 3}, {"id": 4}], "logged", (202, 2, 0)),
    ]:
        reply = acme.post(table, body, keyed(key))
        assert (reply.status, reply.json["accepted"], len(reply.json.get("errors", []))) == answer
        assert reply.headers["Idempotent-Replayed"] == "true"
        assert acme.post(table, {"id": 99}, keyed(key)).status == 422
    assert (landed_ids(old), drained_snacks(old)) == ([1, 2, 6], SNACKS)


def test_a_key_is_known_from_the_log_alone(old):
    (old.folder / "state/idempotency.db").unlink()
    acme = add_acme(old)
    old.start()
    assert acme.post("snack", [{"id": 3}, {"id": 4}], keyed("logged")).headers["Idempotent-Replayed"]
    assert drained_snacks(old) == SNACKS


@pytest.mark.parametrize("has_index", [True, False], ids=["with their index", "from the files alone"])
def test_the_rejects_are_listed_and_replayed_once(old, has_index):
    if not has_index:
        (old.folder / "state/rejects.db").unlink()
    causes = printed(old, "rejects", "list", "meal")["causes"]
    assert [(cause["keyword"], cause["count"]) for cause in causes] == [("maximum", 2), ("syntax", 1)]
    allow_feasts(old)
    tally = printed(old, "rejects", "replay", "meal", "--all", code=1)
    assert (tally["landed"], tally["still_invalid"], tally["already_replayed"]) == (2, 1, 1)
    assert sorted(landed_ids(old)) == [1, 2, 3, 4, 6]


def test_the_quota_and_a_keys_last_use_are_read_back(old):
    assert printed(old, "key", "list")["last_used"]
    wait_for(lambda: time.time() % DAY < DAY - 50, "midnight to pass")
    with closing(sqlite3.connect(old.folder / "state/access.db")) as db, db:
        db.execute("UPDATE quota SET day = ?", [int(time.time() // DAY)])  # a quota counts only today
    acme = add_acme(old)
    old.start()
    assert '"records";r=93;' in acme.post("meal", {"id": 7}).headers["RateLimit"]


@pytest.mark.parametrize("source", ["figures", "events"])
def test_usage_is_read_back_with_what_was_still_in_the_spool(old, source):
    if source == "figures":
        shutil.rmtree(old.folder / "landing/usage")
    else:
        (old.folder / "state/usage.db").unlink()
    assert {row["table"]: (row["uploads"], row["records"], row["rejected"]) for row in stats(old)} == {
        "meal": (3, 3, 3),
        "snack": (3, 4, 0),
        "orders": (1, 24, 0),
    }


def test_a_pull_goes_on_where_it_stopped(old):
    assert status(old).items() >= {"done": 1, "failed": 0, "rows": 24}.items()
    assert pull(old, 2)["due"] == 1
    assert landed_ids(old, "orders") == list(range(48))


def test_a_published_dataset_keeps_its_place_on_the_portal(old):
    [dataset] = printed(old, "publish", "list")
    kept = {"notes": "What was eaten", "package_id": "package-1", "resource_id": "resource-1"}
    assert dataset.items() >= (kept | {"status": "current"}).items()
    assert [(each["outcome"], each["rows"]) for each in printed(old, "publish", "log")] == [("published", 3)]
