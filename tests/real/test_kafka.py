"""The Kafka sink against a real broker, read back with kcat. The Schema Registry is a stand-in."""

import base64
import datetime
import io
import itertools
import json
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import fastavro
import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from playwright.sync_api import expect

from support.browser import replay
from support.gateway import MEAL_SCHEMA, wait_for

pytest_plugins = ["support.kafka", "support.registry", "support.browser"]


@pytest.fixture
def sender(new_gateway):
    """sender(sink) gives a client who may write `meal`, which goes to that sink."""

    def make(sink, schema=MEAL_SCHEMA, quarantine="landing", **table):
        gateway = new_gateway(
            sinks={"landing": {"type": "local", "path": "landing"}, "events": sink}, quarantine=quarantine
        )
        gateway.add_table("meal", schema, **{"sinks": ["events"]} | table)
        acme = gateway.add_client("acme", grants={"meal": ["write"]})
        gateway.admin = gateway.add_client("admin", admin=True)
        gateway.start()
        return acme

    return make


def test_each_record_is_one_message_spelled_as_sent(kafka, sender):
    topic = kafka.new_topic(name="raw.meal.acme")
    acme = sender(kafka.sink("raw.{table}.{client}"), sinks=["landing", "events"])
    lines = ['{"id":731000000000000017,"kcal":72.500}', '{"item":"cr\\u00eape, crêpe","id":2}']
    reply = acme.post("meal", "\r\n".join(lines))
    assert reply.status == 200
    messages = kafka.read(topic)
    assert [(message.key, message.value.decode()) for message in messages] == [(None, line) for line in lines]
    common = {"landfall-id": reply.json["id"], "landfall-client": "acme", "landfall-table": "meal"}
    assert [message.headers for message in messages] == [common | {"landfall-record": n} for n in "01"]
    assert acme.gateway.landed_text("meal").splitlines() == lines
    assert acme.gateway.admin.get("/api/check").status == 200


def test_keys_go_to_the_partitions_that_java_clients_choose(kafka, sender):
    topic = kafka.new_topic(partitions=7)
    acme = sender(kafka.sink(topic), {"type": "object"}, key="/user/id")
    keys = ["u-1", "crêpe", "", 731000000000000017, True, [1, "a"], *(f"user{n}" for n in range(30))]
    assert acme.post("meal", [{"user": {"id": key}} for key in [*keys, None]] + [{}]).status == 200
    placed = Counter((m.key, m.partition) for m in kafka.read(topic))
    spelled = [(k if isinstance(k, str) else json.dumps(k, separators=(",", ":"))).encode() for k in keys]
    expected = Counter(zip(spelled, kafka.java_partitions(spelled, 7), strict=True))
    assert [key for key, _ in (placed - expected).elements()] == [None, None]
    assert not expected - placed


def test_a_batch_larger_than_the_producers_queue_arrives_whole_and_in_order(kafka, sender):
    topic = kafka.new_topic()
    acme = sender(
        kafka.sink(topic, properties={"queue.buffering.max.messages": 500, "compression.type": "zstd"})
    )
    assert acme.post("meal", [{"id": n} for n in range(5000)]).status == 200
    assert [message.json["id"] for message in kafka.read(topic)] == list(range(5000))


def test_properties_log_in_and_a_wrong_password_stays_out_of_the_log(kafka, sender):
    def logging_in(password, timeout):
        properties = {"security.protocol": "sasl_plaintext", "sasl.mechanism": "PLAIN"}
        properties |= {"sasl.username": "landfall", "sasl.password": password}
        return sender(kafka.sink(topic, brokers=kafka.login_address, properties=properties, timeout=timeout))

    topic = kafka.new_topic()
    assert logging_in("landfall-test", "60s").post("meal", {"id": 1}).status == 200
    wrong = logging_in("hunter2", "2s")
    assert wrong.post("meal", {"id": 2}).status == 503
    wait_for(lambda: "uthentication" in wrong.gateway.log_path.read_text(), "the cause in the log")
    assert "hunter2" not in wrong.gateway.log_path.read_text()
    assert [message.json for message in kafka.read(topic)] == [{"id": 1}]


