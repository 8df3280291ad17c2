"""Publishing to a real CKAN. A relay in front of it counts the calls, and loses replies on request."""

import gzip
import json
import os
import secrets
import time
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from support.browser import press, row
from support.ckan import ckan, fetch, rows_behind  # noqa: F401
from support.gateway import free_port, wait_for
from support.stub import Relay

pytest_plugins = ["support.postgres", "support.browser", "support.stores"]

WALKING = {"type": "object", "properties": {"street": {}, "count": {}, "note": {}}}
AWKWARD = 'Rue "Émile", 3\nfloor 2'


class Portal(Relay):
    """`after[action]` runs once CKAN has done that action, in place of its reply."""

    def __init__(self, site):
        super().__init__(site.port)
        self.after = {}
        self.writes = 0

    def respond(self, request):
        reply = self.forward(request)
        self.writes += not request.path.endswith("_show")
        return self.after.pop(request.path.rsplit("/", 1)[1], lambda: reply)()

    def until(self, condition, what):
        """Asks again only after a write, as polling would take the time that CKAN needs for it."""
        deadline = time.monotonic() + 60
        while True:
            writes = self.writes
            if value := condition():
                return value
            assert time.monotonic() < deadline, f"gave up waiting for {what}"
            wait_for(lambda writes=writes: self.writes != writes, what)

    def calls(self):
        """Since the last time that this was asked."""
        taken, self.requests = self.requests, []
        return [request.path.rsplit("/", 1)[1] for request in taken]


class City:
    """A gateway whose table `walking` may be published and whose `salaries` may not."""

    def __init__(self, gateway, site, portal):
        self.gateway, self.ckan, self.portal = gateway, site, portal
        self.name = f"walking-{secrets.token_hex(4)}"
        self.admin = gateway.add_client("admin", admin=True)
        for table in ("walking", "cycling", "salaries"):
            gateway.add_table(table, WALKING)
        gateway.configure(listen=f"127.0.0.1:{free_port()}")
        self.set(portal=portal.url + "/", api_key=site.token("gateway"), tables=["walking", "cycling"])

    def set(self, **settings):
        self.gateway.configure(publish=self.gateway.settings.get("publish", {}) | settings)

    def use(self, database):
        self.gateway.configure(sources={"wh": database.source()})
        self.set(source="wh", schema="published")

    def land(self, *lines, table="walking"):
        path = f"landing/incoming/{table}/{time.time_ns()}.json"
        self.gateway.write(path, "".join(f"{line}\n" for line in lines))

    def add(self, *flags, table="walking", code=0):
        flags = ["--name", self.name, "--owner-org", "city", *flags]
        return self.gateway.run("publish", "add", table, *flags, code=code)

    def run(self, code=0):
        return json.loads(self.gateway.run("publish", "run", "--json", code=code).stdout)

    def outcomes(self, code=0):
        return [attempt["outcome"] for attempt in self.run(code)]

    def extracts(self):
        names = os.walk(self.gateway.folder / "landing" / "published")
        return [name for _, _, files in names for name in files]

    def package(self):
        return self.ckan.package(self.name)

    def resource(self):
        (only,) = self.portal.until(lambda: (self.package() or {}).get("resources"), "a resource")
        return only


@pytest.fixture
def city(new_gateway, ckan):  # noqa: F811
    with Portal(ckan) as portal:
        made = City(new_gateway(), ckan, portal)
        yield made
        made.gateway.stop()


def extras(package):
    return {extra["key"]: extra["value"] for extra in package["extras"]}


def tags(package):
    return {tag["name"] for tag in package["tags"]}


def register_in_browser(page, city, table):
    page.get_by_label("Table").select_option(table)
    for label, text in {
        "Title": "Footfall <b>2026</b>",
        "Name in the address": city.name,
        "Organisation": "city",
        "Description": "Counted daily,\nat the kerb.",
        "Contact name": "Données ouvertes",
        "Contact e-mail": "data@example.org",
        "Tags": "transport, x",
        "Rights": "Open",
        "Update frequency": "R/P1D",
    }.items():
        page.get_by_label(label).fill(text)
    page.get_by_role("button", name="Publish").click()
    expect(page.get_by_text("tag 2 must be 2 to 100")).to_be_visible()
    page.get_by_label("Tags").fill("transport, qualité de vie,")
    page.get_by_role("button", name="Publish").click()
    expect(page.get_by_text("Published", exact=True)).to_be_visible()
    expect(page.get_by_role("link", name="Footfall <b>2026</b>")).to_be_visible()

    package = city.package()
    assert (package["notes"], package["organization"]["name"]) == ("Counted daily,\nat the kerb.", "city")
    assert (tags(package), package["private"]) == ({"transport", "qualité de vie"}, False)
    assert extras(package) | {"landfall_id": ""} == {
        "accesslevel": "public",
        "contact_name": "Données ouvertes",
        "contact_email": "data@example.org",
        "rights": "Open",
        "accrualperiodicity": "R/P1D",
        "landfall_id": "",
    }
    assert city.ckan.call("package_search", q=f"name:{city.name}")["count"] == 1


