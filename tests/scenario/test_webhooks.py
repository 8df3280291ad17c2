"""Signed webhooks: the published vectors, the handshakes, and what a stranger can and cannot do."""

import base64
import hashlib
import hmac
import json
import socket
import time
from contextlib import ExitStack
from urllib.parse import urlencode

import pytest

from support.access import has_read_all, logged
from support.clock import clock_of
from support.disk import FaultyDisk
from support.gateway import wait_for

SECRET = "It's a Secret to Everybody"
STANDARD_SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def add_hook(gateway, *webhooks, name="acme", **policy):
    entries = [{"scheme": "github", "secret": SECRET} | each for each in webhooks or [{}]]
    gateway.write(f"policies/{name}.json", {"webhooks": entries, "grants": {"*": ["write"]}} | policy)


@pytest.fixture
def folder(new_gateway):
    made = new_gateway()
    made.add_table("event", {"type": "object"})
    add_hook(made)
    return made


def hex_mac(text, secret=SECRET):
    return hmac.new(secret.encode(), text if isinstance(text, bytes) else text.encode(), "sha256").hexdigest()


def github(body, secret=SECRET):
    return {"X-Hub-Signature-256": f"sha256={hex_mac(body, secret)}"}


def post(gateway, body, headers, path="acme/event"):
    return gateway.request("POST", f"/hooks/{path}", body, headers)


def outcome(gateway, body, headers, path="acme/event"):
    reply = post(gateway, body, headers, path)
    return reply.status, logged(gateway, reply).get("refusal")


def test_the_published_vectors_pass_and_no_altered_body_does(folder):
    add_hook(folder, {"scheme": "standard", "secret": STANDARD_SECRET}, name="standard")
    add_hook(folder, {"scheme": "slack", "secret": "8f742231b10e8888abcd99yyyzzz85a5"}, name="slack")
    clock = clock_of(folder)
    clock.set("2018-07-12T18:36:58Z")
    folder.start()
    command = (
        "token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V"
        "&channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text="
        "&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554"
        "%2F96rGlfmibIGlgcZRskXaIFfN&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c"
    )
    slack = FORM | {
        "X-Slack-Signature": "v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503",
        "X-Slack-Request-Timestamp": "1531420618",
    }
    standard = {
        "webhook-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
        "webhook-timestamp": "1614265330",
        "webhook-signature": "v1a,AAAA v1,AAAA v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
    }
    hello = {"X-Hub-Signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"}

    def check(client, body, headers):
        assert outcome(folder, body, headers, f"{client}/event") == (200, None)
        assert outcome(folder, body + " ", headers, f"{client}/event") == (401, "bad_signature")

    check("slack", command, slack)
    clock.set("2021-02-25T15:02:10Z")
    assert outcome(folder, command, slack, "slack/event") == (401, "stale_signature")
    check("standard", '{"test": 2432232314}', standard)
    assert (
        post(folder, '{"test": 2432232314}', standard | {"webhook-id": "m"}, "standard/event").status == 401
    )
    check("acme", "Hello, World!", hello)
    first, second = folder.landed("event")
    assert (first["command"], first["text"], second) == ("/webhook-collect", "", {"test": 2432232314})
    assert [body for body, _ in folder.rejects("bad_files", "event")] == [b"Hello, World!"]


def test_githubs_own_payloads_land_or_are_kept_by_their_schemas(new_gateway, public_data):
    data = public_data / "github-webhooks"
    gateway = new_gateway(schemas=str(data / "schemas"))
    add_hook(gateway)
    gateway.start()
    payloads = sorted((data / "payloads").glob("*/*.json"))
    for number, path in enumerate(payloads):
        body, event = path.read_bytes(), path.parent.name
        if number % 2:
            body = urlencode({"payload": body}).encode()
        headers = github(body) | {"X-GitHub-Event": event, "X-GitHub-Delivery": str(number)}
        assert post(gateway, body, headers | (FORM if number % 2 else {}), f"acme/{event}").status == 200
    assert len(payloads) == 273 and len(gateway.rejects("bad_records", "")) == 2
    for event in {path.parent.name for path in payloads}:
        expected = [
            json.loads(path.read_bytes())
            for path in payloads
            if path.parent.name == event != "ping" and not path.match("check_run/rerequested*")
        ]
        assert sorted(map(json.dumps, gateway.landed(event))) == sorted(map(json.dumps, expected))


