"""What each release left on disk still opens whole. support/stored_history.py shows how it came to be."""

import hmac
import json
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from support.audit import deeds, verify
from support.clock import clock_of
from support.disk import landed_ids, segments
from support.expiry import preview
from support.gateway import wait_for
from support.pulls import DAY, pull, status, until_day
from support.stored import (
    HASH_KEY,
    SPLIT_BODY,
    add_acme,
    allow_feasts,
    deliver_stars,
    keyed,
    opened,
    send_walks,
    visits,
)
from support.usage import stats

SNACKS = ['{"id":1}', '{"id":2,"kcal":72.500,"item":"crêpe"}', '{"id":3}', '{"id":4}']


@pytest.fixture(params=["v0.1", "v0.2/alone"])
def old(request, new_gateway):
    with opened(new_gateway(), request.param) as gateway:
        yield gateway


@pytest.fixture
def recent(new_gateway):
    """For the formats that 0.1 did not have."""
    with opened(new_gateway(), "v0.2/alone") as gateway:
        yield gateway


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
    assert printed(old, "key", "list", "acme")["last_used"]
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
    figures = {row["table"]: (row["uploads"], row["records"], row["rejected"]) for row in stats(old)}
    wanted = {"meal": (3, 3, 3), "snack": (3, 4, 0), "orders": (1, 24, 0)}
    if "visit" in old.settings["tables"]:  # most of whose events are in Parquet
        wanted |= {
            "visit": (3, 5, 0),
            "diary": (1, 2, 0),
            "note": (1, 1, 0),
            "star": (1, 1, 0),
            "walk": (2, 3, 0),
        }
    assert figures == wanted


def test_a_pull_goes_on_where_it_stopped(old):
    assert status(old).items() >= {"done": 1, "failed": 0, "rows": 24}.items()
    assert pull(old, 2)["due"] == 1
    assert landed_ids(old, "orders") == list(range(48))


def test_a_published_dataset_keeps_its_place_on_the_portal(old):
    [dataset] = printed(old, "publish", "list")
    kept = {"notes": "What was eaten", "package_id": "package-1", "resource_id": "resource-1"}
    assert dataset.items() >= (kept | {"status": "current"}).items()
    changes = [each for each in printed(old, "publish", "log") if each["outcome"] != "unchanged"]
    assert [(each["outcome"], each["rows"]) for each in changes] == [("published", 3)]


def rows(gateway, table, *flags):
    return sorted(
        map(json.loads, gateway.run("cat", table, *flags).stdout.splitlines()), key=lambda row: row["id"]
    )


def check_visits(gateway, **ids):
    gateway.run("drain", "--timeout", "60s")
    wanted = [
        visit | {"email": hmac.new(HASH_KEY.encode(), visit["email"].encode(), "sha256").hexdigest()}
        for visit in visits(al=1, bo=4, cy=5, **ids)
    ]
    assert rows(gateway, "visit", "--sink", "parquet") == rows(gateway, "visit", "--sink", "delta") == wanted


def test_parquet_and_delta_are_read_back_with_their_backlog(recent):
    assert len(segments(recent, "delta")) == 1
    for version in range(3):  # which leaves them to the checkpoint
        (recent.folder / f"delta/incoming/visit/_delta_log/{version:020}.json").unlink()
    check_visits(recent)


def test_a_delta_commit_is_known_from_its_copy(recent):
    log = recent.folder / "delta/incoming/visit/_delta_log"
    for path in sorted(log.iterdir())[2:]:
        path.unlink()
    (log / f"{1:020}.json").write_text('{"commitInfo":{"operation":"WRITE"}}\n')
    recent.start()
    wait_for(lambda: recent.events("delta_commit_lost"))  # and not made again, as an erasure took its file


def test_a_conversion_is_not_repeated(recent):
    said = recent.run("convert", "note", "--from", "landing", "--to", "parquet").stdout
    assert "Converted 0 records" in said and "had converted 1 file" in said
    assert rows(recent, "note") == [{"id": 1}]


def test_a_blocked_person_stays_out_and_one_who_was_only_erased_may_return(recent):
    recent.start()
    assert recent.admin.post("visit", visits(yan=6, zoe=7)).json["blocked"] == 1
    check_visits(recent, yan=6)


