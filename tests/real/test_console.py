"""The console, in Chromium. With LANDFALL_SCREENSHOTS set to a folder, the tour saves each view there."""

import hashlib
import json
import os
import random
import re
from datetime import UTC, datetime, timedelta

import jwt
import pytest
from playwright.sync_api import expect

from support.browser import go, npm_files, press, replay, row, settle
from support.gateway import MEAL_SCHEMA, Client, wait_for
from support.pulls import SQLite, add_job, failed_pull, pull
from support.usage import event_line, put_events

pytest_plugins = ["support.browser", "support.postgres", "support.fleet"]

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
SENDERS = {"meal": ["acme", "nimbus"], "dose_log": ["nimbus"], "walking": ["zenith"], "orders": ["acme"]}


def add_history(gateway):
    """A year of made-up traffic, in which `walking` fell silent three days ago."""
    dice, now, lines = random.Random(3), datetime.now(UTC), []
    for age in range(400):
        moment = now - timedelta(days=age, minutes=dice.randint(1, 50))
        for size, (table, clients) in zip((900, 420, 260, 90), SENDERS.items(), strict=True):
            for client in clients if table != "walking" or age >= 3 else []:
                day, where = f"{moment:%F}", {"time": f"{moment:%FT%T}Z", "table": table, "client": client}
                for _ in range(dice.randint(2, 3) if moment.weekday() > 4 else dice.randint(4, 5)):
                    records = int(size * dice.uniform(0.8, 1.2) * (1 - age / 520))
                    lines.append(event_line(day, records=records, bytes=records * 790, **where))
                for rare in ({"outcome": "invalid", "records": 0, "refused": 12}, {"action": "download"}):
                    lines += [event_line(day, **where | rare)] * (dice.random() < 0.2)
    put_events(gateway, f"{now:%F}", "".join(lines))
    gateway.run("stats")


@pytest.fixture
def busy(new_gateway, absent_portal):
    sinks = {"landing": {"type": "local", "path": "landing"}}
    sinks["lake"] = {"type": "local", "path": "lake", "buffer": {"flush_seconds": 3600}}
    gateway = new_gateway(sinks=sinks, defaults={"sinks": ["landing"]})
    gateway.add_table(
        "meal", MEAL_SCHEMA | {"additionalProperties": False}, expect_every="24h", subject="/id"
    )
    gateway.add_table("dose_log", expect_every="24h")
    gateway.add_table("walking", expect_every="24h")
    gateway.add_table("orders", sinks=["lake"])
    gateway.admin = gateway.add_client("admin", admin=True)
    gateway.acme = gateway.add_client("acme", grants={"meal": ["write", "read"], "orders": ["write"]})
    gateway.nimbus = gateway.add_client(
        "nimbus", grants={"meal": ["write"], "dose_log": ["write"]}, expect_every="24h"
    )
    expires = f"{datetime.now(UTC) + timedelta(days=5):%FT%TZ}"
    key = {"id": "spring", "sha256": hashlib.sha256(os.urandom(32)).hexdigest(), "expires": expires}
    gateway.add_client("zenith", grants={"walking": ["write"]}, keys=[key])
    gateway.configure(publish=absent_portal | {"tables": ["meal", "orders"]})
    add_history(gateway)
    gateway.start()
    for body in [{"id": n, "kcal": 6000} for n in range(3)] + [{"item": "tea"}, '{"id": NaN}']:
        gateway.acme.post("meal", body)
    gateway.nimbus.post("meal", {"id": 9, "kcal": 7000})
    gateway.acme.post("orders", {"id": 1})
    return gateway


@pytest.fixture(scope="module")
def look_at(tmp_path_factory):
    """At two widths and in both themes: nothing is wider than the screen, and axe finds nothing serious."""
    axe = (npm_files("axe-core", tmp_path_factory.mktemp("axe")) / "axe.min.js").read_text()

    def look(page, name):
        if not page.evaluate("() => 'axe' in window"):
            page.evaluate(axe)
        settle(page)
        for width, theme in ((360, "light"), (360, "dark"), (1280, "dark"), (1280, "light")):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=theme)
            assert page.evaluate("() => document.documentElement.scrollWidth") <= width, name
            overflows = "tables => tables.some(each => each.scrollWidth > each.clientWidth)"
            assert width > 360 or not page.locator(".scroll").evaluate_all(overflows), name
            if (width, theme) in ((360, "dark"), (1280, "light")):
                found = page.evaluate("() => axe.run({resultTypes: ['violations']})")["violations"]
                serious = [each for each in found if each["impact"] in ("serious", "critical")]
                assert [(each["id"], each["nodes"][0]["failureSummary"]) for each in serious] == [], name
            if folder := os.environ.get("LANDFALL_SCREENSHOTS"):
                page.screenshot(path=f"{folder}/{name}-{width}-{theme}.png", full_page=True)

    return look


