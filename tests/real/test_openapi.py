"""The OpenAPI document, as independent tools and a browser see it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import openapi_spec_validator
import pytest
from playwright.sync_api import expect

from support.browser import Proxy, chromium, npm_files  # noqa: F401
from support.gateway import MEAL_SCHEMA, ROOT, environment

OLD_STYLE = {
    "$schema": "http://json-schema.org/draft-04/schema#",
    "id": "https://example.org/visit",
    "type": "object",
    "properties": {
        "fee": {"type": "number", "minimum": 0, "exclusiveMinimum": True, "multipleOf": 0.01},
        "at": {"type": "array", "items": [{"type": "integer"}], "additionalItems": False},
        "next": {"$ref": "#"},
        "who": {"$ref": "#/definitions/a name", "type": "integer"},
    },
    "dependencies": {"fee": ["who"], "at": {"required": ["fee"]}},
    "definitions": {"a name": {"type": "string"}},
}


@pytest.fixture
def busy_gateway(gateway):
    """With tables that have a shared file, an old draft and a second version."""
    gateway.write("schemas/common/place.json", {"type": "string", "maxLength": 3})
    gateway.add_table("walk", {"type": "object", "properties": {"to": {"$ref": "common/place.json"}}})
    gateway.add_table("visit", OLD_STYLE)
    gateway.add_table("meal@1", {"type": "object"})
    return gateway


def test_each_caller_gets_a_valid_document_of_only_its_own_tables(busy_gateway):
    reader = busy_gateway.add_client("reader", grants={"walk": ["read"]})
    anonymous = busy_gateway.request("GET", "/openapi.json")
    acme, reading, admin = (
        each.get("/openapi.json") for each in (busy_gateway.acme, reader, busy_gateway.admin)
    )
    for reply in (anonymous, acme, reading, admin):
        openapi_spec_validator.validate(reply.json)
    assert not re.search(rb"\b(meal|walk|visit)\b|/metrics", anonymous.body)
    assert not re.search(rb"\b(walk|visit)\b|/metrics|/meal/files", acme.body)
    assert "post" in acme.json["paths"]["/api/meal"]
    assert [path for path in reading.json["paths"] if "walk" in path] == ["/api/walk/statistics"]
    assert "walk" not in reading.json["components"]["schemas"]
    assert str(busy_gateway.folder).encode() not in admin.body


def test_every_row_of_the_route_table_is_described(gateway):
    rows = re.findall(r'\{"([A-Z]+)", +"(/[^"]*)"', (ROOT / "server/routes.c").read_text())
    routes = {(method.lower(), path.replace("{table}", "meal").replace("...", "")) for method, path in rows}
    paths = gateway.admin.get("/openapi.json").json["paths"]
    assert {(method, path) for path in paths for method in paths[path]} == routes


def test_a_described_schema_judges_records_as_the_gateway_does(busy_gateway):
    reply = busy_gateway.admin.get("/openapi.json")
    assert b'"multipleOf":0.01}' in reply.body
    cases = [
        ("walk", {"to": "bay"}, True),
        ("walk", {"to": "harbour"}, False),
        ("visit", {"fee": 1, "who": "a", "at": [1], "next": {}}, True),
        ("visit", {"fee": 0, "who": "a"}, False),
        ("visit", {"fee": 1}, False),
        ("visit", {"at": [1]}, False),
        ("visit", {"fee": 1, "who": "a", "at": [1, 2]}, False),
        ("visit", {"next": {"who": 1}}, False),
    ]
    for table, record, is_valid in cases:
        described = jsonschema.Draft202012Validator(reply.json | {"$ref": f"#/components/schemas/{table}"})
        assert described.is_valid(record) == is_valid, record
        assert (busy_gateway.admin.post(table, record).status == 200) == is_valid, record


def test_the_document_follows_a_change_of_schema(gateway):
    gateway.add_table("meal", MEAL_SCHEMA | {"required": ["id", "kcal"]})
    assert gateway.acme.get("/openapi.json").json["components"]["schemas"]["meal"]["required"] == [
        "id",
        "kcal",
    ]


def test_schemathesis_finds_no_server_error_and_no_undocumented_reply(gateway, tmp_path):
    for body in ('{"id":1}', '{"id":"one"}', "{"):
        gateway.acme.post("meal", body)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    done = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{gateway.url}/openapi.json"),
            *("--url", gateway.url, "--header", f"X-API-Key: {gateway.admin.key}", "--checks", checks),
            *("--phases", "examples,coverage,fuzzing", "--max-examples", "10", "--seed", "1"),
            *("--suppress-health-check", "all", "--request-timeout", "60"),
        ],
        cwd=tmp_path,
        env=environment(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
    assert len(gateway.landed("meal")) > 2


@pytest.fixture(scope="module")
def swagger_ui(tmp_path_factory):
    return npm_files("swagger-ui", tmp_path_factory.mktemp("swagger-ui"))


@pytest.mark.parametrize("source", ["pinned", "local"])
def test_a_provider_sends_a_record_from_the_docs_page(new_gateway, chromium, swagger_ui, source):  # noqa: F811
    gateway = new_gateway(**({"swagger_ui": str(swagger_ui)} if source == "local" else {}))
    gateway.add_table("meal")
    acme = gateway.add_client("acme", grants={"meal": ["write"]})
    gateway.start()
    elsewhere = []

    def stand_in_for_the_cdn(route):
        elsewhere.append(route.request.url.rsplit("/", 1)[1])
        route.fulfill(path=swagger_ui / elsewhere[-1], headers={"Access-Control-Allow-Origin": "*"})

    with chromium.new_page() as page:
        page.set_default_timeout(60_000)
        page.route(lambda url: not url.startswith(gateway.url), stand_in_for_the_cdn)
        page.goto(gateway.url + ("/docs" if source == "pinned" else "/docs/"))
        expect(page.get_by_text("/healthz").first).to_be_visible()
        assert page.locator("[integrity]").count() == (2 if source == "pinned" else 0)

        page.get_by_label("API key or token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).not_to_contain_text("Your tables appear")
        expect(page.get_by_text("Send records", exact=True)).to_have_count(0)

        page.get_by_label("API key or token").fill(acme.key)
        page.keyboard.press("Enter")
        page.get_by_text("Send records", exact=True).click()
        expect(page.locator("textarea")).to_have_value(re.compile("porridge"))
        with page.expect_response(re.compile("/api/meal")) as sent:
            page.get_by_role("button", name="Execute").click()
        assert json.loads(sent.value.body())["accepted"] == 1

    assert gateway.landed("meal") == MEAL_SCHEMA["examples"]
    assert sorted(elsewhere) == (["swagger-ui-bundle.js", "swagger-ui.css"] if source == "pinned" else [])


def test_docs_under_a_prefix_sends_each_example_and_forgets_a_key(new_gateway, chromium, swagger_ui):  # noqa: F811
    gateway = new_gateway(swagger_ui=str(swagger_ui))
    record = {"id": 10**29 + 1, "item": 'fish & "chips", <large>'}
    gateway.add_table("meal", MEAL_SCHEMA | {"examples": [record]})
    acme = gateway.add_client("acme", grants={"meal": ["write"]})
    gateway.start()
    types = ["application/json", "application/x-ndjson", "text/csv", "application/xml"]
    with Proxy(gateway) as proxy, chromium.new_page() as page:
        page.set_default_timeout(60_000)
        page.goto(f"{proxy.home}docs/")
        page.get_by_label("API key or token").fill(acme.key)
        page.keyboard.press("Enter")
        page.locator(".opblock-post", has_text="/api/meal").get_by_text("Send records", exact=True).click()
        for kind, start in zip(types, ['{"id', '{"id', "id,item", "<record>"], strict=True):
            page.get_by_label("Request content type").select_option(kind)
            expect(page.locator("textarea")).to_have_value(re.compile(f"^{re.escape(start)}"))
            with page.expect_response(re.compile("/api/meal")) as sent:
                page.get_by_role("button", name="Execute").click()
            assert (sent.value.request.headers["content-type"], sent.value.status) == (kind, 200)

        with proxy.holding("openapi.json"):
            page.get_by_label("API key or token").fill("wrong")
            page.keyboard.press("Enter")
            expect(page.get_by_role("button", name="Execute")).to_have_count(0)
        expect(page.get_by_role("status")).to_have_text("the credential is not valid")
        expect(page.get_by_role("button", name="Execute")).to_have_count(0)
    assert gateway.landed("meal") == [record] * len(types)
