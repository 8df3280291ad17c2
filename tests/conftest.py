import os
from pathlib import Path

import pytest

from support.gateway import ROOT, Gateway


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file of tests/real stays with one worker, so that its servers start once. Other tests go singly."""
    for item in items:
        if item.path.parent.name == "real":
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture
def new_gateway(tmp_path):
    """Makes gateway folders that are not yet serving. Each must stop cleanly at the end."""
    made = []

    def make(**settings):
        made.append(Gateway(tmp_path / f"gateway{len(made)}", **settings))
        return made[-1]

    yield make
    problems = []
    for each in made:
        try:
            each.stop()
        except AssertionError as problem:
            problems.append(problem)
    assert not problems, problems[0]


@pytest.fixture
def gateway(new_gateway):
    """A running gateway with the table `meal`, and the clients `acme` (who may write it) and `admin`."""
    made = new_gateway()
    made.add_table("meal")
    made.acme = made.add_client("acme", grants={"meal": ["write"]})
    made.admin = made.add_client("admin", admin=True)
    return made.start()


@pytest.fixture(scope="session")
def public_data():
    """The folder of public test data, which is not part of the repository."""
    folder = Path(os.environ.get("LANDFALL_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"NO PUBLIC TEST DATA at {folder}: see docs/development.md")
    return folder


@pytest.fixture(autouse=True)
def send_state(tmp_path, monkeypatch):
    """Where `landfall send` keeps its ledger, in place of the home folder."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg"))
    return tmp_path / "xdg" / "landfall"
