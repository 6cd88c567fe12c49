"""JSON Schemas of the topics, generated from the types."""

from typing import Any, get_args

import msgspec

from streamer.events import ID_FIELDS, INPUT_TOPICS, Event
from streamer.outputs import REASON_HEADER, TABLES, TombstoneReason

DIALECT = "https://json-schema.org/draft/2020-12/schema"
TOPICS = (*INPUT_TOPICS, *TABLES, "dead-letters", "erasures")


def build_topic_schema(topic: str) -> dict[str, Any]:
    """Return the JSON Schema of the record values of `topic`, which is one of TOPICS and has no prefix."""
    if topic in INPUT_TOPICS:
        schema = _build_event_schema()
    elif topic in TABLES:
        schema = {"description": "A row of a compacted table. Null removes the key."}
        if topic == "matches":
            reasons = ", ".join(get_args(TombstoneReason))
            schema["description"] += f" Its header `{REASON_HEADER}` is then one of: {reasons}."
        schema |= msgspec.json.schema(TABLES[topic] | None)
    elif topic == "dead-letters":
        schema = {"description": "The rejected bytes, which need not be JSON. Headers give the reason and the source."}
    else:
        schema = {"description": "Internal: the keyed hashes of erased accounts. Not for subscribers."}
    return {"$schema": DIALECT, "title": topic} | schema


def _build_event_schema() -> dict[str, Any]:
    """Return the schema of `Event`, extended with the integer ids that the decoder accepts."""
    schema = msgspec.json.schema(Event)
    del schema["discriminator"]  # An OpenAPI keyword, which strict validators reject.
    for event_type in get_args(Event):
        properties = schema["$defs"][event_type.__name__]["properties"]
        for name in properties.keys() & ID_FIELDS:
            properties[name] = _allow_integer(properties[name])
        if "mentions" in properties:
            array_schema = properties["mentions"]["anyOf"][0]
            array_schema["items"] = _allow_integer(array_schema["items"])
    return {"description": "An event. Every input topic accepts every type."} | schema


def _allow_integer(schema: dict[str, Any]) -> dict[str, Any]:
    alternatives = schema.get("anyOf", [schema])
    return {"anyOf": [*alternatives, {"type": "integer"}]}
