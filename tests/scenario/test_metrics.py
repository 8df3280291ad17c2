"""/metrics, and missing deliveries."""

from datetime import UTC, datetime, timedelta
from urllib.request import ProxyHandler, build_opener

from support.gateway import free_port, wait_for
from support.usage import event_line, put_events, scrape

OVERDUE = 'landfall_table_overdue{table="meal"}'


def test_metrics_count_what_was_sent_and_hold_none_of_it(gateway):
    gateway.acme.post("meal", '{"id":1,"item":"secret"}\n{"id":2}')
    gateway.acme.post("meal", {"id": "secret"})
    metrics = scrape(gateway.admin)
    labels = '{table="meal",client="acme"}'
    assert metrics[f"landfall_records_total{labels}"] == 2
    assert metrics[f"landfall_bytes_total{labels}"] == len(gateway.landed_text("meal"))
    assert metrics[f"landfall_refused_records_total{labels}"] == 1
    for outcome, count in {"ok": 1, "invalid": 1, "failed": 0}.items():
        assert metrics[f'landfall_uploads_total{{table="meal",outcome="{outcome}"}}'] == count
    assert not [name for name in metrics if "secret" in name or gateway.acme.key in name]


def test_no_caller_can_create_a_label(gateway):
    def stray(word):
        gateway.admin.post(word, {"id": 1})
        gateway.admin.post(f"meal?schema_version={word}", {"id": 1})
        gateway.admin.post("meal", {word: 1})
        gateway.admin.get(f"/api/meal/files/{word}")
        gateway.request(word.upper(), f"/{word}")
        gateway.request("POST", "/api/meal", "{}", {"X-API-Key": word})

    stray("invented")
    gateway.admin.post("MEAL", {"id": 1})
    metrics = scrape(gateway.admin)
    assert any('status="404"' in name for name in metrics)
    assert not [name for name in metrics if "invented" in name.lower() or "MEAL" in name]


def test_metrics_need_an_admin_or_a_listener_of_their_own(new_gateway):
    address = f"127.0.0.1:{free_port()}"
    gateway = new_gateway(metrics_listen=address)
    gateway.add_table("meal", expect_every="24h")
    acme = gateway.add_client("acme", grants={"*": ["write", "read", "download"]})
    assert gateway.start().request("GET", "/metrics").status == 401
    assert acme.get("/metrics").status == 403
    with build_opener(ProxyHandler({})).open(f"http://{address}/metrics") as reply:
        assert f"{OVERDUE} 0\n" in reply.read().decode()


def test_a_table_is_overdue_until_good_data_comes(new_gateway):
    gateway = new_gateway()
    gateway.add_table("meal", expect_every="24h")
    admin = gateway.add_client("admin", admin=True)
    day = f"{datetime.now(UTC) - timedelta(days=3):%F}"
    put_events(gateway, day, event_line(day))
    gateway.run("stats")
    gateway.start()
    wait_for(lambda: scrape(admin)[OVERDUE] == 1, "the last delivery to be recalled")

    assert [admin.post("meal", body).status for body in ("{}", "[]")] == [422, 200]
    assert scrape(admin)[OVERDUE] == 1 and admin.get("/api/_overview").json["tables"][0]["overdue"]
    admin.post("meal", {"id": 1})
    assert scrape(admin)[OVERDUE] == 0 and not admin.get("/api/_overview").json["tables"][0]["overdue"]
    gateway.configure(tables={})
    assert OVERDUE not in scrape(admin)


def test_a_table_to_which_nothing_ever_came_becomes_overdue(new_gateway):
    gateway = new_gateway()
    gateway.add_table("meal", expect_every="1s")
    admin = gateway.add_client("admin", admin=True)
    gateway.start()
    wait_for(lambda: scrape(admin)[OVERDUE] == 1, "the table to be overdue")


def test_with_events_off_a_restart_does_not_make_a_table_overdue(new_gateway):
    gateway = new_gateway()
    gateway.add_table("meal", expect_every="24h")
    admin = gateway.add_client("admin", admin=True)
    put_events(gateway, "2020-01-01", event_line("2020-01-01"))  # from when they were on
    gateway.configure(usage={"events": False})
    assert gateway.start() and admin.post("meal", {"id": 1}).status == 200
    gateway.stop()
    gateway.start()
    wait_for(lambda: admin.get("/api/_overview").json["updated"], "a roll-up")
    assert not admin.get("/api/_overview").json["tables"][0]["overdue"]
    assert scrape(admin)[OVERDUE] == 0
