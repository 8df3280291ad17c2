"""Senders that nobody can change, each as a row that makes its requests the way the sender does."""

import base64
import gzip
import hmac
import json
import time
from dataclasses import dataclass
from datetime import UTC, datetime

import slack_sdk.signature
import standardwebhooks
import stripe


@dataclass
class Delivery:
    records: list
    id: str = "d-1"
    attempt: int = 1  # a later one changes all that this sender may change
    days_ago: float = 0  # by the sender's clock
    secret: str = ""
    client: str = "acme"
    table: str = "meal"

    @property
    def time(self):
        return int(time.time() - self.days_ago * 86400) - self.attempt


class Sender:
    name = None
    heading = None  # of its recipe in docs/senders.md, if that is not its name
    secret = None  # None for one that shows the client's API key
    wrong_secret = "d3Jvbmctd3Jvbmctd3Jvbmc="
    retry_days = 0  # for how long it retries; 0 if it names no delivery id
    table = {}  # the settings that its table needs
    sample = {"id": 1}  # a record that its recipe takes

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
    sample = {"date": 1767225600.5, "log": "started"}

    def request(self, delivery):
        lines = "".join(json.dumps(record) + "\n" for record in delivery.records).encode()
        headers = {"X-API-Key": delivery.secret, "Content-Type": "application/x-ndjson"}
        body = gzip.compress(lines, mtime=delivery.attempt)
        return f"/api/{delivery.table}", body, headers | {"Content-Encoding": "gzip"}


class Webhook(Sender):
    secret = "whsec_c2VjcmV0LW9mLXRoZS10ZXN0cy0wMTIz"
    settings = {}

    def policy(self):
        return {"webhooks": [{"scheme": self.name, "secret": self.secret} | self.settings]}

    def wrap(self, payload, delivery):
        return payload

    def sign(self, body, delivery):
        """The headers."""
        raise NotImplementedError

    def request(self, delivery):
        payload = delivery.records[0] if len(delivery.records) == 1 else delivery.records
        body = json.dumps(self.wrap(payload, delivery), indent=delivery.attempt)
        headers = {"Content-Type": "application/json"} | self.sign(body, delivery)
        return f"/hooks/{delivery.client}/{delivery.table}", body, headers


def mac(secret, text):
    return hmac.digest(secret.encode(), text.encode(), "sha256")


class Standard(Webhook):
    name = "standard"
    retry_days = 4
    table = {"records": "/data"}

    def wrap(self, payload, delivery):
        return {"type": "meal.eaten", "attempt": delivery.attempt, "data": payload}

    def sign(self, body, delivery):
        moment = datetime.fromtimestamp(delivery.time, UTC)
        signature = standardwebhooks.Webhook(delivery.secret).sign(delivery.id, moment, body)
        family = "webhook" if delivery.attempt % 2 else "svix"
        values = {"id": delivery.id, "timestamp": str(int(moment.timestamp())), "signature": signature}
        return {f"{family}-{name}": value for name, value in values.items()}


class GitHub(Webhook):
    name = "github"
    retry_days = 3
    sample = {"action": "created", "sender": {"id": 1}}

    def sign(self, body, delivery):
        signature = "sha256=" + mac(delivery.secret, body).hex()
        return {"X-Hub-Signature-256": signature, "X-GitHub-Delivery": delivery.id, "X-GitHub-Event": "star"}


class Stripe(Webhook):
    name = "stripe"
    retry_days = 3
    table = {"records": "/data/object"}

    def wrap(self, payload, delivery):
        pending = 9 - delivery.attempt
        return {
            "id": delivery.id,
            "type": "meal.eaten",
            "pending_webhooks": pending,
            "data": {"object": payload},
        }

    def sign(self, body, delivery):
        header = stripe.WebhookSignature.generate_signature_header(body, delivery.secret, delivery.time)
        return {"Stripe-Signature": header}


class Shopify(Webhook):
    name = "shopify"
    retry_days = 2

    def sign(self, body, delivery):
        signature = base64.b64encode(mac(delivery.secret, body)).decode()
        return {"X-Shopify-Hmac-Sha256": signature, "X-Shopify-Webhook-Id": delivery.id}


class Slack(Webhook):
    name = "slack"
    retry_days = 1
    table = {"records": "/event"}

    def wrap(self, payload, delivery):
        return {"type": "event_callback", "event": payload, "event_id": delivery.id}

    def sign(self, body, delivery):
        moment = str(delivery.time)
        verifier = slack_sdk.signature.SignatureVerifier(delivery.secret)
        signature = verifier.generate_signature(timestamp=moment, body=body)
        return {"X-Slack-Signature": signature, "X-Slack-Request-Timestamp": moment}


class AnyHmac(Webhook):
    name = "hmac"
    retry_days = 7
    table = {"records": "/data"}
    settings = {
        "header": "X-Signature",
        "prefix": "h1=",
        "timestamp_prefix": "ts=",
        "signed": "{timestamp}:{body}",
        "id_pointer": "/event_id",
    }

    def wrap(self, payload, delivery):
        return {"event_id": delivery.id, "try": delivery.attempt, "data": payload}

    def sign(self, body, delivery):
        moment = delivery.time
        return {"X-Signature": f"ts={moment};h1={mac(delivery.secret, f'{moment}:{body}').hex()}"}


SENDERS = [Shipper(), Standard(), GitHub(), Stripe(), Shopify(), Slack(), AnyHmac()]


def deliver(gateway, sender, records, **details):
    delivery = Delivery(records, **{"secret": sender.secret or gateway.acme.key} | details)
    reply = gateway.request("POST", *sender.request(delivery))
    sender.check_reply(reply, delivery)
    return reply
