"""Account keys: keyed hashes of account names."""

import os
from collections.abc import Callable
from hashlib import blake2b

import numpy as np

from streamer.arrays import EMPTY_INDICES, Array, KeyIndex, Ragged, ensure_capacity, kernel
from streamer.arrays.types import AccountKeys
from streamer.columnar.byte_strings import list_strings

MAX_CACHED_KEYS = 1 << 20


def build_key_hasher(secret: bytes) -> Callable[[bytes], int]:
    """Return the function that maps b"network/account" to the account's key: 63 bits of keyed BLAKE2."""
    initial_state = blake2b(key=blake2b(secret).digest(), digest_size=8)

    def compute_key(name: bytes) -> int:
        state = initial_state.copy()
        state.update(name)
        return int.from_bytes(state.digest()) >> 1

    return compute_key


class AccountKeyCache:
    """Caches the keys of recent names.

    It identifies a name only by a 64-bit universal hash with random coefficients, so it stores no account id.
    """

    def __init__(self, compute_key: Callable[[bytes], int]) -> None:
        self._compute_key = compute_key
        self._coefficients = EMPTY_INDICES
        self._name_hash_index = KeyIndex()
        self._keys = EMPTY_INDICES

    def get_keys(self, names: Ragged) -> AccountKeys:
        """Return the key of each of the UTF-8 `names`, computing those that are not cached."""
        if len(self._name_hash_index) > MAX_CACHED_KEYS:
            self._name_hash_index = KeyIndex()
        missing_count = names.size.max(initial=0) - len(self._coefficients)
        if missing_count > 0:
            new_coefficients = np.frombuffer(os.urandom(8 * missing_count), np.int64)
            self._coefficients = np.concatenate([self._coefficients, new_coefficients])
        cached_count = len(self._name_hash_index)
        rows = self._name_hash_index.add(_hash_names(names, self._coefficients))
        if len(self._name_hash_index) > cached_count:
            miss_indices = np.flatnonzero(rows >= cached_count)
            new_rows, first_occurrences = np.unique(rows[miss_indices], return_index=True)
            self._keys = ensure_capacity(self._keys, len(self._name_hash_index))
            self._keys[new_rows] = list(map(self._compute_key, list_strings(names, miss_indices[first_occurrences])))
        return self._keys[rows]


@kernel
def _hash_names(names: Ragged, coefficients: Array) -> Array:
    """Return the multilinear hash of each name. Two given names collide with a probability of at most 2**-56."""
    hashes = np.empty(len(names.size), np.int64)
    for row in range(len(hashes)):
        name_hash = 0
        for index in range(names.size[row]):
            name_hash += coefficients[index] * (names.data[names.start[row] + index] + 1)
        hashes[row] = name_hash
    return hashes
