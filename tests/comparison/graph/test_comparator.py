"""Compares the graph's adjacency, candidate search and comparison features with plain reference implementations.

An anchor link is a weighted match between accounts on two networks. Two accounts have a common neighbour if an anchor
link joins a neighbour of one to a neighbour of the other.
"""

import math
from collections import Counter, defaultdict
from itertools import permutations
from random import Random
from statistics import fmean

import numpy as np
import pytest

from streamer.comparison.graph.adjacency import (
    EDGE_FLAG_BITS,
    INCOMING,
    MAX_NEIGHBOURS,
    OUTGOING,
    SocialGraph,
    decode_embeddedness,
)
from streamer.comparison.graph.anchors import ANCHOR_LINK
from streamer.comparison.graph.comparator import MAX_VISITED_EDGES, GraphComparator
from streamer.comparison.network_statistics import NetworkStatistics
from tests.comparison.candidates import (
    NETWORK_COUNT,
    NETWORKS,
    assert_top_k,
    create_ragged,
    create_registry,
    encode_network_masks,
    get_network,
    sample_eligible_networks,
)

ACCOUNT_COUNT = 120
MAX_NON_HUB_DEGREE = 512
EMBEDDEDNESS_LEVELS = 15
MIN_ANCHORED_NEIGHBOURS = 3 * math.sinh(0.3)  # About 0.9: the limit of 0.3 applies to the scaled feature.
NETWORK_ACCOUNT_COUNTS = (40, 500, 9000)
NETWORK_DEGREE_SUMS = (300, 2000, 80_000)
EDGE_OVERLAP = ((0.5, 0.2, 0.7), (0.4, 0.5, 0.9), (0.1, 0.6, 0.5))
"""By source and target network, the probability that an edge of the source also exists on the target."""


class ReferenceGraph:
    def __init__(self):
        self.successors = defaultdict(set)
        self.predecessors = defaultdict(set)

    def set_successors(self, account, successors):
        """Replace the outgoing edges of `account`, and return the endpoints of each edge added or removed."""
        endpoints = []
        for target in self.successors[account] ^ successors:
            self.predecessors[target] ^= {account}
            endpoints += [account, target]
        self.successors[account] = successors
        return endpoints

    def get_neighbours(self, account):
        return self.successors[account] | self.predecessors[account]

    def get_degree(self, account):
        return len(self.get_neighbours(account))

    def get_direction(self, account, neighbour):
        return OUTGOING * (neighbour in self.successors[account]) | INCOMING * (neighbour in self.predecessors[account])

    def count_triangles(self, account, neighbour):
        if self.get_degree(neighbour) > MAX_NON_HUB_DEGREE:
            return 0
        return len(self.get_neighbours(account) & self.get_neighbours(neighbour))

    def compute_embeddedness(self, account, neighbour):
        """Return the square root of the cosine of both endpoints' other neighbours, quantised."""
        norm = math.sqrt(max(self.get_degree(account) - 1, 1) * max(self.get_degree(neighbour) - 1, 1))
        cosine = self.count_triangles(account, neighbour) / norm
        return math.floor(EMBEDDEDNESS_LEVELS * math.sqrt(cosine) + 0.5) / EMBEDDEDNESS_LEVELS

    def compute_node_features(self, account):
        """Return the log degree, the clustering coefficient without hubs, and the neighbours' mean log degree."""
        neighbours = self.get_neighbours(account)
        if not neighbours:
            return 0, 0, 0
        degrees = [self.get_degree(neighbour) for neighbour in neighbours]
        non_hub_count = sum(degree <= MAX_NON_HUB_DEGREE for degree in degrees)
        triangle_count = sum(self.count_triangles(account, neighbour) for neighbour in neighbours)
        clustering = triangle_count / max(non_hub_count * (len(neighbours) - 1), 1)
        return math.log1p(len(neighbours)), clustering, fmean(map(math.log1p, degrees))


