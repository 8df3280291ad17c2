"""A retry or a replay finishes the delivery that was begun, whatever has changed since."""

import errno
import hashlib
import hmac
import json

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
from support.gateway import MEAL_SCHEMA, wait_for
from support.pinot import pinot  # noqa: F401

KEY = {"Idempotency-Key": "lunch-1"}
FEAST = {"id": 1, "kcal": 9000}
MENU = [{"id": 1, "kcal": 100}, {"id": 2, "kcal": 3000}, {"id": 3, "kcal": 7000}, {"id": 4, "kcal": 9000}]


def allow(gateway, kcal):
    limit = {"kcal": {"type": "number", "maximum": kcal}}
    gateway.add_table("meal", MEAL_SCHEMA | {"properties": MEAL_SCHEMA["properties"] | limit})


def replay(gateway, *selection, code=0):
    arguments = selection or ["--all"]
    return json.loads(gateway.run("rejects", "replay", "meal", *arguments, "--json", code=code).stdout)


def waiting_ids(gateway):
    bodies = [path for path in gateway.files("bad_records", "meal") if path.suffix == ".body"]
    texts = [path.read_text() for path in bodies if not path.with_suffix(".replayed.json").exists()]
    parsed = [json.loads(line) for text in texts for line in text.splitlines()]
    return sorted(record["id"] for each in parsed for record in (each if isinstance(each, list) else [each]))


def restart(gateway, **settings):
    gateway.stop()
    gateway.configure(**settings)
    gateway.start()


def block_incoming(gateway):
    return Outage(gateway.folder / "landing" / "incoming")


def test_chosen_rejects_land_oldest_first_and_once_each(gateway):
    ids = [gateway.acme.post("meal", FEAST | {"id": number}).json["id"] for number in range(8)]
    allow(gateway, 9000)
    summary = gateway.admin.post("meal/rejects/replay", {"ids": ids[::-1]}).json
    assert [result["id"] for result in summary["results"]] == sorted(ids)
    assert [json.loads(path.read_text())["id"] for path in gateway.files("incoming", "meal")] == [
        ids.index(each) for each in sorted(ids)
    ]


@pytest.mark.parametrize("buffer", [None, PATIENT], ids=["direct", "buffered"])
def test_a_key_and_body_have_one_reject_which_a_good_retry_settles(new_gateway, buffer):
    gateway = meal_gateway(new_gateway, buffer).start()
    refusals = [gateway.acme.post("meal", FEAST, KEY) for _ in range(3)]
    assert {(reply.status, reply.json["kept"], reply.json["id"]) for reply in refusals} == {
        (422, True, refusals[0].json["id"])
    }
    allow(gateway, 9000)
    assert gateway.acme.post("meal", FEAST, KEY).status == 200
    assert drained_ids(gateway) == [1]
    assert len(gateway.rejects("bad_records", "meal")) == 1
    assert replay(gateway)["already_replayed"] == 1
    assert landed_ids(gateway) == [1]


@pytest.mark.parametrize("purged", [False, True], ids=["kept", "purged"])
def test_a_retry_after_its_reject_was_replayed_lands_nothing_more(gateway, purged):
    assert gateway.acme.post("meal", FEAST, KEY).status == 422
    allow(gateway, 9000)
    assert replay(gateway)["landed"] == 1
    if purged:
        gateway.run("rejects", "purge", "meal", "--all")
    retry = gateway.acme.post("meal", FEAST, KEY)
    assert (retry.status, retry.headers["Idempotent-Replayed"]) == (200, "true")
    assert landed_ids(gateway) == [1]


@pytest.mark.parametrize("kcal", [1000, 8000], ids=["tightened", "loosened"])
def test_a_retry_is_judged_as_its_first_try_was(new_gateway, kcal):
    gateway = meal_gateway(new_gateway, table={"on_invalid": "split"})
    outage = block_incoming(gateway)
    gateway.start()
    assert gateway.acme.post("meal", MENU, KEY).status == 503
    gateway.kill()
    outage.end()
    allow(gateway, kcal)
    retry = gateway.start().acme.post("meal", MENU, KEY)
    assert (retry.status, [error["record"] for error in retry.json["errors"]]) == (207, [2, 3])
    assert (landed_ids(gateway), waiting_ids(gateway)) == ([1, 2], [3, 4])


@pytest.mark.parametrize(
    "change", [{"layout": "{zone}/{table}/{client}"}, {"buffer": PATIENT}], ids=["layout", "buffer"]
)
def test_a_retry_goes_where_its_first_try_went(new_gateway, change):
    sinks = {"landing": local_sink(), "mirror": local_sink(path="mirror")}
    gateway = meal_gateway(new_gateway, table={"sinks": list(sinks)}, sinks=sinks)
    disk = FaultyDisk(gateway)
    gateway.start()
    disk.on("sync", "*/landing/incoming/meal", "kill")
    with pytest.raises(ConnectionError):
        gateway.acme.post("meal", {"id": 1}, KEY)
    disk.wait_for_the_crash()
    assert landed_ids(gateway) == [1]
    restart(gateway, sinks=sinks | {"landing": local_sink(**change)})
    assert gateway.acme.post("meal", {"id": 1}, KEY).status == 200
    gateway.stop()
    gateway.run("drain", code=None)
    assert landed_ids(gateway) == [1]


