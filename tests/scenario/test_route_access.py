"""Every route, with every kind of caller. Who may call what is written here a second time, on purpose."""

import re
from urllib.parse import urlsplit

from support.gateway import ROOT

POLICIES = {
    "wrong_table": {"grants": {"snack": ["write", "read", "download"]}},
    "write": {"grants": {"meal": ["write"]}},
    "read": {"grants": {"meal": ["read"]}},
    "download": {"grants": {"meal": ["download"]}},
    "admin": {"admin": True},
}
CLIENTS = set(POLICIES)
STRANGERS = {"none", "wrong_key"}
ANYONE = CLIENTS | STRANGERS
ADMIN = {"admin"}

# Each route: who gets past its access rule, and the status that they then get.
ROUTES = {
    "GET /api": (CLIENTS, 200),
    "GET /api/check": (CLIENTS, 200),
    "GET /api/_overview": (CLIENTS, 200),
    "GET /api/_deliveries/{name}": (CLIENTS, 404),
    "GET /api/_fleet": (ADMIN, 404),  # it is in no fleet
    "GET /api/_audit": (ADMIN, 200),
    "POST /api/_erasures": (ADMIN, 400),  # it names nobody
    "GET /api/_erasures": (ADMIN, 200),
    "GET /api/_erasures/{name}": (ADMIN, 404),
    "GET /api/_pulls": (ADMIN, 200),
    "GET /api/_datasets": (ADMIN, 200),
    "PUT /api/_datasets/{name}": (ADMIN, 400),  # these four: publishing is not set up
    "DELETE /api/_datasets/{name}": (ADMIN, 400),
    "POST /api/_datasets/{name}/run": (ADMIN, 400),
    "GET /api/_datasets/{name}/log": (ADMIN, 400),
    "POST /api/{table}": ({"write", "admin"}, 200),
    "PUT /api/{table}": ({"write", "admin"}, 200),
    "PUT /api/{table}/{name}": ({"write", "admin"}, 200),
    "GET /api/{table}/schema": ({"write", "admin"}, 200),
    "GET /api/{table}/contract": ({"write", "admin"}, 200),
    "GET /api/{table}/rejects": ({"write", "admin"}, 200),
    "DELETE /api/{table}/rejects": (ADMIN, 200),
    "POST /api/{table}/rejects/replay": (ADMIN, 200),
    "GET /api/{table}/deliveries": ({"write", "admin"}, 200),
    "GET /api/{table}/deliveries/{name}": ({"write", "admin"}, 404),
    "GET /api/{table}/rejects/{name}": ({"write", "admin"}, 404),
    "GET /api/{table}/rejects/{name}/body": ({"write", "admin"}, 404),
    "GET /api/{table}/rejects/{name}/errors": ({"write", "admin"}, 404),
    "GET /api/{table}/statistics": ({"read", "admin"}, 200),
    "GET /api/{table}/files": ({"download", "admin"}, 200),
    "GET /api/{table}/files/{name...}": ({"download", "admin"}, 404),
    "POST /hooks/{client}/{table}": (ANYONE, 401),  # only a signature opens it
    "GET /healthz": (ANYONE, 200),
    "GET /readyz": (ANYONE, 200),
    "GET /metrics": (ADMIN, 200),
    "GET /openapi.json": (ANYONE - {"wrong_key"}, 200),
    "GET /docs": (ANYONE, 200),
    "GET /docs/{name}": (ANYONE, 404),
    "GET /console": (ANYONE, 200),
    "GET /console/{name}": (ANYONE, 404),
    "GET /published/{name...}": (ANYONE, 403),  # the link's signature is its credential
}


# The query and body of those that need one.
INPUTS = {
    "POST /api/{table}": ("", {"id": 1}),
    "PUT /api/{table}": ("", {"id": 2}),
    "PUT /api/{table}/{name}": ("", {"id": 3}),
    "DELETE /api/{table}/rejects": ("?all=true", None),
    "POST /api/{table}/rejects/replay": ("", {"all": True}),
}

# All that `metrics_listen` serves, and to anyone.
METRICS_ROUTES = ["GET /metrics"]


def request_for(route):
    return re.sub(r"\{(name|client).*?\}", "missing", route.replace("{table}", "meal")).split()


def test_every_route_of_the_server_has_a_row_here():
    source = (ROOT / "server/routes.c").read_text()
    rows = [f"{method} {path}" for method, path in re.findall(r'\{\s*"([A-Z]+)",\s*"(/[^"]*)"', source)]
    assert len(rows) == len(re.findall(r"\bhandle_\w+", source)), (
        "a row is in a form that this test cannot read"
    )
    assert sorted(rows) == sorted([*ROUTES, *METRICS_ROUTES])


def test_each_route_admits_exactly_its_callers(new_gateway):
    gateway = new_gateway()
    gateway.add_table("meal")
    gateway.add_table("snack")
    callers = {
        name: {"X-API-Key": gateway.add_client(name, **policy).key} for name, policy in POLICIES.items()
    }
    callers |= {"none": {}, "wrong_key": {"X-API-Key": "wrong"}}
    gateway.start()
    expected, seen = {}, {}
    for route, (admitted, status) in ROUTES.items():
        method, path = request_for(route)
        query, body = INPUTS.get(route, ("", None))
        for caller, headers in callers.items():
            expected[route, caller] = status if caller in admitted else 401 if caller in STRANGERS else 403
            seen[route, caller] = gateway.request(method, path + query, body, headers).status
    assert [(case, status) for case, status in seen.items() if status != expected[case]] == []
    assert len(gateway.landed("meal")) == 6


def test_the_metrics_listener_serves_nothing_else(new_gateway):
    gateway = new_gateway(metrics_listen="127.0.0.1:0")
    gateway.add_table("meal", path="/")
    admin = gateway.add_client("admin", admin=True)
    gateway.start()
    gateway.port = urlsplit(gateway.events("listening")[-1]["metrics_url"]).port
    for headers in ({}, {"X-API-Key": admin.key}):
        statuses = {
            route: gateway.request(*request_for(route), None, headers).status for route in [*ROUTES, "POST /"]
        }
        assert statuses == dict.fromkeys(statuses, 404) | dict.fromkeys(METRICS_ROUTES, 200)


def test_only_those_who_may_use_every_table_learn_that_one_is_missing(gateway):
    anywhere = gateway.add_client("anywhere", grants={"*": ["write"]})
    statuses = [client.post("absent", {"id": 1}).status for client in (gateway.admin, anywhere, gateway.acme)]
    assert statuses == [404, 404, 403]
    assert gateway.request("POST", "/api/absent", {"id": 1}).status == 401
