"""Shard checkpoints: a snapshot in Redis, divided into segments, that replaces the start of the shard's changelog."""

import time
from collections.abc import Iterator
from itertools import batched

from streamer.runtime.common import failpoints
from streamer.runtime.storage.changelog import START_ID, ChangelogEntry, get_last_id, iterate_entries
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.settings import Settings, parse_duration
from streamer.state.shard import SEGMENT_COUNT, Shard
from streamer.state.update_batch import UpdateBatch

CHECKPOINT_INTERVAL_SECONDS = 600
MIN_CHECKPOINT_BYTES = 256 << 10
"""A changelog up to this size causes no checkpoint before CHECKPOINT_INTERVAL_SECONDS have elapsed."""
CHECKPOINT_SIZE_RATIO = 0.5
"""A checkpoint is due once the changelog exceeds this multiple of the stored snapshot's size."""
MAX_BACKLOG_AMPLIFICATION = 3
"""During a backlog it also waits until Redis holds this multiple of the size of a new snapshot.

While a shard only grows, a checkpoint would free little, and the next one would write the same data again.
"""
SHARED_SEGMENT_INDEX = 0
"""The segment that holds the shard's erasures, and the term strings that the other segments need."""
_SEGMENTS_PER_READ = 13


def read_segments(store: StateStore, shard_index: int) -> Iterator[tuple[int, bytes]]:
    """Yield the index and the encoded content of each stored segment of a shard."""
    key = store.keys.get_segments_key(shard_index)
    for segment_indices in batched(range(SEGMENT_COUNT), _SEGMENTS_PER_READ, strict=False):
        encoded_segments = store.redis.hmget(key, segment_indices)
        for segment_index, encoded_segment in zip(segment_indices, encoded_segments, strict=True):
            if encoded_segment:
                yield segment_index, encoded_segment


def create_empty_shard(settings: Settings) -> Shard:
    """Return a shard with no accounts, and with the `window` and `max_age` of `settings`."""
    return Shard(parse_duration(settings.window), parse_duration(settings.max_age))


def load_shard_snapshot(store: StateStore, shard_index: int) -> Shard:
    """Return a copy of a shard that another process owns.

    A concurrent checkpoint moves updates from the changelog to the segments, so the segments are read last.
    """
    shard = create_empty_shard(store.settings)
    for entry in iterate_entries(store, shard_index, get_last_id(store, shard_index)):
        shard.apply_updates(entry.updates)
    for _, encoded_segment in read_segments(store, shard_index):
        shard.apply_updates(UpdateBatch.decode(encoded_segment))
    return shard


class StoredShard:
    """An owned shard in memory, with its position in the changelog and the progress of its checkpoint.

    The constructor loads the snapshot. That marks every segment dirty, so the next checkpoint rewrites them all.
    """

    def __init__(self, store: StateStore, shard_index: int) -> None:
        self.shard = create_empty_shard(store.settings)
        self.applied_id = START_ID
        self._store = store
        self._shard_index = shard_index
        self._bytes_by_segment: dict[int, int] = {}
        self._changelog_bytes = 0
        self._pending_segment_indices: list[int] = []
        self._checkpoint_start_time = time.monotonic()
        # The last id and the size of the changelog entries that the current checkpoint replaces.
        self._checkpoint_last_id = START_ID
        self._checkpoint_changelog_bytes = 0
        for segment_index, encoded_segment in read_segments(store, shard_index):
            self.shard.apply_updates(UpdateBatch.decode(encoded_segment))
            self._bytes_by_segment[segment_index] = len(encoded_segment)

    @property
    def stored_bytes(self) -> int:
        """The size in Redis of the snapshot and of the applied changelog entries."""
        return self._snapshot_bytes + self._changelog_bytes

    @property
    def is_checkpointing(self) -> bool:
        """Whether a checkpoint has segments left to write."""
        return bool(self._pending_segment_indices)

    @property
    def _snapshot_bytes(self) -> int:
        return sum(self._bytes_by_segment.values())

    def apply_entry(self, entry: ChangelogEntry) -> None:
        """Apply the next changelog entry to the shard."""
        self.shard.apply_updates(entry.updates)
        self.applied_id = entry.id
        self._changelog_bytes += entry.byte_count
        failpoints.trigger_failpoint("applied")

    def is_checkpoint_due(self, has_backlog: bool) -> bool:
        """Return whether the changelog is large enough for a checkpoint, or the interval has elapsed."""
        if time.monotonic() - self._checkpoint_start_time > CHECKPOINT_INTERVAL_SECONDS:
            return True
        if self._changelog_bytes <= max(MIN_CHECKPOINT_BYTES, CHECKPOINT_SIZE_RATIO * self._snapshot_bytes):
            return False
        return not has_backlog or self.stored_bytes > MAX_BACKLOG_AMPLIFICATION * self.shard.estimate_snapshot_bytes()

    def begin_checkpoint(self) -> None:
        """Select the segments that `write_segments` will write. If nothing has changed, there are none."""
        self._checkpoint_start_time = time.monotonic()
        self._checkpoint_last_id = self.applied_id
        self._checkpoint_changelog_bytes = self._changelog_bytes
        if self.shard.dirty_segments or self._changelog_bytes:
            # Segments are popped from the end, so the shared one is written last, with all the terms of the others.
            self._pending_segment_indices = sorted(self.shard.dirty_segments | {SHARED_SEGMENT_INDEX})

    def write_segments(self, transaction: Transaction, deadline: float) -> None:
        """Add pending segments to `transaction` until `deadline`, by the monotonic clock.

        The transaction that has the last segment also trims the changelog.
        """
        key = self._store.keys.get_segments_key(self._shard_index)
        while self._pending_segment_indices:
            segment_index = self._pending_segment_indices.pop()
            encoded_segment = self.shard.build_segment(segment_index).encode()
            self.shard.dirty_segments.discard(segment_index)
            self._bytes_by_segment[segment_index] = len(encoded_segment)
            transaction.add_command("HSET", key, segment_index, encoded_segment)
            if not self._pending_segment_indices:
                self._trim_changelog(transaction)
            if time.monotonic() > deadline:
                break
        failpoints.trigger_failpoint("paged")

    def _trim_changelog(self, transaction: Transaction) -> None:
        milliseconds, _, sequence_number = self._checkpoint_last_id.partition("-")
        first_retained_id = f"{milliseconds}-{int(sequence_number) + 1}"
        key = self._store.keys.get_changelog_key(self._shard_index)
        transaction.add_command("XTRIM", key, "MINID", first_retained_id)
        self._changelog_bytes -= self._checkpoint_changelog_bytes
