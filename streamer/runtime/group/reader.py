"""Reads the messages of one assignment from one partition of an internal topic."""

from collections.abc import Callable
from typing import Any, NamedTuple

from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.consumer.fetcher import OffsetResetStrategy
from aiokafka.errors import OffsetOutOfRangeError

from streamer.runtime.group.assignment import GroupAssignment
from streamer.runtime.group.chunks import MessageAssembler, MissingChunkError

FETCH_TIMEOUT_SECONDS = 1
CONSUMER_OPTIONS = {
    "isolation_level": "read_uncommitted",  # The internal topics have no transactions.
    "auto_offset_reset": "none",
    "fetch_max_wait_ms": 500,
    "max_partition_fetch_bytes": 4 << 20,
    "metadata_max_age_ms": 5000,  # It bounds the time to detect a deleted topic.
    "consumer_timeout_ms": 1000,  # The interval at which an idle fetcher wakes up.
}


class RecordBatch(NamedTuple):
    """Consecutive records of one partition. An empty batch only reports the consumer's position."""

    assignment_id: str
    start_offsets: dict[TopicPartition, int]
    records: list[ConsumerRecord[bytes, bytes]]


class _Subscription(NamedTuple):
    assignment_id: str
    partition: TopicPartition
    assembler: MessageAssembler


class PartitionReader:
    """Fetches batches with an aiokafka consumer, and turns those that an agent receives into messages.

    Faust drops the batches that are in flight during a rebalance. The reader detects the gap, and seeks back.
    """

    def __init__(
        self, consumer: Any, deliver_message: Callable[[str, bytes], None], report_loss: Callable[[str, str], None]
    ) -> None:
        """The callbacks get the assignment's id, and a message's payload or the reason why messages were lost."""
        self._consumer = consumer
        self._deliver_message = deliver_message
        self._report_loss = report_loss
        self._subscription: _Subscription | None = None
        self._next_offset: int | None = None

    def start_reading(self, assignment: GroupAssignment, partition: TopicPartition, start_offset: int | None) -> None:
        """Read `partition` from `start_offset`, or with None from its beginning, or continue under `assignment`."""
        if not self._subscription or self._subscription.assignment_id != assignment.id:
            assembler = MessageAssembler(assignment.id, assignment.task_index)
            self._subscription = _Subscription(assignment.id, partition, assembler)
            self._next_offset = start_offset
        self._seek_consumer()

    def stop_reading(self) -> None:
        """Fetch nothing until `start_reading` is called."""
        self._subscription = None
        self._seek_consumer()

    async def fetch_batch(self) -> RecordBatch | None:
        """Return the next batch, or None if there is none for FETCH_TIMEOUT_SECONDS."""
        try:
            fetched = await self._consumer.getmany(timeout_ms=FETCH_TIMEOUT_SECONDS * 1000)
        except OffsetOutOfRangeError as error:
            if self._subscription:
                self._report_loss(self._subscription.assignment_id, f"unread offsets are not retained: {error}")
            return None
        if not self._subscription:
            return None
        assignment_id, partition, _ = self._subscription
        if records := fetched.get(partition):
            if self._next_offset is None:
                self._next_offset = records[0].offset
            return RecordBatch(assignment_id, {partition: records[0].offset}, records)
        if self._next_offset is None:
            return None
        position = await self._consumer.position(partition)
        return None if position == self._next_offset else RecordBatch(assignment_id, {partition: position}, [])

    def process_batch(self, batch: RecordBatch) -> None:
        """Deliver the messages that `batch` completes."""
        subscription = self._subscription
        if not subscription or subscription.assignment_id != batch.assignment_id:
            return
        if self._next_offset is not None and batch.start_offsets[subscription.partition] > self._next_offset:
            self._seek_consumer()
            return
        for record in batch.records:
            self._next_offset = record.offset + 1
            try:
                payload = subscription.assembler.add_record(record.key, record.value or b"")
            except MissingChunkError as error:
                self._report_loss(subscription.assignment_id, f"on {record.topic}, {error}")
                return
            if payload is not None:
                self._deliver_message(subscription.assignment_id, payload)

    def _seek_consumer(self) -> None:
        """Seek to the next unprocessed record, and pause all other partitions."""
        consumer = self._consumer
        for partition in consumer.assignment():
            if not self._subscription or partition != self._subscription.partition:
                consumer.seek(partition, 0)  # Without a position, the consumer would look up a committed offset.
                consumer.pause(partition)
                continue
            consumer.resume(partition)
            if self._next_offset is None:
                consumer._fetcher.request_offset_reset([partition], OffsetResetStrategy.EARLIEST)
            else:
                consumer.seek(partition, self._next_offset)
