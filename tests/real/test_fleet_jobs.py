"""Pulls, publishing, retention and replay in a fleet, on a real PostgreSQL. The portal is a stand-in."""

import contextlib
import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psycopg
import pytest

from support.fleet import new_fleet  # noqa: F401
from support.gateway import wait_for
from support.postgres import database, pooled, postgres  # noqa: F401
from support.pulls import DAY, SQLite, add_job, change_job, ids, pull, pull_in_background, status
from support.stub import Stub

EVERY_SECOND = "* * * * * ?"
SHORT_LEASE = {"lease": "2s"}
DAYS = 12
ALL_IDS = list(range(DAYS * 24))


@pytest.fixture
def orders(tmp_path):
    return SQLite(tmp_path / "orders.db").with_hourly_orders(DAYS)


def add_jobs(fleet, orders, **settings):
    """Each bucket has several parts, and those of January are all that are ripe."""
    delay = f"{int(time.time()) - 1767225600 - DAYS * DAY - DAY // 2}s"
    for replica in fleet:
        add_job(
            replica,
            orders.source,
            **{"time_format": "epoch_seconds", "part_bytes": 1024, "delay": delay} | settings,
        )
    assert status(fleet[0])["missing"] == DAYS
    return fleet


def done(database):
    return database.run("SELECT count(*), sum(landed) FROM landfall.buckets WHERE state = 2")[0]


def at_second_checkpoint(database, statements):
    """Has the database run them once, in the first transaction that checkpoints a bucket's second part."""
    database.run(f"""
        CREATE SEQUENCE public.times;
        CREATE FUNCTION public.meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('public.times') = 1 THEN {statements}; END IF;
            RETURN NEW;
        END $$;
        CREATE TRIGGER meddle BEFORE UPDATE ON landfall.buckets FOR EACH ROW
            WHEN (NEW.state = 1 AND NEW.parts_delivered = 2) EXECUTE FUNCTION public.meddle()""")


@contextlib.contextmanager
def caught_in_mid_bucket(fleet, database):
    """Starts the fleet, and gives the replica that has landed a part whose checkpoint will now fail."""
    at_second_checkpoint(database, "PERFORM pg_advisory_xact_lock(7); RAISE 'caught'")
    with psycopg.connect(database.url, autocommit=True) as gate:
        gate.execute("SELECT pg_advisory_lock(7)")
        for replica in fleet:
            replica.env["PGAPPNAME"] = replica.folder.name
        with ThreadPoolExecutor() as together:
            starts = [together.submit(replica.start) for replica in fleet]
            waiter = """SELECT application_name FROM pg_locks JOIN pg_stat_activity USING (pid)
                WHERE objid = 7 AND NOT granted"""
            ((name,),) = wait_for(lambda: gate.execute(waiter).fetchall(), "a second checkpoint")
            (caught,) = [replica for replica in fleet if replica.folder.name == name]
            starts[fleet.replicas.index(caught)].result()
            yield caught
            gate.close()
            for start in starts:
                start.result()


def pulled_events(fleet):
    files = (fleet[0].folder / "landing").resolve().glob("usage/**/*.json")
    return [json.loads(line) for path in files for line in path.read_text().splitlines()]


def spools(replica):
    return list(replica.folder.glob("state/spool/orders/*.json"))


@pytest.mark.parametrize("source_changes", [False, True])
def test_each_bucket_lands_once_while_the_replica_at_work_is_killed(
    new_fleet, database, orders, source_changes
):
    fleet = add_jobs(new_fleet(3, fleet=SHORT_LEASE), orders, schedule=EVERY_SECOND, parallel=1)
    with caught_in_mid_bucket(fleet, database) as caught:
        replicas = json.loads(caught.run("fleet", "--json").stdout)["replicas"]
        assert any("orders" in job for replica in replicas for job in replica["jobs"])
        caught.kill()
        assert spools(caught)
        if source_changes:  # so that the parts are cut elsewhere, and are fewer
            orders.run("UPDATE orders SET note = 'short'")
    wait_for(lambda: done(database) == (DAYS, len(ALL_IDS)), "every bucket")
    assert ids(fleet.landed("orders")) == ALL_IDS
    caught.start()
    wait_for(lambda: not spools(caught), "its spool to go")
    fleet.stop()
    assert ids(fleet.landed("orders")) == ALL_IDS
    assert {(status(replica)["done"], status(replica)["rows"]) for replica in fleet} == {(DAYS, len(ALL_IDS))}
    assert sum(event["records"] for event in pulled_events(fleet)) == len(ALL_IDS)


