"""A wall clock that a test can set, by way of libfaketime. The steady clock is left alone."""

import time
from datetime import datetime
from pathlib import Path

from support.gateway import environment, write_atomically


class Clock:
    def __init__(self, path):
        [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
        self.path = path
        self.env = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(path),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "ASAN_OPTIONS": environment()["ASAN_OPTIONS"] + ":verify_asan_link_order=0",
        }
        self.shift()

    def shift(self, days=0):
        """Puts it that far from the true time."""
        write_atomically(self.path, f"{days * 86400:+.0f}")

    def set(self, moment):
        self.shift((datetime.fromisoformat(moment).timestamp() - time.time()) / 86400)


def clock_of(gateway):
    """Call it before the gateway starts."""
    clock = Clock(gateway.folder / "clock")
    gateway.env |= clock.env
    return clock
