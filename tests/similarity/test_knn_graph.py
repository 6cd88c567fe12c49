"""The k-NN graph, with dense cosines as the reference implementation."""

import math

import numpy as np

from streamer.similarity.knn_graph import (
    FULL_SEARCH_SQUARED_DISTANCE,
    MAX_EXACT_SEARCH_ROWS,
    MIN_SEARCH_EFFORT,
    NEIGHBOUR_COUNT,
    KnnGraph,
)
from streamer.similarity.vectors import (
    EMBEDDING_SCALE,
    EMBEDDING_SIZE,
    TERM_TABLE_SIZE,
    TERM_WEIGHT_BITS,
    TERM_WEIGHT_SCALE,
    VECTOR_DTYPE,
    compute_similarities,
)

VOCABULARY_SIZE = 500
TERMS_PER_VECTOR = 4


def generate_centres(rng, cluster_count):
    return rng.normal(size=(cluster_count, EMBEDDING_SIZE))


def generate_vectors(rng, count, centres):
    embeddings = centres[rng.integers(len(centres), size=count)] + 0.3 * rng.normal(size=(count, EMBEDDING_SIZE))
    vectors = np.zeros(count, VECTOR_DTYPE)
    vectors["embedding"] = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True) * 0.8 * EMBEDDING_SCALE
    for terms in vectors["terms"]:
        # All hashes collide in the term table.
        hashes = rng.choice(VOCABULARY_SIZE, TERMS_PER_VECTOR, replace=False) * TERM_TABLE_SIZE
        weights = rng.integers(40, 76, TERMS_PER_VECTOR)
        terms[:TERMS_PER_VECTOR] = hashes << TERM_WEIGHT_BITS | weights
    return vectors


def compute_dense_cosines(vectors):
    term_weights = np.zeros((len(vectors), VOCABULARY_SIZE))
    for row, terms in enumerate(vectors["terms"][:, :TERMS_PER_VECTOR]):
        hashes, weights = np.divmod(terms, 1 << TERM_WEIGHT_BITS)
        term_weights[row, hashes // TERM_TABLE_SIZE] = weights / TERM_WEIGHT_SCALE
    dense_vectors = np.hstack([vectors["embedding"] / EMBEDDING_SCALE, term_weights])
    return dense_vectors @ dense_vectors.T


def search_until_converged(graph):
    while not graph.is_converged:
        graph.search_pending_rows(50)


def test_similarity_agrees_with_dense_cosine():
    rng = np.random.default_rng(1)
    vectors = generate_vectors(rng, 40, generate_centres(rng, 3))
    first_rows, second_rows = np.indices((40, 40)).reshape(2, -1)
    expected = (1 + compute_dense_cosines(vectors).ravel()) / 2
    np.testing.assert_allclose(compute_similarities(vectors, first_rows, second_rows), expected)


def test_small_graph_stays_exact_across_updates_and_removals():
    row_count = 80
    rows = np.arange(row_count)
    rng = np.random.default_rng(2)
    centres = generate_centres(rng, 5)
    vectors = generate_vectors(rng, row_count, centres)
    is_present = np.ones(row_count, bool)
    graph = KnnGraph()
    graph.set_vectors(rows, vectors)
    for _ in range(150):
        updated_rows, removed_rows = np.split(rng.choice(row_count, 5, replace=False), [3])
        vectors[updated_rows] = generate_vectors(rng, len(updated_rows), centres)
        is_present[updated_rows] = True
        is_present[removed_rows] = False
        graph.set_vectors(updated_rows, vectors[updated_rows])
        graph.remove_rows(removed_rows)
        neighbours, _ = graph.read_neighbours(rows)
        assert not np.isin(neighbours, removed_rows).any()
        if rng.random() < 0.5:
            graph.search_pending_rows(2)
            continue

        search_until_converged(graph)
        is_eligible = np.outer(is_present, is_present) & ~np.eye(row_count, dtype=bool)
        all_cosines = np.maximum(compute_dense_cosines(vectors) * is_eligible, 0)
        expected = -np.sort(-all_cosines)[:, :NEIGHBOUR_COUNT]
        _, cosines = graph.read_neighbours(rows)
        np.testing.assert_allclose(cosines, expected, atol=1e-6)


def test_approximate_search_has_high_recall():
    row_count = MAX_EXACT_SEARCH_ROWS + 1000
    rng = np.random.default_rng(3)
    vectors = generate_vectors(rng, row_count, generate_centres(rng, 30))
    graph = KnnGraph()
    graph.set_vectors(np.arange(row_count), vectors)
    search_until_converged(graph)
    expected = np.argsort(-compute_dense_cosines(vectors) * (1 - np.eye(row_count)))[:, :NEIGHBOUR_COUNT]
    neighbours, _ = graph.read_neighbours(np.arange(row_count))
    recall = (neighbours[:, :, None] == expected[:, None, :]).any(2).mean()
    assert recall > 0.85


def test_unchanged_vector_causes_no_search_or_change():
    rows = np.arange(20)
    rng = np.random.default_rng(4)
    vectors = generate_vectors(rng, len(rows), generate_centres(rng, 2))
    graph = KnnGraph()
    graph.set_vectors(rows, vectors)
    search_until_converged(graph)
    graph.read_neighbours(rows)
    graph.set_vectors(rows, vectors)
    assert graph.is_converged
    assert not len(graph.pop_changed_rows(len(rows)))


def test_small_moves_update_cosines_at_once_and_cause_a_search_only_when_they_add_up():
    rng = np.random.default_rng(5)
    vectors = generate_vectors(rng, MAX_EXACT_SEARCH_ROWS + 1, generate_centres(rng, 30))
    graph = KnnGraph()
    graph.set_vectors(np.arange(len(vectors)), vectors)
    search_until_converged(graph)
    rows = np.array([0])
    step = int(0.1 * EMBEDDING_SCALE)
    expected_move_count = MIN_SEARCH_EFFORT * FULL_SEARCH_SQUARED_DISTANCE / (step / EMBEDDING_SCALE) ** 2
    for move in range(1, math.ceil(expected_move_count) + 1):
        vectors["embedding"][0, 0] += step * (-1) ** move
        graph.set_vectors(rows, vectors[rows])
        [neighbours], [cosines] = graph.read_neighbours(rows)
        expected = compute_similarities(vectors, rows.repeat(NEIGHBOUR_COUNT), neighbours.astype(np.int64))
        np.testing.assert_allclose((1 + cosines) / 2, expected, atol=1e-6)
        assert graph.is_converged == (move < expected_move_count)
