"""Records within an envelope, and the context that is added to them."""

import gzip
import json
import os
import random
import re

import jsonschema
import pytest

from support.disk import Outage
from support.gateway import MEAL_SCHEMA, ROOT
from support.registry import registry  # noqa: F401

GOOD, OTHER = {"id": 1, "kcal": 310}, {"id": 2, "kcal": 95}
FEAST, WORSE = {"id": 3, "kcal": 9000}, {"id": "four"}
ALLOWS_FEASTS = MEAL_SCHEMA | {"properties": {"id": {"type": "integer"}, "kcal": {"type": "number"}}}
ADD = {"event": {"header": "X-Event"}, "batch": {"envelope": "/meta/batch"}}
LINES, XML = {"Content-Type": "application/x-ndjson"}, {"Content-Type": "text/xml"}
SOAP = """<?xml version="1.0"?>
<soap:Envelope xmlns:soap="http://schemas.xmlsoap.org/soap/envelope/" xmlns:m="urn:meals">
  <soap:Header><m:Batch soap:mustUnderstand="1">0042</m:Batch></soap:Header>
  <soap:Body>
    <m:Export source="a &amp; b">
      <m:Meals>
        <m:Meal><m:id>1</m:id><m:kcal>310</m:kcal></m:Meal>
        <m:Meal><m:id>3</m:id><m:kcal>9000</m:kcal></m:Meal>
      </m:Meals>
      <m:Page><m:next>7</m:next></m:Page>
    </m:Export>
  </soap:Body>
</soap:Envelope>"""
SOAP_ADD = {
    "batch": {"envelope": "/Header/Batch"},
    "source": {"envelope": "/Body/Export/@source"},
    "page": {"envelope": "/Body/Export/Page"},
}
SOAP_CONTEXT = {"batch": "0042", "source": "a & b", "page": {"next": "7"}}


@pytest.fixture
def serve(new_gateway):
    def serve(schema=MEAL_SCHEMA, records="/data", add=None, **settings):
        gateway = new_gateway()
        gateway.add_table(
            "meal", schema, records=records, **({"transform": {"add": add}} if add else {}) | settings
        )
        gateway.acme = gateway.add_client("acme", grants={"meal": ["write"]})
        return gateway.start()

    return serve


def post(gateway, body, headers=None, status=200):
    reply = gateway.acme.post("meal", body, headers)
    assert reply.status == status, reply.body
    return reply.json


def replay(gateway, *arguments):
    return gateway.run("rejects", "replay", "meal", *(arguments or ["--all"]), code=None)


def send(gateway, *arguments, **options):
    env = {
        "LANDFALL_URL": gateway.url,
        "LANDFALL_KEY": gateway.acme.key,
        "XDG_STATE_HOME": str(gateway.folder),
    }
    return gateway.run("send", *arguments, env=env, **options)


def test_the_pointer_leads_to_a_batch_or_one_record_in_each_value(serve):
    gateway = serve()
    bodies = [
        '{"x": {"data": 5}, "d\\u0061ta": [{"id": 1}, {"id": 2, "kcal": 1.50}], "more": [[], {}]}',
        '{"data": {"id": 3}}',
        '[{"data": [{"id": 4}]}, {"data": []}, {"data": {"id": 5}}]',
        '{"data": [{"id": 6}]}\n{"data": [{"id": 7}]}\n',
        '{"data": []}',
    ]
    assert [post(gateway, body)["accepted"] for body in bodies] == [2, 1, 2, 2, 0]
    assert sorted(record["id"] for record in gateway.landed("meal")) == [1, 2, 3, 4, 5, 6, 7]
    assert '{"id":2,"kcal":1.50}\n' in gateway.landed_text("meal")

    gateway.add_table("meal", records="/1/a~1b")
    assert post(gateway, [{"page": 1}, {"a/b": [GOOD, OTHER]}])["accepted"] == 2


def test_a_body_that_lacks_the_records_is_kept_and_told_the_pointer(serve):
    gateway = serve()
    for body in GOOD, [GOOD], {"data": None}, {"Data": [GOOD]}, "7":
        reply = post(gateway, body, status=422)
        assert "there is no /data" in reply["detail"] and reply["kept"]
        assert (reply["errors"][0]["pointer"], reply["errors"][0]["keyword"]) == ("/data", "records")
    assert "/data" in post(gateway, "<a><b/></a>", XML, status=422)["detail"]

    gateway.add_table("meal", records="/Data")
    replay(gateway)
    assert gateway.landed("meal") == [GOOD]


