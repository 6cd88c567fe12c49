"""The table of erased accounts, which identifies them only by key."""

import numpy as np

from streamer.arrays import Array, KeyIndex, ensure_capacity
from streamer.arrays.types import AccountKeys, Timestamps

NEVER = -(2**63)
FOREVER = 2**63 - 1
ERASURE_DTYPE = np.dtype([("key", "i8"), ("erased", "i8"), ("restored", "i8")])
"""An account's key and the times of its latest erase and latest restore, or NEVER. The field names are stored.

A negative key is that of an entry of an erased account (`EventEncoder.get_entry_keys`), and is never restored.
"""
_EMPTY_ROW = np.array((0, NEVER, NEVER), ERASURE_DTYPE)

type ErasureRows = Array
"""An array of ERASURE_DTYPE."""


class ErasureTable:
    """Stores each account's erasure cutoff: events by or about the account are ignored if they are dated before it."""

    def __init__(self) -> None:
        self._key_index = KeyIndex()
        self._rows = np.zeros(0, ERASURE_DTYPE)

    def __len__(self) -> int:
        return len(self._key_index)

    @property
    def rows(self) -> ErasureRows:
        """A view with one row for each key."""
        return self._rows[: len(self)]

    def add(self, rows: ErasureRows) -> AccountKeys:
        """Merge `rows` into the table, and return the keys whose cutoff changed."""
        keys = np.unique(rows["key"])
        previous_cutoffs = self.get_cutoffs(keys)
        previous_count = len(self)
        indices = self._key_index.add(rows["key"])
        self._rows = ensure_capacity(self._rows, len(self))
        self._rows[previous_count:] = _EMPTY_ROW
        self._rows["key"][indices] = rows["key"]
        for field in ("erased", "restored"):
            np.maximum.at(self._rows[field], indices, rows[field])
        return keys[self.get_cutoffs(keys) != previous_cutoffs]

    def get_rows(self, keys: AccountKeys) -> ErasureRows:
        """Return the row of each of `keys`. Both times of an unknown key are NEVER."""
        indices = self._key_index.get(keys)
        is_known = indices >= 0
        rows = np.full(len(keys), _EMPTY_ROW)
        rows[is_known] = self._rows[indices[is_known]]
        rows["key"] = keys
        return rows

    def filter_new_rows(self, rows: ErasureRows) -> ErasureRows:
        """Return the distinct erases and restores in `rows` that are later than the known ones, a row for each."""
        known_rows = self.get_rows(rows["key"])
        erases = rows[rows["erased"] > known_rows["erased"]]
        erases["restored"] = NEVER
        restores = rows[rows["restored"] > known_rows["restored"]]
        restores["erased"] = NEVER
        return np.unique(np.concatenate([erases, restores]))

    def get_cutoffs(self, keys: AccountKeys) -> Timestamps:
        """Return each key's cutoff: NEVER if it was never erased, FOREVER if it is erased, or else its restore time."""
        indices = self._key_index.get(keys)
        is_known = indices >= 0
        erase_times = self._rows["erased"][indices[is_known]]
        restore_times = self._rows["restored"][indices[is_known]]
        cutoffs_if_erased = np.where(restore_times > erase_times, restore_times, FOREVER)
        cutoffs = np.full(len(keys), NEVER)
        cutoffs[is_known] = np.where(erase_times == NEVER, NEVER, cutoffs_if_erased)
        return cutoffs
