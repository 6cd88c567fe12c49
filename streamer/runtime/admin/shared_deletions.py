"""The deletion log of a command that maps records itself, such as `send`, and shares it with the workers."""

from collections.abc import Iterable

from streamer.mappings.deletions import DeletionLog
from streamer.runtime.common.errors import translate_errors
from streamer.runtime.recovery import bootstrap
from streamer.runtime.storage.erasure_log import ErasureLog
from streamer.runtime.storage.row_deletions import StoredDeletionLog
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.settings import Settings


class SharedDeletionLog(DeletionLog):
    """Connects to Redis only once Debezium's records are mapped. It stays in memory while no worker has ever run."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self._store: StateStore | None = None
        self._stored_log: StoredDeletionLog | None = None

    def load_times(self, row_names: Iterable[str]) -> None:
        with translate_errors(self._settings):
            if not self._store:
                self._store = StateStore(self._settings)
                if self._store.has_state():
                    secret = bootstrap.get_hash_secret(self._store)
                    self._stored_log = StoredDeletionLog(self._store, secret, ErasureLog(self._store))
            if self._stored_log:
                self._stored_log.load_times(row_names)

    def get_time(self, row_name: str) -> int | None:
        return self._stored_log.get_time(row_name) if self._stored_log else super().get_time(row_name)

    def set_time(self, row_name: str, time: int) -> None:
        if not (self._store and self._stored_log):
            super().set_time(row_name, time)
            return
        transaction = Transaction()
        self._stored_log.set_time(row_name, time)
        self._stored_log.write_times(transaction)
        with translate_errors(self._settings):
            self._store.commit(transaction)

    def get_erase_time(self, network: str, account: str) -> int | None:
        with translate_errors(self._settings):
            return self._stored_log.get_erase_time(network, account) if self._stored_log else None

    def close(self) -> None:
        """Close any connection."""
        if self._store:
            self._store.close()
