"""The last step of an erasure: removal of the data that is outside the shards and the tables."""

import math
import time

import numpy as np

from streamer.runtime.output import compaction
from streamer.runtime.output.match_history import MatchHistory
from streamer.runtime.output.metadata_fields import CLEANED_LOG_LENGTH_FIELD
from streamer.runtime.recovery import bootstrap
from streamer.runtime.storage import match_changes, network_registry
from streamer.runtime.storage.erasure_log import ErasureLog
from streamer.runtime.storage.keys import SCRUBBED_MODELS_FIELD
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.task_status import ShardTaskStatus
from streamer.runtime.storage.transaction import Transaction
from streamer.state.erasures import ERASURE_DTYPE, FOREVER, NEVER
from streamer.state.event_encoder import EventEncoder

BATCHING_DELAY_SECONDS = 5
"""How long after an erasure its barrier is requested, so that one barrier covers several erasures."""
MIN_CLEANUP_INTERVAL_SECONDS = 300
"""The minimum time between barriers that only erasures cause. Each one rewrites the append-only file."""


class ErasureCleanup:
    """Tracks which erasures a barrier covers, and cleans up after them when it closes.

    The cleanup comes last because the barrier checkpoints the changelogs and brings the tables up to date.
    """

    def __init__(self, store: StateStore, encoder: EventEncoder) -> None:
        self._store = store
        self._encoder = encoder
        self._erasure_log = ErasureLog(store)
        self._cleaned_length = self._read_cleaned_length()
        self.covered_length = self._cleaned_length  # The bytes of the erasure log that the open barrier covers.
        self._first_pending_time = math.inf  # When an erasure without cleanup was first seen.
        self._last_cleanup_time = -math.inf

    @property
    def covers_erasures(self) -> bool:
        """Whether the open barrier covers any erasure that needs cleanup."""
        return self.covered_length != self._cleaned_length

    def is_barrier_due(self, log_length: int) -> bool:
        """Return whether an erasure log of `log_length` bytes needs a barrier. Call it while no barrier is open."""
        now = time.monotonic()
        if log_length == self._cleaned_length:
            self._first_pending_time = math.inf
        else:
            self._first_pending_time = min(self._first_pending_time, now)
        return (
            now > self._first_pending_time + BATCHING_DELAY_SECONDS
            and now > self._last_cleanup_time + MIN_CLEANUP_INTERVAL_SECONDS
        )

    def begin_barrier(self) -> None:
        """Cover the whole erasure log. Call it before the barrier's statistics request."""
        self.covered_length = self._store.redis.strlen(self._store.keys.erasures)
        if self.covers_erasures:
            self._last_cleanup_time = time.monotonic()
            network_registry.begin_network_census(self._store)

    def cover_entry_erasures(self) -> None:
        """Also cover the rows for entries (negative keys) that were appended before the shards reported statistics.

        Coverage ends at the first row for an account: a shard may have reported before it, so it needs a new barrier.
        """
        if self.covers_erasures:
            encoded_rows = self._store.redis.getrange(self._store.keys.erasures, self.covered_length, -1)
            rows = np.frombuffer(encoded_rows, ERASURE_DTYPE)
            account_rows = np.flatnonzero(rows["key"] >= 0)
            self.covered_length += ERASURE_DTYPE.itemsize * int(account_rows.min(initial=len(rows)))

    def finish_barrier(self, transaction: Transaction, shard_statuses: list[ShardTaskStatus]) -> bool:
        """Add the cleanup for the covered erasures to `transaction`. Returns whether there was any."""
        if not self.covers_erasures:
            return False
        store = self._store
        self._erasure_log.read_new_rows()
        self._remove_match_changes(transaction)
        self._remove_history(transaction)
        transaction.add_command("DEL", store.keys.identity_merges)  # An identity's id derives from an account.
        network_registry.release_unused_networks(store, transaction, shard_statuses)
        transaction.set_hash_fields(store.keys.metadata, [(CLEANED_LOG_LENGTH_FIELD, self.covered_length)])
        compaction.request_erasure_compaction(store, transaction)
        # If the model scrub failed, its erasures stay due for another barrier.
        self._cleaned_length = min(self.covered_length, int(store.read_metadata().get(SCRUBBED_MODELS_FIELD, 0)))
        self._first_pending_time = math.inf
        return True

    def _remove_match_changes(self, transaction: Transaction) -> None:
        """Remove the match changes that involve an erased account."""
        changes = match_changes.read_latest_changes(self._store)
        account_keys = []
        for change in changes:
            account_keys.append(self._encoder.compute_account_key(change.network, change.account))
            account_keys.append(self._encoder.compute_account_key(change.other_network, change.other_account))
        is_erased = self._erasure_log.erasures.get_cutoffs(np.array(account_keys, np.int64)) == FOREVER
        has_erased_account = is_erased.reshape(-1, 2).any(axis=1)
        if has_erased_account.any():  # XDEL only marks an entry as deleted, so the stream is rewritten.
            kept_changes = [changes[index] for index in np.flatnonzero(~has_erased_account)]
            match_changes.replace_changes(self._store, transaction, kept_changes)

    def _remove_history(self, transaction: Transaction) -> None:
        """Remove the history of the accounts whose erasures the barrier covers."""
        store = self._store
        encoded_rows = store.redis.getrange(store.keys.erasures, self._cleaned_length, self.covered_length - 1)
        rows = np.frombuffer(encoded_rows, ERASURE_DTYPE)
        keys = np.unique(rows["key"][(rows["key"] >= 0) & (rows["erased"] != NEVER)])
        cutoffs = dict(zip(keys.tolist(), self._erasure_log.erasures.get_cutoffs(keys).tolist(), strict=True))
        MatchHistory(store, bootstrap.get_hash_secret(store)).erase_accounts(transaction, cutoffs)

    def _read_cleaned_length(self) -> int:
        metadata = self._store.read_metadata()
        return min(int(metadata.get(field, 0)) for field in (CLEANED_LOG_LENGTH_FIELD, SCRUBBED_MODELS_FIELD))
