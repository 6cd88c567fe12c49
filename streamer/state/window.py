"""Each account's sliding window of entries. An entry is stored as a small record and its tokens, never as text."""

from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, Ragged, RaggedBuffer, argsort_stable, kernel, kernel_no_alloc
from streamer.arrays.dictionary_encoding import DictionaryEncodedRows
from streamer.arrays.key_index import create_buckets, find_bucket
from streamer.arrays.types import AccountIndices, AccountKeys, CountArray, Indices, Mask, Timestamps, Tokens
from streamer.decoding import UNDATED

MAX_ENTRIES = 1000
MAX_MENTIONS = 32
POST, SHARE, LIKE, COMMENT, DELETE, DELETED = range(6)
"""The kinds of entry. DELETE is a tombstone, which never expires. DELETED is a version without content, which
supersedes older versions: a reaction to an erased account, or an undated entry that a dated edit replaced."""
_MAX_DIGEST = 2**32 - 1
_UNLIMITED_DURATION = -1
_UNORDERED = -1
NEVER_EXPIRES = 2**63 - 1

# The field names are stored.
ENTRY_DTYPE = np.dtype(
    [
        ("id", "i8"),  # A hash of the entry's id.
        ("time", "i8"),
        ("digest", "u4"),  # A hash of the content, which breaks ties between two versions with the same time.
        ("kind", "u1"),
        ("tokens", "u1"),  # The number of tokens.
        ("contacts", "u1"),  # The number of interaction targets: the accounts that it mentions or reacts to.
        ("reacts", "?"),  # Whether the first target is what it reacts to: an account, or an entry's negative key.
    ]
)


class Windows(NamedTuple):
    """A row for each account in each field. An account's tokens and interaction targets are in entry order."""

    entries: Ragged
    tokens: Ragged
    interaction_targets: Ragged

    def take(self, rows: Indices) -> Windows:
        """Return a contiguous copy of `rows`."""
        return Windows(self.entries.take(rows), self.tokens.take(rows), self.interaction_targets.take(rows))

    def select_content(self) -> Windows:
        """Return these windows without tombstones, DELETED versions and the targets that are not accounts."""
        entries, tokens, targets = self
        has_content = entries.data["kind"] < DELETE
        if not has_content.all():
            entries = entries.filter_items(has_content)
        is_account = targets.data >= 0
        if not is_account.all():
            records = entries.data.copy()
            entry_indices = np.repeat(np.arange(len(records)), records["contacts"])[~is_account]
            records["contacts"][entry_indices] -= 1
            records["reacts"][entry_indices] = False
            entries = entries._replace(data=records)
            targets = targets.filter_items(is_account)
        return Windows(entries, tokens, targets)


class Compaction(NamedTuple):
    """The entries that `WindowStore.compact_windows` removed, for some accounts whose windows it may have changed."""

    account_indices: AccountIndices
    superseded_counts: CountArray  # Duplicates, and versions that another version or a tombstone replaces.
    evicted_counts: CountArray  # Those that are outside the window, or have expired.
    is_rewritten: Mask  # Whether an entry had two different versions, or has expired.


