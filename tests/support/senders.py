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
from cloudevents.core.bindings.http import to_binary_event, to_structured_event
from cloudevents.core.v1.event import CloudEvent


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
        body = json.dumps(self.wrap(payload_of(delivery), delivery), indent=delivery.attempt)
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


def encoded(data):
    return base64.b64encode(data if isinstance(data, bytes) else json.dumps(data).encode()).decode()


def payload_of(delivery):
    return delivery.records[0] if len(delivery.records) == 1 else delivery.records


class Firehose(Sender):
    name = "firehose"
    retry_days = 2 / 24

    def request(self, delivery):
        records = [{"data": encoded(record)} for record in delivery.records]
        body = json.dumps({"requestId": delivery.id, "timestamp": delivery.time * 1000, "records": records})
        headers = {
            "Content-Type": "application/json",
            "Content-Encoding": "gzip",
            "X-Amz-Firehose-Protocol-Version": "1.0",
            "X-Amz-Firehose-Request-Id": delivery.id,
            "X-Amz-Firehose-Access-Key": delivery.secret,
        }
        return f"/api/{delivery.table}", gzip.compress(body.encode()), headers

    def check_reply(self, reply, delivery):
        assert reply.headers["Content-Type"] == "application/json" and reply.headers["Content-Length"]
        assert reply.json["requestId"] == delivery.id and isinstance(reply.json["timestamp"], int)
        assert ("errorMessage" in reply.json) == (reply.status != 200)


class PubSub(Sender):
    name = "pubsub"
    heading = "Pub/Sub"
    retry_days = 7
    subscription = "projects/canteen/subscriptions/meals"

    def wrapped(self, delivery):
        message = {"data": encoded(payload_of(delivery)), "attributes": {"kind": "lunch"}}
        message |= {
            "messageId": delivery.id,
            "message_id": delivery.id,
            "publishTime": "2026-03-01T08:15:00Z",
        }
        return {"message": message, "subscription": self.subscription, "deliveryAttempt": delivery.attempt}

    def request(self, delivery):
        path = f"/api/{delivery.table}?code={delivery.secret}"
        if delivery.attempt != 3:
            return path, self.wrapped(delivery), {"Content-Type": "application/json"}
        metadata = {
            "x-goog-pubsub-message-id": delivery.id,
            "x-goog-pubsub-subscription-name": self.subscription,
        }
        return path, payload_of(delivery), metadata


class EventGrid(Sender):
    name = "eventgrid"
    heading = "Event Grid"
    retry_days = 1

    def request(self, delivery):
        event = {"topic": "/topics/meals", "subject": "lunch", "eventType": "meal.eaten", "dataVersion": "1"}
        events = [
            event | {"id": f"{delivery.id}/{i}", "data": data} for i, data in enumerate(delivery.records)
        ]
        headers = {"aeg-event-type": "Notification", "aeg-delivery-count": str(delivery.attempt - 1)}
        return (
            f"/api/{delivery.table}?code={delivery.secret}",
            json.dumps(events, indent=delivery.attempt),
            headers,
        )


class CloudEvents(Sender):
    """Structured, then binary, then in a batch."""

    name = "cloudevents"
    retry_days = 1

    def request(self, delivery):
        attributes = {"id": delivery.id, "source": "/canteen", "type": "meal.eaten"}
        event = CloudEvent(
            attributes | {"datacontenttype": "application/json"}, json.dumps(payload_of(delivery)).encode()
        )
        if delivery.attempt == 1 and len(delivery.records) == 1:
            event = CloudEvent(event.get_attributes(), delivery.records[0])
        message = (to_binary_event if delivery.attempt == 2 else to_structured_event)(event)
        path = f"/api/{delivery.table}"
        if delivery.attempt == 3:
            headers = {"Content-Type": "application/cloudevents-batch+json"}
            return f"{path}?access_token={delivery.secret}", b"[%b]" % message.body, headers
        return path, message.body, message.headers | {"Authorization": f"Bearer {delivery.secret}"}


SENDERS = [Shipper(), Standard(), GitHub(), Stripe(), Shopify(), Slack(), AnyHmac()]
SENDERS += [Firehose(), PubSub(), EventGrid(), CloudEvents()]


def deliver(gateway, sender, records, **details):
    delivery = Delivery(records, **{"secret": sender.secret or gateway.acme.key} | details)
    reply = gateway.request("POST", *sender.request(delivery))
    sender.check_reply(reply, delivery)
    return reply