def test_a_landed_table_registered_in_the_console_appears_with_exactly_its_rows(city, open_console):
    city.gateway.start()
    body = f"""{{"note":null,"count":72.500,"street":{json.dumps(AWKWARD)}}}
        {{"street":"=1+1","count":-18446744073709551617,"note":{{"a":[1.0,"é"]}},"busy":true}}"""
    assert city.admin.post("walking", body).status == 200
    page = open_console(city.admin, "datasets")
    expect(page.get_by_label("Table").locator("option")).to_have_text(
        ["Choose…", "cycling (landed table)", "walking (landed table)"]
    )
    register_in_browser(page, city, "walking")
    link = city.resource()["url"]
    assert rows_behind(link) == [
        ["street", "count", "note"],
        [AWKWARD, "72.500", ""],
        ["'=1+1", "-18446744073709551617", '{"a":[1.0,"é"]}'],
    ]

    page.get_by_role("button", name="Edit").click()
    page.locator("section", has_text="Edit walking").get_by_label("Organisation").fill("county")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Failing")).to_be_visible()
    page.get_by_role("button", name="Log").click()
    expect(page.get_by_text("CKAN refused package_patch").nth(1)).to_be_visible()
    page.get_by_role("button", name="Remove").click()
    page.get_by_role("button", name="Remove the dataset").click()
    expect(page.get_by_text("No dataset is registered.")).to_be_visible()
    assert fetch(link)[0] == 404


@pytest.fixture
def warehouse(city, database):
    database.run("CREATE SCHEMA published; CREATE TABLE salaries (pay int)")
    database.run("CREATE TABLE counts (id bigint, street text, rate numeric, day date, open bool, more json)")
    database.run(
        "INSERT INTO counts VALUES (731000000000000017, %s, -72.500, '2026-03-01', true, '[1, \"a\"]')",
        [AWKWARD],
    )
    database.run("INSERT INTO counts (id, street) VALUES (2, '@home'), (3, NULL)")
    database.run('CREATE VIEW published."Street ""Counts""" AS SELECT * FROM counts')
    city.use(database)
    return database


VIEW = 'Street "Counts"'


def test_a_postgresql_view_registered_in_the_console_appears_with_exactly_its_rows(
    city, warehouse, open_console
):
    city.gateway.start()
    register_in_browser(open_console(city.admin, "datasets"), city, VIEW)
    assert rows_behind(city.resource()["url"]) == [
        ["id", "street", "rate", "day", "open", "more"],
        ["731000000000000017", AWKWARD, "-72.500", "2026-03-01", "true", '[1,"a"]'],
        ["2", "'@home", "", "", "", ""],
        ["3", "", "", "", "", ""],
    ]


def test_only_what_the_allow_list_holds_can_be_named(city, warehouse):
    for name in (
        "salaries",
        "counts",
        "public.counts",
        "%",
        f'{VIEW}"; DROP TABLE counts; --',
        "../salaries",
    ):
        assert "not among what may be published" in city.add(table=name, code=2).stderr
    assert (
        "has none called" in city.add("--columns", "id,(SELECT pay FROM salaries)", table=VIEW, code=2).stderr
    )
    allowed = json.loads(city.gateway.run("publish", "list", "--allowed", "--json").stdout)
    assert [choice["table_name"] for choice in allowed] == ["cycling", "walking", VIEW]

    city.add("--columns", "street", table=VIEW.upper())
    assert city.outcomes() == ["published"]
    warehouse.run("UPDATE counts SET street = street WHERE id = 2")  # moves the row, and changes nothing
    assert city.outcomes() == ["unchanged"]
    city.gateway.start()
    assert sorted(rows_behind(city.resource()["url"])) == sorted([["street"], [AWKWARD], ["'@home"], [""]])


