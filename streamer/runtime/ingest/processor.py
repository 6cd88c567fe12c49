"""The ingest processor, which commits each input record to its shard's changelog exactly once."""

import time
from functools import cached_property

import numpy as np

from streamer.mappings.topic_mappers import create_topic_mappers
from streamer.runtime.common import failpoints
from streamer.runtime.common.errors import OffsetMovedError
from streamer.runtime.common.partition import Partition
from streamer.runtime.execution.retry import RetryHandler
from streamer.runtime.ingest.batch_consumer import FetchedBatch
from streamer.runtime.ingest.decoded_batch import DecodedBatch
from streamer.runtime.ingest.mapped_inputs import MappedInputs
from streamer.runtime.kafka import offsets
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.runtime.recovery import bootstrap
from streamer.runtime.recovery.erasure_topic import MAX_CLOCK_SKEW_MILLISECONDS
from streamer.runtime.recovery.offset_recovery import resolve_start_offsets
from streamer.runtime.storage import changelog, network_registry
from streamer.runtime.storage.erasure_log import ErasureLog, enqueue_erasures
from streamer.runtime.storage.keys import StoredOffset
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.state.event_encoder import EventEncoder
from streamer.state.network_counts import count_accounts_by_network
from streamer.state.update_batch import UpdateBatch

MIN_BACKLOG_RECORDS = 15_000
"""The lag from which a processor sets the backlog flag, `RedisKeys.backlog`."""
BACKLOG_TTL_SECONDS = 0.5
"""The flag expires after this time, plus the duration of BACKLOG_TTL_BATCHES batches, unless it is set again."""
BACKLOG_TTL_BATCHES = 4
MAX_RECORDS_PER_SECOND = 100_000
"""The expiry is extended by the time to read the lag at this rate, so that the flag outlasts a shorter pause."""
MAX_PAUSE_SECONDS = 10
"""The limit on that extension. A rebalance is one such pause."""

type StoredOffsets = dict[Partition, StoredOffset]


