"""An open-addressing hash table that assigns dense indices to integer keys.

The table is an array of buckets, each of which holds an index into a separate array of keys. `KeyIndex` owns such a
table. A kernel that needs a temporary one uses `create_buckets` and `find_bucket`.
"""

from typing import NamedTuple

import numpy as np

from streamer.arrays.jit import kernel, kernel_no_alloc
from streamer.arrays.operations import hash_int64
from streamer.arrays.types import Array

EMPTY_BUCKET = -1
_MIN_BUCKET_COUNT = 8192
"""A table with few keys is then sparse, so that the lookup of an absent key usually takes one probe."""


class HashTable(NamedTuple):
    """The arrays of a `KeyIndex`, for passing to kernels."""

    buckets: Array  # An index into `keys`, or EMPTY_BUCKET.
    keys: Array


class KeyIndex:
    """Assigns the indices 0, 1, 2, ... to 64-bit keys in insertion order, so that their values can live in arrays."""

    def __init__(self, keys: Array | None = None) -> None:
        self.table = _create_table(_MIN_BUCKET_COUNT)
        self._key_count = 0
        if keys is not None:
            self.add(keys)

    def __len__(self) -> int:
        return self._key_count

    @property
    def keys(self) -> Array:
        """The keys in insertion order."""
        return self.table.keys[: self._key_count]

    def add(self, keys: Array) -> Array:
        """Insert those of `keys` that are absent, and return the index of each key."""
        keys = np.ascontiguousarray(keys, np.int64)
        indices = np.empty(len(keys), np.int64)
        processed_count = 0
        while True:
            processed_count, self._key_count = _insert_keys(
                *self.table, self._key_count, keys, indices, processed_count
            )
            if processed_count == len(keys):
                return indices
            self._double_table()

    def get(self, keys: Array) -> Array:
        """Return the index of each of `keys`, or -1 for an absent key."""
        return _find_key_indices(self.table, np.ascontiguousarray(keys, np.int64))

    def get_index(self, key: int) -> int:
        """Return the index of `key`, or -1 if it is absent."""
        return int(self.get(np.array([key]))[0])

    def _double_table(self) -> None:
        keys = self.keys
        self.table = _create_table(2 * len(self.table.buckets))
        _insert_keys(*self.table, 0, keys, np.empty(len(keys), np.int64), 0)


@kernel
def create_buckets(min_bucket_count: int) -> Array:
    """Return empty buckets. Their number is the smallest power of two that is at least `min_bucket_count`."""
    bucket_count = 1
    while bucket_count < min_bucket_count:
        bucket_count *= 2
    buckets = np.empty(bucket_count, np.int32)
    for bucket in range(bucket_count):
        buckets[bucket] = EMPTY_BUCKET
    return buckets


@kernel_no_alloc
def find_bucket(buckets: Array, keys: Array, key: int, key_hash: int) -> int:
    """Return the bucket that holds the index of `key` in `keys`, or else the empty bucket where that belongs.

    Probing is linear and starts at `key_hash`. At least one bucket must be empty.
    """
    mask = len(buckets) - 1
    bucket = key_hash & mask
    while buckets[bucket] >= 0 and keys[buckets[bucket]] != key:
        bucket = (bucket + 1) & mask
    return bucket


@kernel_no_alloc
def find_key_index(table: HashTable, key: int) -> int:
    """Return the index of `key`, or -1 if it is absent."""
    return table.buckets[find_bucket(table.buckets, table.keys, key, hash_int64(key))]


def _create_table(bucket_count: int) -> HashTable:
    """Return an empty table with a maximum load factor of one half."""
    return HashTable(np.full(bucket_count, EMPTY_BUCKET, np.int32), np.zeros(bucket_count // 2, np.int64))


@kernel_no_alloc
def _insert_keys(
    buckets: Array, stored_keys: Array, key_count: int, keys: Array, indices: Array, start: int
) -> tuple[int, int]:
    """Insert `keys[start:]` until `stored_keys` is full, and write their indices to `indices`.

    Returns the position in `keys` at which insertion stopped, and the new `key_count`.
    """
    for i in range(start, len(keys)):
        bucket = find_bucket(buckets, stored_keys, keys[i], hash_int64(keys[i]))
        if buckets[bucket] < 0:
            if key_count == len(stored_keys):
                return i, key_count
            buckets[bucket] = key_count
            stored_keys[key_count] = keys[i]
            key_count += 1
        indices[i] = buckets[bucket]
    return len(keys), key_count


@kernel
def _find_key_indices(table: HashTable, keys: Array) -> Array:
    indices = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        indices[i] = find_key_index(table, keys[i])
    return indices
