"""Reads a few records of a topic, outside any consumer group."""

from operator import attrgetter
from typing import Any

from streamer.runtime.common.errors import translate_errors
from streamer.runtime.kafka import offsets
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.runtime.kafka.topic_reader import read_offset_ranges
from streamer.settings import Settings


def read_latest_records(settings: Settings, topic: str, count: int) -> list[Any] | None:
    """Return up to `count` of the latest records, by partition and offset, or None if the topic does not exist."""
    with translate_errors(settings):
        with connect_admin_client(settings) as admin_client:
            partitions = offsets.list_partitions(admin_client, [topic])
            start_offsets = offsets.get_start_offsets(admin_client, partitions)
            end_offsets = offsets.get_end_offsets(admin_client, partitions)
        if not partitions:
            return None
        # A transaction's marker takes an offset too.
        first_offsets = {
            partition: max(start_offsets[partition], end_offset - 2 * count)
            for partition, end_offset in end_offsets.items()
        }
        records = sorted(read_offset_ranges(settings, first_offsets, end_offsets), key=attrgetter("timestamp"))
    return sorted(records[-count:], key=attrgetter("partition", "offset"))
