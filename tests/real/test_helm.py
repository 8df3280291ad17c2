"""The chart, against a real API server that enforces the restricted level. There is no node to run a pod, so
a pod's command is run here, on the files that its volumes would hold."""

import base64
import json
import os
import shutil
import ssl
import subprocess
import urllib.error
import urllib.request

import pytest
import yaml

from support.deployed import RECORD, SECRETS, owners_folder, post, start_as, tool
from support.gateway import BINARY, ROOT, environment, landfall, wait_for
from support.postgres import database, postgres  # noqa: F401
from support.servers import Server
from support.stub import make_certificate

pytest_plugins = ["support.stores"]

CHART = ROOT / "deploy/helm/landfall"
IMAGE = "--set=image.repository=registry.example/landfall"
FLEET = {"postgres": "${FLEET_URL}"}


class Cluster(Server):
    def __init__(self, folder):
        super().__init__("kubernetes", folder, lambda cluster: cluster.call("/readyz"), ports=3)
        trust = urllib.request.HTTPSHandler(
            context=ssl.create_default_context(cafile=make_certificate(folder))
        )
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), trust)
        (folder / "bin").mkdir()
        (folder / "bin/helm").write_text(f'#!/bin/sh\nexec "{ROOT}/tests/servers/helm" run "{folder}" "$@"\n')
        (folder / "bin/helm").chmod(0o755)

    def call(self, path, body=None):
        headers = {"Authorization": "Bearer landfall-test-token", "Content-Type": "application/json"}
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(f"https://127.0.0.1:{self.port}{path}", data, headers)
        with self.opener.open(request, timeout=60) as reply:
            return json.load(reply) if "json" in reply.headers["Content-Type"] else reply.read()


class Release:
    """One named landfall, in a restricted namespace of its own."""

    def __init__(self, cluster, namespace):
        self.cluster, self.namespace = cluster, namespace
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        cluster.call("/api/v1/namespaces", {"metadata": {"name": namespace, "labels": labels}})

    def path(self, kind, group="api/v1"):
        return f"/{group}/namespaces/{self.namespace}/{kind}"

    def all(self, kind, group="api/v1"):
        return {each["metadata"]["name"]: each for each in self.cluster.call(self.path(kind, group))["items"]}

    def apply(self, folder, *flags):
        tool("helm", self.cluster.folder, "version")
        command = [
            ROOT / "deploy/helm/apply",
            "landfall",
            folder,
            "--namespace",
            self.namespace,
            IMAGE,
            *flags,
        ]
        env = environment({"PATH": f"{self.cluster.folder}/bin:{os.environ['PATH']}"})
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0 and "PodSecurity" not in done.stderr, done.stderr

    def await_pods(self, count):
        names = [f"landfall-{i}" for i in range(count)]
        wait_for(lambda: sorted(self.all("pods")) == names, f"{count} pods", timeout=240)

    def template(self):
        return self.all("statefulsets", "apis/apps/v1")["landfall"]["spec"]["template"]

    def mount(self, pod, root):
        """Lays the pod's volumes out under `root`, as a kubelet would."""
        for mount in pod["containers"][0]["volumeMounts"]:
            (volume,) = (each for each in pod["volumes"] if each["name"] == mount["name"])
            folder = root / mount["mountPath"][1:]
            folder.mkdir(parents=True, exist_ok=True)
            if source := volume.get("secret"):
                data = self.all("secrets")[source["secretName"]].get("data", {})
            elif source := volume.get("configMap"):
                data = self.all("configmaps")[source["name"]].get("binaryData", {})
            else:
                continue
            for item in source.get("items", [{"key": key, "path": key} for key in data]):
                (folder / item["path"]).parent.mkdir(parents=True, exist_ok=True)
                (folder / item["path"]).write_bytes(base64.b64decode(data[item["key"]]))

    def enter(self, name, gateway, env):
        """Gives `gateway` a pod's files and variables. Its folder stands for the root."""
        pod = self.all("pods")[name]["spec"]
        (container,) = pod["containers"]
        self.mount(pod, gateway.folder)
        given = {each["name"]: each.get("value") for each in container["env"]}
        path = gateway.folder / given["LANDFALL_CONFIG"][1:]
        path.write_text(path.read_text().replace('"/var/lib/', f'"{gateway.folder}/var/lib/'))
        gateway.env = env | {"LANDFALL_CONFIG": str(path), "LANDFALL_CORES": "1"}
        gateway.run("check")
        return container

    def run(self, name, gateway, env):
        container = self.enter(name, gateway, env)
        start_as(gateway, BINARY, *container["args"])
        for probe in "startupProbe", "livenessProbe", "readinessProbe":
            assert gateway.request("GET", container[probe]["httpGet"]["path"]).status == 200
        return gateway


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("kubernetes")) as running:
        yield running


def test_the_cluster_refuses_a_pod_that_is_not_restricted(cluster):
    release = Release(cluster, "control")
    wait_for(lambda: release.all("serviceaccounts"), "the controllers", timeout=240)
    pod = {"metadata": {"name": "loose"}, "spec": {"containers": [{"name": "loose", "image": "loose"}]}}
    with pytest.raises(urllib.error.HTTPError) as refusal:
        cluster.call(release.path("pods"), pod)
    assert 'violates PodSecurity "restricted' in json.load(refusal.value)["message"]


