"""The calibration of a paper's scores to probabilities, which the stable matching then uses.

Both linking papers match every pair that their classifier accepts, whereas a match here carries a calibrated
probability. That depends on the pair's score and on its margin: its score minus the best score of a competing candidate
of either account.
"""

import numpy as np

from streamer.arrays import Array, ensure_capacity, union_sorted
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.top_k import rank_within_groups, select_top_k
from streamer.arrays.types import (
    AccountIndices,
    FeatureMatrix,
    Indices,
    LogOdds,
    Mask,
    NetworkIndices,
    PairIndices,
    Probabilities,
    VertexIndices,
)
from streamer.assignment.matcher import Matcher
from streamer.training.logistic_regression import compute_probabilities, fit_logistic_regression

MAX_CANDIDATES = 12
DEFAULT_CALIBRATION = np.array([0.0, 1, 0, 0])
"""The intercept, the coefficients of the score and of the margin, and the lower bound of a competitor's score.

The bound is the median competitor score of a true pair, so that a weak pair gains nothing from having no competitor.
"""
_COEFFICIENTS = slice(3)
_MIN_COMPETITOR_SCORE = 3
_MIN_COEFFICIENTS = (-np.inf, 0.05, 0)
_MAX_MARGIN = 4
_L2_STRENGTH = 0.5
_COMPARATOR_INDEX = 0
"""A paper's method has one source of candidates."""


def select_best_candidates(
    query_indices: AccountIndices,
    candidate_indices: AccountIndices,
    scores: LogOdds,
    network_indices: NetworkIndices,
    top_k: int = MAX_CANDIDATES,
) -> Indices:
    """Return the rows of each query's `top_k` candidates on each network, in the order of `CandidateLists`.

    `network_indices` is indexed by account. Rows whose score is not finite are left out.
    """
    vertex_keys = query_indices * (network_indices.max(initial=0) + 1) + network_indices[candidate_indices]
    finite_rows = np.flatnonzero(np.isfinite(scores))
    return finite_rows[select_top_k(vertex_keys[finite_rows], scores[finite_rows], top_k)]


def compute_top_two_scores(groups: Indices, scores: LogOdds, group_count: int) -> LogOdds:
    """Return the best and the second-best score of each group, with minus infinity for those that it lacks."""
    rows, ranks = rank_within_groups(groups, scores)
    is_top_two = ranks < 2
    top_rows = rows[is_top_two]
    top_scores = np.full((group_count, 2), -np.inf, scores.dtype)
    top_scores[groups[top_rows], ranks[is_top_two]] = scores[top_rows]
    return top_scores


def compute_competitor_scores(scores: LogOdds, first_top_two: LogOdds, second_top_two: LogOdds) -> LogOdds:
    """Return the best score of another pair at either endpoint of each pair, given both endpoints' top two scores."""
    return np.maximum(_exclude_own_score(scores, first_top_two), _exclude_own_score(scores, second_top_two))


def compute_calibrated_probabilities(scores: LogOdds, competitor_scores: LogOdds, calibration: Array) -> Probabilities:
    """Return each pair's probability of being a match. `calibration` has the layout of DEFAULT_CALIBRATION."""
    design_matrix = _build_design_matrix(scores, competitor_scores, calibration[_MIN_COMPETITOR_SCORE])
    return compute_probabilities(design_matrix @ calibration[_COEFFICIENTS])


def fit_score_calibration(scores: LogOdds, competitor_scores: LogOdds, is_match: Mask) -> Array:
    """Return the calibration of labelled pairs. A higher score or margin never lowers the probability."""
    match_competitor_scores = competitor_scores[is_match & np.isfinite(competitor_scores)]
    if not len(match_competitor_scores):
        return DEFAULT_CALIBRATION
    min_competitor_score = np.median(match_competitor_scores)
    design_matrix = _build_design_matrix(scores, competitor_scores, min_competitor_score)
    prior = DEFAULT_CALIBRATION[_COEFFICIENTS]
    coefficients = fit_logistic_regression(design_matrix, is_match, prior, l2_strength=_L2_STRENGTH)
    return np.append(np.maximum(coefficients, _MIN_COEFFICIENTS), min_competitor_score)


def _exclude_own_score(scores: LogOdds, top_two: LogOdds) -> LogOdds:
    best, second_best = top_two.T
    return np.where(scores >= best, second_best, best)


def _build_design_matrix(
    scores: LogOdds, competitor_scores: LogOdds, min_competitor_score: float | np.floating
) -> FeatureMatrix:
    margins = np.clip(scores - np.maximum(competitor_scores, min_competitor_score), -_MAX_MARGIN, _MAX_MARGIN)
    return np.column_stack([np.ones(len(scores)), scores, margins])


class CalibratedAssignment:
    """Passes a method's candidates and scores to a `Matcher`, and keeps the calibrated probabilities current."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._top_two_scores = np.zeros((0, 2), np.float32)  # By vertex.

    def replace_candidates(
        self,
        account_indices: AccountIndices,
        query_indices: AccountIndices,
        candidate_indices: AccountIndices,
        scores: LogOdds,
    ) -> VertexIndices:
        """Replace the candidates of `account_indices` by the best pairs, and return the vertices that lost a pair."""
        network_indices = self._matcher.registry.network_indices
        rows = select_best_candidates(query_indices, candidate_indices, scores, network_indices)
        candidate_lists = CandidateLists(query_indices[rows], candidate_indices[rows])
        _, affected_vertices = self._matcher.replace_candidates(_COMPARATOR_INDEX, account_indices, candidate_lists)
        return affected_vertices

    def set_scores(
        self,
        pairs: PairIndices,
        scores: LogOdds,
        affected_vertices: VertexIndices,
        calibration: Array,
        is_high_priority: bool,
    ) -> None:
        """Set the scores of `pairs`, and update the probabilities and the matching around them and `affected_vertices`.

        A pair with a score of minus infinity has no evidence, and is removed.
        """
        graph = self._matcher.graph
        vertices = union_sorted(affected_vertices, graph.get_endpoints(pairs))
        has_evidence = np.isfinite(scores)
        graph.remove_pairs(pairs[~has_evidence])
        graph.scores[pairs[has_evidence]] = scores[has_evidence]
        changed_vertices = self._update_top_two_scores(vertices)

        stale_pairs = union_sorted(pairs[has_evidence], graph.get_pairs_at(changed_vertices))
        endpoints = graph.get_endpoints(stale_pairs)
        stale_scores = graph.scores[stale_pairs]
        first_top_two, second_top_two = self._top_two_scores[endpoints.T]
        competitor_scores = compute_competitor_scores(stale_scores, first_top_two, second_top_two)
        graph.probabilities[stale_pairs] = compute_calibrated_probabilities(
            stale_scores, competitor_scores, calibration
        )
        self._matcher.update_matching(union_sorted(vertices, endpoints), is_high_priority)

    def _update_top_two_scores(self, vertices: VertexIndices) -> VertexIndices:
        """Recompute the top two scores of `vertices`, and return those at which they changed."""
        graph = self._matcher.graph
        self._top_two_scores = ensure_capacity(self._top_two_scores, len(graph.incidence.degrees))
        vertex_rows, incident_pairs, _ = graph.list_incident_pairs(vertices)
        top_two_scores = compute_top_two_scores(vertex_rows, graph.scores[incident_pairs], len(vertices))
        is_changed = (top_two_scores != self._top_two_scores[vertices]).any(axis=1)
        self._top_two_scores[vertices] = top_two_scores
        return vertices[is_changed]
