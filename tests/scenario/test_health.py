"""Green means that a record sent now would land."""

import errno
from concurrent.futures import ThreadPoolExecutor

from support.disk import PROMPT, FaultyDisk, Outage, meal_gateway, segments
from support.gateway import wait_for
from support.stub import Stub


def failing_report(gateway):
    def report():
        check = gateway.admin.get("/api/check")
        return check.status == 503 and check.json

    return wait_for(report, "the check to fail", timeout=30)


def await_green(gateway):
    wait_for(lambda: gateway.admin.get("/api/check").status == 200, "the check to pass")


def await_gauge(gateway, part, name, value):
    line = f'landfall_failing{{part="{part}",name="{name}"}} {value}\n'.encode()
    wait_for(lambda: line in gateway.admin.get("/metrics").body, line)


def test_a_table_that_cannot_land_fails_the_check_though_the_probe_and_other_tables_work(new_gateway):
    gateway = meal_gateway(new_gateway)
    gateway.add_table("snack")
    outage = Outage(gateway.folder / "landing/incoming/meal")
    assert gateway.start().acme.post("meal", {"id": 1}).status == 503
    assert gateway.acme.post("snack", {"id": 1}).status == 200
    assert "incoming/meal is not a folder" in failing_report(gateway)["sinks"][0]["error"]
    assert gateway.acme.get("/api/check").json == {"status": "failing"}
    assert gateway.request("GET", "/readyz").status == 200
    await_gauge(gateway, "sink", "landing", 1)

    outage.end()
    assert gateway.acme.post("meal", {"id": 1}).status == 200
    assert gateway.admin.get("/api/check").status == 200
    await_gauge(gateway, "sink", "landing", 0)


def test_a_table_that_cannot_land_stops_failing_the_check_once_it_is_removed(new_gateway):
    gateway = meal_gateway(new_gateway)
    gateway.add_table("snack")
    Outage(gateway.folder / "landing/incoming/snack")
    assert gateway.start().acme.post("snack", {"id": 1}).status == 503
    assert "incoming/snack" in failing_report(gateway)["sinks"][0]["error"]
    (gateway.folder / "schemas/snack.json").unlink()
    await_green(gateway)


def test_a_table_that_its_settings_have_stopped_fails_the_check(new_gateway):
    def hashing(key):
        return {"transform": {"hash": ["/item"], "hash_key": key * 32}}

    gateway = meal_gateway(new_gateway, table=hashing("a")).start()
    assert gateway.acme.post("meal", {"id": 1, "item": "soup"}).status == 200
    gateway.configure(tables={"meal": hashing("b")})
    [stopped] = failing_report(gateway)["stopped"]
    assert stopped["name"] == "meal" and "hash_key" in stopped["error"]
    assert gateway.acme.get("/api/check").json == {"status": "failing"}
    gateway.configure(tables={"meal": hashing("a")})
    await_green(gateway)


def test_the_end_of_an_outage_that_the_probe_saw_needs_no_write_to_show(new_gateway):
    gateway = meal_gateway(new_gateway)
    outage = Outage(gateway.folder / "landing")
    assert gateway.start().acme.post("meal", {"id": 1}).status == 503
    failing_report(gateway)
    outage.end()
    await_green(gateway)


def test_a_drain_that_keeps_failing_fails_the_check_with_its_error(new_gateway):
    denied = ["/incoming/"]

    def bucket(request):
        if any(prefix in request.path for prefix in denied):
            return 403, {}, b"<Error><Code>AccessDenied</Code></Error>"
        return 200, {}, b"<ListBucketResult></ListBucketResult>" if request.method == "GET" else b""

    with Stub(bucket) as s3:
        keys = {"access_key_id": "AKID", "secret_access_key": "secret"}
        sink = {"type": "s3", "endpoint": s3.url, "bucket": "raw", "buffer": PROMPT} | keys
        gateway = meal_gateway(new_gateway, sinks={"landing": sink}).start()
        assert gateway.admin.get("/api/check").status == 200
        assert gateway.acme.post("meal", {"id": 1}).status == 202
        [report] = failing_report(gateway)["sinks"]
        assert "table meal" in report["error"] and "AccessDenied" in report["error"]
        denied.clear()
        await_green(gateway)
        assert not segments(gateway)
        gateway.stop()


def test_a_state_folder_that_cannot_sync_fails_both_routes(new_gateway):
    gateway = meal_gateway(new_gateway)
    disk = FaultyDisk(gateway)
    gateway.start()
    disk.on("sync", "*/state*", errno.EIO)
    wait_for(lambda: gateway.request("GET", "/readyz").status == 503, "unreadiness", timeout=30)
    assert "Input/output error" in str(failing_report(gateway)["state"])
    disk.mend()
    wait_for(lambda: gateway.request("GET", "/readyz").status == 200, "readiness")


def test_a_database_that_fails_real_writes_fails_the_check(new_gateway):
    gateway = meal_gateway(new_gateway)
    disk = FaultyDisk(gateway)
    gateway.start()
    disk.on("sync", "*/idempotency.db*", errno.EIO)
    key = {"Idempotency-Key": "lunch"}
    assert gateway.acme.post("meal", {"id": 1}, key).status == 503
    assert [each["name"] for each in failing_report(gateway)["state"]] == ["idempotency.db"]
    await_gauge(gateway, "state", "idempotency.db", 1)
    disk.mend()
    assert gateway.acme.post("meal", {"id": 1}, key).status == 200
    assert gateway.admin.get("/api/check").status == 200


def test_a_disk_that_hangs_is_reported_and_its_senders_are_answered(new_gateway):
    """The three hang side by side, since each takes some seconds to count as hung."""

    def story(gateway, pattern, headers):
        disk = FaultyDisk(gateway)
        assert gateway.start().admin.get("/api/check").status == 200
        disk.on("sync", pattern, "hang")
        try:
            posting = pool.submit(gateway.acme.post, "meal", {"id": 1}, headers)
            failing_report(gateway)
            reply = posting.result()
            assert (reply.status, bool(reply.headers["Retry-After"])) == (503, True)
            assert "has not returned" in wait_for(lambda: gateway.events("failing"))[0]["message"]
            assert gateway.request("GET", "/readyz").status == (503 if pattern == "*/state/*" else 200)
        finally:
            disk.mend()
        wait_for(lambda: gateway.acme.post("meal", {"id": 2}).status < 300, "a write")
        await_green(gateway)

    cases = [
        (meal_gateway(new_gateway), "*/landing/*", {}),
        (meal_gateway(new_gateway, PROMPT), "*.log", {}),
        (meal_gateway(new_gateway), "*/state/*", {"Idempotency-Key": "lunch"}),
    ]
    with ThreadPoolExecutor(2 * len(cases)) as pool:
        for told in [pool.submit(story, *case) for case in cases]:
            told.result()
