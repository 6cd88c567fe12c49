"""Incremental clustering of matches into identities."""

import networkx as nx
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.clustering.identities import IdentityClusterer
from streamer.outputs import Match, Output


class SubscribedClusterer(IdentityClusterer):
    """A clusterer, and in `table` the table that its changes build from the `published` identities."""

    def __init__(self, published=()):
        super().__init__()
        self.table = {identity.id: identity for identity in published}
        self.load_identities(published)

    def apply_outputs(self, *arguments):
        changes = super().apply_outputs(*arguments)
        for _, key, identity in changes:
            assert identity != self.table.pop(key, None)
            if identity:
                self.table[key] = identity
        return changes


def build_match_outputs(first_name, second_name, probability=0.95):
    outputs = []
    for name, other_name in ((first_name, second_name), (second_name, first_name)):
        match = Match(*name.split("/", 1), *other_name.split("/", 1), probability, {}, "m")
        outputs.append(Output("matches", f"{name}/{match.other_network}", match))
    return outputs


def build_tombstones(first_name, second_name):
    return [output._replace(value=None) for output in build_match_outputs(first_name, second_name)]


def format_names(members):
    return [f"{member.network}/{member.account}" for member in members]


def get_clusters(clusterer):
    return sorted(format_names(identity.accounts) for identity in clusterer.table.values())


def test_id_is_stable_across_growth_and_a_restart():
    clusterer = SubscribedClusterer()
    [created] = clusterer.apply_outputs(build_match_outputs("b/1", "c/x/y"))
    [extended] = clusterer.apply_outputs(build_match_outputs("a/1", "b/1"))
    assert extended.key == created.key
    assert format_names(extended.value.accounts) == ["a/1", "b/1", "c/x/y"]

    restarted = SubscribedClusterer(clusterer.table.values())
    assert restarted.apply_outputs(build_match_outputs("a/1", "b/1") + build_match_outputs("b/1", "c/x/y")) == []


def test_restart_withdraws_identities_whose_matches_were_removed():
    [published] = SubscribedClusterer().apply_outputs(build_match_outputs("a/1", "b/1"))
    assert SubscribedClusterer([published.value]).apply_outputs([]) == [Output("identities", published.key, None)]


def test_larger_of_two_merging_identities_keeps_its_id():
    clusterer = SubscribedClusterer()
    [smaller] = clusterer.apply_outputs(build_match_outputs("a/1", "b/1"))
    [larger] = clusterer.apply_outputs(build_match_outputs("c/1", "d/1") + build_match_outputs("d/1", "e/1"))
    changes = clusterer.apply_outputs(build_match_outputs("b/1", "c/1"))
    assert [(change.key, change.value is None) for change in changes] == [(smaller.key, True), (larger.key, False)]
    assert changes[0].merged_into == larger.key


def test_identity_that_loses_an_account_to_another_is_not_merged_into_it():
    clusterer = SubscribedClusterer()
    [dissolved] = clusterer.apply_outputs(build_match_outputs("a/1", "b/1"))
    clusterer.apply_outputs(build_match_outputs("c/1", "d/1") + build_match_outputs("d/1", "e/1"))
    tombstone, _ = clusterer.apply_outputs(build_tombstones("a/1", "b/1") + build_match_outputs("a/1", "c/1"))
    assert (tombstone.key, tombstone.merged_into) == (dissolved.key, None)


def test_lowest_probability_edge_on_a_path_between_two_accounts_of_one_network_is_left_out():
    path = [("a/1", "b/1", 0.99), ("b/1", "c/1", 0.91), ("c/1", "a/2", 0.97)]
    clusterer = SubscribedClusterer()
    changes = clusterer.apply_outputs([output for edge in path for output in build_match_outputs(*edge)])
    assert get_clusters(clusterer) == [["a/1", "b/1"], ["a/2", "c/1"]]
    assert [list(map(format_names, change.value.left_out)) for change in changes] == [[["b/1", "c/1"]]] * 2


def test_changed_probability_alone_moves_the_edge_that_is_left_out():
    path = [("a/1", "b/1", 0.99), ("b/1", "c/1", 0.91), ("c/1", "a/2", 0.97)]
    clusterer = SubscribedClusterer()
    clusterer.apply_outputs([output for edge in path for output in build_match_outputs(*edge)])
    clusterer.apply_outputs(build_match_outputs("b/1", "c/1", 0.98))
    assert get_clusters(clusterer) == [["a/1", "b/1", "c/1"]]


def test_rejected_pair_shares_no_identity_until_the_label_is_withdrawn():
    clusterer = SubscribedClusterer()
    clusterer.apply_outputs(build_match_outputs("a/1", "b/1", 0.99) + build_match_outputs("b/1", "c/1", 0.92))
    clusterer.apply_outputs([], {("c/1", "a/1")})
    assert get_clusters(clusterer) == [["a/1", "b/1"]]
    clusterer.apply_outputs([], set())
    assert get_clusters(clusterer) == [["a/1", "b/1", "c/1"]]


def test_id_never_derives_from_a_removed_account():
    clusterer = SubscribedClusterer()
    clusterer.apply_outputs(build_match_outputs("a/1", "b/1") + build_match_outputs("b/1", "c/1"))
    clusterer.apply_outputs(build_tombstones("a/1", "b/1"))
    reference = SubscribedClusterer()
    reference.apply_outputs(build_match_outputs("b/1", "c/1"))
    assert clusterer.table == reference.table


NAMES = st.sampled_from([f"{network}/{number}" for network in "abcd" for number in range(3)])
ACTIONS = st.sampled_from([0.9, 0.95, 1.0, "withdraw", "reject"])  # A number is the probability of a new match.
STEPS = st.tuples(NAMES, NAMES, ACTIONS, st.integers(0, 6))


def get_networks(names):
    return {name[0] for name in names}


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(STEPS, max_size=30))
def test_incremental_clusters_equal_those_of_the_final_matches(steps):
    clusterer = SubscribedClusterer()
    matches = {}  # By pair, its probability.
    rejected_pairs = set()
    for first_name, second_name, action, split_position in steps:
        pair = (first_name, second_name)
        if len(get_networks(pair)) == 1:
            continue
        competitors = [
            other for other in matches if set(pair) & set(other) and get_networks(other) == get_networks(pair)
        ]
        outputs = [output for competitor in competitors for output in build_tombstones(*competitor)]
        for competitor in competitors:
            del matches[competitor]
        if action == "reject":
            rejected_pairs ^= {pair}
        elif action != "withdraw":
            matches[pair] = action
            outputs += build_match_outputs(*pair, action)
        for batch in (outputs[:split_position], outputs[split_position:]):
            clusterer.apply_outputs(batch, rejected_pairs)

    reference = SubscribedClusterer()
    final_outputs = [
        output for pair, probability in matches.items() for output in build_match_outputs(*pair, probability)
    ]
    reference.apply_outputs(final_outputs, rejected_pairs)
    clusters = get_clusters(clusterer)
    assert clusters == get_clusters(reference)
    for cluster in clusters:
        assert len(get_networks(cluster)) == len(cluster)
        assert not any(set(pair) <= set(cluster) for pair in rejected_pairs)

    left_out = [format_names(pair) for identity in clusterer.table.values() for pair in identity.left_out]
    graph = nx.Graph(list(matches))
    graph.remove_edges_from([*left_out, *rejected_pairs])
    assert sorted(sorted(component) for component in nx.connected_components(graph) if len(component) > 1) == clusters
