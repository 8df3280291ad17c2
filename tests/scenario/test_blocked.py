"""Records of blocked and erased subjects, as they arrive."""

import base64
import gzip
import json

import pytest

from support.disk import Outage, landed_ids, meal_gateway
from support.events import event
from support.gateway import MEAL_SCHEMA, wait_for
from support.pulls import SQLite, add_job, ids, pull

ANN = "ann-7731"
SCHEMA = MEAL_SCHEMA | {"properties": MEAL_SCHEMA["properties"] | {"user": {}}}
DEEP = json.loads("[" * 200 + "]" * 200)
LINES = {"Content-Type": "application/x-ndjson"}


def people_gateway(new_gateway, **settings):
    gateway = meal_gateway(new_gateway)
    gateway.add_table("meal", SCHEMA, subject="/user", **settings)
    return gateway.start()


def block(gateway, *arguments):
    gateway.run("erase", *arguments, "--block", "--yes")


def files_naming(gateway, text=ANN):
    return [
        path for path in gateway.folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()
    ]


def counts(reply):
    return reply.status, reply.json["accepted"], reply.json["rejected"], reply.json.get("blocked")


def test_a_blocked_subject_is_dropped_however_it_is_spelled_until_it_is_unblocked(new_gateway):
    gateway = people_gateway(new_gateway)
    block(gateway, ANN, "42")
    body = '[{"id":1,"user":"\\u0061nn-7731"},{"id":2,"user":"ann-77310"},{"id":3,"user":4.2e1},{"id":4}]'
    assert counts(gateway.acme.post("meal", body)) == (200, 2, 0, 2)
    assert counts(gateway.acme.post("meal", {"id": 5, "user": ANN})) == (200, 0, 0, 1)
    assert 'landfall_records_blocked_total{table="meal"} 3' in gateway.admin.get("/metrics").body.decode()
    gateway.stop()
    assert counts(gateway.start() and gateway.acme.post("meal", {"id": 6, "user": ANN})) == (200, 0, 0, 1)
    assert landed_ids(gateway) == [2, 4] and not files_naming(gateway, ANN + '"')

    gateway.run("erase", "--unblock", ANN)
    assert counts(gateway.acme.post("meal", [{"id": 7, "user": ANN}, {"id": 8, "user": 42}])) == (
        200,
        1,
        0,
        1,
    )
    assert landed_ids(gateway) == [2, 4, 7]


def test_a_block_in_one_table_leaves_the_others(new_gateway):
    gateway = people_gateway(new_gateway)
    gateway.add_table("snack", SCHEMA, subject="/user")
    block(gateway, ANN, "--table", "snack")
    assert counts(gateway.acme.post("meal", {"id": 1, "user": ANN})) == (200, 1, 0, None)
    assert counts(gateway.acme.post("snack", {"id": 1, "user": ANN})) == (200, 0, 0, 1)


def test_a_refused_body_is_kept_without_them_and_can_be_replayed(new_gateway):
    gateway = people_gateway(new_gateway)
    block(gateway, ANN)
    assert counts(gateway.acme.post("meal", [{"id": "bad", "user": ANN}, {"id": 1}])) == (200, 1, 0, 1)
    reply = gateway.acme.post("meal", [{"id": 2, "user": ANN}, {"id": 3}, {"id": "four"}])
    assert counts(reply) == (422, 0, 2, 1) and reply.json["kept"] and reply.json["errors"][0]["record"] == 2
    assert [body for body, _ in gateway.rejects("bad_records", "meal")] == [b'{"id":3}\n{"id":"four"}\n']
    gateway.write("schemas/meal.json", {"type": "object"})
    gateway.run("rejects", "replay", "meal", "--all")
    assert landed_ids(gateway) == [1, 3, "four"] and not files_naming(gateway)


def test_a_record_refused_for_a_misplaced_subject_is_not_kept(new_gateway):
    gateway = people_gateway(new_gateway)
    gateway.add_table("meal", SCHEMA | {"required": ["id", "user"]})
    block(gateway, ANN, "42")
    theirs = [{"id": 1, "User": 42}, {"id": 2, "by": {"name": ANN}}, {"id": "x", "user": f" {ANN}"}]
    assert counts(gateway.acme.post("meal", [*theirs, {"id": 3, "user": "bob"}])) == (200, 1, 0, 3)
    reply = gateway.acme.post("meal", [*theirs, {"id": 42}])
    assert counts(reply) == (422, 0, 1, 3) and [error["record"] for error in reply.json["errors"]] == [3]
    assert [body for body, _ in gateway.rejects("bad_records", "meal")] == [b'{"id":42}\n']
    assert landed_ids(gateway) == [3] and not files_naming(gateway)


