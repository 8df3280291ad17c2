"""A disk that fails, fills up or turns read-only: 503, nothing half-written, and no restart needed."""

import errno
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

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


@pytest.mark.parametrize(("call", "cause"), WRITES_AND_SYNCS)
def test_a_file_that_failed_is_never_acknowledged_or_left_behind(new_gateway, call, cause):
    gateway = meal_gateway(new_gateway)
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


def test_a_segment_whose_name_could_not_be_synced_is_never_acknowledged(new_gateway):
    gateway = meal_gateway(new_gateway, PATIENT)
    disk = FaultyDisk(gateway)
    gateway.start()
    disk.on("sync", "*/buffers/landing", errno.EIO)
    assert_all_refused(gateway)
    disk.mend()
    assert gateway.acme.post("meal", {"id": 1}).status == 202
    assert drained_ids(gateway) == [1]


@pytest.mark.parametrize(
    "step",
    [
        ("sync", "*/buffers/landing/.replace-*"),
        ("write", "*/spool"),
        ("sync", "*/incoming/meal"),
        ("unlink", "*.log"),
    ],
    ids=["plan", "spool", "file", "removal"],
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


class SmallDisk:
    """Starts the gateway with a real file system of 2 MiB at `small/`, mounted for that process alone."""

    def __init__(self, gateway):
        self.gateway = gateway
        self.mount_point = gateway.folder / "small"
        self.mount_point.mkdir()
        private = ["unshare", "--map-root-user", "--mount"]
        mount = "mount -t tmpfs -o size=2m small small"
        tried = subprocess.run(
            [*private, "sh", "-c", mount], cwd=gateway.folder, capture_output=True, text=True
        )
        if tried.returncode:
            pytest.skip(f"NO PRIVATE MOUNTS on this machine: {tried.stderr.strip()}")
        gateway.start([*private, "sh", "-c", f'{mount} && exec "$@"', "sh"])
        self.folder = Path(f"/proc/{gateway.process.pid}/root{self.mount_point}")

    def remount(self, mode):
        inside = [
            "nsenter",
            f"--target={self.gateway.process.pid}",
            "--user",
            "--mount",
            "--preserve-credentials",
        ]
        subprocess.run([*inside, "mount", "-o", f"remount,bind,{mode}", self.mount_point], check=True)

    def fill(self):
        room = os.statvfs(self.folder)
        (self.folder / "ballast").write_bytes(bytes(room.f_bavail * room.f_frsize))

    def free(self):
        (self.folder / "ballast").unlink()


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
    statuses = [
        gateway.acme.post("meal", {"id": number, "item": "x" * 50_000}).status for number in range(50)
    ]
    taken = [number for number, status in enumerate(statuses) if status == 202]
    assert set(statuses) == {202, 503}

    outage.end()
    wait_for(lambda: sorted(landed_ids(gateway)) == taken, "the drain")
    wait_for(lambda: gateway.acme.post("meal", {"id": 99, "item": "x" * 50_000}).status == 202, "room")
