"""Schemas as people and other tools write them: each means what its author meant, or does not load."""

import json

import jsonschema
import pytest

from support.gateway import landfall
from support.pulls import SQLite, add_job

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
IGLU = {
    "$schema": "http://iglucentral.com/schemas/com.snowplowanalytics.self-desc/schema/jsonschema/1-0-0#",
    "self": {"vendor": "com.example", "name": "click", "format": "jsonschema", "version": "1-0-0"},
}
CITY = {"type": "object", "required": ["city"]}


def field(schema, **root):
    return root | {"type": "object", "properties": {"v": schema}}


def table(new_gateway, schema, **files):
    gateway = new_gateway()
    gateway.add_table("t", schema)
    for name, content in files.items():
        gateway.write(f"schemas/{name}.json", content)
    return gateway


def check(gateway, code):
    done = gateway.run("check", code=code)
    return done.stdout + done.stderr


def refused(gateway, *values, form=("t",)):
    """The values that are refused as `v`."""
    names = [f"{index}.record" for index in range(len(values))]
    for name, value in zip(names, values, strict=True):
        gateway.write(name, {"v": value})
    lines = gateway.run("validate", *form, "--json", *names, code=1).stdout.splitlines()
    return [value for value, line in zip(values, lines, strict=True) if not json.loads(line)["valid"]]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ({"requried": ["a"]}, "required"),
        ({"Required": True}, "required"),
        ({"maximun": "5"}, "maximum"),
        ({"min_length": 1}, "minLength"),
        ({"additionalproperties": False}, "additionalProperties"),
        ({"type ": "string"}, "type"),
        ({"ref": "#"}, "$ref"),
        ({"writeonly": True}, "writeOnly"),
        ({"format": "datetime"}, "date-time"),
        ({"format": "Date_Time"}, "date-time"),
        ({"format": "UUID"}, "uuid"),
        ({"format": "emial"}, "email"),
        ({"format": "date-tiem"}, "date-time"),
        ({"additionalProperty": False}, "additionalProperties"),
        ({"propertys": {"a": {}}}, "properties"),
    ],
)
def test_a_near_miss_breaks_the_schema(new_gateway, written, meant):
    said = check(table(new_gateway, field(written)), code=2)
    assert "t.json: /properties/v/" in said
    assert f'did you mean "{meant}"?' in said


def test_a_near_miss_in_an_edit_leaves_the_last_good_schema_in_force(gateway):
    gateway.write("schemas/meal.json", {"type": "object", "requried": ["id"]})
    gateway.reload()
    assert gateway.acme.post("meal", {}).status == 422


def test_other_tools_words_still_load(new_gateway):
    words = (
        "@type $type _format xrequired x-type when href requires nillable dtype cost note id min tsType "
        "enumNames errorMessage markdownDescription javaType units links $data titel"
    )
    schema = field({"type": "string", "format": "uuid4", "patterns": []} | dict.fromkeys(words.split(), "a"))
    assert refused(table(new_gateway, schema), "a", 1) == [1]


MEANINGS = {
    "nullable": (field({"type": "string", "nullable": True}), ["a", None], [1]),
    "not nullable": (field({"type": "string", "nullable": False}), ["a"], [None]),
    "nullable reference": (
        field({"nullable": True, "allOf": [{"$ref": "#/definitions/a"}]}, definitions={"a": CITY}),
        [None, {"city": 1}],
        [{}, 1],
    ),
    "exclusive flag": (field({"minimum": 0, "exclusiveMinimum": True}), [1], [0]),
    "exclusive number": (field({"exclusiveMaximum": 5}, **DRAFT_4), [4], [5]),
    "tuple": (
        field({"items": [{"type": "string"}], "additionalItems": False}),
        [["a"]],
        [[1], ["a", "b"]],
    ),
    "closed prefix": (field({"prefixItems": [{}], "additionalItems": False}, **DRAFT_7), [[1]], [[1, 2]]),
    "iglu": (field({"minimum": 0, "exclusiveMinimum": True}, **IGLU), [1], [0]),
    "const": (field({"const": 1}, **DRAFT_4), [1], [2]),
    "if": (field({"if": {"minimum": 5}, "then": {"multipleOf": 2}}, **DRAFT_4), [3, 6], [7]),
    "contains": (field({"contains": {"type": "string"}}, **DRAFT_4), [[1, "a"]], [[1]]),
    "unevaluated": (field({"unevaluatedProperties": False}, **DRAFT_7), [{}], [{"a": 1}]),
    "metaschema": (
        field({"$ref": DRAFT_7["$schema"]}),
        [True, CITY],
        [1, {"items": {"type": "text"}}, {"required": "a"}],
    ),
}


