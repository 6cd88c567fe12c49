"""The social graph. A follow, a mention or a reaction in either direction makes two accounts neighbours.

An edge is 32 bits. From the high bits to the low, it holds the neighbour's account index, the edge's embeddedness in
four bits, and the INCOMING and OUTGOING flags.
"""

import numpy as np

from streamer.arrays import (
    Array,
    Ragged,
    RaggedBuffer,
    argsort_stable,
    ensure_capacity,
    kernel,
    kernel_no_alloc,
    map_parallel,
)
from streamer.arrays.prefetch import PREFETCH_DISTANCE, prefetch_row, prefetch_row_start
from streamer.arrays.scratch import get_zeroed_scratch
from streamer.arrays.types import AccountIndices, AccountKeys, CountArray, Mask
from streamer.comparison.comparator import ChangedAccounts
from streamer.state.shard import Shard

MAX_OUTGOING_EDGES = 1024
MAX_NEIGHBOURS = 2048
"""Followers beyond this limit count towards an account's degree, but are not in its adjacency list."""
_MAX_NON_HUB_DEGREE = 512
_MIN_ACCOUNTS_PER_THREAD = 200

OUTGOING = 1
INCOMING = 2
DIRECTION_MASK = OUTGOING | INCOMING
EDGE_FLAG_BITS = 6
_EDGE_FLAG_MASK = (1 << EDGE_FLAG_BITS) - 1
_EMBEDDEDNESS_SHIFT = 2
_MAX_EMBEDDEDNESS_CODE = 0b1111

# The columns of `SocialGraph.node_features`.
_NODE_FEATURE_COUNT = 3
LOG_DEGREE, CLUSTERING, NEIGHBOUR_LOG_DEGREE = range(_NODE_FEATURE_COUNT)


def extract_outgoing_edges(shard: Shard, account_indices: AccountIndices) -> Ragged:
    """Return the keys of the accounts that each account follows or interacts with: the MAX_OUTGOING_EDGES smallest."""
    sizes = np.zeros(len(account_indices), np.int64)
    target_keys = _merge_target_keys(
        shard.get_followed_keys(account_indices),
        shard.get_interaction_targets(account_indices),
        shard.key_index.keys[account_indices],
        sizes,
    )
    return Ragged.from_sizes(sizes, target_keys)


class SocialGraph:
    """The adjacency lists of all accounts, on all networks.

    Attributes:
        adjacency: Each account's edges.
        degrees: Each account's number of neighbours, or of followers if that is larger.
        node_features: Each account's log degree, its clustering coefficient, and its neighbours' mean log degree.
    """

    def __init__(self) -> None:
        self.adjacency = RaggedBuffer(np.uint32)
        self.degrees = np.zeros(0, np.int64)
        self.node_features = np.zeros((0, _NODE_FEATURE_COUNT), np.float32)
        self._in_degrees = np.zeros(0, np.int64)
        self._version = 1  # It rises whenever any edge changes.
        self._feature_versions = np.zeros(0, np.int64)  # By account. It is 0 once the account's own edges change.

    def update_edges(self, account_indices: AccountIndices, successors: Ragged, account_count: int) -> ChangedAccounts:
        """Replace the accounts' outgoing edges, and return the accounts that gained or lost an edge.

        `successors` has a row of account indices for each account. `account_count` is the registry's size.
        """
        self.adjacency.ensure_row_count(account_count)
        self.degrees = ensure_capacity(self.degrees, account_count)
        self.node_features = ensure_capacity(self.node_features, account_count)
        self._in_degrees = ensure_capacity(self._in_degrees, account_count)
        self._feature_versions = ensure_capacity(self._feature_versions, account_count)

        sources, targets, removed_endpoints = _diff_outgoing_edges(
            self.adjacency.view, account_indices, successors, self._get_marks(), self._in_degrees
        )
        new_edges = np.concatenate([targets << EDGE_FLAG_BITS | OUTGOING, sources << EDGE_FLAG_BITS | INCOMING])
        self.adjacency.append_items(np.concatenate([sources, targets]), new_edges)
        changed, change_counts = np.unique(np.concatenate([sources, targets, removed_endpoints]), return_counts=True)
        _compact_adjacency(self.adjacency.view, changed, self._get_marks())
        self.degrees[changed] = np.maximum(self.adjacency.size[changed], self._in_degrees[changed])
        self._feature_versions[changed] = 0
        self._version += len(changed) > 0
        return ChangedAccounts(changed, change_counts / np.maximum(self.degrees[changed], 1))

    def refresh_node_features(self, account_indices: AccountIndices, force_refresh: Mask) -> None:
        """Recompute the node features and edge embeddedness of those accounts whose edges changed.

        `force_refresh` selects further accounts, for the case that their neighbours' edges changed.
        """
        versions = self._feature_versions[account_indices]
        stale_indices = account_indices[(versions == 0) | force_refresh & (versions != self._version)]

        def compute_chunk(accounts: AccountIndices) -> Array:
            features = np.empty((len(accounts), _NODE_FEATURE_COUNT), np.float32)
            _write_node_features(self.adjacency.view, self.degrees, accounts, self._get_marks(), features)
            return features

        self.node_features[stale_indices] = map_parallel(
            compute_chunk, stale_indices, min_chunk_size=_MIN_ACCOUNTS_PER_THREAD
        )
        self._feature_versions[stale_indices] = self._version

    def get_neighbours(self, account_index: int) -> AccountIndices:
        """Return the accounts in an account's adjacency list."""
        return self.adjacency.view.get_row(account_index).astype(np.int64) >> EDGE_FLAG_BITS

    def _get_marks(self) -> Array:
        """Return scratch space by account, which every kernel leaves all zero."""
        return get_zeroed_scratch("marks", len(self.degrees), np.uint8)


