"""Tab, pressed in real shells on a terminal."""

import os
import pty
import re
import select
import subprocess

import pytest

from support.gateway import BINARY, ROOT, environment, landfall, wait_for

SCRIPTS = ROOT / "cli/completion"
SHELLS = {
    "bash": ["bash", "--norc", "-i"],
    "zsh": ["zsh", "-f", "-i"],
    "fish": ["fish", "--no-config", "-i"],
}
# Each shell's own way to run the line as `record LINE`, on Ctrl-T.
RECORDERS = {
    "bash": r"""bind '"\C-t": "\C-arecord \C-m"'""",
    "zsh": r"bindkey -e; bindkey -s '^T' '^Arecord ^M'",
    "fish": r"""bind \ct 'commandline -r "record "(commandline); commandline -f execute'""",
}
LOADERS = [
    ("bash", "source <(landfall completion bash)"),
    ("zsh", "autoload compinit; compinit -u -D; source <(landfall completion zsh)"),
    ("zsh", "fpath=(~/functions $fpath); autoload compinit; compinit -u -D"),
    ("fish", "landfall completion fish | source"),
]
# What is typed before Tab, and the words on the line after it.
LINES = {
    "landfall rej": ["rejects"],
    "landfall key rot": ["key", "rotate"],
    "landfall key add acme --grant meal:write,read --exp": [
        "key",
        "add",
        "acme",
        "--grant",
        "meal:write,read",
        "--expires",
    ],
    "landfall --config x.json ke": ["--config", "x.json", "key"],
    "landfall check --config sett": ["check", "--config", "settings.json"],
    "landfall check --config=sett": ["check", "--config=settings.json"],
    "landfall send meal my": ["send", "meal", "my lunch.json"],
    "landfall init s": ["init", "site/"],
    "landfall stats re": ["stats", "rebuild"],
    "landfall key add sett": ["key", "add", "sett"],
    "landfall nonsense ke": ["nonsense", "ke"],
}


@pytest.mark.parametrize(("shell", "loader"), LOADERS, ids=["bash", "zsh", "zsh-fpath", "fish"])
def test_tab_completes_commands_flags_and_files(shell, loader, tmp_path):
    home, work, recorded = tmp_path / "home", tmp_path / "work", tmp_path / "recorded"
    for folder in home / "bin", home / "functions", work / "site":
        folder.mkdir(parents=True)
    for path in work / "settings.json", work / "my lunch.json", recorded:
        path.touch()
    (home / "functions/_landfall").symlink_to(SCRIPTS / "landfall.zsh")
    (home / "bin/landfall").symlink_to(BINARY)
    (home / "bin/record").write_text(f'#!/bin/sh\nshift; IFS="|"; echo "$*" >>{recorded}\n')
    (home / "bin/record").chmod(0o755)
    # Without this folder, fish begins to read every manual page.
    (home / ".local/share/fish/generated_completions").mkdir(parents=True)
    env = {k: v for k, v in environment().items() if not k.startswith("XDG_")}
    env |= {"HOME": str(home), "PATH": f"{home}/bin:/usr/bin:/bin", "TERM": "xterm", "INPUTRC": "/dev/null"}

    terminal, device = pty.openpty()
    command = ["setsid", "--ctty", *SHELLS[shell]]
    process = subprocess.Popen(command, stdin=device, stdout=device, stderr=device, cwd=work, env=env)
    screen = bytearray()

    def enter(keys):
        lines = recorded.read_text().count("\n")
        os.write(terminal, keys.encode())

        def is_done():
            while select.select([terminal], [], [], 0)[0]:
                screen.extend(os.read(terminal, 65536))
            return recorded.read_text().count("\n") > lines

        wait_for(is_done, f"the answer to {keys!r}")
        return recorded.read_text().splitlines()[-1].split("|")

    try:
        enter(f"{loader}; {RECORDERS[shell]}; record ready\n")
        for typed, words in LINES.items():
            assert [word.rstrip("/") for word in enter(f"{typed}\t\x14")] == [
                word.rstrip("/") for word in words
            ]
    finally:
        print(screen.decode(errors="replace"))
        process.kill()
        process.wait()
        os.close(terminal)
        os.close(device)


def offers(*words):
    return [line.split("\t")[0] for line in landfall("__complete", *words).stdout.splitlines()]


def test_every_command_and_flag_of_the_help_is_offered():
    waiting, seen = [[]], 0
    while waiting:
        words, seen = waiting.pop(), seen + 1
        text, options = landfall(*words, "--help").stdout.split("\nOptions:\n")
        assert offers(*words, "--") == re.findall(r"^  (--[\w-]+)", options.split("\nExample:")[0], re.M)
        if children := re.findall(r"^  (\w+)", text.partition("\nCommands:\n")[2], re.M):
            assert offers(*words, "") == children
            waiting += [[*words, child] for child in children]
    assert seen > 35


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["completion", ""], ["bash", "zsh", "fish"]),
        (["completion", "bash", ""], ["--config", "--help"]),
        (["validate", "--schema", "meal.json", ""], [":files"]),
        (["schema", "diff", "a.json", ""], [":files"]),
        (["send", "meal", "a.json", "b.json", ""], [":files"]),
        (["send", "meal", "--", "-"], [":files"]),
        (["send", "--url", ""], []),
        (["send", "--url", "--"], []),
        (["send", "--nonsense=", ""], []),
        (["fleet", "forget", ""], []),
    ],
)
def test_what_is_offered_suits_the_place(words, expected):
    assert offers(*words) == expected


def test_another_shell_is_refused_by_name():
    assert "bash, zsh and fish" in landfall("completion", "tcsh", code=2).stderr
