"""Each shard's changelog (write-ahead log): a Redis stream of the update batches since its last checkpoint."""

from collections.abc import Iterator
from itertools import starmap
from typing import NamedTuple

from streamer.runtime.storage.notifications import SHARD_CHANNEL, notify_channels
from streamer.runtime.storage.shard_count import require_current_count
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.state.update_batch import UpdateBatch

START_ID = "0-0"
"""The stream id that precedes every entry."""
MAX_ENTRIES_PER_READ = 8
UPDATES_FIELD = b"changes"
SENT_TIME_FIELD = b"sent"


class ChangelogEntry(NamedTuple):
    """One shard's updates from one input batch."""

    id: str
    updates: UpdateBatch
    sent_time: float
    """The Unix time at which the input batch's first record was sent, or 0."""
    byte_count: int
    """The size of the encoded `updates`."""


def append_updates(store: StateStore, transaction: Transaction, updates: UpdateBatch, sent_time: float = 0) -> None:
    """Append each shard's part of `updates` to its changelog, and notify the shard processors."""
    require_current_count(store, transaction)
    for shard_index, shard_updates in updates.split_by_shard(store.settings.shards).items():
        append_entry(transaction, store.keys.get_changelog_key(shard_index), shard_updates, sent_time)
    notify_channels(store, transaction, SHARD_CHANNEL)


def append_entry(transaction: Transaction, changelog_key: str, updates: UpdateBatch, sent_time: float = 0) -> None:
    """Append `updates` to the stream `changelog_key`."""
    transaction.add_command("XADD", changelog_key, "*", UPDATES_FIELD, updates.encode(), SENT_TIME_FIELD, sent_time)


def read_next_entries(store: StateStore, applied_ids: dict[int, str]) -> dict[int, Iterator[ChangelogEntry]]:
    """Return, by shard index, the next entries after that shard's id in `applied_ids`. Shards with none are omitted.

    An entry is decoded when it is iterated, so that the objects of all shards' entries need not exist at once.
    """
    if not applied_ids:
        return {}
    shard_index_by_key = {store.keys.get_changelog_key(index).encode(): index for index in applied_ids}
    applied_id_by_key = {key: applied_ids[index] for key, index in shard_index_by_key.items()}
    entries_by_shard: dict[int, Iterator[ChangelogEntry]] = {}
    for key, raw_entries in store.redis.xread(applied_id_by_key, MAX_ENTRIES_PER_READ):
        entries_by_shard[shard_index_by_key[key]] = starmap(_decode_entry, raw_entries)
    return entries_by_shard


def get_entry_time(entry_id: str) -> float:
    """Return the Redis server time at which the entry with `entry_id` was appended."""
    return int(entry_id.partition("-")[0]) / 1000


def get_last_id(store: StateStore, shard_index: int) -> str:
    """Return the id of the changelog's last entry, or START_ID if it is empty."""
    raw_entries = store.redis.xrevrange(store.keys.get_changelog_key(shard_index), count=1)
    if not raw_entries:
        return START_ID
    [(entry_id, _)] = raw_entries
    return entry_id.decode()


def iterate_entries(store: StateStore, shard_index: int, last_id: str) -> Iterator[ChangelogEntry]:
    """Yield the changelog's entries from its start up to and including `last_id`."""
    key = store.keys.get_changelog_key(shard_index)
    previous_id = START_ID
    while previous_id != last_id:
        raw_entries = store.redis.xrange(key, f"({previous_id}", last_id, MAX_ENTRIES_PER_READ)
        if not raw_entries:
            return
        for entry_id, fields in raw_entries:
            yield _decode_entry(entry_id, fields)
            previous_id = entry_id.decode()


def _decode_entry(entry_id: bytes, fields: dict[bytes, bytes]) -> ChangelogEntry:
    encoded_updates = fields[UPDATES_FIELD]
    return ChangelogEntry(
        id=entry_id.decode(),
        updates=UpdateBatch.decode(encoded_updates),
        sent_time=float(fields[SENT_TIME_FIELD]),
        byte_count=len(encoded_updates),
    )
