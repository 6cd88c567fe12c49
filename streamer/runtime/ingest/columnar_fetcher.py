"""Overrides of aiokafka's private fetcher classes, which make a consumer return `FetchedRecords` in place of lists."""

from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.record.memory_records import MemoryRecords

from streamer.runtime.ingest.fetched_records import FetchedRecords, parse_record_batches


class _BufferedRecords:
    """aiokafka's reader of record batches, which does not expose its buffer, together with that buffer."""

    def __init__(self, buffer: bytes) -> None:
        self.buffer = buffer
        reader = MemoryRecords(buffer)
        self.has_next = reader.has_next
        self.next_batch = reader.next_batch
        self.size_in_bytes = reader.size_in_bytes


class _RawPartitionRecords(fetcher.PartitionRecords):
    """Yields raw records. Building a ConsumerRecord costs more than decoding an event."""

    def __iter__(self) -> Any:
        return self._records_iterator

    def _consumer_record(self, tp: Any, record: Any) -> Any:
        return record


class _ColumnarFetchResult(fetcher.FetchResult):
    """One partition's part of a fetch response. aiokafka reads it only if `parse_record_batches` cannot."""

    _partition_records: Any

    def __init__(self, tp: Any, *, partition_records: Any, **options: Any) -> None:
        super().__init__(tp, partition_records=partition_records, **options)
        self._unread = parse_record_batches(partition_records._records.buffer, partition_records.next_fetch_offset)
        if self._unread is not None:
            partition_records._records_iterator = None  # This reference cycle would keep the buffer in memory.

    def getall(self, max_records: int | None = None) -> Any:
        """Return up to `max_records` unread records, and advance the consumer's position past them."""
        if self._unread is None:
            return FetchedRecords.from_records(super().getall(max_records))
        if not self.check_assignment(self._topic_partition) or not self.has_more():
            return []
        unread_records, end_offset = self._unread
        records = unread_records[:max_records]
        is_exhausted = len(records) == len(unread_records)
        self._unread = (unread_records[len(records) :], end_offset)
        self._partition_records.next_fetch_offset = end_offset if is_exhausted else records[-1].offset + 1
        self._update_position()
        if is_exhausted:
            self._partition_records = None
        return records


def install_columnar_fetcher() -> None:
    """Apply the overrides to every aiokafka consumer of this process."""
    parse_record_batches(b"", 0)  # Compiling the kernel on the consumer's thread would delay its heartbeats.
    module: Any = fetcher
    module.MemoryRecords = _BufferedRecords
    module.PartitionRecords = _RawPartitionRecords
    module.FetchResult = _ColumnarFetchResult
