"""Reads Parquet files."""

import os
from collections.abc import Iterator
from itertools import chain
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streamer import limits
from streamer.connectors.batches import EventBatch, InputFile
from streamer.connectors.files.streams import CHUNK_BYTES
from streamer.connectors.tabular.arrow_columns import BATCH_ROW_COUNT, flatten_column, format_column
from streamer.connectors.tabular.column_mapping import ColumnMapping
from streamer.connectors.tabular.dates import DateParser
from streamer.connectors.tabular.row_converter import RowConverter
from streamer.errors import StreamerError, UsageError

_SAMPLE_ROW_COUNT = 64
_BASE_EXPANSION_BYTES = 64 << 20
"""The size to which a file of any size may expand."""
_MIN_EVENT_BYTES = 64


def read_parquet(stream: IO[bytes], file: InputFile) -> Iterator[EventBatch]:
    """Yield the events of a Parquet file. Raises `StreamerError` if its metadata cannot be read."""
    file.position_unit = "row"
    file_size = stream.seek(0, os.SEEK_END)
    try:
        metadata = pq.read_metadata(stream)
        # Strings stay dictionary-encoded, so that their decoded size can be checked before they are decoded.
        column_paths = [metadata.schema.column(index).path for index in range(metadata.num_columns)]
        parquet_file = pq.ParquetFile(
            stream, metadata=metadata, read_dictionary=column_paths, buffer_size=CHUNK_BYTES, pre_buffer=False
        )
    except (pa.ArrowException, OSError) as error:
        raise StreamerError(f"{file.name} is not a whole Parquet file ({error})") from None
    if len(set(parquet_file.schema_arrow.names)) < len(parquet_file.schema_arrow):
        raise UsageError(f"{file.name}: two columns have the same name: rename one")
    try:
        yield from _convert_rows(parquet_file, file_size, file)
    except OverflowError:
        file.abort_reading(limits.format_limit_error("MAX_EXPANSION", "the Parquet file's expansion"))
    except (pa.ArrowException, OSError, UnicodeError) as error:
        file.abort_reading(f"the Parquet file is damaged ({error})")


def _convert_rows(parquet_file: pq.ParquetFile, file_size: int, file: InputFile) -> Iterator[EventBatch]:
    """Raises `OverflowError` if the file expands by more than MAX_EXPANSION."""
    metadata = parquet_file.metadata
    remaining_bytes = _BASE_EXPANSION_BYTES + limits.MAX_EXPANSION * file_size
    uncompressed_bytes = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
    _check_size(max(uncompressed_bytes, metadata.num_rows * _MIN_EVENT_BYTES), remaining_bytes)

    empty_batch = pa.RecordBatch.from_pylist([], parquet_file.schema_arrow)
    sample = next(parquet_file.iter_batches(_SAMPLE_ROW_COUNT, use_threads=False), empty_batch)
    _check_size(sum(map(_compute_text_bytes, sample.columns)), remaining_bytes)
    sample_columns = _flatten_columns(sample)
    column_names = list(sample_columns)
    sample_rows = list(zip(*map(format_column, sample_columns.values()), strict=True))
    mapping = ColumnMapping(column_names, sample_rows, file)
    converter = RowConverter(mapping, file, DateParser(file.source.dates))

    used_names = [column_names[index] for index in mapping.used_indices]
    initial_bytes_read = file.statistics.bytes_read
    row_count = 0
    for record_batch in parquet_file.iter_batches(BATCH_ROW_COUNT, columns=used_names, use_threads=False):
        text_bytes = sum(map(_compute_text_bytes, record_batch.columns))
        _check_size(text_bytes, remaining_bytes)
        remaining_bytes -= text_bytes
        arrays = _flatten_columns(record_batch)
        columns = {index: format_column(arrays[column_names[index]]) for index in mapping.used_indices}
        row_numbers = range(row_count + 1, row_count + record_batch.num_rows + 1)
        row_count += record_batch.num_rows
        file.statistics.bytes_read = initial_bytes_read + file_size * row_count // metadata.num_rows
        yield converter.convert_batch(columns, row_numbers)


def _flatten_columns(record_batch: pa.RecordBatch) -> dict[str, pa.Array]:
    return dict(chain.from_iterable(map(flatten_column, record_batch.column_names, record_batch.columns, strict=True)))


def _check_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise OverflowError(f"{byte_count} bytes exceed the limit of {max_bytes}")


def _compute_text_bytes(column: pa.Array) -> int:
    """Return the size of the column's strings after dictionary decoding."""
    if pa.types.is_dictionary(column.type):
        return pc.sum(pc.binary_length(column.dictionary).take(column.indices), min_count=0).as_py()
    if pa.types.is_struct(column.type):
        return sum(map(_compute_text_bytes, column.flatten()))
    if pa.types.is_nested(column.type):
        return _compute_text_bytes(column.values)
    return 0
