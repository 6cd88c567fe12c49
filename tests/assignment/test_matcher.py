"""Compares the incremental matching and its output tables with reference implementations after every update."""

import random
from collections import defaultdict

import numpy as np
import pytest

from streamer.arrays import union_sorted
from streamer.arrays.candidate_lists import CandidateLists
from streamer.assignment.change_emitter import ChangeEmitter
from streamer.assignment.corroboration import MIN_BEHAVIOUR_WEIGHT
from streamer.scoring.method import LinkingMethod
from streamer.scoring.model import Model
from streamer.settings import Settings
from streamer.state.account_features import AccountFeatures
from streamer.state.event_encoder import EventEncoder
from streamer.state.shard import Shard
from tests.events import build_label, build_profile, encode_json_records

NON_EVICTING_MAX_DEGREE = 64


class StubMethod(LinkingMethod):
    """A linking method whose scores the test sets, with the tables that a subscriber would build.

    Accounts are given by name. A network's name is one letter.
    """

    evidence_kinds = ("interests", "friends")

    def __init__(self, names, threshold, max_degree=NON_EVICTING_MAX_DEGREE):
        super().__init__(Model("stub", {}), Settings(threshold=threshold), max_degree=max_degree)
        self.encoder = EventEncoder()
        self.shard = Shard()
        self.emitter = ChangeEmitter(self.matcher, "stub")
        self.tables = {"matches": {}, "candidates": {}}
        self.apply_events(*map(build_profile, names))
        self.index_by_name = {self.registry.get_name(index): index for index in range(len(names))}

    def apply_events(self, *events):
        updates, _ = self.encoder.encode_records(encode_json_records(events))
        self.shard.apply_updates(updates)
        self.apply_features(AccountFeatures.from_shard(self.shard, self.shard.get_all_indices(), "stub", {}))

    def set_candidates(self, name, scores):
        """Replace one account's candidates with the keys of `scores`."""
        graph = self.matcher.graph
        candidate_names = sorted(scores, key=lambda candidate: (candidate[0], -scores[candidate]))
        query_index = self.index_by_name[name]
        candidates = CandidateLists(
            np.full(len(candidate_names), query_index, np.int64),
            np.array([self.index_by_name[candidate] for candidate in candidate_names], np.int64),
        )
        _, affected_vertices = self.matcher.replace_candidates(0, np.array([query_index]), candidates)
        pairs = graph.find_pairs(*candidates)
        for pair, candidate in zip(pairs, candidate_names, strict=True):
            if pair >= 0:
                graph.scores[pair] = scores[candidate]
                graph.probabilities[pair] = scores[candidate]
        self.matcher.update_matching(union_sorted(affected_vertices, graph.get_endpoints(pairs[pairs >= 0])))

    def get_pair_probabilities(self):
        """Return the probability of each pair in the graph, by the set of its two names."""
        graph = self.matcher.graph
        pairs = graph.get_all_pairs()
        name_sets = [frozenset(map(self.registry.get_name, row)) for row in graph.get_pair_accounts(pairs).tolist()]
        return dict(zip(name_sets, graph.probabilities[pairs].tolist(), strict=True))

    def read_matches(self):
        """Apply all pending outputs to `tables`, and return the two names in each row of `matches`."""
        while outputs := self.emitter.pop_outputs(3, high_priority_only=False):
            for table, key, value in outputs:
                if value:
                    self.tables[table][key] = value
                else:
                    del self.tables[table][key]
        rows = self.tables["matches"].values()
        return {(f"{row.network}/{row.account}", f"{row.other_network}/{row.other_account}") for row in rows}


def build_names(networks, count):
    return [f"{network}/{number}" for network in networks for number in range(count)]


def symmetrize_pairs(pairs):
    return {ordered_pair for first, second in pairs for ordered_pair in ((first, second), (second, first))}


