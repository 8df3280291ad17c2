"""`landfall send`, run as a provider would: in a folder with no gateway."""

import contextlib
import gzip
import http.server
import json
import os
import pty
import random
import sqlite3
import subprocess
import threading

import pytest

from support.access import WRITE_MEAL, rule, token
from support.gateway import BINARY, MEAL_SCHEMA, environment, free_port, landfall
from support.stub import make_certificate

MEALS = [{"id": n, "item": f'crêpe "{n}" ]}},{{\\'} for n in range(25)]
LINES = "".join(json.dumps(meal, ensure_ascii=False) + "\n" for meal in MEALS)
ELEMENTS = "".join(f"<meal>\n<id>{m['id']}</id><item>{m['item']}</item>\n</meal>\n" for m in MEALS)


@pytest.fixture
def send(gateway, tmp_path):
    """send(name, content, flag...) saves a file and sends it to `meal`."""

    def run(name, content, *flags, code=0, **env):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        env = {"LANDFALL_URL": gateway.url, "LANDFALL_KEY": gateway.acme.key} | env
        return landfall("send", "meal", name, *flags, cwd=tmp_path, env=env, code=code)

    return run


def by_id(records):
    return sorted(records, key=lambda record: record["id"])


def test_every_way_of_saving_a_file_lands_the_same_records(gateway, send):
    files = [
        ("a.jsonl", LINES),
        ("windows.txt", "\ufeff" + LINES.replace("\n", "\r\n\r\n").rstrip()),
        ("mac.json", LINES.replace("\n", "\r")),
        ("joined.json", LINES.replace("\n", "")),
        ("array.json", json.dumps(MEALS)),
        ("pretty.json", "\ufeff" + json.dumps(MEALS, indent=0) + "\n\n"),
        ("each.json", "\n".join(json.dumps(meal, indent=2) for meal in MEALS)),
        ("a.jsonl.gz", gzip.compress(LINES.encode())),
        ("wide.json", LINES.encode("utf-16"), "--charset", "utf-16"),
        (
            "a.xml",
            f'<?xml version="1.0" encoding="ISO-8859-1"?>\n<meals>{ELEMENTS}</meals>'.encode("latin-1"),
        ),
        ("WIDE.XML.gz", gzip.compress(f"<meals>{ELEMENTS}</meals>".encode("utf-16"))),
    ]
    for done, (name, content, *flags) in enumerate(files, 1):
        summary = json.loads(send(name, content, *flags, "--batch", 10, "--json").stdout)
        assert (summary["accepted"], summary["requests"], summary["errors"]) == (25, 3, []), name
        assert by_id(gateway.landed("meal")) == by_id(MEALS * done), name


def test_a_file_of_many_pieces_loses_nothing_at_their_joins(gateway, send):
    meals = [{"id": n, "item": "😀" * (n % 7)} for n in range(9000)]
    send("a.json", json.dumps(meals, ensure_ascii=False).encode("gb18030"), "--charset", "gb18030")
    assert by_id(gateway.landed("meal")) == meals


def test_gzip_files_that_were_joined_land_whole(gateway, send):
    meals = [{"id": n, "item": "x" * 40} for n in range(4000)]
    text = "".join(json.dumps(meal) + "\n" for meal in meals).encode()
    send("a.jsonl.gz", gzip.compress(text[:65536]) + gzip.compress(text[65536:], compresslevel=0))
    assert by_id(gateway.landed("meal")) == meals


def test_errors_name_the_file_and_line_and_other_batches_land(gateway, send):
    lines = [f'{{"id":{n}}}' for n in range(12)]
    lines[4] = '{"id":4,"item":"cut'
    lines[10] = '{"id":10,"kcal":9999}'
    done = send("meals.jsonl", "\r\n\r\n".join(lines), "--batch", 3, code=1)
    assert "meals.jsonl:9:20: a string is still open" in done.stderr
    assert "meals.jsonl:21: /kcal: must be at most 5000" in done.stderr
    assert "meals.jsonl:19: none of the 3 records" in done.stderr
    assert gateway.rejects("bad_records", "meal")[0][1]["id"] in done.stderr
    assert done.stdout == "meals.jsonl: 6 accepted, 6 rejected\n"
    assert [meal["id"] for meal in by_id(gateway.landed("meal"))] == [0, 1, 2, 6, 7, 8]


