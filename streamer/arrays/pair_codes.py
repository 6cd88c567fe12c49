"""Pairs of account indices as single integers, which sort by the first account."""

import numpy as np

from streamer.arrays.types import AccountIndices, Array

type PairCodes = Array

_INDEX_BITS = 32


def encode_pairs(first_indices: AccountIndices, second_indices: AccountIndices) -> PairCodes:
    """Return the code of each ordered pair."""
    return first_indices << _INDEX_BITS | second_indices


def encode_unordered_pairs(first_indices: AccountIndices, second_indices: AccountIndices) -> PairCodes:
    """Return the code of each pair, with the smaller index first."""
    return encode_pairs(np.minimum(first_indices, second_indices), np.maximum(first_indices, second_indices))


def decode_pairs(codes: PairCodes) -> tuple[AccountIndices, AccountIndices]:
    """Return the first and the second account of each pair."""
    return codes >> _INDEX_BITS, codes & ((1 << _INDEX_BITS) - 1)
