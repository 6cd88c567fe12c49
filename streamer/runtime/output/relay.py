"""Relays the outbox to Kafka. Only the leader does so, so that each key's records arrive in order."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from itertools import chain, groupby
from operator import attrgetter

import redis
from kafka import KafkaAdminClient

from streamer.runtime.common import failpoints
from streamer.runtime.execution.retry import RetryHandler
from streamer.runtime.execution.rpc import RpcServer
from streamer.runtime.group.roles import SharedRoles
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.batch_producer import BatchProducer, ProducerRecord, TopicAndPartition
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.runtime.kafka.topic_configs import TopicConfigMonitor
from streamer.runtime.output import compaction
from streamer.runtime.output.metadata_fields import (
    AOF_REWRITE_FIELD,
    COMPLETED_BARRIER_FIELD,
    REQUESTED_BARRIER_FIELD,
    VERIFIED_BARRIER_FIELD,
)
from streamer.runtime.output.oversized import OversizedRecords
from streamer.runtime.output.relayed_topics import list_relayed_topics
from streamer.runtime.output.verifier import OutputVerifier
from streamer.runtime.storage import outbox
from streamer.runtime.storage.counters import LATENCY_BOUNDS, CounterIncrements
from streamer.runtime.storage.fencing import Fence
from streamer.runtime.storage.notifications import MATCH_CHANNEL, OUTBOX_CHANNEL, notify_channels
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction

MAINTENANCE_INTERVAL_SECONDS = 2
MAX_BATCHES_PER_SEND = 8
IDLE_WAIT_SECONDS = 0.5

log = logging.getLogger(__name__)


def run(store: StateStore, roles: SharedRoles) -> None:
    """Relay the outbox whenever `roles` include the leadership."""
    retry_handler = RetryHandler(store.settings, "sending")
    while True:
        with retry_handler:
            roles.wait_for_leadership()
            with (
                closing(RpcServer(store, OUTBOX_CHANNEL)) as rpc_server,
                connect_admin_client(store.settings) as admin_client,
                closing(OutboxRelay(store, admin_client)) as relay,
            ):
                while roles.is_leader:
                    has_sent = relay.run_iteration()
                    rpc_server.wait_for_notification(0 if has_sent else IDLE_WAIT_SECONDS)


class OutboxRelay:
    """Sends the outbox and keeps the output topics equal to the tables. After an error, create a new one."""

    def __init__(self, store: StateStore, admin_client: KafkaAdminClient) -> None:
        self._store = store
        self._fence = Fence(store, "outbox")
        output_topics = list_relayed_topics(store)
        self._topics_by_role = {topic.role: topic.name for topic in output_topics}
        self._verifier = OutputVerifier(store, admin_client)
        self._maintenance_time = 0.0
        self._config_monitor = TopicConfigMonitor(output_topics, admin_client)
        self._oversized_records = OversizedRecords(store)
        self._producer = BatchProducer(store.settings, self._oversized_records.replace_record)

    def run_iteration(self) -> bool:
        """Run the maintenance if it is due, and send the oldest outbox batches. Returns whether there was any."""
        store = self._store
        metadata = store.read_metadata()
        is_maintenance_due = time.monotonic() - self._maintenance_time > MAINTENANCE_INTERVAL_SECONDS
        if is_maintenance_due or _has_unverified_barrier(metadata):
            self._run_maintenance(metadata)
        encoded_batches = store.redis.lrange(store.keys.outbox, 0, MAX_BATCHES_PER_SEND - 1)
        batches = [outbox.decode_batch(encoded_batch) for encoded_batch in encoded_batches]
        if not batches:
            return False
        self._fence.check_ownership()
        transaction = Transaction()
        records = self._verifier.filter_undelivered(chain.from_iterable(batch.records for batch in batches))
        self._send_records(transaction, self._route_records(records))
        failpoints.trigger_failpoint("delivered")
        self._acknowledge_batches(transaction, batches)
        self._fence.commit(transaction)
        return True

    def close(self) -> None:
        """Close the producer."""
        self._producer.close()

    def _route_records(self, records: Iterable[outbox.OutboxRecord]) -> dict[TopicAndPartition, list[ProducerRecord]]:
        records_by_partition: defaultdict[TopicAndPartition, list[ProducerRecord]] = defaultdict(list)
        for role, role_records in groupby(records, attrgetter("role")):
            topic = self._topics_by_role[role]
            partition_count = self._verifier.partition_counts[topic]
            producer_records = map(attrgetter("key", "value", "headers"), role_records)
            if partition_count == 1:
                records_by_partition[topic, 0] += producer_records
                continue
            for record in producer_records:
                records_by_partition[topic, topics.compute_partition(record[0], partition_count)].append(record)
        return records_by_partition

    def _send_records(
        self, transaction: Transaction, records_by_partition: dict[TopicAndPartition, list[ProducerRecord]]
    ) -> None:
        acknowledged_offsets = self._producer.send_records(records_by_partition)
        self._verifier.record_deliveries(transaction, acknowledged_offsets)
        self._oversized_records.write_counts(transaction)

    def _acknowledge_batches(self, transaction: Transaction, batches: list[outbox.OutboxBatch]) -> None:
        """Record the latencies and the completed barriers of the sent `batches`, and delete them from the outbox."""
        keys = self._store.keys
        counters = CounterIncrements()
        for batch in batches:
            if batch.event_sent_time:
                counters.observe_value("latency", LATENCY_BOUNDS, max(0, time.time() - batch.event_sent_time))
            if batch.barrier_id:
                transaction.set_hash_fields(keys.metadata, [(COMPLETED_BARRIER_FIELD, batch.barrier_id)])
            if batch.is_scrubbed:
                transaction.set_hash_fields(keys.metadata, [(AOF_REWRITE_FIELD, batch.barrier_id)])
        counters.write_increments(self._store, transaction)
        transaction.add_command("LTRIM", keys.outbox, len(batches), -1)

    def _run_maintenance(self, metadata: dict[str, str]) -> None:
        """Verify the output topics, and trigger the Kafka compactions and the Redis rewrite that erasures need."""
        store = self._store
        transaction = Transaction()
        self._fence.check_ownership()
        self._verifier.refresh_topics()
        message_limits = self._config_monitor.check_topics()
        for topic, max_bytes in message_limits.items():
            self._producer.set_message_limit(topic, max_bytes)

        incomplete_topics = self._oversized_records.pop_retryable_topics(transaction, message_limits)
        tombstones = self._verifier.verify_topics(transaction, incomplete_topics)
        if tombstones:
            self._fence.check_ownership()
            self._send_records(transaction, tombstones)
            compaction.request_compaction(store, transaction)
        if _has_unverified_barrier(metadata):
            barrier_id = metadata[REQUESTED_BARRIER_FIELD]
            transaction.set_hash_fields(store.keys.metadata, [(VERIFIED_BARRIER_FIELD, barrier_id)])

        triggers = compaction.build_due_triggers(store, transaction, metadata, self._verifier.partition_counts)
        self._send_records(transaction, triggers)
        if AOF_REWRITE_FIELD in metadata and self._try_rewrite_append_only_file():
            transaction.add_command("HDEL", store.keys.metadata, AOF_REWRITE_FIELD)
        if transaction.commands:
            notify_channels(store, transaction, MATCH_CHANNEL)
            self._fence.commit(transaction)
        self._maintenance_time = time.monotonic()

    def _try_rewrite_append_only_file(self) -> bool:
        """Have Redis rewrite its append-only file, which contains erased data. Returns False to be retried later."""
        try:
            self._store.redis.bgrewriteaof()
        except redis.ResponseError as error:
            if "in progress" in str(error):
                return False
            log.warning("erased data stays in Redis's append-only file until its next rewrite: %s", error)
        return True


def _has_unverified_barrier(metadata: dict[str, str]) -> bool:
    return metadata.get(REQUESTED_BARRIER_FIELD) != metadata.get(VERIFIED_BARRIER_FIELD)
