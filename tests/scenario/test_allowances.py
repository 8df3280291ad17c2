"""Addresses, rates, quotas and failed logins."""

import re
import select
import socket
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from support.access import WRITE_MEAL, Senders, has_read_all, logged, post, refusal
from support.gateway import wait_for

SLOWLY = 0.001  # a second, so that no turn comes back during a test


def meals(count):
    return [{"id": i} for i in range(count)]


def left(reply, name):
    return int(re.search(rf'"{name}";r=(\d+);t=\d+', reply.headers["RateLimit"])[1])


@pytest.fixture
def folder(new_gateway):
    made = new_gateway()
    made.add_table("meal")
    return made


@pytest.fixture
def one_day():
    """Keeps midnight, when quotas start afresh, out of the test."""
    wait_for(lambda: time.time() % 86400 < 86400 - 50)


def test_a_client_is_held_to_its_addresses_whatever_a_stranger_claims(folder):
    near = folder.add_client("near", grants=WRITE_MEAL, allow_ips=["2001:db8::/32", "127.0.0.0/8"])
    far = folder.add_client("far", admin=True, allow_ips=["192.0.2.0/24"])
    nowhere = folder.add_client("nowhere", grants=WRITE_MEAL, allow_ips=[])
    folder.start()
    claim = {"X-Forwarded-For": "192.0.2.7"}
    assert [client.post("meal", meals(1), claim).status for client in (near, far, nowhere)] == [200, 403, 403]
    line = logged(folder, far.get("/api", claim))
    assert (line["client"], line["address"], line["refusal"]) == ("far", "127.0.0.1", "address_not_allowed")
    assert len(folder.landed("meal")) == 1


def test_forwarded_for_is_read_from_the_right_through_trusted_proxies(folder):
    folder.configure(trusted_proxies=["127.0.0.1", "10.0.0.0/8"])
    acme = folder.add_client("acme", grants=WRITE_MEAL, allow_ips=["192.0.2.0/25", "2001:db8::/32"])
    folder.start()
    for hops, address, status in [
        ("192.0.2.7", "192.0.2.7", 200),
        ("192.0.2.128", "192.0.2.128", 403),
        ("192.0.2.7, 198.51.100.1", "198.51.100.1", 403),
        ("198.51.100.1,192.0.2.7:4711 , 10.1.2.3", "192.0.2.7", 200),
        ("[2001:DB8::1]:443", "2001:db8::1", 200),
        ("2001:db9::1", "2001:db9::1", 403),
        ("::ffff:192.0.2.7", "192.0.2.7", 200),
        ("192.0.2.7, unknown", "unknown", 403),
        ("", "127.0.0.1", 403),
    ]:
        line = logged(folder, acme.get("/api", {"X-Forwarded-For": hops}))
        assert (line["address"], line["status"]) == (address, status), hops
    two_lines = {"X-Forwarded-For": "192.0.2.7", "x-forwarded-for": "198.51.100.1"}
    assert acme.get("/api", two_lines).status == 403


def test_a_real_ipv6_peer_is_judged(folder):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    folder.configure(listen="[::1]:0")
    clients = [folder.add_client(f"c{i}", allow_ips=[net]) for i, net in enumerate(["::1", "0.0.0.0/0"])]
    folder.connect = lambda: HTTPConnection("::1", folder.port, timeout=60)
    folder.start()
    assert [client.get("/api").status for client in clients] == [200, 403]


def test_a_rate_counts_dry_runs_and_outlasts_a_reload(gateway):
    slow = gateway.add_client("slow", grants=WRITE_MEAL, rate={"per_second": SLOWLY, "burst": 3})
    replies = [slow.post(target, meals(1)) for target in ("meal", "meal?dry_run=true", "meal")]
    gateway.reload()
    replies.append(slow.post("meal", meals(1)))
    assert [(reply.status, left(reply, "requests")) for reply in replies] == [
        (200, 2),
        (200, 1),
        (200, 0),
        (429, 0),
    ]
    assert replies[-1].headers["RateLimit-Policy"] == '"requests";q=3;w=3000'
    assert 900 < int(replies[-1].headers["Retry-After"]) <= 1000
    assert logged(gateway, replies[-1])["refusal"] == "rate_exceeded"
    assert len(gateway.landed("meal")) == 2
    assert "RateLimit" not in gateway.acme.post("meal", meals(1)).headers


def test_a_noisy_client_gets_its_rate_and_does_not_starve_another(gateway):
    noisy = gateway.add_client("noisy", grants=WRITE_MEAL, rate={"per_second": 5})
    started = time.monotonic()
    with Senders(gateway, {"X-API-Key": noisy.key}) as senders:
        assert {gateway.acme.post("meal", meals(1)).status for _ in range(30)} == {200}
        wait_for(lambda: sum(statuses[200] for statuses in senders.statuses) > 5, "turns to come back")
    assert set(senders.total) == {200, 429}
    assert senders.total[200] <= 5 + 5 * (time.monotonic() - started)


