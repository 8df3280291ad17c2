"""The gateway whose files are in tests/fixtures. support/stored_history.py has what happened to it."""

import contextlib
import hmac
import json
import shutil

from support.disk import PATIENT, local_sink
from support.gateway import MEAL_SCHEMA, ROOT
from support.pulls import SQLite, add_job
from support.stub import Stub

FIXTURES = ROOT / "tests" / "fixtures"
FOR_EVER = "36500d"
HASH_KEY, WEBHOOK_SECRET = "the-fixtures-hash-key", "the-fixtures-webhook-secret"
VISIT_SCHEMA = {
    "type": "object",
    "properties": {"id": {"type": "integer"}, "person": {"type": "string"}, "email": {"type": "string"}},
}
SPLIT_BODY = '{"id":2}\n{"id":3,"kcal":9000}\n'


def set_up(gateway, portal_url):
    """The settings under which a fixture is made and read. `meal` is direct, and `snack` buffered."""
    gateway.configure(
        sinks={"landing": local_sink(), "lake": local_sink(PATIENT, path="lake")},
        quarantine="landing",
        defaults={"sinks": ["landing"]},
        idempotency_ttl=FOR_EVER,
        # An upload needs no link, and so leaves no secret for signing links in the state.
        publish={"portal": portal_url, "api_key": "unused", "tables": ["meal"], "upload": True},
    )
    gateway.add_table("meal", on_invalid="split")
    gateway.add_table("snack", sinks=["lake"], key="/id")
    shop = SQLite(gateway.folder / "shop.db").with_hourly_orders(days=2)
    add_job(gateway, shop.source, time_format="epoch_seconds")
    return gateway


def extend(gateway, schemas_url):
    """Tables for the formats that came with 0.2. They leave those of set_up() as they are."""
    sinks = {
        "parquet": local_sink(PATIENT, path="parquet", format="parquet"),
        "delta": local_sink(PATIENT, path="delta", format="delta"),
        "attic": local_sink(path="attic"),
    }
    orders = gateway.settings["pulls"]["orders"]
    refunds = orders | {"table": "refunds", "query": orders["query"] + " AND id < 2"}
    gateway.configure(
        sinks=gateway.settings["sinks"] | sinks,
        receipts={"keep": FOR_EVER},
        pulls={"orders": orders, "refunds": refunds},
        tables=gateway.settings["tables"] | {"walk": {"schema": f"{schemas_url}/walk.json"}},
    )
    hashing = {"hash": ["/email"], "hash_key": HASH_KEY}
    kept = {"retention": FOR_EVER, "reject_retention": FOR_EVER}
    gateway.add_table(
        "visit", VISIT_SCHEMA, sinks=["parquet", "delta"], subject="/person", transform=hashing, **kept
    )
    gateway.add_table("diary", VISIT_SCHEMA, sinks=["attic"], subject="/person")
    gateway.add_table("note", sinks=["parquet"])
    gateway.add_table("star", records="/stars")
    gateway.add_table("refunds", {"type": "object"})
    webhook = {"scheme": "github", "secret": WEBHOOK_SECRET}
    gateway.add_client("hub", grants={"star": ["write"]}, webhooks=[webhook])
    gateway.admin = gateway.add_client("admin", admin=True)
    return gateway


@contextlib.contextmanager
def opened(gateway, fixture):
    """A copy of a fixture, not yet serving. The source of its one remote schema has gone."""
    shutil.copytree(FIXTURES / fixture, gateway.folder, dirs_exist_ok=True)
    with Stub(empty_portal) as portal:
        set_up(gateway, portal.url)
        yield gateway if fixture == "v0.1" else extend(gateway, portal.url)
        gateway.stop()


def deliver_stars(gateway):
    """A webhook's one delivery, with a good record and a bad one."""
    body = json.dumps({"stars": [{"id": 1}, {"id": 2, "kcal": 9000}]})
    signature = hmac.new(WEBHOOK_SECRET.encode(), body.encode(), "sha256").hexdigest()
    headers = {"X-Hub-Signature-256": f"sha256={signature}", "X-GitHub-Delivery": "delivery-1"}
    return gateway.request("POST", "/hooks/hub/star", body, headers | {"Content-Type": "application/json"})


def send_walks(gateway, *ids):
    (gateway.folder / "walks.jsonl").write_text("".join(f'{{"id":{id}}}\n' for id in ids))
    env = {"LANDFALL_URL": gateway.url, "LANDFALL_KEY": gateway.admin.key}
    return gateway.run(
        "send", "walk", "walks.jsonl", env=env | {"XDG_STATE_HOME": str(gateway.folder / "sender")}
    )


def visits(**ids):
    return [{"id": id, "person": person, "email": f"{id}@example.org"} for person, id in ids.items()]


def add_acme(gateway):
    return gateway.add_client("acme", grants={"*": ["write"]}, quota={"records_per_day": 100})


def keyed(name):
    return {"Idempotency-Key": name}


def allow_feasts(gateway):
    gateway.add_table("meal", MEAL_SCHEMA | {"properties": {"id": {"type": "integer"}}})


def empty_portal(request):
    made = {
        "package_create": {"id": "package-1"},
        "resource_create": {"id": "resource-1", "url_type": "upload"},
    }
    if result := made.get(request.path.rsplit("/", 1)[1]):
        return 200, {}, {"success": True, "result": result}
    return 404, {}, {"success": False, "error": {"__type": "Not Found Error"}}
