"""Partitions probable duplicate pairs into groups, by agglomerative clustering within blocks of bounded size.

The result depends only on the scores and on the order of the accounts. A score of infinity is a confirmed label, and
one of minus infinity a rejection. NaN is a pair without evidence.
"""

import numpy as np

from streamer.arrays import Array, kernel, kernel_no_alloc
from streamer.arrays.ragged_operations import concatenate_ranges
from streamer.arrays.types import CountArray, Indices, LogOdds

MAX_SCORE = 12.0
"""A score counts for at most this in a mean, so that one pair cannot outweigh many."""
MIN_SCORE = -12.0
BEST_PAIR_FRACTION = 0.5
"""The part of the linkage of one account and a group that comes from their best pair, and not from the mean."""


@kernel
def assign_blocks(first_rows: Indices, second_rows: Indices, costs: CountArray, max_cost: int) -> Indices:
    """Return each row's block, as its smallest row, by Kruskal's algorithm over the edges in their given order.

    An edge is skipped if the `costs` of the joined rows would sum to more than `max_cost`.
    """
    parents = np.arange(len(costs))
    block_costs = costs.copy()
    for edge in range(len(first_rows)):
        first_root = _find_root(parents, first_rows[edge])
        second_root = _find_root(parents, second_rows[edge])
        merged_cost = block_costs[first_root] + block_costs[second_root]
        if first_root != second_root and merged_cost <= max_cost:
            parents[max(first_root, second_root)] = min(first_root, second_root)
            block_costs[min(first_root, second_root)] = merged_cost
    for row in range(len(parents)):
        parents[row] = parents[parents[row]]
    return parents


def list_block_pairs(block_sizes: CountArray) -> tuple[Indices, Indices]:
    """Return the two rows of every pair within each block of consecutive rows, in lexicographic order."""
    rows = np.arange(block_sizes.sum())
    later_row_counts = np.repeat(np.cumsum(block_sizes), block_sizes) - rows - 1
    return np.repeat(rows, later_row_counts), concatenate_ranges(rows + 1, later_row_counts)


def cluster_blocks(block_sizes: CountArray, scores: LogOdds, min_score: float) -> tuple[Indices, LogOdds]:
    """Merge the two clusters of a block with the highest linkage, while that reaches `min_score`.

    `scores` is parallel to the result of `list_block_pairs`. Returns each row's cluster, as its first row, and for
    that row the lowest linkage of the cluster's merges.
    """
    leaders = np.arange(block_sizes.sum())
    linkages = np.full(len(leaders), np.inf)
    max_size = block_sizes.max(initial=0)
    statistics = np.empty((max_size, max_size, _STATISTIC_COUNT))
    cluster_sizes = np.empty(max_size, np.int64)
    _cluster_blocks(block_sizes, scores.astype(float), min_score, statistics, cluster_sizes, leaders, linkages)
    return leaders, linkages


# The statistics of the pairs between two clusters.
_STATISTIC_COUNT = 4
_SUM, _COUNT, _MAX, _LINKAGE = range(_STATISTIC_COUNT)


@kernel_no_alloc
def _find_root(parents: Indices, row: int) -> int:
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = parents[row]
    return row


@kernel_no_alloc
def _update_linkage(statistics: Array, first: int, second: int, smaller_size: int) -> None:
    """Set the linkage of two clusters: their mean score, moved towards the best if one cluster is a single account."""
    total = statistics[first, second, _SUM]
    best_score = statistics[first, second, _MAX]
    if total == -np.inf or not statistics[first, second, _COUNT]:
        linkage = -np.inf
    elif best_score == np.inf:
        linkage = np.inf
    else:
        linkage = total / statistics[first, second, _COUNT]
        if smaller_size == 1:
            linkage += BEST_PAIR_FRACTION * (min(best_score, MAX_SCORE) - linkage)
    statistics[first, second, _LINKAGE] = linkage


@kernel_no_alloc
def _merge_clusters(statistics: Array, cluster_sizes: CountArray, size: int, first: int, second: int) -> None:
    """Add the cluster `second` to `first`. Only the upper triangle of `statistics` is used."""
    cluster_sizes[first] += cluster_sizes[second]
    cluster_sizes[second] = 0
    for other in range(size):
        if other == first or not cluster_sizes[other]:
            continue
        target = statistics[min(first, other), max(first, other)]
        source = statistics[min(second, other), max(second, other)]
        target[_SUM] += source[_SUM]
        target[_COUNT] += source[_COUNT]
        target[_MAX] = max(target[_MAX], source[_MAX])
        _update_linkage(statistics, min(first, other), max(first, other), cluster_sizes[other])


@kernel_no_alloc
def _cluster_blocks(
    block_sizes: CountArray,
    scores: Array,
    min_score: float,
    statistics: Array,
    cluster_sizes: CountArray,
    leaders: Indices,
    linkages: Array,
) -> None:
    """Fill `leaders` and `linkages` for `cluster_blocks`. `statistics` and `cluster_sizes` are scratch space."""
    start = 0
    pair = 0
    for size in block_sizes:
        for first in range(size):
            cluster_sizes[first] = 1
            for second in range(first + 1, size):
                score = scores[pair]
                pair += 1
                is_known = score == score
                term = score if score == -np.inf else min(max(score, MIN_SCORE), MAX_SCORE)
                statistics[first, second, _SUM] = term if is_known else 0
                statistics[first, second, _COUNT] = is_known
                statistics[first, second, _MAX] = score if is_known else -np.inf
                _update_linkage(statistics, first, second, 1)
        while True:
            best_linkage = -np.inf
            best_first = 0
            best_second = 0
            for first in range(size):
                for second in range(first + 1, size if cluster_sizes[first] else 0):
                    if cluster_sizes[second] and statistics[first, second, _LINKAGE] > best_linkage:
                        best_linkage = statistics[first, second, _LINKAGE]
                        best_first = first
                        best_second = second
            if best_linkage == -np.inf or best_linkage < min_score:
                break
            _merge_clusters(statistics, cluster_sizes, size, best_first, best_second)
            leader = start + best_first
            linkages[leader] = min(linkages[leader], linkages[start + best_second], best_linkage)
            leaders[start + best_second] = leader
        for row in range(start, start + size):
            leaders[row] = leaders[leaders[row]]
        start += size
