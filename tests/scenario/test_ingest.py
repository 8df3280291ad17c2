"""The main job: what is answered, and what is then on disk."""

import gzip
import json
import os
import re
import uuid

import pytest

from support.gateway import wait_for

NDJSON = {"Content-Type": "application/x-ndjson"}


def test_one_id_names_the_reply_the_file_and_the_log_line(gateway):
    reply = gateway.acme.post("meal", [{"id": 1}, {"id": 2}])
    request_id = reply.json["id"]
    assert reply.status == 200
    assert reply.json == {
        "id": request_id,
        "table": "meal",
        "accepted": 2,
        "rejected": 0,
        "schema_version": "current",
    }
    assert uuid.UUID(request_id).version == 7
    assert reply.headers["X-Request-Id"] == request_id
    assert [path.name for path in gateway.files("incoming", "meal")] == [f"{request_id}.json"]
    assert gateway.landed_text("meal") == '{"id":1}\n{"id":2}\n'
    (line,) = wait_for(lambda: gateway.events("request"))
    assert (line["id"], line["client"], line["status"], line["accepted"]) == (request_id, "acme", 200, 2)


def test_one_bad_record_keeps_the_whole_body_out(gateway):
    body = b'{"id": 1}\n{"id": 2, "kcal": 31337, "item": "confidential"}\n'
    reply = gateway.acme.post("meal", gzip.compress(body), NDJSON | {"Content-Encoding": "gzip"})
    errors = [
        {"record": 1, "line": 2, "pointer": "/kcal", "keyword": "maximum", "message": "must be at most 5000"}
    ]
    assert (reply.status, reply.headers["Content-Type"]) == (422, "application/problem+json")
    assert reply.json["errors"] == errors
    assert gateway.landed("meal") == []
    ((kept, reason),) = gateway.rejects("bad_records", "meal")
    assert kept == body
    assert (
        reason | {"client": "acme", "table": "meal", "schema_version": "current", "errors": errors} == reason
    )
    assert (reason["id"], reason["content_type"]) == (reply.json["id"], "application/x-ndjson")
    gateway.stop()
    assert "confidential" not in reply.body.decode() + gateway.log_path.read_text()


def test_only_the_first_hundred_errors_are_listed_and_bad_json_still_wins(gateway):
    many = "{}\n" * 500
    assert [error["record"] for error in gateway.acme.post("meal", many).json["errors"]] == list(range(100))
    assert gateway.acme.post("meal", many + "{").status == 400


def test_split_lands_the_good_and_keeps_only_the_bad(gateway):
    gateway.add_table("meal", on_invalid="split")
    reply = gateway.acme.post("meal", '{"id":1}\n{"id": "x"}\n{"id":\n{"id":4}\n', NDJSON)
    assert (reply.status, reply.json["accepted"], reply.json["rejected"]) == (207, 2, 2)
    assert [(error["record"], error["line"]) for error in reply.json["errors"]] == [(1, 2), (2, 3)]
    assert gateway.landed("meal") == [{"id": 1}, {"id": 4}]
    assert [body for body, _ in gateway.rejects("bad_records", "meal")] == [b'{"id":"x"}\n{"id":\n']

    assert gateway.acme.post("meal", [{"id": "x"}]).status == 422
    assert gateway.acme.post("meal", '{"id":5}\n{"id":\n').status == 400  # not declared as JSON Lines


def test_without_a_quarantine_a_split_lands_nothing_and_a_refusal_says_so(gateway):
    gateway.add_table("meal", on_invalid="split")
    (gateway.folder / "landing").mkdir(exist_ok=True)
    (gateway.folder / "landing" / "bad_records").touch()
    split = gateway.acme.post("meal", [{"id": 1}, {"id": "x"}])
    assert (split.status, split.json["kept"]) == (503, False)
    assert int(split.headers["Retry-After"]) > 0
    assert "bad_records" not in split.json["detail"]  # no path of ours
    assert gateway.landed("meal") == []
    refused = gateway.acme.post("meal", {"id": "x"})
    assert (refused.status, refused.json["kept"]) == (422, False)


@pytest.mark.parametrize(("body", "status"), [({"id": 1}, 200), ({"id": "x"}, 422), ("{", 400)])
def test_a_dry_run_stores_nothing(gateway, body, status):
    assert gateway.acme.post("meal?dry_run=true", body).status == status
    assert not any(gateway.files(zone, "meal") for zone in ("incoming", "bad_files", "bad_records"))


def test_a_misspelt_dry_run_is_refused_rather_than_landed(gateway):
    assert gateway.acme.post("meal?dry_run=yes", {"id": 1}).status == 400
    assert gateway.landed("meal") == []


