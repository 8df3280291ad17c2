"""The modules in deploy/terraform, with mocked providers. What they plan is then run against local stores."""

import base64
import json
import os
import random
import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from support import databricks_files
from support.deployed import RECORD, SECRETS, owners_folder, post, start_as, tool
from support.gateway import BINARY, ROOT, environment
from support.identities import entra, s3, secure_azure, session  # noqa: F401
from support.postgres import database, postgres  # noqa: F401
from support.stores import AzureStore
from support.stub import Stub

pytest_plugins = ["support.stores"]

PATH = f"{BINARY.parent}:{os.environ['PATH']}"
CLOUDS = ("aws", "azure")


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """A copy, since the tools leave files. The modules' tests and examples find the owner's folder in it."""
    top = tmp_path_factory.mktemp("deploy")
    shutil.copytree(
        ROOT / "deploy/terraform", top / "terraform", ignore=shutil.ignore_patterns(".terraform*")
    )
    return SimpleNamespace(modules=top / "terraform", key=owners_folder(top / "gateway"), plans={})


def planned(tree, cloud):
    """Runs a module's own tests, and gives the resources that each run planned, by address."""
    if cloud not in tree.plans:
        tool("tofu", tree.modules / cloud, "init")
        lines = tool("tofu", tree.modules / cloud, "test", "-json", "-verbose").stdout.splitlines()
        tree.plans[cloud] = {
            event["@testrun"]: {
                each["address"]: each["change"]["after"] for each in event["test_plan"]["resource_changes"]
            }
            for event in map(json.loads, lines)
            if event["type"] == "test_plan"
        }
    return tree.plans[cloud]


def unpack(entry_point, env, *arguments):
    env = environment(env | {"PATH": PATH})
    return subprocess.run([*entry_point, *arguments], env=env, capture_output=True, text=True)


def checked_container(new_gateway, entry_point, env):
    """A gateway whose folder the entry point has filled and checked."""
    gateway = new_gateway()
    gateway.env = env | {"PATH": PATH, "LANDFALL_CONFIG": str(gateway.folder / "landfall.json")}
    done = unpack(entry_point, gateway.env, "check")
    assert done.returncode == 0 and "1 tables, 1 clients" in done.stdout, done.stderr
    gateway.settings = json.loads((gateway.folder / "landfall.json").read_text())
    return gateway


@pytest.mark.parametrize("cloud", CLOUDS)
def test_the_example_and_its_module_are_valid(tree, cloud):
    tool("tofu", tree.modules / cloud / "example", "init")
    report = json.loads(tool("tofu", tree.modules / cloud / "example", "validate", "-json").stdout)
    assert report["diagnostics"] == []


def test_the_linters_find_nothing_that_is_not_explained(tree):
    tool("tofu", tree.modules, "fmt", "-check", "-recursive")
    tool("tflint", tree.modules, "--recursive")
    found = tool("checkov", tree.modules, "--directory", ".", "--framework", "terraform", "--output", "json")
    report = json.loads(found.stdout)
    assert report["summary"]["passed"] > 100 and report["summary"]["parsing_errors"] == 0
    text = "".join(path.read_text() for path in (ROOT / "deploy/terraform").glob("*/*.tf"))
    exceptions = re.findall(r"checkov:skip=(\w+):?(.*)", text)
    assert all(len(reason.split()) > 3 for _, reason in exceptions)
    assert {name for name, _ in exceptions} == {
        each["check_id"] for each in report["results"]["skipped_checks"]
    }


def test_an_aws_task_lands_a_record_once_under_its_role(tree, new_gateway, s3, session, database):
    plan = planned(tree, "aws")["defaults"]
    (container,) = json.loads(plan["aws_ecs_task_definition.this"]["container_definitions"])
    env = {each["name"]: each["value"] for each in container["environment"]} | {
        each["name"]: plan[f'aws_secretsmanager_secret_version.this["{each["name"]}"]']["secret_string"]
        for each in container["secrets"]
    }
    bucket = plan["aws_s3_bucket.landing"]["bucket"]
    s3.client.create_bucket(Bucket=bucket)
    with Stub(lambda _: (200, {}, session)) as agent:
        env |= {"AWS_CONTAINER_CREDENTIALS_FULL_URI": agent.url, "AWS_ENDPOINT_URL_S3": s3.url}
        replies = []
        for _ in "a task", "the one that replaces it, with an empty disk":
            task = checked_container(new_gateway, container["entryPoint"], env)
            assert task.settings["listen"] == f"0.0.0.0:{container['portMappings'][0]['containerPort']}"
            task.env["LANDFALL_FLEET_URL"] = database.url
            start_as(task, *container["entryPoint"], *container["command"])
            assert (
                task.request("GET", plan["aws_lb_target_group.this"]["health_check"][0]["path"]).status == 200
            )
            replies.append(post(task, tree.key, {"Idempotency-Key": "one"}))
            task.stop()
    assert [(each.status, each.headers["Idempotent-Replayed"]) for each in replies] == [
        (200, None),
        (200, "true"),
    ]
    (file,) = s3.client.list_objects_v2(Bucket=bucket, Prefix="landing/incoming/event/landed_date=")[
        "Contents"
    ]
    assert json.load(s3.client.get_object(Bucket=bucket, Key=file["Key"])["Body"]) == RECORD


