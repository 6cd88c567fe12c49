"""Stores the comparison vectors of one kind of evidence, and builds the scorer's inputs from them.

A relative feature is one of the first few in a comparison vector. The inputs also give its margins over the same
feature in the competing pairs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from streamer.arrays import EMPTY_INDICES, Array, ensure_capacity, kernel_no_alloc, map_parallel
from streamer.arrays.prefetch import PREFETCH_DISTANCE, prefetch_row
from streamer.arrays.types import FeatureMatrix, LogOdds, Mask, PairIndices, VertexIndices
from streamer.assignment.candidate_graph import CandidateGraph
from streamer.assignment.incidence import IncidenceLists

_FINE_SCALE = 1024
"""Features are stored as 16-bit multiples of 1 / _FINE_SCALE, so that equal evidence ties exactly."""
_MAX_FINE_CODE = 32_767
_COARSE_SCALE = 16
"""A coarse store has 8-bit multiples of 1 / _COARSE_SCALE instead.

It keeps a vector until some feature is a whole step from its code, so that a slow drift seldom rescores the pair.
"""
_MAX_COARSE_CODE = 127
_FINE_STEPS_PER_COARSE_STEP = _FINE_SCALE // _COARSE_SCALE

# How a stored vector differs from the previous one. The greater value includes the smaller.
UNCHANGED = 0
VECTOR_CHANGED = 1
COMPETITION_CHANGED = 2
"""A relative feature has changed, so the competitor statistics at the pair's endpoints may have."""

# The competitor statistics of one relative feature at one vertex.
_BEST = 0
_SECOND_BEST = 1
_BASELINE = 2
_STATISTIC_COUNT = 3

_BASELINE_STEP = _FINE_SCALE // 16
"""The baseline is the mean of the second to fifth best value, rounded down to a multiple of this.

So a weak new pair seldom rescores its competitors.
"""

_MARGINS_PER_FEATURE = 3
"""Over the best competitor at each of the two endpoints, and over their mean baseline."""
_MAX_MARGIN = 4
_MIN_PARALLEL_VERTICES = 500
_CHUNK_SIZE = 4096
"""The vectors of this many pairs stay in the CPU cache."""


class _Codes(NamedTuple):
    """Quantised comparison vectors by pair. One of the two arrays has every feature, and the other has no column."""

    fine: Array
    coarse: Array
    has_vector: Mask

    @staticmethod
    def create(row_count: int, fine_count: int, coarse_count: int) -> _Codes:
        """Return `row_count` missing vectors."""
        return _Codes(
            np.zeros((row_count, fine_count), np.int16),
            np.zeros((row_count, coarse_count), np.int8),
            np.zeros(row_count, bool),
        )


