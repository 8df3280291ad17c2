"""Access ends when the operator ends it, and a rule that cannot mean what was meant lets nobody in."""

import hashlib
import http.client
import json
import socket
from contextlib import closing

import pytest

from support.access import (
    WRITE_MEAL,
    Provider,
    bearer,
    has_read_all,
    jwk,
    logged,
    post,
    private_key,
    public_pem,
    refusal,
    rule,
    token,
)
from support.gateway import wait_for

SECRET = "a secret of at least thirty-two bytes"


def key_entry(key):
    return json.dumps({"id": key, "sha256": hashlib.sha256(key.encode()).hexdigest()})


@pytest.mark.parametrize("removal", ["", "// {}\n", "/* {} */", "# {}\n"])
def test_a_key_removed_by_an_edit_that_breaks_the_file_stops_at_once(gateway, removal):
    def write(second):
        keys = f"[{key_entry('kept')},\n{second}]"
        gateway.write("policies/acme.json", f'{{"keys": {keys}, "grants": {{"meal": ["write"]}}}}')

    write(key_entry("gone"))
    assert post(gateway, {"X-API-Key": "gone"}).status == 200
    write(removal.format(key_entry("gone")))
    assert [post(gateway, {"X-API-Key": key}).status for key in ("kept", "gone")] == [200, 401]


def test_the_same_goes_for_token_rules_rights_and_addresses(gateway):
    def write(subjects, ending="}", **policy):
        rules = [rule(subject=subject, secret=SECRET) for subject in subjects]
        gateway.write("policies/acme.json", json.dumps({"jwt": rules} | policy, indent=2)[:-1] + ending)

    def statuses(subject):
        headers = bearer(token(SECRET, "HS256", sub=subject))
        reads = (gateway.request("GET", path, None, headers) for path in ("/api/meal/files", "/metrics"))
        return [post(gateway, headers).status, *(reply.status for reply in reads)]

    networks = ["192.0.2.0/24", "127.0.0.1"]
    write(["a", "b"], admin=True, grants={"meal": ["write", "download"]}, allow_ips=networks)
    assert statuses("a") == statuses("b") == [200, 200, 200]
    write(["a"], ",}", admin=False, grants={"meal": ["wirte"]}, allow_ips=networks)
    assert (statuses("a"), statuses("b")) == ([200, 403, 403], [401] * 3)
    write(["a"], ",}", grants=WRITE_MEAL, allow_ips=networks[:1])
    assert statuses("a") == [403] * 3


def test_a_credential_ends_with_its_own_file_and_the_clients_others_go_on(gateway):
    signer = private_key("RSA")
    gateway.write("keys/issuer.pem", public_pem(signer))
    gateway.write("keys/hash", hashlib.sha256(b"filed").hexdigest())
    keys = [json.loads(key_entry("kept")), {"id": "filed", "sha256": "${file:../keys/hash}"}]
    rules = [rule(public_key_file="../keys/issuer.pem")]
    gateway.write("policies/acme.json", {"keys": keys, "jwt": rules, "grants": WRITE_MEAL})
    callers = [{"X-API-Key": "kept"}, {"X-API-Key": "filed"}, bearer(token(signer))]
    assert [post(gateway, headers).status for headers in callers] == [200, 200, 200]
    gateway.write("keys/issuer.pem", "")
    assert [post(gateway, headers).status for headers in callers] == [200, 200, 401]
    (gateway.folder / "keys/hash").unlink()
    gateway.reload()
    assert [post(gateway, headers).status for headers in callers] == [200, 401, 401]


def begin_post(gateway, headers, body):
    """Sends all but the last byte, and returns a function that sends that and gives the status."""
    connection = gateway.connect()
    connection.request("POST", "/api/meal", body[:-1], headers | {"Content-Length": str(len(body))})
    wait_for(lambda: has_read_all(gateway, connection.sock), "the body to arrive")

    def finish():
        with closing(connection):
            connection.send(body[-1:])
            return connection.getresponse().status

    return finish


@pytest.mark.parametrize("credential", ["key", "token"])
@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"keys": [], "jwt": []}, 401),
        ({"grants": {}}, 403),
        ({"allow_ips": ["192.0.2.1"]}, 403),
        ({"rate": {"per_second": 1}}, 200),
    ],
)
def test_a_body_under_way_is_judged_by_the_policy_at_its_end(gateway, credential, change, status):
    policy = {"keys": [json.loads(key_entry("k"))], "jwt": [rule(secret=SECRET)], "grants": WRITE_MEAL}
    gateway.write("policies/acme.json", policy)
    headers = {"X-API-Key": "k"} if credential == "key" else bearer(token(SECRET, "HS256"))
    finish = begin_post(gateway, headers, b'{"id":1}')
    gateway.write("policies/acme.json", policy | change)
    assert finish() == status
    assert len(gateway.landed("meal")) == (status == 200)


