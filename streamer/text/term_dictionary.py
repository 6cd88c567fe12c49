"""The mapping from term hashes back to strings, which is needed to display words."""

from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, KeyIndex, Ragged, ensure_capacity, kernel, kernel_no_alloc
from streamer.arrays.key_index import create_buckets, find_bucket
from streamer.arrays.types import Indices, TermHashes, Tokens

KIND_BITS = 3
"""A token is a term hash shifted left by this many bits, plus its kind. Tokens with equal strings share a term."""

_MIN_BUCKET_COUNT = 64
_MAX_INITIAL_BUCKET_COUNT = 1 << 17


class TermStrings(NamedTuple):
    """Distinct terms, with a row of UTF-8 bytes for each."""

    terms: TermHashes
    strings: Ragged

    def select_by_group(self, tokens: Tokens, group_bounds: Indices) -> tuple[TermStrings, Indices]:
        """Return the terms of each group of `tokens` in turn, in order of first occurrence, and the groups' boundaries.

        Group `i` is `tokens[group_bounds[i] : group_bounds[i + 1]]`. A term that has no string here is omitted.
        """
        rows, row_bounds = _find_rows_by_group(self.terms, tokens, group_bounds)
        return TermStrings(self.terms[rows], self.strings.take(rows)), row_bounds


class TermDictionary:
    """Stores the string of each term."""

    def __init__(self, term_strings: TermStrings | None = None) -> None:
        self._term_index = KeyIndex()
        self._utf8 = np.zeros(0, np.uint8)
        self._offsets = np.zeros(1, np.uint32)  # Where each string starts in `_utf8`, and then where the last ends.
        if term_strings is not None:
            self.add(term_strings)

    def __len__(self) -> int:
        return len(self._term_index)

    def add(self, term_strings: TermStrings) -> None:
        """Store the strings of the terms that are not yet in the dictionary."""
        previous_count = len(self._term_index)
        rows = self._term_index.add(term_strings.terms)
        strings = term_strings.strings.take(rows >= previous_count)
        start = int(self._offsets[previous_count])
        self._utf8 = ensure_capacity(self._utf8, start + len(strings.data))
        self._utf8[start : start + len(strings.data)] = strings.data
        self._offsets = ensure_capacity(self._offsets, len(self) + 1)
        self._offsets[previous_count + 1 : len(self) + 1] = start + strings.start + strings.size

    def select_terms(self, tokens: Tokens) -> TermStrings:
        """Return the known terms that occur in `tokens`, in order of first occurrence."""
        terms = tokens[find_first_occurrences(tokens)] >> KIND_BITS
        rows = self._term_index.get(terms)
        is_known = rows >= 0
        return TermStrings(terms[is_known], self._take_strings(rows[is_known]))

    def join_terms(self, terms: Ragged) -> Ragged:
        """Return each row of `terms` as UTF-8, with a space after each word. Unknown terms are skipped."""
        rows = self._term_index.get(terms.data)
        is_known = rows >= 0
        strings = self._take_strings(rows[is_known])
        sizes = np.bincount(terms.get_row_indices()[is_known], strings.size + 1, len(terms.size))
        return Ragged.from_sizes(sizes, np.insert(strings.data, strings.start + strings.size, ord(" ")))

    def decode_tokens(self, tokens: Tokens) -> list[str | None]:
        """Return the string of each token, or None if its term is unknown."""
        rows = self._term_index.get(np.asarray(tokens, np.int64) >> KIND_BITS).tolist()
        offsets = self._offsets
        return [self._utf8[offsets[row] : offsets[row + 1]].tobytes().decode() if row >= 0 else None for row in rows]

    def _take_strings(self, rows: Indices) -> Ragged:
        starts = self._offsets[rows].astype(np.int64)
        return Ragged(starts, self._offsets[rows + 1] - starts, self._utf8).take(np.arange(len(rows)))


@kernel
def _find_rows_by_group(terms: Array, tokens: Array, group_bounds: Array) -> tuple[Array, Array]:
    buckets = create_buckets(2 * len(terms) + 1)
    for row, term in enumerate(terms):
        buckets[find_bucket(buckets, terms, term, term)] = row
    last_groups = np.zeros(len(terms), np.uint16)  # By row, the 1-based number of the last group that has the term.
    rows = np.empty(len(tokens), np.int64)
    row_bounds = np.zeros(len(group_bounds), np.int64)
    row_count = 0
    for group in range(1, len(group_bounds)):
        for token in tokens[group_bounds[group - 1] : group_bounds[group]]:
            term = np.int64(token >> KIND_BITS)
            row = buckets[find_bucket(buckets, terms, term, term)]
            if row >= 0:
                rows[row_count] = row
                row_count += last_groups[row] != group
                last_groups[row] = group
        row_bounds[group] = row_count
    return rows[:row_count], row_bounds


@kernel
def find_first_occurrences(tokens: Array) -> Array:
    """Return the index of the first token of each distinct term, in ascending order.

    This needs only a set, so a bucket holds the term itself, plus 1 so that 0 means empty. The buckets of
    `arrays.key_index` take a second memory read for each probe, which makes this function about 20% slower.
    """
    first_indices = np.empty(len(tokens), np.int64)
    term_count = 0
    position = 0
    bucket_count = _MIN_BUCKET_COUNT
    while bucket_count < min(len(tokens), _MAX_INITIAL_BUCKET_COUNT):
        bucket_count *= 2
    while position < len(tokens):
        # A table with a bucket for each token would not fit in the CPU's cache, so it grows with the terms.
        buckets = np.zeros(bucket_count, np.uint32)
        for i in range(term_count):
            _insert_term(buckets, tokens[first_indices[i]])
        while position < len(tokens) and 2 * term_count < bucket_count:
            first_indices[term_count] = position
            term_count += _insert_term(buckets, tokens[position])
            position += 1
        bucket_count *= 4
    return first_indices[:term_count]


@kernel_no_alloc
def _insert_term(buckets: Array, token: int) -> bool:
    """Add the term of `token` to the set `buckets`, and return whether it is new."""
    key = (token >> KIND_BITS) + 1
    bucket = key & (len(buckets) - 1)
    # Whether a term is new is unpredictable, so only a collision takes a branch: the product is 0 otherwise.
    while buckets[bucket] * (buckets[bucket] ^ key):
        bucket = (bucket + 1) & (len(buckets) - 1)
    is_new = buckets[bucket] == 0
    buckets[bucket] = key
    return is_new
