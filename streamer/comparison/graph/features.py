"""The comparison features of two accounts' neighbourhoods: their common neighbours, and their node features."""

import numpy as np

from streamer.arrays import Array, kernel, kernel_no_alloc
from streamer.arrays.prefetch import prefetch_ragged_row, prefetch_row
from streamer.arrays.scratch import get_zeroed_scratch
from streamer.arrays.types import AccountIndices, FeatureMatrix
from streamer.comparison.graph.adjacency import (
    CLUSTERING,
    DIRECTION_MASK,
    EDGE_FLAG_BITS,
    LOG_DEGREE,
    MAX_NEIGHBOURS,
    NEIGHBOUR_LOG_DEGREE,
    decode_embeddedness,
)
from streamer.comparison.graph.anchors import (
    ANCHORED_COUNT,
    BASE_LOG_LIKELIHOOD,
    NORM_SMOOTHING,
    SQUARED_NORM,
    AnchoredGraph,
    prefetch_anchors,
)
from streamer.comparison.network_statistics import NetworkStatistics

_UNIT_AND_GAIN_BY_FEATURE = {
    "cosine": (0.05, 1),
    "first's likelihood": (12, 3),
    "second's likelihood": (12, 3),
    "rare friends": (0.04, 1),
    "friends as close": (0.5, 1),
    "friends": (0.5, 1),
    "sure friends": (0.5, 1),
    "first's share": (4, 4),
    "second's share": (4, 4),
    "first's linked friends": (3, 1),
    "second's linked friends": (3, 1),
    "other direction": (4, 4),
    "first's closeness": (1, 4),
    "second's closeness": (1, 4),
    "closeness differs": (0.1, 1),
    "first's other friends": (1, 0.5),
    "second's other friends": (1, 0.5),
    "first's other linked friends": (0.5, 0.5),
    "second's other linked friends": (0.5, 0.5),
    "friends more or fewer": (0.5, 0.5),
}
"""The leading features, each of which is scaled to `gain * arcsinh(value / unit)`."""
_SCALED_FEATURE_COUNT = len(_UNIT_AND_GAIN_BY_FEATURE)
_UNITS, _GAINS = np.hsplit(np.array(list(_UNIT_AND_GAIN_BY_FEATURE.values()), np.float32), 2)

GRAPH_FEATURE_NAMES = (
    *_UNIT_AND_GAIN_BY_FEATURE,
    "first's degree",
    "second's degree",
    "first's clustering",
    "second's clustering",
    "degree differs",
    "clustering differs",
    "neighbours' degree differs",
)
# The index of each feature, in the same order.
(
    _COSINE,
    _FIRST_LOG_LIKELIHOOD,
    _SECOND_LOG_LIKELIHOOD,
    _RESOURCE_ALLOCATION,
    _EMBEDDEDNESS_AGREEMENT,
    _COMMON_COUNT,
    _CONFIDENT_COMMON_COUNT,
    _FIRST_COMMON_FRACTION,
    _SECOND_COMMON_FRACTION,
    _FIRST_ANCHORED_COUNT,
    _SECOND_ANCHORED_COUNT,
    _DIRECTION_MISMATCH,
    _FIRST_EMBEDDEDNESS,
    _SECOND_EMBEDDEDNESS,
    _EMBEDDEDNESS_DIFFERENCE,
    _FIRST_UNSHARED_COUNT,
    _SECOND_UNSHARED_COUNT,
    _FIRST_UNSHARED_ANCHORED_COUNT,
    _SECOND_UNSHARED_ANCHORED_COUNT,
    _DEGREE_DIFFERENCE,
    _FIRST_LOG_DEGREE,
    _SECOND_LOG_DEGREE,
    _FIRST_CLUSTERING,
    _SECOND_CLUSTERING,
    _LOG_DEGREE_DIFFERENCE,
    _CLUSTERING_DIFFERENCE,
    _NEIGHBOUR_LOG_DEGREE_DIFFERENCE,
) = range(len(GRAPH_FEATURE_NAMES))

_MIN_SCALED_ANCHORED_COUNT = 0.3
"""If either account has under about one anchored neighbour, having no common neighbour is missing evidence."""
_COUNT_SMOOTHING = 0.3
"""This is added to the number of common neighbours in a mean over them."""
_MAX_PRODUCT = 1e200
"""A running product is moved into its logarithm above this value, before it can overflow."""

