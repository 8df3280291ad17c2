"""What the tests of Delta tables share."""

import json

import pytest
from deltalake import DeltaTable

from support.disk import meal_gateway, segments
from support.erasure import files_under
from support.gateway import MEAL_SCHEMA, wait_for
from support.stores import AZURE_ACCOUNT, AZURE_KEY, S3_KEYS


class Lake:
    """A store with one Delta table in it."""

    def __init__(self, store, table="meal"):
        self.store, self.folder = store, f"incoming/{table}"
        self.settings = store.settings | {"format": "delta", "buffer": {"flush_seconds": "20ms"}}
        self.options = None
        if store.kind == "local":
            self.path = self.uri = store.folder / self.folder
            return
        self.settings["prefix"] = "lake"
        if store.kind == "s3":
            self.uri = f"s3://{store.bucket}/lake/{self.folder}"
            self.options = {f"aws_{name}": value for name, value in S3_KEYS.items()}
            self.options |= {"aws_endpoint_url": store.url, "aws_region": "us-east-1", "allow_http": "true"}
        else:
            self.uri = f"az://{store.container}/lake/{self.folder}"
            self.options = {"account_name": AZURE_ACCOUNT, "account_key": AZURE_KEY, "allow_http": "true"}
            self.options["use_emulator"] = "true"  # Azurite cannot start a listing from a name

    def gateway(self, new_gateway, **settings):
        return meal_gateway(new_gateway, sinks={"landing": self.settings | settings})

    def open(self):
        return DeltaTable(self.uri, storage_options=self.options)

    def rows(self, **how):
        return sorted(self.open().to_pyarrow_table(**how).to_pylist(), key=lambda row: row["id"])

    def ids(self):
        return [row["id"] for row in self.rows()]

    def objects(self):
        """All that the store holds, under any prefix."""
        store = self.store
        if store.kind == "local":
            return dict(files_under(store.folder))
        if store.kind == "s3":
            keys = [item["Key"] for item in store.client.list_objects_v2(Bucket=store.bucket)["Contents"]]
            return {key: store.client.get_object(Bucket=store.bucket, Key=key)["Body"].read() for key in keys}
        return {name: store.client.download_blob(name).readall() for name in store.client.list_blob_names()}

    def commit_path(self, version):
        return self.path / "_delta_log" / f"{version:020}.json"

    def actions(self, version, kind):
        lines = self.commit_path(version).read_text().splitlines()
        return [action[kind] for action in map(json.loads, lines) if kind in action]


@pytest.fixture
def lake(new_store):
    return Lake(new_store("local"))


@pytest.fixture(params=["local", "s3", "azure"])
def any_lake(request, new_store, monkeypatch):
    store = new_store(request.param)
    if store.kind == "azure":
        monkeypatch.setenv("AZURITE_BLOB_STORAGE_URL", store.url)
    return Lake(store)


def land(gateway, *records):
    """A commit for each."""
    for record in records:
        assert gateway.acme.post("meal", record if isinstance(record, dict) else {"id": record}).status == 202
        wait_for(lambda: not segments(gateway), "the drain")


def cat(gateway, table="meal"):
    return sorted(map(json.loads, gateway.run("cat", table).stdout.splitlines()), key=lambda row: row["id"])


def with_properties(**properties):
    return MEAL_SCHEMA | {"properties": MEAL_SCHEMA["properties"] | properties}
