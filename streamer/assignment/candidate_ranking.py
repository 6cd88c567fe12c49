"""Reads the match and the best candidates of vertices from a matcher."""

from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, kernel_no_alloc
from streamer.arrays.types import Indices, LogOdds, Mask, PairIndices, Probabilities, VertexIndices
from streamer.assignment.incidence import IncidenceLists, find_pair_between, get_opposite_vertex
from streamer.assignment.matcher import Matcher
from streamer.assignment.stable_matching import is_tied

MAX_LISTED_CANDIDATES = 10


class VertexMatches(NamedTuple):
    """The match of each of some vertices."""

    partner_vertices: VertexIndices  # -1 where there is no match.
    probabilities: Probabilities  # 0 where there is no match.
    weights: LogOdds  # A column for each kind. NaN for missing evidence, or unless the match is inferred.
    is_must_link: Mask
    is_corroborated: Mask

    def select_rows(self, rows: Array) -> VertexMatches:
        """Return the rows that an array of indices or a mask selects."""
        return VertexMatches._make(column[rows] for column in self)


class RankedCandidates(NamedTuple):
    """The best candidates of each of some vertices, in MAX_LISTED_CANDIDATES columns, most probable first."""

    vertices: VertexIndices  # Padded with -1.
    probabilities: Probabilities  # Padded with 0.


def find_matches(matcher: Matcher, vertices: VertexIndices) -> VertexMatches:
    """Return the current match of each vertex."""
    graph = matcher.graph
    partner_vertices = np.full(len(vertices), -1, np.int32)
    probabilities = np.zeros(len(vertices), np.float32)
    rows = _find_must_link_rows(matcher, vertices, matcher.registry.is_active)
    if len(rows):
        rows = rows[matcher.must_link_probabilities[vertices[rows]] >= matcher.get_thresholds(vertices[rows])]
        partner_vertices[rows] = matcher.must_link_vertices[vertices[rows]]
        probabilities[rows] = matcher.must_link_probabilities[vertices[rows]]
    is_must_link = partner_vertices >= 0

    pairs = np.full(len(vertices), -1)
    _find_matched_pairs(
        graph.incidence,
        graph.scores,
        graph.probabilities,
        matcher.tie_tolerance,
        matcher.matched_vertices,
        vertices,
        pairs,
    )
    is_corroborated = matcher.are_corroborated(pairs)
    rows = np.flatnonzero(is_corroborated if matcher.policy.require_corroboration else pairs >= 0)
    partner_vertices[rows] = matcher.matched_vertices[vertices[rows]]
    probabilities[rows] = graph.probabilities[pairs[rows]]
    weights = np.full((len(vertices), len(matcher.evidence_kinds)), np.nan, np.float32)
    weights[rows] = graph.match_weights.take(pairs[rows], axis=0)
    return VertexMatches(partner_vertices, probabilities, weights, is_must_link, is_corroborated | is_must_link)


def rank_candidates(matcher: Matcher, vertices: VertexIndices) -> RankedCandidates:
    """Return the current best candidates of each vertex."""
    candidates = np.full((len(vertices), MAX_LISTED_CANDIDATES), -1, np.int32)
    probabilities = np.zeros((len(vertices), MAX_LISTED_CANDIDATES), np.float32)
    rows = _find_must_link_rows(matcher, vertices, matcher.registry.is_discoverable)
    candidates[rows, 0] = matcher.must_link_vertices[vertices[rows]]
    probabilities[rows, 0] = matcher.must_link_probabilities[vertices[rows]]
    _insert_candidates(matcher.graph.incidence, matcher.graph.probabilities, vertices, candidates, probabilities)
    return RankedCandidates(candidates, probabilities)


def _find_must_link_rows(matcher: Matcher, vertices: VertexIndices, is_visible: Mask) -> Indices:
    """Return the positions of those `vertices` that have a must-link constraint between two visible accounts."""
    partner_vertices = matcher.must_link_vertices[vertices]
    rows = np.flatnonzero(partner_vertices >= 0)
    if not len(rows):
        return rows
    accounts = matcher.graph.get_accounts(np.stack([vertices[rows], partner_vertices[rows]]))
    return rows[is_visible[accounts].all(axis=0)]


@kernel_no_alloc
def _find_matched_pairs(
    incidence: IncidenceLists,
    scores: Array,
    probabilities: Array,
    tie_tolerance: float,
    partners: Array,
    vertices: Array,
    matched_pairs: PairIndices,
) -> None:
    """Write each vertex's pair in the stable matching to `matched_pairs`, unless it has none or that pair is tied."""
    for row in range(len(vertices)):
        vertex = vertices[row]
        if partners[vertex] >= 0:
            pair = find_pair_between(incidence, vertex, np.int64(partners[vertex]))
            if pair >= 0 and not is_tied(incidence, scores, probabilities, tie_tolerance, pair):
                matched_pairs[row] = pair


@kernel_no_alloc
def _insert_candidates(
    incidence: IncidenceLists, probabilities: Array, vertices: Array, candidates: Array, candidate_probabilities: Array
) -> None:
    """Insert each vertex's scored pairs into its row of `candidates`, which is sorted by descending probability."""
    for row in range(len(vertices)):
        vertex = vertices[row]
        count = np.int64(candidates[row, 0] >= 0)
        for i in range(incidence.degrees[vertex]):
            pair = np.int64(incidence.pairs[vertex, i])
            probability = probabilities[pair]
            if not probability > candidate_probabilities[row, MAX_LISTED_CANDIDATES - 1]:
                continue
            count = min(count + 1, MAX_LISTED_CANDIDATES)
            position = count - 1
            while position and candidate_probabilities[row, position - 1] < probability:
                candidates[row, position] = candidates[row, position - 1]
                candidate_probabilities[row, position] = candidate_probabilities[row, position - 1]
                position -= 1
            candidates[row, position] = get_opposite_vertex(incidence.endpoints, pair, vertex)
            candidate_probabilities[row, position] = probability
