"""Sums each pair's score, allowing for impostors: accounts that copy another's name, profile and links.

Copyable evidence cannot tell an impostor from the owner, and behaviour can. So two rules apply to the sum:

- A pair whose text contradicts its profiles has a ceiling on its score. Its "interests" weight takes the difference.
- A corroborated pair's match weights are computed as if its uncorroborated competitors did not exist. If that makes it
  a match, the scores of those competitors are capped below its own.

Both depend only on the current evidence, so they are lifted when it changes.
"""

from collections.abc import Sequence

import numpy as np

from streamer.arrays import EMPTY_INDICES, Array, ensure_capacity, kernel, kernel_no_alloc, union_sorted
from streamer.arrays.types import LogOdds, Mask, PairIndices, VertexIndices
from streamer.assignment.corroboration import BEHAVIOUR_KINDS, MIN_BEHAVIOUR_WEIGHT
from streamer.assignment.incidence import IncidenceLists, get_opposite_vertex
from streamer.assignment.matcher import Matcher
from streamer.assignment.sinkhorn import SinkhornNormalizer
from streamer.comparison.graph.comparator import GraphComparator
from streamer.comparison.interests import InterestComparator
from streamer.comparison.transitivity import TransitiveComparator
from streamer.scoring.comparison_store import ComparisonStore
from streamer.scoring.match_weights import WeightCalculator
from streamer.scoring.model import Model

DEFAULT_CONTRADICTION_CEILING = -1.0
"""The highest score of a contradicted pair, unless training finds that true pairs are often contradicted."""
MAX_CONTRADICTING_WEIGHT = -2.0
"""Enough text contradicts a pair if its match weight is at most this, or if it is unrelated."""
MIN_SUPPORTING_GRAPH_WEIGHT = 1.0
"""Text does not contradict a pair whose "friends" weight is at least this."""
MIN_COPYABLE_WEIGHT = 2.0
"""An uncorroborated pair may be an impostor's if the weights of its copyable evidence sum to more than this."""
MIN_PROTECTED_SCORE = 1.5
"""A corroborated pair with this score is a match by itself."""
MIN_RECOVERABLE_SCORE = -5.0
"""A corroborated pair with a lower score would not be a match without its competitors either."""
MIN_RECOVERABLE_SCORE_WITHOUT_PROFILE = -1.5
"""The same for a pair whose copyable evidence has no positive weight, which competitors have lowered less."""
MAX_APPROXIMATE_CONTESTED_SCORE = 7.0
"""With approximation, a pair with a higher score keeps its own weights, as it is a match with its competitors too."""
COMPETITOR_SCORE_GAP = 6.0
"""An uncorroborated pair's score is at least this far below that of a protected pair at either endpoint."""

# The evidence that supports a pair. A _COPYABLE pair has only copyable evidence, of more than MIN_COPYABLE_WEIGHT.
_UNSUPPORTED, _COPYABLE, _CORROBORATED = range(3)


def get_contradiction_ceiling(model: Model) -> float:
    """Return the highest score that `model` gives a contradicted pair."""
    return float(model.parameters.get("impostors", {}).get("ceiling", DEFAULT_CONTRADICTION_CEILING))


