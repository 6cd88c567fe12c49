"""Reads a table's topic as a member of a consumer group, and detects when it may have missed a tombstone."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from kafka import ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition
from kafka.errors import CommitFailedError, RebalanceInProgressError

from streamer.errors import StreamerError
from streamer.runtime.common.errors import translate_errors
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.background_join import BackgroundJoin
from streamer.runtime.kafka.clients import connect_consumer
from streamer.runtime.kafka.topic_reader import METADATA_MAX_AGE_MS, get_cluster_metadata
from streamer.settings import Settings, parse_duration

SESSION_TIMEOUT_MS = 10_000
"""The partitions of a member that was killed are reassigned after this long."""
_HEARTBEAT_INTERVAL_MS = 1000
_REQUEST_TIMEOUT_MS = 60_000
_MAX_POLL_RECORDS = 5000

_log = logging.getLogger("streamer.client")


class GroupBatch(NamedTuple):
    """The result of one poll. Each of `reset_partitions` has no records in it, and is next read from its start."""

    reset_partitions: list[int]
    records: list[Any]


@dataclass
class _Position:
    """The progress in one partition. The fields after `offset` are committed as its metadata."""

    offset: int
    topic_id: str
    complete_time: float
    """A Unix time. A tombstone that the subscriber lacks is retained for `compaction_lag` after it."""


class _RebalanceFlag(ConsumerRebalanceListener):
    """Records that the assignment has changed. Its callbacks run in the consumer's I/O thread, and must not block."""

    is_set = False

    def on_partitions_revoked(self, revoked: object) -> None:
        self.is_set = True

    def on_partitions_assigned(self, assigned: object) -> None:
        self.is_set = True


