"""The hysteresis filter, on hand-made outputs of a Linker with the threshold 0.9."""

import random

import pytest

from streamer.engine.hysteresis import HysteresisFilter
from streamer.outputs import Candidate, Candidates, Match, MatchTombstone, Output


class FilteredTables:
    """An enabled filter and the tables that it publishes. Accounts are on forum (first) and chat (second)."""

    def __init__(self, threshold=0.9):
        self.tables = {"matches": {}, "candidates": {}}
        self.reasons = {}
        self.filter = HysteresisFilter(lambda *_: threshold, self.read_rows, self.build_tombstones)
        self.filter.is_enabled = True

    def read_rows(self, table, keys):
        return {key: self.tables[table][key] for key in keys if key in self.tables[table]}

    def build_tombstones(self, matches):
        return [MatchTombstone(key, "removed") for key in matches]

    def publish_outputs(self, outputs, release_limit=0):
        """Return the probability of each published pair, after asserting that both of its rows are published."""
        for output in self.filter.filter_outputs(outputs, release_limit):
            self.tables[output.table].pop(output.key, None)
            self.reasons[output.key] = output.reason
            if output.value:
                self.tables[output.table][output.key] = output.value
        matches = self.tables["matches"]
        for match in matches.values():
            reverse_match = matches[f"{match.other_network}/{match.other_account}/{match.network}"]
            assert reverse_match.other_account == match.account
        return {(row.account, row.other_account): row.probability for row in matches.values() if row.network == "forum"}

    def release_outputs(self):
        self.filter.is_enabled = False
        return self.publish_outputs([], release_limit=None)


def build_outputs(forum_account, chat_account, probability, evidence=None, reason="evidence"):
    """Return both accounts' rows for a pair: matches from a `probability` of 0.9, and otherwise tombstones."""
    outputs = []
    for network, account, other_network, other_account in [
        ("forum", forum_account, "chat", chat_account),
        ("chat", chat_account, "forum", forum_account),
    ]:
        key = f"{network}/{account}/{other_network}"
        weights = {"name": 9.0} if evidence is None else evidence
        match = Match(network, account, other_network, other_account, probability, weights, "model")
        outputs.append(Output("matches", key, match) if probability >= 0.9 else MatchTombstone(key, reason))
        candidates = Candidates(network, account, other_network, [Candidate(other_account, probability)])
        outputs.append(Output("candidates", key, candidates if probability else None))
    return outputs


def filter_table(outputs, table):
    return [output for output in outputs if output.table == table]


def test_a_marginal_match_is_published_once_it_is_confident_or_released():
    tables = FilteredTables()
    assert tables.publish_outputs(build_outputs("1", "a", 0.95) + build_outputs("2", "b", 0.98)) == {}
    assert len(tables.tables["candidates"]) == tables.filter.held_count == 4
    assert tables.publish_outputs(build_outputs("1", "a", 0.99)) == {("1", "a"): 0.99}
    assert tables.publish_outputs(build_outputs("1", "a", 0.91)) == {("1", "a"): 0.91}
    assert tables.release_outputs() == {("1", "a"): 0.91, ("2", "b"): 0.98}
    assert tables.filter.held_count == 0


def test_one_confident_row_publishes_both_rows_of_its_pair():
    outputs = build_outputs("1", "a", 0.985)[:2] + build_outputs("1", "a", 0.9895)[2:]
    assert FilteredTables().publish_outputs(outputs) == {("1", "a"): 0.985}


def test_a_match_that_slips_under_the_threshold_keeps_its_row_until_the_release():
    tables = FilteredTables()
    tables.publish_outputs(build_outputs("1", "a", 0.995))
    assert tables.publish_outputs(build_outputs("1", "a", 0.7)) == {("1", "a"): 0.995}
    assert sorted(tables.filter.get_retained_keys()) == ["chat/a/forum", "forum/1/chat"]
    assert tables.publish_outputs(build_outputs("1", "a", 0.92)) == {("1", "a"): 0.92}
    assert tables.publish_outputs(build_outputs("1", "a", 0.7)) == {("1", "a"): 0.92}
    assert tables.release_outputs() == {}


@pytest.mark.parametrize("probability", [0.1, 0])
def test_a_retained_match_is_withdrawn_with_its_current_reason_when_its_candidates_change(probability):
    tables = FilteredTables()
    tables.publish_outputs(build_outputs("1", "a", 0.995))
    tables.publish_outputs(build_outputs("1", "a", 0.7))
    assert tables.publish_outputs(filter_table(build_outputs("1", "a", probability), "candidates")[:1]) == {}
    assert tables.reasons["chat/a/forum"] == "removed"
    assert tables.filter.held_count == 0


def test_a_marginal_competitor_withdraws_a_retained_match_and_is_held():
    tables = FilteredTables()
    tables.publish_outputs(build_outputs("1", "a", 0.995))
    tables.publish_outputs(build_outputs("1", "a", 0.7))
    assert tables.publish_outputs(build_outputs("2", "a", 0.93)) == {}
    assert tables.release_outputs() == {("2", "a"): 0.93}


def test_a_held_match_of_an_erased_account_is_dropped():
    tables = FilteredTables()
    tables.publish_outputs(build_outputs("1", "a", 0.95))
    tables.publish_outputs(build_outputs("1", "a", 0, reason="removed"))
    assert tables.filter.held_count == 0
    assert tables.release_outputs() == {}


@pytest.mark.parametrize("reason", ["label", "removed", "policy"])
def test_a_withdrawal_that_is_not_due_to_the_scores_is_not_delayed(reason):
    tables = FilteredTables()
    tables.publish_outputs(build_outputs("1", "a", 0.995))
    assert tables.publish_outputs(build_outputs("1", "a", 0.7, reason=reason)) == {}


@pytest.mark.parametrize(("probability", "evidence"), [(1, {}), (0.999, {"declared": 6.91})])
def test_a_constraint_is_published_and_withdrawn_at_once(probability, evidence):
    tables = FilteredTables(threshold=0.998)
    assert tables.publish_outputs(build_outputs("1", "a", probability, evidence)) == {("1", "a"): probability}
    assert tables.publish_outputs(build_outputs("1", "a", 0.7)) == {}


@pytest.mark.parametrize("seed", range(20))
def test_after_any_history_the_release_gives_the_unfiltered_table(seed):
    rng = random.Random(seed)
    tables = FilteredTables()
    previous_rows = {}
    for _ in range(30):
        probabilities = {}
        outputs = []
        for forum_account, chat_account in zip("12345", rng.choice(["abcde", "abced", "bcade"]), strict=True):
            probabilities[forum_account, chat_account] = rng.choice([0.1, 0.7, 0.95, 0.995])
            outputs += build_outputs(forum_account, chat_account, probabilities[forum_account, chat_account])
        changes = [output for output in outputs if previous_rows.get(output[:2]) != output.value]
        previous_rows = {output[:2]: output.value for output in outputs}
        rng.shuffle(changes)
        tables.filter.is_enabled = rng.random() < 0.8
        published = tables.publish_outputs(changes, release_limit=1)
        assert all(probability >= 0.9 and probabilities[pair] >= 0.5 for pair, probability in published.items())
    assert tables.release_outputs() == {pair: value for pair, value in probabilities.items() if value >= 0.9}
