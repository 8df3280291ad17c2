"""API keys, the `key` command, and how policies reload."""

import hashlib
import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from unittest.mock import ANY

import pytest

from support.access import WRITE_MEAL, Senders, bearer, logged, post, refusal
from support.gateway import wait_for, write_atomically

PLACES = [
    "X-API-Key",
    "x-functions-key",
    "code",
    "Ocp-Apim-Subscription-Key",
    "X-OP-APIKey",
    "X-SDC-APPLICATION-ID",
]


def sha256(key):
    return hashlib.sha256(key.encode()).hexdigest()


def keyed(key):
    return {"X-API-Key": key}


def policy_for(key, **members):
    return {"keys": [{"id": "k1", "sha256": sha256(key)} | members], "grants": WRITE_MEAL}


def new_key(gateway, *arguments):
    printed = gateway.run("key", *arguments).stdout
    assert re.fullmatch(r"lf_[\w-]{43}\n", printed)
    return printed.strip()


def listed(gateway, *client):
    rows = map(json.loads, gateway.run("key", "list", *client, "--json").stdout.splitlines())
    return {f"{row['client']}/{row['id']}": row for row in rows}


def changes(gateway):
    return [(line["client"], line["change"], line.get("key_id")) for line in gateway.events("policy_changed")]


@pytest.fixture
def folder(new_gateway):
    made = new_gateway()
    made.add_table("meal")
    return made


def test_a_key_works_in_every_place_and_only_the_first_one_present_is_judged(gateway):
    def status(given):
        code = given.pop("code", None)
        return post(gateway, given, f"?code={code}" if code else "").status

    key = gateway.acme.key
    for i, place in enumerate(PLACES):
        assert status({place.lower(): key} | dict.fromkeys(PLACES[i + 1 :], "wrong")) == 200, place
        assert status({place: "wrong"} | dict.fromkeys(PLACES[i + 1 :], key)) == 401, place
    assert status(bearer("wrong") | keyed(key)) == 200
    assert status({"Authorization": "Basic cHJveHk6cHJveHk=", "X-API-Key": "", "code": key}) == 200
    assert refusal(gateway, {}) == (401, "no_credential")
    gateway.stop()
    assert key not in gateway.log_path.read_text() and "wrong" not in gateway.log_path.read_text()


def test_a_base64_key_works_in_a_url_escaped_or_not(gateway):
    gateway.write("policies/zenith.json", policy_for("q+Zr/8Jw+1vXk0aT5uYb3w=="))
    for code in ("q+Zr/8Jw+1vXk0aT5uYb3w==", "q%2BZr%2F8Jw%2B1vXk0aT5uYb3w%3D%3D"):
        assert post(gateway, {}, f"?code={code}").status == 200


def test_the_log_says_why_a_key_was_refused_and_the_caller_is_not_told(gateway):
    gateway.write("policies/early.json", policy_for("early-key", not_before="2999-01-01T00:00:00Z"))
    gateway.write("policies/late.json", policy_for("late-key", expires="2020-01-01T00:00:00Z"))
    replies = [
        post(gateway, {}, f"?code={key}")
        for key in ("early-key", "late-key", "no-such-key", sha256("late-key"))
    ]
    lines = [logged(gateway, reply) for reply in replies]
    assert [(line.get("client"), line.get("key_id"), line["refusal"]) for line in lines] == [
        ("early", "k1", "key_not_yet_valid"),
        ("late", "k1", "key_expired"),
        (None, None, "unknown_key"),
        (None, None, "unknown_key"),
    ]
    assert {(line["status"], line["address"]) for line in lines} == {(401, "127.0.0.1")}
    assert len({reply.json["detail"] for reply in replies}) == 1
    assert "-key" not in gateway.log_path.read_text()
    assert gateway.landed("meal") == []


def test_a_key_that_two_policies_claim_works_for_neither(gateway):
    gateway.write("policies/zenith.json", policy_for(gateway.acme.key))
    assert refusal(gateway, keyed(gateway.acme.key)) == (401, "contested_credential")
    done = gateway.run("check", code=2)
    assert "works for neither" in done.stdout + done.stderr
    assert gateway.admin.get("/api").status == 200


