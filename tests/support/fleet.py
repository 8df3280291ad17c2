"""Replicas of one gateway on one database. Import the fixture `new_fleet`, and those of support.postgres."""

import hashlib
import secrets

import pytest

from support.gateway import MEAL_SCHEMA, Client


class Fleet:
    """Each replica has its own folder and `state`. Their files are the same, and they land in one folder."""

    def __init__(self, replicas, url, **settings):
        self.replicas = replicas
        landing = replicas[0].folder.with_name(f"{replicas[0].folder.name}-landing")
        landing.mkdir()
        for replica in replicas:
            (replica.folder / "landing").symlink_to(landing)
            replica.env["FLEET_URL"] = url  # change it to give one replica another way to the database
        self.configure(**settings | {"fleet": {"postgres": "${FLEET_URL}"} | settings.get("fleet", {})})

    def __getitem__(self, index):
        return self.replicas[index]

    def __len__(self):
        return len(self.replicas)

    def write(self, path, content):
        for replica in self:
            replica.write(path, content)

    def configure(self, **settings):
        for replica in self:
            replica.configure(**settings)

    def add_table(self, name, schema=MEAL_SCHEMA, **settings):
        for replica in self:
            replica.add_table(name, schema, **settings)

    def add_client(self, name, **policy):
        """Returns the client once for each replica."""
        key = secrets.token_urlsafe(32)
        keys = [{"id": "k1", "sha256": hashlib.sha256(key.encode()).hexdigest()}]
        self.write(f"policies/{name}.json", {"keys": keys} | policy)
        return [Client(replica, name, key) for replica in self]

    def start(self):
        for replica in self:
            replica.start()
        return self

    def stop(self):
        for replica in self:
            replica.stop()

    def landed(self, table):
        return self[0].landed(table)


@pytest.fixture
def new_fleet(database, new_gateway):
    """Makes fleets that are not yet serving. Members of `fleet=` are added to its "postgres"."""

    def make(size=2, url=None, **settings):
        return Fleet([new_gateway() for _ in range(size)], url or database.url, **settings)

    return make
