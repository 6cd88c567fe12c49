"""Seeded random sampling. Changing a stream number, a hash key or the order of draws changes every data set."""

from enum import IntEnum
from random import Random

import numpy as np

from streamer.arrays import Array

# Two of the constants of SplitMix64.
_GOLDEN_RATIO_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MIXING_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_MANTISSA_BITS = 53


class RandomStream(IntEnum):
    """The independent random streams of one seed, one for each part of the simulator."""

    POPULATION = 0
    GRAPH = 1
    TEXT = 2
    PROFILES = 3
    ACTIVITY = 4
    DATASET = 5
    ROLES = 6
    SPAM = 7
    BARE_IDS = 8
    PLACEHOLDERS = 9
    OWNER_LANGUAGES = 10
    LANGUAGE_VOCABULARIES = 11
    SIBLINGS = 12
    CLONE_TIMES = 13


class ScalarRandom(Random):
    """A generator of single values, for code that is not vectorised."""

    def sample_bool(self, probability: float) -> bool:
        return self.random() < probability


class WeightedSampler:
    """Samples indices with probabilities proportional to `weights`."""

    def __init__(self, weights: Array) -> None:
        self._cumulative_weights = np.concatenate([[0], np.cumsum(weights)])

    def sample_indices(self, uniform: Array, start: Array | int, end: Array | int) -> Array:
        """Map each `uniform` value in [0, 1) to an index in [`start`, `end`)."""
        low = self._cumulative_weights[start]
        high = self._cumulative_weights[end]
        indices = np.searchsorted(self._cumulative_weights, low + uniform * (high - low), "right") - 1
        return np.clip(indices, start, end - 1)


def create_rng(seed: int, stream: RandomStream) -> np.random.Generator:
    return np.random.default_rng([seed, stream])


def create_scalar_rng(seed: int, stream: RandomStream) -> ScalarRandom:
    return ScalarRandom(f"{seed}/{stream.value}")


def hash_to_uniform(salt: int, first_key: Array, *other_keys: Array | int) -> Array:
    """Hash the keys, truncated to integers, to values in [0, 1) with the shape of `first_key`.

    Equal arguments give equal values, so traits and edges are recomputed on demand instead of stored.
    """
    state = np.full(np.shape(first_key), salt % 2**64, np.uint64)
    for key in (first_key, *other_keys):
        state = (state + np.asarray(key).astype(np.uint64)) * _GOLDEN_RATIO_MULTIPLIER
        state ^= state >> np.uint64(31)
        state *= _MIXING_MULTIPLIER
        state ^= state >> np.uint64(29)
    return (state >> np.uint64(64 - _MANTISSA_BITS)) * 2.0**-_MANTISSA_BITS


def sample_zipf(uniform: Array, size: int, offset: float = 1) -> Array:
    """Map `uniform` values to ranks below `size`, with probabilities proportional to 1 / (rank + `offset`)."""
    ranks = offset * np.expm1(uniform * np.log1p(size / offset))
    return np.minimum(ranks.astype(np.int64), size - 1)