class ReferenceComparator(ReferenceGraph):
    def __init__(self):
        super().__init__()
        self.anchors = defaultdict(dict)  # By account and anchor target, the weight. It is symmetric.

    def compute_idf(self, account):
        account_count = max(NETWORK_ACCOUNT_COUNTS[get_network(account)], 300)
        return math.log1p(account_count / (self.get_degree(account) + 1)) / 6

    def compute_anchor_probability(self, account, network):
        return min(sum(weight for target, weight in self.anchors[account].items() if get_network(target) == network), 1)

    def count_anchored_neighbours(self, account, network):
        return sum(self.compute_anchor_probability(neighbour, network) for neighbour in self.get_neighbours(account))

    def compute_squared_norm(self, account, network):
        return sum(
            self.compute_anchor_probability(neighbour, network) * self.compute_idf(neighbour) ** 2
            for neighbour in self.get_neighbours(account)
        )

    def score_candidates(self, query, max_visits):
        """Return the IDF-weighted count of common neighbours with each candidate, divided by the candidate's norm."""
        target_weights = defaultdict(float)
        for neighbour in self.get_neighbours(query):
            for target, weight in self.anchors[neighbour].items():
                target_weights[target] += weight * self.compute_idf(neighbour)

        scores = defaultdict(float)
        for target in self.select_targets(target_weights, max_visits):
            for candidate in self.get_neighbours(target):
                norm = math.sqrt(0.3 + sum(self.compute_squared_norm(candidate, network) for network in NETWORKS))
                scores[candidate] += target_weights[target] * self.compute_idf(target) / norm
        return scores

    def select_targets(self, target_weights, max_visits):
        """Return the anchor targets with the highest weight per edge, until their degrees exceed `max_visits`.

        Targets are taken in whole buckets, four to each power of two, and the first bucket with an edge always is.
        """
        buckets = defaultdict(list)
        for target, weight in target_weights.items():
            mantissa, exponent = math.frexp(min(weight / (self.get_degree(target) + 1), 1))
            buckets[exponent, math.floor(8 * mantissa)].append(target)

        selected = []
        visit_count = 0
        for _, targets in sorted(buckets.items(), reverse=True):
            edge_count = sum(map(self.get_degree, targets))
            if visit_count and visit_count + edge_count > max_visits:
                break
            visit_count += edge_count
            selected += targets
        return selected

    def compute_log_likelihood_ratio(self, account, other):
        """Return how much better a match than chance explains which neighbours of `account` are shared with `other`."""
        network = get_network(other)
        overlap = EDGE_OVERLAP[get_network(account)][network]
        total = 0
        for neighbour in self.get_neighbours(account):
            ratio = 1 - overlap * self.compute_anchor_probability(neighbour, network)
            for target in self.anchors[neighbour].keys() & self.get_neighbours(other):
                lift = 1 + NETWORK_DEGREE_SUMS[network] / (self.get_degree(target) * self.get_degree(other))
                ratio += overlap * self.anchors[neighbour][target] * lift
            total += math.log(ratio)
        return total

    def sum_over_common_neighbours(self, first, second):
        sums = Counter()
        for neighbour in self.get_neighbours(first):
            for target in self.anchors[neighbour].keys() & self.get_neighbours(second):
                weight = self.anchors[neighbour][target]
                first_embeddedness = self.compute_embeddedness(first, neighbour)
                second_embeddedness = self.compute_embeddedness(second, target)
                difference = abs(first_embeddedness - second_embeddedness)
                agreement = (0.3 + 3 * first_embeddedness * second_embeddedness) / (1 + 10 * difference)
                degree_product = (self.get_degree(neighbour) + 1) * (self.get_degree(target) + 1)
                sums["count"] += weight
                sums["confident_count"] += weight**4
                sums["dot_product"] += weight * self.compute_idf(neighbour) * self.compute_idf(target)
                sums["resource_allocation"] += weight / math.sqrt(degree_product)
                sums["first_embeddedness"] += weight * first_embeddedness
                sums["second_embeddedness"] += weight * second_embeddedness
                sums["embeddedness_difference"] += weight * difference
                sums["embeddedness_agreement"] += weight * agreement
                if self.get_direction(first, neighbour) != self.get_direction(second, target):
                    sums["direction_mismatch"] += weight
        return sums

    def compute_relative_node_features(self, account):
        """Return the node features, with the logarithm of the network's mean degree subtracted from both degrees."""
        network = get_network(account)
        baseline = math.log1p(NETWORK_DEGREE_SUMS[network] / NETWORK_ACCOUNT_COUNTS[network])
        log_degree, clustering, neighbour_log_degree = self.compute_node_features(account)
        return log_degree - baseline, clustering, neighbour_log_degree - baseline

    def compute_features(self, first, second):
        """Return the comparison vector of a pair, by feature name."""
        sums = self.sum_over_common_neighbours(first, second)
        count = sums["count"]
        features = {}
        squared_norms = []
        anchored_counts = []
        for side, account, other in (("first", first, second), ("second", second, first)):
            squared_norm = self.compute_squared_norm(account, get_network(other))
            anchored_count = self.count_anchored_neighbours(account, get_network(other))
            log_degree, clustering, _ = self.compute_relative_node_features(account)
            squared_norms.append(squared_norm)
            anchored_counts.append(anchored_count)
            features |= {
                f"{side}'s likelihood": scale_feature(self.compute_log_likelihood_ratio(account, other), 12, 3),
                f"{side}'s share": scale_feature(2 * sums["dot_product"] / (squared_norm + 0.1), 4, 4),
                f"{side}'s linked friends": scale_feature(anchored_count, 3, 1),
                f"{side}'s closeness": scale_feature(sums[f"{side}_embeddedness"] / (count + 0.3), 1, 4),
                f"{side}'s other friends": scale_feature(max(self.get_degree(account) - count, 0), 1, 0.5),
                f"{side}'s other linked friends": scale_feature(max(anchored_count - count, 0), 0.5, 0.5),
                f"{side}'s degree": log_degree / 2,
                f"{side}'s clustering": clustering,
            }

        cosine = sums["dot_product"] / math.sqrt(math.prod(squared_norm + 0.3 for squared_norm in squared_norms))
        is_missing = count == 0 and min(anchored_counts) < MIN_ANCHORED_NEIGHBOURS
        features |= {
            "cosine": math.nan if is_missing else scale_feature(cosine, 0.05, 1),
            "rare friends": scale_feature(sums["resource_allocation"], 0.04, 1),
            "friends as close": scale_feature(sums["embeddedness_agreement"], 0.5, 1),
            "friends": scale_feature(count, 0.5, 1),
            "sure friends": scale_feature(sums["confident_count"], 0.5, 1),
            "other direction": scale_feature(2 * sums["direction_mismatch"] / (count + 1), 4, 4),
            "closeness differs": scale_feature(sums["embeddedness_difference"] / (count + 0.3), 0.1, 1),
            "friends more or fewer": scale_feature(abs(self.get_degree(first) - self.get_degree(second)), 0.5, 0.5),
        }
        for name, first_value, second_value in zip(
            ("degree", "clustering", "neighbours' degree"),
            self.compute_relative_node_features(first),
            self.compute_relative_node_features(second),
            strict=True,
        ):
            features[f"{name} differs"] = math.sqrt(abs(first_value - second_value))
        return features


