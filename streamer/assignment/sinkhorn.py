"""One-to-one normalisation: from each pair's odds to its probability, given at most one match at each vertex.

Sinkhorn iteration finds a scaling factor for each vertex, so that a pair holds the share `odds * factor * factor` of
both of its vertices. Shares rank well but are too low for a pair with no competitor, so the probability is
`1 / (1 + 1 / odds + competitor_odds)`. There `competitor_odds` is the odds of the competitors' shares over those of
the pair's own share, at the endpoint where that is greater. The formula is exact for an isolated pair and for one
account with several candidates, and in the limit for two accounts that compete for the same two.

A pruned pair has a probability by the same formula, but is not a competitor of any other.
"""

from collections.abc import Iterator

import numpy as np

from streamer.arrays import EMPTY_INDICES, Array, ensure_capacity, kernel, kernel_no_alloc, split_batches, union_sorted
from streamer.arrays.types import LogOdds, PairIndices, Probabilities, VertexIndices
from streamer.assignment.candidate_graph import CandidateGraph
from streamer.assignment.incidence import IncidenceLists, get_opposite_vertex

MAX_SWEEPS = 12
SHARE_TOLERANCE = 0.004
"""A vertex is swept again when the share of one of its pairs has changed by more than this."""
MAX_LOG_ODDS = 80
MIN_PROBABILITY = 1e-30
MAX_PROBABILITY = 0.9999
PROBABILITY_TOLERANCE = 0.001
"""A stored probability is replaced when it changes by more than this."""
RELATIVE_PROBABILITY_TOLERANCE = 0.05
"""It is also replaced when it changes by more than this fraction of its distance from 0 or 1."""
MAX_TAIL_PROBABILITY = 0.01
TAIL_PROBABILITY_FACTOR = 2
"""With pruning, a probability that stays under MAX_TAIL_PROBABILITY is replaced when it changes by this factor."""
_PROBABILITY_BUCKET_COUNT = 4
"""The pruned competitors of a pair get new probabilities when its own moves to another of these equal intervals."""

_VERTEX_SUMS_DTYPE = np.dtype(
    [
        ("best_pair", "i8"),  # The pair with the greatest scaled odds.
        ("best_odds", "f8"),  # Those scaled odds.
        ("weaker_odds", "f8"),  # The sum of the scaled odds of the other pairs.
        ("weaker_share_odds", "f8"),  # The sum of their share / (1 - share).
    ]
)
_EXPORTED_SUMS = ("best_odds", "weaker_odds", "weaker_share_odds")


