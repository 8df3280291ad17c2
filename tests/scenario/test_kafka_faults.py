"""The Kafka sink's settings, and its answers when the cluster misbehaves."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import mock_kafka as faults
from support.gateway import MEAL_SCHEMA, wait_for
from support.mock_kafka import mock_kafka  # noqa: F401
from support.registry import registry  # noqa: F401
from support.stub import refusing_url


@pytest.fixture
def with_sink(new_gateway):
    """with_sink(**settings) makes a gateway whose broker, unless another is named, is not there."""

    def make(**settings):
        events = {"type": "kafka", "brokers": nowhere.removeprefix("http://")} | settings
        sinks = {"landing": {"type": "local", "path": "landing"}, "events": events}
        gateway = new_gateway(sinks=sinks, quarantine="landing", defaults={"sinks": ["events"]})
        gateway.add_table("meal")
        gateway.acme = gateway.add_client("acme", grants={"meal": ["write"]})
        return gateway

    with refusing_url() as nowhere:
        yield make


@pytest.mark.parametrize(
    "settings, complaint",
    [
        ({"properties": {"acks": 1}}, 'properties.acks: must be "all"'),
        ({"properties": {"request.required.acks": "0"}}, 'must be "all"'),
        ({"properties": {"enable.idempotence": False}}, "must be true"),
        ({"properties": {"delivery.report.only.error": True}}, "must be false"),
        ({"properties": {"test.mock.num.brokers": 1}}, "in memory only"),
        ({"properties": {"transactional.id": "x"}}, "no transaction"),
        ({"properties": {"partitioner": "random"}}, "as Java clients do"),
        ({"properties": {"topic.partitioner": "random"}}, "as Java clients do"),
        ({"properties": {"topic.message.timeout.ms": 0}}, '"timeout"'),
        ({"properties": {"delivery.timeout.ms": 0}}, '"timeout"'),
        ({"properties": {"sasl.jaas.config": "hunter2"}}, "sasl.jaas.config"),
        ({"properties": {"security.protocol": "hunter2"}}, "does not take this value"),
        ({"topic": "raw/{table}"}, "events.topic: must be"),
        ({"topic": "raw.{tabel}"}, "events.topic: must be"),
        ({"topic": "raw", "dead_letter_topic": "raw"}, "must differ"),
        ({"format": "avro"}, "registry: is required"),
        ({"format": "avro", "registry": {"url": "registry:8081"}}, "registry.url: must start with http"),
    ],
)
def test_a_setting_that_would_break_a_promise_is_refused(with_sink, settings, complaint):
    said = with_sink(**settings).run("check", code=2).stderr
    assert complaint in said
    assert "hunter2" not in said


def test_an_absent_broker_gives_503_and_the_log_says_why(with_sink):
    gateway = with_sink(timeout="1s").start()
    reply = gateway.acme.post("meal", {"id": 1})
    assert (reply.status, "Retry-After" in reply.headers) == (503, True)
    assert b"127.0.0.1" not in reply.body
    wait_for(lambda: "Connection refused" in gateway.log_path.read_text(), "the cause in the log")
    assert gateway.acme.get("/api/check").status == 503
    assert gateway.request("GET", "/readyz").status == 200


def test_a_record_past_the_size_limit_is_refused_and_kept_without_a_broker(with_sink):
    gateway = with_sink(message_bytes=2000).start()
    reply = gateway.acme.post("meal", [{"id": 1}, {"id": 2, "item": "x" * 2000}])
    assert reply.status == 422
    assert [(error["record"], error["keyword"]) for error in reply.json["errors"]] == [(1, "size")]
    assert len(gateway.rejects("bad_records", "meal")) == 1


@pytest.fixture
def mocked(with_sink, mock_kafka):  # noqa: F811
    mock_kafka.add_topic("meal")
    gateway = with_sink(brokers=mock_kafka.address, timeout="4s").start()
    wait_for(lambda: gateway.acme.post("meal", {"id": 0}).status == 200, "the first message")
    return gateway.acme, mock_kafka


def test_a_passing_error_is_retried_unseen(mocked):
    acme, cluster = mocked
    cluster.fail_next_produces(faults.NOT_ENOUGH_REPLICAS, faults.NOT_LEADER)
    assert acme.post("meal", {"id": 1}).status == 200


@pytest.mark.parametrize("code", [faults.OUT_OF_ORDER_SEQUENCE, faults.TOPIC_AUTHORIZATION_FAILED])
def test_a_failed_message_is_never_acknowledged_and_the_sink_recovers(mocked, code):
    acme, cluster = mocked
    cluster.fail_next_produces(code)
    assert acme.post("meal", {"id": 1}).status == 503
    wait_for(lambda: acme.post("meal", {"id": 1}).status == 200, "the recovery")
    assert not acme.gateway.rejects("bad_records", "meal")


def test_a_message_that_may_or_may_not_be_stored_gives_503(mocked):
    acme, cluster = mocked
    cluster.set_delay(60_000)
    assert acme.post("meal", {"id": 1}).status == 503


def test_a_buffer_rides_out_the_registry_and_then_registers_the_schema(with_sink, mock_kafka, registry):  # noqa: F811
    mock_kafka.add_topic("meal")
    sink = {"brokers": mock_kafka.address, "format": "json-schema", "registry": {"url": registry.url}}
    gateway = with_sink(buffer=True, **sink).start()
    for title in ("first", "second"):
        registry.is_down = True
        gateway.add_table("meal", MEAL_SCHEMA | {"title": title})
        assert gateway.acme.post("meal", {"id": 1}).status == 202
        registry.is_down = False
        gateway.run("drain", "--timeout", "60s")
        latest = registry.schemas[registry.subjects["meal-value"][-1]]
        assert json.loads(latest["schema"])["title"] == title


def test_both_halves_of_a_split_are_kept_when_the_topic_refuses_the_good_one(with_sink, mock_kafka):  # noqa: F811
    mock_kafka.add_topic("meal")
    mock_kafka.fail_next_produces(faults.INVALID_RECORD)
    gateway = with_sink(brokers=mock_kafka.address, timeout="4s", buffer=True)
    gateway.add_table("meal", on_invalid="split")
    reply = gateway.start().acme.post("meal", [{"id": 1}, {"id": "two"}])
    assert reply.status == 207
    gateway.run("drain", "--timeout", "60s")
    reasons = dict(gateway.rejects("bad_records", "meal"))
    assert set(reasons) == {b'{"id":1}\n', b'{"id":"two"}\n'}
    assert reply.json["id"] in reasons[b'{"id":1}\n']["detail"]


def test_a_refused_batch_is_not_held_against_the_requests_that_shared_it(with_sink, mock_kafka):  # noqa: F811
    mock_kafka.add_topic("meal")
    # The mock never describes a topic, and both requests wait for that, so they share a batch.
    gateway = with_sink(brokers=mock_kafka.address, timeout="8s", properties={"linger.ms": 100}).start()
    mock_kafka.fail_next_produces(faults.INVALID_RECORD, faults.INVALID_RECORD)
    with ThreadPoolExecutor(2) as pool:
        replies = pool.map(lambda count: gateway.acme.post("meal", [{"id": 1}] * count), [1, 2])
        assert sorted(reply.status for reply in replies) == [200, 422]


def test_a_connection_is_not_left_idle_until_a_cloud_drops_it(with_sink, mock_kafka):  # noqa: F811
    mock_kafka.add_topic("meal")
    gateway = with_sink(brokers=mock_kafka.address, properties={"debug": "conf"}).start()
    assert gateway.acme.post("meal", {"id": 1}).status == 200
    for setting in ("connections.max.idle.ms", "metadata.max.age.ms"):
        wait_for(lambda: f"{setting} = 180000" in gateway.log_path.read_text(), setting)  # noqa: B023
