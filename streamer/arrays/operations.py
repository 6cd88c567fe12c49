"""General operations on arrays and integers."""

from typing import Any

import numpy as np

from streamer.arrays.jit import kernel
from streamer.arrays.types import Array, Indices

EMPTY_INDICES: Array = np.zeros(0, np.int64)

# `union_sorted` uses a bitmap instead of sorting if the input is this long and fills this much of its value range.
_MIN_BITMAP_INPUT_LENGTH = 4096
_MAX_BITMAP_BYTES_PER_VALUE = 16


def ensure_capacity(array: Array, length: int, fill: Any = 0) -> Array:
    """Return `array` if it has at least `length` rows, or else a longer copy that is padded with `fill`.

    Capacities are rounded up to one of eight steps per doubling. An array that is sized from another's capacity
    therefore adds no spare capacity of its own.
    """
    if length <= len(array):
        return array
    step = 1 << max(int(length).bit_length() - 4, 0)
    capacity = -(-length // step) * step
    resized = np.zeros((capacity, *array.shape[1:]), array.dtype)
    resized[: len(array)] = array
    if fill:
        resized[len(array) :] = fill
    return resized


def union_sorted(*arrays: Indices) -> Array:
    """Return the distinct values of all `arrays` in ascending order. The values must not be negative."""
    values = np.concatenate([array.ravel() for array in arrays], dtype=np.int64)
    if len(values) > _MIN_BITMAP_INPUT_LENGTH:
        max_value = values.max()
        if _MAX_BITMAP_BYTES_PER_VALUE * len(values) > max_value:
            is_present = np.zeros(max_value + 1, bool)
            is_present[values] = True
            return np.flatnonzero(is_present)
    values.sort()
    is_first_occurrence = np.ones(len(values), bool)
    is_first_occurrence[1:] = values[1:] != values[:-1]
    return values[is_first_occurrence]


def split_batches(array: Array, batch_size: int) -> list[Array]:
    """Return consecutive views of `array`, each of at most `batch_size` rows."""
    return [array[start : start + batch_size] for start in range(0, len(array), batch_size)]


@kernel
def hash_int64(value: int) -> int:
    """Return a non-negative hash of `value`, computed with the finalizer of SplitMix64."""
    bits = np.uint64(value)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(1))


@kernel
def argsort_stable(keys: Array) -> Array:
    """Return the indices that sort the int64 `keys`, keeping equal keys in their order."""
    return np.argsort(keys, kind="mergesort")
