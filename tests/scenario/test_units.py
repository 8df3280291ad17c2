"""Runs the cmocka programs, so that one report covers every test."""

import re
import subprocess

import pytest

from support.gateway import BINARY, ROOT, environment


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "tests" / "unit").glob("test_*.c")))
def test_unit_program_passes(name, tmp_path):
    done = subprocess.run(
        [BINARY.parent / name], cwd=tmp_path, env=environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "[  PASSED  ]" in done.stderr
    if missing := re.search("NO PUBLIC TEST DATA.*", done.stderr):
        pytest.skip(missing[0])
