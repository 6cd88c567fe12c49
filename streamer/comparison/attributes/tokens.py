"""Splits the attribute columns into tokens: each value, and each word of a value that has several."""

import numpy as np

from streamer.arrays import Array, Ragged, kernel_no_alloc
from streamer.comparison.attributes.extraction import TERMINATOR
from streamer.state.custom_attributes import HASH_MARKER

# The flags of a token. A word also has those of its value.
WORD = 1
DATE = 2
IDENTIFIER = 4
HASHED = 8
CODE = 16
"""A value with a digit and at most one space. It is an identifier if the attribute's name says so."""
EXACT_ONLY = 32
"""Only an equal value agrees with it."""
REPEATED = 64
"""Another field of the account has the same text, and counts in its place."""

TOKEN_DTYPE = np.dtype(
    [
        ("field_hash", np.int64),
        ("text_hash", np.int64),  # Of the text without its spaces.
        ("row", np.int32),
        ("name_start", np.int32),  # In the row of the names column.
        ("start", np.int32),  # In the row of the values column.
        ("length", np.int16),
        ("flags", np.int16),
    ]
)
DATE_LENGTH = len("YYYYMMDD")

_MAX_WORDS = 8
_MIN_PHONE_DIGITS = 9
_MIN_DIGEST_LENGTH = 16
_MIN_DIGEST_DIGITS = 2
_DIGEST_CHARACTERS_PER_SPACE = 12

_TERMINATOR = ord(TERMINATOR)
_HASH_MARKER = ord(HASH_MARKER)
_SPACE, _AT_SIGN, _ZERO, _NINE, _LAST_HEX_LETTER = b" @09f"
_FNV_OFFSET = 14695981039346656037
_FNV_PRIME = 1099511628211


def tokenize_columns(names: Ragged, values: Ragged) -> Array:
    """Return the TOKEN_DTYPE records of the contiguous columns, in order. An empty value has none."""
    separator_count = np.count_nonzero(values.data == _TERMINATOR) + np.count_nonzero(values.data == _SPACE)
    tokens = np.empty(2 * separator_count, TOKEN_DTYPE)
    return tokens[: _write_tokens(names, values, tokens)]


def hash_field_name(name: str) -> int:
    """Return the "field_hash" of the tokens of the field `name`."""
    data = np.frombuffer(bytearray(name, "utf-8"), np.uint8)
    return _hash_text(data, 0, len(data), -1)


@kernel_no_alloc
def _hash_text(data: Array, start: int, end: int, skipped_character: int) -> int:
    """Return the non-negative FNV-1a hash of `data[start:end]` without `skipped_character`."""
    digest = np.uint64(_FNV_OFFSET)
    for i in range(start, end):
        if data[i] != skipped_character:
            digest = (digest ^ np.uint64(data[i])) * np.uint64(_FNV_PRIME)
    return np.int64(digest >> np.uint64(1))


@kernel_no_alloc
def _classify_value(data: Array, start: int, end: int) -> int:
    """Return the flags that the characters of the value `data[start:end]` imply."""
    if data[start] == _HASH_MARKER:
        return HASHED
    digit_count = 0
    space_count = 0
    is_hexadecimal = True
    has_at_sign = False
    for i in range(start, end):
        digit_count += _ZERO <= data[i] <= _NINE
        space_count += data[i] == _SPACE
        is_hexadecimal &= data[i] <= _LAST_HEX_LETTER
        has_at_sign |= data[i] == _AT_SIGN and i > start
    length = end - start
    if digit_count == length == DATE_LENGTH:
        month = 10 * (data[start + 4] - _ZERO) + data[start + 5] - _ZERO
        day = 10 * (data[start + 6] - _ZERO) + data[start + 7] - _ZERO
        if data[start] - _ZERO <= 2 and min(month, day) <= 12 and max(month, day) <= 31:
            return DATE | CODE
    is_phone_number = digit_count >= _MIN_PHONE_DIGITS and digit_count + space_count == length
    is_opaque = is_hexadecimal or space_count * _DIGEST_CHARACTERS_PER_SPACE <= length
    is_digest = is_opaque and length >= _MIN_DIGEST_LENGTH and digit_count >= _MIN_DIGEST_DIGITS
    if has_at_sign or is_phone_number or is_digest:
        return IDENTIFIER
    return CODE if digit_count and space_count <= 1 else 0


@kernel_no_alloc
def _find_character(data: Array, start: int, character: int) -> int:
    """Return the index of the next `character` or terminator."""
    while data[start] != character and data[start] != _TERMINATOR:
        start += 1
    return start


@kernel_no_alloc
def _write_tokens(names: Ragged, values: Ragged, tokens: Array) -> int:
    """Write the result of `tokenize_columns` to `tokens`, and return its length."""
    token_count = 0
    terminator = np.int64(_TERMINATOR)  # A literal argument would compile the callee once more.
    space = np.int64(_SPACE)
    for row in range(len(names.size)):
        name_start = names.start[row]
        value_start = values.start[row]
        while name_start < names.start[row] + names.size[row]:
            name_end = _find_character(names.data, name_start, terminator)
            value_end = _find_character(values.data, value_start, terminator)
            field_hash = _hash_text(names.data, name_start, name_end, np.int64(-1))
            has_words = _find_character(values.data, value_start, space) < value_end
            flags = _classify_value(values.data, value_start, value_end)
            start = value_start
            end = value_end
            for word_number in range(1 + _MAX_WORDS * has_words):  # The number 0 is the whole value.
                if start >= value_end:
                    break
                if word_number:
                    end = _find_character(values.data, start, space)
                token = tokens[token_count]
                token["field_hash"] = field_hash
                token["text_hash"] = _hash_text(values.data, start, end, space)
                token["row"] = row
                token["name_start"] = name_start - names.start[row]
                token["start"] = start - values.start[row]
                token["length"] = end - start
                token["flags"] = flags | WORD if word_number else flags
                token_count += 1
                if word_number:
                    start = end + 1
            name_start = name_end + 1
            value_start = value_end + 1
    return token_count