def test_the_defaults_land_on_the_pods_volume_and_a_new_key_needs_no_restart(cluster, new_gateway, tmp_path):
    release, folder = Release(cluster, "alone"), tmp_path / "a folder, v1.0"
    old_key = owners_folder(folder)
    release.apply(folder)
    release.await_pods(1)
    before = release.template()
    key = landfall("key", "rotate", "acme", "--grace", "0", cwd=folder).stdout.strip()
    (folder / "schemas/other.json").write_text("{}")
    release.apply(folder)
    assert release.template() == before

    pod = release.run("landfall-0", new_gateway(), SECRETS)
    assert [post(pod, each).status for each in (old_key, key)] == [401, 200]
    (file,) = (pod.folder / "var/lib/landfall/landing/incoming/event").rglob("*.json")
    assert json.loads(file.read_text()) == RECORD

    (folder / "landfall.json").write_text('{"limits": {"depth": 9}}')
    release.apply(folder)
    assert release.template() != before


def test_a_file_that_a_policy_names_goes_along(cluster, new_gateway, tmp_path):
    release, folder = Release(cluster, "named"), tmp_path / "owner"
    owners_folder(folder)
    hook = {"scheme": "github", "secret": "${file:../secrets/git hub}"}
    (folder / "policies/github.json").write_text(json.dumps({"webhooks": [hook]}))
    (folder / "secrets").mkdir()
    for name in "git hub", "unnamed":
        (folder / "secrets" / name).write_text("a secret that was made up for this test")
    release.apply(folder)
    release.await_pods(1)
    pod = new_gateway()
    release.enter("landfall-0", pod, SECRETS)
    assert [path.name for path in (pod.folder / "etc/landfall/secrets").iterdir()] == ["git hub"]


def test_a_pod_in_maintenance_takes_a_restore(cluster, new_gateway, tmp_path):
    serving, resting = Release(cluster, "serving"), Release(cluster, "resting")
    key = owners_folder(tmp_path / "owner")
    serving.apply(tmp_path / "owner")
    resting.apply(tmp_path / "owner", "--set=maintenance=true")
    serving.await_pods(1)
    pod = serving.run("landfall-0", new_gateway(), SECRETS)
    first = post(pod, key, {"Idempotency-Key": "one"})
    pod.run("backup", tmp_path / "state.backup")
    pod.stop()
    shutil.rmtree(pod.folder / "var/lib/landfall/state")

    resting.await_pods(1)
    container = resting.enter("landfall-0", pod, SECRETS)
    assert container["command"][0] == "sh"
    assert not [key for key in container if key == "args" or key.endswith("Probe")]
    pod.run("restore", tmp_path / "state.backup")
    serving.run("landfall-0", pod, SECRETS)
    assert post(pod, key, {"Idempotency-Key": "one"}).body == first.body


def test_a_pod_that_is_scaled_away_delivers_its_buffer(cluster, new_gateway, new_store, database, tmp_path):
    release, folder, store = Release(cluster, "fleet"), tmp_path / "owner", new_store("s3")
    lake = store.settings | {"secret_access_key": "${S3_SECRET}", "buffer": {"flush_seconds": "1h"}}
    key = owners_folder(folder, sinks={"lake": lake}, fleet=FLEET)
    (folder / "schemas/parts").mkdir()
    (folder / "schemas/parts/any.json").write_text('{"type": "object"}')
    (folder / "schemas/other@2.json").write_text('{"$ref": "parts/any.json"}')
    flags = "--set=credentialsSecret=credentials", "--set=resources.limits.cpu=1"
    release.apply(folder, *flags)
    release.await_pods(1)
    release.apply(folder, *flags, "--set=replicas=2")
    release.await_pods(2)

    env = SECRETS | {"FLEET_URL": database.url, "S3_SECRET": store.settings["secret_access_key"]}
    first, second = (release.run(f"landfall-{i}", new_gateway(), env) for i in range(2))
    assert [post(pod, key, {"Idempotency-Key": "one"}).status for pod in (second, first)] == [202, 202]
    assert store.landed("event") == []

    release.apply(folder, *flags)
    release.await_pods(1)
    second.stop()
    assert store.landed("event") == [RECORD]
    replicas = json.loads(first.run("fleet", "--json").stdout)["replicas"]
    assert [each["backlog_bytes"] for each in replicas if each["state"] == "stopped"] == [0]
    first.stop()
    assert store.landed("event") == [RECORD]

    tool("helm", cluster.folder, "uninstall", "landfall", "--namespace", release.namespace)
    release.await_pods(0)
    claims = release.all("persistentvolumeclaims")
    assert sorted(claims) == ["state-landfall-0", "state-landfall-1"]
    assert not any("deletionTimestamp" in claim["metadata"] for claim in claims.values())


