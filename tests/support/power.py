"""What a power cut leaves of a disk, worked out from a trace of the calls that were made (recorder.c).

The disk promises no more than POSIX does. A file's bytes and size last once that file has been synced, and a
name once its folder has. Until then each change may be kept, dropped or torn, whatever becomes of the others.
A moment is an offset in the trace.
"""

import fcntl
import functools
import math
import os
import shutil
import struct
import subprocess
import time
from collections import defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from support.disk import FaultyDisk, preloadable
from support.gateway import BINARY

ENTRY = struct.Struct("8sQQQ")
SECTOR = 512
ON_THE_DISK = ("state", "landing")  # the rest of a gateway's folder is the operator's
KEEP, DROP, TEAR = "keep", "drop", "tear"


@dataclass(eq=False)
class Node:
    is_folder: bool
    path: str  # its latest, for messages


@dataclass(eq=False)
class Change:
    """To a file's bytes (`write`, `resize`), or to a name in a folder (`link`, `unlink`)."""

    moment: int
    kind: str
    node: Node
    place: object  # an offset, a size or a name
    content: object = None  # bytes, or the node that is linked
    move: "Change" = None  # for the second half of a rename, which unlinks the old name: the first

    def __str__(self):
        return f"{self.kind} {self.node.path}" + (f"/{self.place}" if self.node.is_folder else "")


@dataclass(eq=False)
class Sync:
    began: int
    node: Node  # None for the whole disk
    callers: tuple
    ended: float = math.inf

    @functools.cached_property
    def site(self):
        """The function that asked for it, and by which call."""
        if any("libsqlite3" in caller for caller in self.callers):
            kind = "journal" if self.node.path.endswith("-journal") else "database"
            return f"SQLite: {'folder' if self.node.is_folder else kind}"
        offsets = [caller.split()[0] for caller in self.callers if caller.endswith(f" {BINARY}")]
        first, second = functions_at(*offsets[:2])[:2]
        return (
            f"{second}: {first}"
            if first == "folder_sync"
            else f"{first}: {'fsync' if self.node else 'syncfs'}"
        )


@functools.cache
def addr2line():
    command = ["addr2line", "--functions", "--inlines", "--addresses", "--exe", BINARY]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)


@functools.cache
def functions_at(*offsets):
    """Innermost first. The answer for the address 0 marks the end."""
    print(*offsets, 0, sep="\n", file=addr2line().stdin)
    lines = []
    while (line := addr2line().stdout.readline().strip()).strip("0") != "x":
        lines += [] if line.startswith("0x") else [line]
    addr2line().stdout.readline(), addr2line().stdout.readline()
    return lines[::2]


@functools.cache
def can_name_sites():
    """An optimised build has lost the callers of its tail calls."""
    program = BINARY.read_bytes()
    return b".debug_info" in program and b"__asan_init" in program


@dataclass
class Cut:
    moment: int
    fates: dict = field(default_factory=dict)  # of the changes that were at risk; any other is kept
    seed: int = 0

    def __str__(self):
        harmed = [
            f"  {fate} {change} at {change.moment}" for change, fate in self.fates.items() if fate != KEEP
        ]
        return "\n".join([f"a cut at {self.moment}", *harmed[-25:]])


def write_at(content, offset, data):
    content.extend(bytes(max(offset - len(content), 0)))
    content[offset : offset + len(data)] = data


def tear(content, change, chance):
    """Some of its sectors are written. The file may have grown all the same, and then reads as zeros."""
    start, end = change.place, change.place + len(change.content)
    if chance.random() < 0.5:
        write_at(content, end, b"")
    for sector in range(start - start % SECTOR, end, SECTOR):
        if chance.random() < 0.5:
            first = max(sector, start)
            write_at(content, first, change.content[first - start : sector + SECTOR - start])


