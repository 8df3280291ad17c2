"""Usage events, and the monthly statistics that are made from them."""

import csv
import json
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from support.gateway import BINARY, environment, wait_for
from support.usage import QUIET, event_line, month_name, put_events, scrape, stats, stored_events

LINE = '{"id":1,"item":"secret stew"}\n'


def this_month(client, table="meal"):
    return client.get(f"/api/{table}/statistics").json["months"][0]


@pytest.fixture
def folder(new_gateway):
    """A gateway that is not serving."""
    made = new_gateway()
    made.add_table("meal")
    made.acme = made.add_client("acme", grants={"meal": ["write"]})
    made.admin = made.add_client("admin", admin=True)
    return made


def test_a_clean_stop_leaves_an_event_for_each_upload_and_none_of_its_data(folder):
    folder.configure(usage={"flush_every": "1h"}, tables={"meal": {"on_invalid": "split"}})
    folder.start()
    bodies = [LINE * 2, LINE + '{"id":"secret"}', '{"id":"secret"}', "{secret", "[]"]
    replies = [folder.acme.post("meal", body) for body in bodies]
    assert [reply.status for reply in replies] == [200, 207, 422, 400, 200]
    assert folder.acme.post("meal?dry_run=true", LINE).status == 200
    assert folder.request("POST", "/api/meal", LINE).status == 401
    folder.stop()

    events = stored_events(folder.folder / "landing")
    assert [event["id"] for event in events] == [reply.json["id"] for reply in replies]
    assert [(each["outcome"], each["records"], each["bytes"], each["refused"]) for each in events] == [
        ("ok", 2, 2 * len(LINE), 0),
        ("split", 1, len(LINE), 1),
        ("invalid", 0, 0, 1),
        ("unreadable", 0, 0, 0),
        ("ok", 0, 0, 0),
    ]
    assert {(each["table"], each["client"], each["action"]) for each in events} == {
        ("meal", "acme", "upload")
    }
    assert "secret" not in json.dumps(events)
    figures = {
        "uploads": 2,
        "records": 3,
        "bytes": 3 * len(LINE),
        "rejected": 2,
        "downloads": 0,
        "clients": 1,
    }
    assert stats(folder) == [{"month": month_name(), "table": "meal"} | figures]


def test_a_repeat_of_an_idempotency_key_is_no_second_upload(gateway):
    assert [gateway.acme.post("meal", LINE, {"Idempotency-Key": "k"}).status for _ in range(2)] == [200, 200]
    gateway.stop()
    assert len(stored_events(gateway.folder / "landing")) == 1


def test_a_crash_loses_no_event_older_than_the_last_flush(folder):
    folder.configure(usage={"flush_every": "50ms"})
    folder.start().acme.post("meal", LINE)
    wait_for(lambda: stored_events(folder.folder / "landing"), "the flush")
    folder.kill()
    assert this_month(folder.start().admin)["uploads"] == 1


def test_events_outlast_an_outage_of_their_store_and_a_restart_during_it(folder):
    sinks = {"landing": {"type": "local", "path": "landing"}, "logs": {"type": "local", "path": "logs/store"}}
    folder.configure(
        sinks=sinks, defaults={"sinks": ["landing"]}, usage={"sink": "logs", "flush_every": "50ms"}
    )
    (folder.folder / "logs").write_text("a file where the folder should be")
    assert folder.start().acme.post("meal", LINE).status == 200
    wait_for(lambda: scrape(folder.admin).get("landfall_usage_spool_bytes"), "the spool's gauge")
    wait_for(lambda: scrape(folder.admin).get("landfall_usage_failures_total"), "a failure to be counted")
    assert folder.acme.post("meal", LINE).status == 200
    folder.stop()
    assert list((folder.folder / "state/usage-spool/v1").glob("????-??-??_*.json"))
    assert "may be out of date" in folder.run("stats", code=1).stderr

    (folder.folder / "logs").unlink()
    folder.start()
    wait_for(lambda: this_month(folder.admin)["uploads"] == 2, "the spooled events")
    assert len(stored_events(folder.folder / "logs/store")) == 2
    assert scrape(folder.admin)["landfall_usage_spool_bytes"] == 0


