"""Compares the stored comparison vectors and their competitor statistics with a plain reference implementation.

A vertex is an account and a target network. The pairs at one vertex compete with each other.
"""

import math
from collections import defaultdict
from random import Random
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pytest

from streamer.arrays.candidate_lists import CandidateLists
from streamer.assignment.candidate_graph import CandidateGraph
from streamer.scoring.comparison_store import (
    COMPETITION_CHANGED,
    UNCHANGED,
    VECTOR_CHANGED,
    ComparisonStore,
    count_inputs,
)
from tests.comparison.candidates import create_registry, get_network

ACCOUNT_COUNT = 30
MAX_PAIRS_PER_VERTEX = 12
FEATURE_COUNT = 5
RELATIVE_FEATURE_COUNT = 2
MAX_MARGIN = 4
NO_PAIRS = np.zeros(0, np.int64)


class Statistics(NamedTuple):
    """One feature's statistics over the pairs at one vertex."""

    best: float = 0
    second_best: float = 0
    baseline: float = 0  # The mean of the second to fifth best, rounded down to a multiple of 1/16.


class ReferenceStore:
    def __init__(self, is_coarse):
        self.is_coarse = is_coarse
        self.vertices_by_pair = {}
        self.vectors = {}  # Only of the pairs whose evidence is present.
        self.statistics = defaultdict(lambda: [Statistics()] * RELATIVE_FEATURE_COUNT)

    def quantise_vector(self, vector):
        quantised = []
        for value in vector:
            if self.is_coarse:
                quantised.append(quantise_value(value, steps_per_unit=16, max_steps=127))
            else:
                quantised.append(quantise_value(value, steps_per_unit=1024, max_steps=32_767))
        return quantised

    def store_vector(self, pair, vector):
        """Return how the pair's stored vector changed."""
        if self.is_coarse and vector and pair in self.vectors:
            differences = np.clip(np.float32(vector), -127 / 16, 127 / 16) - self.vectors[pair]
            if (abs(differences) < 1 / 16).all():
                return UNCHANGED
        previous_vector = self.vectors.pop(pair, None)
        if vector is not None and not math.isnan(vector[0]):
            self.vectors[pair] = self.quantise_vector(vector)
        if get_competing_values(previous_vector) != get_competing_values(self.vectors.get(pair)):
            return COMPETITION_CHANGED
        return UNCHANGED if previous_vector == self.vectors.get(pair) else VECTOR_CHANGED

    def get_pairs(self, vertex):
        return [pair for pair, vertices in self.vertices_by_pair.items() if vertex in vertices]

    def update_statistics(self, vertex, ignored_pair=None):
        """Recompute the statistics of `vertex` without `ignored_pair`, and return whether they changed."""
        pairs = [pair for pair in self.get_pairs(vertex) if pair in self.vectors and pair != ignored_pair]
        previous = self.statistics[vertex]
        self.statistics[vertex] = []
        for feature in range(RELATIVE_FEATURE_COUNT):
            values = sorted([self.vectors[pair][feature] for pair in pairs] + [0] * 5, reverse=True)
            baseline = math.floor(16 * fmean(values[1:5])) / 16
            self.statistics[vertex].append(Statistics(values[0], values[1], baseline))
        return self.statistics[vertex] != previous

    def compute_inputs(self, vector, vertices, log_population_size, is_stored):
        """Return the scorer's inputs. If `is_stored`, `vector` is in the statistics, and is not its own competitor."""
        inputs = list(vector)
        for feature, value in enumerate(vector[:RELATIVE_FEATURE_COUNT]):
            both_statistics = [self.statistics[vertex][feature] for vertex in vertices]
            for statistics in both_statistics:
                is_best = is_stored and value == statistics.best
                inputs.append(compute_margin(value, statistics.second_best if is_best else statistics.best))
            inputs.append(compute_margin(value, fmean(statistics.baseline for statistics in both_statistics)))
        return [*inputs, log_population_size / 3 - 2]


def get_competing_values(vector):
    return [max(value, 0) for value in (vector or [0] * FEATURE_COUNT)[:RELATIVE_FEATURE_COUNT]]


def quantise_value(value, steps_per_unit, max_steps):
    if math.isnan(value):
        return 0
    steps = round(float(np.float32(value)) * steps_per_unit)
    return min(max(steps, -max_steps), max_steps) / steps_per_unit


def compute_margin(value, competitor_value):
    return min(max(2 * (value - competitor_value), -MAX_MARGIN), MAX_MARGIN)


def generate_vector(rng):
    """Return a comparison vector with equal, negative, out-of-range and missing values among ordinary ones."""
    special_values = [0, 1, 1, -40, 40, math.nan]
    return [rng.choice(special_values) if rng.random() < 0.3 else rng.uniform(-0.5, 3) for _ in range(FEATURE_COUNT)]


