"""One client cannot stop another, by connections or by memory."""

import re
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from support.access import has_read_all
from support.gateway import MEAL_SCHEMA, wait_for

MIB = 1 << 20


@pytest.fixture
def stack():
    with ExitStack() as made:
        yield made


def serving(new_gateway, **limits):
    gateway = new_gateway(limits={"header_timeout": "5m", "body_timeout": "5m"} | limits)
    gateway.add_table("meal")
    gateway.acme, *gateway.hogs = (gateway.add_client(name, grants={"*": ["write"]}) for name in "abc")
    return gateway.start()


def dial(stack, gateway, text="", source="127.0.0.1"):
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port), 60, (source, 0)))
    connection.sendall(text.encode())
    return connection


def head(client, size, more=""):
    fields = f"Host: t\r\nX-API-Key: {client.key}\r\nContent-Length: {size}\r\n{more}"
    return f"POST /api/meal HTTP/1.1\r\n{fields}\r\n"


def announce(stack, client, size):
    """Sends only a POST's head, and returns the status that answers it: 100 if it is let in."""
    connection = dial(stack, client.gateway, head(client, size, "Expect: 100-continue\r\n"))
    return int(connection.recv(1000).split()[1])


def is_closed(connection):
    return bool(select.select([connection], [], [], 0)[0])


@pytest.mark.parametrize("opening", ["", "POST /api/me", "GET /api HTTP/1.1\r\nHost: t\r\n\r\n"])
def test_idle_strangers_give_way_before_anyone_else(new_gateway, stack, opening):
    def post():
        regular.request("POST", "/api/meal", b'{"id":1}', {"X-API-Key": gateway.acme.key})
        with regular.getresponse() as reply:
            return reply.status, len(reply.read()) > 0

    gateway = serving(new_gateway, connections=50)
    regular = stack.enter_context(closing(gateway.connect()))
    assert post() == (200, True)
    slow_starter = dial(stack, gateway, source="127.0.0.3")
    for _ in range(200):
        dial(stack, gateway, opening, source="127.0.0.2")
    assert gateway.request("GET", "/healthz").status == 200
    assert gateway.acme.post("meal", {"id": 2}).status == 200
    assert post() == (200, True)
    assert not is_closed(slow_starter)


def test_a_clients_idle_connections_give_way_oldest_first(new_gateway, stack):
    gateway = serving(new_gateway, connections=20)
    idle = [stack.enter_context(closing(gateway.connect())) for _ in range(30)]
    for connection in idle:
        connection.request("GET", "/api", headers={"X-API-Key": gateway.hogs[0].key})
        reply = connection.getresponse()
        assert reply.status == 200 and reply.read()
    assert gateway.acme.post("meal", {"id": 1}).status == 200
    assert is_closed(idle[0].sock) and not is_closed(idle[-1].sock)


def test_stalled_requests_cannot_take_every_connection(new_gateway, stack):
    gateway = serving(new_gateway, connections=128)
    for hog in gateway.hogs:
        assert {announce(stack, hog, 10) for _ in range(130)} == {100, 503}
    assert gateway.acme.post("meal", {"id": 1}).status == 200
    assert gateway.request("GET", "/healthz").status == 200


def test_a_body_that_is_only_announced_takes_no_memory(new_gateway, stack):
    gateway = serving(new_gateway, memory_bytes="8MiB")
    assert {announce(stack, hog, MIB) for hog in gateway.hogs for _ in range(20)} == {100}
    assert gateway.acme.post("meal", {"id": 1, "item": "x" * MIB}).status == 200


def test_two_clients_that_send_and_stall_leave_memory_for_a_third(new_gateway, stack):
    gateway = serving(new_gateway, memory_bytes="8MiB")
    for hog in gateway.hogs:
        for size in [MIB // 2] * 15 + [MIB // 16] * 9:
            connection = dial(stack, gateway, head(hog, size) + " " * (size - 1))
            wait_for(lambda sent=connection: has_read_all(gateway, sent), "the body to arrive")
    assert gateway.acme.post("meal", {"id": 1, "item": "x" * 10_000}).status == 200


def test_replies_that_grow_with_the_gateway_stay_within_the_budget(new_gateway):
    def peak_bytes():
        return (
            int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{gateway.process.pid}/status").read_text())[1])
            << 10
        )

    gateway = new_gateway(limits={"memory_bytes": "16MiB"})
    gateway.env["ASAN_OPTIONS"] = "quarantine_size_mb=1"
    for number in range(300):
        gateway.write(f"schemas/table{number}.json", MEAL_SCHEMA)
    admin = gateway.add_client("admin", admin=True)
    gateway.start()
    before = peak_bytes()
    with ThreadPoolExecutor(8) as pool:
        assert {reply.status for reply in pool.map(admin.get, ["/openapi.json"] * 8)} <= {200, 503}
    assert "/api/table299" in admin.get("/openapi.json").json["paths"]
    assert peak_bytes() - before < 80 * MIB

    gateway.stop()
    gateway.configure(limits={"memory_bytes": "20KiB"})
    gateway.start()
    for path in ("/api", "/api/_overview", "/openapi.json"):
        assert "memory_bytes" in admin.get(path).json.get("detail", ""), path
    assert admin.post("table0", {"id": 1}).status == 200
