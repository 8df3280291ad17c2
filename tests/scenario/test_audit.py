"""The audit trail: what goes into it, what waits for it, and what `verify` finds."""

import hashlib
import json
import os
import pwd
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from support.audit import copied_lines, deeds, tamper, trail, unwritable_trail, verify
from support.disk import Outage, local_sink, meal_gateway
from support.gateway import MEAL_SCHEMA, wait_for
from support.stored import allow_feasts, empty_portal
from support.stub import Stub

USER = pwd.getpwuid(os.getuid()).pw_name
PRIVATE = "zebra-crossing"


def landed_file(gateway):
    assert gateway.acme.post("meal", {"id": 1, "item": PRIVATE}).status == 200
    return gateway.files("incoming", "meal")[0].name


def reject(gateway):
    return gateway.acme.post("meal", {"id": 2, "item": PRIVATE, "kcal": 9000}).json["id"]


def test_keys_are_entered_under_their_user_and_without_their_secrets(new_gateway):
    gateway = new_gateway()
    gateway.add_table("meal")
    keys = [gateway.run("key", "add", "acme", "--grant", "meal", env={"SUDO_USER": "dana"}).stdout.strip()]
    keys += [gateway.run("key", "rotate", "acme").stdout.strip()]
    gateway.run("key", "add", "acme", "--id", "k2", code=2)
    gateway.run("key", "rotate", keys[0], code=2)  # pasted where a name belongs
    gateway.run("key", "revoke", "acme", "k1")
    entries = trail(gateway)
    assert [(each["action"], each["outcome"]) for each in entries] == [
        ("key.add", "started"),
        ("key.add", "ok"),
        ("key.rotate", "started"),
        ("key.rotate", "ok"),
        ("key.add", "started"),
        ("key.add", "failed"),
        ("key.revoke", "ok"),
    ]
    assert {(each["actor"], each["actor_type"], each["object"]) for each in entries} == {
        (USER, "user", "acme")
    }
    assert entries[1]["started"] == entries[0]["id"]
    assert entries[1]["details"] == {"key": "k1", "grants": ["meal"], "admin": False}
    assert (entries[3]["details"]["key"], entries[6]["details"]) == ("k2", {"keys": ["k1"]})
    assert trail(gateway, "--actor", "dana") == entries[:2]
    for key in keys:
        assert key not in str(entries) and hashlib.sha256(key.encode()).hexdigest() not in str(entries)


def test_an_edit_is_entered_once_whether_or_not_a_server_was_running(gateway):
    def changes():
        entries = gateway.admin.get("/api/_audit").json["entries"][::-1]
        return [(each["action"], each["object"], each["details"]["change"]) for each in entries]

    assert changes() == [
        ("settings.change", "landfall.json", "added"),
        ("schema.change", "schemas/meal.json", "added"),
        ("policy.change", "policies/acme.json", "added"),
        ("policy.change", "policies/admin.json", "added"),
    ]
    gateway.reload()
    gateway.add_table("meal", MEAL_SCHEMA | {"title": "Meal"})
    gateway.write("policies/acme.json", "{broken")
    gateway.stop()
    (gateway.folder / "policies/acme.json").unlink()
    gateway.configure(idempotency_ttl="1h")
    gateway.start()
    assert changes()[4:] == [
        ("schema.change", "schemas/meal.json", "edited"),
        ("policy.change", "policies/acme.json", "edited"),
        ("settings.change", "landfall.json", "edited"),
        ("policy.change", "policies/acme.json", "removed"),
    ]
    digest = hashlib.sha256((gateway.folder / "schemas/meal.json").read_bytes()).hexdigest()
    assert trail(gateway, "--action", "schema")[-1]["details"]["sha256"] == digest


