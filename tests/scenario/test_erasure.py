"""`landfall erase` and /api/_erasures, on a local disk. tests/real has the other stores and formats."""

import base64
import errno
import gzip
import json
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.audit import trail, unwritable_trail
from support.disk import PATIENT, FaultyDisk, Outage, local_sink
from support.erasure import (
    HASH_KEY,
    HER,
    NDJSON,
    PERSON,
    awaited,
    erase,
    failures,
    files_under,
    hashed,
    lines,
    meals,
    places,
    traces,
)
from support.gateway import BINARY, environment, wait_for
from support.pulls import JANUARY_1, SQLite, add_job, failed_pull, pull
from support.stored import empty_portal
from support.stub import Stub

LENIENT = PERSON | {"properties": PERSON["properties"] | {"kcal": {"type": "number"}}}


@pytest.fixture
def clinic(new_gateway):
    def make(table=None, **settings):
        gateway = new_gateway(**settings)
        gateway.add_table("meal", PERSON, **{"subject": "/user_id"} | (table or {}))
        gateway.admin = gateway.add_client("admin", admin=True)
        return gateway

    return make


def left_in(gateway):
    return traces(files_under(gateway.folder))


def people(gateway, table="meal"):
    return sorted(str(record["user_id"]) for record in gateway.landed(table))


def erase_until_killed(gateway, disk, call, path):
    disk.on(call, path, "kill")
    done = subprocess.run([BINARY, "erase", HER, "--yes"], cwd=gateway.folder, env=environment(gateway.env))
    assert done.returncode == -signal.SIGKILL
    disk.mend()


def test_it_only_counts_until_it_is_told_yes(clinic):
    gateway = clinic(sinks={"landing": local_sink(PATIENT)}).start()
    gateway.write("landing/incoming/meal/1.json", lines(meals(HER, "al", HER)))
    assert gateway.admin.post("meal", meals(HER, "bo")).status == 202
    assert gateway.admin.post("meal", f'{{"user_id": "{HER}"').status == 400
    gateway.stop()
    before = dict(files_under(gateway.folder))
    said = gateway.run("erase", HER).stdout
    assert "Found 3 records" in said and "will be deleted whole: 1" in said and HER not in said
    assert places(erase(gateway, HER)) == {"files": (2, 1), "buffer": (1, 0), "unparsed rejects": (0, 1)}
    assert dict(files_under(gateway.folder)) == before
    assert places(erase(gateway, HER, "--yes")) == {"files": (3, 2), "unparsed rejects": (0, 1)}
    assert people(gateway) == ["al", "bo"] and not left_in(gateway)


def test_whole_values_match_in_any_spelling_and_the_rest_keeps_its_bytes(clinic):
    gateway = clinic()
    theirs = ['"zoe\\u002d4711"', "42", "42.0", "4.2e1", "420E-1", '"42"', "9007199254740993"]
    others = ['"zoe-47110"', '"ZOE-4711"', "420", "-42", '"042"', '"42.0"', "9007199254740992", "null"]
    kept = [f'{{"kcal": 1.50, "user_id" : {value}, "note":"\\u00e9 {HER}"}}\r\n' for value in others]
    gone = [f'{{"user\\u005fid":{value}}}\n' for value in theirs]
    mixed = "".join(a + b for a, b in zip(kept, [*gone, ""], strict=True))
    gateway.write("landing/incoming/meal/a.json", mixed * 3000)
    gateway.write("landing/incoming/meal/day=1/b.json.gz", gzip.compress(mixed.encode()))
    gateway.write("landing/incoming/meal/c.json", "".join(gone))
    gateway.write("landing/incoming/meal/d.json", "".join(kept))
    a, c, d, b = gateway.files("incoming", "meal")
    untouched = d.stat().st_ino
    gateway.write("leavers.txt", f'\ufeff{HER}\r\n\r\n "42" \r\n'.encode())
    status = erase(gateway, "9007199254740993", "--from-file", "leavers.txt", "--yes")
    assert places(status) == {"files": (7 * 3002, 3)}
    assert gateway.files("incoming", "meal") == [a, c, d, b] and d.stat().st_ino == untouched
    assert a.read_bytes() == "".join(kept).encode() * 3000 and c.read_bytes() == b""
    assert gzip.decompress(b.read_bytes()) == "".join(kept).encode()


