"""The manual: its generated reference, the JSON Schemas for editors, and its links."""

import json
import re
import subprocess
import sys

import pytest
from jsonschema import Draft202012Validator

from support.gateway import BINARY, ROOT, landfall

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def validator(name):
    schema = json.loads((DOCS / f"{name}.schema.json").read_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_reference_is_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/reference", BINARY, tmp_path], check=True)
    for name in "settings.md", "landfall.schema.json", "policy.schema.json":
        assert (DOCS / name).read_text() == (tmp_path / name).read_text(), "run scripts/reference"


def test_every_setting_is_explained():
    assert not re.findall(r"^.*\|  \|$", (DOCS / "settings.md").read_text(), re.M)


@pytest.mark.parametrize(("name", "at_least"), [("landfall", 15), ("policy", 1)])
def test_the_manuals_examples_fit_the_schema(name, at_least):
    judge = validator(name)
    examples = [(ROOT / "landfall.json").read_text()] if name == "landfall" else []
    for page in PAGES:
        for text in re.findall(r"^```json\n(\{.*?)^```", page.read_text(), re.S | re.M):
            first_key = re.search(r'"(.*?)"', text)[1]
            if first_key in judge.schema["properties"] and first_key != "$schema":
                examples.append(text)
    assert len(examples) >= at_least
    for text in examples:
        judge.validate(json.loads(text))


@pytest.mark.parametrize(
    ("name", "document"),
    [
        ("landfall", {"listn": "x"}),
        ("landfall", {"limits": {"depth": 513}}),
        ("landfall", {"limits": {"depth": "deep"}}),
        ("landfall", {"sinks": {"a": {"type": "tape"}}}),
        ("landfall", {"sinks": {"a": {"type": "s3"}}}),
        ("landfall", {"sinks": {"a": {"type": "local", "bucket": "raw"}}}),
        ("landfall", {"sinks": {"a": {"type": "local", "buffer": {"gzipp": True}}}}),
        ("landfall", {"defaults": {"path": "/"}}),
        ("landfall", {"tables": {"meal": {"on_invalid": "drop"}}}),
        ("landfall", {"publish": {"portal": "https://data.example"}}),
        ("landfall", {"pulls": {"orders": {"table": "orders"}}}),
        ("policy", {"keys": [{"id": "k1"}]}),
        ("policy", {"admin": "yes"}),
    ],
)
def test_the_schema_marks_a_mistake(name, document):
    assert not validator(name).is_valid(document)


def test_files_may_name_their_schema(tmp_path):
    landfall("init", tmp_path)
    settings = {"$schema": "./landfall.schema.json", "limits": {"depth": "${DEPTH}"}}
    policy = {"$schema": "../policy.schema.json"}
    validator("landfall").validate(settings)
    (tmp_path / "landfall.json").write_text(json.dumps(settings))
    (tmp_path / "policies/acme.json").write_text(json.dumps(policy))
    for command in ["key", "add", "acme", "--grant", "event"], ["check"]:
        landfall(*command, cwd=tmp_path, env={"DEPTH": "9"})
    edited = json.loads((tmp_path / "policies/acme.json").read_text())
    assert edited["$schema"] == policy["$schema"]
    validator("policy").validate(edited)


def test_the_index_lists_every_page():
    listed = set(re.findall(r"\]\(([\w-]+\.md)\)", (DOCS / "README.md").read_text()))
    assert listed == {page.name for page in DOCS.glob("*.md")} - {"README.md"}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / name if name else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor and target.exists() else []
            anchors = ["", *(re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings)]
            if not target.exists() or anchor not in anchors:
                broken.append((page.name, name, anchor))
    assert not broken
