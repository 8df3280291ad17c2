"""Runs docs/azure-functions.md, and checks what it says will change."""

import json
import os
import re
import runpy
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated
from uuid import UUID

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


def test_what_pydantic_hid_does_not_land_in_clear(moved):
    models = """
from pydantic import BaseModel, Field, SecretStr

class Meal(BaseModel):
    pin: SecretStr
    token: str = Field(exclude=True)
"""
    write_atomically(moved.folder / "models.py", models)
    subprocess.run([sys.executable, "-B", "export.py"], cwd=moved.folder, check=True)
    for dropped, secret in (([], "/pin"), (["/pin"], "/token")):
        moved.configure(tables={"meal": {"transform": {"drop": dropped}}})
        assert f"marks {secret} as" in moved.run("check", code=2).stderr
    moved.configure(tables={"meal": {"transform": {"drop": ["/pin", "/token"]}}})
    assert moved.request("POST", f"/api/meal?code={FUNCTION_KEY}", {"pin": "1", "token": "2"}).status == 200
    assert moved.landed("meal") == [{}]


SHORT = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, max_length=2)]
DIFFERENCES = [
    (bool, 1, (True, False)),
    (bool, "yes", (True, False)),
    (set[int], [1, 1], (True, False)),
    (UUID, "0123456789ab4def8123456789abcdef", (True, False)),
    (datetime, "2026-03-01", (True, False)),
    (datetime, "2026-03-01T08:15Z", (True, False)),
    (timedelta, 90, (True, False)),
    (SHORT, " ab ", (True, False)),
    (pydantic.HttpUrl, "ftp://example.org/", (False, True)),
    (pydantic.PastDate, "2999-01-01", (False, True)),
]


def test_the_listed_differences_in_verdicts_are_real(moved):
    for kind, value, expected in DIFFERENCES:
        moved.model = pydantic.create_model("Meal", value=(kind, ...))
        moved.add_table("meal", moved.model.model_json_schema())
        assert verdicts(moved, {"value": value}) == expected, (kind, value)
