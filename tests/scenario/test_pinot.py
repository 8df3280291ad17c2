"""The Pinot sink, against a stand-in for the controller."""

import json

import pytest

from support.gateway import wait_for
from support.pinot import pinot  # noqa: F401
from support.pulls import (
    JANUARY_1,
    SQLite,
    add_job,
    change_job,
    failed_pull,
    ids,
    pull,
    pull_in_background,
    status,
)


@pytest.fixture
def db(tmp_path):
    return SQLite(tmp_path / "shop.db").with_hourly_orders(days=2)


@pytest.fixture
def shop(new_gateway, db, pinot):
    """Each day makes three files and three segments, in a table that `pull infer` drafted."""
    sinks = {"landing": {"type": "local", "path": "landing"}, "olap": pinot.sink()}
    gateway = new_gateway(sinks=sinks, defaults={"sinks": list(sinks)}, quarantine="landing")
    add_job(gateway, db.source, time_format="epoch_seconds", part_bytes=1300)
    pinot.create(**json.loads(gateway.run("pull", "infer", "orders", "--pinot").stdout))
    return gateway


def lose_the_reply_to_upload(pinot, number, how):
    """The segment is built, but its sender never hears so."""
    uploads = []

    def respond(request):
        reply = pinot.serve(request)
        if request.method == "POST":
            uploads.append(request)
        return how() if request.method == "POST" and len(uploads) == number else reply

    pinot.respond = respond
    return uploads


def test_again_replaces_segments_and_deletes_those_left_over(shop, db, pinot):
    pull(shop, 2)
    assert ids(pinot.rows("orders")) == list(range(48)) and len(pinot.segments["orders_OFFLINE"]) == 6
    db.run("DELETE FROM orders WHERE id > 24")
    db.run("UPDATE orders SET note = ?", [("é" * 600,)])
    pull(shop, 2, "--from", "2026-01-02", "--again")
    assert ids(pinot.rows("orders")) == list(range(25))
    assert [row["note"] for row in pinot.rows("orders") if row["id"] == 24] == ["é" * 600]


def test_a_lost_reply_adds_no_row_twice(shop, pinot):
    uploads = lose_the_reply_to_upload(pinot, 2, lambda: (502, {}, b""))
    change_job(shop, retries=1)
    pull(shop, 1)
    assert len(uploads) == 4
    assert ids(pinot.rows("orders")) == ids(shop.landed("orders")) == list(range(24))


def test_a_killed_run_resumes_from_its_spool_and_no_two_runs_overlap(shop, db, pinot):
    uploads = lose_the_reply_to_upload(pinot, 2, pinot.hang)
    with pull_in_background(shop, 1):
        wait_for(lambda: len(uploads) == 2, "the second upload")
        assert "in use by another run" in failed_pull(shop, 1)
    db.path.unlink()
    assert pull(shop, 1)["rows"] == 24
    assert len(uploads) == 4
    assert ids(pinot.rows("orders")) == ids(shop.landed("orders")) == list(range(24))


def test_stopping_the_server_does_not_wait_for_an_upload(shop, pinot):
    uploads = lose_the_reply_to_upload(pinot, 2, pinot.hang)
    change_job(shop, schedule="* * * * * ?")
    shop.start()
    wait_for(lambda: len(uploads) == 2, "the second upload")
    shop.stop()
    assert status(shop).items() >= {"done": 0, "failed": 0}.items()
    assert pull(shop, 1)["rows"] == 24
    assert ids(pinot.rows("orders")) == ids(shop.landed("orders")) == list(range(24))


def test_a_buffer_holds_posts_through_an_outage_and_a_kill_and_adds_no_row_twice(shop, pinot):
    shop.configure(sinks=shop.settings["sinks"] | {"olap": pinot.sink(buffer=True)})
    acme = shop.add_client("acme", grants={"orders": ["write"]})
    pinot.respond = lambda request: (503, {}, b"")
    shop.start()
    for number in range(3):
        assert acme.post("orders", {"id": number, "at": JANUARY_1}).status == 202
    uploads = lose_the_reply_to_upload(pinot, 1, pinot.hang)
    wait_for(lambda: uploads, "an upload")
    shop.kill()
    shop.start()
    assert acme.post("orders", {"id": 3, "at": JANUARY_1}).status == 202
    wait_for(lambda: set(ids(pinot.rows("orders"))) == set(range(4)), "every row")
    shop.stop()
    assert ids(pinot.rows("orders")) == list(range(4))