def test_a_body_under_way_meets_a_transform_that_was_added_meanwhile(gateway):
    finish = begin_post(gateway, {"X-API-Key": gateway.acme.key}, b'{"id":1,"item":"private"}')
    gateway.add_table("meal", transform={"drop": ["/item"]})
    assert finish() == 200
    assert gateway.landed("meal") == [{"id": 1}]


def test_a_download_is_cut_when_its_key_is_revoked_and_another_goes_on(gateway):
    size = 30_000_000
    gateway.write("landing/incoming/meal/large.json", b"\n" * size)
    readers = [gateway.add_client(name, grants={"meal": ["download"]}) for name in ("gone", "kept")]
    with closing(gateway.connect()) as first, closing(gateway.connect()) as second:
        for connection, reader in zip((first, second), readers, strict=True):
            connection.request("GET", "/api/meal/files/large.json", headers={"X-API-Key": reader.key})
        cut, whole = first.getresponse(), second.getresponse()
        gateway.run("key", "revoke", "gone", "--all")
        wait_for(lambda: readers[0].get("/api").status == 401, "the revocation")
        assert len(whole.read()) == size
        with pytest.raises(http.client.IncompleteRead):
            cut.read()


@pytest.mark.parametrize("claims", [None, {}])
def test_a_token_rule_must_say_whose_tokens_it_means(gateway, claims):
    anyone = bearer(token(SECRET, "HS256", sub="anyone"))
    entry = rule(subject=None, claims=claims, secret=SECRET)
    gateway.write("policies/open.json", {"jwt": [entry], "grants": WRITE_MEAL})
    assert post(gateway, anyone).status == 401
    assert '"subject": "*"' in gateway.run("check", code=2).stderr
    gateway.write("policies/open.json", {"jwt": [entry | {"subject": "*"}], "grants": WRITE_MEAL})
    assert post(gateway, anyone).status == 200


def test_a_short_key_is_not_taken_in_and_a_stored_one_goes_on_working(gateway):
    assert "20 characters" in gateway.run("key", "add", "new", "--from-stdin", stdin="x" * 19, code=2).stderr
    assert not (gateway.folder / "policies/new.json").exists()
    gateway.run("key", "add", "new", "--from-stdin", stdin="x" * 20)
    gateway.write("policies/old.json", {"keys": [json.loads(key_entry("1"))], "grants": WRITE_MEAL})
    assert post(gateway, {"X-API-Key": "1"}).status == 200


def test_no_cache_may_keep_what_needed_a_credential(gateway):
    gateway.acme.post("meal", {"id": 1})
    name = gateway.admin.get("/api/meal/files").json["files"][0]["name"]
    ends = [
        "",
        "/_overview",
        "/meal/rejects",
        "/meal/statistics",
        "/meal/files",
        f"/meal/files/{name}",
        "/no/schema",
    ]
    for path in [*(f"/api{end}" for end in ends), "/metrics", "/openapi.json"]:
        assert gateway.admin.get(path).headers.get_all("Cache-Control") == ["no-store"], path


def test_a_proxys_own_token_yields_to_the_key_but_a_known_issuers_does_not(gateway):
    key = {"x-functions-key": gateway.acme.key}
    gateway.write("policies/zenith.json", {"jwt": [rule(secret=SECRET)], "grants": WRITE_MEAL})
    for foreign in ("opaque", token(SECRET, "HS256", iss="https://proxy.example")):
        reply = post(gateway, key | bearer(foreign))
        assert (reply.status, logged(gateway, reply).get("client")) == (200, "acme")
        assert refusal(gateway, {"x-functions-key": "wrong"} | bearer(foreign)) == (401, "unknown_key")
    assert refusal(gateway, key | bearer(token(SECRET, "HS256", exp=1))) == (401, "token_expired")
    assert logged(gateway, post(gateway, key | bearer(token(SECRET, "HS256"))))["client"] == "zenith"


def test_made_up_key_ids_do_not_delay_a_new_signing_key(gateway):
    def send(host, key, kid):
        connection = http.client.HTTPConnection(
            "127.0.0.1", gateway.port, source_address=(f"127.0.0.{host}", 0)
        )
        with closing(connection):
            connection.request("POST", "/api/meal", b'{"id":1}', bearer(token(key, header={"kid": kid})))
            return connection.getresponse().status

    old, new = private_key("RSA"), private_key("RSA", "second")
    with Provider(jwk(old, kid="old")) as provider:
        gateway.write(
            "policies/zenith.json", {"jwt": [rule(jwks_url=provider.jwks_url)], "grants": WRITE_MEAL}
        )
        assert send(1, old, "old") == 200
        assert {send(2, old, f"made-up-{i}") for i in range(20)} == {401}
        provider.keys.append(jwk(new, kid="new"))
        assert send(1, new, "new") == 200
        # From many addresses the fetches are still rationed, and whoever is left in doubt is told to retry.
        assert {send(host, old, "made-up") for host in range(3, 60)} == {401, 503}


