"""The published rows of `matches` and `candidates` by vertex, and how far the current ones differ from them.

A row has changed if its accounts, the best of them or `corroborated` differ, a probability has crossed a multiple of
0.01, or a match weight has crossed a multiple of 2 log-odds. Most changes are *minor*, as a rescored account moves the
probabilities of all its competitors a little. These are *major*:

- A row is added or removed.
- A match's partner, `corroborated` or label changes, its probability moves by 0.01, or a match weight by 2 log-odds.
- A list gains a candidate that is its best, or has MIN_NEW_CANDIDATE_PROBABILITY.
- A candidate's probability moves by CANDIDATE_TOLERANCE. It is 0 once the candidate has left the list.
"""

import numpy as np

from streamer.arrays import Array, ensure_capacity, kernel_no_alloc
from streamer.arrays.types import Mask, Probabilities, VertexIndices
from streamer.assignment.candidate_graph import CandidateGraph
from streamer.assignment.candidate_ranking import MAX_LISTED_CANDIDATES, RankedCandidates, VertexMatches
from streamer.assignment.incidence import IncidenceLists, get_opposite_vertex

MIN_NEW_CANDIDATE_PROBABILITY = 0.001
CANDIDATE_TOLERANCE = 0.1

# Probabilities and match weights are stored as integers, at the precision of an output row.
_PROBABILITY_SCALE = 10_000
_WEIGHT_SCALE = 100
_PROBABILITY_STEP = _PROBABILITY_SCALE // 100
_WEIGHT_STEP = 2 * _WEIGHT_SCALE
_MAX_WEIGHT = 30_000
_NO_WEIGHT = -32_768


