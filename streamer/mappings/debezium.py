"""Parses Debezium's change records: the envelope, and the flattened form of `ExtractNewRecordState`."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from streamer.mappings.conversions import convert_time
from streamer.mappings.expressions import Row

UNAVAILABLE_VALUE = "__debezium_unavailable_value"
"""The placeholder for a large value that an update left unchanged, and which the database therefore did not log."""

type Operation = Literal["create", "update", "delete"]

_OPERATION_BY_CODE: dict[str, Operation] = {"r": "create", "c": "create", "u": "update", "d": "delete"}
_MESSAGE_CODE = "m"
_TRUNCATE_CODE = "t"
_FLATTENED_TIME_NAMES = ("__source_ts_us", "__source_ts_ms", "__ts_us", "__ts_ms")


class RowChange(Struct, gc=False):
    """A change to a row. A snapshot is a create, and a flattened record that names no operation is an update."""

    operation: Operation
    row: Row
    """The row after the change. For a delete, what the record retains of it."""
    time: int | None = None
    """When the database made the change, in microseconds, if the record tells."""
    previous_row: Row | None = None


def is_envelope(value: Row) -> bool:
    """Return whether `value` is a change envelope, and not a row."""
    return "op" in value and ("after" in value or "before" in value or isinstance(value.get("source"), dict))


def is_flattened_delete(value: Row) -> bool:
    """Return whether `value` is a row that is marked as deleted."""
    return value.get("__deleted") in ("true", True) or value.get("__op") == "d"


def parse_change(value: Row) -> RowChange | None:
    """Return the change in `value`, or None if it concerns no row. Raises ValueError if it cannot be applied."""
    if not is_envelope(value):
        return _parse_flattened_row(value)
    code = value["op"]
    if code == _MESSAGE_CODE:
        return None
    if code == _TRUNCATE_CODE:
        raise ValueError("a TRUNCATE names no rows, so their accounts and entries remain: use DELETE, or erase them")
    operation = _OPERATION_BY_CODE.get(code) if type(code) is str else None
    if not operation:
        raise ValueError("the envelope's `op` is not one of r, c, u and d")
    previous_row = _parse_row(value.get("before"))
    if operation == "delete":
        return RowChange(operation, previous_row or {}, _get_envelope_time(value))
    row = _parse_row(value.get("after"))
    if row is None:
        raise ValueError("the envelope's `after` is not a row")
    return RowChange(operation, row, _get_envelope_time(value), previous_row)


def _parse_flattened_row(row: Row) -> RowChange:
    operation: Operation = "create" if row.get("__op") in ("r", "c") else "update"
    if is_flattened_delete(row):
        operation = "delete"
    for name in _FLATTENED_TIME_NAMES:
        if row.get(name):
            return RowChange(operation, row, convert_time(row[name]))
    return RowChange(operation, row)


def _parse_row(row: Any) -> Row | None:
    if type(row) is str:  # The MongoDB connector encodes a document as JSON.
        row = msgspec.json.decode(row)
    return row if type(row) is dict else None


def _get_envelope_time(envelope: Row) -> int | None:
    """Return the time of the commit, or else the time at which the connector read it. A snapshot's may be 0."""
    for fields in (envelope.get("source"), envelope):
        if type(fields) is dict and (unix_time := fields.get("ts_us") or fields.get("ts_ms")):
            return convert_time(unix_time)
    return None
