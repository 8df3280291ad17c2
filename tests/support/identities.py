"""Fixtures for landing under a cloud role: stores that check temporary credentials, and what issues those."""

import time

import jwt
import pytest

from support.stores import AzureStore, azurite_server
from support.stub import Stub, make_certificate

ROLE = "arn:aws:iam::123456789012:role/landfall"


@pytest.fixture
def s3(new_store):
    return new_store("s3")


@pytest.fixture
def session(s3):
    """Temporary keys that MinIO issued, so it checks the session token too."""
    keys = s3.connect("sts").assume_role(RoleArn=ROLE, RoleSessionName="test", DurationSeconds=900)[
        "Credentials"
    ]
    return keys | {"Token": keys["SessionToken"], "Expiration": keys["Expiration"].isoformat()}


@pytest.fixture(scope="module")
def secure_azure(tmp_path_factory):
    """Azurite takes tokens over HTTPS only. It checks their claims, but not their signatures."""
    folder = tmp_path_factory.mktemp("azurite")
    certificate = make_certificate(folder)
    with azurite_server(folder) as server:
        yield AzureStore(server, "secure", certificate)


@pytest.fixture
def entra():
    now = int(time.time())
    claims = {
        "iss": "https://sts.windows.net/tenant/",
        "aud": "https://storage.azure.com",
        "oid": "app",
        "tid": "tenant",
    }
    token = jwt.encode(claims | {"iat": now - 60, "nbf": now - 60, "exp": now + 3600}, "unchecked" * 4)
    with Stub(lambda _: (200, {}, {"access_token": token, "expires_on": str(now + 3600)})) as service:
        yield service