def test_a_record_too_large_for_the_topic_is_refused_and_kept_and_harms_no_other(kafka, sender):
    topic = kafka.new_topic(max_message_bytes=4000)
    acme = sender(kafka.sink(topic), on_invalid="split")
    huge, small = {"id": -1, "item": "x" * 5000}, [{"id": n, "item": "y" * 1000} for n in range(50)]
    first = acme.post("meal", huge)
    assert (first.status, "too large for Kafka" in first.body.decode()) == (422, True)
    mixed = acme.post("meal", [*small, huge])
    assert (mixed.status, mixed.json["errors"][0]["record"]) == (207, 50)
    assert [message.json for message in kafka.read(topic)] == small
    assert [json.loads(body) for body, _ in acme.gateway.rejects("bad_records", "meal")] == [huge, huge]


def test_a_missing_topic_is_named_and_is_used_once_it_is_there(kafka, sender):
    acme = sender(kafka.sink("late", timeout="4s", properties={"allow.auto.create.topics": False}))
    assert acme.post("meal", {"id": 1}).status == 503
    wait_for(lambda: "no such topic" in acme.gateway.log_path.read_text(), "the cause in the log")
    kafka.new_topic(name="late")
    wait_for(lambda: acme.post("meal", {"id": 2}).status == 200, "the new topic")


def test_a_retry_under_one_idempotency_key_sends_nothing_more(kafka, sender):
    topic = kafka.new_topic()
    acme = sender(kafka.sink(topic))
    first, second = (acme.post("meal", {"id": 1}, {"Idempotency-Key": "once"}) for _ in range(2))
    assert (second.status, second.body) == (200, first.body)
    assert [message.headers["landfall-id"] for message in kafka.read(topic)] == [first.json["id"]]


def test_a_lowered_topic_limit_is_learned(kafka, sender):
    topic = kafka.new_topic()
    acme = sender(kafka.sink(topic))
    record = {"id": 1, "item": "x" * 5000}
    assert acme.post("meal", record).status == 200
    lower = ConfigEntry("max.message.bytes", "2000", incremental_operation=AlterConfigOpType.SET)
    admin = kafka.admin()
    for change in admin.incremental_alter_configs(
        [ConfigResource("topic", topic, incremental_configs=[lower])]
    ).values():
        change.result()
    wait_for(lambda: acme.post("meal", record).status == 422, "a clear refusal")
    assert acme.post("meal", [{"id": n} for n in range(200)]).status == 200


def test_kafka_as_the_quarantine_keeps_each_body_whole_with_its_reason(kafka, sender):
    topic = kafka.new_topic()
    dead_letters = kafka.new_topic(name=f"{topic}.rejected", max_message_bytes=5000)
    acme = sender(kafka.sink(topic), quarantine="events")
    unreadable, invalid = b'{"item":"cr\xeape' + bytes(range(256)) * 50, b'{"id": "seven"}'
    replies = [acme.post("meal", unreadable), acme.post("meal", invalid)]
    assert [(reply.status, reply.json.get("kept", True)) for reply in replies] == [(400, True), (422, True)]

    *parts, last = kafka.read(dead_letters)
    assert b"".join(part.value for part in parts) == unreadable
    numbering = [(part.headers["landfall-part"], part.headers["landfall-parts"]) for part in parts]
    assert len(parts) > 2 and numbering == [(str(n), str(len(parts))) for n in range(len(parts))]
    assert {(part.key.decode(), part.headers["landfall-zone"]) for part in parts} == {
        (replies[0].json["id"], "bad_files")
    }
    assert (last.value, last.headers["landfall-zone"]) == (invalid, "bad_records")
    assert json.loads(last.headers["landfall-reason"])["errors"][0]["pointer"] == "/id"
    assert kafka.read(topic) == []
    assert 400 <= acme.get("/api/meal/rejects").status < 500


