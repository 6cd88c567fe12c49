"""The alignment of two accounts' names by their common substrings, and the comparison features that follow from it.

Each account has a handle and a display name, which gives four pairings. A pairing is numbered
`NAMES_PER_ACCOUNT * first_field + second_field`. A name is an array of CHARACTER_DTYPE, and its coverage is a bit mask
of the characters that lie in a common substring.
"""

from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, Ragged, kernel_no_alloc
from streamer.arrays.prefetch import prefetch_ragged_row
from streamer.arrays.types import AccountIndices, FeatureMatrix, Indices
from streamer.comparison.names.ngrams import MAX_NAME_LENGTH, NAMES_PER_ACCOUNT, SURPRISAL_UNITS_PER_BIT
from streamer.comparison.names.string_metrics import compute_common_substring_length

ALIGNMENT_FEATURE_NAMES = (
    "shared bits",
    "shared share",
    "less unshared",
    "more unshared",
    "unshared in front",
    "unshared initials",
    "share in the other field",
    "has the other field",
    "same",
    "prefix",
    "ending",
    "substring",
    "first length",
    "second length",
    "digits differ",
    "handles",
    "display names",
    "cut within a word",
)
# The column of each feature, in the same order.
(
    COVERED_SURPRISAL,
    COVERED_FRACTION,
    _MIN_UNCOVERED_SURPRISAL,
    _MAX_UNCOVERED_SURPRISAL,
    _LEADING_SURPRISAL,
    INITIALS_FRACTION,
    COMPLEMENT_COVERED_FRACTION,
    _HAS_COMPLEMENT,
    IS_EQUAL,
    _COMMON_PREFIX,
    _COMMON_SUFFIX,
    _COMMON_SUBSTRING,
    FIRST_LENGTH,
    SECOND_LENGTH,
    _HAS_DIGIT_MISMATCH,
    _IS_HANDLE_PAIRING,
    _IS_DISPLAY_NAME_PAIRING,
    _DIVERGES_WITHIN_WORD,
) = range(len(ALIGNMENT_FEATURE_NAMES))
LENGTH_UNIT = 10
"""The length features are in units of this many characters."""
SURPRISAL_UNIT = 12
"""The covered surprisal is in units of this many bits."""

_PAIRING_COUNT = NAMES_PER_ACCOUNT**2
_HANDLE_PAIRING = 0
_DISPLAY_NAME_PAIRING = _PAIRING_COUNT - 1
_ASCII_SIZE = 128
_FIRST_LETTER = ord("a")


class _Surprisal(NamedTuple):
    """The surprisal of parts of a name, in bits."""

    covered: float
    uncovered: float
    leading: float  # Of the characters before the first covered one.


class _Scratch(NamedTuple):
    """The working memory of `_write_alignments`."""

    position_masks: Array  # By ASCII code. It is all zero between two names.
    covered_fractions: Array  # By pairing. It is -1 for a pairing with an empty name.
    code_points: Array  # A row for each of the two aligned names.


def align_names(
    characters: Ragged, first_indices: AccountIndices, second_indices: AccountIndices
) -> tuple[FeatureMatrix, Indices]:
    """Return the ALIGNMENT_FEATURE_NAMES features of each pair's best pairing of names, and that pairing.

    The best pairing has the most covered surprisal, after a penalty for the uncovered. Its complement is the pairing of
    the two remaining names.
    """
    features = np.zeros((len(first_indices), len(ALIGNMENT_FEATURE_NAMES)), np.float32)
    best_pairings = np.zeros(len(first_indices), np.int64)
    scratch = _Scratch(
        np.zeros(_ASCII_SIZE, np.int64), np.empty(_PAIRING_COUNT), np.empty((2, MAX_NAME_LENGTH), np.uint32)
    )
    _write_alignments(characters, first_indices, second_indices, scratch, features, best_pairings)
    return features, best_pairings


