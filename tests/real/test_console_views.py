"""The console stays true, and keeps what was typed, behind a proxy that is slow or fails."""

import gzip
import json
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from support.browser import Proxy, go, press, replay, row, settle
from support.gateway import MEAL_SCHEMA, environment, wait_for

pytest_plugins = ["support.browser", "support.stores"]

LONG = "123456789012345678901234567890"
ANYTHING = {"type": "object"}


def status(page):
    return page.get_by_role("status")


def refuse(client, count, **record):
    for number in range(count):
        assert client.post("meal", {"id": number} | record).status == 422


def test_one_reason_is_replayed_whole_with_progress_and_fresh_counts(gateway, proxy, open_console):
    refuse(gateway.acme, 250, kcal=6000)
    refuse(gateway.acme, 2, item=7)
    gateway.add_table("meal", ANYTHING)
    page = open_console(gateway.admin, "rejects/meal", proxy)
    counts = page.locator("button.cause strong")
    expect(counts).to_have_text(["250", "2"])
    counts.first.click()
    with proxy.holding("replay", after=2):
        replay(page, "250 bodies")
        expect(status(page)).to_contain_text("Replaying: 50 of 250 bodies")
    expect(status(page)).to_contain_text("250 records from 250 bodies landed.")
    expect(counts).to_have_text(["2"])
    expect(page.get_by_text("250 bodies, 0 not replayed")).to_be_visible()
    assert sorted(record["id"] for record in gateway.landed("meal")) == list(range(250))


def test_a_replay_names_what_it_touches_asks_and_is_not_offered_while_loading(gateway, proxy, open_console):
    refuse(gateway.acme, 2, kcal=6000)
    refuse(gateway.admin, 1, item=7)
    page = open_console(gateway.admin, "rejects/meal", proxy)
    press(page, "Replay 3 bodies…")
    question = page.get_by_role("dialog", name="Replay 3 bodies of meal?")
    expect(question).to_contain_text(re.compile("Every reason.*Every client.*sent this data again"))
    page.keyboard.press("Enter")  # the focus is on Cancel
    with proxy.holding("cause="):
        page.locator("button.cause", has_text="/kcal").click()
        expect(page.get_by_role("button", name=re.compile("Replay|Dry run"))).to_have_count(0)
    press(page, "Replay 2 bodies…")
    expect(page.get_by_role("dialog")).to_contain_text("/kcal")
    assert not [call for call in proxy.calls if "replay" in call]

    refuse(gateway.acme, 1, kcal=7000)  # too late to have been counted
    gateway.add_table("meal", ANYTHING)
    press(page.get_by_role("dialog"), "Replay 2 bodies")
    expect(status(page)).to_contain_text("2 records from 2 bodies landed.")
    assert gateway.landed("meal") == [{"id": 0, "kcal": 6000}, {"id": 1, "kcal": 6000}]


def test_a_replay_says_what_was_refused_again_and_why_it_failed(gateway, proxy, open_console):
    gateway.add_table("meal", on_invalid="split")
    assert (
        gateway.acme.post("meal", [{"id": 1}, {"id": 2, "kcal": 6000}, {"id": "x"}, {"id": "y"}]).status
        == 207
    )
    gateway.add_table("meal", {"properties": {"id": {"type": "integer"}}})
    page = open_console(gateway.admin, "rejects/meal", proxy)
    with proxy.failing("replay"):
        replay(page, "1 body")
        expect(status(page)).to_contain_text("The gateway answered 502.")

    shutil.rmtree(gateway.folder / "landing/incoming/meal")
    gateway.write("landing/incoming/meal", "a file where the folder should be")
    replay(page, "1 body")
    expect(status(page).locator(".bad")).to_contain_text("1 body failed")
    expect(row(status(page), "Failed")).to_contain_text("sink landing")

    (gateway.folder / "landing/incoming/meal").unlink()
    page.evaluate("() => location.hash += '?state=waiting'")
    page.get_by_role("button", name="Open").last.click()
    press(page, "Replay")
    press(page, "Replay 1 body")
    expect(status(page).locator(".warn")).to_contain_text(
        "1 record from 1 body landed; 2 records refused again"
    )
    expect(page.get_by_role("dialog").locator("header")).to_contain_text("Replayed")
    expect(row(status(page), "refused again")).to_contain_text(re.compile("/id.*integer"))
    assert gateway.landed("meal") == [{"id": 2, "kcal": 6000}]