def test_a_table_that_splits_takes_every_good_line(gateway, send):
    gateway.add_table("meal", on_invalid="split")
    done = send("a.json", '{"id":1\n{"id":2}\n{}\n{"id":4}\n{"id":NaN}\n', "--batch", 3, "--json", code=1)
    summary = json.loads(done.stdout)
    assert (summary["accepted"], summary["rejected"]) == (2, 3)
    assert [error["line"] for error in summary["errors"] if "keyword" in error] == [1, 3, 5]
    assert by_id(gateway.landed("meal")) == [{"id": 2}, {"id": 4}]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.json", '[{"id":1},{"id":2},{"id":3,}]', "a.json:1:27: a trailing comma"),
        ("a.json", '[\n{"id":1},\n{"id":2},\n\n{"id":"x"}\n]', "a.json:5: /id"),
        ("a.json", '[{"id":1},{"id":2},{"id":3}]\n[]', "a.json:2:1: text after the end"),
        ("a.xml", '<meals>\n<meal id="1"/>\n<meal id="2"/>\n\n<meal id="x"/></meals>', "a.xml:5: /id"),
        ("a.xml", "<meal>\n<id>1</meal>", "a.xml:2:13: expected </id>"),
        ("a.json", '{"id":1}'.encode("utf-16"), "charset=utf-16 with --charset"),
        ("a.json", b'{"id":1,"item":"cr\xeape"}', "a.json:1:19: bad UTF-8"),
        ("a.json.gz", gzip.compress(b'{"id":1}', mtime=0)[:-5], "a.json.gz: the gzip data is cut off"),
        ("a.json.gz", gzip.compress(b'{"id":1}\n', mtime=0) + b'{"id":2}\n', "after the end of the gzip"),
        ("a.json", '[{"id":1},{"id":2},]', "a.json:1:19: a trailing comma"),
        ("a.json", '[{"id":1},{"id":2},{"id":3}, ]', "a.json:1:28: a trailing comma"),
        ("a.json", '[{"id":1},{"id":2},,{"id":3}]', "expected a JSON value"),
        ("a.jsonl", '{"id":1}\n{"id":2}\n[{"id":3}]', "a.jsonl:3: must be an object"),
        ("a.jsonl", '{"id":1}\n{"id":2}\n[]', "a.jsonl:3: must be an object"),
        ("a.csv", "1,a\n2,b\n", "no header"),
        ("a.xml", "<meal>\r<id>1</meal>", "a.xml:2:13: expected </id>"),
        ("a.json", "", "empty"),
        ("absent.json", None, "absent.json: cannot open it"),
    ],
)
def test_a_faulty_file_gets_its_cause_and_place(send, name, content, words):
    assert words in send(name, content, "--batch", 2, code=1).stderr


def test_a_batch_past_the_tables_limit_is_halved_until_it_fits(gateway, send):
    gateway.add_table("meal", body_bytes=200)
    done = send("a.json", json.dumps([*MEALS, {"id": 99, "item": "x" * 300}], indent=0), code=1)
    assert by_id(gateway.landed("meal")) == MEALS
    assert "body_bytes" in done.stderr
    assert "25 accepted, 1 rejected" in done.stdout


def test_running_it_again_lands_nothing_twice_unless_asked(gateway, send):
    assert "dry run" in send("a.jsonl", '{"id":1}\n' * 4, "--dry-run").stdout
    assert gateway.landed("meal") == []
    send("a.jsonl", None, "--batch", 1)
    assert "4 had landed" in send("a.jsonl", None, "--batch", 1).stdout
    assert len(gateway.landed("meal")) == 4
    send("a.jsonl", None, "--again")
    assert len(gateway.landed("meal")) == 8


def numbered(*ids):
    return "".join(json.dumps({"id": n}) + "\n" for n in ids)


def landed_ids(gateway):
    return sorted(meal["id"] for meal in gateway.landed("meal"))


