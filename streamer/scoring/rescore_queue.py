"""The set of accounts to score again, and the work that each needs for each kind of evidence."""

from typing import NamedTuple

import numpy as np

from streamer.arrays import EMPTY_INDICES, Array, ensure_capacity, union_sorted
from streamer.arrays.types import AccountIndices, CountArray, Mask

SEARCH_THRESHOLD = 0.15
"""With approximation, an account searches again only once this fraction of its edges or top terms has changed."""
GRAPH_COMPARISON_STEP = 0.03
"""With approximation, an account's pairs are compared again each time that this fraction of its edges has changed.

That is about half the step of a coarse feature. A hub costs the most to compare, and gains followers all the time.
"""

# The work that an account needs for one kind of evidence. The greater value includes the smaller.
_NO_WORK = 0
_COMPARE_ONLY = 1
_SEARCH = 2


class RescoreTask(NamedTuple):
    """The accounts to score in one round, for one kind of evidence."""

    search_accounts: AccountIndices  # They search for candidates, and all their pairs are compared.
    compare_only_accounts: AccountIndices  # Only their unpruned pairs are compared.


class RescoreQueue:
    """The dirty accounts of a collective linker. Kinds of evidence are given by index."""

    def __init__(self, kind_count: int, graph_kind: int, use_approximation: bool) -> None:
        # By account, the number of rounds since the external change that made it dirty.
        self.iteration_depths = np.zeros(0, np.int64)
        self._graph_kind = graph_kind
        self._use_approximation = use_approximation
        self._high_priority_accounts = EMPTY_INDICES  # With repeats.
        self._is_dirty = np.zeros(0, bool)
        self._dirty_count = 0
        self._dirty_batches: list[AccountIndices] = []  # Every dirty account, and some that are clean again.
        self._work = np.zeros((0, kind_count), np.uint8)  # By account and kind.
        self._changed_fractions = np.zeros((0, kind_count), np.float32)  # By account and kind, since its last search.

    def __len__(self) -> int:
        return self._dirty_count

    @property
    def has_high_priority_accounts(self) -> bool:
        """Whether `pop_high_priority_accounts` would return any."""
        return len(self._high_priority_accounts) > 0

    def ensure_capacity(self, account_count: int) -> None:
        """Grow the arrays to hold `account_count` accounts."""
        self.iteration_depths = ensure_capacity(self.iteration_depths, account_count)
        self._is_dirty = ensure_capacity(self._is_dirty, account_count)
        self._work = ensure_capacity(self._work, account_count)
        self._changed_fractions = ensure_capacity(self._changed_fractions, account_count)

    def record_changes(
        self, kind: int, account_indices: AccountIndices, changed_fractions: Array | float, is_high_priority: bool
    ) -> None:
        """Schedule work after an external change to `changed_fractions` of each account's evidence of one kind."""
        previous_fractions = self._changed_fractions[account_indices, kind]
        fractions = previous_fractions + changed_fractions
        self._changed_fractions[account_indices, kind] = fractions
        is_below_threshold = fractions < (0.0 if is_high_priority else SEARCH_THRESHOLD)
        needs_comparison = is_below_threshold
        if kind == self._graph_kind and self._use_approximation:
            has_crossed_step = fractions // GRAPH_COMPARISON_STEP > previous_fractions // GRAPH_COMPARISON_STEP
            needs_comparison = is_below_threshold & has_crossed_step
        self.schedule_comparison(kind, account_indices[needs_comparison], 0)
        self.schedule_search(kind, account_indices[~is_below_threshold], 0)

    def schedule_search(
        self, kinds: int | slice, account_indices: AccountIndices, iteration_depths: CountArray | int
    ) -> None:
        """Schedule a candidate search for these accounts, and a comparison of all their pairs."""
        self._mark_dirty(account_indices)
        self._work[account_indices, kinds] = _SEARCH
        self.iteration_depths[account_indices] = iteration_depths

    def add_search(self, kind: int, account_indices: AccountIndices, iteration_depth: int) -> None:
        """Do `schedule_search`, except that an account that is dirty already keeps its iteration depth."""
        depths = np.where(self._is_dirty[account_indices], self.iteration_depths[account_indices], iteration_depth)
        self.schedule_search(kind, account_indices, depths)

    def schedule_comparison(self, kind: int, account_indices: AccountIndices, iteration_depth: int) -> None:
        """Schedule a comparison of these accounts' unpruned pairs. Without approximation, schedule a search."""
        work = _COMPARE_ONLY if self._use_approximation else _SEARCH
        self._work[account_indices, kind] = np.maximum(self._work[account_indices, kind], work)
        self._mark_dirty(account_indices)
        self.iteration_depths[account_indices] = iteration_depth

    def is_search_scheduled(self, kind: int, account_indices: AccountIndices) -> Mask:
        """Return whether each account has a search scheduled for `kind`."""
        return self._work[account_indices, kind] == _SEARCH

    def mark_external_change(self, account_indices: AccountIndices, is_high_priority: bool) -> None:
        """Reset the iteration depth of the dirty accounts among these, and queue them if `is_high_priority`."""
        dirty_accounts = account_indices[self._is_dirty[account_indices]]
        self.iteration_depths[dirty_accounts] = 0
        if is_high_priority:
            self._high_priority_accounts = np.concatenate([self._high_priority_accounts, dirty_accounts])

    def pop_dirty_accounts(self) -> AccountIndices:
        """Return every dirty account, in ascending order. The caller must pass them to `pop_tasks`."""
        account_indices = union_sorted(EMPTY_INDICES, *self._dirty_batches)
        self._dirty_batches = []
        return account_indices[self._is_dirty[account_indices]]

    def pop_high_priority_accounts(self, limit: int) -> AccountIndices:
        """Return up to `limit` high-priority accounts in ascending order, and clear their priority."""
        account_indices, self._high_priority_accounts = np.split(union_sorted(self._high_priority_accounts), [limit])
        return account_indices

    def pop_tasks(self, account_indices: AccountIndices, kinds: list[int]) -> dict[int, RescoreTask]:
        """Return the work of these distinct accounts for each of `kinds`, and mark the accounts clean."""
        work = self._work[account_indices]
        self._work[account_indices] = _NO_WORK
        self._dirty_count -= int(np.count_nonzero(self._is_dirty[account_indices]))
        self._is_dirty[account_indices] = False
        if not self._dirty_count:
            self._dirty_batches = []
        tasks = {}
        for kind in kinds:
            search_accounts = account_indices[work[:, kind] == _SEARCH]
            self._changed_fractions[search_accounts, kind] = 0
            tasks[kind] = RescoreTask(search_accounts, account_indices[work[:, kind] == _COMPARE_ONLY])
        return tasks

    def _mark_dirty(self, account_indices: AccountIndices) -> None:
        clean_accounts = account_indices[~self._is_dirty[account_indices]]
        if len(clean_accounts):
            clean_accounts = union_sorted(clean_accounts)
            self._is_dirty[clean_accounts] = True
            self._dirty_count += len(clean_accounts)
            self._dirty_batches.append(clean_accounts)
