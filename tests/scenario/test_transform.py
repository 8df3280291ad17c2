"""A table's transform drops, hashes and stamps, after validation."""

import hmac
import json
from datetime import UTC, datetime

import pytest

KEY = "a key of some length"


def hashed(text):
    return hmac.new(KEY.encode(), text.encode(), "sha256").hexdigest()


def serve(new_gateway, schema, **transform):
    gateway = new_gateway()
    gateway.env["HASH_KEY"] = KEY
    gateway.add_table("visit", schema, transform=transform)
    gateway.acme = gateway.add_client("acme", grants={"visit": ["write"]})
    return gateway.start()


def test_named_fields_are_dropped_or_hashed_and_the_rest_keeps_its_bytes(new_gateway):
    gateway = serve(
        new_gateway,
        {},
        drop=["/name", "/stops/*/gps", "/a~1b", "/list/0", "/absent/x"],
        hash=["/email", "/phone", "/fax", "/name", "/stops/1/by"],
        hash_key="${HASH_KEY}",
    )
    sent = (
        '{"n\\u0061me": "Z", "email": "\\u00e9@example.org", "k\\u00e9pt": [1.50, "\\/}\\""], "phone": 555,'
        ' "fax": null, "stops": [{"gps": {"x": [1]}}, {"by": "bus", "gps": 2}, 3], "list": [1, 2], "a/b": 1}'
    )
    assert gateway.acme.post("visit", sent).status == 200
    assert gateway.landed_text("visit") == (
        f'{{"email":"{hashed("é@example.org")}","k\\u00e9pt":[1.50,"\\/}}\\""],"phone":"{hashed("555")}",'
        f'"fax":null,"stops":[{{}},{{"by":"{hashed("bus")}"}},3],"list":[2]}}\n'
    )


def test_a_stamp_says_who_sent_it_and_cannot_be_forged(new_gateway):
    gateway = serve(new_gateway, {}, stamp="_landfall")
    reply = gateway.acme.post("visit", '{} {"_landfall":{"client":"admin"},"id":1}')
    empty, forged = gateway.landed("visit")
    stamp = empty["_landfall"]
    assert (stamp["id"], stamp["client"]) == (reply.json["id"], "acme")
    assert abs(datetime.fromisoformat(stamp["time"]) - datetime.now(UTC)).total_seconds() < 600
    assert forged == {"id": 1, "_landfall": stamp}
    assert "admin" not in gateway.landed_text("visit")


def test_the_schema_and_the_quarantine_see_the_record_as_sent(new_gateway):
    schema = {"required": ["name"], "properties": {"name": {"type": "string"}}, "additionalProperties": False}
    gateway = serve(new_gateway, schema, drop="/name", stamp="meta")
    assert gateway.acme.post("visit", {"name": "Z"}).status == 200
    assert list(gateway.landed("visit")[0]) == ["meta"]
    assert gateway.acme.post("visit", {"name": 7}).status == 422
    assert json.loads(gateway.rejects("bad_records", "visit")[0][0]) == {"name": 7}


@pytest.mark.parametrize(
    ("transform", "words"),
    [
        ({"drop": ["email"]}, "not a JSON Pointer"),
        ({"hash": ["/email"]}, "hash_key"),
        ({"hash": ["/email"], "hash_key": "short"}, "at least 16"),
        ({"mask": ["/email"]}, "mask"),
    ],
)
def test_a_mistaken_transform_fails_the_check(new_gateway, transform, words):
    gateway = new_gateway()
    gateway.add_table("visit", {}, transform=transform)
    done = gateway.run("check", code=None)
    assert done.returncode != 0
    assert words in done.stdout + done.stderr
