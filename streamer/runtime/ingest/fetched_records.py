"""Kafka records in columns, and the parser that reads them from a fetch response without an object for each."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, starmap
from typing import Any, NamedTuple, overload

import numpy as np
from crc32c import crc32c

from streamer.arrays import Array, Ragged, kernel, kernel_no_alloc
from streamer.columnar.event_table import RecordBatch

# The rows of the `columns` array. A start is an offset in the buffer.
_OFFSET, _TIMESTAMP, _KEY_START, _KEY_SIZE, _VALUE_START, _VALUE_SIZE = range(6)
_COLUMN_COUNT = 6
_NULL_SIZE = -1

# The offsets of the fields in the header of a record batch, in Kafka's message format 2.
_LENGTH_OFFSET = 8
_LEADER_EPOCH_OFFSET = 12
_MAGIC_OFFSET = 16
_CRC_OFFSET = 17
_ATTRIBUTES_OFFSET = 21
_LAST_DELTA_OFFSET = 23
_BASE_TIMESTAMP_OFFSET = 27
_MAX_TIMESTAMP_OFFSET = 35
_RECORD_COUNT_OFFSET = 57
_HEADER_BYTES = 61

_MAGIC = 2
_LOG_APPEND_TIME_FLAG = 0x08
_MIN_RECORD_BYTES = 7
_MAX_VARINT_BYTES = 10
_UNSUPPORTED = -1


class FetchedRecord(NamedTuple):
    """One record. `timestamp` is in milliseconds."""

    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None


class FetchedRecords(Sequence[FetchedRecord]):
    """Consecutive records of one partition. Their keys and values are in one buffer, in order."""

    def __init__(self, buffer: bytes, columns: Array) -> None:
        self._buffer = buffer
        self._columns = columns
        self.offsets = columns[_OFFSET]

    @staticmethod
    def from_records(records: Sequence[Any]) -> FetchedRecords:
        """Copy `records`, which have the attributes of `FetchedRecord`."""
        strings = [string for record in records for string in (record.key, record.value)]
        sizes = np.array([_NULL_SIZE if string is None else len(string) for string in strings], np.int64)
        starts = np.cumsum(np.maximum(sizes, 0)) - np.maximum(sizes, 0)
        columns = np.empty((_COLUMN_COUNT, len(records)), np.int64)
        columns[_OFFSET] = [record.offset for record in records]
        columns[_TIMESTAMP] = [-1 if record.timestamp is None else record.timestamp for record in records]
        columns[[_KEY_START, _VALUE_START]] = starts.reshape(-1, 2).T
        columns[[_KEY_SIZE, _VALUE_SIZE]] = sizes.reshape(-1, 2).T
        return FetchedRecords(b"".join(filter(None, strings)), columns)

    @staticmethod
    def concatenate(parts: Sequence[FetchedRecords]) -> FetchedRecords:
        """Return the records of `parts`, which are consecutive fetches of one partition."""
        if len(parts) == 1:
            return parts[0]
        buffer_starts = np.cumsum([0, *(len(part._buffer) for part in parts[:-1])])
        columns = np.hstack([part._columns for part in parts])
        columns[[_KEY_START, _VALUE_START]] += np.repeat(buffer_starts, list(map(len, parts)))
        return FetchedRecords(b"".join(part._buffer for part in parts), columns)

    def __len__(self) -> int:
        return len(self.offsets)

    @overload
    def __getitem__(self, index: int) -> FetchedRecord: ...
    @overload
    def __getitem__(self, index: slice) -> FetchedRecords: ...
    def __getitem__(self, index: int | slice) -> FetchedRecord | FetchedRecords:
        if isinstance(index, slice):
            return FetchedRecords(self._buffer, self._columns[:, index])
        return self._build_record(*self._columns[:, index].tolist())

    def __iter__(self) -> Iterator[FetchedRecord]:
        return starmap(self._build_record, self._columns.T.tolist())

    def may_contain(self, substring: bytes) -> bool:
        """Return False only if no value contains `substring`, which has at least three bytes."""
        start, end = self._get_value_range()
        return _count_trigram(np.frombuffer(self._buffer, np.uint8)[start:end], *substring[:3]) > 0

    def has_match(self, pattern: re.Pattern[bytes]) -> bool:
        """Return whether `pattern` occurs in the values, or in the keys and headers between them."""
        return pattern.search(self._buffer, *self._get_value_range()) is not None

    def list_prefixes(self, size: int, *, include_keys: bool) -> set[bytes]:
        """Return the distinct first `size` bytes of those values, and optionally keys, that have as many."""
        starts = self._columns[[_VALUE_START, _KEY_START] if include_keys else _VALUE_START]
        sizes = self._columns[[_VALUE_SIZE, _KEY_SIZE] if include_keys else _VALUE_SIZE]
        return {self._buffer[start : start + size] for start in starts[sizes >= size].tolist()}

    def get_values(self) -> RecordBatch:
        """Return a view of the values, with their timestamps."""
        start, end = self._get_value_range()
        sizes = self._columns[_VALUE_SIZE]
        data = np.frombuffer(self._buffer, np.uint8)[start:end]
        values = Ragged(self._columns[_VALUE_START] - start, np.maximum(sizes, 0), data)
        return RecordBatch(values, sizes == _NULL_SIZE, self._columns[_TIMESTAMP])

    def _get_value_range(self) -> tuple[int, int]:
        """Return the range of the buffer that holds all values."""
        if not self:
            return 0, 0
        starts = self._columns[_VALUE_START]
        return int(starts[0]), int(starts[-1] + max(self._columns[_VALUE_SIZE, -1], 0))

    def _build_record(
        self, offset: int, timestamp: int, key_start: int, key_size: int, value_start: int, value_size: int
    ) -> FetchedRecord:
        key = None if key_size == _NULL_SIZE else self._buffer[key_start : key_start + key_size]
        value = None if value_size == _NULL_SIZE else self._buffer[value_start : value_start + value_size]
        return FetchedRecord(offset, timestamp, key, value)


def parse_record_batches(buffer: bytes, min_offset: int) -> tuple[FetchedRecords, int] | None:
    """Return the records from `min_offset` of the complete batches in `buffer`, and the offset to fetch next.

    Returns None if a batch is compressed, transactional, corrupt or in an older format.
    """
    columns, batch_starts, next_offset = _parse_batches(np.frombuffer(buffer, np.uint8))
    if next_offset == _UNSUPPORTED:
        return None
    view = memoryview(buffer)
    for start, end in pairwise(batch_starts.tolist()):
        checked_start = start + _ATTRIBUTES_OFFSET
        if crc32c(view[checked_start:end]) != int.from_bytes(buffer[start + _CRC_OFFSET : checked_start]):
            return None
    first_index = columns[_OFFSET].searchsorted(min_offset)
    return FetchedRecords(buffer, columns[:, first_index:]), next_offset


@kernel_no_alloc
def _count_trigram(data: Array, first: int, second: int, third: int) -> int:
    """Count the occurrences of three bytes. The loop is vectorised, and several times as fast as `bytes.find`."""
    count = np.uint32(0)
    for offset in range(len(data) - 2):
        is_prefix = (data[offset] == np.uint8(first)) & (data[offset + 1] == np.uint8(second))
        count = np.uint32(count + (is_prefix & (data[offset + 2] == np.uint8(third))))
    return count  # type: ignore[return-value]


@kernel_no_alloc
def _read_integer(data: Array, offset: int, byte_count: int) -> int:
    """Return the signed big-endian integer at `offset`."""
    value = np.int64(np.int8(data[offset]))
    for index in range(offset + 1, offset + byte_count):
        value = value << 8 | data[index]
    return value


@kernel_no_alloc
def _read_varint(data: Array, offset: int, end: int) -> tuple[int, int]:
    """Return the zigzag-encoded integer at `offset` and the offset after it, which exceeds `end` if it is malformed."""
    bits = 0
    for index in range(offset, min(end, offset + _MAX_VARINT_BYTES)):
        bits |= (np.int64(data[index]) & 0x7F) << 7 * (index - offset)
        if data[index] < 0x80:
            return (bits >> 1 & 2**63 - 1) ^ -(bits & 1), index + 1
    return 0, end + 1


@kernel_no_alloc
def _parse_records(data: Array, start: int, end: int, columns: Array, row: int) -> int:
    """Write the records of the batch at `start` to `columns` from `row`. Returns the next row or _UNSUPPORTED."""
    base_offset = _read_integer(data, start, 8)
    is_log_append_time = _read_integer(data, start + _ATTRIBUTES_OFFSET, 2) & _LOG_APPEND_TIME_FLAG
    timestamp_offset = _MAX_TIMESTAMP_OFFSET if is_log_append_time else _BASE_TIMESTAMP_OFFSET
    base_timestamp = _read_integer(data, start + timestamp_offset, 8)
    offset = start + _HEADER_BYTES
    for _ in range(_read_integer(data, start + _RECORD_COUNT_OFFSET, 4)):
        length, offset = _read_varint(data, offset, end)
        if not 0 < length <= end - offset:
            return _UNSUPPORTED
        record_end = offset + length
        timestamp_delta, offset = _read_varint(data, offset + 1, record_end)  # It follows a byte of attributes.
        offset_delta, offset = _read_varint(data, offset, record_end)
        columns[_OFFSET, row] = base_offset + offset_delta
        columns[_TIMESTAMP, row] = base_timestamp + (0 if is_log_append_time else timestamp_delta)
        for start_column in (_KEY_START, _VALUE_START):
            size, offset = _read_varint(data, offset, record_end)
            if size < _NULL_SIZE or max(size, 0) >= record_end - offset:
                return _UNSUPPORTED
            columns[start_column, row] = offset
            columns[start_column + 1, row] = size
            offset += max(size, 0)
        offset = record_end  # The headers are not used.
        row += 1
    return row if offset == end else _UNSUPPORTED


@kernel
def _parse_batches(data: Array) -> tuple[Array, Array, int]:
    """Return the records' columns, the boundaries of the complete batches, and the next offset or _UNSUPPORTED."""
    boundaries = np.empty(len(data) // _HEADER_BYTES + 1, np.int64)
    boundaries[0] = 0
    batch_count = 0
    record_count = 0
    next_offset = _UNSUPPORTED
    while boundaries[batch_count] + _LEADER_EPOCH_OFFSET <= len(data):
        start = boundaries[batch_count]
        end = start + _LEADER_EPOCH_OFFSET + _read_integer(data, start + _LENGTH_OFFSET, 4)
        if end > len(data):
            break
        if (
            end - start < _HEADER_BYTES
            or data[start + _MAGIC_OFFSET] != _MAGIC
            or _read_integer(data, start + _ATTRIBUTES_OFFSET, 2) & ~_LOG_APPEND_TIME_FLAG
            or not 0 <= _read_integer(data, start + _RECORD_COUNT_OFFSET, 4) <= (end - start) // _MIN_RECORD_BYTES
        ):
            next_offset = _UNSUPPORTED
            batch_count = 0
            break
        record_count += _read_integer(data, start + _RECORD_COUNT_OFFSET, 4)
        next_offset = _read_integer(data, start, 8) + _read_integer(data, start + _LAST_DELTA_OFFSET, 4) + 1
        batch_count += 1
        boundaries[batch_count] = end

    columns = np.empty((_COLUMN_COUNT, record_count), np.int64)
    row = np.int64(0)  # With a literal, Numba would compile each callee twice.
    for batch in range(batch_count):
        row = _parse_records(data, boundaries[batch], boundaries[batch + 1], columns, row)
        if row == _UNSUPPORTED:
            next_offset = _UNSUPPORTED
            break
    return columns, boundaries[: batch_count + 1], next_offset
