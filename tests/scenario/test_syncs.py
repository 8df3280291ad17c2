"""kill -9 leaves the page cache whole, so it cannot show a missing sync. The system calls can."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from support.disk import add_sanitizer_option, meal_gateway, segments
from support.gateway import wait_for

WRITES = ("write", "pwrite64", "writev", "sendfile", "copy_file_range")
SENDS = ("sendto", "sendmsg", "writev")
MOVES = ("rename", "renameat", "renameat2", "link", "linkat")
SYNCS = ("fsync", "fdatasync", "syncfs")
OTHERS = ("openat", "mkdir", "mkdirat", "unlink", "unlinkat", "ftruncate")


@dataclass
class Call:
    name: str
    text: str
    began: int  # line numbers: another thread's calls may come between the two
    ended: int

    @property
    def file(self):
        """That of the first descriptor."""
        return re.search(r"<(.*?)>", self.text)[1]


class Trace:
    """The successful calls of a server, from its start until the end of the `with` block."""

    def __init__(self, gateway):
        self.gateway = gateway
        self.path = gateway.folder / "trace"
        self.calls = []

    def __enter__(self):
        add_sanitizer_option(self.gateway, "detect_leaks=0")  # it cannot run under a tracer
        names = ",".join(f"?{name}" for name in {*WRITES, *SENDS, *MOVES, *SYNCS, *OTHERS})
        self.gateway.start(
            ["strace", "-D", "-f", "-y", "-s", "200000", "-o", self.path, "-e", f"trace={names}"]
        )
        return self

    def __exit__(self, *_):
        last_line = re.compile(rf"^{self.gateway.process.pid} +\+\+\+ exited", re.M)
        self.gateway.stop()
        wait_for(lambda: last_line.search(self.path.read_text()), "the end of the trace")
        unfinished = {}
        for number, line in enumerate(self.path.read_text().splitlines()):
            thread, text = line.split(None, 1)
            if text.endswith("<unfinished ...>"):
                unfinished[thread] = (number, text)
                continue
            began, start = unfinished.pop(thread) if text.startswith("<...") else (number, "")
            if re.search(r"\) += \d+(<[^>]*>)?$", text):
                self.calls.append(Call((start + text).split("(")[0], start + text, began, number))

    def all(self, names, *holding):
        return [
            call for call in self.calls if call.name in names and all(part in call.text for part in holding)
        ]

    def first(self, names, *holding):
        found = self.all(names, *holding)
        assert found, f"no {names} with {holding}"
        return found[0]

    def reply(self, request_id):
        return self.first(SENDS, "<socket:", request_id)

    def paths(self, call):
        """Those that a call names, each resolved against the descriptor before it, if there is one."""
        named = re.findall(r'(?:<([^>]*)>, )?"([^"]*)"', call.text)
        return [Path(folder or self.gateway.folder, name) for folder, name in named]

    def assert_synced(self, path, after, before):
        assert any(
            after.ended < sync.began and sync.ended < before.began
            for sync in self.all(SYNCS)
            if sync.name == "syncfs" or sync.file == str(path)
        ), f"{path} is not synced between\n{after.text[:300]}\nand\n{before.text[:300]}"

    def assert_placed(self, name, before):
        """Written, synced, moved, and each new name on its path synced. Returns the move."""
        move = self.first(MOVES, name)
        staged, final = self.paths(move)
        last_write = [call for call in self.all(WRITES, f"<{staged}>") if call.began < before.began][-1]
        self.assert_synced(staged, last_write, move)
        self.assert_synced(final.parent, move, before)
        self.assert_reachable(final, before)
        return move

    def assert_reachable(self, path, before):
        for made in self.all(("mkdir", "mkdirat")):
            [folder] = self.paths(made)
            if folder in path.parents:
                self.assert_synced(folder.parent, made, before)


def post_together(gateway, bodies, with_keys=False):
    def post(number, body):
        return gateway.acme.post("meal", body, {"Idempotency-Key": str(number)} if with_keys else {})

    with ThreadPoolExecutor(12) as pool:
        return list(pool.map(post, range(len(bodies)), bodies))


def test_a_200_follows_the_syncs_of_its_file_and_its_folders(new_gateway):
    gateway = meal_gateway(new_gateway)
    with Trace(gateway) as trace:
        replies = post_together(gateway, [{"id": number} for number in range(60)])
        replies.append(gateway.acme.post("meal", {"id": 60}))
    for reply in replies:
        assert reply.status == 200
        trace.assert_placed(f"/{reply.json['id']}.json", before=trace.reply(reply.json["id"]))


def test_a_refusal_that_says_kept_follows_the_syncs_of_the_body_and_its_reason(new_gateway):
    gateway = meal_gateway(new_gateway)
    with Trace(gateway) as trace:
        replies = post_together(gateway, ["{", {"id": "one"}] * 4)
    for reply in replies:
        assert reply.json["kept"]
        for suffix in (".body", ".reason.json"):
            trace.assert_placed(f"/{reply.json['id']}{suffix}", before=trace.reply(reply.json["id"]))


def test_a_key_is_committed_before_its_file_appears(new_gateway):
    gateway = meal_gateway(new_gateway)
    with Trace(gateway) as trace:
        replies = post_together(gateway, [{"id": number} for number in range(20)], with_keys=True)
    database = gateway.folder / "state" / "idempotency.db"
    for reply in replies:
        claim = trace.first(WRITES, f"<{database}>", reply.json["id"])
        move = trace.first(MOVES, f"/{reply.json['id']}.json")
        commit = next(
            call for call in trace.all(["ftruncate"], f"<{database}-journal>") if call.began > claim.ended
        )
        trace.assert_synced(database, claim, commit)
        trace.assert_synced(f"{database}-journal", commit, move)


def test_a_202_follows_the_sync_of_its_log_and_the_log_outlives_the_syncs_of_its_file(new_gateway):
    gateway = meal_gateway(new_gateway, {"flush_seconds": "200ms", "file_bytes": 4000})
    with Trace(gateway) as trace:
        replies = post_together(gateway, [{"id": number} for number in range(80)])
        wait_for(lambda: not segments(gateway), "the drain")

    for reply in replies:
        assert reply.status == 202
        sent = trace.reply(reply.json["id"])
        append = trace.first(WRITES, ".v1.log>", reply.json["id"])
        segment = Path(append.file)
        trace.assert_synced(segment, append, sent)
        trace.assert_synced(segment.parent, trace.first(["openat"], segment.name, "O_CREAT"), sent)
        trace.assert_reachable(segment, sent)

    files = gateway.files("incoming", "meal")
    assert len(files) > 1
    for file in files:
        plan = trace.first(WRITES, "/buffers/landing/", file.name)
        [segment_name] = re.findall(r"[\w.-]+\.v1\.log", plan.text)
        move = trace.assert_placed(file.name, before=trace.first(("unlink", "unlinkat"), segment_name))
        checkpoint = trace.assert_placed(Path(plan.file).name, before=move)
        assert trace.paths(checkpoint)[1].name == "checkpoint.json"
