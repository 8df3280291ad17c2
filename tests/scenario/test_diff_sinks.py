"""`schema diff` calls nothing safe that a table's own settings or sinks would refuse."""

import json

from support.disk import local_sink
from support.registry import registry  # noqa: F401

OLD = {"type": "object", "properties": {"id": {"type": "integer"}}}
NOTE = {"note": {"type": "string"}}


def with_more(properties, schema=OLD):
    return schema | {"properties": schema["properties"] | properties}


def kafka_gateway(new_gateway, registry, schema=OLD, format="json-schema", register=True):
    events = {"type": "kafka", "brokers": "127.0.0.1:1", "format": format}
    events["registry"] = {"url": registry.url, "register": register}
    gateway = new_gateway(sinks={"landing": local_sink(), "events": events})
    gateway.add_table("meal", schema, sinks=["events"])
    return gateway


def objections(gateway, new, *how):
    gateway.write("new.json", new)
    done = gateway.run("schema", "diff", "--json", *(how or ["schemas/meal.json"]), "new.json", code=None)
    found = [each for each in json.loads(done.stdout)["changes"] if each["breaks_senders"] != "no"]
    assert done.returncode == bool(found)
    return "".join(f"{each['breaks_senders']}: {each['change']}" for each in found)


def test_a_property_that_the_registry_would_refuse_is_not_safe(new_gateway, registry):
    gateway = kafka_gateway(new_gateway, registry)
    assert objections(gateway, with_more(NOTE)) == ""
    registry.add("meal-value", OLD, schemaType="JSON")
    for how in ([], ["--against", "meal"]):
        said = objections(gateway, with_more(NOTE), *how)
        assert said.startswith("yes: the sink events") and "PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL" in said
    registry.compatibility = "NONE"
    assert objections(gateway, with_more(NOTE)) == ""
    assert len(registry.schemas) == 1
    registry.is_down = True
    assert objections(gateway, with_more(NOTE)).startswith("unknown: the sink events")


def test_a_sink_that_may_not_register_needs_the_schema_to_be_there(new_gateway, registry):
    gateway = kafka_gateway(new_gateway, registry, register=False)
    assert '"register" is false' in objections(gateway, with_more(NOTE))


def test_a_property_that_avro_has_no_field_for_is_not_safe(new_gateway, registry):
    side = {"type": "record", "name": "Side", "fields": [{"name": "id", "type": "long"}]}
    fields = [
        {"name": "id", "type": "long"},
        {"name": "sides", "type": ["null", {"type": "array", "items": side}]},
    ]
    registry.add("meal-value", {"type": "record", "name": "Meal", "fields": fields})
    gateway = kafka_gateway(new_gateway, registry, format="avro")
    assert objections(gateway, with_more({"sides": {"items": OLD}})) == ""
    assert "no field for /note" in objections(gateway, with_more(NOTE))
    assert "no field for /sides/*/note" in objections(
        gateway, with_more({"sides": {"items": with_more(NOTE)}})
    )
    gateway.add_table("meal", OLD, sinks=["events"], transform={"drop": ["/note"]})
    assert objections(gateway, with_more(NOTE)) == ""


def test_a_schema_that_would_stop_its_table_is_not_safe(new_gateway):
    gateway = new_gateway()
    gateway.add_table("meal", OLD)
    assert "the table would stop" in objections(gateway, with_more({"pin": {"writeOnly": True}}))