def test_an_empty_batch_makes_no_file_and_an_array_schema_takes_arrays_whole(gateway):
    assert gateway.acme.post("meal", []).json["accepted"] == 0
    assert gateway.files("incoming", "meal") == []
    gateway.add_table("pair", {"type": "array"})
    assert gateway.admin.post("pair", [1, 2]).json["accepted"] == 1
    assert gateway.landed("pair") == [[1, 2]]


def test_the_layout_shapes_every_zone(new_gateway):
    layout = "raw/{zone}/{table}/source={client}/v={version}/date={date}/hour={hour}"
    gateway = new_gateway(sinks={"lake": {"type": "local", "path": "lake", "layout": layout}})
    gateway.add_table("meal")
    acme = gateway.add_client("acme", grants={"meal": ["write"]})
    gateway.start()
    assert [acme.post("meal", body).status for body in ({"id": 1}, {}, "{")] == [200, 422, 400]
    folders = {
        str(path.parent.relative_to(gateway.folder)) for path in gateway.folder.glob("lake/raw/**/*.json")
    }
    pattern = r"lake/raw/(\w+)/meal/source=acme/v=current/date=\d{4}-\d\d-\d\d/hour=\d\d"
    assert {re.fullmatch(pattern, folder)[1] for folder in folders} == {
        "incoming",
        "bad_records",
        "bad_files",
    }


def test_several_sinks_each_get_the_records_and_any_failure_is_503(new_gateway):
    sinks = {"landing": {"type": "local"}, "copy": {"type": "local", "path": "copy"}}
    gateway = new_gateway(sinks=sinks, defaults={"sinks": ["landing", "copy"]})
    gateway.add_table("meal")
    admin = gateway.add_client("admin", admin=True)
    acme = gateway.add_client("acme")
    (gateway.folder / "copy").touch()
    gateway.start()
    assert acme.get("/api/check").json == {"status": "failing"}
    report = admin.get("/api/check")
    assert (report.status, [sink["ok"] for sink in report.json["sinks"]]) == (503, [True, False])
    assert "sink copy: write failed" in gateway.run("check", "--connect", code=1).stderr
    assert admin.post("meal", {"id": 1}).status == 503
    assert gateway.request("GET", "/readyz").status == 200

    (gateway.folder / "copy").unlink()
    request_id = admin.post("meal", {"id": 2}).json["id"]
    assert (gateway.folder / "copy/incoming/meal" / f"{request_id}.json").read_text() == '{"id":2}\n'
    wait_for(lambda: acme.get("/api/check").status == 200, "the probe to pass")


def test_a_folder_that_a_reader_clears_away_comes_back(gateway):
    assert gateway.acme.post("meal", {"id": 1}).status == 200
    (gateway.folder / "landing").rename(gateway.folder / "archived")
    assert gateway.acme.post("meal", {"id": 2}).status == 200
    assert gateway.landed("meal") == [{"id": 2}]


def test_stale_staged_files_are_swept_and_fresh_ones_left(gateway):
    staging = gateway.folder / "landing" / "_staging"
    gateway.stop()
    staging.mkdir(parents=True, exist_ok=True)
    for name in ("stale", "fresh"):
        (staging / name).write_text("{")
    os.utime(staging / "stale", (0, 0))
    gateway.start()
    assert gateway.acme.post("meal", {"id": 1}).status == 200
    gateway.stop()
    assert [path.name for path in staging.iterdir()] == ["fresh"]


def test_a_client_learns_of_its_own_tables_only(gateway):
    gateway.add_table("secret")
    assert [(table["name"], table["grants"]) for table in gateway.acme.get("/api").json["tables"]] == [
        ("meal", ["write"])
    ]
    assert gateway.acme.get("/api/meal/schema").json == json.loads(
        (gateway.folder / "schemas/meal.json").read_text()
    )
    assert gateway.acme.post("secret", {}).json["detail"] == gateway.acme.post("absent", {}).json["detail"]
    anywhere = gateway.add_client("anywhere", grants={"*": ["write"]})
    assert [client.post("absent", {}).status for client in (gateway.acme, anywhere, gateway.admin)] == [
        403,
        404,
        404,
    ]


def test_paths_are_forgiving_and_an_alias_is_guarded_like_its_table(gateway):
    gateway.add_table("meal", path="/")
    for path in ("/api/MEAL", "/api/m%65al", "/", f"{gateway.url}/api/meal"):
        assert gateway.acme.request("POST", path, {"id": 1}).json["table"] == "meal"
    assert gateway.request("POST", "/", {"id": 1}).status == 401
    assert gateway.acme.request("POST", "/api/meal%00", {"id": 1}).status == 400
    assert gateway.acme.get("/nowhere").status == 404
    wrong = gateway.acme.get("/api/meal")
    assert (wrong.status, wrong.headers["Allow"]) == (405, "POST, PUT")
    assert gateway.request("HEAD", "/healthz").status == 200
