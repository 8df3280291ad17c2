"""Random histories of posts, retries, outages, edits, crashes and replays, against a simple model: a record
that was acknowledged or kept is in each sink exactly once or waits in the quarantine, never both or neither.

MODEL_SEEDS=100-200 runs other histories than the usual few.
"""

import contextlib
import errno
import http.client
import json
import os
import random
from collections import Counter
from dataclasses import dataclass

import pytest

from support.disk import PATIENT, FaultyDisk, local_sink
from support.pinot import pinot  # noqa: F401

FIRST_SEED, END_SEED = map(int, os.environ.get("MODEL_SEEDS", "0-4").split("-"))
STEPS = 60
KCALS = [100, 200, 300, 400]
LAYOUTS = ["{zone}/{table}", "{zone}/{table}/{client}", "{zone}/{table}/v={version}"]
WEAK_POINTS = [
    "*/landing/incoming/meal*",
    "*/mirror/incoming/meal*",
    "*/landing/_staging/*",
    "*/kept/bad_records/meal*",
    "*/kept/_staging/*",
    "*/idempotency.db*",
    "*/buffers/*.log",
]


@dataclass
class Request:
    records: list
    headers: dict
    answer: tuple = None


def records_in(text):
    values = [json.loads(line) for line in text.splitlines()]
    return [record for value in values for record in (value if isinstance(value, list) else [value])]


