"""Converts typed Arrow columns, of a Parquet file or a DataFrame, into the cells of a table."""

from itertools import chain

import pyarrow as pa

from streamer.connectors.tabular.cell_parsers import format_cell
from streamer.connectors.tabular.column_aliases import NESTED_ACCOUNT_NAMES

BATCH_ROW_COUNT = 8192
_EXACT_FLOAT32_LIMIT = 2**24


def flatten_column(name: str, column: pa.Array) -> list[tuple[str, pa.Array]]:
    """Return the column with its name or, for a struct that describes an account, a column for each of its fields."""
    if name not in NESTED_ACCOUNT_NAMES or not pa.types.is_struct(column.type):
        return [(name, column)]
    return [(f"{name}.{field.name}", child) for field, child in zip(column.type, column.flatten(), strict=True)]


def format_column(column: pa.Array | pa.ChunkedArray) -> list[str]:
    """Return the column's values as the text of CSV cells."""
    if isinstance(column, pa.ChunkedArray):
        return list(chain.from_iterable(map(format_column, column.chunks)))
    if pa.types.is_dictionary(column.type):
        if pa.types.is_string_view(column.type.value_type):  # Arrow cannot take values from a string view.
            return format_column(pa.DictionaryArray.from_arrays(column.indices, column.dictionary.cast(pa.string())))
        column = column.dictionary_decode()
    column_type = column.type
    if pa.types.is_float32(column_type):
        return list(map(_format_float32, column.to_pylist()))
    if pa.types.is_timestamp(column_type):
        column = column.cast(pa.timestamp("us"), safe=False)
    elif not (
        pa.types.is_integer(column_type)
        or pa.types.is_boolean(column_type)
        or column_type in (pa.string(), pa.large_string(), pa.string_view())
    ):
        return list(map(format_cell, column.to_pylist()))
    return column.cast(pa.large_string()).fill_null("").to_pylist()


def _format_float32(value: float | None) -> str:
    """Use scientific notation where digits may have been lost, so that the value is rejected as an id."""
    return f"{value:E}" if value is not None and abs(value) >= _EXACT_FLOAT32_LIMIT else format_cell(value)
