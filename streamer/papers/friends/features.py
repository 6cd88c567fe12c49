"""The 40 features of a pair of nodes: tables 1 and 2, and equations 9 and 10 of the friends paper.

Sets on two networks intersect only in anchor links, the pairs known to have one owner. A set is therefore a bitmap with
one bit for each anchor link. No node's sets hold its own anchor link, which leaves out the pair under test.
"""

import numpy as np

from streamer.arrays import Array, Ragged, kernel
from streamer.arrays.types import CountArray, FeatureMatrix, Indices, Scores
from streamer.papers.friends.graph import FriendshipGraph, count_set_bits

MAX_HOPS = 4
MAX_BITMAP_BYTES = 800_000_000
_BITS_PER_WORD = 64

# A two-digit code gives the number of hops of the first node's set, and then that of the second node's.
_FRIEND_HOP_CODES = (11, 12, 13, 21, 22, 23, 31, 32, 33, 34, 41, 42, 43, 44)
_CIRCLE_HOP_CODES = (11, 12, 13, 21, 22, 23, 31, 32, 33, 34, 43, 44)
_HOP_CODES_BY_FAMILY = {"friends": _FRIEND_HOP_CODES, "largest": _CIRCLE_HOP_CODES, "smallest": _CIRCLE_HOP_CODES}
_SETS_PER_NODE = len(_HOP_CODES_BY_FAMILY) * MAX_HOPS
_SET_INDICES_BY_FEATURE = np.array(
    [
        [MAX_HOPS * family + hop_count - 1 for hop_count in divmod(code, 10)]
        for family, codes in enumerate(_HOP_CODES_BY_FAMILY.values())
        for code in codes
    ]
)
"""For each overlap feature, the indices in `build_hop_sets` of the first node's set and of the second node's."""
FEATURE_NAMES = [
    *(f"{family} {code}" for family, codes in _HOP_CODES_BY_FAMILY.items() for code in codes),
    "clustering difference",
    "clustering ratio",
]
HOP_COUNTS = np.append(_SET_INDICES_BY_FEATURE % MAX_HOPS + 1, [[1, 1], [1, 1]], axis=0).max(axis=1)
"""For each feature, the larger number of hops of its two sets. A clustering feature counts as one hop."""


def compute_max_anchor_count(graphs: tuple[FriendshipGraph, FriendshipGraph]) -> int:
    """Return the number of anchor links with which the bitmaps of both graphs fill MAX_BITMAP_BYTES."""
    node_count = sum(len(graph.friends.size) for graph in graphs)
    return 8 * MAX_BITMAP_BYTES // (_SETS_PER_NODE * node_count)


class FriendshipFeatures:
    """Computes the features of pairs of nodes from two graphs.

    `anchors` has two rows: nodes of the first graph, and their matches in the second.
    """

    def __init__(self, graphs: tuple[FriendshipGraph, FriendshipGraph], anchors: Indices) -> None:
        self._first_graph, self._second_graph = graphs
        first_anchors, second_anchors = anchors
        self._first_sets = build_hop_sets(self._first_graph, first_anchors)
        self._second_sets = build_hop_sets(self._second_graph, second_anchors)
        self._first_sizes = _count_members(self._first_sets)
        self._second_sizes = _count_members(self._second_sets)

    def compute_features(self, first_nodes: Indices, second_nodes: Indices) -> FeatureMatrix:
        """Return a row for each pair, in the order of FEATURE_NAMES."""
        overlaps = _compute_overlaps(
            self._first_sets,
            self._second_sets,
            self._first_sizes,
            self._second_sizes,
            first_nodes,
            second_nodes,
            _SET_INDICES_BY_FEATURE,
        )
        clustering_similarities = compute_clustering_similarities(
            self._first_graph.average_clustering[first_nodes], self._second_graph.average_clustering[second_nodes]
        )
        return np.column_stack([overlaps, *clustering_similarities]).astype(np.float32)


def compute_clustering_similarities(first: Scores, second: Scores) -> tuple[Scores, Scores]:
    """Return 1 minus eq. 9, which is a distance, and eq. 10, which is 0 if both coefficients are 0."""
    difference_similarity = 1 - abs(first - second)
    ratio = np.minimum(first, second) / np.maximum(np.maximum(first, second), 1e-12)
    return difference_similarity, ratio


def build_hop_sets(graph: FriendshipGraph, anchor_nodes: Indices) -> Array:
    """Return, by node, the bitmaps of its 1- to 4-hop friends, then largest circles, then smallest circles."""
    node_count = len(graph.friends.size)
    word_count = len(anchor_nodes) // _BITS_PER_WORD + 1
    anchor_indices = np.arange(len(anchor_nodes))
    own_bitmaps = np.zeros((node_count, word_count), np.int64)
    own_bitmaps[anchor_nodes, anchor_indices // _BITS_PER_WORD] = 1 << anchor_indices % _BITS_PER_WORD

    sets = np.empty((node_count, _SETS_PER_NODE, word_count), np.int64)
    for family, adjacency in enumerate((graph.friends, graph.largest_circles, graph.smallest_circles)):
        reached = own_bitmaps
        excluded = own_bitmaps
        for hop in range(MAX_HOPS):
            reached = _union_neighbour_bitmaps(adjacency, reached)
            sets[:, MAX_HOPS * family + hop] = reached & ~excluded
            if adjacency is graph.friends:  # An n-hop friend is at a distance of exactly n, but circles are cumulative.
                excluded = excluded | reached
    return sets


def _count_members(sets: Array) -> CountArray:
    """Return the size of each set, by node and set index."""
    return np.bitwise_count(sets.view(np.uint64)).sum(axis=2, dtype=np.int64)


@kernel
def _union_neighbour_bitmaps(adjacency: Ragged, bitmaps: Array) -> Array:
    unions = np.zeros(bitmaps.shape, np.int64)
    for node in range(len(bitmaps)):
        for i in range(adjacency.start[node], adjacency.start[node] + adjacency.size[node]):
            neighbour = adjacency.data[i]
            for word in range(bitmaps.shape[1]):
                unions[node, word] |= bitmaps[neighbour, word]
    return unions


@kernel
def _compute_overlaps(
    first_sets: Array,
    second_sets: Array,
    first_sizes: CountArray,
    second_sizes: CountArray,
    first_nodes: Indices,
    second_nodes: Indices,
    set_indices_by_feature: Indices,
) -> FeatureMatrix:
    """Eq. 2-6: return the size of each intersection divided by that of the smaller set, or 0 if a set is empty."""
    overlaps = np.empty((len(first_nodes), len(set_indices_by_feature)), np.float32)
    for pair in range(len(first_nodes)):
        first = first_nodes[pair]
        second = second_nodes[pair]
        for feature in range(len(set_indices_by_feature)):
            first_set = set_indices_by_feature[feature, 0]
            second_set = set_indices_by_feature[feature, 1]
            shared_count = 0
            for word in range(first_sets.shape[2]):
                shared_bits = first_sets[first, first_set, word] & second_sets[second, second_set, word]
                shared_count += count_set_bits(shared_bits)
            min_size = min(first_sizes[first, first_set], second_sizes[second, second_set])
            overlaps[pair, feature] = shared_count / max(min_size, 1)
    return overlaps
