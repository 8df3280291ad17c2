"""kill -9 leaves the page cache whole, so it cannot show a missing sync. These simulated power cuts can.

POWER_CUTS is how many each story gets, and POWER_SEED varies the stories and the cuts.
"""

import os
import random
import tempfile
from pathlib import Path

import pytest

from support import stories
from support.power import can_name_sites

CUTS = int(os.environ.get("POWER_CUTS", "5"))
SEED = int(os.environ.get("POWER_SEED", "1"))

# Each story, with the syncs that it shows to be needed. For each of those: what a cut drops once the sync is
# taken out and, unless it comes at the story's end, the change after which it comes.
NEEDED = {
    stories.Direct: {"sync_together: syncfs": ["write */incoming/*"]},
    stories.Buffered: {
        "SQLite: database": ["write */idempotency.db"],
        "SQLite: journal": ["resize */idempotency.db-journal"],
        "SQLite: folder": ["link */receipts.db"],
        "file_replace: folder_sync": ["link */checkpoint.json", "link */incoming/*.json"],
        "journal_sync: fsync": ["write *.notes", "unlink *.log"],
        "journal_sync: folder_sync": ["link *.notes", "unlink *.log"],
        "remove_file: folder_sync": ["unlink *.seal"],
    },
    stories.Delta: {},
    stories.DeltaUpkeep: {},
    stories.Replay: {"local_remove: folder_sync": ["unlink *.body"]},
    stories.Outage: {
        "begin_segment: folder_sync": ["link *.log", "write *.seal"],
        "write_group: fsync": ["write *.log"],
        "seal_close: fsync": ["write *.seal"],
        "appender_close: folder_sync": ["link *.seal"],
        "file_replace: fsync": ["write */receipts/format"],
        "open_file: folder_sync": ["link */usage-spool/v1/*"],
        "keep_lines: fsync": ["write */usage-spool/*"],
    },
    stories.Kills: {
        "folder_make: folder_sync": ["link ./landing"],
        "sync_alone: fsync": ["write */incoming/*"],
        "sync_folders: folder_sync": ["link */incoming/meal/*"],
        "recover_segment: fsync": ["write *.log"],
    },
    stories.KilledCommit: {"store_sync_found: folder_sync": ["link */_delta_log/*"]},
    stories.KilledDrain: {"sync_journal: fsync": ["resize */idempotency.db-journal"]},
    stories.KilledReplay: {},
    stories.Erasure: {"sync_disk: syncfs": ["unlink */_staging/*"]},
}

# The readiness probe keeps nothing: it syncs to learn whether the disk can. test_health.py shows that.
KEEP_NOTHING = {"write_state: fsync"}


@pytest.fixture(params=NEEDED, ids=lambda story: story.__name__)
def story(request):
    """In memory where it can be, as the recoveries' own syncs prove nothing."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as folder:
        story = request.param(Path(folder).resolve(), SEED)
        try:
            yield story.record()
        finally:
            if story.gateway.process:
                story.gateway.kill()


def test_the_promises_hold_after_a_power_cut(story):
    chance = random.Random(SEED)
    story.survives(story.trace.random_cut(chance, story.trace.end + 1))
    for _ in range(CUTS - 1):
        story.survives(story.trace.random_cut(chance))


@pytest.mark.parametrize("story", [stories.Erasure], indirect=True)
def test_a_database_that_was_cut_in_mid_commit_is_no_fault(story):
    story.survives(next(story.trace.cuts_dropping("nothing", after="write */rejects.db")))


def breaks_a_promise(story, cut):
    try:
        story.survives(cut)
    except AssertionError:
        return True
    return False


@pytest.mark.skipif(
    not can_name_sites(), reason="only the build of scripts/test can name the callers of a sync"
)
def test_a_promise_breaks_when_any_one_sync_is_taken_out(story):
    trace = story.trace
    assert not {sync.site for sync in trace.syncs}.difference(KEEP_NOTHING, *NEEDED.values()), (
        "add it to NEEDED"
    )
    for site, harm in NEEDED[type(story)].items():
        cuts = zip(trace.cuts_dropping(*harm, without=site), trace.cuts_dropping(*harm), strict=True)
        harmless = next((with_it for without, with_it in cuts if breaks_a_promise(story, without)), None)
        assert harmless, f"nothing is lost without {site}"
        story.survives(harmless)
