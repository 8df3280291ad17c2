"""The HTTP client and the credential cache, seen through stores that talk to mocks on loopback."""

import time

import pytest

from support.databricks_files import CLIENT_ID, CLIENT_SECRET, TOKEN, Workspace
from support.gateway import wait_for
from support.store_tool import StoreError, put_call
from support.stub import Stub, make_certificate, refusing_url

pytest_plugins = ["support.store_tool"]

STORED = 200, {}, b""
KEYS = {"access_key_id": "AKID", "secret_access_key": "secret"}


def s3_at(url, **settings):
    return {"type": "s3", "endpoint": url, "bucket": "raw"} | KEYS | settings


def s3_error(status, code, message=""):
    return status, {}, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()


def in_turn(*replies):
    left = iter(replies)
    return Stub(lambda _: next(left))


def test_a_connection_is_reused(open_store):
    with Stub(lambda _: STORED) as server:
        tool = open_store(s3_at(server.url))
        for number in range(5):
            tool.put(f"t/{number}")
    assert len({request.peer_port for request in server.requests}) == 1


def test_a_retry_waits_as_asked_and_is_signed_afresh(open_store):
    with in_turn((503, {"Retry-After": "1"}, b""), STORED) as server:
        open_store(s3_at(server.url)).put("t/a", b"body")
    first, second = server.requests
    assert second.time - first.time >= 1
    assert second.headers["x-amz-date"] > first.headers["x-amz-date"]
    assert second.body == b"body"


def test_a_wait_that_would_pass_the_deadline_is_not_begun(open_store):
    with in_turn((429, {"Retry-After": "3600"}, b"")) as server, pytest.raises(StoreError, match="429"):
        open_store(s3_at(server.url)).put("t/a")


def test_a_conflict_between_writers_is_tried_again(open_store):
    with in_turn(s3_error(409, "ConditionalRequestConflict"), s3_error(412, "PreconditionFailed")) as server:
        assert open_store(s3_at(server.url)).put("t/a") == "existed"


def test_a_reply_that_never_comes_leaves_time_for_another_try(open_store):
    with Stub(lambda _: server.hang() if len(server.requests) == 1 else STORED) as server:
        assert open_store(s3_at(server.url, timeout=4)).put("t/a") == "created"


def test_callers_do_not_queue_for_a_store_that_is_down(open_store):
    with Stub(lambda _: server.hang()) as server:
        tool = open_store(s3_at(server.url, timeout=1))
        with pytest.raises(StoreError, match=r"^unavailable: .*127\.0\.0\.1:\d+: timed out"):
            tool.put("t/first")
        replies = tool.exchange([put_call(f"t/{number}") for number in range(30)])
        assert {reply["error"] for reply in replies} == {"unavailable"}
        assert len({request.path for request in server.requests}) < 15
        server.respond = lambda _: STORED
        assert tool.put("t/back") == "created"
        assert set(tool.at_once([put_call(f"t/{number}") for number in range(30)])) == {"created"}


def test_a_burst_is_not_refused_for_an_outage_that_is_over(open_store):
    def once_all_are_here(_):
        wait_for(lambda: len(server.requests) > 10, "the whole burst")
        return STORED

    with Stub(lambda _: (503, {"Retry-After": "3600"}, b"")) as server:
        tool = open_store(s3_at(server.url))
        with pytest.raises(StoreError, match="503"):
            tool.put("t/first")
        failed_at, server.respond = time.monotonic(), once_all_are_here
        wait_for(lambda: time.monotonic() > failed_at + 3.1, "the outage to be forgotten")
        assert tool.at_once([put_call(f"t/{number}") for number in range(10)]) == ["created"] * 10


@pytest.mark.parametrize(
    "reply", [(307, {"Location": "/login.html"}, b""), (200, {"Content-Type": "text/html"}, b"<p>Sign in")]
)
def test_a_sign_in_page_is_not_taken_for_a_store(open_store, reply):
    with Stub(lambda _: reply) as server:
        tool = open_store(s3_at(server.url))
        for call in ("put", "list", "stat"):
            with pytest.raises(StoreError, match="^unavailable: .*the address"):
                tool.call(call, key="t/a", folder="t")
    assert len(server.requests) == 3


def test_a_download_that_is_cut_short_fails(open_store):
    with Stub(lambda _: (200, {"Content-Length": "10", "Connection": "close"}, b"01234")) as server:
        with pytest.raises(StoreError, match="^unavailable"):
            open_store(s3_at(server.url)).get("t/a")
    assert len(server.requests) == 1, "a second try would repeat the first bytes"


def test_a_download_may_outlast_the_timeout_only_while_it_keeps_up_its_pace(open_store):
    def drip(request):
        size = int(request.path.rpartition("/")[2])
        pieces = (b"x" * size for _ in range(25) if not server.closing.wait(0.1))
        return 200, {"Content-Length": 25 * size}, pieces

    with Stub(drip) as server:
        brisk, trickle = open_store(s3_at(server.url, timeout=2)).exchange(
            [{"call": "get", "key": size} for size in ("30000", "1")]
        )
    assert len(brisk["result"]) == 25 * 30000 * 4 // 3
    assert "timed out" in trickle["message"]


