"""Truncated and quantised TF-IDF vectors.

A vector is a row of 32-bit elements in ascending order of term. An element is the high 26 bits of a term, followed by a
weight code: the term's weight on a logarithmic scale.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, Ragged, RaggedBuffer, ensure_capacity, kernel, kernel_no_alloc
from streamer.arrays.prefetch import prefetch_ragged_row
from streamer.arrays.top_k import find_top_k_threshold
from streamer.arrays.types import AccountIndices, CountArray, FeatureMatrix, Mask, Scores, TermHashes
from streamer.comparison.index.document_frequencies import (
    DOCUMENT_FREQUENCY_BY_CODE,
    SINGLE_NETWORK_FLAG,
    DocumentFrequencies,
    look_up_codes,
)
from streamer.comparison.index.term_counts import MAX_FIELDS, TERM_HASH_BITS, TermCounts

WEIGHT_CODE_BITS = 6
WEIGHT_CODE_COUNT = 1 << WEIGHT_CODE_BITS
WEIGHT_CODE_MASK = WEIGHT_CODE_COUNT - 1
_MIN_WEIGHT = 0.25
_WEIGHT_CODES_PER_NAT = 12
WEIGHT_BY_CODE = (_MIN_WEIGHT * np.exp(np.arange(WEIGHT_CODE_COUNT) / _WEIGHT_CODES_PER_NAT)).astype(np.float32)

_SINGLE_NETWORK_DISCOUNT = 0.4
"""The IDF factor of a term that only one network used at training time.