class WindowStore:
    """Stores the windows of a shard's accounts.

    Entries are appended in arrival order. `compact_windows` brings a window to its canonical form, oldest entry first.
    """

    def __init__(self, duration: int | None) -> None:
        """`duration` is a window's length in microseconds, or None for no limit."""
        self._duration = _UNLIMITED_DURATION if duration is None else duration
        self.entries = RaggedBuffer(ENTRY_DTYPE)
        self.tokens = DictionaryEncodedRows()
        self.interaction_targets = RaggedBuffer(np.int64)

    def take(self, account_indices: AccountIndices) -> Windows:
        """Return a contiguous copy of these accounts' windows, as stored."""
        return Windows(
            self.entries.view.take(account_indices),
            self.tokens.take(account_indices),
            self.interaction_targets.view.take(account_indices),
        )

    def ensure_row_count(self, account_count: int) -> None:
        """Add empty windows until there are at least `account_count`."""
        self.entries.ensure_row_count(account_count)
        self.tokens.ensure_row_count(account_count)
        self.interaction_targets.ensure_row_count(account_count)

    def append(self, account_indices: AccountIndices, entries: Array, tokens: Tokens, targets: AccountKeys) -> None:
        """Append one of `entries` to each of `account_indices`. `tokens` and `targets` are those of all entries."""
        self.entries.append_items(account_indices, entries)
        self.tokens.append(account_indices, Ragged.from_sizes(entries["tokens"], tokens))
        if len(targets):
            self.interaction_targets.append(account_indices, Ragged.from_sizes(entries["contacts"], targets))

    def clear(self, account_indices: AccountIndices) -> None:
        """Remove all entries of these accounts."""
        self.entries.size[account_indices] = 0
        self.tokens.clear(account_indices)
        self.interaction_targets.size[account_indices] = 0

    def count_content_entries(self, account_indices: AccountIndices) -> CountArray:
        """Return the number of each account's entries that are neither tombstones nor DELETED."""
        return _summarize_entries(self.entries.view, account_indices)[0]

    def find_oldest_times(self, account_indices: AccountIndices) -> Timestamps:
        """Return the time of each account's oldest entry that can expire, or NEVER_EXPIRES."""
        return _summarize_entries(self.entries.view, account_indices)[1]

    def compact_windows(self, account_indices: AccountIndices, min_time: int) -> list[Compaction]:
        """Remove duplicate, superseded and deleted entries, and those outside the window or before `min_time`."""
        prefix_sizes = _measure_evicted_prefixes(self.entries.view, account_indices, self._duration, min_time)
        has_prefix = prefix_sizes > 0
        is_unordered = prefix_sizes == _UNORDERED
        compactions = []
        if has_prefix.any():
            compactions.append(self._evict_prefixes(account_indices[has_prefix], prefix_sizes[has_prefix], min_time))
        if is_unordered.any():
            compactions.append(self._rebuild_windows(account_indices[is_unordered], min_time))
        return compactions

    def release_memory(self) -> None:
        """See `RaggedBuffer.release_memory`."""
        self.entries.release_memory()
        self.tokens.release_memory()
        self.interaction_targets.release_memory()

    def _evict_prefixes(self, account_indices: AccountIndices, sizes: CountArray, min_time: int) -> Compaction:
        """Remove the first `sizes` entries of these windows, except for the tombstones."""
        prefixes = Ragged(self.entries.start[account_indices], sizes, self.entries.data).take(np.arange(len(sizes)))
        is_tombstone = prefixes.data["kind"] == DELETE
        tombstones = prefixes.filter_items(is_tombstone)
        evicted_counts = sizes - tombstones.size
        self.entries.remove_prefixes(account_indices, evicted_counts)
        offsets = np.repeat(self.entries.start[account_indices] - tombstones.start, tombstones.size)
        self.entries.data[offsets + np.arange(len(offsets))] = tombstones.data

        token_counts = np.add.reduceat(prefixes.data["tokens"], prefixes.start, dtype=np.int64)
        self.tokens.remove_prefixes(account_indices, token_counts)
        target_counts = np.add.reduceat(prefixes.data["contacts"], prefixes.start, dtype=np.int64)
        self.interaction_targets.remove_prefixes(account_indices, target_counts)

        is_expired = (prefixes.data["time"] > UNDATED) & (prefixes.data["time"] < min_time) & ~is_tombstone
        has_expired = np.logical_or.reduceat(is_expired, prefixes.start)
        return Compaction(account_indices, np.zeros_like(sizes), evicted_counts, has_expired)

    def _rebuild_windows(self, account_indices: AccountIndices, min_time: int) -> Compaction:
        entries = self.entries.view.take(account_indices)
        kept_positions, kept_counts, evicted_counts, is_rewritten, is_changed = _plan_compaction(
            entries, self._duration, min_time
        )
        superseded_counts = entries.size - kept_counts - evicted_counts
        compaction = Compaction(account_indices, superseded_counts, evicted_counts, is_rewritten)
        if not is_changed.any():
            return compaction
        account_indices = account_indices[is_changed]
        entries = entries.take(is_changed)
        positions = Ragged.from_sizes(kept_counts, kept_positions).take(is_changed)
        kept_indices = positions.data + np.repeat(entries.start, positions.size)

        kept_entries = entries.data[kept_indices]
        is_deleted = kept_entries["kind"] == DELETED
        for field in ("tokens", "contacts", "reacts"):
            kept_entries[field][is_deleted] = 0
        content_indices = kept_indices[~is_deleted]
        tokens_by_entry = Ragged.from_sizes(entries.data["tokens"], self.tokens.take(account_indices).data)
        targets = self.interaction_targets.view.take(account_indices)
        targets_by_entry = Ragged.from_sizes(entries.data["contacts"], targets.data)

        self.clear(account_indices)
        self.append(
            np.repeat(account_indices, positions.size),
            kept_entries,
            tokens_by_entry.take(content_indices).data,
            targets_by_entry.take(content_indices).data,
        )
        return compaction