def test_handshakes_are_answered_and_land_nothing(folder):
    add_hook(folder, {"scheme": "slack"}, name="slack")
    add_hook(
        folder,
        {"scheme": "standard", "secret": "b2xk"},
        {"scheme": "standard", "secret": STANDARD_SECRET},
        name="svix",
    )
    folder.start()
    assert post(folder, "{}", github("{}") | {"X-GitHub-Event": "ping"}).status == 200
    assert post(folder, "{}", {"X-GitHub-Event": "ping"}).status == 401

    body, now = json.dumps({"type": "url_verification", "challenge": '3eZ"brw'}), int(time.time())
    headers = {"X-Slack-Request-Timestamp": now, "X-Slack-Signature": "v0=" + hex_mac(f"v0:{now}:{body}")}
    assert post(folder, body, headers, "slack/event").json == {"challenge": '3eZ"brw'}
    assert post(folder, body, headers | {"X-Slack-Signature": "v0=00"}, "slack/event").status == 401

    challenge = {"webhook-challenge": "0njH7N3kV5eXPB+/eh+eoA2Ahvz2JgNp0iC/BLOl6yM="}
    replies = [
        post(folder, "{}", challenge, f"{name}/event") for name in ("svix", "nobody", "nobody", "acme")
    ]
    known, unknown, again, other = (reply.headers["webhook-challenge-response"] for reply in replies)
    assert known == "v1,2WoO4Z1kjgoudcvk4PX/8LDD6FNJDEUHMtYqZpNx/FA="
    assert {reply.status for reply in replies} == {200} and unknown == again != other
    assert not folder.files("", "")


def test_an_unknown_client_looks_like_a_bad_signature_and_each_is_a_failed_login(folder):
    keyed = folder.add_client("keyed", admin=True)
    folder.start()
    cases = [
        ("acme/event", github("{}", "wrong"), "bad_signature"),
        ("acme/absent", github("{}", "wrong"), "bad_signature"),
        ("acme/event", {"X-Hub-Signature-256": github("{}")["X-Hub-Signature-256"][:-2]}, "bad_signature"),
        ("acme/event", {"X-API-Key": keyed.key}, "no_signature"),
        ("keyed/event", {"X-API-Key": keyed.key}, "unknown_client"),
        ("nobody/event", github("{}"), "unknown_client"),
    ]
    replies = [post(folder, "{}", headers, path) for path, headers, _ in cases]
    assert [logged(folder, reply)["refusal"] for reply in replies] == [why for *_, why in cases]
    assert len({json.dumps([each.json | {"id": 0}, each.headers.keys()]) for each in replies}) == 1
    assert replies[0].status == 401 and not folder.files("", "")
    wait_for(lambda: post(folder, "{}", github("{}", "wrong")).status == 429, "the throttle")
    assert post(folder, "{}", github("{}")).status == 200
    assert folder.request("POST", "/api/event", "{}", github("{}")).status == 401


def test_a_time_must_be_near_and_any_of_stripes_signatures_will_do(folder):
    add_hook(folder, {"scheme": "stripe"})
    folder.start()

    def at(seconds, form="t={t},v1={wrong},v1={right},v0={wrong}"):
        t = int(time.time()) + seconds
        header = form.format(t=t, right=hex_mac(f"{t}.{{}}"), wrong="0" * 64)
        return outcome(folder, "{}", {"Stripe-Signature": header})

    assert at(-200) == at(200) == (200, None)
    assert at(-400) == at(400) == (401, "stale_signature")
    assert (
        at(0, "t={t},v0={right}")
        == at(0, "v1={right}")
        == at(-400, "t=1{t},v1={right}")
        == (401, "bad_signature")
    )