class ComparisonStore:
    """Each pair's quantised comparison vector, and each vertex's competitor statistics."""

    def __init__(self, graph: CandidateGraph, feature_count: int, relative_feature_count: int, is_coarse: bool) -> None:
        self._graph = graph
        self._relative_feature_count = relative_feature_count
        self._codes = _Codes.create(0, 0, feature_count) if is_coarse else _Codes.create(0, feature_count, 0)
        self._statistics = np.zeros((0, relative_feature_count, _STATISTIC_COUNT), np.int16)  # By vertex.

    def store_vectors(self, pairs: PairIndices, vectors: FeatureMatrix) -> Array:
        """Store a comparison vector for each of the distinct `pairs`. NaN in the first column is missing evidence.

        Returns UNCHANGED, VECTOR_CHANGED or COMPETITION_CHANGED for each pair.
        """
        self._ensure_capacity()
        write_chunk = partial(_write_codes, self._codes, self._relative_feature_count)
        return map_parallel(write_chunk, pairs, vectors, max_chunk_size=_CHUNK_SIZE)

    def clear_vectors(self, pairs: PairIndices) -> None:
        """Mark the evidence of `pairs` as missing."""
        self._ensure_capacity()
        self._codes.has_vector[pairs] = False

    def get_feature(self, pairs: PairIndices, column: int) -> Array:
        """Return one stored feature of each pair, or 0 where the evidence is missing."""
        has_vector = self.has_vectors(pairs)
        if self._codes.fine.shape[1]:
            return has_vector * self._codes.fine[pairs, column] / _FINE_SCALE
        return has_vector * self._codes.coarse[pairs, column] / _COARSE_SCALE

    def has_vectors(self, pairs: PairIndices) -> Mask:
        """Return whether each pair has this kind of evidence."""
        self._ensure_capacity()
        return self._codes.has_vector[pairs]

    def export_codes(self, pairs: PairIndices) -> list[Array]:
        """Return the stored vectors of `pairs`, as columns with a row for each."""
        self._ensure_capacity()
        return [column[pairs] for column in self._codes]

    def import_codes(self, pairs: PairIndices, codes: list[Array]) -> None:
        """Store the result of another task's `export_codes`."""
        self._ensure_capacity()
        for column, rows in zip(self._codes, codes, strict=True):
            column[pairs] = rows

    def get_statistics(self, vertices: VertexIndices) -> Array:
        """Return the competitor statistics of `vertices`."""
        self._ensure_capacity()
        return self._statistics[vertices]

    def set_statistics(self, vertices: VertexIndices, statistics: Array) -> None:
        """Replace the competitor statistics of `vertices`."""
        self._ensure_capacity()
        self._statistics[vertices] = statistics

    def update_statistics(self, vertices: VertexIndices, ignored_pairs: PairIndices) -> VertexIndices:
        """Recompute the competitor statistics of `vertices`, and return the vertices whose statistics changed.

        `ignored_pairs` is either empty, or gives for each vertex a pair to leave out.
        """
        self._ensure_capacity()
        if not len(ignored_pairs):
            ignored_pairs = np.full(len(vertices), -1)

        def update_chunk(chunk_vertices: VertexIndices, chunk_ignored_pairs: PairIndices) -> Mask:
            incidence = self._graph.incidence
            has_changed = np.zeros(len(chunk_vertices), bool)
            pairs = np.empty(incidence.pairs.shape[1], np.int64)
            _update_statistics(
                incidence, self._codes, self._statistics, chunk_vertices, chunk_ignored_pairs, pairs, has_changed
            )
            return has_changed

        return vertices[map_parallel(update_chunk, vertices, ignored_pairs, min_chunk_size=_MIN_PARALLEL_VERTICES)]

    @contextmanager
    def hide_vectors(self, pairs: PairIndices) -> Iterator[None]:
        """Within this context, the evidence of `pairs` is missing."""
        pairs = pairs[self.has_vectors(pairs)]
        self._codes.has_vector[pairs] = False
        yield
        self._codes.has_vector[pairs] = True

    @contextmanager
    def ignore_competitors(self, vertices: VertexIndices, ignored_pairs: PairIndices) -> Iterator[None]:
        """Within this context, the competitor statistics of `vertices` are as if `ignored_pairs` had no evidence."""
        statistics = self.get_statistics(vertices)
        with self.hide_vectors(ignored_pairs):
            self.update_statistics(vertices, EMPTY_INDICES)
            yield
        self.set_statistics(vertices, statistics)

    def build_inputs(self, pairs: PairIndices, log_population_sizes: LogOdds) -> FeatureMatrix:
        """Return the scorer's inputs for pairs whose vectors are stored."""
        endpoints = self._graph.get_endpoints(pairs)
        return _build_inputs(self._codes, pairs, endpoints, self._statistics, log_population_sizes, True)

    def build_inputs_from_vectors(
        self, vectors: FeatureMatrix, endpoints: VertexIndices, log_population_sizes: LogOdds
    ) -> FeatureMatrix:
        """Return the scorer's inputs for pairs that are not in the graph, given a row of `endpoints` for each."""
        self._ensure_capacity()
        rows = np.arange(len(vectors))
        codes = _Codes.create(len(rows), self._codes.fine.shape[1], self._codes.coarse.shape[1])
        _write_codes(codes, self._relative_feature_count, rows, vectors)
        return _build_inputs(codes, rows, endpoints.astype(np.int32), self._statistics, log_population_sizes, False)

    def _ensure_capacity(self) -> None:
        pair_capacity = len(self._graph.scores)
        if pair_capacity > len(self._codes.has_vector):
            self._codes = _Codes(*(ensure_capacity(array, pair_capacity) for array in self._codes))
        self._statistics = ensure_capacity(self._statistics, len(self._graph.incidence.degrees))


def count_inputs(feature_count: int, relative_feature_count: int) -> int:
    """Return the number of columns that `ComparisonStore.build_inputs` gives."""
    return feature_count + _MARGINS_PER_FEATURE * relative_feature_count + 1


