"""The deletion log of mapped tables, in Redis. It identifies a row only by a keyed hash."""

from collections.abc import Iterable

import numpy as np

from streamer.mappings.deletions import DeletionLog
from streamer.runtime.storage.erasure_log import ErasureLog
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.state.account_keys import build_key_hasher
from streamer.state.erasures import FOREVER


class StoredDeletionLog(DeletionLog):
    """A view of the log for one transaction, to which `write_times` adds the changes."""

    def __init__(self, store: StateStore, secret: bytes, erasure_log: ErasureLog) -> None:
        super().__init__()
        self._store = store
        self._compute_key = build_key_hasher(secret)
        self._erasure_log = erasure_log
        self._has_read_erasures = False
        self._changed_times: dict[int, int] = {}

    def load_times(self, row_names: Iterable[str]) -> None:
        if not self._store.redis.exists(self._store.keys.row_deletions):
            return
        new_names = list(set(row_names).difference(self._times))
        if not new_names:
            return
        row_keys = [self._compute_key(name.encode()) for name in new_names]
        times = self._store.redis.hmget(self._store.keys.row_deletions, row_keys)
        self._times |= {name: int(time) for name, time in zip(new_names, times, strict=True) if time}

    def set_time(self, row_name: str, time: int) -> None:
        super().set_time(row_name, time)
        self._changed_times[self._compute_key(row_name.encode())] = time

    def get_erase_time(self, network: str, account: str) -> int | None:
        if not self._has_read_erasures:
            self._erasure_log.read_new_rows()
            self._has_read_erasures = True
        keys = np.array([self._compute_key(f"{network}/{account}".encode())], np.int64)
        erasures = self._erasure_log.erasures
        return int(erasures.get_rows(keys)["erased"][0]) if erasures.get_cutoffs(keys)[0] == FOREVER else None

    def write_times(self, transaction: Transaction) -> None:
        """Add the deletes that were recorded since the last call to `transaction`."""
        transaction.set_hash_fields(self._store.keys.row_deletions, self._changed_times.items())
        self._changed_times = {}
