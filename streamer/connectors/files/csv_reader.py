"""Reads CSV, TSV and other delimited text: detects the delimiter and the header, and converts the rows."""

import csv
from collections.abc import Iterator
from itertools import chain

from streamer import limits
from streamer.connectors.batches import EventBatch, InputFile
from streamer.connectors.files import streams
from streamer.connectors.files.csv_parser import CsvParser
from streamer.connectors.tabular import layout
from streamer.connectors.tabular.column_mapping import ColumnMapping
from streamer.connectors.tabular.dates import DateParser
from streamer.connectors.tabular.layout import Row, RowBatch
from streamer.connectors.tabular.row_converter import RowConverter

_DELIMITERS = ",\t;|"


def read_csv(head: bytes, chunks: streams.Chunks, file: InputFile) -> Iterator[EventBatch]:
    """Yield the events of a delimited text file. Raises `UsageError` if its columns cannot be mapped."""
    header, row_batches = parse_table(head, chunks, file)
    converter: RowConverter | None = None
    for line_numbers, rows in row_batches:
        if rows and not converter:
            sample_rows = [row + [""] * (len(header) - len(row)) for row in rows[: layout.SAMPLE_ROW_COUNT]]
            converter = RowConverter(ColumnMapping(header, sample_rows, file), file, DateParser(file.source.dates))
        if converter:
            columns = {
                index: [row[index] if index < len(row) else "" for row in rows]
                for index in converter.mapping.used_indices
            }
            yield converter.convert_batch(columns, line_numbers)
    if not converter:
        ColumnMapping(header, [], file)  # Validates the header of a table without rows.


def parse_table(head: bytes, chunks: streams.Chunks, file: InputFile) -> tuple[Row, Iterator[RowBatch]]:
    """Return the header, or the column numbers if there is none, and the data rows. A row may lack trailing cells."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_RECORD_BYTES))
    if len(head) < streams.HEAD_BYTES and not file.is_aborted:
        # `head` is the whole file. Its last row must be in the first batch, from which the formats are inferred.
        head += b"\n"
    raw_lines = head[: 4 * streams.HEAD_BYTES].splitlines()[: layout.HEADER_SEARCH_ROW_COUNT]
    first_lines = [line[: streams.HEAD_BYTES].decode(errors="replace") for line in raw_lines]
    data_indices = [index for index, line in enumerate(first_lines) if line.strip() and not line.startswith(("#", "%"))]
    delimiter = _detect_delimiter(first_lines, data_indices, file)
    first_rows = [_split_line(line, delimiter) for line in first_lines]
    start_index, header = layout.detect_layout(first_rows, data_indices, file)
    preamble = [line for line in first_lines[:start_index] if line.strip(delimiter + " ")]
    file.skip_records("a line above the header", len(preamble))
    column_count = len(first_rows[start_index])
    batches = CsvParser(delimiter, file).parse_chunks(chain([head], chunks), start_index + (1 if header else 0))
    data_batches = (layout.filter_data_rows(*batch, column_count, header, file) for batch in batches)
    return layout.get_column_names(header, column_count), data_batches


def _detect_delimiter(lines: list[str], data_indices: list[int], file: InputFile) -> str:
    """Return the delimiter that gives the most likely header or, without a header, the most cells."""
    # If columns are given by number, there may be no header, and one recognised name may be a value.
    has_numbered_columns = layout.has_numbered_columns(file)
    min_score = 2 if has_numbered_columns else 1
    for delimiters in [_DELIMITERS] if has_numbered_columns else [_DELIMITERS, " "]:
        ranks = {
            delimiter: layout.rank_header([_split_line(line, delimiter) for line in lines], file)
            for delimiter in delimiters
        }
        best_delimiter = max(ranks, key=ranks.__getitem__)
        if ranks[best_delimiter].score >= min_score:
            return best_delimiter
    last_line = lines[data_indices[-1]] if data_indices else ""
    delimiter = max(_DELIMITERS, key=lambda candidate: len(_split_line(last_line, candidate)))
    return delimiter if delimiter in last_line else " "


def _split_line(line: str, delimiter: str) -> Row:
    """Split a possible header, which may be written as a comment."""
    return next(csv.reader([line.strip(" ").lstrip("# ")], delimiter=delimiter, skipinitialspace=True), [])
