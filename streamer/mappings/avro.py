"""Decodes Avro payloads to rows.

fastavro parses the schema, and reads the rarer types. It interprets the schema anew for every record, which takes
half as long as all other work on an event, so the structure and the frequent types are compiled to closures.
"""

import io
import json
from collections.abc import Callable
from typing import Any

import fastavro

from streamer.mappings.expressions import Row
from streamer.mappings.schema_registry import RegisteredSchema
from streamer.mappings.zigzag import read_zigzag_integer

type _Reader = Callable[[bytes, int], tuple[Any, int]]
"""Returns the value at an offset of a payload, and the offset that follows it."""

_CONVERTED_LOGICAL_TYPES = ("decimal", "date")
"""The others keep their underlying type: a timestamp stays a Unix time, and a UUID a string."""
_SECOND_BRANCH_BYTE = 2  # The zigzag encoding of 1.


class AvroReader:
    """Reads the payloads of one schema. The constructor raises ValueError if the schema is invalid."""

    def __init__(self, schema: RegisteredSchema) -> None:
        self._named_schemas: dict[str, Any] = {}
        self._named_readers: dict[str, _Reader] = {}
        try:
            for text in (*schema.references.values(), schema.text):
                root = fastavro.parse_schema(json.loads(text), self._named_schemas, _ignore_default_error=True)
            self._read_root = self._compile_reader(root)
        except Exception as error:  # fastavro's errors have no base class of their own.
            raise ValueError(f"the record's Avro schema is invalid: {error}") from None

    def read_payloads(self, payloads: list[bytes]) -> list[Any]:
        """Return the value of each payload, or a ValueError in place of one that is invalid."""
        values = []
        for payload in payloads:
            try:
                value, offset = self._read_root(payload, 0)
            except ValueError, IndexError, EOFError, ArithmeticError, RecursionError:
                offset = -1
            values.append(
                value if offset == len(payload) else ValueError("the record is not valid Avro for its schema")
            )
        return values

    def _compile_reader(self, schema: Any) -> _Reader:
        if isinstance(schema, list):
            return _build_union_reader([self._compile_reader(branch) for branch in schema])
        if isinstance(schema, str):
            schema = self._named_schemas.get(schema) or {"type": schema}
        schema_type = schema["type"]
        if schema_type in ("record", "error"):
            return self._named_readers.get(schema["name"]) or self._compile_record_reader(schema)
        if schema_type == "enum":
            return _build_union_reader([_build_constant_reader(symbol) for symbol in schema["symbols"]])
        if schema_type == "array":
            return _build_array_reader(self._compile_reader(schema["items"]))
        if schema_type == "map":
            return _build_map_reader(self._compile_reader(schema["values"]))
        if schema_type in _PRIMITIVE_READERS and schema.get("logicalType") not in _CONVERTED_LOGICAL_TYPES:
            return _PRIMITIVE_READERS[schema_type]
        return _build_library_reader(schema)

    def _compile_record_reader(self, schema: dict[str, Any]) -> _Reader:
        # Each field has a name, the byte that marks null if it is a union of null and one type, and a reader.
        field_readers: list[tuple[str, int | None, _Reader]] = []

        def read_record(payload: bytes, offset: int) -> tuple[Row, int]:
            row: Row = {}
            for name, null_byte, read_field in field_readers:
                if null_byte is not None:
                    branch_byte = payload[offset]
                    offset += 1
                    if branch_byte == null_byte:
                        row[name] = None
                        continue
                    if branch_byte + null_byte != _SECOND_BRANCH_BYTE:
                        raise ValueError("the union's index is out of range")
                if read_field is _read_string and not (length_byte := payload[offset]) & 0x81:
                    start = offset + 1  # A short string is the most frequent field, so it is read without a call.
                    offset = start + (length_byte >> 1)
                    row[name] = payload[start:offset].decode()
                else:
                    row[name], offset = read_field(payload, offset)
            return row, offset

        self._named_readers[schema["name"]] = read_record  # A record may contain its own type.
        for field in schema["fields"]:
            match field["type"]:
                case ["null", value_type]:
                    field_readers.append((field["name"], 0, self._compile_reader(value_type)))
                case [value_type, "null"]:
                    field_readers.append((field["name"], _SECOND_BRANCH_BYTE, self._compile_reader(value_type)))
                case field_type:
                    field_readers.append((field["name"], None, self._compile_reader(field_type)))
        return read_record


def _read_string(payload: bytes, offset: int) -> tuple[str, int]:
    byte = payload[offset]
    if byte & 0x81:  # The length takes several bytes, or is negative.
        length, start = read_zigzag_integer(payload, offset)
        if length < 0:
            raise ValueError("the string's length is negative")
        end = start + length
    else:
        start = offset + 1
        end = start + (byte >> 1)
    return payload[start:end].decode(), end


def _read_boolean(payload: bytes, offset: int) -> tuple[bool, int]:
    return payload[offset] != 0, offset + 1


def _build_constant_reader(value: Any) -> _Reader:
    return lambda payload, offset: (value, offset)


def _build_union_reader(branch_readers: list[_Reader]) -> _Reader:
    def read_union(payload: bytes, offset: int) -> tuple[Any, int]:
        byte = payload[offset]
        if not byte & 0x81:
            return branch_readers[byte >> 1](payload, offset + 1)
        index, offset = read_zigzag_integer(payload, offset)
        if index < 0:
            raise ValueError("the union's index is negative")
        return branch_readers[index](payload, offset)

    return read_union


def _build_array_reader(read_item: _Reader) -> _Reader:
    def read_array(payload: bytes, offset: int) -> tuple[list[Any], int]:
        items: list[Any] = []
        while True:
            count, offset = read_zigzag_integer(payload, offset)
            if count == 0:
                return items, offset
            if count < 0:  # The block's size in bytes follows.
                _, offset = read_zigzag_integer(payload, offset)
            if len(items) + abs(count) > len(payload):
                raise ValueError("the array has more items than the payload has bytes")
            for _ in range(abs(count)):
                item, offset = read_item(payload, offset)
                items.append(item)

    return read_array


def _build_map_reader(read_value: _Reader) -> _Reader:
    def read_entry(payload: bytes, offset: int) -> tuple[tuple[str, Any], int]:
        key, offset = _read_string(payload, offset)
        value, offset = read_value(payload, offset)
        return (key, value), offset

    read_entries = _build_array_reader(read_entry)

    def read_map(payload: bytes, offset: int) -> tuple[Row, int]:
        entries, offset = read_entries(payload, offset)
        return dict(entries), offset

    return read_map


def _build_library_reader(schema: dict[str, Any]) -> _Reader:
    parsed_schema = fastavro.parse_schema(schema)

    def read_value(payload: bytes, offset: int) -> tuple[Any, int]:
        stream = io.BytesIO(payload)
        stream.seek(offset)
        return fastavro.schemaless_reader(stream, parsed_schema, None), stream.tell()

    return read_value


_PRIMITIVE_READERS: dict[str, _Reader] = {
    "null": _build_constant_reader(None),
    "boolean": _read_boolean,
    "int": read_zigzag_integer,
    "long": read_zigzag_integer,
    "string": _read_string,
}
