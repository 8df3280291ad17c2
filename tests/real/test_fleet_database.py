"""The state's unit tests again, on a real PostgreSQL and through a real PgBouncer."""

import subprocess

from support.gateway import BINARY, environment
from support.postgres import database, pooled, postgres  # noqa: F401


def run_unit_tests(database, folder):
    env = environment({"LANDFALL_TEST_POSTGRES": database.url})
    done = subprocess.run([BINARY.parent / "test_state"], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "SKIPPED" not in done.stdout, done.stdout + done.stderr
    assert database.run("SELECT count(*) FROM pg_tables WHERE tablename = 'things'") == [(4,)]
    assert database.run("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == [(0,)]


def test_the_state_behaves_alike_on_postgresql(database, tmp_path):
    run_unit_tests(database, tmp_path)


def test_and_through_a_pooler_in_transaction_mode(pooled, tmp_path):
    run_unit_tests(pooled, tmp_path)
