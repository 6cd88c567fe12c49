"""Date and time formats."""

from datetime import UTC, datetime

import pytest

from streamer.connectors.tabular.dates import AmbiguousDateError, DateParser


@pytest.mark.parametrize(
    ("text", "date_format"),
    [
        ("2026-03-15 14:30", None),
        ("2026-03-15T15:30:00+0100", None),
        ("2026-03-15 14:30:00 UTC", None),
        ("2026-03-15 16:30:00+02", None),
        ("2026/03/15 14:30:00", None),
        ("15/03/2026 14:30", None),
        ("3/15/2026, 2:30:00 PM", None),
        ("15.3.2026 14:30", None),
        ("15-03-26 14:30", "dmy"),
        ("26/03/15 14:30", "ymd"),
        ("15 March 2026 14:30", None),
        ("Mar 15, 2026 2:30 pm", None),
        ("Sun Mar 15 14:30:00 +0000 2026", None),
        ("Sun, 15 Mar 2026 09:30:00 -0500", None),
        ("Sun Mar 15 2026 15:30:00 GMT+0100 (Central European Standard Time)", None),
        ("20260315143000", None),
        ("46096.604166667", "excel"),
    ],
)
def test_each_format_parses_to_the_same_time(text, date_format):
    parsed_time = DateParser(date_format).parse_time(text)
    assert parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC) == datetime(2026, 3, 15, 14, 30, tzinfo=UTC)


@pytest.mark.parametrize("text", ["03/04/2026", "15/03/26", "46096", "2026"])
def test_an_ambiguous_date_raises_an_error(text):
    with pytest.raises(AmbiguousDateError, match="--dates"):
        DateParser(None).parse_time(text)


@pytest.mark.parametrize("text", ["yesterday", "March 15", "March 2026", "14:30", "2026-02-30", "2026-03-15 14:30 EST"])
def test_an_incomplete_or_invalid_date_raises_an_error(text):
    with pytest.raises(ValueError, match=r"not a date|time zone"):
        DateParser(None).parse_time(text)


def test_the_first_unambiguous_date_sets_the_order_for_the_file():
    parser = DateParser(None)
    assert (parser.parse_time("13/01/2026").month, parser.parse_time("02/01/2026").month) == (1, 1)
    with pytest.raises(ValueError, match="in the order dmy"):
        parser.parse_time("01/13/2026")