class ImpostorRules:
    """Sets the scores of pairs from their priors and match weights.

    Call `update_scores` for the pairs that changed, and then `protect_matches` for the vertices that it returns.
    """

    def __init__(
        self,
        matcher: Matcher,
        normalizer: SinkhornNormalizer,
        stores: Sequence[ComparisonStore],
        calculator: WeightCalculator,
    ) -> None:
        kinds = matcher.evidence_kinds
        self._graph = matcher.graph
        self._normalizer = normalizer
        self._stores = stores
        self._calculator = calculator
        self._has_corroborating_evidence = matcher.has_corroborating_evidence
        self._text_kind = kinds.index(InterestComparator.name)
        self._graph_kind = kinds.index(GraphComparator.name)
        self._is_copyable_kind = np.isin(kinds, [*BEHAVIOUR_KINDS, TransitiveComparator.name], invert=True)
        self._copyable_kinds = np.flatnonzero(self._is_copyable_kind).tolist()
        self._support = np.zeros(0, np.int8)  # By pair.
        self._has_adjusted_weights = np.zeros(0, bool)  # By pair: whether a rule has changed its match weights.
        self._is_capped = np.zeros(0, bool)  # By pair: whether its score is below the sum of its weights and prior.
        self._has_copyable_pair = np.zeros(0, bool)  # By vertex.

    def reset_pairs(self, pairs: PairIndices) -> None:
        """Clear the state of new pairs, whose indices may have been used before."""
        self._ensure_capacity()
        self._support[pairs] = _UNSUPPORTED
        self._has_adjusted_weights[pairs] = False
        self._is_capped[pairs] = False

    def update_scores(self, pairs: PairIndices, contradiction_ceiling: float) -> VertexIndices:
        """Set the scores of `pairs` from their own evidence.

        Returns, with repeats, the vertices at which that can change other pairs.
        """
        graph = self._graph
        self._ensure_capacity()
        self._restore_weights(pairs)
        scores = self._calculator.sum_scores(pairs)
        support = self._classify_support(pairs, scores)
        reclassified_pairs = pairs[support != self._support[pairs]]
        self._support[pairs] = support
        self._is_capped[pairs] = False

        rows = np.flatnonzero((support == _COPYABLE) & (scores > contradiction_ceiling))
        _, is_contradicted = self.detect_contradictions(pairs[rows])
        rows = rows[is_contradicted]
        graph.match_weights[pairs[rows], self._text_kind] -= scores[rows] - contradiction_ceiling
        self._has_adjusted_weights[pairs[rows]] = True
        scores[rows] = contradiction_ceiling
        vertices = self._set_scores(pairs, scores)
        return np.concatenate([vertices, graph.get_endpoints(reclassified_pairs).ravel()])

    def protect_matches(self, vertices: VertexIndices) -> VertexIndices:
        """Apply the rule on corroborated pairs around `vertices`. Returns the endpoints of the rescored pairs."""
        graph = self._graph
        self._ensure_capacity()
        corroborated_pairs = union_sorted(
            _find_contested_pairs(
                graph.incidence, self._support, self._has_adjusted_weights, self._has_copyable_pair, vertices
            )
        )
        vertices = union_sorted(vertices, graph.get_endpoints(corroborated_pairs))
        if graph.pruning_threshold > -np.inf:
            is_certain = graph.scores[corroborated_pairs] > MAX_APPROXIMATE_CONTESTED_SCORE
            corroborated_pairs = corroborated_pairs[~is_certain | self._has_adjusted_weights[corroborated_pairs]]
        endpoints = self._ignore_copyable_competitors(corroborated_pairs) if len(corroborated_pairs) else EMPTY_INDICES
        vertices = vertices[self._has_copyable_pair[vertices]]
        copyable_pairs, caps = self._compute_caps(vertices)
        if not len(copyable_pairs):
            return endpoints
        scores = self._calculator.sum_scores(copyable_pairs)
        self._is_capped[copyable_pairs] = caps < scores
        return union_sorted(endpoints, self._set_scores(copyable_pairs, np.minimum(scores, caps)))

    def compute_copyable_scores(self, pairs: PairIndices) -> LogOdds:
        """Return the scores that `pairs` would have without their behaviour."""
        return self._calculator.get_priors(pairs) + self._calculator.sum_weights(pairs, self._is_copyable_kind)

    def detect_contradictions(self, pairs: PairIndices) -> tuple[Mask, Mask]:
        """Return whether each pair has enough text to contradict its profiles, and whether that text does.

        It does not if the text corroborates the pair all the same, or if shared friends support it.
        """
        store = self._stores[self._text_kind]
        has_text = store.has_vectors(pairs)
        if not has_text.any():
            return has_text, has_text
        vectors = store.build_inputs(pairs, np.zeros(len(pairs), np.float32))
        weights = self._graph.match_weights[pairs]
        has_enough_text = has_text & InterestComparator.has_enough_text(vectors)
        has_negative_weight = weights[:, self._text_kind] <= MAX_CONTRADICTING_WEIGHT
        is_unrelated = has_negative_weight | InterestComparator.has_unrelated_text(vectors)
        has_support = weights[:, self._text_kind] >= MIN_BEHAVIOUR_WEIGHT
        has_support |= weights[:, self._graph_kind] >= MIN_SUPPORTING_GRAPH_WEIGHT
        return has_enough_text, has_enough_text & is_unrelated & ~has_support

    def _set_scores(self, pairs: PairIndices, scores: LogOdds) -> VertexIndices:
        """Call `SinkhornNormalizer.set_log_odds`. A path overrides the rules, which its links have passed."""
        return self._normalizer.set_log_odds(pairs, self._calculator.apply_path_floors(pairs, scores))

    def _compute_caps(self, vertices: VertexIndices) -> tuple[PairIndices, LogOdds]:
        """Return, with repeats, the copyable pairs at `vertices` that are capped or exceed their cap, and the caps."""
        graph = self._graph
        pairs = np.empty(graph.incidence.unpruned_degrees[vertices].sum(), np.int64)
        caps = np.empty(len(pairs), np.float32)
        count = _write_caps(graph.incidence, self._support, self._is_capped, graph.scores, vertices, pairs, caps)
        return pairs[:count], caps[:count]

    def _classify_support(self, pairs: PairIndices, scores: LogOdds) -> Array:
        """Return _UNSUPPORTED, _COPYABLE or _CORROBORATED for each pair."""
        copyable_weights = self._calculator.sum_weights(pairs, self._is_copyable_kind)
        is_copyable = copyable_weights > MIN_COPYABLE_WEIGHT
        is_recoverable = (copyable_weights > 0) & (scores > MIN_RECOVERABLE_SCORE)
        is_recoverable |= scores > MIN_RECOVERABLE_SCORE_WITHOUT_PROFILE
        rows = np.flatnonzero(is_copyable | is_recoverable)
        has_corroboration = np.zeros(len(pairs), bool)
        has_corroboration[rows] = self._has_corroborating_evidence(pairs[rows])
        support = np.full(len(pairs), _UNSUPPORTED, np.int8)
        support[is_copyable & ~has_corroboration] = _COPYABLE
        support[is_recoverable & has_corroboration] = _CORROBORATED
        return support

    def _ignore_copyable_competitors(self, pairs: PairIndices) -> VertexIndices:
        """Rescore corroborated `pairs` without their copyable competitors, where that makes them matches.

        Returns their endpoints.
        """
        graph = self._graph
        self._restore_weights(pairs)
        own_weights = graph.match_weights[pairs]
        own_scores = self._calculator.sum_scores(pairs)
        endpoints = graph.get_endpoints(pairs)
        is_contested = self._has_copyable_pair[endpoints]
        vertices = union_sorted(endpoints[is_contested])
        rows, incident_pairs, _ = graph.list_incident_pairs(vertices)
        is_copyable = self._support[incident_pairs] == _COPYABLE
        copy_count_by_row = np.bincount(rows[is_copyable], minlength=len(vertices))
        copy_counts = np.zeros(endpoints.shape, np.int64)
        copy_counts[is_contested] = copy_count_by_row[vertices.searchsorted(endpoints[is_contested])]
        for kind in self._copyable_kinds:
            if self._stores[kind].has_vectors(pairs).any():
                with self._stores[kind].ignore_competitors(vertices, incident_pairs[is_copyable]):
                    self._calculator.update_weights(kind, pairs, copy_counts.max(axis=1))
        scores = self._calculator.sum_scores(pairs)
        is_adjusted = (scores > own_scores) & (scores >= MIN_PROTECTED_SCORE)
        graph.match_weights[pairs[~is_adjusted]] = own_weights[~is_adjusted]
        self._has_adjusted_weights[pairs] = is_adjusted
        return self._set_scores(pairs, np.where(is_adjusted, scores, own_scores))

    def _restore_weights(self, pairs: PairIndices) -> None:
        """Recompute those match weights of `pairs` that a rule may have changed."""
        adjusted_pairs = pairs[self._has_adjusted_weights[pairs]]
        if not len(adjusted_pairs):
            return
        self._has_adjusted_weights[adjusted_pairs] = False
        for kind in (*self._copyable_kinds, self._text_kind):
            self._calculator.update_weights(kind, adjusted_pairs)

    def _ensure_capacity(self) -> None:
        pair_capacity = len(self._graph.scores)
        self._support = ensure_capacity(self._support, pair_capacity)
        self._has_adjusted_weights = ensure_capacity(self._has_adjusted_weights, pair_capacity)
        self._is_capped = ensure_capacity(self._is_capped, pair_capacity)
        self._has_copyable_pair = ensure_capacity(self._has_copyable_pair, len(self._graph.incidence.degrees))


