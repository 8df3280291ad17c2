"""A real Kafka broker, read back with kcat. Import the fixture `kafka`."""

import io
import json
import re
import secrets
import signal
import socket
import subprocess
from dataclasses import dataclass

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from support.servers import Server


@dataclass
class Message:
    partition: int
    key: bytes | None
    value: bytes
    headers: dict

    @property
    def json(self):
        return json.loads(self.value)


class Kafka(Server):
    """`login_address` wants SASL PLAIN. Topics that are made on demand have three partitions."""

    def __init__(self, folder):
        super().__init__("kafka", folder, Kafka.answers, ports=3)
        self.address = f"127.0.0.1:{self.port}"
        self.login_address = f"127.0.0.1:{self.ports[2]}"

    def answers(self):
        socket.create_connection(("127.0.0.1", self.port)).close()
        listing = subprocess.run(["kcat", "-b", self.address, "-L", "-m", "2"], capture_output=True)
        return b"broker 1 at" in listing.stdout

    def admin(self):
        return AdminClient({"bootstrap.servers": self.address})

    def new_topic(self, partitions=1, name=None, **config):
        """Write the settings' dots as underscores."""
        name = name or f"t{secrets.token_hex(4)}"
        config = {key.replace("_", "."): str(value) for key, value in config.items()}
        admin = self.admin()
        admin.create_topics([NewTopic(name, partitions, 1, config=config)])[name].result()
        return name

    def sink(self, topic, **settings):
        return {"type": "kafka", "brokers": self.address, "topic": topic, "timeout": "60s"} | settings

    def java_partitions(self, keys, count):
        """Where Kafka's own Java client would put these keys."""
        command = [self.script, "partitions", str(count), *(key.hex() for key in keys)]
        return [int(word) for word in subprocess.run(command, capture_output=True, check=True).stdout.split()]

    def read(self, topic):
        """Everything in the topic, each partition in its order."""
        command = ["kcat", "-b", self.address, "-C", "-t", topic, "-e", "-q", "-X", "fetch.wait.max.ms=10"]
        done = subprocess.run(
            [*command, "-f", "%p %K %S %h\n%k%s"], capture_output=True, check=True, timeout=120
        )
        stream, messages = io.BytesIO(done.stdout), []
        while line := stream.readline().decode():
            partition, key_size, size, headers = line[:-1].split(" ", 3)
            key = stream.read(int(key_size)) if int(key_size) >= 0 else None
            pairs = dict(pair.split("=", 1) for pair in re.split(r",(?=landfall-)", headers))
            messages.append(Message(int(partition), key, stream.read(max(int(size), 0)), pairs))
        return messages


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    broker = Kafka(tmp_path_factory.mktemp("kafka")).start()
    yield broker
    broker.stop(signal.SIGKILL)