def scale_feature(value, unit, gain):
    return gain * math.asinh(value / unit)


def generate_successors(rng):
    """Return new outgoing edges, within its network, for a random third of the accounts. Some lose all of theirs."""
    successors = {}
    for account in rng.sample(range(ACCOUNT_COUNT), ACCOUNT_COUNT // 3):
        same_network = range(get_network(account), ACCOUNT_COUNT, NETWORK_COUNT)
        successors[account] = set(rng.sample(same_network, rng.choice([0, 0, 1, 3, 6, 15]))) - {account}
    return successors


def update_graphs(graph, reference, successors, account_count):
    """Apply `successors` to both graphs, and assert that they report the same changes."""
    changed = graph.update_edges(
        np.array(list(successors)), create_ragged(successors.values(), np.int64), account_count
    )
    change_counts = Counter()
    for account, targets in successors.items():
        change_counts.update(reference.set_successors(account, targets))
    expected = {account: count / max(reference.get_degree(account), 1) for account, count in change_counts.items()}
    actual = dict(zip(changed.account_indices.tolist(), changed.changed_fractions.tolist(), strict=True))
    assert actual == pytest.approx(expected)


def assert_same_adjacency(graph, reference, account_count):
    graph.refresh_node_features(np.arange(account_count), np.ones(account_count, bool))
    for account in range(account_count):
        neighbours = reference.get_neighbours(account)
        assert sorted(graph.get_neighbours(account).tolist()) == sorted(neighbours)
        assert graph.degrees[account] == len(neighbours)
        assert graph.node_features[account].tolist() == pytest.approx(
            reference.compute_node_features(account), rel=1e-5
        )
        for edge in graph.adjacency.view.get_row(account).tolist():
            neighbour = edge >> EDGE_FLAG_BITS
            assert edge & (INCOMING | OUTGOING) == reference.get_direction(account, neighbour)
            assert decode_embeddedness(edge) == pytest.approx(reference.compute_embeddedness(account, neighbour))


def generate_anchor_updates(rng, anchors):
    """Return `anchors` with random links removed, added and reweighted."""
    updated = defaultdict(dict, {account: dict(targets) for account, targets in anchors.items()})
    for account in rng.sample(range(ACCOUNT_COUNT), 20):
        for target in updated.pop(account, {}):
            del updated[target][account]
    for _ in range(50):
        account, target = rng.sample(range(ACCOUNT_COUNT), 2)
        if get_network(account) != get_network(target):
            weight = rng.uniform(0.05, 1)
            updated[account][target] = weight
            updated[target][account] = weight
    return updated


def update_anchors(comparator, reference, anchors):
    """Apply `anchors` to both comparators, and assert that the same change accumulates at each neighbour."""
    all_accounts = np.arange(ACCOUNT_COUNT)
    changed = [account for account in range(ACCOUNT_COUNT) if anchors[account] != reference.anchors[account]]
    comparator.reset_residuals(all_accounts)
    rows = create_ragged([anchors[account].items() for account in changed], ANCHOR_LINK)
    comparator.set_anchors(np.array(changed), rows, np.zeros(len(changed), np.int64))

    expected_residuals = [0] * ACCOUNT_COUNT
    for account in changed:
        old = reference.anchors[account]
        new = anchors[account]
        distance = sum(abs(new.get(target, 0) - old.get(target, 0)) for target in old | new)
        for neighbour in reference.get_neighbours(account):
            expected_residuals[neighbour] += distance * reference.compute_idf(account)
    reference.anchors = anchors
    assert comparator.residuals[all_accounts].tolist() == pytest.approx(expected_residuals, rel=1e-4)


def generate_comparator_states(rng):
    """Yield a `GraphComparator` and its reference after each of several rounds of random edge and anchor updates."""
    statistics = NetworkStatistics({})
    statistics.account_counts[:NETWORK_COUNT] = NETWORK_ACCOUNT_COUNTS
    statistics.degree_sums[:NETWORK_COUNT] = NETWORK_DEGREE_SUMS
    statistics.edge_overlap[:NETWORK_COUNT, :NETWORK_COUNT] = EDGE_OVERLAP
    comparator = GraphComparator(create_registry(ACCOUNT_COUNT), statistics)
    reference = ReferenceComparator()
    all_accounts = np.arange(ACCOUNT_COUNT)
    comparator.update_accounts(all_accounts, {"ties": create_ragged([[]] * ACCOUNT_COUNT, np.int64)})
    for _ in range(6):
        successors = generate_successors(rng)
        comparator.update_accounts(np.array(list(successors)), {"ties": create_ragged(successors.values(), np.int64)})
        for account, targets in successors.items():
            reference.set_successors(account, targets)
        update_anchors(comparator, reference, generate_anchor_updates(rng, reference.anchors))
        comparator.refresh_statistics(all_accounts, np.ones(ACCOUNT_COUNT, bool))
        yield comparator, reference


@pytest.mark.parametrize("seed", range(3))
def test_adjacency_equals_reference_under_updates_and_removals(seed):
    rng = Random(seed)
    graph = SocialGraph()
    reference = ReferenceGraph()
    for _ in range(10):
        update_graphs(graph, reference, generate_successors(rng), ACCOUNT_COUNT)
        assert_same_adjacency(graph, reference, ACCOUNT_COUNT)


@pytest.mark.parametrize("hub_degree", [MAX_NON_HUB_DEGREE, MAX_NON_HUB_DEGREE + 1])
def test_clustering_and_embeddedness_exclude_hubs(hub_degree):
    graph = SocialGraph()
    reference = ReferenceGraph()
    successors = {account: {0, account - 1} for account in range(1, hub_degree + 1)}
    update_graphs(graph, reference, successors, hub_degree + 1)
    assert_same_adjacency(graph, reference, hub_degree + 1)


def test_followers_above_the_neighbour_limit_count_only_towards_the_degree():
    follower_count = MAX_NEIGHBOURS + 50
    followed_account = follower_count + 1
    successors = [[followed_account], *[[0]] * follower_count]
    graph = SocialGraph()
    graph.update_edges(np.arange(len(successors)), create_ragged(successors, np.int64), followed_account + 1)
    assert graph.degrees[0] == follower_count
    assert len(graph.get_neighbours(0)) == MAX_NEIGHBOURS
    assert followed_account in graph.get_neighbours(0)


@pytest.mark.parametrize("max_visits", [1, 40, MAX_VISITED_EDGES])
def test_search_equals_reference_under_updates_and_removals(max_visits, monkeypatch):
    monkeypatch.setattr("streamer.comparison.graph.comparator.MAX_VISITED_EDGES", max_visits)
    rng = Random(max_visits)
    for comparator, reference in generate_comparator_states(rng):
        queries = rng.sample(range(ACCOUNT_COUNT), 40)
        eligible_networks = sample_eligible_networks(rng, ACCOUNT_COUNT)
        top_k = rng.choice([1, 4, 40])
        candidate_lists = comparator.find_candidates(np.array(queries), encode_network_masks(eligible_networks), top_k)
        expected_scores = {query: reference.score_candidates(query, max_visits) for query in queries}
        assert_top_k(candidate_lists, expected_scores, eligible_networks, top_k)


@pytest.mark.parametrize("seed", range(3))
def test_comparison_features_equal_reference_under_updates_and_removals(seed):
    rng = Random(seed)
    for comparator, reference in generate_comparator_states(rng):
        accounts = [account for account in range(ACCOUNT_COUNT) if reference.get_degree(account)]
        all_pairs = [pair for pair in permutations(accounts, 2) if get_network(pair[0]) != get_network(pair[1])]
        pairs = sorted(rng.sample(all_pairs, 200))
        rows = comparator.compare_pairs(*np.array(pairs).T.copy())
        for pair, row in zip(pairs, rows.tolist(), strict=True):
            actual = dict(zip(comparator.feature_names, row, strict=True))
            assert actual == pytest.approx(reference.compute_features(*pair), abs=1e-3, nan_ok=True)