_MAX_CHAIN_NODES = 8 * MAX_NEIGHBOURS
_CHAIN_NODE_DTYPE = np.dtype(
    [
        ("next", "u4"),  # The next node with the same target. Node 0 is unused, and ends a chain.
        ("edge_position", "u4"),  # The neighbour's position in the first account's adjacency list.
        ("target", "u4"),
        ("weight", "f4"),
    ]
)
"""One anchor link of one neighbour of a pair's first account."""


def encode_common_neighbour_count(count: float) -> tuple[int, float]:
    """Return the column of the common-neighbour count in a comparison vector, and its value there for `count`."""
    return _COMMON_COUNT, float(_GAINS[_COMMON_COUNT, 0] * np.arcsinh(count / _UNITS[_COMMON_COUNT, 0]))


def compute_graph_features(
    graph: AnchoredGraph,
    node_features: FeatureMatrix,
    statistics: NetworkStatistics,
    first_indices: AccountIndices,
    second_indices: AccountIndices,
) -> FeatureMatrix:
    """Return the GRAPH_FEATURE_NAMES features of each pair. The cosine is NaN where the evidence is missing."""
    features = np.empty((len(GRAPH_FEATURE_NAMES), len(first_indices)), np.float32)
    chain_heads = get_zeroed_scratch("chain_heads", len(graph.idf), np.uint32)
    chain_nodes = np.empty(_MAX_CHAIN_NODES, _CHAIN_NODE_DTYPE)
    _write_common_neighbour_features(
        graph, statistics.degree_sums, first_indices, second_indices, chain_heads, chain_nodes, features
    )

    first_degrees = graph.degrees[first_indices]
    second_degrees = graph.degrees[second_indices]
    for feature, counts in (
        (_FIRST_UNSHARED_COUNT, first_degrees),
        (_SECOND_UNSHARED_COUNT, second_degrees),
        (_FIRST_UNSHARED_ANCHORED_COUNT, features[_FIRST_ANCHORED_COUNT]),
        (_SECOND_UNSHARED_ANCHORED_COUNT, features[_SECOND_ANCHORED_COUNT]),
    ):
        features[feature] = np.maximum(counts.astype(np.float64) - features[_COMMON_COUNT], 0)
    features[_DEGREE_DIFFERENCE] = np.abs(first_degrees - second_degrees)
    features[:_SCALED_FEATURE_COUNT] = _compute_arcsinh(features[:_SCALED_FEATURE_COUNT] / _UNITS) * _GAINS

    first = _compute_relative_node_features(graph, node_features, statistics, first_indices)
    second = _compute_relative_node_features(graph, node_features, statistics, second_indices)
    differences = np.sqrt(np.abs(first - second))
    features[_FIRST_LOG_DEGREE] = first[LOG_DEGREE] / 2
    features[_SECOND_LOG_DEGREE] = second[LOG_DEGREE] / 2
    features[_FIRST_CLUSTERING] = first[CLUSTERING]
    features[_SECOND_CLUSTERING] = second[CLUSTERING]
    features[_LOG_DEGREE_DIFFERENCE] = differences[LOG_DEGREE]
    features[_CLUSTERING_DIFFERENCE] = differences[CLUSTERING]
    features[_NEIGHBOUR_LOG_DEGREE_DIFFERENCE] = differences[NEIGHBOUR_LOG_DEGREE]

    min_anchored_counts = np.minimum(features[_FIRST_ANCHORED_COUNT], features[_SECOND_ANCHORED_COUNT])
    is_missing = min_anchored_counts < _MIN_SCALED_ANCHORED_COUNT * (features[_COSINE] == 0)
    features[_COSINE, is_missing] = np.nan
    return features.T


def _compute_arcsinh(values: Array) -> Array:
    """Return `np.arcsinh(values)`. NumPy vectorises that only with AVX-512, and the logarithm on any CPU."""
    return np.copysign(np.log(np.abs(values) + np.sqrt(values * values + 1)), values)


def _compute_relative_node_features(
    graph: AnchoredGraph, node_features: FeatureMatrix, statistics: NetworkStatistics, account_indices: AccountIndices
) -> Array:
    """Return the node features by feature and account, with both log degrees relative to the network's mean degree."""
    log_mean_degrees = np.log1p(statistics.degree_sums / statistics.account_counts).astype(np.float32)
    baselines = log_mean_degrees[graph.network_indices[account_indices]]
    relative_features = node_features.take(account_indices, axis=0).T
    relative_features[LOG_DEGREE] -= baselines
    relative_features[NEIGHBOUR_LOG_DEGREE] -= baselines
    return relative_features


@kernel_no_alloc
def _clear_chains(chain_heads: Array, chain_nodes: Array, node_count: int) -> None:
    for node_index in range(1, node_count):
        chain_heads[chain_nodes[node_index]["target"]] = 0


