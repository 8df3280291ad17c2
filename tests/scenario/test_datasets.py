"""The control list of published datasets, as far as it needs no CKAN."""

import gzip
import json

import pytest

from support.gateway import wait_for
from support.stub import Stub


@pytest.fixture
def portal():
    """A portal behind a proxy that has lost it."""
    with Stub(lambda _: (502, {}, b"<h1>Bad Gateway</h1>")) as stub:
        yield stub


@pytest.fixture
def city(new_gateway, portal):
    gateway = new_gateway(publish={"portal": portal.url, "api_key": "key", "tables": ["meal", "Snack"]})
    for table in ("meal", "Snack", "salaries"):
        gateway.add_table(table)
    gateway.admin = gateway.add_client("admin", admin=True)
    gateway.acme = gateway.add_client("acme", grants={"*": ["write", "read", "download"]})
    return gateway


def test_fields_are_checked_on_entry(city):
    city.start()
    assert city.admin.request("PUT", "/api/_datasets/snack", {}).json["name"] == "snack"
    for key, value in [
        *(("name", name) for name in ("Walking", "a", "x" * 101, "new", "a b", "snack")),
        *(("tag_string", tags) for tags in ("ok,x", "roads & rail", "y" * 101)),
        *(("contact_email", address) for address in ("desk", "a@example.org, b@example.org")),
        *(("columns", columns) for columns in (["id", "id"], ["itme"], [1], ",", None)),
        ("accesslevel", "secret"),
        ("accesslevel", " "),
        ("version", "1"),
        ("owner_org", "City Council"),
        ("title", "two\nlines"),
        ("notes", 7),
        ("package_id", "someone-elses"),
    ]:
        reply = city.admin.request("PUT", "/api/_datasets/meal", {key: value})
        assert (reply.status, reply.json["detail"].split(":")[0]) == (400, key), value
    assert city.admin.request("PUT", "/api/_datasets/salaries", {}).status == 400
    assert [each["table_name"] for each in city.admin.get("/api/_datasets").json["datasets"]] == ["Snack"]


def test_an_edit_keeps_the_fields_that_it_does_not_name(city):
    city.run("publish", "add", "meal", "--columns", "id", "--contact-email", " data@example.org ")
    edited = json.loads(city.run("publish", "add", "MEAL", "--tag-string", " été , 道路,", "--json").stdout)
    assert (edited["columns"], edited["contact_email"], edited["tag_string"]) == (
        ["id"],
        "data@example.org",
        "été,道路",
    )


def test_only_an_admin_may_publish(city):
    city.run("publish", "add", "meal")
    city.start()
    for method, path in [
        ("GET", ""),
        ("PUT", "/meal"),
        ("DELETE", "/meal"),
        ("POST", "/meal/run"),
        ("GET", "/meal/log"),
    ]:
        assert city.acme.request(method, f"/api/_datasets{path}").status == 403
    assert city.admin.request("POST", "/api/_datasets/meal/run").status == 202
    assert city.admin.request("POST", "/api/_datasets/Snack/run").status == 404


def test_a_server_notices_a_new_entry_and_logs_its_failure(city):
    city.start()
    city.run("publish", "add", "meal")
    attempts = wait_for(lambda: city.admin.get("/api/_datasets/meal/log").json["attempts"], "an attempt")
    assert attempts[0]["message"] == "package_show: the portal answered 502, and not as CKAN does"
    assert city.admin.get("/api/_datasets").json["datasets"][0]["status"] == "failing"


def test_a_table_that_has_left_the_allow_list_is_not_extracted(city, portal):
    city.run("publish", "add", "meal")
    city.configure(publish=city.settings["publish"] | {"tables": []})
    assert "not among what may be published" in city.run("publish", "run", code=1).stdout
    assert not portal.requests and not (city.folder / "landing" / "published").exists()


@pytest.mark.parametrize("withdrawn", ["table", "column"])
def test_what_is_withdrawn_leaves_the_store_even_while_the_portal_is_down(city, withdrawn):
    def stored():
        return "".join(path.read_text() for path in city.folder.glob("landing/published/*/*.csv"))

    city.write("landing/incoming/meal/1.json", '{"id":1,"item":"private"}\n')
    city.run("publish", "add", "meal")
    city.run("publish", "run", code=1)
    assert "private" in stored()
    if withdrawn == "table":
        city.configure(publish=city.settings["publish"] | {"tables": []})
    else:
        city.run("publish", "add", "meal", "--columns", "id")
    city.run("publish", "run", code=1)
    assert stored() == ("" if withdrawn == "table" else "id\n1\n")


def test_gzip_files_are_extracted_whole_or_named_as_cut_off(city):
    members = gzip.compress(b'{"id":1}\n') + gzip.compress(b'{"id":2}\n' * 40_000)
    city.write("landing/incoming/meal/1.json.gz", members)
    city.run("publish", "add", "meal", "--columns", "id")
    city.run("publish", "run", code=1)
    [extract] = city.folder.glob("landing/published/*/*.csv")
    assert extract.read_text().split() == ["id", "1"] + ["2"] * 40_000
    city.write("landing/incoming/meal/2.json.gz", members[:-4])
    assert "2.json.gz: the gzip data is cut off" in city.run("publish", "run", code=1).stdout


def test_a_dataset_has_one_failing_series_however_the_portals_words_vary(city, portal):
    portal.respond = lambda _: (409, {}, {"error": {"message": f'"call"\n{len(portal.requests)}'}})
    city.run("publish", "add", "meal")
    city.start()
    for _ in range(3):
        city.run("publish", "run", code=1)
        lines = city.admin.get("/metrics").body.decode().splitlines()
        (series,) = (line for line in lines if line.startswith("landfall_publish_failing{"))
        assert series == 'landfall_publish_failing{dataset="meal"} 1'


def test_a_portal_with_its_own_schema_gets_the_fields_at_the_top(city, portal):
    portal.respond = lambda _: (404, {}, {"success": False, "error": {"__type": "Not Found Error"}})
    city.configure(publish=city.settings["publish"] | {"metadata": "fields"})
    city.run("publish", "add", "meal", "--contact-name", "Desk")
    city.run("publish", "run", code=1)
    package = json.loads(portal.requests[-1].body)
    assert (package["contact_name"], [extra["key"] for extra in package["extras"]]) == (
        "Desk",
        ["landfall_id"],
    )


@pytest.mark.parametrize(
    "key, value",
    [
        ("portal", "data.example"),
        ("tables", ["*"]),
        ("schedule", "hourly"),
        ("store", "lake"),
        ("link_secret", "short"),
    ],
)
def test_a_wrong_setting_is_named(city, key, value):
    city.configure(publish=city.settings["publish"] | {key: value})
    assert f"publish.{key}" in city.run("check", code=2).stderr


def test_without_the_setting_nothing_is_published(gateway):
    assert gateway.admin.get("/api/_datasets").json == {"portal": None, "datasets": [], "choices": []}
    assert gateway.request("GET", f"/published/a.csv?expires=9999999999&signature={'0' * 64}").status == 403
    assert 'has no "publish"' in gateway.run("publish", "list", code=2).stderr
    assert not (gateway.folder / "state" / "publish.db").exists()