class SinkhornNormalizer:
    """Incremental Sinkhorn normalisation of the odds in a candidate graph.

    After `set_log_odds`, call `run_sweeps`, `update_vertex_sums` and `update_probabilities`, in that order.
    """

    def __init__(self, graph: CandidateGraph) -> None:
        self._graph = graph
        self._scaling_factors = np.zeros(0)  # By vertex.
        self._vertex_sums = np.zeros(0, _VERTEX_SUMS_DTYPE)
        self._odds = np.zeros(0, np.float32)  # By pair.

    def reset_pairs(self, pairs: PairIndices) -> None:
        """Give new pairs no probability until they have log-odds."""
        self._odds = ensure_capacity(self._odds, len(self._graph.scores))
        self._odds[pairs] = 0

    def set_log_odds(self, pairs: PairIndices, log_odds: LogOdds) -> VertexIndices:
        """Set the pairs' log-odds, which are their scores in the graph. Returns the vertices to sweep, with repeats."""
        self._odds[pairs] = np.exp(np.minimum(log_odds, MAX_LOG_ODDS))
        return self._graph.set_scores(pairs, log_odds)

    def run_sweeps(self, vertices: VertexIndices, batch_size: int) -> Iterator[VertexIndices]:
        """Update the scaling factors of `vertices`, and of those that the changes reach. Yields each swept batch."""
        for _ in range(MAX_SWEEPS):
            next_vertices = [EMPTY_INDICES]
            for batch in split_batches(vertices, batch_size):
                self._ensure_vertex_capacity()
                next_vertices.append(_sweep_vertices(self._graph.incidence, self._odds, self._scaling_factors, batch))
                yield batch
            vertices = union_sorted(*next_vertices)
            if not vertices.size:
                break

    def update_vertex_sums(self, vertices: VertexIndices) -> None:
        """Recompute the sums over the pairs at `vertices` from which their competitor odds follow."""
        self._ensure_vertex_capacity()
        _update_vertex_sums(self._graph.incidence, self._odds, self._scaling_factors, self._vertex_sums, vertices)

    def compute_log_odds(self, pairs: PairIndices) -> LogOdds:
        """Return the normalised log-odds. `update_vertex_sums` must have covered every swept vertex."""
        self._ensure_vertex_capacity()
        inverse_odds = np.empty(len(pairs), np.float32)
        endpoints = self._graph.incidence.endpoints
        _write_inverse_odds(endpoints, self._odds, self._scaling_factors, self._vertex_sums, pairs, inverse_odds)
        return -np.log(inverse_odds)

    def compute_probabilities(self, pairs: PairIndices, slope: float, intercept: float) -> Probabilities:
        """Return the probabilities, with the normalised log-odds calibrated by `slope` and `intercept`."""
        with np.errstate(over="ignore"):
            probabilities = 1 / (1 + np.exp(-slope * self.compute_log_odds(pairs) - intercept))
            return np.clip(probabilities, MIN_PROBABILITY, MAX_PROBABILITY)

    def update_probabilities(self, pairs: PairIndices, slope: float, intercept: float) -> PairIndices:
        """Store the calibrated probabilities that changed by more than the tolerance, and return their pairs.

        Those may include pruned competitors of `pairs`.
        """
        previous = self._graph.probabilities[pairs]
        changed_pairs = self._store_probabilities(pairs, slope, intercept)
        return np.concatenate([changed_pairs, self._update_pruned_competitors(pairs, previous, slope, intercept)])

    def set_probabilities(
        self, pairs: PairIndices, probabilities: Probabilities, slope: float, intercept: float
    ) -> PairIndices:
        """Store the probabilities that another task's `update_probabilities` gave, and return the changed pairs."""
        previous = self._graph.probabilities[pairs]
        self._graph.probabilities[pairs] = probabilities
        return np.concatenate([pairs, self._update_pruned_competitors(pairs, previous, slope, intercept)])

    def export_vertices(self, vertices: VertexIndices) -> list[Array]:
        """Return what another task needs of `vertices` to compute the probabilities of their pruned pairs."""
        self._ensure_vertex_capacity()
        sums = self._vertex_sums[vertices]
        return [self._scaling_factors[vertices], *(sums[field] for field in _EXPORTED_SUMS)]

    def import_vertices(self, vertices: VertexIndices, scaling_factors: Array, *sums: Array) -> None:
        """Store the result of another task's `export_vertices`."""
        self._ensure_vertex_capacity()
        self._scaling_factors[vertices] = scaling_factors
        self._vertex_sums["best_pair"][vertices] = -1
        for field, values in zip(_EXPORTED_SUMS, sums, strict=True):
            self._vertex_sums[field][vertices] = values

    def _update_pruned_competitors(
        self, pairs: PairIndices, previous_probabilities: Probabilities, slope: float, intercept: float
    ) -> PairIndices:
        """Update the pruned competitors of those `pairs` that moved to another bucket. Returns the changed ones."""
        graph = self._graph
        if graph.pruning_threshold == -np.inf:
            return EMPTY_INDICES
        previous_buckets = np.floor(_PROBABILITY_BUCKET_COUNT * previous_probabilities)
        moved_pairs = pairs[np.floor(_PROBABILITY_BUCKET_COUNT * graph.probabilities[pairs]) != previous_buckets]
        if not len(moved_pairs):
            return EMPTY_INDICES
        competitors = graph.get_pairs_at(union_sorted(graph.get_endpoints(moved_pairs)))
        competitors = competitors[graph.are_pruned(competitors) & (graph.probabilities[competitors] > 0)]
        return self._store_probabilities(competitors, slope, intercept)

    def _store_probabilities(self, pairs: PairIndices, slope: float, intercept: float) -> PairIndices:
        previous = self._graph.probabilities[pairs]
        current = self.compute_probabilities(pairs, slope, intercept)
        relative_tolerances = RELATIVE_PROBABILITY_TOLERANCE * np.minimum(current, 1 - current)
        has_changed = np.abs(current - previous) > np.minimum(relative_tolerances, PROBABILITY_TOLERANCE)
        if self._graph.pruning_threshold > -np.inf:
            limits = np.minimum(TAIL_PROBABILITY_FACTOR * np.minimum(previous, current), MAX_TAIL_PROBABILITY)
            has_changed &= np.maximum(previous, current) >= limits
        changed_pairs = pairs[has_changed]
        self._graph.probabilities[changed_pairs] = current[has_changed]
        return changed_pairs

    def _ensure_vertex_capacity(self) -> None:
        vertex_capacity = len(self._graph.incidence.degrees)
        self._scaling_factors = ensure_capacity(self._scaling_factors, vertex_capacity, 1)
        self._vertex_sums = ensure_capacity(self._vertex_sums, vertex_capacity)


