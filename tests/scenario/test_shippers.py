"""A shipper is told 200 of what was refused and kept, and yet the reply says what happened."""

from support.gateway import landfall

POLICY = {"sender": "shipper", "grants": {"meal": ["write"]}}


def test_the_reply_lists_what_was_refused_and_others_see_no_change(gateway):
    shipper = gateway.add_client("logs", **POLICY)
    batch = [{"id": 1}, {"id": "two"}]
    assert gateway.acme.post("meal", batch).status == 422
    assert shipper.post("meal?dry_run", batch).json["rejected"] == 1 and not gateway.landed("meal")
    reply = shipper.post("meal", batch)
    assert (reply.status, reply.headers["Content-Type"]) == (200, "application/json")
    assert (reply.json["accepted"], reply.json["kept"], reply.json["errors"][0]["pointer"]) == (
        1,
        True,
        "/id",
    )
    assert (
        shipper.post("meal", b"\x92\xd7\x00").status == 200 and len(gateway.rejects("bad_files", "meal")) == 1
    )


def test_a_rate_is_429_and_a_full_quarantine_is_503(new_gateway):
    gateway = new_gateway(limits={"quarantine_bytes": 1})
    gateway.add_table("meal")
    shipper = gateway.add_client("logs", **POLICY, rate={"per_second": 0.001, "burst": 2})
    gateway.start()
    bodies = [{"id": "one"}], [{"id": 1}, {"id": "two"}], [{"id": 1}]
    assert [shipper.post("meal", body).status for body in bodies] == [503, 503, 429]
    assert not gateway.landed("meal")


def test_send_with_a_shippers_key_still_reports_bad_records(gateway, tmp_path):
    env = {"LANDFALL_URL": gateway.url, "LANDFALL_KEY": gateway.add_client("logs", **POLICY).key}
    (tmp_path / "meals.jsonl").write_text('{"id": 1}\n{"id": "two"}\n')
    done = landfall("send", "meal", "meals.jsonl", cwd=tmp_path, env=env, code=1)
    assert "meals.jsonl:2" in done.stdout + done.stderr and gateway.landed("meal") == [{"id": 1}]
