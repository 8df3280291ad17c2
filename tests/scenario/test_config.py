"""The gateway's folder: checking it, and following changes to it."""

import json
import re
import threading

import pytest

from support.gateway import MEAL_SCHEMA, ROOT, landfall, wait_for, write_atomically
from support.stub import Stub, make_certificate

NEEDS_ITEM = MEAL_SCHEMA | {"required": ["item"]}
TWO_SINKS = {name: {"type": "local", "path": name} for name in "ab"}


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"listn": "x"}, "landfall.json: listn: unknown key"),
        ({"listen": "8080"}, "is not an address"),
        ({"limits": {"depth": "deep"}}, "limits.depth: must be a whole number"),
        ({"limits": {"body_bytes": "1 parsec"}}, "limits.body_bytes: must be a size"),
        ({"state": "${NOT_SET_ANYWHERE}"}, "state: the environment variable NOT_SET_ANYWHERE is not set"),
        ({"sinks": {"a": {"type": "tape"}}}, "sinks.a.type"),
        ({"sinks": {"a": {"type": "local", "pth": "x"}}}, "sinks.a.pth: unknown key"),
        ({"sinks": {"a": {"type": "local", "layout": "{table}/{zone}"}}}, "{zone} and then {table}"),
        ({"sinks": {"a": {"type": "local", "layout": "{zone}/{table}/{day}"}}}, "knows only"),
        ({"sinks": {"a": {"type": "local", "layout": "../{zone}/{table}"}}}, "relative path"),
        ({"quarantine": "nowhere"}, 'no sink "nowhere"'),
        ({"defaults": {"sinks": []}}, "defaults.sinks"),
        ({"defaults": {"on_invalid": "ignore"}}, '"reject", "split"'),
        ({"tables": {"meal": {}, "MEAL": {}}}, "only in letter case"),
        ({"sinks": TWO_SINKS, "quarantine": "a"}, "tables.meal.sinks: name this table's sinks"),
        ({"tables": {"meal": {"key": "user_id"}}}, "tables.meal.key: must be a JSON Pointer"),
    ],
)
def test_broken_settings_stop_a_start_and_name_the_key(new_gateway, settings, complaint):
    gateway = new_gateway(**settings)
    gateway.add_table("meal")
    assert complaint in gateway.run("check", code=2).stderr
    assert complaint in gateway.run("serve", code=2).stderr


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"schemas/check.json": {}}, 'named "check"'),
        ({"schemas/my table.json": {}}, "a table's name"),
        ({"schemas/meal.json": {}, "schemas/Meal.json": {}}, "differ only in letter case"),
        ({"schemas/meal.json": {"type": "text"}}, "meal.json"),
        ({"landfall.json": {"tables": {"maal": {}}}}, "there is no schemas/maal.json"),
        ({"landfall.json": '{"listen": "s3cret",}'}, "landfall.json: line 1, column 20: a trailing comma"),
        ({"landfall.json": "{}".encode("utf-16")}, "save it as UTF-8"),
    ],
)
def test_check_fails_on_a_broken_file(new_gateway, files, complaint):
    gateway = new_gateway()
    for path, content in files.items():
        gateway.write(path, content)
    report = json.loads(gateway.run("check", "--json", code=2).stdout)
    assert complaint in report["errors"][0] and "s3cret" not in report["errors"][0]


def with_a_private_ca(url):
    """For each place that takes a ca_file: a file of the gateway, and its content."""
    ca = {"ca_file": "ca.pem"}
    s3 = {"bucket": "raw", "endpoint": url, "access_key_id": "id", "secret_access_key": "secret"}
    kafka = {"brokers": url.removeprefix("https://"), "format": "json-schema", "registry": {"url": url} | ca}
    rule = {"issuer": "i", "audience": "a", "jwks_url": url}

    def sink(kind, settings):
        return "landfall.json", {"sinks": {"landing": {"type": "local"}, "a": {"type": kind} | settings}}

    return {
        "s3": sink("s3", s3 | ca),
        "pinot": sink("pinot", {"controller": url} | ca),
        "registry": sink("kafka", kafka),
        "schema": ("landfall.json", {"tables": {"meal": {"schema": {"url": url} | ca}}}),
        "publish": ("landfall.json", {"publish": {"portal": url, "api_key": "key", "tables": ["meal"]} | ca}),
        "jwt": ("policies/acme.json", {"jwt": [rule | {"subject": "acme"} | ca]}),
    }