def test_new_rows_update_the_same_resource_and_no_change_makes_no_call(city):
    city.set(schedule="* * * ? * * *")
    city.land('{"street":"High St","note":"private"}')
    city.gateway.start()
    city.add("--columns", "count, street")
    first = city.resource()
    assert city.portal.requests[0].headers["X-CKAN-API-Key"] == city.ckan.token("gateway")
    assert city.outcomes() == ["unchanged"]
    assert [call for call in city.portal.calls() if call != "package_show"] == [
        "package_create",
        "resource_create",
    ]
    assert (city.outcomes(), city.portal.calls()) == (["unchanged"], [])

    members = gzip.compress(b'{"street":"Low St"}\n') + gzip.compress(b'{"count":2}\n' * 40_000)
    city.gateway.write("landing/incoming/walking/date=x/2.json.gz", members)
    city.portal.until(lambda: city.resource()["url"] != first["url"], "the scheduled run")
    assert city.resource()["id"] == first["id"]
    assert (
        rows_behind(city.resource()["url"])
        == [["count", "street"], ["", "High St"], ["", "Low St"]] + [["2", ""]] * 40_000
    )
    wait_for(lambda: fetch(first["url"])[0] == 404, "the old extract to go")


def test_an_edit_patches_what_changed_and_leaves_what_editors_added(city):
    city.add("--notes", "Ours", "--tag-string", "old,kept", "--rights", "Open", "--contact-name", "Desk")
    city.run()
    package = city.package()
    theirs = {
        "tags": [*package["tags"], {"name": "curated"}],
        "extras": [*package["extras"], {"key": "theme", "value": "roads"}],
    }
    city.ckan.call("package_patch", id=city.name, notes="Better words", **theirs)
    city.ckan.call("resource_patch", id=city.resource()["id"], description="Read me")
    city.ckan.call("resource_create", package_id=city.name, name="Guide", url=city.ckan.url)

    city.add("--tag-string", "kept,new", "--rights", "", "--accesslevel", "Non-Public")
    city.land('{"count":1}')
    assert city.outcomes() == ["updated"]
    package = city.package()
    assert (package["notes"], tags(package), package["private"]) == (
        "Better words",
        {"kept", "new", "curated"},
        True,
    )
    assert set(extras(package)) == {"theme", "accesslevel", "contact_name", "landfall_id"}
    assert [each["name"] for each in package["resources"]] == ["walking", "Guide"]
    assert package["resources"][0]["description"] == "Read me"


def test_lost_replies_make_no_second_package_or_resource(city):
    city.add("--notes", "first")
    city.portal.after = dict.fromkeys(["package_create", "resource_create"], lambda: (504, {}, b"Timed out"))
    assert [city.outcomes(code) for code in (1, 1, 0)] == [["failed"], ["failed"], ["published"]]
    (listed,) = json.loads(city.gateway.run("publish", "list", "--json").stdout)
    assert (listed["package_id"], listed["resource_id"]) == (city.package()["id"], city.resource()["id"])

    city.add("--notes", "second", "--tag-string", "passing")
    city.portal.after["package_patch"] = lambda: (504, {}, b"Timed out")
    assert city.outcomes(1) == ["failed"]
    city.add("--notes", "first", "--tag-string", "")
    city.run()
    assert (city.package()["notes"], tags(city.package())) == ("first", set())


def test_a_connection_that_drops_after_a_write_makes_no_second_resource(city):
    city.add()
    city.portal.after["resource_create"] = lambda: None
    city.gateway.run("publish", "run", code=None)
    city.run()
    assert len(city.package()["resources"]) == 1


def test_a_crash_after_each_write_makes_no_second_package_or_resource(city):
    city.add()
    for action in ("package_create", "resource_create"):
        city.portal.after[action] = city.portal.hang
        city.gateway.start()
        wait_for(lambda: not city.portal.after, f"CKAN to have done {action}")
        city.gateway.kill()
    assert city.outcomes() == ["published"]
    assert len(city.package()["resources"]) == city.portal.calls().count("package_create") == 1


