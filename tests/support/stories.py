"""Stories that are told once, under a recorder, and then cut short by many power cuts.

tell() notes the moment of each promise. recover() runs the real program on what a cut has left, and raises
AssertionError if a promise from before the cut is broken.
"""

import errno
import json
import math
import random
import subprocess
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from support.disk import PATIENT, local_sink, segments
from support.erasure import HER, PERSON, awaited, files_under
from support.gateway import BINARY, Gateway, Reply, environment, wait_for
from support.power import ON_THE_DISK, TEAR, Recorder

BRISK = {"flush_seconds": "20ms", "file_bytes": "4KiB"}
TOO_RICH = 6000  # kcal
LENIENT = PERSON | {"properties": PERSON["properties"] | {"kcal": {"type": "number"}}}


@dataclass(eq=False)
class Request:
    table: str
    records: list
    key: str
    sent: int = -1
    reply: Reply = None
    answered: float = math.inf

    @property
    def is_valid(self):
        return all(record["kcal"] < TOO_RICH for record in self.records)


def has_several_entries(change):
    """Of a buffer's log. A hole with an entry after it cannot be told from damage, so it is reported."""
    is_append = change.kind == "write" and change.node.path.endswith(".log")
    return is_append and change.content.count(change.content[:12]) > 1


class Story:
    sinks = {}
    tables = {"meal": {}}

    def __init__(self, folder, seed):
        self.chance = random.Random(seed)
        self.gateway = Gateway(folder, sinks=self.sinks)
        for name, settings in self.tables.items():
            self.gateway.add_table(name, PERSON, subject="/user_id", **settings)
        self.admin = self.gateway.add_client("admin", admin=True)
        self.requests, self.disk = [], None

    def record(self):
        self.prepare()
        self.gateway.stop()
        self.disk = Recorder(self.gateway)
        self.tell()
        self.trace = self.disk.finish()
        for request in self.requests:
            if request.reply:
                request.answered = self.trace.sending_of(request.reply) if request.sent >= 0 else -1
        return self

    # Telling.

    def prepare(self):
        """What comes before the recording, and is durable."""

    def request(self, table="meal", keyed=None, people=None, kcal=100):
        people = people or ["al"] * self.chance.choice([1, 1, 2, 6])
        first = sum(len(request.records) for request in self.requests)
        records = [
            {"id": number, "user_id": person, "kcal": kcal, "item": "x" * self.chance.randrange(300)}
            for number, person in enumerate(people, first)
        ]
        keyed = self.chance.random() < 0.5 if keyed is None else keyed
        sent = self.disk.now() if self.disk else -1
        self.requests.append(Request(table, records, keyed and f"key-{first}", sent))
        return self.requests[-1]

    def begin(self, connection, request):
        headers = {"X-API-Key": self.admin.key} | ({"Idempotency-Key": request.key} if request.key else {})
        connection.request("POST", f"/api/{request.table}", json.dumps(request.records).encode(), headers)

    def exchange(self, requests):
        """All at once. Returns the replies."""
        with ExitStack() as stack:
            connections = [stack.enter_context(closing(self.gateway.connect())) for _ in requests]
            for connection, request in zip(connections, requests, strict=True):
                self.begin(connection, request)
            responses = [connection.getresponse() for connection in connections]
            return [Reply(response.status, response.headers, response.read()) for response in responses]

    def send(self, *requests):
        for request, reply in zip(requests, self.exchange(requests), strict=True):
            assert reply.status in (200, 202) if request.is_valid else reply.json["kept"], reply.body
            request.reply = reply

    @contextmanager
    def killed_in_sync(self, pattern):
        """Gives a connection on which to cause that sync. The server is left dead."""
        self.disk.on("sync", pattern, "hang")
        with closing(self.gateway.connect()) as connection:
            yield connection
            self.disk.wait_until_struck()
            self.disk.kill()
        self.disk.mend()

    def take_the_store_down(self):
        self.disk.on("open", "*/landing/_staging*", errno.EIO)

    def await_drain(self):
        def is_drained():
            assert not (failures := self.gateway.events("buffer_drain_failed")), failures
            return not any(segments(self.gateway, sink) for sink in self.sinks)

        wait_for(is_drained, "the drain")

    # Recovering.

    def survives(self, cut):
        self.cut, self.moment, self.chance = cut, cut.moment, random.Random(cut.seed)
        self.promised = [request for request in self.requests if request.answered < cut.moment]
        self.retried = []
        self.trace.restore(cut, self.chance)
        self.gateway.log_path.write_bytes(b"")
        try:
            self.recover()
        except AssertionError as broken:
            broken.add_note(f"{cut}\n{self.gateway.log_path.read_text()[-3000:]}")
            raise
        finally:
            if self.gateway.process:
                self.gateway.kill()

    def recover(self):
        self.check_rejects()
        self.gateway.start()
        self.retry()
        self.await_drain()
        self.check_receipts()
        self.gateway.stop()
        self.check_records()

    def check_rejects(self):
        files = {path.stem: path for path in self.gateway.files("bad_records", "meal")}
        for request in (request for request in self.promised if not request.is_valid):
            body = files.get(request.reply.json["id"])
            assert body and body.read_text() == json.dumps(request.records), "a refused body is not kept"
            assert f"{body.stem}.reason" in files, "a refused body has no reason"

    def retry(self):
        """Every keyed request that may have been sent, as if no reply had arrived."""
        self.retried = [request for request in self.requests if request.key and request.sent < self.moment]
        for request, reply in zip(self.retried, self.exchange(self.retried), strict=True):
            assert reply.status in (200, 202, 422), reply.body
            if request in self.promised and request.reply.status < 300:
                assert reply.headers["Idempotent-Replayed"], f"{request.key} is forgotten"
                assert reply.json["id"] == request.reply.json["id"]

    def check_receipts(self):
        for table in self.tables:
            page = self.admin.get(f"/api/{table}/deliveries").json
            assert "deliveries" in page, page
            states = {receipt["id"]: receipt["state"] for receipt in page["deliveries"]}
            for reply in (request.reply for request in self.promised if request.table == table):
                state = states.get(reply.json["id"])
                if reply.status == 202:
                    assert state == "landed", f"the receipt of {reply.json['id']} says {state}"
                assert state or page.get("complete") is False, (
                    f"the receipt of {reply.json['id']} is silently gone"
                )

    def landed(self, table):
        if "format" in self.sinks[self.tables[table].get("sinks", ["landing"])[0]]:
            return [json.loads(line) for line in self.gateway.run("cat", table).stdout.splitlines()]
        texts = [path.read_bytes() for path in self.gateway.files("incoming", table)]
        assert all(text[-1:] in b"\n" and b"\0" not in text for text in texts), "a file is torn"
        return [json.loads(line) for text in texts for line in text.splitlines()]

    def due(self):
        """The records that must have landed by the end of the recovery."""
        requests = [request for request in self.promised + self.retried if request.is_valid]
        return [record for request in requests for record in request.records]

    def check_records(self):
        sent = {record["id"]: record for request in self.requests for record in request.records}
        landed = [record for table in self.tables for record in self.landed(table)]
        copies = Counter(record["id"] for record in landed)
        assert all(record == sent[record["id"]] for record in landed), "a record has changed"
        assert max(copies.values(), default=0) < 2, f"doubled: {copies - Counter(set(copies))}"
        lost = {record["id"] for record in self.due()} - set(copies)
        assert not lost, f"lost: {lost}"
        alarms = [event for event in self.gateway.events() if event["level"] == "error"]
        if any(fate == TEAR and has_several_entries(change) for change, fate in self.cut.fates.items()):
            alarms = [event for event in alarms if event["event"] != "buffer_damaged"]
        assert not alarms, f"a power cut passes for damage: {alarms}"


