"""What the tests of retention share."""

import json
import secrets
import time
import uuid

from support.gateway import wait_for, write_atomically

DAY = 86400


def id_aged(days):
    """The id of a request that arrived that long ago."""
    random = secrets.token_hex(9)
    return uuid.UUID(f"{int((time.time() - days * DAY) * 1000):012x}7{random[:3]}8{random[3:]}")


def plant(gateway, days, suffix=".json", folder="meal", root="landing"):
    path = gateway.folder / f"{root}/incoming/{folder}/{id_aged(days)}{suffix}"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, '{"id":0}\n')
    return path


def preview(gateway, *flags):
    return json.loads(gateway.run("check", "--json", *flags).stdout)["expiry"]


def await_pass(gateway, root="landing"):
    """Returns once a whole pass has run, by way of a table that comes last and has something to delete."""
    name = f"zz{len(gateway.settings.get('tables', {})):03}"
    plant(gateway, 9000, folder=name, root=root)
    gateway.add_table(name, retention="1d")
    if not gateway.process:
        gateway.start()
    wait_for(lambda: any(event["table"] == name for event in gateway.events("data_expired")), "a pass")