@pytest.mark.parametrize("on_invalid", ["reject", "split"])
@pytest.mark.parametrize(
    ("mended", "flags"),
    [
        (numbered(1, 2, 3, 4), ["--batch", 2]),
        (numbered(1, 2, 3, 4), ["--batch", 3, "--schema-version", "current"]),
        (numbered(4, 2, 3, 1), []),
        (json.dumps([{"id": n} for n in (3, 1, 4, 2)], indent=2), ["--batch", 1]),
        (gzip.compress(numbered(1, 2, 3, 4).encode("utf-16"), mtime=0), ["--charset", "utf-16"]),
    ],
    ids=["same", "flags", "sorted", "array", "recoded"],
)
def test_a_mended_file_sends_only_what_has_not_landed(gateway, send, on_invalid, mended, flags):
    gateway.add_table("meal", on_invalid=on_invalid)
    send("a.jsonl", numbered(1, 2, "three", 4), "--batch", 2, code=1)
    send("a.jsonl", None, "--batch", 3, code=1)
    assert "4 accepted" in send("a.jsonl", mended, *flags).stdout
    assert json.loads(send("a.jsonl", mended, *flags, "--json").stdout)["requests"] == 0
    assert landed_ids(gateway) == [1, 2, 3, 4]


def test_equal_records_land_as_often_as_the_file_has_them(gateway, send):
    send("a.jsonl", numbered(7, "x", 7), "--batch", 2, code=1)
    gateway.add_table("meal", {"type": "object"})
    send("a.jsonl", None, "--batch", 2)
    assert sorted(map(str, (meal["id"] for meal in gateway.landed("meal")))) == ["7", "7", "x"]
    send("a.jsonl", numbered(7, "x", 7, 7))
    assert len(gateway.landed("meal")) == 4


def test_a_split_with_more_errors_than_a_reply_lists_is_resumed(gateway, send):
    gateway.add_table("meal", on_invalid="split")
    send("a.jsonl", numbered(*(n if n % 3 == 0 else str(n) for n in range(300))), code=1)
    send("a.jsonl", numbered(*range(300)))
    assert landed_ids(gateway) == list(range(300))


def test_a_split_that_cannot_be_worked_out_stops_the_next_run(gateway, send):
    gateway.add_table("meal", on_invalid="split")
    send("a.jsonl", '{"id":1}\n[] {"id":2}\n', code=1)
    assert "did not say which" in send("a.jsonl", numbered(1, 2, 3), code=1).stderr
    assert landed_ids(gateway) == [1, 2]


def test_new_data_under_an_old_name_lands_and_old_data_put_back_does_not(gateway, send):
    for ids in [(1, 2), (3, 4), (1, 2), (1, 2, 3, 4, 5)]:
        send("export.jsonl", numbered(*ids))
    assert landed_ids(gateway) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(("flag", "ids"), [("--resume", [1, 2, 3]), ("--again", [1, 2, 2, 3])])
def test_it_stops_when_records_that_landed_have_changed(gateway, send, flag, ids):
    send("a.jsonl", numbered(1, 2))
    assert "cannot tell what has landed: 1 of the 2" in send("a.jsonl", numbered(2, 3), code=1).stderr
    assert landed_ids(gateway) == [1, 2]
    send("a.jsonl", None, flag)
    assert landed_ids(gateway) == ids


def test_it_stops_when_an_unfinished_file_is_rewritten_whole(gateway, send):
    send("a.jsonl", numbered(1, "x"), "--batch", 1, code=1)
    assert "cannot tell" in send("a.jsonl", '{"id":1,"kcal":0}\n{"id":2,"kcal":0}', code=1).stderr
    assert landed_ids(gateway) == [1]


def test_it_stops_at_a_new_name_or_address_for_what_was_sent(gateway, send, tmp_path):
    send("a.jsonl", numbered(1, "x"), "--batch", 1, code=1)
    assert "a.jsonl. Add --resume" in send("mended.jsonl", numbered(1, 2), code=1).stderr
    send("mended.jsonl", None, "--resume")
    (tmp_path / "mended.jsonl").rename(tmp_path / "moved.jsonl")
    assert "cannot tell" in send("moved.jsonl", None, code=1).stderr
    send("moved.jsonl", None, "--resume")
    alias = f"http://localhost:{gateway.port}"
    assert gateway.url in send("moved.jsonl", numbered(1, 2, 3), "--url", alias, code=1).stderr
    assert landed_ids(gateway) == [1, 2]


def test_random_edits_between_runs_land_each_record_once(gateway, send):
    dice = random.Random(7)
    ids = []
    for round_number in range(8):
        gateway.add_table("meal", on_invalid=dice.choice(["reject", "split"]))
        ids = [int(n) if dice.random() < 0.5 else n for n in ids]
        ids += [dice.choice([int, int, str])(dice.randrange(6 + round_number)) for _ in range(5)]
        dice.shuffle(ids)
        send("a.jsonl", numbered(*ids), "--batch", dice.randint(1, 6), code=None)
    send("a.jsonl", numbered(*map(int, ids)))
    assert landed_ids(gateway) == sorted(map(int, ids))