@kernel
def _summarize_entries(entries: Ragged, account_indices: AccountIndices) -> tuple[CountArray, Timestamps]:
    """Return the results of `count_content_entries` and of `find_oldest_times`."""
    content_counts = np.zeros(len(account_indices), np.int64)
    oldest_times = np.empty(len(account_indices), np.int64)
    for row, account in enumerate(account_indices):
        content_count = 0
        oldest_time = NEVER_EXPIRES
        for i in range(entries.start[account], entries.start[account] + entries.size[account]):
            entry = entries.data[i]
            content_count += entry["kind"] < DELETE
            if entry["kind"] != DELETE and entry["time"] != UNDATED:
                oldest_time = min(oldest_time, entry["time"])
        content_counts[row] = content_count
        oldest_times[row] = oldest_time
    return content_counts, oldest_times


@kernel_no_alloc
def _is_ordered(window: Array, ids: Array, buckets: Array) -> bool:
    """Return whether `window` is sorted by time and id, and has distinct ids and no DELETED version.

    `ids` and the empty `buckets` are scratch space.
    """
    is_ordered = True
    previous_time = UNDATED
    for i in range(len(window)):
        entry = window[i]
        ids[i] = entry["id"]
        bucket = find_bucket(buckets, ids, ids[i], ids[i])
        is_ordered &= (buckets[bucket] < 0) & (entry["kind"] != DELETED)
        if i and entry["time"] <= previous_time:
            is_ordered &= entry["time"] == previous_time and ids[i] > ids[i - 1]
        buckets[bucket] = i
        previous_time = entry["time"]
    return is_ordered


@kernel
def _measure_evicted_prefixes(entries: Ragged, account_indices: AccountIndices, duration: int, min_time: int) -> Array:
    """Return the size of the prefix whose versions each window must lose to be canonical, or _UNORDERED.

    That is usually all that a window needs, and is much cheaper to find than the result of `_plan_compaction`.
    """
    prefix_sizes = np.zeros(len(account_indices), np.int64)
    for row, account in enumerate(account_indices):
        window = entries.data[entries.start[account] : entries.start[account] + entries.size[account]]
        if not _is_ordered(window, np.empty(len(window), np.int64), create_buckets(8 * len(window))):
            prefix_sizes[row] = _UNORDERED
            continue
        version_count = 0
        window_start = UNDATED
        for i in range(len(window) - 1, -1, -1):
            time = window[i]["time"]
            if window[i]["kind"] == DELETE:
                continue
            if not version_count and not prefix_sizes[row]:
                window_start = _compute_window_start(time, duration, min_time)
            if version_count == MAX_ENTRIES or UNDATED < time < window_start:
                prefix_sizes[row] = max(prefix_sizes[row], i + 1)
            elif prefix_sizes[row]:  # An undated entry stays, although a later one does not.
                prefix_sizes[row] = _UNORDERED
                break
            else:
                version_count += 1
    return prefix_sizes


@kernel_no_alloc
def _compute_window_start(window_end: int, duration: int, min_time: int) -> int:
    return max(min_time, window_end - duration if duration >= 0 else UNDATED)


@kernel_no_alloc
def _is_preferred_version(entries: Array, index: int, other_index: int) -> bool:
    """Return whether version `index` of an entry supersedes version `other_index`, which is -1 for none.

    The later time wins, and then the greater digest. Of two copies of one version, a DELETED one wins, then one that
    names what it reacts to, then the one with fewer mentions.
    """
    if other_index < 0:
        return True
    entry = entries[index]
    other = entries[other_index]
    if entry["time"] != other["time"]:
        return entry["time"] > other["time"]
    if entry["digest"] != other["digest"]:
        return entry["digest"] > other["digest"]
    if entry["kind"] != other["kind"]:
        return entry["kind"] > other["kind"]
    if entry["reacts"] != other["reacts"]:
        return entry["reacts"]
    return entry["contacts"] < other["contacts"]