@kernel
def _find_contested_pairs(
    incidence: IncidenceLists, support: Array, has_adjusted_weights: Array, has_copyable_pair: Array, vertices: Array
) -> Array:
    """Return, with repeats, the corroborated pairs at `vertices` that have a copyable competitor or adjusted weights.

    It updates `has_copyable_pair` for `vertices` first.
    """
    pair_count = 0
    for vertex in vertices:
        has_copyable_pair[vertex] = False
        for i in range(incidence.degrees[vertex]):
            has_copyable_pair[vertex] |= support[incidence.pairs[vertex, i]] == _COPYABLE
            pair_count += support[incidence.pairs[vertex, i]] == _CORROBORATED
    pairs = np.empty(pair_count, np.int64)
    pair_count = 0
    for vertex in vertices:
        for i in range(incidence.unpruned_degrees[vertex]):
            pair = incidence.pairs[vertex, i]
            if support[pair] == _CORROBORATED:
                opposite = get_opposite_vertex(incidence.endpoints, pair, vertex)
                pairs[pair_count] = pair
                pair_count += has_copyable_pair[vertex] | has_copyable_pair[opposite] | has_adjusted_weights[pair]
    return pairs[:pair_count]


@kernel_no_alloc
def _find_best_corroborated_pair(incidence: IncidenceLists, support: Array, scores: Array, vertex: int) -> int:
    """Return the corroborated pair at `vertex` with the highest score, or -1 if none has MIN_PROTECTED_SCORE."""
    best_pair = -1
    best_score = MIN_PROTECTED_SCORE
    for i in range(incidence.unpruned_degrees[vertex]):
        pair = np.int64(incidence.pairs[vertex, i])
        if support[pair] == _CORROBORATED and scores[pair] >= best_score:
            best_pair = pair
            best_score = scores[pair]
    return best_pair


