"""The files in docker/, as far as they can be checked without an engine or a cluster."""

import json
import re
import shutil
import subprocess

import yaml

from support.gateway import BINARY, ROOT, landfall
from support.stub import refusing_url

DOCKER = ROOT / "docker"


def test_the_images_build_is_sent_every_file_that_meson_asks_for(tmp_path):
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    for name in (rule[1:] for rule in rules if rule.startswith("!")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    (setup,) = re.findall(r"^RUN (meson setup .*) \\$", (DOCKER / "Dockerfile").read_text(), re.M)
    subprocess.run(setup.split(), cwd=tmp_path, check=True)


def test_the_statefulset_serves_its_probes_from_what_it_mounts(new_gateway):
    resources = {each["kind"]: each for each in yaml.safe_load_all((DOCKER / "kubernetes.yaml").read_text())}
    (container,) = resources["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    settings = json.loads(resources["ConfigMap"]["data"]["landfall.json"])
    assert settings.pop("listen") == f"0.0.0.0:{container['ports'][0]['containerPort']}"
    for folder in ("schemas", "policies", "state"):
        assert settings.pop(folder).startswith(mounts[folder])

    with refusing_url() as store:
        gateway = new_gateway(**settings)
        gateway.env = {
            "AWS_ENDPOINT_URL": store,
            "AWS_ACCESS_KEY_ID": "id",
            "AWS_SECRET_ACCESS_KEY": "secret",
        }
        gateway.run("check")
        gateway.start()
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert gateway.request("GET", container[probe]["httpGet"]["path"]).status == 200
        gateway.stop()


def test_nothing_that_is_shipped_runs_replicas_that_could_land_a_retry_twice():
    resources = yaml.safe_load_all((DOCKER / "kubernetes.yaml").read_text())
    assert [each["spec"]["replicas"] for each in resources if "replicas" in each.get("spec", {})] == [1]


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