def test_add_makes_a_key_that_a_running_server_takes_in(gateway):
    key = new_key(gateway, "add", "zenith", "--grant", "Meal", "--grant", "walking,*:read,download")
    text = (gateway.folder / "policies/zenith.json").read_text()
    assert json.loads(text) == {
        "created": ANY,
        "keys": [{"id": "k1", "sha256": sha256(key)}],
        "grants": {"Meal": ["write"], "walking": ["read", "download"], "*": ["read", "download"]},
    }
    wait_for(lambda: post(gateway, keyed(key)).status == 200, "the new key")
    gateway.stop()
    assert changes(gateway) == [("zenith", "added", None), ("zenith", "key_added", "k1")]


def test_nothing_is_granted_unless_it_is_asked_for(folder):
    plain, admin = new_key(folder, "add", "plain"), new_key(folder, "add", "boss", "--admin")
    folder.start()
    assert refusal(folder, keyed(plain)) == (403, "not_granted")
    assert post(folder, keyed(admin)).status == 200


def test_a_grant_on_a_misspelt_table_is_an_error_and_on_a_table_to_come_a_warning(folder):
    assert (
        'did you mean "meal"' in folder.run("key", "add", "acme", "--grant", "MEAL,mael:read", code=2).stderr
    )
    new_key(folder, "add", "acme", "--grant", "MEAL,walking", "--grant", "*:read")
    warnings = json.loads(folder.run("check", "--json").stdout)["warnings"]
    assert warnings == ["client acme has a grant on walking, which is not a table"]
    folder.add_client("zenith", grants={"mael": ["write"]})
    assert 'mael, which is not a table; did you mean "meal"' in folder.run("check", code=2).stderr


def test_a_key_is_taken_in_as_people_save_it_but_never_twice(folder):
    key = "0f8fad5b-d9cb-469f-a165-70867728950e"
    done = folder.run("key", "add", "acme", "--grant", "meal", "--from-stdin", stdin=f"\ufeff{key} \r\n")
    assert done.stdout == "" and key not in done.stderr
    assert (
        "acme.json already has"
        in folder.run("key", "add", "zenith", "--from-stdin", stdin=key, code=2).stderr
    )
    for text in ("", "\n", "one\ntwo\n", "k\0e\0y\0", "x" * 2000):
        folder.run("key", "add", "zenith", "--from-stdin", stdin=text, code=2)
    assert os.listdir(folder.folder / "policies") == ["acme.json"]
    assert post(folder.start(), keyed(key)).status == 200


def test_a_wrong_call_names_its_cause_and_changes_nothing(folder):
    new_key(folder, "add", "acme")
    folder.write("policies/torn.json", '{"keys": [')
    folder.write("policies/holed.json", '{"quota": {"records_per_day": 4\0}}')
    before = {path: path.read_bytes() for path in (folder.folder / "policies").iterdir()}
    for call, words in {
        "add ../acme": "client's name",
        "add ACME": "only in case",
        "add acme --grant meal:wirte": "meal:wirte",
        "add acme --id k1": "already has a key k1",
        "add acme --expires soon": "--expires",
        "add acme --expires 2020-01-01": "never work",
        "add acme --expires 2027": "--expires must be a time",
        "add acme --expires 9999-12-31T23:59:59-10:00": "1970 to 2999",
        "add acme --not-before 1960-01-01": "1970 to 2999",
        "add torn": "torn.json: line 1",
        "add holed": "NUL",
        "rotate nobody": "no client nobody",
        "rotate acme k7": "no key k7",
        "rotate acme --grace long": "--grace",
        "rotate acme --grace 7": "with its unit",
        "revoke acme": "--all",
        "revoke acme k1 k7": "no key k7",
        "list nobody": "nobody",
    }.items():
        done = folder.run("key", *call.split(), code=2)
        assert words in done.stderr and done.stdout == "", call
    assert {path: path.read_bytes() for path in (folder.folder / "policies").iterdir()} == before