Such terms rank after all others but are not dropped, because they may yet appear on another network.
"""
_IDF_SMOOTHING = 8
_MIN_INVERSE_FREQUENCY = 1.01
_MAX_TERM_FREQUENCY = 255
_MIN_CHUNK_SIZE = 32
_END_TERM = 1 << 32
"""It exceeds every term."""
_BUCKET_COUNT = 1 << 13
_BUCKET_MASK = _BUCKET_COUNT - 1


class MergeableVectors(NamedTuple):
    """Vectors, with what `merge_vectors` needs to rank their terms."""

    vectors: Ragged
    single_network_positions: Ragged  # For each vector, the positions of the terms that only one network uses.


def encode_weights(weights: Scores) -> Array:
    """Return for each weight the lowest code that reaches it, or else the highest code."""
    return np.minimum(WEIGHT_BY_CODE.searchsorted(weights), WEIGHT_CODE_MASK)


def build_tfidf_vectors(
    term_counts: TermCounts,
    document_frequencies: DocumentFrequencies,
    max_terms_by_field: Sequence[int],
    idf_exponent: int = 1,
) -> Ragged:
    """Return each account's TF-IDF vector, truncated in each field to the terms with the highest weights.

    An `idf_exponent` above 1 gives rare terms more weight.
    """
    return build_mergeable_vectors(term_counts, document_frequencies, max_terms_by_field, idf_exponent).vectors


def build_mergeable_vectors(
    term_counts: TermCounts,
    document_frequencies: DocumentFrequencies,
    max_terms_by_field: Sequence[int],
    idf_exponent: int = 1,
) -> MergeableVectors:
    """Return the result of `build_tfidf_vectors`, in the form that `merge_vectors` takes."""
    priority_table = _build_priority_table(document_frequencies.document_count, idf_exponent)
    max_terms = _pad_limits(max_terms_by_field)
    sizes = np.zeros(len(term_counts.terms.size), np.int64)
    terms, priorities = _prioritize_terms(
        *term_counts,
        document_frequencies.buckets,
        priority_table,
        int(priority_table[document_frequencies.possible_codes, 1].max()),
        max_terms,
        sizes,
    )
    return _truncate_fields(Ragged.from_sizes(sizes, terms), priorities, max_terms)


def merge_vectors(
    stored: MergeableVectors,
    account_indices: AccountIndices,
    updates: MergeableVectors,
    max_terms_by_field: Sequence[int],
) -> MergeableVectors:
    """Return the accounts' `stored` vectors, each with the terms in its row of `updates` added or replaced.

    If `updates` has every term whose frequency changed, and no frequency fell, a term that truncation removed before
    is still below the top terms. The result is then the vector of all terms, apart from hash collisions.
    """
    sizes = np.zeros(len(account_indices), np.int64)
    terms, priorities = _merge_terms(*stored, account_indices, *updates, sizes)
    return _truncate_fields(Ragged.from_sizes(sizes, terms), priorities, _pad_limits(max_terms_by_field))


class SparseVectorStore:
    """The sparse vectors of all accounts, with their Euclidean norms by account and field."""

    def __init__(self, field_count: int, vectors: RaggedBuffer | None = None) -> None:
        """With `vectors`, it shares a buffer that another object updates. Call `update_norms` after each update."""
        self.vectors = vectors or RaggedBuffer(np.uint32)
        self.norms = np.zeros((0, field_count), np.float32)

    def update_accounts(self, account_indices: AccountIndices, vectors: Ragged, account_count: int) -> Mask:
        """Replace the accounts' vectors, and return which of them changed. `account_count` is the registry's size."""
        self.vectors.ensure_row_count(account_count)
        is_changed = self.vectors.update_rows(account_indices, vectors)
        self.update_norms(account_indices[is_changed])
        return is_changed

    def update_norms(self, account_indices: AccountIndices) -> None:
        """Compute the norms of these accounts' vectors."""
        self.norms = ensure_capacity(self.norms, len(self.vectors.size))
        _update_norms(self.vectors.view, WEIGHT_BY_CODE, account_indices, self.norms)

    def has_terms(self, account_indices: AccountIndices) -> Mask:
        """Return whether each account's vector has any term."""
        return self.vectors.size[account_indices] > 0

    def compute_cosines(self, first_indices: AccountIndices, second_indices: AccountIndices) -> FeatureMatrix:
        """Return the cosine similarity of each pair in each field, or 0 where a vector has no term in the field."""
        field_count = self.norms.shape[1]
        products = _compute_dot_products(self.vectors.view, WEIGHT_BY_CODE, first_indices, second_indices, field_count)
        norm_products = self.norms.take(first_indices, axis=0) * self.norms.take(second_indices, axis=0)
        return products / np.maximum(norm_products, 1e-9)

    def compute_weight_products(self, first_index: int, second_index: int, terms: TermHashes) -> Scores:
        """Return, for each of `terms`, the product of its weights in the two accounts' vectors."""
        truncated_terms = (terms >> WEIGHT_CODE_BITS).tolist()
        products = np.ones(len(terms))
        for account_index in (first_index, second_index):
            vector = self.vectors.view.get_row(account_index)
            weights = WEIGHT_BY_CODE[vector & WEIGHT_CODE_MASK]
            weight_by_term = dict(zip((vector >> WEIGHT_CODE_BITS).tolist(), weights.tolist(), strict=True))
            products *= [weight_by_term.get(term, 0) for term in truncated_terms]
        return products


@lru_cache(8)
def _build_priority_table(document_count: float, idf_exponent: int) -> Array:
    """Return a term's priority by its frequency code and term frequency.

    A priority is the weight code, plus WEIGHT_CODE_COUNT unless only one network uses the term.
    """
    is_single_network = np.arange(len(DOCUMENT_FREQUENCY_BY_CODE)) & SINGLE_NETWORK_FLAG
    inverse_frequencies = (document_count + _IDF_SMOOTHING) / DOCUMENT_FREQUENCY_BY_CODE
    idf = np.log(np.maximum(inverse_frequencies, _MIN_INVERSE_FREQUENCY))
    idf *= (idf / idf.max()) ** (idf_exponent - 1)  # Dividing by the maximum keeps the weights in the codes' range.
    idf *= np.where(is_single_network, _SINGLE_NETWORK_DISCOUNT, 1)
    # A weight is idf * (1 + log(tf)), and its code is its logarithm.
    log_idf = np.log(idf / _MIN_WEIGHT) * _WEIGHT_CODES_PER_NAT
    log_tf = np.log1p(np.log(np.arange(_MAX_TERM_FREQUENCY + 1).clip(1))) * _WEIGHT_CODES_PER_NAT
    weight_codes = (log_idf[:, None] + log_tf + 0.5).astype(np.int64).clip(0, WEIGHT_CODE_MASK)
    return (weight_codes + WEIGHT_CODE_COUNT * (1 - is_single_network[:, None])).astype(np.uint8)


