"""What protects data fails closed: a transform that cannot be applied as written stops its table."""

import hmac
import json
import os
import re
import stat

import pytest

from support.disk import PATIENT, local_sink

KEY, OTHER_KEY = "a key of some length", "another key, as long"
TEXT = {"type": "string"}
VISIT = {
    "type": "object",
    "properties": {
        "email": TEXT,
        "user": {"type": "object", "properties": {"phone": TEXT}, "additionalProperties": False},
        "stops": {"type": "array", "items": {"$ref": "#/$defs/stop"}},
    },
    "$defs": {"stop": {"type": "object", "properties": {"place": TEXT}}},
}
CLOSED = {"type": "object", "properties": {"steps": {"type": "integer"}}, "additionalProperties": False}
RECORD = {"email": "z@example.org"}


def hashed(text, key=KEY):
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()


def visits(new_gateway, schema=VISIT, table=None, **settings):
    gateway = new_gateway(**settings)
    gateway.add_table("visit", schema, **table or {})
    gateway.add_table("meal")
    gateway.acme = gateway.add_client("acme", grants={"*": ["write"]})
    return gateway


def statuses(gateway, *tables):
    return [gateway.acme.post(table, RECORD | {"id": 1}).status for table in tables]


def test_a_table_that_is_new_waits_while_the_settings_are_refused(new_gateway):
    gateway = visits(new_gateway).start()
    entry = {"transform": {"drop": ["/email"]}}
    gateway.configure(tables={"call": entry | {"on_invalid": "splitt"}})
    gateway.write("schemas/call.json", VISIT)
    gateway.reload()
    assert statuses(gateway, "call", "visit", "meal") == [503, 200, 200]
    assert any('did you mean "split"' in event["message"] for event in gateway.events("config_problem"))
    gateway.configure(tables={"call": entry})
    assert statuses(gateway, "call") == [200]
    assert gateway.landed("call") == [{"id": 1}]


DROP = '{"drop": ["/email"]}'


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ('{"tables": {"visit": {"transform": DROP, "on_invalid": "splitt"}}}', [503, 200]),
        ('{"tables": {"visit": {"tranform": DROP}}}', [503, 200]),
        ('{"tables": {"visit": DROP}}', [503, 200]),
        ('{"tables": {"visits": {"transform": DROP}}}', [503, 200]),
        ('{"tables": {"visit": {"transform": {"drop": ["email"]}}}}', [503, 200]),
        ('{"tables": {"visit": {"transform": DROP}}, "state": "${NOT_SET_ANYWHERE}"}', [503, 200]),
        ('{"tables": {"visit.json": {"transform": DROP}}}', [503, 200]),
        ('{"tables": {"visit@1": {"transform": DROP}}}', [503, 200]),
        ('{"drop": ["/email"]}', [503, 503]),
        ('{"defaults": {"transform": DROP, "formats": 7}}', [503, 503]),
        ('{"tabels": {"visit": {"transform": DROP}}}', [503, 503]),
        ('{"tables": {"visit": {"transform": DROP,}}}', [503, 503]),
        ('{"tables": {"visit": {“transform”: {“drop”: [“/email”]}}}}', [503, 503]),
        ('{"tables": {"visit": {"transform": DROP}}}'.replace("DROP", DROP).encode("utf-16"), [503, 503]),
        ('{"tables": {"visit": {"on_invalid": "splitt"}}}', [200, 200]),
        ('{"tables": {"visit": {"on_invalid": "split",}}}', [200, 200]),
        ('{"tables": {"to_come": {"transform": DROP}}}', [200, 200]),
    ],
)
def test_refused_settings_stop_the_tables_whose_transform_they_may_change(new_gateway, written, expected):
    gateway = visits(new_gateway).start()
    gateway.write("landfall.json", written if isinstance(written, bytes) else written.replace("DROP", DROP))
    assert statuses(gateway, "visit", "meal") == expected
    gateway.configure()
    assert statuses(gateway, "visit", "meal") == [200, 200]


def test_a_transform_for_no_table_breaks_the_settings(new_gateway):
    gateway = visits(new_gateway, tables={"visits": {"transform": {"drop": ["/email"]}}})
    for command in ("check", "serve"):
        assert 'did you mean "visit"?' in gateway.run(command, code=2, timeout=20).stderr


