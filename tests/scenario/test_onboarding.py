"""Runs docs/onboarding.md: its files, its commands as they stand, and the output that it shows."""

import json
import os
import re
import subprocess

from support.gateway import BINARY, ROOT, environment

PAGE = (ROOT / "docs/onboarding.md").read_text()
FILES = dict(re.findall(r"`(\w+\.jsonl)`[^`]*```jsonl\n(.*?)```", PAGE, re.DOTALL))
SESSIONS = re.findall(r"```console\n(.*?)```", PAGE, re.DOTALL)


def run_session(gateway, session):
    """In the output, "…" stands for an id or a time, and columns may be of any width."""
    lines = session.splitlines()
    script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
    shown = " ".join(word for line in lines if not line.startswith("$ ") for word in line.split())
    path = os.pathsep.join([str(BINARY.parent), os.environ["PATH"]])
    printed = subprocess.run(
        ["sh", "-c", script],
        cwd=gateway.folder,
        env=environment({"PATH": path, "LANDFALL_URL": gateway.url}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    ).stdout
    pattern = r"[\w:.-]+".join(map(re.escape, shown.split("…")))
    assert re.fullmatch(pattern, " ".join(printed.split())), f"{script}\n{printed}"


def test_a_new_providers_records_all_land_once(new_gateway):
    gateway = new_gateway()
    for name, content in FILES.items():
        gateway.write(name, content)
    gateway.start()
    for session in SESSIONS:
        run_session(gateway, session)
        gateway.reload()  # a reader takes longer than the server's two seconds

    sent = "".join(content for name, content in FILES.items() if name != "samples.jsonl")
    records = [json.loads(line.replace(",}", "}")) for line in sent.splitlines()]
    assert len(records) == 5
    assert sorted(gateway.landed("meal"), key=lambda record: record["id"]) == records
    assert gateway.files("bad_files", "meal") == gateway.files("bad_records", "meal") == []
