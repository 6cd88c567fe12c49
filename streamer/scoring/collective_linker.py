"""The default linking method, `fused`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import cast

import numpy as np

from streamer.arrays import EMPTY_INDICES, Ragged, split_batches, union_sorted
from streamer.arrays.ragged_operations import concatenate_ragged
from streamer.arrays.types import AccountIndices, CountArray, LogOdds, PairIndices, VertexIndices
from streamer.assignment.constraints import AccountIndexPair
from streamer.assignment.matcher import Invalidation
from streamer.comparison.comparator import ChangedAccounts
from streamer.comparison.declared_links.comparator import DeclaredLinkComparator
from streamer.comparison.graph.comparator import GraphComparator
from streamer.comparison.index.inverted_index import PostingsUpdate
from streamer.comparison.interests import InterestComparator
from streamer.comparison.network_statistics import NetworkStatistics
from streamer.comparison.transitivity import TransitiveComparator
from streamer.explanation import Evidence
from streamer.partition.lockstep import LockstepTask, Steps, collective, run_steps
from streamer.scoring.anchor_propagation import AnchorPropagator
from streamer.scoring.candidate_rounds import CandidateRounds
from streamer.scoring.direct_links import DirectLinkPublisher
from streamer.scoring.evidence_kinds import (
    ComparatorContext,
    compute_max_degree,
    extract_collective_features,
    get_kind_index,
    list_disabled_kinds,
    list_evidence_kinds,
)
from streamer.scoring.isolated_pair import IsolatedPairScorer
from streamer.scoring.method import LinkingMethod, PreviousMatches
from streamer.scoring.model import Model, ModelParameters
from streamer.scoring.pair_exchange import PairExchange
from streamer.scoring.pair_scorer import PairScorer
from streamer.scoring.rescore_queue import RescoreQueue
from streamer.scoring.resource_limits import ResourceLimits
from streamer.settings import Settings

CLOSE_COMPETITOR_PROBABILITY = 0.2
"""Two pairs at one vertex are close competitors if both probabilities exceed this."""
TIE_TOLERANCE = 0.3
"""In log-odds. Equal accounts that arrived at different times may differ this much, as graph features update lazily."""

_INTEREST_KIND = get_kind_index(InterestComparator.name)
_GRAPH_KIND = get_kind_index(GraphComparator.name)
_DECLARED_KIND = get_kind_index(DeclaredLinkComparator.name)
_TRANSITIVE_KIND = get_kind_index(TransitiveComparator.name)
_ALL_KINDS = slice(None)

_FINISH_ROUND_BATCH_SIZE = 4000
_MAX_SMALL_ROUND_BATCHES = 100
"""A round of few accounts has short batches, so one step runs up to this many."""


class CollectiveLinker(LinkingMethod):
    """Combines all kinds of evidence, in rounds that repeat until the anchor links converge.

    A round generates candidates, compares them, computes match weights, normalises the odds, repairs the matching and
    updates the anchor links. It is a generator that yields after each batch. High-priority accounts get a small round
    of their own between two batches. With several tasks, all of them share in the first half of a round.
    """

    accepts_partial_features = True
    payload_columns = InterestComparator.payload_columns
    extract_features = staticmethod(extract_collective_features)

    def __init__(self, model: Model, settings: Settings, task: LockstepTask | None = None) -> None:
        limits = ResourceLimits.from_model(model)
        kinds = list_evidence_kinds()
        self.evidence_kinds = tuple(kind.name for kind in kinds)
        super().__init__(model, settings, task, compute_max_degree(model, limits))
        self._limits = limits
        self.disabled_kinds = list_disabled_kinds(settings)

        network_statistics = NetworkStatistics(model.parameters.get("population", {}))
        self.matcher.tie_tolerance = TIE_TOLERANCE
        self.matcher.graph.network_order = network_statistics.network_order

        context = ComparatorContext(self.registry, network_statistics, model, limits, settings)
        comparators = tuple(kind.create_comparator(context) for kind in kinds)
        self.interest_comparator = cast(InterestComparator, comparators[_INTEREST_KIND])
        self.graph_comparator = cast(GraphComparator, comparators[_GRAPH_KIND])
        self._link_comparator = cast(DeclaredLinkComparator, comparators[_DECLARED_KIND])
        self.matcher.corroborators = {
            kind: comparator.detect_corroboration
            for kind, comparator in enumerate(comparators)
            if comparator.can_corroborate
        }
        self.scorer = PairScorer(model, self.matcher, network_statistics, comparators, limits.use_approximation)
        self._propagator = AnchorPropagator(self.matcher, self.scorer, _GRAPH_KIND)
        self.link_publisher = DirectLinkPublisher(
            self.matcher,
            cast(TransitiveComparator, comparators[_TRANSITIVE_KIND]),
            is_enabled=TransitiveComparator.name not in self.disabled_kinds,
        )
        self._queue = RescoreQueue(len(comparators), _GRAPH_KIND, limits.use_approximation)
        self.exchange = PairExchange(self.matcher, comparators, self.scorer.stores, _INTEREST_KIND)
        self.top_k_by_kind = [kind.get_top_k(limits) for kind in kinds]
        self._rounds = CandidateRounds(self.matcher, self.scorer, self.exchange, self.top_k_by_kind)
        self.isolated_scorer = IsolatedPairScorer(self.scorer, self.matcher, self.exchange, self.top_k_by_kind)
        self._unlinked_accounts = EMPTY_INDICES  # They lost a must-link constraint.
        self._previous_matches: PreviousMatches | None = None  # Until the first low-priority round.

        # The current or latest low-priority round.
        self._round: Steps[None] | None = None
        self._round_account_count = 0
        self._round_max_depth = 0

    @property
    def has_graph_evidence(self) -> bool:
        """Whether graph evidence is enabled and some account has it."""
        return _GRAPH_KIND in self.scorer.active_kinds

    @property
    def pending_count(self) -> int:
        """The dirty accounts and those of the current round, plus one for each other kind of work that remains."""
        count = len(self._queue)
        if self._round:
            count += self._round_account_count + 1
        if any(map(len, self._rounds.invalidated_vertices.values())) or len(self._propagator.unconverged_pairs):
            count += 1
        return count + self.link_publisher.has_pending_work

    @property
    def has_high_priority_work(self) -> bool:
        """Whether the next step is a high-priority round."""
        return self._queue.has_high_priority_accounts or len(self._rounds.invalidated_vertices[True]) > 0

    def update_features(
        self, account_indices: AccountIndices, features: dict[str, Ragged], is_high_priority: bool
    ) -> None:
        """Pass the features to every comparator, and mark dirty the accounts whose evidence changed."""
        self.scorer.network_statistics.register_networks(self.registry.networks)
        self._update_comparators(range(len(self.evidence_kinds)), account_indices, features, is_high_priority)

    def update_partial_features(
        self, kind_name: str, account_indices: AccountIndices, features: dict[str, Ragged], is_high_priority: bool
    ) -> None:
        """Pass the features to one comparator, and mark dirty the accounts whose evidence changed."""
        self._update_comparators([self.evidence_kinds.index(kind_name)], account_indices, features, is_high_priority)

    def _update_comparators(
        self, kinds: Iterable[int], account_indices: AccountIndices, features: dict[str, Ragged], is_high_priority: bool
    ) -> None:
        scorer = self.scorer
        changes = {kind: self._update_comparator(kind, account_indices, features) for kind in kinds}
        self._queue.ensure_capacity(len(self.registry))
        self.link_publisher.update_count = 0
        scorer.reserve_accounts(len(self.registry))
        if "evidence_level" in features:
            scorer.set_evidence_levels(account_indices, features["evidence_level"].data)
        for kind, change in changes.items():
            self._activate_kind(kind, account_indices)
            if self.change_listener:
                self.change_listener(self.evidence_kinds[kind], change.account_indices)
            self._queue.record_changes(kind, change.account_indices, change.changed_fractions, is_high_priority)
        if self.task.is_resolver:
            self._queue.mark_external_change(account_indices, is_high_priority)

    @collective
    def _activate_kind(self, kind: int, account_indices: AccountIndices) -> None:
        """Start to score `kind` if it is enabled and any of these accounts has its evidence."""
        scorer = self.scorer
        comparator = scorer.comparators[kind]
        can_activate = kind not in scorer.active_kinds and comparator.name not in self.disabled_kinds
        if can_activate and comparator.has_evidence(account_indices).any():
            scorer.active_kinds = sorted([*scorer.active_kinds, kind])
            if kind == _GRAPH_KIND:  # No anchor weights were updated while no account had edges.
                self._propagator.unconverged_pairs = self.matcher.graph.get_all_pairs()

    def find_accounts_with_stale_links(self) -> AccountIndices:
        """Return the accounts with a mutual mention whose same-name accounts were in the latest update."""
        return self._link_comparator.find_affected_accounts()

    def find_mutual_links(self, account_indices: AccountIndices) -> list[AccountIndexPair]:
        """Return these accounts' links that both accounts declare, unless that evidence is disabled."""
        if _DECLARED_KIND not in self.scorer.active_kinds:
            return []
        return self._link_comparator.find_mutual_links(account_indices)

    def apply_constraints(
        self, account_indices: AccountIndices, account_pairs: set[AccountIndexPair], is_high_priority: bool
    ) -> None:
        """Apply the constraints and the visibility, after recording the competitors that this may remove."""
        if account_pairs and self.task.is_resolver:
            self.isolated_scorer.record_competitors(account_pairs)
        super().apply_constraints(account_indices, account_pairs, is_high_priority)

    def handle_invalidation(self, invalidation: Invalidation, is_high_priority: bool) -> None:
        """Queue the invalidated accounts and vertices, and the accounts near which anchor links must be cleared."""
        invalidated_vertices = self._rounds.invalidated_vertices
        invalidated_vertices[is_high_priority] = np.concatenate(
            [invalidated_vertices[is_high_priority], invalidation.affected_vertices]
        )
        if self.task.is_resolver:
            self._queue.schedule_search(_ALL_KINDS, invalidation.newly_eligible_accounts, 0)
            self._queue.mark_external_change(invalidation.newly_eligible_accounts, is_high_priority)
            self._unlinked_accounts = np.concatenate([self._unlinked_accounts, invalidation.unlinked_accounts])

    def resume_from_matches(self, matches: PreviousMatches) -> None:
        """Make `matches` the anchor links of the first round.

        Propagation from no anchor link stops at MAX_ITERATION_DEPTH, and would lose those that later rounds had found.
        """
        if self.has_graph_evidence:
            self._previous_matches = matches

    def reset_anchors(self) -> None:
        """Clear every inferred anchor link, and schedule a graph search for every account."""
        graph = self.matcher.graph
        graph.anchor_weights[:] = 0
        self._publish_cleared_anchors(np.arange(len(self.registry)), graph.get_all_vertices())

    def update_parameters(self, parameters: ModelParameters) -> None:
        """Replace groups of model parameters, and score every pair with them."""
        run_steps(self.scorer.update_scores(*self._load_parameters(parameters), is_high_priority=False))
        self._propagator.unconverged_pairs = (
            self.matcher.graph.get_all_pairs() if self.has_graph_evidence else EMPTY_INDICES
        )

    @contextmanager
    def load_accounts(self, account_indices: AccountIndices) -> Iterator[None]:
        """Within this context, the resolver has the pairs and payloads of these accounts."""
        with self.scorer.mirrors.mirror_accounts(account_indices), self.exchange.borrow_payloads(account_indices):
            yield

    def run_step(self, batch_size: int) -> None:
        """Run a whole high-priority round if there is such work, or else the next batch of a low-priority round."""
        self.task.batch_size = batch_size
        self._clear_unlinked_anchors()
        if self.has_high_priority_work:
            account_indices = self._queue.pop_high_priority_accounts(batch_size // 4 + 1)
            run_steps(self._run_round(account_indices, is_high_priority=True))
            return
        if not self._round:
            if not self.pending_count:
                return
            account_indices = self._queue.pop_dirty_accounts()
            self._round = self._run_round(account_indices, is_high_priority=False)
            self._round_account_count = len(account_indices)
            self.started_round_count += 1
        is_small_round = self._round_account_count <= batch_size // 8
        try:
            for _ in range(_MAX_SMALL_ROUND_BATCHES if is_small_round else 1):
                next(self._round)
        except StopIteration:
            self._round = None
            self.finished_round_count += 1

    def finish_round(self) -> None:
        """Run the current round to its end, or a new one if none has started."""
        self.run_step(_FINISH_ROUND_BATCH_SIZE)
        while self._round:
            self.run_step(_FINISH_ROUND_BATCH_SIZE)

    def score_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices) -> LogOdds:
        """Return the log-odds of any cross-network pairs, discounted by the probabilities of their competitors."""
        graph = self.matcher.graph
        priors, weights, _ = self.scorer.evaluate_pairs(first_indices, second_indices)
        log_odds = priors + np.nansum(weights, axis=1)
        pairs = graph.find_pairs(first_indices, second_indices)
        for vertices in graph.get_or_add_endpoints(first_indices, second_indices):
            rows, incident_pairs, _ = graph.list_incident_pairs(vertices)
            is_competitor = incident_pairs != pairs[rows]
            discounts = np.log1p(-graph.probabilities[incident_pairs]) * is_competitor
            log_odds += np.bincount(rows, discounts, len(first_indices))
        return log_odds

    def explain_match_weights(self, first_index: int, second_index: int) -> tuple[float, list[Evidence]]:
        """Return the prior log-odds, and each kind's match weight, comparison vector and shared items."""
        account_indices = np.array([first_index, second_index])
        priors, weights, vectors_by_kind = self.scorer.evaluate_pairs(account_indices[:1], account_indices[1:])
        [pair] = self.matcher.graph.find_pairs(account_indices[:1], account_indices[1:])
        if pair < 0 or self.matcher.graph.probabilities[pair] == 0:  # It is not a candidate, or is not yet scored.
            weights[0] = self.isolated_scorer.compute_weights(account_indices)
        evidence = []
        for comparator, weight, vectors in zip(
            self.scorer.comparators, weights[0].tolist(), vectors_by_kind, strict=True
        ):
            if np.isnan(weight):
                evidence.append(Evidence(comparator.name, None, {}, []))
            else:
                features = dict(zip(comparator.feature_names, vectors[0].round(2).tolist(), strict=True))
                items = sorted(comparator.list_shared_items(first_index, second_index), key=lambda item: -item.weight)
                evidence.append(Evidence(comparator.name, round(weight, 2), features, items))
        return float(priors[0]), evidence

    def get_top_words(self, account_index: int) -> list[str]:
        """Return the words with the most weight in the account's interest vector."""
        return self.interest_comparator.get_top_words(account_index)

    def get_neighbours(self, account_index: int) -> AccountIndices:
        """Return the account's neighbours in the social graph."""
        return self.graph_comparator.graph.get_neighbours(account_index)

    @collective
    def _load_parameters(self, parameters: ModelParameters) -> tuple[PairIndices, VertexIndices]:
        """Replace groups of model parameters on every task. Returns the arguments of `PairScorer.update_scores`."""
        self.model = self.model.with_parameters(parameters)
        for kind, comparator in enumerate(self.scorer.comparators):
            if comparator.name in parameters:
                changed_accounts = comparator.load_parameters(parameters[comparator.name])
                self._activate_kind(kind, changed_accounts)
                self._queue.schedule_search(kind, changed_accounts, 0)
        return self.scorer.replace_model(self.model)

    def _update_comparator(
        self, kind: int, account_indices: AccountIndices, features: dict[str, Ragged]
    ) -> ChangedAccounts:
        """Pass the features to one comparator. Every task indexes the interests that any of them has stored."""
        if kind != _INTEREST_KIND or self.task.is_alone:
            return self.scorer.comparators[kind].update_accounts(account_indices, features)
        own_postings = self.interest_comparator.store_features(account_indices, features)
        accounts, vectors, inverse_norms = zip(*self.task.all_gather(own_postings), strict=True)
        return self.interest_comparator.update_postings(
            PostingsUpdate(np.concatenate(accounts), concatenate_ragged(vectors), np.concatenate(inverse_norms))
        )

    def _clear_unlinked_anchors(self) -> None:
        """Clear the anchor links near each must-link constraint that was removed since the last call."""
        if len(self._unlinked_accounts) and self.has_graph_evidence:
            accounts, vertices = self._propagator.clear_nearby_anchors(union_sorted(self._unlinked_accounts))
            self._publish_cleared_anchors(accounts, vertices)
        self._unlinked_accounts = EMPTY_INDICES

    def _publish_cleared_anchors(self, account_indices: AccountIndices, vertices: VertexIndices) -> None:
        """Publish the anchor links of these accounts and vertices, and schedule a graph search for them."""
        account_indices = union_sorted(account_indices, self.matcher.graph.get_accounts(vertices))
        self._propagator.publish_anchors(account_indices, np.zeros(len(account_indices), np.int64))
        self._queue.schedule_search(_GRAPH_KIND, account_indices, 0)

    def _run_round(self, account_indices: AccountIndices, is_high_priority: bool) -> Steps[None]:
        """Score `account_indices`, which must be sorted. Yields after each batch."""
        iteration_depths = self._queue.iteration_depths[account_indices]
        tasks = self._queue.pop_tasks(account_indices, self.scorer.active_kinds)
        invalidated_vertices = self._rounds.invalidated_vertices[is_high_priority]
        if len(invalidated_vertices):  # A must-link constraint is an anchor link in the same round.
            accounts = union_sorted(self.matcher.graph.get_accounts(invalidated_vertices))
            self._propagator.publish_anchors(accounts, np.zeros(len(accounts), np.int64))
        previous_matches = None if is_high_priority else self._previous_matches
        if previous_matches:
            self._previous_matches = None
            self._propagator.publish_previous_matches(previous_matches)
        graph_search_accounts = tasks[_GRAPH_KIND].search_accounts if _GRAPH_KIND in tasks else EMPTY_INDICES
        force_refresh = self._queue.iteration_depths[graph_search_accounts] <= 1
        pairs, affected_vertices = yield from self._rounds.run_round(
            account_indices, tasks, force_refresh, is_high_priority
        )
        changed_pairs = yield from self.scorer.update_scores(pairs, affected_vertices, is_high_priority)
        self.link_publisher.record_changes(pairs, changed_pairs, affected_vertices)
        if previous_matches:
            matched_vertices, unlinked_accounts = self._propagator.adopt_previous_matches(previous_matches)
            affected_vertices = np.concatenate([affected_vertices, matched_vertices])
            self._unlinked_accounts = np.concatenate([self._unlinked_accounts, unlinked_accounts])
        if self.has_graph_evidence:
            yield from self._propagate_anchors(
                account_indices, iteration_depths, changed_pairs, affected_vertices, is_high_priority
            )
            if (iteration_depths == 0).any():
                self._schedule_close_competitors(changed_pairs, account_indices)
        if not is_high_priority and self.link_publisher.has_pending_work:  # No other round is then in progress.
            accounts = yield from self.link_publisher.update_links(4 * self.task.batch_size)
            if _TRANSITIVE_KIND not in self.scorer.active_kinds:
                self._activate_kind(_TRANSITIVE_KIND, accounts)
            self._queue.add_search(_TRANSITIVE_KIND, accounts, self.link_publisher.update_count)

    def _schedule_close_competitors(self, changed_pairs: PairIndices, scored_accounts: AccountIndices) -> None:
        """Schedule a graph comparison for the close competitors of `changed_pairs`.

        They must be compared on the same graph, or their order of arrival would decide between them.
        """
        graph = self.matcher.graph
        probable_pairs = changed_pairs[graph.probabilities[changed_pairs] > CLOSE_COMPETITOR_PROBABILITY]
        if not len(probable_pairs):
            return
        vertices = union_sorted(graph.get_endpoints(graph.filter_existing(probable_pairs)))
        rows, pairs, _ = graph.list_incident_pairs(vertices)
        is_probable = graph.probabilities[pairs] > CLOSE_COMPETITOR_PROBABILITY
        probable_counts = np.bincount(rows, is_probable, len(vertices))
        close_pairs = pairs[is_probable & (probable_counts[rows] > 1)]
        accounts = np.setdiff1d(graph.get_pair_accounts(close_pairs), scored_accounts)
        self._queue.schedule_comparison(_GRAPH_KIND, accounts, 1)

    def _propagate_anchors(
        self,
        scored_accounts: AccountIndices,
        iteration_depths: CountArray,
        changed_pairs: PairIndices,
        affected_vertices: VertexIndices,
        is_high_priority: bool,
    ) -> Steps[None]:
        """Update the anchor links after a round, and schedule a search for the accounts next to those that changed.

        `iteration_depths` is parallel to `scored_accounts`.
        """
        propagator = self._propagator
        min_depth = max_depth = self._round_max_depth
        if len(scored_accounts):
            min_depth = int(iteration_depths.min())
            max_depth = int(iteration_depths.max())
        if not is_high_priority:
            changed_pairs = union_sorted(changed_pairs, propagator.unconverged_pairs)
            propagator.unconverged_pairs = EMPTY_INDICES
            self._round_max_depth = max_depth

        changed_vertices = np.concatenate([propagator.update_weights(changed_pairs), affected_vertices])
        changed_accounts = union_sorted(self.matcher.graph.get_accounts(changed_vertices))
        for batch in split_batches(changed_accounts, 8 * self.task.batch_size):
            if len(scored_accounts):
                positions = scored_accounts.searchsorted(batch).clip(max=len(scored_accounts) - 1)
                batch_depths = np.where(scored_accounts[positions] == batch, iteration_depths[positions], max_depth)
            else:
                batch_depths = np.full(len(batch), max_depth)
            propagator.publish_anchors(batch, batch_depths + 1)
            yield None

        active_accounts = propagator.pop_active_accounts(self._limits.relative_tolerance)
        active_accounts = active_accounts[~self._queue.is_search_scheduled(_GRAPH_KIND, active_accounts)]
        next_depths = self.graph_comparator.iteration_depths[active_accounts]
        if not is_high_priority:
            next_depths = np.maximum(next_depths, min_depth + 1)
        self._queue.schedule_search(_GRAPH_KIND, active_accounts, next_depths)
