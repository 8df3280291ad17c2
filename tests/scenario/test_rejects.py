"""Looking through the quarantine, repairing what is in it, and keeping it within bounds."""

import json
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor

from support.gateway import MEAL_SCHEMA, wait_for

FEAST = {"id": 1, "kcal": 9000}
WIDE_SCHEMA = MEAL_SCHEMA | {"properties": MEAL_SCHEMA["properties"] | {"kcal": {"type": "number"}}}


def command(gateway, *arguments, code=0):
    return json.loads(gateway.run("rejects", *arguments, "--json", code=code).stdout)


def refuse(client, body=FEAST):
    reply = client.post("meal", body)
    assert reply.status in (400, 422) and reply.json["kept"]
    return reply.json["id"]


def test_the_commonest_cause_comes_first_wherever_in_a_list_it_is(gateway):
    gateway.add_table("meal", {"properties": {"doses": {"items": {"maximum": 100}}}})
    too_high = [refuse(gateway.acme, {"doses": [1] * place + [101]}) for place in range(3)]
    refuse(gateway.acme, '{"id": NaN}')
    refuse(gateway.acme, '\n\n {"x": NaN}')

    causes = command(gateway, "list", "meal")["causes"]
    assert [(cause["count"], cause["pointer"], cause["keyword"]) for cause in causes] == [
        (3, "/doses/*", "maximum"),
        (2, "", "syntax"),
    ]
    assert sorted(causes[0]["ids"]) == sorted(too_high)
    assert "must be at most 100" in gateway.run("rejects", "list").stdout


def test_a_provider_pages_through_its_own_rejects_only(gateway):
    other = gateway.add_client("other", grants={"meal": ["write"]})
    mine = [refuse(gateway.acme) for _ in range(5)]
    theirs = refuse(other)

    seen, cursor = [], ""
    while cursor is not None:
        page = gateway.acme.get(f"/api/meal/rejects?limit=2&client=other&cursor={cursor}").json
        assert page["causes"][0]["count"] == 5
        seen += [reject["id"] for reject in page["rejects"]]
        cursor = page["next"]
    assert seen == sorted(mine, reverse=True)
    assert gateway.acme.get(f"/api/meal/rejects/{theirs}").status == 404
    assert json.loads(other.get(f"/api/meal/rejects/{theirs}").json["body"]) == FEAST
    assert [each["id"] for each in gateway.admin.get("/api/meal/rejects?client=other").json["rejects"]] == [
        theirs
    ]


def test_rejects_are_selected_by_time(gateway):
    refuse(gateway.acme)
    assert len(command(gateway, "list", "meal", "--since", "1h")["rejects"]) == 1
    assert command(gateway, "list", "meal", "--until", "1h")["rejects"] == []
    assert command(gateway, "purge", "meal", "--client", "acme", "--until", "1970-01-01")["purged"] == 0
    assert (
        gateway.admin.request("DELETE", "/api/meal/rejects?client=acme&until=1970-01-01").json["purged"] == 0
    )
    assert gateway.acme.get("/api/meal/rejects?since=2999-01-01").json["rejects"] == []
    assert gateway.acme.get("/api/meal/rejects?since=yesterday").status == 400


def test_show_gives_the_bytes_back_and_keeps_a_terminal_safe(gateway):
    body = b'{"item": "\x1b[2J cr\xeape"}'
    reject = refuse(gateway.acme, body)
    assert "\x1b" not in gateway.run("rejects", "show", "meal", reject).stdout
    assert gateway.run("rejects", "show", "meal", reject, "--body").stdout == body.decode(errors="replace")
    assert "no reject" in gateway.run("rejects", "show", "meal", uuid.uuid4(), code=1).stderr


