"""A real CKAN, on a real PostgreSQL, Redis and Solr. Import `ckan`, and `postgres` which it needs."""

import csv
import io
import json
import signal
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.servers import Server

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url, data=None, headers=None):
    """The status and the body."""
    try:
        with OPENER.open(urllib.request.Request(url, data, headers or {}), timeout=120) as reply:
            return reply.status, reply.read()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read()


def rows_behind(url):
    status, body = fetch(url)
    assert status == 200, body
    return list(csv.reader(io.StringIO(body.decode(), newline=""), strict=True))


class Ckan(Server):
    """Its users are `gateway` and `editor` in the organisation `city`, and `stranger` in `county`."""

    def __init__(self, folder):
        super().__init__("ckan", folder, lambda _: fetch(f"{self.url}/api/3/action/status_show")[0] == 200, 2)
        self.url = f"http://127.0.0.1:{self.port}"

    def token(self, user):
        return json.loads((self.folder / "tokens.json").read_text())[user]

    def call(self, action, user="editor", **arguments):
        """The result, or None for what is not found."""
        headers = {"Authorization": self.token(user), "Content-Type": "application/json"}
        status, body = fetch(f"{self.url}/api/3/action/{action}", json.dumps(arguments).encode(), headers)
        assert status in (200, 404), body
        return json.loads(body).get("result")

    def package(self, name):
        return self.call("package_show", id=name)


@pytest.fixture(scope="module")
def ckan(postgres, tmp_path_factory):
    solr = Server("solr", tmp_path_factory.mktemp("solr"), lambda _: fetch(f"{core}/select?q=x")[0] == 200)
    core = f"http://127.0.0.1:{solr.port}/solr/ckan"
    portal = Ckan(tmp_path_factory.mktemp("ckan"))
    (portal.folder / "database").write_text(postgres.new_database().url)
    (portal.folder / "solr").write_text(core)
    try:
        with ThreadPoolExecutor() as together:
            list(together.map(Server.start, (solr, portal)))
        yield portal
    finally:
        portal.stop(signal.SIGKILL)
        solr.stop(signal.SIGKILL)