def test_without_its_ledger_an_unchanged_file_still_lands_once(gateway, send, tmp_path):
    send("a.jsonl", numbered(1, 2))
    assert "2 had landed" in send("a.jsonl", None, XDG_STATE_HOME=str(tmp_path / "elsewhere")).stdout
    assert landed_ids(gateway) == [1, 2]


def test_a_ledger_that_cannot_be_used_is_named_and_nothing_goes(gateway, send, send_state, tmp_path):
    send("a.jsonl", numbered(1))
    assert send_state.stat().st_mode & 0o777 == 0o700
    with contextlib.closing(sqlite3.connect(send_state / "sent.db")) as ledger:
        ledger.execute("PRAGMA user_version = 99")
    assert "format version 99" in send("b.jsonl", numbered(2), code=2).stderr
    nowhere = str(tmp_path / "a.jsonl")
    assert "XDG_STATE_HOME" in send("b.jsonl", None, code=1, XDG_STATE_HOME=nowhere).stderr
    send("b.jsonl", None, "--again", XDG_STATE_HOME=nowhere)
    assert landed_ids(gateway) == [1, 2]


@contextlib.contextmanager
def losing_replies(gateway, loses):
    """A proxy that passes every request on, and drops the reply to post number n if loses(n)."""
    posts = []

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = gateway.request(self.command, self.path, body or None, dict(self.headers))
            if body:
                posts.append(self.headers["Content-Encoding"])
            if not body or not loses(len(posts)):
                self.send_response_only(reply.status)
                self.send_header("Content-Type", reply.headers["Content-Type"])
                self.end_headers()
                self.wfile.write(reply.body)

        do_GET = do_POST

    with http.server.HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}", posts
        finally:
            proxy.shutdown()


def test_a_lost_reply_is_retried_and_lands_once(gateway, send):
    with losing_replies(gateway, lambda n: n % 2) as (url, posts):
        done = send("a.jsonl", LINES * 2, "--batch", 25, "--url", url)
    assert posts == ["gzip"] * 4
    assert done.stdout == "a.jsonl: 50 accepted, 0 rejected\n"
    assert by_id(gateway.landed("meal")) == by_id(MEALS * 2)


def test_a_request_with_no_reply_is_settled_by_the_next_run_despite_edits(gateway, send):
    with losing_replies(gateway, lambda n: n == 2) as (url, _):
        send("a.jsonl", numbered(*range(6)), "--batch", 2, "--retries", 0, "--url", url, code=1)
        send("a.jsonl", numbered(*range(7, -1, -1)), "--batch", 3, "--url", url)
    assert landed_ids(gateway) == list(range(8))


def test_it_stops_when_the_gateway_may_not_know_a_request_with_no_reply(gateway, send, send_state):
    with losing_replies(gateway, lambda n: n == 1) as (url, _):
        send("a.jsonl", numbered(1), "--retries", 0, "--url", url, code=1)
        assert "no reply" in send("a.jsonl", None, "--url", url, "--key", gateway.admin.key, code=1).stderr
        with contextlib.closing(sqlite3.connect(send_state / "sent.db")) as ledger, ledger:
            ledger.execute("UPDATE parts SET sent_ms = sent_ms - 24 * 3600 * 1000")
        assert "no reply" in send("a.jsonl", None, "--url", url, code=1).stderr
        send("a.jsonl", None, "--url", url, "--resume")
    assert landed_ids(gateway) == [1]


def test_two_runs_cannot_send_one_file_at_once(gateway, send):
    second = []

    def run_another(_):
        second.append(send("a.jsonl", None, "--batch", 1, code=1).stderr)

    with losing_replies(gateway, run_another) as (url, _):
        send("a.jsonl", numbered(1, 2), "--url", url)
    assert "another run is sending" in second[0]
    assert landed_ids(gateway) == [1, 2]


