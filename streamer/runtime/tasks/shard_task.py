"""One owned shard: its accounts, and those of them that each model epoch and the search index have yet to receive."""

import math
import time

import numpy as np

from streamer.arrays.types import AccountIndices, AccountKeys
from streamer.engine.training import measure_training_data
from streamer.runtime.storage import account_search, changelog
from streamer.runtime.storage.checkpoint import StoredShard
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.task_status import ShardTaskStatus
from streamer.runtime.storage.transaction import Transaction
from streamer.runtime.tasks.epoch_backlog import EpochBacklog
from streamer.runtime.tasks.messages import ControlState, FeatureSubscription, Priority
from streamer.runtime.tasks.training_samples import write_sample
from streamer.state.attributes import decode_profile, has_high_priority_field
from streamer.state.batch_merging import merge_batches
from streamer.state.dirty_set import ALL_FEATURES, ERASED, HIGH_PRIORITY, Changes, create_changes

MAX_HIGH_PRIORITY_ACCOUNTS = 500
"""More high-priority changes than this at once in one shard are a bulk load, and are given low priority."""
MAX_INDEXING_BATCH_SIZE = 1000
SMALL_INDEXING_BATCH_SIZE = 20
"""Fewer accounts than this are added to the search index even after the maintenance deadline."""
MAX_DELAY_FRACTION = 1 / 3
"""A small change waits for up to this fraction of `staleness`, so that it coalesces with its account's next ones."""
MAX_PERIOD_SECONDS = 2
"""Low-priority changes are applied, and are checked for being due, once in a period, as each call has a fixed cost."""
MAX_BUFFERED_BYTES = 2 << 20


