"""Verification of every record on the output topics against the tables.

An unexpected record can appear if a relay died before it deleted an outbox batch, if it was suspended and sent the
batch late, or if Redis lost the writes that produced it. So each partition's verified end offset is stored, and the
records after it are read.

A topic that was renamed, recreated, truncated or given more partitions is read from its start instead.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable
from collections.abc import Set as AbstractSet
from typing import Any

from kafka import KafkaAdminClient

from streamer.errors import StreamerError
from streamer.outputs import TABLES
from streamer.runtime.common.partition import Partition
from streamer.runtime.common.topic_roles import DEAD_LETTERS_ROLE, ERASURES_ROLE
from streamer.runtime.kafka import offsets, topics
from streamer.runtime.kafka.batch_producer import AcknowledgedOffsets, ProducerRecord, TopicAndPartition
from streamer.runtime.kafka.topic_reader import read_offset_ranges
from streamer.runtime.output.relayed_topics import list_relayed_topics
from streamer.runtime.output.table_scan import TableScan
from streamer.runtime.recovery.erasure_topic import synchronize_erasure_topic
from streamer.runtime.storage import outbox
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction

DEDUPLICATION_WINDOW_SECONDS = 300
"""For how long a record that was found on its topic is not sent again."""
_FINGERPRINT_PREFIX = "output/"
"""With a role, a field of the metadata hash: its topic's name, id and start offsets when it was last read in full."""

log = logging.getLogger(__name__)


