"""The four stores, each with a sink's settings and an independent client that reads the results back.

A test module says `pytest_plugins = ["support.stores"]`, and takes `store` (each of the four in turn),
`cloud_store` (each but the local one) or `new_store(kind)`. A server starts when it is first needed.

Keys are relative to the sink's root, as in "incoming/meal/<id>.json". PYTEST_DONT_REWRITE"""

import base64
import contextlib
import io
import json
import os
import secrets
import socket
import urllib.request

import pytest

from support import databricks_files
from support.gateway import environment
from support.servers import Server

CLOUD_KINDS = ("s3", "azure", "databricks")
KINDS = ("local", *CLOUD_KINDS)
PREFIX = "lake/raw zone"
S3_KEYS = {"access_key_id": "landfall", "secret_access_key": "landfall-test-secret"}
AZURE_ACCOUNT, AZURE_KEY = "landfall", base64.b64encode(b"landfall-test-key").decode()


def fetch(url, context=None):
    """A plain GET, as anyone who is given a link would make."""
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    with urllib.request.build_opener(*handlers).open(url, timeout=60) as reply:
        return reply.read()


def minio_server(folder):
    def is_ready(server):
        return fetch(f"http://127.0.0.1:{server.port}/minio/health/cluster") is not None

    return Server("minio", folder, is_ready)


def azurite_server(folder):
    return Server(
        "azurite", folder, lambda server: not socket.create_connection(("127.0.0.1", server.port)).close()
    )


class Store:
    """Each kind has `settings`, read(key), write(key, content) and every_key()."""

    def keys(self, folder):
        """Every file under the folder, at any depth, in byte order."""
        return sorted(key for key in self.every_key() if key.startswith(f"{folder}/"))

    def landed(self, table):
        files = [self.read(key) for key in self.keys(f"incoming/{table}")]
        return [json.loads(line) for content in files for line in content.splitlines()]

    def settings_at(self, url):
        """The settings, with another address in place of the server's."""
        return json.loads(json.dumps(self.settings).replace(self.url, url))


class LocalStore(Store):
    kind = "local"

    def __init__(self, folder):
        self.folder = folder
        self.settings = {"type": "local", "path": str(folder)}

    def every_key(self):
        return [str(path.relative_to(self.folder)) for path in self.folder.rglob("*") if path.is_file()]

    def read(self, key):
        return (self.folder / key).read_bytes()

    def write(self, key, content):
        (self.folder / key).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / key).write_bytes(content)


class S3Store(Store):
    kind = "s3"

    def __init__(self, server, name):
        self.port, self.url, self.bucket = server.port, f"http://127.0.0.1:{server.port}", name
        self.settings = {"type": "s3", "endpoint": self.url, "bucket": name, "prefix": PREFIX} | S3_KEYS
        self.client = self.connect("s3")
        self.client.create_bucket(Bucket=name)

    def connect(self, service):
        import boto3

        keys = {f"aws_{name}": value for name, value in S3_KEYS.items()}
        return boto3.client(service, endpoint_url=self.url, region_name="us-east-1", **keys)

    def every_key(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket)
        return [item["Key"].removeprefix(f"{PREFIX}/") for page in pages for item in page.get("Contents", [])]

    def read(self, key):
        return self.client.get_object(Bucket=self.bucket, Key=f"{PREFIX}/{key}")["Body"].read()

    def write(self, key, content):
        self.client.put_object(Bucket=self.bucket, Key=f"{PREFIX}/{key}", Body=content)


class AzureStore(Store):
    kind = "azure"

    def __init__(self, server, name, ca_file=None):
        from azure.storage.blob import ContainerClient

        self.port, self.container = server.port, name
        self.url = f"{'https' if ca_file else 'http'}://127.0.0.1:{server.port}"
        endpoint = f"{self.url}/{AZURE_ACCOUNT}"
        self.settings = {
            "type": "azure",
            "endpoint": endpoint,
            "container": name,
            "prefix": PREFIX,
            "key": AZURE_KEY,
        }
        trust = {"connection_verify": str(ca_file)} if ca_file else {}
        self.settings |= {"ca_file": str(ca_file)} if ca_file else {}
        credential = {"account_name": AZURE_ACCOUNT, "account_key": AZURE_KEY}
        self.client = ContainerClient(endpoint, name, credential, **trust)
        self.client.create_container()

    def every_key(self):
        return [name.removeprefix(f"{PREFIX}/") for name in self.client.list_blob_names()]

    def read(self, key):
        return self.client.download_blob(f"{PREFIX}/{key}").readall()

    def write(self, key, content):
        self.client.upload_blob(f"{PREFIX}/{key}", content, overwrite=True)


class DatabricksStore(Store):
    kind = "databricks"

    def __init__(self, workspace, name):
        self.workspace, self.port, self.url = workspace, workspace.server_port, workspace.url
        self.volume = workspace.add_volume(name)
        self.root = f"{self.volume}/{PREFIX}"
        self.settings = {
            "type": "databricks",
            "host": self.url,
            "path": self.root,
            "token": databricks_files.TOKEN,
        }
        self.client = self.connect(auth_type="pat", token=databricks_files.TOKEN)

    def connect(self, **credential):
        """The official SDK's plain Files API, without its detours through presigned cloud addresses."""
        from databricks.sdk.core import ApiClient, Config
        from databricks.sdk.service.files import FilesAPI

        return FilesAPI(ApiClient(Config(host=self.url, **credential)))

    def every_key(self, folder=None):
        keys = []
        for entry in self.client.list_directory_contents(folder or self.volume):
            keys += (
                self.every_key(entry.path)
                if entry.is_directory
                else [entry.path.removeprefix(f"{self.root}/")]
            )
        return keys

    def read(self, key):
        with self.client.download(f"{self.root}/{key}").contents as content:
            return content.read()

    def write(self, key, content):
        self.client.upload(f"{self.root}/{key}", io.BytesIO(content), overwrite=True)


@pytest.fixture(scope="session")
def store_servers(tmp_path_factory):
    """Gives the one server of a kind."""
    makers = {
        "s3": lambda: minio_server(tmp_path_factory.mktemp("minio")),
        "azure": lambda: azurite_server(tmp_path_factory.mktemp("azurite")),
        "databricks": databricks_files.Workspace,
    }
    running = {}
    with contextlib.ExitStack() as stack:

        def server_of(kind):
            if kind not in running:
                running[kind] = stack.enter_context(makers[kind]())
            return running[kind]

        yield server_of


@pytest.fixture
def new_store(store_servers, tmp_path, monkeypatch):
    """Makes an empty folder, bucket, container or volume."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in os.environ.keys() - environment().keys():
        if name.startswith(("AWS_", "AZURE_", "DATABRICKS_")):
            monkeypatch.delenv(name)  # the vendors' clients would heed them

    def make(kind):
        name = f"store{secrets.token_hex(6)}"
        if kind == "local":
            return LocalStore(tmp_path / name)
        return {"s3": S3Store, "azure": AzureStore, "databricks": DatabricksStore}[kind](
            store_servers(kind), name
        )

    return make


@pytest.fixture(params=KINDS)
def store(request, new_store):
    return new_store(request.param)


@pytest.fixture(params=CLOUD_KINDS)
def cloud_store(request, new_store):
    return new_store(request.param)
