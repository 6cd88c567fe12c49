"""Parses dates and times in the formats that people and spreadsheets write."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from itertools import product

_DATE_ORDERS = ("dmy", "mdy", "ymd")
_NUMBER_FORMATS = ("excel", "unix")
DATE_FORMATS = (*_DATE_ORDERS, *_NUMBER_FORMATS, *map(",".join, product(_DATE_ORDERS, _NUMBER_FORMATS)))
"""The values of `--dates`."""

_NUMBER = re.compile(r"-?\d{1,20}(?:[.,]\d+)?", re.ASCII)
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{6})?")
"""YYYYMMDD or YYYYMMDDhhmmss."""
_NUMERIC_DATE = re.compile(
    r"(?P<first>\d{1,4})(?P<separator>[-/.]) ?(?P<second>\d{1,2})(?P=separator) ?(?P<third>\d{1,4})(?!\d)"
    r"\.?,?(?P<remainder>.*)",
    re.ASCII,
)
_TIME_OF_DAY = re.compile(
    r"\b(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?(?:\s?(?P<meridiem>[ap])\.?m\b\.?)?",
    re.IGNORECASE,
)
_REDUNDANT_ZONE_NAME = re.compile(r"(?:GMT|UTC) ?(?=[-+]\d)| \([A-Za-z ]+\)$")
"""The names around a numeric offset, as in `GMT+0100 (Central European Standard Time)`."""

_MAX_TEXT_LENGTH = 100
EXCEL_EPOCH = datetime(1899, 12, 30)
EXCEL_1904_EPOCH = datetime(1904, 1, 1)
_SECONDS_PER_DAY = 86_400
_MIN_AMBIGUOUS_NUMBER = 1900
_MAX_AMBIGUOUS_NUMBER = 80_000
_TWO_DIGIT_YEAR_PIVOT = 69
"""Two-digit years from this one on are in the 1900s, as in POSIX."""
_DEFAULT_DATE = datetime(2000, 1, 1)
_OTHER_DEFAULT_DATE = datetime(2004, 3, 3)


class AmbiguousDateError(ValueError):
    """A date has more than one interpretation, and nothing else in the file determines which."""


class DateParser:
    """Parses the dates of one file.

    Without a `date_format`, the first date that is valid in only one day-month order sets the order for the file.
    """

    def __init__(self, date_format: str | None, excel_epoch: datetime = EXCEL_EPOCH) -> None:
        self._excel_epoch = excel_epoch
        parts = (date_format or "").split(",")
        self._order = parts[0] if parts[0] in _DATE_ORDERS else None
        self._number_format = parts[-1] if parts[-1] in _NUMBER_FORMATS else None
        self._order_prefix = f"{self._order}," if self._order else ""
        """What a suggested `--dates` must repeat of the given one."""

    def infer_format(self, texts: Iterable[str]) -> None:
        """Set the day-month order, if it is unknown, from the first of `texts` that determines it."""
        for text in texts:
            if self._order:
                return
            match = _NUMERIC_DATE.match(text)
            if match and len(match["first"]) <= 2 and len(match["third"]) == 4:
                first = int(match["first"])
                second = int(match["second"])
                if second <= 12 < first <= 31:
                    self._order = "dmy"
                elif first <= 12 < second <= 31:
                    self._order = "mdy"

    def parse_time(self, text: str) -> datetime | float:
        """Return a datetime, which is in UTC if it is naive, or a Unix time.

        Raises `AmbiguousDateError` if `text` needs `--dates`, and `ValueError` if it is invalid.
        """
        text = text.strip()
        try:
            if len(text) > _MAX_TEXT_LENGTH:
                raise ValueError("the text is too long")
            if _NUMBER.fullmatch(text):
                return self._parse_number(text)
            match = _NUMERIC_DATE.match(text)
            if match:
                return _combine_with_time(self._parse_numeric_date(match), match["remainder"])
            return _parse_with_month_name(text)
        except AmbiguousDateError:
            raise
        except LookupError:
            raise ValueError(f"the time zone of {text!r} is unknown: write an offset such as +01:00") from None
        except ValueError, OverflowError:
            order = f" in the order {self._order}" if self._order and _NUMERIC_DATE.match(text) else ""
            raise ValueError(f"`time` is not a date{order}: {text[:64]!r}") from None

    def _parse_number(self, text: str) -> datetime | float:
        number = float(text.replace(",", "."))
        if self._number_format == "unix":
            return number
        if self._number_format == "excel":
            return self._excel_epoch + timedelta(seconds=round(number * _SECONDS_PER_DAY))
        if _COMPACT_DATE.fullmatch(text):
            return datetime.fromisoformat(f"{text[:8]}T{text[8:] or '00'}")
        if _MIN_AMBIGUOUS_NUMBER <= number < _MAX_AMBIGUOUS_NUMBER:
            raise AmbiguousDateError(
                f"the time {text} may count a spreadsheet's days or Unix seconds: "
                f"say --dates {self._order_prefix}excel or --dates {self._order_prefix}unix"
            )
        return number

    def _parse_numeric_date(self, match: re.Match[str]) -> tuple[int, int, int]:
        """Return the year, month and day of a `_NUMERIC_DATE` match."""
        parts = match.group("first", "second", "third")
        if len(match["first"]) > 2 or (self._order == "ymd" and len(match["third"]) <= 2):
            year, month, day = parts
        elif self._is_day_first(match):
            day, month, year = parts
        else:
            month, day, year = parts
        century = 0
        if len(year) <= 2:
            century = 2000 if int(year) < _TWO_DIGIT_YEAR_PIVOT else 1900
        return century + int(year), int(month), int(day)

    def _is_day_first(self, match: re.Match[str]) -> bool:
        """Return whether the day precedes the month in a `_NUMERIC_DATE` match that ends with the year."""
        self.infer_format([match.string])
        if self._order in ("dmy", "mdy"):
            return self._order == "dmy"
        has_full_year = len(match["third"]) == 4
        is_symmetric = has_full_year and match["first"] == match["second"]
        # No country writes the month first with dots.
        if not self._order and (match["separator"] == "." or is_symmetric):
            return True
        suffix = f",{self._number_format}" if self._number_format else ""
        orders = _DATE_ORDERS[:2] if has_full_year else _DATE_ORDERS
        options = " or ".join(f"--dates {order}{suffix}" for order in orders)
        raise AmbiguousDateError(f"the date {match.string!r} is ambiguous: give its order with {options}")


def _combine_with_time(year_month_day: tuple[int, int, int], text: str) -> datetime:
    """Combine a date with the optional time of day and time zone in `text`."""
    text = text.strip().removeprefix("T")
    match = _TIME_OF_DAY.match(text)
    zone_text = text[match.end() :] if match else text
    return datetime(*year_month_day, tzinfo=_parse_time_zone(zone_text.strip())) + _parse_time_of_day(match)


def _parse_with_month_name(text: str) -> datetime:
    """Parse a date that names its month. The time of day is removed first, so that slow dateutil runs once per day."""
    match = _TIME_OF_DAY.search(text)
    if match:
        text = f"{text[: match.start()]}00:00{text[match.end() :]}"
    return _parse_complete_date(text) + _parse_time_of_day(match)


def _parse_time_of_day(match: re.Match[str] | None) -> timedelta:
    """Return the time since midnight of a `_TIME_OF_DAY` match."""
    if not match:
        return timedelta()
    hour_text, minute_text, second_text, meridiem = match.groups()
    hour = int(hour_text)
    minute = int(minute_text)
    second = float((second_text or "0").replace(",", "."))
    if hour > (12 if meridiem else 23) or minute > 59 or second >= 61:
        raise ValueError("the time of day is out of range")
    if meridiem:
        hour = hour % 12 + (12 if meridiem in "pP" else 0)
    return timedelta(0, 3600 * hour + 60 * minute + second)


@lru_cache(256)
def _parse_time_zone(text: str) -> tzinfo | None:
    if not text:
        return None
    zone = _parse_with_dateutil(f"2000-01-01 00:00 {text}", _DEFAULT_DATE).tzinfo
    if not zone:
        raise ValueError("the text after the time is not a time zone")
    return zone


@lru_cache(4096)
def _parse_complete_date(text: str) -> datetime:
    """Parse a date that has a year, a month name and a day. An incomplete one would depend on dateutil's default."""
    date = _parse_with_dateutil(text, _DEFAULT_DATE)
    if not re.search("[a-zA-Z]{3}", text) or date != _parse_with_dateutil(text, _OTHER_DEFAULT_DATE):
        raise ValueError("the date is incomplete")
    return date


def _parse_with_dateutil(text: str, default: datetime) -> datetime:
    from dateutil import parser

    return parser.parse(_REDUNDANT_ZONE_NAME.sub("", text), default=default, tzinfos=_resolve_time_zone)


def _resolve_time_zone(name: str | None, offset_seconds: int | None) -> tzinfo | None:
    """dateutil's `tzinfos` callback. Without it, a name such as EST is ignored or taken as the local time zone."""
    if offset_seconds is not None:
        return timezone(timedelta(seconds=offset_seconds))
    if name:
        raise LookupError(name)
    return None
