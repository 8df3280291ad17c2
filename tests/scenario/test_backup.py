"""`landfall backup` and `landfall restore`, on one machine."""

import itertools
import json
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from support.audit import deeds, trail, verify
from support.disk import (
    PATIENT,
    PROMPT,
    FaultyDisk,
    Outage,
    drained_ids,
    landed_ids,
    local_sink,
    meal_gateway,
)
from support.gateway import ROOT, wait_for
from support.pulls import pull, status
from support.stored import add_acme, allow_feasts, empty_portal, keyed, set_up
from support.stub import Stub


def lose_state(gateway):
    shutil.rmtree(gateway.folder / "state")


def restore(gateway, *flags):
    return json.loads(gateway.run("restore", "copy", "--json", *flags).stdout)


def state_of(gateway):
    return {path: path.read_bytes() for path in (gateway.folder / "state").rglob("*") if path.is_file()}


@pytest.fixture
def backed_up(new_gateway):
    """It is serving, and `copy` has its backlog of records 1 and 2."""
    gateway = meal_gateway(new_gateway, PATIENT, {"subject": "/id"}).start()
    gateway.first = gateway.acme.post("meal", {"id": 1}, keyed("first")).json["id"]
    assert gateway.acme.post("meal", {"id": 2}).status == 202
    assert "are records from the disk buffers" in gateway.run("backup", "copy").stdout
    return gateway


@pytest.mark.parametrize("served_first", [True, False], ids=["after the upgrade", "before it"])
def test_a_folder_of_the_first_release_goes_through_upgrade_backup_loss_and_restore(
    new_gateway, served_first
):
    gateway = new_gateway()
    shutil.copytree(ROOT / "tests/fixtures/v0.1", gateway.folder, dirs_exist_ok=True)
    with Stub(empty_portal) as portal:
        set_up(gateway, portal.url)
        acme = add_acme(gateway)
        lake = (gateway.folder / "lake").rename(gateway.folder / "lake.away")
        outage = Outage(gateway.folder / "lake")  # so that the backlog stays
        old_keys = (gateway.folder / "state/idempotency.db").read_bytes()
        if served_first:
            gateway.start()
            assert acme.post("snack", {"id": 5}, keyed("new")).status == 202
        gateway.run("backup", "copy")
        assert served_first or (gateway.folder / "state/idempotency.db").read_bytes() == old_keys
        assert pull(gateway, 2)["due"] == 1  # which the backup does not know of
        gateway.stop()
        lose_state(gateway)

        report = restore(gateway)
        assert {"access", "idempotency", "publish", "pull"} <= set(report["databases"])
        assert [(log["sink"], log["waiting"]) for log in report["backlog"]] == [("lake", 2 + served_first)]
        assert any("Job orders" in text and "from 2026-01-02" in text for text in report["warnings"])
        outage.end()
        lake.rename(gateway.folder / "lake")
        gateway.start()
        for table, body, key in [("meal", {"id": 1}, "direct"), ("snack", [{"id": 3}, {"id": 4}], "logged")]:
            assert acme.post(table, body, keyed(key)).headers["Idempotent-Replayed"]
        assert ("Idempotent-Replayed" in acme.post("snack", {"id": 5}, keyed("new")).headers) == served_first
        gateway.run("drain", "--timeout", "60s")
        snacks = gateway.run("cat", "snack").stdout.splitlines()
        assert sorted(json.loads(line)["id"] for line in snacks) == [1, 2, 3, 4, 5]
        assert status(gateway)["done"] == 1 and pull(gateway, 2)["due"] == 1
        assert landed_ids(gateway, "orders") == list(range(48))
        allow_feasts(gateway)
        gateway.run("rejects", "replay", "meal", "--all", code=1)
        assert sorted(landed_ids(gateway)) == [1, 2, 3, 4, 6]
        assert json.loads(gateway.run("publish", "list", "--json").stdout)[0]["package_id"] == "package-1"
        gateway.stop()
    assert verify(gateway)["ok"] and deeds(gateway, "state")[-1] == ("state.restore", report["id"], "ok")


@pytest.mark.parametrize("store_is_away", [False, True])
def test_a_backlog_that_was_delivered_since_is_not_sent_again(backed_up, store_is_away):
    gateway = backed_up
    assert gateway.acme.post("meal", {"id": 3}).status == 202
    assert drained_ids(gateway) == [1, 2, 3]
    gateway.stop()
    shutil.rmtree(gateway.folder / "landing/incoming")  # a loader has taken the files away
    lose_state(gateway)
    if store_is_away:
        landing = (gateway.folder / "landing").rename(gateway.folder / "away")
        outage = Outage(gateway.folder / "landing")
        assert restore(gateway, "--backlog", "keep")["backlog"][0]["waiting"] == 1
        outage.end()
        landing.rename(gateway.folder / "landing")
    else:
        assert restore(gateway)["backlog"] == [{"sink": "landing", "delivered": 1, "waiting": 0, "bytes": 0}]
    gateway.start()
    assert gateway.acme.post("meal", {"id": 1}, keyed("first")).headers["Idempotent-Replayed"]
    assert gateway.acme.post("meal", {"id": 4}).status == 202
    assert drained_ids(gateway) == [4]
    assert gateway.acme.get(f"/api/meal/deliveries/{gateway.first}").json["state"] == "landed"
    assert gateway.acme.get("/api/meal/deliveries").json["complete"] is False


