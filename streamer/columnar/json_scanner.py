"""A scanner that extracts the members of flat JSON objects into columns.

It recognises a subset of valid JSON: an object whose values are strings, lists of non-empty strings, short unsigned
numbers without an exponent, booleans and nulls. It reports no errors: any other input is left to a full parser.
"""

from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, Ragged, kernel_no_alloc
from streamer.arrays.types import Mask
from streamer.columnar.byte_strings import find_string, get_byte
from streamer.text.utf8 import MAX_ASCII, count_character_bytes, read_code_point, write_code_point

# The kinds of value. A DECIMAL has a fractional part.
ABSENT, NULL, FALSE, TRUE, EMPTY_STRING, STRING, INTEGER, DECIMAL, STRING_LIST = range(9)
ITEM_TERMINATOR = 0xFF
"""Follows each item of a STRING_LIST. UTF-8 never contains this byte."""

_FAILED = -1
_END_OF_INPUT = 0
_MAX_NUMBER_LENGTH = 32
_SPACE, _QUOTE, _BACKSLASH, _COMMA, _COLON, _PERIOD, _ZERO, _NINE, _LETTER_U = b' "\\,:.09u'
_TAB, _LINE_FEED, _CARRIAGE_RETURN = b"\t\n\r"
_OBJECT_START, _OBJECT_END, _LIST_START, _LIST_END = b"{}[]"
_HIGH_SURROGATE, _LOW_SURROGATE, _SURROGATE_END = 0xD800, 0xDC00, 0xE000
_MAX_CODE_POINT = 0x10FFFF

# Each literal as a big-endian integer.
_NULL_LITERAL, _FALSE_LITERAL, _TRUE_LITERAL = map(int.from_bytes, (b"null", b"false", b"true"))


def _build_byte_table(keys: bytes, values: bytes) -> Array:
    """Return a table that maps each byte of `keys` to that of `values`, and other bytes to _FAILED."""
    table = np.full(256, _FAILED, np.int16)
    table[list(keys)] = list(values)
    return table


_PLAIN_CHARACTERS = bytes(range(_SPACE, MAX_ASCII + 1)).translate(None, b'"\\')
_IS_PLAIN = _build_byte_table(_PLAIN_CHARACTERS, _PLAIN_CHARACTERS) != _FAILED
_ESCAPED_CHARACTERS = _build_byte_table(b'"\\/bfnrt', b'"\\/\b\f\n\r\t')
_HEX_DIGITS = _build_byte_table(b"0123456789abcdefABCDEF", bytes([*range(16), *range(10, 16)]))


class MemberColumns(NamedTuple):
    """The values of object members. The first three arrays are indexed by member and then by object."""

    kinds: Array
    starts: Array
    sizes: Array
    data: Array  # The unescaped UTF-8 of strings and lists, and the digits of numbers.

    def get_strings(self, member: int) -> Ragged:
        """Return a view of one member's bytes. An absent member and a literal have none."""
        return Ragged(self.starts[member], self.sizes[member], self.data)


def scan_objects(documents: Ragged, member_names: Ragged) -> tuple[MemberColumns, Mask]:
    """Return the members `member_names` of each of `documents`, and whether the document was recognised."""
    shape = (len(member_names.size), len(documents.size))
    columns = MemberColumns(
        kinds=np.zeros(shape, np.uint8),
        starts=np.zeros(shape, np.int64),
        sizes=np.zeros(shape, np.int64),
        data=np.empty(documents.size.sum(), np.uint8),  # No value is longer than its JSON.
    )
    is_recognised = np.zeros(len(documents.size), bool)
    byte_count = _scan_documents(documents, member_names, columns, is_recognised)
    return columns._replace(data=columns.data[:byte_count]), is_recognised


@kernel_no_alloc
def peek_byte(data: Array, offset: int, end: int) -> int:
    """Return the byte at `offset`, or NUL if `offset` is negative or not before `end`."""
    return get_byte(data, offset) if 0 <= offset < end else _END_OF_INPUT


@kernel_no_alloc
def skip_digits(data: Array, offset: int, end: int) -> int:
    """Return the offset of the first byte from `offset` that is not a digit."""
    while _ZERO <= peek_byte(data, offset, end) <= _NINE:
        offset += 1
    return offset


@kernel_no_alloc
def _find_token(data: Array, offset: int, end: int) -> tuple[int, int]:
    """Skip whitespace, and return the next byte and its offset."""
    while True:
        byte = peek_byte(data, offset, end)
        if byte > _SPACE or byte not in (_SPACE, _TAB, _LINE_FEED, _CARRIAGE_RETURN):
            return byte, offset
        offset += 1


@kernel_no_alloc
def _read_escape(data: Array, offset: int, end: int) -> tuple[int, int]:
    """Return the UTF-16 code unit of the escape sequence at `offset`, or _FAILED, and the offset that follows it."""
    if peek_byte(data, offset, end) != _BACKSLASH:
        return _FAILED, offset
    if peek_byte(data, offset + 1, end) != _LETTER_U:
        return _ESCAPED_CHARACTERS[peek_byte(data, offset + 1, end)], offset + 2
    code_unit = 0
    for index in range(offset + 2, offset + 6):
        digit = _HEX_DIGITS[peek_byte(data, index, end)]
        if digit == _FAILED:
            return _FAILED, offset
        code_unit = code_unit << 4 | digit
    return code_unit, offset + 6