def test_a_flaw_anywhere_in_the_envelope_lands_nothing(serve):
    gateway = serve(add=ADD)
    flaws = {
        '{"data": [{"id": 1}]': "cut off",
        '{"data": [{"id": 1}], "x": [1,]}': "trailing comma",
        '{"x": tru, "data": [{"id": 1}]}': "line 1, column 7",
        '{"data": [{"id": 1}],\n "data": [{"id": 2}]}': "line 2, column 2: this key is repeated",
        '{"data": [{"id": 1}], "meta": {"batch": {"a": 1, "a": 2}}}': 'the key "a" is repeated',
        '{"data": [{"id": 1} {"id": 2}], "meta": {"batch": 1}}': "expected ',' or ']'",
        '{"data": [{"id": 1}], "x": %s}' % ("[" * 5000 + "]" * 5000): "limits.depth",
    }
    for body, cause in flaws.items():
        assert cause in post(gateway, body, status=400)["detail"]
    assert not gateway.landed("meal")


def test_context_comes_from_headers_and_from_before_or_after_the_records(serve):
    gateway = serve(MEAL_SCHEMA | {"additionalProperties": False}, add=ADD)
    many = [{"id": n} for n in range(10, 9000)]
    post(gateway, '{"meta": {"batch": 1.10}, "data": [{"id": 1}]}', {"x-event": 'a "b"'})
    post(gateway, {"data": many, "meta": {"batch": {"n": "late"}}})
    post(gateway, [{"data": OTHER, "meta": {"batch": None}}, {"data": {"id": 3}}])
    assert '{"id":1,"event":"a \\"b\\"","batch":1.10}\n' in gateway.landed_text("meal")
    landed = sorted(gateway.landed("meal"), key=lambda record: record["id"])
    assert landed[1:] == [OTHER | {"batch": None}, {"id": 3}] + [r | {"batch": {"n": "late"}} for r in many]


def test_a_records_own_value_is_not_lost_to_an_added_one(serve):
    gateway = serve(add=ADD)
    reply = post(gateway, {"data": GOOD | {"event": "own"}}, {"X-Event": "other"}, status=422)
    assert (reply["errors"][0]["pointer"], reply["errors"][0]["keyword"]) == ("/event", "add")
    post(gateway, {"data": {"event": "same", "id": 1}}, {"X-Event": "same"})
    assert gateway.landed_text("meal") == '{"id":1,"event":"same"}\n'


def test_added_fields_are_dropped_hashed_and_stamped_like_any(serve):
    add = {"user": {"header": "X-User"}, "meta": {"envelope": "/meta"}}
    rules = {"hash": ["/user"], "drop": ["/meta/email"], "hash_key": "k" * 16, "stamp": "_s", "add": add}
    gateway = serve(MEAL_SCHEMA | {"additionalProperties": False}, transform=rules)
    post(gateway, {"data": GOOD, "meta": {"email": "z@example.org", "n": 1}}, {"X-User": "zoe"})
    [record] = gateway.landed("meal")
    assert list(record) == ["id", "kcal", "user", "meta", "_s"]
    assert re.fullmatch("[0-9a-f]{64}", record["user"]) and record["meta"] == {"n": 1}

    gateway.stop()
    gateway.add_table("meal", transform=rules | {"hash": ["/usr"]})
    assert 'did you mean the added field "user"' in gateway.run("check", code=None).stderr


def test_settings_that_cannot_work_do_not_load(new_gateway):
    gateway = new_gateway()
    secrets = (
        "Authorization x-api-key Cookie aeg-sas-key X-Amz-Firehose-Access-Key Stripe-Signature X-Gitlab-Token"
        " x-functions-key Ocp-Apim-Subscription-Key X-OP-APIKey X-SDC-APPLICATION-ID X-Envoy-Original-Path"
    )
    cases = [({"header": name}, "/data", "may carry a credential") for name in secrets.split()] + [
        ({"header": "X-Event: a"}, "/data", "no colon"),
        ({"header": "X-Event", "envelope": "/a"}, "/data", "must be {"),
        ("X-Event", "/data", "must be {"),
        ({"envelope": "meta.batch"}, "/data", "must be a JSON Pointer"),
        ({"envelope": "/data"}, "/data/items", "beside the records"),
        ({"envelope": "/a"}, "data", "must be a JSON Pointer"),
        ({"envelope": "/a"}, "/data/*", "no *"),
    ]
    for source, records, cause in cases:
        gateway.add_table("meal", records=records, transform={"add": {"x": source}})
        done = gateway.run("check", code=None)
        assert done.returncode and cause in done.stderr, source
    gateway.add_table("meal", transform={"add": {"x": {"header": "Idempotency-Key"}}})
    gateway.run("check")


