"""The disk buffer in front of files: what it accepts, what it makes of it, and what it survives."""

import gzip
import json
import re
import zlib
from concurrent.futures import ThreadPoolExecutor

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
    segments,
)
from support.gateway import wait_for
from support.stub import Stub


def post_each(client, ids, table="meal"):
    for number in ids:
        assert client.post(table, {"id": number, "item": f"dish {number}"}).status == 202


def stopped_with_backlog(new_gateway, ids):
    gateway = meal_gateway(new_gateway, PATIENT).start()
    post_each(gateway.acme, ids)
    gateway.stop()
    return gateway


def metric(gateway, name):
    text = gateway.admin.get("/metrics").body.decode()
    return float(re.search(rf'^{name}{{sink="landing"}} (\S+)$', text, re.M)[1])


def set_aside(gateway):
    return [path.read_bytes() for path in sorted(gateway.folder.glob("state/buffers/landing/set-aside/*"))]


def test_many_requests_become_one_file_spelled_as_sent(new_gateway):
    gateway = meal_gateway(new_gateway, PATIENT).start()
    lines = [f'{{"id":{number},"kcal":72.500,"item":"crêpe"}}\n' for number in range(30)]
    for line in lines:
        assert gateway.acme.post("meal", line).status == 202
    assert gateway.files("incoming", "meal") == []

    gateway.run("drain")
    [file] = gateway.files("incoming", "meal")
    assert re.fullmatch(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f-]{21}\.json", file.name)
    assert file.read_text() == "".join(lines)


def test_a_file_is_made_once_its_records_are_old_enough(new_gateway):
    gateway = meal_gateway(new_gateway, PROMPT).start()
    post_each(gateway.acme, [1])
    wait_for(lambda: landed_ids(gateway) == [1] and not segments(gateway))


def test_a_file_is_made_once_it_is_large_enough(new_gateway):
    gateway = meal_gateway(new_gateway, PATIENT | {"file_bytes": 2000}).start()
    post_each(gateway.acme, range(50))
    wait_for(lambda: len(gateway.files("incoming", "meal")) >= 3)
    assert sorted(drained_ids(gateway)) == list(range(50))
    assert max(path.stat().st_size for path in gateway.files("incoming", "meal")) <= 2000


def test_a_batch_larger_than_a_file_lands_whole(new_gateway):
    gateway = meal_gateway(new_gateway, PATIENT | {"file_bytes": 2000}).start()
    assert gateway.acme.post("meal", [{"id": n, "item": "x" * 100} for n in range(5000)]).status == 202
    assert wait_for(lambda: landed_ids(gateway)) == list(range(5000))


def test_gzip_makes_a_file_of_one_member(new_gateway):
    gateway = meal_gateway(new_gateway, PATIENT | {"gzip": True}).start()
    post_each(gateway.acme, range(5))
    gateway.run("drain")
    [file] = gateway.files("incoming", "meal")
    assert file.name.endswith(".json.gz")
    first_member = zlib.decompress(file.read_bytes(), wbits=31)
    assert first_member == gzip.decompress(file.read_bytes())
    assert [json.loads(line)["id"] for line in first_member.splitlines()] == list(range(5))


def test_rolled_files_follow_the_layout(new_gateway):
    sink = local_sink(PATIENT, layout="{zone}/{table}/source={client}")
    gateway = meal_gateway(new_gateway, sinks={"landing": sink})
    gateway.add_table("snack")
    other = gateway.add_client("other", grants={"*": ["write"]})
    gateway.start()
    for turn in (0, 10):
        post_each(gateway.acme, [turn + 1])
        post_each(other, [turn + 2])
        post_each(other, [turn + 3], "snack")
    gateway.run("drain")
    incoming = gateway.folder / "landing" / "incoming"
    assert {
        str(path.parent.relative_to(incoming)): [
            json.loads(line)["id"] for line in path.read_text().splitlines()
        ]
        for path in incoming.rglob("*.json")
    } == {"meal/source=acme": [1, 11], "meal/source=other": [2, 12], "snack/source=other": [3, 13]}


