"""Takes candidate pairs from comparison vectors, through match weights and normalisation, to probabilities."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

from streamer.arrays import EMPTY_INDICES, Array, ensure_capacity, split_batches, union_sorted
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.types import (
    AccountIndices,
    FeatureMatrix,
    LogOdds,
    PairIndices,
    VertexIndices,
)
from streamer.assignment.matcher import Matcher
from streamer.assignment.sinkhorn import SinkhornNormalizer
from streamer.comparison.comparator import Comparator
from streamer.comparison.names.comparator import WEIGHT_LIMIT_COLUMN, NameComparator
from streamer.comparison.network_statistics import NetworkStatistics
from streamer.partition.lockstep import SYNCHRONIZE, Steps, run_steps
from streamer.scoring.comparison_store import ComparisonStore
from streamer.scoring.impostors import ImpostorRules, get_contradiction_ceiling
from streamer.scoring.match_weights import WeightCalculator
from streamer.scoring.model import Model
from streamer.scoring.pair_mirrors import PairMirrors
from streamer.state.evidence_level import EvidenceLevel

PAIRS_PER_ACCOUNT = 16
"""Converts a batch size in accounts to one in pairs."""
PRUNING_THRESHOLD = -6.0
"""With approximation, a pair with lower log-odds is left out of normalisation, and its competitors do not rescore it.