def test_a_hashed_subject_is_found_by_its_value(clinic):
    gateway = clinic({"transform": {"hash": ["/user_id"], "hash_key": HASH_KEY}}).start()
    assert gateway.admin.post("meal", meals(HER, "al", 42, 42.0)).status == 200
    assert erase(gateway, HER, "42", "--yes")["records"] == 3
    assert people(gateway) == [hashed("al")]


def test_a_hashed_number_is_found_as_languages_print_it(clinic):
    gateway = clinic({"transform": {"hash": ["/user_id"], "hash_key": HASH_KEY}}).start()
    usual = ["12345600.00", "1.23456E7", "1.23456e7", "1.23456e+07", "1.23456E+07", "1.0E7", "1e+07"]
    body = "".join(f'{{"id":1,"user_id":{number}}}\n' for number in [*usual, "1234560e1", "1.23457E7"])
    assert gateway.admin.post("meal", body, NDJSON).status == 200
    status = erase(gateway, "12345600", "10000000", "--yes")
    assert status["records"] == len(usual) and "rare spelling" in status["unreachable"][0]["reason"]
    assert erase(gateway, '"1234560e1"', "--yes")["records"] == 1 and people(gateway) == [hashed("1.23457E7")]


def test_a_value_that_a_spreadsheet_made_a_float_is_refused(clinic):
    gateway = clinic()
    gateway.write("landing/incoming/meal/1.json", lines(meals(42, "42.0", HER)))
    gateway.write("leavers.txt", "7\n1.23457E+11\n")
    assert "value 1: write a number plainly" in gateway.run("erase", "42.0", "--yes", code=2).stderr
    assert "leavers.txt:2" in gateway.run("erase", "--from-file", "leavers.txt", code=2).stderr
    assert erase(gateway, '"42.0"', f"{HER}\r", "--yes")["records"] == 2 and people(gateway) == ["42"]


def test_a_list_that_was_copied_from_a_sheet_finds_its_people_or_is_refused(clinic):
    gateway = clinic()
    gateway.write("landing/incoming/meal/1.json", lines(meals("al", "bo", "cy", "Doe, Jo", "ed")))
    for text in "al\nbo,Bo Smith\n", "al\nbo;\n":
        gateway.write("leavers.csv", text)
        refusal = gateway.run("erase", "--from-file", "leavers.csv", "--yes", code=2).stderr
        assert "leavers.csv:2: it looks like a list or a row" in refusal and "Smith" not in refusal
    assert "value 1: it looks like a list" in gateway.run("erase", "al,bo", "--yes", code=2).stderr
    gateway.write("leavers.csv", '\ufeffal\u00a0 \r\n\u00a0\r\n\ufeff\u200bbo\r\n"Doe, Jo"\r\n'.encode())
    erase(gateway, "--from-file", "leavers.csv", "\u200ecy", "--yes")
    assert people(gateway) == ["ed"]


def test_the_trail_has_who_erased_and_never_whom_and_nothing_goes_without_it(clinic):
    gateway = clinic().start()
    assert gateway.admin.post("meal", meals(HER, "al")).status == 200
    with unwritable_trail(gateway):
        assert gateway.admin.post("_erasures", {"values": [HER], "block": True}).status == 503
        gateway.run("erase", HER, "--block", "--yes", code=1)
        assert gateway.admin.post("meal", meals(HER)).json["accepted"] == 1
    assert people(gateway) == ["al", HER, HER]
    count = awaited(gateway.admin, gateway.admin.post("_erasures", {"values": [HER], "dry_run": True}))
    run = awaited(gateway.admin, gateway.admin.post("_erasures", {"values": [HER], "block": True}))
    gateway.run("erase", HER, "--unblock")
    entries = trail(gateway, "--action", "erasure")
    assert [(each["action"], each["object"], each["actor"], each["outcome"]) for each in entries[:3]] == [
        ("erasure.count", count["id"], "admin", "ok"),
        ("erasure.run", run["id"], "admin", "started"),
        ("erasure.run", run["id"], "gateway", "ok"),
    ]
    assert entries[2]["details"] == {"records": 2} and not left_in(gateway)
    assert [(each["action"], each["actor_type"]) for each in entries[3:]] == [("erasure.unblock", "user")] * 2


