"""Reads whole topics, or ranges of their offsets, outside any consumer group."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaTimeoutError

from streamer.runtime.common.errors import translate_errors
from streamer.runtime.common.partition import Partition
from streamer.runtime.kafka import offsets, topics
from streamer.runtime.kafka.clients import connect_admin_client, connect_consumer
from streamer.settings import Settings

READ_TIMEOUT_SECONDS = 30
"""`read_topic` and `read_offset_ranges` fail after this long without a record."""
BACKLOG_TIMEOUT_SECONDS = 60
"""The same limit for `TopicReader`, which also applies it to its queries for end offsets."""
METADATA_MAX_AGE_MS = 2000
"""The maximum delay until `TopicReader` detects an added partition or a recreated topic."""


def read_topic(settings: Settings, topic: str, start_offsets: Mapping[Partition, int] | None = None) -> Iterator[Any]:
    """Yield the retained records of `topic`, from `start_offsets` where those are given. A missing topic has none."""
    with connect_admin_client(settings) as admin_client:
        partitions = offsets.list_partitions(admin_client, [topic])
        first_offsets = offsets.get_start_offsets(admin_client, partitions)
        end_offsets = offsets.get_end_offsets(admin_client, partitions)
    for partition, offset in (start_offsets or {}).items():
        if partition in first_offsets:
            first_offsets[partition] = max(first_offsets[partition], offset)
    yield from read_offset_ranges(settings, first_offsets, end_offsets)


def read_offset_ranges(
    settings: Settings, start_offsets: dict[Partition, int], end_offsets: dict[Partition, int]
) -> Iterator[Any]:
    """Yield each partition's retained records from its start offset up to, but not including, its end offset."""
    nonempty_range_ends = {
        TopicPartition(*partition): end_offsets[partition]
        for partition, start_offset in start_offsets.items()
        if start_offset < end_offsets[partition]
    }
    if not nonempty_range_ends:
        return
    consumer = connect_consumer(settings, auto_offset_reset="earliest", max_poll_records=10_000, fetch_max_wait_ms=50)

    def poll_records_in_range() -> list[Any]:
        return [
            record
            for partition, records in consumer.poll(timeout_ms=200).items()
            for record in records
            if record.offset < end_offsets[partition]
        ]

    with consumer:
        consumer.assign(list(nonempty_range_ends))
        for partition in nonempty_range_ends:
            consumer.seek(partition, start_offsets[partition])
        yield from _poll_to_offsets(consumer, nonempty_range_ends, poll_records_in_range, READ_TIMEOUT_SECONDS)


class TopicReader:
    """Reads the topic of a role, such as "matches", from its beginning, and then follows new records."""

    def __init__(self, settings: Settings, role: str) -> None:
        self._settings = settings
        [(self._topic, partition_count)] = topics.ensure_topics(settings, role).items()
        self._open_consumer(partition_count)

    def poll_records(self, timeout_seconds: float) -> list[Any]:
        """Return the next records as soon as there are any, or an empty list after `timeout_seconds`."""
        with translate_errors(self._settings):
            records_by_partition = self._consumer.poll(timeout_ms=timeout_seconds * 1000)
        for partition, records in records_by_partition.items():
            self._detect_offset_gap(partition, records)
        return [record for records in records_by_partition.values() for record in records]

    def read_backlog(self) -> Iterator[Any]:
        """Yield the records up to the topic's current end offsets, and possibly some later ones."""
        with translate_errors(self._settings):
            end_offsets = self._consumer.end_offsets(list(self._initial_end_offsets), BACKLOG_TIMEOUT_SECONDS * 1000)
            yield from _poll_to_offsets(
                self._consumer, end_offsets, lambda: self.poll_records(timeout_seconds=0.1), BACKLOG_TIMEOUT_SECONDS
            )

    def has_missed_records(self) -> bool:
        """Return whether unread records were removed, or the topic was recreated or got more partitions."""
        partition_count = self._get_partition_count()
        if not partition_count:  # The topic is deleted, so there is nothing to read yet.
            return False
        return self._has_offset_gap or partition_count > len(self._initial_end_offsets) or self.is_topic_recreated()

    def is_topic_recreated(self) -> bool:
        """Return whether the topic's id has changed since the reader was opened or rewound."""
        return get_cluster_metadata(self._consumer).topic_id(self._topic) not in (None, self._topic_id)

    def rewind_topic(self) -> None:
        """Continue from the beginning of all of the topic's current partitions."""
        previous_consumer = self._consumer
        self._open_consumer(self._get_partition_count() or len(self._initial_end_offsets))
        previous_consumer.close()

    def close(self) -> None:
        """Close the consumer."""
        self._consumer.close()

    def _open_consumer(self, partition_count: int) -> None:
        partitions = [TopicPartition(self._topic, index) for index in range(partition_count)]
        consumer = connect_consumer(
            self._settings,
            auto_offset_reset="earliest",
            max_poll_records=20_000,
            fetch_max_wait_ms=100,
            metadata_max_age_ms=METADATA_MAX_AGE_MS,
        )
        try:
            with translate_errors(self._settings):
                consumer.assign(partitions)
                end_offsets = consumer.end_offsets(partitions, BACKLOG_TIMEOUT_SECONDS * 1000)
        except BaseException:
            consumer.close()
            raise
        self._consumer: Any = consumer
        self._topic_id = get_cluster_metadata(consumer).topic_id(self._topic)
        self._initial_end_offsets: dict[TopicPartition, int] = end_offsets
        self._next_offsets = dict.fromkeys(partitions, 0)
        self._has_offset_gap = False

    def _get_partition_count(self) -> int:
        return len(get_cluster_metadata(self._consumer).partitions_for_topic(self._topic) or ())

    def _detect_offset_gap(self, partition: TopicPartition, records: list[Any]) -> None:
        """Flag a gap past the initial end offset, which means that Kafka compacted, deleted or truncated records."""
        next_offset = self._next_offsets[partition]
        initial_end_offset = self._initial_end_offsets[partition]
        for record in records:
            if not next_offset <= record.offset <= max(next_offset, initial_end_offset):
                self._has_offset_gap = True
            next_offset = record.offset + 1
        self._next_offsets[partition] = next_offset


def _poll_to_offsets(
    consumer: KafkaConsumer,
    end_offsets: Mapping[TopicPartition, int],
    poll_records: Callable[[], list[Any]],
    timeout_seconds: float,
) -> Iterator[Any]:
    """Yield the results of `poll_records` until `consumer` has reached all of `end_offsets`.

    Raises KafkaTimeoutError after `timeout_seconds` without a record, as when the topic was deleted or truncated.
    """
    pending_partitions = list(end_offsets)
    deadline = time.monotonic() + timeout_seconds
    while True:
        pending_partitions = [
            partition for partition in pending_partitions if _get_position(consumer, partition) < end_offsets[partition]
        ]
        if not pending_partitions:
            return
        records = poll_records()
        if records:
            yield from records
            deadline = time.monotonic() + timeout_seconds
        elif time.monotonic() > deadline:
            raise KafkaTimeoutError(f"no records from {min(pending_partitions).topic} for {timeout_seconds} s")


def _get_position(consumer: KafkaConsumer, partition: TopicPartition) -> int:
    """Return the offset of the next record that `consumer` will fetch, or 0 while it is unknown."""
    return consumer.position(partition, timeout_ms=1000) or 0


def get_cluster_metadata(consumer: Any) -> Any:
    """Return the consumer's cached cluster metadata. Its public methods block, and return no topic ids."""
    return consumer._cluster