class Direct(Story):
    """Requests that come together, with and without keys, and some that are refused."""

    sinks = {"landing": local_sink(layout="{zone}/{table}/{date}")}

    def tell(self):
        self.gateway.start()
        self.send(*(self.request() for _ in range(6)))
        self.send(self.request(keyed=True))
        self.send(*(self.request(kcal=kcal) for kcal in (100, TOO_RICH) * 3))
        while self.disk.path.read_bytes().count(b"syncfs\0") < 2:
            assert len(self.requests) < 900, "files never share a sync"
            self.send(*(self.request(keyed=False) for _ in range(12)))
        self.send(self.request(keyed=False))


class Buffered(Story):
    """Two tables share a log, which is drained meanwhile. The layout may change before the restart."""

    sinks = {"landing": local_sink(BRISK)}
    tables = {"meal": {}, "snack": {}}

    def tell(self):
        self.gateway.start()
        for wave in range(4):
            self.send(*(self.request(self.chance.choice(list(self.tables))) for _ in range(4)))
            if wave % 2:
                self.await_drain()
        self.send(self.request(keyed=True))
        self.await_drain()

    def recover(self):
        layout = "{zone}/{table}" if self.cut.seed % 2 else "{zone}/{table}/{client}"
        self.gateway.configure(sinks={"landing": self.sinks["landing"] | {"layout": layout}})
        super().recover()


