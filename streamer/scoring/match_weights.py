"""Computes the priors and match weights of candidate pairs, and their sums."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from streamer.arrays import Array, kernel_no_alloc, map_parallel
from streamer.arrays.prefetch import PREFETCH_DISTANCE, prefetch_row
from streamer.arrays.types import CountArray, FeatureMatrix, LogOdds, Mask, PairIndices
from streamer.assignment.candidate_graph import CandidateGraph
from streamer.comparison.comparator import Comparator, get_rule_columns
from streamer.comparison.names.comparator import NameComparator
from streamer.comparison.network_statistics import NetworkStatistics
from streamer.comparison.transitivity import LOG_ODDS_UNIT, TransitiveComparator
from streamer.limits import MAX_NETWORKS
from streamer.scoring import mlp
from streamer.scoring.comparison_store import ComparisonStore, get_baseline_margins

MAX_WEIGHT_PER_OVERLAP = 8
"""A match weight is at most this times the pair's largest overlap feature.

The MLPs are seldom trained on pairs that share nothing, and might favour them.
"""
_OWNER_COUNT_COLUMN = NameComparator.feature_names.index("namesakes")
_CHUNK_SIZE = 2048
"""The MLP inputs of this many pairs stay in the CPU cache."""


class WeightCalculator:
    """Sets the `match_weights` of a candidate graph from its comparison stores, of which each kind of evidence has one.

    Attributes:
        evidence_levels: By account. A pair's level, which selects its prior, is the greater of its accounts' levels.
    """

    def __init__(
        self,
        graph: CandidateGraph,
        network_statistics: NetworkStatistics,
        comparators: Sequence[Comparator],
        stores: Sequence[ComparisonStore],
    ) -> None:
        self.evidence_levels = np.zeros(0, np.int8)
        self._graph = graph
        self._network_statistics = network_statistics
        self._comparators = comparators
        self._stores = stores
        self._transitive_kind = [comparator.name for comparator in comparators].index(TransitiveComparator.name)
        self._is_direct_kind = np.arange(len(comparators)) != self._transitive_kind
        self._mlps: dict[int, Array] = {}  # By kind. They take all columns of the store's inputs.

    def load_mlps(self, mlps: dict[str, Array]) -> list[int]:
        """Use `mlps`, which are by the name of a kind. Returns the kinds whose MLP has changed."""
        changed_kinds = []
        for kind, comparator in enumerate(self._comparators):
            if comparator.name in mlps:
                parameters = mlp.insert_unused_inputs(mlps[comparator.name], get_rule_columns(comparator))
                if kind not in self._mlps or not np.array_equal(parameters, self._mlps[kind]):
                    self._mlps[kind] = parameters
                    changed_kinds.append(kind)
        return changed_kinds

    def get_log_population_sizes(self, pairs: PairIndices) -> LogOdds:
        """Return for each pair the logarithm of the number of accounts among which a match is sought."""
        return self._look_up_pairs(self._network_statistics.log_population_sizes, pairs)

    def get_priors(self, pairs: PairIndices) -> LogOdds:
        """Return the prior log-odds of each pair."""
        log_sizes = self._network_statistics.log_population_sizes
        network_count = log_sizes.shape[1]
        return self._look_up_pairs(self._network_statistics.bias[:, :network_count, :network_count] - log_sizes, pairs)

    def sum_weights(self, pairs: PairIndices, is_summed_kind: Mask) -> LogOdds:
        """Return the sum of each pair's match weights of the kinds that `is_summed_kind` selects."""
        sums = np.empty(len(pairs), np.float32)
        _sum_weights(self._graph.match_weights, pairs, is_summed_kind, sums)
        return sums

    def sum_scores(self, pairs: PairIndices) -> LogOdds:
        """Return the sum of each pair's prior and match weights, without the transitive one."""
        return self.get_priors(pairs) + self.sum_weights(pairs, self._is_direct_kind)

    def apply_path_floors(self, pairs: PairIndices, scores: LogOdds) -> LogOdds:
        """Return `scores`, raised to the log-odds of the pairs' paths. The transitive weight is set to the increase."""
        store = self._stores[self._transitive_kind]
        rows = np.flatnonzero(store.has_vectors(pairs))
        if not len(rows):
            return scores
        increases = LOG_ODDS_UNIT * store.get_feature(pairs[rows], 0) - scores[rows]
        self._graph.match_weights[pairs[rows], self._transitive_kind] = np.where(increases > 0, increases, np.nan)
        raised_scores = scores.copy()
        raised_scores[rows] += np.maximum(increases, 0)
        return raised_scores

    def update_weights(self, kind: int, pairs: PairIndices, copy_counts: CountArray | None = None) -> None:
        """Recompute one kind's match weights. With `copy_counts`, each pair's name has that many fewer owners."""
        has_vector = self._stores[kind].has_vectors(pairs)
        self._graph.match_weights[pairs[~has_vector], kind] = np.nan
        pairs = pairs[has_vector]
        if not len(pairs):
            return
        columns = [pairs]
        if copy_counts is not None and self._comparators[kind].name == NameComparator.name:
            columns.append(copy_counts[has_vector])
        compute_chunk = partial(self._compute_stored_weights, kind)
        self._graph.match_weights[pairs, kind] = map_parallel(compute_chunk, *columns, max_chunk_size=_CHUNK_SIZE)

    def compute_weights(self, kind: int, inputs: FeatureMatrix, log_population_sizes: LogOdds) -> LogOdds:
        """Return one kind's match weights, from its MLP or else from its comparator."""
        comparator = self._comparators[kind]
        feature_count = len(comparator.feature_names)
        if comparator.has_mlp:
            weights, _ = mlp.run_forward_pass(self._mlps[kind], inputs)
            overlaps = _compute_row_maxima(inputs, comparator.overlap_feature_count)
            weights = np.minimum(weights, MAX_WEIGHT_PER_OVERLAP * overlaps)
        else:
            weights = comparator.compute_weights(inputs[:, :feature_count], log_population_sizes)
        return comparator.adjust_weights(
            weights, inputs[:, :feature_count], get_baseline_margins(inputs, feature_count)
        )

    def _compute_stored_weights(self, kind: int, pairs: PairIndices, copy_counts: CountArray | None = None) -> LogOdds:
        log_sizes = self.get_log_population_sizes(pairs)
        inputs = self._stores[kind].build_inputs(pairs, log_sizes)
        if copy_counts is not None:
            log_owner_counts = inputs[:, _OWNER_COUNT_COLUMN]
            remaining_counts = np.maximum(np.exp(log_owner_counts) - copy_counts, 1)
            np.minimum(log_owner_counts, np.log(remaining_counts), out=log_owner_counts)
        return self.compute_weights(kind, inputs, log_sizes)

    def _look_up_pairs(self, table: Array, pairs: PairIndices) -> LogOdds:
        """Return each pair's item of `table`, which is indexed by evidence level and by two networks."""
        values = np.empty(len(pairs), np.float32)
        graph = self._graph
        _look_up_pairs(table, graph.incidence.endpoints, graph.vertex_keys, self.evidence_levels, pairs, values)
        return values