@pytest.mark.parametrize(("schema", "good", "bad"), MEANINGS.values(), ids=MEANINGS)
def test_a_keyword_of_another_draft_or_tool_has_its_one_meaning(new_gateway, schema, good, bad):
    gateway = table(new_gateway, schema)
    assert refused(gateway, *good, *bad) == bad
    assert refused(gateway, *good, *bad, form=("--schema", "schemas/t.json")) == bad
    assert "t.json" not in check(gateway, code=0)


def test_the_openapi_document_gives_the_same_verdicts_in_its_own_draft(new_gateway):
    gateway = new_gateway()
    for index, (schema, _, _) in enumerate(MEANINGS.values()):
        gateway.add_table(f"t{index}", schema | {"description": []})
    admin = gateway.add_client("admin", admin=True)
    gateway.start()

    def as_pattern(node):
        """Debian 12's jsonschema takes a property named "$id" for the keyword, and crashes."""
        if "$id" in node.get("properties", {}):
            node.setdefault("patternProperties", {})["^[$]id$"] = node["properties"].pop("$id")
        return node

    components = json.loads(admin.get("/openapi.json").body, object_hook=as_pattern)["components"]

    for index, (_, good, bad) in enumerate(MEANINGS.values()):
        (name,) = [name for name in components["schemas"] if name.endswith(f"t{index}")]
        jsonschema.Draft202012Validator.check_schema(components["schemas"][name])
        judge = jsonschema.Draft202012Validator(
            {"$ref": f"#/components/schemas/{name}", "components": components}
        )
        assert [value for value in good + bad if not judge.is_valid({"v": value})] == bad


def test_a_table_enforces_a_later_keyword_in_a_file_of_another_draft(new_gateway):
    files = {"common/old": DRAFT_4 | {"const": 1}}
    assert refused(table(new_gateway, field({"$ref": "common/old.json"}), **files), 1, 2) == [2]


@pytest.mark.parametrize(
    "document",
    [
        {"openapi": "3.0.3", "info": {}, "paths": {}, "components": {"schemas": {"Order": CITY}}},
        {"swagger": "2.0", "definitions": {"Order": CITY}},
        {"streams": [{"stream": "orders", "schema": CITY}]},
        {"subject": "orders-value", "version": 1, "id": 7, "schema": json.dumps(CITY)},
        {"id": 7, "title": "a sample record"},
        {"name": "orders", "format": "csv", "fields": [{"name": "city"}]},
        DRAFT_7 | {"definitions": {"Order": CITY}},
        {"type": "object", "$defs": {"Order": CITY}},
        {"type": "object", "city": {"type": "string"}},
        {"type": "object", "name": "orders", "schema": CITY},
        {"$ref": "common/all.json"},
        {"$ref": "common/all.json#/definitions"},
    ],
)
def test_a_document_that_is_no_schema_does_not_load(new_gateway, document):
    files = {"common/all": {"definitions": {"Order": CITY}}}
    assert "would accept anything" in check(table(new_gateway, document, **files), code=2)


def test_a_shared_file_beside_the_tables_serves_them_and_takes_no_record(new_gateway):
    shared = {"definitions": {"Place": CITY}}
    gateway = table(new_gateway, field({"$ref": "shared.json#/definitions/Place"}), shared=shared)
    admin = gateway.add_client("admin", grants={"*": ["write"]})
    gateway.start()
    assert [admin.post("t", {"v": value}).status for value in ({"city": 1}, {})] == [200, 422]
    assert admin.post("shared", {}).status == 503


def test_a_schema_may_accept_anything_on_purpose_or_be_part_of_a_document(new_gateway):
    for schema in (
        {},
        DRAFT_7 | {"id": "raw", "title": "Anything", "x-owner": "data"},
        IGLU | {"type": "object", "definitions": {}},
    ):
        table(new_gateway, schema).run("validate", "t", "-", stdin="{}")
    files = {"api/openapi": {"openapi": "3.0.3", "components": {"schemas": {"Order": field(CITY)}}}}
    gateway = table(new_gateway, {"$ref": "api/openapi.json#/components/schemas/Order"}, **files)
    assert refused(gateway, {"city": 1}, {}) == [{}]


def test_an_unknown_dialect_is_told_how_to_load(new_gateway):
    gateway = table(new_gateway, field(CITY, **{"$schema": "https://example.com/meta"}))
    assert '"refs"' in check(gateway, code=2)
    gateway.write("vendor/meta", DRAFT_7)
    gateway.configure(refs={"https://example.com/": "vendor"})
    assert refused(gateway, {"city": 1}, {}) == [{}]


