"""Estimates of how many people or organisations in the world use a name, whatever the data at hand.

`scripts/build_name_frequencies.py` builds the table. A name is ASCII bytes without spaces, as in `NameEncoder`.
"""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, Ragged, kernel, kernel_no_alloc
from streamer.arrays.types import Mask

TABLE_PATH = files(__package__) / "world_frequencies.npz"
CODES_PER_NAT = 4
"""The table holds logarithms as 8-bit multiples of 1 / CODES_PER_NAT."""
MISSING_CODE = -128
COMMON_HOLDER_COUNT = 1000
"""A name with this many holders is common. So is a frequent English word."""
MIN_HOLDER_COUNT = 200
"""The table omits the given names and surnames that are in no full name with this many holders."""

_HASH_MULTIPLIER = 0x5851F42D4C957F2D
_FIRST_LETTER = ord("a")


class _Table(NamedTuple):
    """Each array of codes has a row for each term. Those of name parts have a column for each region."""

    term_hashes: Array
    buckets: Array  # An open-addressing hash table of rows. An empty bucket holds -1.
    whole_name_counts: Array
    given_name_counts: Array
    surname_frequencies: Array
    serial_stem_hashes: Array


def estimate_log_holder_counts(names: Ragged) -> Array:
    """Return the logarithm of each name's number of holders, which is negative for a name that is not in the table.

    A name is found as one term, or as a given name and a surname in either order.
    """
    return _look_up_names(_load_table(), names) / CODES_PER_NAT


def has_generic_stem(names: Ragged) -> Mask:
    """Return whether the letters of each name are a word such as "user" or "guest"."""
    return np.isin(hash_letters(names), _load_table().serial_stem_hashes)


@kernel
def hash_letters(names: Ragged) -> Array:
    """Return a hash of each name without its digits."""
    hashes = np.zeros(len(names.size), np.int64)
    for row in range(len(hashes)):
        for i in range(names.start[row], names.start[row] + names.size[row]):
            if names.data[i] >= _FIRST_LETTER:
                hashes[row] = _extend_hash(hashes[row], names.data[i])
    return hashes


@cache
def _load_table() -> _Table:
    with TABLE_PATH.open("rb") as file, np.load(file) as arrays:
        term_hashes = hash_letters(Ragged.from_bytes(arrays["terms"].tobytes().split()))
        return _Table(
            term_hashes,
            _build_buckets(term_hashes, np.full(1 << (4 * len(term_hashes)).bit_length(), -1, np.int32)),
            arrays["whole_name_counts"],
            np.ascontiguousarray(arrays["given_name_counts"].T),
            np.ascontiguousarray(arrays["surname_frequencies"].T),
            hash_letters(Ragged.from_bytes(arrays["serial_stems"].tobytes().split())),
        )


@kernel_no_alloc
def _extend_hash(prefix_hash: int, character: int) -> int:
    return (prefix_hash + character) * _HASH_MULTIPLIER


@kernel_no_alloc
def _probe_buckets(buckets: Array, term_hashes: Array, term_hash: int) -> int:
    """Return the index of the bucket that holds the term's row, or of the empty one that it would take."""
    index = term_hash >> 40 & (len(buckets) - 1)
    while buckets[index] >= 0 and term_hashes[buckets[index]] != term_hash:
        index = (index + 1) & (len(buckets) - 1)
    return index


@kernel
def _build_buckets(term_hashes: Array, buckets: Array) -> Array:
    for row in range(len(term_hashes)):
        buckets[_probe_buckets(buckets, term_hashes, term_hashes[row])] = row
    return buckets


@kernel
def _look_up_names(table: _Table, names: Ragged) -> Array:
    """Return for each name the highest code over all regions and all positions at which it can be split."""
    term_hashes, buckets, whole_name_counts, given_name_counts, surname_frequencies, _ = table
    codes = np.empty(len(names.size), np.float32)
    for row in range(len(codes)):
        end = names.start[row] + names.size[row]
        code = MISSING_CODE
        prefix_hash = 0
        for i in range(names.start[row], end):
            prefix_hash = _extend_hash(prefix_hash, names.data[i])
            prefix = buckets[_probe_buckets(buckets, term_hashes, prefix_hash)]
            if prefix < 0:
                continue
            if i + 1 == end:
                code = max(code, whole_name_counts[prefix])
                continue
            suffix_hash = 0
            for j in range(i + 1, end):
                suffix_hash = _extend_hash(suffix_hash, names.data[j])
            suffix = buckets[_probe_buckets(buckets, term_hashes, suffix_hash)]
            if suffix >= 0:
                for region in range(given_name_counts.shape[1]):
                    code = max(code, np.int64(given_name_counts[prefix, region]) + surname_frequencies[suffix, region])
                    code = max(code, np.int64(given_name_counts[suffix, region]) + surname_frequencies[prefix, region])
        codes[row] = code
    return codes