class Delta(Story):
    """A table is made, and committed to."""

    sinks = {"landing": local_sink(BRISK, format="delta", layout="{zone}/{table}/date={date}")}

    def commit(self, count):
        for _ in range(count):
            self.send(self.request(), self.request())
            self.await_drain()

    def tell(self):
        self.gateway.start()
        self.commit(4)


class DeltaUpkeep(Delta):
    """Its files are merged and its log gets a checkpoint, between commits."""

    def prepare(self):
        self.gateway.start()
        self.commit(8)
        self.gateway.stop()
        self.log = self.gateway.folder / "landing/incoming/meal/_delta_log"
        actions = map(json.loads, min(self.log.glob("*.json")).read_text().splitlines())
        [change] = [action for action in actions if "metaData" in action]
        change["metaData"]["configuration"]["delta.checkpointInterval"] = "3"
        (self.log / f"{len(list(self.log.glob('*.json'))):020}.json").write_text(json.dumps(change) + "\n")

    def tell(self):
        self.gateway.start()
        self.commit(2)
        wait_for((self.log / "_last_checkpoint").exists, "a checkpoint")
        assert any(b'"dataChange":false' in path.read_bytes() for path in self.log.glob("*.json"))
        self.commit(1)


class Replay(Story):
    """Refused bodies are replayed under a mended schema, one is retried first, and then they are purged."""

    sinks = {"landing": local_sink()}
    purge = None

    def tell(self):
        self.gateway.start()
        for keyed in (True, False) * 2:
            self.send(self.request(keyed=keyed, kcal=TOO_RICH))
        self.gateway.add_table("meal", LENIENT)
        assert self.exchange(self.requests[:1])[0].status == 200
        assert self.admin.post("meal/rejects/replay", {"all": True}).json["landed"] == 3
        self.purge = self.admin.request("DELETE", "/api/meal/rejects?replayed=true")
        assert self.purge.status == 200 and not self.gateway.files("bad_records", "meal")

    def recover(self):
        if self.purge and self.trace.sending_of(self.purge) < self.moment:
            assert not self.gateway.files("bad_records", "meal"), "what was purged is back"
        self.gateway.start()
        for step in self.chance.sample([self.retry, self.replay], 2):
            step()
        self.gateway.stop()
        self.check_records()

    def replay(self):
        assert self.admin.post("meal/rejects/replay", {"all": True}).status == 200

    def due(self):
        return [record for request in self.promised + self.retried for record in request.records]


class Outage(Story):
    """The store is down from start to stop, so records and usage events wait in the state folder. After the
    stop, the log may also lose its end, which its seal is there to show."""

    sinks = {"landing": local_sink(PATIENT)}

    def tell(self):
        self.take_the_store_down()
        self.gateway.start()
        self.send(*(self.request(keyed=False) for _ in range(3)))
        self.gateway.stop()

    def recover(self):
        has_stopped = self.moment > self.trace.end
        if has_stopped:
            for segment in segments(self.gateway):
                segment.write_bytes(segment.read_bytes()[:-9])
            assert "sent again" in self.gateway.run("drain", code=None).stderr, "a loss goes unnoticed"
            self.trace.restore(self.cut, self.chance)
        super().recover()
        uploads = sum(
            row["uploads"] for row in json.loads(self.gateway.run("stats", "--json").stdout)["months"]
        )
        assert uploads == 3 if has_stopped else uploads <= 3, f"{uploads} uploads are counted"