def build_inputs_from_statistics(
    vectors: FeatureMatrix, best_values: FeatureMatrix, baselines: FeatureMatrix, log_population_sizes: LogOdds
) -> FeatureMatrix:
    """Return the scorer's inputs, given for each pair the competitor statistics that both endpoints have."""
    feature_count = vectors.shape[1]
    relative_features = vectors[:, : best_values.shape[1]]
    inputs = np.empty((len(vectors), count_inputs(feature_count, best_values.shape[1])), np.float32)
    inputs[:, :feature_count] = vectors
    for offset, statistics in enumerate((best_values, best_values, baselines)):
        margins = np.clip(2 * (relative_features - statistics), -_MAX_MARGIN, _MAX_MARGIN)
        inputs[:, feature_count + offset : -1 : _MARGINS_PER_FEATURE] = margins
    inputs[:, -1] = _scale_log_sizes(log_population_sizes)
    return inputs


def _scale_log_sizes(log_population_sizes: LogOdds) -> LogOdds:
    return log_population_sizes / 3 - 2


def get_baseline_margins(inputs: FeatureMatrix, feature_count: int) -> FeatureMatrix:
    """Return the columns of `inputs` that hold each relative feature's margin over the competitors' baseline."""
    return inputs[:, feature_count + _MARGINS_PER_FEATURE - 1 : -1 : _MARGINS_PER_FEATURE]


def _write_codes(codes: _Codes, relative_feature_count: int, pairs: PairIndices, vectors: FeatureMatrix) -> Array:
    """Quantise `vectors` into the rows `pairs` of `codes`, and return how each row changed."""
    is_fine = codes.fine.shape[1] > 0
    scale, max_code = (_FINE_SCALE, _MAX_FINE_CODE) if is_fine else (_COARSE_SCALE, _MAX_COARSE_CODE)
    values = np.multiply(vectors, scale, dtype=np.float32, order="C")
    np.clip(values, -max_code, max_code, out=values)
    changes = np.full(len(pairs), UNCHANGED, np.int8)
    _replace_rows(codes, relative_feature_count, pairs, values, changes)
    return changes


@kernel_no_alloc
def _get_code(codes: _Codes, pair: int, feature: int) -> int:
    """Return one feature of `pair` in units of 1 / _FINE_SCALE."""
    if codes.fine.shape[1]:
        return np.int64(codes.fine[np.uint64(pair), np.uint64(feature)])
    return np.int64(codes.coarse[np.uint64(pair), np.uint64(feature)]) * _FINE_STEPS_PER_COARSE_STEP


@kernel_no_alloc
def _prefetch_codes(codes: _Codes, pair: int) -> None:
    if codes.fine.shape[1]:
        prefetch_row(codes.fine, pair)
    else:
        prefetch_row(codes.coarse, pair)
    prefetch_row(codes.has_vector, pair)


@kernel_no_alloc
def _is_within_coarse_step(coarse_codes: Array, pair: int, values: Array, row: int) -> bool:
    is_within_step = True
    for feature in range(values.shape[1]):
        is_within_step &= abs(values[row, feature] - np.float32(coarse_codes[pair, feature])) < 1
    return is_within_step


@kernel_no_alloc
def _replace_rows(codes: _Codes, relative_feature_count: int, pairs: Array, values: Array, changes: Array) -> None:
    """Write `values` to the rows `pairs` of `codes`, rounded and with 0 for NaN, and update `changes`."""
    is_fine = codes.fine.shape[1] > 0
    for row in range(len(pairs)):
        _prefetch_codes(codes, pairs[min(row + PREFETCH_DISTANCE, len(pairs) - 1)])
        pair = np.uint64(pairs[row])
        had_vector = codes.has_vector[pair]
        if had_vector and not is_fine and _is_within_coarse_step(codes.coarse, pairs[row], values, row):
            continue
        has_vector = values[row, 0] == values[row, 0]
        has_new_code = False
        has_new_competition = False
        for feature in range(np.uint64(values.shape[1])):
            value = values[row, feature]
            code = np.int64(np.rint(value)) if value == value else 0
            if is_fine:
                previous_code = np.int64(codes.fine[pair, feature])
                codes.fine[pair, feature] = code
            else:
                previous_code = np.int64(codes.coarse[pair, feature])
                codes.coarse[pair, feature] = code
            has_new_code |= code != previous_code
            if feature < relative_feature_count:  # The statistics count a missing or negative value as 0.
                has_new_competition |= max(code * has_vector, 0) != max(previous_code * had_vector, 0)
        codes.has_vector[pair] = has_vector
        has_changed = had_vector != has_vector or (has_vector and has_new_code)
        changes[row] = COMPETITION_CHANGED if has_new_competition else VECTOR_CHANGED if has_changed else UNCHANGED