@pytest.mark.parametrize(
    "owner, organisation, state", [("editor", "city", "active"), ("stranger", "county", "deleted")]
)
def test_someone_elses_name_is_an_error_and_stops_no_other_dataset(city, owner, organisation, state):
    city.ckan.call("package_create", owner, name=city.name, owner_org=organisation, notes="Theirs")
    if state == "deleted":
        city.ckan.call("package_delete", owner, id=city.name)
    before = city.ckan.call("package_show", owner, id=city.name)
    city.add(table="cycling")
    city.add("--name", f"{city.name}-2")
    failed, published = city.run(code=1)
    assert ("someone else's" if state == "active" else "Authorization Error") in failed["message"]
    assert published["outcome"] == "published"
    assert city.ckan.call("package_show", owner, id=city.name) == before


def test_ckans_own_error_is_in_the_log_and_not_in_the_metrics(city):
    city.add("--owner-org", "nowhere")
    city.gateway.start()
    attempts = wait_for(lambda: city.admin.get("/api/_datasets/walking/log").json["attempts"], "an attempt")
    message = attempts[0]["message"]
    assert message.startswith("CKAN refused package_create (40")
    assert message in city.gateway.run("publish", "log").stdout
    metrics = city.admin.get("/metrics").body.decode()
    assert f'landfall_publish_failing{{dataset="{city.name}"}} 1' in metrics and message not in metrics
    assert f'landfall_publish_attempts_total{{dataset="{city.name}",outcome="failed"}}' in metrics
    assert city.ckan.token("gateway") not in metrics + city.gateway.log_path.read_text()


def test_a_changed_or_foreign_signature_gets_403(city, new_gateway):
    city.add()
    city.gateway.start()
    link = city.resource()["url"]
    target, query = link.split("?")
    expires, signature = (parse_qs(query)[key][0] for key in ("expires", "signature"))
    assert fetch(link)[0] == 200
    other = City(new_gateway(), city.ckan, city.portal).gateway.start()
    for forged in (
        target,
        link.replace(signature, signature[:-1]),
        link.replace(signature, signature[:-1] + ("1" if signature.endswith("0") else "0")),
        link.replace(f"={expires}", f"={int(expires) + 1}"),
        link.replace(".csv", "0.csv"),
        link.replace(city.gateway.url, other.url),
    ):
        assert fetch(forged)[0] == 403, forged


def test_links_are_renewed_before_they_expire_even_while_the_source_is_away(city, warehouse):
    def expiry(link):
        return int(parse_qs(urlsplit(link).query)["expires"][0])

    city.set(link_lifetime="8s")
    city.add(table=VIEW)
    city.gateway.start()
    first = city.resource()["url"]
    city.gateway.stop()
    city.gateway.configure(sources={"wh": warehouse.source(password="wrong")})
    city.gateway.start()
    wait_for(lambda: fetch(first)[0] == 403, "the first link to expire")
    city.portal.until(lambda: expiry(city.resource()["url"]) > time.time() + 3, "a fresh link")
    assert len(rows_behind(city.resource()["url"])) == 4
    assert expiry(city.resource()["url"]) > expiry(first)


def test_an_edit_that_ckan_refuses_does_not_let_the_link_die(city):
    city.set(link_lifetime="4s")
    city.add()
    city.run()
    first = city.resource()["url"]
    city.add("--owner-org", "county")
    wait_for(lambda: city.outcomes(1) == ["failed"] and city.resource()["url"] != first, "a fresh link")


def test_an_edit_takes_effect_even_if_no_new_extract_can_be_made(city):
    city.land('{"street":"High St","note":"private"}')
    city.add("--columns", "street,note")
    city.gateway.start()
    link = city.resource()["url"]
    city.land("{damaged")
    city.add("--columns", "note,count,street", "--notes", "Wider")
    assert (city.outcomes(1), city.package()["notes"], fetch(link)[0]) == (["failed"], "Wider", 200)
    city.add("--accesslevel", "non-public")
    assert (city.outcomes(1), city.package()["private"], fetch(link)[0]) == (["failed"], True, 404)


def test_going_private_ends_every_earlier_link(city):
    city.land('{"street":"High St"}')
    city.add()
    city.gateway.start()
    public = city.resource()["url"]
    city.add("--accesslevel", "non-public")
    city.run()
    private = city.resource()["url"]
    assert (fetch(public)[0], fetch(private)[0], city.package()["private"]) == (404, 200, True)
    assert city.outcomes() == ["unchanged"] and fetch(private)[0] == 200
    city.gateway.run("publish", "remove", "walking")
    city.add()
    city.run()
    assert [fetch(link)[0] for link in (public, private, city.resource()["url"])] == [404, 404, 200]