def test_a_whole_reject_replays_with_its_headers(serve):
    gateway = serve(add=ADD)
    post(gateway, {"data": [GOOD, FEAST], "meta": {"batch": 7}}, {"X-Event": "lunch", "X-Other": "no"}, 422)
    [(_, reason)] = gateway.rejects("bad_records", "meal")
    assert (reason["format"], reason["headers"]) == (2, {"X-Event": "lunch"})
    gateway.add_table("meal", ALLOWS_FEASTS)
    replay(gateway)
    assert gateway.landed("meal") == [record | {"event": "lunch", "batch": 7} for record in (GOOD, FEAST)]


def test_a_split_keeps_each_envelope_with_only_its_refused_records(serve):
    gateway = serve(add=ADD, on_invalid="split")
    first = {"data": [FEAST, GOOD, WORSE], "meta": {"batch": 1}}
    lines = [json.dumps(first), '{"data": [{"id": 8}, {"id": 9', json.dumps({"data": OTHER}), '{"x": 1}']
    lines.append(json.dumps({"meta": {"batch": 2}, "data": FEAST}, indent=1))
    reply = post(gateway, "\n".join(lines), LINES | {"X-Event": "e"}, 207)
    assert (reply["accepted"], reply["rejected"]) == (2, 5)
    assert [(e["line"], e["keyword"]) for e in reply["errors"]] == [
        (1, "maximum"), (1, "type"), (2, "syntax"), (4, "records"), (9, "maximum")
    ]  # fmt: skip
    [(body, _)] = gateway.rejects("bad_records", "meal")
    assert json.loads(body.splitlines()[0]) == first | {"data": [FEAST, WORSE]}

    gateway.add_table("meal", ALLOWS_FEASTS, records="/items", on_invalid="split", transform={"add": ADD})
    replay(gateway)
    replay(gateway)
    expected = [GOOD | {"batch": 1}, OTHER, FEAST | {"batch": 1}, FEAST | {"batch": 2}]
    assert gateway.landed("meal") == [record | {"event": "e"} for record in expected]

    _, reason = gateway.rejects("bad_records", "meal")[-1]
    gateway.write("mended.json", {"data": [{"id": 4}], "meta": {"batch": 1}})
    replay(gateway, reason["id"], "--file", "mended.json")
    assert gateway.landed("meal")[-1] == {"id": 4, "event": "e", "batch": 1}


def test_a_broken_line_is_no_part_of_the_envelope_before_it(serve):
    gateway = serve(on_invalid="split")
    post(gateway, '{"data": [{"id": 1}, 5]}\n"open\n{"data": {"id": 2}}', LINES, 207)
    assert gateway.rejects("bad_records", "meal")[0][0] == b'{"data":[5]}\n"open\n'
    assert gateway.landed("meal") == [{"id": 1}, {"id": 2}]


def test_a_retry_follows_the_first_tries_pointer_and_headers(serve):
    gateway = serve(add=ADD)
    body, key = {"data": [GOOD], "items": [OTHER]}, {"Idempotency-Key": "k"}
    outage = Outage(gateway.folder / "landing/incoming")
    post(gateway, body, key | {"X-Event": "first"}, 503)
    outage.end()
    gateway.add_table("meal", records="/items", transform={"add": ADD})
    for _ in range(2):
        post(gateway, body, key | {"X-Event": "second"})
    assert gateway.landed("meal") == [GOOD | {"event": "first"}]


def test_an_equal_body_under_another_added_header_is_no_repeat(serve):
    gateway = serve(add=ADD, dedupe="body")
    for event in "opened", "closed", "closed":
        post(gateway, {"data": GOOD}, {"X-Event": event})
    assert [record["event"] for record in gateway.landed("meal")] == ["opened", "closed"]


