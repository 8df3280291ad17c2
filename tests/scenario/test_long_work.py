"""Long work stops when it is asked to, and holds up no other."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.disk import FaultyDisk, landed_ids, meal_gateway
from support.gateway import BINARY, environment, wait_for

IDS = list(range(5))
BUSY_ON = {"replay": ("sync", "*/incoming/meal"), "purge": ("unlink", "*.body")}


def with_rejects(new_gateway, **settings):
    """Serving, with five rejects that today's schema would take."""
    gateway = meal_gateway(new_gateway, **settings)
    gateway.add_table("meal", {"required": ["name"]})
    disk = FaultyDisk(gateway)
    gateway.start()
    for number in IDS:
        assert gateway.acme.post("meal", {"id": number}).status == 422
    gateway.add_table("meal", {"required": ["id"]})
    return gateway, disk


def ask(gateway, work):
    if work == "replay":
        return gateway.admin.request("POST", "/api/meal/rejects/replay", {"all": True})
    return gateway.admin.request("DELETE", "/api/meal/rejects?all")


def done(gateway, work):
    if work == "replay":
        return len(landed_ids(gateway))
    return len(IDS) - len(list(gateway.folder.rglob("*.body")))


def assert_a_second_try_finishes(gateway, work):
    assert done(gateway, work) <= 1
    gateway.run("rejects", work, "meal", "--all")
    assert done(gateway, work) == len(IDS)
    assert sorted(landed_ids(gateway)) == (IDS if work == "replay" else [])


@pytest.mark.parametrize("work", BUSY_ON)
def test_sigterm_cuts_a_request_for_long_work_short(new_gateway, work):
    gateway, disk = with_rejects(new_gateway)
    disk.on(*BUSY_ON[work], "hang")
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(ask, gateway, work)
        try:
            disk.wait_until_struck()
            stopping = pool.submit(gateway.stop)
            wait_for(lambda: gateway.events("stopping"), "the signal")
        finally:
            disk.mend()
        assert asking.result().status == 503
        stopping.result()
    assert_a_second_try_finishes(gateway, work)


@pytest.mark.parametrize("work", BUSY_ON)
def test_sigterm_stops_a_command_between_two_rejects(new_gateway, work):
    gateway, disk = with_rejects(new_gateway)
    gateway.stop()
    disk.on(*BUSY_ON[work], "hang")
    with subprocess.Popen(
        [BINARY, "rejects", work, "meal", "--all"],
        cwd=gateway.folder,
        env=environment(gateway.env),
        stderr=subprocess.PIPE,
        text=True,
    ) as command:
        try:
            disk.wait_until_struck()
            command.terminate()
        finally:
            disk.mend()
        assert "stopping" in command.stderr.read()
        assert command.wait() == 1
    assert_a_second_try_finishes(gateway, work)


def test_routes_that_wait_for_a_store_leave_threads_for_the_others(new_gateway):
    gateway, disk = with_rejects(new_gateway, loops=1)
    reject = gateway.admin.get("/api/meal/rejects").json["rejects"][0]["id"]
    disk.on("open", "*.body", "hang")
    headers = {"X-API-Key": gateway.admin.key}
    slow = [gateway.connect() for _ in range(70)]
    quick = gateway.connect(timeout=20)
    try:
        for connection in slow:
            connection.request("GET", f"/api/meal/rejects/{reject}", headers=headers)
        disk.wait_until_struck()
        assert gateway.request("GET", "/healthz").status == 200  # so the one loop has seen them all
        quick.request("GET", "/metrics", headers=headers)
        assert quick.getresponse().status == 200
    finally:
        disk.mend()
    assert {connection.getresponse().status for connection in slow} == {200}
    for connection in [*slow, quick]:
        connection.close()