def test_a_reason_is_replayed_from_and_to_minio(new_gateway, new_store, open_console):
    store = new_store("s3")
    gateway = new_gateway(sinks={"lake": store.settings}, quarantine="lake", defaults={"sinks": ["lake"]})
    gateway.add_table("meal")
    admin = gateway.add_client("admin", admin=True)
    gateway.start()
    refuse(admin, 30, kcal=6000)
    refuse(admin, 1, item=7)
    gateway.add_table("meal", ANYTHING)
    page = open_console(admin, "rejects/meal")
    page.locator("button.cause", has_text="/kcal").click()
    replay(page, "30 bodies")
    expect(status(page)).to_contain_text("30 records from 30 bodies landed.")
    assert sorted(record["id"] for record in store.landed("meal")) == list(range(30))


def test_a_view_refreshes_whatever_has_the_focus_and_shows_a_failed_refresh(new_gateway, open_console):
    sinks = {"landing": {"type": "local", "path": "landing"}, "lake": {"type": "local", "path": "disk/lake"}}
    gateway = new_gateway(sinks=sinks, defaults={"sinks": ["landing"]})
    gateway.add_table("meal")
    admin = gateway.add_client("admin", admin=True)
    gateway.start()

    def time_passes_until(text):
        """The gateway remembers a probe for a moment, so one refresh may not be enough."""
        wait_for(
            lambda: page.clock.fast_forward(31_000) or settle(page) or page.get_by_text(text).count(), text
        )

    with Proxy(gateway) as proxy:
        page = open_console(admin, "sinks", proxy, clock=True)
        go(page, "Sinks")
        page.get_by_role("link", name="Sinks").focus()
        expect(page.get_by_text("Healthy")).to_have_count(2)
        shutil.rmtree(gateway.folder / "disk", ignore_errors=True)
        gateway.write("disk", "a file where the folder should be")
        time_passes_until("Failing")

        go(page, "Overview")
        page.get_by_label("Measure").select_option("Uploads")
        page.get_by_label("Measure").focus()
        with proxy.failing("_overview"):
            time_passes_until("Could not refresh. The gateway answered 502.")
            expect(page.locator("#updated")).to_contain_text(
                re.compile(r"Updated \d+ \w+ ago, counted \d+ \w+ ago")
            )
            admin.post("meal", {"id": 1})
        time_passes_until("No schedule")
        expect(page.get_by_role("alert").filter(visible=True)).to_have_count(0)
        expect(page.get_by_label("Measure")).to_be_focused()
        expect(page.get_by_label("Measure")).to_have_value("uploads")


def test_each_view_shows_that_it_is_slow_or_has_failed_and_recovers(gateway, proxy, open_console):
    page = open_console(gateway.admin, "", proxy)
    failure = page.locator("#failure")
    for view in (
        "Deliveries",
        "Rejects",
        "Contract",
        "Sinks",
        "Pulls",
        "Publishing",
        "Audit trail",
        "Erasure",
    ):
        with proxy.holding("/api/"):
            page.get_by_role("navigation").get_by_role("link", name=view).click()
            expect(page.get_by_role("heading", level=1)).to_have_text(view)
            expect(page.locator("#view")).to_have_attribute("aria-busy", "true")
        settle(page)
        with proxy.failing("/api/"):
            press(page, "Refresh")
            expect(failure).to_contain_text("Could not refresh. The gateway answered 502.")
        expect(failure).to_be_empty()


def test_a_verdict_goes_with_its_input_and_typed_text_stays(gateway, proxy, open_console):
    gateway.add_table("snack")
    page = open_console(gateway.admin, "try/meal", proxy)
    box = page.get_by_label("Records")
    for change in (lambda: box.press("x"), lambda: page.get_by_label("Table").select_option("snack")):
        box.fill('{"id": 1}')
        press(page, "Check")
        expect(status(page)).to_contain_text("Valid")
        change()
        expect(status(page)).to_be_empty()

    with proxy.failing("dry_run"):
        press(page, "Check")
        expect(status(page)).to_have_text("The gateway answered 502.")
    with page.expect_response(re.compile("dry_run")), proxy.holding("dry_run"):
        press(page, "Check")
        box.fill('{"id": "half typed')
    press(page, "Refresh")
    settle(page)
    go(page, "Overview")
    go(page, "Try a record")
    expect(status(page)).to_be_empty()
    expect(box).to_have_value('{"id": "half typed')
    expect(page.get_by_label("Table")).to_have_value("snack")


