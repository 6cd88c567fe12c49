"""Reads a pandas or Polars DataFrame, or any other table that has Arrow's stream interface."""

import re
import sys
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import pyarrow as pa

from streamer.connectors.batches import EventBatch, InputFile, ReadStatistics, Source
from streamer.connectors.python_values import TableOptions, convert_value
from streamer.connectors.source_options import parse_option
from streamer.connectors.tabular.arrow_columns import BATCH_ROW_COUNT, flatten_column, format_column
from streamer.connectors.tabular.cell_parsers import format_cell
from streamer.connectors.tabular.column_mapping import ColumnMapping
from streamer.connectors.tabular.dates import DateParser
from streamer.connectors.tabular.layout import SAMPLE_ROW_COUNT
from streamer.connectors.tabular.row_converter import RowConverter
from streamer.errors import UsageError

type _Columns = list[tuple[str, pa.Array]]

_KEYWORDS_BY_FLAG = {
    r"put (--network .*?) before the file": r"pass \1",
    r"--column (\w+)=(\w*)": r'columns={"\1": "\2"}',
    r"--other-network (\w+)": r'other_network="\1"',
    r"--(network|account|dates|type) (\w+(?:,\w+)?)": r'\1="\2"',
}
"""Rewrites the flags that an error suggests as the keyword arguments of `Engine.add`."""


def read_frame(frame: Any, options: Mapping[str, Any], networks: Iterable[str]) -> list[EventBatch]:
    """Return the events of `frame`. Their line numbers are row positions, from 0.

    `options` are fields of a `Source`, and `networks` are those after which a table of known pairs may name its
    columns. Raises `UsageError` if an option is invalid, the columns cannot be mapped, or a date is ambiguous.
    """
    unknown_options = options.keys() - TableOptions.__optional_keys__
    if unknown_options:
        raise TypeError(f"unexpected keyword argument {min(unknown_options)!r}")
    source_fields = {
        field: parse_option(field, value, f"`{field}`") for field, value in options.items() if value is not None
    }
    source = Source(type(frame).__name__, **source_fields)
    statistics = ReadStatistics(networks={*networks, *filter(None, (source.network, source.other_network))})
    file = InputFile(str(source.path), source, statistics, position_unit="row")
    try:
        batches = _convert_columns(_extract_columns(frame), file)
    except UsageError as error:
        message = str(error)
        for pattern, replacement in _KEYWORDS_BY_FLAG.items():
            message = re.sub(pattern, replacement, message)
        raise UsageError(message) from None
    missing_columns = source.columns.keys() - statistics.matched_columns
    if batches and missing_columns:
        raise UsageError(f"`columns` names {min(missing_columns)!r}, and the table has no such column")
    return batches


def _convert_columns(columns: _Columns, file: InputFile) -> list[EventBatch]:
    row_count = len(columns[0][1]) if columns else 0
    if not row_count:
        return []
    sample_rows = list(zip(*(format_column(array[:SAMPLE_ROW_COUNT]) for _, array in columns), strict=True))
    mapping = ColumnMapping([name for name, _ in columns], sample_rows, file)
    converter = RowConverter(mapping, file, DateParser(file.source.dates))
    batches = []
    for start in range(0, row_count, BATCH_ROW_COUNT):
        end = min(start + BATCH_ROW_COUNT, row_count)
        cells = {index: format_column(columns[index][1][start:end]) for index in mapping.used_indices}
        batches.append(converter.convert_batch(cells, range(start, end)))
    return batches


def _extract_columns(frame: Any) -> _Columns:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(frame, pandas.DataFrame):
        # Arrow's interface fails for the whole frame if one column has mixed types.
        index_columns = [
            (name, frame.index.get_level_values(level))
            for level, name in enumerate(frame.index.names)
            if name is not None and name not in frame.columns
        ]
        names = [str(name) for name, _ in chain(frame.items(), index_columns)]
        arrays = [_convert_series(series) for _, series in chain(frame.items(), index_columns)]
    else:
        table = pa.RecordBatchReader.from_stream(frame).read_all()
        names = table.column_names
        arrays = table.columns
    return list(chain.from_iterable(map(flatten_column, names, arrays, strict=True)))


def _convert_series(series: Any) -> pa.Array:
    """Convert a pandas column. Arrow would coerce Python objects to one type, which can round ids and shift times."""
    if series.dtype != object:
        try:
            return pa.array(series, from_pandas=True)
        except pa.ArrowException, TypeError:
            pass  # Such as a sparse column, or categories of several types.
    # Bytes keep a lone surrogate, so that it rejects only its own row.
    cells = [format_cell(value if type(value) is str else convert_value(value)) for value in series]
    try:
        return pa.array(cells, pa.large_string())
    except UnicodeEncodeError:
        return pa.array([cell.encode(errors="surrogatepass") for cell in cells], pa.large_binary())
