"""`landfall serve --drain`, by which a replica that is scaled away leaves nothing behind."""

import json

from support.stub import refusing_url

HOLDING = {"flush_seconds": "1h"}


def buffering(new_gateway, **sink):
    gateway = new_gateway(sinks={"landing": sink | {"buffer": HOLDING}})
    gateway.add_table("meal")
    return gateway, gateway.add_client("acme", grants={"meal": ["write"]})


def with_flags(*flags):
    return ["sh", "-c", f'exec "$@" {" ".join(flags)}', "sh"]


def test_only_a_server_that_is_told_to_empties_its_buffer_as_it_stops(new_gateway):
    gateway, acme = buffering(new_gateway, type="local")
    gateway.start()
    assert acme.post("meal", {"id": 1}).status == 202
    gateway.stop()
    assert gateway.landed("meal") == []

    gateway.start(with_flags("--drain", "1m"))
    assert acme.post("meal", {"id": 2}, {"Idempotency-Key": "second"}).status == 202
    assert acme.post("meal", {"id": "wrong"}).status == 422
    gateway.stop()
    assert gateway.landed("meal") == [{"id": 1}, {"id": 2}]
    assert len(gateway.rejects("bad_records", "meal")) == 1
    assert json.loads(gateway.run("drain", "--json").stdout)[0]["drained_bytes"] == 0


def test_a_backlog_that_cannot_be_delivered_in_time_is_kept_and_fails_the_stop(new_gateway):
    with refusing_url() as url:
        keys = {"access_key_id": "id", "secret_access_key": "secret"}
        gateway, acme = buffering(new_gateway, type="s3", bucket="raw", endpoint=url, timeout="100ms", **keys)
        gateway.start(with_flags("--drain", "200ms"))
        assert acme.post("meal", {"id": 1}).status == 202
        server, gateway.process = gateway.process, None
        server.terminate()
        assert server.wait(60) == 1
    assert "the time ran out with" in gateway.log_path.read_text()
    gateway.configure(sinks={"landing": {"type": "local", "buffer": HOLDING}})
    gateway.run("drain")
    assert gateway.landed("meal") == [{"id": 1}]


def test_a_wrong_duration_is_refused_at_the_start(new_gateway):
    assert "--drain" in new_gateway().run("serve", "--drain", "soon", code=2).stderr
