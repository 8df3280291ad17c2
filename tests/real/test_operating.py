"""The dashboard on a real Prometheus, and the operator's page against the rules and the program."""

import json
import re
from urllib.parse import urlencode

import pytest
import yaml

from support.gateway import ROOT, free_port, landfall, wait_for
from support.prometheus import RULES, ask, running_prometheus, source_text
from support.pulls import add_job

DASHBOARD = json.loads((ROOT / "monitoring/dashboard.json").read_text())
PANELS = DASHBOARD["panels"]
QUERIES = [(panel["title"], target["expr"]) for panel in PANELS for target in panel.get("targets", [])]
VARIABLES = {"$job": "landfall", "$instance": ".*", "$table": ".*", "$__rate_interval": "1m"}
PAGE = (ROOT / "docs/operating.md").read_text()

# These take a fleet, a portal or a rare fault. Their queries must run, but need find nothing.
UNSEEN = re.compile(r"landfall_(fleet|publish|delta|expiry|usage|state|log|audit|rejects|records_blocked)_")


def test_the_dashboard_names_only_real_metrics_and_their_labels():
    manual = (ROOT / "docs/monitoring.md").read_text()
    labels = {}
    for names, own in re.findall(r"^\| (`landfall_.*?) \|(.*?)\|", manual, re.M):
        labels |= dict.fromkeys(re.findall(r"\w+", names), {"job", "instance", *re.findall(r"\w+", own)})
    labels["landfall_request_duration_seconds_bucket"] = labels["landfall_request_duration_seconds"] | {"le"}
    for panel in PANELS:
        for target in panel.get("targets", []):
            query = target["expr"]
            grouped = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))))
            assert set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", ""))) <= grouped, query
            for name in re.findall(r"landfall_\w+", query):
                assert grouped | set(re.findall(r'(\w+)(?:=~?|!=)"', query)) <= labels[name], query


def test_the_dashboards_panels_do_not_overlap():
    cells = [
        (x, y)
        for at in (panel["gridPos"] for panel in PANELS)
        for x in range(at["x"], at["x"] + at["w"])
        for y in range(at["y"], at["y"] + at["h"])
    ]
    assert len(set(cells)) == len(cells) and max(x for x, _ in cells) == 23
    assert len({panel["id"] for panel in PANELS}) == len(PANELS)


@pytest.fixture
def busy(new_gateway):
    """A gateway to which a little of everything has happened."""
    gateway = new_gateway(
        sinks={
            "landing": {"type": "local", "path": "landing", "format": "parquet"},
            "broken": {"type": "local", "path": "landfall.json/lake"},
            "behind": {"type": "local", "path": "landfall.json/pond", "buffer": {"flush_seconds": 1}},
        },
        defaults={"sinks": ["landing"]},
        metrics_listen=f"127.0.0.1:{free_port()}",
    )
    gateway.add_table("meal", expect_every="1h")
    gateway.add_table("dose", sinks=["broken"])
    gateway.add_table("walk", sinks=["behind"])
    add_job(gateway, {"type": "odbc", "connection": "Driver=SQLite3;Database=:memory:"})
    gateway.add_client("acme", keys=[{"id": "k1", "sha256": "ab" * 32, "expires": "2090-01-01T00:00:00Z"}])
    admin = gateway.add_client("admin", admin=True)
    gateway.start().write("schemas/typo.json", "{")
    bodies = [("meal", {"id": 1, "extra": 2}), ("meal", {}), ("dose", {"id": 1}), ("walk", {"id": 1})]
    assert [admin.post(*body).status for body in bodies] == [200, 422, 503, 202]
    assert admin.get(f"/api/meal/files/{gateway.files('incoming', 'meal')[0].name}").status == 200
    return gateway


def test_every_query_of_the_dashboard_runs_and_finds_the_gateway(busy, tmp_path):
    def filled(query):
        return re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], query)

    def find(query):
        return ask(prometheus, f"query?{urlencode({'query': filled(query)})}")["result"]

    job = {"job_name": "landfall", "static_configs": [{"targets": [busy.settings["metrics_listen"]]}]}
    with running_prometheus(tmp_path, [job]) as prometheus:
        for title, query in QUERIES:
            find(query)  # one that is wrong gets 400 or 422
            if not UNSEEN.search(query):
                # A figure that falls back on 0 must find its series too.
                bare = query.removesuffix(" or vector(0)").replace(" > 0) /", ") /")
                wait_for(lambda bare=bare: find(bare), f"{title}: {bare}")
        expected = {"job": "landfall", "instance": busy.settings["metrics_listen"], "table": "meal"}
        for variable in DASHBOARD["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert expected.pop(variable["name"]) in [each["metric"][label] for each in find(series)]
        assert not expected


def test_the_page_has_each_alert_under_its_severity_with_its_delay():
    sections = {}
    for severity, heading in ("critical", "Critical alerts"), ("warning", "Warnings"):
        for section in PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0].split("\n### ")[1:]:
            name, meaning, *actions = section.strip().split("\n\n")
            assert actions, f"{name} says nothing to do"
            sections[name] = severity, meaning
    (group,) = yaml.safe_load(RULES.read_text())["groups"]
    assert set(sections) == {rule["alert"] for rule in group["rules"]}
    for rule in group["rules"]:
        severity, meaning = sections[rule["alert"]]
        assert severity == rule["labels"]["severity"], rule["alert"]
        if "for" in rule:
            assert f" {rule['for'].removesuffix('m')} minutes" in meaning, rule["alert"]


def test_the_page_names_only_real_commands_events_and_settings():
    for words, flags in set(re.findall(r"`landfall ([a-z ]+?)((?: --[\w-]+)*)`", PAGE)):
        usage = landfall(*words.split(), "--help").stdout
        assert [word for word in (words + flags).split() if word not in usage] == []
    events = {name for pair in re.findall(r"event `(\w+)`(?: or `(\w+)`)?", PAGE) for name in pair if name}
    source = source_text()
    assert len(events) > 5 and [name for name in events if f'"{name}"' not in source] == []
    settings = (ROOT / "docs/settings.md").read_text()
    keys = set(re.findall(r"`(?:\w+\.)?([a-z]+_[a-z_]+)`", PAGE)) - events
    assert keys and [key for key in keys if f"| `{key}` |" not in settings] == []