def test_a_record_that_is_an_array_stays_one(serve):
    gateway = serve({"type": "array", "maxItems": 2}, on_invalid="split")
    post(gateway, '{"data": [1, 2]} {"data": [1, 2, 3]}', status=207)
    gateway.add_table("meal", {"type": "array"})
    replay(gateway)
    assert gateway.landed("meal") == [[1, 2], [1, 2, 3]]


@pytest.mark.parametrize(
    "records", ["/Body/Export/Meals", "/Envelope/Body/Export/Meals/Meal", "/soap:Body/m:Export/m:Meals"]
)
def test_soap(serve, records):
    add = SOAP_ADD if ":" not in records else SOAP_ADD | {"batch": {"envelope": "/soap:Header/m:Batch"}}
    gateway = serve(records=records, add=add, on_invalid="split")
    assert [error["line"] for error in post(gateway, SOAP, XML, 207)["errors"]] == [8]
    fault = '<s:Envelope xmlns:s="urn:s"><s:Body><s:Fault>no</s:Fault></s:Body></s:Envelope>'
    assert records in post(gateway, fault, XML, 422)["detail"]
    post(gateway, SOAP[:-5], XML, 400)
    gateway.add_table("meal", ALLOWS_FEASTS)
    replay(gateway)
    assert gateway.landed("meal") == [GOOD | SOAP_CONTEXT, FEAST | SOAP_CONTEXT]


def test_csv_has_no_envelope_to_lack(serve):
    gateway = serve(add=ADD, on_invalid="split")
    post(gateway, "id,kcal\n1,310\n3,9000\n", {"Content-Type": "text/csv", "X-Event": "e"}, 207)
    gateway.add_table("meal", ALLOWS_FEASTS)
    replay(gateway)
    gateway.write("meals.csv", "id,kcal\n2,95\n")
    send(gateway, "meal", "meals.csv")
    assert gateway.landed("meal") == [GOOD | {"event": "e"}, FEAST | {"event": "e"}, OTHER]


def test_dry_runs_validate_and_simulate(serve):
    gateway = serve(add=ADD)
    assert gateway.acme.post("meal?dry_run=true", {"data": [GOOD, OTHER]}).json["accepted"] == 2
    gateway.write("good.json", {"data": [GOOD, OTHER]})
    gateway.write("bare.json", [GOOD])
    assert "2 records are valid" in gateway.run("validate", "meal", "good.json").stdout
    assert "there is no /data" in gateway.run("validate", "meal", "bare.json", code=1).stdout
    assert not gateway.files("", "")
    send(gateway, "--simulate")
    assert gateway.landed("meal") == MEAL_SCHEMA["examples"]


def test_send_cuts_an_envelope_into_requests_that_each_have_its_context(serve):
    gateway = serve(add=ADD, on_invalid="split", body_bytes=2000)
    records = [{"id": n} for n in range(300)]

    def export():
        return json.dumps({"data": records, "meta": {"batch": "b-1"}}, indent=1)

    records[100]["kcal"] = -1
    gateway.write("export.json.gz", gzip.compress(export().encode()))
    assert "export.json.gz:303: /kcal" in send(gateway, "meal", "export.json.gz", code=1).stderr
    records[100]["kcal"] = 1
    gateway.write("export.json.gz", gzip.compress(export().encode()))
    send(gateway, "meal", "export.json.gz")
    assert sorted(gateway.landed("meal"), key=lambda r: r["id"]) == [r | {"batch": "b-1"} for r in records]
    assert "there is no /data" in send(gateway, "meal", "-", stdin=json.dumps(records), code=1).stderr


def test_send_takes_soap_from_a_pipe(serve):
    gateway = serve(ALLOWS_FEASTS, "/Body/Export/Meals", SOAP_ADD)
    send(gateway, "meal", "-", "--batch", "1", stdin=SOAP)
    assert gateway.landed("meal") == [GOOD | SOAP_CONTEXT, FEAST | SOAP_CONTEXT]


def test_the_openapi_document_asks_for_the_envelope(serve):
    gateway = serve(records="/a/1", add=ADD)
    document = gateway.acme.get("/openapi.json").json
    operation = document["paths"]["/api/meal"]["post"]
    assert {"name": "X-Event", "in": "header"}.items() <= operation["parameters"][-1].items()
    schema = operation["requestBody"]["content"]["application/json"]["schema"]
    validator = jsonschema.Draft202012Validator(schema | {"components": document["components"]})
    for body in {"a": [0, [GOOD]]}, [{"a": {"1": GOOD}}], {"a": [GOOD]}, {"a": [0, WORSE]}, GOOD:
        assert validator.is_valid(body) == (gateway.acme.post("meal", body).status == 200), body