@kernel_no_alloc
def _read_special_character(data: Array, offset: int, end: int) -> tuple[int, int]:
    """Return the escaped or multi-byte character at `offset`, or _FAILED, and the offset that follows it."""
    first_byte = peek_byte(data, offset, end)
    if 0xC0 <= first_byte < 0xF8:
        length = 2 + (first_byte >= 0xE0) + (first_byte >= 0xF0)
        for index in range(offset + 1, offset + length):
            if peek_byte(data, index, end) & 0xC0 != 0x80:
                return _FAILED, offset
        code_point, offset = read_code_point(data, offset)
        if count_character_bytes(code_point) != length:  # An overlong encoding.
            return _FAILED, offset
    else:
        code_point, offset = _read_escape(data, offset, end)
        if _HIGH_SURROGATE <= code_point < _LOW_SURROGATE:
            low_surrogate, offset = _read_escape(data, offset, end)
            if _LOW_SURROGATE <= low_surrogate < _SURROGATE_END:
                code_point = 0x10000 + ((code_point - _HIGH_SURROGATE) << 10) + low_surrogate - _LOW_SURROGATE
    if _HIGH_SURROGATE <= code_point < _SURROGATE_END or code_point > _MAX_CODE_POINT:
        return _FAILED, offset
    return code_point, offset


@kernel_no_alloc
def _copy_string(data: Array, offset: int, end: int, output: Array, length: int) -> tuple[int, int]:
    """Append the string whose opening quote is at `offset` to `output[:length]`.

    Returns the offset after the closing quote, or _FAILED, and the new `length`.
    """
    offset += 1
    while offset < end:
        byte = get_byte(data, offset)
        if _IS_PLAIN[byte]:
            output[np.uint64(length)] = byte
            length += 1
            offset += 1
        elif byte == _QUOTE:
            return offset + 1, length
        else:
            code_point, offset = _read_special_character(data, offset, end)
            if code_point == _FAILED:
                break
            length = write_code_point(output, length, code_point)
    return _FAILED, length


@kernel_no_alloc
def _copy_other_value(data: Array, offset: int, end: int, output: Array, length: int) -> tuple[int, int, int]:
    """Like `_copy_string`, for a value that is not a string. It also returns the value's kind."""
    start = offset
    first_byte = peek_byte(data, offset, end)
    if first_byte == _LIST_START:
        byte, offset = _find_token(data, offset + 1, end)
        if byte == _LIST_END:
            return offset + 1, length, STRING_LIST
        while byte == _QUOTE and peek_byte(data, offset + 1, end) != _QUOTE:
            offset, length = _copy_string(data, offset, end, output, length)
            output[length] = ITEM_TERMINATOR
            length += 1
            byte, offset = _find_token(data, offset, end)
            if byte == _LIST_END:
                return offset + 1, length, STRING_LIST
            if byte != _COMMA:
                break
            byte, offset = _find_token(data, offset + 1, end)
    elif _ZERO <= first_byte <= _NINE:
        kind = INTEGER
        offset = offset + 1 if first_byte == _ZERO else skip_digits(data, offset, end)
        if peek_byte(data, offset, end) == _PERIOD and _ZERO <= peek_byte(data, offset + 1, end) <= _NINE:
            kind = DECIMAL
            offset = skip_digits(data, offset + 1, end)
        if offset - start <= _MAX_NUMBER_LENGTH:
            for index in range(start, offset):
                output[length] = data[index]
                length += 1
            return offset, length, kind
    elif first_byte != _END_OF_INPUT:
        literal = 0
        for offset in range(start, start + len("false")):
            literal = literal << 8 | peek_byte(data, offset, end)
            if literal == _NULL_LITERAL:
                return offset + 1, length, NULL
            if literal in (_TRUE_LITERAL, _FALSE_LITERAL):
                return offset + 1, length, TRUE if literal == _TRUE_LITERAL else FALSE
    return _FAILED, length, ABSENT


@kernel_no_alloc
def _scan_documents(documents: Ragged, member_names: Ragged, columns: MemberColumns, is_recognised: Array) -> int:
    """Fill `columns` and `is_recognised`, and return the used length of `columns.data`."""
    data = documents.data
    length = np.int64(0)  # With a literal, Numba would compile each callee twice.
    for row in range(len(is_recognised)):
        end = documents.start[row] + documents.size[row]
        byte, offset = _find_token(data, documents.start[row], end)
        separator = _OBJECT_START
        while byte == separator:
            separator = _COMMA
            byte, offset = _find_token(data, offset + 1, end)
            if byte != _QUOTE:
                break
            name_start = offset + 1
            offset = name_start
            while offset < end and _IS_PLAIN[get_byte(data, offset)]:
                offset += 1
            if peek_byte(data, offset, end) != _QUOTE:
                break
            member = find_string(member_names, data, name_start, offset - name_start)
            byte, offset = _find_token(data, offset + 1, end)
            if byte != _COLON:
                break

            byte, offset = _find_token(data, offset + 1, end)
            value_start = length
            if byte == _QUOTE:
                offset, length = _copy_string(data, offset, end, columns.data, length)
                kind = STRING if length > value_start else EMPTY_STRING
            else:
                offset, length, kind = _copy_other_value(data, offset, end, columns.data, length)
            if member >= 0:
                if columns.kinds[member, row] != ABSENT:  # A repeated name.
                    break
                columns.kinds[member, row] = kind
                columns.starts[member, row] = value_start
                columns.sizes[member, row] = length - value_start

            byte, offset = _find_token(data, offset, end)
            if byte == _OBJECT_END:
                _, offset = _find_token(data, offset + 1, end)
                is_recognised[row] = offset == end
    return length
