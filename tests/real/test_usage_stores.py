"""Downloads and usage events on every kind of store."""

import json

from support.stub import refusing_url
from support.usage import list_files, stats, stored_events

pytest_plugins = ["support.stores"]


def test_files_download_and_events_roll_up_on_every_store(new_gateway, store):
    gateway = new_gateway(sinks={"landing": store.settings})
    gateway.add_table("meal")
    admin = gateway.add_client("admin", admin=True)
    store.write("incoming/meal/big file.json", b'{"id":1234567}\n' * 200_000)
    store.write("incoming/meal2/private.json", b"private")
    gateway.start()
    for number in range(4):
        assert admin.post("meal", {"id": number}).status == 200

    keys = [f"incoming/meal/{file['name']}" for file in list_files(admin, "meal", limit=2)]
    assert keys == sorted(store.keys("incoming/meal")) and len(keys) == 5
    for key in keys:
        name = key.removeprefix("incoming/meal/").replace(" ", "%20")
        assert admin.get(f"/api/meal/files/{name}").body == store.read(key)
    for wrong in (
        "../meal2/private.json",
        "..%5Cmeal2%5Cprivate.json",
        "%252e%252e/meal2/private.json",
        "none",
    ):
        assert admin.get(f"/api/meal/files/{wrong}").status == 404
    gateway.stop()

    events = [json.loads(line) for key in store.keys("usage") for line in store.read(key).splitlines()]
    assert sorted(event["action"] for event in events) == ["download"] * 5 + ["upload"] * 4
    [month] = stats(gateway, "rebuild")
    assert (month["uploads"], month["downloads"]) == (4, 5)


def test_with_no_sink_that_keeps_files_the_events_go_under_state(new_gateway):
    with refusing_url() as url:
        sink = {"type": "kafka", "brokers": url.removeprefix("http://"), "timeout": "1s"}
        gateway = new_gateway(sinks={"events": sink | {"dead_letter_topic": "dead"}}, quarantine="events")
        gateway.add_table("meal", sinks=["events"])
        admin = gateway.add_client("admin", admin=True)
        gateway.start()
        assert admin.post("meal", {"id": 1}).status == 503
        assert "no sink that keeps files" in admin.get("/api/meal/files").json["detail"]
        gateway.stop()
    assert [event["outcome"] for event in stored_events(gateway.folder / "state")] == ["failed"]
    assert stats(gateway) == []
