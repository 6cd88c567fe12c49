"""Decodes the keys and values of a mapped topic, in JSON or in Confluent's wire format."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, Protocol

import msgspec

from streamer import limits
from streamer.mappings.connect_json import decode_connect_json
from streamer.mappings.expressions import Row
from streamer.mappings.schema_registry import RegisteredSchema, SchemaRegistry, get_schema_registry
from streamer.settings import MappingFormat, Settings

MAGIC_BYTE = b"\0"
HEADER_BYTES = 5
"""The wire format's header is the magic byte and a big-endian schema id."""
_FORMAT_BY_SCHEMA_TYPE = {"AVRO": "avro", "PROTOBUF": "protobuf", "JSON": "json-schema"}

type DecodedValue = Row | ValueError | None
"""A row, the reason that a value is none, or None for a tombstone."""

_decode_json = msgspec.json.Decoder().decode


class PayloadReader(Protocol):
    """Decodes the payloads that were written with one schema."""

    def read_payloads(self, payloads: list[bytes]) -> list[Any]:
        """Return the value of each payload, or a ValueError in place of one that is invalid."""


class RecordDecoder:
    """Decodes JSON. If `is_debezium`, it removes the wrapper in which Kafka Connect sends a schema with each value."""

    def __init__(self, is_debezium: bool) -> None:
        self._decode_json = decode_connect_json if is_debezium else _decode_json

    def decode_values(self, values: Sequence[bytes | None]) -> list[DecodedValue]:
        """Return the row in each of `values`."""
        return [self._decode_value(value) if value else None for value in values]

    def decode_key(self, key: bytes | None) -> Row:
        """Return the columns in a record's key. There are none unless it is an object in the topic's format or JSON."""
        [row] = self.decode_values([key])
        return row if isinstance(row, dict) else {}

    def _decode_value(self, value: bytes) -> DecodedValue:
        try:
            row = self._decode_json(value)
        except RecursionError:
            return ValueError(limits.format_limit_error("MAX_NESTING", "the record's nesting"))
        except ValueError as error:
            if value.startswith(MAGIC_BYTE):
                return ValueError(
                    "the record is in Confluent's wire format, not JSON: "
                    "set the mapping's `format` to avro, protobuf or json-schema"
                )
            return ValueError("the record is not valid UTF-8" if isinstance(error, UnicodeError) else str(error))
        return row if type(row) is dict or row is None else ValueError("the record is not an object")


class _JsonSchemaDecoder(RecordDecoder):
    """Decodes JSON that follows the wire format's header. It describes itself, so it needs no registry."""

    def _decode_value(self, value: bytes) -> DecodedValue:
        if not value.startswith(MAGIC_BYTE):
            return super()._decode_value(value)
        row = super()._decode_value(value[HEADER_BYTES:])
        if isinstance(row, ValueError):
            return ValueError("what follows the schema id is not a JSON object: check the mapping's `format`")
        return row


class _RegistryDecoder(RecordDecoder):
    """Decodes Avro or Protobuf, each record with the schema that it names."""

    def __init__(self, is_debezium: bool, record_format: MappingFormat, registry: SchemaRegistry) -> None:
        super().__init__(is_debezium)
        self._format = record_format
        self._registry = registry
        self._readers: dict[int, PayloadReader] = {}

    def decode_values(self, values: Sequence[bytes | None]) -> list[DecodedValue]:
        rows: list[DecodedValue] = []
        headers = [value[:HEADER_BYTES] if value else b"" for value in values]
        for header, run in groupby(headers):  # A schema seldom changes, so the runs are long.
            run_values: Sequence[Any] = values[len(rows) : len(rows) + len(list(run))]
            rows += self._decode_run(header, run_values) if header else [None] * len(run_values)
        return rows

    def decode_key(self, key: bytes | None) -> Row:
        row = self.decode_values([key])[0] if key and is_header(key[:HEADER_BYTES]) else self._decode_value(key or b"")
        return row if isinstance(row, dict) else {}

    def _decode_run(self, header: bytes, values: Sequence[bytes]) -> list[DecodedValue]:
        try:
            rows = self._get_reader(header).read_payloads([value[HEADER_BYTES:] for value in values])
        except ValueError as error:
            return [error] * len(values)
        type_error = ValueError("the record's schema is not that of an object")
        return [row if type(row) is dict or isinstance(row, ValueError) else type_error for row in rows]

    def _get_reader(self, header: bytes) -> PayloadReader:
        if not is_header(header):
            raise ValueError(f'the record does not start with a schema id, as `format = "{self._format}"` requires')
        schema_id = int.from_bytes(header)
        if schema_id not in self._readers:
            schema = self._registry.get_schema(schema_id)
            if schema is None:
                raise ValueError(f"the registry of the setting `schema_registry` has no schema with id {schema_id}")
            self._readers[schema_id] = self._create_reader(schema)
        return self._readers[schema_id]

    def _create_reader(self, schema: RegisteredSchema) -> PayloadReader:
        schema_format = _FORMAT_BY_SCHEMA_TYPE.get(schema.schema_type, schema.schema_type)
        if schema_format != self._format:
            raise ValueError(f"the record's schema is {schema_format}, but the mapping's `format` is {self._format}")
        if self._format == "avro":
            from streamer.mappings.avro import AvroReader

            return AvroReader(schema)
        from streamer.mappings.protobuf import ProtobufReader

        return ProtobufReader(schema)


def create_record_decoder(settings: Settings, record_format: MappingFormat, is_debezium: bool) -> RecordDecoder:
    """Return the decoder of `record_format`."""
    if record_format == "json":
        return RecordDecoder(is_debezium)
    if record_format == "json-schema":
        return _JsonSchemaDecoder(is_debezium)
    settings.check_schema_registry()
    return _RegistryDecoder(is_debezium, record_format, get_schema_registry(settings))


def is_header(header: bytes) -> bool:
    """Return whether `header` is that of the wire format, in which case its value as an integer is the schema id."""
    return len(header) == HEADER_BYTES and header.startswith(MAGIC_BYTE)