def test_a_replica_that_was_paused_in_mid_bucket_changes_nothing(new_fleet, database, orders):
    fleet = add_jobs(new_fleet(2, fleet=SHORT_LEASE), orders, schedule=EVERY_SECOND, parallel=1, retries=1)
    with caught_in_mid_bucket(fleet, database) as caught:
        caught.process.send_signal(signal.SIGSTOP)
    try:
        wait_for(lambda: done(database) == (DAYS, len(ALL_IDS)), "every bucket")
        runs = len(caught.events("pull_ran"))
    finally:
        caught.process.send_signal(signal.SIGCONT)
    wait_for(lambda: caught.events("pull_ran")[runs + 1 :], "the end of its run")
    fleet.stop()
    assert (done(database), spools(caught)) == ((DAYS, len(ALL_IDS)), [])
    assert ids(fleet.landed("orders")) == ALL_IDS
    assert sum(event["records"] for event in pulled_events(fleet)) == len(ALL_IDS)


def steal_lease_after_two_parts(database):
    at_second_checkpoint(
        database,
        "INSERT INTO sessions VALUES ('other', 'other', 9e15);"
        "UPDATE leases SET session = 'other', token = 't'",
    )


def test_a_part_that_a_paused_holder_lands_too_late_is_taken_back(new_fleet, database, orders):
    fleet = add_jobs(new_fleet(2), orders)
    steal_lease_after_two_parts(database)
    with pull_in_background(fleet[0], 1) as run:
        wait_for(lambda: len(fleet[0].landed("orders")) > 16, "a third part")
        run.send_signal(signal.SIGSTOP)
        late = {path: path.read_bytes() for path in fleet[0].files("incoming", "orders")}
        orders.run("UPDATE orders SET note = ''")
        let_expire(database)
        assert pull(fleet[1], 1)["rows"] == 24
        (third,) = [path for path, text in late.items() if b'"id":17,' in text]
        assert not third.exists()
        third.write_bytes(late[third])  # as if its put had only now arrived
        run.send_signal(signal.SIGCONT)
        assert run.wait(60) == 0
    assert (done(database), ids(fleet.landed("orders"))) == ((1, 24), ALL_IDS[:24])


def test_check_holds_the_settings_against_the_fleets_state(new_fleet, orders, portal):
    fleet = add_jobs(new_fleet(2), orders)
    publishing(fleet, portal)
    pull(fleet[0], 1)
    fleet[0].run("publish", "add", "meal")
    assert "set public_url" in fleet[1].run("check", "--connect").stderr
    change_job(fleet[1], bucket="1h")
    fleet[1].add_table("meal", {"type": "object"})
    said = fleet[1].run("check", "--connect", code=2).stderr
    assert "its start or bucket has changed" in said and "the dataset of meal" in said


def test_a_holder_that_has_lost_its_lease_unawares_commits_nothing(new_fleet, database, orders):
    fleet = add_jobs(new_fleet(2), orders)
    steal_lease_after_two_parts(database)
    with pull_in_background(fleet[0], 1) as run:
        wait_for(lambda: len(fleet[0].files("incoming", "orders")) >= 3, "a third part")
        assert "another replica is pulling" in fleet[1].run("pull", "forget", "orders", code=1).stderr
        assert database.run("SELECT state, parts_delivered FROM landfall.buckets") == [(1, 2)]
        database.run("DELETE FROM landfall.sessions WHERE id = 'other'")
        assert run.wait(60) == 0
    assert (done(database), ids(fleet.landed("orders"))) == ((1, 24), ALL_IDS[:24])
    fleet[1].run("pull", "forget", "orders")
    assert status(fleet[0])["done"] == 0