@kernel_no_alloc
def decode_embeddedness(edge: int) -> float:
    """Return an edge's embeddedness, from 0 to 1: the square root of the cosine of its endpoints' neighbour sets.

    An edge with a high embeddedness is more likely to exist on another network too.
    """
    code = edge >> _EMBEDDEDNESS_SHIFT & _MAX_EMBEDDEDNESS_CODE
    return np.float32(code / _MAX_EMBEDDEDNESS_CODE)  # type: ignore[return-value]


@kernel
def _merge_target_keys(
    followed_keys: Ragged, interaction_keys: Ragged, own_keys: AccountKeys, sizes: CountArray
) -> AccountKeys:
    """Return the sorted union of each account's two rows, without its own key, and fill `sizes` with their lengths."""
    target_keys = np.empty(len(followed_keys.data) + len(interaction_keys.data), np.int64)
    count = 0
    for row in range(len(sizes)):
        follow_count = followed_keys.size[row]
        keys = np.empty(follow_count + interaction_keys.size[row], np.int64)
        for i in range(follow_count):
            keys[i] = followed_keys.data[followed_keys.start[row] + i]
        for i in range(interaction_keys.size[row]):
            keys[follow_count + i] = interaction_keys.data[interaction_keys.start[row] + i]
        previous_key = own_keys[row]
        for i in argsort_stable(keys):
            if keys[i] != previous_key and keys[i] != own_keys[row] and sizes[row] < MAX_OUTGOING_EDGES:
                previous_key = keys[i]
                target_keys[count] = keys[i]
                count += 1
                sizes[row] += 1
    return target_keys[:count]


@kernel
def _diff_outgoing_edges(
    adjacency: Ragged, account_indices: AccountIndices, successors: Ragged, marks: Array, in_degrees: CountArray
) -> tuple[AccountIndices, AccountIndices, AccountIndices]:
    """Clear the direction flags of the edges that are not in `successors`, and update `in_degrees`.

    Returns the sources and the targets of the edges to add, and both endpoints of each removed edge.
    """
    starts, sizes, edges = adjacency
    added_sources = np.empty(len(successors.data), np.int64)
    added_targets = np.empty(len(successors.data), np.int64)
    added_count = 0
    removed_endpoints = np.empty(2 * sum(sizes[account_indices]), np.int64)
    endpoint_count = 0
    for row in range(len(account_indices)):
        account = account_indices[row]
        targets = successors.data[successors.start[row] : successors.start[row] + successors.size[row]]
        for target in targets:
            marks[target] = 1
        for i in range(starts[account], starts[account] + sizes[account]):
            neighbour = edges[i] >> EDGE_FLAG_BITS
            if edges[i] & OUTGOING and not marks[neighbour]:
                edges[i] ^= OUTGOING
                for j in range(starts[neighbour], starts[neighbour] + sizes[neighbour]):
                    if edges[j] >> EDGE_FLAG_BITS == account:
                        edges[j] &= ~INCOMING
                in_degrees[neighbour] -= 1
                removed_endpoints[endpoint_count] = account
                removed_endpoints[endpoint_count + 1] = neighbour
                endpoint_count += 2
            elif edges[i] & OUTGOING:
                marks[neighbour] = 0
        for target in targets:
            if marks[target]:
                marks[target] = 0
                added_sources[added_count] = account
                added_targets[added_count] = target
                in_degrees[target] += 1
                added_count += 1
    return added_sources[:added_count], added_targets[:added_count], removed_endpoints[:endpoint_count]