def test_json_schema_messages_name_the_tables_registered_schema(kafka, registry, sender):
    topic = kafka.new_topic()
    registry.authorization = "Basic " + base64.b64encode(b"key:secret").decode()
    login = {"url": registry.url + "/", "user": "key", "password": "secret"}
    acme = sender(kafka.sink(topic, format="json-schema", registry=login))
    assert acme.post("meal", '{"id":1.0}').status == 200

    registry.is_down = True
    acme.gateway.add_table("another")  # a reload that leaves this schema as it was
    assert acme.post("meal", '{"id":2}').status == 200
    newer = MEAL_SCHEMA | {"title": "Meals"}
    acme.gateway.add_table("meal", newer)
    assert acme.post("meal", '{"id":3}').status == 503
    assert acme.gateway.admin.get("/api/check").status == 503
    registry.is_down, registry.refuses_changes = False, True
    assert acme.post("meal", '{"id":3}').status == 503
    wait_for(
        lambda: "incompatible with an earlier" in acme.gateway.log_path.read_text(), "the registry's words"
    )
    registry.refuses_changes = False
    assert acme.post("meal", '{"id":3}').status == 200

    values = [message.value for message in kafka.read(topic)]
    assert [value[5:] for value in values] == [b'{"id":1.0}', b'{"id":2}', b'{"id":3}']
    assert [registry.schema_of(value).get("title") for value in values] == [None, None, "Meals"]
    assert registry.schema_of(values[0])["properties"] == MEAL_SCHEMA["properties"]
    assert {registry.schemas[number]["schemaType"] for number in registry.subjects[f"{topic}-value"]} == {
        "JSON"
    }


def record_of(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": key, "type": kind} for key, kind in fields.items()],
    }


def logical(base, name, **more):
    return {"type": base, "logicalType": name} | more


MONEY = logical("fixed", "decimal", size=4, precision=9, scale=2) | {"name": "Money"}
EVERY_TYPE = record_of(
    "Meal",
    id="long",
    small=["null", "int"],
    number=["null", "float", "double", "long"],
    item=["null", "string"],
    flag=["null", "boolean"],
    kind=["null", {"type": "enum", "name": "Kind", "symbols": ["hot", "cold"]}],
    raw=["null", "bytes"],
    price=["null", logical("bytes", "decimal", precision=30, scale=3)],
    cost=["null", MONEY],
    tip=["null", "Money"],
    day=["null", logical("int", "date")],
    hour=["null", logical("int", "time-millis")],
    at=["null", logical("long", "timestamp-micros")],
    tags=["null", {"type": "map", "values": {"type": "array", "items": "string"}}],
    side=["null", record_of("Drink", ml="int"), "Meal"],
) | {"namespace": "org.example"}
EVERY_TYPE["fields"].append({"name": "source", "type": "string", "default": "app"})
BLANK = {field["name"]: field.get("default") for field in EVERY_TYPE["fields"]}