def test_an_admin_sees_traffic_late_tables_backlog_and_keys(busy, open_console):
    page = open_console(busy.admin)
    month = busy.admin.get("/api/meal/statistics").json["months"][1]
    expect(row(page, "walking")).to_contain_text("Overdue")
    expect(row(page, "dose_log")).to_contain_text("On time")
    expect(page.get_by_text("The last key of zenith expires in 5 days.")).to_be_visible()

    go(page, "meal")
    title = f"{datetime.strptime(month['month'], '%Y-%m'):%B %Y}"
    expect(page.get_by_role("img", name=f"{title}: {month['records']:,}", exact=True)).to_be_visible()
    page.get_by_label("Measure").select_option("Uploads")
    expect(page.get_by_role("img", name=f"{title}: {month['uploads']:,}", exact=True)).to_be_visible()
    expect(row(page, "nimbus")).to_be_visible()

    go(page, "Sinks")
    expect(page.locator("section", has_text="lake")).to_contain_text(
        re.compile(r"Healthy.*Backlog[1-9]\d* B of")
    )
    go(page, "Clients")
    expect(row(page, "zenith")).to_contain_text(re.compile("spring.*Expires soon.*in 5 days.*Never"))
    expect(row(page, "acme")).to_contain_text(re.compile("Active.*(just now|ago)"))


def test_a_provider_sees_only_its_own(busy, open_console, look_at):
    page = open_console(busy.acme)
    look_at(page, "Overview of a provider")
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(
        ["Overview", "Deliveries", "Rejects", "Contract", "Try a record", "Upload a file", "Clients"]
    )
    for view in ("Overview", "meal", "Clients", "Deliveries", "Contract", "Rejects"):
        go(page, view)
        assert not re.search("nimbus|zenith|walking|dose_log|Replay [0-9]", page.locator("body").inner_text())
    page.get_by_label("Table").select_option("meal")
    expect(page.get_by_role("button", name="Open")).to_have_count(5)

    seen, _ = busy.acme.get("/api/_overview").json["tables"]
    own = busy.acme.get("/api/meal/statistics").json["by_client"]
    assert [month["records"] for month in seen["months"]] == [month["records"] for month in own]


def test_a_reason_leads_to_its_bodies_and_replay_lands_them(busy, open_console, look_at):
    page = open_console(busy.admin, "rejects/meal")
    commonest = page.locator("button.cause").first
    expect(commonest).to_have_text(re.compile("/kcal.*5000.*4$"))
    commonest.click()
    expect(page.get_by_role("button", name="Open")).to_have_count(4)
    replay(page, "4 bodies")
    expect(page.get_by_role("status")).to_contain_text("nothing landed; 4 bodies still invalid")
    look_at(page, "Replay")

    busy.add_table("meal", {"type": "object"})
    page.get_by_role("button", name="Dry run").click()
    expect(page.get_by_role("status")).to_contain_text("4 records from 4 bodies would land")
    assert busy.landed("meal") == []
    replay(page, "4 bodies")
    expect(row(page, "Replayed")).to_have_count(4)
    assert sorted(record["id"] for record in busy.landed("meal")) == [0, 1, 2, 9]


def test_a_reason_counts_and_finds_bodies_beyond_the_first_page(gateway, open_console):
    gateway.acme.post("meal", {"id": 1, "kcal": -1})
    for _ in range(30):
        gateway.acme.post("meal", {"id": "x"})
    page = open_console(gateway.acme, "rejects/meal")
    bodies, causes = page.get_by_role("button", name="Open"), page.locator("button.cause")
    for total in (31, 30):
        expect(bodies).to_have_count(25)
        page.get_by_role("link", name="Older").click()
        expect(bodies).to_have_count(total - 25)
        expect(causes.locator("strong")).to_have_text(["30", "1"])
        causes.nth(31 - total).click()
    expect(bodies).to_have_count(1)
    expect(row(page, "/kcal")).to_be_visible()


