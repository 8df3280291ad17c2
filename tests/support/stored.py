"""Makes what a release leaves on disk, for tests/fixtures. Once released, a fixture is never remade.

From tests/, with the release's own build: python -m support.stored fixtures/v0.1
"""

import shutil
import sys
import tempfile
from pathlib import Path

from support.disk import PATIENT, Outage, local_sink
from support.gateway import MEAL_SCHEMA, Gateway, wait_for
from support.pulls import SQLite, add_job, pull
from support.stub import Stub

KEPT = ("state", "landing", "lake", "policies")
SPLIT_BODY = '{"id":2}\n{"id":3,"kcal":9000}\n'


def set_up(gateway, portal_url):
    """The settings under which a fixture is made and read. `meal` is direct, and `snack` buffered."""
    gateway.configure(
        sinks={"landing": local_sink(), "lake": local_sink(PATIENT, path="lake")},
        quarantine="landing",
        defaults={"sinks": ["landing"]},
        idempotency_ttl="36500d",
        # An upload needs no link, and so leaves no secret for signing links in the state.
        publish={"portal": portal_url, "api_key": "unused", "tables": ["meal"], "upload": True},
    )
    gateway.add_table("meal", on_invalid="split")
    gateway.add_table("snack", sinks=["lake"], key="/id")
    shop = SQLite(gateway.folder / "shop.db").with_hourly_orders(days=2)
    add_job(gateway, shop.source, time_format="epoch_seconds")
    return gateway


def add_acme(gateway):
    return gateway.add_client("acme", grants={"*": ["write"]}, quota={"records_per_day": 100})


def keyed(name):
    return {"Idempotency-Key": name}


def allow_feasts(gateway):
    gateway.add_table("meal", MEAL_SCHEMA | {"properties": {"id": {"type": "integer"}}})


def empty_portal(request):
    made = {
        "package_create": {"id": "package-1"},
        "resource_create": {"id": "resource-1", "url_type": "upload"},
    }
    if result := made.get(request.path.rsplit("/", 1)[1]):
        return 200, {}, {"success": True, "result": result}
    return 404, {}, {"success": False, "error": {"__type": "Not Found Error"}}


def leave_history(gateway, acme):
    gateway.start()
    assert acme.post("meal", {"id": 1}, keyed("direct")).status == 200
    assert acme.post("meal", SPLIT_BODY, keyed("split")).status == 207
    assert acme.post("meal", {"id": 4, "kcal": 9000}).status == 422
    assert acme.post("meal", '{"id": 5').status == 400
    replayed = acme.post("meal", {"id": 6, "kcal": 9000}).json["id"]
    assert acme.post("snack", {"id": 1}, keyed("drained")).status == 202
    gateway.stop()
    allow_feasts(gateway)
    gateway.run("rejects", "replay", "meal", replayed)
    gateway.run("drain")
    pull(gateway, 1)
    gateway.run("publish", "add", "meal", "--notes", "What was eaten", "--tag-string", "food")
    gateway.run("publish", "run")
    gateway.run("stats")


def leave_backlog(gateway, acme):
    """Two segments, the older with its file planned, and usage events that are still in their spool."""
    outage = Outage(gateway.folder / "down")
    sinks = gateway.settings["sinks"] | {"lake": local_sink(PATIENT, path="down")}
    del gateway.settings["publish"]
    gateway.configure(sinks=sinks, usage={"sink": "lake"})
    gateway.start()
    assert acme.post("snack", '{"id":2,"kcal":72.500,"item":"crêpe"}').status == 202
    gateway.stop()
    gateway.start()
    wait_for(lambda: gateway.events("buffer_drain_failed"))
    assert acme.post("snack", [{"id": 3}, {"id": 4}], keyed("logged")).status == 202
    gateway.stop()
    outage.end()


def make(destination):
    with tempfile.TemporaryDirectory() as folder, Stub(empty_portal) as portal:
        gateway = set_up(Gateway(Path(folder)), portal.url)
        acme = add_acme(gateway)  # its key is thrown away
        try:
            leave_history(gateway, acme)
            leave_backlog(gateway, acme)
        finally:
            gateway.stop()
        for name in KEPT:
            ignored = shutil.ignore_patterns("locks", "*-journal")
            shutil.copytree(gateway.folder / name, destination / name, ignore=ignored)


if __name__ == "__main__":
    make(Path(sys.argv[1]))