def test_a_provider_sees_only_its_own_timeliness(gateway):
    def overdue(client):
        return client.get("/api/_overview").json["tables"][0]["overdue"]

    def only_acme_is_late():
        assert zenith.post("meal", {"id": 1}).status == 200
        return [overdue(client) for client in (gateway.acme, zenith, gateway.admin)] == [True, False, False]

    zenith = gateway.add_client("zenith", grants=WRITE_MEAL)
    gateway.add_table("meal", expect_every="2s")
    wait_for(only_acme_is_late, "acme alone to be overdue", timeout=20)
    gateway.acme.post("meal", {"id": 1})
    wait_for(lambda: not overdue(gateway.acme), "its own delivery to count")


@pytest.mark.parametrize(
    ("method", "target", "meant"),
    [
        ("POST", "meal?dryrun=true", "dry_run"),
        ("POST", "meal?Dry-Run", "dry_run"),
        ("POST", "meal?schemaversion=9", "schema_version"),
        ("POST", "meal?dry_run=false&dry_run=true", "repeated"),
        ("POST", "_datasets/any/run?dry_run=true", "no dry_run"),
        ("GET", "meal/rejects?clinet=acme", "client"),
        ("GET", "meal/files?limt=1", "limit"),
    ],
)
def test_a_near_miss_of_a_parameter_is_refused(gateway, method, target, meant):
    reply = gateway.admin.request(method, f"/api/{target}", {"id": 1} if method == "POST" else None)
    assert reply.status == 400 and meant in reply.json["detail"]
    assert gateway.landed("meal") == []
    assert gateway.acme.post("meal?api-version=1&mode=x&mode=y", {"id": 1}).status == 200


def test_every_documented_parameter_is_guarded_against_near_misses(gateway):
    guarded = 0
    for path, item in gateway.admin.get("/openapi.json").json["paths"].items():
        for method, operation in item.items():
            for name in (each["name"] for each in operation.get("parameters", []) if each["in"] == "query"):
                reply = gateway.admin.request(
                    method.upper(), f"{path.replace('{name}', 'x')}?{name.upper()}=1"
                )
                assert f'did you mean "{name}"' in reply.json.get("detail", ""), (method, path)
                guarded += 1
    assert guarded > 20


@pytest.mark.parametrize(
    "lines", ["Content-Length:\r\n 8", "Content-Length: 8\r\nIdempotency-Key:\r\n\tfirst"]
)
def test_a_folded_header_is_refused_or_unfolded_and_never_lost(gateway, lines):
    head = f"POST /api/meal HTTP/1.1\r\nHost: test\r\nX-API-Key: {gateway.acme.key}\r\n{lines}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=60) as connection:
        connection.sendall(head.encode() + b'{"id":1}')
        reply = http.client.HTTPResponse(connection)
        reply.begin()
        refused = reply.status == 400 and reply.will_close and b"folded" in reply.read()
    assert refused or reply.status == 200
    if "Key" in lines:
        gateway.acme.post("meal", b'{"id":1}', {"Idempotency-Key": "first"})
        assert gateway.landed("meal") == [{"id": 1}]


@pytest.mark.parametrize(
    ("before", "after", "beside", "statuses"),
    [
        ({"expires": "yesterday"}, {}, {}, [200, 401]),
        ({}, {"expire": "2020-01-01T00:00:00Z"}, {}, [200, 401]),
        ({}, {}, {"allow_ips": ["192.0.2.0/244"]}, [403, 403]),
        ({}, {}, {"allow_ip": ["192.0.2.0/24"]}, [403, 403]),
        ({}, {}, {"rate": "slow"}, [200, 200]),
    ],
)
def test_a_limit_that_is_added_wrongly_gets_no_grace(gateway, before, after, beside, statuses):
    kept, edited = (json.loads(key_entry(key)) for key in ("kept", "edited"))
    gateway.write("policies/acme.json", {"keys": [kept, edited], "grants": WRITE_MEAL})
    gateway.write(
        "policies/acme.json", {"keys": [kept, before | edited | after], "grants": WRITE_MEAL} | beside
    )
    assert [post(gateway, {"X-API-Key": key}).status for key in ("kept", "edited")] == statuses
