"""What is particular to each cloud's push protocol. test_senders.py has what they all are promised."""

import base64
import gzip
import json
import re

import pytest
from azure.core.credentials import AzureKeyCredential
from azure.core.messaging import CloudEvent
from azure.eventgrid import EventGridEvent, EventGridPublisherClient

from support.access import Provider, bearer, jwk, private_key, token
from support.gateway import MEAL_SCHEMA, ROOT
from support.senders import CloudEvents, Delivery, Firehose, PubSub, encoded

GOOD, OTHER, FEAST = {"id": 1, "kcal": 310}, {"id": 2, "kcal": 95}, {"id": 3, "kcal": 9000}
ALLOWS_FEASTS = MEAL_SCHEMA | {"properties": {"id": {"type": "integer"}}}


@pytest.fixture
def serve(new_gateway):
    def serve(sender, add=None, **table):
        gateway = new_gateway()
        add = {name: {"envelope": pointer} for name, pointer in (add or {}).items()}
        gateway.add_table("meal", transform={"add": add}, **table)
        gateway.acme = gateway.add_client("acme", grants={"meal": ["write"]}, sender=sender)
        return gateway.start()

    return serve


def replay_with_feasts(gateway):
    gateway.add_table("meal", ALLOWS_FEASTS)
    gateway.run("rejects", "replay", "meal", "--all", code=None)


def firehose(gateway, data, timestamp=1, id="r-1"):
    body = {"requestId": id, "timestamp": timestamp, "records": [{"data": each} for each in data]}
    headers = {"X-Amz-Firehose-Access-Key": gateway.acme.key, "X-Amz-Firehose-Request-Id": id}
    reply = gateway.request("POST", "/api/meal", body, headers)
    Firehose().check_reply(reply, Delivery([], id))
    return reply.status


def test_a_firehose_record_is_any_bytes_and_none_is_lost(serve):
    gateway = serve("firehose", {"request": "/requestId"})
    lines = b'{"id": 1}\n{"id": \n{"id": 2}{"id": 3}'
    data = [encoded(lines), "", encoded(b"\xff plain"), "not base64!", encoded(gzip.compress(b'[{"id": 4}]'))]
    assert [firehose(gateway, data, timestamp) for timestamp in (1, 2)] == [200, 200]
    assert gateway.landed("meal") == [{"id": n, "request": "r-1"} for n in (1, 2, 3, 4)]
    [(body, _)] = gateway.rejects("bad_records", "meal")
    kept = [json.loads(line) for line in body.splitlines()]
    assert [base64.b64decode(each["data_base64"]) for each in kept[:2]] == [b'{"id":', b"\xff plain"]
    assert (kept[2]["data_base64"], kept[2]["data_error"]) == ("not base64!", "the payload is not base64")


def test_payloads_that_inflate_past_the_limit_together_are_asked_for_again(serve):
    gateway = serve("firehose", body_bytes=100_000)
    assert firehose(gateway, [encoded(gzip.compress(b" " * 60_000 + b'{"id": 1}'))] * 2) == 503
    assert not gateway.files("", "")


def test_a_tables_envelope_lies_within_the_payload(serve):
    gateway = serve("firehose", {"group": "/logGroup", "request": "/requestId"}, records="/logEvents")
    payloads = [{"logEvents": [GOOD, FEAST], "logGroup": "a"}, {"logGroup": "b", "logEvents": [OTHER]}]
    assert firehose(gateway, [encoded(gzip.compress(json.dumps(each).encode())) for each in payloads]) == 200
    replay_with_feasts(gateway)
    expected = [GOOD | {"group": "a"}, OTHER | {"group": "b"}, FEAST | {"group": "a"}]
    assert gateway.landed("meal") == [record | {"request": "r-1"} for record in expected]


def test_pubsub_with_the_manuals_token_rule(serve):
    gateway = serve("pubsub", {"kind": "/message/attributes/kind", "message": "/message/messageId"})
    [text] = re.findall(
        r'^```json\n(\{"sender": "pubsub".*?)^```', (ROOT / "docs/senders.md").read_text(), re.S | re.M
    )
    policy, key = json.loads(text), private_key("RSA")
    [rule] = policy["jwt"]
    with Provider(jwk(key)) as provider:
        rule["jwks_url"] = provider.jwks_url
        gateway.write("policies/acme.json", policy)
        body = PubSub().wrapped(Delivery([GOOD]))
        for subject, status in ("another account", 401), (rule["subject"], 200):
            shown = bearer(token(key, iss="https://accounts.google.com", aud=rule["audience"], sub=subject))
            assert gateway.request("POST", "/api/meal", body, shown).status == status
    assert gateway.landed("meal") == [GOOD | {"kind": "lunch", "message": "d-1"}]


