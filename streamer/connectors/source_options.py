"""Validates the options that say how to read a source, which are flags of a command or arguments of `Engine.add`."""

import codecs
from collections.abc import Collection, Mapping
from typing import Any

from streamer import limits
from streamer.connectors.tabular.column_aliases import ATTRIBUTE_PREFIX, EVENT_FIELDS, EVENT_TYPES
from streamer.connectors.tabular.dates import DATE_FORMATS
from streamer.errors import UsageError
from streamer.network_names import normalize_network_name


def parse_option(field: str, value: Any, option_name: str) -> Any:
    """Return `value` as the `field` of a `Source`. Raises `UsageError`, which starts with `option_name`."""
    try:
        match field:
            case "columns":
                return _parse_columns(value)
            case "type":
                return _parse_choice(value, EVENT_TYPES)
            case "dates":
                return _parse_choice(value, DATE_FORMATS)
            case "network" | "other_network":
                return normalize_network_name(value)
            case "account":
                return str(value)
            case "encoding":
                # Decoding a sample also rejects the codecs that are not text encodings, such as base64.
                b"\n\0\0\0".decode(codecs.lookup(value).name, "ignore")
    except (ValueError, LookupError) as error:
        raise UsageError(f"{option_name}: {error}") from None
    return value


def _parse_columns(fields_by_column: Mapping[Any, str]) -> dict[str, str]:
    """An empty field ignores its column."""
    return {str(column): _parse_field(field) for column, field in fields_by_column.items()}


def _parse_field(field: str) -> str:
    name = field.strip().removeprefix(ATTRIBUTE_PREFIX)
    if name == field.strip():
        return _parse_choice(field, (*EVENT_FIELDS, ""))
    if not 0 < len(name) <= limits.MAX_ATTRIBUTE_NAME_LENGTH:
        raise ValueError(f"{field!r} needs a name of 1 to {limits.MAX_ATTRIBUTE_NAME_LENGTH} characters after the dot")
    return ATTRIBUTE_PREFIX + name


def _parse_choice(value: str, choices: Collection[str]) -> str:
    choice = value.strip().lower()
    if choice not in choices:
        raise ValueError(f"{value!r} is not one of {', '.join(filter(None, choices))}")
    return choice