FITS = [
    ('"small":7e2,"flag":false,"kind":"cold"', {"small": 700, "flag": False, "kind": "cold"}),
    ('"small":-2147483648.0,"source":"web","item":null', {"small": -(2**31), "source": "web"}),
    ('"number":731000000000000017', {"number": 731000000000000017}),
    ('"number":0.1', {"number": 0.1}),
    ('"item":"cr\\u00eape\\u0000!","raw":"\\u0000\\u00ff"', {"item": "crêpe\0!", "raw": b"\0\xff"}),
    ('"item":"","raw":"","tags":{}', {"item": "", "raw": b"", "tags": {}}),
    ('"price":123456789012345678901234.5', {"price": Decimal("123456789012345678901234.500")}),
    (
        '"price":-0.128,"cost":-1.29,"tip":"1.28"',
        {"price": Decimal("-0.128"), "cost": Decimal("-1.29"), "tip": Decimal("1.28")},
    ),
    ('"price":-0.0,"cost":1E+2', {"price": Decimal(0), "cost": Decimal(100)}),
    (
        '"day":"1969-12-31","hour":"08:15:00.25"',
        {"day": datetime.date(1969, 12, 31), "hour": datetime.time(8, 15, 0, 250000)},
    ),
    (
        '"at":"2031-04-09 08:15:00.1234567+05:30"',
        {"at": datetime.datetime(2031, 4, 9, 2, 45, 0, 123456, datetime.UTC)},
    ),
    (
        '"tags":{"a":["x","y"],"b":[]},"side":{"ml":250}',
        {"tags": {"a": ["x", "y"], "b": []}, "side": {"ml": 250}},
    ),
    ('"side":{"id":2,"side":{"id":3}}', {"side": BLANK | {"id": 2, "side": BLANK | {"id": 3}}}),
    ('"flag":true', {"flag": True}),
]
MISFITS = [
    ('{"small":1}', "/id"),
    ('{"id":9223372036854775808}', "/id"),
    ('{"id":1.5}', "/id"),
    ('{"id":1e999999999999999999999}', "/id"),
    ('{"id":1,"small":2147483648}', "/small"),
    ('{"id":1,"number":1e999}', "/number"),
    ('{"id":1,"item":7}', "/item"),
    ('{"id":1,"kind":"tepid"}', "/kind"),
    ('{"id":1,"raw":"€"}', "/raw"),
    ('{"id":1,"price":0.0001}', "/price"),
    ('{"id":1,"cost":12345678.99}', "/cost"),
    ('{"id":1,"tip":"tepid"}', "/tip"),
    ('{"id":1,"day":"2031-02-30"}', "/day"),
    ('{"id":1,"tags":{"a/b":["x",null]}}', "/tags/a~1b/1"),
    ('{"id":1,"side":{"id":2,"side":{"ml":"tepid"}}}', "/side/side/ml"),
    ('{"id":1,"colour":"tepid"}', "/colour"),
]


def decoded(registry, message):
    stream = io.BytesIO(message.value[5:])
    record = fastavro.schemaless_reader(stream, registry.schema_of(message.value))
    assert stream.read() == b""
    return record


def test_avro_keeps_what_fits_and_names_the_field_of_what_does_not(kafka, registry, sender):
    topic = kafka.new_topic()
    sink = kafka.sink(topic, format="avro", registry={"url": registry.url}, avro_schemas="avro")
    acme = sender(sink, {"type": "object"}, on_invalid="split", key="/id")
    acme.gateway.write("avro/meal.avsc", b"\xef\xbb\xbf" + json.dumps(EVERY_TYPE, indent=2).encode())
    misfits = [text for text, _ in MISFITS]
    reply = acme.post("meal", "\n".join(misfits + [f'{{"id":1,{text}}}' for text, _ in FITS]))
    assert reply.status == 207, reply.body
    assert [(e["record"], e["pointer"]) for e in reply.json["errors"]] == list(
        enumerate(at for _, at in MISFITS)
    )
    assert b"tepid" not in reply.body
    messages = kafka.read(topic)
    assert [decoded(registry, message) for message in messages] == [
        BLANK | {"id": 1} | want for _, want in FITS
    ]
    assert {message.key for message in messages} == {b"1"}
    ((kept, _),) = acme.gateway.rejects("bad_records", "meal")
    assert kept.decode().splitlines() == misfits


