"""The inverted index from the terms of sparse vectors to the accounts that have them."""

from typing import NamedTuple

import numpy as np

from streamer.arrays import (
    Array,
    Ragged,
    RaggedBuffer,
    ensure_capacity,
    kernel,
    kernel_no_alloc,
    map_parallel,
)
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.top_k import find_top_k_threshold
from streamer.arrays.types import AccountIndices, CountArray, Mask, NetworkIndices, NetworkMasks, Scores
from streamer.comparison.index.sparse_vectors import (
    WEIGHT_BY_CODE,
    WEIGHT_CODE_BITS,
    WEIGHT_CODE_COUNT,
    WEIGHT_CODE_MASK,
)
from streamer.comparison.index.top_k import MIN_QUERIES_PER_THREAD, CandidateSelector, select_candidates
from streamer.state.account_registry import AccountRegistry

# A posting holds, from the high bits to the low: a term, a network, a weight code and an account index. Sorting the
# postings therefore builds the index.
_POSTING_BITS = 63
_ACCOUNT_BITS = 25  # `limits.MAX_ACCOUNTS` keeps account indices within this width.
_ACCOUNT_MASK = (1 << _ACCOUNT_BITS) - 1
_NETWORK_BITS = 6
_NETWORK_MASK = (1 << _NETWORK_BITS) - 1
_NETWORK_SHIFT = _ACCOUNT_BITS + WEIGHT_CODE_BITS
_TERM_SHIFT = _NETWORK_SHIFT + _NETWORK_BITS

_MIN_RUN_SIZE_RATIO = 8
"""A new run absorbs the previous run, unless that is more than this many times as long."""
_RUN_SIZE_PADDING = 64
"""This is added to a new run's length for that test, so that very short runs always merge."""
_POSTINGS_PER_BUCKET_BITS = 3

# The columns of `_SortedRuns.runs`.
_RUN_END = 0
_RUN_VERSION = 1


class PostingsUpdate(NamedTuple):
    """All that an `InvertedIndex` needs of some accounts' vectors."""

    account_indices: AccountIndices
    truncated_vectors: Ragged
    inverse_norms: Scores  # Of the whole vectors.


def select_postings(account_indices: AccountIndices, vectors: Ragged, indexed_term_count: int) -> PostingsUpdate:
    """Return the `indexed_term_count` highest-weighted terms of each account's vector."""
    sizes = np.minimum(vectors.size, indexed_term_count)
    inverse_norms = np.empty(len(sizes), np.float32)
    elements = _truncate_vectors(vectors, sizes, WEIGHT_BY_CODE, inverse_norms)
    return PostingsUpdate(account_indices, Ragged.from_sizes(sizes, elements), inverse_norms)


class _SortedRuns(NamedTuple):
    """The arrays of an `InvertedIndex` that the search kernel reads."""

    postings: Array
    runs: Array  # After a row of zeros, for each run: its end in `postings`, and the latest version that it holds.
    bucket_starts: Array  # By the high bits of a posting, where those postings start in the first run.
    versions: Array  # By account, the version of its latest update.


