"""One network's friendship graph, with each node's circles and clustering coefficients as the paper defines them."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba import types
from numba.extending import intrinsic

from streamer.arrays import Array, Ragged, kernel
from streamer.arrays.top_k import rank_within_groups
from streamer.arrays.types import CountArray, Indices, Scores

MAX_CLIQUE_NEIGHBOURS = 63
"""The clique search considers this many of a node's neighbours: those in the most triangles with it."""
MAX_CLIQUE_STEPS = 20_000
"""The clique search returns the largest clique that it has found after this many steps."""


def build_undirected_adjacency(node_count: int, sources: Indices, targets: Indices) -> Ragged:
    """Return each node's sorted neighbours, given directed edges. Self-loops are dropped."""
    edge_keys = np.append(sources * node_count + targets, targets * node_count + sources)
    edge_keys = np.unique(edge_keys[np.tile(sources != targets, 2)])
    nodes, neighbours = np.divmod(edge_keys, max(node_count, 1))
    return Ragged.from_sizes(np.bincount(nodes, minlength=node_count), neighbours)


class FriendshipGraph:
    """The 1-hop sets of definitions 1 and 2, and the clustering coefficients, with a row or value for each node.

    Attributes:
        friends: The node's neighbours.
        largest_circles: Its largest clique, including the node itself.
        smallest_circles: The union of its triangles, including the node itself if it has any.
        clustering: Its clustering coefficient.
        average_clustering: The mean coefficient of the node and its neighbours.
    """

    def __init__(self, friends: Ragged) -> None:
        self.friends = friends
        triangle_counts = _count_triangles(friends)
        triangle_neighbours = friends.filter_items(triangle_counts > 0)
        triangle_nodes = np.flatnonzero(triangle_neighbours.size)
        self.smallest_circles = Ragged.from_sizes(
            triangle_neighbours.size + (triangle_neighbours.size > 0),
            np.insert(triangle_neighbours.data, triangle_neighbours.start[triangle_nodes], triangle_nodes),
        )

        ranked_edges, _ = rank_within_groups(friends.get_row_indices(), triangle_counts.astype(float))
        candidate_counts = np.clip(triangle_neighbours.size, friends.size > 0, MAX_CLIQUE_NEIGHBOURS)
        cliques = _find_largest_cliques(friends, friends.data[ranked_edges], candidate_counts)
        is_member = cliques >= 0
        self.largest_circles = Ragged.from_sizes(is_member.sum(axis=1), cliques[is_member].astype(np.int64))

        self.clustering = compute_clustering(friends, triangle_counts)
        self.average_clustering = compute_average_clustering(friends, self.clustering)


def compute_clustering(friends: Ragged, triangle_counts: CountArray) -> Scores:
    """Eq. 7: return each node's clustering coefficient, given each edge's triangle count. It is 0 below degree 2."""
    closed_pair_counts = np.bincount(friends.get_row_indices(), triangle_counts, len(friends.size))
    return closed_pair_counts / np.maximum(friends.size * (friends.size - 1), 1)


def compute_average_clustering(friends: Ragged, coefficients: Scores) -> Scores:
    """Eq. 8: return the mean clustering coefficient of each node and its neighbours."""
    neighbour_sums = np.bincount(friends.get_row_indices(), coefficients[friends.data], len(friends.size))
    return (coefficients + neighbour_sums) / (friends.size + 1)


@intrinsic
def _compile_popcount(typing_context: object, bits: object) -> object:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate_code


count_set_bits = cast(Callable[[int], int], _compile_popcount)
"""Return the number of set bits of an int64. It can be called only from a kernel."""


@kernel
def _find_edge(friends: Ragged, node: int, neighbour: int) -> int:
    """Return the index in `friends.data` of the edge from `node` to `neighbour`, or -1."""
    low = friends.start[node]
    high = low + friends.size[node]
    while low < high:
        middle = (low + high) // 2
        if friends.data[middle] == neighbour:
            return middle
        if friends.data[middle] < neighbour:
            low = middle + 1
        else:
            high = middle
    return -1


@kernel
def _count_triangles(friends: Ragged) -> CountArray:
    """Return the number of triangles on each edge.

    An edge is counted by scanning the shorter of its endpoints' rows, so that a hub costs no more than its neighbours.
    """
    counts = np.zeros(len(friends.data), np.int64)
    marked_by = np.full(len(friends.size), -1)
    for node in range(len(friends.size)):
        start = friends.start[node]
        end = start + friends.size[node]
        for i in range(start, end):
            marked_by[friends.data[i]] = node
        for i in range(start, end):
            neighbour = friends.data[i]
            if friends.size[neighbour] <= friends.size[node]:
                count = 0
                for j in range(friends.start[neighbour], friends.start[neighbour] + friends.size[neighbour]):
                    count += marked_by[friends.data[j]] == node
                counts[i] = count
                counts[_find_edge(friends, neighbour, node)] = count
    return counts


@kernel
def _find_largest_cliques(friends: Ragged, ranked_neighbours: Indices, candidate_counts: CountArray) -> Array:
    """Return a row for each node: the node and the other members of its largest clique, with -1 in unused columns.

    The search is a branch and bound on bit sets over the node's first `candidate_counts[node]` `ranked_neighbours`.
    """
    cliques = np.full((len(candidate_counts), MAX_CLIQUE_NEIGHBOURS + 1), -1, np.int32)
    adjacency_masks = np.zeros(MAX_CLIQUE_NEIGHBOURS + 1, np.int64)
    selected_masks = np.zeros(MAX_CLIQUE_NEIGHBOURS + 1, np.int64)  # By depth, the members of the current clique.
    remaining_masks = np.zeros(MAX_CLIQUE_NEIGHBOURS + 1, np.int64)  # By depth, the untried candidates that extend it.
    for node in range(len(candidate_counts)):
        start = friends.start[node]
        candidate_count = candidate_counts[node]
        adjacency_masks[:] = 0
        for i in range(candidate_count):
            for j in range(i):
                if _find_edge(friends, ranked_neighbours[start + i], ranked_neighbours[start + j]) >= 0:
                    adjacency_masks[i] |= 1 << j
                    adjacency_masks[j] |= 1 << i

        depth = 0
        best_size = 0
        best_mask = 0
        selected_masks[0] = 0
        remaining_masks[0] = ~(-1 << candidate_count)
        for _ in range(MAX_CLIQUE_STEPS):
            if depth > best_size:
                best_size = depth
                best_mask = selected_masks[depth]
            if depth + count_set_bits(remaining_masks[depth]) > best_size:
                lowest_bit = remaining_masks[depth] & -remaining_masks[depth]
                remaining_masks[depth] ^= lowest_bit
                selected_masks[depth + 1] = selected_masks[depth] | lowest_bit
                remaining_masks[depth + 1] = remaining_masks[depth] & adjacency_masks[count_set_bits(lowest_bit - 1)]
                depth += 1
            elif depth:
                depth -= 1
            else:
                break

        cliques[node, 0] = node
        for i in range(candidate_count):
            if best_mask >> i & 1:
                cliques[node, i + 1] = ranked_neighbours[start + i]
    return cliques
