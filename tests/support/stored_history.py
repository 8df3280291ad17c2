"""Makes what a release leaves behind, for tests/fixtures. Once released, a fixture is never remade.

From tests/, as root and with the release's own build: python -m support.stored_history fixtures/v0.2
"""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from deltalake import DeltaTable, PostCommitHookProperties

from support.disk import PATIENT, Outage, local_sink
from support.gateway import MEAL_SCHEMA, Gateway, wait_for
from support.postgres import running_postgres
from support.pulls import pull, until_day
from support.stored import (
    SPLIT_BODY,
    add_acme,
    allow_feasts,
    deliver_stars,
    empty_portal,
    extend,
    keyed,
    send_walks,
    set_up,
    visits,
)
from support.stub import Stub

KEPT = ("state", "landing", "lake", "parquet", "delta", "attic", "sender", "backup", "policies/acme.json")
HOST, HOME = "gateway", Path("/srv")


def portal_and_schemas(request):
    return (200, {}, MEAL_SCHEMA) if request.path == "/walk.json" else empty_portal(request)


@contextmanager
def unwritable(gateway, database, table):
    """So that what is meant for a SQLite file waits beside it. It does nothing in a fleet."""
    if "fleet" in gateway.settings:
        yield
        return
    with closing(sqlite3.connect(gateway.folder / f"state/{database}.db")) as db:
        db.execute(f"CREATE TRIGGER full BEFORE INSERT ON {table} BEGIN SELECT raise(ABORT, 'full'); END")
        yield
        db.execute("DROP TRIGGER full")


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
    Outage(gateway.folder / "down")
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


def leave_tables(gateway):
    """Parquet, Delta with a checkpoint, a conversion, two erasures, and usage events in Parquet."""
    admin = gateway.admin
    gateway.configure(usage={"format": "parquet"})
    gateway.add_table("note", sinks=["landing"])
    gateway.start()
    assert admin.post("note", {"id": 1}).status == 200
    assert admin.post("diary", visits(al=1, xia=2)).status == 200
    assert deliver_stars(gateway).status == 200
    send_walks(gateway, 1, 2)
    assert admin.post("visit", visits(al=1, yan=2, zoe=3)).status == 202
    gateway.run("drain")
    DeltaTable(gateway.folder / "delta/incoming/visit").alter.set_table_properties(
        {"delta.checkpointInterval": "3"},
        post_commithook_properties=PostCommitHookProperties(create_checkpoint=False),
    )
    assert admin.post("visit", visits(bo=4)).status == 202
    gateway.run("drain")
    wait_for(lambda: list(gateway.folder.glob("delta/**/_last_checkpoint")), "a checkpoint")
    gateway.run("erase", "yan", "--table", "visit", "--yes")
    gateway.run("erase", "zoe", "--table", "visit", "--yes", "--block")
    gateway.stop()
    gateway.add_table("note", sinks=["parquet"])
    gateway.run("convert", "note", "--from", "landing", "--to", "parquet")
    gateway.run("stats")


def leave_spool(gateway):
    outage = Outage(gateway.folder / "landing/incoming/refunds")
    gateway.run("pull", "run", "refunds", *until_day(1), code=1)
    outage.end()


def leave_backup(gateway):
    """It has a record for each typed sink, and only the Parquet one is delivered afterwards."""
    gateway.start()
    assert gateway.admin.post("visit", visits(cy=5)).status == 202
    assert gateway.admin.post("walk", {"id": 9}).status == 200
    gateway.stop()
    gateway.run("backup", "backup")
    gateway.run("drain", "parquet")


def leave_erasure(gateway):
    """It has yet to reach the one sink that has the person. Nor can it drain the Delta sink's backlog."""
    gateway.configure(sinks=gateway.settings["sinks"] | {"attic": local_sink(path="down")})
    shutil.rmtree(gateway.folder / "delta/_staging")
    outage = Outage(gateway.folder / "delta/_staging")
    gateway.run("erase", "xia", "--table", "diary", "--yes", "--timeout", "1s", code=1)
    outage.end()


def make(gateway, destination):
    with Stub(portal_and_schemas) as portal:
        extend(set_up(gateway, portal.url), portal.url)
        acme = add_acme(gateway)  # its key is thrown away
        try:
            leave_history(gateway, acme)
            leave_tables(gateway)
            leave_spool(gateway)
            leave_backlog(gateway, acme)
            with unwritable(gateway, "receipts", "receipt_sizes"):
                leave_backup(gateway)
                leave_erasure(gateway)
            with unwritable(gateway, "audit", "audit_entries"):
                gateway.run("key", "revoke", "hub", "k1")
        finally:
            gateway.stop()
    ignored = shutil.ignore_patterns("locks", "*.lock", "reserve", "*-journal")
    for name in KEPT:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        if (gateway.folder / name).is_dir():
            shutil.copytree(gateway.folder / name, destination / name, ignore=ignored)
        else:
            shutil.copyfile(gateway.folder / name, destination / name)


def dump(database):
    """Plain SQL, which loads without psql."""
    command = ["pg_dump", "--schema=landfall", "--inserts", "--no-owner", database.url]
    lines = subprocess.check_output(command, text=True).splitlines()
    return "".join(f"{line}\n" for line in lines if line and not line.startswith(("--", "\\")))


def main(destination):
    """The same history twice: alone, and in a fleet."""
    make(Gateway(HOME / "alone"), destination / "alone")
    with running_postgres() as postgres:
        database = postgres.new_database()
        make(Gateway(HOME / "fleet", fleet={"postgres": database.url}), destination / "fleet")
        (destination / "fleet/database.sql").write_text(dump(database))


if __name__ == "__main__":
    if socket.gethostname() != HOST:
        # The audit trail and errors name the host and paths, so this process gets its own of both.
        script = f'hostname {HOST} && mount -t tmpfs none {HOME} && exec "$@"'
        os.execvp("unshare", ["unshare", "--uts", "--mount", "sh", "-c", script, "sh", *sys.orig_argv])
    main(Path(sys.argv[1]))
