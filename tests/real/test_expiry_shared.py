"""Retention and blocked subjects in clouds and in a fleet."""

from support.clock import clock_of
from support.disk import meal_gateway
from support.expiry import await_pass, id_aged, plant, preview
from support.fleet import new_fleet  # noqa: F401
from support.gateway import MEAL_SCHEMA, wait_for
from support.postgres import database, postgres  # noqa: F401

pytest_plugins = ["support.stores"]


def test_files_expire_in_a_cloud(new_gateway, cloud_store):
    gateway = meal_gateway(new_gateway, sinks={"landing": cloud_store.settings}, table={"retention": "400d"})
    old, young = (f"incoming/meal/{id_aged(days)}.json" for days in (401, 399))
    for key in (old, young):
        cloud_store.write(key, b"{}\n")
    assert "files" not in preview(gateway)[0] and preview(gateway, "--connect")[0]["files"] == 1
    gateway.start()
    wait_for(lambda: gateway.events("data_expired"))
    assert cloud_store.keys("incoming/meal") == [young]


def test_a_pass_waits_for_another_replicas(new_fleet, database):
    fleet = new_fleet(2)
    fleet.add_table("meal")
    old = plant(fleet.start()[0], 401)
    database.run("""
        INSERT INTO landfall.sessions VALUES ('other', 'other', 9e15);
        INSERT INTO landfall.leases VALUES ('expiry', 'other', 't');
        CREATE SEQUENCE public.tries;
        CREATE FUNCTION public.try() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM nextval('public.tries'); RETURN NEW;
        END $$;
        CREATE TRIGGER try BEFORE INSERT ON landfall.leases FOR EACH ROW WHEN (NEW.name = 'expiry')
            EXECUTE FUNCTION public.try()""")
    fleet.add_table("meal", retention="400d")
    wait_for(lambda: database.run("SELECT last_value FROM public.tries")[0][0] >= 2)
    assert old.exists()
    database.run("UPDATE landfall.sessions SET expires_ms = 0 WHERE id = 'other'")
    wait_for(lambda: any(replica.events("data_expired") for replica in fleet))
    assert not old.exists()


def test_a_replica_whose_clock_is_ahead_goes_by_the_databases(new_fleet):
    [replica] = new_fleet(1)
    clock_of(replica).shift(days=3650)
    replica.add_table("meal", retention="400d")
    young, old = plant(replica, 399), plant(replica, 401)
    await_pass(replica)
    assert young.exists() and not old.exists()


def test_blocks_from_before_the_fleet_and_since_hold_on_every_replica(new_fleet):
    fleet = new_fleet(2)
    fleet.add_table("meal", MEAL_SCHEMA, subject="/id")
    clients = fleet.add_client("acme", grants={"meal": ["write"]})
    for number, replica in enumerate(fleet):
        replica.write("landfall.json", {k: v for k, v in replica.settings.items() if k != "fleet"})
        replica.run("erase", str(number), "--block", "--yes")
        replica.configure()
    everyone = [{"id": n} for n in range(4)]
    fleet.start()
    wait_for(lambda: [client.post("meal", everyone).json["accepted"] for client in clients] == [2, 2])
    fleet[0].run("erase", "2", "2", "--block", "--yes")
    assert [client.post("meal", everyone).json["blocked"] for client in clients] == [3, 3]
    fleet[1].run("erase", "--unblock", "0", "1")
    assert [client.post("meal", everyone).json["blocked"] for client in clients] == [1, 1]