def test_pubsub_data_with_no_wrapping_and_a_message_with_no_data(serve):
    gateway = serve("pubsub")
    assert gateway.acme.post("meal", GOOD | {"message": "hello"}).status == 200
    assert gateway.acme.post("meal", {"message": {"messageId": "1"}, "subscription": "s"}).json["kept"]
    assert gateway.landed("meal") == [GOOD | {"message": "hello"}]


@pytest.mark.parametrize("attempt", [1, 2, 3], ids=["structured", "binary", "batch"])
def test_an_events_attributes_are_reached_alike_in_each_mode_and_in_a_replay(serve, attempt):
    gateway = serve("cloudevents", {"event": "/id", "type": "/type"})
    for id, records in ("é 1", [GOOD, OTHER]), ("2", [FEAST]):
        request = CloudEvents().request(Delivery(records, id, attempt, secret=gateway.acme.key))
        assert gateway.request("POST", *request).status == 200
    assert gateway.acme.key not in "".join(path.read_text() for path in gateway.files("bad_records", "meal"))
    replay_with_feasts(gateway)
    expected = [GOOD | {"event": "é 1"}, OTHER | {"event": "é 1"}, FEAST | {"event": "2"}]
    assert gateway.landed("meal") == [record | {"type": "meal.eaten"} for record in expected]


def test_an_events_data_in_other_forms(serve):
    gateway = serve("cloudevents")
    event = {"specversion": "1.0", "type": "t", "source": "/a", "id": "100%"}
    batch = [
        event | {"source": "/b", "data_base64": encoded(b'{"id": 1}')},
        event | {"source": "/c", "datacontenttype": "text/xml", "data": "<meal><id>2</id></meal>"},
    ]
    assert gateway.acme.post("meal", batch).json["accepted"] == 2
    binary = {f"ce-{name}": value for name, value in event.items()}
    assert gateway.acme.post("meal", "id\n3\n", binary | {"Content-Type": "text/csv"}).status == 200
    assert gateway.acme.post("meal", event | {"data": {"id": 3}}).headers["Idempotent-Replayed"]
    assert gateway.acme.post("meal", event | {"source": "/d", "data": {"id": 4}}).status == 200
    assert sorted(gateway.landed("meal"), key=str) == [{"id": n} for n in (1, 2, 3, 4)]


@pytest.mark.parametrize("sender", ["cloudevents", "eventgrid"])
def test_the_handshake_of_cloudevents(serve, sender):
    gateway = serve(sender)
    asking = {"WebHook-Request-Origin": "events.example"}
    assert "WebHook-Allowed-Origin" not in gateway.request("OPTIONS", "/api/meal", None, asking).headers
    headers = gateway.request("OPTIONS", f"/api/meal?code={gateway.acme.key}", None, asking).headers
    assert (headers["WebHook-Allowed-Origin"], headers["WebHook-Allowed-Rate"]) == ("events.example", "*")


def test_event_grids_handshake_and_its_own_library(serve):
    gateway = serve("eventgrid", {"subject": "/subject"})
    asking = [
        {"eventType": "Microsoft.EventGrid.SubscriptionValidationEvent", "data": {"validationCode": 'a"b'}}
    ]
    reply = gateway.acme.post("meal", asking, {"aeg-event-type": "SubscriptionValidation"})
    assert (reply.status, reply.json) == (200, {"validationResponse": 'a"b'}) and not gateway.files("", "")

    credential = AzureKeyCredential(gateway.acme.key)
    with EventGridPublisherClient(f"{gateway.url}/api/meal", credential, use_env_settings=False) as client:
        own = [
            EventGridEvent(subject, "meal.eaten", data, "1") for subject, data in (("a", GOOD), ("b", FEAST))
        ]
        standard = [CloudEvent("/canteen", "meal.eaten", data=OTHER, subject="c")]
        for events in own, standard, own, standard:
            client.send(events)
    replay_with_feasts(gateway)
    assert gateway.landed("meal") == [
        GOOD | {"subject": "a"},
        OTHER | {"subject": "c"},
        FEAST | {"subject": "b"},
    ]


def test_a_client_with_no_sender_sees_no_change(serve):
    gateway = serve("firehose")
    plain = gateway.add_client("plain", grants={"meal": ["write"]})
    assert plain.post("meal", PubSub().wrapped(Delivery([GOOD]))).status == 422
    assert gateway.request("POST", "/api/meal", GOOD, {"X-Amz-Firehose-Access-Key": plain.key}).status == 401


def test_an_events_csv_needs_no_envelope(serve):
    gateway = serve("cloudevents", {"type": "/type"}, records="/rows")
    headers = {"ce-id": "1", "ce-source": "/canteen", "ce-type": "lunch", "Content-Type": "text/csv"}
    assert gateway.acme.post("meal", "id,kcal\n1,310\n3,9000\n", headers).status == 200
    gateway.add_table("meal", ALLOWS_FEASTS)
    gateway.run("rejects", "replay", "meal", "--all")
    assert gateway.landed("meal") == [GOOD | {"type": "lunch"}, FEAST | {"type": "lunch"}]