def test_every_read_of_records_names_its_reader_and_holds_none_of_them(gateway):
    name, id = landed_file(gateway), reject(gateway)
    assert gateway.admin.request("HEAD", f"/api/meal/files/{name}").status == 200
    assert gateway.admin.get("/api/meal/files/missing.json").status == 404
    assert PRIVATE.encode() in gateway.admin.get(f"/api/meal/files/{name}").body
    assert PRIVATE in gateway.acme.get(f"/api/meal/rejects/{id}").json["body"]
    assert PRIVATE in gateway.run("rejects", "show", "meal", id, "--body").stdout
    assert PRIVATE in gateway.run("cat", "meal").stdout
    assert [
        (each["actor"], each.get("key"), each["address"], each["action"], each["object"])
        for each in trail(gateway, "--object", "meal")
    ] == [
        ("admin", "k1", "127.0.0.1", "file.download", f"meal/{name}"),
        ("acme", "k1", "127.0.0.1", "rejects.view", f"meal/{id}"),
        (USER, None, None, "rejects.view", f"meal/{id}"),
        (USER, None, None, "table.read", "meal"),
    ]
    assert PRIVATE not in str(trail(gateway))
    assert "admin (k1)" in gateway.run("audit", "--since", "1h").stdout


def test_replays_purges_and_expiries_are_entered_and_dry_runs_are_not(gateway):
    first, _, _ = reject(gateway), reject(gateway), reject(gateway)
    allow_feasts(gateway)
    assert gateway.admin.post("meal/rejects/replay", {"all": True, "dry_run": True}).status == 200
    assert gateway.admin.request("DELETE", "/api/meal/rejects?all&dry_run").status == 200
    assert gateway.admin.post("meal/rejects/replay", {"ids": [first]}).status == 200
    gateway.run("rejects", "purge", "meal", "--replayed")
    gateway.configure(defaults={"reject_retention": "1s"})
    wait_for(lambda: sum(event["count"] for event in gateway.events("rejects_expired")) == 2)
    entries = trail(gateway, "--action", "rejects")
    assert [(each["actor"], each["action"], each["outcome"]) for each in entries[:6]] == [
        (actor, f"rejects.{action}", outcome)
        for actor, action in [("admin", "replay"), (USER, "purge"), ("gateway", "expire")]
        for outcome in ("started", "ok")
    ]
    assert (entries[0]["details"], entries[1]["details"]["landed"]) == ({"ids": [first]}, 1)
    assert sum(each["details"].get("rejects", 0) for each in entries) == 3


def test_datasets_and_their_extracts_are_entered(gateway):
    with Stub(empty_portal) as portal:
        gateway.stop()
        gateway.configure(
            public_url="http://gateway.test",
            publish={"portal": portal.url, "api_key": "k", "tables": ["meal"]},
        )
        gateway.start()
        landed_file(gateway)
        assert gateway.admin.request("PUT", "/api/_datasets/meal", {"columns": ["id"]}).status == 200
        made = wait_for(lambda: [each for each in portal.requests if "resource_create" in each.path])
        link = json.loads(made[0].body)["url"].removeprefix("http://gateway.test")
        assert gateway.request("GET", link).status == 200
        assert gateway.admin.post("_datasets/meal/run", None).status == 202
        gateway.run("publish", "remove", "meal")
        gateway.stop()
    assert deeds(gateway, "dataset") == [
        (f"dataset.{action}", "meal", outcome)
        for action in ("change", "run", "remove")
        for outcome in ("started", "ok")
    ]
    [download] = trail(gateway, "--action", "extract")
    assert (download["actor_type"], download["address"]) == ("link", "127.0.0.1")
    assert link.split("signature=")[1] not in str(download)


