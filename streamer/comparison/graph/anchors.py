"""Anchor links, and the statistics of each account's neighbourhood that depend on them.

An anchor link is a weighted match between accounts on two networks. Two accounts have a common neighbour if an anchor
link joins a neighbour of one to a neighbour of the other.
"""

from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, Ragged, kernel, kernel_no_alloc
from streamer.arrays.index_queue import QueueArrays, push_index
from streamer.arrays.prefetch import prefetch_row
from streamer.arrays.types import AccountIndices, CountArray, NetworkIndices, Probabilities, Scores
from streamer.comparison.graph.adjacency import EDGE_FLAG_BITS

ANCHOR_LINK = np.dtype([("to", "u4"), ("weight", "f4")])
"""The account index of an anchor link's target, and the link's weight from 0 to 1."""
NORM_SMOOTHING = 0.3
"""This is added to a squared norm, so that a few anchored neighbours do not give a high cosine."""
_MIN_PRODUCT = 1e-200
"""A running product is moved into its logarithm below this value, before it can underflow."""

# The last axis of `AnchoredGraph.neighbour_sums`, which holds sums over an account's neighbours.
NEIGHBOUR_SUM_COUNT = 3
ANCHORED_COUNT = 0
"""The sum of their probabilities of having an anchor link to the network."""
SQUARED_NORM = 1
"""The same sum, weighted by squared IDF."""
BASE_LOG_LIKELIHOOD = 2
"""The log-likelihood ratio of a candidate on the network that shares none of them."""


class AnchoredGraph(NamedTuple):
    """The social graph with its anchor links, as the kernels take it. All but the last field are indexed by account."""

    adjacency: Ragged
    anchors: Ragged  # Rows of ANCHOR_LINK.
    degrees: CountArray
    idf: Scores  # The weight of the account as a common neighbour, which falls with its degree.
    anchor_weight_sums: Scores  # By account and target network.
    neighbour_sums: Array  # By account, target network and statistic.
    network_indices: NetworkIndices
    edge_overlap: Probabilities  # See `NetworkStatistics`.


@kernel_no_alloc
def prefetch_anchors(graph: AnchoredGraph, account: int) -> None:
    """Prefetch the anchor links of the neighbours of `account`. The loop has no branch, so its memory reads overlap."""
    starts, sizes, edges = graph.adjacency
    for i in range(starts[account], starts[account] + sizes[account]):
        neighbour = edges[np.uint64(i)] >> EDGE_FLAG_BITS
        prefetch_row(graph.anchors.size, neighbour)
        prefetch_row(graph.anchors.data, graph.anchors.start[neighbour])


@kernel
def propagate_anchor_changes(
    graph: AnchoredGraph,
    account_indices: AccountIndices,
    new_anchors: Ragged,
    new_depths: CountArray,
    scratch_weights: Scores,
    residuals: Scores,
    iteration_depths: CountArray,
    touched_accounts: QueueArrays,
) -> None:
    """Update the accounts' anchor weight sums, and add the L1 change of their anchors to their neighbours' residuals.

    `graph.anchors` must still hold the old anchors. `new_anchors` and `new_depths` follow `account_indices`, and the
    other arrays are indexed by account. `scratch_weights` is all zero before and after the call. The neighbours join
    `touched_accounts`.
    """
    adjacency = graph.adjacency
    old_anchors = graph.anchors
    distances = np.zeros(len(account_indices), np.float32)
    for row in range(len(account_indices)):
        account = account_indices[row]
        new_start = new_anchors.start[row]
        new_end = new_start + new_anchors.size[row]
        for network in range(graph.anchor_weight_sums.shape[1]):
            graph.anchor_weight_sums[account, network] = 0
        for i in range(new_start, new_end):
            anchor = new_anchors.data[i]
            scratch_weights[anchor["to"]] = anchor["weight"]
            graph.anchor_weight_sums[account, graph.network_indices[anchor["to"]]] += anchor["weight"]

        for i in range(old_anchors.start[account], old_anchors.start[account] + old_anchors.size[account]):
            old_anchor = old_anchors.data[i]
            distances[row] += abs(scratch_weights[old_anchor["to"]] - old_anchor["weight"])
            scratch_weights[old_anchor["to"]] = 0
        for i in range(new_start, new_end):
            target = new_anchors.data[i]["to"]
            distances[row] += scratch_weights[target]
            scratch_weights[target] = 0

        if distances[row]:
            for i in range(adjacency.start[account], adjacency.start[account] + adjacency.size[account]):
                neighbour = adjacency.data[i] >> EDGE_FLAG_BITS
                residuals[neighbour] += distances[row] * graph.idf[account]
                iteration_depths[neighbour] = min(iteration_depths[neighbour], new_depths[row])
                push_index(touched_accounts, np.int64(neighbour))


@kernel_no_alloc
def update_neighbour_sums(graph: AnchoredGraph, account_indices: AccountIndices, inverse_norms: Scores) -> None:
    """Recompute the accounts' `graph.neighbour_sums`, and their `inverse_norms` over all networks."""
    starts, sizes, edges = graph.adjacency
    for account in account_indices:
        total_squared_norm = NORM_SMOOTHING
        for network in range(graph.anchor_weight_sums.shape[1]):
            edge_overlap = graph.edge_overlap[graph.network_indices[account], network]
            anchored_count = 0.0
            squared_norm = 0.0
            log_likelihood = 0.0
            product = 1.0
            for edge in edges[starts[account] : starts[account] + sizes[account]]:
                neighbour = edge >> EDGE_FLAG_BITS
                anchor_probability = min(graph.anchor_weight_sums[neighbour, network], 1.0)
                anchored_count += anchor_probability
                squared_norm += anchor_probability * graph.idf[neighbour] ** 2
                product *= 1 - edge_overlap * anchor_probability
                if product < _MIN_PRODUCT:
                    log_likelihood += np.log(product)
                    product = 1.0
            graph.neighbour_sums[account, network, ANCHORED_COUNT] = anchored_count
            graph.neighbour_sums[account, network, SQUARED_NORM] = squared_norm
            graph.neighbour_sums[account, network, BASE_LOG_LIKELIHOOD] = log_likelihood + np.log(product)
            total_squared_norm += squared_norm
        inverse_norms[account] = 1 / np.sqrt(total_squared_norm)
