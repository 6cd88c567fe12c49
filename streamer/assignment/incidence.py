"""The incidence lists of the candidate graph, and the kernels that read and change them."""

from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, kernel, kernel_no_alloc
from streamer.arrays.prefetch import PREFETCH_DISTANCE, prefetch_row
from streamer.arrays.types import (
    CountArray,
    PairIndices,
    VertexIndices,
)
from streamer.limits import MAX_NETWORKS


class IncidenceLists(NamedTuple):
    """The graph's structure, in a form that kernels accept."""

    endpoints: VertexIndices  # By pair, its two vertices. If it is unused: -1, and the next unused pair.
    pairs: PairIndices  # By vertex, a fixed-length row whose first `degrees[vertex]` items are its pairs.
    degrees: CountArray
    unpruned_degrees: CountArray  # By vertex. Its unpruned pairs come first in its row of `pairs`.


@kernel_no_alloc
def get_opposite_vertex(endpoints: VertexIndices, pair: int, vertex: int) -> int:
    """Return the endpoint of `pair` that is not `vertex`."""
    return endpoints[pair, 0] + endpoints[pair, 1] - vertex


@kernel_no_alloc
def find_pair_between(incidence: IncidenceLists, vertex: int, other_vertex: int) -> int:
    """Return the pair that joins the two vertices, or -1."""
    for i in range(incidence.degrees[vertex]):
        if get_opposite_vertex(incidence.endpoints, incidence.pairs[vertex, i], vertex) == other_vertex:
            return np.int64(incidence.pairs[vertex, i])
    return -1


@kernel_no_alloc
def write_pairs_between(incidence: IncidenceLists, first_vertices: Array, second_vertices: Array, pairs: Array) -> None:
    for row in range(len(pairs)):
        prefetch_row(incidence.pairs, first_vertices[min(row + PREFETCH_DISTANCE, len(pairs) - 1)])
        pairs[row] = find_pair_between(incidence, first_vertices[row], second_vertices[row])


@kernel_no_alloc
def attach_pair(incidence: IncidenceLists, pair: int, side: int, vertex: int) -> None:
    """Make `vertex`, which must not be full, one endpoint of the new `pair`."""
    incidence.endpoints[pair, side] = vertex
    incidence.pairs[vertex, incidence.degrees[vertex]] = pair
    incidence.degrees[vertex] += 1


@kernel_no_alloc
def insert_pairs(
    incidence: IncidenceLists, first_free_pair: int, first_vertices: Array, second_vertices: Array, pairs: Array
) -> int:
    """Write the new pairs to `pairs`, and return the new `first_free_pair`."""
    for row in range(len(pairs)):
        pairs[row] = -1
        degree = max(incidence.degrees[first_vertices[row]], incidence.degrees[second_vertices[row]])
        if degree < incidence.pairs.shape[1]:
            pairs[row] = first_free_pair
            first_free_pair = np.int64(incidence.endpoints[first_free_pair, 1])
            attach_pair(incidence, pairs[row], np.int64(0), first_vertices[row])
            attach_pair(incidence, pairs[row], np.int64(1), second_vertices[row])
    return first_free_pair


@kernel
def list_incidence_rows(incidence: IncidenceLists, vertices: Array) -> tuple[Array, Array, Array]:
    row_count = 0
    for vertex in vertices:
        row_count += incidence.degrees[vertex]
    positions = np.empty(row_count, np.int64)
    pairs = np.empty(row_count, np.int64)
    opposite_vertices = np.empty(row_count, np.int64)
    row = 0
    for position in range(len(vertices)):
        for i in range(incidence.degrees[vertices[position]]):
            pair = incidence.pairs[vertices[position], i]
            positions[row] = position
            pairs[row] = pair
            opposite_vertices[row] = get_opposite_vertex(incidence.endpoints, pair, vertices[position])
            row += 1
    return positions, pairs, opposite_vertices


@kernel
def list_row_prefixes(rows: Array, lengths: Array, vertices: Array) -> Array:
    """Return the first `lengths[vertex]` items of the row of each of `vertices`."""
    item_count = 0
    for vertex in vertices:
        item_count += lengths[vertex]
    items = np.empty(item_count, np.int64)
    item_count = 0
    for position, vertex in enumerate(vertices):
        prefetch_row(rows, vertices[min(position + PREFETCH_DISTANCE, len(vertices) - 1)])
        for i in range(lengths[vertex]):
            items[item_count] = rows[vertex, i]
            item_count += 1
    return items


@kernel
def look_up_pair_accounts(endpoints: Array, vertex_keys: Array, pairs: Array) -> Array:
    """Return the accounts by side and pair."""
    accounts = np.empty((2, len(pairs)), np.int64)
    for i in range(len(pairs)):
        for side in range(2):
            accounts[side, i] = vertex_keys[endpoints[pairs[i], side]] // MAX_NETWORKS
    return accounts


@kernel_no_alloc
def _find_position(incidence: IncidenceLists, vertex: int, pair: int) -> int:
    """Return the position of `pair` in the row of `vertex`, which must have it."""
    position = 0
    while incidence.pairs[vertex, position] != pair:
        position += 1
    return position


@kernel_no_alloc
def _move_pair(incidence: IncidenceLists, vertex: int, pair: int, is_unpruned: bool) -> int:
    """Move `pair` to the unpruned or the pruned part of the row of `vertex`, and return its position."""
    position = _find_position(incidence, vertex, pair)
    boundary = np.int64(incidence.unpruned_degrees[vertex])
    if (position < boundary) == is_unpruned:
        return position
    new_position = boundary if is_unpruned else boundary - 1
    incidence.pairs[vertex, position] = incidence.pairs[vertex, new_position]
    incidence.pairs[vertex, new_position] = pair
    incidence.unpruned_degrees[vertex] += 1 if is_unpruned else -1
    return new_position


@kernel
def write_scores(incidence: IncidenceLists, scores: Array, threshold: float, pairs: Array, new_scores: Array) -> Array:
    vertices = np.empty(2 * len(pairs), np.int64)
    vertex_count = 0
    for i in range(len(pairs)):
        pair = pairs[i]
        was_unpruned = scores[pair] > threshold
        is_unpruned = new_scores[i] > threshold
        scores[pair] = new_scores[i]
        if was_unpruned or is_unpruned:
            for side in range(2):
                vertex = np.int64(incidence.endpoints[pair, side])
                vertices[vertex_count] = vertex
                vertex_count += 1
                if was_unpruned != is_unpruned:
                    _move_pair(incidence, vertex, pair, is_unpruned)
    return vertices[:vertex_count]


@kernel_no_alloc
def delete_pair(incidence: IncidenceLists, first_free_pair: int, pair: int) -> int:
    """Remove `pair` from both of its vertices, and return it as the new head of the list of unused pairs."""
    for side in range(2):
        vertex = np.int64(incidence.endpoints[pair, side])
        position = _move_pair(incidence, vertex, pair, False)
        incidence.degrees[vertex] -= 1
        incidence.pairs[vertex, position] = incidence.pairs[vertex, incidence.degrees[vertex]]
    incidence.endpoints[pair, 0] = -1
    incidence.endpoints[pair, 1] = first_free_pair
    return pair


@kernel_no_alloc
def delete_pairs(incidence: IncidenceLists, first_free_pair: int, pairs: Array) -> int:
    for pair in pairs:
        first_free_pair = delete_pair(incidence, first_free_pair, pair)
    return first_free_pair