@pytest.mark.parametrize("place", with_a_private_ca(""))
def test_check_fails_on_a_ca_file_that_cannot_be_read(new_gateway, tmp_path, place):
    gateway = new_gateway()
    ca = (gateway.folder / with_a_private_ca("")[place][0]).with_name("ca.pem")
    certificate = make_certificate(tmp_path)
    with Stub(certificate=certificate) as server:
        gateway.write(*with_a_private_ca(server.url)[place])
        assert re.search(r"ca_file: cannot read \S*ca.pem: No such", gateway.run("check", code=2).stderr)
        ca.mkdir()
        assert "ca.pem is a folder" in gateway.run("check", code=2).stderr
        ca.rmdir()
        ca.symlink_to(certificate)
        gateway.run("check")


def test_check_warns_without_failing(new_gateway):
    gateway = new_gateway()
    gateway.add_table("meal", {"type": "object", "units": "kcal"}, transform={"drop": ["/name"]})
    warnings = gateway.run("check").stderr
    assert 'unknown keyword "units"' in warnings and "reject_retention" not in warnings


def test_paths_and_secrets_are_relative_to_the_settings(new_gateway, tmp_path):
    gateway = new_gateway()
    settings = {"schemas": "${FOLDER}/${file:name.txt}", "limits": {"depth": "${DEPTH}"}}
    gateway.write(
        "landfall.json", b"\xef\xbb\xbf" + json.dumps(settings, indent=1).replace("\n", "\r\n").encode()
    )
    gateway.write("name.txt", "\ufeffcafé\r\n")
    gateway.write("kept/café/meal.json", MEAL_SCHEMA)
    config, env = gateway.folder / "landfall.json", {"FOLDER": "kept", "DEPTH": "5"}
    assert "1 table" in landfall("check", "--config", config, cwd=tmp_path, env=env).stdout
    assert "1 table" in landfall("check", cwd=tmp_path, env=env | {"LANDFALL_CONFIG": str(config)}).stdout
    assert "landfall init" in landfall("check", cwd=tmp_path, code=2).stderr


def test_changes_take_effect_with_no_signal(gateway):
    write_atomically(gateway.folder / "schemas/meal.json", NEEDS_ITEM)
    wait_for(lambda: gateway.acme.post("meal", {"id": 1}).status == 422, "the new schema")
    write_atomically(
        gateway.folder / "landfall.json", {"listen": "127.0.0.1:1", "defaults": {"on_invalid": "split"}}
    )
    wait_for(lambda: gateway.acme.post("meal", [{"item": "egg"}, {}]).status == 207, "the new default")
    assert wait_for(lambda: gateway.events("restart_needed"))[0]["setting"] == "listen"
    (gateway.folder / "schemas/meal.json").unlink()
    wait_for(lambda: gateway.admin.post("meal", {}).status == 404, "the table to go")


def test_a_swapped_kubernetes_mount_is_followed(gateway):
    schemas = gateway.folder / "schemas"
    write_atomically(schemas / "..first/snack.json", MEAL_SCHEMA)
    write_atomically(schemas / "..second/snack.json", NEEDS_ITEM)
    (schemas / "..data").symlink_to("..first")
    (schemas / "snack.json").symlink_to("..data/snack.json")
    wait_for(lambda: gateway.admin.post("snack", {"id": 1}).status == 200, "the first mount")
    (schemas / "..next").symlink_to("..second")
    (schemas / "..next").replace(schemas / "..data")
    wait_for(lambda: gateway.admin.post("snack", {"id": 1}).status == 422, "the second mount")


def test_a_broken_schema_keeps_its_last_good_version_and_holds_up_no_other(gateway):
    gateway.write("schemas/common/base.json", MEAL_SCHEMA)
    gateway.add_table("meal", {"$ref": "common/base.json"})
    gateway.write("schemas/common/base.json", "{")
    gateway.write("schemas/never_good.json", "{")
    gateway.add_table("snack")
    assert [gateway.admin.post("meal", body).status for body in ({"id": 1}, {})] == [200, 422]
    assert [gateway.admin.post(table, {"id": 1}).status for table in ("never_good", "snack")] == [503, 200]
    assert any("last good version" in event["message"] for event in gateway.events("config_problem"))

    gateway.stop()
    gateway.start()
    assert [gateway.admin.post(table, {"id": 1}).status for table in ("meal", "snack")] == [503, 200]