class ShardTask:
    """The state and the pending work of one shard. Acquire the shard's fence before creating one."""

    def __init__(self, store: StateStore, shard_index: int, previous_status: ShardTaskStatus) -> None:
        """Load the shard. The entries that its previous owner applied, by `previous_status`, are not new changes."""
        self._store = store
        self.shard_index = shard_index
        self.stored_shard = StoredShard(store, shard_index)
        self.shard = self.stored_shard.shard
        self.status = ShardTaskStatus()
        self.event_sent_time = 0.0  # The Unix time of the oldest high-priority event that awaits extraction, or 0.
        self._erased_keys: set[int] = set()  # Not yet in the backlogs.
        self._backlogs: dict[str, EpochBacklog] = {}  # By epoch id, in the order of the subscriptions.
        # While there is no backlog, the oldest accept time of the changes that the shard has popped and not sent.
        self._unassigned_accept_time = previous_status.oldest_change_time or math.inf
        self._period_seconds = min(MAX_PERIOD_SECONDS, store.settings.staleness / 15)
        self._buffered_entries: list[changelog.ChangelogEntry] = []
        self._buffered_bytes = 0
        self._buffering_start_time = 0.0
        self._is_caught_up = False
        self._started_checkpoint_id = 0
        self._sample_request_id = 0
        stagger_seconds = self._period_seconds * shard_index / store.settings.shards
        self._due_scan_time = time.monotonic() - stagger_seconds
        self._expiry_time = time.monotonic()
        for entry in changelog.iterate_entries(store, shard_index, previous_status.applied_id):
            self.stored_shard.apply_entry(entry)
        self.shard.pop_changes(self.shard.get_all_indices())
        self._erased_keys.update(self._filter_owned_keys(self.shard.erasures.rows["key"]))
        self._unindexed_keys = {*self.shard.key_index.keys.tolist(), *self._erased_keys}

    @property
    def read_id(self) -> str:
        """The id of the last changelog entry that the task has received."""
        return self._buffered_entries[-1].id if self._buffered_entries else self.stored_shard.applied_id

    def receive_entries(self, entries: list[changelog.ChangelogEntry], control_state: ControlState) -> bool:
        """Take the changelog entries that follow `read_id`. Returns whether the changelog may have more.

        Entries are buffered and applied together, unless a profile, a label, an erasure or a request awaits them.
        """
        has_high_priority = False
        for entry in entries:
            has_erasures = len(entry.updates.erasures) > 0
            if has_erasures:  # An erase must find the earlier entries in the shard, to broadcast their ids.
                self._apply_buffered_entries()
                self._erased_keys.update(self._filter_owned_keys(entry.updates.erasures["key"]))
            if has_erasures or any(map(has_high_priority_field, entry.updates.attribute_updates)):
                self.event_sent_time = self.event_sent_time or entry.sent_time
                has_high_priority = not control_state.has_backlog
            if not self._buffered_entries:
                self._buffering_start_time = time.monotonic()
            self._buffered_entries.append(entry)
            self._buffered_bytes += entry.byte_count
            if has_erasures:
                self._apply_buffered_entries()
        is_overdue = time.monotonic() - self._buffering_start_time > self._period_seconds
        if (
            has_high_priority
            or is_overdue
            or self._buffered_bytes > MAX_BUFFERED_BYTES
            or self._has_request(control_state)
        ):
            self._apply_buffered_entries()
        self._is_caught_up = len(entries) < changelog.MAX_ENTRIES_PER_READ
        return not self._is_caught_up

    def update_backlogs(self, control_state: ControlState, labelled_keys: AccountKeys, server_time: float) -> None:
        """Add the accounts that need feature extraction to the backlog of each subscription.

        `labelled_keys` are the accounts that new labels refer to. A label takes effect only once an epoch has both
        of its accounts, so these get high priority until the epoch's first flush round has finished.
        """
        if len(labelled_keys) and not control_state.has_backlog and self._filter_owned_keys(labelled_keys):
            self._apply_buffered_entries()  # They can hold the name of an account that the label creates.
        self._update_subscriptions(control_state.subscriptions)
        if not self._backlogs:
            return
        for backlog in self._backlogs.values():
            if not backlog.finished_round and 0 < len(labelled_keys) <= MAX_HIGH_PRIORITY_ACCOUNTS:
                indices = self._find_account_indices(labelled_keys)
                backlog.dirty_set.add(indices, create_changes(len(indices), ALL_FEATURES | HIGH_PRIORITY, math.inf))

        is_checkpoint_requested = self._started_checkpoint_id != control_state.checkpoint_id
        if time.monotonic() - self._expiry_time > self._store.settings.staleness / 4 or is_checkpoint_requested:
            self.shard.change_tracker.accept_time = server_time
            self.shard.expire_entries()
            self._expiry_time = time.monotonic()
        if self._erased_keys:
            self._transfer_changes(self._find_account_indices(np.array([*self._erased_keys])), ALL_FEATURES | ERASED)
            self._unindexed_keys |= self._erased_keys
            self._erased_keys = set()
        if self._is_caught_up and (not control_state.has_backlog or is_checkpoint_requested):
            self._transfer_high_priority_changes()
            self._start_flush_rounds(control_state.subscriptions)
        if any(subscription.min_priority == Priority.LOW for subscription in control_state.subscriptions):
            self._transfer_due_changes(server_time)

    def get_backlog(self, subscription: FeatureSubscription) -> EpochBacklog:
        """Return the backlog of a subscription that `update_backlogs` was last given."""
        return self._backlogs[subscription.epoch_id]

    def pop_changes(self, subscription: FeatureSubscription, account_indices: AccountIndices) -> Changes:
        """Return all changes of these accounts that `subscription` has yet to receive, even those that are not due."""
        is_dirty = self.shard.change_tracker.dirty_set.changes["flags"][account_indices] > 0
        self._transfer_changes(account_indices[is_dirty])
        return self.get_backlog(subscription).pop_changes(account_indices)

    def run_maintenance(self, control_state: ControlState, transaction: Transaction, deadline: float) -> bool:
        """Report statistics and a sample, update the search index and write a checkpoint, until `deadline`.

        Returns whether any of that remains. Call it after the features of erased accounts have been sent: after a
        checkpoint, a later owner of the shard cannot send them.
        """
        status = self.status
        stored_shard = self.stored_shard
        if self._is_caught_up and status.statistics_request_id != control_state.statistics_request_id:
            if time.monotonic() > deadline:
                return True
            status.training_size, status.label_count = measure_training_data([self.shard])
            status.networks = self.shard.get_networks()
            self.shard.release_memory()
            status.statistics_request_id = control_state.statistics_request_id
        if self._is_caught_up and control_state.sample_request_id not in (0, self._sample_request_id):
            if time.monotonic() > deadline:
                return True
            self._sample_request_id = control_state.sample_request_id
            write_sample(self._store, transaction, self._sample_request_id, self.shard_index, self.shard)
        if self._erased_keys or not self._backlogs:
            return False
        if not stored_shard.is_checkpointing:
            self._begin_checkpoint_if_due(control_state)
        is_indexing = bool(self._unindexed_keys) and not control_state.has_backlog
        if is_indexing and (time.monotonic() < deadline or len(self._unindexed_keys) < SMALL_INDEXING_BATCH_SIZE):
            self._index_accounts(transaction)
        if stored_shard.is_checkpointing and time.monotonic() < deadline:
            stored_shard.write_segments(transaction, deadline)
        if not stored_shard.is_checkpointing and not self._unindexed_keys:
            status.checkpoint_id = self._started_checkpoint_id
        return stored_shard.is_checkpointing or (is_indexing and bool(self._unindexed_keys))

    def refresh_status(self) -> None:
        """Update the changelog position, the stored size and the pending changes in `status`.

        Call it after the popped changes have been committed to the feature queue.
        """
        dirty_set = self.shard.change_tracker.dirty_set
        dirty_count = max((len(backlog.dirty_set) for backlog in self._backlogs.values()), default=0) + len(dirty_set)
        oldest_time = min(dirty_set.get_oldest_accept_time(), self._get_oldest_backlog_time())
        if self._buffered_entries:
            oldest_time = min(oldest_time, changelog.get_entry_time(self._buffered_entries[0].id))
        self.status.applied_id = self.stored_shard.applied_id
        self.status.stored_bytes = self.stored_shard.stored_bytes
        self.status.dirty_count = min(len(self.shard), dirty_count)
        self.status.oldest_change_time = oldest_time if oldest_time < math.inf else 0

    def _has_request(self, control_state: ControlState) -> bool:
        """Return whether `control_state` has a new request, which covers every change that precedes it."""
        if control_state.statistics_request_id != self.status.statistics_request_id:
            return True
        if control_state.checkpoint_id != self._started_checkpoint_id:
            return True
        if control_state.sample_request_id not in (0, self._sample_request_id):
            return True
        started_rounds = {epoch_id: backlog.started_round for epoch_id, backlog in self._backlogs.items()}
        return any(
            subscription.flush_round > started_rounds.get(subscription.epoch_id, 0)
            for subscription in control_state.subscriptions
        )

    def _apply_buffered_entries(self) -> None:
        entries = self._buffered_entries
        if not entries:
            return
        updates = merge_batches([entry.updates for entry in entries])
        self.shard.change_tracker.accept_time = changelog.get_entry_time(entries[0].id)
        self.stored_shard.apply_entry(entries[-1]._replace(updates=updates, byte_count=self._buffered_bytes))
        for backlog in self._backlogs.values():
            backlog.ensure_capacity(len(self.shard))
        self._buffered_entries = []
        self._buffered_bytes = 0

    def _filter_owned_keys(self, keys: AccountKeys) -> list[int]:
        """Return the account keys among `keys` that belong to this shard."""
        return keys[(keys >= 0) & (keys % self._store.settings.shards == self.shard_index)].tolist()

    def _find_account_indices(self, keys: AccountKeys) -> AccountIndices:
        """Return the indices of those `keys` that the shard contains."""
        indices = self.shard.key_index.get(keys)
        return indices[indices >= 0]

    def _get_oldest_backlog_time(self) -> float:
        """Return the oldest accept time in the backlog of the first subscription, whose epoch publishes the changes."""
        for backlog in self._backlogs.values():
            return backlog.dirty_set.get_oldest_accept_time()
        return self._unassigned_accept_time

    def _update_subscriptions(self, subscriptions: list[FeatureSubscription]) -> None:
        """Create and drop backlogs. A new first subscription inherits the oldest accept time of the previous one."""
        epoch_ids = [subscription.epoch_id for subscription in subscriptions]
        if epoch_ids == list(self._backlogs):
            return
        self._unassigned_accept_time = self._get_oldest_backlog_time()
        self._backlogs = {
            epoch_id: self._backlogs.get(epoch_id)
            or EpochBacklog(len(self.shard), math.inf if position else self._unassigned_accept_time)
            for position, epoch_id in enumerate(epoch_ids)
        }

    def _transfer_high_priority_changes(self) -> None:
        indices = self.shard.change_tracker.dirty_set.get_indices(HIGH_PRIORITY)
        self._transfer_changes(indices, HIGH_PRIORITY if len(indices) <= MAX_HIGH_PRIORITY_ACCOUNTS else 0)

    def _start_flush_rounds(self, subscriptions: list[FeatureSubscription]) -> None:
        for subscription in subscriptions:
            backlog = self.get_backlog(subscription)
            if backlog.started_round < subscription.flush_round:
                self._transfer_changes(self.shard.get_dirty_indices())
                backlog.start_flush(subscription.flush_round, subscription.is_flush_exact)

    def _transfer_due_changes(self, server_time: float) -> None:
        """Periodically transfer the large changes, and the small ones that could not wait for the next period."""
        elapsed_periods = (time.monotonic() - self._due_scan_time) // self._period_seconds
        if elapsed_periods:
            self._apply_buffered_entries()
            self._transfer_high_priority_changes()  # They are due too, even if the shard has not caught up.
            min_age_seconds = MAX_DELAY_FRACTION * self._store.settings.staleness - self._period_seconds
            self._transfer_changes(self.shard.change_tracker.get_due_indices(server_time - min_age_seconds))
            self._due_scan_time += elapsed_periods * self._period_seconds

    def _transfer_changes(self, indices: AccountIndices, priority_flags: int = 0) -> None:
        """Move the accounts' changes from the shard to every backlog, with `priority_flags` as their priority."""
        if not len(indices):
            return
        changes = self.shard.pop_changes(indices)
        self._unindexed_keys.update(self.shard.key_index.keys[indices[changes["flags"] >= HIGH_PRIORITY]].tolist())
        changes["flags"] = changes["flags"] & ~np.uint8(HIGH_PRIORITY) | priority_flags
        for backlog in self._backlogs.values():
            backlog.dirty_set.add(indices, changes)

    def _begin_checkpoint_if_due(self, control_state: ControlState) -> None:
        if self._is_caught_up and self._started_checkpoint_id != control_state.checkpoint_id:
            self._started_checkpoint_id = control_state.checkpoint_id
            self.stored_shard.begin_checkpoint()
        elif self.stored_shard.is_checkpoint_due(control_state.has_backlog):
            self.stored_shard.begin_checkpoint()

    def _index_accounts(self, transaction: Transaction) -> None:
        """Update the search index for a batch of accounts. Those that are erased or inactive are removed from it."""
        batch_size = min(MAX_INDEXING_BATCH_SIZE, len(self._unindexed_keys))
        keys = np.array([self._unindexed_keys.pop() for _ in range(batch_size)])
        self._unindexed_keys = self._unindexed_keys or set()  # An emptied set keeps its table.
        summaries = dict.fromkeys(keys.tolist())
        indices = self.shard.key_index.get(keys)
        keys = keys[indices >= 0]
        indices = indices[indices >= 0]
        for key, index, name in zip(keys.tolist(), indices.tolist(), self.shard.get_names(indices), strict=True):
            if not name:
                continue
            profile = decode_profile(self.shard.attributes[index])
            if profile.get("active", True):
                network, _, account = name.partition("/")
                summaries[key] = account_search.Card(network, account, profile.get("handle"), profile.get("name"))
        account_search.index_accounts(self._store, transaction, self.shard_index, summaries)
