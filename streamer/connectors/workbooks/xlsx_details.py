"""Reads what calamine does not report of an .xlsx file: its date system, uncalculated formulas and zero padding."""

import re
import zipfile
from collections import defaultdict
from posixpath import join, normpath
from typing import NamedTuple
from xml.etree import ElementTree

_TRUE_VALUES = ("1", "true")
_ZERO_PADDED_FORMAT = re.compile("00+")
_CELL_START = rb'<c r="(?P<column>[A-Z]+)(?P<row>\d+)"'
_FORMULA_CELL = re.compile(
    _CELL_START + rb"(?P<attributes>[^>/]*)><f[^>]*?(?:/>|>[^<]*</f>)(?:<v>(?P<value>[^<]*)</v>)?"
)
_STYLED_CELL = re.compile(_CELL_START + rb'[^>]*? s="(?P<style>\d+)"')


class SheetDetails(NamedTuple):
    """Cells of one sheet, by zero-based row index."""

    uncalculated_columns: dict[int, list[int]]
    """The column indices of the formulas whose result was not saved."""
    padded_widths: dict[int, dict[int, int]]
    """By column index, the number of digits with which a number is shown, as 7 is shown as 007."""


class XlsxDetails:
    """The parts of one .xlsx file."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        workbook = self._parse_member("xl/workbook.xml")
        self.uses_1904_dates = _has_flag(workbook, "workbookPr", "date1904")
        # A library that cannot calculate writes 0 as each result, and asks the next program to recalculate.
        self._has_placeholder_results = _has_flag(workbook, "calcPr", "fullCalcOnLoad")
        relationships = self._parse_member("xl/_rels/workbook.xml.rels")
        targets = {element.get("Id"): element.get("Target", "") for element in relationships}
        self._members_by_sheet = {
            sheet.get("name"): normpath(join("/xl", targets.get(value, ""))).lstrip("/")
            for sheet in workbook.iterfind("{*}sheets/{*}sheet")
            for name, value in sheet.items()
            if name.endswith("}id")
        }
        self._widths_by_style = self._find_padded_styles()

    def read_sheet(self, sheet_name: str) -> SheetDetails:
        """Return the details of a worksheet."""
        markup = self._archive.read(self._members_by_sheet[sheet_name])
        details = SheetDetails(defaultdict(list), defaultdict(dict))
        if b"</f>" in markup:
            for match in _FORMULA_CELL.finditer(markup):
                is_missing = not match["value"] and b't="str"' not in match["attributes"]
                if is_missing or (self._has_placeholder_results and match["value"] == b"0"):
                    details.uncalculated_columns[int(match["row"]) - 1].append(_parse_column(match["column"]))
        if self._widths_by_style:
            for match in _STYLED_CELL.finditer(markup):
                if width := self._widths_by_style.get(int(match["style"])):
                    details.padded_widths[int(match["row"]) - 1][_parse_column(match["column"])] = width
        return details

    def _find_padded_styles(self) -> dict[int, int]:
        """Return the number of digits of each cell style whose number format is only zeros, by style index."""
        if "xl/styles.xml" not in self._archive.namelist():
            return {}
        styles = self._parse_member("xl/styles.xml")
        widths_by_format = {
            element.get("numFmtId"): len(element.attrib["formatCode"])
            for element in styles.iterfind("{*}numFmts/{*}numFmt")
            if _ZERO_PADDED_FORMAT.fullmatch(element.get("formatCode", ""))
        }
        format_ids = [element.get("numFmtId") for element in styles.iterfind("{*}cellXfs/{*}xf")]
        return {
            index: widths_by_format[format_id]
            for index, format_id in enumerate(format_ids)
            if format_id in widths_by_format
        }

    def _parse_member(self, name: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._archive.read(name))


def _has_flag(workbook: ElementTree.Element, tag: str, attribute: str) -> bool:
    return any(element.get(attribute) in _TRUE_VALUES for element in workbook.iterfind(f"{{*}}{tag}"))


def _parse_column(letters: bytes) -> int:
    """Return the zero-based index of a column such as `AB`."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number - 1