def _pad_limits(max_terms_by_field: Sequence[int]) -> CountArray:
    max_terms = np.zeros(MAX_FIELDS, np.int64)
    max_terms[: len(max_terms_by_field)] = max_terms_by_field
    return max_terms


def _truncate_fields(terms: Ragged, priorities: Array, max_terms: CountArray) -> MergeableVectors:
    """Return the vectors of each field's terms with the highest `priorities`, which are parallel to `terms.data`."""
    sizes, position_counts = np.zeros((2, len(terms.size)), np.int64)
    elements, positions = _select_top_terms(terms, priorities, max_terms, sizes, position_counts)
    return MergeableVectors(Ragged.from_sizes(sizes, elements), Ragged.from_sizes(position_counts, positions))


@kernel_no_alloc
def _find_field_end(terms: TermHashes, start: int, end: int) -> int:
    """Return the end of the field that begins at `start` in the sorted `terms[start:end]`."""
    field = terms[start] >> TERM_HASH_BITS
    while start < end:
        middle = (start + end) >> 1
        is_in_field = terms[np.uint64(middle)] >> TERM_HASH_BITS == field
        start = middle + 1 if is_in_field else start
        end = end if is_in_field else middle
    return start


@kernel
def _prioritize_terms(
    terms: Ragged,
    frequencies: CountArray,
    frequency_buckets: Array,
    priority_table: Array,
    max_singleton_priority: int,
    max_terms: CountArray,
    sizes: CountArray,
) -> tuple[TermHashes, Array]:
    """Return the terms that can be among their field's top terms, and their priorities. Fills `sizes` by row.

    No term with a frequency of 1 exceeds `max_singleton_priority`, and an earlier term wins a tie. So once a field has
    `max_terms` with that priority, its later such terms are skipped, which saves most lookups of a long window.
    """
    kept_terms = np.empty(len(frequencies) + 1, np.uint32)
    kept_frequencies = np.empty(len(frequencies) + 1, np.uint8)
    priorities = np.empty(len(frequencies), np.uint8)
    scratch = np.empty(len(frequencies), np.int64)
    count = 0
    for row in range(len(sizes)):
        row_start = count
        position = field_end = terms.start[row]
        row_end = position + terms.size[row]
        missing_count = 0
        while position < row_end:
            if position == field_end:
                field_end = _find_field_end(terms.data, position, row_end)
                missing_count = max_terms[terms.data[position] >> TERM_HASH_BITS]
            min_frequency = 1 if missing_count > 0 else 2
            chunk_end = min(position + missing_count + _MIN_CHUNK_SIZE, field_end) if missing_count > 0 else field_end
            chunk_start = count
            for i in range(np.uint64(position), np.uint64(chunk_end)):
                kept_terms[np.uint64(count)] = terms.data[i]
                kept_frequencies[np.uint64(count)] = min(frequencies[i], _MAX_TERM_FREQUENCY)
                count += frequencies[i] >= min_frequency
            look_up_codes(frequency_buckets, kept_terms[chunk_start:count], priorities[chunk_start:count], scratch)
            for i in range(np.uint64(chunk_start), np.uint64(count)):
                priorities[i] = priority_table[priorities[i], kept_frequencies[i]]
                missing_count -= priorities[i] >= max_singleton_priority
            position = chunk_end
        sizes[row] = count - row_start
    return kept_terms[:count], priorities[:count]


