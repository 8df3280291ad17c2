"""A damaged buffer costs only what was in the damaged part, and says so."""

import errno
import json
import re
import shutil

import pytest

from support.disk import PATIENT, PROMPT, FaultyDisk, Outage, drained_ids, landed_ids, meal_gateway, segments
from support.gateway import wait_for


def post(gateway, number):
    reply = gateway.acme.post(
        "meal", {"id": number, "item": "x" * 500}, {"Idempotency-Key": f"dish-{number}"}
    )
    assert reply.status == 202
    return reply


def stopped_with_segments(new_gateway, *runs):
    """One closed segment for each run of ids. The drain has planned the first, and delivered nothing."""
    gateway = meal_gateway(new_gateway, PATIENT)
    outage = Outage(gateway.folder / "landing")
    for ids in runs:
        gateway.start()
        for number in ids:
            post(gateway, number)
        if ids is not runs[0]:
            wait_for(lambda: gateway.events("buffer_drain_failed"))
        gateway.stop()
    outage.end()
    return gateway


def aside(gateway):
    return gateway.folder / "state/buffers/landing/set-aside"


@pytest.mark.parametrize(
    "edit",
    [lambda end: {"end": end // 10}, lambda end: {"delivered": end // 2}],
    ids=["its end", "its place"],
)
def test_a_checkpoint_with_a_wrong_number_drops_nothing(new_gateway, edit):
    gateway = stopped_with_segments(new_gateway, range(10), [10])
    path = segments(gateway)[0].with_name("checkpoint.json")
    checkpoint = json.loads(path.read_text())
    path.write_text(json.dumps(checkpoint | edit(checkpoint["end"])))
    said = gateway.run("drain").stderr
    assert sorted(landed_ids(gateway)) == list(range(11))
    assert "checkpoint is damaged" in said


def cut(segment, share):
    log = segment.read_bytes()
    segment.write_bytes(log[: int(len(log) * share)])


@pytest.mark.parametrize(
    ("harm", "lost"),
    [
        (lambda segment: cut(segment, 0.5), [2, 3]),
        (lambda segment: cut(segment, 0.9), [3]),
        (lambda segment: segment.write_bytes(bytes(segment.stat().st_size)), [0, 1, 2, 3]),
        (lambda segment: segment.write_bytes(segment.read_bytes().replace(b'"id":1,', b'"id":7,')), [1]),
        (lambda segment: segment.unlink(), [0, 1, 2, 3]),
    ],
    ids=["cut between entries", "cut in an entry", "zeroed", "altered", "deleted"],
)
def test_a_loss_is_loud_and_a_resend_makes_up_for_exactly_that(new_gateway, harm, lost):
    gateway = stopped_with_segments(new_gateway, range(4), [4])
    harm(segments(gateway)[0])
    gateway.start()
    wait_for(lambda: not segments(gateway), "the drain")
    assert sorted(landed_ids(gateway)) == [number for number in range(5) if number not in lost]

    check = gateway.admin.get("/api/check")
    assert check.status == 503
    assert "set-aside" in check.json["sinks"][0]["error"]
    [report] = wait_for(lambda: gateway.events("buffer_damaged"))
    assert report["level"] == "error"
    metrics = gateway.admin.get("/metrics").body.decode()
    assert f'landfall_buffer_set_aside_bytes_total{{sink="landing"}} {report["bytes"]}\n' in metrics

    repeated = [bool(post(gateway, number).headers["Idempotent-Replayed"]) for number in range(5)]
    assert repeated == [number not in lost for number in range(5)]
    gateway.stop()
    assert "set-aside" in gateway.run("drain", code=1).stderr
    assert "set-aside" in gateway.run("check").stderr
    assert sorted(landed_ids(gateway)) == list(range(5))

    assert gateway.start().admin.get("/api/check").status == 503
    shutil.rmtree(aside(gateway))
    wait_for(lambda: gateway.admin.get("/api/check").status == 200, "the check to pass")


def test_a_key_is_forgotten_once_however_often_its_loss_is_found(new_gateway):
    gateway = stopped_with_segments(new_gateway, range(2))
    cut(segments(gateway)[0], 0.5)
    outage = Outage(gateway.folder / "landing")
    assert not post(gateway.start(), 1).headers["Idempotent-Replayed"]
    gateway.stop()
    shutil.rmtree(aside(gateway))
    outage.end()
    gateway.start()
    wait_for(lambda: not segments(gateway), "the drain")
    assert post(gateway, 1).headers["Idempotent-Replayed"]
    assert sorted(landed_ids(gateway)) == [0, 1]


def test_the_loss_of_a_segment_that_a_crash_left_open_is_noticed(new_gateway):
    gateway = meal_gateway(new_gateway, PATIENT).start()
    assert gateway.acme.post("meal", {"id": 1}).status == 202
    gateway.kill()
    segments(gateway)[0].unlink()
    assert "is gone" in gateway.run("drain", code=1).stderr


@pytest.mark.parametrize("later", [[], [2, 3]], ids=["when idle", "under traffic"])
def test_an_open_segment_that_is_deleted_is_put_back(new_gateway, later):
    gateway = meal_gateway(new_gateway, PATIENT).start()
    post(gateway, 1)
    segments(gateway)[0].unlink()
    for number in later:
        post(gateway, number)
    gateway.kill() if later else gateway.stop()
    assert sorted(drained_ids(gateway)) == [1, *later]


def test_a_block_that_cannot_be_read_costs_only_its_own_requests(new_gateway):
    gateway = stopped_with_segments(new_gateway, range(20), [20])
    first = segments(gateway)[0]
    log = first.read_bytes()
    starts = [found.start() for found in re.finditer(re.escape(log[:12]), log)]
    ends = [*starts[1:], len(log)]
    spared = [number for number in range(20) if ends[number] <= 4096 or starts[number] >= 8192]
    FaultyDisk(gateway).on("read", f"*/{first.name}", f"{errno.EIO}@5000")
    gateway.start()
    wait_for(lambda: not segments(gateway), "the drain")
    assert sorted(landed_ids(gateway)) == [*spared, 20]
    assert [path.read_bytes() for path in aside(gateway).glob("*.unreadable")] == [log]
    assert gateway.admin.get("/api/check").status == 503


def test_a_read_error_that_passes_costs_nothing(new_gateway):
    gateway = stopped_with_segments(new_gateway, range(3))
    disk = FaultyDisk(gateway)
    disk.on("read", "*.log", errno.EIO)
    gateway.start()
    wait_for(lambda: gateway.events("buffer_drain_failed"))
    disk.mend()
    assert drained_ids(gateway) == [0, 1, 2]
    assert not aside(gateway).exists()


def test_drain_delivers_a_segment_that_was_begun_before_the_clock_stepped_back(new_gateway):
    gateway = meal_gateway(new_gateway, PATIENT)
    outage = Outage(gateway.folder / "landing")
    post(gateway.start(), 1)
    gateway.stop()
    # A segment's id begins with its time.
    [segment] = segments(gateway)
    begun = segment.name.split(".")[1][:8]
    for path in segment.parent.glob(f"*{begun}*"):
        path.rename(path.with_name(path.name.replace(begun, f"{int(begun, 16) + 100:08x}")))
    gateway.start()
    assert "the time ran out" in gateway.run("drain", "--timeout", "500ms", code=1).stderr
    outage.end()
    assert drained_ids(gateway) == [1]


def test_a_table_that_is_stuck_holds_up_no_other_and_loses_nothing(new_gateway):
    gateway = meal_gateway(new_gateway, PROMPT)
    gateway.add_table("snack")
    outage = Outage(gateway.folder / "landing/incoming/snack")
    gateway.start()
    for number in range(3):
        assert gateway.acme.post("snack", {"id": number}).status == 202
        post(gateway, number)
        wait_for(lambda number=number: number in landed_ids(gateway), "the other table", timeout=20)
    gateway.kill()
    # The kill may have come before the last file was noted, and then only its name shows that it is there.
    for taken_by_a_reader in gateway.files("incoming", "meal")[:2]:
        taken_by_a_reader.unlink()
    (gateway.folder / "state/buffers/landing/.replace-0000abcd").touch()

    outage.end()
    assert drained_ids(gateway, "snack") == [0, 1, 2]
    assert landed_ids(gateway) == [2]
    left = {path.name for path in (gateway.folder / "state/buffers/landing").iterdir()}
    assert left <= {"checkpoint.json", "hurry"}


def test_a_table_that_is_stuck_cannot_fill_the_buffer_for_the_others(new_gateway):
    gateway = meal_gateway(new_gateway, PROMPT | {"max_bytes": 40_000})
    gateway.add_table("snack")
    outage = Outage(gateway.folder / "landing/incoming/snack")

    def snack(number):
        return gateway.acme.post("snack", {"id": number, "item": "x" * 1500}).status

    assert gateway.start() and snack(0) == 202
    wait_for(lambda: gateway.events("buffer_drain_failed"))
    taken = [0]
    for number in range(1, 40):
        if snack(number) == 202:
            taken.append(number)
        post(gateway, number)
        wait_for(lambda number=number: number in landed_ids(gateway), "the other table", timeout=20)
    assert 15 < len(taken) < 25

    outage.end()
    assert drained_ids(gateway, "snack") == taken
    assert snack(40) == 202


def test_check_names_a_backlog_that_would_stop_the_start(new_gateway):
    gateway = stopped_with_segments(new_gateway, [1])
    checkpoint = segments(gateway)[0].with_name("checkpoint.json")
    checkpoint.write_text('{"version": 3}')
    assert "format version 3" in gateway.run("check", code=2).stderr
    checkpoint.unlink()
    gateway.configure(sinks={"landing": {"type": "local"}})
    assert "no buffered sink named landing" in gateway.run("check", code=2).stderr
