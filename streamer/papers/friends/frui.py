"""FRUI, the baseline of the friends paper, which repeatedly links the pair with the most linked common neighbours."""

import numpy as np

from streamer.arrays import Array, Ragged, kernel
from streamer.arrays.types import CountArray, Indices, Mask

MAX_FRUI_PAIRS = 400_000_000
"""FRUI holds a count for every pair of nodes, which limits the product of the two graphs' sizes."""


def link_with_frui(friends: tuple[Ragged, Ragged], anchors: Indices) -> tuple[Array, CountArray]:
    """Return the links that FRUI adds to `anchors`, and the final common neighbour counts of all pairs.

    `anchors` has a row of nodes for each graph. A link is a row of its first node, its second node, and their count at
    the time when they were linked.
    """
    first_friends, second_friends = friends
    counts = np.zeros((len(first_friends.size), len(second_friends.size)), np.uint16)
    links = _link_greedily(first_friends, second_friends, anchors, counts)
    return links, counts


@kernel
def _link_greedily(first_friends: Ragged, second_friends: Ragged, anchors: Indices, counts: CountArray) -> Array:
    """Apply `anchors`, and then the best unlinked pair until none has a common neighbour. Updates `counts`."""
    row_count, column_count = counts.shape
    anchor_count = anchors.shape[1]
    links = np.empty((row_count, 3), np.int64)
    link_count = 0
    is_free_row = np.ones(row_count, np.bool_)
    is_free_column = np.ones(column_count, np.bool_)
    upper_bounds = np.zeros(row_count, np.int64)  # By row, a bound on the counts of its unlinked pairs.
    for step in range(anchor_count + row_count):
        if step < anchor_count:
            row = anchors[0, step]
            column = anchors[1, step]
        else:
            row, column, count = _find_best_pair(counts, is_free_row, is_free_column, upper_bounds)
            if not count:
                break
            links[link_count, 0] = row
            links[link_count, 1] = column
            links[link_count, 2] = count
            link_count += 1
        is_free_row[row] = False
        is_free_column[column] = False
        for i in range(first_friends.start[row], first_friends.start[row] + first_friends.size[row]):
            first = first_friends.data[i]
            for j in range(second_friends.start[column], second_friends.start[column] + second_friends.size[column]):
                second = second_friends.data[j]
                counts[first, second] += 1
                upper_bounds[first] = max(upper_bounds[first], counts[first, second])
    return links[:link_count]


@kernel
def _find_best_pair(
    counts: CountArray, is_free_row: Mask, is_free_column: Mask, upper_bounds: CountArray
) -> tuple[int, int, int]:
    """Return the row, column and count of the best unlinked pair, tightening `upper_bounds`. The count is 0 if none."""
    while True:
        row = int(np.argmax(upper_bounds))
        best_column = 0
        best_count = 0
        if is_free_row[row] and upper_bounds[row]:
            for column in range(counts.shape[1]):
                if is_free_column[column] and counts[row, column] > best_count:
                    best_column = column
                    best_count = counts[row, column]
        if best_count == upper_bounds[row]:
            return row, best_column, best_count
        upper_bounds[row] = best_count
