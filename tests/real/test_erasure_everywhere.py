"""One person is planted in every place, in each store, and erased. Then every byte is searched, and DuckDB
and deltalake count the others."""

import gzip
import os
import random
import signal
import subprocess

import duckdb
import pyarrow.parquet
import pytest

from support.delta import any_lake  # noqa: F401
from support.disk import PATIENT, FaultyDisk, Outage, local_sink
from support.erasure import (
    HASH_KEY,
    HER,
    PERSON,
    awaited,
    erase,
    failures,
    files_under,
    lines,
    meals,
    places,
    traces,
)
from support.fleet import new_fleet  # noqa: F401
from support.gateway import BINARY, environment
from support.postgres import database, postgres  # noqa: F401
from support.pulls import JANUARY_1, SQLite, add_job, failed_pull
from support.stored import empty_portal
from support.stub import Stub

pytest_plugins = ["support.stores"]
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

KILLS = int(os.environ.get("ERASURE_KILLS", "4"))
TYPED = PERSON | {"properties": PERSON["properties"] | {"user_id": {"type": "string"}}}
ASIDE = "state/buffers/packed/set-aside"


def portal_answer(request):
    known = {"success": True, "result": {"id": "package-1", "private": False}}
    answer = empty_portal(request)
    return answer if answer[0] == 200 or b"-1" not in request.body else (200, {}, known)


def plant(gateway, lake, source):
    store = lake.store.settings
    sinks = {
        "landing": store,
        "packed": store | {"layout": "gzip/{zone}/{table}", "buffer": PATIENT | {"gzip": True}},
        "typed": store | {"layout": "parquet/{zone}/{table}", "format": "parquet"},
        "lake": lake.settings | {"layout": "delta/{zone}/{table}"},
        "stuck": local_sink(path="stuck"),
    }
    lake.uri = str(lake.uri).replace("incoming/meal", "delta/incoming/meal")
    add_job(gateway, source.source, time_format="epoch_seconds")
    gateway.add_table("meal", TYPED)
    gateway.add_table("visit", TYPED)
    tables = {
        "meal": {"sinks": ["landing", "packed", "typed", "lake"], "on_invalid": "split", "raw": True},
        "visit": {"sinks": ["typed"], "transform": {"hash": ["/user_id"], "hash_key": HASH_KEY}},
        "orders": {"sinks": ["stuck"]},
    }
    gateway.configure(sinks=sinks, tables=tables, defaults={"subject": "/user_id"})
    admin = gateway.add_client("admin", admin=True)
    gateway.start()
    for batch in (meals("al", HER, "bo", kcal=0.1, extra=[1]), meals(HER), meals("cy")):
        assert admin.post("meal", batch).status == 202
        gateway.run("drain")
    lake.open().optimize.compact()
    mixed = [*meals("di", HER), *meals(HER, friends={HER: "x"}), *meals("ed", kcal=9000)]
    assert admin.post("meal", mixed, {"Idempotency-Key": "k"}).status == 207
    assert admin.post("meal", f'{{"user_id": "{HER}'.encode("utf-16")).status == 400
    assert admin.post("visit", meals(HER, "al")).status == 200
    assert len(admin.get("/api/meal/rejects").json["rejects"]) == 2
    gateway.stop()
    gateway.run("publish", "add", "meal")
    gateway.run("publish", "run")
    source.run("CREATE TABLE orders (id INTEGER, at INTEGER, user_id TEXT)")
    source.run("INSERT INTO orders VALUES (?, ?, ?)", [(1, JANUARY_1, HER), (2, JANUARY_1, "al")])
    outage = Outage(gateway.folder / "stuck/incoming")
    failed_pull(gateway, 1)
    outage.end()
    gateway.write(f"{ASIDE}/meal.incoming.1.refused", lines(meals(HER, "al")))


def by_duckdb(files, folder, under, reader):
    paths = []
    for name, data in files.items():
        if f"/{name}".replace("/lake/raw zone", "").startswith(f"/{under}/"):
            paths.append(folder / name.replace("/", "_"))
            paths[-1].write_bytes(data)
    return sorted(
        duckdb.sql(f"FROM {reader}({list(map(str, paths))}, union_by_name = true)").fetchall(), key=repr
    )


