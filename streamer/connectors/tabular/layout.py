"""Finds the header and the data rows of a table that a person has laid out, in delimited text or on a sheet."""

from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

from streamer.connectors.batches import InputFile
from streamer.connectors.tabular.column_aliases import normalize_column_name, score_header
from streamer.errors import UsageError

HEADER_SEARCH_ROW_COUNT = 50
SAMPLE_ROW_COUNT = 200
"""The number of rows from which the meaning of the columns is inferred."""
_MAX_HEADER_DISTANCE = 3
"""The header of a second table is searched for in this many rows after a blank one."""

type Row = list[str]
type RowBatch = tuple[Sequence[int], list[Row]]
"""The line number at which each row starts, and the rows."""


class HeaderRank(NamedTuple):
    """How likely a row is to be the header. The greatest is the most likely."""

    score: int
    has_several_cells: bool
    negated_index: int


class TableLayout(NamedTuple):
    """Where a table starts."""

    start_index: int
    """The index of the header or, if there is none, of the first data row."""
    header: Row | None


def has_numbered_columns(file: InputFile) -> bool:
    """Return whether `--column` gives only numbers, as it does for a table without a header."""
    return bool(file.source.columns) and all(map(str.isdigit, file.source.columns))


def rank_header(rows: Sequence[Row], file: InputFile) -> HeaderRank:
    """Return the rank of the row with the most recognised column names. Its score is 0 if no row has any."""
    ranks = (HeaderRank(score_header(row, file), len(row) > 1, -index) for index, row in enumerate(rows))
    return max(ranks, default=HeaderRank(0, False, 0))


def detect_layout(rows: Sequence[Row], data_indices: Sequence[int], file: InputFile) -> TableLayout:
    """Find the header among the first `rows`. For an edge list without a header, also map the columns.

    `data_indices` are those of the rows that are neither blank nor comments. Raises `UsageError` if there is no table.
    """
    rank = rank_header(rows, file)
    header_index = -rank.negated_index
    if rank.score > 1 or (rank.score and not has_numbered_columns(file)):
        return TableLayout(header_index, rows[header_index])
    if not data_indices:
        raise UsageError(f"{file.name}: there is no table in its first {HEADER_SEARCH_ROW_COUNT} lines")

    first_index = data_indices[0]
    first_row = rows[first_index]
    if has_numbered_columns(file):
        # One recognised name may be a value, such as "post". A value recurs in its column, and a column name does not.
        names = {(index, cell) for index, cell in enumerate(first_row) if score_header([cell], file)}
        is_header = bool(names) and all(names.isdisjoint(enumerate(rows[index])) for index in data_indices[1:])
        return TableLayout(first_index, first_row if is_header else None)
    event_type = file.source.type
    starts_with_two_ids = len(first_row) > 1 and all(map(str.isdigit, first_row[:2]))
    if event_type in ("follow", "unfollow", "label") and starts_with_two_ids:
        second_field = "other_account" if event_type == "label" else "target"
        file.source = replace(file.source, columns={"1": "account", "2": second_field})
        return TableLayout(first_index, None)
    if event_type == "label" and not any(map(str.isdigit, "".join(first_row))):
        return TableLayout(first_index, first_row)

    first_cells = ", ".join(map(ascii, first_row))
    example = "--column 1=account --column 2=target" if len(first_row) > 1 else "--account ID --column 1=target"
    hint = ". For known pairs under the names of two networks, give --type label" if len(first_row) == 2 else ""
    raise UsageError(
        f"{file.name}: no column is usable. Its first row is {first_cells[:200]}. Say what a column holds with "
        f"--column THEIRS=OURS or, if there is no header, by number: {example}{hint}"
    )


def filter_data_rows(
    line_numbers: Sequence[int], rows: list[Row], column_count: int, header: Row | None, file: InputFile
) -> RowBatch:
    """Remove blank rows, comments, repeated headers and rows of the wrong length.

    Raises `UsageError` at the header of a second table. A short row is valid, because spreadsheets may omit trailing
    blank cells.
    """
    has_uniform_length = set(map(len, rows)) == {column_count}
    column_names = set(filter(None, header or ()))
    if (
        has_uniform_length
        and header not in rows
        and column_names.isdisjoint(map(itemgetter(0), rows))
        and all(map(str.strip, map("".join, rows)))
    ):
        return line_numbers, rows
    data_line_numbers = []
    data_rows = []
    last_blank_index = -_MAX_HEADER_DISTANCE - 1
    for index, (line_number, row) in enumerate(zip(line_numbers, rows, strict=True)):
        if not "".join(row).strip():
            last_blank_index = index
            continue
        may_be_header = header and (index - last_blank_index <= _MAX_HEADER_DISTANCE or row[0] in column_names)
        if [cell.lstrip("\ufeff ") for cell in row] == header:
            file.skip_records("a repeated header")
        elif may_be_header and score_header(row, file) > max(1, sum(map(bool, row)) // 2):
            if list(map(normalize_column_name, row)) != list(map(normalize_column_name, header or ())):
                raise UsageError(
                    f"{file.name}, {file.position_unit} {line_number}: a table with other columns starts here: "
                    "move it to a file or a sheet of its own"
                )
            file.skip_records("a repeated header")
        elif len(row) < column_count and row[0].startswith(("#", "```")):
            file.skip_records("a comment")
        elif "".join(row[column_count:]).strip() or len(row) == 1 < column_count:
            file.reject_record(line_number, f"the table has {column_count} columns and the row {len(row)}")
        else:
            data_line_numbers.append(line_number)
            data_rows.append(row)
    return data_line_numbers, data_rows


def get_column_names(header: Row | None, column_count: int) -> Row:
    """Return `header`, or the column numbers if there is none."""
    return header or [str(index + 1) for index in range(column_count)]