@kernel_no_alloc
def _write_alignments(
    characters: Ragged,
    first_indices: AccountIndices,
    second_indices: AccountIndices,
    scratch: _Scratch,
    features: Array,
    best_pairings: Array,
) -> None:
    position_masks, covered_fractions, code_points = scratch
    for pair in range(len(first_indices)):
        for account_indices in (first_indices, second_indices):
            prefetch_ragged_row(characters, account_indices, pair)
        first_names = _split_names(characters, first_indices[pair])
        second_names = _split_names(characters, second_indices[pair])
        best_score = -1e9
        best_pairing = 0
        best_first_coverage = 0
        best_second_coverage = 0
        for first_field in range(NAMES_PER_ACCOUNT):
            first_name = first_names[first_field]
            for i in range(len(first_name)):
                position_masks[first_name[i]["letter"]] |= 1 << i
            for second_field in range(NAMES_PER_ACCOUNT):
                second_name = second_names[second_field]
                pairing = NAMES_PER_ACCOUNT * first_field + second_field
                covered_fractions[pairing] = -1
                if len(first_name) and len(second_name):
                    first_coverage, second_coverage = _compute_coverage(position_masks, first_name, second_name)
                    first = _sum_surprisal(first_name, first_coverage)
                    second = _sum_surprisal(second_name, second_coverage)
                    covered = first.covered + second.covered
                    covered_fractions[pairing] = covered / (covered + first.uncovered + second.uncovered + 1e-3)
                    score = min(first.covered, second.covered) - (first.uncovered + second.uncovered) / 4
                    if score > best_score:
                        best_score = score
                        best_pairing = pairing
                        best_first_coverage = first_coverage
                        best_second_coverage = second_coverage
            for i in range(len(first_name)):
                position_masks[first_name[i]["letter"]] = 0

        best_pairings[pair] = best_pairing
        first_name = first_names[best_pairing // NAMES_PER_ACCOUNT]
        second_name = second_names[best_pairing % NAMES_PER_ACCOUNT]
        complement_fraction = covered_fractions[_PAIRING_COUNT - 1 - best_pairing]
        row = features[pair]
        row[COVERED_FRACTION] = 3 * covered_fractions[best_pairing]
        row[COMPLEMENT_COVERED_FRACTION] = 2 * max(complement_fraction, 0)
        row[_HAS_COMPLEMENT] = complement_fraction >= 0
        row[_IS_HANDLE_PAIRING] = best_pairing == _HANDLE_PAIRING
        row[_IS_DISPLAY_NAME_PAIRING] = best_pairing == _DISPLAY_NAME_PAIRING
        _write_coverage_features(first_name, second_name, best_first_coverage, best_second_coverage, row)
        _write_string_features(first_name, second_name, code_points, row)


@kernel_no_alloc
def _split_names(characters: Ragged, account_index: int) -> tuple[Array, Array]:
    """Return an account's handle and display name."""
    start = characters.start[account_index]
    separator = start
    while characters.data[separator]["letter"]:
        separator += 1
    return characters.data[start:separator], characters.data[separator + 1 : start + characters.size[account_index]]


@kernel_no_alloc
def _compute_coverage(position_masks: Array, first_name: Array, second_name: Array) -> tuple[int, int]:
    """Return the coverage of both names by common trigrams, and by common bigrams that start a word in both.

    `position_masks` holds, by ASCII code, the bit mask of that character's positions in `first_name`. Each `*_ends`
    mask marks the positions in `first_name` at which the n-gram that ends at `second_name[j]` also ends.
    """
    word_starts = 0
    for i in range(len(first_name)):
        word_starts |= np.int64(first_name[i]["opens"]) << i
    first_coverage = 0
    second_coverage = 0
    previous_unigram_ends = 0
    previous_bigram_ends = 0
    for j in range(len(second_name)):
        unigram_ends = position_masks[second_name[j]["letter"]]
        bigram_ends = unigram_ends & previous_unigram_ends << 1
        trigram_ends = unigram_ends & previous_bigram_ends << 1
        initial_bigram_ends = bigram_ends & word_starts << 1
        if trigram_ends:
            first_coverage |= trigram_ends | trigram_ends >> 1 | trigram_ends >> 2
            second_coverage |= 0b111 << (j - 2)
        elif initial_bigram_ends and second_name[j - 1]["opens"]:
            first_coverage |= initial_bigram_ends | initial_bigram_ends >> 1
            second_coverage |= 0b11 << (j - 1)
        previous_unigram_ends = unigram_ends
        previous_bigram_ends = bigram_ends
    return first_coverage, second_coverage


@kernel_no_alloc
def _sum_surprisal(name: Array, coverage: int) -> _Surprisal:
    covered = 0
    uncovered = 0
    leading = 0
    for i in range(len(name)):
        is_covered = coverage >> i & 1
        is_leading = coverage & ((2 << i) - 1) == 0
        covered += is_covered * name[i]["bits"]
        uncovered += (1 - is_covered) * name[i]["bits"]
        leading += is_leading * name[i]["bits"]
    return _Surprisal(
        covered / SURPRISAL_UNITS_PER_BIT, uncovered / SURPRISAL_UNITS_PER_BIT, leading / SURPRISAL_UNITS_PER_BIT
    )


@kernel_no_alloc
def _write_coverage_features(
    first_name: Array, second_name: Array, first_coverage: int, second_coverage: int, row: Array
) -> None:
    """Write to `row` the features of the names' covered and uncovered characters."""
    first = _sum_surprisal(first_name, first_coverage)
    second = _sum_surprisal(second_name, second_coverage)
    row[COVERED_SURPRISAL] = min(first.covered, second.covered) / SURPRISAL_UNIT
    row[_MIN_UNCOVERED_SURPRISAL] = np.log1p(min(first.uncovered, second.uncovered) / 4)
    row[_MAX_UNCOVERED_SURPRISAL] = np.log1p(max(first.uncovered, second.uncovered) / 4)
    row[_LEADING_SURPRISAL] = np.log1p((first.leading + second.leading) / 4)
    row[INITIALS_FRACTION] = max(
        _compute_initials_fraction(first_name, first_coverage, second_name),
        _compute_initials_fraction(second_name, second_coverage, first_name),
    )


@kernel_no_alloc
def _write_string_features(first_name: Array, second_name: Array, code_points: Array, row: Array) -> None:
    """Write to `row` the features that depend only on the two strings. `code_points` is scratch space for both."""
    first_length = len(first_name)
    second_length = len(second_name)
    first = code_points[0, :first_length]
    second = code_points[1, :second_length]
    for i in range(first_length):
        first[i] = first_name[i]["letter"]
    for i in range(second_length):
        second[i] = second_name[i]["letter"]

    min_length = min(first_length, second_length)
    prefix_length = 0
    while prefix_length < min_length and first[prefix_length] == second[prefix_length]:
        prefix_length += 1
    suffix_length = 0
    while suffix_length < min_length and first[-1 - suffix_length] == second[-1 - suffix_length]:
        suffix_length += 1
    longer_name = first_name if first_length > second_length else second_name
    first_digits = _hash_digits(first_name)
    second_digits = _hash_digits(second_name)

    row[IS_EQUAL] = prefix_length == first_length == second_length
    row[_COMMON_PREFIX] = prefix_length / min_length
    row[_COMMON_SUFFIX] = suffix_length / min_length
    row[_COMMON_SUBSTRING] = compute_common_substring_length(first, second) / min_length
    row[FIRST_LENGTH] = first_length / LENGTH_UNIT
    row[SECOND_LENGTH] = second_length / LENGTH_UNIT
    row[_HAS_DIGIT_MISMATCH] = first_digits != second_digits and first_digits != 0 and second_digits != 0
    row[_DIVERGES_WITHIN_WORD] = prefix_length < len(longer_name) and not longer_name[prefix_length]["opens"]


@kernel_no_alloc
def _compute_initials_fraction(name: Array, coverage: int, other_name: Array) -> float:
    """Return the smoothed fraction of the uncovered characters that are, in order, initials of `other_name`."""
    uncovered_count = 0
    initial_count = 0
    search_start = 0
    for i in range(len(name)):
        if not coverage >> i & 1:
            uncovered_count += 1
            for j in range(search_start, len(other_name)):
                if other_name[j]["opens"] and other_name[j]["letter"] == name[i]["letter"]:
                    initial_count += 1
                    search_start = j + 1
                    break
    return initial_count / (uncovered_count + 0.5)


@kernel_no_alloc
def _hash_digits(name: Array) -> int:
    """Return a hash of the sequence of digits in `name`, or 0 if it has none."""
    digit_hash = 0
    for i in range(len(name)):
        if name[i]["letter"] < _FIRST_LETTER:
            digit_hash = digit_hash * 31 + name[i]["letter"]
    return digit_hash
