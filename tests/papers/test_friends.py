"""Tests the friends method in the engine, and its FRUI baseline."""

from collections import Counter
from itertools import product

import networkx as nx
import numpy as np
import pytest

from streamer.engine import Engine
from streamer.errors import StreamerError
from streamer.papers.friends import features
from streamer.papers.friends.frui import link_with_frui
from streamer.settings import Settings
from tests.papers.graphs import build_friendship_graph

ACCOUNT_COUNT = 200
LABEL_INTERVAL = 3
TRUE_GRAPH = nx.powerlaw_cluster_graph(ACCOUNT_COUNT, 5, 0.5, 1)


def generate_follows():
    """Return the follows of networks "a" and "b". Each has its own random 90% of the edges of TRUE_GRAPH."""
    follows = []
    for network in ("a", "b"):
        rng = np.random.default_rng(list(network.encode()))
        for source, target in TRUE_GRAPH.edges:
            if rng.random() < 0.9:
                follows.append({"type": "follow", "network": network, "account": source, "target": target})
    return follows


def build_label(account, same=True):
    """Return a label between the accounts with this id on both networks."""
    return {
        "type": "label",
        "network": "a",
        "account": account,
        "other_network": "b",
        "other_account": account,
        "same": same,
    }


def run_engine(events):
    engine = Engine(Settings(method="friends", threshold=0.5))
    assert not engine.add(events)
    engine.settle()
    return engine


def get_matches(engine):
    return {(match.account, match.other_account) for match in engine.tables["matches"].values() if match.network == "a"}


@pytest.fixture(scope="module")
def events():
    return generate_follows() + [build_label(account) for account in range(0, ACCOUNT_COUNT, LABEL_INTERVAL)]


def test_two_samples_of_one_graph_are_linked_from_a_third_of_the_labels_in_any_order(events):
    engine = run_engine(events)
    matches = get_matches(engine)
    correct_accounts = sorted(first for first, second in matches if first == second)
    assert len(correct_accounts) > 0.85 * len(matches) > 110
    assert get_matches(run_engine(events[::-1])) == matches

    unlabelled_account = next(account for account in correct_accounts if int(account) % LABEL_INTERVAL)
    explanation = engine.linker.explain(engine.key("a", unlabelled_account), engine.key("b", unlabelled_account))
    assert explanation.evidence[0].weight > 0


def test_rejected_pairs_and_undiscoverable_accounts_are_not_matched(events):
    rejection = build_label(100, same=False)
    opt_out = {"type": "profile", "network": "b", "account": 101, "discoverable": False}
    removed_matches = get_matches(run_engine(events)) - get_matches(run_engine([*events, rejection, opt_out]))
    assert {("100", "100"), ("101", "101")} <= removed_matches


@pytest.mark.parametrize(("labels", "expected"), [([], set()), ([build_label(0)], {("0", "0")})], ids=["0", "1"])
def test_too_few_labels_give_no_false_matches(labels, expected):
    assert get_matches(run_engine(generate_follows() + labels)) == expected


def build_name_profiles(accounts):
    """Return profiles that give these accounts the same rare handle on both networks."""
    return [
        {"type": "profile", "network": network, "account": account, "handle": f"zorvath{account}quill"}
        for account in accounts
        for network in ("a", "b")
    ]


def test_equal_rare_names_are_anchor_links_without_labels():
    matches = get_matches(run_engine(generate_follows() + build_name_profiles(range(0, ACCOUNT_COUNT, LABEL_INTERVAL))))
    assert sum(first == second for first, second in matches) > 0.85 * len(matches) > 110


def test_a_name_that_two_accounts_of_one_network_have_is_no_anchor_link():
    profiles = build_name_profiles(range(0, ACCOUNT_COUNT - 1, LABEL_INTERVAL))
    copies = [profile | {"account": profile["account"] + 1} for profile in profiles if profile["network"] == "b"]
    assert get_matches(run_engine(generate_follows() + profiles + copies)) == set()


def test_labels_beyond_the_bitmap_memory_limit_raise_an_error(events, monkeypatch):
    monkeypatch.setattr(features, "MAX_BITMAP_BYTES", 10_000)
    with pytest.raises(StreamerError, match="67 labels are too many"):
        run_engine(events)


def count_common_neighbours(first_graph, second_graph, anchors):
    """Return the number of anchored common neighbours of each unlinked pair that has any."""
    counts = Counter()
    for source, target in anchors.items():
        for first, second in product(first_graph[source], second_graph[target]):
            if first not in anchors and second not in anchors.values():
                counts[first, second] += 1
    return counts


def test_frui_equals_a_reference_that_recounts_after_each_link():
    first_graph = nx.gnp_random_graph(40, 0.15, seed=1)
    second_graph = nx.gnp_random_graph(40, 0.15, seed=2)
    anchors = {node: node for node in range(5)}
    friends = (build_friendship_graph(first_graph).friends, build_friendship_graph(second_graph).friends)
    links, _ = link_with_frui(friends, np.array([list(anchors), list(anchors.values())]))

    expected = []
    while counts := count_common_neighbours(first_graph, second_graph, anchors):
        first, second = min(counts, key=lambda pair: (-counts[pair], pair))
        anchors[first] = second
        expected.append([first, second, counts[first, second]])
    assert links.tolist() == expected
