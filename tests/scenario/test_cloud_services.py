"""Where the hosted services differ from their emulators, played by stand-ins on loopback."""

import time
from email.utils import formatdate

import pytest

from support.databricks_files import CLIENT_ID, CLIENT_SECRET, ENTRA_RESOURCE, ID_TOKEN, TOKEN, Workspace
from support.disk import add_sanitizer_option
from support.gateway import wait_for
from support.store_tool import StoreError, put_call
from support.stub import Stub

pytest_plugins = ["support.store_tool"]


@pytest.fixture
def workspace():
    with Workspace() as made:
        made.settings = {"type": "databricks", "host": made.url, "path": made.add_volume("landing")}
        made.principal = made.settings | {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
        yield made


def entra_for(workspace):
    """Both the authority and a machine's identity service. Only a token for Databricks is any good."""

    def respond(request):
        is_right = request.query.get("resource") == ENTRA_RESOURCE or (
            request.form.get("scope") == f"{ENTRA_RESOURCE}/.default"
        )
        if is_right:
            workspace.tokens["from-entra"] = float("inf")
        return 200, {}, {"access_token": "from-entra", "expires_in": "3600"}

    return Stub(respond)


def test_databricks_takes_a_managed_identity(workspace, open_store):
    with entra_for(workspace) as entra:
        machine = {"credentials": "managed_identity", "metadata_endpoint": entra.url, "client_id": "mine"}
        assert open_store(workspace.settings | machine).put("a") == "created"
        app_service = {"IDENTITY_ENDPOINT": entra.url, "IDENTITY_HEADER": "proof"}
        assert open_store(workspace.settings, app_service).put("b") == "created"
    first, second = entra.requests
    assert (first.headers["Metadata"], first.query["client_id"]) == ("true", "mine")
    assert second.headers["X-IDENTITY-HEADER"] == "proof"


def test_databricks_takes_an_entra_principal_or_workload(workspace, open_store, tmp_path):
    (tmp_path / "token").write_text("projected\n")
    with entra_for(workspace) as entra:
        principal = {"tenant_id": "t", "client_id": "c", "client_secret": "s", "authority": entra.url}
        assert open_store(workspace.settings | principal).put("a") == "created"
        pod = {"AZURE_TENANT_ID": "t", "AZURE_CLIENT_ID": "c", "AZURE_AUTHORITY_HOST": entra.url}
        pod["AZURE_FEDERATED_TOKEN_FILE"] = str(tmp_path / "token")
        assert open_store(workspace.settings, pod).put("b") == "created"
    first, second = entra.requests
    assert (first.path, first.form["client_secret"]) == ("/t/oauth2/v2.0/token", "s")
    assert second.form["client_assertion"] == "projected"


def test_databricks_exchanges_a_federated_token_which_is_read_afresh(workspace, open_store, tmp_path):
    (tmp_path / "token").write_text("expired-id-token")
    env = {"DATABRICKS_OIDC_TOKEN_FILEPATH": str(tmp_path / "token"), "DATABRICKS_CLIENT_ID": CLIENT_ID}
    tool = open_store(workspace.settings, env)
    with pytest.raises(StoreError, match="invalid_grant") as refusal:
        tool.put("a")
    assert "expired-id-token" not in str(refusal.value)
    (tmp_path / "token").write_text(f"{ID_TOKEN}\n")
    wait_for(lambda: tool.exchange(put_call("a")).get("result") == "created", "a token")


@pytest.mark.parametrize(
    "query, expected",
    [("o=1&w=ws-2", "ws-2"), ("w=&o=12", "12"), ("o=home", None), ("w=a%0D%0AX-Other:b", None)],
)
def test_a_browsers_address_names_the_workspace(workspace, open_store, query, expected):
    open_store(workspace.settings | {"host": f"{workspace.url}/?{query}", "token": TOKEN}).put("a")
    assert workspace.requests[0].headers["X-Databricks-Workspace-Id"] == expected


def test_the_token_endpoint_of_a_shared_host_is_discovered(workspace, open_store):
    workspace.account_id = "acc-1"
    assert open_store(workspace.principal).put("a") == "created"
    assert "/oidc/accounts/acc-1/v1/token" in [request.path for request in workspace.requests]


def test_a_workspace_that_tells_nothing_is_asked_at_the_usual_path(workspace, open_store):
    serve = workspace.respond
    workspace.respond = lambda request: (404, {}, b"") if ".well-known" in request.path else serve(request)
    assert open_store(workspace.principal).put("a") == "created"


def test_databricks_is_given_time_to_answer(workspace, open_store):
    serve = workspace.respond
    workspace.respond = lambda request: workspace.closing.wait(11.5) or serve(request)
    assert open_store(workspace.settings | {"token": TOKEN}).put("a") == "created"
    assert len(workspace.requests) == 1


@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize(
    "there, result",
    [(b"", "created"), (b'{"id":1}\n{"i', "created"), (b'{"id":7}\n', "existed"), (b"x" * 99, "existed")],
)
def test_an_upload_that_was_cut_short_is_made_whole(
    workspace, open_store, tmp_path, there, result, from_file
):
    whole, path = b'{"id":1}\n{"id":2}\n', f"{workspace.settings['path']}/a"
    workspace.files[path] = there, time.time()
    (tmp_path / "whole").write_bytes(whole)
    tool = open_store(workspace.settings | {"token": TOKEN})
    said = tool.call("put", key="a", path=str(tmp_path / "whole")) if from_file else tool.put("a", whole)
    assert (said, workspace.files[path][0]) == (result, whole if result == "created" else there)


def test_a_look_alike_without_conditional_writes_takes_each_file_once(open_store):
    files = {}

    def respond(request):
        if "If-None-Match" in request.headers:
            return 501, {}, b"<Error><Code>NotImplemented</Code><Message>A header</Message></Error>"
        if request.method == "PUT":
            files[request.path] = request.body
        elif request.path not in files:
            return 404, {}, b"<Error><Code>NoSuchKey</Code></Error>"
        return 200, {"Last-Modified": formatdate(usegmt=True)}, files[request.path]

    with Stub(respond) as service:
        keys = {"access_key_id": "AKID", "secret_access_key": "secret"}
        tool = open_store({"type": "s3", "endpoint": service.url, "bucket": "raw"} | keys)
        assert tool.at_once([put_call(f"t/{number}", b"first") for number in range(12)]) == ["created"] * 12
        service.requests.clear()
        assert (tool.put("t/0", b"second"), files["/raw/t/0"]) == ("existed", b"first")
        assert [request.method for request in service.requests] == ["HEAD"]


def test_a_cached_token_is_renewed_by_its_true_expiry(open_store):
    def issue(_):
        return 200, {}, {"access_token": "t", "expires_in": "86399", "expires_on": str(int(time.time()) + 2)}

    with Stub(issue) as identity, Stub(lambda _: (201, {}, b"")) as blobs:
        settings = {"type": "azure", "endpoint": f"{blobs.url}/account", "container": "raw"}
        tool = open_store(settings | {"credentials": "managed_identity", "metadata_endpoint": identity.url})
        wait_for(lambda: tool.put("a") and len(identity.requests) > 1, "a renewal", timeout=20)


def test_a_mount_that_cannot_keep_an_existing_file_is_named(new_gateway):
    gateway = new_gateway()
    gateway.add_table("meal")
    acme = gateway.add_client("acme", grants={"*": ["write"]})
    admin = gateway.add_client("admin", admin=True)
    add_sanitizer_option(gateway, "detect_leaks=0")  # it cannot run under a tracer
    as_fuse = "-e trace=renameat2,linkat -e inject=renameat2:error=EINVAL -e inject=linkat:error=EPERM"
    gateway.start(["strace", "-D", "-f", "-o", gateway.folder / "trace", *as_fuse.split()])
    assert acme.post("meal", {"id": 1}).status == 503
    assert b"use an s3, azure or databricks sink" in admin.get("/api/check").body