def test_a_backfill_spreads_over_the_replicas_through_a_pooler(new_fleet, pooled, database, orders):
    fleet = add_jobs(new_fleet(3, url=pooled.url), orders, parallel=1)
    # No bucket can end until three are held.
    database.run("""
        CREATE SEQUENCE public.met;
        CREATE FUNCTION public.meet() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF (SELECT count(*) FROM leases) >= 3 THEN PERFORM nextval('public.met'); END IF;
            IF NOT (SELECT is_called FROM public.met) THEN RAISE 'too few'; END IF;
            RETURN NEW;
        END $$;
        CREATE TRIGGER meet BEFORE INSERT ON landfall.buckets FOR EACH ROW EXECUTE FUNCTION public.meet()""")
    for replica in fleet:
        change_job(replica, retries=10)
    with ThreadPoolExecutor() as together:
        tallies = list(together.map(lambda replica: pull(replica, DAYS), fleet))
    assert all(tally["done"] for tally in tallies)
    assert sum(tally["done"] for tally in tallies) == DAYS
    assert ids(fleet.landed("orders")) == ALL_IDS
    assert pull(fleet[1], 2, "--again")["rows"] == 48
    assert ids(fleet.landed("orders")) == ALL_IDS


def test_a_failure_whose_message_is_not_utf8_shows_on_every_replica(new_fleet, orders):
    fleet = add_jobs(new_fleet(2), orders)
    change_job(
        fleet[0],
        query="SELECT *, json_extract('{}', CAST(x'e9' AS TEXT)) AS x FROM orders"
        " WHERE at BETWEEN $START AND $END",
    )
    fleet[0].run("pull", "run", "orders", "--to", "2026-01-02", code=1)
    assert "JSON path error" in status(fleet[1])["error"]


@contextlib.contextmanager
def on_their_own(fleet):
    for replica in fleet:
        replica.write("landfall.json", {k: v for k, v in replica.settings.items() if k != "fleet"})
    yield
    fleet.configure()


def test_joining_keeps_what_each_replica_had_pulled(new_fleet, orders):
    fleet = new_fleet(2)
    for replica in fleet:
        add_job(replica, orders.source, time_format="epoch_seconds")
    with on_their_own(fleet):
        pull(fleet[0], 3)
        pull(fleet[1], 5, "--from", "2026-01-03")
    assert status(fleet[0])["done"] == 3
    assert (status(fleet[1])["done"], status(fleet[0])["rows"]) == (5, 5 * 24)
    assert pull(fleet[0], 6)["done"] == 1
    assert ids(fleet.landed("orders")) == ALL_IDS[: 6 * 24]


@pytest.mark.parametrize("shrinks", [False, True])
def test_a_replica_may_join_and_pull_before_the_one_with_the_checkpoints(new_fleet, orders, shrinks):
    fleet = new_fleet(2)
    for replica in fleet:
        add_job(replica, orders.source, time_format="epoch_seconds", part_bytes=1024)
    with on_their_own(fleet):
        pull(fleet[0], 1)
    if shrinks:
        orders.run("DELETE FROM orders WHERE id > 2")
    pull(fleet[1], 1)
    assert status(fleet[0])["done"] == 1
    assert ids(fleet.landed("orders")) == ALL_IDS[:24]
    pull(fleet[1], 1, "--from", "2026-01-01", "--again")
    assert ids(fleet.landed("orders")) == ALL_IDS[: 3 if shrinks else 24]


def test_a_folder_that_was_in_a_fleet_does_not_run_without_it(new_fleet, orders):
    fleet = add_jobs(new_fleet(1), orders)
    pull(fleet[0], 1)
    with on_their_own(fleet):
        for command in (["serve"], ["check"], ["pull", "run", "orders"]):
            assert "state/fleet.json" in fleet[0].run(*command, code=2).stderr
        (fleet[0].folder / "state/fleet.json").unlink()
        pull(fleet[0], 3, "--from", "2026-01-03")
    assert status(fleet[0])["done"] == 2


