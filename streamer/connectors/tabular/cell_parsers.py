"""Parsers from the text of a table cell to the value of an event field.

A parser's `ValueError` has a message that continues a sentence beginning with the field's name.
"""

import math
import re
import unicodedata
from collections.abc import Collection
from datetime import date
from decimal import Decimal
from typing import Any

import msgspec

from streamer.events import AttributeValue

MISSING_ID_MARKERS = frozenset(("", "-", "NULL", "#N/A", "\\N"))
"""The subset of `MISSING_VALUE_MARKERS` that cannot be an account's id."""
MISSING_VALUE_MARKERS = MISSING_ID_MARKERS | {"null", "NA", "N/A", "n/a", "NaN", "NaT", "<NA>"}
"""How people, databases and spreadsheets write a missing value."""
SPREADSHEET_ERRORS = frozenset(
    ("#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!", "########")
)
"""What a spreadsheet shows in place of a value that it could not compute or display."""

ESCAPED_OR_ROUNDED_ID = re.compile(r"""^(?:'[-=+@]|="|\d[.,]\d+[eE]\+\d|\dE\+\d)""", re.MULTILINE)
"""Finds a line that needs `parse_id`."""
THOUSANDS_SEPARATOR = re.compile("[,.'’ \u00a0\u202f]")
_GROUPED_INTEGER = re.compile(rf"0|[1-9]\d{{0,2}}(?:{THOUSANDS_SEPARATOR.pattern}\d{{3}})*")
_PANDAS_FLOAT = re.compile(r"\d+\.0|\d(?:\.\d+)?e\+\d+")
"""How pandas writes a column of numeric ids in which one is missing."""
_SCIENTIFIC_NOTATION = re.compile(r"\d(?:[.,]\d+)?[eE]\+\d+")
_EXACT_FLOAT_LIMIT = 2**53
"""A float represents every integer below this exactly."""
SPREADSHEET_DIGITS = 15
"""The number of significant digits that a spreadsheet keeps."""
_LONG_INTEGER = re.compile(rf"[1-9]\d{{{SPREADSHEET_DIGITS},}}")
_MIN_ROUNDING_ZEROS = 6
"""Exact ids end in this many zeros, in total, once in a million tables."""

_TRUE_VALUES = frozenset(("true", "t", "yes", "y", "1", "1.0", "wahr", "vrai", "verdadero", "undirected", "mutual"))
_FALSE_VALUES = frozenset(("false", "f", "no", "n", "0", "0.0", "falsch", "faux", "falso", "directed"))

_WORD_SEPARATOR = re.compile(r"[\s,;|]+")
_PHRASE_SEPARATOR = re.compile(r"\s*[,;|]\s*")
_LINK_SEPARATOR = re.compile(r"[,;]?\s+|\||[,;](?=https?://|www\.)")


def format_cell(value: Any) -> str:
    """Return a typed value as the text of a CSV cell."""
    match value:
        case str():
            return value
        case None:
            return ""
        case float() if math.isnan(value):
            return ""
        case float() if value.is_integer() and abs(value) < _EXACT_FLOAT_LIMIT:
            return str(int(value))
        case float() if value.is_integer():
            return f"{Decimal(str(value)).normalize():E}"  # It may have lost digits, so `parse_id` must reject it.
        case bytes():
            return value.decode(errors="surrogateescape")
        case date():
            return value.isoformat()
        case list() | dict():
            return msgspec.json.encode(value, enc_hook=str).decode()
    return str(value)


def normalize_digits(text: str) -> str:
    """Return a number that was typed in full-width digits in ASCII, and any other text unchanged."""
    return unicodedata.normalize("NFKC", text) if text.isdecimal() else text


def parse_id(text: str) -> str:
    """Return an id without the escaping that stops a spreadsheet from reformatting it.

    Raises `ValueError` for an id in scientific notation, which has lost digits.
    """
    if _SCIENTIFIC_NOTATION.fullmatch(text):
        raise _build_rounding_error(text)
    if text.startswith('="') and text.endswith('"'):
        return text[2:-1]
    if text.startswith(("'-", "'=", "'+", "'@")):
        return text[1:]
    return text