def land_from_azure(tree, run, new_gateway, database, identity, **address):
    """`address` leads the sink to a store on loopback. All else is as planned, but for the database."""
    plan = planned(tree, "azure")[run]
    vault = {each["name"]: each["value"] for name, each in plan.items() if "key_vault_secret" in name}
    (container,) = plan["azurerm_container_app.this"]["template"][0]["container"]
    env = {each["name"]: each["value"] or vault[each["secret_name"]] for each in container["env"]}
    env |= {"IDENTITY_ENDPOINT": identity.url, "IDENTITY_HEADER": "proof"}
    replica = checked_container(new_gateway, container["command"], env)
    replica.configure(listen="127.0.0.1:0", sinks={"landing": replica.settings["sinks"]["landing"] | address})
    replica.env["LANDFALL_FLEET_URL"] = database.url
    replica.start()
    for probe in "startup_probe", "liveness_probe", "readiness_probe":
        assert replica.request("GET", container[probe][0]["path"]).status == 200
    assert post(replica, tree.key).status == 200
    replica.stop()
    assert (
        identity.requests[0].query["client_id"] == plan["azurerm_user_assigned_identity.gateway"]["client_id"]
    )


def test_an_azure_replica_lands_a_record_under_its_identity(tree, new_gateway, secure_azure, entra, database):
    name = planned(tree, "azure")["defaults"]["azurerm_storage_container.landing[0]"]["name"]
    container = AzureStore(secure_azure, name, secure_azure.settings["ca_file"])
    address = {key: container.settings[key] for key in ("endpoint", "ca_file")}
    land_from_azure(tree, "defaults", new_gateway, database, entra, **address)
    (file,) = container.client.list_blob_names(name_starts_with="landing/incoming/event/")
    assert json.loads(container.client.download_blob(file).readall()) == RECORD


def test_an_azure_replica_lands_in_a_databricks_volume(tree, new_gateway, database):
    token = {"access_token": databricks_files.TOKEN, "expires_in": "3600"}
    with databricks_files.Workspace() as workspace, Stub(lambda _: (200, {}, token)) as identity:
        volume = workspace.add_volume("gateway")
        land_from_azure(tree, "databricks", new_gateway, database, identity, host=workspace.url)
    assert (
        len([path for path in workspace.files if path.startswith(f"{volume}/landing/incoming/event/")]) == 1
    )


@pytest.fixture
def pack(tmp_path):
    """Applies the module that packs a folder, which needs no provider."""
    module = shutil.copytree(ROOT / "deploy/terraform/folder", tmp_path / "module")
    inputs = {
        "folder": str(tmp_path / "owner"),
        "store": {"type": "s3", "bucket": "raw", "access_key_id": "id", "secret_access_key": "secret"},
        "proxies": ["10.0.0.0/24"],
        "variables": list(SECRETS),
        "cpu": 0.5,
        "memory_gib": 1,
    }
    (module / "terraform.tfvars.json").write_text(json.dumps(inputs))

    def run(files, code=0):
        for path, content in files.items():
            (tmp_path / "owner" / path).parent.mkdir(parents=True, exist_ok=True)
            text = content if isinstance(content, str) else json.dumps(content)
            (tmp_path / "owner" / path).write_bytes(text.encode())
        done = tool("tofu", module, "apply", "-auto-approve", "-no-color", code=code)
        if code:
            return " ".join(done.stderr.split())
        outputs = json.loads(tool("tofu", module, "output", "-json").stdout)
        outputs = SimpleNamespace(**{name: each["value"] for name, each in outputs.items()})
        outputs.env = outputs.parts | SECRETS
        outputs.env |= {
            "LANDFALL_CONFIG": str(tmp_path / "container/landfall.json"),
            "LANDFALL_PUBLIC_URL": "https://ingest.example.org",
            "LANDFALL_FLEET_URL": "host=127.0.0.1 port=0",
        }
        return outputs

    return run