class InvertedIndex:
    """A log-structured inverted index: a few sorted runs of postings, each much shorter than the one before.

    Searches skip an account's outdated postings, and merging runs removes them. A term with more than
    `max_document_frequency` postings for a network in a run gives no candidates there, which bounds a search's cost.
    """

    def __init__(self, registry: AccountRegistry, max_document_frequency: int) -> None:
        self._registry = registry
        self._max_document_frequency = max_document_frequency
        self.indexed_vectors = RaggedBuffer(np.uint32)
        self._inverse_norms = np.zeros(0, np.float32)
        self._postings = np.zeros(0, np.int64)
        self._runs = np.zeros((1, 2), np.int64)
        self._bucket_starts = np.zeros(2, np.uint32)
        self._versions = np.zeros(0, np.int64)
        self._pending_version = 1  # The version of the updates that no run holds yet.
        self._pending_accounts: list[AccountIndices] = []  # Those with that version.

    def update_accounts(self, account_indices: AccountIndices, vectors: Ragged, indexed_term_count: int) -> Scores:
        """Index the `indexed_term_count` highest-weighted terms of each vector. See `replace_postings`."""
        return self.replace_postings(select_postings(account_indices, vectors, indexed_term_count))

    def has_postings(self, account_indices: AccountIndices) -> Mask:
        """Return whether each account has an indexed term."""
        return self.indexed_vectors.size[account_indices] > 0

    def replace_postings(self, update: PostingsUpdate) -> Scores:
        """Replace the indexed terms of the accounts in `update`. Returns the changed fraction of each one's terms."""
        account_indices, truncated_vectors, inverse_norms = update
        account_count = len(self._registry)
        self.indexed_vectors.ensure_row_count(account_count)
        self._versions = ensure_capacity(self._versions, account_count)
        self._inverse_norms = ensure_capacity(self._inverse_norms, account_count)
        self._inverse_norms[account_indices] = inverse_norms
        changed_fractions = _compute_changed_fractions(self.indexed_vectors.view, account_indices, truncated_vectors)
        changed_indices = account_indices[self.indexed_vectors.update_rows(account_indices, truncated_vectors)]
        new_indices = changed_indices[self._versions[changed_indices] != self._pending_version]
        if len(new_indices):
            self._versions[new_indices] = self._pending_version
            self._pending_accounts.append(new_indices)
        return changed_fractions

    def find_candidates(
        self, account_indices: AccountIndices, eligible_network_masks: NetworkMasks, top_k: int, xor_mask: int = 0
    ) -> CandidateLists:
        """Return each account's `top_k` eligible candidates on each network, by cosine over the indexed terms.

        The elements of a query's vector are XORed with `xor_mask` before they are looked up.
        """
        self._flush_updates()
        index = _SortedRuns(self._postings, self._runs, self._bucket_starts, self._versions)

        def search_chunk(queries: AccountIndices) -> CandidateLists:
            selector = CandidateSelector.from_registry(
                self._registry, eligible_network_masks, self._inverse_norms, len(queries), top_k
            )
            vectors = self.indexed_vectors.view
            row_count = _search_runs(
                index, vectors, xor_mask, WEIGHT_BY_CODE, queries, self._max_document_frequency, selector
            )
            return selector.get_candidate_lists(row_count)

        return map_parallel(search_chunk, account_indices, min_chunk_size=MIN_QUERIES_PER_THREAD)

    def _flush_updates(self) -> None:
        """Write the pending updates as a new run, merged with the previous runs that are not much longer."""
        if not self._pending_accounts:
            return
        accounts = np.concatenate(self._pending_accounts)
        self._pending_accounts = []
        runs = self._runs
        start = int(runs[-1, _RUN_END])
        end = start + int(self.indexed_vectors.size[accounts].sum())
        self._postings = ensure_capacity(self._postings, end)
        new_run = self._postings[start:end]
        _write_postings(self.indexed_vectors.view, accounts, self._registry.network_indices, new_run)
        new_run.sort()
        while len(runs) > 1:
            previous_start = int(runs[-2, _RUN_END])
            previous_end = int(runs[-1, _RUN_END])
            if previous_end - previous_start > _MIN_RUN_SIZE_RATIO * (end - start + _RUN_SIZE_PADDING):
                break
            end = previous_start + _merge_runs(
                self._postings[previous_start:end],
                previous_end - previous_start,
                self._versions,
                int(runs[-1, _RUN_VERSION]),
                self._postings[start:end].copy(),
            )
            start = previous_start
            runs = runs[:-1]

        if len(runs) == 1:
            bucket_bits = max(end.bit_length() - _POSTINGS_PER_BUCKET_BITS, 1)
            self._bucket_starts = np.zeros((1 << bucket_bits) + 1, np.uint32 if end < 1 << 32 else np.int64)
            _fill_bucket_starts(self._postings[:end], _POSTING_BITS - bucket_bits, self._bucket_starts)
        self._runs = np.vstack([runs, [end, self._pending_version]])
        self._pending_version += 1


@kernel_no_alloc
def _merge_runs(postings: Array, old_count: int, versions: Array, old_version: int, new_run: Array) -> int:
    """Merge `new_run` into the run `postings[:old_count]`, less its outdated postings. Returns the merged length."""
    kept_count = 0
    for i in range(old_count):
        posting = postings[i]
        postings[np.uint64(kept_count)] = posting
        kept_count += versions[np.uint64(posting & _ACCOUNT_MASK)] <= old_version
    i = kept_count - 1
    for j in range(len(new_run) - 1, -1, -1):
        while i >= 0 and postings[np.uint64(i)] > new_run[j]:
            postings[np.uint64(i + j + 1)] = postings[np.uint64(i)]
            i -= 1
        postings[i + j + 1] = new_run[j]
    return kept_count + len(new_run)


@kernel_no_alloc
def _fill_bucket_starts(postings: Array, shift: int, starts: Array) -> None:
    """Write to the zeroed `starts` where each value of `posting >> shift` starts in sorted `postings`, then the end."""
    for i in range(len(postings)):
        starts[np.uint64((postings[i] >> shift) + 1)] = i + 1
    for bucket in range(1, len(starts)):
        starts[bucket] = max(starts[bucket], starts[bucket - 1])


@kernel
def _truncate_vectors(vectors: Ragged, sizes: CountArray, weight_by_code: Array, inverse_norms: Array) -> Array:
    """Return the `sizes[row]` highest-weighted elements of each row, and set `inverse_norms` from the whole vectors."""
    elements = np.empty(sum(sizes) + 1, np.uint32)
    histogram = np.empty(WEIGHT_CODE_COUNT, np.int64)
    element_count = 0
    for row in range(len(sizes)):
        vector = vectors.data[vectors.start[row] : vectors.start[row] + vectors.size[row]]
        for i in range(WEIGHT_CODE_COUNT):
            histogram[i] = 0
        for element in vector:
            histogram[element & WEIGHT_CODE_MASK] += 1
        squared_norm = 0.0
        for i in range(WEIGHT_CODE_COUNT):
            squared_norm += histogram[i] * weight_by_code[i] ** 2
        threshold, remaining_ties = find_top_k_threshold(histogram, sizes[row])
        for element in vector:
            weight_code = element & WEIGHT_CODE_MASK
            remaining_ties -= weight_code == threshold
            elements[np.uint64(element_count)] = element
            element_count += (weight_code > threshold) | ((weight_code == threshold) & (remaining_ties >= 0))
        inverse_norms[row] = 1 / np.sqrt(squared_norm + 1e-9)
    return elements[:element_count]