def test_the_key_may_come_from_a_file_and_the_records_from_a_pipe(gateway, tmp_path):
    (tmp_path / "key.txt").write_bytes(f"\ufeff{gateway.acme.key}\r\n".encode())
    landfall(
        "send", "--url", f"{gateway.url}/", "--key-file", "key.txt", "meal", "-", cwd=tmp_path, stdin=LINES
    )
    assert gateway.landed("meal") == MEALS


def test_a_token_goes_as_a_bearer(gateway, send):
    secret = "a shared secret of at least thirty-two bytes"
    gateway.write(
        "policies/acme.json", {"jwt": [rule(secret=secret, algorithms=["HS256"])], "grants": WRITE_MEAL}
    )
    signed = token(secret, "HS256")
    assert "401" in send("a.jsonl", LINES, "--key", signed, code=2).stderr
    send("a.jsonl", None, "--key", signed, "--bearer")
    assert gateway.landed("meal") == MEALS


def test_a_private_authority_is_trusted_only_when_named(new_gateway, tmp_path):
    certificate = make_certificate(tmp_path)
    gateway = new_gateway(tls={"certificate": str(certificate), "key": str(certificate.with_suffix(".key"))})
    gateway.add_table("meal")
    acme = gateway.add_client("acme", grants=WRITE_MEAL)
    command = ["send", "--url", gateway.start().url, f"--key={acme.key}", "--retries", 0, "meal", "-"]
    assert "certificate" in landfall(*command, stdin=LINES, code=1).stderr
    landfall(*command, "--ca-file", certificate, stdin=LINES)
    assert gateway.landed("meal") == MEALS


def test_an_older_schema_version_may_be_chosen(gateway, send):
    gateway.add_table("meal@1", {"type": "array"})
    send("a.json", "[1, 2]", "--schema-version", 1)
    assert gateway.landed("meal") == [[1, 2]]


def test_a_terminal_is_shown_the_progress(gateway, tmp_path):
    (tmp_path / "a.jsonl").write_text(LINES)
    screen, terminal = pty.openpty()
    command = [BINARY, "send", "--url", gateway.url, f"--key={gateway.acme.key}", "meal", "a.jsonl"]
    subprocess.run(command, cwd=tmp_path, env=environment({"TERM": "xterm"}), stderr=terminal, check=True)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:
        assert b"100%" in shown.read(4096)


def test_a_wrong_call_is_explained_and_sends_nothing(gateway, send):
    assert "401" in send("a.jsonl", LINES, "--key", "wrong", code=2).stderr
    assert "http://" in send("a.jsonl", None, "--url", "ingest.example", code=2).stderr
    assert "klingon" in send("a.jsonl", None, "--charset", "klingon", code=2).stderr
    nobody = f"http://127.0.0.1:{free_port()}"
    assert "127.0.0.1" in send("a.jsonl", None, "--url", nobody, "--retries", 0, code=1).stderr
    assert gateway.landed("meal") == []


def simulate(client, *arguments, code=0):
    done = landfall(
        "send",
        "--simulate",
        "--json",
        "--url",
        client.gateway.url,
        "--key",
        client.key,
        *arguments,
        code=code,
    )
    return {(row["table"], row["scenario"]): row for row in map(json.loads, done.stdout.splitlines())}


def test_a_simulation_checks_each_status_and_fills_every_zone(gateway):
    gateway.add_table("bare", {"type": "object"})
    rows = simulate(gateway.admin, "--count", 2)
    statuses = {scenario: row["status"] for (table, scenario), row in rows.items() if table == "meal"}
    assert statuses == {
        "valid": 200,
        "malformed": 400,
        "missing-field": 422,
        "wrong-type": 422,
        "too-large": 413,
        "wrong-key": 401,
    }
    assert rows["bare", "valid"]["result"] == "skipped"
    assert gateway.landed("meal") == MEAL_SCHEMA["examples"] * 2
    assert len(gateway.rejects("bad_files", "meal")) == 2
    keywords = sorted(reason["errors"][0]["keyword"] for _, reason in gateway.rejects("bad_records", "meal"))
    assert keywords == ["required", "required", "type", "type"]


def test_a_simulation_fails_when_a_status_is_not_the_expected_one(gateway):
    gateway.add_table("meal", MEAL_SCHEMA | {"examples": [{"id": "one"}]})
    [row] = simulate(gateway.acme, "meal", "--scenario", "valid", code=1).values()
    assert (row["result"], row["status"]) == ("failed", 422)
    assert simulate(gateway.acme, "--scenario", "odd", code=2) == {}
