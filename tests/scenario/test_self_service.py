"""The routes with which a provider finds a delivery, reads a contract and mends a body."""

import contextlib
import json
import sqlite3
from datetime import UTC, datetime, timedelta

import pytest

from support.gateway import MEAL_SCHEMA, wait_for
from support.usage import event_line, put_events, scrape


def replay(gateway, **order):
    return gateway.admin.post("meal/rejects/replay", order)


def test_a_cause_selects_rejects_to_list_replay_in_pages_and_purge(gateway):
    high = [gateway.acme.post("meal", {"id": n, "kcal": 6000}).json["id"] for n in range(5)]
    gateway.acme.post("meal", {"id": "x"})
    page = gateway.acme.get("/api/meal/rejects?max_causes=1").json
    assert (page["count"], page["cause_count"], len(page["causes"])) == (6, 2, 1)
    cause = page["causes"][0]["id"]
    assert cause in gateway.run("rejects", "list", "meal").stdout
    assert (
        "the id that the list"
        in gateway.run("rejects", "replay", "meal", "--cause", "/kcal", code=None).stderr
    )
    assert replay(gateway, cause="0" * 12).status == 404

    gateway.add_table("meal", {"type": "object"})
    first = replay(gateway, cause=cause, limit=2).json
    second = replay(gateway, cause=cause, limit=2, cursor=first["next"]).json
    assert [result["id"] for result in first["results"] + second["results"]] == sorted(high)[:4]
    page = gateway.acme.get(f"/api/meal/rejects?cause={cause}").json
    assert (page["count"], page["waiting"]) == (5, 1)
    assert gateway.acme.get("/api/meal/rejects?state=waiting").json["count"] == 2

    done = json.loads(gateway.run("rejects", "replay", "meal", "--cause", cause, "--json").stdout)
    assert (done["landed"], done["already_replayed"]) == (1, 4)
    assert sorted(record["id"] for record in gateway.landed("meal")) == list(range(5))
    assert gateway.admin.request("DELETE", f"/api/meal/rejects?cause={cause}").json["purged"] == 5
    assert [body for body, _ in gateway.rejects("bad_records", "meal")] == [b'{"id": "x"}']


def test_a_whole_body_and_its_later_errors_are_only_for_its_sender(gateway):
    body = json.dumps([{"id": "x", "item": "a" * 500}] * 150).encode()
    path = f"/api/meal/rejects/{gateway.acme.post('meal', body).json['id']}"
    other = gateway.add_client("other", grants={"meal": ["write"]})
    assert [other.get(f"{path}/{part}").status for part in ("body", "errors")] == [404, 404]
    assert gateway.acme.get(f"{path}/body").body == body
    for skip, records in ((100, range(100, 150)), (150, [])):
        judged = gateway.acme.post(f"meal?dry_run=true&skip_errors={skip}", body)
        assert judged.status == 422
        for reply in (judged, gateway.acme.get(f"{path}/errors?skip={skip}")):
            assert [error["record"] for error in reply.json["errors"]] == list(records)
    assert gateway.admin.get("/api/_audit?action=rejects.view").json["entries"][0]["actor"] == "acme"


def test_receipts_are_listed_either_way_by_state_and_found_without_a_table(gateway):
    ids = [gateway.acme.post("meal", {"id": n if n % 3 else "x"}).json["id"] for n in range(9)]

    def listed(query):
        found, cursor = [], ""
        while cursor is not None:
            page = gateway.acme.get(f"/api/meal/deliveries?limit=2&cursor={cursor}&{query}").json
            found, cursor = found + [each["id"] for each in page["deliveries"]], page["next"]
        return found

    assert listed("order=newest") == sorted(ids, reverse=True)
    assert listed("state=refused") == sorted(ids[::3])
    assert listed("state=refused&order=newest") == sorted(ids[::3], reverse=True)
    assert "buffered, refused or landed" in gateway.acme.get("/api/meal/deliveries?state=lost").json["detail"]

    path = f"/api/_deliveries/{ids[1]}"
    assert gateway.acme.get(path).json["table"] == "meal"
    assert gateway.add_client("other", grants={"meal": ["write"]}).get(path).status == 404
    policy = json.loads((gateway.folder / "policies/acme.json").read_text())
    gateway.write("policies/acme.json", policy | {"grants": {}})
    assert gateway.acme.get(path).status == 404


@pytest.mark.parametrize("order", ["oldest", "newest"])
def test_a_search_through_many_receipts_stops_early_and_goes_on(gateway, order):
    gateway.acme.post("meal", {"id": 1})
    gateway.acme.post("meal", {"id": "x"})
    gateway.stop()
    start = int(datetime.now(UTC).timestamp()) - 3600

    def entry(second, number):
        return (second * 1000).to_bytes(6, "big") + (number + 1).to_bytes(10, "big") + b"\1\0"

    with contextlib.closing(sqlite3.connect(gateway.folder / "state/receipts.db")) as db, db:
        refused, landed = sorted(head for (head,) in db.execute("SELECT head FROM receipt_packs"))
        db.execute("DELETE FROM receipt_packs")
        packs = [(second, landed, entry(second, 0) * 1000) for second in range(start, start + 600)]
        packs += [(second, refused, entry(second, 1)) for second in range(start, start + 600)]
        columns = "table_name, client, at_second, head, entries"
        db.executemany(f"INSERT INTO receipt_packs ({columns}) VALUES ('meal', 'acme', ?, ?, ?)", packs)
    gateway.start()
    pages, cursor = [], ""
    while cursor is not None:
        page = gateway.acme.get(f"/api/meal/deliveries?state=refused&order={order}&cursor={cursor}").json
        pages, cursor = [*pages, [each["id"] for each in page["deliveries"]]], page["next"]
    ids = [each for page in pages for each in page]
    assert (len(pages), len(set(ids))) == (2, 600)
    assert ids == sorted(set(ids), reverse=order == "newest")


