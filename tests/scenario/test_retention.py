"""What the quarantine keeps, for whom, and for how long."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from support.clock import clock_of
from support.disk import FaultyDisk, meal_gateway
from support.gateway import ROOT, Client, wait_for
from support.pulls import SQLite, add_job, failed_pull, pull
from support.usage import scrape

BAD = {"id": "x", "email": "z@example.org"}
DROP = {"transform": {"drop": ["/item"]}}


def kept(gateway, table="meal"):
    paths = gateway.files("bad_records", table) + gateway.files("bad_files", table)
    return sum(path.name.endswith(".reason.json") for path in paths)


def with_canary(gateway):
    """Adds a table whose rejects go at once, and which is looked at after the others."""
    gateway.add_table("zebra", reject_retention="1ms")
    return gateway


def await_a_whole_pass(gateway):
    for _ in range(2):
        assert gateway.admin.post("zebra", BAD).json["kept"]
        wait_for(lambda: not kept(gateway, "zebra"), "a pass")


def restart(gateway, clock, days):
    gateway.stop()
    clock.shift(days)
    gateway.start()


def test_a_table_that_hides_data_keeps_rejects_for_30_days(new_gateway):
    gateway = with_canary(meal_gateway(new_gateway, table=DROP))
    gateway.add_table("plain")
    clock = clock_of(gateway)
    gateway.start()
    assert gateway.acme.post("meal", BAD).json["kept"] and gateway.acme.post("plain", BAD).json["kept"]
    restart(gateway, clock, 29.9)
    await_a_whole_pass(gateway)
    assert kept(gateway) == 1
    restart(gateway, clock, 30.1)
    await_a_whole_pass(gateway)
    assert (kept(gateway), kept(gateway, "plain")) == (0, 1)


@pytest.mark.parametrize("has_index", [True, False])
def test_rejects_from_before_the_upgrade_get_30_days_from_it(new_gateway, has_index):
    gateway = with_canary(meal_gateway(new_gateway, table=DROP))
    old = ROOT / "tests/fixtures/v0.1"
    shutil.copytree(old / "landing", gateway.folder / "landing")
    if has_index:
        (gateway.folder / "state").mkdir()
        shutil.copy(old / "state/rejects.db", gateway.folder / "state")
    clock = clock_of(gateway)
    for days, left in [(400, 4), (429.9, 4), (430.1, 0)]:
        restart(gateway, clock, days)
        await_a_whole_pass(gateway)
        assert kept(gateway) == left


def test_an_old_reject_still_goes_on_time_under_a_setting(new_gateway):
    gateway = meal_gateway(new_gateway, table={"reject_retention": "30d"})
    shutil.copytree(ROOT / "tests/fixtures/v0.1/landing", gateway.folder / "landing")
    clock_of(gateway).shift(400)
    gateway.start()
    wait_for(lambda: not kept(gateway), "the expiry")


def test_a_backfills_rejects_age_from_when_they_were_kept(new_gateway, tmp_path):
    gateway = with_canary(meal_gateway(new_gateway))
    source = SQLite(tmp_path / "wh.db").with_hourly_orders(1)
    add_job(gateway, source.source, {"properties": {"id": {"minimum": 1}}}, time_format="epoch_seconds")
    tables = gateway.settings["tables"] | {"orders": {"on_invalid": "split", "reject_retention": "30d"}}
    gateway.configure(tables=tables)
    clock = clock_of(gateway)
    clock.set("2026-04-01T00:00:00Z")
    gateway.run("pull", "run", "orders", "--to", "2026-01-02", code=None)
    (gateway.folder / "state/rejects.db").unlink()
    await_a_whole_pass(gateway.start())
    assert kept(gateway, "orders") == 1
    gateway.stop()
    clock.set("2026-05-02T00:00:00Z")
    await_a_whole_pass(gateway.start())
    assert kept(gateway, "orders") == 0


def test_a_body_whose_reason_a_crash_never_wrote_expires_too(new_gateway):
    gateway = with_canary(meal_gateway(new_gateway, table=DROP))
    clock = clock_of(gateway)
    gateway.env["NO_FAKE_STAT"] = "1"
    ids = [gateway.start().acme.post("meal", BAD).json["id"]]
    ids += [gateway.acme.post("meal", BAD).json["id"] for _ in range(2)]
    await_a_whole_pass(gateway)
    gateway.stop()
    for path in gateway.files("bad_records", "meal"):
        if path.name in (f"{ids[0]}.reason.json", f"{ids[2]}.reason.json"):
            path.unlink()
    clock.shift(29.9)
    await_a_whole_pass(gateway.start())
    assert len(gateway.files("bad_records", "meal")) == 4
    young = gateway.acme.post("meal", BAD).json["id"]
    restart(gateway, clock, 30.1)
    await_a_whole_pass(gateway)
    assert {path.name for path in gateway.files("bad_records", "meal")} == {
        f"{young}.body",
        f"{young}.reason.json",
    }


def test_a_pull_from_the_command_line_is_held_to_the_cap_and_the_disk_floor(new_gateway, tmp_path):
    gateway = meal_gateway(new_gateway, limits={"quarantine_bytes": 100})
    source = SQLite(tmp_path / "wh.db").with_hourly_orders(1)
    add_job(gateway, source.source, {"properties": {"id": {"minimum": 1}}}, time_format="epoch_seconds")
    gateway.configure(tables={"orders": {"on_invalid": "split"}})
    assert "quarantine_bytes" in failed_pull(gateway, 1)
    gateway.configure(limits={})
    disk = FaultyDisk(gateway)
    disk.on("space", "*", "999/10000")
    assert "nearly full" in failed_pull(gateway, 1)
    assert kept(gateway, "orders") == 0
    disk.mend()
    assert pull(gateway, 1)["rejected"] == kept(gateway, "orders") == 1
    assert sorted(row["id"] for row in gateway.landed("orders")) == list(range(1, 24))


def test_check_names_a_client_that_is_past_the_cap(gateway):
    gateway.acme.post("meal", "{" * 2000)
    gateway.stop()
    assert "quarantine_bytes" not in gateway.run("check").stderr
    gateway.configure(limits={"quarantine_bytes": 1000})
    assert "client acme has" in gateway.run("check").stderr
    gateway.run("rejects", "purge", "meal", "--client", "acme")
    assert "quarantine_bytes" not in gateway.run("check").stderr


def delete_meal(gateway, loses_index=False):
    gateway.stop()
    (gateway.folder / "schemas/meal.json").unlink()
    gateway.configure(tables={k: v for k, v in gateway.settings.get("tables", {}).items() if k != "meal"})
    if loses_index:
        (gateway.folder / "state/rejects.db").unlink()


@pytest.mark.parametrize("loses_index", [False, True])
def test_a_deleted_tables_rejects_expire_by_the_defaults(gateway, loses_index):
    gateway.acme.post("meal", BAD)
    delete_meal(gateway, loses_index)
    gateway.configure(defaults={"reject_retention": "1s"})
    gateway.start()
    wait_for(lambda: not kept(gateway), "the expiry", timeout=20)


@pytest.mark.parametrize(
    ("table", "defaults", "days"),
    [(DROP, {}, 30), ({"reject_retention": "90d"}, {"reject_retention": "7d"}, 90)],
    ids=["it hid data", "it had its own"],
)
def test_a_deleted_table_keeps_the_time_that_it_had(new_gateway, table, defaults, days):
    gateway = with_canary(meal_gateway(new_gateway, table=table, defaults=defaults))
    clock = clock_of(gateway)
    gateway.start().acme.post("meal", BAD)
    await_a_whole_pass(gateway)
    delete_meal(gateway)
    restart(gateway, clock, days - 1)
    await_a_whole_pass(gateway)
    assert kept(gateway) == 1
    restart(gateway, clock, days + 1)
    wait_for(lambda: not kept(gateway), "the expiry", timeout=20)


def test_a_deleted_tables_rejects_are_listed_shown_and_purged(gateway):
    id = gateway.acme.post("meal", BAD).json["id"]
    delete_meal(gateway, loses_index=True)
    assert id in gateway.run("rejects", "list").stdout
    assert id in gateway.run("rejects", "list", "meal").stdout
    assert json.loads(gateway.run("rejects", "show", "meal", id, "--body").stdout) == BAD
    assert "no table" in gateway.run("rejects", "replay", "meal", "--all", code=2).stderr
    assert gateway.run("rejects", "purge", "meal", "--all").stdout == "1 purged\n"
    assert gateway.files("bad_records", "meal") == []
    assert "no table" in gateway.run("rejects", "purge", "meal", "--all", code=2).stderr


def own_ids(client):
    return [reject["id"] for reject in client.get("/api/meal/rejects").json["rejects"]]


@pytest.mark.parametrize("how", ["by hand, while serving", "with key add, while stopped"])
def test_a_new_client_does_not_see_the_rejects_of_an_old_one_of_its_name(gateway, how):
    old = gateway.acme.post("meal", BAD).json["id"]
    if "hand" in how:
        (gateway.folder / "policies/acme.json").unlink()
        gateway.reload()
        heir = gateway.add_client("acme", grants={"meal": ["write"]})
        gateway.stop()
    else:
        gateway.stop()
        (gateway.folder / "policies/acme.json").unlink()
        heir = Client(gateway, "acme", gateway.run("key", "add", "acme", "--grant", "meal").stdout.strip())
    gateway.start()
    new = heir.post("meal", BAD).json["id"]
    assert own_ids(heir) == [new]
    assert heir.get("/api/meal/rejects?since=2000-01-01").json["causes"][0]["ids"] == [new]
    assert heir.get(f"/api/meal/rejects/{old}").status == 404
    assert own_ids(gateway.admin) == [new, old]


def test_a_client_keeps_its_rejects_through_a_new_key_or_a_policy_that_was_away(gateway):
    id = gateway.acme.post("meal", BAD).json["id"]
    policy = gateway.folder / "policies/acme.json"
    text = policy.read_text()
    policy.unlink()
    gateway.reload()
    gateway.write("policies/acme.json", text)
    assert own_ids(gateway.acme) == [id]
    assert own_ids(gateway.add_client("acme", grants={"meal": ["write"]})) == [id]


def test_a_client_may_have_1_gib_kept(gateway):
    other = gateway.add_client("other", grants={"meal": ["write"]})
    gateway.acme.post("meal", BAD)
    gateway.stop()
    with closing(sqlite3.connect(gateway.folder / "state/rejects.db")) as db, db:
        db.execute("UPDATE rejects SET bytes = ?", [2**30 - 5000])  # as if that much had been posted
    gateway.start()
    assert gateway.acme.post("meal", "{" * 1000).json["kept"]
    assert not gateway.acme.post("meal", "{" * 5000).json["kept"]
    assert other.post("meal", "{" * 5000).json["kept"]
    assert gateway.acme.post("meal", {"id": 1}).status == 200


@pytest.mark.parametrize(("size", "reserve"), [(10_000, 1000), (1_000_000, 5120)], ids=["a tenth", "5 GiB"])
def test_rejects_leave_room_on_the_disk_for_good_records(new_gateway, size, reserve):
    gateway = meal_gateway(new_gateway)
    disk = FaultyDisk(gateway)
    disk.on("space", "*", f"{reserve + 1}/{size}")
    gateway.start()
    assert gateway.acme.post("meal", BAD).json["kept"]
    assert not gateway.acme.post("meal", "{" * 2**20).json["kept"]
    assert gateway.acme.post("meal", {"id": 1}).status == 200
    assert scrape(gateway.admin)['landfall_rejects_not_kept_total{limit="disk"}'] == 1
    disk.on("space", "*", f"{reserve + 3}/{size}")
    wait_for(lambda: gateway.acme.post("meal", "{" * 2**20).json["kept"], "room")


def test_a_new_client_does_not_see_the_figures_of_an_old_one_of_its_name(gateway):
    def own_rows(client):
        return client.get("/api/meal/statistics").json["by_client"]

    assert gateway.acme.post("meal", {"id": 1}).status == 200
    wait_for(lambda: own_rows(gateway.admin), "the figures")
    (gateway.folder / "policies/acme.json").unlink()
    gateway.reload()
    heir = gateway.add_client("acme", grants={"meal": ["write", "read"]})
    assert own_rows(heir) == []
    assert heir.get("/api/_overview").json["tables"][0]["by_client"] == []
    assert [row["records"] for row in own_rows(gateway.admin)] == [1]
