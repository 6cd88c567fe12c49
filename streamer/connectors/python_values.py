"""Encodes the records that a Python program passes, which may hold values of NumPy and pandas, as JSON."""

import math
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import chain
from typing import Any, TypedDict

import msgspec
import numpy as np

from streamer.events import ID_FIELDS

_encode_json = msgspec.json.Encoder().encode
_EXACT_FLOAT_LIMIT = 2**53


class TableOptions(TypedDict, total=False):
    """How to read a DataFrame. Each has the meaning of the flag of that name."""

    network: str
    other_network: str
    type: str
    account: str
    columns: Mapping[str, str]
    undirected: bool
    dates: str


def is_table(records: object) -> bool:
    """Return whether `records` is a DataFrame or another Arrow table, and not a single column or a list of events."""
    if not hasattr(type(records), "__arrow_c_stream__"):
        return False
    return hasattr(type(records), "columns") or hasattr(type(records), "schema") or not isinstance(records, Iterable)


def encode_records(records: Iterable[Any]) -> tuple[list[bytes], dict[int, str]]:
    """Return each event as JSON, and by position the cause for each that has no JSON form and is returned empty.

    A dict may be a DataFrame's row. In it, NaN, NaT and NA are absent fields, whereas None is null.
    """
    if type(records) is list:
        record_types = set(map(type, records))
        if record_types == {bytes}:
            return records, {}
        if record_types == {dict} and float not in map(type, chain.from_iterable(map(dict.values, records))):
            with suppress(UnicodeEncodeError, TypeError):
                return list(map(_encode_json, records)), {}
    json_records = []
    errors = {}
    for position, record in enumerate(records):
        try:
            json_records.append(record if type(record) is bytes else _encode_record(record))
        except (UnicodeEncodeError, TypeError) as error:
            json_records.append(b"")
            errors[position] = f"it cannot be written as JSON: {error}"
    return json_records, errors


def _encode_record(record: Any) -> bytes:
    if isinstance(record, str):
        return record.encode()
    if not isinstance(record, dict):
        return _encode_json(record)
    try:
        encoded = _encode_json(record)
    except TypeError:
        return _encode_json(_convert_row(record))
    if float in map(type, record.values()) and _may_need_conversion(encoded):
        return _encode_json(_convert_row(record))
    return encoded


def _may_need_conversion(text: bytes) -> bool:
    """Return whether JSON may hold NaN, which msgspec writes as null, or an id that pandas has turned into a float."""
    return text.find(b":null") >= 0 or text.find(b".0,") >= 0 or text.find(b".0}") >= 0


def convert_value(value: Any) -> Any:
    """Return `value` with built-in types in place of those of NumPy and pandas, and None for a missing value."""
    match value:
        case float():
            return None if math.isnan(value) else float(value)
        case np.datetime64():
            return value.astype("datetime64[us]").item()
        case np.generic():
            return convert_value(value.item())
        case list() | tuple() | np.ndarray():
            return list(map(convert_value, value))
        case dict():
            return {name: convert_value(member) for name, member in value.items()}
    pandas = sys.modules.get("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, datetime) and type(value) is not datetime:
        return datetime.combine(value.date(), value.timetz())
    return value


def _convert_row(row: dict[str, Any]) -> dict[str, Any]:
    fields = {}
    for name, original_value in row.items():
        if original_value is None or type(original_value) is str:
            fields[name] = original_value
            continue
        value = convert_value(original_value)
        if name in ID_FIELDS and isinstance(original_value, float) and value is not None:
            value = int(value) if value.is_integer() and abs(value) < _EXACT_FLOAT_LIMIT else value
        if value is not None:
            fields[name] = value
    return fields