def test_a_damaged_spool_is_fetched_afresh_and_replaces_what_it_had_sent(shop, db, pinot):
    lose_the_reply_to_upload(pinot, 3, lambda: (502, {}, b""))
    failed_pull(shop, 1)
    (spool,) = shop.folder.glob("state/spool/orders/*.json")
    spool.write_bytes(spool.read_bytes().replace(b'"id":23', b'"id":99'))
    db.run("DELETE FROM orders WHERE id < 12")
    change_job(shop, retries=1)
    pull(shop, 1)
    assert ids(pinot.rows("orders")) == ids(shop.landed("orders")) == list(range(12, 24))


def test_a_sink_that_is_down_does_not_make_a_run_spool_the_whole_source(shop, pinot):
    pinot.respond = lambda request: (503, {}, b"")
    change_job(shop, bucket="1h")
    assert "32 of 48 buckets failed" in failed_pull(shop, 2)
    pinot.respond = pinot.serve
    pull(shop, 2)
    assert ids(pinot.rows("orders")) == list(range(48))


def test_a_missing_table_or_wrong_credential_is_named(shop, pinot):
    for wrong, complaint in [
        ({"table": "raw_{table}"}, "no offline table raw_orders"),
        ({"authorization": "Basic bm8="}, "refused the authorization"),
    ]:
        shop.configure(sinks=shop.settings["sinks"] | {"olap": pinot.sink(**wrong)})
        assert complaint in failed_pull(shop, 1)
    assert status(shop)["done"] == 0


def test_a_value_that_pinot_cannot_take_names_its_column_and_is_not_retried(shop, db, pinot):
    db.run("UPDATE orders SET qty = 'confidential' WHERE id = 0")
    change_job(shop, retries=3)
    complaint = failed_pull(shop, 1)
    assert "column qty" in complaint and "confidential" not in complaint
    assert sum(request.method == "POST" for request in pinot.requests) == 1
    db.run("UPDATE orders SET qty = 1")
    pull(shop, 1)
    assert ids(pinot.rows("orders")) == ids(shop.landed("orders")) == list(range(24))


def test_a_post_becomes_a_segment_and_the_check_probes_the_controller(shop, pinot):
    admin = shop.add_client("admin", admin=True)
    shop.start()
    reply = admin.post("orders", [{"id": 1, "at": JANUARY_1}, {"id": 2, "at": JANUARY_1 + 1}])
    assert reply.status == 200 and list(pinot.segments["orders_OFFLINE"]) == [f"orders_{reply.json['id']}"]
    assert ids(pinot.rows("orders")) == [1, 2]
    pinot.respond = lambda request: (503, {}, b"")
    assert admin.post("orders", {"id": 3}).status == 503
    assert admin.get("/api/check").status == 503


@pytest.mark.parametrize(
    ("time_format", "expected"),
    [
        ("epoch_millis", ("LONG", "1:MILLISECONDS:EPOCH")),
        ("iso", ("TIMESTAMP", "1:MILLISECONDS:TIMESTAMP")),
        ("%Y%m%dT%H", ("STRING", "1:MILLISECONDS:SIMPLE_DATE_FORMAT:yyyyMMdd'T'HH")),
    ],
)
def test_the_drafted_time_column_follows_the_time_format(shop, time_format, expected):
    drafted = json.loads(shop.run("pull", "infer", "orders", "--pinot", "--time-format", time_format).stdout)
    (field,) = drafted["schema"]["dateTimeFieldSpecs"]
    assert (field["dataType"], field["format"]) == expected
    assert drafted["table"]["segmentsConfig"]["timeColumnName"] == "at"


def test_a_time_that_pinot_cannot_take_is_kept_and_holds_up_no_buffer(shop, pinot):
    shop.configure(sinks=shop.settings["sinks"] | {"olap": pinot.sink(buffer=True)})
    acme = shop.add_client("acme", grants={"orders": ["write"]})
    shop.start()
    for number, at in enumerate([0, JANUARY_1, JANUARY_1 * 1000]):
        assert acme.post("orders", {"id": number, "at": at}).status == 202
    shop.run("drain", "--timeout", "15s")
    assert ids(pinot.rows("orders")) == [1]
    details = [reason["detail"] for _, reason in shop.rejects("bad_records", "orders")]
    assert len(details) == 2 and all("from 1971 to 2070" in detail for detail in details)
