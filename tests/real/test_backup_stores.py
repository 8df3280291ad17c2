"""The audit trail's copy, and a restore that reads it, on every kind of store."""

import json
import shutil

from support.audit import deeds, verify
from support.disk import PATIENT, meal_gateway

pytest_plugins = ["support.stores"]


def test_a_restore_learns_from_the_store_what_happened_since(new_gateway, store):
    gateway = meal_gateway(new_gateway, sinks={"landing": store.settings | {"buffer": PATIENT}}).start()
    assert gateway.acme.post("meal", {"id": 1}).status == 202
    gateway.run("backup", "copy")
    gateway.run("drain")
    gateway.run("cat", "meal")
    gateway.stop()
    shutil.rmtree(gateway.folder / "state")
    [log] = json.loads(gateway.run("restore", "copy", "--json").stdout)["backlog"]
    assert (log["delivered"], log["waiting"]) == (1, 0)
    assert deeds(gateway, "table") == [("table.read", "meal", "ok")]
    verdict = verify(gateway)
    assert verdict["entries"] == verdict["copied"] == 9
