"""Measures how often two different owners have the same name, from the equal names within each network.

Two accounts on one network seldom have one owner. So their rate of equal names is the Fellegi-Sunter u-probability,
and needs no labels.
"""

from collections.abc import Iterable

import numpy as np

from streamer.arrays import Array
from streamer.arrays.types import NetworkIndices
from streamer.comparison.index.term_counts import TERM_HASH_BITS, TermCounts
from streamer.comparison.names.ngrams import FULL_NAME_FIELD

REFERENCE_COLLISION_RATE = 1e-7
"""The rate for which the weights of equal names in `weight_bounds` hold."""
_COLLISION_PSEUDO_COUNT = 2
"""The weight of that rate in an estimate, as a number of collisions."""


def estimate_collision_rate(batches: Iterable[tuple[TermCounts, NetworkIndices]]) -> float:
    """Return the probability that two accounts on one network are its only two with some name.

    Each batch has some accounts' name terms, and their networks. More frequent names have a penalty of their own.
    """
    key_batches: list[Array] = [np.zeros(0, np.int64)]
    network_batches: list[Array] = [np.zeros(0, np.int64)]
    for term_counts, networks in batches:
        rows = term_counts.terms
        full_names = rows.filter_items(rows.data >> TERM_HASH_BITS == FULL_NAME_FIELD)
        key_batches.append(np.repeat(networks, full_names.size) << 32 | full_names.data)
        network_batches.append(networks[full_names.size > 0])
    _, holder_counts = np.unique(np.concatenate(key_batches), return_counts=True)
    collision_count = np.count_nonzero(holder_counts == 2)
    pair_count = np.sum(np.bincount(np.concatenate(network_batches)) ** 2) / 2
    prior_pair_count = _COLLISION_PSEUDO_COUNT / REFERENCE_COLLISION_RATE
    return float((collision_count + _COLLISION_PSEUDO_COUNT) / (pair_count + prior_pair_count))


def compute_collision_discount(collision_rate: float) -> float:
    """Return the log-odds that equal names lose where `collision_rate` exceeds the reference."""
    return max(float(np.log(collision_rate / REFERENCE_COLLISION_RATE)), 0)