def test_a_folder_arrives_byte_for_byte_and_without_its_data(pack, tmp_path):
    settings = {
        "refs": {"https://example.org/": "./shared parts"},
        "sinks": {
            "landing": {"type": "local"},
            "typed": {"type": "local", "path": "./lake/", "format": "parquet"},
        },
        "trusted_proxies": "192.0.2.1",
        "limits": {"depth": 9},
        "fleet": {"postgres": "${OWN_DATABASE}", "lease": "5s"},
    }
    deployed = {
        "schemas/meal@2.json": '{"properties": {"dish": {"const": "cre\u0300me"}}}\r\n',
        "schemas/parts/empty.md": "",
        "shared parts/id: $(x).json": {"type": "integer"},
        "policies/acme.json": {
            "jwt": [{"issuer": "i", "audience": "a", "subject": "$${s}", "secret": "${file:../keys/a}"}]
        },
        "keys/a": "a shared secret of thirty-two bytes",
    }
    kept_back = (
        "state/access.db",
        "landing/a.json",
        "lake/a.parquet",
        "samples/a.json",
        "schemas/.meal.swp",
        ".env",
    )
    packed = pack(
        {"landfall.json": "\ufeff" + json.dumps(settings)} | deployed | dict.fromkeys(kept_back, "x")
    )
    assert set(packed.paths) == {"landfall.json", *deployed}
    done = unpack(packed.entry_point, packed.env, "check")
    assert done.returncode == 0, done.stderr
    for path in deployed:
        assert (tmp_path / "container" / path).read_bytes() == (tmp_path / "owner" / path).read_bytes()
    made = json.loads((tmp_path / "container/landfall.json").read_text())
    assert (made["sinks"]["typed"]["prefix"], made["sinks"]["typed"]["format"]) == ("lake", "parquet")
    assert made["limits"] == {"depth": 9, "memory_bytes": "512MiB"}
    assert made["trusted_proxies"] == ["10.0.0.0/24", "192.0.2.1"]
    assert made["fleet"] == {"postgres": "${LANDFALL_FLEET_URL}", "lease": "5s"}


def test_a_folder_that_only_shares_a_name_with_a_setting_stays_behind(pack):
    settings = {
        "sinks": {
            "landing": {"type": "s3", "bucket": "raw", "ca_file": "./tls/ca.pem"},
            "events": {"type": "kafka", "avro_schemas": "avro/"},
        },
        "tables": {"meal": {"sinks": ["landing"]}},
    }
    deployed = "tls/ca.pem", "avro/meal.avsc", "schemas/meal.json"
    kept_back = "landing/incoming/meal/a.json", "meal/sample.json", "raw/a.csv", "tls/ca.key"
    packed = pack({"landfall.json": settings} | dict.fromkeys(deployed + kept_back, "x"))
    assert set(packed.paths) == {"landfall.json", *deployed}


def test_a_container_with_a_broken_schema_never_serves(pack):
    packed = pack({"landfall.json": {}, "schemas/meal.json": {"type": "objekt"}})
    done = unpack(packed.entry_point, packed.env, "serve", "--listen", "127.0.0.1:0")
    assert done.returncode == 2 and "meal.json" in done.stderr


def sink(**more):
    return {"sinks": {"landing": {"type": "local", "buffer": False}, "lake": {"type": "local"} | more}}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (sink(buffer=True), "use the Helm chart: lake."),
        (sink(buffer={}), "use the Helm chart: lake."),
        (sink(format="delta"), "use the Helm chart: lake."),
        ({"tls": {"certificate": "a", "key": "b"}}, "The load balancer ends TLS"),
        ({"publish": {"api_key": "${HASH_KEY}${PORTAL_KEY}"}}, "nor `environment`: PORTAL_KEY."),
        ({"refs": {"https://example.org/": "../common"}}, "move these into it: ../common."),
        ({"$schema": base64.b64encode(random.Random(1).randbytes(200_000)).decode()}, "at most 192000 fit"),
    ],
    ids=["buffer", "buffer object", "delta", "tls", "secret", "outside", "size"],
)
def test_a_folder_that_would_lose_data_or_not_start_is_refused(pack, settings, message):
    assert message in pack({"landfall.json": settings}, code=1)