def test_edits_leave_secrets_layout_links_and_mode_as_they_were(folder):
    original = (
        '\ufeff{\r\n\t"rate" : {"per_second": 0.10, "burst": 1e2},\r\n\t"keys": [\r\n'
        '\t\t{"id": "env", "sha256": "${ACME_HASH}"}\r\n\t],\r\n'
        '\t"jwt": [{"issuer": "caf\\u00e9 ]}", "audience": "é", "subject": "*",'
        ' "secret": "${ACME_SECRET}"}],\r\n'
        '\t"grants": {"meal": "write"}\r\n}'
    )
    folder.write("elsewhere/acme.json", original)
    target = folder.folder / "elsewhere/acme.json"
    target.chmod(0o660)
    (folder.folder / "policies/acme.json").symlink_to(target)
    key = new_key(folder, "add", "acme", "--grant", "meal")
    added = f',\r\n\t\t{{"id": "k1", "sha256": "{sha256(key)}"}}\r\n\t],'
    assert target.read_bytes().decode() == original.replace("\r\n\t],", added)
    folder.run("key", "revoke", "acme", "k1")
    assert target.read_bytes().decode() == original
    assert target.stat().st_mode & 0o777 == 0o660
    folder.env = {"ACME_HASH": sha256("from-the-environment"), "ACME_SECRET": "s" * 32}
    assert post(folder.start(), keyed("from-the-environment")).status == 200


def test_commands_that_run_at_once_lose_no_key(folder):
    with ThreadPoolExecutor(8) as pool:
        keys = list(pool.map(lambda i: new_key(folder, "add", "acme", "--grant", f"t{i}"), range(8)))
    policy = json.loads((folder.folder / "policies/acme.json").read_text())
    assert {key["sha256"] for key in policy["keys"]} == set(map(sha256, keys))
    assert len({key["id"] for key in policy["keys"]}) == len(policy["grants"]) == 8


def test_a_key_is_rotated_under_load_with_no_request_refused(gateway):
    with Senders(gateway, keyed(gateway.acme.key)) as senders:
        key = new_key(gateway, "rotate", "acme", "--grace", "24h")
        wait_for(lambda: ("acme", "key_added", "k2") in changes(gateway), "the new key")
        senders.carry_on()
        senders.headers = keyed(key)
        senders.carry_on()
        gateway.run("key", "revoke", "acme", "k1")
        wait_for(lambda: ("acme", "key_removed", "k1") in changes(gateway), "the revocation")
        senders.carry_on()
    assert senders.total == {200: len(gateway.landed("meal"))}
    assert ("acme", "key_dates_changed", "k1") in changes(gateway)
    assert gateway.acme.post("meal", {"id": 1}).status == 401


def test_rotation_ends_old_keys_after_the_grace_and_never_prolongs_one(folder):
    folder.write("policies/acme.json", policy_for("lapsed", expires="2020-01-01T00:00:00Z"))
    old, spared = new_key(folder, "add", "acme"), new_key(folder, "add", "acme", "--id", "spared")
    new = new_key(folder, "rotate", "acme", "k2", "--grace", "0")
    assert listed(folder)["acme/spared"]["expires"] is None
    started = time.time()
    newest = json.loads(folder.run("key", "rotate", "acme", "--json").stdout)
    expires = datetime.fromisoformat(listed(folder)["acme/spared"]["expires"]).timestamp()
    assert started <= expires - 86400 <= time.time() + 1
    folder.start()
    statuses = [post(folder, keyed(key)).status for key in ("lapsed", old, spared, new, newest["key"])]
    assert (statuses, newest["id"]) == ([401, 401, 200, 200, 200], "k4")


def test_a_rotation_that_starts_later_leaves_no_gap(folder):
    new_key(folder, "add", "acme")
    new_key(folder, "rotate", "acme", "--not-before", "2999-01-01", "--grace", "1d")
    old, new = listed(folder).values()
    assert (old["status"], old["expires"]) == ("active", "2999-01-02T00:00:00Z")
    assert (new["status"], new["not_before"]) == ("pending", "2999-01-01T00:00:00Z")


def test_a_revoked_key_fails_within_two_seconds_on_an_open_connection(gateway):
    with closing(gateway.connect()) as connection:

        def status():
            connection.request("POST", "/api/meal?dry_run=true", b'{"id":1}', keyed(gateway.acme.key))
            reply = connection.getresponse()
            reply.read()
            return reply.status

        assert status() == 200
        opened = connection.sock.getsockname()
        gateway.run("key", "revoke", "acme", "--all")
        deadline = time.monotonic() + 2
        while True:
            assert connection.sock.getsockname() == opened
            asked = time.monotonic()
            if (answer := status()) != 200:
                break
            assert asked < deadline
        assert answer == 401


