"""What lib/store/store.h promises, on each of the four stores."""

import io
import random
import re
import time
from urllib.error import HTTPError

import pytest
from databricks.sdk import errors

from support import databricks_files
from support.store_tool import StoreError, put_call
from support.stores import fetch
from support.stub import Relay

pytest_plugins = ["support.stores", "support.store_tool"]

AWKWARD_NAMES = [
    "a b.json",
    "a+b.json",
    "100%.json",
    "%41.json",
    "crème brûlée.json",
    "k=v&<x>?#'.json",
    "表/😀",
]


@pytest.fixture
def tool(store, open_store):
    return open_store(store.settings)


def test_a_file_is_never_overwritten_unless_that_is_asked(store, tool):
    assert tool.put("t/a", b"first") == "created"
    assert tool.put("t/a", b"second") == "existed"
    assert store.read("t/a") == b"first"
    assert tool.put("t/a", b"third", replace=True) == "created"
    assert store.read("t/a") == b"third"


def test_of_many_writers_of_one_name_exactly_one_wins(store, tool):
    results = tool.at_once([put_call("t/a", b"%d" % writer) for writer in range(8)])
    assert results.count("created") == 1
    assert store.read("t/a") == b"%d" % results.index("created")


def test_awkward_names_mean_the_same_to_the_vendors_client(store, tool):
    ours, theirs = ([f"{who} +%é/{name}" for name in AWKWARD_NAMES] for who in ("ours", "theirs"))
    for our_key, their_key in zip(ours, theirs, strict=True):
        tool.put(our_key, our_key.encode())
        store.write(their_key, their_key.encode())
        assert store.read(our_key) == our_key.encode()
        assert tool.get(their_key) == their_key.encode()
    assert store.keys("ours +%é") == sorted(ours)
    assert tool.keys("theirs +%é", most=2) == sorted(theirs)
    for key in ours:
        tool.call("remove", key=key)
    assert store.keys("ours +%é") == []


@pytest.mark.parametrize("size", [0, 3_000_001])
def test_content_from_a_file_arrives_whole(store, tool, tmp_path, size):
    content = random.Random(1).randbytes(size)
    (tmp_path / "upload").write_bytes(content)
    tool.call("put", key="t/a", path=str(tmp_path / "upload"))
    assert store.read("t/a") == content
    assert tool.get("t/a") == content


def test_a_part_of_a_file_can_be_read(tool):
    tool.put("t/a", b"0123456789")
    assert tool.get("t/a", offset=2, length=3) == b"234"
    assert tool.get("t/a", offset=7) == b"789"
    assert tool.get("t/a", offset=8, length=100) == b"89"
    assert tool.get("t/a", offset=11, length=5) == b""


def test_size_and_time_are_reported(tool):
    tool.put("t/a", b"12345")
    for entry in (tool.call("stat", key="t/a"), *tool.call("list", folder="t")["entries"]):
        assert (entry["key"], entry["size"]) == ("t/a", 5)
        assert entry["modified_ms"] / 1000 == pytest.approx(time.time(), abs=600)


def test_a_missing_file_is_not_found_and_can_be_deleted(tool):
    tool.put("t/a")
    for _ in range(2):
        tool.call("remove", key="t/a")
    for call in ("get", "stat"):
        with pytest.raises(StoreError, match="^not_found"):
            tool.call(call, key="t/a")


def test_an_empty_or_missing_folder_lists_nothing(tool):
    assert tool.keys("never") == []
    tool.put("table2/a")
    assert tool.keys("table") == []
    tool.call("remove", key="table2/a")
    assert tool.keys("table2") == []


def test_more_than_a_thousand_files_are_listed_once_each_in_order(tool):
    keys = [f"t/{number:04}.json" for number in range(1030)]
    for start in range(0, len(keys), 20):
        assert set(tool.at_once([put_call(key) for key in keys[start : start + 20]])) == {"created"}
    pages = list(tool.pages("t"))
    assert max(map(len, pages)) == 1000
    assert sum(pages, []) == keys


ORDER_TRAPS = ["t/A", "t/a b/x", "t/a-b/x", "t/a.json", "t/a/deep/er/x", "t/a/x", "t/a0", "t/b/x", "t/é"]


@pytest.mark.parametrize("most", [1, 4])
def test_a_listing_is_in_the_byte_order_of_whole_keys(store, tool, open_store, most):
    tool.at_once([put_call(key) for key in ORDER_TRAPS])
    pages = list(tool.pages("t", most))
    assert sum(pages, []) == ORDER_TRAPS
    assert max(map(len, pages)) <= most
    cursor = tool.call("list", folder="t", most=most)["cursor"]
    assert open_store(store.settings).keys("t", cursor=cursor) == ORDER_TRAPS[most:], "on another replica"


