"""Schemas as other tools emit them, judged by Landfall and by their own tool.

Each case is a record with the one property `v`, values that both accept, values that both refuse, and values
on which they differ. docs/schemas.md lists every kind of difference."""

import datetime
import decimal
import enum
import ipaddress
import json
import subprocess
import uuid
from typing import Annotated, Literal, NamedTuple

import pydantic
import pytest
from openapi_schema_validator import OAS30WriteValidator, oas30_format_checker
from pydantic import v1

from support.gateway import ROOT

NOW = "2031-04-09T08:15:00Z"
UUID_1, UUID_4 = "c232ab00-9414-11ec-b3c8-9f6bdeced846", "919108f7-52d1-4320-9bac-f847db4148a8"
CAT, DOG = {"kind": "cat", "lives": 9}, {"kind": "dog", "tricks": ["sit"]}
BAD_PETS = [{"kind": "cat", "lives": 10}, {"kind": "dog"}, {"kind": "fox"}]
TREE, BAD_TREE = {"name": "a", "kids": [{"name": "b", "kids": []}]}, {"name": "a", "kids": [{"kids": []}]}


class Case(NamedTuple):
    source: object
    good: list
    bad: list
    only_tool_takes: tuple = ()
    only_landfall_takes: tuple = ()

    @property
    def records(self):
        values = [*self.good, *self.bad, *self.only_tool_takes, *self.only_landfall_takes]
        return [{"v": value} for value in values]


def compare(new_gateway, case, schema, tool_verdicts):
    gateway = new_gateway()
    gateway.add_table("t", schema)
    names = [f"{index}.record" for index in range(len(case.records))]
    for name, record in zip(names, case.records, strict=True):
        gateway.write(name, record)
    lines = gateway.run("validate", "t", "--json", *names, code=1).stdout.splitlines()
    found = {(True, True): [], (False, False): [], (True, False): [], (False, True): []}
    for record, theirs, line in zip(case.records, tool_verdicts, lines, strict=True):
        found[theirs, json.loads(line)["valid"]].append(record["v"])
    assert list(found.values()) == [list(values) for values in case[1:]]


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table)


def takes(parse, record):
    try:
        parse(json.dumps(record))
    except ValueError:
        return False
    return True


class Unit(enum.Enum):
    GRAM = "g"
    LITRE = "l"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    tricks: list[str]


class Tree(pydantic.BaseModel, extra="forbid"):
    name: str
    kids: list["Tree"]


PYDANTIC_2 = {
    "bounds": Case(Annotated[int, pydantic.Field(gt=0, le=10)] | None, [1, 10, None], [0, 11, 1.5], ["5"]),
    "union": Case(Annotated[Cat | Dog, pydantic.Field(discriminator="kind")], [CAT, DOG], BAD_PETS),
    "tree": Case(Tree, [TREE], [BAD_TREE, TREE | {"extra": 1}]),
    "containers": Case(
        tuple[Unit, dict[str, float], set[int]],
        [["g", {"a": 1.5}, [1, 2]]],
        [["kg", {}, []], ["g", {"a": "x"}, []], ["g", {}]],
        [["g", {}, [1, 1]]],
    ),
    "times": Case(datetime.datetime, [NOW], ["soon", "2031-02-30T08:15:00Z"], [NOW[:-1], 1933488900]),
    "durations": Case(datetime.timedelta, ["P3D", "PT1H30M"], ["soon"], ["PT1.5S", "-PT30M", "PT1H5S"]),
    "own formats": Case(pydantic.UUID4, [UUID_4], [5], [], [UUID_1]),
    "money": Case(decimal.Decimal, ["12.50", 12.5], [True, None]),
}


@cases(PYDANTIC_2)
def test_pydantic_2(new_gateway, case):
    model = pydantic.create_model("Record", v=(case.source, ...))
    verdicts = [takes(model.model_validate_json, record) for record in case.records]
    compare(new_gateway, case, model.model_json_schema(), verdicts)


class OldTree(v1.BaseModel, extra="forbid"):
    name: str
    kids: list["OldTree"]


OldTree.update_forward_refs()

PYDANTIC_1 = {
    "bounds": Case(v1.confloat(gt=0, lt=1), [0.5], [0, 1, "x"], ["0.5"]),
    "optional": Case(v1.constr(regex="^[A-Z]{3}$") | None, ["EUR"], ["eur"], [None]),
    "tuple": Case(tuple[Unit, int], [["g", 1]], [["kg", 1], ["g"], ["g", 1, 2]], [["g", 1.5]]),
    "tree": Case(OldTree, [TREE], [BAD_TREE, TREE | {"extra": 1}]),
    "formats": Case(uuid.UUID | datetime.date | ipaddress.IPv4Address, [UUID_4, "10.0.0.1"], ["x"]),
}


@cases(PYDANTIC_1)
def test_pydantic_1(new_gateway, case):
    model = v1.create_model("Record", v=(case.source, ...))
    compare(new_gateway, case, model.schema(), [takes(model.parse_raw, record) for record in case.records])


def wrapped(schema):
    return {"type": "object", "required": ["v"], "properties": {"v": schema}}


def part(name):
    return {"$ref": f"#/components/schemas/{name}"}


def pet(kind, name, schema):
    properties = {"kind": {"type": "string", "enum": [kind]}, name: schema}
    return {"type": "object", "required": list(properties), "properties": properties, "xml": {"name": kind}}