def test_a_replay_needs_a_selection_and_a_dry_run_changes_nothing(gateway):
    refuse(gateway.acme)
    gateway.add_table("meal", WIDE_SCHEMA)
    assert "--all" in gateway.run("rejects", "replay", "meal", code=2).stderr
    assert gateway.admin.post("meal/rejects/replay", {"ids": []}).status == 400
    assert gateway.admin.post("meal/rejects/replay?dry_run=true", {"all": True}).json["landed"] == 1
    assert command(gateway, "replay", "meal", "--all", "--dry-run")["records"] == 1
    assert gateway.landed("meal") == []
    assert len(gateway.files("bad_records", "meal")) == 2


def test_a_replay_lands_as_the_original_client_and_only_once(new_gateway):
    gateway = new_gateway(sinks={"landing": {"type": "local", "layout": "{zone}/{table}/source={client}"}})
    gateway.add_table("meal")
    acme = gateway.add_client("acme", grants={"meal": ["write"]})
    gateway.start()
    refuse(acme)
    assert command(gateway, "replay", "meal", "--all", code=1)["still_invalid"] == 1

    gateway.add_table("meal", WIDE_SCHEMA)
    assert command(gateway, "replay", "meal", "--client", "acme")["landed"] == 1
    assert command(gateway, "replay", "meal", "--all")["already_replayed"] == 1
    assert gateway.landed("meal") == [FEAST]
    assert gateway.files("incoming", "meal")[0].parent.name == "source=acme"
    assert acme.get("/api/meal/rejects").json["rejects"][0]["replayed"]


def test_a_replay_that_died_after_landing_lands_nothing_more(gateway):
    refuse(gateway.acme)
    gateway.add_table("meal", WIDE_SCHEMA)
    gateway.stop()
    command(gateway, "replay", "meal", "--all")
    next((gateway.folder / "landing").rglob("*.replayed.json")).unlink()
    shutil.rmtree(gateway.folder / "state")

    assert command(gateway, "replay", "meal", "--all")["landed"] == 1
    assert gateway.landed("meal") == [FEAST]


def test_replicas_that_replay_at_once_land_nothing_twice(gateway, new_gateway):
    for number in range(40):
        refuse(gateway.acme, FEAST | {"id": number})
    replicas = [
        new_gateway(sinks={"landing": {"type": "local", "path": str(gateway.folder / "landing")}})
        for _ in range(3)
    ]
    for replica in replicas:
        replica.add_table("meal", WIDE_SCHEMA)
    with ThreadPoolExecutor() as pool:
        summaries = list(pool.map(lambda replica: command(replica, "replay", "meal", "--all"), replicas))
    assert sum(summary["landed"] for summary in summaries) == 40
    assert sorted(record["id"] for record in gateway.landed("meal")) == list(range(40))


def test_a_corrected_file_stands_in_for_an_unreadable_body(gateway):
    reject = refuse(gateway.acme, '{"id": 1,}')
    (gateway.folder / "fixed.json").write_text('{"id": 1}')
    assert command(gateway, "replay", "meal", reject, "--file", "fixed.json")["landed"] == 1
    assert command(gateway, "replay", "meal", reject, "--file", "fixed.json")["already_replayed"] == 1
    assert gateway.landed("meal") == [{"id": 1}]


def test_a_replay_under_split_keeps_what_is_still_wrong(gateway):
    gateway.add_table("meal", on_invalid="split")
    assert gateway.acme.post("meal", [{"id": 0}, FEAST, {"id": "x"}]).status == 207
    gateway.add_table("meal", WIDE_SCHEMA)
    assert gateway.admin.post("meal/rejects/replay", {"all": True}).json["records"] == 1
    assert gateway.landed("meal") == [{"id": 0}, FEAST]
    waiting = [each for each in gateway.acme.get("/api/meal/rejects").json["rejects"] if not each["replayed"]]
    assert [gateway.acme.get(f"/api/meal/rejects/{each['id']}").json["body"] for each in waiting] == [
        '{"id":"x"}\n'
    ]