def test_secrets_rotate_and_a_broken_file_keeps_only_those_that_it_still_has(folder):
    add_hook(folder, {"id": "old"}, {"secret": "${file:new.txt}", "id": "new"})
    folder.write("policies/new.txt", "fresh\r\n")
    folder.start()
    lines = [logged(folder, post(folder, "{}", github("{}", secret))) for secret in (SECRET, "fresh")]
    assert [(line["status"], line["key_id"]) for line in lines] == [(200, "old"), (200, "new")]
    text = (folder.folder / "policies/acme.json").read_text()
    folder.write("policies/acme.json", text.replace(SECRET, "other")[:-1])
    assert [post(folder, "{}", github("{}", secret)).status for secret in (SECRET, "fresh")] == [401, 200]
    folder.stop()
    folder.write("policies/acme.json", text)
    rows = [json.loads(line) for line in folder.run("key", "list", "--json").stdout.splitlines()]
    assert [(row["kind"], row["id"]) for row in rows if row["last_used"]] == [
        ("webhook", "old"),
        ("webhook", "new"),
    ]
    assert SECRET not in folder.log_path.read_text()


def test_the_policys_other_rules_hold_and_a_rate_asks_for_a_retry(folder):
    add_hook(folder, name="elsewhere", allow_ips=["192.0.2.1"])
    add_hook(folder, name="reader", grants={"event": ["read"]})
    add_hook(folder, rate={"per_second": 0.001, "burst": 1})
    folder.start()
    assert [
        outcome(folder, "{}", github("{}"), f"{name}/event")
        for name in ("elsewhere", "reader", "acme", "acme")
    ] == [
        (403, "address_not_allowed"),
        (403, "not_granted"),
        (200, None),
        (503, "rate_exceeded"),
    ]


@pytest.mark.parametrize("moment", ["{seconds}", "{seconds}000", "{iso}"])
@pytest.mark.parametrize("algorithm", ["sha1", "sha512"])
def test_hmac_is_as_its_settings_say(folder, algorithm, moment):
    settings = {
        "header": "X-Mac",
        "encoding": "base64",
        "algorithm": algorithm,
        "signed": "{id}|{timestamp}{body}",
    }
    settings |= {"timestamp_header": "X-Time", "id_header": "X-Id", "secret_encoding": "base64"}
    add_hook(folder, {"scheme": "hmac", "secret": "AAEC"} | settings)
    folder.start()
    when = moment.format(seconds=int(time.time()), iso=time.strftime("%FT%TZ", time.gmtime()))
    mac = base64.b64encode(hmac.digest(b"\0\1\2", f"7|{when}{{}}".encode(), getattr(hashlib, algorithm)))
    headers = {"X-Mac": mac, "X-Time": when, "X-Id": "7"}
    assert [post(folder, "{}", each).status for each in (headers, headers, headers | {"X-Id": "8"})] == [
        200,
        200,
        401,
    ]
    assert folder.landed("event") == [{}]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"scheme": "githib"}, "webhooks[0].scheme"),
        ({"secret": " "}, "empty"),
        ({"header": "X-Mac"}, 'header: is no setting of the scheme "github"'),
        ({"scheme": "standard"}, "must be base64"),
        ({"scheme": "hmac"}, "header: is required"),
        ({"scheme": "hmac", "header": "X-Mac: "}, "a header's name"),
        ({"scheme": "hmac", "header": "M", "signed": "{timestamp}"}, "must hold {body}"),
        ({"scheme": "hmac", "header": "M", "signed": "{ts}.{body}"}, "may hold only"),
        ({"scheme": "hmac", "header": "M", "signed": "{id}.{body}"}, '"id_header" is needed'),
        ({"scheme": "hmac", "header": "M", "signed": "{timestamp}.{body}"}, '"timestamp_header"'),
        ({"scheme": "hmac", "header": "M", "timestamp_header": "T"}, "not signed"),
        ({"scheme": "hmac", "header": "M", "id_pointer": "id"}, "JSON Pointer"),
    ],
)
def test_an_entry_that_cannot_work_does_not_load(folder, entry, message):
    add_hook(folder, entry)
    done = folder.run("check", code=None)
    assert done.returncode and message in done.stdout + done.stderr


