"""Compares two accounts field by field, and gives each field that both have a level of agreement."""

from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, Ragged, kernel_no_alloc
from streamer.arrays.prefetch import prefetch_ragged_row
from streamer.arrays.types import AccountIndices
from streamer.comparison.attributes.store import FAMILY_NAME_FIELD, GIVEN_NAME_FIELD, NAME_FIELD, StoreView
from streamer.comparison.attributes.tokens import DATE, DATE_LENGTH, EXACT_ONLY, IDENTIFIER, REPEATED, WORD

LEVEL_DESCRIPTIONS = (
    "different",
    "a word in common",
    "the same beginning",
    "similar",
    "one abbreviates the other",
    "equal but for a typo",
    "equal",
)
LEVEL_COUNT = len(LEVEL_DESCRIPTIONS)
DIFFERENT, SHARED_WORD, SHARED_PREFIX, SIMILAR, ABBREVIATED, TYPO, EQUAL = range(LEVEL_COUNT)
"""For dates, the prefix is the year, January 1 abbreviates its year, and a swapped day and month are a typo."""

AGREEMENT_DTYPE = np.dtype(
    [
        ("field", np.int32),
        ("count", np.int32),  # The accounts that have the shared term, or else the more frequent of the two.
        ("level", np.int16),
        ("is_identifier", np.int16),
    ]
)

MAX_IDENTIFIER_HOLDERS = 64
"""An identifier that more accounts have is a placeholder, and counts as missing."""

_MAX_COMPARED_LENGTH = 64
"""The bits of a machine word. An edit distance is that of the two prefixes of this length."""
_ALPHABET_SIZE = 128
_YEAR_LENGTH = 4
_MIN_PREFIX_LENGTH = 3
_ZERO, _ONE = b"01"
_NO_AGREEMENT = -1
_COUNT_BITS = 32
_MAX_COUNT = 2**31 - 1


class _Pair(NamedTuple):
    """What the comparison of two accounts reads. A kernel's arguments are copied, so it has no further array."""

    items: Array
    term_counts: Array
    text: Array
    pattern_masks: Array
    first_text_start: int
    second_text_start: int


def compare_accounts(store: StoreView, first_indices: AccountIndices, second_indices: AccountIndices) -> Ragged:
    """Return a row for each pair, with an AGREEMENT_DTYPE record for each field that both accounts have."""
    sizes = np.minimum(store.items.size[first_indices], store.items.size[second_indices])
    agreements = np.empty(sizes.sum(), AGREEMENT_DTYPE)
    pattern_masks = np.zeros(_ALPHABET_SIZE, np.uint64)
    first_indices = np.ascontiguousarray(first_indices, np.int64)
    second_indices = np.ascontiguousarray(second_indices, np.int64)
    count = _write_agreements(store, first_indices, second_indices, pattern_masks, sizes, agreements)
    return Ragged.from_sizes(sizes, agreements[:count])


@kernel_no_alloc
def compute_edit_distance(first: Array, second: Array, pattern_masks: Array) -> int:
    """Return the optimal string alignment distance of two ASCII strings, by Hyyrö's bit-parallel algorithm.

    `first` has 1 to 64 characters. `pattern_masks` is scratch space by character, which is zero before and after.
    """
    one = np.uint64(1)
    for i in range(len(first)):
        pattern_masks[first[i]] |= one << np.uint64(i)
    last_bit = one << np.uint64(len(first) - 1)
    vertical_positive = ~np.uint64(0)
    vertical_negative = np.uint64(0)
    diagonal_zero = np.uint64(0)
    previous_matches = np.uint64(0)
    distance = len(first)
    for i in range(len(second)):
        matches = pattern_masks[second[i]]
        transpositions = ((~diagonal_zero & matches) << one) & previous_matches
        diagonal_zero = ((matches & vertical_positive) + vertical_positive) ^ vertical_positive
        diagonal_zero |= matches | vertical_negative | transpositions
        horizontal_positive = vertical_negative | ~(diagonal_zero | vertical_positive)
        horizontal_negative = diagonal_zero & vertical_positive
        distance += np.int64((horizontal_positive & last_bit) != 0) - np.int64((horizontal_negative & last_bit) != 0)
        horizontal_positive = (horizontal_positive << one) | one
        vertical_positive = (horizontal_negative << one) | ~(diagonal_zero | horizontal_positive)
        vertical_negative = horizontal_positive & diagonal_zero
        previous_matches = matches
    for i in range(len(first)):
        pattern_masks[first[i]] = 0
    return distance