def test_trying_keeps_digits_splits_json_lines_and_lists_every_error(gateway, open_console):
    gateway.write(
        "schemas/meal.json",
        f'{{"properties": {{"id": {{"const": {LONG}}}}}, "examples": [{{"id": {LONG}}}]}}',
    )
    gateway.add_table("snack", on_invalid="split")
    page = open_console(gateway.admin, "try/meal")
    box = page.get_by_label("Records")
    press(page, "Use the schema's example")
    expect(box).to_have_value(f'{{\n  "id": {LONG}\n}}')
    press(page, "Check")
    expect(page.get_by_role("region", name="Preview").get_by_role("cell")).to_have_text(LONG)

    page.get_by_label("Table").select_option("snack")
    box.fill('{"id": 1\n{"id": 2}\n{"id": 3}')
    press(page, "Check")
    expect(status(page)).to_contain_text("(207): 2 records would land, and 1 would be refused")

    box.fill(json.dumps([{"id": "x"}] * 150))
    press(page, "Check")
    press(page, "List more")
    expect(row(page, "/id")).to_have_count(150)
    expect(page.get_by_role("button", name="List more")).to_have_count(0)


def choose_file(page, name, content):
    page.locator("[type=file]").set_input_files({"name": name, "mimeType": "", "buffer": content})


def test_text_keeps_its_letters_where_files_have_another_charset(gateway, open_console):
    schema = MEAL_SCHEMA | {"examples": [{"id": 1, "item": "crêpe"}]}
    gateway.add_table("meal", schema, csv={"charset": "windows-1252"})
    gateway.acme.post("meal", "id\ncrêpe\n".encode("cp1252"), {"Content-Type": "text/csv"})
    page = open_console(gateway.acme, "try/meal")
    for text in (
        "id,item\n1,crêpe",
        '<?xml version="1.0" encoding="ISO-8859-1"?><m><id>1</id><item>crêpe</item></m>',
    ):
        page.get_by_label("Records").fill(text)
        press(page, "Check")
        expect(page.get_by_role("region", name="Preview").get_by_role("cell")).to_have_text(["1", '"crêpe"'])
    go(page, "Contract")
    page.get_by_label("Format").select_option("CSV")
    expect(page.get_by_role("region", name="Command")).to_contain_text("text/csv; charset=utf-8")
    go(page, "Rejects")
    press(page, "Open")
    expect(page.locator("mark")).to_have_text("crêpe")


def test_records_of_a_blocked_person_are_counted_wherever_they_are_dropped(gateway, open_console):
    gateway.add_table("meal", subject="/item")
    gateway.run("erase", "ann", "--block", "--yes")
    page = open_console(gateway.admin, "try/meal")
    dropped = "1 record would be dropped, as the gateway blocks the person concerned."
    for text, verdict in (
        ('{"id": 1, "item": "ann"}', f"Nothing would land. {dropped}"),
        ('[{"id": 1, "item": "ann"}, {"id": 2}]', f"Valid: 1 record would land. {dropped}"),
        ("[]", "Nothing would land: it holds no records."),
    ):
        page.get_by_label("Records").fill(text)
        press(page, "Check")
        expect(status(page).locator(".warn")).to_have_text(verdict)

    go(page, "Upload a file")
    choose_file(page, "meals.csv", b"id,item\n1,ann\n2,bob\n3,ann\n")
    expect(page.get_by_text("2 records would be dropped")).to_be_visible()
    press(page, "Send 1 record to meal")
    expect(page.get_by_text("Sent: 1 record landed. 2 records were dropped")).to_be_visible()
    assert gateway.landed("meal") == [{"id": 2, "item": "bob"}]


def test_a_replay_counts_the_records_of_a_blocked_person(gateway, open_console):
    gateway.add_table("meal", subject="/item")
    gateway.acme.post("meal", [{"id": 1, "item": "tea", "guest": "ann"}, {"id": "x"}])
    gateway.run("erase", "ann", "--block", "--yes")
    gateway.add_table("meal", ANYTHING, subject="/guest")
    page = open_console(gateway.admin, "rejects/meal")
    replay(page, "1 body")
    expect(status(page)).to_contain_text("1 record from 1 body landed; 1 record of blocked or erased people")