class Portal(Stub):
    """As much of CKAN as one public dataset needs. `resource_create` waits while `stalls` is set."""

    def __init__(self):
        super().__init__()
        self.packages = {}
        self.stalls, self.stalled = False, threading.Event()

    def respond(self, request):
        action, fields = request.path.rsplit("/", 1)[1], json.loads(request.body)
        if action == "resource_create" and self.stalls:
            self.stalls = False
            self.stalled.set()
            return self.hang()
        if action == "package_create":
            result = self.packages[fields["name"]] = fields | {"id": fields["name"], "resources": []}
        elif action == "resource_create":
            result = fields | {"id": fields["package_id"]}
            self.packages[fields["package_id"]]["resources"].append(result)
        elif not (result := self.packages.get(fields["id"])):
            return 404, {}, {"error": {"__type": "Not Found Error"}}
        elif action == "resource_delete":
            result["resources"].clear()
        elif action != "package_show":
            result = result if action == "package_patch" else result["resources"][0]
            result |= fields
        return 200, {}, {"success": True, "result": result}

    def link(self, name):
        def resources():
            return self.packages.get(name, {}).get("resources")

        (resource,) = wait_for(resources, "a resource")
        return urlsplit(resource["url"])._replace(scheme="", netloc="").geturl()


@pytest.fixture
def portal():
    with Portal() as stand_in:
        yield stand_in


def publishing(fleet, portal, **settings):
    fleet.configure(publish={"portal": portal.url, "api_key": "key", "tables": ["meal", "snack"]} | settings)
    for table in ("meal", "snack"):
        fleet.add_table(table, {"type": "object", "properties": {"id": {}}})
        fleet[0].write(f"landing/incoming/{table}/1.json", '{"id": 1}\n')
    return fleet.add_client("admin", admin=True)


def outcomes(admin):
    return [each["outcome"] for each in admin.get("/api/_datasets/meal/log").json["attempts"]][::-1]


def test_a_dataset_has_one_runner_and_another_takes_over(new_fleet, database, portal):
    fleet = new_fleet(3, fleet=SHORT_LEASE)
    admins = publishing(fleet, portal)
    fleet.start()
    portal.stalls = True
    assert admins[0].request("PUT", "/api/_datasets/MEAL", {}).status in (200, 201)
    assert portal.stalled.wait(60)
    ((holder,),) = database.run(
        "SELECT replica FROM landfall.leases JOIN landfall.sessions ON id = session WHERE name ~ '^publish'"
    )
    (runner,) = [each for each in fleet if holder in (each.folder / "state/replica.json").read_text()]
    runner.kill()
    first, second = [admin for admin in admins if admin.gateway is not runner]
    link = portal.link("meal")
    assert wait_for(lambda: outcomes(first)) == ["published"]
    assert [each.gateway.request("GET", link).body for each in (first, second)] == [b"id\r\n1\r\n"] * 2
    assert b'attempts_total{dataset="meal",outcome="published"} 1' in second.get("/metrics").body
    assert b'landfall_publish_failing{dataset="meal"} 0' in second.get("/metrics").body

    runner.run("publish", "add", "meal", "--title", "Meals")
    wait_for(lambda: portal.packages["meal"].get("title") == "Meals", "the edit")
    assert second.request("DELETE", "/api/_datasets/meal").status in (200, 204)
    assert (first.get("/api/_datasets").json["datasets"], portal.packages["meal"]["resources"]) == ([], [])
    assert first.gateway.request("GET", link).status == 404