def test_a_retry_skips_a_log_that_had_it_and_is_now_gone(new_gateway):
    sinks = {"landing": local_sink(PATIENT), "mirror": local_sink(path="mirror")}
    gateway = meal_gateway(new_gateway, table={"sinks": list(sinks)}, sinks=sinks)
    outage = Outage(gateway.folder / "mirror")
    assert gateway.start().acme.post("meal", {"id": 1}, KEY).status == 503
    assert drained_ids(gateway) == [1]
    outage.end()
    restart(gateway, sinks=sinks | {"landing": local_sink()})
    assert gateway.acme.post("meal", {"id": 1}, KEY).json["accepted"] == 1
    assert landed_ids(gateway) == [1]


def test_retries_through_an_outage_count_once_against_the_cap(new_gateway):
    gateway = meal_gateway(new_gateway, table={"on_invalid": "split"}, limits={"quarantine_bytes": 12000})
    outage = block_incoming(gateway)
    gateway.start()
    body = [{"id": 0}, FEAST | {"item": "x" * 4000}]
    assert [gateway.acme.post("meal", body, KEY).status for _ in range(5)] == [503] * 5
    outage.end()
    assert gateway.acme.post("meal", body, KEY).status == 207
    assert gateway.acme.post("meal", body[1]).json["kept"]


def test_a_split_replay_that_failed_to_land_is_finished_as_it_was_judged(new_gateway):
    gateway = meal_gateway(new_gateway).start()
    reject = gateway.acme.post("meal", MENU).json["id"]
    gateway.add_table("meal", on_invalid="split")
    outage = block_incoming(gateway)
    assert replay(gateway, reject, code=1)["failed"] == 1
    outage.end()
    allow(gateway, 9000)
    replay(gateway, code=None)
    assert (sorted(landed_ids(gateway)), waiting_ids(gateway)) == ([1, 2, 3, 4], [])


def test_a_body_that_was_cut_short_is_not_replayed(gateway):
    gateway.acme.post("meal", "".join(json.dumps(record) + "\n" for record in MENU))
    [body] = [path for path in gateway.files("bad_records", "meal") if path.suffix == ".body"]
    body.write_text(body.read_text().splitlines(keepends=True)[0])
    [result] = replay(gateway, code=1)["results"]
    assert result["outcome"] == "failed" and "bytes" in result["detail"]
    assert landed_ids(gateway) == []


def test_a_refused_array_is_replayed_as_one_record(gateway):
    gateway.add_table("meal", on_invalid="split")
    assert gateway.acme.post("meal", '{"id":1}\n[{"id":2},{"id":3}]\n').status == 207
    assert replay(gateway, code=1)["still_invalid"] == 1
    assert landed_ids(gateway) == [1]