def delta_by_duckdb(files, folder):
    """Its extension for Delta needs the internet, so it follows the log in SQL."""
    for name, data in files.items():
        if path := name.partition("delta/incoming/meal/")[2]:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)
    live = duckdb.sql(f"""
        WITH log AS (FROM read_ndjson_objects('{folder}/_delta_log/*.json'))
        SELECT json->>'$.add.path' FROM log EXCEPT SELECT json->>'$.remove.path' FROM log""").fetchall()
    paths = [str(folder / path) for (path,) in live if path]
    rows = duckdb.sql(f"SELECT user_id, id, kcal FROM read_parquet({paths}, union_by_name = true)").fetchall()
    return sorted(rows, key=repr)


def kill_at_random(gateway, kind):
    """Each try gets further. It is counted in renames or requests to the store, and so on any machine."""
    dice, disk, codes = random.Random(kind), FaultyDisk(gateway), []
    call, stride = ("rename", 3) if kind == "local" else ("send", 40)
    for tries in range(KILLS):
        disk.on(call, "*", f"kill@{tries * stride + dice.randint(1, stride)}")
        command = [BINARY, "erase", HER, "--yes"]
        codes.append(subprocess.run(command, cwd=gateway.folder, env=environment(gateway.env)).returncode)
    disk.mend()
    assert codes[0] == -signal.SIGKILL and set(codes) <= {-signal.SIGKILL, 0}


@pytest.mark.parametrize("is_killed", [False, True], ids=["whole", "killed"])
def test_nothing_is_left_of_her_and_everyone_else_is(new_gateway, any_lake, tmp_path, is_killed):
    with Stub(portal_answer) as portal:
        publish = {"portal": portal.url, "api_key": "key", "tables": ["meal"], "store": "landing"}
        gateway = new_gateway(publish=publish, public_url="http://127.0.0.1")
        plant(gateway, any_lake, SQLite(tmp_path / "source.db"))
        before = any_lake.objects()
        planted = " ".join(traces(before.items()) + traces(files_under(gateway.folder)))
        for place in (
            *(".json.gz", ".parquet", "_delta_log", "/visit/", "bad_files", ".reason.json", "published/"),
            *("buffers/packed/0", "set-aside", "spool/", "idempotency.db", "rejects.db"),
        ):
            assert place in planted
        if is_killed:
            kill_at_random(gateway, any_lake.store.kind)
        status = erase(gateway, HER, "--yes")

    after = any_lake.objects()
    assert traces(after.items()) + traces(files_under(gateway.folder)) == []
    assert any("old versions" in gap["reason"] for gap in status["unreachable"]) == (
        any_lake.store.kind != "local"
    )
    others = ["al", "bo", "cy", "di"]
    assert sorted(row["user_id"] for row in any_lake.rows()) == others
    was, now = delta_by_duckdb(before, tmp_path / "was"), delta_by_duckdb(after, tmp_path / "now")
    assert [row[0] for row in now] == others and {row[0] for row in set(was) - set(now)} == {HER}
    for under in ("incoming/meal", "gzip/incoming/meal"):
        assert sorted(row[1] for row in by_duckdb(after, tmp_path, under, "read_ndjson")) == others
    for table, count in (("meal", 4), ("visit", 1)):
        was, now = (
            by_duckdb(files, tmp_path, f"parquet/incoming/{table}", "read_parquet")
            for files in (before, after)
        )
        assert now == [row for row in was if not traces([("", repr(row).encode())])] and len(now) == count
    assert [
        name for name in before if "incoming/" in name and "delta/" not in name and name not in after
    ] == []
    (extract,) = (data for name, data in after.items() if "published/" in name)
    assert len(extract.splitlines()) == 1 + len(others)