def test_joining_keeps_each_replicas_datasets_and_links(new_fleet, portal):
    fleet = new_fleet(2, public_url="http://127.0.0.1:1")
    admins = publishing(fleet, portal)
    with on_their_own(fleet):
        fleet[0].run("publish", "add", "snack", "--title", "Never published")
        for replica, table in zip(fleet, ("meal", "snack"), strict=True):
            replica.run("publish", "add", table)
            replica.run("publish", "run", table)
    links = [portal.link("meal"), portal.link("snack")]
    fleet.start()
    for admin in admins:
        wait_for(
            lambda a=admin: {a.gateway.request("GET", link).status for link in links} == {200}, "both links"
        )
        datasets = admin.get("/api/_datasets").json["datasets"]
        assert [each["package_id"] for each in datasets] == ["meal", "snack"]
    assert wait_for(lambda: outcomes(admins[1])[1:]) and outcomes(admins[1])[:2] == ["published", "unchanged"]
    assert admins[0].gateway.request("GET", links[0][:-1] + "x").status == 403


def test_jobs_wait_while_the_database_is_away(new_fleet, postgres, database, orders, portal):
    fleet = add_jobs(new_fleet(2, fleet=SHORT_LEASE), orders)
    admins = publishing(fleet, portal)
    fleet[0].run("publish", "add", "meal")
    postgres.stop()
    try:
        assert "the fleet's database" in fleet[0].run("pull", "run", "orders", code=1).stderr
        change_job(fleet[0], schedule=EVERY_SECOND)
        fleet.start()
        wait_for(
            lambda: fleet[0].events("pull_ran") and fleet[1].events("publish_stalled"), "the jobs to try"
        )
        assert admins[1].get("/api/_datasets").status == 503
        assert (fleet.landed("orders"), portal.requests) == ([], [])
        assert not [path for each in fleet for path in each.folder.glob("state/pu*.db")]
    finally:
        postgres.start()
    wait_for(lambda: done(database) == (DAYS, len(ALL_IDS)), "every bucket")
    assert fleet[1].request("GET", portal.link("meal")).status == 200
    assert ids(fleet.landed("orders")) == ALL_IDS


def hold(database, name):
    database.run("INSERT INTO landfall.sessions VALUES ('other', 'other', 9e15)")
    database.run(
        "INSERT INTO landfall.leases VALUES (%s, 'other', 't')"
        " ON CONFLICT (name) DO UPDATE SET session = 'other', token = 't'",
        [name],
    )


def let_expire(database):
    database.run("UPDATE landfall.sessions SET expires_ms = 0 WHERE id = 'other'")


def test_replay_and_retention_wait_their_turn(new_fleet, database):
    fleet = new_fleet(2)
    fleet.add_table("meal")
    admins = fleet.add_client("admin", admin=True, grants={"meal": ["write"]})
    fleet.start()
    assert admins[0].post("meal", {"id": "one"}).status == 422
    fleet.add_table("meal", {"type": "object"})
    hold(database, "replay-meal")
    assert admins[1].request("POST", "/api/meal/rejects/replay", {"all": True}).status == 409
    let_expire(database)
    assert admins[1].request("POST", "/api/meal/rejects/replay", {"all": True}).json["landed"] == 1
    assert admins[0].request("POST", "/api/meal/rejects/replay", {"all": True}).json["landed"] == 0
    assert fleet.landed("meal") == [{"id": "one"}]

    database.run("DELETE FROM landfall.sessions WHERE id = 'other'")
    hold(database, "retention")
    database.run("""
        CREATE SEQUENCE public.tries;
        CREATE FUNCTION public.try() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM nextval('public.tries'); RETURN NEW;
        END $$;
        CREATE TRIGGER try BEFORE INSERT ON landfall.leases FOR EACH ROW EXECUTE FUNCTION public.try()""")
    fleet.configure(defaults={"reject_retention": "1s"})
    wait_for(lambda: database.run("SELECT last_value FROM public.tries")[0][0] >= 3, "tries for the lease")
    assert fleet[0].rejects("bad_records", "meal")
    let_expire(database)
    wait_for(lambda: fleet[0].events("rejects_expired") + fleet[1].events("rejects_expired"), "a pass")