@kernel_no_alloc
def _is_whole_year(date: Array) -> bool:
    """Return whether a date is a bare year, or has the month and day 00 or 01 that stand for unknown ones."""
    if len(date) != DATE_LENGTH:
        return len(date) == _YEAR_LENGTH
    return date[4] == _ZERO and date[5] <= _ONE and date[6] == _ZERO and date[7] <= _ONE


@kernel_no_alloc
def _compare_texts(first: Array, second: Array, flags: int, pattern_masks: Array) -> int:
    """Return the level of two different texts, given the union of their tokens' flags."""
    if flags & EXACT_ONLY:
        return DIFFERENT
    min_length = min(len(first), len(second))
    max_length = max(len(first), len(second))
    prefix_length = 0
    while prefix_length < min_length and first[prefix_length] == second[prefix_length]:
        prefix_length += 1
    max_similar_distance = min(max(2, max_length // 4), (max_length - 1) // 2)
    distance = max_length
    if max_length - min_length <= max_similar_distance:
        distance = compute_edit_distance(first, second, pattern_masks)
    if distance <= min(1, max_similar_distance):
        return TYPO
    if flags & IDENTIFIER:
        return DIFFERENT
    has_equal_year = (flags & DATE) != 0 and prefix_length >= _YEAR_LENGTH
    if has_equal_year and min_length == max_length == DATE_LENGTH:
        is_swapped = True
        for i in range(4):
            is_swapped &= first[_YEAR_LENGTH + i] == second[_YEAR_LENGTH + (i + 2) % 4]
        if is_swapped:
            return TYPO
    if prefix_length == min_length or (has_equal_year and (_is_whole_year(first) or _is_whole_year(second))):
        return ABBREVIATED
    if distance <= max_similar_distance:
        return SIMILAR
    if has_equal_year or (not flags & DATE and prefix_length >= _MIN_PREFIX_LENGTH):
        return SHARED_PREFIX
    return DIFFERENT


@kernel_no_alloc
def _pack_agreement(level: int, count: int, is_identifier: bool) -> int:
    """Return an agreement as one integer. A higher level is greater, and then a lower count."""
    return (level << _COUNT_BITS | (_MAX_COUNT - count)) << 1 | is_identifier


@kernel_no_alloc
def _compare_items(pair: _Pair, i: int, j: int) -> int:
    """Return the packed agreement of the items `i` and `j` of two accounts, or _NO_AGREEMENT for a placeholder."""
    first = pair.items[np.uint64(i)]
    second = pair.items[np.uint64(j)]
    flags = np.int64(first["flags"] | second["flags"])
    count = max(pair.term_counts[np.uint32(first["term"])], pair.term_counts[np.uint32(second["term"])])
    is_identifier = (flags & IDENTIFIER) != 0
    if is_identifier and count > MAX_IDENTIFIER_HOLDERS:
        return _NO_AGREEMENT
    level = np.int64(EQUAL)
    if first["term"] != second["term"]:
        first_start = pair.first_text_start + first["start"]
        second_start = pair.second_text_start + second["start"]
        first_text = pair.text[first_start : first_start + min(first["length"], _MAX_COMPARED_LENGTH)]
        second_text = pair.text[second_start : second_start + min(second["length"], _MAX_COMPARED_LENGTH)]
        level = _compare_texts(first_text, second_text, flags, pair.pattern_masks)
    return _pack_agreement(level, count, is_identifier)


@kernel_no_alloc
def _find_field_end(items: Array, start: int, end: int) -> int:
    """Return the index after the last item of the field of `items[start]`."""
    i = start + 1
    while i < end and items[i]["field"] == items[start]["field"]:
        i += 1
    return i


@kernel_no_alloc
def _write_agreement(agreements: Array, index: int, field: int, packed_agreement: int) -> int:
    """Write an agreement at `index` unless it is _NO_AGREEMENT, and return the next free index."""
    if packed_agreement == _NO_AGREEMENT:
        return index
    agreement = agreements[index]
    agreement["field"] = field
    agreement["level"] = packed_agreement >> (_COUNT_BITS + 1)
    agreement["count"] = _MAX_COUNT - (packed_agreement >> 1 & _MAX_COUNT)
    agreement["is_identifier"] = packed_agreement & 1
    return index + 1


@kernel_no_alloc
def _compare_values(pair: _Pair, bounds: tuple[int, int, int, int]) -> int:
    """Return the best packed agreement of two accounts' values of one field, whose item ranges are `bounds`."""
    items = pair.items
    best = np.int64(_NO_AGREEMENT)
    for i in range(bounds[0], bounds[1]):
        for j in range(bounds[2], bounds[3]):
            if items[i]["flags"] & items[j]["flags"] & REPEATED:
                continue
            if not (items[i]["flags"] | items[j]["flags"]) & WORD:
                best = max(best, _compare_items(pair, i, j))
            elif items[i]["term"] == items[j]["term"]:
                level = SHARED_WORD if items[i]["flags"] & items[j]["flags"] & WORD else ABBREVIATED
                best = max(best, _pack_agreement(level, pair.term_counts[items[i]["term"]], False))
    return best


@kernel_no_alloc
def _compare_names(pair: _Pair, bounds: tuple[int, int, int, int]) -> tuple[int, int]:
    """Return the packed agreements of the family names and of the given names. A name of one word has only the first.

    The family names are the most alike pair of words of which either is the last of its name. The given names are the
    most alike pair of the other words of which either is the first of those.
    """
    first_end = bounds[1]
    second_end = bounds[3]
    first_start = min(bounds[0] + 1, first_end - 1)
    second_start = min(bounds[2] + 1, second_end - 1)
    first_family = first_end - 1
    second_family = second_end - 1
    family = _compare_items(pair, first_family, second_family)
    for i in range(first_start, first_end):
        for j in range(second_start, second_end):
            if (i == first_end - 1) != (j == second_end - 1):
                agreement = _compare_items(pair, i, j)
                level = agreement >> (_COUNT_BITS + 1)
                if level >= TYPO and level > family >> (_COUNT_BITS + 1):
                    family = agreement
                    first_family = i
                    second_family = j
    given = np.int64(_NO_AGREEMENT)
    first_given = first_start + (first_family == first_start)
    second_given = second_start + (second_family == second_start)
    for i in range(first_start, first_end):
        for j in range(second_start, second_end):
            if (i == first_given or j == second_given) and i != first_family and j != second_family:
                given = max(given, _compare_items(pair, i, j))
    return family, given


@kernel_no_alloc
def _write_agreements(
    store: StoreView,
    first_indices: AccountIndices,
    second_indices: AccountIndices,
    pattern_masks: Array,
    sizes: Array,
    agreements: Array,
) -> int:
    """Write the agreements of all pairs and each pair's number of them, and return their total number."""
    items = store.items
    texts = store.texts
    count = np.int64(0)
    for row in range(len(sizes)):
        prefetch_ragged_row(items, second_indices, row)
        prefetch_ragged_row(texts, second_indices, row)
        previous_count = count
        first = min(first_indices[row], second_indices[row])  # Ties between words must not depend on the pair's order.
        second = max(first_indices[row], second_indices[row])
        pair = _Pair(
            items.data, store.postings.size, texts.data, pattern_masks, texts.start[first], texts.start[second]
        )
        i = items.start[first]
        j = items.start[second]
        first_end = i + items.size[first]
        second_end = j + items.size[second]
        while i < first_end and j < second_end:
            first_field = np.int64(items.data[i]["field"])
            second_field = np.int64(items.data[j]["field"])
            next_i = _find_field_end(items.data, i, first_end) if first_field <= second_field else i
            next_j = _find_field_end(items.data, j, second_end) if second_field <= first_field else j
            bounds = (i, next_i, j, next_j)
            if first_field == second_field == NAME_FIELD:
                family, given = _compare_names(pair, bounds)
                field = NAME_FIELD if given == _NO_AGREEMENT else FAMILY_NAME_FIELD
                count = _write_agreement(agreements, count, np.int64(GIVEN_NAME_FIELD), given)
                count = _write_agreement(agreements, count, np.int64(field), family)
            elif first_field == second_field:
                agreement = _compare_values(pair, bounds)
                count = _write_agreement(agreements, count, first_field, agreement)
            i = next_i
            j = next_j
        sizes[row] = count - previous_count
    return count
