"""Feeds match probabilities back to the graph comparator as soft anchor links, and finds the accounts to rescore."""

from typing import cast

import numpy as np

from streamer.arrays import EMPTY_INDICES, Ragged, union_sorted
from streamer.arrays.types import AccountIndices, CountArray, Mask, PairIndices, VertexIndices
from streamer.assignment.matcher import Matcher
from streamer.comparison.graph.adjacency import EDGE_FLAG_BITS
from streamer.comparison.graph.anchors import ANCHOR_LINK
from streamer.comparison.graph.comparator import GraphComparator
from streamer.comparison.graph.features import encode_common_neighbour_count
from streamer.partition.lockstep import collective
from streamer.scoring.method import PreviousMatches
from streamer.scoring.pair_scorer import PairScorer
from streamer.state.evidence_level import EvidenceLevel

DAMPING = 0.75
"""In one round, an anchor weight moves this fraction of the way to its pair's probability."""
MAX_UNDAMPED_STEP = 0.1
"""An anchor weight that is closer than this to its pair's probability takes that value."""
MIN_ANCHOR_WEIGHT = 0.01
"""A smaller weight becomes 0."""
WEIGHT_TOLERANCE = 0.02
"""A weight is replaced when it changes by more than this."""
RELATIVE_WEIGHT_TOLERANCE = 0.3
"""It is also replaced when it changes by more than this fraction of its distance from 0 or from _WEIGHT_CEILING."""
_WEIGHT_CEILING = 1.003
"""It is above 1, so that the tolerance of a weight of 1 is not 0."""
MAX_ITERATION_DEPTH = 12
"""The number of rounds that can follow from one external change."""
RESIDUAL_TOLERANCE = 0.08
"""An account is scored again once its neighbours' anchor weights have changed by this much in total..."""
RESIDUAL_TOLERANCE_PER_NEIGHBOUR = 0.004
"""...plus this much for each neighbour."""
MIN_INDEPENDENT_NEIGHBOURS = 2.5
"""The common neighbours, weighted by their anchor links, with which a pair is more than a consequence of one match."""
MAX_CLEARED_ACCOUNTS = 2000
"""The limit on the breadth-first search of `clear_nearby_anchors`."""