def is_rounded_id_column(ids: Collection[str]) -> bool:
    """Return whether the long numbers among `ids` have zeros in place of the digits that a spreadsheet discards."""
    long_ids = list(filter(_LONG_INTEGER.fullmatch, ids))
    discarded_digits = "".join(long_id[SPREADSHEET_DIGITS:] for long_id in long_ids)
    # Ids that were chosen to be round end in more zeros than rounding explains.
    has_full_precision = any(long_id[SPREADSHEET_DIGITS - 2 :].strip("0") for long_id in long_ids)
    return has_full_precision and len(discarded_digits) >= _MIN_ROUNDING_ZEROS and not discarded_digits.strip("0")


def parse_rounded_id(text: str) -> str:
    """Parse an id of a column that satisfies `is_rounded_id_column`. Raises `ValueError` if it is a rounded one."""
    if _LONG_INTEGER.fullmatch(text) and not text[SPREADSHEET_DIGITS:].strip("0"):
        raise _build_rounding_error(text)
    return parse_id(text)


def _build_rounding_error(text: str) -> ValueError:
    return ValueError(
        f"is {text}: it was stored as a number and lost digits. Export the column as text from its source"
    )


def is_numeric_id_column(ids: Collection[str]) -> bool:
    """Return whether all `ids` may have been formatted as floats, or all with thousands separators."""
    return any(all(map(pattern.fullmatch, ids)) for pattern in (_PANDAS_FLOAT, _GROUPED_INTEGER))


def parse_numeric_id(text: str) -> str:
    """Return an id of a column that satisfies `is_numeric_id_column`, without `.0` or thousands separators."""
    if _PANDAS_FLOAT.fullmatch(text):
        number = float(text)
        is_exact = number < _EXACT_FLOAT_LIMIT and text.endswith(".0")
        text = format_cell(number) if is_exact else f"{number:E}"
    if _GROUPED_INTEGER.fullmatch(text):
        return THOUSANDS_SEPARATOR.sub("", text)
    return parse_id(text)


def is_boolean(text: str) -> bool:
    """Return whether `parse_boolean` accepts `text`."""
    return text.lower() in _TRUE_VALUES or text.lower() in _FALSE_VALUES


def parse_boolean(text: str) -> bool:
    """Parse a truth value, in any letter case."""
    if not is_boolean(text):
        raise ValueError(f"is {text[:40]!r}, which is neither true nor false")
    return text.lower() in _TRUE_VALUES


def parse_word_list(text: str) -> list[str]:
    """Parse a list whose items contain no spaces."""
    return _parse_list(text, _WORD_SEPARATOR)


def parse_phrase_list(text: str) -> list[str]:
    """Parse a list whose items may contain spaces."""
    return _parse_list(text, _PHRASE_SEPARATOR)


def parse_link_list(text: str) -> list[str]:
    """Parse a list of URLs, which may contain commas and semicolons."""
    return _parse_list(text, _LINK_SEPARATOR)


def parse_attribute(text: str) -> str | list[str]:
    """Parse one attribute: a list in brackets, or else a single value. A whole number loses the `.0` of pandas."""
    if text.startswith("[") and text.endswith("]"):
        return parse_phrase_list(text)
    return text.removesuffix(".0") if _PANDAS_FLOAT.fullmatch(text) else text


def is_attribute_object(text: str) -> bool:
    """Return whether `parse_attribute_object` accepts `text`."""
    try:
        parse_attribute_object(text)
    except ValueError:
        return False
    return True


def parse_attribute_object(text: str) -> dict[str, AttributeValue]:
    """Parse all attributes, as a JSON object. The error does not quote `text`, which may hold identifiers."""
    try:
        return msgspec.json.decode(text, type=dict[str, AttributeValue])
    except msgspec.DecodeError:
        raise ValueError("is not a JSON object of strings, numbers and lists within the limits") from None


def _parse_list(text: str, separator: re.Pattern[str]) -> list[str]:
    """Parse a JSON array, the `repr` of a Python list, or items delimited by `separator`."""
    if text.startswith("[") and text.endswith("]"):
        try:
            return [str(item) for item in msgspec.json.decode(text, type=list[str | int])]
        except msgspec.DecodeError:
            items = [part.strip("'\",") for part in separator.split(text[1:-1])]
    else:
        items = separator.split(text)
    return [item for item in items if item]