def test_markup_in_a_rejected_record_stays_text(gateway, open_console):
    gateway.add_table("meal", {"additionalProperties": {"type": "integer"}})
    body = f'{{"{MARKUP}": "</pre>{MARKUP}"}}'
    assert gateway.acme.post("meal", body, {"Content-Type": f"text/{MARKUP}"}).status == 422
    page = open_console(gateway.admin, "rejects/meal")
    expect(page.locator("button.cause")).to_contain_text("<img src=x onerror=alert(1)>")
    page.get_by_role("button", name="Open").click()
    expect(page.get_by_role("region", name="Body").locator("mark")).to_have_text(f'"</pre>{MARKUP}"')
    expect(page.get_by_role("dialog").get_by_role("cell", name="<img src=x")).to_be_visible()
    expect(page.locator("main img, main script")).to_have_count(0)

    page.goto(f"{gateway.url}/console#/table/<img src=x>")
    expect(page.get_by_role("heading", level=1, name="<img src=x>")).to_be_visible()
    policy = gateway.request("GET", "/console").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy


def test_an_address_that_was_cut_short_still_opens_the_console(gateway, open_console):
    page = open_console(gateway.acme, "table/meal%2")
    expect(page.get_by_text("You have no table of that name.")).to_be_visible()


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"Tab never reaches {target}")


