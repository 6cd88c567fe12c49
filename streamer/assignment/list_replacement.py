"""The kernel that replaces candidate lists in the candidate graph, and evicts pairs from a full vertex."""

import numpy as np

from streamer.arrays import Array, kernel_no_alloc
from streamer.arrays.prefetch import PREFETCH_DISTANCE, prefetch_row
from streamer.assignment.incidence import IncidenceLists, attach_pair, delete_pair, get_opposite_vertex

_UNRANKED = 255
"""The rank of a pair in a candidate list that does not contain it."""


@kernel_no_alloc
def _get_best_rank(ranks: Array, pair: int, side: int) -> int:
    """Return the best rank of `pair` in the candidate lists of the account on `side`."""
    best_rank = _UNRANKED
    for kind in range(ranks.shape[2]):
        best_rank = min(best_rank, ranks[pair, side, kind])
    return best_rank


@kernel_no_alloc
def _find_evictable_pair(endpoints: Array, pairs: Array, ranks: Array, vertex: int) -> tuple[int, int]:
    """Return the worst-ranked pair at a full `vertex` that only the opposite account lists, and its rank, or -1s."""
    worst_pair = -1
    worst_rank = -1
    for i in range(pairs.shape[1]):
        pair = np.int64(pairs[vertex, i])
        side = np.int64(endpoints[pair, 1] == vertex)
        rank = _get_best_rank(ranks, pair, 1 - side)
        if rank > worst_rank and _get_best_rank(ranks, pair, side) == _UNRANKED:
            worst_pair = np.int64(pair)
            worst_rank = rank
    return worst_pair, worst_rank


@kernel_no_alloc
def replace_ranked_pairs(
    incidence: IncidenceLists,
    ranks: Array,
    first_free_pair: int,
    pair_by_neighbour: Array,
    rank_cutoffs: Array,
    kind: int,
    replaced_vertices: Array,
    query_vertices: Array,
    candidate_vertices: Array,
    query_sides: Array,
    is_held: Array,
    is_refused: Array,
    new_pairs: Array,
    affected_vertices: Array,
) -> tuple[int, int, int, int]:
    """Write the new pairs to `new_pairs`, and both vertices of each removed pair to `affected_vertices`.

    The evicted pairs come first there. Returns the number of new pairs, the length of that prefix, the whole length,
    and the new `first_free_pair`. It sets `is_refused` for the rows that a full vertex did not accept.
    """
    endpoints, pairs, degrees, _ = incidence
    max_degree = pairs.shape[1]

    # Clear the ranks of the lists that are replaced.
    for vertex in replaced_vertices:
        for i in range(degrees[vertex]):
            ranks[pairs[vertex, i], np.int64(endpoints[pairs[vertex, i], 1] == vertex), kind] = _UNRANKED

    new_count = 0
    affected_count = 0
    for row in range(len(query_vertices)):
        rank_cutoffs[query_vertices[row]] = _UNRANKED
        rank_cutoffs[candidate_vertices[row]] = _UNRANKED

    # Rank each candidate, and add its pair if that does not exist.
    list_start = 0
    for row in range(len(query_vertices)):
        vertex = query_vertices[row]
        candidate = candidate_vertices[row]
        side = query_sides[row]
        prefetch_row(pairs, candidate_vertices[min(row + PREFETCH_DISTANCE, len(query_vertices) - 1)])
        if row == 0 or query_vertices[row - 1] != vertex:
            list_start = row
            for i in range(degrees[vertex]):
                pair_by_neighbour[get_opposite_vertex(endpoints, pairs[vertex, i], vertex)] = pairs[vertex, i]
        pair = np.int64(pair_by_neighbour[candidate])  # It may be stale, so its endpoints are checked.
        rank = min(row - list_start, _UNRANKED - 1)
        if pair < 0 or endpoints[pair, side] != vertex or endpoints[pair, 1 - side] != candidate:
            if not is_held[row]:
                continue
            # At the query's own vertex, the new pair outranks any that only another account lists.
            for endpoint, incoming_rank in ((candidate, rank), (vertex, -1)):
                if degrees[endpoint] == max_degree:
                    if rank_cutoffs[endpoint] <= incoming_rank:
                        break
                    evicted_pair, evicted_rank = _find_evictable_pair(endpoints, pairs, ranks, endpoint)
                    if evicted_rank <= incoming_rank:
                        rank_cutoffs[endpoint] = max(evicted_rank, 0)
                        break
                    affected_vertices[affected_count] = endpoints[evicted_pair, 0]
                    affected_vertices[affected_count + 1] = endpoints[evicted_pair, 1]
                    affected_count += 2
                    first_free_pair = delete_pair(incidence, first_free_pair, evicted_pair)
            if max(degrees[vertex], degrees[candidate]) == max_degree:
                is_refused[row] = True
                continue
            pair = first_free_pair
            first_free_pair = np.int64(endpoints[pair, 1])
            new_pairs[new_count] = pair
            new_count += 1
            for endpoint, endpoint_side in ((vertex, side), (candidate, 1 - side)):
                attach_pair(incidence, pair, endpoint_side, endpoint)
                for any_kind in range(ranks.shape[2]):
                    ranks[pair, endpoint_side, any_kind] = _UNRANKED
        ranks[pair, side, kind] = rank

    # Remove the pairs that are in no list.
    evicted_count = affected_count
    for vertex in replaced_vertices:
        for i in range(degrees[vertex] - 1, -1, -1):
            pair = np.int64(pairs[vertex, i])
            if min(_get_best_rank(ranks, pair, 0), _get_best_rank(ranks, pair, 1)) == _UNRANKED:
                affected_vertices[affected_count] = endpoints[pair, 0]
                affected_vertices[affected_count + 1] = endpoints[pair, 1]
                affected_count += 2
                first_free_pair = delete_pair(incidence, first_free_pair, pair)
    return new_count, evicted_count, affected_count, first_free_pair
