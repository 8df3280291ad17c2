"""Runs docs/azure-functions.md, and checks what it says will change."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pydantic
import pytest

from support.gateway import BINARY, ROOT, environment, write_atomically

PAGE = (ROOT / "docs/azure-functions.md").read_text()
FUNCTION_KEY = "Zm9yLXRlc3RzLW9ubHktMDEyMzQ1Njc4OWFiY2RlZmdoaWprbG1u=="
MEAL = {"user_id": "u-1", "eaten_at": "2026-03-01T08:15:00Z", "kcal": 310}


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def moved(new_gateway):
    gateway = new_gateway()
    models, export = blocks("python")
    files = {
        "models.py": models,
        "export.py": export,
        "old/1.json": [MEAL],
        "acme.key": FUNCTION_KEY + "\r\n",
    }
    for name, content in files.items():
        write_atomically(gateway.folder / name, content)
    path = os.pathsep.join([str(BINARY.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    for commands in blocks("sh"):
        subprocess.run(
            ["sh", "-ec", commands], cwd=gateway.folder, env=environment({"PATH": path}), check=True
        )
    gateway.model = runpy.run_path(str(gateway.folder / "models.py"))["Meal"]
    return gateway.start()


def verdicts(gateway, record):
    """Whether Pydantic takes the record, and whether the gateway does."""
    status = gateway.request("POST", "/api/meal", record, {"x-functions-key": FUNCTION_KEY}).status
    assert status in (200, 422)
    try:
        gateway.model.model_validate_json(json.dumps(record))
    except pydantic.ValidationError:
        return False, status == 200
    return True, status == 200


def test_senders_keep_their_keys_and_their_verdicts(moved):
    assert moved.request("POST", f"/api/meal?code={FUNCTION_KEY}", MEAL | {"extra": 1}).status == 200
    assert moved.landed("meal") == [MEAL | {"extra": 1}]
    for change in ({}, {"note": None}, {"note": "toast"}, {"kcal": 310.0}):
        assert verdicts(moved, MEAL | change) == (True, True)
    for change in ({"kcal": 5001}, {"kcal": 1.5}, {"user_id": ""}, {"eaten_at": "soon"}, {"note": 5}):
        assert verdicts(moved, MEAL | change) == (False, False)


def test_the_warnings_are_true_and_the_remedies_work(moved):
    coerced, tester = MEAL | {"kcal": "42"}, MEAL | {"user_id": "test-1"}
    naive = MEAL | {"eaten_at": "2026-03-01T08:15:00"}
    assert [verdicts(moved, each) for each in (coerced, naive, tester)] == [
        (True, False),
        (True, False),
        (False, True),
    ]

    schema = json.loads((moved.folder / "schemas/meal.json").read_text())
    schema["properties"]["kcal"] |= {"type": ["integer", "string"], "pattern": "^[0-9]+$"}
    schema["properties"]["user_id"]["not"] = {"pattern": "^test-"}
    moved.add_table("meal", schema, naive_times=True)

    assert [verdicts(moved, each) for each in (coerced, naive, tester)] == [
        (True, True),
        (True, True),
        (False, False),
    ]