def test_a_mistyped_id_stops_a_purge_before_it_begins(gateway):
    first, second = refuse(gateway.acme), refuse(gateway.acme)
    gateway.run("rejects", "purge", "meal", first, uuid.uuid4(), code=1)
    gateway.run("rejects", "purge", "meal", code=2)
    assert gateway.admin.request("DELETE", "/api/meal/rejects").status == 400
    assert command(gateway, "purge", "meal", "--all", "--dry-run")["purged"] == 2
    assert len(gateway.rejects("bad_records", "meal")) == 2

    assert command(gateway, "purge", "meal", first)["purged"] == 1
    assert [reason["id"] for _, reason in gateway.rejects("bad_records", "meal")] == [second]
    assert gateway.admin.request("DELETE", "/api/meal/rejects?all=true").json["purged"] == 1
    assert gateway.files("bad_records", "meal") == []


def test_the_list_follows_files_that_someone_else_removes(gateway):
    gone, kept = refuse(gateway.acme), refuse(gateway.acme)
    for path in gateway.files("bad_records", "meal"):
        if path.name.startswith(gone):
            path.unlink()
    assert [reject["id"] for reject in command(gateway, "list", "meal")["rejects"]] == [kept]


def test_rejects_go_when_their_retention_ends(gateway):
    gateway.add_table("snack")
    assert gateway.admin.post("snack", FEAST).status == 422
    refuse(gateway.acme)
    gateway.add_table("meal", reject_retention="1s")
    wait_for(lambda: gateway.events("rejects_expired"), "the reject to expire")
    assert gateway.files("bad_records", "meal") == []
    assert len(gateway.rejects("bad_records", "snack")) == 1


def test_one_client_cannot_fill_the_quarantine(gateway):
    gateway.stop()
    gateway.configure(limits={"quarantine_bytes": 12000})
    large = FEAST | {"item": "x" * 5000}
    gateway.start()
    refuse(gateway.acme, large)
    gateway.stop()
    gateway.start()
    refuse(gateway.acme, large)

    reply = gateway.acme.post("meal", large)
    assert (reply.status, reply.json["kept"]) == (422, False)
    assert "not kept" in reply.json["detail"]
    assert len(gateway.rejects("bad_records", "meal")) == 2
    refuse(gateway.admin, large)

    command(gateway, "purge", "meal", "--client", "acme")
    wait_for(lambda: gateway.acme.post("meal", large).json["kept"], "the purge to make room")


def test_a_misspelt_query_stops_a_purge_or_a_replay(gateway):
    reject = refuse(gateway.acme)
    gateway.add_table("meal", WIDE_SCHEMA)
    for query in ("all=true&dry-run=true", "client=acme&untill=2020-01-01", f"id={reject}&id={reject}"):
        assert gateway.admin.request("DELETE", f"/api/meal/rejects?{query}").status == 400
    assert gateway.admin.post("meal/rejects/replay?dryrun=true", {"all": True}).status == 400
    assert (len(gateway.rejects("bad_records", "meal")), gateway.landed("meal")) == (1, [])
    assert gateway.request("DELETE", f"/api/meal/rejects?all&code={gateway.admin.key}").json["purged"] == 1


def test_a_replay_that_lands_only_some_records_exits_1(gateway):
    refuse(gateway.acme, [{"id": 0}, FEAST])
    gateway.add_table("meal", on_invalid="split")
    summary = command(gateway, "replay", "meal", "--all", code=1)
    assert (summary["records"], summary["rejected"]) == (1, 1)


def test_a_replay_needs_no_more_memory_than_a_post(gateway):
    refuse(gateway.acme, [FEAST | {"item": "x" * 10_000}] * 800)
    gateway.stop()
    gateway.add_table("meal", WIDE_SCHEMA)
    gateway.configure(limits={"memory_bytes": "23MB"})
    assert command(gateway, "replay", "meal", "--all")["records"] == 800
