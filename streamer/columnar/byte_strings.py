"""Operations on columns of byte strings. A column is a `Ragged` array of uint8, which need not be contiguous."""

import numpy as np

from streamer.arrays import Array, Ragged, kernel, kernel_no_alloc
from streamer.arrays.types import Indices


def select_strings(strings: Ragged, rows: Indices) -> Ragged:
    """Return the column of `rows`. It shares its data with `strings`."""
    return Ragged(strings.start[rows], strings.size[rows], strings.data)


def list_strings(strings: Ragged, rows: Indices) -> list[bytes]:
    """Return each of `rows` as a bytes object."""
    starts, sizes, items = strings.take(rows)
    data = items.tobytes()
    return [data[start:end] for start, end in zip(starts.tolist(), (starts + sizes).tolist(), strict=True)]


def join_strings(prefixes: Ragged, separator: bytes, suffixes: Ragged) -> Ragged:
    """Return the contiguous column in which each row is its prefix, the one-byte `separator` and its suffix."""
    sizes = prefixes.size + suffixes.size + 1
    joined = Ragged.from_sizes(sizes, np.empty(sizes.sum(), np.uint8))
    _write_joined_strings(prefixes, ord(separator), suffixes, joined.data)
    return joined


@kernel_no_alloc
def get_byte(data: Array, offset: int) -> int:
    """Return `data[offset]`, without the check for a negative index."""
    return np.int64(data[np.uint64(offset)])


@kernel_no_alloc
def find_string(vocabulary: Ragged, data: Array, start: int, size: int) -> int:
    """Return the row of the short `vocabulary` that equals the `size` bytes at `start` in `data`, or -1."""
    for row in range(len(vocabulary.size)):
        if vocabulary.size[row] == size:
            row_start = vocabulary.start[row]
            length = 0
            while length < size and get_byte(vocabulary.data, row_start + length) == get_byte(data, start + length):
                length += 1
            if length == size:
                return row
    return -1


@kernel
def find_strings(vocabulary: Ragged, strings: Ragged) -> Array:
    """Return the result of `find_string` for each of `strings`."""
    rows = np.empty(len(strings.size), np.int64)
    for index in range(len(rows)):
        rows[index] = find_string(vocabulary, strings.data, strings.start[index], strings.size[index])
    return rows


@kernel_no_alloc
def _write_joined_strings(prefixes: Ragged, separator: int, suffixes: Ragged, output: Array) -> None:
    length = 0
    for row in range(len(prefixes.size)):
        for offset in range(prefixes.start[row], prefixes.start[row] + prefixes.size[row]):
            output[length] = prefixes.data[offset]
            length += 1
        output[length] = separator
        length += 1
        for offset in range(suffixes.start[row], suffixes.start[row] + suffixes.size[row]):
            output[length] = suffixes.data[offset]
            length += 1
