"""The graph of candidate pairs.

A vertex is an account and a target network, and an edge is a candidate pair. The pairs at one vertex compete with each
other, because an account has at most one match on each network.
"""

from typing import NamedTuple

import numpy as np

from streamer import limits
from streamer.arrays import Array, KeyIndex, ensure_capacity, union_sorted
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.types import (
    AccountIndices,
    Indices,
    Mask,
    NetworkIndices,
    PairIndices,
    Scores,
    VertexIndices,
)
from streamer.assignment.incidence import (
    IncidenceLists,
    delete_pairs,
    insert_pairs,
    list_incidence_rows,
    list_row_prefixes,
    look_up_pair_accounts,
    write_pairs_between,
    write_scores,
)
from streamer.assignment.list_replacement import replace_ranked_pairs
from streamer.errors import StreamerError
from streamer.limits import MAX_NETWORKS
from streamer.state.account_registry import AccountRegistry


class CandidateChanges(NamedTuple):
    """The effects of replacing candidate lists."""

    new_pairs: PairIndices
    affected_vertices: VertexIndices  # They lost a pair.
    dropped_accounts: Array  # By side and pair, the accounts of the pairs that a full vertex evicted or refused.


class CandidateGraph:
    """The candidate pairs, with the score, probability and match weights of each.

    A pair exists while it is in either account's candidate list for some kind of evidence. A vertex has at most
    `max_degree` pairs: when it is full, the pair that another account ranked lowest is evicted. The index of a removed
    pair is reused.

    A pair is pruned until `set_scores` gives it a score above `pruning_threshold`. Normalisation reads only the others.
    """

    def __init__(self, registry: AccountRegistry, kind_count: int, max_degree: int) -> None:
        self.incidence = IncidenceLists(
            endpoints=np.zeros((0, 2), np.int32),
            pairs=np.zeros((0, max_degree), np.int32),
            degrees=np.zeros(0, np.int32),
            unpruned_degrees=np.zeros(0, np.int32),
        )
        self.pruning_threshold = -np.inf  # Set it before any score.
        self.scores = np.zeros(0, np.float32)  # Before normalisation. Competing pairs with equal scores are tied.
        self.probabilities = np.zeros(0, np.float32)
        self.match_weights = np.zeros((0, kind_count), np.float32)  # NaN where a kind of evidence is missing.
        self.anchor_weights = np.zeros(0, np.float32)  # The weight with which a pair is an anchor link.
        # By network, its rank. A pair's first endpoint is on the network with the lower rank.
        self.network_order = np.arange(MAX_NETWORKS)
        self._registry = registry
        self._vertex_index = KeyIndex()
        self._ranks = np.zeros((0, 2, kind_count), np.uint8)  # By pair, side and kind: the rank in that side's list.
        self._first_free_pair = 0  # The head of the linked list of unused pair indices.
        self._free_count = 0
        # By vertex: scratch space for `replace_ranked_pairs`.
        self._pair_by_neighbour = np.zeros(0, np.int32)
        self._rank_cutoffs = np.zeros(0, np.uint8)  # If it is full, a rank that evicts none of its pairs.

    @property
    def vertex_keys(self) -> Array:
        """By vertex, its account index * MAX_NETWORKS + its target network."""
        return self._vertex_index.keys

    def get_or_add_vertices(self, account_indices: AccountIndices, target_networks: NetworkIndices) -> VertexIndices:
        """Return the vertex of each account and target network, adding those that do not exist."""
        return self.get_or_add_keyed_vertices(account_indices * MAX_NETWORKS + target_networks)

    def get_or_add_keyed_vertices(self, vertex_keys: Array) -> VertexIndices:
        """Return the vertex with each of `vertex_keys`, adding those that do not exist."""
        vertices = self._vertex_index.add(vertex_keys)
        vertex_count = len(self._vertex_index)
        self.incidence = IncidenceLists(
            self.incidence.endpoints,
            ensure_capacity(self.incidence.pairs, vertex_count),
            ensure_capacity(self.incidence.degrees, vertex_count),
            ensure_capacity(self.incidence.unpruned_degrees, vertex_count),
        )
        self._pair_by_neighbour = ensure_capacity(self._pair_by_neighbour, vertex_count, -1)
        self._rank_cutoffs = ensure_capacity(self._rank_cutoffs, vertex_count)
        return vertices

    def get_account_vertices(self, account_indices: AccountIndices) -> VertexIndices:
        """Return the existing vertices of these accounts, grouped by account."""
        networks = np.arange(len(self._registry.networks))
        vertices = self._vertex_index.get((account_indices[:, None] * MAX_NETWORKS + networks).ravel())
        return vertices[vertices >= 0]

    def get_all_vertices(self) -> VertexIndices:
        """Return every vertex, in ascending order."""
        return np.arange(len(self._vertex_index))

    def get_all_pairs(self) -> PairIndices:
        """Return every existing pair, in ascending order."""
        return np.flatnonzero(self.incidence.endpoints[:, 0] >= 0)

    def get_accounts(self, vertices: VertexIndices) -> AccountIndices:
        """Return the account of each vertex."""
        return self.vertex_keys[vertices] // MAX_NETWORKS

    def get_target_networks(self, vertices: VertexIndices) -> NetworkIndices:
        """Return the target network of each vertex."""
        return self.vertex_keys[vertices] % MAX_NETWORKS

    def list_incident_pairs(self, vertices: VertexIndices) -> tuple[Indices, PairIndices, VertexIndices]:
        """Return a row for each pair at each vertex: the position in `vertices`, the pair and the opposite vertex."""
        return list_incidence_rows(self.incidence, vertices)

    def get_pairs_at(self, vertices: VertexIndices) -> PairIndices:
        """Return the distinct pairs at `vertices`, in ascending order."""
        return union_sorted(list_row_prefixes(self.incidence.pairs, self.incidence.degrees, vertices))

    def get_unpruned_pairs_at(self, vertices: VertexIndices) -> PairIndices:
        """Return the distinct unpruned pairs at `vertices`, in ascending order."""
        return union_sorted(list_row_prefixes(self.incidence.pairs, self.incidence.unpruned_degrees, vertices))

    def are_pruned(self, pairs: PairIndices) -> Mask:
        """Return whether each pair is pruned."""
        return self.scores[pairs] <= self.pruning_threshold

    def set_scores(self, pairs: PairIndices, scores: Scores) -> VertexIndices:
        """Set the scores of `pairs`. Returns, with repeats, the endpoints of those that were or are unpruned."""
        return write_scores(self.incidence, self.scores, self.pruning_threshold, pairs, scores.astype(np.float32))

    def get_endpoints(self, pairs: PairIndices) -> VertexIndices:
        """Return a row with the two vertices of each pair."""
        return self.incidence.endpoints.take(pairs, axis=0)

    def get_pair_accounts(self, pairs: PairIndices) -> AccountIndices:
        """Return a row with the two accounts of each pair."""
        return look_up_pair_accounts(self.incidence.endpoints, self.vertex_keys, pairs).T

    def filter_existing(self, pairs: PairIndices) -> PairIndices:
        """Return `pairs` without those that were removed."""
        return pairs[self.incidence.endpoints[pairs, 0] >= 0]

    def find_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices) -> PairIndices:
        """Return the pair that joins each two accounts, or -1. Their vertices are added if they do not exist."""
        pairs = np.empty(len(first_indices), np.int64)
        first_vertices, second_vertices = self.get_or_add_endpoints(first_indices, second_indices)
        write_pairs_between(self.incidence, first_vertices, second_vertices, pairs)
        return pairs

    def get_or_add_endpoints(
        self, first_indices: AccountIndices, second_indices: AccountIndices
    ) -> tuple[VertexIndices, VertexIndices]:
        """Return the two vertices that a pair of each two accounts has, adding those that do not exist."""
        networks = self._registry.network_indices
        first_vertices = self.get_or_add_vertices(first_indices, networks[second_indices])
        return first_vertices, self.get_or_add_vertices(second_indices, networks[first_indices])

    def get_ranks(self, pairs: PairIndices) -> Array:
        """Return by pair, side and kind the rank in that side's candidate list."""
        return self._ranks[pairs]

    def add_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices, ranks: Array) -> PairIndices:
        """Add pairs of another graph, which gave their sides and `ranks`. One is -1 if either vertex is full."""
        first_vertices, second_vertices = self.get_or_add_endpoints(first_indices, second_indices)
        self._reserve_pairs(len(first_vertices))
        pairs = np.empty(len(first_vertices), np.int64)
        self._first_free_pair = insert_pairs(
            self.incidence, self._first_free_pair, first_vertices, second_vertices, pairs
        )
        new_pairs = pairs[pairs >= 0]
        self._free_count -= len(new_pairs)
        self._ranks[new_pairs] = ranks[pairs >= 0]
        self._clear_values(new_pairs)
        return pairs

    def replace_candidates(
        self, kind: int, account_indices: AccountIndices, candidates: CandidateLists
    ) -> tuple[PairIndices, VertexIndices]:
        """Replace these accounts' candidate lists for one kind of evidence.

        Returns the new pairs, and the vertices that lost a pair.
        """
        changes = self.merge_candidates(kind, account_indices, candidates, np.ones(len(candidates.query_indices), bool))
        return changes.new_pairs, changes.affected_vertices

    def merge_candidates(
        self, kind: int, account_indices: AccountIndices, candidates: CandidateLists, is_held: Mask
    ) -> CandidateChanges:
        """Do what `replace_candidates` does, but add no pair for a row of `candidates` unless it `is_held`."""
        replaced_vertices = self.get_account_vertices(account_indices)
        query_vertices, candidate_vertices = self.get_or_add_endpoints(*candidates)
        self._reserve_pairs(int(is_held.sum()))
        query_orders, candidate_orders = self.network_order[self._registry.network_indices[np.array(candidates)]]
        new_pairs: PairIndices = np.empty(len(query_vertices), np.int64)
        max_removed_count = self.incidence.degrees[replaced_vertices].sum() + 2 * len(query_vertices)
        affected_vertices = np.empty(2 * max_removed_count, np.int64)
        is_refused = np.zeros(len(query_vertices), bool)
        new_count, evicted_count, affected_count, self._first_free_pair = replace_ranked_pairs(
            self.incidence,
            self._ranks,
            self._first_free_pair,
            self._pair_by_neighbour,
            self._rank_cutoffs,
            kind,
            replaced_vertices,
            query_vertices,
            candidate_vertices,
            (query_orders > candidate_orders).astype(np.int64),
            is_held,
            is_refused,
            new_pairs,
            affected_vertices,
        )
        self._free_count += affected_count // 2 - new_count
        new_pairs = self.filter_existing(union_sorted(new_pairs[:new_count]))
        self._clear_values(new_pairs)
        evicted_accounts = self.get_accounts(affected_vertices[:evicted_count]).reshape(-1, 2).T
        refused_accounts = [column[is_refused] for column in candidates]
        dropped_accounts = np.concatenate([evicted_accounts, refused_accounts], axis=1)
        return CandidateChanges(new_pairs, union_sorted(affected_vertices[:affected_count]), dropped_accounts)

    def remove_pairs(self, pairs: PairIndices) -> VertexIndices:
        """Remove `pairs`, which must be distinct, and return their vertices."""
        vertices = self.get_endpoints(pairs).ravel()
        self._first_free_pair = delete_pairs(self.incidence, self._first_free_pair, pairs)
        self._free_count += len(pairs)
        return vertices

    def _clear_values(self, new_pairs: PairIndices) -> None:
        self.scores[new_pairs] = -np.inf
        self.probabilities[new_pairs] = 0
        self.match_weights[new_pairs] = np.nan
        self.anchor_weights[new_pairs] = 0

    def _reserve_pairs(self, count: int) -> None:
        """Grow the arrays until at least `count` pair indices are free."""
        if count <= self._free_count:
            return
        old_capacity = len(self.scores)
        min_capacity = old_capacity + count - self._free_count
        if min_capacity > limits.MAX_CANDIDATE_PAIRS:
            raise StreamerError(limits.format_limit_error("MAX_CANDIDATE_PAIRS", "the number of candidate pairs"))
        self.incidence = self.incidence._replace(endpoints=ensure_capacity(self.incidence.endpoints, min_capacity, -1))
        self.scores = ensure_capacity(self.scores, min_capacity)
        self.probabilities = ensure_capacity(self.probabilities, min_capacity)
        self.match_weights = ensure_capacity(self.match_weights, min_capacity)
        self.anchor_weights = ensure_capacity(self.anchor_weights, min_capacity)
        self._ranks = ensure_capacity(self._ranks, min_capacity)

        # The list of unused pairs ends with `old_capacity`, so the new indices follow those that are already free.
        self.incidence.endpoints[old_capacity:, 1] = np.arange(old_capacity, len(self.scores)) + 1
        self._free_count += len(self.scores) - old_capacity