@kernel_no_alloc
def _compute_vertex_cap(incidence: IncidenceLists, support: Array, scores: Array, vertex: int) -> float:
    """Return the cap on the copyable pairs at `vertex`. A pair sets none if its other endpoint has a better one."""
    pair = _find_best_corroborated_pair(incidence, support, scores, vertex)
    if pair < 0:
        return np.inf
    opposite = get_opposite_vertex(incidence.endpoints, pair, vertex)
    if scores[_find_best_corroborated_pair(incidence, support, scores, opposite)] > scores[pair]:
        return np.inf
    return scores[pair] - COMPETITOR_SCORE_GAP


@kernel_no_alloc
def _write_caps(
    incidence: IncidenceLists,
    support: Array,
    is_capped: Array,
    scores: Array,
    vertices: Array,
    pairs: Array,
    caps: Array,
) -> int:
    """Write the result of `ImpostorRules._compute_caps` to `pairs` and `caps`, and return its length.

    Every cap is above the pruning threshold.
    """
    pair_count = 0
    for vertex in vertices:
        for i in range(incidence.unpruned_degrees[vertex]):
            pair = incidence.pairs[vertex, i]
            if support[pair] == _COPYABLE:
                first_cap = _compute_vertex_cap(incidence, support, scores, np.int64(incidence.endpoints[pair, 0]))
                second_cap = _compute_vertex_cap(incidence, support, scores, np.int64(incidence.endpoints[pair, 1]))
                pairs[pair_count] = pair
                caps[pair_count] = min(first_cap, second_cap)
                pair_count += is_capped[pair] | (scores[pair] > caps[pair_count])
    return pair_count
