"""Asking a gateway for receipts."""

WRITE = {"meal": ["write"]}
HELD = {"flush_seconds": "1h"}
QUICK = {"flush_seconds": "50ms"}


def local(buffer=False, path="landing"):
    return {"type": "local", "path": path, "buffer": buffer}


def ask(client, sent):
    return client.get(f"/api/meal/deliveries/{sent.json['id']}")


def listed(client, query=""):
    found, cursor = [], ""
    while cursor is not None:
        page = client.get(f"/api/meal/deliveries?cursor={cursor}&{query}").json
        found, cursor = found + page["deliveries"], page["next"]
    return found


def unknown_like(sent):
    return f"/api/meal/deliveries/{sent.json['id'][:-12]}{'0' * 12}"