def test_the_fault_is_marked_in_a_reject_that_has_lost_a_persons_records(gateway, open_console):
    def send(table, person):
        records = [{"id": "x", "item": person}, {"id": 2}, {"id": 3, "kcal": -1}]
        return table, gateway.admin.post(table, json.dumps(records, indent=1)).json["id"]

    gateway.add_table("meal", subject="/item")
    gateway.add_table("snack", subject="/item", on_invalid="split")
    sent = [send("meal", "ann"), send("snack", "ann")]
    gateway.run("erase", "ann", "--block", "--yes")
    sent.append(send("meal", "ann"))
    page = open_console(gateway.admin)
    for table, id_ in sent:
        page.goto(f"{gateway.url}/console#/rejects/{table}?open={id_}")
        expect(page.get_by_role("dialog")).to_contain_text(id_)
        expect(page.locator("mark")).to_have_text(["-1"])
        expect(page.get_by_text("The rest of the delivery landed")).to_have_count(int(table == "snack"))


def test_a_reason_costs_one_call_and_a_body_one_more(gateway, proxy, open_console):
    refuse(gateway.acme, 30, kcal=6000)
    limited = gateway.add_client(
        "acme", grants={"meal": ["write"]}, rate={"per_second": 10}, created="2020-01-01"
    )
    page = open_console(limited, "rejects/meal", proxy)
    repeats = set(proxy.calls)  # which a refresh may make again at any moment
    page.locator("button.cause").click()
    expect(page.get_by_role("heading", name="for this reason")).to_be_visible()
    page.get_by_role("button", name="Open").first.click()
    expect(page.locator("mark")).to_have_text("6000")
    assert len(set(proxy.calls) - repeats) == 2
    assert limited.post("meal", {"id": 1}).status == 200


def test_a_reload_while_the_gateway_is_away_stays_signed_in_and_retries(gateway, proxy, open_console):
    page = open_console(gateway.acme, "", proxy)
    with proxy.replacing("/api/", lambda _: None):
        page.goto(f"{proxy.home}console/")
        expect(page.get_by_role("alert")).to_contain_text("The gateway did not answer. Trying again")
        expect(page.get_by_label("API key or token")).to_be_hidden()
    expect(row(page, "meal")).to_be_visible()


@pytest.fixture
def publisher(new_gateway, absent_portal):
    """An admin whose portal is away, with the dataset `meal`."""
    gateway = new_gateway(publish=absent_portal | {"tables": ["meal", "snack"]})
    gateway.add_table("meal")
    gateway.add_table("snack")
    admin = gateway.add_client("admin", admin=True)
    gateway.start()
    assert admin.request("PUT", "/api/_datasets/meal", {"title": "Meals"}).status == 200
    return admin


def test_dataset_forms_load_afresh_keep_their_text_and_speak_by_their_labels(publisher, open_console):
    page = open_console(publisher, "datasets", viewport={"width": 360, "height": 500})
    new, edit = (page.locator("section", has_text=title) for title in ("Register a dataset", "Edit meal"))
    new.get_by_label("Description").fill("Half a sentence")
    meanwhile = {"title": "Lunches", "accesslevel": "non-public", "columns": ["id", "kcal"]}
    publisher.request("PUT", "/api/_datasets/meal", meanwhile)
    press(page, "Edit")
    expect(edit.get_by_label("Title")).to_have_value("Lunches")
    expect(edit.get_by_role("heading")).to_be_in_viewport()
    expect(row(page, "Lunches")).to_contain_text("Non-publicid, kcal")

    edit.get_by_label("Organisation").fill("City Hall")
    press(page, "Run now")
    press(page, "Save")
    expect(edit.get_by_role("alert")).to_contain_text("Organisation: must be the organisation's name")
    expect(edit.get_by_label("Organisation")).to_have_attribute("aria-invalid", "true")
    expect(edit.get_by_label("Organisation")).to_have_value("City Hall")

    edit.get_by_label("Organisation").fill("city")
    publisher.request("PUT", "/api/_datasets/meal", {"title": "Suppers"})
    press(page, "Save")
    expect(edit.get_by_role("alert")).to_contain_text("has been changed since")
    expect(edit.get_by_label("Title")).to_have_value("Suppers")
    press(page, "Save")
    expect(edit).to_have_count(0)
    expect(new.get_by_label("Description")).to_have_value("Half a sentence")
    (saved,) = publisher.get("/api/_datasets").json["datasets"]
    assert (saved["title"], saved["owner_org"]) == ("Suppers", "city")


