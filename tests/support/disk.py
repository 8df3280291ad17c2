"""Gateways with a disk buffer, and a disk that goes wrong on demand."""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from support.gateway import environment, wait_for, write_atomically

PROMPT = {"flush_seconds": "50ms"}
PATIENT = {"flush_seconds": "1h"}


def local_sink(buffer=None, path="landing", **settings):
    return {"type": "local", "path": path} | ({"buffer": buffer} if buffer else {}) | settings


def meal_gateway(new_gateway, buffer=None, table=None, **settings):
    """Not yet serving. It has the table `meal`, and the clients `acme` and `admin`."""
    gateway = new_gateway(**{"sinks": {"landing": local_sink(buffer)}} | settings)
    gateway.add_table("meal", **table or {})
    gateway.acme = gateway.add_client("acme", grants={"*": ["write"]})
    gateway.admin = gateway.add_client("admin", admin=True)
    return gateway


def segments(gateway, sink="landing"):
    return sorted((gateway.folder / "state" / "buffers" / sink).glob("*.log"))


def landed_ids(gateway, table="meal"):
    return [record["id"] for record in gateway.landed(table)]


def drained_ids(gateway, table="meal"):
    gateway.run("drain", "--timeout", "60s")
    return landed_ids(gateway, table)


def add_sanitizer_option(gateway, option):
    gateway.env["ASAN_OPTIONS"] = f"{environment(gateway.env)['ASAN_OPTIONS']}:{option}"


class Outage:
    """A local sink is down while a plain file stands where its folder should be."""

    def __init__(self, folder):
        self.folder = folder
        folder.parent.mkdir(parents=True, exist_ok=True)
        folder.touch()

    def end(self):
        self.folder.unlink()


@functools.cache
def fault_library():
    library = Path(tempfile.mkdtemp(prefix="landfall-faults-"), "faults.so")
    atexit.register(shutil.rmtree, library.parent)
    source = Path(__file__).with_name("faults.c")
    compiler = os.environ.get("CC", "cc").split()
    subprocess.run([*compiler, "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


class FaultyDisk:
    """Make it before the gateway starts. Calls are `write`, `sync` and `unlink`; paths are patterns."""

    def __init__(self, gateway):
        self.gateway = gateway
        self.rules = gateway.folder / "faults"
        self.mark = gateway.folder / "faults.struck"
        gateway.env |= {"LD_PRELOAD": str(fault_library()), "DISK_FAULTS": str(self.rules)}
        add_sanitizer_option(gateway, "verify_asan_link_order=0")

    def on(self, call, path, action):
        """`action` is an errno, "kill" or "hang"."""
        self.mark.unlink(missing_ok=True)
        write_atomically(self.rules, f"{call} {path} {action}\n")

    def wait_until_struck(self):
        wait_for(self.mark.exists, "the fault")

    def mend(self):
        self.rules.unlink()

    def wait_for_the_crash(self):
        self.gateway.await_kill()
        self.mend()