def test_a_subject_that_a_header_gives_leaves_reasons_and_remembered_keys(clinic):
    gateway = clinic({"on_invalid": "split", "transform": {"add": {"user_id": {"header": "X-User"}}}})
    gateway.add_table("meal", PERSON | {"required": ["id"]})
    gateway.start()
    bodies = {'{"id":1}': 200, '{"id":1}\n{"id":2,"kcal":9000}\n{"id"': 207, '{"id":': 400}

    def post_all(person, key):
        headers = [NDJSON | {"X-User": person, "Idempotency-Key": f"{key}{n}"} for n in range(len(bodies))]
        headers[-1]["Content-Type"] = "application/json"
        return [gateway.admin.post("meal", *each).status for each in zip(bodies, headers, strict=True)]

    unfinished = {"id": 3}, {"X-User": HER, "Idempotency-Key": "c"}
    outage = Outage(gateway.folder / "landing/incoming")
    assert gateway.admin.post("meal", *unfinished).status == 503
    outage.end()
    assert post_all(HER, "a") == post_all("al", "b") == list(bodies.values())
    assert "state/idempotency.db" in left_in(gateway)
    erase(gateway, HER, "--yes")
    assert not left_in(gateway)
    post_all(HER, "a")
    assert gateway.admin.post("meal", *unfinished).json["blocked"] == 1
    assert not left_in(gateway) and people(gateway) == ["al", "al"]
    assert len(gateway.admin.get("/api/meal/rejects").json["rejects"]) == 2


def test_it_waits_for_a_request_that_was_let_in_before_it(clinic):
    arrived, may_land, stored = threading.Event(), threading.Event(), []

    def slow_store(request):
        if request.method == "PUT" and HER.encode() in request.body:
            arrived.set()
            may_land.wait(60)
            stored.append(request)
        return 200, {}, b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"

    with Stub(slow_store) as store, ThreadPoolExecutor() as pool:
        keys = {"access_key_id": "a", "secret_access_key": "b", "region": "us-east-1"}
        sinks = {
            "landing": local_sink(),
            "far": {"type": "s3", "bucket": "lake", "endpoint": store.url} | keys,
        }
        gateway = clinic({"sinks": ["far"]}, sinks=sinks).start()
        reply = pool.submit(gateway.admin.post, "meal", meals(HER))
        try:
            assert arrived.wait(60)
            status = erase(gateway, HER, "--block", "--yes", "--timeout", "200ms", code=1)
            assert list(failures(status)) == ["requests"] and not stored
        finally:
            may_land.set()
        assert reply.result().status == 200
        assert erase(gateway, HER, "--block", "--yes")["state"] == "done"


def test_parquet_files_are_reached_after_their_sink_is_switched_to_delta(clinic):
    gateway = clinic(sinks={"landing": local_sink(format="parquet")}).start()
    assert gateway.admin.post("meal", meals(HER, "al")).status == 200
    gateway.stop()
    gateway.configure(sinks={"landing": local_sink(format="delta")})
    assert places(erase(gateway, HER, "--yes")) == {"files": (1, 1)}
    gateway.configure(sinks={"landing": local_sink(format="parquet")})
    assert [json.loads(line)["user_id"] for line in gateway.run("cat", "meal").stdout.splitlines()] == ["al"]


def test_a_download_leaves_no_partition_value_in_the_trail(clinic):
    gateway = clinic().start()
    gateway.write(f"landing/incoming/meal/user={HER}/1.json", lines(meals(HER)))
    assert gateway.admin.get(f"/api/meal/files/user={HER}/1.json").status == 200
    (entry,) = gateway.admin.get("/api/_audit?action=file.download").json["entries"]
    assert entry["object"] == "meal/1.json"


def push(record):
    data = base64.b64encode(json.dumps(record).encode()).decode()
    return json.dumps({"message": {"data": data, "messageId": "1"}, "subscription": "s"})


FEASTS = meals("al", HER, "bo", HER, kcal=9000)
CSV = "id,user_id,kcal\r\n" + "".join(f"{row['id']},{row['user_id']},9000\r\n" for row in FEASTS)
ROWS = [
    f"<meal><id>{row['id']}</id><user_id>{row['user_id']}</user_id><kcal>9000</kcal></meal>" for row in FEASTS
]
FORM = f'--x\r\nContent-Disposition: form-data; name="f"; filename="a.csv"\r\n\r\n{CSV}\r\n--x--\r\n'
SHORT_CSV = "id,user_id,kcal\r\n0,al,9000\r\n2,bo,9000\r\n"

