"""A disk that fails, fills up or turns read-only: 503, nothing half-written, and no restart needed."""

import errno
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.disk import (
    PATIENT,
    PROMPT,
    FaultyDisk,
    Outage,
    SmallDisk,
    drained_ids,
    landed_ids,
    local_sink,
    meal_gateway,
)
from support.gateway import wait_for

WRITES_AND_SYNCS = [
    ("write", errno.ENOSPC),
    ("write", errno.EIO),
    ("sync", errno.EIO),
    ("sync", errno.ENOSPC),
]


def assert_all_refused(gateway):
    """Together, so that they share their syncs."""
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda number: gateway.acme.post("meal", {"id": number}), range(100, 124)))
    assert {(reply.status, bool(reply.headers["Retry-After"])) for reply in replies} == {(503, True)}
    assert not any(b"landing/" in reply.body for reply in replies)


def files_under(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("call", "cause"), [*WRITES_AND_SYNCS, ("open", errno.EMFILE), ("rename", errno.EIO)]
)
def test_a_file_that_failed_is_never_acknowledged_or_left_behind(new_gateway, call, cause):
    gateway = meal_gateway(new_gateway, audit={"copy_every": "1h"})
    disk = FaultyDisk(gateway)
    assert gateway.start().acme.post("meal", {"id": 1}).status == 200
    before = files_under(gateway.folder / "landing")
    disk.on(call, f"{gateway.folder}/landing*", cause)
    assert_all_refused(gateway)
    refusal = gateway.acme.post("meal", {"id": "one"})
    assert (refusal.status, refusal.json["kept"]) == (422, False)
    assert files_under(gateway.folder / "landing") == before

    disk.mend()
    assert gateway.acme.post("meal", {"id": 2}).status == 200
    assert sorted(landed_ids(gateway)) == [1, 2]


def test_a_file_whose_folder_could_not_be_synced_is_never_acknowledged(new_gateway):
    gateway = meal_gateway(new_gateway)
    disk = FaultyDisk(gateway)
    gateway.start()
    disk.on("sync", "*/incoming/meal", errno.EIO)
    key = {"Idempotency-Key": "lunch"}
    assert [gateway.acme.post("meal", {"id": 1}, key).status for _ in range(2)] == [503, 503]
    disk.mend()
    assert gateway.acme.post("meal", {"id": 1}, key).status == 200
    assert landed_ids(gateway) == [1]


@pytest.mark.parametrize(("call", "cause"), WRITES_AND_SYNCS)
def test_a_log_entry_that_failed_is_never_acknowledged_or_delivered(new_gateway, call, cause):
    gateway = meal_gateway(new_gateway, PATIENT)
    disk = FaultyDisk(gateway)
    outage = Outage(gateway.folder / "landing")
    assert gateway.start().acme.post("meal", {"id": 1}).status == 202
    disk.on(call, "*.v1.log", cause)
    assert_all_refused(gateway)
    disk.mend()
    assert gateway.acme.post("meal", {"id": 2}).status == 202
    gateway.kill()

    outage.end()
    assert sorted(drained_ids(gateway)) == [1, 2]
    assert not list(gateway.folder.glob("state/buffers/landing/set-aside/*"))


@pytest.mark.parametrize(
    "step", [("open", "*.log"), ("open", "*/buffers/landing"), ("sync", "*/buffers/landing")]
)
def test_a_segment_that_could_not_be_begun_is_never_acknowledged(new_gateway, step):
    gateway = meal_gateway(new_gateway, PATIENT)
    disk = FaultyDisk(gateway)
    gateway.start()
    disk.on(*step, errno.EIO)
    assert_all_refused(gateway)
    disk.mend()
    assert gateway.acme.post("meal", {"id": 1}).status == 202
    assert drained_ids(gateway) == [1]


