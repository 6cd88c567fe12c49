"""Normalisation against exact probabilities, and the pruned pairs of a candidate graph."""

from random import Random

import numpy as np
import pytest

from streamer.arrays import union_sorted
from streamer.arrays.candidate_lists import CandidateLists
from streamer.assignment.candidate_graph import CandidateGraph
from streamer.assignment.sinkhorn import SinkhornNormalizer
from tests.comparison.candidates import create_registry, get_network

ACCOUNT_COUNT = 30
PRUNING_THRESHOLD = -6


def create_graph(pruning_threshold):
    graph = CandidateGraph(create_registry(ACCOUNT_COUNT), kind_count=1, max_degree=6)
    graph.pruning_threshold = pruning_threshold
    return graph


def list_accounts(network):
    return [account for account in range(ACCOUNT_COUNT) if get_network(account) == network]


def replace_candidates(graph, query, candidates):
    lists = CandidateLists(np.full(len(candidates), query), np.array(candidates, np.int64))
    new_pairs, _ = graph.replace_candidates(0, np.array([query]), lists)
    return new_pairs


def normalize_odds(normalizer, pairs, log_odds):
    vertices = union_sorted(normalizer.set_log_odds(pairs, np.array(log_odds, np.float32)))
    normalizer.update_vertex_sums(union_sorted(vertices, *normalizer.run_sweeps(vertices, 100)))
    normalizer.update_probabilities(pairs, slope=1, intercept=0)


@pytest.mark.parametrize("pruning_threshold", [-np.inf, PRUNING_THRESHOLD])
def test_candidates_of_one_account_share_its_probability_by_their_odds(pruning_threshold):
    graph = create_graph(pruning_threshold)
    normalizer = SinkhornNormalizer(graph)
    pairs = replace_candidates(graph, 0, list_accounts(get_network(1))[:4])
    normalizer.reset_pairs(pairs)
    log_odds = np.array([-1, -2, -7, -9])
    normalize_odds(normalizer, pairs, log_odds)
    assert graph.probabilities[pairs] == pytest.approx(np.exp(log_odds) / (1 + np.exp(log_odds).sum()), rel=0.25)

    previous_probabilities = graph.probabilities[pairs]
    normalize_odds(normalizer, pairs[:1], [8])
    if pruning_threshold == PRUNING_THRESHOLD:  # A new match lowers its pruned competitors, which are not rescored.
        assert (graph.probabilities[pairs[2:]] < previous_probabilities[2:] / 10).all()
    assert graph.probabilities[pairs[0]] > 0.99


def test_unpruned_pairs_follow_the_scores_under_random_updates():
    rng = Random(0)
    graph = create_graph(PRUNING_THRESHOLD)
    for _ in range(300):
        query = rng.randrange(ACCOUNT_COUNT)
        replace_candidates(graph, query, rng.sample(list_accounts(get_network(query + 1)), rng.randrange(5)))
        pairs = graph.get_all_pairs().tolist()
        removed_pairs = rng.sample(pairs, len(pairs) // 20)
        graph.remove_pairs(np.array(removed_pairs, np.int64))
        pairs = graph.get_all_pairs()
        scored_pairs = np.array(rng.sample(pairs.tolist(), len(pairs) // 3), np.int64)
        graph.set_scores(scored_pairs, np.array([rng.uniform(-10, 0) for _ in scored_pairs]))

        endpoints = graph.get_endpoints(pairs)
        for vertex in graph.get_all_vertices().tolist():
            expected_pairs = pairs[(endpoints == vertex).any(axis=1)]
            assert graph.get_pairs_at(np.array([vertex])).tolist() == expected_pairs.tolist()
            expected_pairs = expected_pairs[graph.scores[expected_pairs] > PRUNING_THRESHOLD]
            assert graph.get_unpruned_pairs_at(np.array([vertex])).tolist() == expected_pairs.tolist()
