"""Senders that nobody can change, each as a row that makes its requests the way the sender does."""

import gzip
import json
from dataclasses import dataclass


@dataclass
class Delivery:
    records: list
    id: str = "d-1"
    attempt: int = 1  # a later one changes all that this sender may change
    days_ago: float = 0  # by the sender's clock
    secret: str = ""
    client: str = "acme"
    table: str = "meal"


class Sender:
    name = None  # the heading of its recipe in docs/senders.md, in lower case
    secret = None  # None for one that shows the client's API key
    wrong_secret = "d3Jvbmctd3Jvbmctd3Jvbmc="
    retry_days = 0  # for how long it retries; 0 if it names no delivery id
    table = {}  # the settings that its table needs

    def policy(self):
        return {"sender": self.name}

    def request(self, delivery):
        """The path, the body and the headers."""
        raise NotImplementedError

    def check_reply(self, reply, delivery):
        """What this sender asks of every reply, beyond its status."""


class Shipper(Sender):
    name = "shipper"
    table = {"dedupe": "body"}

    def request(self, delivery):
        lines = "".join(json.dumps(record) + "\n" for record in delivery.records).encode()
        headers = {"X-API-Key": delivery.secret, "Content-Type": "application/x-ndjson"}
        body = gzip.compress(lines, mtime=delivery.attempt)
        return f"/api/{delivery.table}", body, headers | {"Content-Encoding": "gzip"}


SENDERS = [Shipper()]


def deliver(gateway, sender, records, **details):
    delivery = Delivery(records, **{"secret": sender.secret or gateway.acme.key} | details)
    reply = gateway.request("POST", *sender.request(delivery))
    sender.check_reply(reply, delivery)
    return reply