def test_an_outage_is_ridden_out_and_shown(new_gateway):
    gateway = meal_gateway(new_gateway, PROMPT)
    outage = Outage(gateway.folder / "landing")
    gateway.start()
    post_each(gateway.acme, range(10))
    wait_for(lambda: len(gateway.events("buffer_drain_failed")) >= 2)
    wait_for(lambda: metric(gateway, "landfall_buffer_age_seconds") >= 1)
    size = sum(path.stat().st_size for path in segments(gateway))
    assert metric(gateway, "landfall_buffer_bytes") == size
    check = gateway.admin.get("/api/check")
    assert check.status == 503
    assert f'"backlog":{{"bytes":{size},' in json.dumps(check.json, separators=(",", ":"))

    outage.end()
    wait_for(lambda: metric(gateway, "landfall_buffer_bytes") == 0)
    assert metric(gateway, "landfall_buffer_age_seconds") == 0
    assert landed_ids(gateway) == list(range(10))


def test_a_full_buffer_answers_503_until_it_has_drained(new_gateway):
    gateway = meal_gateway(new_gateway, PATIENT | {"max_bytes": 3000})
    outage = Outage(gateway.folder / "landing")
    gateway.start()
    replies = [gateway.acme.post("meal", {"id": number}) for number in range(40)]
    taken = sum(reply.status == 202 for reply in replies)
    assert 10 < taken < 30
    assert [reply.status for reply in replies] == [202] * taken + [503] * (40 - taken)
    assert replies[-1].headers["Retry-After"]

    outage.end()
    wait_for(lambda: gateway.acme.post("meal", {"id": 99}).status == 202)
    assert sorted(drained_ids(gateway)) == [*range(taken), 99]


def test_a_buffered_sink_can_be_the_quarantine(new_gateway):
    gateway = meal_gateway(new_gateway, PATIENT).start()
    post_each(gateway.acme, [1])
    invalid, unreadable = gateway.acme.post("meal", '{"id": "one"}'), gateway.acme.post("meal", b"{\0\xff")
    post_each(gateway.acme, [2])
    assert (invalid.status, unreadable.status) == (422, 400)
    gateway.kill()

    assert drained_ids(gateway) == [1, 2]
    [(body, reason)] = gateway.rejects("bad_records", "meal")
    assert (body, reason["client"], reason["errors"][0]["pointer"]) == (b'{"id": "one"}', "acme", "/id")
    assert [body for body, _ in gateway.rejects("bad_files", "meal")] == [b"{\0\xff"]