@kernel
def _select_top_terms(
    terms: Ragged, priorities: Array, max_terms: CountArray, sizes: CountArray, position_counts: CountArray
) -> tuple[Array, Array]:
    """Return the data of both fields of `MergeableVectors`, and fill `sizes` and `position_counts` with their sizes."""
    capacity = min(len(priorities), len(sizes) * sum(max_terms)) + 1
    elements = np.empty(capacity, np.uint32)
    positions = np.empty(capacity, np.uint16)
    histogram = np.empty(2 * WEIGHT_CODE_COUNT, np.int64)
    element_count = 0
    position_count = 0
    for row in range(len(sizes)):
        vector_start = element_count
        positions_start = position_count
        field_start = terms.start[row]
        row_end = terms.start[row] + terms.size[row]
        while field_start < row_end:
            field = terms.data[field_start] >> TERM_HASH_BITS
            for priority in range(2 * WEIGHT_CODE_COUNT):
                histogram[priority] = 0
            field_end = _find_field_end(terms.data, field_start, row_end)
            for i in range(np.uint64(field_start), np.uint64(field_end)):
                histogram[priorities[i]] += 1

            threshold, remaining_ties = find_top_k_threshold(histogram, max_terms[field])
            previous_term = -1  # Of terms that are equal after truncation to 26 bits, only the first is kept.
            for i in range(np.uint64(field_start), np.uint64(field_end)):
                priority = np.int64(priorities[i])
                remaining_ties -= priority == threshold
                truncated_term = np.int64(terms.data[i] >> WEIGHT_CODE_BITS)
                is_top = (priority > threshold) | ((priority == threshold) & (remaining_ties >= 0))
                is_selected = is_top & (truncated_term != previous_term)
                elements[np.uint64(element_count)] = truncated_term << WEIGHT_CODE_BITS | priority & WEIGHT_CODE_MASK
                positions[np.uint64(position_count)] = element_count - vector_start
                previous_term = truncated_term if is_selected else previous_term
                element_count += is_selected
                position_count += is_selected & (priority < WEIGHT_CODE_COUNT)
            field_start = field_end
        sizes[row] = element_count - vector_start
        position_counts[row] = position_count - positions_start
    return elements[:element_count], positions[:position_count]


@kernel
def _decode_priorities(vectors: Ragged, single_network_positions: Ragged, row: int) -> Array:
    """Return the priority of each element of one vector."""
    priorities = np.empty(vectors.size[row], np.uint8)
    start = np.uint64(vectors.start[row])
    for i in range(np.uint64(len(priorities))):
        priorities[i] = vectors.data[start + i] & WEIGHT_CODE_MASK | WEIGHT_CODE_COUNT
    positions_start = single_network_positions.start[row]
    for i in range(positions_start, positions_start + single_network_positions.size[row]):
        priorities[single_network_positions.data[i]] -= WEIGHT_CODE_COUNT
    return priorities


