"""Queries for the partitions of topics, and for their offsets on the broker."""

from collections.abc import Iterable

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import OffsetSpec

from streamer.runtime.common.partition import Partition
from streamer.runtime.kafka.topics import get_partition_counts


def list_partitions(client: KafkaAdminClient, topics: list[str]) -> list[Partition]:
    """Return the partitions of those `topics` that exist."""
    partition_counts = get_partition_counts(client, topics)
    return [Partition(topic, index) for topic, count in partition_counts.items() for index in range(count)]


def get_start_offsets(client: KafkaAdminClient, partitions: Iterable[Partition]) -> dict[Partition, int]:
    """Return the earliest retained offset of each partition."""
    return _list_offsets(client, partitions, OffsetSpec.EARLIEST)


def get_end_offsets(client: KafkaAdminClient, partitions: Iterable[Partition]) -> dict[Partition, int]:
    """Return the last stable offset of each partition: its end, or the start of its earliest open transaction."""
    return _list_offsets(client, partitions, OffsetSpec.LATEST)


def get_offsets_at_time(
    client: KafkaAdminClient, partitions: Iterable[Partition], timestamp_milliseconds: int
) -> dict[Partition, int]:
    """Return each partition's first offset at or after the timestamp. Partitions that have none are omitted."""
    offsets = _list_offsets(client, partitions, max(0, timestamp_milliseconds))
    return {partition: offset for partition, offset in offsets.items() if offset >= 0}


def _list_offsets(client: KafkaAdminClient, partitions: Iterable[Partition], offset_spec: int) -> dict[Partition, int]:
    """Return the offsets at `offset_spec`, which is an OffsetSpec or a timestamp in milliseconds."""
    request = {TopicPartition(*partition): offset_spec for partition in partitions}
    if not request:
        return {}
    results = client.list_partition_offsets(request, isolation_level="read_committed")
    return {Partition(*partition): result.offset for partition, result in results.items()}
