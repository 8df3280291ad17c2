"""One audit trail for a fleet, and a fleet's backup."""

import json
import shutil

from support.audit import copied_lines, deeds, trail, verify
from support.disk import PATIENT, drained_ids, local_sink
from support.fleet import new_fleet  # noqa: F401
from support.gateway import MEAL_SCHEMA, free_port
from support.postgres import database, postgres  # noqa: F401
from support.pulls import SQLite, add_job, pull, status
from support.stored import keyed


def test_replicas_keep_one_trail_and_bring_their_own_into_it(new_fleet):
    fleet = new_fleet(audit={"copy_every": "20ms"})
    fleet.add_table("meal")
    admins = fleet.add_client("admin", admin=True)
    settings = fleet[0].settings
    fleet[0].write("landfall.json", {})
    fleet[0].run("cat", "meal")
    fleet[0].write("landfall.json", settings)
    fleet.start()
    assert admins[0].post("meal", {"id": 1}).status == 200
    [file] = fleet[0].files("incoming", "meal")
    for admin in admins * 5:
        assert admin.get(f"/api/meal/files/{file.name}").status == 200
    fleet.add_table("meal", MEAL_SCHEMA | {"title": "Meal"})
    fleet.stop()
    entries = trail(fleet[1])
    assert entries == trail(fleet[0]) == [json.loads(line) for line in copied_lines(fleet[0])]
    assert entries[0]["action"] == "table.read" and len({each["chain"] for each in entries}) == 2
    assert (len(deeds(fleet[0], "file")), len(deeds(fleet[0], "schema"))) == (10, 2)
    assert len(trail(fleet[0], "--object", "meal", "--since", "1h")) == 11
    assert verify(fleet[1])["copied"] == len(entries)


def test_while_the_database_is_away_a_revocation_waits_on_disk(new_fleet, database):
    [replica] = new_fleet(1)
    replica.run("key", "add", "acme")
    away = {"FLEET_URL": f"postgresql://127.0.0.1:{free_port()}/away"}
    assert "audit trail cannot be written" in replica.run("key", "add", "acme", env=away, code=1).stderr
    replica.run("key", "revoke", "acme", "k1", env=away)
    assert deeds(replica, "key.revoke") == [("key.revoke", "acme", "ok")]
    database.run("DELETE FROM landfall.audit_entries WHERE seq = 3")
    assert "entry 3: cut off the end" in verify(replica, code=1)["problems"][0]


def test_a_backup_restores_the_database_a_replica_or_both(new_fleet, database):
    fleet = new_fleet(sinks={"landing": local_sink(PATIENT)})
    fleet.add_table("meal")
    acmes = fleet.add_client("acme", grants={"meal": ["write"]})
    shop = SQLite(fleet[0].folder / "shop.db").with_hourly_orders(days=2)
    for replica in fleet:
        add_job(replica, shop.source, time_format="epoch_seconds")
    fleet.start()
    pull(fleet[0], 1)
    for number, acme in enumerate(acmes):
        assert acme.post("meal", {"id": number}, keyed(f"k{number}")).status == 202
    database.run(  # more than one fetch of them
        "INSERT INTO landfall.last_use SELECT int4send(n), 4000000000 FROM generate_series(1, 1000) n"
    )
    for replica in fleet:
        replica.run("backup", "copy")

    def restore(replica):
        report = json.loads(replica.run("restore", "copy", "--json").stdout)
        return "pull" in report["databases"], report["has_files"]

    spare = new_fleet(1, sinks={"landing": local_sink(PATIENT)})[0]
    assert "still up" in spare.run("restore", fleet[1].folder / "copy", code=1).stderr

    pull(fleet[0], 2)
    fleet.stop()
    shutil.rmtree(fleet[1].folder / "state")
    assert restore(fleet[1]) == (False, True) and status(fleet[1])["done"] == 2

    database.run("DROP SCHEMA landfall CASCADE")
    shutil.rmtree(fleet[0].folder / "state")
    assert restore(fleet[1]) == (True, False) and status(fleet[1])["done"] == 1
    assert restore(fleet[0]) == (False, True)
    assert database.run("SELECT count(*) FROM landfall.last_use WHERE time = 4000000000") == [(1000,)]
    fleet.start()
    for number, acme in enumerate(acmes[::-1]):
        assert acme.post("meal", {"id": number}, keyed(f"k{number}")).headers["Idempotent-Replayed"]
    fleet[0].run("drain")
    assert sorted(drained_ids(fleet[1])) == [0, 1]
    assert pull(fleet[0], 2)["due"] == 1 and len(fleet.landed("orders")) == 48
    assert verify(fleet[0])["ok"]
