"""Inputs and assertions that the reference tests of candidate generation share."""

from collections import defaultdict

import numpy as np
import pytest

from streamer.arrays import Ragged
from streamer.state.account_registry import AccountRegistry

NETWORK_COUNT = 3
NETWORKS = range(NETWORK_COUNT)


def get_network(account):
    return account % NETWORK_COUNT


def create_registry(account_count):
    """Return a registry of accounts 0 to `account_count` - 1, each on the network that `get_network` gives."""
    registry = AccountRegistry()
    registry.networks.extend(f"network{network}" for network in NETWORKS)
    add_accounts(registry, account_count)
    return registry


def add_accounts(registry, count):
    accounts = registry.register_keys(np.arange(len(registry), len(registry) + count))
    registry.network_indices[accounts] = get_network(accounts)


def create_ragged(rows, dtype):
    return Ragged.from_sizes([len(row) for row in rows], np.array([value for row in rows for value in row], dtype))


def sample_eligible_networks(rng, account_count):
    """Return, for each account, a random subset of the other networks: those on which it may have candidates."""
    return [
        {network for network in NETWORKS if network != get_network(account) and rng.random() < 0.8}
        for account in range(account_count)
    ]


def encode_network_masks(eligible_networks):
    return np.array([sum(1 << network for network in networks) for networks in eligible_networks])


def assert_top_k(candidate_lists, scores_by_query, eligible_networks, top_k):
    """Assert that each query lists its `top_k` best eligible candidates on each network, best first.

    `scores_by_query` maps a query account to the reference score of each candidate. Equal scores may come in any order.
    """
    actual = defaultdict(list)
    for query, candidate in zip(*(column.tolist() for column in candidate_lists), strict=True):
        actual[query, get_network(candidate)].append(candidate)

    eligible_scores = defaultdict(dict)
    for query, scores in scores_by_query.items():
        for candidate, score in scores.items():
            network = get_network(candidate)
            if network in eligible_networks[query] and get_network(query) in eligible_networks[candidate]:
                eligible_scores[query, network][candidate] = score

    assert eligible_scores, "no query has a candidate, so the comparison would be vacuous"
    assert actual.keys() == eligible_scores.keys()
    for key, scores in eligible_scores.items():
        candidates = actual[key]
        assert len(set(candidates)) == len(candidates)
        expected_scores = sorted(scores.values(), reverse=True)[:top_k]
        assert [scores.get(candidate) for candidate in candidates] == pytest.approx(expected_scores, rel=1e-5)