# The body, its headers, the table's settings, and what is kept afterwards if its form can stay.
REFUSED = {
    "array": (json.dumps(FEASTS), {}, {}, json.dumps(FEASTS[::2])),
    "lines": (lines(FEASTS), NDJSON, {}, lines(FEASTS[::2])),
    "gzip": (gzip.compress(lines(FEASTS).encode()), {"Content-Encoding": "gzip"}, {}, lines(FEASTS[::2])),
    "zstd": (
        subprocess.check_output(["zstd", "-q"], input=lines(FEASTS).encode()),
        {"Content-Encoding": "zstd"},
        {},
        lines(FEASTS[::2]),
    ),
    "csv with a cell of two lines": (
        CSV.replace("id,", "note,id,", 1)
        .replace("\n0", '\n"a\nb",0')
        .replace("\n1", '\n"c\nd",1')
        .replace("\n2", "\n,2")
        .replace("\n3", '\n"e\nf",3'),
        {"Content-Type": "text/csv"},
        {},
        'note,id,user_id,kcal\r\n"a\nb",0,al,9000\r\n,2,bo,9000\r\n',
    ),
    "utf-16": (
        json.dumps(FEASTS).encode("utf-16"),
        {"Content-Type": "application/json; charset=utf-16"},
        {},
        None,
    ),
    "csv": (CSV, {"Content-Type": "text/csv"}, {}, SHORT_CSV),
    "multipart": (FORM, {"Content-Type": "multipart/form-data; boundary=x"}, {}, SHORT_CSV),
    "xml": (
        "\n".join(["<meals>", *ROWS, "</meals>"]),
        {"Content-Type": "text/xml"},
        {"records": "/meal"},
        None,
    ),
    "envelope": (
        json.dumps({"v": 1, "items": FEASTS}),
        {},
        {"records": "/items"},
        json.dumps({"v": 1, "items": FEASTS[::2]}),
    ),
    "envelope that names her": (json.dumps({"by": HER, "items": FEASTS}), {}, {"records": "/items"}, None),
}


@pytest.mark.parametrize("form", REFUSED)
def test_a_reject_loses_only_her_records_and_can_still_be_replayed(clinic, form):
    body, headers, settings, shortened = REFUSED[form]
    gateway = clinic(settings).start()
    headers = headers | {"Idempotency-Key": "feast"}
    assert gateway.admin.post("meal", body, headers).status == 422
    assert places(erase(gateway, HER, "--yes")) == {"rejects": (2, 1)}
    ((kept, reason),) = gateway.rejects("bad_records", "meal")
    assert not shortened or kept.decode() == shortened
    assert reason["erased"] == 2 and [error["record"] for error in reason["errors"]] == [0, 1]
    assert gateway.admin.post("meal", body, headers).status == 422
    gateway.add_table("meal", LENIENT)
    assert gateway.admin.post("meal/rejects/replay", {"all": True}).json["records"] == 2
    gateway.admin.post("meal", body, headers)
    assert people(gateway) == ["al", "bo"] and not left_in(gateway)


@pytest.mark.parametrize("payload", [FEASTS, [*meals("cy"), *FEASTS]], ids=["whole", "split"])
@pytest.mark.parametrize("sender", ["pubsub", "firehose"])
def test_a_pushed_reject_loses_only_her_records(clinic, sender, payload):
    gateway = clinic()
    cloud = gateway.add_client("cloud", sender=sender, grants={"meal": ["write"]})
    gateway.start()
    packed = [{"data": base64.b64encode(gzip.compress(lines([row]).encode())).decode()} for row in payload]
    body = push(payload) if sender == "pubsub" else {"requestId": "r-1", "timestamp": 1, "records": packed}
    assert cloud.post("meal", body).status == 200
    assert places(erase(gateway, HER, "--yes")) == {"rejects": (2, 1)}
    assert cloud.post("meal", body).status == 200
    gateway.add_table("meal", LENIENT)
    gateway.run("rejects", "replay", "meal", "--all")
    assert people(gateway) == sorted(row["user_id"] for row in payload if row["user_id"] != HER)
    assert not left_in(gateway)


