"""Every way to a credential, against MinIO and Azurite. Identity services are mocks on loopback."""

import ssl
import time
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from azure.storage.blob import generate_container_sas

from support.identities import ROLE, entra, s3, secure_azure, session  # noqa: F401
from support.store_tool import StoreError
from support.stores import AZURE_ACCOUNT, AZURE_KEY, S3_KEYS, fetch
from support.stub import Stub, refusing_url

pytest_plugins = ["support.stores", "support.store_tool"]

NO_KEYS = dict.fromkeys(S3_KEYS)
A_MONTH_ON_MS = int(time.time() + 30 * 86400) * 1000


def assert_writes(tool, store):
    key = f"t/{uuid.uuid4()}"
    tool.put(key, b"hello")
    assert store.read(key) == b"hello"
    assert key in tool.keys("t")
    return key


def test_s3_takes_everything_from_the_usual_variables(s3, session, open_store):
    env = {
        "AWS_ACCESS_KEY_ID": session["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": session["SecretAccessKey"] + "\n",
        "AWS_SESSION_TOKEN": session["Token"],
        "AWS_ENDPOINT_URL": s3.url + "/",
    }
    assert_writes(open_store(s3.settings | NO_KEYS | {"endpoint": None}, env), s3)


def test_s3_keys_in_the_settings_are_not_mixed_with_the_environments(s3, open_store):
    assert_writes(open_store(s3.settings, {"AWS_ACCESS_KEY_ID": "other", "AWS_SESSION_TOKEN": "other"}), s3)


def test_s3_trades_a_web_identity_for_keys_and_its_links_end_with_them(s3, session, open_store, tmp_path):
    fields = "".join(f"<{name}>{value}</{name}>" for name, value in session.items())
    reply = f"""<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">
        <AssumeRoleWithWebIdentityResult><Credentials>{fields}</Credentials></AssumeRoleWithWebIdentityResult>
        </AssumeRoleWithWebIdentityResponse>"""
    (tmp_path / "token").write_text("pod.identity+token\n")
    env = {"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": str(tmp_path / "token")}
    with Stub(lambda _: (200, {}, reply.encode())) as sts:
        tool = open_store(s3.settings | NO_KEYS | {"sts_endpoint": sts.url}, env)
        link = tool.call("sign", key=assert_writes(tool, s3), expires_ms=A_MONTH_ON_MS)
    assert [request.form for request in sts.requests] == [
        {
            "Action": "AssumeRoleWithWebIdentity",
            "Version": "2011-06-15",
            "RoleArn": ROLE,
            "RoleSessionName": "landfall",
            "WebIdentityToken": "pod.identity+token",
        }
    ]
    assert link["expires_ms"] == datetime.fromisoformat(session["Expiration"]).timestamp() * 1000
    assert fetch(link["url"]) == b"hello"


def test_s3_asks_the_container_for_keys_and_never_through_a_proxy(s3, session, open_store, tmp_path):
    (tmp_path / "token").write_text("pod-token")
    with Stub(lambda _: (200, {}, session)) as agent, refusing_url() as proxy:
        env = {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{agent.url}/v1/credentials",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(tmp_path / "token"),
        }
        assert_writes(open_store(s3.settings | NO_KEYS, env), s3)
        open_store(s3.settings | NO_KEYS, env | {"http_proxy": proxy}).call(
            "sign", key="a", expires_ms=A_MONTH_ON_MS
        )
    asked = [(request.path, request.headers["Authorization"]) for request in agent.requests]
    assert asked == [("/v1/credentials", "pod-token")] * 2


def test_s3_asks_for_an_instance_role_only_when_told_to(s3, session, open_store):
    roles = "/latest/meta-data/iam/security-credentials/"

    def serve(request):
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            return 200, {}, b"session"
        if request.headers["x-aws-ec2-metadata-token"] != "session":
            return 401, {}, b""
        return 200, {}, {roles: b"gateway", f"{roles}gateway": session}[request.path]

    with Stub(serve) as service:
        settings = s3.settings | NO_KEYS | {"metadata_endpoint": service.url}
        with pytest.raises(StoreError, match="^config: .*has no credential"):
            open_store(settings)
        assert service.requests == []
        assert_writes(open_store(settings | {"credentials": "instance"}), s3)


def sas_for(store, permission):
    expiry = datetime.now(UTC) + timedelta(hours=1)
    return generate_container_sas(
        AZURE_ACCOUNT, store.container, AZURE_KEY, permission=permission, expiry=expiry
    )


def test_azure_takes_a_connection_string(new_store, open_store):
    store = new_store("azure")
    endpoint, bare = store.settings["endpoint"], store.settings | {"endpoint": None, "key": None}
    with_key = (
        f"DefaultEndpointsProtocol=http;AccountName=landfall;AccountKey={AZURE_KEY};BlobEndpoint={endpoint}/;"
    )
    with_sas = f"BlobEndpoint={endpoint};SharedAccessSignature={sas_for(store, 'rwdl')}"
    assert_writes(open_store(bare | {"connection_string": with_key}), store)
    assert_writes(open_store(bare, {"AZURE_STORAGE_CONNECTION_STRING": with_sas}), store)


def test_azure_takes_a_sas_and_never_gives_it_away(new_store, open_store):
    store = new_store("azure")
    tool = open_store(store.settings | {"key": None, "sas": "?" + sas_for(store, "rwdl")})
    key = assert_writes(tool, store)
    assert tool.put(key) == "existed"
    with pytest.raises(StoreError, match="^unsupported"):
        tool.call("sign", key=key, expires_ms=A_MONTH_ON_MS)


APPLICATION = {
    "grant_type": "client_credentials",
    "client_id": "app",
    "scope": "https://storage.azure.com/.default",
}


def test_an_azure_service_principal_writes_and_signs_links(secure_azure, entra, open_store):
    principal = {
        "key": None,
        "tenant_id": "tenant",
        "client_id": "app",
        "client_secret": "s&cret+",
        "authority": entra.url,
    }
    tool = open_store(secure_azure.settings | principal)
    link = tool.call("sign", key=assert_writes(tool, secure_azure), expires_ms=A_MONTH_ON_MS)
    (asked,) = entra.requests
    assert (asked.path, asked.form) == (
        "/tenant/oauth2/v2.0/token",
        APPLICATION | {"client_secret": "s&cret+"},
    )
    assert link["expires_ms"] / 1000 < time.time() + 7 * 86400
    assert fetch(link["url"], ssl.create_default_context(cafile=secure_azure.settings["ca_file"])) == b"hello"


def test_an_azure_workload_identity_comes_from_the_pods_variables(secure_azure, entra, open_store, tmp_path):
    (tmp_path / "token").write_text("federated")
    env = {
        "AZURE_TENANT_ID": "tenant",
        "AZURE_CLIENT_ID": "app",
        "AZURE_FEDERATED_TOKEN_FILE": str(tmp_path / "token"),
        "AZURE_AUTHORITY_HOST": entra.url + "/",
    }
    assert_writes(open_store(secure_azure.settings | {"key": None}, env), secure_azure)
    (asked,) = entra.requests
    assert asked.path == "/tenant/oauth2/v2.0/token"
    assert asked.form == APPLICATION | {
        "client_assertion": "federated",
        "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
    }


def test_an_azure_managed_identity_is_asked_for_only_when_told_to(secure_azure, entra, open_store):
    settings = secure_azure.settings | {"key": None, "metadata_endpoint": f"{entra.url}/token"}
    with pytest.raises(StoreError, match="^config: .*has no credential"):
        open_store(settings)
    assert_writes(
        open_store(settings | {"credentials": "managed_identity", "client_id": "app"}), secure_azure
    )
    env = {"IDENTITY_ENDPOINT": f"{entra.url}/token", "IDENTITY_HEADER": "proof"}
    assert_writes(open_store(settings | {"metadata_endpoint": None}, env), secure_azure)
    machine, app_service = entra.requests
    resource = {"resource": "https://storage.azure.com/"}
    assert machine.query == resource | {"api-version": "2018-02-01", "client_id": "app"}
    assert machine.headers["Metadata"] == "true"
    assert app_service.query == resource | {"api-version": "2019-08-01"}
    assert app_service.headers["X-IDENTITY-HEADER"] == "proof"