@kernel_no_alloc
def _sum_scaled_odds(
    incidence: IncidenceLists, odds: Array, scaling_factors: Array, vertex: int
) -> tuple[int, float, float]:
    """Return the pair at `vertex` with the greatest scaled odds, those odds, and the sum of the other scaled odds.

    A pair's odds are scaled by the factor of its opposite vertex. The sum includes 1 for having no match.
    """
    best_pair = -1
    best_odds = 0.0
    other_odds = 1.0
    for i in range(incidence.unpruned_degrees[vertex]):
        pair = np.int64(incidence.pairs[vertex, i])
        scaled_odds = odds[pair] * scaling_factors[get_opposite_vertex(incidence.endpoints, pair, vertex)]
        other_odds += min(scaled_odds, best_odds)
        if scaled_odds > best_odds:
            best_pair = pair
            best_odds = scaled_odds
    return best_pair, best_odds, other_odds


@kernel
def _sweep_vertices(incidence: IncidenceLists, odds: Array, scaling_factors: Array, vertices: Array) -> Array:
    """Update the scaling factor of each vertex in turn. Returns the vertices to sweep next, with repeats."""
    next_vertices = np.empty(2 * len(vertices) * incidence.pairs.shape[1], np.int32)
    next_count = 0
    for vertex in vertices:
        best_pair, best_odds, other_odds = _sum_scaled_odds(incidence, odds, scaling_factors, vertex)
        factor = 1 / (best_odds + other_odds)
        partner = -1
        partner_factor = 0.0
        if best_odds > other_odds:
            # Two vertices with the same best pair are solved jointly: alternating would take sqrt(odds) sweeps.
            opposite = get_opposite_vertex(incidence.endpoints, best_pair, vertex)
            opposite_best_pair, _, opposite_other_odds = _sum_scaled_odds(incidence, odds, scaling_factors, opposite)
            if opposite_best_pair == best_pair:
                remaining_share = 2 / (1 + np.sqrt(1 + 4 * odds[best_pair] / (other_odds * opposite_other_odds)))
                factor = remaining_share / other_odds
                partner = opposite
                partner_factor = remaining_share / opposite_other_odds
        for endpoint, new_factor in ((vertex, factor), (partner, partner_factor)):
            if endpoint < 0:
                continue
            change = abs(new_factor - scaling_factors[endpoint])
            scaling_factors[endpoint] = new_factor
            if change > SHARE_TOLERANCE * new_factor:
                for i in range(incidence.unpruned_degrees[endpoint]):
                    pair = incidence.pairs[endpoint, i]
                    opposite = get_opposite_vertex(incidence.endpoints, pair, endpoint)
                    share_change = odds[pair] * change * scaling_factors[opposite]
                    if share_change > SHARE_TOLERANCE and (partner < 0 or pair != best_pair):
                        next_vertices[next_count] = opposite
                        next_count += 1
    return next_vertices[:next_count]


@kernel_no_alloc
def _update_vertex_sums(
    incidence: IncidenceLists, odds: Array, scaling_factors: Array, vertex_sums: Array, vertices: Array
) -> None:
    for vertex in vertices:
        best_pair, best_odds, other_odds = _sum_scaled_odds(incidence, odds, scaling_factors, vertex)
        weaker_share_odds = 0.0
        for i in range(incidence.unpruned_degrees[vertex]):
            pair = incidence.pairs[vertex, i]
            if pair != best_pair:
                scaled_odds = odds[pair] * scaling_factors[get_opposite_vertex(incidence.endpoints, pair, vertex)]
                weaker_share_odds += scaled_odds / (best_odds + other_odds - scaled_odds)
        sums = vertex_sums[vertex]
        sums["best_pair"] = best_pair
        sums["best_odds"] = best_odds
        sums["weaker_odds"] = other_odds - 1
        sums["weaker_share_odds"] = weaker_share_odds


@kernel_no_alloc
def _write_inverse_odds(
    endpoints: Array, odds: Array, scaling_factors: Array, vertex_sums: Array, pairs: Array, inverse_odds: Array
) -> None:
    """Write `1 / odds + competitor_odds` for each of `pairs`."""
    for row in range(len(pairs)):
        pair = pairs[row]
        competitor_odds = 0.0
        for side in range(2):
            sums = vertex_sums[endpoints[pair, side]]
            scaled_odds = odds[pair] * scaling_factors[endpoints[pair, 1 - side]]
            other_odds = 1 + sums["weaker_odds"]
            share_odds = scaled_odds / other_odds
            competitor_sum = sums["weaker_share_odds"]
            if pair != sums["best_pair"]:
                # The bounds apply where the sums lack this pair, or have an earlier value of it.
                share_odds = scaled_odds / (sums["best_odds"] + max(other_odds - scaled_odds, 1))
                competitor_sum = max(competitor_sum - share_odds, 0) + sums["best_odds"] / other_odds
            competitor_odds = max(competitor_odds, competitor_sum / (share_odds + 1e-30))
        inverse_odds[row] = 1 / np.float64(odds[pair]) + competitor_odds
