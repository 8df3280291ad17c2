import gzip
import json

import pytest

from support.gateway import MEAL_SCHEMA, landfall, write_atomically


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def infer(text, *flags):
    return json.loads(landfall("schema", "infer", *flags, "-", stdin=text).stdout)


def test_inference_finds_types_required_nullable_and_formats():
    first = {
        "id": 1,
        "kcal": 72.0,
        "at": "2026-03-01T08:15:00Z",
        "by": "a@example.com",
        "tags": [],
        "note": None,
    }
    second = {
        "id": 2,
        "kcal": 3,
        "at": "2026-03-01 08:15:00+01:00",
        "by": None,
        "tags": [{"day": "2026-03-01"}],
    }

    schema = infer(lines([first, second]))

    assert schema["required"] == ["id", "kcal", "at", "by", "tags"]
    assert schema["properties"] == {
        "id": {"type": "integer"},
        "kcal": {"type": "number"},
        "at": {"type": "string", "format": "date-time"},
        "by": {"type": ["string", "null"], "format": "email"},
        "tags": {
            "type": "array",
            "items": {
                "type": "object",
                "required": ["day"],
                "properties": {"day": {"type": "string", "format": "date"}},
            },
        },
        "note": {"$comment": "Only null was seen, so any value is allowed."},
    }
    assert "additionalProperties" not in schema
    assert infer(lines([first]), "--closed")["additionalProperties"] is False


def test_a_format_is_given_only_if_every_sample_has_it():
    found = infer(lines([{"at": "2026-03-01T08:15:00", "day": "2026-03-01", "k": "a:b"}, {"day": "soon"}]))[
        "properties"
    ]
    assert found["day"] == found["k"] == {"type": "string"}
    assert "format" not in found["at"] and "naive_times" in found["at"]["$comment"]


def test_keys_that_keep_changing_become_a_dictionary():
    schema = infer(lines({"steps": {f"user-{n}": {"count": n}}} for n in range(500)))
    assert schema["properties"]["steps"] == {
        "type": "object",
        "additionalProperties": {
            "type": "object",
            "required": ["count"],
            "properties": {"count": {"type": "integer"}},
        },
    }


def test_xml_samples_give_a_schema_that_takes_them(new_gateway):
    gateway = new_gateway()
    meals = "<meal><id>007</id><tag>a</tag><tag>b</tag></meal><meal><id>8</id><tag>c</tag></meal>"
    write_atomically(gateway.folder / "meals.xml", f"<meals>{meals}</meals>")
    gateway.add_table("meal", gateway.run("schema", "infer", "meals.xml").stdout)
    assert "2 records are valid" in gateway.run("validate", "meal", "meals.xml").stdout


def test_every_way_of_saving_the_samples_gives_the_same_schema(tmp_path):
    records = [{"id": n, "item": "crêpe" * 20} for n in range(4000)] + [{"id": 0.5}]
    forms = {
        "a.jsonl": lines(records).encode(),
        "b.json": json.dumps(records).encode(),
        "c.json": b"\xef\xbb\xbf"
        + json.dumps(records, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode(),
        "d.jsonl.gz": gzip.compress(lines(records).encode()),
    }
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content)
        schema = json.loads(landfall("schema", "infer", tmp_path / name).stdout)
        assert (schema["required"], schema["properties"]) == (
            ["id"],
            {"id": {"type": "number"}, "item": {"type": "string"}},
        )


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"id": 1}\n' * 40000 + '{"id": NaN}\n', "line 40001, column 8: "), ("[]", "no record")],
    ids=["NaN", "empty"],
)
def test_samples_that_cannot_be_read_give_the_cause_and_no_schema(text, cause):
    done = landfall("schema", "infer", "-", stdin=text, code=1)
    assert cause in done.stderr and not done.stdout


def test_an_inferred_schema_accepts_every_webhook_that_it_came_from(new_gateway, public_data):
    gateway = new_gateway()
    events = {
        event.name: sorted(event.iterdir()) for event in (public_data / "github-webhooks/payloads").iterdir()
    }
    for event, payloads in events.items():
        gateway.add_table(event, landfall("schema", "infer", "--closed", *payloads).stdout)
    github = gateway.add_client("github", grants={"*": ["write"]})
    gateway.start()

    statuses = [
        github.post(f"{event}?dry_run=true", path.read_bytes()).status
        for event in events
        for path in events[event]
    ]

    assert statuses == [200] * 273
    assert {github.post(f"{event}?dry_run=true", {"other": 1}).status for event in events} == {422}


