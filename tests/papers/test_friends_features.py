"""Tests the friends paper's circles, features and weights against worked examples and NetworkX."""

import networkx as nx
import numpy as np
import pytest

from streamer.papers.friends.features import FEATURE_NAMES, FriendshipFeatures, compute_clustering_similarities
from streamer.papers.friends.graph import MAX_CLIQUE_NEIGHBOURS
from streamer.papers.friends.weights import compute_weighted_similarity, fit_feature_weights
from tests.papers.graphs import build_friendship_graph

TRIANGLE_WITH_PATH = nx.Graph([(0, 1), (0, 2), (1, 2), (0, 3), (3, 4)])
NODE_COUNT = 150
HOP_COUNTS = range(1, 5)
OVERLAP_FEATURE_COUNT = 38


def generate_reference_graph(seed):
    reference_graph = nx.powerlaw_cluster_graph(NODE_COUNT, 3, 0.7, seed)
    reference_graph.remove_edges_from(list(reference_graph.edges)[::4])
    return reference_graph


def build_reference_sets(reference_graph, graph, node, anchor_nodes):
    """Return, by family and hop count, the indices of the anchors in the set of `node`, without its own anchor."""
    distances = nx.single_source_shortest_path_length(reference_graph, node, max(HOP_COUNTS))
    node_sets = {}
    for hop_count in HOP_COUNTS:
        node_sets["friends", hop_count] = {other for other, distance in distances.items() if distance == hop_count}
    for family, circles in (("largest", graph.largest_circles), ("smallest", graph.smallest_circles)):
        reached = {node}
        for hop_count in HOP_COUNTS:
            reached = {member for other in reached for member in circles.get_row(other).tolist()}
            node_sets[family, hop_count] = reached
    return {
        key: {index for index, anchor_node in enumerate(anchor_nodes) if anchor_node in members - {node}}
        for key, members in node_sets.items()
    }


def test_clustering_equals_worked_example():
    graph = build_friendship_graph(TRIANGLE_WITH_PATH)
    np.testing.assert_allclose(graph.clustering, [1 / 3, 1, 1, 0, 0])
    assert graph.average_clustering[0] == pytest.approx((1 / 3 + 1 + 1 + 0) / 4)
    similarities = compute_clustering_similarities(np.array([0.2, 0]), np.array([0.5, 0]))
    np.testing.assert_allclose(similarities, [[0.7, 1], [0.4, 0]])


def test_overlaps_equal_worked_example():
    tree = nx.Graph([(0, 1), (0, 2), (0, 4), (4, 3)])
    graphs = (build_friendship_graph(TRIANGLE_WITH_PATH), build_friendship_graph(tree))
    features = FriendshipFeatures(graphs, np.array([[1, 2, 3, 4]] * 2))
    actual = dict(zip(FEATURE_NAMES, features.compute_features(np.array([0]), np.array([0]))[0], strict=True))
    assert len(actual) == 40
    assert [actual[f"friends {code}"] for code in (11, 12, 21, 22)] == pytest.approx([2 / 3, 1, 1, 0])
    assert actual["smallest 11"] == 0


@pytest.mark.parametrize("seed", range(3))
def test_circles_and_clustering_equal_networkx(seed):
    reference_graph = generate_reference_graph(seed)
    graph = build_friendship_graph(reference_graph)
    clique_sizes = nx.node_clique_number(reference_graph)
    for node in reference_graph:
        largest_circle = graph.largest_circles.get_row(node).tolist()
        size = len(largest_circle)
        assert node in largest_circle
        assert size == clique_sizes[node]
        assert reference_graph.subgraph(largest_circle).number_of_edges() == size * (size - 1) // 2

        cliques = nx.find_cliques(reference_graph, [node])
        triangle_members = {member for clique in cliques if len(clique) > 2 for member in clique}
        assert sorted(graph.smallest_circles.get_row(node)) == sorted(triangle_members)
        assert graph.clustering[node] == pytest.approx(nx.clustering(reference_graph, node))


def test_overlaps_equal_reference_and_exclude_the_anchors_of_the_compared_nodes():
    rng = np.random.default_rng(0)
    first_reference = generate_reference_graph(3)
    second_reference = generate_reference_graph(4)
    first_graph = build_friendship_graph(first_reference)
    second_graph = build_friendship_graph(second_reference)
    anchors = np.array([rng.permutation(NODE_COUNT)[:100] for _ in range(2)])
    pairs = np.hstack([anchors[:, :15], rng.integers(NODE_COUNT, size=(2, 15))])

    rows = FriendshipFeatures((first_graph, second_graph), anchors).compute_features(*pairs)

    for (first_node, second_node), row in zip(pairs.T, rows, strict=True):
        first_sets = build_reference_sets(first_reference, first_graph, first_node, anchors[0])
        second_sets = build_reference_sets(second_reference, second_graph, second_node, anchors[1])
        for name, actual in zip(FEATURE_NAMES[:OVERLAP_FEATURE_COUNT], row, strict=False):
            family, code = name.split()
            first_hop_count, second_hop_count = map(int, code)
            first = first_sets[family, first_hop_count]
            second = second_sets[family, second_hop_count]
            assert actual == pytest.approx(len(first & second) / max(min(len(first), len(second)), 1)), name


def test_clique_size_is_limited():
    graph = build_friendship_graph(nx.complete_graph(100))
    assert set(graph.largest_circles.size) == {MAX_CLIQUE_NEIGHBOURS + 1}


def test_one_gradient_step_equals_worked_example(monkeypatch):
    monkeypatch.setattr("streamer.papers.friends.weights.STEP_COUNT", 1)
    features = np.array([[1, 0.5], [0, 1]])
    targets = np.array([1, 0])
    np.testing.assert_allclose(compute_weighted_similarity(features, np.array([0.5, 0.5])), [0.75, 0.5])
    gradient = np.array([-0.25 * 1 + 0.5 * 0, -0.25 * 0.5 + 0.5 * 1]) / 2
    max_eigenvalue = (9 + 17**0.5) / 16  # Of the Hessian, [[4, 2], [2, 5]] / 8.
    np.testing.assert_allclose(fit_feature_weights(features, targets), 0.5 - gradient / max_eigenvalue)


def test_gradient_descent_finds_the_optimal_weights_between_zero_and_one():
    np.testing.assert_allclose(fit_feature_weights(np.eye(3), np.array([0.3, -1, 2])), [0.3, 0, 1])