@pytest.mark.parametrize("whose, count, errors", [(HER, 3, []), ("cy", 2, ["syntax"])])
def test_a_broken_row_costs_the_others_in_a_refused_sheet_nothing(clinic, whose, count, errors):
    gateway = clinic({"on_invalid": "split"}).start()
    sheet = CSV.replace("\n0,", f"\n7,{whose}\r\n0,")
    assert gateway.admin.post("meal", sheet, {"Content-Type": "text/csv"}).status == 422
    assert places(erase(gateway, HER, "--yes")) == {"rejects": (count, 1)}
    gateway.add_table("meal", LENIENT)
    gateway.run("rejects", "replay", "meal", "--all", code=None)
    assert people(gateway) == ["al", "bo"] and not left_in(gateway)
    later = [reason for _, reason in gateway.rejects("bad_records", "meal") if "erased" not in reason]
    assert [error["keyword"] for reason in later for error in reason["errors"]] == errors


def test_a_subject_that_the_envelope_gives_is_found_in_rejects(clinic):
    gateway = clinic({"records": "/items", "transform": {"add": {"user_id": {"envelope": "/by"}}}})
    gateway.add_table("meal", PERSON | {"required": ["id"]})
    gateway.start()
    body = lines({"by": name, "items": [{"id": 1, "kcal": 9000}]} for name in (HER, "al"))
    assert gateway.admin.post("meal", body, NDJSON).status == 422
    assert places(erase(gateway, HER, "--yes")) == {"rejects": (1, 1)} and not left_in(gateway)
    gateway.add_table("meal", LENIENT | {"required": ["id"]})
    gateway.run("rejects", "replay", "meal", "--all")
    assert people(gateway) == ["al"]


def test_a_reject_that_cannot_be_parsed_goes_whole_if_it_mentions_her(clinic):
    gateway = clinic().start()
    cut = f'{{"id": 1, "user_id": "{HER}", "kc'
    hers = [
        cut,
        cut.replace("-", "\\u002d"),
        cut.replace('"', "\u201c"),
        cut.encode("utf-16"),
        gzip.compress(cut.encode() * 50)[:-9],
        f"<a>{HER.replace('-', '&#45;')}</b>",
        f"user={HER.replace('-', '%2D')}&x=1",
        push({"user_id": HER})[:-3],
    ]
    others = [cut.replace(HER, name) for name in (f"{HER}0", f"{HER}.b", f"x{HER}", "al")]
    for body in hers + others:
        assert gateway.admin.post("meal", body).status == 400
    assert places(erase(gateway, HER, "--yes")) == {"unparsed rejects": (0, len(hers))}
    assert sorted(body.decode() for body, _ in gateway.rejects("bad_files", "meal")) == sorted(others)
    assert len(gateway.admin.get("/api/meal/rejects").json["rejects"]) == len(others)


def test_a_record_refused_for_a_misplaced_subject_goes_and_an_amount_is_nobody(clinic):
    gateway = clinic({"on_invalid": "split"}).start()
    hers = [{"id": 1, "userId": HER}, {"id": 2, "user_id": [HER]}, {"id": 3, "user": {"user_id": 42}}]
    others = [{"id": 42, "kcal": 42}, {"id": 5, "user_id": "al", "kcal": 9000}]
    body = lines([*meals("bo"), *hers, *others]) + f'{{"user_id": "{HER}"\n'
    assert gateway.admin.post("meal", body, NDJSON).status == 207
    assert places(erase(gateway, HER, "42", "--yes")) == {"rejects": (4, 1)}
    assert gateway.rejects("bad_records", "meal")[0][0].decode() == lines(others)


def test_her_name_leaves_reasons_the_index_and_stored_answers(clinic):
    gateway = clinic({"on_invalid": "split"}).start()
    body, key = (
        [*meals("al"), *meals(HER, friends={HER: "x"}), *meals("bo", kcal=9000)],
        {"Idempotency-Key": "k"},
    )
    first = gateway.admin.post("meal", body, key)
    assert first.status == 207 and HER in gateway.admin.get("/api/meal/rejects").body.decode()
    assert {"state/idempotency.db", "state/rejects.db"} < set(left_in(gateway))
    gateway.write("state/rejects.db.damaged-1", (gateway.folder / "state/rejects.db").read_bytes())
    erase(gateway, HER, "--yes")
    again = gateway.admin.post("meal", body, key)
    assert (again.status, again.json["id"], again.json["accepted"]) == (207, first.json["id"], 1)
    assert HER not in again.body.decode() and not left_in(gateway) and people(gateway) == ["al"]