class PublishedMatches:
    """The last emitted match of each vertex."""

    def __init__(self, kind_count: int) -> None:
        self.partner_vertices = np.zeros(0, np.int32)  # -1 where there is no row.
        self.is_label = np.zeros(0, bool)  # Whether a label confirmed the match.
        self._is_corroborated = np.zeros(0, bool)
        self._values = np.zeros((0, 1 + kind_count), np.int16)  # The probability, and then the match weights.
        self._steps = np.array([_PROBABILITY_STEP] + [_WEIGHT_STEP] * kind_count, np.int32)

    def reserve_vertices(self, vertex_count: int) -> None:
        """Grow the arrays to at least `vertex_count` vertices."""
        self.partner_vertices = ensure_capacity(self.partner_vertices, vertex_count, -1)
        self.is_label = ensure_capacity(self.is_label, vertex_count)
        self._is_corroborated = ensure_capacity(self._is_corroborated, vertex_count)
        self._values = ensure_capacity(self._values, vertex_count)

    def find_changes(self, vertices: VertexIndices, matches: VertexMatches, major_only: bool) -> Mask:
        """Return whether each of `matches`, the current ones of `vertices`, has changed."""
        old_values = self._values.take(vertices, axis=0).astype(np.int32)
        new_values = _quantize_matches(matches)
        if major_only:
            is_changed = (abs(new_values - old_values) >= self._steps).any(axis=1)
        else:
            is_changed = (new_values // self._steps != old_values // self._steps).any(axis=1)
        is_changed |= matches.is_corroborated != self._is_corroborated[vertices]
        is_changed |= _are_labels(matches) != self.is_label[vertices]
        is_changed &= matches.partner_vertices >= 0
        return is_changed | (matches.partner_vertices != self.partner_vertices[vertices])

    def store_rows(self, vertices: VertexIndices, matches: VertexMatches) -> None:
        """Record `matches` as the published ones of `vertices`."""
        self.partner_vertices[vertices] = matches.partner_vertices
        self.is_label[vertices] = _are_labels(matches)
        self._is_corroborated[vertices] = matches.is_corroborated
        self._values[vertices] = _quantize_matches(matches)


class PublishedCandidates:
    """The last emitted candidates of each vertex."""

    def __init__(self) -> None:
        self.vertices = np.zeros((0, MAX_LISTED_CANDIDATES), np.int32)  # Padded with -1.
        self.was_listed = np.zeros(0, bool)  # False only if the vertex is in no row of `vertices`.
        self._probabilities = np.zeros((0, MAX_LISTED_CANDIDATES), np.int16)

    def reserve_vertices(self, vertex_count: int) -> None:
        """Grow the arrays to at least `vertex_count` vertices."""
        self.vertices = ensure_capacity(self.vertices, vertex_count, -1)
        self.was_listed = ensure_capacity(self.was_listed, vertex_count)
        self._probabilities = ensure_capacity(self._probabilities, vertex_count)

    def find_changes(self, vertices: VertexIndices, ranked: RankedCandidates) -> Mask:
        """Return whether each list in `ranked`, the current ones of `vertices`, has changed."""
        is_changed = np.empty(len(vertices), bool)
        probabilities = _quantize_probabilities(ranked.probabilities)
        _find_changed_lists(self.vertices, self._probabilities, vertices, ranked.vertices, probabilities, is_changed)
        return is_changed

    def find_major_changes(self, vertices: VertexIndices, graph: CandidateGraph) -> Mask:
        """Return whether the pairs in `graph` give each vertex's list a major change. It needs no ranking."""
        is_major = np.empty(len(vertices), bool)
        _find_major_changes(
            self.vertices, self._probabilities, vertices, graph.incidence, graph.probabilities, is_major
        )
        return is_major

    def store_rows(self, vertices: VertexIndices, ranked: RankedCandidates) -> None:
        """Record the lists in `ranked` as the published ones of `vertices`."""
        self.vertices[vertices] = ranked.vertices
        self._probabilities[vertices] = _quantize_probabilities(ranked.probabilities)
        self.was_listed[ranked.vertices[ranked.vertices >= 0]] = True


def _are_labels(matches: VertexMatches) -> Mask:
    return matches.is_must_link & (matches.probabilities == 1)


def _quantize_probabilities(probabilities: Probabilities) -> Array:
    return np.rint(probabilities * _PROBABILITY_SCALE).astype(np.int16)


def _quantize_matches(matches: VertexMatches) -> Array:
    """Return a row for each match, with its probability and then its match weights."""
    weights = np.rint(matches.weights * _WEIGHT_SCALE).clip(-_MAX_WEIGHT, _MAX_WEIGHT)
    weights = np.where(np.isnan(weights), _NO_WEIGHT, weights).astype(np.int16)
    return np.column_stack([_quantize_probabilities(matches.probabilities), weights])


@kernel_no_alloc
def _find_position(candidates: Array, row: int, candidate: int) -> int:
    """Return the position of `candidate` in `candidates[row]`, or -1."""
    for position in range(MAX_LISTED_CANDIDATES):
        if candidates[row, position] == candidate:
            return position
    return -1


@kernel_no_alloc
def _find_changed_lists(
    old_candidates: Array,
    old_probabilities: Array,
    vertices: Array,
    new_candidates: Array,
    new_probabilities: Array,
    is_changed: Array,
) -> None:
    """Write to `is_changed` whether each list has changed. The old arrays are by vertex, and the new ones by row."""
    for row in range(len(vertices)):
        vertex = vertices[row]
        is_changed[row] = old_candidates[vertex, 0] != new_candidates[row, 0]
        for position in range(MAX_LISTED_CANDIDATES):
            candidate = np.int64(new_candidates[row, position])
            if is_changed[row] or candidate < 0:
                is_changed[row] |= old_candidates[vertex, position] >= 0
                break
            old_position = _find_position(old_candidates, vertex, candidate)
            step_count = new_probabilities[row, position] // _PROBABILITY_STEP
            is_changed[row] = (
                old_position < 0 or old_probabilities[vertex, old_position] // _PROBABILITY_STEP != step_count
            )


@kernel_no_alloc
def _find_major_changes(
    old_candidates: Array,
    old_probabilities: Array,
    vertices: Array,
    incidence: IncidenceLists,
    probabilities: Array,
    is_major: Array,
) -> None:
    """Write to `is_major` whether each list has a major change. It looks up only the likely pairs and the best."""
    endpoints, pairs, degrees, _ = incidence
    tolerance = round(CANDIDATE_TOLERANCE * _PROBABILITY_SCALE)
    for row in range(len(vertices)):
        vertex = vertices[row]
        missing_count = 0  # Of the published candidates whose removal is major.
        for position in range(MAX_LISTED_CANDIDATES):
            missing_count += old_probabilities[vertex, position] >= tolerance
        has_moved = False
        best_pair = -1
        best_probability = np.float32(0)
        for i in range(degrees[vertex]):
            pair = np.int64(pairs[vertex, i])
            probability = probabilities[pair]
            if probability > best_probability:
                best_pair = pair
                best_probability = probability
            if probability < MIN_NEW_CANDIDATE_PROBABILITY:
                continue
            position = _find_position(old_candidates, vertex, get_opposite_vertex(endpoints, pair, vertex))
            old_probability = old_probabilities[vertex, position]
            has_moved |= position < 0 or abs(probability * _PROBABILITY_SCALE - old_probability) >= tolerance
            missing_count -= old_probability >= tolerance
        if best_pair < 0:
            has_moved = old_candidates[vertex, 0] >= 0
        elif best_probability < MIN_NEW_CANDIDATE_PROBABILITY:
            has_moved = _find_position(old_candidates, vertex, get_opposite_vertex(endpoints, best_pair, vertex)) < 0
        is_major[row] = has_moved or missing_count > 0