@kernel
def _compute_changed_fractions(old: Ragged, account_indices: AccountIndices, new: Ragged) -> Scores:
    """Return the fraction of each account's terms that `old` and `new` do not share. Both are sorted by term."""
    fractions = np.empty(len(account_indices), np.float32)
    for row in range(len(account_indices)):
        account = account_indices[row]
        i = old.start[account]
        end = old.start[account] + old.size[account]
        shared_count = 0
        for element in new.data[new.start[row] : new.start[row] + new.size[row]]:
            while i < end and old.data[i] >> WEIGHT_CODE_BITS < element >> WEIGHT_CODE_BITS:
                i += 1
            shared_count += i < end and old.data[i] >> WEIGHT_CODE_BITS == element >> WEIGHT_CODE_BITS
        fractions[row] = 1 - shared_count / max(old.size[account], new.size[row], 1)
    return fractions


@kernel_no_alloc
def _write_postings(
    vectors: Ragged, account_indices: AccountIndices, network_indices: NetworkIndices, postings: Array
) -> None:
    posting_count = 0
    for account in account_indices:
        for i in range(vectors.start[account], vectors.start[account] + vectors.size[account]):
            element = np.int64(vectors.data[i])
            list_key = (element >> WEIGHT_CODE_BITS) << _TERM_SHIFT | network_indices[account] << _NETWORK_SHIFT
            postings[posting_count] = list_key | (element & WEIGHT_CODE_MASK) << _ACCOUNT_BITS | account
            posting_count += 1


@kernel_no_alloc
def _bisect_right(postings: Array, low: int, high: int, bound: int) -> int:
    """Return the index of the first posting in `postings[low:high]` that exceeds `bound`, or `high`."""
    while low < high:
        middle = (low + high) >> 1
        is_before = postings[middle] <= bound
        low = middle + 1 if is_before else low
        high = high if is_before else middle
    return low


@kernel
def _search_runs(
    index: _SortedRuns,
    vectors: Ragged,
    xor_mask: int,
    weight_by_code: Array,
    queries: AccountIndices,
    max_document_frequency: int,
    selector: CandidateSelector,
) -> int:
    """Score candidates term at a time, write each query's top-k to `selector`, and return the number of result rows."""
    postings, runs, bucket_starts, versions = index
    masks = selector.eligible_network_masks
    scores = selector.scores
    scored_accounts = selector.scored_accounts
    bucket_shift = _POSTING_BITS
    while 1 << (_POSTING_BITS - bucket_shift) < len(bucket_starts) - 1:
        bucket_shift -= 1

    row_count = 0
    for query in queries:
        scored_count = 0
        term_count = vectors.size[query] if masks[query] else 0
        for i in range(vectors.start[query], vectors.start[query] + term_count):
            term = np.int64(vectors.data[i] ^ xor_mask) >> WEIGHT_CODE_BITS
            query_weight = weight_by_code[vectors.data[i] & WEIGHT_CODE_MASK]
            for run in range(1, len(runs)):
                position = runs[run - 1, _RUN_END]
                end = runs[run, _RUN_END]
                if run == 1:
                    bucket = term << _TERM_SHIFT >> bucket_shift
                    position = np.int64(bucket_starts[bucket])
                    end = np.int64(bucket_starts[bucket + 1])
                position = _bisect_right(postings, position, end, (term << _TERM_SHIFT) - 1)

                # Each iteration reads or skips the term's posting list for one network.
                while position < end and postings[position] >> _TERM_SHIFT == term:
                    list_bound = postings[position] | ((1 << _NETWORK_SHIFT) - 1)
                    network = postings[position] >> _NETWORK_SHIFT & _NETWORK_MASK
                    limit_position = position + max_document_frequency
                    is_too_frequent = limit_position < end and postings[limit_position] <= list_bound
                    if is_too_frequent or not (masks[query] >> network) & 1:
                        position = _bisect_right(postings, position + 1, end, list_bound)
                    while position < end and postings[position] <= list_bound:
                        candidate = postings[position] & _ACCOUNT_MASK
                        # A posting is outdated if a later run holds its account. A sole run has no such posting.
                        if len(runs) == 2 or versions[candidate] <= runs[run, _RUN_VERSION]:
                            scored_accounts[scored_count] = candidate
                            scored_count += scores[candidate] == 0
                            weight_code = postings[position] >> _ACCOUNT_BITS & WEIGHT_CODE_MASK
                            scores[candidate] += query_weight * weight_by_code[weight_code]
                        position += 1
        row_count = select_candidates(selector, query, scored_accounts[:scored_count], row_count)
    return row_count