def test_a_preview_shows_typed_rows_and_tells_no_hash(new_gateway):
    gateway = new_gateway(sinks={"landing": {"type": "local", "path": "landing", "format": "parquet"}})
    transform = {"hash": ["/item"], "drop": ["/kcal"], "hash_key": "k" * 32}
    gateway.add_table("meal", on_invalid="split", transform=transform)
    acme = gateway.add_client("acme", grants={"meal": ["write"]})
    gateway.start()
    body = '[{"id": 1e3, "item": "tea", "kcal": 2, "cup": 0.50}, {"id": "x"}, {"id": 2}, {"id": 3}]'
    reply = acme.post("meal?dry_run=true&preview=2", body)
    assert (reply.status, reply.json["preview"]) == (
        207,
        [
            {"id": 1000, "item": "(hashed)", "eaten_at": None, "_rescued": '{"/cup":0.50}'},
            {"id": 2, "item": None, "eaten_at": None, "_rescued": None},
        ],
    )
    assert acme.post("meal?preview=2", body).status == 400
    assert gateway.files("incoming", "meal") == []
    fields = {field["pointer"]: field for field in acme.get("/api/meal/contract").json["fields"]}
    assert (fields["/item"]["transform"], fields["/kcal"]["transform"]) == ("hashed", "dropped")
    assert (fields["/eaten_at"]["column_type"], "column" in fields["/kcal"]) == ("timestamp", False)


VISIT = {
    "type": "object",
    "required": ["who", "doses"],
    "properties": {
        "who": {"$ref": "#/$defs/person"},
        "doses": {
            "type": "array",
            "minItems": 1,
            "items": {"type": "number", "exclusiveMinimum": 2, "maximum": 9.5},
        },
        "code": {"anyOf": [{"type": "string", "pattern": "^[A-Z]{3}$"}, {"type": "null"}]},
        "next": {"$ref": "#"},
    },
    "$defs": {
        "person": {
            "description": "The patient.",
            "type": "object",
            "required": ["born", "sex"],
            "additionalProperties": False,
            "properties": {"born": {"type": "string", "format": "date"}, "sex": {"enum": ["f", "m"]}},
        }
    },
}


def test_a_contract_gives_each_field_in_words(gateway):
    gateway.add_table("meal", VISIT)
    fields = gateway.acme.get("/api/meal/contract").json["fields"]
    assert [(each["pointer"], each["type"], each["required"], each["limits"]) for each in fields[1:7]] == [
        ("/who", "an object", True, ["no other fields"]),
        ("/who/born", "a string", True, ["a date such as 2026-01-31"]),
        ("/who/sex", "a string", True, ['one of "f", "m"']),
        ("/doses", "an array", True, ["at least 1 item"]),
        ("/doses/*", "a number", False, ["more than 2", "at most 9.5"]),
        ("/code", "a string or null", False, ["matches ^[A-Z]{3}$"]),
    ]
    assert fields[1]["description"] == "The patient."


@pytest.mark.parametrize(("schema", "settings"), [(VISIT, {}), (MEAL_SCHEMA, {"records": "/body/meals"})])
def test_each_example_is_taken_and_gives_the_same_record(gateway, schema, settings):
    gateway.add_table("meal", schema, **settings)
    examples = gateway.acme.get("/api/meal/contract").json["examples"]
    assert list(examples) == ["application/json", "application/x-ndjson", "text/csv", "application/xml"]
    for kind, body in examples.items():
        assert gateway.acme.post("meal", body, {"Content-Type": kind}).status == 200, kind
    first, *others = gateway.landed("meal")
    assert others == [first] * 3


def test_no_example_is_given_that_would_be_refused(gateway):
    gateway.add_table("meal", VISIT | {"required": ["code"]})
    assert gateway.acme.get("/api/meal/contract").json["examples"] == {}


def test_a_client_is_late_by_its_own_policy_until_it_delivers(new_gateway):
    gateway = new_gateway()
    gateway.add_table("meal")
    gateway.add_table("snack")
    admin = gateway.add_client("admin", admin=True)
    acme = gateway.add_client("acme", grants={"*": ["write"]}, expect_every={"MEAL": "24h", "*": "24h"})
    day = f"{datetime.now(UTC) - timedelta(days=3):%F}"
    put_events(gateway, day, event_line(day))
    gateway.run("stats")
    gateway.start()

    def overdue():
        metrics = scrape(admin)
        return [
            metrics[f'landfall_client_overdue{{client="acme",table="{table}"}}'] for table in ("MEAL", "*")
        ]

    wait_for(lambda: overdue() == [1, 1], "the last delivery to be recalled")
    admin.post("meal", {"id": 1})
    acme.post("snack", {"id": 1})
    assert overdue() == [1, 0]
    acme.post("meal", {"id": 1})
    assert overdue() == [0, 0]

    gateway.stop()
    gateway.add_client("other", expect_every={"meal": "daily"})
    assert (
        "expect_every.meal" in gateway.run("check", code=None).stdout + gateway.run("check", code=None).stderr
    )