class AnchorPropagator:
    """Updates the anchor weight of each candidate pair, which follows the pair's probability with damping."""

    def __init__(self, matcher: Matcher, scorer: PairScorer, graph_kind: int) -> None:
        """`graph_kind` is the index of the graph comparator in `scorer`."""
        self.unconverged_pairs: PairIndices = EMPTY_INDICES  # Their anchor weight has yet to reach their probability.
        self.task = matcher.task
        self.task.register_instance(self)
        self._matcher = matcher
        self._scorer = scorer
        self._graph_comparator = cast(GraphComparator, scorer.comparators[graph_kind])
        self._graph_store = scorer.stores[graph_kind]

    def update_weights(self, pairs: PairIndices) -> VertexIndices:
        """Move the anchor weights of `pairs` towards their probabilities. Returns the endpoints of those that changed.

        The weights follow the uncalibrated probability, as they do in training.
        """
        graph = self._matcher.graph
        pairs = graph.filter_existing(pairs)
        # Pruned odds are below MIN_ANCHOR_WEIGHT.
        pairs = pairs[~graph.are_pruned(pairs) | (graph.anchor_weights[pairs] > 0)]
        if not len(pairs):
            return EMPTY_INDICES
        previous = graph.anchor_weights[pairs]
        targets = self._scorer.normalizer.compute_probabilities(pairs, slope=1, intercept=0)
        rows = np.flatnonzero(targets >= MIN_ANCHOR_WEIGHT)
        targets[rows[self._is_circular(pairs[rows])]] = 0
        is_converged = np.abs(targets - previous) < MAX_UNDAMPED_STEP
        weights = np.where(is_converged, targets, previous + DAMPING * (targets - previous))
        weights[weights < MIN_ANCHOR_WEIGHT] = 0
        relative_tolerances = RELATIVE_WEIGHT_TOLERANCE * np.minimum(previous, _WEIGHT_CEILING - previous)
        has_changed = np.abs(weights - previous) > np.minimum(WEIGHT_TOLERANCE, relative_tolerances)
        graph.anchor_weights[pairs[has_changed]] = weights[has_changed]
        self.unconverged_pairs = np.concatenate([self.unconverged_pairs, pairs[~is_converged]])
        return graph.get_endpoints(pairs[has_changed]).ravel()

    def publish_anchors(self, account_indices: AccountIndices, iteration_depths: CountArray) -> None:
        """Pass the anchor links of `account_indices`, which must be sorted, to the graph comparator.

        A must-link constraint is an anchor link of weight 1. `iteration_depths` gives the round of each account's.
        """
        graph = self._matcher.graph
        vertices = graph.get_account_vertices(account_indices)
        must_link_vertices = self._matcher.must_link_vertices[vertices]
        must_link_rows = np.flatnonzero(must_link_vertices >= 0)
        pair_rows, pairs, opposite_vertices = graph.list_incident_pairs(vertices)
        is_anchor = graph.anchor_weights[pairs] > 0

        rows = np.concatenate([must_link_rows, pair_rows[is_anchor]])
        target_vertices = np.concatenate([must_link_vertices[must_link_rows], opposite_vertices[is_anchor]])
        anchors = np.empty(len(rows), ANCHOR_LINK)
        anchors["to"] = graph.get_accounts(target_vertices)
        anchors["weight"] = np.concatenate([np.ones(len(must_link_rows)), graph.anchor_weights[pairs[is_anchor]]])

        account_positions = account_indices.searchsorted(graph.get_accounts(vertices))
        anchor_counts = np.bincount(account_positions[rows], minlength=len(account_indices))
        anchors_by_account = Ragged.from_sizes(anchor_counts, anchors.take(rows.argsort(kind="stable")))
        self._set_anchors(account_indices, anchors_by_account, iteration_depths)

    def publish_previous_matches(self, matches: PreviousMatches) -> None:
        """Pass `matches` to the graph comparator as their accounts' anchor links, before they are candidate pairs."""
        source_accounts = np.concatenate([matches.first_indices, matches.second_indices])
        anchors = np.empty(len(source_accounts), ANCHOR_LINK)
        anchors["to"] = np.concatenate([matches.second_indices, matches.first_indices])
        anchors["weight"] = np.tile(matches.probabilities, 2)
        account_indices, anchor_counts = np.unique(source_accounts, return_counts=True)
        anchors_by_account = Ragged.from_sizes(anchor_counts, anchors.take(source_accounts.argsort(kind="stable")))
        self._set_anchors(account_indices, anchors_by_account, np.zeros(len(account_indices), np.int64))

    def adopt_previous_matches(self, matches: PreviousMatches) -> tuple[VertexIndices, AccountIndices]:
        """Give the candidate pairs among the inferred `matches` their probabilities as anchor weights.

        Returns the vertices whose anchor links must be published again, and the accounts that have lost a constraint.
        """
        graph = self._matcher.graph
        first_vertices, second_vertices = graph.get_or_add_endpoints(matches.first_indices, matches.second_indices)
        self._matcher.ensure_capacity()
        pairs = graph.find_pairs(matches.first_indices, matches.second_indices)
        is_adopted = (pairs >= 0) & ~matches.is_constraint
        graph.anchor_weights[pairs[is_adopted]] = matches.probabilities[is_adopted]
        self.unconverged_pairs = np.concatenate([self.unconverged_pairs, pairs[is_adopted]])
        is_unlinked = matches.is_constraint & (self._matcher.must_link_vertices[first_vertices] != second_vertices)
        unlinked_accounts = union_sorted(matches.first_indices[is_unlinked], matches.second_indices[is_unlinked])
        return np.concatenate([first_vertices, second_vertices]), unlinked_accounts

    def clear_nearby_anchors(self, account_indices: AccountIndices) -> tuple[AccountIndices, VertexIndices]:
        """Zero the anchor weights near accounts that lost a constraint, as they could otherwise sustain each other.

        The search spreads through the neighbours that have an anchor link. Returns the accounts that it reached, and
        the endpoints of the cleared pairs.
        """
        graph = self._matcher.graph
        social_graph = self._graph_comparator.graph
        frontier = account_indices
        cleared_accounts = account_indices
        cleared_vertices = EMPTY_INDICES
        while len(frontier) and len(cleared_accounts) < MAX_CLEARED_ACCOUNTS + len(frontier):
            neighbours = union_sorted(social_graph.adjacency.view.take(frontier).data >> EDGE_FLAG_BITS)
            unvisited = np.setdiff1d(neighbours, cleared_accounts)[:MAX_CLEARED_ACCOUNTS]
            pairs = graph.get_pairs_at(graph.get_account_vertices(unvisited))
            pairs = pairs[graph.anchor_weights[pairs] > 0]
            graph.anchor_weights[pairs] = 0
            cleared_vertices = union_sorted(cleared_vertices, graph.get_endpoints(pairs))
            frontier = np.setdiff1d(graph.get_pair_accounts(pairs).ravel(), cleared_accounts)
            cleared_accounts = union_sorted(cleared_accounts, frontier)
        return cleared_accounts, cleared_vertices

    def pop_active_accounts(self, relative_tolerance: float) -> AccountIndices:
        """Return the accounts whose residual has grown since the last call, and exceeds their tolerance."""
        comparator = self._graph_comparator
        accounts = comparator.pop_touched_accounts()
        absolute_tolerances = RESIDUAL_TOLERANCE + RESIDUAL_TOLERANCE_PER_NEIGHBOUR * comparator.graph.degrees[accounts]
        tolerances = absolute_tolerances + relative_tolerance * comparator.compute_squared_norms(accounts)
        exceeds_tolerance = comparator.residuals[accounts] > tolerances
        is_within_depth = comparator.iteration_depths[accounts] < MAX_ITERATION_DEPTH
        is_eligible = self._matcher.eligible_network_masks[accounts] != 0
        return accounts[exceeds_tolerance & is_within_depth & is_eligible]

    @collective
    def _set_anchors(self, account_indices: AccountIndices, anchors: Ragged, iteration_depths: CountArray) -> None:
        self._graph_comparator.set_anchors(account_indices, anchors, iteration_depths)

    def _is_circular(self, pairs: PairIndices) -> Mask:
        """Return whether each pair, as an anchor link, would only return to a described pair its own probability.

        The ids that two matched accounts follow become candidates of each other for no other reason. As anchor links
        they would be common neighbours of that match, and raise any plausible pair to certainty.
        """
        levels = self._scorer.evidence_levels
        accounts = self._matcher.graph.get_pair_accounts(pairs)
        column, min_value = encode_common_neighbour_count(MIN_INDEPENDENT_NEIGHBOURS)
        is_circular = levels[accounts].max(axis=1) != EvidenceLevel.DESCRIBED
        is_circular &= self._graph_store.get_feature(pairs, column) < min_value
        if not is_circular.any():
            return is_circular
        edges = self._graph_comparator.graph.adjacency.view.take(accounts[is_circular, 0])
        described_edges = edges.filter_items(levels[edges.data >> EDGE_FLAG_BITS] == EvidenceLevel.DESCRIBED)
        is_circular[is_circular] = described_edges.size > 0
        return is_circular