@kernel_no_alloc
def _compact_adjacency(adjacency: Ragged, account_indices: AccountIndices, marks: Array) -> None:
    """Merge the edges to each neighbour, and drop those with no direction and the followers beyond MAX_NEIGHBOURS."""
    starts, sizes, edges = adjacency
    for account in account_indices:
        start = starts[account]
        end = start + sizes[account]
        for i in range(start, end):
            marks[edges[i] >> EDGE_FLAG_BITS] |= edges[i] & _EDGE_FLAG_MASK
        follower_capacity = MAX_NEIGHBOURS
        for i in range(start, end):
            follower_capacity -= edges[i] & OUTGOING
        new_end = start
        for i in range(start, end):
            neighbour = edges[i] >> EDGE_FLAG_BITS
            flags = marks[neighbour]
            direction = flags & DIRECTION_MASK
            marks[neighbour] = 0
            follower_capacity -= direction == INCOMING
            if direction & OUTGOING or (direction and follower_capacity >= 0):
                edges[new_end] = neighbour << EDGE_FLAG_BITS | flags
                new_end += 1
        sizes[account] = new_end - start


@kernel_no_alloc
def _write_node_features(
    adjacency: Ragged, degrees: CountArray, account_indices: AccountIndices, marks: Array, node_features: Array
) -> None:
    """Write a row of `node_features` for each account, and its edges' embeddedness.

    Triangles are not counted on edges to hubs. Of other accounts' edges it reads only the neighbours, which no call
    changes, so calls for distinct accounts can run concurrently.
    """
    starts, sizes, edges = adjacency
    for row in range(len(account_indices)):
        account = account_indices[row]
        start = starts[account]
        end = start + sizes[account]
        for i in range(start, end):
            neighbour = edges[i] >> EDGE_FLAG_BITS
            marks[neighbour] = 1
            prefetch_row(degrees, neighbour)
            prefetch_row(sizes, neighbour)
            prefetch_row(starts, neighbour)

        triangle_count = 0
        non_hub_count = 0
        log_degree_sum = 0.0
        for i in range(start, end):
            prefetch_row_start(adjacency, edges[min(i + PREFETCH_DISTANCE, end - 1)] >> EDGE_FLAG_BITS)
            neighbour = edges[i] >> EDGE_FLAG_BITS
            log_degree_sum += np.log(np.float32(degrees[neighbour] + 1))
            common_count = 0
            if sizes[neighbour] <= _MAX_NON_HUB_DEGREE:
                for j in range(np.uint64(starts[neighbour]), np.uint64(starts[neighbour] + sizes[neighbour])):
                    common_count += marks[edges[np.uint64(j)] >> EDGE_FLAG_BITS]
                triangle_count += common_count
                non_hub_count += 1
            cosine = common_count / np.sqrt(max(sizes[account] - 1, 1) * max(sizes[neighbour] - 1, 1))
            code = np.int64(_MAX_EMBEDDEDNESS_CODE * np.sqrt(min(cosine, 1)) + 0.5)
            edges[i] = neighbour << EDGE_FLAG_BITS | code << _EMBEDDEDNESS_SHIFT | edges[i] & DIRECTION_MASK

        for i in range(start, end):
            marks[edges[i] >> EDGE_FLAG_BITS] = 0
        node_features[row, LOG_DEGREE] = np.log(degrees[account] + 1)
        node_features[row, CLUSTERING] = triangle_count / max(non_hub_count * (sizes[account] - 1), 1)
        node_features[row, NEIGHBOUR_LOG_DEGREE] = log_degree_sum / max(sizes[account], 1)