class IngestProcessor:
    """Commits fetched batches to Redis.

    It has no durable state of its own: each commit is conditional on the stored offsets and on the erasure log.
    """

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._retry_handler = RetryHandler(store.settings, "reading")
        self._erasure_log = ErasureLog(store)
        self._mappers = create_topic_mappers(store.settings)

    @cached_property
    def _encoder(self) -> EventEncoder:
        """The event encoder. It reads the secret from Redis, so it is created lazily, where errors are retried."""
        settings = self._store.settings
        return EventEncoder(
            bootstrap.get_hash_secret(self._store), settings.networks, settings.duplicates, settings.attributes
        )

    def get_start_offsets(self, partitions: list[Partition]) -> dict[Partition, int] | None:
        """Return the offsets from which to read `partitions`, or None after a retryable failure."""
        with self._retry_handler:
            self._erasure_log = ErasureLog(self._store)  # A failed commit may have left the copy ahead of Redis.
            return resolve_start_offsets(self._store, partitions)
        return None

    def process_batch(self, batch: FetchedBatch) -> bool:
        """Commit `batch`, and return whether the next batch may follow it. If not, seek to `get_start_offsets`.

        The numbered steps are those of docs/operations.md.
        """
        with self._retry_handler:
            # 1. Check that the batch begins at the stored offsets.
            stored_offsets = self._store.read_input_offsets()
            for partition, start_offset in batch.start_offsets.items():
                if partition not in stored_offsets or stored_offsets[partition].offset != start_offset:
                    return False
            if batch.end_offsets != batch.start_offsets:
                self._commit_records(batch, stored_offsets)

            # 5. After a restore, rewind to the events that were sent since. This waits until any backlog is read.
            if batch.lag >= MIN_BACKLOG_RECORDS:
                return True
            assigned_offsets = {partition: stored_offsets[partition] for partition in batch.start_offsets}
            has_rewound = self._rewind_for_restores(assigned_offsets)
            return not has_rewound
        return False

    def _commit_records(self, batch: FetchedBatch, stored_offsets: StoredOffsets) -> None:
        """Commit the records of `batch`, and update `stored_offsets` to its end."""
        start_time = time.monotonic()
        transaction = Transaction()
        failpoints.trigger_failpoint("fetched")

        # 2. Decode and tokenize the records, and drop the events by or about an erased account.
        registered_networks = network_registry.get_networks(self._store)
        self._encoder.decoder.reset_networks(registered_networks)
        mapped_inputs = MappedInputs(self._store, self._mappers, self._erasure_log, transaction)
        decoded_batch = DecodedBatch(self._encoder.decoder, batch.records, stored_offsets, mapped_inputs)
        updates = self._encoder.encode_events(decoded_batch.table)
        self._record_erasures(transaction, updates, decoded_batch)
        is_ignored = self._encoder.find_erased_events(decoded_batch.table, self._erasure_log.erasures)
        updates = updates.drop_erased(self._erasure_log.erasures)

        # 3. Prepare the changelog entries, the dead letters, the counters and the new offsets.
        changelog.append_updates(self._store, transaction, updates, decoded_batch.sent_milliseconds / 1000)
        networks = count_accounts_by_network(updates.names)
        network_registry.register_networks(self._store, transaction, networks, registered_networks)
        decoded_batch.write_outcomes(self._store, transaction, is_ignored)
        self._advance_offsets(transaction, batch, stored_offsets)
        self._write_backlog_flag(transaction, batch, time.monotonic() - start_time)
        failpoints.trigger_failpoint("parsed")

        # 4. Commit them all, unless another worker has meanwhile moved an offset or erased an account.
        self._store.commit(transaction, allow_when_full=False)
        failpoints.trigger_failpoint("committed")

    def _record_erasures(self, transaction: Transaction, updates: UpdateBatch, decoded_batch: DecodedBatch) -> None:
        """Add the batch's erasures to the log and the outbox, and set `updates.erasures` to the rows that are new."""
        erasure_log = self._erasure_log
        erasure_log.begin_transaction(transaction)
        account_erasures, restores = erasure_log.append_rows(transaction, updates.erasures)
        if len(restores):
            transaction.add_command("RPUSH", self._store.keys.restores, decoded_batch.get_first_restore_time())
        # Later entries are not logged: an erased account that keeps posting must not grow the log without bound.
        erased_entries = updates.find_erased_entries(erasure_log.erasures, before_erase_only=True)
        entry_erasures, _ = erasure_log.append_rows(transaction, self._encoder.build_entry_erasures(erased_entries))
        updates.erasures = np.concatenate([account_erasures, entry_erasures])
        enqueue_erasures(self._store, transaction, updates.erasures)

    def _advance_offsets(self, transaction: Transaction, batch: FetchedBatch, stored_offsets: StoredOffsets) -> None:
        for partition, end_offset in batch.end_offsets.items():
            old_offset = stored_offsets[partition]
            if end_offset != old_offset.offset:
                counted_offset = max(end_offset, old_offset.counted_offset)
                new_offset = StoredOffset(end_offset, counted_offset, old_offset.restore_count)
                self._compare_and_set_offset(transaction, partition, old_offset, new_offset)
                stored_offsets[partition] = new_offset

    def _write_backlog_flag(self, transaction: Transaction, batch: FetchedBatch, batch_seconds: float) -> None:
        record_count = sum(len(records) for records in batch.records.values())
        if batch.lag + record_count >= MIN_BACKLOG_RECORDS:
            ttl_seconds = BACKLOG_TTL_SECONDS + BACKLOG_TTL_BATCHES * batch_seconds
            ttl_seconds += min(batch.lag / MAX_RECORDS_PER_SECOND, MAX_PAUSE_SECONDS)
            transaction.add_command("SET", self._store.keys.backlog, "", "PX", round(ttl_seconds * 1000))

    def _rewind_for_restores(self, stored_offsets: StoredOffsets) -> bool:
        """Rewind the partitions to the earliest unhandled restore, and return whether there was one.

        Events that follow a restore may have been read before it, from other partitions, and been dropped.
        """
        handled_count = min(stored_offset.restore_count for stored_offset in stored_offsets.values())
        restore_times = [int(value) for value in self._store.redis.lrange(self._store.keys.restores, handled_count, -1)]
        if not restore_times:
            return False
        rewind_milliseconds = min(restore_times) - MAX_CLOCK_SKEW_MILLISECONDS
        with connect_admin_client(self._store.settings) as admin_client:
            rewind_offsets = offsets.get_offsets_at_time(admin_client, stored_offsets, rewind_milliseconds)
        transaction = Transaction()
        for partition, old_offset in stored_offsets.items():
            offset = min(old_offset.offset, rewind_offsets.get(partition, old_offset.offset))
            new_offset = StoredOffset(offset, old_offset.counted_offset, handled_count + len(restore_times))
            self._compare_and_set_offset(transaction, partition, old_offset, new_offset)
        self._store.commit(transaction)
        return True

    def _compare_and_set_offset(
        self, transaction: Transaction, partition: Partition, old_offset: StoredOffset, new_offset: StoredOffset
    ) -> None:
        key = self._store.keys.input_offsets
        transaction.add_precondition(old_offset, "HGET", key, str(partition), error_type=OffsetMovedError)
        transaction.set_hash_fields(key, [(str(partition), str(new_offset))])