def test_what_no_store_would_take_is_refused_without_a_request(open_store, tmp_path):
    with (tmp_path / "sparse").open("wb") as huge, Stub(lambda _: STORED) as server:
        huge.truncate(5000 * 2**20 + 1)
        tool = open_store(s3_at(server.url))
        with pytest.raises(StoreError, match="^too_large"):
            tool.call("put", key="t/a", path=huge.name)
        with pytest.raises(StoreError, match="^invalid"):
            open_store(s3_at(server.url, prefix="p" * 600)).put("k" * 600)
    assert server.requests == []


def test_a_certificate_must_come_from_a_trusted_ca(open_store, tmp_path):
    certificate = make_certificate(tmp_path)
    with Stub(lambda _: STORED, certificate) as server:
        with pytest.raises(StoreError, match="certificate"):
            open_store(s3_at(server.url)).put("t/a")
        assert server.requests == []
        assert open_store(s3_at(server.url, ca_file=str(certificate))).put("t/a") == "created"


def test_a_certificate_must_name_the_host(open_store, tmp_path):
    certificate = make_certificate(tmp_path, "DNS:other.example")
    with Stub(lambda _: STORED, certificate) as server, pytest.raises(StoreError, match="subject name"):
        open_store(s3_at(server.url, ca_file=str(certificate))).put("t/a")


def test_the_proxy_variables_are_obeyed(open_store):
    with Stub(lambda _: STORED) as proxy, Stub(lambda _: STORED) as server:
        open_store(s3_at(server.url), {"http_proxy": proxy.url}).put("proxied")
        open_store(s3_at(server.url), {"http_proxy": proxy.url, "no_proxy": "127.0.0.1"}).put("direct")
    assert [request.target for request in proxy.requests] == [f"{server.url}/raw/proxied"]
    assert [request.target for request in server.requests] == ["/raw/direct"]


def test_an_error_has_the_services_reason_and_no_credential(open_store):
    with Stub(
        lambda request: s3_error(403, "Nope", f"bad {request.headers['x-amz-security-token']}")
    ) as server:
        with pytest.raises(StoreError, match=r"permission was denied \(403 Nope: bad \*+\)$"):
            open_store(s3_at(server.url, session_token="hunter2")).put("t/a")
    with refusing_url() as url, pytest.raises(StoreError, match=url.removeprefix("http://")) as failure:
        open_store(
            {"type": "azure", "endpoint": url, "container": "raw", "sas": "sig=hunter2", "timeout": 0.2}
        ).put("a")
    assert "hunter2" not in str(failure.value)


