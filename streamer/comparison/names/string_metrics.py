"""String similarity metrics: equations 2 to 4 of the names-and-interests paper. A name is an array of code points."""

import numpy as np

from streamer.arrays import Array, kernel_no_alloc

_FIRST_LETTER = ord("a")
_LAST_LETTER = ord("z")


@kernel_no_alloc
def compute_length_ratio(first: Array, second: Array) -> float:
    """Return the shorter length divided by the longer, or NaN if either name is empty."""
    if not len(first) or not len(second):
        return np.nan
    return min(len(first), len(second)) / max(len(first), len(second))


@kernel_no_alloc
def compute_common_substring_length(first: Array, second: Array) -> int:
    """Return the length of the longest common substring."""
    max_length = 0
    for shift in range(1 - len(first), len(second)):
        start = max(0, -shift)
        end = min(len(first), len(second) - shift)
        if end - start > max_length:
            length = 0
            for i in range(start, end):
                length = length + 1 if first[i] == second[i + shift] else 0
                max_length = max(max_length, length)
    return max_length


@kernel_no_alloc
def compute_letter_cosine(first: Array, second: Array) -> float:
    """Return the cosine of the counts of the letters a to z, or NaN if either name has none."""
    squared_norm_product = _count_equal_letters(first, first) * _count_equal_letters(second, second)
    return _count_equal_letters(first, second) / np.sqrt(squared_norm_product)


@kernel_no_alloc
def _count_equal_letters(first: Array, second: Array) -> int:
    """Return the number of pairs of equal letters, which is the dot product of the letter counts."""
    count = 0
    for code_point in first:
        if _FIRST_LETTER <= code_point <= _LAST_LETTER:
            for i in range(len(second)):
                count += second[i] == code_point
    return count