def test_a_new_table_with_no_sink_holds_up_no_other(new_gateway):
    gateway = new_gateway(sinks=TWO_SINKS, quarantine="a")
    gateway.add_table("meal", sinks=["a"])
    admin = gateway.add_client("admin", admin=True)
    gateway.start()
    gateway.add_table("snack")
    gateway.add_table("meal", NEEDS_ITEM)
    assert [admin.post(table, {"id": 1}).status for table in ("snack", "meal")] == [503, 422]

    gateway.configure(defaults={"on_invalid": "split"})
    (gateway.folder / "schemas/snack.json").unlink()
    wait_for(lambda: admin.post("meal", [{"item": "egg"}, {}]).status == 207, "the settings that waited")


def test_broken_settings_do_not_keep_a_deleted_policy_alive(gateway):
    gateway.write("landfall.json", "{")
    (gateway.folder / "policies/acme.json").unlink()
    gateway.reload()
    assert [client.post("meal", {"id": 1}).status for client in (gateway.acme, gateway.admin)] == [401, 200]


def test_reloads_drop_no_request(gateway):
    statuses, done = [], threading.Event()

    def send():
        while not done.is_set():
            statuses.append(gateway.acme.post("meal", {"id": 1}).status)

    sender = threading.Thread(target=send)
    sender.start()
    for round_number in range(20):
        gateway.add_table("meal", MEAL_SCHEMA | {"title": str(round_number)})
    done.set()
    sender.join()
    assert set(statuses) == {200}
    assert len(gateway.landed("meal")) == len(statuses)


def test_init_makes_a_working_gateway_and_replaces_nothing(tmp_path):
    folder = tmp_path / "new gateway"
    landfall("init", folder)
    example = json.loads((folder / "schemas/event.json").read_text())["examples"][0]
    landfall("validate", "event", "-", cwd=folder, stdin=json.dumps(example))
    assert list((folder / "policies").iterdir()) == []
    assert "already" in landfall("init", folder, code=2).stderr
    assert (folder / ".gitignore").read_text().split() == ["/state/", "/landing/"]
    (tmp_path / ".gitignore").write_text("mine")
    landfall("init", tmp_path)
    assert (tmp_path / ".gitignore").read_text() == "mine"


def test_every_example_of_the_example_gateway_passes_its_schema():
    schemas = sorted((ROOT / "schemas").glob("*.json"))
    assert len(schemas) == 9
    assert landfall("check", cwd=ROOT).stderr == ""
    for schema in schemas:
        landfall(
            "validate",
            schema.stem,
            "-",
            cwd=ROOT,
            stdin=json.dumps(json.loads(schema.read_text())["examples"]),
        )
        landfall("validate", schema.stem, "-", cwd=ROOT, stdin="{}", code=1)


def commands_under(*words):
    text = landfall(*words, "--help").stdout
    listed = re.search(r"\nCommands:\n(.*?)\n\n", text, re.S)
    yield words, text
    for line in listed[1].splitlines() if listed else []:
        yield from commands_under(*words, line.split()[0])


def test_every_command_has_an_example_and_is_in_the_manual():
    manual = (ROOT / "docs" / "commands.md").read_text()
    for words, text in commands_under():
        assert "landfall" in text.split("\nExample:\n")[1]
        assert " ".join(["landfall", *words]) in manual
        for flag in re.findall(r"^  (--[\w-]+)", text, re.M):
            assert flag in manual, (words, flag)
    assert re.fullmatch(r"landfall \d+\.\d+\.\d+\n", landfall("--version").stdout)


@pytest.mark.parametrize(
    "words", [[], ["frobnicate"], ["check", "--conect"], ["serve", "--listen"], ["rejects", "show"]]
)
def test_a_wrong_call_exits_2(words):
    assert "--help" in landfall(*words, code=2).stderr
