"""The README's first screen, run as it is printed, against the example gateway that scripts/run serves."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support.gateway import ROOT, environment, wait_for


def test_a_post_is_followed_by_a_query_on_the_typed_table(new_gateway):
    gateway = new_gateway(**json.loads((ROOT / "landfall.json").read_text()) | {"listen": "127.0.0.1:0"})
    shutil.copytree(ROOT / "schemas", gateway.folder / "schemas", dirs_exist_ok=True)
    key = gateway.run("key", "add", "demo", "--admin").stdout.strip()
    gateway.start()
    session = re.search(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    (post, reply), (query, rows) = (
        step.split("\n", 1) for step in re.split(r"^\$ ", session, flags=re.M)[1:]
    )

    def run(command):
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        command = command.replace("http://127.0.0.1:8080", gateway.url)
        env = environment({"KEY": key, "PATH": path, "PYTHONUTF8": "1"})
        return subprocess.run(
            command, shell=True, cwd=gateway.folder, env=env, capture_output=True
        ).stdout.decode()

    assert json.loads(run(post)) | {"id": ""} == json.loads(reply) | {"id": ""}
    wait_for(lambda: run(query) == rows, "the README's rows")
    assert len(gateway.landed("meal")) == 1
    script = (ROOT / "scripts/run").read_text()
    assert re.search(r"-d '.*?'", post)[0] in script and query in script
