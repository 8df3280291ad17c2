"""What a release left in a fleet's database still opens whole, and other readers open its typed files."""

import pyarrow.parquet
import pytest
from deltalake import DeltaTable

from scenario.test_stored_formats import (  # noqa: F401
    printed,
    test_a_blocked_person_stays_out_and_one_who_was_only_erased_may_return,
    test_a_published_dataset_keeps_its_place_on_the_portal,
    test_a_pull_goes_on_where_it_stopped,
    test_a_spool_is_delivered_without_its_source,
    test_a_webhooks_delivery_is_remembered_and_its_reject_replayed,
    test_an_unfinished_erasure_is_finished,
    test_each_idempotency_key_gets_its_first_reply,
    test_receipts_are_read_back_with_what_was_still_in_the_journal,
    test_the_audit_trail_goes_on_with_what_was_waiting,
    test_the_backlog_drains_into_the_file_that_was_planned,
    test_the_rejects_are_listed_and_replayed_once,
)
from support.postgres import database, postgres  # noqa: F401
from support.stored import FIXTURES, opened


@pytest.fixture
def old(new_gateway, database):
    database.run((FIXTURES / "v0.2/fleet/database.sql").read_text())
    with opened(new_gateway(fleet={"postgres": database.url}), "v0.2/fleet") as gateway:
        yield gateway


@pytest.fixture
def recent(old):
    return old


def test_the_replica_is_known_to_its_fleet(old):
    [replica] = printed(old, "fleet")["replicas"]
    assert replica["state"] == "stopped" and replica["id"] in (old.folder / "state/replica.json").read_text()


def test_other_engines_read_the_tables_once_they_have_been_added_to(old):
    old.run("drain", "--timeout", "60s")
    delta = DeltaTable(old.folder / "delta/incoming/visit").to_pyarrow_table()
    for table in (delta, pyarrow.parquet.read_table(old.folder / "parquet/incoming/visit")):
        assert sorted(table["person"].to_pylist()) == ["al", "bo", "cy"]