def test_without_the_trail_only_ingest_and_revocation_go_ahead(gateway):
    name, id = landed_file(gateway), reject(gateway)
    allow_feasts(gateway)
    wait_for(lambda: len(deeds(gateway, "schema")) == 2)
    with unwritable_trail(gateway):
        for method, path, body in [
            ("GET", f"files/{name}", None),
            ("GET", f"rejects/{id}", None),
            ("POST", "rejects/replay", {"all": True}),
            ("DELETE", "rejects?all", None),
        ]:
            reply = gateway.admin.request(method, f"/api/meal/{path}", body)
            assert reply.status == 503 and PRIVATE.encode() not in reply.body, path
        for command in [
            ("key", "add", "other"),
            ("key", "rotate", "acme"),
            ("cat", "meal"),
            ("rejects", "show", "meal", id),
            ("rejects", "purge", "meal", "--all"),
            ("backup", "copy"),
        ]:
            done = gateway.run(*command, code=1)
            assert "audit trail cannot be written" in done.stderr and not done.stdout, command
        assert not (gateway.folder / "policies/other.json").exists()
        assert (len(gateway.landed("meal")), len(gateway.rejects("bad_records", "meal"))) == (1, 1)
        assert gateway.acme.post("meal", {"id": 3}).status == 200
        gateway.run("key", "revoke", "acme", "k1")
        gateway.reload()
        assert gateway.acme.post("meal", {"id": 4}).status == 401
        assert gateway.events("audit_failed")
        gateway.stop()
    assert deeds(gateway, "key") == [("key.revoke", "acme", "ok")]
    assert trail(gateway, "--object", "policies/acme.json")[-1]["details"]["keys"] == []
    assert verify(gateway)["ok"]


def test_a_revocation_does_not_wait_for_a_trail_that_is_locked(gateway):
    trail(gateway)
    with closing(sqlite3.connect(gateway.folder / "state/audit.db", timeout=60)) as db:
        db.execute("BEGIN EXCLUSIVE")
        assert not gateway.run("key", "revoke", "acme", "k1").stderr
        gateway.reload()
        assert gateway.acme.post("meal", {"id": 1}).status == 401
    assert deeds(gateway, "key") == [("key.revoke", "acme", "ok")]


def test_readers_at_once_make_one_chain_that_is_paged_and_copied_whole(new_gateway):
    gateway = meal_gateway(new_gateway, audit={"copy_every": "20ms"}).start()
    name = landed_file(gateway)

    def read(number):
        if number % 10 == 0:
            gateway.run("cat", "meal")
        assert gateway.admin.get(f"/api/meal/files/{name}").status == 200

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(read, range(40)))
    paged, cursor = [], ""
    while cursor is not None:
        page = gateway.admin.get(f"/api/_audit?action=file&actor=admin&limit=8&cursor={cursor}").json
        paged, cursor = paged + page["entries"], page["next"]
    assert len(paged) == 40 and paged[::-1] == trail(gateway, "--action", "file.download")
    assert gateway.admin.get("/api/_audit?until=2020-01-01").json == {"entries": [], "next": None}
    assert gateway.admin.get("/api/_audit?cursor=nonsense").status == 400
    assert 'did you mean "file.download"' in gateway.run("audit", "--action", "file.downlaod", code=2).stderr
    gateway.stop()
    previous = ""
    for line in copied_lines(gateway):
        assert json.loads(line)["previous"] == previous
        previous = hashlib.sha256(line.rsplit(',"hash":', 1)[0].encode()).hexdigest()
    assert verify(gateway) == {"ok": True, "entries": 48, "copied": 48, "head": previous, "problems": []}


@pytest.fixture
def history(gateway):
    """A stopped gateway with six entries, all of them copied."""
    gateway.stop()
    gateway.run("cat", "meal")
    gateway.run("cat", "meal")
    return gateway


def rehashed(gateway, seq):
    """What someone would do who knows how the hashes are made."""
    line = copied_lines(gateway)[seq - 1].replace('"ok"', '"failed"').rsplit(',"hash":', 1)[0]
    digest = hashlib.sha256(line.encode()).hexdigest()
    return f"""UPDATE audit_entries SET line = '{line},"hash":"{digest}"}}' WHERE seq = {seq};""", digest