def test_what_was_set_aside_or_left_by_a_crash_is_reached(clinic):
    gateway = clinic(sinks={"landing": local_sink(PATIENT)})
    aside, both, his = "state/buffers/landing/set-aside", lines(meals("al", HER)), lines(meals("al"))
    gateway.write(f"{aside}/meal.incoming.1.refused", both)
    gateway.write(f"{aside}/2.0.damaged", f"\0\1meal\0{both}\0\1meal\0{lines(meals(HER))[:-3]}")
    gateway.write(f"{aside}/.partial", both)
    gateway.write("landing/_staging/hers", both)
    gateway.write("landing/_staging/his", his)
    assert places(erase(gateway, HER, "--yes")) == {"set-aside": (3, 2), "leftovers": (0, 2)}
    assert (gateway.folder / aside / "meal.incoming.1.refused").read_text() == his
    assert (gateway.folder / aside / "2.0.damaged").read_text() == f"\0\1meal\0{his}"
    assert not left_in(gateway) and (gateway.folder / "landing/_staging/his").exists()


def test_a_spool_keeps_the_other_rows_and_no_pull_brings_her_back(new_gateway, tmp_path):
    source = SQLite(tmp_path / "source.db")
    source.run("CREATE TABLE orders (id INTEGER, at INTEGER, user_id TEXT, note TEXT)")
    names = [HER, HER, "al", HER, "bo"]
    source.run(
        "INSERT INTO orders VALUES (?, ?, ?, hex(zeroblob(300)))",
        [(n, JANUARY_1 + n, name) for n, name in enumerate(names)],
    )
    gateway = add_job(new_gateway(), source.source, part_bytes=1024, time_format="epoch_seconds")
    gateway.configure(tables={"orders": {"subject": "/user_id"}})
    outage = Outage(gateway.folder / "landing/incoming")
    failed_pull(gateway, 1)
    outage.end()
    assert places(erase(gateway, HER, "--yes")) == {"spool": (3, 1)} and not left_in(gateway)
    source.run("DELETE FROM orders WHERE user_id = 'al'")
    pull(gateway, 1)
    assert people(gateway, "orders") == ["al", "bo"]
    pull(gateway, 1, "--again", "--from", "2026-01-01")
    assert people(gateway, "orders") == ["bo"] and not left_in(gateway)


def test_a_retry_finishes_its_delivery_without_her(clinic):
    sinks = {"landing": local_sink(), "copy": local_sink(path="copy")}
    gateway = clinic({"sinks": list(sinks)}, sinks=sinks).start()
    outage, key = Outage(gateway.folder / "copy/incoming"), {"Idempotency-Key": "k"}
    assert gateway.admin.post("meal", meals("al", HER), key).status == 503
    outage.end()
    assert erase(gateway, HER, "--yes")["records"] == 1
    assert gateway.admin.post("meal", meals("al", HER), key).status == 200
    assert [path.read_text() for path in gateway.folder.glob("*/incoming/meal/*")] == [lines(meals("al"))] * 2
    assert gateway.admin.post("meal", meals(HER)).status == 200 and people(gateway) == ["al", HER]


def test_a_block_lasts_until_it_is_ended(clinic):
    gateway = clinic().start()
    erase(gateway, HER, "--block")
    assert "blocked" not in gateway.admin.post("meal", meals(HER)).json
    assert erase(gateway, HER, "--block", "--yes")["block"]
    assert gateway.admin.post("meal", meals(HER, "al")).json["blocked"] == 1 and not left_in(gateway)
    assert erase(gateway, HER, "--unblock") == {"unblocked": True}
    assert gateway.admin.post("meal", meals(HER)).json["accepted"] == 1
    assert "None of them" in gateway.run("erase", HER, "--unblock").stdout


