"""Recognises the records that need a mapping, in an input that has none."""

from collections.abc import Sequence

import msgspec

from streamer.mappings import debezium
from streamer.mappings.record_decoders import HEADER_BYTES, MAGIC_BYTE

MARKER_PREFIX = b'"__'
"""The JSON of every deleted row contains this."""


def drop_deleted_rows(values: Sequence[bytes | None]) -> Sequence[bytes | None]:
    """Return `values` with None for each deleted row, which would pass as live if its columns are an event's fields."""
    if MARKER_PREFIX not in b"".join(filter(None, values)):
        return values
    return [None if value and is_deleted_row(value) else value for value in values]


def is_deleted_row(value: bytes) -> bool:
    """Return whether `value` is a row in Debezium's flattened form that is marked as deleted."""
    return MARKER_PREFIX in value and debezium.is_flattened_delete(_decode_object(value))


def explain_rejection(value: bytes | None, reason: str) -> str:
    """Return the advice to add a mapping if the rejected `value` has a format that needs one, or else `reason`."""
    if not value:
        return reason
    if value.startswith(MAGIC_BYTE) and len(value) >= HEADER_BYTES:
        return (
            "the record is in Confluent's wire format (Avro, Protobuf or JSON Schema): add its topic to the setting "
            "`mappings`, with `format` avro, protobuf or json-schema, and set `schema_registry`"
        )
    fields = _decode_object(value)
    if fields.keys() == {"schema", "payload"} and isinstance(fields["payload"], dict):
        fields = fields["payload"]
    if debezium.is_envelope(fields) or "__deleted" in fields or debezium.is_flattened_delete(fields):
        return 'the record is a Debezium change: add its topic to the setting `mappings`, with `envelope = "debezium"`'
    return reason


def _decode_object(value: bytes) -> dict[str, object]:
    try:
        return msgspec.json.decode(value, type=dict)
    except ValueError, RecursionError:
        return {}
