"""Converts accounts' attributes to two text columns: one of field names, and a parallel one of normalised values."""

import calendar
import re
import string

import numpy as np
from anyascii import anyascii

from streamer import limits
from streamer.arrays import Ragged
from streamer.arrays.types import CountArray
from streamer.comparison.names.placeholders import remove_placeholders
from streamer.state.attributes import decode_attributes, has_custom_attributes
from streamer.state.custom_attributes import CUSTOM_PREFIX, HASH_MARKER

NAMES_COLUMN = "attribute_names"
VALUES_COLUMN = "attribute_values"
TERMINATOR = "\x1e"
"""It ends each name and each value. No stored name or value has it."""
CONTEXT_MARKER = "\x01"
"""It precedes the name of a context field: a profile field that other kinds of evidence weigh, and that an attribute
may repeat. No attribute's name has it."""

_CONTEXT_NAMES = {field: CONTEXT_MARKER + field for field in ("name", "handle", "location")}
_UNSET_FIELD = (0, None)
_SEPARATORS = "".join(
    set(string.punctuation + "".join(map(chr, range(32))) + "\x7f") - {*"@+", TERMINATOR, HASH_MARKER}
)
_SPACE_BY_SEPARATOR = str.maketrans(_SEPARATORS, " " * len(_SEPARATORS))
_MONTH_BY_NAME = {name.lower(): month for month, name in enumerate(calendar.Month.__members__, 1)}
_MONTH_BY_NAME |= {name[:3]: month for name, month in _MONTH_BY_NAME.items()}
_DATE = re.compile(
    r"""\x1e(?:
        (?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?:[t ]\d\d:[^\x1e]*)?
        | (?P<first>\d\d?|[adfjmnos][a-z]{2,8})[-/. ]+(?P<second>\d\d?|[a-z]{3,9})[-/., ]+(?P<last_year>\d{4})
    )(?=\x1e)""",
    re.VERBOSE,
)
_ISO_DATE = re.compile(r"\x1e(\d{4})-(\d\d)-(\d\d)(?=\x1e)")
_REPEATED_SPACES = re.compile(r"  +")
_LEADING_CHARACTERS = re.compile(r"\x1e[ +]+")
_MAX_MONTH = 12


def extract_attribute_columns(encoded_accounts: list[bytes]) -> dict[str, Ragged]:
    """Return the columns of accounts whose stored fields are `encoded_accounts`.

    The rows of an account are empty if it has no attribute, or if it is inactive or not discoverable.
    """
    names: list[str] = []
    values: list[str] = []
    value_counts = np.zeros(len(encoded_accounts), np.int64)
    for row, encoded_account in enumerate(encoded_accounts):
        if has_custom_attributes(encoded_account):
            previous_count = len(names)
            _append_values(encoded_account, names, values)
            value_counts[row] = len(names) - previous_count
    return {
        NAMES_COLUMN: _split_rows(TERMINATOR.join([*names, ""]), value_counts),
        VALUES_COLUMN: _split_rows(_normalize_values(values), value_counts),
    }


def _append_values(encoded_account: bytes, names: list[str], values: list[str]) -> None:
    fields = decode_attributes(encoded_account)
    if fields.get("active", _UNSET_FIELD)[1] is False or fields.get("discoverable", _UNSET_FIELD)[1] is False:
        return
    for field, (_, value) in fields.items():
        if not value:
            continue
        if field in _CONTEXT_NAMES:
            names.append(_CONTEXT_NAMES[field])
            values.append(" ".join(remove_placeholders(value[: limits.MAX_ATTRIBUTE_LENGTH]).split()))
        elif field.startswith(CUSTOM_PREFIX):
            names += [field[len(CUSTOM_PREFIX) :]] * len(value)
            values += value


def _normalize_values(values: list[str]) -> str:
    """Return the terminated `values` in lower-case ASCII, with single spaces for punctuation and dates as YYYYMMDD."""
    ascii_values = [value if value.isascii() else anyascii(value)[: limits.MAX_ATTRIBUTE_LENGTH] for value in values]
    text = TERMINATOR.join(["", *ascii_values, ""]).lower()
    text = _ISO_DATE.sub(rf"{TERMINATOR}\1\2\3", text)  # The usual form needs no callback.
    text = _DATE.sub(_format_date, text).translate(_SPACE_BY_SEPARATOR)
    text = _REPEATED_SPACES.sub(" ", text).replace(f" {TERMINATOR}", TERMINATOR)
    return _LEADING_CHARACTERS.sub(TERMINATOR, text).removeprefix(TERMINATOR)


def _format_date(match: re.Match[str]) -> str:
    """Return a match of _DATE as YYYYMMDD. The day comes first, unless only the second number can be a day."""
    if match["year"]:
        return f"{TERMINATOR}{match['year']}{match['month']:0>2}{match['day']:0>2}"
    parts = (match["first"], match["second"])
    day, month = (int(part) if part.isdecimal() else _MONTH_BY_NAME.get(part, -1) for part in parts)
    if min(day, month) < 0:
        return match[0]
    is_month_first = parts[0].isalpha() or month > _MAX_MONTH >= day
    month_and_day = f"{day:02}{month:02}" if is_month_first else f"{month:02}{day:02}"
    return f"{TERMINATOR}{match['last_year']}{month_and_day}"


def _split_rows(text: str, value_counts: CountArray) -> Ragged:
    """Return the UTF-8 of `text` in rows that have `value_counts` terminated values."""
    data = np.frombuffer(bytearray(text, "utf-8"), np.uint8)
    value_ends = np.concatenate([[0], np.flatnonzero(data == ord(TERMINATOR)) + 1])
    return Ragged.from_sizes(np.diff(value_ends[value_counts.cumsum()], prepend=0), data)
