"""A buffer in front of a real object store that is not yet fit to take its files."""

import errno

import pytest

from support.disk import PROMPT, FaultyDisk, local_sink, meal_gateway, segments
from support.gateway import wait_for

pytest_plugins = ["support.stores"]


def test_a_bad_credential_and_a_missing_bucket_are_retried_and_never_quarantined(new_gateway, new_store):
    store = new_store("s3")
    store.client.delete_bucket(Bucket=store.bucket)
    lake = store.settings | {"buffer": PROMPT}
    sinks = {"landing": local_sink(), "lake": lake | {"secret_access_key": "mistyped"}}
    gateway = meal_gateway(new_gateway, table={"sinks": ["lake"]}, sinks=sinks).start()

    def failures(cause):
        return sum(cause in event["message"] for event in gateway.events("buffer_drain_failed"))

    assert gateway.acme.post("meal", {"id": 1}).status == 202
    wait_for(lambda: failures("SignatureDoesNotMatch") >= 2)
    gateway.stop()

    gateway.configure(sinks=sinks | {"lake": lake})
    assert gateway.start().acme.post("meal", {"id": 2}).status == 202
    wait_for(lambda: failures("NoSuchBucket") >= 2)
    store.client.create_bucket(Bucket=store.bucket)
    wait_for(lambda: not segments(gateway, "lake"), "the drain")
    assert store.landed("meal") == [{"id": 1}, {"id": 2}]
    assert gateway.files("bad_records", "meal") == []


@pytest.mark.parametrize("call", ["open", "write"])
def test_a_spool_that_could_not_be_written_is_made_again(new_gateway, new_store, call):
    store = new_store("s3")
    gateway = meal_gateway(new_gateway, sinks={"landing": store.settings | {"buffer": PROMPT}})
    disk = FaultyDisk(gateway)
    disk.on(call, "*/spool", errno.EIO)
    records = [{"id": 1}, {"id": 2, "item": "x" * (1 << 20)}]
    assert gateway.start().acme.post("meal", records).status == 202
    wait_for(lambda: gateway.events("buffer_drain_failed"))
    disk.mend()
    wait_for(lambda: not segments(gateway), "the drain")
    assert store.landed("meal") == records