def test_a_field_that_ckan_refuses_does_not_keep_a_package_public(city):
    city.add()
    city.run()
    city.add("--accesslevel", "non-public", "--owner-org", "county")
    assert (city.outcomes(1), city.package()["private"], city.extracts()) == (["failed"], True, [])


def test_a_private_package_that_an_editor_opens_is_closed_again(city):
    city.add("--accesslevel", "non-public")
    city.gateway.start()
    link = city.resource()["url"]
    city.ckan.call("package_patch", id=city.name, private=False)
    assert city.outcomes() == ["updated"]
    assert (city.package()["private"], fetch(link)[0], fetch(city.resource()["url"])[0]) == (True, 404, 200)


def test_a_portal_that_will_not_make_a_package_private_is_given_no_link(city):
    def never_private(request):
        request.body = request.body.replace(b'"private":true', b'"private":null')
        return Portal.respond(city.portal, request)

    city.portal.respond = never_private
    city.add("--accesslevel", "non-public")
    for _ in range(2):
        assert "has not made the package private" in city.run(code=1)[0]["message"]
    assert city.package()["resources"] == []


def test_a_package_that_an_editor_deletes_loses_its_link(city):
    city.add()
    city.gateway.start()
    link = city.resource()["url"]
    city.ckan.call("package_delete", id=city.name)
    city.land('{"count":1}')
    assert (city.outcomes(1), fetch(link)[0]) == (["failed"], 404)


def test_a_dataset_goes_private_while_its_source_is_away(city, warehouse):
    city.add(table=VIEW)
    city.run()
    city.gateway.configure(sources={"wh": warehouse.source(password="wrong")})
    city.add("--accesslevel", "non-public", table=VIEW)
    assert (city.outcomes(1), city.package()["private"], city.extracts()) == (["failed"], True, [])


def test_a_public_package_that_an_editor_closes_stays_closed(city):
    city.add()
    city.run()
    city.ckan.call("package_patch", id=city.name, private=True)
    city.land('{"count":1}')
    assert (city.outcomes(), city.package()["private"]) == (["updated"], True)


@pytest.mark.parametrize("withdrawn", ["table", "column", "field"])
def test_an_upload_is_taken_back_even_if_no_new_extract_can_be_made(city, withdrawn):
    city.set(upload=True)
    city.land('{"street":"High St","note":"confidential"}')
    city.add()
    city.run()
    first = city.resource()
    assert b"confidential" in fetch(first["url"])[1]
    city.gateway.write("landing/incoming/walking/damaged.json", "{damaged\n")
    if withdrawn == "table":
        city.set(tables=[])
    elif withdrawn == "column":
        city.add("--columns", "street")
    else:
        city.gateway.add_table("walking", WALKING, transform={"drop": ["/note"]})
    city.portal.after["package_show"] = lambda: (504, {}, b"")
    assert [city.outcomes(1), city.outcomes(1)] == [["failed"], ["failed"]]
    assert b"confidential" not in fetch(first["url"])[1]
    assert not list((city.ckan.folder / "storage").rglob(first["id"][6:]))
    if withdrawn == "table":
        assert city.package()["resources"] == []
    else:
        (city.gateway.folder / "landing/incoming/walking/damaged.json").unlink()
        city.run()
        assert city.resource()["id"] == first["id"]
        assert "note" not in rows_behind(city.resource()["url"])[0]


def test_an_edit_in_the_console_does_not_bring_a_removed_dataset_back(city, open_console):
    city.add("--accesslevel", "non-public", "--columns", "street")
    city.run()
    city.gateway.start()
    page = open_console(city.admin, "datasets")
    page.get_by_role("button", name="Edit").click()
    page.locator("section", has_text="Edit walking").get_by_label("Description").fill("New words")
    assert city.admin.request("DELETE", "/api/_datasets/walking").status == 200
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("has been removed since this edit began")).to_be_visible()
    assert city.admin.get("/api/_datasets").json["datasets"] == []
    assert (city.package()["private"], city.package()["resources"]) == (True, [])