def store_random_vectors(rng, store, reference, pairs):
    vectors = [generate_vector(rng) for _ in pairs]
    changed_vectors = [[*vector[:-1], vector[-1] + rng.choice([0, 0.04, 0.5])] for vector in vectors]
    for rows in (vectors, changed_vectors):
        changes = store.store_vectors(np.array(pairs, np.int64), np.array(rows).reshape(-1, FEATURE_COUNT))
        assert changes.tolist() == [reference.store_vector(*row) for row in zip(pairs, rows, strict=True)]


def replace_random_pairs(rng, graph):
    """Remove some pairs from `graph` and replace some candidate lists. Return the new pairs, which reuse indices."""
    existing_pairs = graph.get_all_pairs().tolist()
    graph.remove_pairs(np.array(rng.sample(existing_pairs, len(existing_pairs) // 8), np.int64))
    queries = rng.sample(range(ACCOUNT_COUNT), 12)
    rows = []
    for query in queries:
        eligible = [account for account in range(ACCOUNT_COUNT) if get_network(account) != get_network(query)]
        rows += [(query, candidate) for candidate in sorted(rng.sample(eligible, rng.randrange(14)), key=get_network)]
    new_pairs, _ = graph.replace_candidates(0, np.array(queries), CandidateLists(*np.array(rows).T.copy()))
    return new_pairs.tolist()


def assert_same_changed_vertices(rng, store, reference, vertices, ignore_pairs):
    if ignore_pairs:
        ignored_pairs = [rng.choice([-1, *reference.get_pairs(vertex)]) for vertex in vertices]
        changed = store.update_statistics(np.array(vertices), np.array(ignored_pairs))
    else:
        ignored_pairs = [None] * len(vertices)
        changed = store.update_statistics(np.array(vertices), NO_PAIRS)
    assert changed.tolist() == [
        vertex
        for vertex, ignored_pair in zip(vertices, ignored_pairs, strict=True)
        if reference.update_statistics(vertex, ignored_pair)
    ]


def assert_same_inputs(rng, store, reference):
    pairs = list(reference.vertices_by_pair)
    assert store.has_vectors(np.array(pairs)).tolist() == [pair in reference.vectors for pair in pairs]

    pairs = [pair for pair in pairs if pair in reference.vectors]
    vertices = [reference.vertices_by_pair[pair] for pair in pairs]
    log_sizes = [rng.uniform(1, 12) for _ in pairs]
    stored_vectors = [reference.vectors[pair] for pair in pairs]
    actual = store.build_inputs(np.array(pairs), np.array(log_sizes, np.float32))
    rows = zip(stored_vectors, vertices, log_sizes, strict=True)
    assert actual.shape == (len(pairs), count_inputs(FEATURE_COUNT, RELATIVE_FEATURE_COUNT))
    np.testing.assert_allclose(actual, [reference.compute_inputs(*row, is_stored=True) for row in rows], atol=1e-6)

    new_vectors = [rng.choice([vector, generate_vector(rng)]) for vector in stored_vectors]
    actual = store.build_inputs_from_vectors(np.array(new_vectors), np.array(vertices), np.array(log_sizes, np.float32))
    rows = zip(map(reference.quantise_vector, new_vectors), vertices, log_sizes, strict=True)
    np.testing.assert_allclose(actual, [reference.compute_inputs(*row, is_stored=False) for row in rows], atol=1e-6)


@pytest.mark.parametrize("is_coarse", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_statistics_and_inputs_equal_reference_under_updates_and_removals(seed, is_coarse):
    rng = Random(seed)
    graph = CandidateGraph(create_registry(ACCOUNT_COUNT), 1, MAX_PAIRS_PER_VERTEX)
    store = ComparisonStore(graph, FEATURE_COUNT, RELATIVE_FEATURE_COUNT, is_coarse)
    reference = ReferenceStore(is_coarse)
    for iteration in range(20):
        store_random_vectors(rng, store, reference, replace_random_pairs(rng, graph))
        pairs = graph.get_all_pairs()
        reference.vertices_by_pair = dict(zip(pairs.tolist(), graph.get_endpoints(pairs).tolist(), strict=True))

        store_random_vectors(rng, store, reference, rng.sample(pairs.tolist(), 10))
        missing_pairs = rng.sample(pairs.tolist(), 5)
        store.clear_vectors(np.array(missing_pairs))
        for pair in missing_pairs:
            reference.store_vector(pair, None)

        vertices = graph.get_all_vertices().tolist()
        assert_same_changed_vertices(rng, store, reference, vertices, ignore_pairs=iteration % 4 == 3)
        assert_same_inputs(rng, store, reference)
