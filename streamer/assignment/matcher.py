"""The candidate graph, the constraints that override it, and the stable matching of the unconstrained vertices."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from streamer.arrays import EMPTY_INDICES, Array, ensure_capacity, union_sorted
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.index_queue import IndexQueue
from streamer.arrays.pair_codes import encode_unordered_pairs
from streamer.arrays.types import AccountIndices, Indices, Mask, NetworkIndices, PairIndices, VertexIndices
from streamer.assignment.candidate_graph import CandidateGraph
from streamer.assignment.constraints import AccountIndexPair, Constraints
from streamer.assignment.corroboration import is_corroborated
from streamer.assignment.match_policy import MatchPolicy
from streamer.assignment.stable_matching import repair_matching
from streamer.partition.lockstep import LockstepTask
from streamer.state.account_registry import AccountRegistry

DEFAULT_MAX_DEGREE = 64
DECLARED_KIND = "declared"
"""The name of the evidence from declared links."""

_MIN_THRESHOLD = 1e-30
"""A pair with a probability of 0 has not been scored, and is not matched even if the threshold is 0."""


class Invalidation(NamedTuple):
    """What a linking method must score again after a change of constraints or of visibility."""

    affected_vertices: VertexIndices  # They lost a pair, or their must-link constraint changed.
    newly_eligible_accounts: AccountIndices  # They may have candidates that were excluded before.
    unlinked_accounts: AccountIndices  # They lost a must-link constraint.


class Matcher:
    """Maintains the stable matching of a candidate graph, subject to constraints.

    A linking method calls `replace_candidates`, sets the pairs' probabilities, and passes the vertices that this
    touched to `update_matching`. With several tasks, each has all constraints and only the resolver has the matching.
    """

    def __init__(
        self,
        registry: AccountRegistry,
        threshold: float,
        evidence_kinds: Sequence[str],
        max_degree: int = DEFAULT_MAX_DEGREE,
        task: LockstepTask | None = None,
    ) -> None:
        self.task = task or LockstepTask()
        self.registry = registry
        self.threshold = threshold  # Of the networks for which `policy` has no other.
        self.policy = MatchPolicy(registry, threshold)
        self.evidence_kinds = tuple(evidence_kinds)
        self.graph = CandidateGraph(registry, len(evidence_kinds), max_degree)
        self.constraints = Constraints(registry, self.policy)
        self.tie_tolerance = 1e-4  # Scores this close are tied. Raise it if scores depend on the order of arrival.

        # By kind of evidence, its `Comparator.detect_corroboration`.
        self.corroborators: dict[int, Callable[[AccountIndices, AccountIndices], Mask]] = {}

        # By account:
        self.eligible_network_masks = np.zeros(0, np.int64)  # A bit for each network on which it may have candidates.
        self._must_link_network_masks = np.zeros(0, np.int64)  # A bit for each network on which it has a must-link.

        # By vertex:
        self.matched_vertices = np.zeros(0, np.int32)  # Its partner in the stable matching, or -1.
        self.must_link_vertices = np.zeros(0, np.int32)  # Its partner by a must-link constraint, or -1.
        self.must_link_probabilities = np.zeros(0, np.float32)  # The probability of that constraint.

        # The vertices whose output rows may have changed. A vertex can be in both queues.
        self.changed_vertices = IndexQueue()
        self.high_priority_vertices = IndexQueue()

        self._cannot_link_codes = EMPTY_INDICES  # Sorted results of `encode_unordered_pairs`.

    def apply_constraints(
        self, account_indices: AccountIndices, account_pairs: set[AccountIndexPair], is_high_priority: bool
    ) -> Invalidation:
        """Apply the current constraints on `account_pairs`, and the current visibility of `account_indices`."""
        graph = self.graph
        self.eligible_network_masks = ensure_capacity(self.eligible_network_masks, len(self.registry))
        self._must_link_network_masks = ensure_capacity(self._must_link_network_masks, len(self.registry))
        if self.policy.register_networks():
            account_count = len(self.registry)
            disabled_masks = self.policy.disabled_network_masks[self.registry.network_indices[:account_count]]
            self.eligible_network_masks[:account_count] &= ~disabled_masks

        previous_cannot_links = self.constraints.cannot_links.keys() & account_pairs
        changed_keys = self.constraints.resolve_pairs(account_pairs)
        cannot_links = self.constraints.cannot_links.keys() & account_pairs
        added_cannot_links = _transpose_pairs(cannot_links - previous_cannot_links)
        removed_cannot_links = _transpose_pairs(previous_cannot_links - cannot_links)
        if added_cannot_links.size or removed_cannot_links.size:
            codes = np.union1d(self._cannot_link_codes, encode_unordered_pairs(*added_cannot_links))
            self._cannot_link_codes = np.setdiff1d(codes, encode_unordered_pairs(*removed_cannot_links))

        changed_accounts, target_networks = _transpose_pairs(changed_keys)
        must_links = [self.constraints.must_links.get(key, (-1, 0)) for key in changed_keys]
        partner_column, probabilities = np.array(must_links).reshape(-1, 2).T
        is_linked = partner_column >= 0
        changed_vertices = graph.get_or_add_vertices(changed_accounts, target_networks)
        partner_vertices = graph.get_or_add_vertices(
            partner_column.astype(np.int64)[is_linked], self.registry.network_indices[changed_accounts[is_linked]]
        )
        cannot_link_pairs = graph.find_pairs(*added_cannot_links)
        self.ensure_capacity()
        unlinked_accounts = changed_accounts[self.must_link_vertices[changed_vertices] >= 0]
        self.must_link_vertices[changed_vertices] = -1
        self.must_link_vertices[changed_vertices[is_linked]] = partner_vertices
        self.must_link_probabilities[changed_vertices[is_linked]] = probabilities[is_linked]
        self._update_must_link_masks(changed_accounts, target_networks, is_linked)

        account_indices = union_sorted(account_indices, changed_accounts)
        newly_eligible_accounts = self._update_eligibility(account_indices)
        ineligible_vertices = self._find_ineligible_vertices(account_indices)
        pairs_to_remove = union_sorted(
            graph.get_pairs_at(ineligible_vertices), cannot_link_pairs[cannot_link_pairs >= 0]
        )
        removed_endpoints = graph.remove_pairs(pairs_to_remove)
        linked_vertices = self.must_link_vertices[ineligible_vertices]
        affected_vertices = union_sorted(
            changed_vertices, removed_endpoints, ineligible_vertices, linked_vertices[linked_vertices >= 0]
        )
        self.update_matching(affected_vertices, is_high_priority)
        # A published list can have a rejected pair that the graph has already dropped.
        self.high_priority_vertices.push_indices(graph.get_account_vertices(added_cannot_links.ravel()))
        return Invalidation(
            affected_vertices, union_sorted(newly_eligible_accounts, removed_cannot_links), unlinked_accounts
        )

    def replace_candidates(
        self, kind: int, account_indices: AccountIndices, candidates: CandidateLists
    ) -> tuple[PairIndices, VertexIndices]:
        """Call `CandidateGraph.replace_candidates` with the result of `filter_candidates`."""
        changes = self.graph.replace_candidates(kind, account_indices, self.filter_candidates(candidates))
        self.ensure_capacity()
        return changes

    def filter_candidates(self, candidates: CandidateLists) -> CandidateLists:
        """Return `candidates` without the pairs that a constraint or visibility excludes."""
        query_indices, candidate_indices = candidates
        networks = self.registry.network_indices
        query_bits = self.eligible_network_masks[query_indices] >> networks[candidate_indices]
        candidate_bits = self.eligible_network_masks[candidate_indices] >> networks[query_indices]
        is_allowed = query_bits & candidate_bits & 1 == 1
        if len(self._cannot_link_codes):
            is_allowed &= ~self.are_cannot_links(query_indices, candidate_indices)
        return CandidateLists(query_indices[is_allowed], candidate_indices[is_allowed])

    def get_owners(self, account_indices: AccountIndices) -> Indices:
        """Return the index of the task that owns each account."""
        return self.task.get_owners(self.registry.key_index.keys[account_indices])

    def are_owned(self, account_indices: AccountIndices) -> Mask:
        """Return whether this task owns each account."""
        if self.task.is_alone:
            return np.ones(account_indices.shape, bool)
        return self.get_owners(account_indices) == self.task.task_index

    def filter_owned_vertices(self, vertices: VertexIndices) -> VertexIndices:
        """Return those `vertices` whose account this task owns. It has all their pairs."""
        return vertices if self.task.is_alone else vertices[self.are_owned(self.graph.get_accounts(vertices))]

    def filter_held_pairs(self, pairs: PairIndices) -> PairIndices:
        """Return those `pairs` that exist, and of which this task owns an account."""
        pairs = self.graph.filter_existing(pairs)
        if self.task.is_alone or not self.task.is_resolver:
            return pairs
        return pairs[self.are_owned(self.graph.get_pair_accounts(pairs)).any(axis=1)]

    def update_matching(self, vertices: VertexIndices, is_high_priority: bool = False) -> None:
        """Repair the matching after pairs at `vertices` were added, were removed or changed probability."""
        if not len(vertices):
            return
        self.ensure_capacity()
        if not self.task.is_resolver:
            self._record_changes(self.filter_owned_vertices(vertices), is_high_priority)
            return
        graph = self.graph
        # A repair never leaves the two networks of the vertex at which it starts, so one threshold applies to it.
        for threshold, group in self._group_by_threshold(vertices):
            visited_vertices = repair_matching(
                graph.incidence, graph.probabilities, max(threshold, _MIN_THRESHOLD), self.matched_vertices, group
            )
            self._record_changes(visited_vertices, is_high_priority)

    def get_thresholds(self, vertices: VertexIndices) -> Array:
        """Return the minimum probability of a match at each vertex."""
        networks = self.registry.network_indices[self.graph.get_accounts(vertices)]
        return self.policy.get_thresholds(networks, self.graph.get_target_networks(vertices))

    def are_cannot_links(self, first_indices: AccountIndices, second_indices: AccountIndices) -> Mask:
        """Return whether a label rejects each two accounts."""
        if not len(self._cannot_link_codes):
            return np.zeros(len(first_indices), bool)
        codes = encode_unordered_pairs(first_indices, second_indices)
        return self._cannot_link_codes.take(self._cannot_link_codes.searchsorted(codes), mode="clip") == codes

    def are_corroborated(self, pairs: PairIndices) -> Mask:
        """Return whether its evidence, or links declared on both sides, corroborate each pair. It is false for -1."""
        result = np.zeros(len(pairs), bool)
        rows = np.flatnonzero(pairs >= 0)
        result[rows] = self.has_corroborating_evidence(pairs[rows])
        # A mutual link is a candidate pair while another one competes with it.
        if DECLARED_KIND in self.evidence_kinds:
            rows = rows[~np.isnan(self.graph.match_weights[pairs[rows], self.evidence_kinds.index(DECLARED_KIND)])]
            result[rows] |= self.constraints.are_mutual_links(*self.graph.get_pair_accounts(pairs[rows]).T)
        return result

    def has_corroborating_evidence(self, pairs: PairIndices) -> Mask:
        """Return whether behaviour, or one of the `corroborators`, corroborates each pair."""
        weights = self.graph.match_weights.take(pairs, axis=0)
        result = is_corroborated(weights, self.evidence_kinds)
        for kind, detect_corroboration in self.corroborators.items():
            rows = np.flatnonzero((weights[:, kind] > 0) & ~result)
            if len(rows):
                result[rows] = detect_corroboration(*self.graph.get_pair_accounts(pairs[rows]).T)
        return result

    def ensure_capacity(self) -> None:
        """Grow the arrays that are indexed by vertex. Call it after adding vertices to the graph."""
        vertex_capacity = len(self.graph.incidence.degrees)
        self.matched_vertices = ensure_capacity(self.matched_vertices, vertex_capacity, -1)
        self.must_link_vertices = ensure_capacity(self.must_link_vertices, vertex_capacity, -1)
        self.must_link_probabilities = ensure_capacity(self.must_link_probabilities, vertex_capacity)

    def _record_changes(self, vertices: VertexIndices, is_high_priority: bool) -> None:
        self.changed_vertices.push_indices(vertices)
        if is_high_priority:
            self.high_priority_vertices.push_indices(vertices)

    def _group_by_threshold(self, vertices: VertexIndices) -> list[tuple[float, VertexIndices]]:
        if not self.policy.has_network_pairs:
            return [(self.threshold, vertices)]
        thresholds = self.get_thresholds(vertices)
        return [(threshold, vertices[thresholds == threshold]) for threshold in np.unique(thresholds).tolist()]

    def _update_must_link_masks(
        self, account_indices: AccountIndices, target_networks: NetworkIndices, is_linked: Mask
    ) -> None:
        np.bitwise_and.at(self._must_link_network_masks, account_indices, ~(1 << target_networks))
        np.bitwise_or.at(self._must_link_network_masks, account_indices[is_linked], 1 << target_networks[is_linked])

    def _update_eligibility(self, account_indices: AccountIndices) -> AccountIndices:
        """Recompute these accounts' eligible networks, and return the accounts that gained one."""
        previous_masks = self.eligible_network_masks[account_indices]
        networks = self.registry.network_indices[account_indices]
        excluded_masks = self._must_link_network_masks[account_indices] | 1 << networks
        excluded_masks |= self.policy.disabled_network_masks[networks]
        masks = np.where(self.registry.is_discoverable[account_indices], ~excluded_masks, 0)
        self.eligible_network_masks[account_indices] = masks
        return account_indices[masks & ~previous_masks != 0]

    def _find_ineligible_vertices(self, account_indices: AccountIndices) -> VertexIndices:
        """Return these accounts' vertices on whose target network they may have no candidates."""
        vertices = self.graph.get_account_vertices(account_indices)
        masks = self.eligible_network_masks[self.graph.get_accounts(vertices)]
        return vertices[(masks >> self.graph.get_target_networks(vertices)) & 1 == 0]


def _transpose_pairs(pairs: Collection[tuple[int, int]]) -> Array:
    """Return an array with a row of the pairs' first items and a row of their second items."""
    return np.array([*pairs], np.int64).reshape(-1, 2).T.copy()