def test_the_console_shows_a_failed_removal_and_its_retry_with_an_edit_open(city, open_console):
    city.add("--title", "Footfall")
    city.run()
    city.gateway.start()
    page = open_console(city.admin, "datasets")
    edit = page.locator("section", has_text="Edit walking")
    press(page, "Edit")
    edit.get_by_label("Title").fill("Walkers")
    edit.get_by_label("Organisation").fill("")
    press(page, "Save")
    expect(edit.get_by_role("alert")).to_contain_text("Organisation: cannot be cleared")
    edit.get_by_label("Organisation").fill("city")
    press(page, "Save")
    expect(row(page, "Walkers")).to_contain_text("Published")
    assert (city.package()["title"], city.resource()["name"]) == ("Walkers", "Walkers")

    press(page, "Edit")
    edit.get_by_label("Description").fill("New words")
    city.portal.respond = lambda _: (503, {}, b"")
    press(page, "Remove")
    press(page, "Remove the dataset")
    expect(page.get_by_text("the portal still lists the resource")).to_be_visible()
    expect(row(page, "Walkers")).to_contain_text("Being removed")
    press(page, "Save")
    expect(edit.get_by_role("alert")).to_contain_text("has been removed since")

    del city.portal.respond
    assert city.admin.request("POST", "/api/_datasets/walking/run").status in (202, 404)  # it may be done
    expect(page.get_by_text("No dataset is registered.")).to_be_visible()
    expect(edit.get_by_label("Description")).to_have_value("New words")
    assert (city.package()["notes"] or "", city.package()["resources"]) == ("", [])


def test_the_console_follows_a_retry_that_succeeds(city, open_console):
    city.add()
    city.portal.respond = lambda _: (503, {}, b"")
    city.gateway.start()
    page = open_console(city.admin, "datasets")
    expect(row(page, "walking")).to_contain_text("Failing")
    del city.portal.respond
    city.admin.request("POST", "/api/_datasets/walking/run")
    expect(row(page, "walking")).to_contain_text("Published")


def test_a_view_that_leaves_the_schema_loses_its_link_until_it_is_back(city, warehouse):
    city.set(link_lifetime="4s", schedule="0 0 1 1 *")
    city.add(table=VIEW)
    city.gateway.start()
    resource_id = city.resource()["id"]
    warehouse.run("ALTER SCHEMA published RENAME TO withheld")
    wait_for(lambda: not city.extracts(), "the renewal to delete the extract")
    warehouse.run("ALTER SCHEMA withheld RENAME TO published")
    city.run()
    assert city.resource()["id"] == resource_id and city.extracts()


def test_removal_ends_the_links_and_registering_again_finds_the_same_package(city):
    city.add()
    city.gateway.start()
    link, package_id = city.resource()["url"], city.package()["id"]
    city.portal.after["resource_delete"] = lambda: (504, {}, b"")
    city.gateway.run("publish", "remove", "walking", code=None)
    assert fetch(link)[0] == 404
    assert not city.extracts()
    city.admin.request("DELETE", "/api/_datasets/walking")
    assert (city.admin.get("/api/_datasets").json["datasets"], city.package()["resources"]) == ([], [])
    city.add()
    assert city.resource()["package_id"] == package_id


def test_upload_sends_the_file_to_ckans_own_store(city):
    city.set(upload=True)
    city.land('{"street":"Émile"}')
    city.add("--columns", "street")
    city.run()
    first = city.resource()
    assert first["url"].startswith(city.ckan.url) and rows_behind(first["url"]) == [["street"], ["Émile"]]
    city.land('{"street":"High St"}')
    assert [city.outcomes(), city.outcomes()] == [["updated"], ["unchanged"]]
    assert city.resource()["id"] == first["id"] and len(rows_behind(city.resource()["url"])) == 3
    assert not (city.gateway.folder / "landing" / "published").exists()

    city.land(json.dumps({"street": "x" * 2_200_000}))
    assert "upload: File upload too large" in city.run(code=1)[0]["message"]
    city.set(upload=False)
    city.run()
    assert "/published/" in city.resource()["url"]


@pytest.mark.parametrize("kind", ["s3", "azure"])
def test_a_cloud_store_gives_a_presigned_link(city, new_store, kind):
    store = new_store(kind)
    store.write("incoming/walking/1.json", b'{"street":"High St"}\n')
    city.gateway.configure(sinks={"landing": store.settings})
    city.add()
    city.run()
    link = city.resource()["url"]
    assert rows_behind(link) == [["street", "count", "note"], ["High St", "", ""]]
    city.gateway.run("publish", "remove", "walking")
    assert (fetch(link)[0], store.keys("published")) == (404, [])
