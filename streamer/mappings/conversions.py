"""Converts the values of a record to the types of event fields. Each function raises ValueError for a wrong type."""

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

from msgspec import inspect

from streamer.decoding import DAY, SECOND

type Converter = Callable[[Any], Any]

# A Unix time has the unit of the first of these bounds that exceeds its magnitude. They all fall in the year 5138.
_MAX_SECONDS = 10**11
_MAX_MILLISECONDS = 10**14
_MAX_MICROSECONDS = 10**17
_MAX_NANOSECONDS = 10**20
_NAIVE_EPOCH = datetime(1970, 1, 1)
_EPOCH = _NAIVE_EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MAX_DAYS = 100_000
_BASIC_DATE_LENGTH = len("20240131")
_BOOLEAN_BY_TEXT = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
_BOOLEAN_BY_TEXT |= dict.fromkeys(("false", "f", "no", "n", "0"), False)


def select_converter(field_type: inspect.Type) -> Converter:
    """Return the converter to `field_type`. The event decoder validates whatever has no conversion."""
    alternatives = list_alternatives(field_type)
    if len(alternatives) == 1:
        match alternatives[0]:
            case inspect.StrType():
                return convert_text
            case inspect.BoolType():
                return convert_boolean
            case inspect.ListType():
                return convert_text_list
            case inspect.DictType(value_type=value_type):
                return partial(_convert_members, select_converter(value_type))
    if any(isinstance(alternative, inspect.ListType) for alternative in alternatives):
        return convert_attribute
    return lambda value: value


def list_alternatives(field_type: inspect.Type) -> list[inspect.Type]:
    """Return the types other than null that a field of `field_type` accepts."""
    if isinstance(field_type, inspect.Metadata):
        return list_alternatives(field_type.type)
    if isinstance(field_type, inspect.UnionType):
        return [alternative for member in field_type.types for alternative in list_alternatives(member)]
    return [] if isinstance(field_type, inspect.NoneType) else [field_type]


def convert_text(value: Any) -> str:
    """Return a string, a number, a date or a UUID as a string. A whole number has no fraction, whatever its type."""
    if type(value) is str:
        return value
    if type(value) is int or isinstance(value, UUID):
        return str(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, (float, Decimal)):
        number = Decimal(str(value))
        if number.is_finite():
            return format(number.to_integral_value() if number == number.to_integral_value() else number, "f")
    raise _build_type_error(value, "a string or a number")


def convert_text_list(value: Any) -> list[str]:
    """Return a list of strings, without nulls or empty strings. A single value is a list of one."""
    items = value if type(value) is list else [value]
    return [convert_text(item) for item in items if item is not None and item != ""]


def convert_attribute(value: Any) -> str | list[str]:
    """Return an attribute's value as a string or a list of strings. Binary data, such as a digest, is hexadecimal."""
    if type(value) is list:
        return convert_text_list([item.hex() if type(item) is bytes else item for item in value])
    if type(value) is bool:
        return str(value).lower()
    return value.hex() if type(value) is bytes else convert_text(value)


def _convert_members(convert: Converter, value: Any) -> dict[str, Any]:
    if type(value) is not dict:
        raise _build_type_error(value, "an object")
    return {name: None if member is None else convert(member) for name, member in value.items()}


def convert_boolean(value: Any) -> bool:
    """Return a boolean. Databases also store one as 0 or 1, or as a letter."""
    boolean = _BOOLEAN_BY_TEXT.get(str(value).lower())
    if boolean is None:
        raise _build_type_error(value, "true or false")
    return boolean


def convert_time(value: Any) -> int:
    """Return, in microseconds, an ISO 8601 time or a Unix time of any unit. A time with no offset is in UTC."""
    if type(value) is int and _MAX_SECONDS <= value < _MAX_MILLISECONDS:  # The usual case needs no call.
        return value * 1000
    if type(value) is int or type(value) is float:
        return _convert_unix_time(value)
    if type(value) is str:
        return _parse_time(value)
    if isinstance(value, datetime):
        return _convert_datetime(value)
    if isinstance(value, date):
        return _convert_datetime(datetime(value.year, value.month, value.day))
    if isinstance(value, Decimal):
        return _convert_unix_time(float(value))
    raise _build_type_error(value, "a time")


def convert_debezium_time(value: Any) -> int:
    """Return a time as `convert_time` does, except that a small integer is a count of days: Debezium's DATE."""
    if type(value) is int and -_MAX_DAYS < value < _MAX_DAYS:
        return value * DAY
    return convert_time(value)


def _convert_datetime(value: datetime) -> int:
    return (value - (_EPOCH if value.tzinfo else _NAIVE_EPOCH)) // _MICROSECOND


def _convert_unix_time(unix_time: float) -> int:
    magnitude = abs(unix_time)
    if magnitude < _MAX_SECONDS:
        return round(unix_time * SECOND)
    if magnitude < _MAX_MILLISECONDS:
        return round(unix_time * 1000)
    if magnitude < _MAX_MICROSECONDS:
        return round(unix_time)
    if magnitude < _MAX_NANOSECONDS:
        return int(unix_time // 1000)
    raise ValueError("the number is out of range for a Unix time")


def _parse_time(text: str) -> int:
    try:
        is_iso = "-" in text or len(text) == _BASIC_DATE_LENGTH
        return _convert_datetime(datetime.fromisoformat(text)) if is_iso else _convert_unix_time(float(text))
    except ValueError:
        raise ValueError("the string is neither an ISO 8601 time nor a Unix time") from None


def _build_type_error(value: Any, expected_description: str) -> ValueError:
    """Return an error that names the type of `value`, but not the value: reasons are stored and displayed."""
    type_names = {dict: "an object", list: "an array", bool: "a boolean", str: "a string", bytes: "binary"}
    return ValueError(f"the value is {type_names.get(type(value), 'of another type')}, not {expected_description}")
