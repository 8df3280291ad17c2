"""`landfall fleet`, GET /api/_fleet, and what a replica shows while the database is away."""

import json

from support.fleet import new_fleet  # noqa: F401
from support.gateway import MEAL_SCHEMA, wait_for
from support.postgres import database, postgres  # noqa: F401

MEAL = {"id": 1}


def named(fleet):
    for number, replica in enumerate(fleet):
        replica.configure(fleet={"postgres": "${FLEET_URL}", "name": f"r{number}", "lease": "2s"})
    return fleet


def roster(admin):
    return {replica["name"]: replica for replica in admin.get("/api/_fleet").json["replicas"]}


def gauge(admin, name):
    lines = admin.get("/metrics").body.decode().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name} "))


def test_digests_show_which_files_have_not_reached_a_replica(new_fleet):
    fleet = named(new_fleet())
    fleet[1].configure(state="elsewhere")
    fleet.add_table("meal")
    fleet.add_client("acme", grants={"meal": ["write"]})
    admin = fleet.add_client("root", admin=True)[0]
    fleet.start()

    def differing():
        first, second = roster(admin).values()
        parts = {part for part, digest in first["digests"].items() if digest != second["digests"][part]}
        assert (first["digest"] != second["digest"]) == bool(parts)
        return parts

    assert [replica["state"] for replica in roster(admin).values()] == ["up", "up"]
    assert differing() == set()
    edits = {
        "policies": lambda replica: replica.run("key", "revoke", "acme", "--all"),
        "schemas": lambda replica: replica.write("schemas/meal.json", MEAL_SCHEMA | {"minProperties": 1}),
        "settings": lambda replica: replica.configure(defaults={"on_invalid": "split"}),
    }
    for part, edit in edits.items():
        edit(fleet[0])
        wait_for(lambda part=part: differing() == {part})
        wait_for(lambda: gauge(admin, "landfall_fleet_digests") == 2)
        edit(fleet[1])
        wait_for(lambda: differing() == set())


def test_equal_files_give_another_fleet_other_digests(new_fleet, postgres):
    """So a digest is no way to test a guess at a secret."""
    digests = []
    for url in (None, postgres.new_database().url):
        replica = new_fleet(1, url).start()[0]
        digests.append(json.loads(replica.run("fleet", "--json").stdout)["replicas"][0]["digests"])
    assert all(digests[0][part] != digests[1][part] for part in ("settings", "schemas", "policies"))


def test_a_dead_replica_shows_its_backlog_and_is_forgotten_only_on_purpose(new_fleet):
    fleet = named(new_fleet(3, sinks={"landing": {"type": "local", "buffer": {"flush_seconds": 3600}}}))
    fleet.add_table("meal", {"type": "object"})
    admins = fleet.add_client("root", admin=True)
    fleet.start()
    assert admins[1].post("meal", MEAL).status == 202
    wait_for(lambda: roster(admins[0])["r1"]["backlog_bytes"])
    assert "is up" in fleet[0].run("fleet", "forget", "r1", "--force", code=1).stderr

    fleet[1].kill()
    fleet[2].stop()
    wait_for(lambda: [each["state"] for each in roster(admins[0]).values()] == ["up", "down", "stopped"])
    wait_for(lambda: gauge(admins[0], "landfall_fleet_stranded_bytes"))
    assert "down" in fleet[0].run("fleet").stdout
    assert "had not landed" in fleet[0].run("fleet", "forget", "r1", code=1).stderr
    assert "no replica r9" in fleet[0].run("fleet", "forget", "r9", code=1).stderr
    fleet[0].run("fleet", "forget", "r1", "--force")
    fleet[0].run("fleet", "forget", roster(admins[0])["r2"]["id"])
    assert list(roster(admins[0])) == ["r0"]


def test_a_replica_starts_and_serves_while_the_database_is_away_and_says_so(new_fleet, postgres):
    fleet = named(new_fleet(1))
    fleet.add_table("meal", {"type": "object"})
    (admin,) = fleet.add_client("root", admin=True)
    postgres.stop()
    try:
        fleet.start()
        assert admin.post("meal", MEAL).status == 200
        assert admin.get("/readyz").status == 200
        check = admin.get("/api/check")
        assert check.status == 503
        assert "fleet" in [part["name"] for part in check.json["state"]]
        assert gauge(admin, "landfall_fleet_connected") == 0
        assert admin.get("/api/_fleet").status == 503
    finally:
        postgres.start()
    wait_for(lambda: admin.get("/api/check").status == 200 and gauge(admin, "landfall_fleet_connected"))
    assert roster(admin)["r0"]["state"] == "up"


def test_a_gateway_with_no_fleet_says_so(new_gateway):
    assert "no fleet" in new_gateway().run("fleet", code=2).stderr


def test_replicas_with_different_hash_keys_differ(new_fleet):
    fleet = named(new_fleet(3))
    fleet.add_table("meal", {"type": "object"}, transform={"hash": ["/id"], "hash_key": "${HASH_KEY}"})
    admin = fleet.add_client("root", admin=True)[0]
    for replica, key in zip(fleet, "aab", strict=True):
        replica.env["HASH_KEY"] = key * 40
    fleet.start()
    first, second, third = (replica["digests"]["settings"] for replica in roster(admin).values())
    assert first == second != third
