"""A stand-in for a Schema Registry: the calls of Confluent's API that a producer makes."""

import json
import re

import pytest

from support.stub import Stub


def refusal(status, code, message):
    return status, {}, {"error_code": code, "message": message}


def opened_properties(old, new):
    """Under BACKWARD, old data may hold anything under a name that an open JSON Schema left free."""
    added = new.get("properties", {}).keys() - old.get("properties", {}).keys()
    is_open = old.get("additionalProperties", True) is True
    return [
        f'{{errorType:"PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL", description:"at path \'#/properties/{name}\'"}}'
        for name in sorted(added)
        if is_open and new["properties"][name] not in ({}, True)
    ]


class Registry(Stub):
    def __init__(self):
        super().__init__()
        self.schemas = {}  # by id, as they were posted
        self.subjects = {}  # each a list of ids
        self.compatibility = "BACKWARD"
        self.authorization = None
        self.is_down = self.refuses_changes = False

    def add(self, subject, schema, **more):
        entry = {"schema": schema if isinstance(schema, str) else json.dumps(schema)} | more
        known = [number for number, each in self.schemas.items() if each == entry]
        number = known[0] if known else 70_001 + len(self.schemas)  # fills three bytes, and is no version
        self.schemas[number] = entry
        if number not in self.subjects.setdefault(subject, []):
            self.subjects[subject].append(number)
        return number

    def schema_of(self, message):
        assert message[0] == 0
        return json.loads(self.schemas[int.from_bytes(message[1:5], "big")]["schema"])

    def objections(self, versions, posted):
        if not versions or self.compatibility == "NONE" or posted.get("schemaType") != "JSON":
            return []
        return opened_properties(
            json.loads(self.schemas[versions[-1]]["schema"]), json.loads(posted["schema"])
        )

    def respond(self, request):
        if self.is_down:
            return None
        if request.headers["Authorization"] != self.authorization:
            return refusal(401, 40101, "Unauthorized")
        if request.path == "/subjects":
            return 200, {}, list(self.subjects)
        asks, subject, rest = re.fullmatch(
            r"(/compatibility)?/subjects/([^/]+)([^?]*).*", request.path
        ).groups()
        versions = self.subjects.get(subject, [])
        if (request.method, rest) == ("POST", "/versions"):
            if versions and (self.refuses_changes or self.objections(versions, json.loads(request.body))):
                return refusal(409, 40901, "Schema being registered is incompatible with an earlier schema")
            return 200, {}, {"id": self.add(subject, **json.loads(request.body))}
        if not versions:
            return refusal(404, 40401, f"Subject '{subject}' not found.")
        if asks:
            messages = self.objections(versions, json.loads(request.body))
            return 200, {}, {"is_compatible": not messages, "messages": messages}
        if (request.method, rest) == ("POST", ""):
            versions = [number for number in versions if self.schemas[number] == json.loads(request.body)]
        elif (request.method, rest) != ("GET", "/versions/latest"):
            return refusal(405, 405, "HTTP 405 Method Not Allowed")
        if not versions:
            return refusal(404, 40403, "Schema not found")
        return (
            200,
            {},
            {"subject": subject, "version": len(versions), "id": versions[-1]} | self.schemas[versions[-1]],
        )


@pytest.fixture
def registry():
    with Registry() as stand_in:
        yield stand_in