def test_every_command_that_judges_by_a_schema_warns_of_what_it_ignores(new_gateway, tmp_path):
    schema = field({"$ref": "#/definitions/code", "maxLength": 3}, definitions={"code": {}}, **DRAFT_7)
    source = SQLite(tmp_path / "shop.db").with_hourly_orders(days=1).source
    gateway = add_job(new_gateway(), source, schema, time_format="epoch_seconds")
    gateway.add_table("other")
    sender = gateway.add_client("sender", grants={"orders": ["write"]})
    gateway.start()
    gateway.write("new.json", field({}))
    record, warning = '{"id":1,"v":"long"}', '/properties/v/maxLength: is ignored beside "$ref"'

    for command in (
        "validate orders -",
        f"send orders - --dry-run --url {gateway.url} --key {sender.key}",
        "pull run orders --to 2026-01-02",
        "rejects replay orders --all",
        "schema diff new.json --against orders",
    ):
        assert warning in gateway.run(*command.split(), stdin=record).stderr, command
    assert gateway.run("validate", "other", "-", stdin=record).stderr == ""


@pytest.mark.parametrize(
    ("reference", "name", "identity"),
    [
        ("address", "address", {"$id": "address"}),
        ("address", "address", {}),
        ("address#", "common/postal", DRAFT_4 | {"id": "address#"}),
        ("urn:example:address", "common/postal", {"$id": "urn:example:address"}),
        ("https://example.com/address", "postal", {"$id": "https://example.com/address"}),
    ],
)
def test_a_reference_finds_a_file_nearby_by_its_identifier(new_gateway, reference, name, identity):
    gateway = table(new_gateway, field({"$ref": reference}), **{name: identity | CITY})
    assert refused(gateway, {"city": 1}, {}) == [{}]


def test_an_identifier_that_two_files_have_is_not_guessed_at(new_gateway):
    twin = {"$id": "urn:example:address"} | CITY
    said = check(table(new_gateway, field({"$ref": twin["$id"]}), home=twin, work=twin), code=2)
    assert "home.json" in said
    assert "work.json" in said


@pytest.mark.parametrize(
    ("fault", "warning"),
    [
        ({"$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"$ref": "#/$defs/a"}}}, "$ref loop"),
        ({"$defs": {"a": {"$ref": "gone.json"}}}, "cannot resolve"),
        ({"definitions": {"a": {"properties": {"b": {"pattern": "("}}}}}, "regular expression"),
        ({"definitions": {"a": {"requried": []}, "b": "text"}}, 'did you mean "required"'),
        ({"examples": "x"}, "/examples: must be an array"),
        ({"description": []}, "/description: must be a string"),
    ],
)
def test_a_fault_that_no_record_can_meet_is_a_warning(new_gateway, fault, warning):
    gateway = table(new_gateway, field(CITY, **fault))
    assert warning in check(gateway, code=0)
    assert refused(gateway, {"city": 1}, {}) == [{}]


def test_a_served_schema_stands_alone_though_its_definitions_are_malformed(new_gateway):
    gateway = table(new_gateway, field({"$ref": "common/a.json"}, **{"$defs": []}), **{"common/a": CITY})
    admin = gateway.add_client("admin", admin=True)
    gateway.start()
    judge = jsonschema.Draft202012Validator(admin.request("GET", "/api/t/schema").json)
    assert [judge.is_valid({"v": value}) for value in ({"city": 1}, {})] == [True, False]


def test_a_nullable_secret_makes_no_secret_of_other_nulls(new_gateway):
    secret = {"nullable": True, "writeOnly": True, "allOf": [{"type": "string"}]}
    gateway = new_gateway()
    schema = {"properties": {"pin": secret, "v": {"anyOf": [CITY, {"type": "null"}]}}}
    gateway.add_table("t", schema, transform={"drop": ["/pin"]})
    assert refused(gateway, None, {}) == [{}]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_a_schema_in_utf16_gets_advice_that_fits_a_file(new_gateway, encoding):
    said = check(table(new_gateway, json.dumps(CITY).encode(encoding)), code=2)
    assert "save it as UTF-8" in said
    assert "charset" not in said


@pytest.mark.parametrize(
    ("form", "value", "cause"),
    [
        ("duration", "PT1.5S", "a fraction is not allowed"),
        ("duration", "-PT30M", "a sign is not allowed"),
        ("duration", "PT-30M", "a sign is not allowed"),
        ("duration", "PT1H5S", "write 0M"),
        ("duration", "P1W2D", "weeks cannot go with other units"),
        ("date-time", "2031-04-09T08:15:00+0000", "the offset needs a colon"),
        ("date-time", "2031-04-09 08:15:00.5-03", "the offset needs a colon and minutes"),
        ("date-time", "2031-04-09T08:15Z", "the seconds are missing"),
        ("date-time", "2031-04-09T08:15:00+02:00[Europe/Paris]", "a zone's name"),
        ("date-time", "2031-04-09", "the time is missing"),
        ("time", "08:15", "the seconds are missing"),
    ],
)
def test_a_time_of_a_wider_standard_is_told_what_is_wrong(tmp_path, form, value, cause):
    (tmp_path / "s.json").write_text(json.dumps({"format": form}))
    done = landfall("validate", "--schema", "s.json", "-", stdin=json.dumps(value), cwd=tmp_path, code=1)
    assert cause in done.stdout
