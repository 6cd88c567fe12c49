"""The balance and the stickiness of assignments, and when their id changes."""

import pytest

from streamer.runtime.group import assignor
from streamer.runtime.group.assignor import MemberState, compute_assignments


def rebalance(previous, member_ids, shard_count=10):
    """Return the assignments of `member_ids`, of which those in `previous` continue from there."""
    states = {
        member_id: MemberState(previous[member_id], is_valid=True) if member_id in previous else MemberState()
        for member_id in member_ids
    }
    return compute_assignments(states, shard_count)


@pytest.fixture(autouse=True)
def _set_weights(monkeypatch):
    monkeypatch.setattr(assignor, "RESOLVER_WEIGHT", 0.3)
    monkeypatch.setattr(assignor, "SIMILARITY_WEIGHT", 0.1)


def test_only_member_owns_everything():
    [assignment] = rebalance({}, "a", shard_count=3).values()
    assert assignment[1:] == (1, 0, (0, 0, 0), 0)


@pytest.mark.parametrize(("member_ids", "expected_counts"), [("ab", [4, 6]), ("abcdefg", [0, 1, 2, 2, 2, 2, 1])])
def test_shards_balance_the_weights_of_the_resolver_and_the_similarity_graph(member_ids, expected_counts):
    assignments = rebalance({}, member_ids)
    assert [len(assignment.owned_shards) for assignment in assignments.values()] == expected_counts
    assert [assignment.task_index for assignment in assignments.values()] == list(range(len(member_ids)))
    [shared_fields] = {assignment._replace(task_index=None) for assignment in assignments.values()}
    assert (shared_fields.task_count, shared_fields.similarity_owner) == (len(member_ids), 1)


def test_joining_members_take_shards_but_not_the_resolver():
    assignments = rebalance({}, "z")
    for member_ids in ("zy", "zyx", "zyxw"):
        previous = assignments
        assignments = rebalance(previous, member_ids)
        assert assignments["z"].is_leader
        assert assignments["z"].id != previous["z"].id
        assert assignments["y"].task_index == assignments["y"].similarity_owner
        for member_id in previous:
            assert set(assignments[member_id].owned_shards) <= set(previous[member_id].owned_shards)


@pytest.mark.parametrize("shard_count", [1, 2, 8, 10, 64])
@pytest.mark.parametrize("member_ids", ["c", "cb", "cba", "cbadefgh"])
def test_rebalance_of_the_same_members_changes_nothing(member_ids, shard_count):
    assignments = rebalance(rebalance({}, member_ids[:2], shard_count), member_ids, shard_count)
    assert rebalance(assignments, member_ids, shard_count) == assignments


def test_standby_member_changes_no_id_until_it_replaces_a_task():
    assignments = rebalance({}, "bcd", shard_count=1)
    with_standby = rebalance(assignments, "abcd", shard_count=1)
    assert with_standby.pop("a") == assignments["b"]._replace(task_index=None)
    assert with_standby == assignments

    replaced = rebalance(assignments, "acd", shard_count=1)
    assert replaced["a"].is_leader
    assert replaced["a"].id != assignments["b"].id


def test_task_with_an_invalid_assignment_changes_only_the_id():
    assignments = rebalance({}, "ab")
    states = {"a": MemberState(assignments["a"], is_valid=True), "b": MemberState(assignments["b"], is_valid=False)}
    for member_id, assignment in compute_assignments(states, 10).items():
        assert assignment.id != assignments[member_id].id
        assert assignment[1:] == assignments[member_id][1:]
