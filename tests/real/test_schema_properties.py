"""Generated schemas and records, with python-jsonschema as the independent judge."""

import copy
import json
import random

import jsonschema
import pytest

from support.gateway import landfall

JUDGES = {
    "4": jsonschema.Draft4Validator,
    "6": jsonschema.Draft6Validator,
    "7": jsonschema.Draft7Validator,
    "2019-09": jsonschema.Draft201909Validator,
    "2020-12": jsonschema.Draft202012Validator,
}
KEYS = ["a", "b", "ab", "kind", "é/~"]
# Binary fractions, on which the judge's floats are exact too.
NUMBERS = [-3, -0.5, 0, 1, 1.0, 1.5, 2, 3, 4.25, 100]
STRINGS = ["", "a", "b", "ab", "aab", "é😀", "12"]
PATTERNS = ["^a", "b$", "^[ab]+$", "[0-9]", "^.{2}$"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


class Generator(random.Random):
    def __init__(self, draft):
        super().__init__(f"landfall {draft}")
        self.draft = draft
        self.age = list(JUDGES).index(draft)

    def some(self, items, least=1, most=3):
        return self.sample(items, self.randint(least, most))

    def value(self, depth=2):
        kind = self.randrange(7 if depth else 3)
        if kind < 3:
            return self.choice([[None, True, False], NUMBERS, STRINGS][kind])
        if kind < 5:
            return [self.value(depth - 1) for _ in range(self.randrange(4))]
        return {key: self.value(depth - 1) for key in self.some(KEYS, 0, 4)}

    def plain_keywords(self):
        counts = [f"{side}{noun}" for side in ("min", "max") for noun in ("Length", "Items", "Properties")]
        makers = dict.fromkeys(counts, lambda: self.randrange(4)) | {
            "type": lambda: self.some(TYPES, 1, 5),
            "enum": lambda: [self.value(1) for _ in range(5)],
            "minimum": lambda: self.choice(NUMBERS),
            "maximum": lambda: self.choice(NUMBERS),
            "multipleOf": lambda: self.choice([0.25, 0.5, 2, 3]),
            "pattern": lambda: self.choice(PATTERNS),
            "uniqueItems": lambda: True,
            "required": lambda: self.some(KEYS, 1, 2),
            "dependencies" if self.age < 3 else "dependentRequired": lambda: {"a": self.some(KEYS)},
        }
        if self.age >= 1:
            makers["const"] = lambda: self.value(1)
            makers["exclusiveMinimum"] = makers["exclusiveMaximum"] = makers["minimum"]
        if self.age >= 3:
            makers["minContains"] = makers["maxContains"] = makers["minItems"]
        return makers

    def nesting_keywords(self, depth, may_refer):
        def one():
            return self.schema(depth - 1, may_refer)

        def several():
            return [one() for _ in range(self.randint(1, 3))]

        def tagged():
            return [one() | {"properties": {"kind": {"enum": self.some(STRINGS)}}} for _ in range(3)]

        makers = {
            "properties": lambda: {key: one() for key in self.some(KEYS)},
            "patternProperties": lambda: {self.choice(PATTERNS): one()},
            "additionalProperties": lambda: self.choice([False, one()]),
            "items": one if self.age == 4 else self.choice([one, several]),
            "prefixItems" if self.age == 4 else "additionalItems": several if self.age == 4 else one,
            "allOf": several,
            "anyOf": self.choice([several, tagged]),
            "oneOf": self.choice([several, tagged]),
            "not": one,
        }
        for age, names in ((1, ["contains", "propertyNames"]), (2, ["if", "then", "else"])):
            makers |= dict.fromkeys(names if self.age >= age else [], one)
        if self.age >= 3:
            makers["dependentSchemas"] = lambda: {"b": one()}
        if self.age == 4:  # the judge departs from 2019-09 on these, so there they are left to the suite
            makers["unevaluatedProperties"] = makers["unevaluatedItems"] = makers["additionalProperties"]
        return makers | ({"$ref": lambda: "#/definitions/shared"} if may_refer else {})

    def schema(self, depth, may_refer):
        groups = [self.plain_keywords()] + [self.nesting_keywords(depth, may_refer)] * 2 * (depth > 0)
        schema = {}
        for _ in range(self.randint(1, 2 + depth)):
            name, make = self.choice(list(self.choice(groups).items()))
            schema[name] = make()
        return schema

    def document(self):
        return self.schema(self.randint(1, 3), True) | {"definitions": {"shared": self.schema(1, False)}}

    def mutated(self, document):
        """With one keyword of one subschema removed, added or replaced."""
        place = changed = copy.deepcopy(document)
        while self.random() < 0.7 and (inner := list(subschemas(place))):
            place = self.choice(inner)
        names = [name for name in place if name != "definitions"]
        if names and self.random() < 0.4:
            del place[self.choice(names)]
        else:
            place.update([next(iter(self.schema(1, False).items()))])
        return changed


def subschemas(schema):
    for name, value in schema.items():
        if name in ("properties", "patternProperties", "definitions", "dependentSchemas"):
            yield from value.values()
        elif name in ("allOf", "anyOf", "oneOf", "prefixItems"):
            yield from value
        elif isinstance(value, dict) and name not in ("const", "dependentRequired"):
            yield value


def write_schemas(folder, documents):
    """One schema whose property n is the nth document, so that one run of the program judges them all."""
    folder.mkdir()
    for number, document in enumerate(documents):
        (folder / f"{number}.json").write_text(json.dumps(document))
    (folder / "all.json").write_text(
        json.dumps({"properties": {n: {"$ref": f"{n}.json"} for n in range(len(documents))}})
    )
    return folder / "all.json"


@pytest.mark.parametrize("draft", JUDGES)
def test_the_verdict_agrees_with_python_jsonschema(tmp_path, draft):
    generator = Generator(draft)
    documents = [generator.document() for _ in range(200)]
    cases = [(number, generator.value()) for number in range(len(documents)) for _ in range(15)]
    for index, (number, value) in enumerate(cases):
        (tmp_path / str(index)).write_text(json.dumps({number: value}))
    schema = write_schemas(tmp_path / "schemas", documents)

    done = landfall(
        "validate", "--schema", schema, "--draft", draft, "--json", *range(len(cases)), cwd=tmp_path, code=1
    )

    verdicts = [json.loads(line) for line in done.stdout.split("\n")[:-1]]
    for (number, value), verdict in zip(cases, verdicts, strict=True):
        expected = JUDGES[draft](documents[number]).is_valid(value)
        assert (verdict["valid"], not verdict["errors"]) == (expected, expected), (documents[number], value)
    assert 0.25 < sum(verdict["valid"] for verdict in verdicts) / len(cases) < 0.75


def test_when_a_diff_says_no_there_is_no_record_that_proves_it_wrong(tmp_path):
    generator = Generator("2020-12")
    old = [generator.document() for _ in range(1000)]
    new = [generator.mutated(document) for document in old]
    values = [generator.value() for _ in range(40)]

    done = landfall(
        "schema",
        "diff",
        "--json",
        write_schemas(tmp_path / "old", old),
        write_schemas(tmp_path / "new", new),
        code=1,
    )

    changes = [[] for _ in old]
    for change in json.loads(done.stdout)["changes"]:
        changes[int(change["pointer"].split("/")[1])].append(change)
    proofs = 0
    for before, after, listed in zip(old, new, changes, strict=True):
        if any("was added, and is" in change["change"] for change in listed):
            continue  # a new property is taken to be harmless
        judges = JUDGES["2020-12"](before), JUDGES["2020-12"](after)
        for value in values:
            was, now = (judge.is_valid(value) for judge in judges)
            if was != now:
                proofs += 1
                whom = "breaks_senders" if was else "breaks_readers"
                assert any(change[whom] != "no" for change in listed), (before, after, value, listed)
    assert proofs > 500
