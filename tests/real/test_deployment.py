"""The files in docker/, as far as they can be checked without an engine or a cluster."""

import subprocess

from support.gateway import BINARY, ROOT, landfall

DOCKER = ROOT / "docker"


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
