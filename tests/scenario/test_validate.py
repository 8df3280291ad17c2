import gzip
import json
from decimal import Decimal

import pytest

from support.gateway import MEAL_SCHEMA, landfall, write_atomically


def verdicts(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def write_files(folder, files):
    for name, content in files.items():
        write_atomically(folder / name, content)
    return list(files)


def test_a_table_judges_files_as_a_post_would_and_stores_nothing(new_gateway):
    gateway = new_gateway()
    gateway.add_table("meal")
    names = write_files(
        gateway.folder,
        {
            "batch.json": [{"id": 1}, {"id": 2}],
            "windows.jsonl": b'\xef\xbb\xbf{"id":1}\r\n\r\n{"id":2,"kcal":-1}\r\n',
            "packed.NDJSON.gz": gzip.compress(b'{"id":1}\n{"id":2}\n'),
            "meal.xml": "<meal><id>7</id><item>00731</item></meal>",
            "broken.json": '{"id": NaN}',
        },
    )

    found = verdicts(gateway.run("validate", "meal", "--json", *names, code=1))

    assert [(each["file"], each["valid"]) for each in found] == list(
        zip(names, [True, False, True, True, False], strict=True)
    )
    assert found[1]["errors"] == [
        {"record": 1, "line": 3, "pointer": "/kcal", "keyword": "minimum", "message": "must be at least 0"}
    ]
    assert "NaN" in found[4]["errors"][0]["message"]
    assert not (gateway.folder / "landing").exists()
    assert (
        "windows.jsonl:3: /kcal: must be at least 0"
        in gateway.run("validate", "meal", names[1], code=1).stdout
    )
    assert gateway.run("validate", "meal", "-", stdin='{"id":1}{"id":2}').stdout == "-: 2 records are valid\n"


def test_a_file_that_a_post_could_not_carry_is_invalid(new_gateway):
    gateway = new_gateway()
    gateway.add_table("meal", body_bytes=20, on_invalid="split")
    write_files(
        gateway.folder,
        {
            "big.json": {"id": 1, "item": "x" * 20},
            "half.jsonl": '{"id":1}\n{}',
            "latin.json": b'{"id":1,"item":"\xea"}',
        },
    )

    assert "limit of 20 bytes" in gateway.run("validate", "meal", "big.json", code=1).stdout
    assert "1 record is invalid" in gateway.run("validate", "meal", "half.jsonl", code=1).stdout
    assert "UTF-8" in gateway.run("validate", "meal", "latin.json", code=1).stdout
    gateway.run("validate", "meal", "latin.json", "--charset", "iso-8859-1")


def test_a_schema_alone_takes_each_file_as_one_value(tmp_path):
    write_files(
        tmp_path,
        {
            "schema.json": b'\xef\xbb\xbf{"type": "array",\r\n "items": {"$ref": "https://example.com/d/day.json"}}',
            "shared/day.json": {"format": "date"},
            "good.json": ["2026-01-31"],
            "bad.json": ["soon"],
        },
    )
    call = ["validate", "--schema", "schema.json", "--ref", "https://example.com/d/=shared", "--json"]

    good, bad = verdicts(landfall(*call, "good.json", "bad.json", cwd=tmp_path, code=1))

    assert good == {"file": "good.json", "valid": True, "errors": []}
    assert (bad["valid"], bad["errors"][0]["pointer"], bad["errors"][0]["keyword"]) == (False, "/0", "format")
    landfall(*call, "--no-formats", "bad.json", cwd=tmp_path)


def test_the_draft_flag_decides_for_a_schema_that_names_none(tmp_path):
    write_files(tmp_path, {"s.json": {"type": "integer"}, "one.json": "1.0"})
    call = ["validate", "--schema", "s.json", "one.json"]

    assert "must be an integer" in landfall(*call, "--draft", "4", cwd=tmp_path, code=1).stdout
    assert landfall(*call, cwd=tmp_path).stdout == "one.json: valid\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["meal", "gone.json"], "gone.json"),
        (["lunch", "x.json"], "lunch"),
        (["meal"], "name a table and then files"),
        (["meal", "x.json", "--no-formats"], "--no-formats goes only with --schema"),
        (["--schema", "schemas/meal.json", "--draft", "3", "x.json"], "--draft takes"),
        (["--schema", "schemas/meal.json", "--ref", "common", "x.json"], "--ref takes URI=DIR"),
    ],
)
def test_a_wrong_call_exits_2_and_names_the_cause(new_gateway, arguments, cause):
    gateway = new_gateway()
    gateway.add_table("meal")
    done = gateway.run("validate", *arguments, code=2)
    assert cause in done.stdout + done.stderr