def test_a_delta_table_gets_no_segment_twice(new_gateway):
    sinks = {"landing": local_sink(), "lake": local_sink(PATIENT, path="lake", format="delta")}
    gateway = meal_gateway(new_gateway, table={"sinks": ["lake"]}, sinks=sinks).start()
    assert gateway.acme.post("meal", {"id": 1}).status == 202
    gateway.run("backup", "copy")
    gateway.run("drain")
    assert gateway.acme.post("meal", {"id": 2}).status == 202
    gateway.run("drain")
    gateway.stop()
    lose_state(gateway)
    restore(gateway)
    gateway.run("drain")
    assert sorted(json.loads(line)["id"] for line in gateway.run("cat", "meal").stdout.splitlines()) == [1, 2]


def test_a_backup_under_traffic_has_all_that_was_accepted_before_it(new_gateway):
    gateway = meal_gateway(new_gateway, PROMPT).start()
    accepted, stop, numbers = [], threading.Event(), itertools.count()

    def send():
        while not stop.is_set():
            number = next(numbers)
            assert gateway.acme.post("meal", {"id": number}, keyed(f"k{number}")).status == 202
            accepted.append(number)

    with ThreadPoolExecutor(2) as pool:
        senders = [pool.submit(send), pool.submit(send)]
        try:
            wait_for(lambda: len(accepted) > 50)
            before = list(accepted)
            gateway.run("backup", "copy")
        finally:
            stop.set()
    for sender in senders:
        sender.result()
    gateway.kill()
    lose_state(gateway)
    restore(gateway)
    gateway.start()
    for number in before[-20:]:
        assert gateway.acme.post("meal", {"id": number}, keyed(f"k{number}")).headers["Idempotent-Replayed"]
    landed = drained_ids(gateway)
    assert len(landed) == len(set(landed)) and set(before) <= set(landed)


def test_a_restore_brings_back_blocks_and_no_erased_person(backed_up):
    gateway = backed_up
    gateway.run("erase", "7", "--block", "--yes")
    assert gateway.acme.post("meal", {"id": 8}).status == 202
    gateway.run("backup", "copy")
    assert "state.backup" in gateway.run("erase", "8", "--yes").stdout  # among what it cannot reach
    gateway.stop()
    lose_state(gateway)
    shutil.rmtree(gateway.folder / "landing/_backups")  # so nothing says that the backlog was delivered
    assert "someone has been erased" in gateway.run("restore", "copy", code=1).stderr
    assert any("erasure.run" in text for text in restore(gateway, "--backlog", "drop")["warnings"])
    gateway.start()
    assert gateway.acme.post("meal", [{"id": 7}, {"id": 9}]).json["blocked"] == 1
    assert sorted(drained_ids(gateway)) == [1, 2, 9]
    assert verify(gateway)["ok"]


def test_a_restore_overwrites_nothing(backed_up):
    gateway = backed_up
    assert "stop it first" in gateway.run("restore", "copy", code=1).stderr
    assert gateway.acme.post("meal", {"id": 3}).status == 202
    gateway.stop()
    (gateway.folder / "state/idempotency.db").unlink()
    report = restore(gateway)
    assert (report["databases"], report["has_files"]) == (["idempotency"], False)
    assert drained_ids(gateway) == [1, 2, 3] and verify(gateway)["ok"]

    lose_state(gateway)
    gateway.start()
    assert gateway.acme.post("meal", {"id": 4}).status == 202
    gateway.stop()
    before = state_of(gateway)
    assert "not the state that was backed up" in gateway.run("restore", "copy", code=2).stderr
    assert state_of(gateway) == before


def test_a_restore_that_is_cut_short_holds_the_server_back_until_it_is_finished(backed_up):
    gateway = backed_up
    gateway.stop()
    lose_state(gateway)
    disk = FaultyDisk(gateway)
    disk.on("rename", "*/idempotency.db", "5")
    gateway.run("restore", "copy", code=1)
    disk.mend()
    assert "run it again" in gateway.run("serve", code=1).stderr
    restore(gateway)
    gateway.start()
    assert drained_ids(gateway) == [1, 2]
    assert [each["outcome"] for each in trail(gateway, "--action", "state.restore")][1::2] == ["failed", "ok"]


def test_a_file_that_is_no_sound_backup_is_refused_whole(backed_up):
    gateway = backed_up
    gateway.stop()
    path = gateway.folder / "copy"
    sound = path.read_bytes()
    assert path.stat().st_mode & 0o77 == 0 and not list(gateway.folder.glob("copy.*"))
    assert "is not a backup" in gateway.run("backup", "landfall.json", code=2).stderr
    lose_state(gateway)
    assert "no state to back up" in gateway.run("backup", "copy", code=2).stderr

    def edited(sql):
        path.write_bytes(sound)
        with closing(sqlite3.connect(path)) as db:
            db.executescript(sql)
        return path.read_bytes()

    for content, complaint in [
        (b"", "is not a backup"),
        (sound[: len(sound) // 2], "damaged"),
        (sound.replace(b'{"id":2}', b'{"id":5}'), "damaged"),
        (edited("DELETE FROM pieces WHERE name = 'idempotency.db'"), "damaged"),
        (edited("PRAGMA user_version = 2"), "format version 2"),
    ]:
        path.write_bytes(content)
        done = gateway.run("restore", "copy", code=None)
        assert done.returncode and complaint in done.stderr
        assert [each.name for each in (gateway.folder / "state").iterdir()] == ["locks"]