def test_verify_finds_what_was_done_to_the_database(history):
    path = history.folder / "state/audit.db"
    sound = path.read_bytes()
    last, digest = rehashed(history, 6)
    for script, found in [
        ("UPDATE audit_entries SET line = replace(line, 'meal', 'snack') WHERE seq = 5", "entry 5: edited"),
        ("UPDATE audit_entries SET actor = 'nobody' WHERE seq = 5", "entry 5: edited"),
        (rehashed(history, 5)[0], "entry 5: edited"),
        (f"{last} UPDATE audit_chains SET hash = '{digest}'", "entry 6: not the same as in the store's copy"),
        ("DELETE FROM audit_entries WHERE seq = 1", "entry 1: removed"),
        ("DELETE FROM audit_entries WHERE seq IN (3, 4)", "entries 3 to 4: removed"),
        ("DELETE FROM audit_entries WHERE seq > 4", "entries 5 to 6: cut off the end"),
        (
            "DELETE FROM audit_entries WHERE seq = 6; UPDATE audit_chains SET seq = 5, copied = 5,"
            " hash = (SELECT line ->> 'hash' FROM audit_entries WHERE seq = 5)",
            "entry 6: cut off the end",
        ),
        ("DELETE FROM audit_entries; DELETE FROM audit_chains", "entries 1 to 6: only in the store's copy"),
    ]:
        tamper(history, script)
        assert found in verify(history, code=1)["problems"][0], script
        path.write_bytes(sound)
    assert "The trail is whole: 6 entries, 6 of them" in history.run("audit", "verify").stdout


def test_verify_finds_what_was_done_to_the_copy(history):
    *_, fifth, sixth = sorted(history.folder.glob("landing/audit/v1/*/*"))
    sixth.unlink()
    assert "entry 6: missing from the store's copy" in history.run("audit", "verify", code=1).stdout
    fifth.write_text(fifth.read_text().replace("meal", "snack"))
    assert "has a line that was edited" in verify(history, code=1)["problems"][0]


def test_a_hash_noted_elsewhere_finds_one_who_can_change_both(history):
    head = verify(history)["head"]
    verify(history, "--expect", head)
    sorted(history.folder.glob("landing/audit/v1/*/*"))[-1].unlink()
    fifth = trail(history)[4]["hash"]
    tamper(
        history,
        "DELETE FROM audit_entries WHERE seq = 6;"
        f" UPDATE audit_chains SET seq = 5, copied = 5, hash = '{fifth}'",
    )
    verify(history)
    verify(history, "--expect", head, code=1)


def test_a_lost_trail_comes_back_from_its_copy(history):
    before = trail(history)
    (history.folder / "state/audit.db").write_bytes(b"not a database" * 100)
    assert "landfall audit recover" in history.run("cat", "meal", code=1).stderr
    (history.folder / "state/audit.db").unlink()
    history.run("cat", "meal")
    verify(history, code=1)
    assert "6 entries" in history.run("audit", "recover").stdout
    assert trail(history)[:6] == before and verify(history)["copied"] == 8


def test_the_copy_waits_for_its_store_and_a_retry_repeats_no_entry(new_gateway):
    sinks = {"landing": local_sink(), "vault": local_sink(path="vault")}
    gateway = meal_gateway(new_gateway, sinks=sinks, audit={"sink": "vault", "path": "trail/"})
    outage = Outage(gateway.folder / "vault")
    assert "cannot copy the audit trail" in gateway.run("cat", "meal").stderr
    outage.end()
    gateway.run("cat", "meal")
    tamper(gateway, "UPDATE audit_chains SET copied = 0")  # as after a crash just past the put
    gateway.run("cat", "meal")
    files = sorted(gateway.folder.glob("vault/trail/v1/*/*"))
    assert [[json.loads(line)["seq"] for line in path.read_text().splitlines()] for path in files] == [
        [1, 2],
        [3],
    ]
    gateway.configure(audit={"sink": "safe"})
    assert "audit.sink" in gateway.run("check", code=2).stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_what_root_leaves_in_the_state_belongs_to_the_gateways_user(new_gateway):
    gateway = new_gateway()
    os.chown(gateway.folder, 4242, 4242)
    gateway.run("key", "add", "acme")
    gateway.run("key", "revoke", "acme", "k1")
    state = gateway.folder / "state"
    assert {path.stat().st_uid for path in [state, *state.rglob("*")]} == {4242}