def test_a_release_takes_over_the_volume_and_files_of_the_old_manifest(cluster, new_gateway, tmp_path):
    release, key = Release(cluster, "moved"), owners_folder(tmp_path)
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}}
    old = cluster.call(
        release.path("persistentvolumeclaims"), {"metadata": {"name": "state-landfall-0"}, "spec": claim}
    )
    for kind, member, name in ("configmaps", "binaryData", "schemas"), ("secrets", "data", "policies"):
        files = {
            path.name: base64.b64encode(path.read_bytes()).decode() for path in (tmp_path / name).iterdir()
        }
        cluster.call(release.path(kind), {"metadata": {"name": f"landfall-{name}"}, member: files})
    settings = {
        "schemas": "/etc/landfall/schemas",
        "policies": "/etc/landfall/policies",
        "state": "/var/lib/landfall/state",
    }
    values = {
        "settings": settings,
        "existingSchemas": "landfall-schemas",
        "existingPolicies": "landfall-policies",
    }
    (tmp_path / "values.json").write_text(json.dumps(values))
    flags = IMAGE, "--namespace", release.namespace, "--values", tmp_path / "values.json"
    tool("helm", cluster.folder, "install", "landfall", CHART, *flags)
    release.await_pods(1)
    assert [each["metadata"]["uid"] for each in release.all("persistentvolumeclaims").values()] == [
        old["metadata"]["uid"]
    ]
    pod = release.run("landfall-0", new_gateway(), {})
    assert post(pod, key).status == 200
    assert (pod.folder / settings["state"][1:]).is_dir()


def define_monitoring(cluster):
    """The Prometheus Operator's two kinds, by name only."""
    path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind in "PodMonitor", "PrometheusRule":
        plural = f"{kind.lower()}s"
        spec = {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": anything}],
        }
        cluster.call(path, {"metadata": {"name": f"{plural}.monitoring.coreos.com"}, "spec": spec})

    def are_served():
        try:
            return len(cluster.call("/apis/monitoring.coreos.com/v1")["resources"]) == 2
        except urllib.error.HTTPError:
            return False

    wait_for(are_served, "the new kinds")


def test_every_option_makes_what_the_api_server_takes(cluster, tmp_path):
    define_monitoring(cluster)
    release = Release(cluster, "everything")
    owners_folder(tmp_path / "owner")
    values = {
        "image": {"pullSecrets": ["registry"]},
        "files": {"tls/ca.pem": "text"},
        "env": [{"name": "HASH_KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "hash"}}}],
        "ingress": {"enabled": True, "className": "nginx", "host": "ingest.example.org", "tlsSecret": "tls"},
        "monitoring": {"podMonitor": True, "rules": True, "labels": {"release": "prometheus"}},
        "serviceAccount": {"annotations": {"azure.workload.identity/client-id": "app"}},
        "podLabels": {"azure.workload.identity/use": "true"},
        "nodeSelector": {"pool": "ingest"},
        "tolerations": [{"key": "pool", "operator": "Exists"}],
        "volume": {"size": "50Gi", "storageClass": "fast"},
        "extraVolumes": [{"name": "more", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}],
    }
    (tmp_path / "values.json").write_text(json.dumps(values))
    release.apply(tmp_path / "owner", "--values", tmp_path / "values.json")
    release.await_pods(1)
    release.mount(release.all("pods")["landfall-0"]["spec"], tmp_path)
    assert (tmp_path / "etc/landfall/tls/ca.pem").read_text() == "text"
    landfall("check", cwd=tmp_path / "etc/landfall", env=SECRETS)
    settings = json.loads((tmp_path / "etc/landfall/landfall.json").read_text())
    assert settings["public_url"] == "https://ingest.example.org"
    assert (settings["metrics_listen"], settings["limits"]) == ("0.0.0.0:9090", {"memory_bytes": "1024MiB"})
    assert release.all("ingresses", "apis/networking.k8s.io/v1") and release.all(
        "poddisruptionbudgets", "apis/policy/v1"
    )
    rules = release.all("prometheusrules", "apis/monitoring.coreos.com/v1")["landfall"]
    assert rules["spec"] == yaml.safe_load((ROOT / "monitoring/alerts.yml").read_text())


def test_the_chart_passes_helms_linter(tmp_path):
    tool("helm", tmp_path, "lint", "--strict", CHART, IMAGE)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"replicas": 2}, "a retry that reaches another one lands twice"),
        ({"replicas": 2, "settings": {"fleet": FLEET}}, "The sink landing lands on a replica's own volume"),
        ({"replica": 2}, "'replica' not allowed"),
        ({"settings": '{"listen": }'}, "settings is not a JSON object"),
        ({"settings": {"schemas": "tables"}}, "take that key out of the settings"),
        ({"policies": {"acme.json": {}}, "existingPolicies": "mine"}, "not both"),
        ({"ingress": {"enabled": True}}, "needs ingress.host"),
    ],
)
def test_values_that_cannot_work_fail_to_render_with_the_reason(tmp_path, values, message):
    (tmp_path / "values.json").write_text(json.dumps(values))
    assert (
        message
        in tool("helm", tmp_path, "template", CHART, IMAGE, "-f", tmp_path / "values.json", code=1).stderr
    )
