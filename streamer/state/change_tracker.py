"""Decides, for the accounts of one shard, when their features are due and which of them must be extracted."""

import math

import numpy as np

from streamer.arrays import Array, ensure_capacity
from streamer.arrays.types import AccountIndices, CountArray
from streamer.state.dirty_set import ALL_FEATURES, EDGES, HIGH_PRIORITY, NEW_ENTRIES, Changes, DirtySet, create_changes
from streamer.state.window import DELETE, Compaction

MAX_CHANGE_RATIO = 0.25
"""An account is due for feature extraction once its entries and follows have changed by more than this ratio."""
MAX_DRIFT_RATIO = 0.5
"""An account is recomputed whole once the entries that joined or left its window since the last time exceed this."""


class ChangeTracker:
    """The changes to a shard's accounts since they were last popped.

    Attributes:
        accept_time: The Unix time at which the changes that are recorded next were accepted, or infinity.
    """

    def __init__(self) -> None:
        self.dirty_set = DirtySet()
        self.accept_time = math.inf
        # By account:
        self._change_counts = np.zeros(0, np.int32)  # Since the last pop.
        self._popped_record_counts = np.zeros(0, np.int32)  # Its entries and follows at the last pop.
        self._drifts = np.zeros(0, np.int32)  # The entries that joined or left since the last pop with ALL_FEATURES.
        self._popped_drifts = np.zeros(0, np.int32)  # Its drift at the last pop.
        self._max_drifts = np.zeros(0, np.int32)

    def ensure_capacity(self, account_count: int) -> None:
        """Grow the arrays to hold `account_count` accounts."""
        self.dirty_set.ensure_capacity(account_count)
        self._change_counts = ensure_capacity(self._change_counts, account_count)
        self._popped_record_counts = ensure_capacity(self._popped_record_counts, account_count)
        self._drifts = ensure_capacity(self._drifts, account_count)
        self._popped_drifts = ensure_capacity(self._popped_drifts, account_count)
        self._max_drifts = ensure_capacity(self._max_drifts, account_count)

    def record_changes(self, account_indices: AccountIndices, flags: int) -> None:
        """Record a change with `flags` for each of `account_indices`, which may repeat."""
        self._add_changes(account_indices, create_changes(len(account_indices), flags, self.accept_time))

    def record_entries(self, author_indices: AccountIndices, entries: Array) -> None:
        """Record that one of `entries` was appended to the window of each of `author_indices`."""
        changes = create_changes(len(entries), NEW_ENTRIES, self.accept_time)
        changes["min_entry_time"] = entries["time"]
        changes["flags"][entries["contacts"] > 0] = NEW_ENTRIES | EDGES
        changes["flags"][entries["kind"] >= DELETE] = ALL_FEATURES
        self._add_changes(author_indices, changes)
        np.add.at(self._drifts, author_indices, np.int32(1))

    def record_compaction(self, compaction: Compaction) -> None:
        """Correct the changes of dirty accounts for the entries that `compaction` removed."""
        account_indices = compaction.account_indices
        self._drifts[account_indices] += compaction.evicted_counts - compaction.superseded_counts
        self.record_changes(account_indices[compaction.evicted_counts > 0], EDGES)
        self.record_changes(account_indices[compaction.is_rewritten], ALL_FEATURES)

    def get_due_indices(self, max_accept_time: float) -> AccountIndices:
        """Return the dirty accounts whose change has high priority, is large, or was accepted by `max_accept_time`."""
        account_indices = self.dirty_set.get_indices()
        changes = self.dirty_set.changes.take(account_indices)
        max_change_counts = MAX_CHANGE_RATIO * self._popped_record_counts[account_indices]
        is_large = self._change_counts[account_indices] > max_change_counts
        is_overdue = changes["accept_time"] <= max_accept_time
        return account_indices[is_large | is_overdue | (changes["flags"] >= HIGH_PRIORITY)]

    def pop_changes(
        self, account_indices: AccountIndices, record_counts: CountArray, content_counts: CountArray
    ) -> Changes:
        """Return the changes of these distinct, compacted accounts, and mark the accounts clean.

        `record_counts` has each account's number of entries and follows, and `content_counts` of entries with content.
        """
        changes = self.dirty_set.pop(account_indices)
        flags = changes["flags"]
        drifts = self._drifts[account_indices]
        has_only_duplicates = drifts == self._popped_drifts[account_indices]
        flags[has_only_duplicates] &= ~np.uint8(NEW_ENTRIES)
        flags[drifts > self._max_drifts[account_indices]] |= ALL_FEATURES

        is_whole = flags >= ALL_FEATURES
        drifts[is_whole] = 0
        self._max_drifts[account_indices[is_whole]] = MAX_DRIFT_RATIO * content_counts[is_whole]
        self._drifts[account_indices] = drifts
        self._popped_drifts[account_indices] = drifts
        self._change_counts[account_indices] = 0
        self._popped_record_counts[account_indices] = record_counts
        return changes

    def _add_changes(self, account_indices: AccountIndices, changes: Changes) -> None:
        self.dirty_set.add(account_indices, changes)
        np.add.at(self._change_counts, account_indices, np.int32(1))