class TestWhenOneSinkRefuses:
    @pytest.fixture(autouse=True)
    def set_up(self, new_gateway, pinot):  # noqa: F811
        self.new_gateway, self.pinot = new_gateway, pinot
        pinot.segments["meal_OFFLINE"], pinot.time_fields["meal_OFFLINE"] = {}, []
        self.set_type_of_item("LONG")

    def set_type_of_item(self, name):
        self.pinot.fields["meal_OFFLINE"] = [
            {"name": "id", "dataType": "LONG"},
            {"name": "item", "dataType": name},
        ]

    def start(self, table=None, **pinot_sinks):
        sinks = {"landing": local_sink()} | {
            name: self.pinot.sink(**settings) for name, settings in (pinot_sinks or {"olap": {}}).items()
        }
        table = {"sinks": list(sinks)} | (table or {})
        return meal_gateway(self.new_gateway, table=table, sinks=sinks).start()

    def test_a_replay_goes_only_to_that_sink(self):
        gateway = self.start()
        first = gateway.acme.post("meal", {"id": 1, "item": "soup"}, KEY)
        assert (first.status, first.json["kept"]) == (422, True)
        assert replay(gateway, code=1)["still_invalid"] == 1
        self.set_type_of_item("STRING")
        assert replay(gateway)["landed"] == 1
        assert gateway.acme.post("meal", {"id": 1, "item": "soup"}, KEY).json == first.json
        assert gateway.landed("meal") == self.pinot.rows("meal") == [{"id": 1, "item": "soup"}]

    def test_the_remainder_of_a_split_is_kept_once(self):
        gateway = self.start({"on_invalid": "split"})
        assert gateway.acme.post("meal", [{"id": 0, "item": "soup"}, FEAST]).status == 422
        assert waiting_ids(gateway) == [0, 1]
        self.set_type_of_item("STRING")
        allow(gateway, 9000)
        assert replay(gateway)["landed"] == 2
        assert sorted(landed_ids(gateway)) == sorted(row["id"] for row in self.pinot.rows("meal")) == [0, 1]

    def test_a_replay_that_only_some_sinks_take_leaves_a_reject_for_the_others(self):
        gateway = self.start()
        gateway.acme.post("meal", FEAST | {"item": "soup"})
        allow(gateway, 9000)
        assert replay(gateway, code=1)["rejected"] == 1
        gateway.files("incoming", "meal")[0].unlink()  # as a reader that moves what it has loaded
        self.set_type_of_item("STRING")
        assert replay(gateway)["records"] == 1
        assert (landed_ids(gateway), len(self.pinot.rows("meal"))) == ([], 1)

    @pytest.mark.parametrize("olap", [{}, {"buffer": PROMPT}], ids=["direct", "buffered"])
    def test_a_hash_is_not_hashed_again(self, olap):
        gateway = self.start({"transform": {"hash": ["/item"], "hash_key": "k" * 32}}, olap=olap)
        gateway.acme.post("meal", {"id": 1, "item": "soup"})
        wait_for(lambda: gateway.admin.get("/api/meal/rejects").json["rejects"], "the reject")
        [(_, reason)] = gateway.rejects("bad_records", "meal")
        self.set_type_of_item("STRING")
        (gateway.folder / "fixed.json").write_text('{"id": 1, "item": "soup"}')
        assert replay(gateway, reason["id"], "--file", "fixed.json", code=1)["failed"] == 1
        assert replay(gateway)["landed"] == 1
        hashed = hmac.new(b"k" * 32, b"soup", hashlib.sha256).hexdigest()
        assert gateway.landed("meal") == self.pinot.rows("meal") == [{"id": 1, "item": hashed}]

    @pytest.mark.parametrize(
        ("olap", "detail"),
        [
            ({}, "the table's other sinks may have stored them: the destination will not take these records"),
            ({"buffer": PROMPT}, "the sink olap refused the records of request 0: a value does not fit"),
        ],
        ids=["direct", "buffered"],
    )
    def test_a_reason_as_release_0_1_wrote_it_doubles_nothing(self, olap, detail):
        gateway = self.start(olap=olap)
        gateway.acme.post("meal", {"id": 1, "item": "soup"})
        wait_for(lambda: gateway.admin.get("/api/meal/rejects").json["rejects"], "the reject")
        gateway.stop()
        [path] = gateway.folder.glob("landing/bad_records/meal/*.reason.json")
        reason = json.loads(path.read_text()) | {"detail": detail}
        del reason["sinks"]
        path.write_text(json.dumps(reason))
        (gateway.folder / "state" / "rejects.db").unlink()
        self.set_type_of_item("STRING")
        assert replay(gateway)["landed"] == 1
        assert gateway.landed("meal") == self.pinot.rows("meal") == [{"id": 1, "item": "soup"}]

    def test_a_drain_waits_for_a_quarantine_that_is_down(self):
        gateway = self.start(olap={"buffer": PROMPT})
        outage = Outage(gateway.folder / "landing" / "bad_records")
        assert gateway.acme.post("meal", {"id": 1, "item": "soup"}).status == 202
        wait_for(lambda: gateway.events("buffer_drain_failed") or gateway.events("buffer_set_aside"))
        outage.end()
        gateway.run("drain", "--timeout", "60s")
        assert waiting_ids(gateway) == [1]

    def test_a_key_outlives_a_log_that_was_delivered_while_keys_could_not_be_saved(self):
        gateway = self.start({"sinks": ["olap"]}, olap={"buffer": PATIENT})
        gateway.stop()
        disk = FaultyDisk(gateway)
        gateway.start()
        disk.on("sync", "*/idempotency.db*", errno.EIO)
        assert gateway.acme.post("meal", {"id": 1}, KEY).status == 202
        wait_for(lambda: self.pinot.rows("meal"), "the delivery")
        gateway.stop()
        disk.mend()
        gateway.run("drain", "--timeout", "60s")
        restart(gateway, sinks=gateway.settings["sinks"] | {"olap": self.pinot.sink()})
        assert gateway.acme.post("meal", {"id": 1}, KEY).headers["Idempotent-Replayed"] == "true"
        assert len(self.pinot.rows("meal")) == 1

    def test_two_buffered_sinks_that_refuse_have_a_reject_each(self):
        gateway = self.start(east={"buffer": PROMPT}, west={"buffer": PROMPT})
        assert gateway.acme.post("meal", {"id": 1, "item": "soup"}).status == 202
        wait_for(lambda: len(gateway.events("buffer_quarantined")) == 2, "both refusals")
        reasons = [reason for _, reason in gateway.rejects("bad_records", "meal")]
        assert sorted(reason.get("sinks", []) for reason in reasons) == [["east"], ["west"]]