def test_the_extract_is_made_again_and_goes_even_if_the_portal_is_away(clinic):
    answers = [empty_portal]
    with Stub(lambda request: answers[0](request)) as portal:
        gateway = clinic(
            publish={"portal": portal.url, "api_key": "key", "tables": ["meal"]}, public_url="http://x"
        )
        gateway.write("landing/incoming/meal/1.json", lines(meals("al", HER, "bo-1234")))
        gateway.run("publish", "add", "meal")
        gateway.run("publish", "run")
        assert places(erase(gateway, HER))["extracts"] == (0, 1)
        answers[0] = lambda request: (
            200,
            {},
            {"success": True, "result": {"id": "package-1", "private": False}},
        )
        erase(gateway, HER, "--yes")
        (extract,) = gateway.folder.glob("landing/published/*/*.csv")
        assert "bo-1234" in extract.read_text() and not left_in(gateway)
        answers[0] = lambda _: (403, {}, b"")
        assert list(failures(erase(gateway, "bo-1234", "--yes", code=1))) == ["extracts"]
        assert not traces(files_under(gateway.folder), "bo-1234")


def test_the_report_says_what_it_cannot_reach_and_what_failed(clinic):
    pinot = {"type": "pinot", "controller": "http://127.0.0.1:1"}
    gateway = clinic({"sinks": ["landing", "olap"]}, sinks={"landing": local_sink(), "olap": pinot})
    gateway.add_table("snack")
    gateway.write("landing/incoming/meal/1.json.gz", gzip.compress(lines(meals(HER)).encode())[:-12])
    gateway.write("landing/incoming/meal/2.json", lines(meals(HER)))
    failed = erase(gateway, HER, "--yes", code=1)
    assert {(gap["table"], gap["where"]) for gap in failed["unreachable"]} == {
        ("meal", "olap"),
        ("snack", None),
    }
    assert failed["records"] == 1 and "1.json.gz" in failures(failed)["files"]
    gateway.write("landing/incoming/meal/1.json.gz", gzip.compress(lines(meals(HER)).encode()))
    done = erase(gateway, HER, "--yes")
    assert (done["id"], done["records"], failures(done)) == (failed["id"], 2, {})
    trail = gateway.run("audit", "--action", "erasure", "--json").stdout
    assert done["id"] in trail and '"failed"' in trail and '"ok"' in trail and not left_in(gateway)


def test_a_buffer_that_cannot_drain_fails_it_until_a_server_can_finish(clinic):
    gateway = clinic(sinks={"landing": local_sink(PATIENT)}).start()
    outage = Outage(gateway.folder / "landing/incoming")
    assert gateway.admin.post("meal", meals("al", HER)).status == 202
    gateway.stop()
    failed = erase(gateway, HER, "--yes", "--timeout", "200ms", code=1)
    assert list(failures(failed)) == ["buffer"]
    outage.end()
    gateway.start()
    wait_for(lambda: gateway.admin.get(f"/api/_erasures/{failed['id']}").json["state"] == "done", "the retry")
    assert people(gateway) == ["al"] and not left_in(gateway)


@pytest.mark.parametrize("step", ["*.reason.json", "*.body", "*/incoming/meal/2.json"])
def test_a_kill_is_made_good_by_running_it_again(clinic, step):
    gateway = clinic().start()
    headers = {"Content-Type": "application/json; charset=utf-16"}
    assert gateway.admin.post("meal", json.dumps(FEASTS).encode("utf-16"), headers).status == 422
    gateway.stop()
    for number in range(4):
        gateway.write(f"landing/incoming/meal/{number}.json", lines(meals(HER, "cy")))
    disk = FaultyDisk(gateway)
    erase_until_killed(gateway, disk, "rename", step)
    if step == "*.body":  # and again, between the new body and its reason
        disk.on("sync", "*/bad_records/meal", errno.EIO)
        erase(gateway, HER, "--yes", code=1)
        disk.mend()
    erase(gateway, HER, "--yes")
    gateway.add_table("meal", LENIENT)
    gateway.run("rejects", "replay", "meal", "--all")
    assert people(gateway) == ["al", "bo", *["cy"] * 4] and not left_in(gateway)