@kernel_no_alloc
def _build_chains(graph: AnchoredGraph, account: int, chain_heads: Array, chain_nodes: Array) -> int:
    """Fill the empty chains with the anchor links of the neighbours of `account`, and return the number of nodes.

    `chain_heads` maps an anchor target to its first node. Anchor links that do not fit in `chain_nodes` are left out.
    """
    starts, sizes, edges = graph.adjacency
    anchors = graph.anchors
    own_edges = edges[starts[account] : starts[account] + sizes[account]]
    prefetch_anchors(graph, account)
    node_count = 1
    for position in range(len(own_edges)):
        neighbour = own_edges[position] >> EDGE_FLAG_BITS
        anchor_count = min(anchors.size[neighbour], len(chain_nodes) - node_count)
        for i in range(anchors.start[neighbour], anchors.start[neighbour] + anchor_count):
            anchor = anchors.data[np.uint64(i)]
            node = chain_nodes[np.uint64(node_count)]
            node["edge_position"] = position
            node["target"] = anchor["to"]
            node["weight"] = anchor["weight"]
            prefetch_row(chain_heads, anchor["to"])
            node_count += 1
    for node_index in range(np.uint64(1), np.uint64(node_count)):
        node = chain_nodes[node_index]
        node["next"] = chain_heads[node["target"]]
        chain_heads[node["target"]] = node_index
    return node_count