def test_a_stray_file_in_the_spool_is_left_alone_and_holds_up_nothing(folder):
    folder.write("state/usage-spool/v1/0-notes.txt", "left by an operator")
    folder.write("state/usage-spool/v1/2024-05-06_a.json", event_line("2024-05-06"))
    assert stats(folder)[0]["uploads"] == 1
    assert [path.name for path in (folder.folder / "state/usage-spool/v1").iterdir()] == ["0-notes.txt"]


def test_events_with_nowhere_to_go_are_counted_as_lost_and_uploads_go_on(folder):
    folder.configure(usage={"spool_bytes": 0, "flush_every": "50ms"})
    folder.write("landing/usage", "a file where the folder should be")
    assert folder.start().acme.post("meal", LINE).status == 200
    wait_for(lambda: scrape(folder.admin)["landfall_usage_events_lost_total"] == 1, "the loss to be counted")


def test_statistics_cover_thirteen_months_newest_first_with_zeros_for_quiet_ones(folder):
    for back in (2, 12, 13):
        day = f"{month_name(back)}-01"
        put_events(
            folder,
            day,
            event_line(day, records=back) + event_line(day, client="zenith", outcome="invalid", records=0),
        )
    folder.start().acme.post("meal", LINE)

    wait_for(lambda: this_month(folder.admin)["uploads"], "the upload to count")
    reply = folder.admin.get("/api/meal/statistics").json
    expected = [{"month": month_name(back)} | QUIET for back in range(13)]
    expected[0] |= {"uploads": 1, "records": 1, "bytes": len(LINE), "clients": 1}
    for back in (2, 12):
        expected[back] |= {"uploads": 1, "records": back, "bytes": 10, "rejected": 1, "clients": 2}
    assert reply["months"] == expected
    assert reply["updated"].startswith(month_name())


def test_statistics_need_read_and_only_an_admin_sees_the_names_of_others(gateway):
    zenith = gateway.add_client("zenith", grants={"meal": ["write", "read"]})
    gateway.acme.post("meal", LINE)
    zenith.post("meal", LINE)
    wait_for(lambda: this_month(zenith)["clients"] == 2, "both uploads to count")

    assert gateway.request("GET", "/api/meal/statistics").status == 401
    assert gateway.acme.get("/api/meal/statistics").status == 403
    for path in ("/api/meal/statistics", "/api/_overview"):
        assert b"zenith" in zenith.get(path).body and b"acme" not in zenith.get(path).body
    by_client = gateway.admin.get("/api/meal/statistics").json["by_client"]
    assert [(row["client"], row["uploads"]) for row in by_client] == [("acme", 1), ("zenith", 1)]


def test_a_file_that_turns_up_late_in_an_old_month_counts_once(folder):
    day = f"{month_name(5)}-03"
    put_events(folder, day, event_line(day))
    assert stats(folder)[0]["uploads"] == 1
    folder.start()
    put_events(folder, day, event_line(day, client="zenith"))
    assert [stats(folder)[0][name] for name in ("uploads", "clients", "uploads")] == [2, 2, 2]


def test_the_worker_finds_old_months_without_being_asked(folder):
    folder.configure(usage={"rollup_every": "50ms"})
    put_events(folder, "2020-02-29", event_line("2020-02-29"))
    folder.start()
    last = 'landfall_table_last_delivery_timestamp_seconds{table="meal"}'
    assert wait_for(lambda: scrape(folder.admin).get(last), "the roll-up") == 1582977600


def test_a_roll_up_that_is_killed_resumes_with_exact_totals(folder):
    text = event_line("2024-05-06") * 20
    for _ in range(2500):
        put_events(folder, "2024-05-06", text)

    def files_counted():
        with closing(sqlite3.connect(folder.folder / "state/usage.db", timeout=60)) as db:
            has_tables = db.execute("PRAGMA user_version").fetchone()[0]
            return has_tables and db.execute("SELECT count(*) FROM files").fetchone()[0]

    (folder.folder / "state").mkdir(exist_ok=True)
    with subprocess.Popen([BINARY, "stats"], cwd=folder.folder, env=environment()) as first:
        wait_for(files_counted, "the first commit")
        first.kill()
    assert first.returncode in (0, -signal.SIGKILL)
    assert stats(folder)[0]["uploads"] == 50000
    assert files_counted() == 2500


