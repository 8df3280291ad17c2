"""Connections: limits, deadlines, crowds, and stopping."""

import gzip
import http.client
import json
import resource
import shutil
import socket
import struct
import threading
from contextlib import ExitStack

import pytest

from support.access import has_read_all
from support.disk import local_sink, meal_gateway
from support.gateway import wait_for
from support.stub import Stub
from support.usage import stored_events


def limited(new_gateway, **limits):
    gateway = new_gateway(limits=limits)
    gateway.add_table("meal")
    gateway.acme = gateway.add_client("acme", grants={"*": ["write"]})
    return gateway.start()


def open_post(gateway, *headers):
    """A socket on which a POST's head has been sent."""
    connection = socket.create_connection(("127.0.0.1", gateway.port), timeout=60)
    lines = ["POST /api/meal HTTP/1.1", "Host: localhost", f"X-API-Key: {gateway.acme.key}", *headers, "", ""]
    connection.sendall("\r\n".join(lines).encode())
    return connection


def read_reply(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, json.loads(reply.read())


def test_a_request_is_finished_when_its_connection_is_reset(new_gateway):
    may_land, stored = threading.Event(), []

    def slow_store(request):
        if "/incoming/" in request.path:
            may_land.wait(60)
            stored.append(json.loads(request.body))
        return 200, {}, b""

    with Stub(slow_store) as store:
        far = {"type": "s3", "bucket": "lake", "endpoint": store.url, "region": "us-east-1"}
        far |= {"access_key_id": "a", "secret_access_key": "b"}
        gateway = new_gateway(sinks={"landing": local_sink(), "far": far})
        gateway.add_table("meal", sinks=["far"], transform={"add": {"by": {"header": "X-By"}}})
        acme = gateway.add_client("acme", grants={"*": ["write"]})
        gateway.start()
        for id in range(5):
            # Both requests leave with the close, so the reply to the first draws a reset at once.
            requests = (
                "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"
                f"POST /api/meal HTTP/1.1\r\nHost: x\r\nX-API-Key: {acme.key}\r\nX-By: al\r\n"
                f'Idempotency-Key: {id}\r\nContent-Length: 8\r\n\r\n{{"id":{id}}}'
            )
            with socket.create_connection(("127.0.0.1", gateway.port)) as connection:
                connection.sendall(requests.encode(), socket.MSG_MORE)
        wait_for(lambda: sum(event["route"] == "/healthz" for event in gateway.events("request")) >= 5)
        may_land.set()
        wait_for(lambda: sum(event["accepted"] for event in gateway.events("request")) == 5)
        assert acme.post("meal", '{"id":0}', {"X-By": "al", "Idempotency-Key": "0"}).status == 200
        gateway.stop()
    assert sorted(stored, key=str) == [{"id": id, "by": "al"} for id in range(5)]


def test_what_lands_is_counted_whenever_its_connection_is_reset(new_gateway):
    gateway = meal_gateway(new_gateway, buffer=True).start()
    for _ in range(25):
        with ExitStack() as crowd:
            connections = [crowd.enter_context(open_post(gateway, "Content-Length: 8")) for _ in range(48)]
            for connection in connections:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                connection.sendall(b'{"id":1}')
            assert read_reply(connections[0])[0] == 202
    gateway.stop()
    gateway.run("drain")
    counted = sum(event["records"] for event in stored_events(gateway.folder / "landing"))
    assert counted == len(gateway.landed("meal")) >= 25


def test_each_way_past_the_size_limit_is_413_and_names_it(new_gateway):
    gateway = limited(new_gateway, body_bytes=1000)
    large = json.dumps({"id": 1, "item": "x" * 2000}).encode()
    with (
        open_post(gateway, "Content-Length: 1001") as declared,
        open_post(gateway, "Transfer-Encoding: chunked") as chunked,
    ):
        chunked.sendall(b"%x\r\n%s\r\n" % (len(large), large))
        packed = gateway.acme.post("meal", gzip.compress(large), {"Content-Encoding": "gzip"})
        for status, problem in (read_reply(declared), read_reply(chunked), (packed.status, packed.json)):
            assert status == 413 and "1000" in problem["detail"]
    assert not any(gateway.files(zone, "meal") for zone in ("incoming", "bad_files"))

    gateway.add_table("meal", body_bytes="4KiB")
    assert gateway.acme.post("meal", large).status == 200


def test_a_client_that_sends_a_refused_body_anyway_still_reads_the_refusal(gateway):
    connection = gateway.connect()
    connection.request("POST", "/api/meal", b" " * 30_000_000, {"X-API-Key": "wrong"})
    assert connection.getresponse().status == 401


def test_memory_in_use_is_503_and_more_than_could_fit_is_413(new_gateway):
    gateway = limited(new_gateway, memory_bytes=1_000_000)
    assert "memory_bytes" in gateway.acme.post("meal", b" " * 1_000_001).json["detail"]
    body = b'{"id":1}\n' * 30_000
    with open_post(gateway, "Content-Length: 900000", "Expect: 100-continue") as hog:
        assert hog.recv(100).startswith(b"HTTP/1.1 100")
        hog.sendall(b" " * 899_999)
        wait_for(lambda: has_read_all(gateway, hog), "the body to arrive")
        busy = gateway.acme.post("meal", body)
        assert busy.status == 503 and "memory_bytes" in busy.json["detail"]
    wait_for(lambda: gateway.acme.post("meal", body).status == 200, "the memory to come back")


def test_slow_headers_and_slow_bodies_are_told_which_limit_they_met(new_gateway):
    gateway = limited(new_gateway, header_timeout="1s", body_timeout="1s")
    with (
        socket.create_connection(("127.0.0.1", gateway.port), timeout=60) as slow_head,
        open_post(gateway, "Content-Length: 50") as slow_body,
    ):
        slow_head.sendall(b"POST /api/meal HTTP/1.1\r\n")
        slow_body.sendall(b"{")
        for connection, limit in ((slow_head, "header_timeout"), (slow_body, "body_timeout")):
            status, problem = read_reply(connection)
            assert status == 408 and limit in problem["detail"]


def test_connections_past_the_limit_are_told_so(new_gateway):
    gateway = limited(new_gateway, connections=2)
    with open_post(gateway, "Content-Length: 8") as first, open_post(gateway, "Content-Length: 8"):
        refused = gateway.request("GET", "/healthz")
        assert refused.status == 503 and "limits.connections" in refused.json["detail"]
        first.sendall(b'{"id":1}')
        assert read_reply(first)[0] == 200
    wait_for(lambda: gateway.request("GET", "/healthz").status == 200, "room again")


@pytest.mark.parametrize("crowd", [128, 256, 1000])
def test_every_one_of_a_crowd_of_keep_alive_clients_is_answered(gateway, crowd):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with ExitStack() as stack:
        connections = [gateway.connect() for _ in range(crowd)]
        for turn in range(2):
            for number, connection in enumerate(connections):
                stack.callback(connection.close)
                connection.request(
                    "POST",
                    "/api/meal",
                    json.dumps({"id": turn * crowd + number}),
                    {"X-API-Key": gateway.acme.key},
                )
            for connection in connections:
                reply = connection.getresponse()
                assert (reply.status, reply.will_close) == (200, False)
                reply.read()
    assert sorted(record["id"] for record in gateway.landed("meal")) == list(range(2 * crowd))


def is_refusing_connections(gateway):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", gateway.port)) != 0


def test_sigterm_stops_accepting_and_finishes_what_is_in_flight(gateway):
    with open_post(gateway, "Content-Length: 8", "Expect: 100-continue") as in_flight:
        assert in_flight.recv(100).startswith(b"HTTP/1.1 100")
        gateway.process.terminate()
        wait_for(lambda: is_refusing_connections(gateway), "the port to close")
        in_flight.sendall(b'{"id":1}')
        assert read_reply(in_flight)[0] == 200
    assert gateway.process.wait(60) == 0
    assert gateway.landed("meal") == [{"id": 1}]


def test_readiness_follows_the_state_folder(gateway):
    state = gateway.folder / "state"
    state.rename(gateway.folder / "elsewhere")
    state.touch()
    wait_for(lambda: gateway.request("GET", "/readyz").status == 503, "unreadiness")
    assert gateway.request("GET", "/healthz").status == 200
    state.unlink()
    shutil.move(gateway.folder / "elsewhere", state)
    wait_for(lambda: gateway.request("GET", "/readyz").status == 200, "readiness")


def test_a_port_in_use_stops_a_start(gateway, new_gateway):
    assert "already in use" in new_gateway(listen=f"127.0.0.1:{gateway.port}").run("serve", code=2).stderr


def test_a_fast_start_buys_no_silence(new_gateway):
    gateway = limited(new_gateway, body_timeout="1s", body_rate=1)
    with open_post(gateway, "Content-Length: 2000000") as stalled:
        stalled.sendall(b" " * 1_000_000)
        assert read_reply(stalled)[0] == 408


def test_spare_room_does_not_count_against_a_body_that_fits(new_gateway):
    gateway = limited(new_gateway, memory_bytes=10_000_000)
    for size in (6_000_000, 7_500_000, 9_000_000):
        assert (
            gateway.acme.post("meal", b'{"id":1,"item":"%s"}\n' % (b"x" * 981) * (size // 1000)).status == 200
        )


def test_a_small_body_that_is_slow_to_validate_gets_the_same_verdicts(gateway):
    gateway.add_table("meal", {"type": "string", "pattern": "^(a+)+$"}, on_invalid="split")
    body = json.dumps(["a" * 40 + "!", "aaa"] * 100).encode("utf-16")
    reply = gateway.acme.post("meal", body, {"Content-Type": "application/json; charset=utf-16"})
    assert (reply.json["accepted"], reply.json["rejected"]) == (100, 100)
    assert gateway.landed("meal") == ["aaa"] * 100
