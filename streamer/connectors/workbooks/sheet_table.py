"""Reads the table on one worksheet."""

from collections.abc import Iterator, Sequence
from itertools import batched, chain, dropwhile, islice

from streamer.connectors.batches import EventBatch, InputFile
from streamer.connectors.tabular import layout
from streamer.connectors.tabular.column_mapping import ColumnMapping
from streamer.connectors.tabular.dates import DateParser
from streamer.connectors.tabular.layout import Row, RowBatch
from streamer.connectors.tabular.row_converter import CellsByColumn, ErrorsByRow, RowConverter
from streamer.connectors.workbooks.sheet_rows import DateText, SheetRows, UncalculatedText
from streamer.events import ID_FIELDS

_BATCH_ROW_COUNT = 8192
_FIELDS_WITHOUT_DATES = frozenset((*ID_FIELDS, "handle", "name", "author_handle", "author_name"))
"""The fields in which a date is text that the spreadsheet has converted, as it does with the handle `march1`."""


class SheetTable:
    """The table on one worksheet. `map_columns` must precede `read_batches`."""

    def __init__(self, rows: SheetRows, file: InputFile) -> None:
        self.file = file
        self._rows = rows
        nonblank_rows = ((number, row) for number, row in rows if any(row))
        self._first_rows = list(islice(nonblank_rows, layout.HEADER_SEARCH_ROW_COUNT + layout.SAMPLE_ROW_COUNT))
        self._search_rows = [row for _, row in self._first_rows[: layout.HEADER_SEARCH_ROW_COUNT]]
        self.header_score = layout.rank_header(self._search_rows, file).score

    @property
    def is_empty(self) -> bool:
        return not self._first_rows

    def map_columns(self) -> None:
        """Find the header, and set `mapping`. Raises `UsageError` if the sheet has no usable table."""
        file = self.file
        self._start_index, self._header = layout.detect_layout(self._search_rows, range(len(self._search_rows)), file)
        start_row_number, start_row = self._first_rows[self._start_index]
        self._first_data_row = (
            self._rows.find_last_merged_row(start_row_number) + 1 if self._header else start_row_number
        )
        self._column_names = layout.get_column_names(self._header, len(start_row))
        sample_rows = [
            row
            for number, row in self._first_rows
            if number >= self._first_data_row and not self._is_heading(number, row)
        ]
        self.mapping = ColumnMapping(self._column_names, sample_rows, file)
        # A later sheet of known pairs may name its columns after these networks, and is mapped before any row is read.
        for index in self.mapping.columns.get("network", ()):
            file.statistics.networks.update(row[index].strip().lower() for row in sample_rows if row[index].strip())

    def read_batches(self, date_parser: DateParser) -> Iterator[EventBatch]:
        """Yield the events of the rows."""
        converter = RowConverter(self.mapping, self.file, date_parser)
        self.file.skip_records("a line above the header", self._start_index)
        data_rows = dropwhile(lambda numbered_row: numbered_row[0] < self._first_data_row, self._rows)
        for numbered_rows in batched(data_rows, _BATCH_ROW_COUNT, strict=False):
            row_numbers, rows = self._filter_rows(numbered_rows)
            columns = {index: [row[index] for row in rows] for index in self.mapping.used_indices}
            yield converter.convert_batch(columns, row_numbers, self._find_cell_errors(columns))

    def _filter_rows(self, numbered_rows: Sequence[tuple[int, Row]]) -> RowBatch:
        table_rows = [(number, row) for number, row in numbered_rows if not self._is_heading(number, row)]
        self.file.skip_records("a heading across the table", len(numbered_rows) - len(table_rows))
        row_numbers = [number for number, _ in table_rows]
        rows = [row for _, row in table_rows]
        return layout.filter_data_rows(row_numbers, rows, len(self._column_names), self._header, self.file)

    def _is_heading(self, row_number: int, row: Row) -> bool:
        return row_number in self._rows.wide_cell_rows and sum(map(bool, row)) == 1

    def _find_cell_errors(self, columns: CellsByColumn) -> ErrorsByRow:
        """Return the rows in which a mapped cell does not have the value that was entered."""
        errors = {}
        for field, indices in self.mapping.columns.items():
            if set(map(type, chain.from_iterable(columns[index] for index in indices))) == {str}:
                continue
            for row_index, cell in chain.from_iterable(enumerate(columns[index]) for index in indices):
                if type(cell) is UncalculatedText:
                    errors[row_index] = ValueError(
                        f"`{field}` is a formula without a saved result: recalculate the workbook and save it"
                    )
                elif type(cell) is DateText and field in _FIELDS_WITHOUT_DATES:
                    errors[row_index] = ValueError(f"`{field}` was converted to the date {cell}: enter it as text")
        return errors