class Recorder(FaultyDisk):
    """Records all that the gateway and its commands do from now on. What is there already is durable."""

    def __init__(self, gateway):
        self.plain_env = dict(gateway.env)
        super().__init__(gateway)
        self.path = gateway.folder / "trace"
        self.path.touch()
        gateway.env["LD_PRELOAD"] += f" {preloadable('recorder.c')}"
        gateway.env["DISK_TRACE"] = str(self.path)
        self.trace = Trace(gateway.folder)

    def now(self):
        return self.path.stat().st_size

    def kill(self):
        """Not between a call and its entry."""
        with self.path.open() as trace:
            fcntl.flock(trace, fcntl.LOCK_EX)
            self.gateway.kill()

    def finish(self):
        self.gateway.stop()
        self.gateway.env = self.plain_env
        self.trace.read(self.path.read_bytes())
        return self.trace


class Trace:
    def __init__(self, folder):
        self.folder = folder
        self.root = Node(True, ".")
        self.nodes = {folder.stat().st_ino: self.root}
        self.changes, self.syncs, self.sends = [], [], []
        for path in self.paths():
            self.enter_name(
                -1,
                "mkdir" if path.is_dir() else "create",
                path.parent.stat().st_ino,
                path.stat().st_ino,
                path.name,
            )
            if path.is_file():
                self.changes.append(Change(-1, "write", self.nodes[path.stat().st_ino], 0, path.read_bytes()))

    def paths(self):
        tops = [self.folder / name for name in ON_THE_DISK]
        return [path for top in tops if top.exists() for path in [top, *sorted(top.rglob("*"))]]

    def enter_name(self, moment, call, folder_inode, inode, name):
        folder = self.nodes.get(folder_inode)
        if not folder or (folder is self.root and name not in ON_THE_DISK):
            self.nodes.pop(inode, None)  # the number may have been another file's
        elif call in ("unlink", "renamed"):
            move = self.changes[-1] if call == "renamed" else None
            self.changes.append(Change(move.moment if move else moment, "unlink", folder, name, move=move))
        else:
            if call in ("create", "mkdir"):
                self.nodes[inode] = Node(call == "mkdir", "")
            self.nodes[inode].path = f"{folder.path}/{name}"
            self.changes.append(Change(moment, "link", folder, name, self.nodes[inode]))

    def read(self, trace):
        unfinished, moment = {}, 0
        while moment < len(trace):
            call, inode, number, size = ENTRY.unpack_from(trace, moment)
            call, start = call.rstrip(b"\0").decode(), moment + ENTRY.size
            data, node = trace[start : start + size], self.nodes.get(inode)
            if call == "send":
                self.sends.append((moment, data))
            elif call in ("write", "resize"):
                self.changes += [Change(moment, call, node, number, data)] if node else []
            elif call in ("fsync", "syncfs"):
                callers = tuple(data.decode().splitlines())
                unfinished[number] = Sync(moment, node if call == "fsync" else None, callers)
                self.syncs += [unfinished[number]] if node else []
            elif call == "tmpfile":
                self.nodes[inode] = Node(False, "a file with no name")
            elif call == "synced":
                unfinished.pop(number).ended = moment
            else:
                self.enter_name(moment, call, inode, number, data.decode())
            moment = start + size
        self.end = moment
        found = {
            str(path.relative_to(self.folder)): path.is_file() and path.read_bytes() for path in self.paths()
        }
        modelled = {path: content for path, _, content in self.outcome(Cut(self.end), None)}
        missed = {path for path in found | modelled if found.get(path) != modelled.get(path)}
        assert not missed, f"recorder.c has missed a call that changed {missed}"

    def sending_of(self, reply):
        """The first moment at which the reply may have been out."""
        return next(moment for moment, data in self.sends if reply.body in data)

    @functools.cache  # noqa: B019
    def deadlines(self, without=None):
        """For each change, the moment after which it is safe, had the site `without` made no syncs."""
        by_node = defaultdict(list)
        for sync in self.syncs:
            if not without or sync.site != without:
                by_node[sync.node].append(sync)
        safe = {}
        for change in self.changes:
            covering = (sync for sync in by_node[change.node] + by_node[None] if sync.began > change.moment)
            safe[change] = (
                -1 if change.moment < 0 else min((sync.ended for sync in covering), default=math.inf)
            )
            if change.move:  # a rename never loses both names
                safe[change.move] = min(safe[change.move], safe[change])
        return safe

    def at_risk(self, moment, without=None):
        return [change for change, safe in self.deadlines(without).items() if change.moment < moment <= safe]

    def random_cut(self, chance, moment=None):
        """Half come at the last instant of a sync, and the others after any call."""
        if moment is None and chance.random() < 0.5:
            moment = min(chance.choice(self.syncs).ended, self.end)
        elif moment is None:
            calls = [change.moment for change in self.changes if change.moment >= 0]
            moment = chance.choice(calls + [moment for moment, _ in self.sends] + [self.end]) + 1
        odds = [(0, 1, 0), (1, 1, 1), (1, 1, 1), (8, 1, 1), (1, 0, 0)]
        for_names, for_bytes = chance.choice(odds[:-1]), chance.choice(odds)
        fates = {
            change: chance.choices((KEEP, DROP, TEAR), for_names if change.node.is_folder else for_bytes)[0]
            for change in self.at_risk(moment)
        }
        return Cut(moment, fates, chance.getrandbits(32))

    def cuts_dropping(self, lost, after=None, without=None):
        """They drop what is at risk and matches `lost`. One comes after each change that matches `after`, the
        latest first, or else one at the end."""
        marks = [change.moment for change in self.changes if after and fnmatch(str(change), after)]
        for moment in reversed([mark + 1 for mark in marks] if after else [self.end + 1]):
            at_risk = self.at_risk(moment, without)
            yield Cut(moment, {change: DROP for change in at_risk if fnmatch(str(change), lost)})

    def outcome(self, cut, chance):
        """Each path with its node, and its bytes or False. A torn rename leaves both names."""
        names, contents = defaultdict(dict), defaultdict(bytearray)
        for change in self.changes:
            if change.moment >= cut.moment:
                break
            fate = cut.fates.get(change, KEEP)
            if change.move in cut.fates:
                fate = KEEP if cut.fates[change.move] == KEEP else DROP
            if fate == DROP:
                continue
            if change.kind == "link":
                names[change.node][change.place] = change.content
            elif change.kind == "unlink":
                names[change.node].pop(change.place, None)
            elif change.kind == "resize":
                write_at(contents[change.node], change.place, b"")
                del contents[change.node][change.place :]
            elif fate == TEAR:
                tear(contents[change.node], change, chance)
            else:
                write_at(contents[change.node], change.place, change.content)

        def under(folder, prefix):
            for name, node in names[folder].items():
                yield prefix + name, node, not node.is_folder and contents[node]
                yield from under(node, f"{prefix}{name}/") if node.is_folder else ()

        return under(self.root, "")

    def restore(self, cut, chance):
        """Puts in the gateway's folder what a machine finds that has taken a few minutes to start again."""
        for name in ON_THE_DISK:
            shutil.rmtree(self.folder / name, ignore_errors=True)
        written, then = {}, time.time() - 300
        for name, node, content in self.outcome(cut, chance):
            path = f"{self.folder}/{name}"
            if node.is_folder:
                os.mkdir(path)
            elif node in written:
                os.link(written[node], path)
            else:
                with open(written.setdefault(node, path), "wb") as file:
                    file.write(
                        content.replace(boot_id(), b"an earlier boot\n") if len(content) < 64 else content
                    )
                os.utime(path, (then, then))


@functools.cache
def boot_id():
    return Path("/proc/sys/kernel/random/boot_id").read_bytes()