def test_any_envelopes_land_what_a_plain_reading_finds(serve):
    """The padding moves the records and the context across the parser's windows."""
    gateway = serve(records="/a/data", add={"batch": {"envelope": "/a/meta/0"}}, on_invalid="split")
    chance, expected, refused = random.Random(1), [], []

    def shuffled(**members):
        return dict(chance.sample(list(members.items()), len(members)))

    def envelope():
        records = [
            {"id": len(expected) + n, "item": '"]}\\' * chance.choice([0, 1, 3000])}
            for n in range(chance.randrange(5))
        ]
        batch, bad = f"é\n{chance.random()}", [FEAST] * chance.randrange(3)
        expected.extend(record | {"batch": batch} for record in records)
        refused.extend(record | {"batch": batch} for record in bad)
        padding = [{"data": "\\"}] * chance.choice([0, 1, 2500])
        return shuffled(a=shuffled(data=records + bad, meta=[batch, 1], x=padding), data=[WORSE])

    for _ in range(int(os.environ.get("LANDFALL_TEST_ROUNDS", 12))):
        values = [envelope() for _ in range(6)]
        dumped = [json.dumps(value, indent=chance.choice([None, 1])) for value in values]
        body, headers = chance.choice([("\n".join(dumped), LINES), ("".join(dumped), {}), (values, {})])
        assert gateway.acme.post("meal", body, headers).status in (200, 207)
    gateway.add_table("meal", ALLOWS_FEASTS)
    replay(gateway)
    assert sorted(map(json.dumps, gateway.landed("meal"))) == sorted(map(json.dumps, expected + refused))


def test_the_manuals_examples(new_gateway):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/envelopes.md").read_text(), re.S | re.M)
    assert len(blocks) == 6
    for (_, settings), (language, body), (_, landed) in blocks[:3], blocks[3:]:
        gateway = new_gateway(**json.loads(settings))
        gateway.add_table("meal")
        gateway.acme = gateway.add_client("acme", grants={"meal": ["write"]})
        post(gateway.start(), body, {"Content-Type": f"application/{language}", "X-Source": "canteen"})
        assert gateway.landed_text("meal") == landed


def test_added_fields_have_typed_columns(new_gateway):
    gateway = new_gateway(sinks={"landing": {"type": "local", "path": "landing", "format": "parquet"}})
    add = ADD | {"page": {"envelope": "/page"}}
    gateway.add_table("meal", records="/data", transform={"add": add}, columns={"/page": "long"})
    gateway.acme = gateway.add_client("acme", grants={"meal": ["write"]})
    post(gateway.start(), {"data": GOOD, "meta": {"batch": "b"}, "page": 7}, {"X-Event": "e"})
    [path] = gateway.files("incoming", "meal")
    assert json.loads(gateway.run("cat", "meal").stdout) == GOOD | {"event": "e", "batch": "b", "page": 7}
    assert b'"/page"' not in path.read_bytes()
    for name, kind in ("event", "string"), ("batch", "string"), ("page", "long"):
        assert f'"name":"{name}","type":"{kind}"'.encode() in path.read_bytes()
    exported = gateway.run("schema", "export", "meal", "--as", "duckdb").stdout
    assert all(name in exported for name in add)


def test_avro_needs_a_field_for_what_is_added(new_gateway, registry):  # noqa: F811
    registry.add("meal-value", {"type": "record", "name": "Meal", "fields": [{"name": "id", "type": "long"}]})
    sink = {"type": "kafka", "brokers": "127.0.0.1:1", "format": "avro", "registry": {"url": registry.url}}
    gateway = new_gateway(sinks={"landing": {"type": "local", "path": "landing"}, "events": sink})
    gateway.add_table(
        "meal", {"properties": {"id": {"type": "integer"}}}, sinks=["events"], transform={"add": ADD}
    )
    gateway.write("new.json", {"properties": {"id": {"type": "integer", "title": "Id"}}})
    assert (
        "no field for /event" in gateway.run("schema", "diff", "--against", "meal", "new.json", code=1).stdout
    )
