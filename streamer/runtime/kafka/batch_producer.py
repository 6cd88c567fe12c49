"""A synchronous producer for explicit partitions. It uses aiokafka's batch builder, its fastest interface."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aiokafka.errors import MessageSizeTooLargeError, RecordListTooLargeError, TopicAuthorizationFailedError
from aiokafka.producer.message_accumulator import BatchBuilder

from streamer.errors import StreamerError
from streamer.runtime.kafka.clients import start_async_producer, stop_async_producer
from streamer.settings import Settings

DELIVERY_TIMEOUT_SECONDS = 60
METADATA_TIMEOUT_SECONDS = 5
_MAX_BATCH_BYTES = 768 << 10  # Under the 1 MB that a broker accepts by default.
_DELIVERY_POLL_INTERVAL_SECONDS = 1
_METADATA_POLL_INTERVAL_SECONDS = 0.02

type ProducerRecord = tuple[bytes | None, bytes | None, Sequence[tuple[str, bytes]]]
"""A key, a value and headers."""
type TopicAndPartition = tuple[str, int]
"""A topic name and a partition index."""
type AcknowledgedOffsets = list[tuple[TopicAndPartition, range]]
"""The offsets of each acknowledged batch."""
type OversizedHandler = Callable[[str, ProducerRecord, int], ProducerRecord | None]
"""Given a topic, a record that exceeds its limit and the record's size in bytes, returns a smaller record or None."""


class RecordTooLargeError(StreamerError):
    """A single record exceeds its topic's `max.message.bytes`."""

    def __init__(self, topic: str, byte_count: int) -> None:
        super().__init__(
            f"a record of {byte_count:,} bytes exceeds `max.message.bytes` of the topic {topic}: "
            "raise that topic setting, or shorten the event"
        )


def _raise_too_large(topic: str, record: ProducerRecord, byte_count: int) -> ProducerRecord | None:
    raise RecordTooLargeError(topic, byte_count)


class BatchProducer:
    """A producer that splits any batch that the broker rejects as too large. After an error, close it."""

    def __init__(self, settings: Settings, replace_oversized: OversizedHandler = _raise_too_large) -> None:
        self._settings = settings
        self._replace_oversized = replace_oversized
        self._target_batch_bytes: dict[str, int] = {}
        self._max_message_bytes: dict[str, float] = {}
        # With a factory, the runner does not replace the thread's event loop, which the caller may be using.
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._producer = self._runner.run(start_async_producer(settings))

    def send_records(
        self, records_by_partition: Mapping[TopicAndPartition, Sequence[ProducerRecord]]
    ) -> AcknowledgedOffsets:
        """Send the records, wait for Kafka to acknowledge them all, and return the offsets of each batch."""
        try:
            return self._runner.run(self._send_all_partitions(records_by_partition))
        except TimeoutError:
            raise StreamerError(
                f"Kafka at {self._settings.kafka} has acknowledged nothing for {DELIVERY_TIMEOUT_SECONDS} s"
            ) from None

    def set_message_limit(self, topic: str, max_bytes: int | None) -> None:
        """Set the topic's `max.message.bytes`. With None, the limit is inferred from the broker's rejections."""
        self._max_message_bytes[topic] = math.inf if max_bytes is None else max_bytes
        if max_bytes is not None:
            self._target_batch_bytes[topic] = min(max_bytes, _MAX_BATCH_BYTES)

    def close(self) -> None:
        """Stop the producer, and close its event loop."""
        with self._runner:
            self._runner.run(stop_async_producer(self._producer))

    async def _send_all_partitions(
        self, records_by_partition: Mapping[TopicAndPartition, Sequence[ProducerRecord]]
    ) -> AcknowledgedOffsets:
        acknowledged_offsets: AcknowledgedOffsets = []
        queues = {destination: deque(records) for destination, records in records_by_partition.items()}
        while True:
            for topic, _ in queues:
                self._producer.client.add_topic(topic)
            sends = [
                self._send_queue(destination, queue, acknowledged_offsets) for destination, queue in queues.items()
            ]
            await asyncio.gather(*sends)
            if not any(queues.values()):
                return acknowledged_offsets
            # A rejected batch leaves a gap in the idempotent producer's sequence numbers.
            await stop_async_producer(self._producer)
            self._producer = await asyncio.wait_for(start_async_producer(self._settings), DELIVERY_TIMEOUT_SECONDS)

    async def _send_queue(
        self, destination: TopicAndPartition, queue: deque[ProducerRecord], acknowledged_offsets: AcknowledgedOffsets
    ) -> None:
        """Send one batch at a time, to keep the order, until `queue` is empty or a batch is rejected as too large."""
        topic, _ = destination
        while queue:
            batch = self._build_batch(topic, queue)
            record_count = batch.record_count()
            if batch.size() > self._max_message_bytes.get(topic, math.inf):
                # The builder exceeds its target size only with a single record.
                replacement = self._replace_oversized(topic, queue.popleft(), batch.size())
                if replacement:
                    queue.appendleft(replacement)
                continue
            try:
                offset = await asyncio.wait_for(self._send_batch(destination, batch), DELIVERY_TIMEOUT_SECONDS)
            except MessageSizeTooLargeError, RecordListTooLargeError:
                self._lower_limits(topic, batch.size())
                return
            acknowledged_offsets.append((destination, range(offset, offset + record_count)))
            for _ in range(record_count):
                queue.popleft()

    def _lower_limits(self, topic: str, rejected_bytes: int) -> None:
        self._max_message_bytes[topic] = min(self._max_message_bytes.get(topic, math.inf), rejected_bytes - 1)
        target_bytes = self._target_batch_bytes.get(topic, _MAX_BATCH_BYTES)
        self._target_batch_bytes[topic] = min(target_bytes, rejected_bytes // 2)

    def _build_batch(self, topic: str, queue: deque[ProducerRecord]) -> Any:
        """Return a batch of the first records of `queue`, at least one."""
        batch = BatchBuilder(self._target_batch_bytes.get(topic, _MAX_BATCH_BYTES), compression_type=0)
        timestamp = time.time_ns() // 1_000_000
        for key, value, headers in queue:
            if batch.append(timestamp=timestamp, key=key, value=value, headers=[*headers]) is None:
                break
        return batch

    async def _send_batch(self, destination: TopicAndPartition, batch: Any) -> int:
        """Return the offset of the batch's first record."""
        topic, partition = destination
        await self._wait_for_partition(topic, partition)
        delivery = await self._producer.send_batch(batch, topic, partition=partition)
        while not delivery.done():
            await asyncio.wait([delivery], timeout=_DELIVERY_POLL_INTERVAL_SECONDS)
            if not delivery.done():  # The producer retries indefinitely if the topic was deleted.
                await self._wait_for_partition(topic, partition)
        return int(delivery.result().offset)

    async def _wait_for_partition(self, topic: str, partition: int) -> None:
        """Refresh the producer's metadata until it lists the partition, which may have been added since."""
        client = self._producer.client
        deadline = time.monotonic() + METADATA_TIMEOUT_SECONDS
        while partition not in (client.cluster.partitions_for_topic(topic) or ()):
            if topic in client.cluster.unauthorized_topics:
                raise TopicAuthorizationFailedError(topic)
            if time.monotonic() > deadline:
                raise StreamerError(f"Kafka at {self._settings.kafka} has no partition {partition} of topic {topic}")
            await client.force_metadata_update()
            await asyncio.sleep(_METADATA_POLL_INTERVAL_SECONDS)