def test_a_key_cannot_leave_the_store(store, tool):
    for key in ("../a", "t/../../a", "t//a", "/a", "t/a\n"):
        with pytest.raises(StoreError, match="^invalid"):
            tool.put(key)
    assert store.every_key() == []


def test_a_link_opens_one_file_and_no_other(store, tool):
    tool.at_once([put_call("t/é +%=1", b"shared"), put_call("t/é +%=2", b"private")])
    expires_ms = int(time.time() + 600) * 1000
    if store.kind in ("local", "databricks"):
        with pytest.raises(StoreError, match="^unsupported"):
            tool.call("sign", key="t/é +%=1", expires_ms=expires_ms)
        return
    link = tool.call("sign", key="t/é +%=1", expires_ms=expires_ms)
    assert link["expires_ms"] == expires_ms
    assert fetch(link["url"]) == b"shared"
    with pytest.raises(HTTPError, match="403"):
        fetch(link["url"].replace("%3D1?", "%3D2?"))


def test_a_lost_reply_makes_no_duplicate_and_no_failure(cloud_store, open_store):
    with Relay(cloud_store.port) as relay:
        relay.respond = lambda request: (relay.forward(request), None)[len(relay.requests) == 1]
        assert open_store(cloud_store.settings_at(relay.url)).put("t/a", b"once") == "created"
        assert [request.method for request in relay.requests].count("PUT") == 2
    assert cloud_store.every_key() == ["t/a"]


def test_a_missing_bucket_is_never_taken_for_a_missing_file(cloud_store, open_store):
    missing = {
        "s3": {"bucket": "absent"},
        "azure": {"container": "absent"},
        "databricks": {"path": "/Volumes/a/b/c"},
    }
    tool = open_store(cloud_store.settings | missing[cloud_store.kind])
    for call in ("put", "get", "stat", "list", "remove"):
        with pytest.raises(StoreError, match="^unavailable: .*the (bucket|container|volume) does not exist"):
            tool.call(call, key="t/a", folder="t")


def test_a_hierarchical_azure_account_is_listed_in_byte_order_too(new_store, open_store):
    store = new_store("azure")
    open_store(store.settings).at_once([put_call(key) for key in [*ORDER_TRAPS, "t/a", "t/b"]])

    def as_hierarchical(request):
        """Every entry has a type, and folders are entries too."""
        status, headers, body = relay.forward(request)
        body = body.replace(b"<Properties>", b"<Properties><ResourceType>file</ResourceType>")
        body = re.sub(rb"(/t/[ab]</Name><Properties><ResourceType>)file", rb"\1directory", body)
        return status, headers | {"content-length": len(body)}, body

    with Relay(store.port) as relay:
        relay.respond = as_hierarchical
        assert open_store(store.settings_at(relay.url)).keys("t", most=2) == ORDER_TRAPS
        assert all("delimiter" in request.query for request in relay.requests[1:])


def test_a_databricks_folder_is_read_once_for_all_its_pages(new_store, open_store):
    store = new_store("databricks")
    tool = open_store(store.settings)
    tool.at_once([put_call(f"t/{number}") for number in range(10)])
    before = len(store.workspace.requests)
    assert len(list(tool.pages("t", most=2))) == 5
    assert len(store.workspace.requests) == before + 1


def test_a_databricks_folder_in_the_way_is_not_taken_for_the_file(new_store, open_store):
    tool = open_store(new_store("databricks").settings)
    tool.put("t/a/b")
    with pytest.raises(StoreError, match="^unavailable: .*in its place"):
        tool.put("t/a")


def test_the_databricks_stand_in_satisfies_the_official_sdk(new_store):
    store = new_store("databricks")
    principal = {"client_id": databricks_files.CLIENT_ID, "client_secret": databricks_files.CLIENT_SECRET}
    files, path = store.connect(auth_type="oauth-m2m", **principal), f"{store.volume}/t/é +%.json"
    files.upload(path, io.BytesIO(b"12345"), overwrite=False)
    with pytest.raises(errors.AlreadyExists):
        files.upload(path, io.BytesIO(b"other"), overwrite=False)
    assert files.download(path).contents.read() == b"12345"
    assert int(files.get_metadata(path).content_length) == 5
    files.get_directory_metadata(store.volume)
    for name in "abc":
        files.upload(f"{store.volume}/t/{name}", io.BytesIO(b""))
    listed = {
        entry.path: entry.file_size
        for entry in files.list_directory_contents(f"{store.volume}/t", page_size=1)
    }
    assert (len(listed), listed[path]) == (4, 5)
    with pytest.raises(errors.PermissionDenied):
        store.connect(auth_type="pat", token=databricks_files.READ_ONLY_TOKEN).delete(path)
    with pytest.raises(errors.Unauthenticated):
        store.connect(auth_type="pat", token="wrong").delete(path)
    files.delete(path)
    with pytest.raises(errors.NotFound):
        files.download(path)