@kernel
def _write_common_neighbour_features(
    graph: AnchoredGraph,
    degree_sums: Array,
    first_indices: AccountIndices,
    second_indices: AccountIndices,
    chain_heads: Array,
    chain_nodes: Array,
    features: Array,
) -> None:
    """Write the unscaled features up to _EMBEDDEDNESS_DIFFERENCE into `features`, by feature and pair.

    This is a join: the anchor links of the first account's neighbours are chained by target, and each neighbour of the
    second account traverses its chain. An account's log-likelihood ratio sums, over its neighbours, how much better a
    match than chance explains whether their anchor targets are neighbours of the other account.
    """
    starts, sizes, edges = graph.adjacency
    degrees = graph.degrees
    anchor_weight_sums = graph.anchor_weight_sums
    neighbour_sums = graph.neighbour_sums
    first_lifts = np.zeros(MAX_NEIGHBOURS)  # By position in the first account's adjacency list.
    first_common_positions = np.empty(MAX_NEIGHBOURS + 1, np.uint32)
    second_common_edges = np.empty(MAX_NEIGHBOURS + 1, np.uint32)
    node_count = np.int64(1)
    for pair in range(len(first_indices)):
        prefetch_ragged_row(graph.adjacency, first_indices, pair)
        prefetch_ragged_row(graph.adjacency, second_indices, pair)
        first = first_indices[pair]
        second = second_indices[pair]
        first_network = graph.network_indices[first]
        second_network = graph.network_indices[second]
        prefetch_row(neighbour_sums, second)
        if pair == 0 or first != first_indices[pair - 1]:
            _clear_chains(chain_heads, chain_nodes, node_count)
            node_count = _build_chains(graph, first, chain_heads, chain_nodes)

        # Collect the second account's edges to anchor targets, without a branch.
        second_edge_count = np.uint32(0)
        for i in range(np.uint64(starts[second]), np.uint64(starts[second] + sizes[second])):
            edge = edges[np.uint64(i)]
            second_common_edges[second_edge_count] = edge
            second_edge_count = np.uint32(second_edge_count + (chain_heads[edge >> EDGE_FLAG_BITS] != 0))

        # Sum over the common neighbours, each weighted by its anchor link.
        dot_product = 0.0
        resource_allocation = 0.0
        common_count = 0.0
        confident_count = 0.0
        direction_mismatch = 0.0
        embeddedness_agreement = 0.0
        embeddedness_difference = 0.0
        first_embeddedness_sum = 0.0
        second_embeddedness_sum = 0.0
        first_position_count = np.uint32(0)
        second_overlap = graph.edge_overlap[second_network, first_network]
        second_log_likelihood = neighbour_sums[second, first_network, BASE_LOG_LIKELIHOOD]
        product = 1.0
        for k in range(second_edge_count):
            second_edge = second_common_edges[k]
            target = second_edge >> EDGE_FLAG_BITS
            # A lift is about the reciprocal of the probability that an edge exists by chance.
            target_lift = 1 + degree_sums[second_network] / (degrees[target] * degrees[second])
            second_embeddedness = decode_embeddedness(second_edge)
            lift_sum = 0.0
            idf_sum = 0.0
            inverse_sqrt_degree_sum = 0.0
            node_index = chain_heads[target]
            while node_index:
                node = chain_nodes[node_index]
                weight = node["weight"]
                position = node["edge_position"]
                first_edge = edges[starts[first] + position]
                neighbour = first_edge >> EDGE_FLAG_BITS
                first_common_positions[first_position_count] = position
                first_position_count = np.uint32(first_position_count + (first_lifts[position] == 0))
                first_lifts[position] += weight * target_lift
                lift_sum += weight * np.float32(1 + degree_sums[first_network] / (degrees[neighbour] * degrees[first]))
                idf_sum += weight * graph.idf[neighbour]
                inverse_sqrt_degree_sum += weight * np.float32(1 / np.sqrt(degrees[neighbour] + 1))

                first_embeddedness = decode_embeddedness(first_edge)
                difference = abs(first_embeddedness - second_embeddedness)
                first_embeddedness_sum += weight * first_embeddedness
                second_embeddedness_sum += weight * second_embeddedness
                embeddedness_difference += weight * difference
                joint_embeddedness = 0.3 + 3 * first_embeddedness * second_embeddedness
                embeddedness_agreement += weight * joint_embeddedness / (1 + 10 * difference)

                common_count += weight
                confident_count += (weight * weight) * (weight * weight)
                direction_mismatch += weight * ((first_edge ^ second_edge) & DIRECTION_MASK != 0)
                node_index = node["next"]
            dot_product += idf_sum * graph.idf[target]
            resource_allocation += inverse_sqrt_degree_sum / np.sqrt(degrees[target] + 1)
            anchor_probability = min(anchor_weight_sums[target, first_network], 1.0)
            product *= 1 + second_overlap * lift_sum / (1 - second_overlap * anchor_probability)
            if product > _MAX_PRODUCT:
                second_log_likelihood += np.log(product)
                product = 1.0
        second_log_likelihood += np.log(product)

        # The first account's likelihood ratio, from the lifts that the join left at each of its common neighbours.
        first_overlap = graph.edge_overlap[first_network, second_network]
        first_log_likelihood = neighbour_sums[first, second_network, BASE_LOG_LIKELIHOOD]
        product = 1.0
        for k in range(first_position_count):
            position = first_common_positions[k]
            neighbour = edges[starts[first] + position] >> EDGE_FLAG_BITS
            anchor_probability = min(anchor_weight_sums[neighbour, second_network], 1.0)
            product *= 1 + first_overlap * first_lifts[position] / (1 - first_overlap * anchor_probability)
            first_lifts[position] = 0
            if product > _MAX_PRODUCT:
                first_log_likelihood += np.log(product)
                product = 1.0
        first_log_likelihood += np.log(product)

        first_squared_norm = neighbour_sums[first, second_network, SQUARED_NORM]
        second_squared_norm = neighbour_sums[second, first_network, SQUARED_NORM]
        norm_product = np.sqrt((first_squared_norm + NORM_SMOOTHING) * (second_squared_norm + NORM_SMOOTHING))
        smoothed_count = common_count + _COUNT_SMOOTHING
        features[_COSINE, pair] = dot_product / norm_product
        features[_FIRST_LOG_LIKELIHOOD, pair] = first_log_likelihood
        features[_SECOND_LOG_LIKELIHOOD, pair] = second_log_likelihood
        features[_RESOURCE_ALLOCATION, pair] = resource_allocation
        features[_EMBEDDEDNESS_AGREEMENT, pair] = embeddedness_agreement
        features[_COMMON_COUNT, pair] = common_count
        features[_CONFIDENT_COMMON_COUNT, pair] = confident_count
        features[_FIRST_COMMON_FRACTION, pair] = 2 * dot_product / (first_squared_norm + 0.1)
        features[_SECOND_COMMON_FRACTION, pair] = 2 * dot_product / (second_squared_norm + 0.1)
        features[_FIRST_ANCHORED_COUNT, pair] = neighbour_sums[first, second_network, ANCHORED_COUNT]
        features[_SECOND_ANCHORED_COUNT, pair] = neighbour_sums[second, first_network, ANCHORED_COUNT]
        features[_DIRECTION_MISMATCH, pair] = 2 * direction_mismatch / (common_count + 1)
        features[_FIRST_EMBEDDEDNESS, pair] = first_embeddedness_sum / smoothed_count
        features[_SECOND_EMBEDDEDNESS, pair] = second_embeddedness_sum / smoothed_count
        features[_EMBEDDEDNESS_DIFFERENCE, pair] = embeddedness_difference / smoothed_count
    _clear_chains(chain_heads, chain_nodes, node_count)
