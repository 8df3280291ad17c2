"""A table's "dedupe" stands in for the Idempotency-Key that most senders do not set."""

import gzip

import pytest


def serving(new_gateway, dedupe, buffer=False):
    gateway = new_gateway(sinks={"landing": {"type": "local", "path": "landing", "buffer": buffer}})
    gateway.add_table("meal", dedupe=dedupe)
    gateway.acme = gateway.add_client("acme", grants={"meal": ["write"]})
    return gateway.start()


def landed_ids(gateway):
    gateway.stop()
    gateway.run("drain")
    return sorted(record["id"] for record in gateway.landed("meal"))


@pytest.mark.parametrize("buffer", [False, True])
def test_a_body_that_is_sent_again_lands_once(new_gateway, buffer):
    gateway = serving(new_gateway, "body", buffer)
    first = gateway.acme.post("meal", b'{"id":1}')
    gateway.kill()
    gateway.start()
    again = gateway.acme.post("meal", gzip.compress(b'{"id":1}'), {"Content-Encoding": "gzip"})
    assert (again.json, again.headers["Idempotent-Replayed"]) == (first.json, "true")
    gateway.acme.post("meal", b'{"id":2}')
    gateway.add_client("other", grants={"meal": ["write"]}).post("meal", b'{"id":2}')
    assert landed_ids(gateway) == [1, 2, 2]


def test_a_header_names_a_delivery(new_gateway):
    gateway = serving(new_gateway, {"header": "X-Delivery-Id"})
    for _ in range(2):
        gateway.acme.post("meal", {"id": 1}, {"x-delivery-id": "a"})
        gateway.acme.post("meal", {"id": 2}, {"X-Delivery-Id": ""})
        gateway.acme.post("meal", {"id": 3})
        gateway.acme.post("meal", {"id": 4}, {"Idempotency-Key": "a"})
    reused = gateway.acme.post("meal", {"id": 5}, {"X-Delivery-Id": "a"})
    assert reused.status == 422 and "X-Delivery-Id" in reused.json["detail"]
    assert landed_ids(gateway) == [1, 2, 2, 3, 3, 4]


@pytest.mark.parametrize("dedupe", ["body", {"header": "X-Delivery-Id"}])
def test_the_senders_own_key_goes_first(new_gateway, dedupe):
    gateway = serving(new_gateway, dedupe)
    for key in "aab":
        gateway.acme.post("meal", {"id": 1}, {"Idempotency-Key": key, "X-Delivery-Id": "same"})
    assert landed_ids(gateway) == [1, 1]


def test_a_table_can_turn_the_default_off(new_gateway):
    gateway = serving(new_gateway, False)
    gateway.configure(defaults={"dedupe": "body"})
    for _ in range(2):
        gateway.acme.post("meal", {"id": 1})
    assert landed_ids(gateway) == [1, 1]


@pytest.mark.parametrize("dedupe", [True, "header", {}, {"header": "X-Id: "}, {"headers": "X-Id"}])
def test_a_setting_that_cannot_work_is_named(new_gateway, dedupe):
    gateway = new_gateway()
    gateway.add_table("meal", dedupe=dedupe)
    done = gateway.run("check", code=None)
    assert done.returncode and "tables.meal.dedupe" in done.stdout + done.stderr