def test_a_schema_with_a_web_id_still_finds_the_files_beside_it(tmp_path):
    properties = {
        "a": {"$ref": "two words/é.json#/$defs/small"},
        "b": {"$ref": "https://example.com/s/two%20words/%C3%A9.json#/$defs/small"},
    }
    write_files(
        tmp_path,
        {
            "s.json": {"$id": "https://example.com/s/s.json", "properties": properties},
            "two words/é.json": {"$defs": {"small": {"maximum": 1}, "unused": {"type": "broken"}}},
            "record.json": {"a": 2, "b": 2},
        },
    )
    (found,) = verdicts(
        landfall("validate", "--schema", "s.json", "--json", "record.json", cwd=tmp_path, code=1)
    )
    assert [error["pointer"] for error in found["errors"]] == ["/a", "/b"]


def test_a_mapped_reference_stays_inside_its_folder(tmp_path):
    write_files(
        tmp_path,
        {"s.json": {"$ref": "https://example.com/%2e%2e/outside.json"}, "in/x.json": {}, "outside.json": {}},
    )
    done = landfall(
        "validate", "--schema", "s.json", "--ref", "https://example.com/=in", "s.json", cwd=tmp_path, code=2
    )
    assert "cannot resolve" in done.stderr


def test_a_sender_picks_a_version_until_its_file_is_deleted(gateway):
    gateway.write("schemas/meal@1.json", {"type": "object", "required": ["meal_id"]})
    old = {"meal_id": "m1"}

    accepted = gateway.acme.post("meal?schema_version=1", old)
    refused = gateway.acme.post("meal?schema_version=1", {"id": 1})

    assert (accepted.status, accepted.json["schema_version"]) == (200, "1")
    assert (refused.status, refused.json["schema_version"]) == (422, "1")
    assert [reason["schema_version"] for _, reason in gateway.rejects("bad_records", "meal")] == ["1"]
    assert gateway.acme.post("meal", old).status == 422
    gateway.run("validate", "meal", "--schema-version", "1", "-", stdin=json.dumps(old))

    (gateway.folder / "schemas/meal@1.json").unlink()
    gateway.reload()
    assert gateway.acme.post("meal?schema_version=1", old).status == 404
    assert gateway.landed("meal") == [old]


def test_naive_times_and_formats_loosen_only_their_own_table(new_gateway):
    gateway = new_gateway()
    gateway.add_table("strict", MEAL_SCHEMA)
    gateway.add_table("naive", MEAL_SCHEMA, naive_times=True)
    gateway.add_table("loose", MEAL_SCHEMA, formats=False)
    acme = gateway.add_client("acme", grants={"*": ["write"]})
    gateway.start()

    def statuses(time):
        return [
            acme.post(table, {"id": 1, "eaten_at": time}).status for table in ("strict", "naive", "loose")
        ]

    assert statuses("2031-04-09 08:15:00+05:30") == [200, 200, 200]
    assert statuses("2031-04-09T08:15:00") == [422, 200, 200]
    assert statuses("2031-02-30T08:15:00") == [422, 422, 200]


def test_real_webhooks_land_unchanged_but_for_two_with_naive_times(new_gateway, public_data):
    webhooks = public_data / "github-webhooks"
    gateway = new_gateway(schemas=str(webhooks / "schemas"))
    github = gateway.add_client("github", grants={"*": ["write"]})
    gateway.start()
    landed, refused = 0, {}

    for event in sorted((webhooks / "payloads").iterdir()):
        expected = []
        for path in sorted(event.iterdir()):
            reply = github.post(event.name, path.read_bytes())
            if reply.status == 200:
                expected.append(json.dumps(json.loads(path.read_bytes(), parse_float=Decimal), default=str))
            else:
                refused[path] = reply
        lines = gateway.landed_text(event.name).split("\n")[:-1]
        assert sorted(
            json.dumps(json.loads(line, parse_float=Decimal), default=str) for line in lines
        ) == sorted(expected)
        landed += len(lines)

    assert (landed, len(refused)) == (271, 2)
    for reply in refused.values():
        assert reply.status == 422
        assert "/check_run/app/created_at" in [error["pointer"] for error in reply.json["errors"]]
        assert all("offset is missing" in error["message"] for error in reply.json["errors"])
    kept = {body for body, _ in gateway.rejects("bad_records", "check_run")}
    assert kept == {path.read_bytes() for path in refused}
