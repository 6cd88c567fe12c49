"""Candidate generation on the graph: from a query to its neighbours, along their anchor links, to those neighbours."""

import numpy as np

from streamer.arrays import kernel
from streamer.arrays.prefetch import prefetch_ragged_row, prefetch_row
from streamer.arrays.types import AccountIndices, Scores
from streamer.comparison.graph.adjacency import EDGE_FLAG_BITS
from streamer.comparison.graph.anchors import AnchoredGraph, prefetch_anchors
from streamer.comparison.index.top_k import CandidateSelector, select_candidates

_BUCKET_COUNT = 64
_BUCKET_SHIFT = 21
"""This keeps the exponent and two mantissa bits of a float32, which gives four buckets to each power of two."""
_SHIFTED_BITS_OF_ONE = 127 << 2


@kernel
def search_common_neighbours(
    graph: AnchoredGraph,
    queries: AccountIndices,
    target_weights: Scores,
    max_visited_edges: int,
    selector: CandidateSelector,
) -> int:
    """Write each query's top-k candidates by IDF-weighted common neighbours to `selector`, and return the row count.

    Anchor targets are expanded in whole buckets of descending weight per edge, up to `max_visited_edges`. The first
    bucket with an edge is always expanded. `target_weights` is indexed by account, and is all zero before and after.
    """
    starts, sizes, edges = graph.adjacency
    anchors = graph.anchors
    idf = graph.idf
    masks = selector.eligible_network_masks
    scores = selector.scores
    scored_accounts = np.empty(max_visited_edges, np.uint32)
    targets = np.empty(len(scores) + 1, np.uint32)
    edge_counts = np.empty(_BUCKET_COUNT, np.int64)
    row_count = 0
    for query in queries:
        # Project the query's neighbours onto the other networks.
        target_count = np.uint32(0)
        neighbour_count = sizes[query] if masks[query] else 0
        prefetch_anchors(graph, query)
        for i in range(starts[query], starts[query] + neighbour_count):
            neighbour = edges[i] >> EDGE_FLAG_BITS
            for j in range(anchors.start[neighbour], anchors.start[neighbour] + anchors.size[neighbour]):
                target = anchors.data[j]["to"]
                targets[target_count] = target
                target_count = np.uint32(target_count + (target_weights[target] == 0))
                prefetch_row(sizes, target)
                target_weights[target] += anchors.data[j]["weight"] * idf[neighbour]

        # Find the last bucket within the limit.
        for bucket in range(_BUCKET_COUNT):
            edge_counts[bucket] = 0
        for i in range(target_count):
            target = targets[i]
            edge_counts[_compute_bucket(target_weights[target], sizes[target])] += sizes[target]
        last_bucket = 0
        visited_count = edge_counts[0]
        while last_bucket < _BUCKET_COUNT - 1 and (
            visited_count == 0 or visited_count + edge_counts[last_bucket + 1] <= max_visited_edges
        ):
            last_bucket += 1
            visited_count += edge_counts[last_bucket]

        # Score the neighbours of the selected targets. Listing an account each time avoids a wait for its score.
        if visited_count > len(scored_accounts):
            scored_accounts = np.empty(visited_count, np.uint32)
        scored_count = np.uint32(0)
        for i in range(target_count):
            prefetch_ragged_row(graph.adjacency, targets[:target_count], i)
            target = targets[i]
            if _compute_bucket(target_weights[target], sizes[target]) <= last_bucket:
                weight = target_weights[target] * idf[target]
                for j in range(np.uint64(starts[target]), np.uint64(starts[target] + sizes[target])):
                    candidate = np.uint32(edges[np.uint64(j)] >> EDGE_FLAG_BITS)
                    scored_accounts[scored_count] = candidate
                    scored_count = np.uint32(scored_count + 1)
                    scores[candidate] += weight
            target_weights[target] = 0
        row_count = select_candidates(selector, query, scored_accounts[:scored_count], row_count)
    return row_count


@kernel
def _compute_bucket(weight: float, edge_count: int) -> int:
    """Return the logarithmic bucket of an anchor target's weight per edge. Bucket 0 has the highest ratios."""
    shifted_bits = np.int64(np.float32(weight / (edge_count + 1)).view(np.int32) >> _BUCKET_SHIFT)
    return min(max(_SHIFTED_BITS_OF_ONE - shifted_bits, 0), _BUCKET_COUNT - 1)
