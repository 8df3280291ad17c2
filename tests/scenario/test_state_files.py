"""Files that are damaged, or that a later release wrote."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from support.disk import PATIENT, drained_ids, landed_ids, meal_gateway
from support.gateway import MEAL_SCHEMA, ROOT, wait_for
from support.usage import event_line, scrape, stats, stored_events

REPLACEABLE = ["access", "idempotency", "rejects", "usage"]
IRREPLACEABLE = ["pull", "publish"]
PAGE = 4096


def keyed(name):
    return {"Idempotency-Key": f"key-{name}"}


def damage(path, how):
    data = path.read_bytes()
    junk = b"\xa5" * len(data)
    path.write_bytes({"header": junk, "pages": data[:PAGE] + junk[PAGE:], "cut": data[: PAGE + 100]}[how])


def old_state(gateway, name):
    (gateway.folder / "state").mkdir(exist_ok=True)
    return gateway.folder / shutil.copy(
        ROOT / f"tests/fixtures/v0.1/state/{name}.db", gateway.folder / "state"
    )


@pytest.mark.parametrize("name", REPLACEABLE + IRREPLACEABLE)
def test_a_database_of_a_later_release_is_refused_by_name(new_gateway, name):
    gateway = meal_gateway(new_gateway)
    with closing(sqlite3.connect(old_state(gateway, name))) as db:
        db.execute("PRAGMA user_version = 99")
    for command in ("check", "serve"):
        assert f"{name}.db has format version 99" in gateway.run(command, code=2, timeout=20).stderr


def test_check_changes_no_database(new_gateway):
    gateway = meal_gateway(new_gateway)
    before = {
        path: path.read_bytes() for path in (old_state(gateway, n) for n in REPLACEABLE + IRREPLACEABLE)
    }
    (said,) = gateway.run("check").stderr.splitlines()
    assert said.startswith("warning: upgrade: new files are closed")
    assert {path: path.read_bytes() for path in (gateway.folder / "state").iterdir()} == before


@pytest.mark.parametrize("how", ["header", "pages"])
@pytest.mark.parametrize("name", IRREPLACEABLE)
def test_check_names_a_damaged_database_that_cannot_be_rebuilt(new_gateway, name, how):
    gateway = meal_gateway(new_gateway)
    damage(old_state(gateway, name), how)
    assert f"{name}.db is damaged: " in gateway.run("check", code=2).stderr


@pytest.mark.parametrize("how", ["header", "pages", "cut"])
def test_damaged_databases_are_set_aside_and_the_gateway_goes_on(gateway, how):
    gateway.acme.post("meal", {"id": 1}, keyed(1))
    reject = gateway.acme.post("meal", "{").json["id"]
    gateway.stop()
    stats(gateway)
    state = gateway.folder / "state"
    for name in REPLACEABLE:
        damage(state / f"{name}.db", how)
    damaged = {name: (state / f"{name}.db").read_bytes() for name in REPLACEABLE}
    warnings = gateway.run("check").stderr
    assert all(f"{name}.db is damaged" in warnings for name in REPLACEABLE)

    gateway.start()
    wait_for(lambda: gateway.acme.post("meal", {"id": 2}, keyed(2)).status == 200, "a keyed post", timeout=20)
    assert gateway.acme.post("meal", {"id": 2}, keyed(2)).headers["Idempotent-Replayed"]
    listed = wait_for(lambda: gateway.acme.get("/api/meal/rejects").json.get("rejects"), "the list")
    assert [each["id"] for each in listed] == [reject]
    wait_for(
        lambda: gateway.admin.get("/api/meal/statistics").json.get("months", [{}])[0].get("uploads") == 2
    )
    wait_for(lambda: len(gateway.events("state_replaced")) == len(REPLACEABLE), "an error for each")
    assert gateway.admin.get("/api/check").status == 200
    metrics = scrape(gateway.admin)
    for name in REPLACEABLE:
        assert [path.read_bytes() for path in state.glob(f"{name}.db.damaged-*")] == [damaged[name]]
        assert metrics[f'landfall_state_files_replaced_total{{file="{name}"}}'] == 1
    assert gateway.run("check").stderr == ""


def test_damage_costs_only_the_keys_that_it_touched(gateway):
    for id in range(60):
        gateway.acme.post("meal", {"id": id}, keyed(id))
    gateway.stop()
    path = gateway.folder / "state/idempotency.db"
    with closing(sqlite3.connect(path)) as db, path.open("r+b") as file:
        for (page,) in db.execute("SELECT rootpage FROM sqlite_schema WHERE type = 'index'").fetchall():
            file.seek((page - 1) * PAGE)
            file.write(b"\xa5" * PAGE)
    gateway.start()
    wait_for(lambda: gateway.acme.post("meal", {"id": 0}, keyed(0)).status == 200, "a keyed post", timeout=20)
    for id in range(60):
        assert gateway.acme.post("meal", {"id": id}, keyed(id)).headers["Idempotent-Replayed"]
    assert sorted(landed_ids(gateway)) == list(range(60))


@pytest.mark.parametrize("how", ["header", "pages"])
def test_a_backlog_drains_whatever_is_damaged(new_gateway, how):
    gateway = meal_gateway(new_gateway, PATIENT)
    gateway.start().acme.post("meal", {"id": 1}, keyed(1))
    gateway.kill()
    for name in REPLACEABLE + IRREPLACEABLE:
        damage(old_state(gateway, name), how)
    assert drained_ids(gateway) == [1]
    gateway.start()
    assert gateway.acme.post("meal", {"id": 1}, keyed(1)).headers["Idempotent-Replayed"]


def test_a_reject_of_a_later_release_is_left_alone(gateway):
    later, _ = (gateway.acme.post("meal", {"id": id, "kcal": 9000}).json["id"] for id in (1, 2))
    gateway.stop()
    [path] = gateway.folder.glob(f"landing/bad_records/meal/{later}.reason.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3}))
    (gateway.folder / "state/rejects.db").unlink()
    gateway.write("schemas/meal.json", MEAL_SCHEMA | {"properties": {}})
    for command in (["replay", "meal", "--all"], ["show", "meal", later], ["purge", "meal", "--all"]):
        done = gateway.run("rejects", *command, code=1)
        assert "format version 3" in done.stdout + done.stderr
    assert landed_ids(gateway) == [2]
    assert [path.name for path in gateway.files("bad_records", "meal")] == [f"{later}.body", path.name]
    assert "format version 3" in gateway.run("rejects", "list").stdout


@pytest.mark.parametrize("folder", ["landing/usage/v2/month=2026-03", "state/usage-spool/v2"])
def test_usage_events_of_a_later_release_fail_stats(gateway, folder):
    gateway.acme.post("meal", {"id": 1})
    gateway.stop()
    gateway.write(f"{folder}/events.json", event_line("2026-03-01"))
    done = gateway.run("stats", "--json", code=1)
    assert "format version 2" in done.stderr
    assert [month["uploads"] for month in json.loads(done.stdout)["months"]] == [1]


def spooled(gateway):
    return b"".join(path.read_bytes() for path in gateway.folder.glob("state/usage-spool/v1/*"))


def test_usage_events_outlast_a_kill_without_waiting_for_their_file_to_close(new_gateway):
    gateway = meal_gateway(new_gateway, usage={"flush_every": "1h", "rollup_every": "1h"}).start()
    for id in range(1, 6):
        gateway.acme.post("meal", {"id": id})
        wait_for(lambda id=id: spooled(gateway).count(b"\n") == id, "the event in the spool", timeout=20)
    assert stats(gateway) == []  # the file is the server's for as long as that lives
    gateway.kill()
    [path] = gateway.folder.glob("state/usage-spool/v1/*")
    path.write_bytes(path.read_bytes() + b'{"time":"20')
    assert [month["uploads"] for month in stats(gateway)] == [5]
    assert len(stored_events(gateway.folder / "landing")) == 5
    assert len(list(gateway.folder.glob("landing/usage/**/*.json"))) == 1