def test_a_delivery_is_found_by_id_or_by_filters_that_a_link_carries(gateway, open_console):
    gateway.add_table("snack")
    early = gateway.acme.post("meal", {"id": "early"}).json["id"]
    gateway.acme.post("meal", {"id": 1})
    gateway.admin.post("meal", {"id": "x"})
    elsewhere = gateway.admin.post("snack", {"id": 1}).json["id"]
    page = open_console(gateway.admin, "deliveries/meal")
    expect(page.locator("tbody .badge")).to_have_text(["Refused", "Landed", "Refused"])
    page.get_by_label("Client").select_option("acme")
    page.get_by_label("State").select_option("refused")
    page.get_by_label("From (UTC)").fill("2020-01-01T08:30")
    press(page, "Search")
    expect(page).to_have_url(
        re.compile(r"deliveries/meal\?client=acme&state=refused&since=2020-01-01T08:30:00Z$")
    )

    page.reload()
    expect(page.get_by_label("From (UTC)")).to_have_value(re.compile("2020-01-01T08:30"))
    expect(page.locator("tbody a")).to_have_text([early])
    page.locator("tbody a").click()
    page.get_by_role("link", name="See what was refused").click()
    expect(page.locator("mark")).to_have_text('"early"')
    press(page, "Close")

    go(page, "Deliveries")
    page.get_by_label("Id").fill("..")
    press(page, "Search")
    expect(page.get_by_text("That is not an id")).to_be_visible()
    page.get_by_label("Id").fill(f' "id": "{elsewhere.upper()}", ')
    press(page, "Search")
    expect(page.locator("section")).to_contain_text(re.compile(f"Landed.*snack.*incoming/snack/{elsewhere}"))


LARGE = [{"id": n, "item": "tea", "kcal": -7.50 if n == 4000 else 1} for n in range(5000)]
BODIES = [
    ("application/json", json.dumps(LARGE, indent=1).encode(), "-7.5", 20005),
    ("application/json", json.dumps(LARGE).encode(), "-7.5", 1),
    ("application/json; charset=windows-1252", '{"id":\n"crêpe €"}'.encode("cp1252"), '"crêpe €"', 2),
    ("application/xml", b"<r><m><id>1</id></m><m><id>2</id><kcal>-3</kcal></m></r>", "<kcal>-3</kcal>", 1),
    ("text/csv", b'id;item;kcal\n1;"a;b";5\n2;"c;d";-4\n', "-4", 3),
    ("text/csv", b"Meals, March\n\nID,Eaten At,Item\n1,noon,tea\n", "noon", 4),
    ("text/csv", b"id,item,kcal\r1,tea,5\r2,tea,-4\r", "-4", 3),
    ("text/csv", b'id;item;kcal;eaten_at\n1;"a\nb";2,5;03/04/2026 8:15 UTC\n', "03/04/2026 8:15 UTC", 3),
    ("application/vnd.ms-excel", b'id,item,kcal\n1,12" pizza,5\n', '12" pizza', 2),
    ("application/json", b'{"id": 1,\n "item": tea}', "tea", 2),
]


def test_the_faulty_value_is_marked_in_any_body_which_can_be_downloaded(gateway, open_console):
    ids = [gateway.acme.post("meal", body, {"Content-Type": kind}).json["id"] for kind, body, *_ in BODIES]
    page = open_console(gateway.acme, "rejects/meal")
    for id_, (_, body, value, line) in zip(ids, BODIES, strict=True):
        page.goto(f"{gateway.url}/console#/rejects/meal?open={id_}")
        expect(page.get_by_role("dialog")).to_contain_text(id_)
        expect(page.locator("mark")).to_have_text(value)
        expect(page.locator("mark")).to_be_in_viewport()
        expect(page.locator(".faulty")).to_have_attribute("data-line", str(line))
        expect(page.locator("mark + .note")).not_to_be_empty()
        with page.expect_download() as download:
            press(page, "Download")
        assert download.value.path().read_bytes() == body


def test_each_of_300_errors_of_a_split_reject_can_be_reached(gateway, open_console):
    gateway.add_table("meal", on_invalid="split")
    records = [{"id": n, "kcal": -n if n % 2 else 0} for n in range(600)]
    assert gateway.acme.post("meal", json.dumps(records, indent=1)).status == 207
    page = open_console(gateway.acme, "rejects/meal")
    expect(row(page, "/kcal")).to_contain_text("and at least 99 more")
    press(page, "Open")
    problems = row(page.get_by_role("dialog"), "/kcal")
    for total in (200, 300):
        press(page, "List more")
        expect(problems).to_have_count(total)
    press(page, "Line 300")
    expect(page.locator("[data-line='300'] mark")).to_have_text("-599")
    expect(page.locator("[data-line='300'] mark")).to_be_in_viewport()