def test_list_shows_last_use_and_coming_expiry_beside_a_server_and_after_it(gateway):
    new_key(gateway, "rotate", "acme", "--grace", "7d")
    started = int(time.time())
    assert gateway.acme.get("/api").status == 200
    used = wait_for(lambda: listed(gateway, "acme")["acme/k1"]["last_used"], "the last use")
    assert started <= datetime.fromisoformat(used).timestamp() <= time.time()
    gateway.stop()
    assert {name: row["last_used"] for name, row in listed(gateway).items()} == {
        "acme/k1": used,
        "acme/k2": None,
        "admin/k1": None,
    }
    table = gateway.run("key", "list").stdout
    assert re.search(rf"acme +k1 +key +active +\S+ \(in 7d\) +{used}", table)
    assert re.search(r"acme +k2 +key +active +never +never", table)
    assert sha256(gateway.acme.key) not in table


def test_the_expiry_metric_follows_the_policies(gateway):
    def expiries():
        return re.findall(
            r"^landfall_key_expiry_timestamp_seconds(.*)", gateway.admin.get("/metrics").body.decode(), re.M
        )

    gateway.write("policies/zenith.json", policy_for("a key", expires="2033-05-18T03:33:20Z"))
    assert expiries() == ['{client="zenith",key_id="k1"} 2000000000']
    gateway.write("policies/zenith.json", {})
    assert expiries() == []


def test_a_broken_policy_keeps_its_last_good_version_and_a_deleted_one_ends_access(gateway):
    path = gateway.folder / "policies/acme.json"
    good = path.read_text()
    gateway.write("policies/acme.json", good.replace('"grants"', '"grant"'))
    zenith = gateway.add_client("zenith", grants=WRITE_MEAL)
    assert [client.post("meal", {"id": 1}).status for client in (gateway.acme, zenith)] == [200, 200]
    assert "acme.json: grant: unknown key" in gateway.log_path.read_text()
    assert "until this is mended" in gateway.run("key", "add", "acme").stderr
    gateway.write("policies/acme.json", good)
    gateway.write("policies/acme.json", good.replace("write", "read"))
    assert gateway.acme.post("meal", {"id": 1}).status == 403
    path.unlink()
    wait_for(lambda: gateway.acme.post("meal", {"id": 1}).status == 401, "the end of access")
    gateway.stop()
    history = [change for client, change, _ in changes(gateway) if client == "acme"]
    assert history == ["broken", "mended", "edited", "removed", "key_removed"]


def test_a_policy_that_is_broken_at_the_start_holds_up_no_other(folder):
    acme = folder.add_client("acme", grants=WRITE_MEAL)
    broken = folder.add_client("zenith", grants={"meal": ["wirte"]})
    folder.run("check", code=2)
    folder.start()
    assert [client.post("meal", {"id": 1}).status for client in (acme, broken)] == [200, 401]


def test_policies_follow_a_kubernetes_folder_swap(folder):
    mount = folder.folder / "policies"

    def publish(stamp, **keys):
        """In the kubelet's order: the new folder, the one link to it, and only then each file's link."""
        for client, key in keys.items():
            write_atomically(mount / stamp / f"{client}.json", policy_for(key))
            os.utime(mount / stamp / f"{client}.json", (0, 0))
        (mount / "..data_tmp").symlink_to(stamp)
        (mount / "..data_tmp").replace(mount / "..data")
        for client in keys:
            if not (mount / f"{client}.json").is_symlink():
                (mount / f"{client}.json").symlink_to(f"..data/{client}.json")

    def statuses():
        return [post(folder, keyed(key)).status for key in ("old", "gone", "new")]

    publish("..2026_01", acme="old", zenith="gone")
    folder.start()
    assert statuses() == [200, 200, 401]
    publish("..2026_02", acme="new")
    wait_for(lambda: post(folder, keyed("new")).status == 200, "the swap")
    assert statuses() == [401, 401, 200]