def test_the_defaults_drop_and_hash_add_to_a_tables_own(new_gateway):
    default = {"drop": ["/email"], "hash": ["/user/phone", "/id"], "hash_key": KEY}
    own = {"stamp": "_by", "hash": ["/id"], "hash_key": OTHER_KEY}
    gateway = visits(new_gateway, table={"transform": own}, defaults={"transform": default}).start()
    assert gateway.acme.post("visit", RECORD | {"id": "7", "user": {"phone": "555"}}).status == 200
    (landed,) = gateway.landed("visit")
    assert landed.pop("_by")["client"] == "acme"
    assert landed == {"id": hashed("7", OTHER_KEY), "user": {"phone": hashed("555")}}


@pytest.mark.parametrize(
    ("pointer", "words"),
    [
        ("/emial", 'did you mean "/email"?'),
        ("/Email", 'did you mean "/email"?'),
        ("/e_mail", 'did you mean "/email"?'),
        ("/users/phone", 'did you mean "/user/phone"?'),
        ("/user.phone", 'did you mean "/user/phone"?'),
        ("/stops/place", 'did you mean "/stops/*/place"?'),
        ("/stops/*/plase", 'did you mean "/stops/*/place"?'),
        ("/stops/0/plase", 'did you mean "/stops/0/place"?'),
        ("/phone", 'did you mean "/user/phone"?'),
        ("/properties/email", 'did you mean "/email"?'),
        ("/stops[*]/place", 'did you mean "/stops/*/place"?'),
        ("/user/mobile", "allows no /user/mobile"),
        ("/email/domain", "allows no /email/domain"),
    ],
)
def test_a_pointer_that_misses_its_field_stops_the_table(new_gateway, pointer, words):
    gateway = visits(new_gateway, table={"transform": {"drop": [pointer]}})
    assert words in gateway.run("check", code=2).stderr
    assert statuses(gateway.start(), "visit", "meal") == [503, 200]


def test_pointers_that_can_be_meant_load(new_gateway):
    drop = ["/note", "/email", "/Email", "/stops/*/gps", "/*/phone"]
    gateway = visits(
        new_gateway, table={"transform": {"drop": drop}}, defaults={"transform": {"drop": "/ssn"}}
    )
    gateway.add_table("walk", CLOSED)
    gateway.run("check")


def test_a_schema_edit_that_renames_a_hidden_field_stops_the_table(new_gateway):
    gateway = visits(new_gateway, table={"transform": {"drop": ["/email"]}}).start()
    gateway.write("schemas/visit@2.json", {"properties": {"eMail": TEXT}})
    assert gateway.acme.post("visit?schema_version=2", {"eMail": "z@example.org"}).status == 503
    gateway.configure(tables={"visit": {"transform": {"drop": ["/email", "/eMail"]}}})
    assert gateway.acme.post("visit?schema_version=2", {"eMail": "z@example.org"}).status == 200
    assert gateway.landed("visit") == [{}]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"key": "/emial"}, 'did you mean "/email"?'),
        ({"key": "/user/phone", "transform": {"drop": ["/user"]}}, "no record would have a key"),
    ],
)
def test_a_kafka_key_that_no_record_can_have_stops_the_table(new_gateway, table, words):
    sinks = {"landing": local_sink(), "events": {"type": "kafka", "brokers": "127.0.0.1:1"}}
    gateway = visits(new_gateway, table=table | {"sinks": ["events"]}, sinks=sinks)
    assert words in gateway.run("check", code=2).stderr


def test_a_changed_hash_key_stops_the_table_until_it_is_confirmed(new_gateway):
    transform = {"hash": ["/email"], "hash_key": "${HASH_KEY}"}
    gateway = visits(new_gateway, table={"transform": transform})
    gateway.env["HASH_KEY"] = KEY
    assert statuses(gateway.start(), "visit") == [200]
    gateway.stop()

    gateway.env["HASH_KEY"] = OTHER_KEY
    advice = re.search(r'"hash_key_fingerprint": "(\w+)"', gateway.run("check", code=2).stderr)
    for _ in range(2):
        assert statuses(gateway.start(), "visit", "meal") == [503, 200]
        gateway.stop()
    gateway.start().configure(
        tables={"visit": {"transform": transform | {"hash_key_fingerprint": advice[1]}}}
    )
    assert statuses(gateway, "visit") == [200]

    gateway.configure(tables={"visit": {"transform": transform}})
    assert statuses(gateway, "visit") == [200]
    gateway.configure(tables={"visit": {"transform": transform | {"hash_key": KEY}}})
    assert statuses(gateway, "visit") == [503]
    emails = [record["email"] for record in gateway.landed("visit")]
    assert emails == [hashed(RECORD["email"], key) for key in (KEY, OTHER_KEY, OTHER_KEY)]

    kept = gateway.folder / "state/hash-keys/visit.json"
    assert KEY not in kept.read_text() and OTHER_KEY not in kept.read_text()
    kept.write_text(json.dumps({"format": 2}))
    assert "format version 2" in gateway.run("check", code=2).stderr