class History:
    def __init__(self, seed, new_gateway, olap):
        self.random = random.Random(seed)
        self.olap = olap
        self.sinks = [["landing"], ["landing", "mirror"], ["landing", "olap"], ["olap"]][seed % 4]
        self.keyed = []
        self.sent = 0
        self.promised = set()

        olap.segments["meal_OFFLINE"], olap.time_fields["meal_OFFLINE"] = {}, []
        self.set_olap_type("LONG")  # which refuses soup
        self.gateway = new_gateway(quarantine="kept", usage={"sink": "kept"}, sinks=self.choose_sinks())
        self.disk = FaultyDisk(self.gateway)
        self.edit_table()
        self.acme = self.gateway.add_client("acme", grants={"meal": ["write"]})
        self.admin = self.gateway.add_client("admin", admin=True)
        self.gateway.start()

    def note(self, *words):
        print(*words)  # pytest shows the history of a failure

    def set_olap_type(self, name):
        self.olap.fields["meal_OFFLINE"] = [
            {"name": "id", "dataType": "LONG"},
            {"name": "item", "dataType": name},
        ]

    def choose_sinks(self):
        choose = self.random.choice
        sinks = {
            name: local_sink(choose([None, None, PATIENT]), path=name, layout=choose(LAYOUTS))
            for name in ("landing", "mirror", "kept")
        }
        self.note("sinks", sinks)
        return sinks | {"olap": self.olap.sink(**choose([{}, {"buffer": PATIENT}]))}

    def send(self, request):
        reply = self.acme.post("meal", request.records, request.headers)
        self.note("post", request.headers, request.records, reply.status, reply.body[:400])
        assert reply.status in (200, 202, 207, 409, 422, 503) and b"key-reused" not in reply.body
        if reply.status < 300 or reply.json.get("kept"):
            self.promised |= {record["id"] for record in request.records}
        answer = (reply.status == 207, reply.json.get("accepted"))
        assert reply.status == 503 or request.answer in (None, answer)
        if reply.status < 300:
            request.answer = answer

    def replay_these(self, selection):
        reply = self.admin.post("meal/rejects/replay", selection)
        self.note("replay", selection, reply.status, reply.body[:1500])
        return reply

    # The steps.

    def post(self):
        choose = self.random.choice
        records = [
            {"id": self.sent + place, "kcal": choose(KCALS), "item": choose(["1", "2", "3", "soup"])}
            for place in range(self.random.randint(1, 4))
        ]
        self.sent += len(records)
        request = Request(records, choose([{}, *[{"Idempotency-Key": f"k{self.sent}"}] * 3]))
        if request.headers:
            self.keyed.append(request)
        self.send(request)

    def retry(self):
        unanswered = [request for request in self.keyed if not request.answer]
        if choices := self.random.choice([unanswered[-2:], unanswered, self.keyed]):
            self.send(self.random.choice(choices))

    def replay(self):
        ids = [reason["id"] for reason, _ in self.waiting()]
        chosen = [each for each in ids if self.random.random() < 0.5]
        self.replay_these({"ids": chosen} if chosen else {"all": True})

    def edit_table(self, kcal=None):
        kcal, on_invalid = kcal or self.random.choice(KCALS), self.random.choice(["split", "split", "reject"])
        self.note("table", kcal, on_invalid)
        schema = {"type": "object", "properties": {"kcal": {"maximum": kcal}}}
        self.gateway.add_table("meal", schema, sinks=self.sinks, on_invalid=on_invalid)

    def mend_olap(self):
        self.note("olap takes soup")
        self.set_olap_type("STRING")

    def act_under(self, fault):
        point = self.random.choice(WEAK_POINTS)
        self.note("fault", point, fault)
        self.disk.on("sync", point, fault)
        for _ in range(2):
            self.random.choice([self.post, self.post, self.retry, self.replay])()

    def outage(self):
        self.act_under(errno.EIO)
        self.disk.mend()

    def crash(self):
        with contextlib.suppress(ConnectionError, http.client.HTTPException):
            self.act_under("kill")
        self.gateway.kill()
        self.disk.mend()
        self.gateway.start()

    def drain(self):
        self.gateway.stop()
        for _ in range(2):  # the first may fill the quarantine's buffer
            if any("buffer" in sink for sink in self.gateway.settings["sinks"].values()):
                self.gateway.run("drain", "--timeout", "60s")

    def edit_sinks(self):
        self.drain()
        self.gateway.configure(sinks=self.choose_sinks())
        self.gateway.start()

    def step(self):
        weights = {
            self.post: 12,
            self.retry: 16,
            self.edit_table: 12,
            self.outage: 14,
            self.replay: 5,
            self.crash: 4,
            self.edit_sinks: 3,
            self.mend_olap: 1,
        }
        self.random.choices(list(weights), list(weights.values()))[0]()

    # What came of it.

    def waiting(self):
        for path in sorted(self.gateway.folder.glob("kept/bad_records/**/*.reason.json")):
            stem = path.with_name(path.name.removesuffix(".reason.json"))
            if not stem.with_suffix(".replayed.json").exists():
                with contextlib.suppress(FileNotFoundError):  # a write that failed has been taken back
                    yield json.loads(path.read_text()), records_in(stem.with_suffix(".body").read_text())

    def landed(self, sink):
        if sink == "olap":
            return self.olap.rows("meal")
        files = self.gateway.folder.glob(f"{sink}/incoming/**/*.json")
        return [record for path in files for record in records_in(path.read_text())]

    def check(self):
        """A replay first, to finish those that were cut short."""
        self.drain()
        self.gateway.start()
        assert self.replay_these({"all": True}).json["failed"] == 0
        self.drain()
        for sink in self.sinks:
            waiting = [
                each
                for reason, records in self.waiting()
                for each in records
                if sink in reason.get("sinks", [sink])
            ]
            copies = Counter(record["id"] for record in self.landed(sink) + waiting)
            assert not {number for number, count in copies.items() if count > 1}, f"doubled for {sink}"
            assert not self.promised - set(copies), f"lost for {sink}"


@pytest.mark.parametrize("seed", range(FIRST_SEED, END_SEED))
def test_no_history_doubles_or_loses_a_record(new_gateway, pinot, seed):  # noqa: F811
    history = History(seed, new_gateway, pinot)
    for _ in range(STEPS):
        history.step()
    history.check()

    history.gateway.start()
    history.edit_table(max(KCALS))
    history.mend_olap()
    for request in history.keyed:
        history.send(request)
    history.check()
    assert history.promised and not list(history.waiting())