def test_another_try_goes_on_where_the_last_one_stopped(clinic):
    gateway = clinic()
    gateway.add_table("snack", PERSON, subject="/user_id")
    for name in ("meal/1", "meal/2", "snack/3"):
        gateway.write(f"landing/incoming/{name}.json", lines(meals(HER, "al")))
        os.utime(gateway.folder / f"landing/incoming/{name}.json", (0, 0))
    disk = FaultyDisk(gateway)
    disk.on("rename", "*/snack/3.json", errno.EIO)
    first = erase(gateway, HER, "--yes", code=1)
    disk.mend()
    os.utime(gateway.folder / "landing/incoming/meal/1.json", (0, 0))
    gateway.write("landing/incoming/meal/2.json", lines(meals(HER)))
    os.utime(gateway.folder / "landing/incoming/meal/2.json", (2**31, 2**31))
    second = erase(gateway, HER, "--yes")
    assert (first["records"], second["records"]) == (2, 4) and not left_in(gateway)
    assert second["progress"]["files"] - first["progress"]["files"] == 2


def test_a_server_finishes_after_a_crash_what_it_was_asked(clinic):
    gateway = clinic()
    gateway.write("landing/incoming/meal/1.json", lines(meals(HER, "al")))
    disk = FaultyDisk(gateway)
    gateway.start()
    disk.on("rename", "*/meal/1.json", "hang")
    reply = gateway.admin.post("_erasures", {"values": [HER]})
    disk.wait_until_struck()
    gateway.kill()
    disk.mend()
    assert left_in(gateway) == ["landing/incoming/meal/1.json"]
    gateway.start()
    assert awaited(gateway.admin, reply)["state"] == "done" and people(gateway) == ["al"]


def test_the_api_counts_erases_and_lists_beside_live_traffic(clinic):
    gateway = clinic(sinks={"landing": local_sink({"flush_seconds": "20ms"})}).start()
    admin, enough = gateway.admin, threading.Event()
    gateway.write("landing/incoming/meal/0.json", lines(meals(HER, 12345678901234567890123)))
    order = f'{{"values": ["{HER}", 12345678901234567890123], "tables": ["meal"], "block": true}}'
    counted = awaited(admin, admin.post("_erasures?dry_run=true", order))
    assert (counted["dry_run"], counted["records"], len(people(gateway))) == (True, 2, 2)

    def send():
        sent = 0
        while not enough.wait(0.01):
            assert admin.post("meal", meals("al", HER)).status == 202
            sent += 1
        return sent

    with ThreadPoolExecutor() as pool:
        sender = pool.submit(send)
        try:
            done = awaited(admin, admin.post("_erasures", order))
        finally:
            enough.set()
    gateway.run("drain")
    assert (done["state"], done["actor"], done["subjects"]) == ("done", "admin", 2)
    assert admin.get("/api/_erasures").json == {"erasures": [done]}
    assert people(gateway) == ["al"] * sender.result() and not left_in(gateway)


def test_a_wrong_order_changes_nothing_and_names_its_fault(clinic):
    gateway = clinic().start()
    gateway.add_table("snack")
    gateway.write("landing/incoming/meal/1.json", lines(meals(HER)))
    for body, words in [
        ({"values": [HER], "dryrun": True}, "takes only"),
        ({"values": [HER], "dry_run": "true"}, "true or false"),
        ({"values": HER}, "list"),
        ({"values": [HER, ""]}, "value 2"),
        ({"values": [HER, None]}, "value 2"),
        ({"values": [HER], "tables": []}, "tables"),
        ({"values": [HER], "tables": ["meals"]}, "did you mean"),
        ({"values": [HER], "tables": ["snack"]}, "subject"),
    ]:
        reply = gateway.admin.post("_erasures", body)
        assert reply.status == 400 and words in reply.json["detail"]
    assert gateway.admin.post("_erasures?preview=1", {"values": [HER]}).status == 400
    gateway.write("wide.txt", "al\n".encode("utf-16"))
    assert "wide.txt:1" in gateway.run("erase", "--from-file", "wide.txt", "--yes", code=2).stderr
    assert "--from-file" in gateway.run("erase", "--yes", code=2).stderr
    assert left_in(gateway) == ["landing/incoming/meal/1.json"]
    gateway.stop()
    gateway.add_table("meal", PERSON, subject="/userid")
    assert 'did you mean "/user_id"' in gateway.run("check", code=2).stderr