@pytest.mark.parametrize(
    ("tear", "survivors"),
    [
        (lambda log: log + log[: len(log) // 3 - 5], [0, 1, 2]),
        (lambda log: log + log[:20], [0, 1, 2]),
        (lambda log: log + bytes(4096), [0, 1, 2]),
    ],
    ids=["in the content", "in the head", "zeros"],
)
def test_a_torn_tail_is_dropped_without_alarm(new_gateway, tear, survivors):
    gateway = meal_gateway(new_gateway, PATIENT).start()
    post_each(gateway.acme, range(3))
    gateway.kill()
    [segment] = segments(gateway)
    segment.write_bytes(tear(segment.read_bytes()))
    gateway.start()
    post_each(gateway.acme, [7])
    assert drained_ids(gateway) == [*survivors, 7]
    assert set_aside(gateway) == []


def test_damage_is_set_aside_and_reported_and_the_rest_delivered(new_gateway):
    gateway = stopped_with_backlog(new_gateway, range(5))
    [segment] = segments(gateway)
    segment.write_bytes(segment.read_bytes().replace(b"dish 2", b"fish 2"))
    gateway.start()
    assert wait_for(lambda: landed_ids(gateway)) == [0, 1, 3, 4]
    [kept] = set_aside(gateway)
    assert kept.endswith(b'{"id":2,"item":"fish 2"}\n')
    [report] = wait_for(lambda: gateway.events("buffer_damaged"))
    assert (report["level"], report["bytes"]) == ("error", len(kept))
    assert metric(gateway, "landfall_buffer_set_aside_bytes_total") == len(kept)


@pytest.mark.parametrize(
    "afterwards",
    [local_sink(PATIENT), local_sink(PATIENT | {"gzip": True}, layout="{zone}/{table}/{client}")],
    ids=["same settings", "another layout"],
)
@pytest.mark.parametrize(
    "moment", [("sync", "*/incoming/meal"), ("unlink", "*.log")], ids=["midway", "at the end"]
)
def test_a_crash_in_mid_drain_makes_no_duplicate(new_gateway, moment, afterwards):
    gateway = meal_gateway(new_gateway, PATIENT)
    gateway.add_table("snack")
    disk = FaultyDisk(gateway)
    gateway.start()
    post_each(gateway.acme, [1, 2])
    post_each(gateway.acme, [3], "snack")
    gateway.stop()

    disk.on(*moment, "hang")
    gateway.start()
    disk.wait_until_struck()
    gateway.kill()
    disk.mend()
    assert landed_ids(gateway) == [1, 2]
    assert segments(gateway)

    gateway.configure(sinks={"landing": afterwards})
    assert drained_ids(gateway) == [1, 2]
    assert landed_ids(gateway, "snack") == [3]


def test_a_file_that_a_reader_took_is_not_made_again_while_another_is_retried(new_gateway):
    gateway = meal_gateway(new_gateway, PATIENT)
    gateway.add_table("snack")
    outage = Outage(gateway.folder / "landing" / "incoming" / "snack")
    gateway.start()
    post_each(gateway.acme, [1])
    post_each(gateway.acme, [2], "snack")
    gateway.stop()
    gateway.start()
    wait_for(lambda: gateway.events("buffer_drain_failed"))
    gateway.kill()
    [taken] = gateway.files("incoming", "meal")
    taken.unlink()

    outage.end()
    assert drained_ids(gateway, "snack") == [2]
    assert landed_ids(gateway) == []


def test_a_garbled_checkpoint_loses_nothing(new_gateway):
    gateway = stopped_with_backlog(new_gateway, range(3))
    segments(gateway)[0].with_name("checkpoint.json").write_text('{"vers')
    assert drained_ids(gateway) == [0, 1, 2]


@pytest.mark.parametrize(
    "sinks", [{"landing": local_sink()}, {"lake": local_sink(PATIENT)}], ids=["unbuffered", "renamed"]
)
def test_a_backlog_whose_sink_has_gone_stops_a_start_until_it_is_drained(new_gateway, sinks):
    gateway = stopped_with_backlog(new_gateway, [1])
    before = {"sinks": gateway.settings["sinks"], "quarantine": "landing", "defaults": {}}
    after = {"sinks": sinks, "quarantine": next(iter(sinks)), "defaults": {"sinks": list(sinks)}}
    gateway.configure(**after)
    for command in ("serve", "drain"):
        assert "no buffered sink named landing" in gateway.run(command, code=2).stderr

    gateway.configure(**before)
    assert drained_ids(gateway) == [1]
    gateway.configure(**after)
    gateway.start()


def test_a_log_from_a_later_release_stops_a_start(new_gateway):
    gateway = stopped_with_backlog(new_gateway, [1])
    [segment] = segments(gateway)
    later = segment.rename(segment.with_name(segment.name.replace(".v1.", ".v2.")))
    assert later.name in gateway.run("serve", code=2).stderr
    assert later.exists()


def test_a_log_has_one_owner(new_gateway):
    gateway = meal_gateway(new_gateway, PATIENT).start()
    post_each(gateway.acme, [1])
    assert "in use by another process" in gateway.run("serve", code=1).stderr
    post_each(gateway.acme, [2])
    assert drained_ids(gateway) == [1, 2]


def test_drain_says_what_it_delivered(new_gateway):
    gateway = stopped_with_backlog(new_gateway, range(3))
    size = segments(gateway)[0].stat().st_size
    report = json.loads(gateway.run("drain", "--json").stdout)
    assert report == [{"sink": "landing", "drained_bytes": size, "remaining_bytes": 0}]
    assert (landed_ids(gateway), segments(gateway)) == ([0, 1, 2], [])
    assert "no buffered sink named lake" in gateway.run("drain", "lake", code=2).stderr


def test_drain_fails_with_the_cause_while_the_sink_is_down(new_gateway):
    gateway = meal_gateway(new_gateway, PATIENT)
    outage = Outage(gateway.folder / "landing")
    post_each(gateway.start().acme, [1])
    gateway.stop()
    said = gateway.run("drain", "--timeout", "1s", code=1).stderr
    assert "the time ran out" in said
    assert re.search("not a (folder|directory)", said, re.I)
    outage.end()
    assert drained_ids(gateway) == [1]


def test_a_stop_gives_up_a_hung_upload_and_leaves_it_in_the_log(new_gateway):
    with Stub() as controller:
        controller.respond = controller.hang
        olap = {"type": "pinot", "controller": controller.url, "timeout": "1h", "buffer": True}
        sinks = {"landing": local_sink(), "olap": olap}
        gateway = meal_gateway(new_gateway, table={"sinks": ["olap"]}, sinks=sinks).start()
        post_each(gateway.acme, [1])
        wait_for(lambda: controller.requests, "the upload")
        gateway.stop()
        [row] = json.loads(gateway.run("drain", "--json", "--timeout", "0", code=1).stdout)
    assert row["remaining_bytes"] == segments(gateway, "olap")[0].stat().st_size


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_drain_takes_over_from_a_server_that_ends(new_gateway, ending):
    gateway = meal_gateway(new_gateway, PATIENT)
    outage = Outage(gateway.folder / "landing")
    first = gateway.start().acme.post("meal", {"id": 1}, {"Idempotency-Key": "lunch"})
    with ThreadPoolExecutor() as pool:
        command = pool.submit(drained_ids, gateway)
        wait_for(lambda: gateway.events("buffer_drain_failed"), "the server to be hurried")
        post_each(gateway.acme, [2])
        getattr(gateway, ending)()
        outage.end()
    assert (command.result(), segments(gateway)) == ([1, 2], [])
    again = gateway.start().acme.post("meal", {"id": 1}, {"Idempotency-Key": "lunch"})
    assert (again.json, segments(gateway)) == (first.json, [])


def test_a_sink_that_is_down_holds_up_the_drain_of_no_other(new_gateway):
    sinks = {"lake": local_sink(PATIENT, path="lake"), "landing": local_sink(PATIENT)}
    gateway = meal_gateway(new_gateway, table={"sinks": list(sinks)}, sinks=sinks)
    outage = Outage(gateway.folder / "lake")
    post_each(gateway.start().acme, [1])
    gateway.stop()
    size = segments(gateway, "lake")[0].stat().st_size
    report = json.loads(gateway.run("drain", "--json", "--timeout", "0", code=1).stdout)
    assert {row["sink"]: row["remaining_bytes"] for row in report} == {"lake": size, "landing": size}

    with ThreadPoolExecutor() as pool:
        command = pool.submit(gateway.run, "drain", "--json", "--timeout", "90s")
        wait_for(lambda: landed_ids(gateway) == [1], "the sink that is up")
        outage.end()
    report = json.loads(command.result().stdout)
    assert {row["sink"]: row["drained_bytes"] for row in report} == {"lake": size, "landing": size}


@pytest.mark.parametrize(
    ("buffer", "key"),
    [({"flush": 1}, "buffer.flush"), ({"max_bytes": 0}, "buffer.max_bytes"), ("yes", "buffer")],
)
def test_a_wrong_buffer_setting_is_named(new_gateway, buffer, key):
    assert f"sinks.landing.{key}" in meal_gateway(new_gateway, buffer).run("serve", code=2).stderr


def test_gzip_is_refused_for_a_sink_that_keeps_no_files(new_gateway):
    events = {"type": "kafka", "brokers": "127.0.0.1:1", "buffer": {"gzip": True}}
    gateway = meal_gateway(new_gateway, sinks={"landing": local_sink(), "events": events})
    assert "sinks.events.buffer.gzip" in gateway.run("check", code=2).stderr