class Kills(Story):
    """The server is killed in a sync, so the next finds things that look durable and are not."""

    sinks = {"landing": local_sink(), "log": local_sink(PATIENT)}
    tables = {"meal": {}, "snack": {"sinks": ["log"]}}

    def send_until_killed(self, request, pattern):
        with self.killed_in_sync(pattern) as connection:
            self.begin(connection, request)
        return request

    def send_again(self, request):
        self.gateway.start()
        self.send(request)

    def tell(self):
        gateway = self.gateway
        with self.killed_in_sync("*/state/buffers"):
            gateway.process = subprocess.Popen(
                [BINARY, "serve"], cwd=gateway.folder, env=environment(gateway.env)
            )
        self.send_again(self.request("snack", keyed=False))
        self.send_again(self.send_until_killed(self.request(keyed=True), gateway.folder))
        self.send_again(self.send_until_killed(self.request(keyed=True), "*/incoming/meal"))
        self.send_again(
            self.send_until_killed(self.request(keyed=True, kcal=TOO_RICH), "*/landing/bad_records")
        )

        request = self.send_until_killed(self.request("snack", keyed=True), "*.v1.log")
        self.take_the_store_down()
        self.send_again(request)

    def await_drain(self):
        self.gateway.run("drain")


class KilledCommit(Delta):
    """The next server finds a commit in the log, whose folder has not been synced."""

    def tell(self):
        self.gateway.start()
        self.commit(1)
        with self.killed_in_sync("*/_delta_log"):
            self.send(self.request())
        self.gateway.start()
        self.await_drain()


class KilledDrain(Story):
    """The next server finds a buffered request's key in the database, by a commit that is not yet synced."""

    sinks = {"landing": local_sink(BRISK)}

    def tell(self):
        self.gateway.start()
        journal = self.gateway.folder / "state/idempotency.db-journal"
        with self.killed_in_sync("*/idempotency.db"):
            self.send(self.request(keyed=True))
            self.disk.wait_until_struck()
            self.disk.on("sync", journal, "hang")
            wait_for(lambda: not journal.stat().st_size, "the commit")
        self.gateway.start()
        self.await_drain()


class KilledReplay(Replay):
    """The next replay finds a claim, whose folder has not been synced."""

    def tell(self):
        self.gateway.start()
        self.send(self.request(keyed=False, kcal=TOO_RICH))
        self.gateway.add_table("meal", LENIENT)
        with self.killed_in_sync("*/bad_records/meal") as connection:
            connection.request(
                "POST", "/api/meal/rejects/replay", b'{"all": true}', {"X-API-Key": self.admin.key}
            )
        self.gateway.start()
        self.replay()


class Erasure(Story):
    """A person is erased from files, a Delta table, its buffer and the quarantine."""

    sinks = {"landing": local_sink(), "lake": local_sink(BRISK, format="delta", path="landing")}
    tables = {"meal": {}, "snack": {"sinks": ["lake"]}}

    def prepare(self):
        self.gateway.start()
        for people in (["al", HER], [HER], ["bo"]):
            self.send(*(self.request(table, False, people) for table in self.tables))
            self.send(self.request("meal", False, people, TOO_RICH))
            self.await_drain()
        assert sum(name.endswith(".parquet") for name in self.traces()) == 2

    def tell(self):
        self.gateway.start()
        self.send(self.request("snack", False, [HER, "cy"]))
        self.order = self.admin.post("_erasures", {"values": [HER]})
        assert awaited(self.admin, self.order)["state"] == "done"
        self.report = self.admin.get(self.order.headers["Location"])

    def traces(self):
        """Her name sorts last, so a Parquet file has it in clear, as a bound."""
        files = [file for top in ON_THE_DISK for file in files_under(self.gateway.folder / top)]
        return [name for name, content in files if HER.encode() in content]

    def check_she_is_gone(self):
        assert not self.traces(), f"she is still in {self.traces()}"

    def recover(self):
        if self.trace.sending_of(self.report) < self.moment:
            self.check_she_is_gone()
        self.gateway.start()
        is_ordered = self.trace.sending_of(self.order) < self.moment
        order = self.order if is_ordered else self.admin.post("_erasures", {"values": [HER]})
        status = awaited(self.admin, order)
        assert status["state"] == "done", status
        self.gateway.stop()
        self.check_she_is_gone()
        self.check_records()
        assert sorted(
            reason["bytes"] - len(body) for body, reason in self.gateway.rejects("bad_records", "meal")
        ) == [0, 0]

    def due(self):
        return [record for record in super().due() if record["user_id"] != HER]