def test_avro_follows_the_subjects_latest_schema_and_outlasts_the_registry(kafka, registry, sender):
    topic = kafka.new_topic()
    sink = kafka.sink(topic, format="avro", registry={"url": registry.url, "refresh": "1ms"})
    acme = sender(sink, sinks=["landing", "events"])
    assert acme.post("meal", {"id": 1}).status == 503
    registry.add(f"{topic}-value", record_of("Loop", again="Loop"))
    assert acme.post("meal", {"id": 1}).status == 503
    registry.add(f"{topic}-value", record_of("Meal", id="long"))
    assert acme.post("meal", {"id": 1, "item": "tea"}).status == 422
    assert acme.gateway.landed("meal") == []

    registry.add(f"{topic}-value", record_of("Meal", id="long", item="string"))
    wait_for(lambda: acme.post("meal", {"id": 1, "item": "tea"}).status == 200, "the new schema")
    registry.is_down = True
    assert acme.post("meal", {"id": 2, "item": "jam"}).status == 200
    assert [decoded(registry, message) for message in kafka.read(topic)] == acme.gateway.landed("meal")


def test_with_register_off_only_a_schema_that_is_there_is_used(kafka, registry, sender):
    topic, schema = kafka.new_topic(), record_of("Meal", id="long")
    sink = kafka.sink(
        topic, format="avro", registry={"url": registry.url, "register": False}, avro_schemas="avro"
    )
    acme = sender(sink)
    acme.gateway.write("avro/meal.avsc", schema)
    assert (acme.post("meal", {"id": 1}).status, registry.subjects) == (503, {})
    registry.add(f"{topic}-value", json.dumps(schema, separators=(",", ":")))
    assert acme.post("meal", {"id": 1}).status == 200


def test_a_buffered_record_is_judged_before_its_202_and_framed_when_it_drains(kafka, registry, sender):
    topic = kafka.new_topic()
    registry.add(f"{topic}-value", record_of("Meal", id="int"))
    acme = sender(kafka.sink(topic, format="avro", registry={"url": registry.url}, buffer=True), key="/id")
    assert [acme.post("meal", {"id": n}).status for n in (1, 2**40, 3)] == [202, 422, 202]
    wait_for(lambda: len(kafka.read(topic)) == 2, "the drain")
    assert [(m.key, decoded(registry, m)) for m in kafka.read(topic)] == [
        (b"1", {"id": 1}),
        (b"3", {"id": 3}),
    ]


def test_a_minute_without_the_broker_loses_no_acknowledged_record(kafka, sender):
    topics = {"direct": kafka.new_topic(3), "buffered": kafka.new_topic(1)}
    clients = {
        "direct": sender(kafka.sink(topics["direct"], timeout="4s")),
        "buffered": sender(kafka.sink(topics["buffered"], timeout="4s", buffer=True)),
    }
    sent, phase, finished = [], ["before"], threading.Event()

    def send(kind, name):
        for serial in itertools.count():
            began_in = phase[0]
            status = (
                clients[kind].post("meal", [{"id": serial * 5 + n, "item": name} for n in range(5)]).status
            )
            sent.append((kind, began_in if began_in == phase[0] else "between", status, name, serial))
            if finished.wait(0.05):
                return

    def statuses(kind, during):
        return Counter(each[2] for each in list(sent) if each[:2] == (kind, during))

    with ThreadPoolExecutor(6) as pool:
        senders = [pool.submit(send, kind, name) for kind in clients for name in "abc"]
        try:
            wait_for(lambda: statuses("direct", "before")[200] > 20, "load")
            phase[0] = "between"
            kafka.stop(signal.SIGTERM)
            phase[0], back_at = "away", time.monotonic() + 60
            wait_for(lambda: time.monotonic() > back_at, "the minute's end", timeout=120)
            phase[0] = "after"
            kafka.start()
            wait_for(lambda: statuses("direct", "after")[200] > 20, "the recovery", timeout=120)
        finally:
            finished.set()
    for each in senders:
        each.result()
    assert set(statuses("direct", "away")) == {503}
    assert set(statuses("buffered", "away")) == {202}

    def acknowledged(kind):
        good = [
            (name, serial) for each, _, status, name, serial in sent if each == kind and status in (200, 202)
        ]
        return {(name, serial * 5 + n) for name, serial in good for n in range(5)}

    def stored(kind):
        return [(message.json["item"], message.json["id"]) for message in kafka.read(topics[kind])]

    assert acknowledged("direct") <= set(stored("direct"))
    wait_for(lambda: acknowledged("buffered") <= set(stored("buffered")), "the drain", timeout=120)
    first_seen = list(dict.fromkeys(stored("buffered")))
    for name in "abc":
        ids = [number for item, number in first_seen if item == name]
        assert ids == sorted(ids)


