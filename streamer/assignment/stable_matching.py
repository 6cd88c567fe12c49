"""Incremental Gale-Shapley matching.

Both accounts of a pair rank it by the same probability, so the stable matching is unique. It is reached from any other
matching by matching blocking pairs, in any order: each such step improves the best pair that it touches.
"""

import numpy as np

from streamer.arrays import kernel, kernel_no_alloc
from streamer.arrays.types import Probabilities, Scores, VertexIndices
from streamer.assignment.incidence import IncidenceLists, find_pair_between, get_opposite_vertex

TIE_PROBABILITY_TOLERANCE = 0.1
"""Competing pairs with equal scores are tied, unless normalisation separates their probabilities by this fraction."""


@kernel_no_alloc
def _is_preferred(probabilities: Probabilities, pair: int, other_pair: int) -> bool:
    """Return whether `pair` ranks above `other_pair`, which may be -1. The lower index breaks a tie."""
    if other_pair < 0 or probabilities[pair] > probabilities[other_pair]:
        return True
    return probabilities[pair] == probabilities[other_pair] and pair < other_pair


@kernel
def repair_matching(
    incidence: IncidenceLists,
    probabilities: Probabilities,
    min_probability: float,
    partners: VertexIndices,
    changed_vertices: VertexIndices,
) -> VertexIndices:
    """Make `partners` (by vertex, its matched vertex or -1) stable again. Returns the vertices that were visited.

    Pairs below `min_probability` are ignored. They could not displace any pair above it.
    """
    queue = [np.int64(vertex) for vertex in changed_vertices]
    for vertex in changed_vertices:
        if partners[vertex] >= 0:
            matched_pair = find_pair_between(incidence, vertex, np.int64(partners[vertex]))
            queue.append(np.int64(partners[vertex]))
            if matched_pair < 0 or not probabilities[matched_pair] >= min_probability:
                partners[partners[vertex]] = -1
                partners[vertex] = -1

    position = 0
    while position < len(queue):
        vertex = queue[position]
        position += 1
        matched_pair = find_pair_between(incidence, vertex, np.int64(partners[vertex])) if partners[vertex] >= 0 else -1
        best_pair = matched_pair
        for i in range(incidence.degrees[vertex]):
            pair = np.int64(incidence.pairs[vertex, i])
            if probabilities[pair] >= min_probability and _is_preferred(probabilities, pair, best_pair):
                opposite = get_opposite_vertex(incidence.endpoints, pair, vertex)
                opposite_matched_pair = find_pair_between(incidence, opposite, np.int64(partners[opposite]))
                if _is_preferred(probabilities, pair, opposite_matched_pair):
                    best_pair = pair
        if best_pair != matched_pair:
            opposite = get_opposite_vertex(incidence.endpoints, best_pair, vertex)
            for endpoint in (vertex, opposite):
                if partners[endpoint] >= 0:
                    queue.append(np.int64(partners[endpoint]))
                    partners[partners[endpoint]] = -1
            partners[vertex] = opposite
            partners[opposite] = vertex
            queue.append(opposite)

    visited_vertices = np.empty(len(queue), np.int64)
    for position in range(len(queue)):
        visited_vertices[position] = queue[position]
    return visited_vertices


@kernel_no_alloc
def is_tied(
    incidence: IncidenceLists, scores: Scores, probabilities: Probabilities, tolerance: float, pair: int
) -> bool:
    """Return whether a competing pair has a score within `tolerance` of that of `pair`, and a similar probability."""
    max_probability_difference = (TIE_PROBABILITY_TOLERANCE + tolerance) * probabilities[pair]
    for side in range(2):
        vertex = incidence.endpoints[pair, side]
        for i in range(incidence.degrees[vertex]):
            competitor = incidence.pairs[vertex, i]
            if (
                competitor != pair
                and abs(scores[competitor] - scores[pair]) <= tolerance
                and abs(probabilities[competitor] - probabilities[pair]) <= max_probability_difference
            ):
                return True
    return False