def test_a_retry_drops_a_misplaced_subject_again_though_the_schema_now_takes_it(new_gateway):
    gateway = people_gateway(new_gateway)
    gateway.add_table("meal", SCHEMA | {"required": ["id", "user"]})
    block(gateway, ANN)
    request = [{"id": 1, "User": ANN}, {"id": 2, "user": "bob"}], {"Idempotency-Key": "k"}
    outage = Outage(gateway.folder / "landing/incoming")
    assert gateway.acme.post("meal", *request).status == 503
    outage.end()
    gateway.add_table("meal", SCHEMA)
    assert counts(gateway.acme.post("meal", *request)) == (200, 1, 0, 1)
    assert landed_ids(gateway) == [2] and not files_naming(gateway)
    assert counts(gateway.acme.post("meal", {"id": 3, "cook": ANN})) == (200, 1, 0, None)


@pytest.mark.parametrize("sender", ["eventgrid", "cloudevents"])
def test_their_events_are_dropped_from_a_batch_and_stay_out_when_it_comes_again(new_gateway, sender):
    gateway = meal_gateway(new_gateway)
    gateway.add_table("meal", SCHEMA, subject="/user")
    cloud = gateway.add_client("cloud", sender=sender, grants={"meal": ["write"]})
    gateway.start()
    payloads = [{"id": n, "user": user} for n in (1, "bad") for user in (ANN, "bob")]
    payloads += [[{"id": 2, "user": ANN}, {"id": 3, "user": "bob"}], {"id": 4, "user": ANN, "item": DEEP}]

    def batch(first):
        return [event(first + n, data=data) for n, data in enumerate(payloads)]

    assert counts(cloud.post("meal", batch(0))) == (200, 4, 2, None)
    block(gateway, ANN)
    assert counts(cloud.post("meal", batch(10))) == (200, 2, 1, 4)
    assert cloud.post("meal", batch(10) + batch(0)).status == 200 and not files_naming(gateway)
    gateway.run("erase", "--unblock", ANN)
    assert cloud.post("meal", batch(0)[:5] + batch(10)[:5]).status == 200 and not files_naming(gateway)
    assert sorted(landed_ids(gateway)) == [1, 1, 3, 3] and len(gateway.rejects("bad_records", "meal")) == 2


def test_their_broken_row_of_csv_is_not_kept(new_gateway):
    gateway = people_gateway(new_gateway, on_invalid="split")
    body = f"id,user,kcal\n1,bob,5\n2,{ANN}\n3,bob\n", {"Content-Type": "text/csv"}
    assert counts(gateway.acme.post("meal", *body)) == (207, 1, 2, None)
    block(gateway, ANN)
    assert counts(gateway.acme.post("meal", *body)) == (207, 1, 1, 1)
    kept = [body for body, _ in gateway.rejects("bad_records", "meal")]
    assert [body[:11] for body in kept] == [b'["3","bob"]'] * 2 and not files_naming(gateway)


def test_a_subject_in_a_header_blocks_what_cannot_be_read(new_gateway):
    gateway = people_gateway(
        new_gateway, on_invalid="split", transform={"add": {"user": {"header": "X-User"}}}
    )
    block(gateway, ANN)
    headers = {"X-User": ANN, "Idempotency-Key": "k"}
    assert counts(gateway.acme.post("meal", '{"id":1}\n{"id"', LINES | headers)) == (200, 0, 0, 2)
    assert gateway.acme.post("meal", '{"id"', {"X-User": ANN}).json["blocked"] == 1
    assert not files_naming(gateway)


def test_a_push_whose_payload_is_cut_off_is_not_kept(new_gateway):
    gateway = meal_gateway(new_gateway)
    gateway.add_table("meal", SCHEMA, subject="/user")
    cloud = gateway.add_client("cloud", sender="pubsub", grants={"meal": ["write"]})
    block(gateway.start(), ANN)
    for user, kept in ((ANN, 0), ("bob", 1)):
        data = base64.b64encode(f'{{"user":"{user}","id'.encode()).decode()
        push = {"message": {"data": data, "messageId": str(kept)}, "subscription": "s"}
        assert cloud.post("meal", push).status == 200
        assert len(gateway.admin.get("/api/meal/rejects").json["rejects"]) == kept


@pytest.mark.parametrize(
    "kind, payload",
    [
        ("text/csv", "id,user,kcal\n1,{}\n"),
        ("text/xml", "<meal><user>{}</user>"),
        ("application/json", '[\n {{"user": "{}", "id'),
    ],
)
@pytest.mark.parametrize("is_packed", [False, True], ids=["plain", "gzip"])
def test_an_events_unreadable_payload_is_erased_and_then_not_kept(new_gateway, kind, payload, is_packed):
    gateway = people_gateway(new_gateway)
    cloud = gateway.add_client("cloud", sender="cloudevents", grants={"meal": ["write"]})
    gateway.reload()

    def send(number, user):
        data = payload.format(user).encode()
        data = base64.b64encode(gzip.compress(data) if is_packed else data).decode()
        reply = cloud.post("meal", event(number, data=None, data_base64=data, datacontenttype=kind))
        return reply.status, reply.json.get("blocked"), len(gateway.rejects("bad_records", "meal"))

    assert send(1, ANN) == (200, None, 1)
    block(gateway, ANN)
    assert send(2, ANN) == (200, 1, 0)
    assert send(3, "bob") == (200, None, 1)