class GroupReader:
    """Reads the assigned partitions of the topic of a role, such as "matches", from the group's committed offsets."""

    def __init__(self, settings: Settings, role: str, group: str) -> None:
        self._settings = settings
        [self._topic] = topics.ensure_topics(settings, role)
        self._tombstone_retention_seconds = (parse_duration(settings.compaction_lag) or 0) / 1e6
        self._positions: dict[TopicPartition, _Position] = {}
        self._uncommitted_partitions: set[TopicPartition] = set()
        self._is_poll_incomplete = False
        self._rebalance_flag = _RebalanceFlag()
        self._consumer: Any = connect_consumer(
            settings,
            group_id=group,
            auto_offset_reset="earliest",
            max_poll_records=_MAX_POLL_RECORDS,
            fetch_max_wait_ms=100,
            metadata_max_age_ms=METADATA_MAX_AGE_MS,
            session_timeout_ms=SESSION_TIMEOUT_MS,
            heartbeat_interval_ms=_HEARTBEAT_INTERVAL_MS,
        )
        self._join = BackgroundJoin(self._consumer)
        self._consumer.subscribe([self._topic], listener=self._rebalance_flag)

    def poll_batch(self, timeout_seconds: float) -> GroupBatch:
        """Return the next batch, which may be empty after `timeout_seconds`. After an error, create a new reader."""
        if self._is_poll_incomplete:
            raise StreamerError(
                "an earlier poll failed and may have dropped records: close this subscription and rejoin"
            )
        self._is_poll_incomplete = True
        with translate_errors(self._settings):
            batch = self._fetch_batch(timeout_seconds * 1000)
        self._is_poll_incomplete = False
        return batch

    def commit_offsets(self) -> None:
        """Commit the offsets after the batches so far. If a rebalance prevents that, they are delivered again."""
        offsets = {
            partition: OffsetAndMetadata(position.offset, f"{position.topic_id} {position.complete_time}")
            for partition, position in self._positions.items()
            if partition in self._uncommitted_partitions
        }
        if offsets and not self._is_poll_incomplete and not self._join.is_pending:
            with translate_errors(self._settings), suppress(CommitFailedError, RebalanceInProgressError):
                self._consumer.commit(offsets, _REQUEST_TIMEOUT_MS)
        self._uncommitted_partitions.clear()

    def close(self) -> None:
        """Leave the group, without committing."""
        self._consumer.close(autocommit=False)

    def _fetch_batch(self, timeout_ms: float) -> GroupBatch:
        batch = GroupBatch([], [])
        records_by_partition = {}
        if self._join.is_pending:
            self._join.wait_for_completion(timeout_ms)
        else:
            records_by_partition = self._consumer.poll(timeout_ms=timeout_ms)
        if self._join.is_pending:
            return batch
        if self._rebalance_flag.is_set:
            records_by_partition = {}
            self._load_positions()
        for partition in sorted(self._consumer.assignment()):
            records = records_by_partition.get(partition, [])
            if self._needs_reset(partition, records):
                self._reset_partition(partition)
                batch.reset_partitions.append(partition.partition)
            elif records:
                self._advance_position(partition, records[-1])
                batch.records.extend(self._drop_misplaced_rows(records))
        return batch

    def _load_positions(self) -> None:
        """Seek to the committed position of each assigned partition. One that another program committed is ignored."""
        self._rebalance_flag.is_set = False
        self._positions.clear()
        self._uncommitted_partitions.clear()
        self._refresh_metadata()
        for partition in self._consumer.assignment():
            committed = self._consumer.committed(partition, metadata=True, timeout_ms=_REQUEST_TIMEOUT_MS)
            if committed:
                topic_id, _, complete_time = (committed.metadata or "").partition(" ")
                with suppress(ValueError):
                    self._positions[partition] = _Position(committed.offset, topic_id, float(complete_time))
                    self._consumer.seek(partition, committed.offset)

    def _needs_reset(self, partition: TopicPartition, records: list[Any]) -> bool:
        """Return whether the subscriber may hold a row of `partition` whose tombstone it will never read."""
        position = self._positions.get(partition)
        if not position:
            return True
        if self._get_topic_id() not in ("", position.topic_id):
            cause = "the topic was recreated"
        elif all(record.offset == offset for offset, record in enumerate(records, position.offset)):
            return False
        elif not self._get_start_offset(partition) <= position.offset <= records[0].offset:
            cause = "it was truncated"
        elif time.time() - position.complete_time > self._tombstone_retention_seconds:
            cause = "unread records were compacted, and the group is more than `compaction_lag` behind"
        else:
            return False
        _log.warning("Reading partition %d of %s from its start: %s", partition.partition, self._topic, cause)
        return True

    def _reset_partition(self, partition: TopicPartition) -> None:
        start_offset = self._get_start_offset(partition)
        self._consumer.seek(partition, start_offset)
        self._positions[partition] = _Position(start_offset, self._get_topic_id(), time.time())
        self._uncommitted_partitions.add(partition)

    def _advance_position(self, partition: TopicPartition, last_record: Any) -> None:
        position = self._positions[partition]
        position.offset = last_record.offset + 1
        position.complete_time = max(position.complete_time, last_record.timestamp / 1000)
        self._uncommitted_partitions.add(partition)

    def _drop_misplaced_rows(self, records: list[Any]) -> list[Any]:
        """Return `records` without the rows whose key has moved to another partition, where the workers repeat them.

        So only one member delivers a key's rows. The partition count is refreshed before any row is dropped.
        """
        if not any(map(self._is_misplaced_row, records)):
            return records
        self._refresh_metadata()
        return [record for record in records if not self._is_misplaced_row(record)]

    def _is_misplaced_row(self, record: Any) -> bool:
        partition_count = len(get_cluster_metadata(self._consumer).partitions_for_topic(self._topic) or ())
        return record.value is not None and record.partition != topics.compute_partition(record.key, partition_count)

    def _refresh_metadata(self) -> None:
        self._consumer.topics()

    def _get_start_offset(self, partition: TopicPartition) -> int:
        return int(self._consumer.beginning_offsets([partition], _REQUEST_TIMEOUT_MS)[partition])

    def _get_topic_id(self) -> str:
        """Return the topic's id, or "" if it does not exist or the broker has no topic ids."""
        return str(get_cluster_metadata(self._consumer).topic_id(self._topic) or "")