@pytest.fixture
def workspace():
    with Workspace() as made:
        made.settings = {"type": "databricks", "host": made.url, "path": made.add_volume("landing")}
        made.principal = made.settings | {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
        yield made


def token_requests(workspace):
    return [request for request in workspace.requests if request.path == "/oidc/v1/token"]


def test_many_callers_share_one_fetch_of_a_token(workspace, open_store):
    open_store(workspace.principal).at_once([put_call(f"t/{number}") for number in range(30)])
    assert len(token_requests(workspace)) == 1


def test_a_token_is_renewed_before_it_expires_while_other_calls_go_on(workspace, open_store):
    workspace.token_seconds = 8
    tool = open_store(workspace.principal)
    tool.put("t/a")
    served, first = workspace.respond, token_requests(workspace)[0]

    def renew_slowly(request):
        if request.method == "POST":
            wait_for(lambda: len(workspace.files) == 4, "the other three calls", timeout=3)
        return served(request)

    workspace.respond = renew_slowly
    wait_for(lambda: time.monotonic() > first.time + 4.1, "half of the token's life")
    assert tool.at_once([put_call(f"t/{number}") for number in range(4)]) == ["created"] * 4
    assert len(token_requests(workspace)) == 2
    assert workspace.requests[-1].headers["Authorization"] == f"Bearer {list(workspace.tokens)[-1]}"


def test_a_good_token_outlasts_an_outage_of_the_identity_service(workspace, open_store):
    workspace.token_seconds = 8
    tool = open_store(workspace.principal)
    tool.put("t/a")
    workspace.issue_token = lambda _: (400, {}, {"error": "out_of_order"})
    wait_for(lambda: tool.put("t/a") and len(token_requests(workspace)) > 1, "a renewal to fail")
    assert tool.put("t/b") == "created"


def test_a_revoked_token_is_replaced_without_a_failure(workspace, open_store):
    tool = open_store(workspace.principal)
    tool.put("t/a")
    workspace.tokens.clear()
    assert set(tool.at_once([put_call(f"t/{number}") for number in range(10)])) == {"created"}
    assert len(token_requests(workspace)) == 2


def test_a_wrong_secret_is_named_and_causes_no_stampede(workspace, open_store):
    replies = open_store(workspace.principal | {"client_secret": "wrong"}).exchange([put_call("t/a")] * 30)
    assert all(
        "credential" in reply["message"] and "401 invalid_client" in reply["message"] for reply in replies
    )
    assert len(token_requests(workspace)) < 5


def test_databricks_is_understood_when_its_errors_have_no_body(workspace, open_store):
    def without_error_bodies(request):
        status, headers, body = served(request)
        return status, headers, body if status < 400 else b""

    served, workspace.respond = workspace.respond, without_error_bodies
    tool = open_store(workspace.settings | {"token": TOKEN})
    assert tool.keys("t") == []
    with pytest.raises(StoreError, match="^not_found"):
        tool.get("t/a")
    assert [tool.put("t/a"), tool.put("t/a")] == ["created", "existed"]


def test_databricks_settings_may_be_pasted_as_they_are_found(workspace, open_store):
    env = {"DATABRICKS_HOST": f"{workspace.url}/browse?o=42", "DATABRICKS_TOKEN": f"{TOKEN}\r\n"}
    open_store({"type": "databricks", "path": "dbfs:/Volumes/main/raw/landing/"}, env).put("a")
    assert list(workspace.files) == ["/Volumes/main/raw/landing/a"]
    assert workspace.requests[0].headers["X-Databricks-Workspace-Id"] == "42"


AZURE = {"type": "azure", "container": "raw"}


def test_an_azure_endpoint_names_the_account_whatever_the_environment_says(open_store):
    with Stub(lambda _: STORED) as server:
        settings = AZURE | {"endpoint": f"{server.url}/acme", "key": "a2V5"}
        open_store(settings, {"AZURE_STORAGE_ACCOUNT": "other"}).put("a")
    assert server.requests[0].headers["Authorization"].startswith("SharedKey acme:")


@pytest.mark.parametrize(
    ("settings", "address"),
    [
        (s3_at(None, region="eu-west-1", prefix="/p/"), "https://raw.s3.eu-west-1.amazonaws.com/p/a"),
        (s3_at(None, bucket="raw.data"), "https://s3.us-east-1.amazonaws.com/raw.data/a"),
        (s3_at("s3.example:443", addressing="host"), "https://raw.s3.example/a"),
        (s3_at("raw.example"), "https://raw.example/raw/a"),
        (AZURE | {"account": "acme", "key": "a2V5"}, "https://acme.blob.core.windows.net/raw/a"),
        (
            AZURE
            | {"connection_string": "AccountName=acme; accountkey=a2V5cw==;EndpointSuffix=cloud.example"},
            "https://acme.blob.cloud.example/raw/a",
        ),
    ],
)
def test_an_address_is_worked_out_from_the_settings(open_store, settings, address):
    """Signing with a fixed key contacts nobody."""
    link = open_store(settings).call("sign", key="a", expires_ms=int(time.time() + 60) * 1000)
    assert link["url"].startswith(f"{address}?")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (s3_at(None, bucket="s3://raw/landing"), "bucket: must be a bare name"),
        (s3_at(None, prefix="a/../b"), "prefix: must be a folder"),
        (s3_at(None, secret_access_key=None), "needs both access_key_id and secret_access_key"),
        (s3_at("https://s3.example/raw/"), "endpoint: .*without the bucket"),
        (s3_at("https://raw.s3.example"), "endpoint: .*without the bucket"),
        (s3_at("ftp://s3.example"), "endpoint: must be an http or https address"),
        (s3_at("https://me:hunter2@s3.example"), "endpoint: must hold no query, user or password"),
        (AZURE | {"account": "acme", "key": "hunter2!"}, "key: must be the account's key"),
        (AZURE | {"account": "acme", "sas": "hunter2"}, "sas: must be a shared access signature"),
        (AZURE | {"account": "acme", "client_secret": "hunter2"}, "needs all of tenant_id"),
        (AZURE | {"connection_string": "hunter2"}, "neither AccountName nor BlobEndpoint"),
        (AZURE | {"connection_string": '"AccountName=acme;AccountKey=hunter2"'}, "quotation marks"),
        (AZURE | {"endpoint": "https://acme.dfs.core.windows.net"}, "not its dfs address"),
        ({"type": "databricks", "host": "db.example", "path": "/mnt/raw"}, "path: must start with /Volumes/"),
        ({"type": "databricks", "host": "db.example", "path": "/Volumes/a/b/c"}, "has no credential"),
    ],
)
def test_a_wrong_setting_is_named_when_the_store_is_opened(open_store, settings, complaint):
    with pytest.raises(StoreError, match=f"^config: .*{complaint}") as failure:
        open_store(settings)
    assert "hunter2" not in str(failure.value)