def test_a_dropped_spreadsheet_is_previewed_and_lands_once(gateway, proxy, open_console):
    def drop(name, content):
        files = """([name, bytes]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], name));
            return transfer;
        }"""
        page.dispatch_event(
            ".drop", "drop", {"dataTransfer": page.evaluate_handle(files, [name, list(content)])}
        )

    gateway.add_table("meal", on_invalid="split")
    sheet = f"ID;Item;kcal\r\n{LONG};crêpe;72,5\r\n2;tea;-1\r\n".encode("cp1252")
    page = open_console(gateway.acme, "upload/meal", proxy)
    drop("meals.xlsx", b"PK")
    expect(page.get_by_text("choose Save As and then CSV")).to_be_visible()
    drop("Meals.CSV", sheet)
    expect(page.get_by_text("choose it above")).to_be_visible()
    page.get_by_label("Encoding").select_option("windows-1252")
    expect(page.get_by_role("region", name="Preview").get_by_role("cell")).to_have_text(
        [LONG, '"crêpe"', "72.5"]
    )
    expect(row(page, "/kcal").get_by_role("cell").first).to_have_text("3")
    assert gateway.landed("meal") == []

    with proxy.losing_replies("PUT /api/meal/file.csv$"):
        press(page, "Send 1 record to meal")
        expect(page.get_by_text("The gateway did not answer.")).to_be_visible()
    press(page, "Send 1 record to meal")
    expect(page.get_by_text("This file was sent before")).to_be_visible()
    assert gateway.landed("meal") == [{"id": int(LONG), "item": "crêpe", "kcal": 72.5}]

    drop("more.json", b'[{"id": 3}]')
    page.get_by_role("button", name="Send 1 record").dblclick()
    expect(page.get_by_text("Sent: 1 record landed.")).to_be_visible()
    assert len(gateway.landed("meal")) == 2


def test_a_file_is_read_as_it_was_saved_and_can_be_checked_again(gateway, open_console):
    page = open_console(gateway.acme, "upload/meal", viewport={"width": 360, "height": 500})
    for name, content in (
        ("Unicode text.txt", "id\titem\r\n1\tcrêpe\r\n".encode("utf-16")),
        ("meals 1.2.csv.gz", gzip.compress("id,item\n1,crêpe\n".encode())),
        ("export", '{"id": 1, "item": "crêpe"}'.encode()),
    ):
        choose_file(page, name, content)
        expect(page.get_by_role("heading", name=name)).to_be_in_viewport()
        expect(page.get_by_role("region", name="Preview").get_by_role("cell")).to_have_text(["1", '"crêpe"'])

    choose_file(page, "meals.json", json.dumps([{"id": 1}] + [{"id": "x"}] * 120).encode())
    expect(page.get_by_text("Refused (422)")).to_be_visible()
    gateway.add_table("meal", on_invalid="split")
    press(page, "Check again")
    press(page, "Send 1 record to meal")
    expect(page.get_by_text("Sent: 1 record landed, and 120 refused.")).to_be_visible()
    press(page, "List more")
    expect(row(page, "/id")).to_have_count(120)


def test_a_contract_is_in_words_and_its_command_works(new_gateway, open_console):
    gateway = new_gateway(sinks={"landing": {"type": "local", "path": "landing", "format": "parquet"}})
    gateway.add_table("meal", MEAL_SCHEMA | {"examples": [{"id": 1, "item": "shepherd's $PIE"}]})
    acme = gateway.add_client("acme", grants={"meal": ["write"]})
    gateway.start()
    with Proxy(gateway) as proxy:
        page = open_console(acme, "contract", proxy, permissions=["clipboard-read", "clipboard-write"])
        expect(row(page, "/kcal")).to_have_text("/kcalA numberOptionalAt least 0; at most 5000kcal double")
        expect(row(page, "/id")).to_contain_text("An integerRequired")
        for format_ in ("JSON", "CSV"):
            page.get_by_label("Format").select_option(format_)
            press(page, "Copy the command")
            expect(status(page)).to_have_text("Copied.")
            command = page.evaluate("() => navigator.clipboard.readText()")
            done = subprocess.run(
                ["sh", "-c", command], env=environment({"KEY": acme.key}), capture_output=True
            )
            assert json.loads(done.stdout)["accepted"] == 1
            assert b"shepherd's $PIE" in proxy.requests[-1].body