def test_unproven_bodies_have_their_own_limit_and_cannot_crowd_others_out(folder):
    folder.configure(
        limits={"memory_bytes": "16MiB", "webhook_bytes": "100KiB"}, trusted_proxies=["127.0.0.1"]
    )
    keyed = folder.add_client("keyed", grants={"event": ["write"]})
    folder.start()
    large = json.dumps({"text": "x" * 102_000})
    too_large = large + " " * 1000
    for client in "acme", "nobody":
        reply = post(folder, too_large, github(too_large), f"{client}/event")
        assert reply.status == 413 and "webhook_bytes" in reply.json["detail"]

    head = b"POST /hooks/nobody/event HTTP/1.1\r\nHost: h\r\nContent-Length: 102400\r\n\r\n"
    with ExitStack() as held:
        for _ in range(8):  # of the share of 1 MiB, one address may take seven eighths
            connection = held.enter_context(socket.create_connection(("127.0.0.1", folder.port)))
            connection.sendall(head + b" " * 102_399)
            wait_for(lambda c=connection: has_read_all(folder, c), "the body")
        wait_for(lambda: post(folder, large, github(large, "wrong")).status == 503, "the share to fill")
        assert post(folder, large, github(large) | {"X-Forwarded-For": "192.0.2.7"}).status == 200
        assert keyed.post("event", too_large).status == 200
    wait_for(lambda: post(folder, large, github(large)).status == 200, "the share to come back")


def test_a_form_that_cannot_be_read_is_kept_as_it_came(folder):
    folder.start()
    for body in "payload=%7B%zz", "name=caf%E9", "payload=", '{"a": "1+1=%"}':
        assert post(folder, body, github(body) | FORM).status == 200
    assert folder.landed("event") == [{"a": "1+1=%"}]
    assert sorted(body for body, _ in folder.rejects("bad_files", "event")) == [
        b"name=caf%E9",
        b"payload=",
        b"payload=%7B%zz",
    ]


def test_a_tables_own_path_under_hooks_goes_on_working(folder):
    folder.add_table("event", {"type": "object"}, path="/hooks/acme/event")
    keyed = folder.add_client("keyed", grants={"event": ["write"]})
    assert post(folder.start(), "{}", {"X-API-Key": keyed.key}).status == 200


@pytest.mark.parametrize("records", [[{"n": "x"}], [{"n": "x"}, {"n": 1}]], ids=["whole", "split"])
def test_a_crash_while_a_reject_is_kept_is_made_good_by_a_respelt_redelivery(folder, records):
    folder.add_table(
        "event",
        {"properties": {"n": {"type": "integer"}}, "type": "object"},
        records="/data",
        transform={"add": {"try": {"envelope": "/try"}}},
    )
    disk = FaultyDisk(folder)

    def deliver(attempt):
        body = json.dumps({"try": attempt, "data": records})
        return post(folder, body, github(body) | {"X-GitHub-Delivery": "d-1"}).status

    folder.start()
    disk.on("rename", "*.reason.json", "kill")
    with pytest.raises(ConnectionError):
        deliver(1)
    disk.wait_for_the_crash()
    assert ".body" in [path.suffix for path in folder.files("bad_records", "event")]
    folder.start()
    assert deliver(22) == deliver(333) == 200
    folder.write("schemas/event.json", {"type": "object"})
    folder.run("rejects", "replay", "event", "--all")
    assert sorted(str(record["n"]) for record in folder.landed("event")) == sorted(
        str(each["n"]) for each in records
    )
