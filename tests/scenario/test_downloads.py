"""Listing and fetching landed files."""

import socket
from urllib.parse import quote

import pytest

from support.gateway import wait_for
from support.usage import list_files, scrape, stats, stored_events


@pytest.fixture
def analyst(gateway):
    return gateway.add_client("analyst", grants={"meal": ["download"]})


def test_every_file_is_listed_once_and_downloads_as_it_landed(new_gateway):
    layout = "{zone}/{table}/source={client}/date={date}"
    gateway = new_gateway(sinks={"landing": {"type": "local", "path": "landing", "layout": layout}})
    gateway.add_table("meal")
    gateway.add_table("meal2")
    admin = gateway.add_client("admin", admin=True)
    assert gateway.start() and admin.get("/api/meal/files").json == {"files": [], "next": None}
    admin.post("meal2", {"id": 0})
    for number in range(5):
        admin.post("meal", [{"id": number}, {"id": -number}])

    folder = gateway.folder / "landing/incoming/meal"
    on_disk = {str(path.relative_to(folder)): path.read_bytes() for path in gateway.files("incoming", "meal")}
    listed = list_files(admin, "meal", limit=2)
    assert [(file["name"], file["bytes"]) for file in listed] == [
        (name, len(data)) for name, data in on_disk.items()
    ]
    for name, data in on_disk.items():
        assert admin.get(f"/api/meal/files/{name}").body == data
    reply = admin.get(f"/api/meal/files/{quote(name, safe='')}")
    assert (reply.body, reply.headers["Content-Type"]) == (data, "application/x-ndjson")
    gateway.stop()

    downloads = [each for each in stored_events(gateway.folder / "landing") if each["action"] == "download"]
    assert [(each["outcome"], each["records"]) for each in downloads] == [("ok", 2)] * 6
    assert sum(each["bytes"] for each in downloads) == sum(map(len, on_disk.values())) + len(data)
    assert stats(gateway, "--table", "meal")[0]["downloads"] == 6


def test_only_the_download_grant_opens_the_files(gateway, analyst):
    name = gateway.acme.post("meal", {"id": 1}).json["id"] + ".json"
    reader = gateway.add_client("reader", grants={"meal": ["write", "read"], "walk": ["download"]})
    for path in ("/api/meal/files", f"/api/meal/files/{name}"):
        assert [gateway.request("GET", path).status, reader.get(path).status] == [401, 403]
        assert analyst.get(path).status == 200


def test_no_name_reaches_outside_the_tables_incoming(gateway, analyst):
    name = gateway.acme.post("meal", {"id": 1}).json["id"] + ".json"
    gateway.write("landing/incoming/walk/private.json", "private")
    gateway.write("landing/incoming/meal/.hidden", "private")
    gateway.write("landing/incoming/meal/folder/file.json", "{}")
    names = ["../walk/private.json", "..%2Fwalk%2Fprivate.json", "%2e%2e/walk/private.json", "..", "folder"]
    names += ["%252e%252e/walk/private.json", "..%5Cwalk%5Cprivate.json", "folder/../../walk/private.json"]
    names += [quote(str(gateway.folder / "landfall.json"), safe=""), "../../../landfall.json", ".hidden"]
    names += [f"{name}%00", f"{name}/x", "missing.json", "x" * 300, "%FF"]
    for wrong in names:
        reply = analyst.get(f"/api/meal/files/{wrong}")
        assert reply.status in (400, 404), wrong
        assert b"private" not in reply.body and b"incoming" not in reply.body
    assert [file["name"] for file in list_files(analyst, "meal")] == [name, "folder/file.json"]
    for query in ("cursor=!", "cursor=AA", "limit=0", "limit=1001"):
        assert analyst.get(f"/api/meal/files?{query}").status == 400
    for cursor in ("Li4vd2Fsaw", "aW5jb21pbmcvd2Fsay8"):  # "../walk" and "incoming/walk/"
        assert b"private" not in analyst.get(f"/api/meal/files?cursor={cursor}").body


def test_a_file_larger_than_memory_streams_and_only_a_whole_download_counts(new_gateway):
    gateway = new_gateway(limits={"memory_bytes": 8 << 20, "body_bytes": 1 << 20})
    gateway.add_table("meal")
    admin = gateway.add_client("admin", admin=True)
    data = b"".join(b'{"id":%d,"item":"%s"}\n' % (number, b"x" * 1000) for number in range(40000))
    gateway.write("landing/incoming/meal/big.json", data)
    assert gateway.start() and admin.get("/api/meal/files/big.json").body == data
    admin.request("HEAD", "/api/meal/files/big.json")

    with socket.create_connection(("127.0.0.1", gateway.port)) as hasty:
        hasty.sendall(
            f"GET /api/meal/files/big.json HTTP/1.1\r\nHost: x\r\nX-API-Key: {admin.key}\r\n\r\n".encode()
        )
        assert len(hasty.makefile("rb").read(2000)) == 2000
    read = 'landfall_download_bytes_total{table="meal",client="admin"}'
    wait_for(lambda: scrape(admin).get(read, 0) > len(data), "the broken download to end")
    gateway.stop()
    assert [each["outcome"] for each in stored_events(gateway.folder / "landing")] == ["ok", "failed"]
    assert stats(gateway)[0]["downloads"] == 1
