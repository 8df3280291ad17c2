"""Schemas from a URL, against loopback stand-ins."""

import base64
import json

import pytest

from support.gateway import MEAL_SCHEMA, wait_for
from support.stub import Stub, make_certificate

# As the platform ships them: draft 4, with a reference out of "definitions" and a sibling to be ignored.
ONTOLOGY = {
    "$schema": "http://json-schema.org/draft-04/schema#",
    "type": "object",
    "required": ["Meal"],
    "properties": {"Meal": {"type": "string", "$ref": "#/datos"}},
    "datos": {"type": "object", "required": ["id"], "properties": {"id": {"type": "integer"}}},
}


def serve(new_gateway, **schema):
    gateway = new_gateway(tables={"meal": {"schema": {"refresh": "1s"} | schema}})
    gateway.acme = gateway.add_client("acme", grants={"*": ["write"]})
    return gateway.start()


def status(gateway, record, table="meal"):
    return gateway.acme.post(table, record).status


def failure(gateway):
    return wait_for(lambda: gateway.events("schema_fetch_failed"), "a failed fetch")[0]["message"]


@pytest.mark.parametrize(
    "path", ["/controlpanel/api/ontologies/identification/Meal", "/controlpanel/api/ontologies/Meal"]
)
def test_an_onesait_ontology_is_found_at_the_new_path_or_the_old(new_gateway, path):
    def respond(request):
        if request.headers["X-OP-APIKey"] != "platform-secret":
            return 401, {}, b"no rights"
        reply = {"identification": "Meal", "jsonSchema": json.dumps(ONTOLOGY)}
        return (200, {}, reply) if request.path == path else (404, {}, b"not found")

    with Stub(respond) as platform:
        gateway = serve(
            new_gateway, url=platform.url + "/", ontology="Meal", headers={"X-OP-APIKey": "platform-secret"}
        )
        wait_for(lambda: status(gateway, {"Meal": {"id": 1}}) == 200, "the ontology")
        assert status(gateway, {"Meal": {"id": "one"}}) == 422
    assert "platform-secret" not in gateway.log_path.read_text()


def test_a_registry_subject_is_followed_and_its_numbers_stay_exact(new_gateway):
    latest = {"schemaType": "JSON", "schema": '{"properties": {"id": {"maximum": 9007199254740993}}}'}
    with Stub(lambda _: (200, {}, latest)) as registry:
        gateway = serve(
            new_gateway, url=registry.url, subject="raw/meal-value", user="key", password="secret"
        )
        wait_for(lambda: status(gateway, {"id": 9007199254740993}) == 200, "the subject")
        assert status(gateway, {"id": 9007199254740994}) == 422
        latest["schema"] = json.dumps({"required": ["item"]})
        wait_for(lambda: status(gateway, {"id": 1}) == 422, "the next version")

    request = registry.requests[0]
    assert request.target == "/subjects/raw%2Fmeal-value/versions/latest"
    assert request.headers["Authorization"] == "Basic " + base64.b64encode(b"key:secret").decode()


def test_a_table_answers_503_until_it_has_a_schema_and_then_outlives_the_source(new_gateway):
    with Stub(lambda _: (500, {}, b"")) as source:
        gateway = serve(new_gateway, url=source.url + "/meal?token=hidden", pointer="/data/0")
        assert "500" in failure(gateway)
        refused = gateway.acme.post("meal", {"id": 1})
        assert refused.status == 503 and refused.headers["Retry-After"]

        source.respond = lambda _: (200, {}, {"data": [MEAL_SCHEMA]})
        wait_for(lambda: status(gateway, {"id": 1}) == 200, "the schema")
        source.respond = source.hang
        gateway.stop()
        gateway.start()

        assert [status(gateway, {"id": 2}), status(gateway, {})] == [200, 422]
        assert gateway.landed("meal") == [{"id": 1}, {"id": 2}]
        gateway.stop()
    assert "hidden" not in gateway.log_path.read_text()


