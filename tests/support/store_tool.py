"""Calls the C stores directly, through tests/unit/store_tool.c. PYTEST_DONT_REWRITE"""

import base64
import contextlib
import json
import subprocess

import pytest

from support.gateway import BINARY, environment


class StoreError(Exception):
    def __str__(self):
        return f"{self.args[0]}: {self.args[1]}"


def result_of(reply):
    """An error reads "kind: message"."""
    if "error" in reply:
        raise StoreError(reply["error"], reply["message"])
    return reply["result"]


def put_call(key, content=b"x", **options):
    return {"call": "put", "key": key, "base64": base64.b64encode(content).decode()} | options


class StoreTool:
    def __init__(self, settings, env):
        command = [BINARY.parent / "store_tool", json.dumps(settings)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, env=environment(env), text=True, **pipes)

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def exchange(self, request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return self.receive()

    def call(self, name, **arguments):
        return result_of(self.exchange({"call": name} | arguments))

    def at_once(self, calls):
        return [result_of(reply) for reply in self.exchange(calls)]

    def put(self, key, content=b"x", **options):
        return result_of(self.exchange(put_call(key, content, **options)))

    def get(self, key, **byte_range):
        return base64.b64decode(self.call("get", key=key, **byte_range))

    def pages(self, folder, most=0, cursor=None):
        while True:
            page = self.call("list", folder=folder, most=most, cursor=cursor)
            yield [entry["key"] for entry in page["entries"]]
            if not (cursor := page["cursor"]):
                return

    def keys(self, folder, most=0, cursor=None):
        return [key for page in self.pages(folder, most, cursor) for key in page]

    def close(self):
        self.process.communicate(timeout=60)
        assert self.process.returncode == 0, "a crash or a sanitizer's finding"


@pytest.fixture
def open_store():
    """Opens a store from settings, in which None drops a key."""
    with contextlib.ExitStack() as stack:

        def make(settings, env=None):
            tool = StoreTool({key: value for key, value in settings.items() if value is not None}, env)
            stack.callback(tool.close)
            result_of(tool.receive())
            return tool

        yield make
