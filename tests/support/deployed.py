"""What the tests of deploy/ share: its tools, a gateway's folder, and a container's stand-in."""

import json
import shlex
import shutil
import subprocess

from support.gateway import ROOT, landfall

RECORD = {"name": "hello", "at": "2026-03-01T08:15:00Z"}
SECRETS = {"HASH_KEY": "made up for this test"}


def tool(name, folder, *arguments, code=0):
    """Runs one of the tools that tests/servers installs, and checks its exit code."""
    script = ROOT / "tests/servers" / name
    subprocess.run([script, "install"], check=True)
    done = subprocess.run([script, "run", folder, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == code, f"{done.stdout[-6000:]}\n{done.stderr[-6000:]}"
    return done


def owners_folder(folder, **settings):
    """The example's folder, with a secret in its settings and a key made without it. Returns the key."""
    shutil.copytree(ROOT / "deploy/gateway", folder, dirs_exist_ok=True)
    path = folder / "landfall.json"
    hashing = {"tables": {"event": {"transform": {"hash": ["/user"], "hash_key": "${HASH_KEY}"}}}}
    path.write_text(json.dumps(json.loads(path.read_text()) | hashing | settings))
    landfall("check", "--no-secrets", cwd=folder)
    return landfall("key", "add", "acme", "--grant", "event", cwd=folder).stdout.strip()


def start_as(gateway, *command):
    """Starts a container's own command in place of `landfall serve`, but on loopback."""
    line = shlex.join([*map(str, command), "--listen", "127.0.0.1:0"])
    return gateway.start(["sh", "-c", f"exec {line}"])


def post(gateway, key, headers=None):
    return gateway.request("POST", "/api/event", RECORD, {"X-API-Key": key} | (headers or {}))