def test_a_record_is_tried_and_a_reject_opened_from_the_keyboard_alone(gateway, open_console):
    gateway.acme.post("meal", "{broken")
    page = open_console(gateway.acme)
    tab_to(page, page.get_by_role("link", name="Try a record"))
    page.keyboard.press("Enter")
    tab_to(page, page.get_by_role("textbox", name="Records"))
    for text, verdict in [
        ('{"id": 1, "kcal": -1}', "/kcal"),
        ('{"id": 1, "id": 2}', "400"),
        ('{"id": 1}', "Valid"),
    ]:
        page.keyboard.press("Control+A")
        page.keyboard.insert_text(text)
        page.keyboard.press("Control+Enter")
        expect(page.get_by_role("status")).to_contain_text(verdict)
    tab_to(page, page.get_by_role("button", name="example"))
    page.keyboard.press("Space")
    expect(page.get_by_role("textbox", name="Records")).to_have_value(re.compile("porridge"))
    assert gateway.landed("meal") == gateway.rejects("bad_records", "meal") == []

    tab_to(page, page.get_by_role("link", name="Rejects"))
    page.keyboard.press("Enter")
    tab_to(page, page.get_by_role("button", name="Open"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog").locator("mark")).to_have_text("broken")
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Open")).to_be_focused()


def test_signing_in_takes_a_pasted_key_or_a_token_and_explains_a_bad_one(gateway, open_console):
    trust = {
        "issuer": "idp",
        "audience": "landfall",
        "subject": "sso",
        "algorithms": ["HS256"],
        "secret": "s" * 32,
    }
    gateway.add_client("sso", jwt=[trust])
    token = jwt.encode({"iss": "idp", "aud": "landfall", "sub": "sso", "exp": 4 * 10**9}, trust["secret"])
    page = open_console(Client(gateway, "sso", f"Bearer {token}"))
    expect(page.get_by_text("You have no tables yet.")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    assert page.evaluate("() => sessionStorage.length") == 0

    def sign_in(text):
        page.get_by_label("API key or token").fill(text)
        page.keyboard.press("Enter")

    sign_in("“quoted”")
    expect(page.get_by_role("alert")).to_contain_text("stray character")
    sign_in("wrong")
    refusal = gateway.request("GET", "/api", headers={"X-API-Key": "wrong"}).json["detail"]
    expect(page.get_by_role("alert")).to_contain_text(refusal)
    sign_in(f" {gateway.acme.key} ")
    expect(row(page, "meal")).to_be_visible()

    gateway.write("policies/acme.json", {})
    page.locator("#refresh").dispatch_event("click")  # the page's own refresh may have hidden it already
    expect(page.get_by_role("alert")).to_contain_text(refusal)


def test_a_failing_sink_is_shown_with_its_cause(new_gateway, open_console):
    sinks = {
        "landing": {"type": "local", "path": "landing"},
        "lake": {"type": "local", "path": "blocked/lake"},
    }
    gateway = new_gateway(sinks=sinks, defaults={"sinks": ["landing"]})
    gateway.write("blocked", "a file where the folder should be")
    admin = gateway.add_client("admin", admin=True)
    gateway.start()
    page = open_console(admin)
    expect(page.get_by_text("The sink lake is failing.")).to_be_visible()
    go(page, "Sinks")
    expect(page.locator("section", has_text="Failing")).to_contain_text("blocked is not a folder")


def test_a_pull_shows_its_buckets_and_counts_as_traffic_of_today(
    new_gateway, open_console, look_at, tmp_path
):
    database = SQLite(tmp_path / "orders.db").with_hourly_orders(days=2)
    gateway = add_job(new_gateway(), database.source, time_format="epoch_seconds")
    admin = gateway.add_client("admin", admin=True)
    pull(gateway, days=2)
    database.run("DROP TABLE orders")
    failed_pull(gateway, days=3)
    gateway.start()

    page = open_console(admin, "table/orders")
    expect(row(page, "pull.orders")).to_contain_text(re.compile(r"(just now|(seconds|minutes) ago)482"))
    go(page, "Pulls")
    expect(page.locator("section")).to_contain_text(re.compile("Failing.*2 done, 1 failed.*48 landed"))
    expect(row(page, "2026-01-03 00:00").first).to_contain_text("no such table")
    look_at(page, "Pulls")


def test_failed_buckets_are_shown_newest_first_with_a_way_to_all(new_gateway, open_console, tmp_path):
    database = SQLite(tmp_path / "orders.db")
    database.run("CREATE TABLE other (at)")
    gateway = add_job(new_gateway(), database.source, time_format="epoch_seconds", bucket="1h")
    admin = gateway.add_client("admin", admin=True)
    failed_pull(gateway, days=6)
    gateway.start()
    page = open_console(admin, "pulls")
    failures = row(page, "no such table")
    expect(failures).to_have_count(25)
    expect(failures.first).to_contain_text("2026-01-06 23:00")
    page.get_by_role("link", name="Show all 145").click()  # and one gap, from then until now
    expect(failures).to_have_count(144)


def test_refused_records_are_counted_and_a_deleted_table_still_counts(gateway, open_console):
    gateway.add_table("snack", on_invalid="split")
    assert gateway.admin.post("snack", [{"id": 1}, {"id": "x"}, {}]).status == 207
    assert gateway.admin.post("meal", [{"id": 1}, {"id": 2}]).status == 200
    page = open_console(gateway.admin)
    figures = page.locator(".tile")
    expected = [
        re.compile(rf"^{text}0( B)? in ")
        for text in (
            "Records3",
            "Uploads2",
            r"Bytes\d+ B",
            "Refused bodies0",
            "Refused records2",
            "Downloads0",
        )
    ]
    expect(figures).to_have_text(expected)

    (gateway.folder / "schemas/snack.json").unlink()
    gateway.configure(tables={})
    press(page, "Refresh")
    expect(row(page, "snack")).to_contain_text("Deleted")
    expect(figures).to_have_text(expected)
    assert [table["name"] for table in gateway.acme.get("/api/_overview").json["tables"]] == ["meal"]


def test_the_overview_names_a_late_client_and_a_gap_between_keys(new_gateway, open_console):
    def key(name, **days):
        times = {field: f"{now + timedelta(days=count):%FT%TZ}" for field, count in days.items()}
        return {"id": name, "sha256": hashlib.sha256(os.urandom(32)).hexdigest()} | times

    gateway, now = new_gateway(), datetime.now(UTC)
    gateway.add_table("meal", expect_every="24h")
    admin = gateway.add_client("admin", admin=True)
    gateway.add_client(
        "acme", expect_every={"meal": "24h"}, keys=[key("old", expires=30), key("new", not_before=33)]
    )
    gateway.add_client("nimbus", expect_every="24h", keys=[key("old", expires=3), key("new", not_before=3)])
    for client, age in (("acme", timedelta(days=3)), ("nimbus", timedelta(hours=1))):
        day = f"{now - age:%F}"
        put_events(gateway, day, event_line(day, client=client, time=f"{now - age:%FT%TZ}"))
    gateway.start()
    page = open_console(admin)
    expect(page.locator("main .notice")).to_have_text(
        [
            "acme is late: a delivery to meal is expected every day. The last came 3 days ago.",
            "acme will have no key for 3 days: old expires in 30 days, and new starts in 33 days.",
        ]
    )
    expect(row(page, "meal")).to_contain_text("On time")


def test_the_replicas_show_with_their_state_and_differences(new_fleet, open_console, look_at):
    fleet = new_fleet(size=2)
    fleet.add_table("meal")
    fleet.start()
    fleet[1].add_table("snack")
    admin = fleet[0].add_client("admin", admin=True)
    wait_for(
        lambda: len({each["digests"]["schemas"] for each in admin.get("/api/_fleet").json["replicas"]}) == 2
    )
    refused = admin.post("meal", {"id": "x"}).json["id"]
    page = open_console(admin, f"deliveries/meal?id={refused}")
    expect(page.locator("section")).to_contain_text(re.compile("Refused.*meal"))
    go(page, "Deliveries")
    expect(row(page, refused)).to_be_visible()
    go(page, "Replicas")
    expect(page.get_by_text("do not all have the same schemas")).to_be_visible()
    for each in admin.get("/api/_fleet").json["replicas"]:  # which have one name, that of this host
        expect(row(page, each["id"])).to_be_visible()
    look_at(page, "Replicas")
    fleet[1].stop()
    go(page, "Replicas")
    expect(row(page, "Stopped")).to_have_count(1)


def test_an_erasure_is_counted_then_confirmed_and_entered_in_the_audit_trail(gateway, open_console):
    gateway.add_table("meal", subject="/item")
    gateway.acme.post("meal", [{"id": n, "item": name} for n, name in enumerate(["ann", "bob", "ann"])])
    page = open_console(gateway.admin, "erasure")
    erase = page.get_by_role("button", name=re.compile("^Erase"))
    for name, found in (("bob", "Found 1 record of 1 person"), (" ann \n\n", "Found 2 records of 1 person")):
        page.get_by_label("Values").fill(name)
        expect(erase).to_have_count(0)
        press(page, "Count")
        expect(page.get_by_role("status")).to_contain_text(found)
    erase.click()
    assert len(gateway.landed("meal")) == 3
    press(page.get_by_role("dialog", name="Erase 2 records of 1 person?"), "Erase for good")
    expect(page.get_by_role("status")).to_contain_text("Erased 2 records of 1 person")
    assert gateway.landed("meal") == [{"id": 1, "item": "bob"}]
    assert "ann" not in page.url

    go(page, "Audit trail")
    page.get_by_label("Action").select_option("erasure")
    page.get_by_label("Actor").fill("admin")
    press(page, "Search")
    expect(page).to_have_url(re.compile(r"audit\?actor=admin&action=erasure$"))
    expect(row(page, "erasure.run").last).to_contain_text(re.compile("admin.*subjects: 1.*Started"))
    expect(page.get_by_role("row").filter(has_not_text="erasure.")).to_have_count(1)  # the heading


def test_every_view_fits_both_widths_and_passes_axe_in_both_themes(busy, open_console, look_at):
    busy.admin.request("PUT", "/api/_datasets/meal", {"title": "Meals", "columns": ["id", "kcal"]})
    busy.acme.post(
        "meal", json.dumps([{"id": 5, "item": "tea"}, {"id": 6, "kcal": -2, "eaten_at": "noon"}], indent=2)
    )
    page = open_console(busy.admin)

    def look(name):
        look_at(page, name)

    def visit(view, name):
        page.evaluate("view => location.hash = view", f"#/{view}")
        expect(page.get_by_role("heading", level=1)).to_have_text(name)
        look(name)

    look("Overview")
    visit("table/meal", "meal")
    visit("deliveries/meal", "Deliveries")
    page.get_by_role("cell").get_by_role("link").first.click()
    expect(page.get_by_role("link", name="See what was refused")).to_be_visible()
    look("Delivery")
    visit("rejects/meal", "Rejects")
    press(page, "Replay 7 bodies…")
    look("Question")
    press(page, "Cancel")
    page.get_by_role("button", name="Open").first.click()
    expect(page.locator("mark")).to_have_count(2)
    look("Reject")
    visit("contract/meal", "Contract")
    go(page, "Try a record")
    page.get_by_label("Records").fill('{"id": 1, "kcal": -1}\n{"id": "two"}')
    press(page, "Check")
    expect(row(page, "/kcal")).to_be_visible()
    look("Try a record")
    go(page, "Upload a file")
    sheet = b"id,item,kcal\n1,porridge,310\n2,tea,2\n"
    page.locator("[type=file]").set_input_files({"name": "meals.csv", "mimeType": "", "buffer": sheet})
    expect(page.get_by_role("region", name="Preview")).to_be_visible()
    look("Upload a file")
    for view, name in (
        ("sinks", "Sinks"),
        ("clients", "Clients"),
        ("audit", "Audit trail"),
    ):
        visit(view, name)
    visit("datasets?edit=meal&log=meal", "Publishing")
    go(page, "Erasure")
    page.get_by_label("Values").fill("6")
    press(page, "Count")
    expect(page.get_by_role("status")).to_contain_text("Found")
    look("Erasure")
    press(page, "Sign out")
    look("Sign in")
