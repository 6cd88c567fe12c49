"""Derives the direct links from which `TransitiveComparator` finds paths, and keeps them up to date."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streamer.arrays import EMPTY_INDICES, Ragged, split_batches, union_sorted
from streamer.arrays.types import AccountIndices, LogOdds, PairIndices, Probabilities, VertexIndices
from streamer.assignment.matcher import Matcher
from streamer.comparison.graph.anchors import ANCHOR_LINK
from streamer.comparison.transitivity import MIN_PATH_PROBABILITY, TransitiveComparator
from streamer.partition.lockstep import Steps, collective

MIN_NETWORK_COUNT = 3
MAX_UPDATE_COUNT = 24
"""The number of updates that can follow from one external change.

A new candidate changes the match weights of its competitors, so updates could otherwise alternate without end.
"""
_MIN_COMPETITOR_SCORE = -5.0
"""A pair with a lower score is neither a link nor a competitor of one."""
_LOG_ODDS_STEP = 0.25
_MAX_LOG_ODDS = 7.0
"""The log-odds of an inferred link are rounded and limited, so that a small change rescores nothing."""


class DirectLinkPublisher:
    """Passes each account's direct links to the comparator on every task. Only the resolver calls it.

    A link's probability is its share of the odds at its two endpoints. It is computed from the scores without their
    transitive weights, and not from the Sinkhorn probabilities, which those weights change.

    Attributes:
        update_count: The number of updates since the last external change. The linker resets it.
    """

    def __init__(self, matcher: Matcher, comparator: TransitiveComparator, is_enabled: bool) -> None:
        self.task = matcher.task
        self.task.register_instance(self)
        self.update_count = 0
        self._matcher = matcher
        self._graph = matcher.graph
        self._comparator = comparator
        self._kind = matcher.evidence_kinds.index(comparator.name)
        self._is_enabled = is_enabled
        self._is_tracking = False  # Whether the links were complete at some time, and every change since was recorded.
        self._dirty_vertices = EMPTY_INDICES

    @property
    def has_pending_work(self) -> bool:
        """Whether `update_links` has work to do."""
        if self._is_tracking:
            return len(self._dirty_vertices) > 0
        return self._is_enabled and len(self._matcher.registry.networks) >= MIN_NETWORK_COUNT

    @contextmanager
    def defer_links(self) -> Iterator[None]:
        """Within this context, a linker that has published no links publishes none."""
        is_enabled = self._is_enabled
        self._is_enabled = False
        try:
            yield
        finally:
            self._is_enabled = is_enabled

    def record_changes(
        self, rescored_pairs: PairIndices, changed_pairs: PairIndices, affected_vertices: VertexIndices
    ) -> None:
        """Record the pairs that a round scored, those whose probability changed, and the vertices that lost one."""
        if not self._is_tracking:
            return
        graph = self._graph
        if graph.pruning_threshold > -np.inf:
            # With approximation `changed_pairs` suffices, except where a path hides a change of the direct score.
            rescored_pairs = rescored_pairs[~np.isnan(graph.match_weights[rescored_pairs, self._kind])]
        pairs = union_sorted(rescored_pairs[graph.scores[rescored_pairs] > _MIN_COMPETITOR_SCORE], changed_pairs)
        endpoints = graph.get_endpoints(graph.filter_existing(pairs))
        self._dirty_vertices = union_sorted(self._dirty_vertices, endpoints, affected_vertices)

    def update_links(self, batch_size: int) -> Steps[AccountIndices]:
        """Publish the links that may have changed, `batch_size` accounts at a time. Returns the accounts to rescore."""
        graph = self._graph
        vertices = self._dirty_vertices if self._is_tracking else graph.get_all_vertices()
        self._dirty_vertices = EMPTY_INDICES
        self._is_tracking = True
        self.update_count += 1
        if self.update_count > MAX_UPDATE_COUNT:
            return EMPTY_INDICES
        competing_vertices = graph.get_endpoints(self._get_competing_pairs(vertices)[0])
        accounts = union_sorted(graph.get_accounts(union_sorted(vertices, competing_vertices)))
        changed_batches = [EMPTY_INDICES]
        for batch in split_batches(accounts, batch_size):
            changed_batches.append(self._set_links(batch, self._build_links(batch)))
            yield None
        return union_sorted(*changed_batches)

    @collective
    def _set_links(self, account_indices: AccountIndices, links: Ragged) -> AccountIndices:
        return self._comparator.set_links(account_indices, links)

    def _build_links(self, account_indices: AccountIndices) -> Ragged:
        """Return the argument of `TransitiveComparator.set_links` for the sorted `account_indices`."""
        matcher = self._matcher
        graph = self._graph
        matcher.ensure_capacity()
        vertices = graph.get_account_vertices(account_indices)
        pairs, pair_probabilities = self._find_inferred_links(vertices)
        constrained_vertices = vertices[matcher.must_link_vertices[vertices] >= 0]
        constrained_endpoints = np.column_stack(
            [constrained_vertices, matcher.must_link_vertices[constrained_vertices]]
        )
        endpoints = graph.get_endpoints(pairs)
        accounts = graph.get_accounts(np.concatenate([endpoints, endpoints[:, ::-1], constrained_endpoints]))
        constraint_probabilities = matcher.must_link_probabilities[constrained_vertices]
        probabilities = np.concatenate([pair_probabilities, pair_probabilities, constraint_probabilities])

        sources, targets = accounts.T
        positions = account_indices.searchsorted(sources).clip(max=len(account_indices) - 1)
        is_kept = (account_indices[positions] == sources) & matcher.registry.is_discoverable[accounts].all(axis=1)
        rows = np.flatnonzero(is_kept)
        rows = rows[np.argsort(sources[rows] << 32 | targets[rows])]
        links = np.empty(len(rows), ANCHOR_LINK)
        links["to"] = targets[rows]
        links["weight"] = probabilities[rows]
        return Ragged.from_sizes(np.bincount(positions[rows], minlength=len(account_indices)), links)

    def _find_inferred_links(self, vertices: VertexIndices) -> tuple[PairIndices, Probabilities]:
        """Return the pairs at `vertices` that are direct links, and their probabilities."""
        graph = self._graph
        pairs, scores = self._get_competing_pairs(vertices)
        link_vertices = union_sorted(graph.get_endpoints(pairs))
        competing_pairs, competing_scores = self._get_competing_pairs(link_vertices)
        competing_endpoints = graph.get_endpoints(competing_pairs).ravel()
        positions = link_vertices.searchsorted(competing_endpoints).clip(max=len(link_vertices) - 1)
        endpoint_odds = np.exp(competing_scores).repeat(2) * (link_vertices[positions] == competing_endpoints)
        odds_sums = np.bincount(positions, endpoint_odds, len(link_vertices))

        total_odds = odds_sums[link_vertices.searchsorted(graph.get_endpoints(pairs))].sum(axis=1)
        log_odds = scores - np.log1p(np.maximum(total_odds - 2 * np.exp(scores), 0))
        log_odds = np.minimum(_LOG_ODDS_STEP * np.rint(log_odds / _LOG_ODDS_STEP), _MAX_LOG_ODDS)
        probabilities = 1 / (1 + np.exp(-log_odds))
        is_link = probabilities >= MIN_PATH_PROBABILITY
        return pairs[is_link], probabilities[is_link]

    def _get_competing_pairs(self, vertices: VertexIndices) -> tuple[PairIndices, LogOdds]:
        """Return the pairs at `vertices` that may be links or their competitors, and their direct scores."""
        graph = self._graph
        pairs = graph.get_unpruned_pairs_at(vertices)
        pairs = pairs[graph.scores[pairs] > _MIN_COMPETITOR_SCORE]
        scores = graph.scores[pairs].astype(float) - np.nan_to_num(graph.match_weights[pairs, self._kind])
        is_competing = scores > _MIN_COMPETITOR_SCORE
        return pairs[is_competing], scores[is_competing]
