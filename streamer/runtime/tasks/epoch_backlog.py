"""The changes to one shard's accounts that one model epoch has yet to receive."""

import math

import numpy as np

from streamer.arrays import EMPTY_INDICES, ensure_capacity
from streamer.arrays.types import AccountIndices
from streamer.runtime.tasks.messages import Priority
from streamer.state.dirty_set import (
    ALL_FEATURES,
    EDGES,
    ERASED,
    HIGH_PRIORITY,
    NEW_ENTRIES,
    Changes,
    DirtySet,
    create_changes,
)

_MIN_FLAGS_BY_PRIORITY = {Priority.LOW: EDGES, Priority.HIGH: HIGH_PRIORITY, Priority.ERASED: ERASED}


class EpochBacklog:
    """An epoch's dirty accounts and its flush rounds.

    Initially every account is dirty in all its features, so a partial update always follows a whole one. After an exact
    flush round, the epoch has what a whole extraction gives for each account that has not changed since it started.
    """

    def __init__(self, account_count: int, accept_time: float) -> None:
        """`accept_time` is that of the oldest change among the existing accounts that is unpublished, or infinity."""
        self.dirty_set = DirtySet()
        self.started_round = 0
        self.finished_round = 0
        self._is_flush_exact = False
        self._has_merged_entries = np.zeros(0, bool)  # By account, whether it has had any since its last whole update.
        self._flush_indices: AccountIndices = EMPTY_INDICES  # Those that the current round has yet to send.
        self.ensure_capacity(account_count)
        self.dirty_set.add(np.arange(account_count), create_changes(account_count, ALL_FEATURES, accept_time))

    @property
    def is_flushing(self) -> bool:
        """Whether a flush round has started and not finished."""
        return self.finished_round < self.started_round

    def ensure_capacity(self, account_count: int) -> None:
        """Grow the arrays to hold `account_count` accounts."""
        self.dirty_set.ensure_capacity(account_count)
        self._has_merged_entries = ensure_capacity(self._has_merged_entries, account_count)

    def start_flush(self, flush_round: int, is_exact: bool = True) -> None:
        """Start a round that sends every dirty account and, if `is_exact`, every one that has had entries merged."""
        self._is_flush_exact = is_exact
        if is_exact:
            merged_indices = np.flatnonzero(self._has_merged_entries)
            self.dirty_set.add(merged_indices, create_changes(len(merged_indices), ALL_FEATURES, math.inf))
        self._flush_indices = self.dirty_set.sort_by_accept_time(self.dirty_set.get_indices())
        self.started_round = flush_round

    def try_finish_flush(self, flush_round: int) -> bool:
        """Finish `flush_round` if it has sent all its accounts. Returns whether this call finished it."""
        if not self.is_flushing or self.started_round != flush_round or len(self._flush_indices):
            return False
        self.finished_round = flush_round
        return True

    def select_high_priority_accounts(self, min_priority: Priority) -> AccountIndices:
        """Return the accounts to send at once, to a subscription with `min_priority`."""
        priority = Priority.HIGH if self.is_flushing else max(min_priority, Priority.HIGH)
        return self.dirty_set.get_indices(_MIN_FLAGS_BY_PRIORITY[priority])

    def select_low_priority_accounts(self, min_priority: Priority, limit: int) -> AccountIndices:
        """Return up to `limit` accounts to send next, oldest change first. The caller must pop them."""
        if self.is_flushing:
            remaining_indices = self._flush_indices[self.dirty_set.changes["flags"][self._flush_indices] > 0]
            self._flush_indices = remaining_indices[limit:]
            return remaining_indices[:limit]
        if min_priority > Priority.LOW:
            return EMPTY_INDICES
        return self.dirty_set.sort_by_accept_time(self.dirty_set.get_indices())[:limit]

    def get_next_accept_time(self, min_priority: Priority) -> float:
        """Return the accept time of the first result of `select_low_priority_accounts`, or infinity."""
        if self.is_flushing:
            return float(self.dirty_set.changes["accept_time"][self._flush_indices[:1]].min(initial=math.inf))
        return self.dirty_set.get_oldest_accept_time() if min_priority == Priority.LOW else math.inf

    def pop_changes(self, account_indices: AccountIndices) -> Changes:
        """Return the changes of these accounts, which the caller must send, and mark the accounts clean."""
        changes = self.dirty_set.pop(account_indices)
        flags = changes["flags"]
        has_new_entries = flags & NEW_ENTRIES > 0
        if self.is_flushing and self._is_flush_exact:
            flags[has_new_entries] |= ALL_FEATURES
        self._has_merged_entries[account_indices[has_new_entries]] = True
        self._has_merged_entries[account_indices[flags >= ALL_FEATURES]] = False
        return changes
