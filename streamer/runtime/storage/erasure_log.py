"""The erasure log in Redis: every erase and restore in commit order, each as a keyed hash and a time."""

import numpy as np

from streamer.runtime.common.errors import StateConflictError
from streamer.runtime.common.topic_roles import ERASURES_ROLE
from streamer.runtime.storage import changelog, outbox
from streamer.runtime.storage.shard_count import check_shard_setting
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.state.erasures import ERASURE_DTYPE, FOREVER, NEVER, ErasureRows, ErasureTable
from streamer.state.update_batch import UpdateBatch

MAX_RECORDS_PER_BATCH = 5000


class ErasureLog:
    """An in-memory copy of the log. After a failed commit it is ahead of Redis, so create a new one."""

    def __init__(self, store: StateStore) -> None:
        self.erasures = ErasureTable()
        self._store = store
        self._byte_count = 0

    def read_new_rows(self) -> None:
        """Read the rows that were appended since the last call."""
        new_bytes = self._store.redis.getrange(self._store.keys.erasures, self._byte_count, -1)
        if new_bytes:
            self._byte_count += len(new_bytes)
            self.erasures.add(np.frombuffer(bytearray(new_bytes), ERASURE_DTYPE))

    def begin_transaction(self, transaction: Transaction) -> None:
        """Read the new rows, and make `transaction` fail if another process appends to the log first.

        This keeps a batch from being committed after an erase that it has not applied.
        """
        self.read_new_rows()
        transaction.add_precondition(self._byte_count, "STRLEN", self._store.keys.erasures)

    def append_rows(self, transaction: Transaction, rows: ErasureRows) -> tuple[ErasureRows, ErasureRows]:
        """Append those `rows` that are new. Returns them, and the subset that lifts an erase."""
        new_rows = self.erasures.filter_new_rows(rows)
        if not len(new_rows):
            return new_rows, new_rows
        transaction.add_command("APPEND", self._store.keys.erasures, new_rows.tobytes())
        was_erased = self.erasures.get_cutoffs(new_rows["key"]) == FOREVER
        self.erasures.add(new_rows)
        is_restored = self.erasures.get_cutoffs(new_rows["key"]) == new_rows["restored"]
        return new_rows, new_rows[was_erased & is_restored]


def commit_erasures(store: StateStore, rows: ErasureRows, *, publish: bool = True) -> int:
    """Add `rows` to the log and to every shard's changelog, and with `publish` to the erasures topic.

    Returns the number of account erases and restores that were new.
    """
    while True:
        erasure_log = ErasureLog(store)
        transaction = Transaction()
        erasure_log.begin_transaction(transaction)
        new_rows, restores = erasure_log.append_rows(transaction, rows)
        if not len(new_rows):
            return 0
        changelog.append_updates(store, transaction, UpdateBatch.from_erasures(new_rows))
        if publish:
            enqueue_erasures(store, transaction, new_rows)
        if len(restores):
            first_restore_milliseconds = max(0, int(restores["restored"].min()) // 1000)
            transaction.add_command("RPUSH", store.keys.restores, first_restore_milliseconds)
        try:
            store.commit(transaction)
        except StateConflictError:
            if not store.has_state():
                raise
            check_shard_setting(store, store.read_metadata())
        else:
            is_account_row = new_rows["key"] >= 0  # A negative key identifies an entry.
            return int(np.count_nonzero(is_account_row))


def enqueue_erasures(store: StateStore, transaction: Transaction, rows: ErasureRows) -> None:
    """Add a record for the erasures topic to the outbox for each of `rows`."""
    records = [outbox.OutboxRecord(ERASURES_ROLE, encode_record_key(*row), b"{}") for row in rows.tolist()]
    for start in range(0, len(records), MAX_RECORDS_PER_BATCH):
        outbox.enqueue_batch(store, transaction, outbox.OutboxBatch(records[start : start + MAX_RECORDS_PER_BATCH]))


def encode_record_key(key: int, erase_time: int, restore_time: int) -> bytes:
    """Return a row's key on the erasures topic. Each row has its own, so no late record can replace a newer one."""
    if erase_time != NEVER:
        return f"erase/{key}/{erase_time}".encode()
    return f"restore/{key}/{restore_time}".encode()
