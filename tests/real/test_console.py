"""The console, in Chromium. With LANDFALL_SCREENSHOTS set to a folder, the tour saves each view there."""

# ruff: noqa: F811

import hashlib
import os
import random
import re
from datetime import UTC, datetime, timedelta

import jwt
import pytest
from playwright.sync_api import expect

from support.browser import chromium, open_console  # noqa: F401
from support.gateway import MEAL_SCHEMA, Client
from support.pulls import SQLite, add_job, failed_pull, pull
from support.usage import event_line, put_events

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
                for rare in ({"outcome": "invalid", "records": 0}, {"action": "download"}):
                    lines += [event_line(day, **where | rare)] * (dice.random() < 0.2)
    put_events(gateway, f"{now:%F}", "".join(lines))
    gateway.run("stats")


@pytest.fixture
def busy(new_gateway):
    sinks = {"landing": {"type": "local", "path": "landing"}}
    sinks["lake"] = {"type": "local", "path": "lake", "buffer": {"flush_seconds": 3600}}
    gateway = new_gateway(sinks=sinks, defaults={"sinks": ["landing"]})
    gateway.add_table("meal", MEAL_SCHEMA | {"additionalProperties": False}, expect_every="24h")
    gateway.add_table("dose_log", expect_every="24h")
    gateway.add_table("walking", expect_every="24h")
    gateway.add_table("orders", sinks=["lake"])
    gateway.admin = gateway.add_client("admin", admin=True)
    gateway.acme = gateway.add_client("acme", grants={"meal": ["write", "read"], "orders": ["write"]})
    gateway.nimbus = gateway.add_client("nimbus", grants={"meal": ["write"], "dose_log": ["write"]})
    expires = f"{datetime.now(UTC) + timedelta(days=5):%FT%TZ}"
    key = {"id": "spring", "sha256": hashlib.sha256(os.urandom(32)).hexdigest(), "expires": expires}
    gateway.add_client("zenith", grants={"walking": ["write"]}, keys=[key])
    add_history(gateway)
    gateway.start()
    for body in [{"id": n, "kcal": 6000} for n in range(3)] + [{"item": "tea"}, '{"id": NaN}']:
        gateway.acme.post("meal", body)
    gateway.nimbus.post("meal", {"id": 9, "kcal": 7000})
    gateway.acme.post("orders", {"id": 1})
    return gateway


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def go(page, view):
    page.get_by_role("link", name=view, exact=True).last.click()
    expect(page.get_by_role("heading", level=1, name=view)).to_be_visible()
    expect(page.locator("[aria-busy]")).to_have_count(0)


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


def test_a_provider_sees_only_its_own(busy, open_console):
    page = open_console(busy.acme)
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(
        ["Overview", "Rejects", "Try a record", "Clients"]
    )
    for view in ("Overview", "meal", "Clients", "Rejects"):
        go(page, view)
        assert not re.search("nimbus|zenith|walking|dose_log|Replay", page.locator("body").inner_text())
    page.get_by_label("Table").select_option("meal")
    expect(page.get_by_role("button", name="Open")).to_have_count(5)

    seen, _ = busy.acme.get("/api/_overview").json["tables"]
    own = busy.acme.get("/api/meal/statistics").json["by_client"]
    assert [month["records"] for month in seen["months"]] == [month["records"] for month in own]


def test_a_reason_leads_to_its_bodies_and_replay_lands_them(busy, open_console):
    page = open_console(busy.admin, "rejects/meal")
    commonest = page.locator("button.cause").first
    expect(commonest).to_have_text(re.compile("/kcal.*5000.*4$"))
    commonest.click()
    expect(page.get_by_role("button", name="Open")).to_have_count(4)
    page.get_by_role("button", name="Replay these 4").click()
    expect(page.get_by_role("status")).to_contain_text("4 still invalid")

    busy.add_table("meal", {"type": "object"})
    page.get_by_role("button", name="Dry run").click()
    expect(page.get_by_role("status")).to_contain_text("4 would land")
    assert busy.landed("meal") == []
    page.get_by_role("button", name="Replay these 4").click()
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
        page.get_by_role("button", name="Load more").click()
        expect(bodies).to_have_count(total)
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
    expect(page.get_by_role("region", name="Body")).to_have_text(body)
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
    for _ in range(30):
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
    expect(page.get_by_role("dialog")).to_contain_text("{broken")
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
    page.get_by_role("button", name="Refresh").click()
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


def test_a_pull_shows_its_buckets_and_counts_as_traffic_of_today(new_gateway, open_console, tmp_path):
    database = SQLite(tmp_path / "orders.db").with_hourly_orders(days=2)
    gateway = add_job(new_gateway(), database.source, time_format="epoch_seconds")
    admin = gateway.add_client("admin", admin=True)
    pull(gateway, days=2)
    database.run("DROP TABLE orders")
    failed_pull(gateway, days=3)
    gateway.start()

    page = open_console(admin, "table/orders")
    expect(row(page, "pull.orders")).to_contain_text(re.compile(r"(just now|seconds ago)482"))
    go(page, "Pulls")
    expect(page.locator("section")).to_contain_text(re.compile("Failing.*2 done, 1 failed.*48 landed"))
    expect(row(page, "2026-01-03T00").first).to_contain_text("no such table")


def test_no_view_is_wider_than_a_narrow_or_a_wide_screen(busy, open_console):
    page = open_console(busy.admin)
    views = page.get_by_role("navigation").get_by_role("link").all_inner_texts()
    for view in [views[0], "meal", *views[1:]]:
        go(page, view)
        if view == "Rejects":
            page.get_by_label("Table").select_option("meal")
            expect(page.get_by_role("button", name="Open")).to_have_count(6)
        for width in (360, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("() => document.documentElement.scrollWidth") <= width, view
            overflows = "tables => tables.some(each => each.scrollWidth > each.clientWidth)"
            assert width > 360 or not page.locator(".scroll").evaluate_all(overflows), view
            if folder := os.environ.get("LANDFALL_SCREENSHOTS"):
                page.screenshot(path=f"{folder}/{view}-{width}.png", full_page=True)
