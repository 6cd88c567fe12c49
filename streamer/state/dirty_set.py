"""The accounts whose features are out of date, and what has changed for each."""

import numpy as np

from streamer.arrays import EMPTY_INDICES, Array, ensure_capacity, kernel_no_alloc
from streamer.arrays.types import AccountIndices

# The flags of a change. The greater value is the more urgent, so a comparison with a flag selects by priority.
EDGES = 1
"""The accounts that it follows or interacts with may have changed."""
NEW_ENTRIES = 2
"""It has new entries, whose terms can be merged into its features."""
ALL_FEATURES = 4
"""Its features must be recomputed whole."""
HIGH_PRIORITY = 8
ERASED = 16

NO_ENTRY_TIME = np.iinfo(np.int64).max
CHANGE_DTYPE = np.dtype(
    [
        ("min_entry_time", "i8"),  # The earliest time among the new entries, or NO_ENTRY_TIME.
        ("accept_time", "f8"),  # The Unix time at which the oldest of the changes was accepted, or infinity.
        ("flags", "u1"),  # 0 for a clean account.
    ]
)
_NO_CHANGE = np.array((NO_ENTRY_TIME, np.inf, 0), CHANGE_DTYPE)

type Changes = Array
"""An array of CHANGE_DTYPE."""


def create_changes(count: int, flags: int, accept_time: float) -> Changes:
    """Return `count` equal changes that have no new entries."""
    changes = np.empty(count, CHANGE_DTYPE)
    changes["min_entry_time"] = NO_ENTRY_TIME
    changes["accept_time"] = accept_time
    changes["flags"] = flags
    return changes


class DirtySet:
    """A set of accounts, each with the union of its changes. No operation reads the clean accounts.

    Attributes:
        changes: By account.
    """

    def __init__(self) -> None:
        self.changes = np.zeros(0, CHANGE_DTYPE)
        # Removal is lazy: the list can hold clean accounts until `get_indices` next reads it.
        self._listed_indices = np.zeros(0, np.int32)
        self._listed_count = 0
        self._is_listed = np.zeros(0, bool)
        self._max_flags = 0  # An upper bound.

    def __len__(self) -> int:
        return len(self.get_indices())

    def ensure_capacity(self, account_count: int) -> None:
        """Grow the arrays to hold `account_count` accounts."""
        previous_capacity = len(self.changes)
        if account_count <= previous_capacity:
            return
        self.changes = ensure_capacity(self.changes, account_count)
        self.changes[previous_capacity:] = _NO_CHANGE
        self._listed_indices = ensure_capacity(self._listed_indices, account_count)
        self._is_listed = ensure_capacity(self._is_listed, account_count)

    def add(self, account_indices: AccountIndices, changes: Changes) -> None:
        """Merge one of `changes` into each of `account_indices`, which may repeat."""
        self._listed_count, max_flags = _merge_changes(
            self.changes, self._listed_indices, self._listed_count, self._is_listed, account_indices, changes
        )
        self._max_flags = max(self._max_flags, max_flags)

    def pop(self, account_indices: AccountIndices) -> Changes:
        """Remove these accounts, and return their changes. Threads may do so concurrently for distinct accounts."""
        changes = self.changes.take(account_indices)
        self.changes[account_indices] = _NO_CHANGE
        return changes

    def get_indices(self, min_flags: int = EDGES) -> AccountIndices:
        """Return the dirty accounts whose flags are at least `min_flags`, in the order in which they were listed."""
        if self._max_flags < min_flags:
            return EMPTY_INDICES
        indices = self._listed_indices[: self._listed_count].astype(np.int64)
        flags = self.changes["flags"][indices]
        is_dirty = flags > 0
        self._is_listed[indices[~is_dirty]] = False
        self._listed_count = int(np.count_nonzero(is_dirty))
        self._listed_indices[: self._listed_count] = indices[is_dirty]
        self._max_flags = int(flags.max(initial=0))
        return indices[flags >= min_flags]

    def get_oldest_accept_time(self) -> float:
        """Return the earliest accept time of the dirty accounts, or infinity."""
        return float(self.changes["accept_time"][self.get_indices()].min(initial=np.inf))

    def sort_by_accept_time(self, account_indices: AccountIndices) -> AccountIndices:
        """Return these dirty accounts, oldest change first."""
        return account_indices[np.argsort(self.changes["accept_time"][account_indices], kind="stable")]


@kernel_no_alloc
def _merge_changes(
    stored_changes: Changes,
    listed_indices: AccountIndices,
    listed_count: int,
    is_listed: Array,
    account_indices: AccountIndices,
    changes: Changes,
) -> tuple[int, int]:
    """Merge `changes` into `stored_changes`. Returns the new `listed_count`, and the greatest merged flags."""
    max_flags = 0
    for i in range(len(account_indices)):
        account = account_indices[i]
        stored = stored_changes[account]
        change = changes[i]
        if not change["flags"]:
            continue
        stored["min_entry_time"] = min(stored["min_entry_time"], change["min_entry_time"])
        stored["accept_time"] = min(stored["accept_time"], change["accept_time"])
        stored["flags"] |= change["flags"]
        max_flags = max(max_flags, np.int64(stored["flags"]))
        if not is_listed[account]:
            is_listed[account] = True
            listed_indices[listed_count] = account
            listed_count += 1
    return listed_count, max_flags
