"""The state of one partition of the accounts, and the tracking of which accounts need feature extraction."""

from collections import Counter, defaultdict

import numpy as np

from streamer.arrays import EMPTY_INDICES, Array, KeyIndex, Ragged, RaggedBuffer, ensure_capacity, union_sorted
from streamer.arrays.types import AccountIndices, AccountKeys, CountArray
from streamer.decoding import UNDATED, get_current_time
from streamer.state.attributes import (
    EMPTY_ATTRIBUTES,
    LABEL_PREFIX,
    AttributeUpdate,
    count_custom_attributes,
    decode_attributes,
    decode_labels,
    has_high_priority_field,
    is_description,
    merge_attributes,
)
from streamer.state.change_tracker import ChangeTracker
from streamer.state.dirty_set import ALL_FEATURES, EDGES, HIGH_PRIORITY, Changes
from streamer.state.erasures import ERASURE_DTYPE, ErasureTable
from streamer.state.evidence_level import EvidenceLevel
from streamer.state.follows import FOLLOW_DTYPE, compact_follows
from streamer.state.network_counts import count_accounts_by_network
from streamer.state.update_batch import EntryIdentifier, UpdateBatch
from streamer.state.window import MAX_ENTRIES, NEVER_EXPIRES, Windows, WindowStore
from streamer.text.term_dictionary import TermDictionary

SEGMENT_COUNT = 65
"""The number of snapshot segments. Segment 0 holds the term strings and erasures. The others partition the accounts."""
_SHARED_SEGMENT = 0
_ESTIMATED_RECORD_BYTES = 30
_ESTIMATED_ACCOUNT_BYTES = 200

ACCOUNT_BATCH_SIZE = 4000
"""Work on all accounts is done in batches of this size, which are fast and need little temporary memory."""