SECRET = {"type": "string", "format": "password", "writeOnly": True}
LOGIN = {"properties": {"name": TEXT, "pin": SECRET}}


@pytest.mark.parametrize(
    ("schema", "pointer"),
    [
        (LOGIN, "/pin"),
        ({"properties": {"pin": {"anyOf": [SECRET, {"type": "null"}]}}}, "/pin"),
        ({"properties": {"all": {"items": {"$ref": "#/$defs/a"}}}, "$defs": {"a": LOGIN}}, "/all/*/pin"),
        ({"additionalProperties": LOGIN}, "/*/pin"),
        ({"patternProperties": {"^user_": LOGIN}, "additionalProperties": False}, "/*/pin"),
    ],
)
def test_a_write_only_field_does_not_land_until_the_operator_has_chosen(new_gateway, schema, pointer):
    gateway = visits(new_gateway, schema)
    assert f"marks {pointer} as" in gateway.run("check", code=2).stderr
    assert gateway.start().acme.post("visit", {}).status == 503
    for action in ("drop", "hash", "keep"):
        gateway.configure(tables={"visit": {"transform": {action: [pointer], "hash_key": KEY}}})
        assert gateway.acme.post("visit", {}).status == 200


def test_a_secret_in_a_recursive_schema_is_not_covered_by_its_first_level(new_gateway):
    schema = {"properties": {"pin": SECRET, "deputy": {"$ref": "#"}}}
    gateway = visits(new_gateway, schema, {"transform": {"drop": ["/pin", "/deputy/pin"]}})
    assert "/deputy/deputy/pin" in gateway.run("check", code=2).stderr


def test_a_partition_folder_may_not_hide_a_field(new_gateway):
    sinks = {"landing": local_sink(layout="{zone}/{table}/Email={client}/landed_date={date}")}
    gateway = visits(new_gateway, sinks=sinks)
    assert 'call it "landed_Email="' in gateway.run("check", code=2).stderr
    assert statuses(gateway.start(), "visit", "meal") == [503, 200]
    gateway.configure(tables={"visit": {"transform": {"drop": ["/email"]}}})
    assert statuses(gateway, "visit") == [200]


def test_check_warns_of_names_that_differ_only_in_case(new_gateway):
    gateway = visits(new_gateway, {"properties": {"user": {"properties": {"id": {}, "ID": {}}}}})
    assert '/user/id and "ID" differ only in letter case' in gateway.run("check").stderr


def test_nothing_that_the_gateway_makes_is_open_to_others(new_gateway):
    sinks = {"landing": local_sink(), "lake": local_sink(PATIENT, "lake")}
    gateway = visits(new_gateway, table={"sinks": ["landing", "lake"]}, sinks=sinks).start(umask=0o022)
    assert gateway.acme.post("visit", RECORD, {"Idempotency-Key": "a"}).status == 202
    assert gateway.acme.post("visit", {"email": 1}).status == 422
    gateway.stop()
    before = os.umask(0o022)
    try:
        gateway.run("drain")
        gateway.run("stats")
    finally:
        os.umask(before)
    made = [path for top in ("landing", "lake", "state") for path in (gateway.folder / top).rglob("*")]
    assert {".json", ".body", ".db"} <= {path.suffix for path in made}
    assert {stat.S_IMODE(path.stat().st_mode) for path in made if path.is_dir()} == {0o750}
    assert {stat.S_IMODE(path.stat().st_mode) for path in made if path.is_file()} <= {0o640, 0o600}


def test_a_changed_hash_key_is_noticed_under_a_wider_pointer(new_gateway):
    gateway = visits(new_gateway, table={"transform": {"hash": ["/stops/0/place"], "hash_key": KEY}}).start()
    for key, status in (OTHER_KEY, 503), (KEY, 200):
        gateway.configure(tables={"visit": {"transform": {"hash": ["/stops/*/place"], "hash_key": key}}})
        assert statuses(gateway, "visit") == [status]