def run_gale_shapley(scores, proposing_network, accepting_network):
    """Return the pairs from deferred acceptance between two networks, as in Gale and Shapley's paper of 1962."""
    preferences = defaultdict(list)  # The best is last.
    for pair in sorted(scores, key=scores.get):
        for proposer, acceptor in symmetrize_pairs([pair]):
            if proposer.startswith(proposing_network) and acceptor.startswith(accepting_network):
                preferences[proposer].append(acceptor)
    proposer_by_acceptor = {}
    unmatched_proposers = [*preferences]
    while unmatched_proposers:
        proposer = unmatched_proposers.pop()
        if not preferences[proposer]:
            continue
        acceptor = preferences[proposer].pop()
        incumbent = proposer_by_acceptor.get(acceptor)
        if incumbent is None:
            proposer_by_acceptor[acceptor] = proposer
        elif scores[frozenset((proposer, acceptor))] > scores[frozenset((incumbent, acceptor))]:
            proposer_by_acceptor[acceptor] = proposer
            unmatched_proposers.append(incumbent)
        else:
            unmatched_proposers.append(proposer)
    return proposer_by_acceptor.items()


@pytest.mark.parametrize("max_degree", [3, NON_EVICTING_MAX_DEGREE])
@pytest.mark.parametrize("threshold", [0, 0.5])
@pytest.mark.parametrize("seed", range(3))
def test_matches_equal_reference_gale_shapley_under_random_updates(seed, threshold, max_degree):
    rng = random.Random(seed)
    names = build_names("abc", 7)
    method = StubMethod(names, threshold, max_degree)
    unused_scores = [(number + 0.5) / 2000 for number in rng.sample(range(2000), 2000)]
    pairs_by_query = {}
    scores = {}
    labels = {}
    inactive_names = set()
    match_counts = set()
    for day in range(150):
        name = rng.choice(names)
        action = rng.random()
        others = rng.sample([other for other in names if other[0] != name[0]], rng.randint(1, 6))
        if action < 0.8:
            candidate_scores = {other: unused_scores.pop() for other in others[1:]}
            method.set_candidates(name, candidate_scores)
            pair_scores = {frozenset((name, other)): score for other, score in candidate_scores.items()}
            pairs_by_query[name] = set(pair_scores)
            scores |= pair_scores
        elif action < 0.9:
            name = rng.choice([name, *sorted(inactive_names)])
            inactive_names ^= {name}
            method.apply_events(build_profile(name, day, active=name not in inactive_names))
        else:
            labelled_pairs = sorted(map(sorted, labels))
            existing_pairs = sorted(map(sorted, method.get_pair_probabilities()))
            pair = rng.choice([*labelled_pairs[:2], *existing_pairs[:3], [name, others[0]]])
            is_same = rng.choice([False, False, None])
            labels[frozenset(pair)] = is_same
            method.apply_events(build_label(*pair, is_same, day))

        excluded_pairs = {pair for pair in scores if labels.get(pair) is False or pair & inactive_names}
        pairs_by_query = {query: pairs - excluded_pairs for query, pairs in pairs_by_query.items()}
        expected_scores = {pair: scores[pair] for pairs in pairs_by_query.values() for pair in pairs}
        actual_scores = method.get_pair_probabilities()
        if max_degree != NON_EVICTING_MAX_DEGREE:
            expected_scores = {pair: expected_scores[pair] for pair in actual_scores}
        assert actual_scores == pytest.approx(expected_scores)

        eligible_scores = {pair: score for pair, score in actual_scores.items() if score >= threshold}
        expected_matches = symmetrize_pairs(
            pair for networks in ("ab", "bc", "ca") for pair in run_gale_shapley(eligible_scores, *networks)
        )
        assert method.read_matches() == expected_matches
        match_counts.add(len(expected_matches))
    assert max(match_counts) >= 16


def test_one_better_pair_shifts_every_match_along_a_chain():
    method = StubMethod(build_names("ab", 31), threshold=0.1)
    for i in range(30):
        method.set_candidates(f"a/{i}", {f"b/{i}": 0.9 - i / 50, f"b/{i + 1}": 0.89 - i / 50})
    assert method.read_matches() == symmetrize_pairs((f"a/{i}", f"b/{i}") for i in range(30))
    method.set_candidates("a/30", {"b/0": 0.99})
    assert method.read_matches() == symmetrize_pairs((f"a/{i}", f"b/{(i + 1) % 31}") for i in range(31))


