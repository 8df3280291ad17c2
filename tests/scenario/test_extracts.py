"""What an extract of a landed table holds, and edits that must not widen it. The portal is away."""

import csv
import json
import shutil

import pytest

from support.gateway import ROOT, wait_for
from support.stored import empty_portal, set_up
from support.stub import Stub

STEPS = {"type": "object", "properties": {"steps": {}}}
PEOPLE = {"type": "object", "properties": {"steps": {}, "email": {}, "home": {}}}


@pytest.fixture
def city(new_gateway):
    with Stub(lambda _: (502, {}, b"")) as portal:
        gateway = new_gateway(publish={"portal": portal.url, "api_key": "key", "tables": ["walk"]})
        gateway.admin = gateway.add_client("admin", admin=True)
        yield gateway
        gateway.stop()


def land(city, *records):
    city.write("landing/incoming/walk/1.json", "".join(f"{json.dumps(record)}\n" for record in records))


def stored(city):
    return list(city.folder.glob("landing/published/*/*.csv"))


def extract(city, *flags):
    city.run("publish", "add", "walk", *flags)
    city.run("publish", "run", code=1)
    (path,) = stored(city)
    with path.open(newline="") as file:
        return list(csv.reader(file))


def test_an_undeclared_member_is_published_only_by_name(city):
    city.add_table("walk", STEPS)
    land(city, {"steps": 1, "email": "z@example.org", "zone": "north"})
    assert extract(city) == [["steps"], ["1"]]
    assert 'did you mean "steps"' in city.run("publish", "add", "walk", "--columns", "stesp", code=2).stderr
    city.run("publish", "add", "walk", "--columns", "zone")
    assert extract(city) == [["zone"], ["north"]]


def test_an_undeclared_member_of_a_nested_value_stays_out(city):
    stop = {"properties": {"street": {}}}
    city.add_table("walk", {"properties": {"stops": {"items": stop}, "free": {"type": "object"}}})
    land(city, {"stops": [{"email": "z@example.org", "street": "High"}, 2], "free": {"a": {"b": 1}}})
    assert extract(city)[1] == ['[{"street":"High"},2]', '{"a":{"b":1}}']


def test_a_schema_that_declares_nothing_publishes_nothing_unasked(city):
    city.add_table("walk", {"type": "object"})
    land(city, {"email": "z@example.org", "steps": 1})
    city.run("publish", "add", "walk")
    assert "name some" in city.run("publish", "run", code=1).stdout and not stored(city)
    assert "publish add walk --columns" in city.run("check", code=2).stderr
    assert extract(city, "--columns", "steps") == [["steps"], ["1"]]


def test_records_that_are_no_objects_go_in_one_column(city):
    city.add_table("walk", {"type": "array"})
    land(city, [1, 2])
    assert extract(city) == [["value"], ["[1,2]"]]


@pytest.mark.parametrize("flags", [(), ("--columns", "steps,email,home")])
def test_what_the_table_now_drops_leaves_the_extract(city, flags):
    city.add_table("walk", PEOPLE)
    land(city, {"steps": 1, "email": "z@example.org", "home": {"town": "Ely", "street": "High"}})
    assert extract(city, *flags)[1][1] == "z@example.org"
    city.add_table("walk", PEOPLE, transform={"drop": ["/email", "/home/street"]})
    assert extract(city) == [["steps", "home"], ["1", '{"town":"Ely"}']]


def test_what_the_table_now_hashes_is_hashed_once_whenever_it_landed(city):
    city.add_table("walk", PEOPLE, transform={"hash": ["/email"], "hash_key": "0123456789abcdef"})
    land(city, {"email": "z@example.org"})
    city.start()
    assert city.admin.post("walk", {"email": "z@example.org"}).status == 200
    city.stop()
    (hashed,) = {record["email"] for record in city.landed("walk")} - {"z@example.org"}
    assert [row[1] for row in extract(city)] == ["email", hashed, hashed]


