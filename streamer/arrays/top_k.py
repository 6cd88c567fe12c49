"""Top-k selection: by sorting, for whole arrays, and by insertion or by histogram, for use inside kernels."""

import numpy as np

from streamer.arrays.jit import kernel_no_alloc
from streamer.arrays.types import Array, CountArray, Indices, Scores


def rank_within_groups(groups: Indices, scores: Scores, tie_breakers: Indices | None = None) -> tuple[Indices, Indices]:
    """Return the row indices sorted by group and descending score, and each sorted row's 0-based rank in its group.

    Rows with equal scores are ordered by ascending `tie_breakers`, if given, and then by row index.
    """
    sort_keys = (-scores, groups) if tie_breakers is None else (tie_breakers, -scores, groups)
    rows = np.lexsort(sort_keys)
    sorted_groups = groups[rows]
    ranks = np.arange(len(rows)) - np.searchsorted(sorted_groups, sorted_groups)
    return rows, ranks


def select_top_k(groups: Indices, scores: Scores, k: int, tie_breakers: Indices | None = None) -> Indices:
    """Return the indices of the `k` highest-scoring rows of each group, in the order of `rank_within_groups`."""
    rows, ranks = rank_within_groups(groups, scores, tie_breakers)
    return rows[ranks < k]


@kernel_no_alloc
def insert_top_k(top_scores: Array, top_items: Array, score: float, item: int) -> None:
    """Insert `item` into a fixed-length list that is sorted by descending score, if `score` exceeds the last score.

    The last item drops out. An item goes after those with an equal score.
    """
    rank = len(top_scores) - 1
    if score > top_scores[rank]:
        while rank > 0 and top_scores[rank - 1] < score:
            top_scores[rank] = top_scores[rank - 1]
            top_items[rank] = top_items[rank - 1]
            rank -= 1
        top_scores[rank] = score
        top_items[rank] = item


@kernel_no_alloc
def find_top_k_threshold(histogram: CountArray, k: int) -> tuple[int, int]:
    """Return the threshold for the top `k` of some small integer scores, given the count of items with each score.

    The top `k` are all items above the threshold, and at most as many items equal to it as the second result.
    """
    threshold = len(histogram) - 1
    remaining_count = k
    while threshold > 0 and histogram[threshold] <= remaining_count:
        remaining_count -= histogram[threshold]
        threshold -= 1
    return threshold, remaining_count