def changed(**properties):
    return MEAL_SCHEMA | {"properties": MEAL_SCHEMA["properties"] | properties}


def diff(folder, new, *flags, code):
    write_atomically(folder / "old.json", MEAL_SCHEMA)
    write_atomically(folder / "new.json", new)
    return landfall("schema", "diff", "old.json", "new.json", *flags, cwd=folder, code=code).stdout


def test_a_diff_exits_1_only_if_a_change_can_break_someone(tmp_path):
    wider = changed(kcal={"type": "number", "minimum": 0, "maximum": 9000})

    assert "no differences" in diff(tmp_path, MEAL_SCHEMA | {"title": "Meals"}, code=0)
    assert "was added, and is optional" in diff(tmp_path, changed(note={"type": "string"}), code=0)
    assert json.loads(diff(tmp_path, wider, "--json", code=1)) == {
        "breaking": True,
        "changes": [
            {
                "pointer": "/kcal",
                "change": "maximum changed from 5000 to 9000",
                "breaks_senders": "no",
                "breaks_readers": "yes",
            }
        ],
    }
    diff(tmp_path, wider, "--for", "senders", code=0)
    assert "unknown" in diff(
        tmp_path, changed(eaten_at={"type": "string", "format": "date"}), "--for", "senders", code=1
    )


def test_a_diff_can_try_the_new_schema_on_what_has_landed(gateway):
    assert gateway.acme.post("meal", [{"id": 1}, {"id": 2, "note": 5}]).status == 200
    folder = gateway.folder / "landing/incoming/meal"
    (folder / "packed.json.gz").write_bytes(gzip.compress(b'{"id":3,"note":"fine"}\n'))
    (folder / "_SUCCESS").write_text("a downstream job's marker")
    new = changed(note={"type": "string"})

    report = json.loads(diff(gateway.folder, new, "--against", "meal", "--json", code=1))

    assert [change["breaks_senders"] for change in report["changes"]] == ["no"]
    (error,) = report["landed"].pop("errors")
    assert report["landed"] == {"files": 2, "records": 3, "refused": 1}
    assert (error["pointer"], error["line"]) == ("/note", 2)
    assert (gateway.folder / "landing" / error["file"]).is_file()
    write_atomically(gateway.folder / "new.json", changed(note={"type": ["string", "integer"]}))
    assert (
        "refuses 0 of the 3 records" in gateway.run("schema", "diff", "new.json", "--against", "meal").stdout
    )


@pytest.mark.parametrize("name, pack", [("long.json", bytes), ("long.json.gz", gzip.compress)])
def test_a_diff_names_the_right_place_far_into_a_landed_file(gateway, name, pack):
    text = lines({"id": i, "note": 5 if i == 30000 else "fine"} for i in range(40000))
    write_atomically(gateway.folder / "landing/incoming/meal" / name, pack(text.encode()))
    new = changed(note={"type": "string"})

    landed = json.loads(diff(gateway.folder, new, "--against", "meal", "--json", code=1))["landed"]

    assert landed["records"] == 40000
    assert [(error["record"], error["line"]) for error in landed["errors"]] == [(30000, 30001)]


def test_no_webhook_schema_differs_from_itself_but_a_shared_definition_is_followed(tmp_path, public_data):
    original = public_data / "github-webhooks/schemas"
    for path in original.rglob("*.json"):
        write_atomically(tmp_path / path.relative_to(original), path.read_bytes())
    for name, folder in (("old.json", original.resolve()), ("new.json", tmp_path)):
        events = {path.stem: {"$ref": (folder / path.name).as_uri()} for path in original.glob("*.json")}
        write_atomically(tmp_path / name, {"properties": events})
    call = ["schema", "diff", "--json", tmp_path / "old.json", tmp_path / "new.json"]
    assert json.loads(landfall(*call).stdout)["changes"] == []

    user = json.loads((original / "common/user.schema.json").read_text())
    write_atomically(tmp_path / "common/user.schema.json", user | {"required": [*user["required"], "email"]})
    changes = json.loads(landfall(*call, code=1).stdout)["changes"]
    assert any(c["pointer"].endswith("/email") and c["breaks_senders"] == "yes" for c in changes)