@pytest.mark.parametrize("change", ["transform", "allow-list"])
def test_a_running_server_takes_back_what_a_reload_withdraws(city, change):
    city.add_table("walk", PEOPLE)
    land(city, {"steps": 1, "email": "z@example.org"})
    city.run("publish", "add", "walk")
    city.start()
    wait_for(lambda: city.admin.get("/api/_datasets/walk/log").json["attempts"], "an attempt")
    (first,) = stored(city)
    if change == "transform":
        city.add_table("walk", PEOPLE, transform={"drop": ["/email"]})
    else:
        city.configure(publish=city.settings["publish"] | {"tables": []})
    wait_for(lambda: not first.exists(), "the extract to go", timeout=30)


def test_extracts_leave_a_store_that_is_no_longer_used(city):
    city.add_table("walk", STEPS)
    city.configure(sinks={name: {"type": "local", "path": name} for name in ("landing", "open")})
    extract(city)
    city.configure(publish=city.settings["publish"] | {"store": "open"})
    city.run("publish", "run", code=1)
    assert not stored(city) and list(city.folder.glob("open/published/*/*.csv"))


def test_a_number_kept_as_text_is_no_formula(city):
    numbers, formulas = ["-12.50", "+1,200.5", "-1e-3"], ["-2+3", "-E3", "-1e", "+1(2)", "=1", "@1"]
    city.add_table("walk", STEPS)
    land(city, *({"steps": text} for text in numbers + formulas))
    assert [row[0] for row in extract(city)[1:]] == numbers + [f"'{text}" for text in formulas]


def test_properties_behind_references_keep_their_order(city):
    base = {"properties": {"zone": {}, "amount": {}}, "allOf": [{"properties": {"note": {}}}]}
    city.add_table("walk", {"$ref": "#/$defs/walk", "$defs": {"walk": base}})
    land(city, {"amount": 1, "zone": "north"})
    assert extract(city) == [["zone", "amount", "note"], ["north", "1", ""]]


def test_an_edit_is_refused_once_its_version_has_changed_or_gone(city):
    def put(**fields):
        return city.admin.request("PUT", "/api/_datasets/walk", fields)

    city.add_table("walk", PEOPLE)
    city.start()
    first = put(accesslevel="non-public", columns=["steps"], version=0).json["version"]
    assert city.admin.request("POST", "/api/_datasets/walk/run").status == 202
    second = put(notes="one", version=first).json["version"]
    assert [put(notes="two", version=stale).status for stale in (first, 0)] == [409, 409]
    assert city.admin.request("DELETE", "/api/_datasets/walk").status == 200
    assert put(notes="two", version=second).status == 409
    assert city.admin.get("/api/_datasets").json["datasets"] == []
    assert put(version=0).status == 200
    assert [put(version=stale).status for stale in (first, second)] == [409, 409]


def test_a_removed_dataset_comes_back_no_wider_than_it_was(city):
    city.add_table("walk", PEOPLE)
    city.run("publish", "add", "walk", "--accesslevel", "non-public", "--columns", "steps")
    city.run("publish", "remove", "walk")
    again = json.loads(city.run("publish", "add", "walk", "--notes", "New words", "--json").stdout)
    assert (again["accesslevel"], again["columns"]) == ("non-public", ["steps"])


def test_a_dataset_of_the_first_release_is_named_by_check_and_then_made_afresh(new_gateway):
    gateway = new_gateway()
    shutil.copytree(ROOT / "tests" / "fixtures" / "v0.1", gateway.folder, dirs_exist_ok=True)
    control_list = gateway.folder / "state" / "publish.db"
    before = control_list.read_bytes()
    with Stub(empty_portal) as portal:
        set_up(gateway, portal.url)
        assert "only the properties that its schema declares" in gateway.run("check").stderr
        assert control_list.read_bytes() == before
        (attempt,) = json.loads(gateway.run("publish", "run", "--json").stdout)
        assert attempt["outcome"] == "updated"
        assert "only the properties" not in gateway.run("check").stderr


def test_a_property_that_the_schema_forbids_stays_out(city):
    city.add_table(
        "walk", {"properties": {"email": False, "home": {"properties": {"town": {}, "no": False}}}}
    )
    land(city, {"email": "z@example.org", "home": {"town": "Ely", "no": 7}})
    assert extract(city) == [["home"], ['{"town":"Ely"}']]
