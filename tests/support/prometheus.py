"""A real Prometheus that has the shipped alert rules."""

import json
from urllib.request import ProxyHandler, build_opener

import yaml

from support.gateway import ROOT
from support.servers import Server

RULES = ROOT / "monitoring/alerts.yml"


def ask(prometheus, path):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{prometheus.port}/api/v1/{path}") as reply:
        return json.load(reply)["data"]


def running_prometheus(folder, jobs):
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES)],
        "scrape_configs": jobs,
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
    return Server("prometheus", folder, lambda server: ask(server, "rules"))


def source_text():
    """The server's C, in which its metrics and log events are named."""
    parts = "lib", "handlers", "server"
    return "".join(path.read_text() for part in parts for path in (ROOT / part).rglob("*.c"))
