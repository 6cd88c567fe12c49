"""The decoded records of one fetch: their events, their dead letters and their counter increments."""

import time
from bisect import bisect_left
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from streamer.arrays.types import Mask
from streamer.columnar.event_scanner import EVENT_TYPES, NO_EVENT
from streamer.columnar.event_table import EventTable, RecordBatch
from streamer.decoding import EventDecoder, Rejection
from streamer.events import Restore
from streamer.mappings import unmapped_records
from streamer.mappings.batches import MappedBatch
from streamer.runtime.common.partition import Partition
from streamer.runtime.common.topic_roles import DEAD_LETTERS_ROLE
from streamer.runtime.ingest import rejection_log
from streamer.runtime.ingest.fetched_records import FetchedRecord, FetchedRecords
from streamer.runtime.ingest.mapped_inputs import MappedInputs
from streamer.runtime.storage import outbox
from streamer.runtime.storage.counters import CounterIncrements
from streamer.runtime.storage.keys import StoredOffset
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction


class _PartitionBatch(NamedTuple):
    """Consecutive records of one partition."""

    partition: Partition
    records: FetchedRecords
    is_first_delivery: bool
    """False if the records are replayed after a restore."""
    rows: range
    """The rows of the records' events in `DecodedBatch.table`."""
    mapped: MappedBatch | None
    """What was decoded in place of the records, if their topic is mapped."""

    def get_source_record(self, row: int) -> FetchedRecord:
        """Return the record of the event in one of `rows`."""
        index = row - self.rows.start
        return self.records[self.mapped.positions[index] if self.mapped else index]

    def list_rejections(self, table: EventTable) -> list[Rejection]:
        """Return the index in `records` and the reason of each rejected record."""
        start = bisect_left(table.rejections, self.rows.start, key=attrgetter("position"))
        end = bisect_left(table.rejections, self.rows.stop, key=attrgetter("position"))
        rejections = [Rejection(row - self.rows.start, reason) for row, reason in table.rejections[start:end]]
        if self.mapped:
            return self.mapped.list_rejections(rejections)
        return [
            Rejection(index, unmapped_records.explain_rejection(self.records[index].value, reason))
            for index, reason in rejections
        ]


class _RejectedRecord(NamedTuple):
    partition: Partition
    record: FetchedRecord
    reason: str


class DecodedBatch:
    """The result of decoding a fetch. Replayed records yield events, but are not counted or dead-lettered again."""

    def __init__(
        self,
        decoder: EventDecoder,
        records_by_partition: dict[Partition, FetchedRecords],
        stored_offsets: dict[Partition, StoredOffset],
        mapped_inputs: MappedInputs,
    ) -> None:
        self._partition_batches: list[_PartitionBatch] = []
        value_batches = []
        row_count = 0
        for partition, records, is_first_delivery in _split_replays(records_by_partition, stored_offsets):
            mapped = mapped_inputs.map_records(partition, records)
            values = _get_json_values(records, mapped)
            rows = range(row_count, row_count + len(values.timestamps))
            self._partition_batches.append(_PartitionBatch(partition, records, is_first_delivery, rows, mapped))
            value_batches.append(values)
            row_count = rows.stop
        self.table = EventTable(decoder, RecordBatch.concatenate(value_batches))
        """The events of all partitions."""

        self._first_deliveries = [batch for batch in self._partition_batches if batch.is_first_delivery]
        first_timestamps = [batch.records[0].timestamp for batch in self._first_deliveries]
        self.sent_milliseconds = max(0, min(first_timestamps, default=0))
        """The timestamp of the earliest record that is not a replay, or 0."""

    def get_first_restore_time(self) -> int:
        """Return the earliest record timestamp of a restore event, in milliseconds. There must be one."""
        rows = np.flatnonzero(self.table.type_indices == EVENT_TYPES.index(Restore)).tolist()
        return min(
            batch.get_source_record(row).timestamp
            for batch in self._partition_batches
            for row in rows
            if row in batch.rows
        )

    def write_outcomes(self, store: StateStore, transaction: Transaction, is_ignored: Mask) -> None:
        """Count the records as accepted, ignored or rejected, and dead-letter the rejected ones.

        `is_ignored` selects the rows of `table` whose event precedes its account's erasure cutoff.
        """
        increments = CounterIncrements()
        rejected_records = []
        is_counted = np.zeros(len(is_ignored), bool)
        for batch in self._first_deliveries:
            is_counted[batch.rows.start : batch.rows.stop] = True
            if batch.mapped:
                increments.increment_counter("events", "unknown/skipped", len(batch.mapped.skip_reasons))
            for index, reason in batch.list_rejections(self.table):
                rejected_records.append(_RejectedRecord(batch.partition, batch.records[index], reason))
        is_counted &= self.table.type_indices != NO_EVENT
        for outcome, has_outcome in (("accepted", ~is_ignored), ("ignored", is_ignored)):
            counts = np.bincount(self.table.type_indices[is_counted & has_outcome], minlength=len(EVENT_TYPES))
            for event_type, count in zip(EVENT_TYPES, counts.tolist(), strict=True):
                increments.increment_counter("events", f"{event_type.__name__.lower()}/{outcome}", count)
        increments.increment_counter("events", "unknown/rejected", len(rejected_records))
        increments.write_increments(store, transaction)
        if rejected_records:
            _write_rejections(store, transaction, rejected_records)


def _get_json_values(records: FetchedRecords, mapped: MappedBatch | None) -> RecordBatch:
    """Return the values to decode for `records`."""
    if mapped:
        return RecordBatch.from_values(mapped.values, mapped.timestamps)
    if not records.may_contain(unmapped_records.MARKER_PREFIX):
        return records.get_values()
    values = unmapped_records.drop_deleted_rows([record.value for record in records])
    return RecordBatch.from_values(values, [record.timestamp for record in records])


def _split_replays(
    records_by_partition: dict[Partition, FetchedRecords], stored_offsets: dict[Partition, StoredOffset]
) -> Iterator[tuple[Partition, FetchedRecords, bool]]:
    """Yield each partition's replayed records and its other ones, if any, with whether they are first deliveries."""
    for partition, records in records_by_partition.items():
        replayed_count = int(records.offsets.searchsorted(stored_offsets[partition].counted_offset))
        if replayed_count:
            yield partition, records[:replayed_count], False
        if replayed_count < len(records):
            yield partition, records[replayed_count:], True


def _write_rejections(store: StateStore, transaction: Transaction, rejected_records: list[_RejectedRecord]) -> None:
    """Add the dead letters to the outbox, and update the rejection log."""
    dead_letters = [_build_dead_letter(rejected_record) for rejected_record in rejected_records]
    outbox.enqueue_batch(store, transaction, outbox.OutboxBatch(dead_letters))
    rejection_time = time.time()
    rejections = [
        rejection_log.Rejection(rejection_time, partition.topic, partition.partition, record.offset, reason)
        for partition, record, reason in rejected_records
    ]
    rejection_log.write_rejections(store, transaction, rejections)


def _build_dead_letter(rejected_record: _RejectedRecord) -> outbox.OutboxRecord:
    partition, record, reason = rejected_record
    header_values = {
        "reason": reason,
        "topic": partition.topic,
        "partition": partition.partition,
        "offset": record.offset,
        "timestamp": record.timestamp,
    }
    headers = tuple((name, str(value).encode(errors="replace")) for name, value in header_values.items())
    return outbox.OutboxRecord(DEAD_LETTERS_ROLE, record.key, record.value, headers)