class OutputVerifier:
    """Finds the keys whose last record on an output topic differs from their row in the table.

    `partition_counts` is by output topic, as of the last `refresh_topics`.
    """

    def __init__(self, store: StateStore, admin_client: KafkaAdminClient) -> None:
        self._store = store
        self._admin_client = admin_client
        self._roles = {topic.name: topic.role for topic in list_relayed_topics(store)}
        stored_offsets = store.redis.hgetall(store.keys.verified_offsets)
        self._verified_offsets = {Partition.from_field(field): int(offset) for field, offset in stored_offsets.items()}
        metadata = store.read_metadata()
        self._fingerprints = {topic: metadata.get(_FINGERPRINT_PREFIX + role) for topic, role in self._roles.items()}
        self._topic_ids: dict[str, str] = {}
        self._found_record_hashes: set[int] = set()
        self._last_found_time = 0.0
        self.partition_counts: dict[str, int] = {}

    def filter_undelivered(self, records: Iterable[outbox.OutboxRecord]) -> Iterable[outbox.OutboxRecord]:
        """Return `records` without those that were recently found on their topics, which sending would duplicate."""
        found_hashes = self._found_record_hashes
        if not found_hashes:
            return records
        return [record for record in records if hash((record.role, record.key, record.headers)) not in found_hashes]

    def record_deliveries(self, transaction: Transaction, acknowledged_offsets: AcknowledgedOffsets) -> None:
        """Advance the verified offsets past the records just sent, where no unverified record precedes them."""
        for topic_and_partition, offset_range in acknowledged_offsets:
            partition = Partition(*topic_and_partition)
            expected_offset = self._verified_offsets.get(partition, 0)
            if offset_range.start == expected_offset:
                self._set_verified_offset(transaction, partition, offset_range.stop)
            elif 0 <= offset_range.start < expected_offset:
                # The partition was truncated, and may grow past the verified offset again.
                self._set_fingerprint(transaction, partition.topic, "truncated")

    def refresh_topics(self) -> None:
        """Create the missing output topics, and read every one's id and partition count."""
        descriptions = topics.describe_topics(self._admin_client, [*self._roles])
        if missing_topics := self._roles.keys() - descriptions.keys():
            topics.ensure_topics(self._store.settings, *(self._roles[topic] for topic in missing_topics))
            descriptions = topics.describe_topics(self._admin_client, [*self._roles])
        if missing_topics := self._roles.keys() - descriptions.keys():
            raise StreamerError(f"Kafka at {self._store.settings.kafka} lacks {', '.join(sorted(missing_topics))}")
        self.partition_counts = {topic: len(description["partitions"]) for topic, description in descriptions.items()}
        self._topic_ids = {topic: str(description.get("topic_id")) for topic, description in descriptions.items()}

    def verify_topics(
        self, transaction: Transaction, incomplete_topics: AbstractSet[str]
    ) -> dict[TopicAndPartition, list[ProducerRecord]]:
        """Mark as divergent each key whose last record is not the table's row, for the match processor to republish.

        `incomplete_topics` are read in full. Returns the tombstones for rows in a partition that is not their key's;
        send them before committing `transaction`.
        """
        if time.monotonic() - self._last_found_time > DEDUPLICATION_WINDOW_SECONDS:
            self._found_record_hashes.clear()
        partitions = [
            Partition(topic, index) for topic, count in self.partition_counts.items() for index in range(count)
        ]
        start_offsets = offsets.get_start_offsets(self._admin_client, partitions)
        end_offsets = offsets.get_end_offsets(self._admin_client, partitions)
        rescanned_topics = self._find_changed_topics(transaction, start_offsets, end_offsets) | incomplete_topics

        read_offsets = {}
        for partition in partitions:
            role = self._roles[partition.topic]
            if role == ERASURES_ROLE:  # Its records are idempotent, so duplicates need not be found.
                read_offsets[partition] = end_offsets[partition]
            elif role in TABLES and partition.topic in rescanned_topics:
                read_offsets[partition] = start_offsets[partition]
            else:
                read_offsets[partition] = self._verified_offsets.get(partition, 0)
        scans = self._scan_records(read_offset_ranges(self._store.settings, read_offsets, end_offsets))

        tombstones: defaultdict[TopicAndPartition, list[ProducerRecord]] = defaultdict(list)
        for topic, scan in scans.items():
            keys = scan.find_divergent_keys(is_complete=topic in rescanned_topics)
            prefix = f"{self._roles[topic]}/".encode()
            transaction.add_variadic_command("SADD", self._store.keys.divergent_keys, [prefix + key for key in keys])
            for partition_index, tombstone in scan.build_tombstones():
                tombstones[topic, partition_index].append(tombstone)
        if topics.get_topic_name(self._store.settings, ERASURES_ROLE) in rescanned_topics:
            synchronize_erasure_topic(self._store)
        for partition, end_offset in end_offsets.items():
            if end_offset != self._verified_offsets.get(partition):
                self._set_verified_offset(transaction, partition, end_offset)
        return tombstones

    def _find_changed_topics(
        self, transaction: Transaction, start_offsets: dict[Partition, int], end_offsets: dict[Partition, int]
    ) -> set[str]:
        """Return the topics of tables and erasures whose contents may differ from what was verified."""
        changed_topics = {
            partition.topic
            for partition, end_offset in end_offsets.items()
            if end_offset < self._verified_offsets.get(partition, 0)
        }
        for topic, partition_count in self.partition_counts.items():
            if self._roles[topic] == DEAD_LETTERS_ROLE:
                changed_topics.discard(topic)
                continue
            topic_start_offsets = [start_offsets[Partition(topic, index)] for index in range(partition_count)]
            fingerprint = f"{topic} {self._topic_ids[topic]} {topic_start_offsets}"
            if topic not in changed_topics and fingerprint == self._fingerprints[topic]:
                continue
            if topic in changed_topics or self._fingerprints[topic]:
                log.warning("the topic %s has lost records, or was replaced or repartitioned: it is refilled", topic)
            changed_topics.add(topic)
            self._set_fingerprint(transaction, topic, fingerprint)
            self._found_record_hashes.clear()
        return changed_topics

    def _scan_records(self, records: Iterable[Any]) -> dict[str, TableScan]:
        """Return a scan of `records` for each table's topic, and remember the unverified ones to skip them."""
        scans = {
            topic: TableScan(self._store, role, self.partition_counts[topic])
            for topic, role in self._roles.items()
            if role in TABLES
        }
        for record in records:
            if record.topic in scans and record.key:
                scans[record.topic].add_record(record)
            if record.offset < self._verified_offsets.get(Partition(record.topic, record.partition), 0):
                continue
            if record.partition == topics.compute_partition(record.key, self.partition_counts[record.topic]):
                self._found_record_hashes.add(hash((self._roles[record.topic], record.key, tuple(record.headers))))
                self._last_found_time = time.monotonic()
        return scans

    def _set_fingerprint(self, transaction: Transaction, topic: str, fingerprint: str) -> None:
        self._fingerprints[topic] = fingerprint
        field = _FINGERPRINT_PREFIX + self._roles[topic]
        transaction.set_hash_fields(self._store.keys.metadata, [(field, fingerprint)])

    def _set_verified_offset(self, transaction: Transaction, partition: Partition, offset: int) -> None:
        self._verified_offsets[partition] = offset
        transaction.set_hash_fields(self._store.keys.verified_offsets, [(str(partition), offset)])
