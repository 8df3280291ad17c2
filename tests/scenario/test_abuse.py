"""Input that is meant to cost too much. Each kind is answered, within caps on the server's memory and
processor time, while a well-behaved client goes on landing records."""

import gzip
import json
import os
import re
import resource
import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import pytest

from support.gateway import wait_for

MIB = 1 << 20
# Loose enough for a sanitizer's build, and far below what any of these would cost unchecked.
MOST_RESIDENT_BYTES = 600 * MIB
MOST_PROCESSOR_SECONDS = 15

TARGET_SCHEMA = {
    "properties": {
        "tags": {"uniqueItems": True},
        "amount": {"type": "integer", "multipleOf": 0.07, "maximum": 100},
        "nested": {"pattern": "^(a+)+$"},
        "scanned": {"pattern": "[a-z]+[0-9]"},
    }
}


@pytest.fixture
def folder(new_gateway):
    limits = {"body_bytes": "32MiB", "memory_bytes": "256MiB", "header_timeout": "2s", "body_timeout": "2s"}
    made = new_gateway(limits=limits)
    made.env["ASAN_OPTIONS"] = "exitcode=99:quarantine_size_mb=16"
    made.add_table("meal")
    made.add_table("target", TARGET_SCHEMA)
    made.acme = made.add_client("acme", grants={"meal": ["write"]})
    made.rogue = made.add_client("rogue", grants={"target": ["write"]})
    return made


def processor_seconds(gateway):
    fields = Path(f"/proc/{gateway.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_bytes(gateway):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{gateway.process.pid}/status").read_text())[1]) * 1024
    )


def open_descriptors(gateway):
    return len(os.listdir(f"/proc/{gateway.process.pid}/fd"))


@contextmanager
def under_watch(gateway, wrapper=()):
    """Starts the server, and keeps a good client posting on one connection until the end of the block."""
    gateway.start(wrapper)
    statuses, done = [], threading.Event()

    def behave():
        with closing(gateway.connect(timeout=30)) as connection:
            while not done.wait(0.05):
                connection.request("POST", "/api/meal", b'{"id":1}', {"X-API-Key": gateway.acme.key})
                reply = connection.getresponse()
                reply.read()
                statuses.append(reply.status)

    def await_service():
        goal = len(statuses) + 2
        wait_for(lambda: bystander.done() or len(statuses) >= goal, "the good client's answer")

    with ThreadPoolExecutor(1) as pool:
        bystander = pool.submit(behave)
        try:
            await_service()
            yield await_service
            await_service()
        finally:
            done.set()
    bystander.result()
    assert statuses == [200] * len(gateway.landed("meal"))
    assert peak_bytes(gateway) < MOST_RESIDENT_BYTES
    assert processor_seconds(gateway) < MOST_PROCESSOR_SECONDS


def dial(gateway, first_bytes=b""):
    connection = socket.create_connection(("127.0.0.1", gateway.port), timeout=30)
    connection.sendall(first_bytes)
    return connection


def head(gateway, *lines):
    lines = ["POST /api/target HTTP/1.1", "Host: test", f"X-API-Key: {gateway.rogue.key}", *lines]
    return "\r\n".join([*lines, "", ""]).encode()


def until_closed(connection):
    received = b""
    with connection, suppress(ConnectionResetError):
        while piece := connection.recv(65536):
            received += piece
    return received


def statuses_in(received):
    return {int(status) for status in re.findall(rb"HTTP/1\.1 (\d{3}) ", received)}


def test_a_decompression_bomb_is_refused_at_the_body_limit(folder):
    bomb = gzip.compress(b" " * (16 * MIB)) * 256  # 4 GiB
    with under_watch(folder):
        reply = folder.rogue.post("target", bomb, {"Content-Encoding": "gzip"})
        assert reply.status == 413 and "body_bytes" in reply.json["detail"]


def test_deep_nesting_is_refused(folder):
    levels = 1_000_000
    with under_watch(folder):
        for body, content_type in [
            ("[" * levels + "]" * levels, "application/json"),
            ('{"a":' * levels + "1" + "}" * levels, "application/json"),
            ("[" * levels, "application/json"),
            ("<a>" * levels + "</a>" * levels, "application/xml"),
        ]:
            reply = folder.rogue.post("target", body, {"Content-Type": content_type})
            assert reply.status in (400, 413) and re.search("dep|deep", reply.json["detail"]), body[:10]
    assert folder.landed("target") == []


def test_a_million_keys_are_checked_for_repeats(folder):
    members = ",".join(f'"k{i}":0' for i in range(1_000_000))
    with under_watch(folder):
        assert folder.rogue.post("target", f"{{{members}}}").status == 200
        assert folder.rogue.post("target", f'{{{members},"k500000":1}}').status == 400


def test_huge_exponents_and_long_numbers_are_judged_without_being_spelled_out(folder):
    with under_watch(folder):
        for number, status in [
            ("7e999999999", 422),
            ("-7e999999999", 200),
            ("-1e999999999", 422),
            ("7e-999999999", 422),
            ("0e999999999", 200),
            ("7e" + "9" * 100_000, 422),
            ("-" + "7" * 1_000_000, 200),
        ]:
            assert folder.rogue.post("target", f'{{"amount":{number}}}').status == status, number[:20]