@kernel
def _select_latest_versions(entries: Array) -> tuple[Array, bool]:
    """Return the indices of each id's latest tombstone and of its latest version, unless the tombstone covers that.

    An undated version that a dated one replaces becomes DELETED, and is returned too, because it never expires.
    The second result is whether any id has two different versions.
    """
    ids = np.empty(len(entries), np.int64)
    for index in range(len(entries)):
        ids[index] = entries[index]["id"]
    id_order = argsort_stable(ids)
    selected = np.empty(len(entries), np.int64)
    selected_count = 0
    has_edits = False
    version = tombstone = undated_version = -1
    for position in range(len(entries)):
        index = id_order[position]
        if entries[index]["kind"] == DELETE:
            tombstone = index if _is_preferred_version(entries, index, tombstone) else tombstone
        else:
            is_preferred = _is_preferred_version(entries, index, version)
            has_edits |= version >= 0 and (is_preferred or _is_preferred_version(entries, version, index))
            version = index if is_preferred else version
            undated_version = index if entries[index]["time"] == UNDATED else undated_version
        if position + 1 < len(entries) and ids[id_order[position + 1]] == ids[index]:
            continue
        if version >= 0 and tombstone >= 0 and entries[tombstone]["time"] >= entries[version]["time"]:
            version = -1
        if undated_version >= 0 and tombstone < 0 and entries[version]["time"] != UNDATED:
            entries[undated_version]["kind"] = DELETED
            entries[undated_version]["digest"] = _MAX_DIGEST
        else:
            undated_version = -1
        for selected_index in (undated_version, version, tombstone):
            if selected_index >= 0:
                selected[selected_count] = selected_index
                selected_count += 1
        version = tombstone = undated_version = -1
    return selected[:selected_count], has_edits


@kernel
def _select_kept_entries(entries: Array, latest_indices: Array, duration: int, min_time: int) -> Array:
    """Return those of `latest_indices` to keep, oldest first: the window's versions, and every tombstone."""
    times = np.empty(len(latest_indices), np.int64)
    window_end = UNDATED
    for position in range(len(latest_indices)):
        times[position] = entries[latest_indices[position]]["time"]
        if entries[latest_indices[position]]["kind"] != DELETE:
            window_end = max(window_end, times[position])
    window_start = _compute_window_start(window_end, duration, min_time)
    time_order = argsort_stable(times)
    kept_indices = np.empty(len(latest_indices), np.int64)
    first_kept = len(latest_indices)
    version_count = 0
    for position in time_order[::-1]:
        is_tombstone = entries[latest_indices[position]]["kind"] == DELETE
        is_in_window = times[position] >= window_start or times[position] == UNDATED
        if is_tombstone or (is_in_window and version_count < MAX_ENTRIES):
            version_count += not is_tombstone
            first_kept -= 1
            kept_indices[first_kept] = latest_indices[position]
    return kept_indices[first_kept:]


@kernel_no_alloc
def _count_deleted(entries: Array) -> int:
    count = 0
    for entry in entries:
        count += entry["kind"] == DELETED
    return count


@kernel
def _plan_compaction(entries: Ragged, duration: int, min_time: int) -> tuple[Array, Array, Array, Mask, Mask]:
    """Select the entries that each row keeps. This may mark entries as DELETED.

    Returns their positions within their rows, concatenated; each row's number of them; the fields
    `evicted_counts` and `is_rewritten` of `Compaction`; and whether each row changes.
    """
    kept_positions = np.empty(len(entries.data), np.int64)
    kept_counts = np.empty(len(entries.size), np.int64)
    evicted_counts = np.empty(len(entries.size), np.int64)
    is_rewritten = np.empty(len(entries.size), np.bool_)
    is_changed = np.empty(len(entries.size), np.bool_)
    total_count = 0
    for row in range(len(kept_counts)):
        window = entries.data[entries.start[row] : entries.start[row] + entries.size[row]]
        previous_deleted_count = _count_deleted(window)
        latest_positions, has_edits = _select_latest_versions(window)
        positions = _select_kept_entries(window, latest_positions, duration, min_time)
        is_rewritten[row] = has_edits
        for entry in window:
            is_rewritten[row] |= UNDATED < entry["time"] < min_time and entry["kind"] != DELETE
        evicted_counts[row] = len(latest_positions) - len(positions)
        kept_counts[row] = len(positions)
        is_changed[row] = len(positions) != len(window) or _count_deleted(window) != previous_deleted_count
        for i in range(len(positions)):
            is_changed[row] |= positions[i] != i
            kept_positions[total_count] = positions[i]
            total_count += 1
    return kept_positions[:total_count], kept_counts, evicted_counts, is_rewritten, is_changed
