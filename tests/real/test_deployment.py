"""The files in docker/, as far as they can be checked without an engine or a cluster."""

import re
import shutil
import subprocess

from support.gateway import BINARY, ROOT, landfall

DOCKER = ROOT / "docker"


def test_the_images_build_is_sent_every_file_that_meson_asks_for(tmp_path):
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    for name in (rule[1:] for rule in rules if rule.startswith("!")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    (setup,) = re.findall(r"^RUN (meson setup .*) \\$", (DOCKER / "Dockerfile").read_text(), re.M)
    subprocess.run(setup.split(), cwd=tmp_path, check=True)


def test_the_kafka_profiles_settings_suit_a_new_gateway_folder(tmp_path):
    landfall("init", tmp_path)
    (tmp_path / "landfall.json").write_text((DOCKER / "landfall.kafka.json").read_text())
    landfall("check", cwd=tmp_path)


def test_the_systemd_unit_is_valid_and_hardened(tmp_path):
    unit = tmp_path / "landfall.service"
    unit.write_text((DOCKER / unit.name).read_text().replace("/usr/local/bin/landfall", str(BINARY)))
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True, check=True)
    assert unit.name not in verified.stderr
    subprocess.run(["systemd-analyze", "security", "--offline=true", "--threshold=20", unit], check=True)