Among many accounts nine pairs in ten are below it, and would take that share of the work.
"""


class ChangedVectors(NamedTuple):
    """The pairs whose comparison vector of one kind has changed."""

    pairs: PairIndices
    competing_pairs: PairIndices  # Those of them that may change the competitor statistics at their endpoints.


class PairScorer:
    """Scores the pairs of a matcher's candidate graph. A kind of evidence is an index in `comparators`.

    The methods that are generators yield after about as much work as scoring `task.batch_size` accounts.
    """

    def __init__(
        self,
        model: Model,
        matcher: Matcher,
        network_statistics: NetworkStatistics,
        comparators: tuple[Comparator, ...],
        use_approximation: bool,
    ) -> None:
        self.task = matcher.task
        self.model = model
        self.network_statistics = network_statistics
        self.comparators = comparators
        self.normalizer = SinkhornNormalizer(matcher.graph)
        self.stores = [
            ComparisonStore(
                matcher.graph, len(comparator.feature_names), comparator.relative_feature_count, use_approximation
            )
            for comparator in comparators
        ]
        self.calculator = WeightCalculator(matcher.graph, network_statistics, comparators, self.stores)
        self.calculator.load_mlps(model.parameters["nets"])
        self.impostor_rules = ImpostorRules(matcher, self.normalizer, self.stores, self.calculator)
        self.mirrors = PairMirrors(matcher, self.normalizer, self.stores, self.calculator, self.impostor_rules)
        self.active_kinds: list[int] = []  # The enabled kinds of which some account has had evidence.
        self._matcher = matcher
        self._graph = matcher.graph
        self._has_new_level = np.zeros(0, bool)  # By account: whether its pairs have the prior of another level.
        if use_approximation:
            self._graph.pruning_threshold = PRUNING_THRESHOLD

    @property
    def evidence_levels(self) -> Array:
        """The `EvidenceLevel` of each account."""
        return self.calculator.evidence_levels

    def reserve_accounts(self, account_count: int) -> None:
        """Grow the arrays that are indexed by account. A new account is bare."""
        self.calculator.evidence_levels = ensure_capacity(self.evidence_levels, account_count, EvidenceLevel.BARE)
        self._has_new_level = ensure_capacity(self._has_new_level, account_count)

    def set_evidence_levels(self, account_indices: AccountIndices, levels: Array) -> None:
        """Set the `EvidenceLevel` of these accounts."""
        self._has_new_level[account_indices] |= self.evidence_levels[account_indices] != levels
        self.evidence_levels[account_indices] = levels

    def pop_pairs_with_new_priors(self, account_indices: AccountIndices) -> PairIndices:
        """Return the pairs of those accounts whose evidence level has changed since they were last passed here."""
        account_indices = account_indices[self._has_new_level[account_indices]]
        if not len(account_indices):
            return EMPTY_INDICES
        self._has_new_level[account_indices] = False
        return self._graph.get_pairs_at(self._graph.get_account_vertices(account_indices))

    def reset_pairs(self, pairs: PairIndices) -> None:
        """Clear the odds and comparison vectors of new pairs, whose indices may have been used before."""
        self.normalizer.reset_pairs(pairs)
        self.impostor_rules.reset_pairs(pairs)
        for kind in self.active_kinds:
            self.stores[kind].clear_vectors(pairs)

    def compare_pairs(self, kind: int, pairs: PairIndices) -> None:
        """Compute and store one kind's comparison vectors of `pairs`, whose features this task must have."""
        pairs, _ = self.clear_missing_evidence(kind, pairs)
        if len(pairs):
            vectors = self.comparators[kind].compare_pairs(*self._graph.get_pair_accounts(pairs).T)
            self.stores[kind].store_vectors(pairs, vectors)

    def clear_missing_evidence(self, kind: int, pairs: PairIndices) -> tuple[PairIndices, PairIndices]:
        """Return those `pairs` whose accounts both have evidence of `kind`, and the others that lose their vector."""
        comparator = self.comparators[kind]
        store = self.stores[kind]
        first_indices, second_indices = self._graph.get_pair_accounts(pairs).T
        has_evidence = comparator.has_evidence(first_indices) & comparator.has_evidence(second_indices)
        cleared_pairs = pairs[~has_evidence]
        cleared_pairs = cleared_pairs[store.has_vectors(cleared_pairs)]
        store.clear_vectors(cleared_pairs)
        return pairs[has_evidence], cleared_pairs

    def update_weights(
        self, changed_vectors: dict[int, ChangedVectors], affected_vertices: VertexIndices, is_high_priority: bool
    ) -> Steps[tuple[PairIndices, VertexIndices]]:
        """Update the competitor statistics and match weights, on every task. Returns the arguments of `update_scores`.

        `changed_vectors` is by kind. `affected_vertices` lost a pair.
        """
        matcher = self._matcher
        vertices = yield from self._update_statistics(changed_vectors, affected_vertices, matcher.filter_owned_vertices)
        if not self.task.is_alone:
            yield SYNCHRONIZE
            vertices = self.mirrors.share_statistics(vertices)
        pairs = yield from self._compute_weights(changed_vectors, vertices, matcher.filter_held_pairs)
        return (yield from self._update_mirrors(pairs, affected_vertices, is_high_priority))

    def update_scores(
        self, pairs: PairIndices, affected_vertices: VertexIndices, is_high_priority: bool
    ) -> Steps[PairIndices]:
        """Sum each pair's prior and match weights, normalise, and repair the matching. Only the resolver calls it.

        Returns the pairs whose probability changed.
        """
        graph = self._graph
        vertex_batches = [affected_vertices]
        for batch in split_batches(pairs, 4 * self.task.batch_size * PAIRS_PER_ACCOUNT):
            batch = graph.filter_existing(batch)
            vertex_batches.append(self.impostor_rules.update_scores(batch, get_contradiction_ceiling(self.model)))
            yield None
        vertices = union_sorted(*vertex_batches)
        vertex_batches = [vertices]
        for batch in split_batches(vertices, 16 * self.task.batch_size):
            vertex_batches.append(self.impostor_rules.protect_matches(batch))
            yield None
        rescored_vertices = union_sorted(*vertex_batches)
        swept_vertices = yield from self._normalize_odds(rescored_vertices)
        changed_pairs = yield from self._update_probabilities(pairs, swept_vertices, is_high_priority)
        for batch in split_batches(rescored_vertices, 16 * self.task.batch_size):
            # The row of a match also shows its weights, and a tie depends on the scores.
            self._matcher.update_matching(batch[self._matcher.matched_vertices[batch] >= 0], is_high_priority)
            yield None
        for batch in split_batches(affected_vertices, 16 * self.task.batch_size):
            self._matcher.update_matching(batch, is_high_priority)
            yield None
        return changed_pairs

    @contextmanager
    def ignore_evidence(self, pairs: PairIndices) -> Iterator[None]:
        """Within this context, all probabilities are as if `pairs` had no evidence.

        Only the resolver calls it, and it must have all pairs at their endpoints.
        """
        with ExitStack() as stack:
            for kind in self.active_kinds:
                stack.enter_context(self.stores[kind].hide_vectors(pairs))
            self.rescore_all_kinds(pairs)
            yield
        self.rescore_all_kinds(pairs)

    def replace_model(self, model: Model) -> tuple[PairIndices, VertexIndices]:
        """Use the MLPs, bias and calibration of `model`, on every task. Returns the arguments of `update_scores`.

        Its document frequencies must not differ.
        """
        self.model = model
        pairs = self._matcher.filter_held_pairs(self._graph.get_all_pairs())
        self.network_statistics.load_parameters(model.parameters["population"], self._matcher.registry.networks)
        changed_kinds = self.calculator.load_mlps(model.parameters["nets"])
        for kind in self.active_kinds:
            outdated_pairs: PairIndices = EMPTY_INDICES
            if self.comparators[kind].name == NameComparator.name:  # The limit of a common name depends on the bias.
                outdated_pairs = pairs[self.stores[kind].get_feature(pairs, WEIGHT_LIMIT_COLUMN) > 0]
                self.compare_pairs(kind, outdated_pairs)
            self.calculator.update_weights(kind, pairs if kind in changed_kinds else outdated_pairs)
        return run_steps(self._update_mirrors(pairs, EMPTY_INDICES, is_high_priority=False))

    def sum_candidate_odds(self, max_log_odds: float) -> Array:
        """Return by vertex the sum of all tasks' candidates' odds, before normalisation."""
        graph = self._graph
        remote_odds = self.mirrors.gather_pruned_odds()
        remote_vertices = [graph.get_or_add_keyed_vertices(keys) for keys, _ in remote_odds]
        pairs = graph.get_all_pairs()
        pair_odds = np.exp(graph.scores[pairs].clip(max=max_log_odds))
        odds = np.bincount(graph.get_endpoints(pairs).ravel(), pair_odds.repeat(2), len(graph.get_all_vertices()))
        for vertices, (_, vertex_odds) in zip(remote_vertices, remote_odds, strict=True):
            odds[vertices] += vertex_odds
        return odds

    def evaluate_pairs(
        self, first_indices: AccountIndices, second_indices: AccountIndices
    ) -> tuple[LogOdds, LogOdds, list[FeatureMatrix]]:
        """Compare any cross-network pairs of accounts, whether or not they are candidates.

        Returns the prior log-odds, the match weights by pair and kind, and each kind's comparison vectors. Missing
        evidence is NaN.
        """
        graph = self._graph
        networks = self._matcher.registry.network_indices
        is_in_order = graph.network_order[networks[first_indices]] < graph.network_order[networks[second_indices]]
        first_indices, second_indices = np.where(
            is_in_order, (first_indices, second_indices), (second_indices, first_indices)
        )
        first_networks = networks[first_indices]
        second_networks = networks[second_indices]
        pairs = graph.find_pairs(first_indices, second_indices)
        levels = np.maximum(self.evidence_levels[first_indices], self.evidence_levels[second_indices])
        prior_indices = (levels, first_networks, second_networks)
        log_sizes = self.network_statistics.log_population_sizes[prior_indices]
        endpoints = np.column_stack(graph.get_or_add_endpoints(first_indices, second_indices))
        self._matcher.ensure_capacity()

        weights = np.full((len(pairs), len(self.comparators)), np.nan, np.float32)
        vectors_by_kind = [
            np.full((len(pairs), len(comparator.feature_names)), np.nan) for comparator in self.comparators
        ]
        for kind in self.active_kinds:
            comparator = self.comparators[kind]
            vectors = vectors_by_kind[kind]
            rows = np.flatnonzero(comparator.has_evidence(first_indices) & comparator.has_evidence(second_indices))
            vectors[rows] = comparator.compare_pairs(first_indices[rows], second_indices[rows])
            inputs = self.stores[kind].build_inputs_from_vectors(vectors[rows], endpoints[rows], log_sizes[rows])
            weights[rows, kind] = self.calculator.compute_weights(kind, inputs, log_sizes[rows])
            weights[np.isnan(vectors[:, 0]), kind] = np.nan
        is_candidate = pairs >= 0
        weights[is_candidate] = graph.match_weights[pairs[is_candidate]]
        priors = self.network_statistics.bias[prior_indices] - log_sizes
        return priors, weights, vectors_by_kind

    def create_temporary_scorer(
        self, account_indices: AccountIndices, candidates: CandidateLists, max_degree: int
    ) -> tuple[Matcher, PairScorer]:
        """Return a matcher whose only pairs are these accounts' `candidates`, and a scorer for it like this one.

        The matcher has no constraints and no other task. Its pairs have yet to be compared.
        """
        source = self._matcher
        matcher = Matcher(source.registry, source.threshold, source.evidence_kinds, max_degree)
        matcher.graph.network_order = self._graph.network_order
        matcher.corroborators = source.corroborators
        use_approximation = self._graph.pruning_threshold > -np.inf
        scorer = PairScorer(self.model, matcher, self.network_statistics, self.comparators, use_approximation)
        scorer.active_kinds = self.active_kinds
        scorer.calculator.evidence_levels = self.evidence_levels
        pairs, _ = matcher.graph.replace_candidates(0, account_indices, candidates)
        matcher.ensure_capacity()
        scorer.reset_pairs(pairs)
        return matcher, scorer

    def rescore_all_kinds(self, pairs: PairIndices) -> None:
        """Update all that follows from the vectors of `pairs`. The resolver must have all pairs at their endpoints."""
        changed_vectors = dict.fromkeys(self.active_kinds, ChangedVectors(pairs, pairs))
        vertices = run_steps(self._update_statistics(changed_vectors, EMPTY_INDICES, select_vertices=np.asarray))
        pairs = run_steps(self._compute_weights(changed_vectors, vertices, self._graph.filter_existing))
        run_steps(self.update_scores(pairs, EMPTY_INDICES, is_high_priority=False))

    def _update_statistics(
        self,
        changed_vectors: dict[int, ChangedVectors],
        affected_vertices: VertexIndices,
        select_vertices: Callable[[VertexIndices], VertexIndices],
    ) -> Steps[dict[int, VertexIndices]]:
        """Update the competitor statistics of the selected vertices. Returns by kind those at which they changed."""
        graph = self._graph
        changed_vertices = {}
        for kind, (_, competing_pairs) in changed_vectors.items():
            changed_batches = [EMPTY_INDICES]
            if self.comparators[kind].relative_feature_count and (len(competing_pairs) or len(affected_vertices)):
                vertices = union_sorted(graph.get_endpoints(graph.filter_existing(competing_pairs)), affected_vertices)
                for batch in split_batches(select_vertices(vertices), 8 * self.task.batch_size):
                    changed_batches.append(self.stores[kind].update_statistics(batch, EMPTY_INDICES))
                    yield None
            changed_vertices[kind] = np.concatenate(changed_batches)
        return changed_vertices

    def _compute_weights(
        self,
        changed_vectors: dict[int, ChangedVectors],
        changed_vertices: dict[int, VertexIndices],
        select_pairs: Callable[[PairIndices], PairIndices],
    ) -> Steps[PairIndices]:
        """Update the match weights of the selected pairs whose vector or competitors changed. Returns those pairs."""
        weighted_pairs = [EMPTY_INDICES]
        for kind, (pairs, _) in changed_vectors.items():
            pair_batches = [pairs]
            for batch in split_batches(changed_vertices[kind], 32 * self.task.batch_size):
                pair_batches.append(self._graph.get_unpruned_pairs_at(batch))
                yield None
            for batch in split_batches(union_sorted(*pair_batches), self.task.batch_size * PAIRS_PER_ACCOUNT):
                weighted_pairs.append(select_pairs(batch))
                self.calculator.update_weights(kind, weighted_pairs[-1])
                yield None
        return union_sorted(*weighted_pairs)

    def _update_mirrors(
        self, pairs: PairIndices, affected_vertices: VertexIndices, is_high_priority: bool
    ) -> Steps[tuple[PairIndices, VertexIndices]]:
        """Return the arguments, with the mirrors that changed and the vertices that lost one."""
        if self.task.is_alone:
            return pairs, affected_vertices
        yield SYNCHRONIZE
        changed_mirrors, mirror_vertices = self.mirrors.update_mirrors(pairs, is_high_priority)
        if not self.task.is_resolver:
            self._matcher.update_matching(affected_vertices, is_high_priority)
        return union_sorted(pairs, changed_mirrors), union_sorted(affected_vertices, mirror_vertices)

    def _normalize_odds(self, vertices: VertexIndices) -> Steps[VertexIndices]:
        """Run the Sinkhorn sweeps that start at `vertices`. Returns the vertices that they reached."""
        batch_size = 32 * self.task.batch_size
        swept_batches = [vertices]
        for batch in self.normalizer.run_sweeps(vertices, batch_size):
            swept_batches.append(batch)
            if len(batch) > self.task.batch_size:  # The later sweeps are too short for a step of their own.
                yield None
        swept_vertices = union_sorted(*swept_batches)
        for batch in split_batches(swept_vertices, batch_size):
            self.normalizer.update_vertex_sums(batch)
            yield None
        return swept_vertices

    def _update_probabilities(
        self, rescored_pairs: PairIndices, swept_vertices: VertexIndices, is_high_priority: bool
    ) -> Steps[PairIndices]:
        """Update the probabilities that may have changed, and repair the matching. Returns the changed pairs."""
        graph = self._graph
        calibration = self.model.parameters["nets"]["calibration"].tolist()
        if not self.task.is_alone:
            self.mirrors.send_normalization(swept_vertices, calibration, is_high_priority)
        pair_batches = [rescored_pairs]
        for batch in split_batches(swept_vertices, 32 * self.task.batch_size):
            pair_batches.append(graph.get_unpruned_pairs_at(batch))
            yield None
        changed_pair_batches: list[PairIndices] = [EMPTY_INDICES]
        for batch in split_batches(union_sorted(*pair_batches), 2 * self.task.batch_size * PAIRS_PER_ACCOUNT):
            changed_pairs = self.normalizer.update_probabilities(graph.filter_existing(batch), *calibration)
            if not self.task.is_alone:
                self.mirrors.send_probabilities(changed_pairs, calibration, is_high_priority)
            changed_pair_batches.append(changed_pairs)
            self._matcher.update_matching(union_sorted(graph.get_endpoints(changed_pairs)), is_high_priority)
            yield None
        return union_sorted(*changed_pair_batches)
