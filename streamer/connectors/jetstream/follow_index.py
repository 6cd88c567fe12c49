"""An index from Bluesky follow records to their targets.

Bluesky reports an unfollow as the deletion of a follow record, without the record's target. The index also
records which accounts were deleted, since only those may be restored when they become active.
"""

import sqlite3
from functools import cached_property
from hashlib import shake_128
from pathlib import Path

_KEY_BYTES = 12
_CACHE_KIBIBYTES = 32_768


class FollowRecordIndex:
    """The target of each follow record, in a SQLite database at `path` or, by default, in a temporary file.

    No id is stored as plain text. The row's key and the keystream that masks its target are both derived from the
    record's URI, which is not stored, so an erased account leaves nothing readable.
    """

    def __init__(self, path: Path | str = "") -> None:
        self._path = path

    @cached_property
    def database(self) -> sqlite3.Connection:
        """The connection, opened on first use. Changes persist only when the caller commits."""
        database = sqlite3.connect(self._path, timeout=0)
        database.execute("CREATE TABLE IF NOT EXISTS follows (key BLOB PRIMARY KEY, target BLOB, ended) WITHOUT ROWID")
        database.execute("CREATE TABLE IF NOT EXISTS accounts (key BLOB PRIMARY KEY, deleted, activated) WITHOUT ROWID")
        database.execute(f"PRAGMA cache_size = -{_CACHE_KIBIBYTES}")
        return database

    def record_creation(self, record_uri: str, target: str) -> int | None:
        """Store a follow record. If its deletion arrived first, return the time of that, in microseconds."""
        key = _derive_key(record_uri)
        masked_target = _apply_keystream(record_uri, target.encode())
        if self.database.execute("INSERT OR IGNORE INTO follows VALUES (?, ?, NULL)", (key, masked_target)).rowcount:
            return None
        (deletion_time_us,) = self.database.execute("SELECT ended FROM follows WHERE key = ?", (key,)).fetchone()
        return deletion_time_us

    def record_deletion(self, record_uri: str, time_us: int) -> str | None:
        """Mark a follow record as deleted. Return its target, or None if its creation has not arrived."""
        key = _derive_key(record_uri)
        row = self.database.execute("SELECT target FROM follows WHERE key = ?", (key,)).fetchone()
        self.database.execute("REPLACE INTO follows VALUES (?, NULL, ?)", (key, time_us))
        masked_target = row[0] if row else None
        return _apply_keystream(record_uri, masked_target).decode() if masked_target else None

    def record_account_status(self, did: str, time_us: int, is_active: bool) -> int | None:
        """Store an activation or a deletion. If it shows that the account has returned, return the deletion's time."""
        key = _derive_key(did)
        row = self.database.execute("SELECT deleted, activated FROM accounts WHERE key = ?", (key,)).fetchone()
        deletion_time_us, activation_time_us = row or (0, 0)
        had_returned = deletion_time_us < activation_time_us
        if is_active:
            activation_time_us = max(activation_time_us, time_us)
        else:
            deletion_time_us = max(deletion_time_us, time_us)
        self.database.execute("REPLACE INTO accounts VALUES (?, ?, ?)", (key, deletion_time_us, activation_time_us))
        has_returned = 0 < deletion_time_us < activation_time_us
        return deletion_time_us if has_returned and not (is_active and had_returned) else None


def _derive_key(record_uri: str) -> bytes:
    return shake_128(record_uri.encode()).digest(_KEY_BYTES)


def _apply_keystream(record_uri: str, data: bytes) -> bytes:
    """Mask or unmask `data` with the bytes of the URI's hash that follow the key."""
    keystream = shake_128(record_uri.encode()).digest(_KEY_BYTES + len(data))[_KEY_BYTES:]
    return (int.from_bytes(data) ^ int.from_bytes(keystream)).to_bytes(len(data))
