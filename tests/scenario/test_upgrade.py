"""Before the restart that upgrades a gateway, `check` names what to mend, and changes nothing."""

import pytest

from support.pulls import change_job, pull
from support.stored import opened


@pytest.fixture
def old(new_gateway):
    with opened(new_gateway(), "v0.1") as gateway:
        yield gateway


def check(gateway, code=0):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in gateway.folder.rglob("*")}

    before = files()
    said = gateway.run("check", code=code).stderr
    assert files() == before
    return said


def test_what_will_behave_differently_is_named_until_the_first_start(old):
    fields = {"a": {"const": 1}, "b": {"const": 2}, "c": {"type": "string", "nullable": True}}
    schema = {"$schema": "http://json-schema.org/draft-04/schema#", "properties": fields}
    old.add_table("visit", schema, transform={"stamp": "_by"})
    old.configure(
        defaults=old.settings["defaults"] | {"transform": {"drop": ["/ssn"]}}, limits={"quarantine_bytes": 10}
    )
    said = check(old)
    for words in [
        'table visit: "const" was ignored',
        'table visit: "nullable" was ignored',
        "table visit: the default's rule for /ssn",
        "table visit: its rejects will be deleted after 30 days",
        "client acme is past limits.quarantine_bytes",
        "pulls.orders: a bucket is now taken 15m",
        "sources.wh: columns now keep their exact names",
        "chmod -R o=",
    ]:
        assert said.count(words) == 1, words
    assert "table meal: the default's" not in said
    change_job(old, delay=0)
    assert "pulls.orders" not in check(old)
    old.start().stop()
    assert "upgrade:" not in check(old)


def test_a_job_that_its_checkpoints_would_stop_is_named(old):
    job = old.settings["pulls"]["orders"]
    old.configure(pulls={"sales": job})
    assert '"renamed_from": "orders"' in check(old, code=2)
    old.configure(pulls={"sales": job | {"renamed_from": "orders"}})
    check(old)
    old.configure(pulls={"orders": job})
    pull(old, 2)
    change_job(old, table="meal")
    assert 'has changed from "orders" to "meal"' in check(old, code=2)
