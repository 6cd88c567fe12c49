"""Escaping of untrusted text for terminals and CSV files."""

import re

_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# In locales whose list separator is a semicolon, a spreadsheet also starts a cell after each semicolon.
_FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[-=+@＝＋－＠])(?!-\d+$)')


def escape_control_characters(text: str) -> str:
    """Return `text` on one line, with control characters escaped so that a terminal does not interpret them."""
    return text if text.isprintable() else _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_csv_cell(text: str) -> str:
    """Escape control characters, and insert an apostrophe before anything that a spreadsheet parses as a formula."""
    return text if text.isalnum() else _FORMULA_START.sub(r"\1'", escape_control_characters(text))