def test_unique_items_on_a_large_array_is_not_quadratic(folder):
    with under_watch(folder):
        for items in (list(range(200_000)), [{"id": [f"n{i}"]} for i in range(50_000)]):
            assert folder.rogue.post("target", {"tags": items}).status == 200
            reply = folder.rogue.post("target", {"tags": [*items, items[-1]]})
            assert (reply.status, reply.json["errors"][0]["keyword"]) == (422, "uniqueItems")


def test_a_runaway_pattern_refuses_its_records(folder):
    with under_watch(folder):
        for body in (
            {"nested": "a" * 60 + "!"},
            {"scanned": "a" * MIB},
            [{"nested": "a" * 60 + "!"}] * 20_000,
        ):
            assert folder.rogue.post("target", body).status == 422, json.dumps(body)[:30]
    assert folder.landed("target") == []


def test_slow_clients_are_cut_off_though_they_never_fall_silent(folder):
    openings = [b"POST /api/target HTTP/1.1\r\nX-Slow: ", head(folder, "Content-Length: 1000000")]
    with under_watch(folder) as await_service, ExitStack() as stack:
        dripping = {stack.enter_context(dial(folder, opening)) for opening in openings * 50}
        await_service()
        deadline = time.monotonic() + 30
        while dripping:
            assert time.monotonic() < deadline
            for connection in dripping:
                with suppress(ConnectionError):
                    connection.send(b"1")
            for connection in select.select(dripping, [], [], 0.2)[0]:
                dripping.remove(connection)
                assert statuses_in(until_closed(connection)) <= {408}
    assert folder.landed("target") == []


def test_half_open_clients_are_let_go_and_land_nothing(folder):
    partial = head(folder, "Content-Length: 100") + b'{"id":1}'
    unended = head(folder, "Transfer-Encoding: chunked") + b'8\r\n{"id":1}\r\n'
    with under_watch(folder):
        before = open_descriptors(folder)
        connections = [
            dial(folder, opening) for opening in (b"", b"POST /api/ta", partial, unended) for _ in range(30)
        ]
        for connection in connections[::2]:
            connection.shutdown(socket.SHUT_WR)
        for connection in connections:
            assert statuses_in(until_closed(connection)) <= {400, 408}
        wait_for(lambda: open_descriptors(folder) < before + 10, "their descriptors to close")
    assert folder.landed("target") == []


def test_conflicting_lengths_are_refused_and_smuggle_nothing_in(folder):
    smuggled = head(folder, "Content-Length: 8") + b'{"id":2}'
    plain, chunked = b'{"id":1}', b'8\r\n{"id":1}\r\n0\r\n\r\n'
    with under_watch(folder):
        for body, *lines in [
            (plain, "Content-Length: 8", f"Content-Length: {8 + len(smuggled)}"),
            (plain, "Content-Length: 8, 9"),
            (plain, "Content-Length: -8"),
            (plain, "Content-Length: 18446744073709551615"),
            (plain, "Content-Length: 8", "Transfer-Encoding : chunked"),
            (plain, "Content-Length: 8", "Transfer-Encoding: identity"),
            (chunked, "Content-Length: 3", "Transfer-Encoding: chunked"),
            (chunked, "Transfer-Encoding: chunked", "Transfer-Encoding: identity"),
            (chunked, "Transfer-Encoding: gzip, chunked"),
        ]:
            received = until_closed(dial(folder, head(folder, *lines) + body + smuggled))
            assert statuses_in(received) in ({400}, {413}, {501}), lines
    assert folder.landed("target") == []


def test_more_connections_than_descriptors_starve_nobody_who_is_already_in(folder):
    with under_watch(folder, wrapper=["prlimit", "--nofile=256:256"]) as await_service:
        crowd = [dial(folder) for _ in range(400)]
        await_service()
        for connection in crowd:
            assert statuses_in(until_closed(connection)) <= {408, 503}
        wait_for(lambda: folder.rogue.post("target", {}).status == 200, "room for a new client")


def test_with_no_descriptor_left_the_server_says_retry_does_not_spin_and_recovers(folder):
    def post(connection):
        connection.request("POST", "/api/meal", b'{"id":1}', {"X-API-Key": folder.acme.key})
        reply = connection.getresponse()
        reply.read()
        return reply.status

    pid = folder.start().process.pid
    with closing(folder.connect()) as connection:
        assert post(connection) == 200
        usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, usual[1]))
        try:
            with dial(folder) as newcomer:
                assert post(connection) == 503
                spent = processor_seconds(folder)
                select.select([newcomer], [], [], 2)  # a busy accept loop would show by then
                assert processor_seconds(folder) - spent < 0.5
        finally:
            resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
    wait_for(lambda: folder.acme.post("meal", {"id": 1}).status == 200, "recovery")
    assert len(folder.landed("meal")) == 2
    assert peak_bytes(folder) < MOST_RESIDENT_BYTES