def test_a_large_file_counts_whole_and_lines_that_are_not_events_hold_up_nothing(folder):
    good = event_line("2024-05-06")
    strays = [
        "not json\n",
        "[1]\n",
        event_line("2024-05-06", records=-1),
        event_line("2024-13-01"),
        good[:50],
    ]
    path = put_events(folder, "2024-05-06", good * 30000 + "".join(strays))
    put_events(folder, "2024-05-06", "")
    path.with_name("_SUCCESS").write_text(good)
    done = folder.run("stats", "--json")
    assert json.loads(done.stdout)["months"][0]["uploads"] == 30000
    assert path.name in done.stderr


def test_rebuild_recomputes_from_the_events_that_are_there(folder):
    put_events(folder, "2024-05-06", event_line("2024-05-06"))
    gone = put_events(folder, "2024-06-06", event_line("2024-06-06"))
    before = stats(folder)
    gone.unlink()
    assert len(before) == 2 and stats(folder) == before
    assert stats(folder, "rebuild") == before[1:]
    shutil.rmtree(folder.folder / "state")
    assert stats(folder) == before[1:]


def test_the_command_prints_a_table_or_csv_and_filters(folder):
    assert "No traffic" in folder.run("stats").stdout
    put_events(folder, "2024-05-31", event_line("2024-05-31") + event_line("2024-05-31", client="zenith"))
    put_events(folder, "2024-06-01", event_line("2024-06-01", table="walk", records=7))

    assert [line.lower().split() for line in folder.run("stats").stdout.splitlines()] == [
        ["month", "table", "uploads", "records", "bytes", "rejected", "downloads", "clients"],
        ["2024-06", "walk", "1", "7", "10", "0", "0", "1"],
        ["2024-05", "meal", "2", "2", "20", "0", "0", "2"],
    ]
    rows = csv.DictReader(
        folder.run("stats", "--csv", "--by-client", "--month", "2024-05").stdout.splitlines()
    )
    assert [(row["client"], row["bytes"]) for row in rows] == [("acme", "10"), ("zenith", "10")]
    assert [row["table"] for row in stats(folder, "--since", "2024-06")] == ["walk"]
    assert [row["table"] for row in stats(folder, "--table", "MEAL")] == ["meal"]
    assert [row["month"] for row in stats(folder, "--client", "zenith")] == ["2024-05"]
    assert "No traffic matches" in folder.run("stats", "--table", "mael").stdout
    for wrong in (
        ["--month", "2024-13"],
        ["--month", "2024-06", "--since", "2024-05"],
        ["--json", "--csv"],
        ["rebiuld"],
    ):
        folder.run("stats", *wrong, code=2)


def test_a_replay_counts_as_an_upload_and_never_as_a_second_reject(gateway):
    assert gateway.acme.post("meal", {"id": "x"}).status == 422
    assert gateway.admin.post("meal/rejects/replay", {"all": True}).json["still_invalid"] == 1
    gateway.add_table("meal", {"type": "object"})
    assert gateway.admin.post("meal/rejects/replay", {"all": True}).json["landed"] == 1
    gateway.stop()
    [row] = stats(gateway, "--by-client")
    assert (row["client"], row["uploads"], row["rejected"], row["last_delivery"]) == ("acme", 1, 1, None)


def test_with_events_off_only_the_metrics_move(folder):
    folder.configure(usage={"events": False})
    folder.start().acme.post("meal", LINE)
    assert scrape(folder.admin)['landfall_records_total{table="meal",client="acme"}'] == 1
    folder.stop()
    assert stored_events(folder.folder / "landing") == []


@pytest.mark.parametrize("wrong", [{"sink": "nowhere"}, {"path": "../out"}, {"flush": "1s"}])
def test_a_wrong_setting_is_named(folder, wrong):
    folder.configure(usage=wrong)
    for command in ("serve", "check", "stats"):
        done = folder.run(command, code=2)
        assert "usage" in done.stderr and next(iter(wrong)) in done.stderr