def test_a_parquet_file_keeps_its_schema_and_its_other_rows(new_gateway):
    gateway = new_gateway(sinks={"landing": local_sink(format="parquet")})
    user = {"type": "object", "properties": {"id": {"type": "integer"}, "tags": {"type": "array"}}}
    price = {"type": "number", "multipleOf": 0.01}
    schema = {"type": "object", "properties": {"user": user, "price": price, "at": {"format": "date-time"}}}
    gateway.add_table("meal", schema, subject="/user/id")
    admin = gateway.add_client("admin", admin=True)
    rows = [{"user": {"id": n % 7, "tags": [n, None]}, "price": n / 4, "x": n} for n in range(9000)]
    assert gateway.start() and admin.post("meal", [*rows, {"user": {"id": 10**30}}, {}]).status == 200
    (path,) = gateway.files("incoming", "meal")
    before = pyarrow.parquet.read_table(path)
    assert erase(gateway, "3", str(10**30), "--yes")["records"] == 1287
    after = pyarrow.parquet.read_table(path)
    assert after.schema.equals(before.schema, check_metadata=True)
    assert after.to_pylist() == [
        row for n, row in enumerate(before.to_pylist()) if n != 9000 and (n % 7 != 3 or n > 9000)
    ]


def test_a_conversion_that_was_cut_short_must_be_finished_first(new_gateway):
    gateway = new_gateway(
        sinks={"landing": local_sink(), "typed": local_sink(path="typed", format="parquet")}
    )
    gateway.add_table("meal", TYPED, subject="/user_id")
    gateway.write("landing/incoming/meal/1.json.gz", gzip.compress(lines(meals(HER, "al")).encode()))
    outage, convert = (
        Outage(gateway.folder / "typed/incoming"),
        ("convert", "meal", "--from", "landing", "--to", "typed"),
    )
    gateway.run(*convert, code=1)
    outage.end()
    assert "convert" in failures(erase(gateway, HER, "--yes", code=1))["files"]
    gateway.run(*convert)
    assert places(erase(gateway, HER, "--yes")) == {"files": (2, 2)} and not traces(
        files_under(gateway.folder)
    )


def test_a_fleet_erases_on_every_replica_and_waits_for_one_that_is_down(new_fleet, database):
    sinks = {"landing": local_sink(), "packed": local_sink(PATIENT, "landing/lake", format="delta")}
    fleet = new_fleet(3, sinks=sinks)
    fleet.add_table("meal", TYPED, subject="/user_id", on_invalid="split", sinks=list(sinks))
    admins = fleet.add_client("admin", admin=True)
    fleet.start()
    for number, admin in enumerate(admins):
        assert admin.post("meal", meals(HER, "al")).status == 202
        admin.gateway.run("drain")
        mixed = [*meals("bo", HER), *meals(HER, friends={HER: "x"}), *meals("ed", kcal=9000)]
        assert admin.post("meal", mixed, {"Idempotency-Key": str(number)}).status == 207
        assert admin.get("/api/meal/rejects").status == 200
        admin.gateway.write(f"{ASIDE}/meal.incoming.1.refused", lines(meals(HER, "al")))
    fleet[2].stop()

    reply = admins[0].post("_erasures", {"values": [HER]})
    assert list(failures(awaited(admins[1], reply))) == ["replica"]
    assert not traces(files_under(fleet[0].folder / "state")) + traces(files_under(fleet[1].folder / "state"))
    fleet[2].start()
    awaited(admins[0], reply, ["done"])
    for folder in (fleet[0].folder / "landing", *(replica.folder / "state" for replica in fleet)):
        assert traces(files_under(folder)) == []
    assert database.run("SELECT count(*) FROM landfall.keys") == [(3,)]
    assert database.run(
        "SELECT count(*) FROM landfall.keys AS row WHERE row::text LIKE %s", [f"%{HER}%"]
    ) == [(0,)]
    assert sorted(record["user_id"] for record in fleet.landed("meal")) == ["al"] * 3 + ["bo"] * 3
    fleet.add_table("meal", TYPED | {"properties": TYPED["properties"] | {"kcal": {"type": "number"}}})
    assert admins[1].post("meal/rejects/replay", {"all": True}).json["records"] == 3
