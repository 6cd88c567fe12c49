"""Term frequencies by account.

A term is 32 bits: its field, such as words or bigrams, and then a hash. An occurrence is one use of a term in one entry
(a post or a reaction), packed into an int64 that sorts by account, term and entry.
"""

from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, Ragged, kernel, kernel_no_alloc
from streamer.arrays.types import CountArray, TermHashes

TERM_HASH_BITS = 29
_TERM_HASH_MASK = (1 << TERM_HASH_BITS) - 1
MAX_FIELDS = 8
_TERM_BITS = 32
ENTRY_BITS = 10


class TermCounts(NamedTuple):
    """The distinct terms of some accounts, with their frequencies."""

    terms: Ragged
    """One row per account, in ascending order of term."""
    frequencies: CountArray
    """For each element of `terms.data`, the number of the account's entries that use the term."""

    @staticmethod
    def from_occurrences(occurrences: Array, account_count: int) -> TermCounts:
        """Count the results of `encode_occurrence`, which may be in any order. Sorts `occurrences` in place."""
        occurrences.sort()
        sizes = np.zeros(account_count, np.int64)
        terms, frequencies = _count_occurrences(occurrences, sizes)
        return TermCounts(Ragged.from_sizes(sizes, terms), frequencies)


@kernel
def encode_term(field: int, term_hash: int) -> int:
    """Return the term that consists of `field` and the low bits of `term_hash`."""
    return field << TERM_HASH_BITS | term_hash & _TERM_HASH_MASK


@kernel
def encode_occurrence(account_row: int, field: int, term_hash: int, entry_index: int) -> int:
    """Return one occurrence of a term, as a number that sorts by account, term and entry."""
    return (account_row << _TERM_BITS | encode_term(field, term_hash)) << ENTRY_BITS | entry_index


@kernel_no_alloc
def append_term_counts(occurrences: Array, terms: TermHashes, frequencies: CountArray, term_count: int) -> int:
    """Append the distinct terms of one account's sorted `occurrences`, and their frequencies. Returns the new count."""
    term_index = term_count - 1
    previous = -1
    frequency = 0
    for i in range(len(occurrences)):
        occurrence = occurrences[i]
        is_new_term = np.int64(occurrence >> ENTRY_BITS != previous >> ENTRY_BITS)
        term_index += is_new_term
        frequency = (frequency & (is_new_term - 1)) + (occurrence != previous)
        terms[np.uint64(term_index)] = occurrence >> ENTRY_BITS
        frequencies[np.uint64(term_index)] = frequency
        previous = occurrence
    return term_index + 1


@kernel
def _count_occurrences(occurrences: Array, sizes: CountArray) -> tuple[TermHashes, CountArray]:
    """Return the distinct terms and frequencies of sorted `occurrences`, and fill `sizes` with each account's count."""
    terms = np.empty(len(occurrences), np.uint32)
    frequencies = np.empty(len(occurrences), np.uint16)
    term_count = 0
    end = 0
    for row in range(len(sizes)):
        start = end
        while end < len(occurrences) and occurrences[end] >> (_TERM_BITS + ENTRY_BITS) == row:
            end += 1
        sizes[row] = append_term_counts(occurrences[start:end], terms, frequencies, term_count) - term_count
        term_count += sizes[row]
    return terms[:term_count], frequencies[:term_count]
