"""Runs clang-tidy on each file that has not already passed as it now stands.

    tidy.py BUILD-FOLDER CACHE-FOLDER FILE...

A file stands as it did while its preprocessed text, its flags, the checks and clang-tidy are the same."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

build, cache, *files = map(Path, sys.argv[1:])
commands = {
    (build / entry["file"]).resolve(): entry["command"]
    for entry in json.loads((build / "compile_commands.json").read_text())
}
checker = subprocess.check_output(["clang-tidy", "--version"]) + Path(".clang-tidy").read_bytes()


def pass_mark(file):
    """None if the file is not in the build, or does not preprocess."""
    if not (command := commands.get(file.resolve())):
        return None
    words = shlex.split(command)
    flags = words[: words.index("-MD")]  # the rest names the outputs and the source
    # Comments and macros stay in, since checks read them.
    text = subprocess.run([*flags, "-E", "-CC", "-dD", words[-1]], cwd=build, capture_output=True)
    if text.returncode:
        return None
    whole = (checker + command.encode() + text.stdout).replace(os.getcwdb(), b"")
    return cache / hashlib.sha256(whole).hexdigest()


def passes(file):
    mark = pass_mark(file)
    if mark and mark.exists():
        return True
    done = subprocess.run(["clang-tidy", "-p", build, "--quiet", file], capture_output=True, text=True)
    print(re.sub(r"(?m)^\d+ warnings? generated\.\n", "", done.stdout + done.stderr), end="", flush=True)
    if done.returncode == 0 and mark and mark == pass_mark(file):  # not edited meanwhile
        mark.touch()
    return done.returncode == 0


cache.mkdir(parents=True, exist_ok=True)
with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
    sys.exit(0 if all(list(pool.map(passes, files))) else 1)
