"""The persistent position of a Jetstream subscription."""

import sqlite3

from xxhash import xxh3_128_digest

from streamer.connectors.jetstream.messages import JetstreamMessage

DEFAULT_REWIND_MICROSECONDS = 10_000_000
"""How far before the last message to resume. Each Jetstream instance sees an event at a slightly different time."""
MIN_TIME_CURSOR = 10**15
"""Jetstream reads a cursor of at least this value as a time in microseconds, and raises it to its oldest retained
message. A smaller cursor is a sequence number."""
_SQLITE_INTEGER_LIMIT = 2**63


class JetstreamCursor:
    """The position of the last message, stored in the database of the `FollowRecordIndex`.

    The position is the time at which the server saw the message, because a sequence number is valid on one instance
    only. Resuming redelivers messages, so it also stores the digest of each message from the resume
    position on.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute(
            "CREATE TABLE IF NOT EXISTS seen (position, digest BLOB, PRIMARY KEY (position, digest)) WITHOUT ROWID"
        )

    def get_latest_position(self) -> int | None:
        """Return the highest position seen, or None before the first message."""
        return self._database.execute("SELECT max(position) FROM seen").fetchone()[0]

    def get_resume_position(self, rewind_microseconds: int = DEFAULT_REWIND_MICROSECONDS) -> int | None:
        """Return the cursor for the next connection. Only a time is rewound, not a sequence number."""
        position = self.get_latest_position()
        if position is not None and position > MIN_TIME_CURSOR:
            return position - rewind_microseconds
        return position

    def mark_seen(self, message: JetstreamMessage, frame: bytes) -> bool:
        """Record `message`, decoded from `frame`. Return False if it is a redelivery."""
        position = message.get_witnessed_time()
        if position is None:
            return True
        if not 0 <= position < _SQLITE_INTEGER_LIMIT:
            raise ValueError("the message's cursor is out of range")
        row = (position, xxh3_128_digest(frame))
        return bool(self._database.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", row).rowcount)

    def clear(self) -> None:
        """Discard the position and the digests."""
        self._database.execute("DELETE FROM seen")

    def commit(self) -> None:
        """Persist the position, atomically with the follow records up to it."""
        self._database.execute("DELETE FROM seen WHERE position < ?", (self.get_resume_position(),))
        self._database.commit()
