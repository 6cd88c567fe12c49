"""Initializes the stored input offsets, validates them against Kafka, and resets those that have become invalid."""

import logging
from typing import NamedTuple

from kafka import KafkaAdminClient

from streamer.runtime.common.errors import FatalError
from streamer.runtime.common.partition import Partition
from streamer.runtime.kafka import offsets, topics
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.runtime.storage.keys import StoredOffset
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction

_TOPIC_ID_PREFIX = "topic/"
"""Followed by an input topic's name, a field of the metadata hash: the id of the topic that was read."""

log = logging.getLogger(__name__)


class OffsetReset(NamedTuple):
    """A partition whose stored offset is invalid, the offset that would replace it, and a description of the cause."""

    partition: Partition
    new_offset: StoredOffset
    cause: str


def resolve_start_offsets(store: StateStore, partitions: list[Partition]) -> dict[Partition, int]:
    """Return the offsets from which to read `partitions`. Raises FatalError if any input partition has a gap."""
    with connect_admin_client(store.settings) as admin_client:
        _register_new_partitions(store, admin_client)
        resets = _find_offset_resets(store, admin_client)
    if resets:
        raise FatalError(
            f"{resets[0].cause}. Run `streamer recover` to accept the loss, then resend the missing events"
        )
    stored_offsets = store.read_input_offsets()
    return {partition: stored_offsets[partition].offset for partition in partitions}


def reset_invalid_offsets(store: StateStore) -> list[OffsetReset]:
    """Move each invalid stored offset to its partition's start, and store the current topic ids. Returns the resets."""
    with connect_admin_client(store.settings) as admin_client:
        resets = _find_offset_resets(store, admin_client)
        topic_id_fields = _get_topic_id_fields(store, admin_client)
    transaction = Transaction()
    for reset in resets:
        transaction.set_hash_fields(store.keys.input_offsets, [(str(reset.partition), str(reset.new_offset))])
    transaction.set_hash_fields(store.keys.metadata, topic_id_fields.items())
    store.commit(transaction)
    return resets


def _register_new_partitions(store: StateStore, admin_client: KafkaAdminClient) -> None:
    """Store an initial offset for each input partition that has none, and the id of each new topic."""
    stored_offsets = store.read_input_offsets()
    input_partitions = offsets.list_partitions(admin_client, topics.list_input_topics(store.settings))
    new_partitions = [partition for partition in input_partitions if partition not in stored_offsets]
    if not new_partitions:
        return
    known_topics = {partition.topic for partition in stored_offsets}
    restore_count = store.redis.llen(store.keys.restores)
    transaction = Transaction()
    for partition, start_offset in offsets.get_start_offsets(admin_client, new_partitions).items():
        if partition.topic in known_topics:
            log.info("input %s was added, and is read from its start: no action is required", partition)
            start_offset = 0  # Records that retention has already deleted are then reported as a gap.
        initial_offset = StoredOffset(start_offset, start_offset, restore_count)
        transaction.add_command("HSETNX", store.keys.input_offsets, str(partition), str(initial_offset))
    for field, topic_id in _get_topic_id_fields(store, admin_client).items():
        transaction.add_command("HSETNX", store.keys.metadata, field, topic_id)
    store.commit(transaction)


def _find_offset_resets(store: StateStore, admin_client: KafkaAdminClient) -> list[OffsetReset]:
    """Return a reset for each partition that was recreated or whose stored offset is out of range, in sorted order."""
    input_partitions = offsets.list_partitions(admin_client, topics.list_input_topics(store.settings))
    metadata = store.read_metadata()
    topic_id_fields = _get_topic_id_fields(store, admin_client)
    # All three only increase, so reading them in this order keeps a valid stored offset between the other two.
    start_offsets = offsets.get_start_offsets(admin_client, input_partitions)
    stored_offsets = store.read_input_offsets()
    end_offsets = offsets.get_end_offsets(admin_client, input_partitions)

    resets = []
    for partition in sorted(stored_offsets.keys() & input_partitions):
        offset, _, restore_count = stored_offsets[partition]
        start_offset = start_offsets[partition]
        field = _TOPIC_ID_PREFIX + partition.topic
        topic_id = topic_id_fields.get(field)
        is_recreated = metadata.get(field, topic_id) != topic_id
        if is_recreated or offset > end_offsets[partition]:
            cause = f"Input {partition} was deleted or truncated after it had been read to offset {offset:,}"
        elif offset < start_offset:
            deleted_range = f"{offset:,} to {start_offset - 1:,}"
            cause = f"Kafka's retention deleted offsets {deleted_range} of {partition} before they were read"
        else:
            continue
        resets.append(OffsetReset(partition, StoredOffset(start_offset, start_offset, restore_count), cause))
    return resets


def _get_topic_id_fields(store: StateStore, admin_client: KafkaAdminClient) -> dict[str, str]:
    """Return the current id of each input topic that exists, by its field in the metadata hash."""
    descriptions = topics.describe_topics(admin_client, topics.list_input_topics(store.settings))
    return {_TOPIC_ID_PREFIX + name: str(description.get("topic_id")) for name, description in descriptions.items()}