def test_tie_blocks_the_tied_and_weaker_pairs_until_it_is_broken():
    method = StubMethod(["a/1", "b/1", "b/2", "b/3"], threshold=0)
    method.set_candidates("a/1", {"b/1": 0.95, "b/2": 0.95, "b/3": 0.5})
    assert method.read_matches() == set()
    method.apply_events(build_label("a/1", "b/2", False))
    assert method.read_matches() == symmetrize_pairs([("a/1", "b/1")])


@pytest.mark.parametrize(("removed_name", "remaining_name"), [("a/1", "a/2"), ("a/2", "a/1")])
def test_tie_withdraws_both_match_rows_and_its_removal_emits_a_match(removed_name, remaining_name):
    method = StubMethod(["a/1", "a/2", "b/1"], threshold=0.9)
    method.set_candidates("a/1", {"b/1": 0.95})
    assert method.read_matches()
    method.set_candidates("a/2", {"b/1": 0.95})
    assert method.read_matches() == set()
    method.set_candidates(removed_name, {})
    assert method.read_matches() == symmetrize_pairs([(remaining_name, "b/1")])


def test_a_change_of_corroborated_alone_emits_the_match_again():
    method = StubMethod(["a/1", "b/1"], threshold=0.9)
    method.set_candidates("a/1", {"b/1": 0.95})
    graph = method.matcher.graph
    for weight_offset in (-0.01, 0.01, -0.01):
        graph.match_weights[graph.get_all_pairs()] = (MIN_BEHAVIOUR_WEIGHT - 0.7, 0.7 + weight_offset)
        method.matcher.update_matching(graph.get_all_vertices())
        method.read_matches()
        assert [match.corroborated for match in method.tables["matches"].values()] == [weight_offset > 0] * 2


def test_candidates_row_has_the_top_ten_in_descending_order():
    scores = {f"b/{i}": (i * 7 % 15 + 1) / 20 for i in range(15)}
    method = StubMethod(["a/1", *scores], threshold=0.9)
    method.set_candidates("a/1", scores)
    assert method.read_matches() == set()
    candidates = method.tables["candidates"]["a/1/b"].candidates
    actual = [(f"b/{candidate.account}", candidate.probability) for candidate in candidates]
    assert actual == sorted(scores.items(), key=lambda item: -item[1])[:10]


@pytest.mark.parametrize("seed", range(5))
def test_confirmed_pairs_are_matched_latest_first_under_random_labels(seed):
    rng = random.Random(seed)
    names = build_names("ab", 4)
    method = StubMethod(names, threshold=1)
    labels = {}  # By pair, the latest (day, is_same).
    for day in rng.sample(range(60), 60):
        pair = (rng.choice(names[:4]), rng.choice(names[4:]))
        is_same = rng.choice([True, True, False, None])
        method.apply_events(build_label(*rng.sample(pair, 2), is_same, day))
        labels[pair] = max(labels.get(pair, (-1, None)), (day, is_same))
        expected_pairs = set()
        for labelled_pair in sorted(labels, key=labels.get, reverse=True):
            _, is_confirmed = labels[labelled_pair]
            if is_confirmed and all(set(labelled_pair).isdisjoint(other) for other in expected_pairs):
                expected_pairs.add(labelled_pair)
        assert method.read_matches() == symmetrize_pairs(expected_pairs)


def test_frequently_changing_vertices_do_not_starve_other_outputs():
    method = StubMethod(["a/1", "b/1", "a/2", "b/2"], threshold=0.5)
    method.set_candidates("a/1", {"b/1": 0.6})
    method.set_candidates("a/2", {"b/2": 0.6})
    keys = set()
    for probability in (0.7, 0.8):
        method.set_candidates("a/1", {"b/1": probability})
        keys |= {key for _, key, _ in method.emitter.pop_outputs(2, high_priority_only=False)}
    assert keys == {"a/1/b", "b/1/a", "a/2/b", "b/2/a"}