def test_a_split_drops_their_invalid_records_and_broken_lines(new_gateway):
    gateway = people_gateway(new_gateway, on_invalid="split")
    block(gateway, ANN, "42")
    lines = [
        '{"id":1}',
        f'{{"id":"x","user":"{ANN}"}}',
        f'{{"id":3,"user":"{ANN}"',
        '{"id":42,"user":"bob",',
        '{"id":5 "user": 42.0}',
    ]
    assert counts(gateway.acme.post("meal", "\n".join(lines), LINES)) == (207, 1, 1, 3)
    assert [body.decode() for body, _ in gateway.rejects("bad_records", "meal")] == [lines[3] + "\n"]


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (f'[{{"id":1,"user":"bob"}},{{"id:2,"user":"{ANN}"}}]', "application/json"),
        ('{"user":"\\u0061nn-7731",', "application/json"),
        (f"<meal><user> {ANN} </user>", "application/xml"),
        (f"id=1&user={ANN}", "application/json"),
    ],
)
def test_an_unreadable_body_that_names_them_is_not_kept(new_gateway, body, kind):
    gateway = people_gateway(new_gateway)
    block(gateway, ANN)
    reply = gateway.acme.post("meal", body, {"Content-Type": kind})
    assert (reply.status, reply.json["kept"], reply.json["blocked"]) == (400, False, 1)
    assert "blocked" in reply.json["detail"] and not gateway.files("bad_files", "meal")
    assert gateway.acme.post("meal", body.replace("7731", "7732"), {"Content-Type": kind}).json["kept"]


def test_a_retry_does_not_bring_back_an_erased_person_whose_new_records_land(new_gateway):
    sinks = {"landing": {"type": "local"}, "copy": {"type": "local", "path": "copy"}}
    gateway = meal_gateway(new_gateway, sinks=sinks)
    gateway.add_table("meal", SCHEMA, subject="/user", sinks=["landing", "copy"])
    gateway.start()
    (gateway.folder / "copy").mkdir(exist_ok=True)
    (gateway.folder / "copy/incoming").write_text("in the way")
    half_landed = [{"id": 1, "user": ANN}, {"id": 2, "user": "bob"}], {"Idempotency-Key": "a"}
    refused = [{"id": 3, "user": ANN}, {"id": "x"}], {"Idempotency-Key": "b"}
    assert gateway.acme.post("meal", *half_landed).status == 503
    assert gateway.acme.post("meal", *refused).status == 422
    (gateway.folder / "copy/incoming").unlink()
    gateway.run("erase", ANN, "--yes")

    for _ in range(2):
        assert counts(gateway.acme.post("meal", *half_landed)) == (200, 1, 0, 1)
    assert counts(gateway.acme.post("meal", *refused)) == (422, 0, 1, 1)
    assert not files_naming(gateway)
    assert counts(gateway.acme.post("meal", {"id": 4, "user": ANN})) == (200, 1, 0, None)


def test_a_corrected_replay_drops_them(new_gateway, tmp_path):
    gateway = people_gateway(new_gateway)
    reject = gateway.acme.post("meal", "{").json["id"]
    block(gateway, ANN)
    (tmp_path / "fixed.json").write_text(json.dumps([{"id": 1, "user": ANN}, {"id": 2}]))
    summary = gateway.run("rejects", "replay", "meal", reject, "--file", tmp_path / "fixed.json", "--json")
    assert json.loads(summary.stdout)["blocked"] == 1 and landed_ids(gateway) == [2]


def test_a_pull_drops_them_and_replaces_a_part_of_which_nothing_is_left(new_gateway, tmp_path):
    db = SQLite(tmp_path / "shop.db").with_hourly_orders(days=2)
    shop = add_job(new_gateway(), db.source, time_format="epoch_seconds")
    shop.configure(tables={"orders": {"subject": "/note"}})
    pull(shop, 1)
    block(shop, ANN)
    db.run(f"UPDATE orders SET note = '{ANN}' WHERE id < 30")
    assert pull(shop, 2, "--again")["rows"] == 18
    assert ids(shop.landed("orders")) == list(range(30, 48))


def test_nothing_lands_while_it_cannot_be_told_who_is_blocked(new_gateway):
    gateway = people_gateway(new_gateway)
    block(gateway, ANN)
    gateway.stop()
    gateway.start()
    path = gateway.folder / "state/blocked.db"
    path.rename(aside := path.with_name("aside"))
    path.mkdir()
    assert gateway.acme.post("meal", {"id": 1, "user": ANN}).status == 503
    path.rmdir()
    aside.rename(path)
    wait_for(lambda: gateway.acme.post("meal", {"id": 1, "user": ANN}).json.get("blocked"))
    assert not gateway.landed("meal")
