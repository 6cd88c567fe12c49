"""Validates encoded events, and assigns each one to a partition of an input topic."""

from collections import defaultdict
from collections.abc import Sequence
from typing import get_args
from zlib import crc32

from msgspec import UNSET

from streamer.decoding import SAME_NETWORK_LABEL_ERROR, SECOND, DecodedEvents, EventDecoder, Rejection, get_current_time
from streamer.events import Entry, Event
from streamer.mappings import unmapped_records
from streamer.runtime.common.topic_roles import INPUT_ROLE
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.batch_producer import ProducerRecord, TopicAndPartition
from streamer.settings import Settings


class EventRouter:
    """Gives each valid record its topic, partition and key. The constructor creates any missing input topics."""

    def __init__(self, settings: Settings, keep_entries_undated: bool) -> None:
        """An event without a `time` gets the current time, except a post or reaction if `keep_entries_undated`."""
        self._partition_counts = topics.ensure_topics(settings, INPUT_ROLE)
        topic_by_tag = topics.get_topics_by_event_type(settings)
        self._topic_by_class = {
            event_class: topic_by_tag[event_class.__struct_config__.tag] for event_class in get_args(Event)
        }
        self._decoder = EventDecoder(settings.networks, settings.duplicates)
        self._settings = settings
        self._keep_entries_undated = keep_entries_undated
        self._last_time = 0

    def route_records(
        self, records: Sequence[bytes]
    ) -> tuple[dict[TopicAndPartition, list[ProducerRecord]], list[Rejection]]:
        """Return the valid JSON `records` by partition, keyed by account, and a rejection for each of the others."""
        decoded = self._decode_records(unmapped_records.drop_deleted_rows(records))
        rejections = [
            Rejection(index, unmapped_records.explain_rejection(records[index], reason))
            for index, reason in decoded.rejections
        ]
        rejected_indices = {index for index, _ in decoded.rejections}
        if rejected_indices:
            records = [record for index, record in enumerate(records) if index not in rejected_indices]
        records_by_partition: dict[TopicAndPartition, list[ProducerRecord]] = defaultdict(list)
        for event, record in zip(decoded.events, records, strict=True):
            if event.time is UNSET:
                record = self._add_time(event, record)
            key = f"{event.network}/{event.account}".encode()
            topic = self._topic_by_class[type(event)]
            partition_index = crc32(key) % self._partition_counts[topic]
            records_by_partition[topic, partition_index].append((key, record, []))
        return records_by_partition, rejections

    def _decode_records(self, records: Sequence[bytes | None]) -> DecodedEvents:
        """Decode `records`.

        A producer need not have the setting `duplicates`. If it has none and that topic exists, the workers validate
        the labels within one network.
        """
        self._decoder.reset_networks(())  # Only the workers know which networks the deployment has.
        decoded = self._decoder.decode(records)
        has_same_network_label = any(reason == SAME_NETWORK_LABEL_ERROR for _, reason in decoded.rejections)
        if has_same_network_label and not self._settings.duplicates and topics.has_topic(self._settings, "duplicates"):
            self._decoder.duplicate_networks = None
            return self._decoder.decode(records)
        return decoded

    def _add_time(self, event: Event, record: bytes) -> bytes:
        """Return `record` with a `time`. Times increase strictly, so that the later of two events takes precedence."""
        if isinstance(event, Entry):
            # An entry with no `time` field takes the timestamp of its Kafka record.
            return _append_time_field(record, b"null") if self._keep_entries_undated else record
        self._last_time = max(self._last_time + 1, get_current_time())
        return _append_time_field(record, b"%d.%06d" % divmod(self._last_time, SECOND))


def _append_time_field(record: bytes, encoded_time: bytes) -> bytes:
    """Insert a `time` field before the closing brace of the JSON object `record`."""
    return b'%s,"time":%s}' % (record.rstrip()[:-1], encoded_time)