def test_a_client_with_many_uploads_under_way_leaves_memory_for_another(folder):
    def announce(size):
        """Stalls just before its last byte. Returns whether it is held rather than refused."""
        connection = stack.enter_context(socket.create_connection(("127.0.0.1", folder.port), timeout=60))
        lines = ["POST /api/meal HTTP/1.1", "Host: test", f"X-API-Key: {noisy.key}"]
        connection.sendall("\r\n".join([*lines, f"Content-Length: {size}", "", " " * (size - 1)]).encode())
        wait_for(lambda: has_read_all(folder, connection), "the body to arrive")
        return not select.select([connection], [], [], 0)[0]

    folder.configure(limits={"memory_bytes": "4MiB", "body_timeout": "5m"})
    noisy, quiet = (folder.add_client(name, grants=WRITE_MEAL) for name in ("noisy", "quiet"))
    folder.start()
    with ExitStack() as stack:
        held = [announce(512 << 10) for _ in range(10)]
        assert quiet.post("meal", meals(5000)).status == 200
        assert held == [True] * 7 + [False] * 3
        folder.reload()
        assert noisy.post("meal", meals(1)).status == 503
    wait_for(lambda: noisy.post("meal", meals(1)).status == 200, "its memory to come back")


def test_a_quota_counts_only_accepted_records(folder, one_day):
    folder.add_table("snack", on_invalid="split")
    acme = folder.add_client("acme", grants={"*": ["write"]}, quota={"records_per_day": 10})
    folder.start()
    assert acme.post("meal", meals(4)).status == 200
    assert acme.post("meal?dry_run=true", meals(4)).status == 200
    assert acme.post("meal", [{"id": 1}, {}]).status == 422
    assert acme.post("snack", [{"id": 1}, {}, {}]).status == 207
    refused = acme.post("meal", meals(6))
    assert (refused.status, left(refused, "records")) == (429, 5)
    assert abs(int(refused.headers["Retry-After"]) - (86400 - time.time() % 86400)) < 30
    assert refused.headers["RateLimit-Policy"] == '"records";q=10;w=86400'
    assert logged(folder, refused)["refusal"] == "quota_exceeded"
    assert acme.post("meal", meals(11)).status == 413
    last = acme.post("meal", meals(5))
    assert (last.status, left(last, "records")) == (200, 0)
    assert len(folder.landed("meal")) == 9


def test_records_that_a_sink_failed_to_store_cost_no_quota(folder, one_day):
    acme = folder.add_client("acme", grants=WRITE_MEAL, quota={"records_per_day": 3})
    folder.write("landing/incoming/meal", "a file where the table's folder belongs")
    folder.start()
    assert acme.post("meal", meals(3)).status == 503
    (folder.folder / "landing/incoming/meal").unlink()
    assert acme.post("meal", meals(3)).status == 200


def test_a_quota_survives_a_reload_a_restart_and_a_crash(folder, one_day):
    def saved():
        with closing(sqlite3.connect(folder.folder / "state/access.db", timeout=30)) as db:
            return db.execute("SELECT records FROM quota").fetchall()

    acme = folder.add_client("acme", grants=WRITE_MEAL, quota={"records_per_day": 10})
    folder.start()
    assert left(acme.post("meal", meals(2)), "records") == 8
    acme = folder.add_client("acme", grants=WRITE_MEAL, quota={"records_per_day": 20})
    assert left(acme.post("meal", meals(2)), "records") == 16
    folder.stop()
    folder.start()
    assert left(acme.post("meal", meals(2)), "records") == 14
    wait_for(lambda: saved() == [(6,)], "the save")
    folder.kill()
    folder.start()
    assert left(acme.post("meal", meals(2)), "records") == 12


def test_requests_at_once_never_pass_a_quota(gateway, one_day):
    capped = gateway.add_client("capped", grants=WRITE_MEAL, quota={"records_per_day": 20})
    with ThreadPoolExecutor(8) as pool:
        statuses = sorted(pool.map(lambda _: capped.post("meal", meals(2)).status, range(30)))
    assert statuses == [200] * 10 + [429] * 20
    assert len(gateway.landed("meal")) == 20


def test_failed_logins_are_throttled_by_address_without_locking_out_a_good_key(folder):
    folder.configure(trusted_proxies=["127.0.0.1"])
    acme = folder.add_client("acme", grants=WRITE_MEAL)
    folder.start()
    here = {"X-Forwarded-For": "192.0.2.7"}
    replies = [post(folder, here | {"X-API-Key": f"guess{i}"}) for i in range(120)]
    assert {reply.status for reply in replies[:60]} == {401}
    throttled = [reply for reply in replies if reply.status == 429]
    assert throttled and throttled[0].headers["Retry-After"] == "1"
    assert acme.post("meal", meals(1), here).status == 200
    assert refusal(folder, {"X-Forwarded-For": "192.0.2.8", "X-API-Key": "guess"}) == (401, "unknown_key")