@pytest.mark.parametrize("known", [True, False], ids=["from the start", "compacted while in use"])
def test_a_compacted_topic_refuses_only_the_records_with_no_key(kafka, sender, known):
    topic = kafka.new_topic(cleanup_policy="compact,delete" if known else "delete")
    acme = sender(kafka.sink(topic, properties={"linger.ms": 30}), {"type": "object"}, key="/id")
    assert acme.post("meal", {"id": -1}).status == 200
    compact = ConfigEntry("cleanup.policy", "compact", incremental_operation=AlterConfigOpType.SET)
    admin, resource = kafka.admin(), ConfigResource("topic", topic, incremental_configs=[compact])
    admin.incremental_alter_configs([resource])[resource].result()
    probe = ["kcat", "-b", kafka.address, "-P", "-t", topic]
    wait_for(lambda: subprocess.run(probe, input=b"{}", capture_output=True).returncode, "compaction")

    records = [{"id": n} if n % 10 else {} for n in range(1, 101)]
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda record: acme.post("meal", record), records))
    assert [reply.status for reply in replies] == [200 if record else 422 for record in records]
    keys = sorted(int(message.key) for message in kafka.read(topic) if message.key)
    assert keys == [-1] + [record["id"] for record in records if record]
    (error,) = acme.post("meal", [{"id": 0}, {}]).json["errors"]
    assert (error["record"], error["pointer"], error["keyword"]) == (1, "/id", "key")


def test_avro_times_with_no_zone_are_kept_as_written(kafka, registry, sender):
    topic, at = kafka.new_topic(), "2026-03-01T08:15:00+02:00"
    kinds = {"local": "local-timestamp-millis", "instant": "timestamp-millis", "clock": "time-micros"}
    fields = {name: {"type": "long", "logicalType": kind} for name, kind in kinds.items()}
    registry.add(f"{topic}-value", record_of("Meal", **fields))
    acme = sender(kafka.sink(topic, format="avro", registry={"url": registry.url}), {"type": "object"})
    assert acme.post("meal", {"local": at, "instant": at, "clock": "08:15:00.000001-05:00"}).status == 200
    assert decoded(registry, *kafka.read(topic)) == {
        "local": datetime.datetime(2026, 3, 1, 8, 15),
        "instant": datetime.datetime(2026, 3, 1, 6, 15, tzinfo=datetime.UTC),
        "clock": datetime.time(8, 15, 0, 1),
    }


def test_a_reason_that_is_replayed_in_the_console_reaches_the_topic_once(kafka, sender, open_console):
    topic = kafka.new_topic()
    acme = sender(kafka.sink(topic))
    for record in [{"id": number, "kcal": 6000} for number in range(30)] + [{"id": "x"}]:
        assert acme.post("meal", record).status == 422
    acme.gateway.add_table("meal", {"type": "object"})
    page = open_console(acme.gateway.admin, "rejects/meal")
    page.locator("button.cause").first.click()
    replay(page, "30 bodies")
    expect(page.get_by_role("status")).to_contain_text("30 records from 30 bodies landed.")
    assert sorted(message.json["id"] for message in kafka.read(topic)) == list(range(30))