@kernel
def _merge_terms(
    stored: Ragged,
    stored_positions: Ragged,
    account_indices: AccountIndices,
    updates: Ragged,
    update_positions: Ragged,
    sizes: CountArray,
) -> tuple[TermHashes, Array]:
    """Return the terms and priorities of the union of each account's two vectors, and fill `sizes` with its length."""
    capacity = sum(updates.size)
    for account in account_indices:
        capacity += stored.size[account]
    terms = np.empty(capacity, np.uint32)
    priorities = np.empty(capacity, np.uint8)
    count = 0
    for row, account in enumerate(account_indices):
        row_start = count
        old = stored.data[stored.start[account] : stored.start[account] + stored.size[account]]
        new = updates.data[updates.start[row] : updates.start[row] + updates.size[row]]
        old_priorities = _decode_priorities(stored, stored_positions, account)
        new_priorities = _decode_priorities(updates, update_positions, row)
        i = 0
        for j in range(len(new) + 1):
            new_term = np.int64(new[j]) >> WEIGHT_CODE_BITS if j < len(new) else _END_TERM
            while i < len(old) and old[np.uint64(i)] >> WEIGHT_CODE_BITS < new_term:
                terms[np.uint64(count)] = old[np.uint64(i)]
                priorities[np.uint64(count)] = old_priorities[np.uint64(i)]
                count += 1
                i += 1
            if j < len(new):
                i += i < len(old) and old[i] >> WEIGHT_CODE_BITS == new_term
                terms[count] = new[j]
                priorities[count] = new_priorities[j]
                count += 1
        sizes[row] = count - row_start
    return terms[:count], priorities[:count]


@kernel_no_alloc
def _update_norms(vectors: Ragged, weight_by_code: Array, account_indices: AccountIndices, norms: Array) -> None:
    for account in account_indices:
        for field in range(norms.shape[1]):
            norms[account, field] = 0
        start = vectors.start[account]
        end = start + vectors.size[account]
        while start < end:
            field_end = _find_field_end(vectors.data, start, end)
            squared_norm = np.float32(0)
            for i in range(np.uint64(start), np.uint64(field_end)):
                weight = weight_by_code[vectors.data[i] & WEIGHT_CODE_MASK]
                squared_norm += weight * weight
            norms[account, vectors.data[start] >> TERM_HASH_BITS] = np.sqrt(squared_norm)
            start = field_end


@kernel
def _compute_dot_products(
    vectors: Ragged,
    weight_by_code: Array,
    first_indices: AccountIndices,
    second_indices: AccountIndices,
    field_count: int,
) -> Array:
    """Return the dot product of each pair in each field, by a hash join with the first vector as the build side.

    The table is not a `KeyIndex`, which cannot be emptied: this one is cleared for each first account, and its buckets
    hold the elements themselves, so that it stays in the CPU cache.
    """
    starts, sizes, elements = vectors
    products = np.zeros((len(first_indices), field_count), np.float32)
    buckets = np.zeros(_BUCKET_COUNT, np.uint32)
    occupied_indices = np.empty(_BUCKET_COUNT, np.uint32)
    occupied_count = 0
    for pair in range(len(first_indices)):
        prefetch_ragged_row(vectors, first_indices, pair)
        prefetch_ragged_row(vectors, second_indices, pair)
        first = first_indices[pair]
        second = second_indices[pair]
        if pair == 0 or first != first_indices[pair - 1]:
            for index in occupied_indices[:occupied_count]:
                buckets[index] = 0
            occupied_count = sizes[first]
            first_start = np.uint64(starts[first])
            for i in range(np.uint64(occupied_count)):
                element = elements[first_start + i]
                index = np.uint32(element >> WEIGHT_CODE_BITS & _BUCKET_MASK)
                while buckets[index]:
                    index = np.uint32((index + 1) & _BUCKET_MASK)
                buckets[index] = element
                occupied_indices[i] = index
        for i in range(np.uint64(starts[second]), np.uint64(starts[second] + sizes[second])):
            element = elements[i]
            index = np.uint32(element >> WEIGHT_CODE_BITS & _BUCKET_MASK)
            while buckets[index]:
                if (buckets[index] ^ element) < WEIGHT_CODE_COUNT:  # The elements differ only in the weight code.
                    first_weight = weight_by_code[buckets[index] & WEIGHT_CODE_MASK]
                    second_weight = weight_by_code[element & WEIGHT_CODE_MASK]
                    products[pair, element >> TERM_HASH_BITS] += second_weight * first_weight
                    break
                index = np.uint32((index + 1) & _BUCKET_MASK)
    return products