class Shard:
    """Stores accounts' names, attributes, windows and follows, by their index in `key_index`.

    An erased account keeps its index and nothing else.
    """

    def __init__(self, window: int | None = None, max_age: int | None = None) -> None:
        """`window` and `max_age` are in microseconds, or None for no limit."""
        self.key_index = KeyIndex()
        self.erasures = ErasureTable()
        self.term_dictionary = TermDictionary()
        self.attributes: list[bytes] = []
        self.dirty_segments: set[int] = set()
        self.change_tracker = ChangeTracker()
        self.label_count = 0
        self._names = RaggedBuffer(np.uint8)
        self._windows = WindowStore(window)
        self._follows = RaggedBuffer(FOLLOW_DTYPE)
        self._uncompacted_counts = np.zeros(0, np.int32)  # By account. An account with a nonzero count is dirty.
        self._max_age = max_age
        # With `max_age`, lower bounds on the time of the oldest entry that can expire: by account, and of all.
        self._oldest_entry_times = np.zeros(0, np.int64)
        self._oldest_entry_time = NEVER_EXPIRES
        self._record_count = 0  # Of the stored entries, follows and custom attributes.
        self._profile_count = 0
        self._labelled_indices: set[int] = set()
        self._account_counts = Counter[str]()
        self._erased_entries: list[EntryIdentifier] = []

    def __len__(self) -> int:
        return len(self.key_index)

    def apply_updates(self, updates: UpdateBatch) -> None:
        """Apply the erasures in `updates`, and then the updates that no erasure covers."""
        if len(updates.erasures):
            self.dirty_segments.add(_SHARED_SEGMENT)
            self._purge_accounts(self.erasures.add(updates.erasures))
        # Terms that no window uses are removed when the shared segment is next built.
        self.term_dictionary.add(updates.term_strings)
        self._store_updates(updates.drop_erased(self.erasures))

    def pop_erased_entries(self) -> list[EntryIdentifier]:
        """Remove and return the entries that erases have dropped. Reactions in any shard may still quote them."""
        erased_entries = self._erased_entries
        self._erased_entries = []
        return erased_entries

    def get_networks(self) -> list[str]:
        """Return the names of the networks that have an account in this shard."""
        return sorted(+self._account_counts)

    def get_names(self, account_indices: AccountIndices) -> list[str]:
        """Return each account's "network/account", or an empty string if it is erased."""
        names = self._names.view.take(account_indices)
        data = names.data.tobytes()
        ends = names.start + names.size
        return [data[start:end].decode() for start, end in zip(names.start.tolist(), ends.tolist(), strict=True)]

    def get_account_networks(self, account_indices: AccountIndices) -> list[str]:
        """Return the name of each account's network, or an empty string if the account is erased."""
        return [name.partition("/")[0] for name in self.get_names(account_indices)]

    def get_windows(self, account_indices: AccountIndices) -> Windows:
        """Return a copy of these accounts' windows, oldest entry first, without deleted entries."""
        self._compact_accounts(account_indices)
        return self._windows.take(account_indices).select_content()

    def get_followed_keys(self, account_indices: AccountIndices) -> Ragged:
        """Return the keys that each account follows, in ascending order."""
        self._compact_accounts(account_indices)
        follows = self._follows.view.take(account_indices)
        follows = follows.filter_items(~follows.data["ended"])
        return Ragged(follows.start, follows.size, follows.data["target"].copy())

    def get_interaction_targets(self, account_indices: AccountIndices) -> Ragged:
        """Return the keys that each account mentions or reacts to, with duplicates."""
        self._compact_accounts(account_indices)
        targets = self._windows.interaction_targets.view.take(account_indices)
        return targets.filter_items(targets.data >= 0)

    def get_token_counts(self) -> CountArray:
        """Return the number of tokens in every account's window."""
        self._compact_all_accounts()
        return self._windows.tokens.size[: len(self)]

    def get_evidence_levels(self, account_indices: AccountIndices) -> Array:
        """Return each account's `EvidenceLevel`."""
        self._compact_accounts(account_indices)
        is_described = self._windows.entries.size[account_indices] > 0
        for row in np.flatnonzero(~is_described).tolist():
            attributes = self.attributes[account_indices[row]]
            if attributes != EMPTY_ATTRIBUTES:
                is_described[row] = is_description(attributes)
        levels = np.where(self._follows.size[account_indices] > 0, EvidenceLevel.FOLLOWS_ONLY, EvidenceLevel.BARE)
        return np.where(is_described, EvidenceLevel.DESCRIBED, levels).astype(np.int8)

    def get_all_indices(self) -> AccountIndices:
        """Return the indices of all accounts, including erased ones."""
        return np.arange(len(self))

    def compute_training_size(self) -> int:
        """Return the total number of accounts, profiles, attributes, entries and follows, excluding duplicates."""
        self._compact_all_accounts()
        return len(self) + self._profile_count + self._record_count

    def get_labelled_indices(self) -> AccountIndices:
        """Return the accounts that store labels."""
        return np.array(sorted(self._labelled_indices), np.int64)

    def get_dirty_indices(self) -> AccountIndices:
        """Return the accounts that have changed since their last feature extraction, in ascending order.

        Until the next update, reading an account then changes nothing, so threads can extract features concurrently.
        """
        self._compact_all_accounts()
        return np.sort(self.change_tracker.dirty_set.get_indices())

    def pop_changes(self, account_indices: AccountIndices) -> Changes:
        """Return the changes of these distinct accounts since they were last popped, and mark the accounts clean."""
        self._compact_accounts(account_indices)
        content_counts = self._windows.count_content_entries(account_indices)
        return self.change_tracker.pop_changes(account_indices, self._count_records(account_indices), content_counts)

    def expire_entries(self) -> None:
        """Remove the entries that are older than `max_age`."""
        min_time = self._get_min_entry_time()
        if self._oldest_entry_time >= min_time:
            return
        account_indices = np.flatnonzero(self._oldest_entry_times < min_time)
        expired_indices = account_indices[self._windows.find_oldest_times(account_indices) < min_time]
        self._mark_dirty(expired_indices, ALL_FEATURES)
        self._uncompacted_counts[expired_indices] += 1
        self._compact_accounts(expired_indices)
        self._oldest_entry_times[account_indices] = self._windows.find_oldest_times(account_indices)
        self._oldest_entry_time = int(self._oldest_entry_times.min())

    def export_accounts(self, account_indices: AccountIndices) -> UpdateBatch:
        """Return the updates that rebuild these accounts in another shard, with the strings of their terms."""
        updates = self._build_updates(account_indices)
        updates.terms, updates.strings = self.term_dictionary.select_terms(updates.tokens)
        return updates

    def estimate_snapshot_bytes(self) -> int:
        """Return the approximate total size of the encoded segments, without compacting any account."""
        record_bytes = _ESTIMATED_RECORD_BYTES * self._record_count + _ESTIMATED_ACCOUNT_BYTES * len(self)
        return record_bytes + np.dtype(np.uint32).itemsize * int(self._windows.tokens.size.sum())

    def release_memory(self) -> None:
        """Return the unused memory that bulk updates have left. It can copy all entries and follows."""
        self._windows.release_memory()
        self._follows.release_memory()

    def build_segment(self, segment_number: int) -> UpdateBatch:
        """Return one segment of a snapshot. Applying all SEGMENT_COUNT segments to a new shard rebuilds this one."""
        if segment_number != _SHARED_SEGMENT:
            return self._build_updates(np.flatnonzero(_get_segment_numbers(self.key_index.keys) == segment_number))
        segment = self._build_updates(EMPTY_INDICES)
        self._compact_all_accounts()
        stored_tokens = self._windows.tokens.free_unused_codes()
        segment.terms, segment.strings = self.term_dictionary.select_terms(stored_tokens)
        segment.erasures = self.erasures.rows.copy()
        self.term_dictionary = TermDictionary(segment.term_strings)
        return segment

    def _store_updates(self, updates: UpdateBatch) -> None:
        self._store_names(updates)
        if len(updates.entries):
            self._store_entries(updates)
        if len(updates.follows):
            self._store_follows(updates)
        if updates.attribute_updates:
            self._store_attributes(updates.attribute_updates)

    def _store_names(self, updates: UpdateBatch) -> None:
        account_indices = self._register_keys(updates.keys)
        is_new = self._names.size[account_indices] == 0
        if not is_new.any():
            return
        new_names = updates.names.take(is_new)
        self._names.set_rows(account_indices[is_new], new_names)
        self._account_counts.update(count_accounts_by_network(new_names))
        self._mark_dirty(account_indices[is_new], ALL_FEATURES | HIGH_PRIORITY)

    def _store_entries(self, updates: UpdateBatch) -> None:
        author_indices = self._register_keys(updates.author_keys)
        self._windows.append(author_indices, updates.entries, updates.tokens, updates.interaction_targets)
        self.change_tracker.record_entries(author_indices, updates.entries)
        if self._max_age is not None:
            times = np.where(updates.entries["time"] == UNDATED, NEVER_EXPIRES, updates.entries["time"])
            np.minimum.at(self._oldest_entry_times, author_indices, times)
            self._oldest_entry_time = min(self._oldest_entry_time, int(times.min()))
        self._register_appended_records(author_indices)

    def _store_follows(self, updates: UpdateBatch) -> None:
        follower_indices = self._register_keys(updates.follower_keys)
        self._follows.append_items(follower_indices, updates.follows)
        self.change_tracker.record_changes(follower_indices, EDGES)
        self._register_appended_records(follower_indices)

    def _register_appended_records(self, account_indices: AccountIndices) -> None:
        """Count a new entry or follow for each of `account_indices`, and compact the accounts that have many."""
        self._record_count += len(account_indices)
        self._mark_segments_dirty(account_indices)
        np.add.at(self._uncompacted_counts, account_indices, np.int32(1))
        account_indices = account_indices[self._uncompacted_counts[account_indices] > MAX_ENTRIES]
        if len(account_indices):
            needs_compaction = self._uncompacted_counts[account_indices] > self._count_records(account_indices) // 2
            self._compact_accounts(np.unique(account_indices[needs_compaction]))

    def _store_attributes(self, attribute_updates: list[AttributeUpdate]) -> None:
        updates_by_key = defaultdict(list)
        for update in attribute_updates:
            updates_by_key[update.key].append(update)
        account_indices = self._register_keys(np.array(list(updates_by_key), np.int64))
        high_priority_indices: list[int] = []
        low_priority_indices: list[int] = []
        for account_index, updates in zip(account_indices.tolist(), updates_by_key.values(), strict=True):
            attributes = merge_attributes(self.attributes[account_index], updates)
            if attributes == self.attributes[account_index]:
                continue
            self._replace_attributes(account_index, attributes)
            if any(map(has_high_priority_field, updates)):
                high_priority_indices.append(account_index)
            else:
                low_priority_indices.append(account_index)
            if LABEL_PREFIX.encode() in attributes and any(update.field.startswith(LABEL_PREFIX) for update in updates):
                self._labelled_indices.add(account_index)
        self._mark_dirty(np.array(high_priority_indices, np.int64), ALL_FEATURES | HIGH_PRIORITY)
        self._mark_dirty(np.array(low_priority_indices, np.int64), ALL_FEATURES)

    def _replace_attributes(self, account_index: int, attributes: bytes) -> None:
        previous = self.attributes[account_index]
        self._profile_count += (attributes != EMPTY_ATTRIBUTES) - (previous != EMPTY_ATTRIBUTES)
        self._record_count += count_custom_attributes(attributes) - count_custom_attributes(previous)
        self.label_count += len(decode_labels(attributes)) - len(decode_labels(previous))
        self.attributes[account_index] = attributes

    def _register_keys(self, keys: AccountKeys) -> AccountIndices:
        """Return the index of each of `keys`, allocating empty state for each new one."""
        account_indices = self.key_index.add(keys)
        account_count = len(self)
        if account_count > len(self.attributes):
            self.attributes += [EMPTY_ATTRIBUTES] * (account_count - len(self.attributes))
            self.change_tracker.ensure_capacity(account_count)
            self._uncompacted_counts = ensure_capacity(self._uncompacted_counts, account_count)
            if self._max_age is not None:
                self._oldest_entry_times = ensure_capacity(self._oldest_entry_times, account_count, NEVER_EXPIRES)
            self._names.ensure_row_count(account_count)
            self._windows.ensure_row_count(account_count)
            self._follows.ensure_row_count(account_count)
        return account_indices

    def _count_records(self, account_indices: AccountIndices) -> Array:
        """Return the number of entries and follows that are stored for each account."""
        return self._windows.entries.size[account_indices] + self._follows.size[account_indices]

    def _mark_dirty(self, account_indices: AccountIndices, flags: int) -> None:
        if len(account_indices):
            self.change_tracker.record_changes(account_indices, flags)
            self._mark_segments_dirty(account_indices)

    def _mark_segments_dirty(self, account_indices: AccountIndices) -> None:
        if len(self.dirty_segments) < SEGMENT_COUNT:
            segment_numbers = _get_segment_numbers(self.key_index.keys[account_indices])
            self.dirty_segments.add(_SHARED_SEGMENT)
            self.dirty_segments.update(np.flatnonzero(np.bincount(segment_numbers)).tolist())

    def _get_min_entry_time(self) -> int:
        return UNDATED if self._max_age is None else get_current_time() - self._max_age

    def _compact_accounts(self, account_indices: AccountIndices) -> None:
        """Bring the windows and follows of these accounts to their canonical form."""
        account_indices = account_indices[self._uncompacted_counts[account_indices] > 0]
        if not len(account_indices):
            return
        account_indices = union_sorted(account_indices)
        previous_counts = self._count_records(account_indices)
        for compaction in self._windows.compact_windows(account_indices, self._get_min_entry_time()):
            self.change_tracker.record_compaction(compaction)
        compact_follows(self._follows.view, account_indices)
        self._record_count -= int((previous_counts - self._count_records(account_indices)).sum())
        self._uncompacted_counts[account_indices] = 0

    def _compact_all_accounts(self) -> None:
        self._compact_accounts(self.change_tracker.dirty_set.get_indices())

    def _export_attributes(self, account_indices: AccountIndices) -> list[AttributeUpdate]:
        keys = self.key_index.keys[account_indices]
        return [
            AttributeUpdate(key, field, update_time, value)
            for key, account_index in zip(keys.tolist(), account_indices.tolist(), strict=True)
            for field, (update_time, value) in decode_attributes(self.attributes[account_index]).items()
        ]

    def _build_updates(self, account_indices: AccountIndices) -> UpdateBatch:
        """Return the updates that rebuild these accounts, in key order and without term strings."""
        account_indices = account_indices[self._names.size[account_indices] > 0]
        account_indices = account_indices[np.argsort(self.key_index.keys[account_indices])]
        self._compact_accounts(account_indices)
        keys = self.key_index.keys[account_indices]
        entries, tokens, targets = self._windows.take(account_indices)
        follows = self._follows.view.take(account_indices)
        return UpdateBatch(
            keys=keys,
            names=self._names.view.take(account_indices),
            attribute_updates=self._export_attributes(account_indices),
            author_keys=np.repeat(keys, entries.size),
            entries=entries.data,
            tokens=tokens.data,
            interaction_targets=targets.data,
            follower_keys=np.repeat(keys, follows.size),
            follows=follows.data,
            erasures=np.zeros(0, ERASURE_DTYPE),
            terms=np.zeros(0, np.uint32),
            strings=Ragged.empty(0, np.uint8),
        )

    def _purge_accounts(self, keys: AccountKeys) -> None:
        """Remove every account that is or references one of `keys`, and reinsert what the erasures do not cover."""
        if not len(keys):
            return
        account_indices = self._find_affected_indices(keys)
        exported = self._build_updates(account_indices)
        retained = exported.drop_erased(self.erasures)
        self._erased_entries += exported.find_erased_entries(self.erasures)

        self._account_counts.subtract(count_accounts_by_network(exported.names))
        self._record_count -= int(self._count_records(account_indices).sum())
        self._windows.clear(account_indices)
        self._names.size[account_indices] = 0
        self._follows.size[account_indices] = 0
        for account_index in account_indices.tolist():
            self._replace_attributes(account_index, EMPTY_ATTRIBUTES)
            self._labelled_indices.discard(account_index)

        self._store_updates(retained)
        self._mark_dirty(account_indices, ALL_FEATURES | HIGH_PRIORITY)

    def _find_affected_indices(self, keys: AccountKeys) -> AccountIndices:
        """Return the accounts that have one of `keys`, or that label, follow, mention or react to one."""
        key_set = set(keys.tolist())
        label_updates = self._export_attributes(self.get_labelled_indices())
        labelling_keys = [update.key for update in label_updates if update.referenced_key in key_set]
        all_indices = self.get_all_indices()
        follows = self._follows.view.take(all_indices)
        targets = self._windows.interaction_targets.view.take(all_indices)
        index_arrays = [
            self.key_index.get(np.array([*key_set, *labelling_keys])),
            follows.get_row_indices()[np.isin(follows.data["target"], keys)],
            targets.get_row_indices()[np.isin(targets.data, keys)],
        ]
        return np.setdiff1d(np.concatenate(index_arrays), [-1])


def _get_segment_numbers(keys: AccountKeys) -> Array:
    """Return each account's snapshot segment. It uses the key's high bits, so that it is independent of the shard."""
    return 1 + (keys >> 32) % (SEGMENT_COUNT - 1)