@kernel_no_alloc
def _update_statistics(
    incidence: IncidenceLists,
    codes: _Codes,
    statistics: Array,
    vertices: Array,
    ignored_pairs: Array,
    pairs: Array,
    has_changed: Array,
) -> None:
    """Recompute the statistics of `vertices`, and fill `has_changed`. `pairs` is scratch space for one vertex."""
    for row in range(len(vertices)):
        prefetch_row(incidence.pairs, vertices[min(row + PREFETCH_DISTANCE, len(vertices) - 1)])
        next_vertex = vertices[min(row + 1, len(vertices) - 1)]
        prefetch_row(statistics, next_vertex)
        for i in range(incidence.degrees[next_vertex]):
            _prefetch_codes(codes, np.int64(incidence.pairs[next_vertex, i]))

        vertex = vertices[row]
        pair_count = 0
        for i in range(incidence.degrees[vertex]):
            pair = incidence.pairs[vertex, i]
            pairs[pair_count] = pair
            pair_count += codes.has_vector[pair] & (pair != ignored_pairs[row])
        for feature in range(statistics.shape[1]):
            first = second = third = fourth = fifth = 0  # The greatest values, by a branch-free insertion.
            for i in range(pair_count):
                value = _get_code(codes, pairs[i], feature)
                fifth = max(fifth, min(fourth, value))
                fourth = max(fourth, min(third, value))
                third = max(third, min(second, value))
                second = max(second, min(first, value))
                first = max(first, value)
            baseline = (second + third + fourth + fifth) // 4 & -_BASELINE_STEP
            for column, statistic in enumerate((first, second, baseline)):
                has_changed[row] |= statistics[vertex, feature, column] != statistic
                statistics[vertex, feature, column] = statistic


@kernel_no_alloc
def _compute_margin(doubled_difference: int) -> float:
    """Return a margin, given twice a difference of codes in units of 1 / _FINE_SCALE."""
    limit = _MAX_MARGIN * _FINE_SCALE
    clipped_difference = np.float32(min(max(doubled_difference, -limit), limit))
    return clipped_difference * np.float32(1 / _FINE_SCALE)  # type: ignore[return-value]


def _build_inputs(
    codes: _Codes, pairs: Array, endpoints: Array, statistics: Array, log_population_sizes: Array, is_stored: bool
) -> Array:
    """Return for each pair its features, the margins of each relative feature, and its scaled log population size.

    If `is_stored`, the statistics include the pair itself, so its best competitor may be the second best value.
    """
    feature_count = codes.fine.shape[1] + codes.coarse.shape[1]
    inputs = np.empty((len(pairs), count_inputs(feature_count, statistics.shape[1])), np.float32)
    _write_inputs(codes, pairs, endpoints, statistics, is_stored, inputs)
    inputs[:, -1] = _scale_log_sizes(log_population_sizes)
    return inputs


@kernel_no_alloc
def _write_inputs(
    codes: _Codes, pairs: Array, endpoints: Array, statistics: Array, is_stored: bool, inputs: Array
) -> None:
    feature_count = codes.fine.shape[1] + codes.coarse.shape[1]
    relative_feature_count = statistics.shape[1]
    for row in range(len(pairs)):
        later_row = min(row + PREFETCH_DISTANCE, len(pairs) - 1)
        _prefetch_codes(codes, pairs[later_row])
        for side in range(2):
            prefetch_row(statistics, endpoints[later_row, side])

        pair = pairs[row]
        for feature in range(feature_count):
            inputs[row, feature] = np.float32(np.int32(_get_code(codes, pair, feature))) * np.float32(1 / _FINE_SCALE)
        for feature in range(relative_feature_count):
            value = _get_code(codes, pair, feature)
            column = feature_count + _MARGINS_PER_FEATURE * feature
            baseline_sum = 0
            for side in range(2):
                vertex = np.uint64(endpoints[row, side])
                best = statistics[vertex, feature, _BEST]
                competitor = statistics[vertex, feature, _SECOND_BEST] if is_stored and value == best else best
                inputs[row, column + side] = _compute_margin(2 * (value - competitor))
                baseline_sum += statistics[vertex, feature, _BASELINE]
            inputs[row, column + 2] = _compute_margin(2 * value - baseline_sum)
