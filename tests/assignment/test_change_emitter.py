"""Which changes the emitter defers, and that a flush brings the tables up to date."""

import random

import numpy as np
import pytest

from tests.assignment.test_matcher import StubMethod, build_names
from tests.events import build_label, build_profile

INITIAL_SCORES = {"b/0": 0.5995, "b/1": 0.2, "b/2": 0.1, "b/3": 0.004}


def pop_rows(method, defer_minor=True, high_priority_only=False):
    """Apply the pending outputs to the tables of `method`, and return their tables and keys."""
    outputs = method.emitter.pop_outputs(None, high_priority_only, defer_minor)
    for table, key, value in outputs:
        method.tables[table][key] = value
    return {(table, key) for table, key, _ in outputs}


def get_list(method, key="a/0/b"):
    row = method.tables["candidates"].get(key)
    return {f"{row.other_network}/{entry.account}": entry.probability for entry in row.candidates} if row else {}


@pytest.fixture
def method():
    method = StubMethod(build_names("ab", 6), threshold=0.5)
    method.set_candidates("a/0", INITIAL_SCORES)
    pop_rows(method)
    assert get_list(method) == INITIAL_SCORES
    return method


@pytest.mark.parametrize("changed_scores", [{"b/0": 0.6005}, {"b/1": 0.29}, {"b/4": 0.00001}, {"b/3": 0}])
def test_minor_change_waits_until_it_is_scheduled(method, changed_scores):
    scores = INITIAL_SCORES | changed_scores
    method.set_candidates("a/0", scores)
    assert not pop_rows(method) & {("candidates", "a/0/b"), ("matches", "a/0/b")}
    method.emitter.schedule_minor_changes(method.emitter.minor_change_count)
    pop_rows(method)
    assert get_list(method) == pytest.approx({name: score for name, score in scores.items() if score}, abs=1e-4)
    assert method.tables["matches"]["a/0/b"].probability == scores["b/0"]


@pytest.mark.parametrize("changed_scores", [{"b/0": 0.7}, {"b/4": 0.001}, {"b/2": 0}])
def test_major_change_is_not_deferred(method, changed_scores):
    scores = INITIAL_SCORES | changed_scores
    method.set_candidates("a/0", scores)
    pop_rows(method)
    assert get_list(method) == {name: score for name, score in scores.items() if score}


def test_new_best_candidate_is_not_deferred_however_unlikely(method):
    for scores in ({"b/4": 0.0001}, {"b/5": 0.0002, "b/4": 0.0001}):
        method.set_candidates("a/1", scores)
        pop_rows(method)
        assert get_list(method, "a/1/b") == scores


def test_minor_changes_add_up_to_a_major_one(method):
    for probability, expected in ((0.26, 0.2), (0.14, 0.2), (0.08, 0.08)):
        method.set_candidates("a/0", INITIAL_SCORES | {"b/1": probability})
        pop_rows(method)
        assert get_list(method)["b/1"] == expected


def test_withdrawn_match_updates_its_list_however_small_the_change(method):
    for probability, expected in ((0.501, 0.5995), (0.4999, 0.4999)):
        method.set_candidates("a/0", INITIAL_SCORES | {"b/0": probability})
        pop_rows(method)
        assert get_list(method)["b/0"] == expected
    assert method.tables["matches"]["a/0/b"] is None


@pytest.mark.parametrize("is_classified", [False, True])
@pytest.mark.parametrize("fields", [{"active": False}, {"discoverable": False}])
def test_hidden_account_leaves_an_outdated_list_with_high_priority(method, fields, is_classified):
    method.set_candidates("a/0", {name: score for name, score in INITIAL_SCORES.items() if name != "b/3"})
    if is_classified:
        pop_rows(method)
    assert "b/3" in get_list(method)
    method.apply_events(build_profile("b/3", 1, **fields))
    method.emitter.delist_hidden_accounts(np.array([method.index_by_name["b/3"]]))
    pop_rows(method, high_priority_only=True)
    assert "b/3" not in get_list(method)


def test_rejected_pair_leaves_an_outdated_list_at_once(method):
    method.set_candidates("a/0", {name: score for name, score in INITIAL_SCORES.items() if name != "b/3"})
    pop_rows(method)
    method.apply_events(build_label("a/0", "b/3", False))
    pop_rows(method)
    assert "b/3" not in get_list(method)


def test_lists_stay_within_the_tolerance_and_equal_the_graph_after_a_flush():
    rng = random.Random(0)
    names = build_names("ab", 8)
    method = StubMethod(names, threshold=0.5)
    for step in range(200):
        scores = {name: rng.choice([0.0001, 0.3]) * (1 + rng.random() / 2) for name in rng.sample(names[8:], 7)}
        method.set_candidates(rng.choice(names[:8]), scores)
        is_flush = step % 10 == 0
        pop_rows(method, defer_minor=not is_flush)
        for name in names[:8]:
            listed = get_list(method, f"{name}/b")
            current = {max(pair): value for pair, value in method.get_pair_probabilities().items() if name in pair}
            assert all(abs(listed.get(other, 0) - current.get(other, 0)) < 0.1001 for other in listed | current)
            assert not is_flush or listed.keys() == current.keys()