PETS = {
    "cat": pet("cat", "lives", {"type": "integer", "maximum": 9}),
    "dog": pet("dog", "tricks", {"type": "array", "items": {"type": "string"}}),
}

OPENAPI = {
    "nullable": Case({"type": "string", "format": "date-time", "nullable": True}, [NOW, None], ["soon", 1]),
    "enum": Case({"type": "string", "enum": ["g"], "nullable": True, "example": "g"}, ["g"], [None, "l"]),
    "bounds": Case(
        {"type": "integer", "format": "int32", "minimum": 0, "exclusiveMinimum": True},
        [1],
        [0, None],
        [],
        [2**31],
    ),
    "union": Case(
        {"oneOf": [part("cat"), part("dog")], "discriminator": {"propertyName": "kind"}}, [CAT, DOG], BAD_PETS
    ),
    "nullable reference": Case({"nullable": True, "allOf": [part("cat")]}, [CAT], [DOG], [], [None]),
    "read only": Case(
        {"required": ["id"], "properties": {"id": {"type": "integer", "readOnly": True}}},
        [],
        [{"id": "x"}],
        [{}],
        [{"id": 1}],
    ),
}


@cases(OPENAPI)
def test_openapi_3_0(new_gateway, case):
    schema = wrapped(case.source) | {"components": {"schemas": PETS}}
    judge = OAS30WriteValidator(schema, format_checker=oas30_format_checker)
    compare(new_gateway, case, schema, [judge.is_valid(record) for record in case.records])


@pytest.fixture(scope="module")
def node():
    script = ROOT / "tests/servers/zod"
    subprocess.run([script, "install"], check=True)

    def run(program, records):
        program = f"const records = {json.dumps(records)};{program};console.log(JSON.stringify(result))"
        return json.loads(
            subprocess.run([script, "run", "-e", program], check=True, stdout=subprocess.PIPE).stdout
        )

    return run


ZOD = {
    "bounds": Case("z.number().int().positive().lt(10).nullable()", [1, 9, None], [0, 10, 1.5, "5"]),
    "formats": Case(
        "z.union([z.email(), z.uuid(), z.iso.datetime()])",
        ["z@example.org", UUID_4, NOW],
        ["z@", NOW[:-1], "2031-04-09T08:15:00+02:00"],
    ),
    "union": Case(
        """z.discriminatedUnion("kind", [z.object({kind: z.literal("cat"), lives: z.number().max(9)}),
           z.strictObject({kind: z.literal("dog"), tricks: z.array(z.string())})])""",
        [CAT, DOG, CAT | {"extra": 1}],
        [*BAD_PETS, DOG | {"extra": 1}],
    ),
    "containers": Case(
        'z.tuple([z.enum(["g", "l"]), z.record(z.string(), z.number())])',
        [["g", {"a": 1}]],
        [["kg", {}], ["g", {"a": "x"}]],
    ),
    "refinement": Case("z.string().min(2).refine(s => s !== 'test')", ["ok"], ["x"], [], ["test"]),
}


@cases(ZOD)
def test_zod(new_gateway, node, case):
    program = f"""const z = require("zod"), model = z.object({{v: {case.source}}});
        const targets = ["draft-2020-12", "draft-7", "draft-4", "openapi-3.0"];
        const result = [targets.map(target => z.toJSONSchema(model, {{target, io: "input"}})),
                        records.map(record => model.safeParse(record).success)]"""
    schemas, verdicts = node(program, case.records)
    # OpenAPI 3.0 has no tuples, so zod writes a looser schema for it.
    for schema in schemas[:-1] if "z.tuple" in case.source else schemas:
        compare(new_gateway, case, schema, verdicts)


IGLU = {
    "optional": Case({"type": ["string", "null"], "maxLength": 3}, ["abc", None], ["abcd", 1]),
    "bounds": Case(
        {"type": "number", "minimum": 0, "exclusiveMinimum": True, "multipleOf": 0.5}, [1.5], [0, 0.7]
    ),
    "contexts": Case(
        {
            "type": "array",
            "minItems": 1,
            "items": {
                "required": ["schema", "data"],
                "properties": {"schema": {"pattern": "^iglu:[a-zA-Z0-9-_.]+/[a-zA-Z0-9-_]+/"}, "data": {}},
                "additionalProperties": False,
            },
        },
        [[{"schema": "iglu:com.example/click/jsonschema/1-0-0", "data": {}}]],
        [[], [{"schema": "click", "data": {}}]],
    ),
    "formats": Case({"anyOf": [{"format": "uuid"}, {"format": "date-time"}]}, [UUID_4, NOW], ["x"]),
}


@cases(IGLU)
def test_iglu_as_ajv_reads_draft_4(new_gateway, node, case):
    plain = wrapped(case.source) | {"additionalProperties": False}
    program = f"""const ajv = require("ajv-formats")(new (require("ajv-draft-04"))({{strict: false}}));
        const result = records.map(record => ajv.validate({json.dumps(plain)}, record))"""
    head = {
        "$schema": "http://iglucentral.com/schemas/com.snowplowanalytics.self-desc/schema/jsonschema/1-0-0#",
        "self": {"vendor": "com.example", "name": "record", "format": "jsonschema", "version": "1-0-0"},
    }
    compare(new_gateway, case, head | plain, node(program, case.records))