def _compute_row_maxima(inputs: FeatureMatrix, column_count: int) -> Array:
    """Return the greatest of 0 and each row's first `column_count` values."""
    maxima = np.zeros(len(inputs), np.float32)
    for column in range(column_count):
        np.maximum(maxima, inputs[:, column], out=maxima)
    return maxima


@kernel_no_alloc
def _look_up_pairs(
    table: Array, endpoints: Array, vertex_keys: Array, levels: Array, pairs: Array, values: Array
) -> None:
    for i in range(len(pairs)):
        prefetch_row(endpoints, pairs[min(i + 4 * PREFETCH_DISTANCE, len(pairs) - 1)])
        first_key = vertex_keys[endpoints[pairs[i], 0]]
        second_key = vertex_keys[endpoints[pairs[i], 1]]
        level = max(levels[first_key // MAX_NETWORKS], levels[second_key // MAX_NETWORKS])
        values[i] = table[level, second_key % MAX_NETWORKS, first_key % MAX_NETWORKS]


@kernel_no_alloc
def _sum_weights(match_weights: Array, pairs: Array, is_summed_kind: Array, sums: Array) -> None:
    for i in range(len(pairs)):
        total = np.float32(0)
        for kind in range(len(is_summed_kind)):
            weight = match_weights[pairs[i], kind]
            total += weight if is_summed_kind[kind] & (weight == weight) else np.float32(0)  # NaN is missing evidence.
        sums[i] = total
