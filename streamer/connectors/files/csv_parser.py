"""Splits delimited text into rows, and recovers from quoting errors."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from streamer import limits
from streamer.connectors.batches import InputFile
from streamer.connectors.files import streams
from streamer.connectors.tabular.layout import Row, RowBatch


class CsvParser:
    """Parses the lines of one file into rows. An unbalanced quote rejects at most one row, not the rest of the file."""

    def __init__(self, delimiter: str, file: InputFile) -> None:
        self._delimiter = delimiter
        self._file = file

    def parse_chunks(self, chunks: streams.Chunks, skipped_line_count: int) -> Iterator[RowBatch]:
        """Yield the rows that follow the first `skipped_line_count` lines."""
        pending_lines: list[str] = []
        pending_line_number = 1
        for first_line_number, raw_lines in streams.split_lines(chunks, self._file):
            offset = max(skipped_line_count + 1 - first_line_number, 0)
            line_number = first_line_number + offset - len(pending_lines)
            lines = pending_lines + [line.decode("utf-8", "surrogateescape") for line in raw_lines[offset:]]
            batch, pending_lines = self._parse_lines(lines, line_number, is_final=False)
            pending_line_number = line_number + len(lines) - len(pending_lines)
            yield batch
        if pending_lines and not self._file.is_aborted:
            batch, _ = self._parse_lines(pending_lines, pending_line_number, is_final=True)
            yield batch

    def _create_reader(self, lines: Iterable[str]) -> Any:
        return csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)

    def _parse_lines(self, lines: list[str], first_line_number: int, is_final: bool) -> tuple[RowBatch, list[str]]:
        """Return the complete rows, and the lines of a last row that continues in the next chunk."""
        rows = self._parse_one_row_per_line(lines)
        if rows is not None:
            return (range(first_line_number, first_line_number + len(rows)), rows), []

        line_numbers: list[int] = []
        rows = []
        parsed_count = 0
        unread_lines = (line + "\n" for line in lines)
        while parsed_count < len(lines):
            reader_start = parsed_count
            reader = self._create_reader(unread_lines)
            try:
                for row in reader:
                    line_numbers.append(first_line_number + parsed_count)
                    rows.append(row)
                    parsed_count = reader_start + reader.line_num
            except csv.Error as error:
                error_end = reader_start + reader.line_num
                may_continue = not is_final and error_end == len(lines) and "end of data" in str(error)
                if may_continue and sum(map(len, islice(lines, parsed_count, None))) < limits.MAX_RECORD_BYTES:
                    return (line_numbers, rows), lines[parsed_count:]
                for index in range(parsed_count, error_end):
                    recovered_row = self._parse_single_line(lines[index], first_line_number + index)
                    if recovered_row is not None:
                        line_numbers.append(first_line_number + index)
                        rows.append(recovered_row)
                parsed_count = error_end
        return (line_numbers, rows), []

    def _parse_one_row_per_line(self, lines: list[str]) -> list[Row] | None:
        """The fast path. Return None if a row is invalid or spans several lines.

        `str.split` is several times faster than the csv module, which gets only the lines with quotes.
        """
        quoted_lines = [line for line in lines if '"' in line]
        try:
            quoted_rows = list(self._create_reader(quoted_lines))
        except csv.Error:
            return None
        if len(quoted_rows) != len(quoted_lines):
            return None
        remaining_quoted_rows = iter(quoted_rows)
        separator = None if self._delimiter == " " else self._delimiter
        return [next(remaining_quoted_rows) if '"' in line else line.split(separator) for line in lines]

    def _parse_single_line(self, line: str, line_number: int) -> Row | None:
        """Parse `line` as a complete row. Reject it and return None if it is invalid."""
        try:
            return next(self._create_reader([line.rstrip(" ")]), [])
        except csv.Error:
            if len(line) > limits.MAX_RECORD_BYTES:
                cause = limits.format_limit_error("MAX_RECORD_BYTES", "the record's size")
            elif self._delimiter == "\t":
                return line.split("\t")  # Tab-separated files often have no quoting at all.
            else:
                cause = "a quote is not closed, or is followed by more text in its cell"
        self._file.reject_record(line_number, cause)
        return None