def test_a_bad_reply_never_replaces_the_last_good_schema(new_gateway):
    bad_replies = {
        "not JSON": b"<html>Sign in</html>",
        "checks anything": {"error": "try later"},
        "/type: must be one of": {"type": "strnig"},
        "cannot resolve": {"$ref": "../../landfall.json"},
    }
    with Stub(lambda _: (200, {}, MEAL_SCHEMA)) as source:
        gateway = serve(new_gateway, url=source.url)
        wait_for(lambda: status(gateway, {"id": 1}) == 200, "the schema")
        for cause, reply in bad_replies.items():
            source.respond = lambda _, reply=reply: (200, {}, reply)
            wait_for(
                lambda cause=cause: any(
                    cause in each["message"] for each in gateway.events("schema_fetch_failed")
                ),
                cause,
            )
            assert [status(gateway, {"id": 1}), status(gateway, {})] == [200, 422]
    assert json.loads((gateway.folder / "state/schemas/meal.json").read_text()) == MEAL_SCHEMA


def test_a_schema_behind_a_private_ca_may_use_the_mapped_folders(new_gateway, tmp_path):
    certificate = make_certificate(tmp_path)
    (tmp_path / "meal.json").write_text(json.dumps(MEAL_SCHEMA))
    with Stub(lambda _: (200, {}, {"$ref": "https://contracts.example/meal.json"}), certificate) as source:
        gateway = new_gateway(
            refs={"https://contracts.example/": str(tmp_path)},
            tables={"meal": {"schema": {"url": source.url, "ca_file": str(certificate)}}},
        )
        gateway.acme = gateway.add_client("acme", grants={"*": ["write"]})
        gateway.start()
        wait_for(lambda: status(gateway, {"id": 1}) == 200, "the schema")
        assert status(gateway, {}) == 422


def test_an_avro_subject_is_not_taken_for_a_json_schema(new_gateway):
    with Stub(lambda _: (200, {}, {"schema": '{"type": "string"}'})) as registry:
        gateway = serve(new_gateway, url=registry.url, subject="meal-value")
        assert "not of the type JSON" in failure(gateway)
        assert status(gateway, '"text"') == 503


def test_a_source_that_hangs_holds_up_no_other_table(new_gateway):
    with Stub() as stuck, Stub(lambda _: (200, {}, MEAL_SCHEMA)) as source:
        stuck.respond = stuck.hang
        gateway = serve(new_gateway, url=stuck.url, timeout="10m")
        wait_for(lambda: stuck.requests, "the first fetch")
        gateway.configure(tables=gateway.settings["tables"] | {"snack": {"schema": source.url}})
        wait_for(lambda: status(gateway, {"id": 1}, "snack") == 200, "the other table")
        gateway.stop()


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"url": "file:///etc/schema.json"}, "url: must start with http"),
        ({"url": "http://127.0.0.1", "pointer": "jsonSchema"}, "pointer: must be a JSON Pointer"),
        ({"url": "http://127.0.0.1", "headers": {"A": "b\r\nC: d"}}, "headers: must map"),
    ],
)
def test_a_wrong_setting_is_named(new_gateway, setting, cause):
    done = new_gateway(tables={"meal": {"schema": setting}}).run("check", code=2)
    assert f"tables.meal.schema.{cause}" in done.stdout + done.stderr


def test_kept_copies_have_a_version_and_a_later_one_is_left_alone(new_gateway):
    with Stub(lambda request: (200, {}, MEAL_SCHEMA)) as source:
        gateway = serve(new_gateway, url=source.url)
        wait_for(lambda: status(gateway, {"id": 1}) == 200, "the schema")
        gateway.stop()
        mark, copy = (gateway.folder / "state/schemas" / name for name in ("format", "meal.json"))
        assert mark.read_text() == "1\n"

        mark.unlink()
        gateway.run("validate", "meal", "-", stdin='{"id": 1}')

        mark.write_text("2\n")
        copy.write_text("{}")
        assert "format version 2" in gateway.run("check", code=2).stderr
        assert "format version 2" in failure(gateway.start())
        assert (status(gateway, {"id": 1}), copy.read_text()) == (503, "{}")