def test_an_unfinished_erasure_is_finished(recent):
    assert [row["person"] for row in rows(recent, "diary")] == ["al", "xia"]
    recent.start()

    def states():
        return [each["state"] for each in recent.admin.get("/api/_erasures").json["erasures"]]

    wait_for(lambda: states() == ["done"] * 3, "the erasure")
    assert [row["person"] for row in rows(recent, "diary")] == ["al"]


def test_receipts_are_read_back_with_what_was_still_in_the_journal(recent):
    def receipts(table):
        found = printed(recent, "deliveries", table)["deliveries"]
        return [(each["state"], each["accepted"], each["rejected"]) for each in found]

    assert receipts("walk") == [("landed", 2, 0), ("landed", 1, 0)]
    assert receipts("snack") == [("landed", 1, 0), ("buffered", 1, 0), ("buffered", 2, 0)]
    assert receipts("meal")[:3] == [("landed", 1, 0), ("landed", 1, 1), ("refused", 0, 1)]


def test_the_audit_trail_goes_on_with_what_was_waiting(recent):
    recent.start().stop()
    assert [outcome for *_, outcome in deeds(recent, "rejects.replay")] == ["started", "ok"]
    assert deeds(recent, "key.revoke")[-1] == ("key.revoke", "hub", "ok")
    assert verify(recent)["ok"]


def test_the_audit_trail_is_recovered_from_its_copy(recent):
    (recent.folder / "state/audit.db").unlink()
    recent.run("audit", "recover")
    assert [outcome for *_, outcome in deeds(recent, "rejects.replay")] == ["started", "ok"]
    assert verify(recent)["ok"]


def test_a_webhooks_delivery_is_remembered_and_its_reject_replayed(recent):
    recent.start()
    assert deliver_stars(recent).status == 200
    assert landed_ids(recent, "star") == [1] and len(recent.rejects("bad_records", "star")) == 1
    recent.add_table("star", {"type": "object"})
    recent.run("rejects", "replay", "star", "--all")
    assert sorted(landed_ids(recent, "star")) == [1, 2]


def test_a_spool_is_delivered_without_its_source(recent):
    (recent.folder / "shop.db").unlink()
    recent.run("pull", "run", "refunds", *until_day(1))
    assert landed_ids(recent, "refunds") == [0, 1]


def test_a_remote_schemas_copy_stands_in_for_its_source(recent):
    recent.start()
    assert [recent.admin.post("walk", {"id": id}).status for id in (3, "three")] == [200, 422]


def test_another_hash_key_is_noticed(recent):
    visit = recent.settings["tables"]["visit"]
    visit["transform"]["hash_key"] = "another-key-altogether"
    recent.configure()
    assert "hashed with another hash_key" in recent.run("check", code=2).stderr


def test_send_knows_what_it_has_sent(recent):
    recent.start()
    with closing(sqlite3.connect(recent.folder / "sender/landfall/sent.db")) as db, db:
        db.execute("UPDATE names SET url = ?, path = ?", [recent.url, str(recent.folder / "walks.jsonl")])
    assert "2 had landed" in send_walks(recent, 1, 2, 3).stdout
    assert sorted(landed_ids(recent, "walk")) == [1, 2, 3, 9]


def test_retention_goes_on_by_the_time_that_it_last_trusted(recent):
    recent.settings["tables"]["visit"]["retention"] = "30d"
    recent.configure()
    clock_of(recent).set("2036-01-01T00:00:00+00:00")
    assert not any(each["files"] for each in preview(recent))
    (recent.folder / "state/expiry.db").unlink()
    assert any(each["files"] for each in preview(recent))


def test_a_backup_is_restored(recent):
    shutil.rmtree(recent.folder / "state")
    report = printed(recent, "restore", "backup", "--backlog", "keep")
    backlog = {log["sink"]: (log["delivered"], log["waiting"]) for log in report["backlog"]}
    assert backlog == {"lake": (0, 2), "delta": (0, 1), "parquet": (1, 0)}
    test_a_published_dataset_keeps_its_place_on_the_portal(recent)
    test_each_idempotency_key_gets_its_first_reply(recent)
    assert recent.admin.post("visit", visits(zoe=7, di=8)).json["blocked"] == 1
    check_visits(recent, di=8)
    test_a_pull_goes_on_where_it_stopped(recent)
    assert verify(recent)["ok"]
