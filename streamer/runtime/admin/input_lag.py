"""The offset ranges of the input topics, and how far the deployment lags behind them."""

from typing import NamedTuple

from kafka import KafkaAdminClient

from streamer.runtime.common.partition import Partition
from streamer.runtime.kafka import offsets, topics
from streamer.runtime.recovery.deployment_settings import get_deployment_mapped_topics
from streamer.runtime.storage.store import StateStore


class InputRanges(NamedTuple):
    """The input partitions, and their start and end offsets at one moment."""

    partitions: list[Partition]
    start_offsets: dict[Partition, int]
    end_offsets: dict[Partition, int]


def read_input_ranges(admin_client: KafkaAdminClient, store: StateStore) -> InputRanges:
    """Return the current offset ranges of all input partitions, with those that only the workers' settings map."""
    input_topics = {*topics.list_input_topics(store.settings), *get_deployment_mapped_topics(store)}
    partitions = offsets.list_partitions(admin_client, sorted(input_topics))
    start_offsets = offsets.get_start_offsets(admin_client, partitions)
    end_offsets = offsets.get_end_offsets(admin_client, partitions)
    return InputRanges(partitions, start_offsets, end_offsets)


def compute_input_lag(store: StateStore, input_ranges: InputRanges) -> int:
    """Return the number of input records between the stored offsets and the end offsets of `input_ranges`."""
    positions = dict(input_ranges.start_offsets)
    for partition, stored_offset in store.read_input_offsets().items():
        positions[partition] = stored_offset.offset
    end_offsets = input_ranges.end_offsets
    return sum(max(0, end_offset - positions.get(partition, 0)) for partition, end_offset in end_offsets.items())
