"""The JSON of Kafka Connect's JsonConverter, which may wrap each value as {"schema": ..., "payload": ...}."""

from base64 import b64decode
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

_DECIMAL_NAME = "org.apache.kafka.connect.data.Decimal"
_VARIABLE_SCALE_DECIMAL_NAME = "io.debezium.data.VariableScaleDecimal"
_MAX_CACHED_SCHEMAS = 256
_MAX_SCALE = 1000

type _DecimalField = tuple[tuple[str, ...], int]
"""The path of a field, and its scale."""


class _Wrapper(Struct, forbid_unknown_fields=True, gc=False):
    schema: Raw  # It is several times as long as the payload, and seldom changes.
    payload: Any


class _Schema(Struct):
    name: str | None = None
    field: str = ""
    fields: list[_Schema] = []
    parameters: dict[str, str] = {}


_decode_json = msgspec.json.Decoder().decode
_decode_wrapper = msgspec.json.Decoder(_Wrapper).decode


def decode_connect_json(value: bytes) -> Any:
    """Return the JSON in `value`, without any wrapper. A decimal that the wrapper's schema declares is decoded."""
    try:
        wrapper = _decode_wrapper(value) if b'"payload"' in value else None
    except msgspec.ValidationError:
        wrapper = None
    if wrapper is None:
        return _decode_json(value)
    for path, scale in _list_decimal_fields(bytes(wrapper.schema)):
        _decode_decimal(wrapper.payload, path, scale)
    return wrapper.payload


@lru_cache(_MAX_CACHED_SCHEMAS)
def _list_decimal_fields(encoded_schema: bytes) -> list[_DecimalField]:
    try:
        return _find_decimal_fields(msgspec.json.decode(encoded_schema, type=_Schema), ())
    except ValueError:
        return []


def _find_decimal_fields(schema: _Schema, path: tuple[str, ...]) -> list[_DecimalField]:
    if path and schema.name in (_DECIMAL_NAME, _VARIABLE_SCALE_DECIMAL_NAME):
        return [(path, int(schema.parameters.get("scale", 0)))]
    return [field for member in schema.fields for field in _find_decimal_fields(member, (*path, member.field))]


def _decode_decimal(parent: Any, path: tuple[str, ...], scale: Any) -> None:
    """Replace the value at `path`, the Base64 of an unscaled two's complement integer, with its number."""
    for name in path[:-1]:
        parent = parent.get(name) if type(parent) is dict else None
    encoded = parent.get(path[-1]) if type(parent) is dict else None
    if type(encoded) is dict:
        scale = encoded.get("scale")
        encoded = encoded.get("value")
    if type(encoded) is str and type(scale) is int and abs(scale) <= _MAX_SCALE:
        unscaled = int.from_bytes(b64decode(encoded), signed=True)
        parent[path[-1]] = Decimal(f"{unscaled}E{-scale}") if scale else unscaled
