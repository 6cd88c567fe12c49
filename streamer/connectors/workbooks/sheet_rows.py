"""Converts the typed cells of a worksheet into rows of text, as the sheet shows them."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, time, timedelta
from typing import Any

from python_calamine import CalamineSheet, CellError, MergedCellsNotSupported

from streamer.connectors.tabular.cell_parsers import SPREADSHEET_DIGITS, SPREADSHEET_ERRORS, format_cell
from streamer.connectors.tabular.layout import Row
from streamer.connectors.workbooks.xlsx_details import SheetDetails

_ROUNDING_LIMIT = 10**SPREADSHEET_DIGITS


class DateText(str):
    """The text of a cell that holds a date or a time."""


class UncalculatedText(str):
    """A placeholder for a formula whose result was not saved."""


_UNCALCULATED = UncalculatedText("=")


class SheetRows:
    """The rows of one worksheet. A cell that is merged with those below it is repeated in each of their rows."""

    def __init__(self, sheet: CalamineSheet, details: SheetDetails | None) -> None:
        self._sheet = sheet
        self._details = details or SheetDetails({}, {})
        self._first_column = sheet.start[1] if sheet.start else 0
        self.wide_cell_rows: set[int] = set()
        """The numbers of the rows in which a cell is merged with those to its right."""
        self._merges_by_row: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        """By the index of its first row, the column index and the last row index of each vertical merge."""
        try:
            merged_ranges = sheet.merged_cell_ranges
        except MergedCellsNotSupported:
            merged_ranges = []
        for (first_row, first_column), (last_row, last_column) in merged_ranges:
            if last_column > first_column:
                self.wide_cell_rows.add(first_row + 1)
            if last_row > first_row and 0 <= first_column - self._first_column < sheet.width:
                self._merges_by_row[first_row].append((first_column - self._first_column, last_row))

    def find_last_merged_row(self, row_number: int) -> int:
        """Return the number of the last row that a cell of the given row is merged with, or else `row_number`."""
        return max((last_row + 1 for _, last_row in self._merges_by_row.get(row_number - 1, ())), default=row_number)

    def __iter__(self) -> Iterator[tuple[int, Row]]:
        """Yield the number and the cells of each row, from the first row that is not blank."""
        if not self._sheet.start:
            return
        first_row = self._sheet.start[0]
        merged_cells: list[tuple[int, int, str]] = []
        value_rows: Iterator[list[Any]] = self._sheet.iter_rows(preserve_errors=True)
        for row_index, values in enumerate(value_rows):
            if row_index < first_row:
                continue
            row = [value if type(value) is str else _format_value(value) for value in values]
            if row_index in self._details.padded_widths or row_index in self._details.uncalculated_columns:
                self._apply_details(row_index, values, row)
            if merged_cells:
                merged_cells = [cell for cell in merged_cells if cell[1] >= row_index]
                if any(row):
                    for column, _, text in merged_cells:
                        row[column] = text
            if row_index in self._merges_by_row:
                merged_cells += [(column, last_row, row[column]) for column, last_row in self._merges_by_row[row_index]]
            yield row_index + 1, row

    def _apply_details(self, row_index: int, values: list[Any], row: Row) -> None:
        for sheet_column, width in self._details.padded_widths.get(row_index, {}).items():
            column = sheet_column - self._first_column
            if 0 <= column < len(row) and type(values[column]) is not str and row[column].isdigit():
                row[column] = row[column].zfill(width)
        for sheet_column in self._details.uncalculated_columns.get(row_index, ()):
            column = sheet_column - self._first_column
            if 0 <= column < len(row):
                row[column] = _UNCALCULATED


def _format_value(value: Any) -> str:
    match value:
        case bool():
            return "TRUE" if value else "FALSE"
        case float() | int() if abs(value) >= _ROUNDING_LIMIT:
            return f"{value:.{SPREADSHEET_DIGITS - 1}E}"  # It may have lost digits, so it is rejected as an id.
        case date() | time() | timedelta():
            return DateText(format_cell(value))
        case CellError():
            return value.value if value.value in SPREADSHEET_ERRORS or value.value == "#N/A" else "#ERROR!"
    return format_cell(value)