@pytest.mark.parametrize(
    "step",
    [
        ("open", "*/buffers/landing/.replace-*"),
        ("sync", "*/buffers/landing/.replace-*"),
        ("rename", "*/checkpoint.json"),
        ("write", "*/_staging/*"),
        ("open", "*/_staging/*"),
        ("rename", "*/incoming/meal/*"),
        ("sync", "*/incoming/meal"),
        ("unlink", "*.seal"),
        ("unlink", "*.log"),
    ],
    ids=" ".join,
)
def test_a_step_of_the_drain_that_failed_is_tried_again(new_gateway, step):
    gateway = meal_gateway(new_gateway, PROMPT)
    disk = FaultyDisk(gateway)
    disk.on(*step, errno.EIO)
    too_large_for_memory = {"id": 2, "item": "x" * (1 << 20)}
    assert gateway.start().acme.post("meal", [{"id": 1}, too_large_for_memory]).status == 202
    wait_for(lambda: gateway.events("buffer_drain_failed"))
    disk.mend()
    assert drained_ids(gateway) == [1, 2]


def test_a_full_or_read_only_landing_zone_gives_503_and_recovers(new_gateway):
    gateway = meal_gateway(new_gateway, sinks={"landing": local_sink(path="small/landing")})
    disk = SmallDisk(gateway)
    too_much = [{"id": number, "item": "x" * 1000} for number in range(3000)]
    assert gateway.acme.post("meal", too_much).status == 503
    for harm, mend in [(disk.fill, disk.free), (lambda: disk.remount("ro"), lambda: disk.remount("rw"))]:
        harm()
        assert_all_refused(gateway)
        mend()
        assert gateway.acme.post("meal", {"id": 1}).status == 200
    assert [path.read_text() for path in files_under(disk.folder)] == ['{"id":1}\n'] * 2


def test_a_buffer_that_fills_its_disk_leaves_itself_room_to_drain(new_gateway):
    gateway = meal_gateway(new_gateway, PATIENT, state="small/state")
    outage = Outage(gateway.folder / "landing")
    SmallDisk(gateway)
    statuses = []
    # Other state comes and goes on that disk, and only a refusal closes the open segment.
    while len(statuses) < 50 or statuses[-1] == 202:
        statuses.append(gateway.acme.post("meal", {"id": len(statuses), "item": "x" * 50_000}).status)
    taken = [number for number, status in enumerate(statuses) if status == 202]
    assert set(statuses) == {202, 503}

    outage.end()
    wait_for(lambda: sorted(landed_ids(gateway)) == taken, "the drain")
    wait_for(lambda: gateway.acme.post("meal", {"id": 99, "item": "x" * 50_000}).status == 202, "room")


@pytest.mark.parametrize("landing", ["landing", "small/landing"], ids=["another disk", "the same disk"])
def test_a_drain_has_room_after_something_else_has_filled_the_disk(new_gateway, landing):
    gateway = meal_gateway(new_gateway, state="small/state", sinks={"landing": local_sink(PATIENT, landing)})
    disk = SmallDisk(gateway)
    for number in range(3):
        meal = {"id": number, "item": "x" * 50_000}
        assert gateway.acme.post("meal", meal, {"Idempotency-Key": str(number)}).status == 202
    disk.fill()
    assert gateway.acme.post("meal", {"id": 9}).status == 503  # which also closes the segment

    wait_for(lambda: not list(disk.folder.glob("state/buffers/landing/*.log")), "the drain", timeout=20)
    [file] = files_under(disk.folder.parent / landing / "incoming")
    assert [json.loads(line)["id"] for line in file.read_text().splitlines()] == [0, 1, 2]


def test_nothing_lands_beneath_a_volume_that_has_been_unmounted(new_gateway):
    gateway = meal_gateway(new_gateway, sinks={"landing": local_sink(path="small/landing")})
    disk = SmallDisk(gateway)
    disk.run("umount")
    assert_all_refused(gateway)
    assert "no longer mounted" in gateway.admin.get("/api/check").json["sinks"][0]["error"]
    assert not list(disk.mount_point.iterdir())

    disk.run("mount", "-t", "tmpfs", "small")
    assert gateway.acme.post("meal", {"id": 1}).status == 200
