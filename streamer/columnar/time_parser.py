"""Parsers of the common forms of a time, for kernels. They return UNRECOGNISED for any other input."""

import numpy as np

from streamer.arrays import Array, kernel_no_alloc
from streamer.columnar.json_scanner import peek_byte, skip_digits
from streamer.decoding import MAX_UNIX_MILLISECONDS, MAX_UNIX_SECONDS, MILLISECOND, SECOND

UNRECOGNISED = 2**63 - 1

_FIRST_YEAR = 1970
_MONTH_STARTS = np.arange("1970-01", "2101-01", dtype="datetime64[M]").astype("datetime64[D]").astype(np.int64)
"""The first day of each month from _FIRST_YEAR, in days since 1970."""
_DATE_TIME_PATTERN = np.frombuffer(b"0000-00-00T00:00:00", np.uint8)
_MAX_EXACT_INTEGER = 2**53
_FRACTION_DIGITS = 6
_ZERO, _PERIOD, _COLON, _PLUS, _MINUS, _LETTER_Z = b"0.:+-Z"


@kernel_no_alloc
def _parse_two_digits(data: Array, offset: int) -> int:
    return 10 * (data[offset] - _ZERO) + data[offset + 1] - _ZERO


@kernel_no_alloc
def parse_rfc3339(data: Array, start: int, end: int) -> int:
    """Return the microseconds since 1970 of `data[start:end]`. A time without a UTC offset is in UTC."""
    offset = start + len(_DATE_TIME_PATTERN)
    if offset > end:
        return UNRECOGNISED
    for index, expected_byte in enumerate(_DATE_TIME_PATTERN):
        if not expected_byte <= data[start + index] <= expected_byte + (9 if expected_byte == _ZERO else 0):
            return UNRECOGNISED
    year = 100 * _parse_two_digits(data, start) + _parse_two_digits(data, start + 2)
    month = _parse_two_digits(data, start + 5)
    day = _parse_two_digits(data, start + 8)
    hour = _parse_two_digits(data, start + 11)
    minute = _parse_two_digits(data, start + 14)
    second = _parse_two_digits(data, start + 17)
    month_index = 12 * (year - _FIRST_YEAR) + month - 1
    if not (1 <= month <= 12 and 0 <= month_index < len(_MONTH_STARTS) - 1):
        return UNRECOGNISED
    days = _MONTH_STARTS[month_index] + day - 1
    if day < 1 or days >= _MONTH_STARTS[month_index + 1] or hour > 23 or minute > 59 or second > 59:
        return UNRECOGNISED

    microseconds = 0
    if peek_byte(data, offset, end) == _PERIOD:
        fraction_start = offset + 1
        offset = skip_digits(data, fraction_start, end)
        if offset == fraction_start:
            return UNRECOGNISED
        for index in range(fraction_start, fraction_start + _FRACTION_DIGITS + 1):
            microseconds = 10 * microseconds + (data[index] - _ZERO if index < offset else 0)
        microseconds = (microseconds + 5) // 10

    zone_sign = peek_byte(data, offset, end)
    if zone_sign in (_PLUS, _MINUS) and end - offset == len("+00:00"):
        has_digits = skip_digits(data, offset + 1, end) == offset + 3 and skip_digits(data, offset + 4, end) == end
        zone_hours = _parse_two_digits(data, offset + 1)
        zone_minutes = _parse_two_digits(data, offset + 4)
        if not has_digits or data[offset + 3] != _COLON or zone_hours > 23 or zone_minutes > 59:
            return UNRECOGNISED
        minute += (60 * zone_hours + zone_minutes) * (1 if zone_sign == _MINUS else -1)
    elif offset + (zone_sign == _LETTER_Z) != end:
        return UNRECOGNISED
    return (((days * 24 + hour) * 60 + minute) * 60 + second) * SECOND + microseconds


@kernel_no_alloc
def parse_unix_time(data: Array, start: int, end: int) -> int:
    """Return the microseconds since 1970 of `data[start:end]`, an unsigned JSON number without an exponent."""
    mantissa = 0
    divisor = 1.0
    is_fraction = False
    for offset in range(start, end):
        if data[offset] == _PERIOD:
            is_fraction = True
            continue
        mantissa = 10 * mantissa + data[offset] - _ZERO
        divisor *= 10 if is_fraction else 1
        if max(mantissa, divisor) > _MAX_EXACT_INTEGER:  # Only exact operands give the correctly rounded quotient.
            return UNRECOGNISED
    unix_time = mantissa / divisor
    if unix_time >= MAX_UNIX_MILLISECONDS:
        return UNRECOGNISED
    return np.int64(np.rint(unix_time * (SECOND if unix_time < MAX_UNIX_SECONDS else MILLISECOND)))
