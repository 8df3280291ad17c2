"""Gateways with a disk buffer, and a disk that goes wrong on demand."""

import atexit
import errno
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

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
def preloadable(name):
    """Compiles a C file of this folder."""
    source = Path(__file__).with_name(name)
    library = Path(tempfile.mkdtemp(prefix="landfall-preload-"), name).with_suffix(".so")
    atexit.register(shutil.rmtree, library.parent)
    compiler = os.environ.get("CC", "cc").split()
    subprocess.run([*compiler, "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


class FaultyDisk:
    """Make it before the gateway starts. Paths are patterns.

    Calls are `open`, `read`, `write`, `sync`, `rename` and `unlink`; and `send`, whose path is "socket".
    """

    def __init__(self, gateway):
        self.gateway = gateway
        self.rules = gateway.folder / "faults"
        self.mark = gateway.folder / "faults.struck"
        gateway.env |= {"LD_PRELOAD": str(preloadable("faults.c")), "DISK_FAULTS": str(self.rules)}
        add_sanitizer_option(gateway, "verify_asan_link_order=0")

    def on(self, call, path, action):
        """`action` is an errno, "kill", "kill@NTH_CALL" or "hang"; for a read, also "ERRNO@OFFSET"."""
        self.mark.unlink(missing_ok=True)
        write_atomically(self.rules, f"{call} {path} {action}\n")

    def wait_until_struck(self):
        wait_for(self.mark.exists, "the fault")

    def mend(self):
        self.rules.unlink()

    def wait_for_the_crash(self):
        self.gateway.await_kill()
        self.mend()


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

    def run(self, *command):
        inside = [
            "nsenter",
            f"--target={self.gateway.process.pid}",
            "--user",
            "--mount",
            "--preserve-credentials",
        ]
        subprocess.run([*inside, *command, self.mount_point], check=True)

    def remount(self, mode):
        self.run("mount", "-o", f"remount,bind,{mode}")

    def fill(self):
        """Writes until the disk refuses, since the gateway may be taking or freeing room meanwhile."""
        with open(self.folder / "ballast", "ab", buffering=0) as ballast:
            try:
                while True:
                    ballast.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free(self):
        (self.folder / "ballast").unlink()
