"""A temporary on-disk index of the Mastodon and ActivityPub records in one command's input.

It resolves what a record refers to without naming it: the account behind an alias, the domain of an account's handle,
and the status behind a server-local id.
"""

import sqlite3
import weakref
from functools import cached_property, lru_cache

import msgspec

_CACHE_SIZE = 1 << 15
_STATUS_LOG_BATCH_SIZE = 4096
_SCHEMA = """
CREATE TABLE aliases (network, alias, account, PRIMARY KEY (network, alias, account)) WITHOUT ROWID;
CREATE INDEX aliases_by_account ON aliases (network, account);
CREATE TABLE handle_domains (network, account, domain, PRIMARY KEY (network, account, domain)) WITHOUT ROWID;
CREATE TABLE statuses (network, local_id, file, account, uri, PRIMARY KEY (network, local_id, file)) WITHOUT ROWID;
CREATE TABLE status_log (batch BLOB);
"""


class FediverseIndex:
    """Aliases, handle domains and statuses, by network.

    An alias is a `name@server` or a profile URL that differs from the account's id.
    """

    def __init__(self) -> None:
        self.aliased_networks: set[str] = set()
        # Every status repeats its account, so most calls repeat a recent one. The two inserts are idempotent.
        self.add_aliases = lru_cache(_CACHE_SIZE)(self._insert_aliases)
        self.add_handle_domain = lru_cache(_CACHE_SIZE)(self._insert_handle_domain)
        self.resolve_alias = lru_cache(_CACHE_SIZE)(self._select_account)
        self.get_handle_domain = lru_cache(_CACHE_SIZE)(self._select_handle_domain)
        self._file_numbers: dict[str, int] = {}
        self._pending_statuses: list[tuple[str, str, int, str, str]] = []
        self._has_logged_statuses = False

    def list_aliases(self, network: str, account: str) -> list[str]:
        """Return the aliases that resolve to `account`."""
        rows = self._select("SELECT alias FROM aliases WHERE network = ? AND account = ?", network, account)
        return [alias for (alias,) in rows if alias != account and self.resolve_alias(network, alias) == account]

    def has_statuses(self, file_name: str) -> bool:
        """Return whether statuses of the file `file_name` have been added."""
        return file_name in self._file_numbers

    def add_status(self, network: str, local_id: str, file_name: str, account: str, uri: str) -> None:
        """Record the account and the URI of the status that has `local_id` in the file `file_name`.

        Only a streamed delete looks up a status, and most input has none. Statuses are therefore appended to a log,
        and inserted into their table by `find_status`.
        """
        file_number = self._file_numbers.setdefault(file_name, len(self._file_numbers))
        self._pending_statuses.append((network, local_id, file_number, account, uri))
        if len(self._pending_statuses) >= _STATUS_LOG_BATCH_SIZE:
            batch = msgspec.msgpack.encode(self._pending_statuses)
            self._database.execute("INSERT INTO status_log VALUES (?)", (batch,))
            self._pending_statuses.clear()
            self._has_logged_statuses = True

    def find_status(self, network: str, local_id: str, file_name: str) -> tuple[str, ...] | None:
        """Return the account and the URI. Ids are local to a server, so a status in `file_name` takes precedence."""
        self._apply_status_log()
        query = "SELECT account, uri FROM statuses WHERE network = ? AND local_id = ? ORDER BY file != ?, uri LIMIT 1"
        rows = self._select(query, network, local_id, self._file_numbers.get(file_name, -1))
        return rows[0] if rows else None

    @cached_property
    def _database(self) -> sqlite3.Connection:
        database = sqlite3.connect("", check_same_thread=False)  # The finalizer may run on any thread.
        weakref.finalize(self, database.close)
        database.executescript(_SCHEMA)
        return database

    def _insert_aliases(self, network: str, account: str, aliases: tuple[str, ...]) -> None:
        """Record the aliases of `account`.

        Include `account` in `aliases` if it is an actor's own address, so that no other actor can take it over.
        """
        for alias in aliases:
            row = (network, alias, account)
            if self._database.execute("INSERT OR IGNORE INTO aliases VALUES (?, ?, ?)", row).rowcount:
                self.resolve_alias.cache_clear()
            if alias != account:
                self.aliased_networks.add(network)

    def _select_account(self, network: str, alias: str) -> str:
        """Return the id of the only account with that alias, or else `alias` itself."""
        rows = self._select("SELECT account FROM aliases WHERE network = ? AND alias = ? LIMIT 2", network, alias)
        return rows[0][0] if len(rows) == 1 else alias

    def _insert_handle_domain(self, network: str, account: str, domain: str) -> None:
        """Record the domain that a record states for the handle of `account`."""
        row = (network, account, domain)
        if self._database.execute("INSERT OR IGNORE INTO handle_domains VALUES (?, ?, ?)", row).rowcount:
            self.get_handle_domain.cache_clear()

    def _select_handle_domain(self, network: str, account: str) -> str | None:
        """Return the stated domain of the account's handle: the first in sort order if there are several."""
        query = "SELECT min(domain) FROM handle_domains WHERE network = ? AND account = ?"
        return self._select(query, network, account)[0][0]

    def _apply_status_log(self) -> None:
        """Move the logged and the pending statuses into the `statuses` table, in the order they were added."""
        statement = "REPLACE INTO statuses VALUES (?, ?, ?, ?, ?)"
        if self._has_logged_statuses:
            for (batch,) in self._database.execute("SELECT batch FROM status_log ORDER BY rowid"):
                self._database.executemany(statement, msgspec.msgpack.decode(batch))
            self._database.execute("DELETE FROM status_log")
            self._has_logged_statuses = False
        self._database.executemany(statement, self._pending_statuses)
        self._pending_statuses.clear()

    def _select(self, query: str, *parameters: str | int) -> list[tuple[str, ...]]:
        return self._database.execute(query, parameters).fetchall()
