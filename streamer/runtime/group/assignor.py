"""The sticky, weighted assignment of the resolver, the similarity graph and the shards to the group's members."""

import secrets
from collections.abc import Mapping
from typing import NamedTuple

from streamer.runtime.group.assignment import LEADER_TASK_INDEX, GroupAssignment

RESOLVER_WEIGHT = 0.3
"""The load of the resolver, as a fraction of the load of all shards."""
SIMILARITY_WEIGHT = 0.1
"""The load of the similarity graph, as a fraction of the load of all shards."""


class MemberState(NamedTuple):
    """What a member reports when it joins."""

    previous: GroupAssignment | None = None
    is_valid: bool = False
    """Whether the member can continue under `previous`. If a task cannot, the next assignment has a new id."""

    @property
    def shards(self) -> list[int]:
        """The indices of the shards that the member owned."""
        return self.previous.owned_shards if self.previous else []

    @property
    def had_resolver(self) -> bool:
        """Whether the member was the leader."""
        return self.previous is not None and self.previous.is_leader

    @property
    def had_similarity(self) -> bool:
        """Whether the member held the similarity graph."""
        return self.previous is not None and self.previous.similarity_owner == self.previous.task_index


def compute_assignments(members: Mapping[str, MemberState], shard_count: int) -> dict[str, GroupAssignment]:
    """Return each member's assignment, by member id. It keeps its id if no partition's owner changes."""
    member_ids = sorted(members)
    leader_id = min(member_ids, key=lambda member_id: _rank_for_resolver(members[member_id]))
    follower_ids = [member_id for member_id in member_ids if member_id != leader_id]
    similarity_id = min(follower_ids, key=lambda member_id: _rank_for_similarity(members[member_id]), default=leader_id)
    base_loads = dict.fromkeys(member_ids, 0.0)
    base_loads[leader_id] += RESOLVER_WEIGHT * shard_count
    base_loads[similarity_id] += SIMILARITY_WEIGHT * shard_count
    shard_owner_ids = _assign_shards(members, base_loads, shard_count)

    task_indices = {leader_id: LEADER_TASK_INDEX}
    for member_id in sorted({similarity_id, *shard_owner_ids} - {leader_id}):
        task_indices[member_id] = len(task_indices)
    leader_state = members[leader_id]
    assignment = GroupAssignment(
        id=leader_state.previous.id if leader_state.previous else "",
        task_count=len(task_indices),
        task_index=None,
        shard_owners=tuple(task_indices[member_id] for member_id in shard_owner_ids),
        similarity_owner=task_indices[similarity_id],
    )
    is_unchanged = all(
        members[member_id] == MemberState(assignment._replace(task_index=task_index), is_valid=True)
        for member_id, task_index in task_indices.items()
    )
    if not is_unchanged:
        assignment = assignment._replace(id=secrets.token_hex(8))
    return {member_id: assignment._replace(task_index=task_indices.get(member_id)) for member_id in member_ids}


def _rank_for_resolver(state: MemberState) -> tuple[bool, bool, int]:
    """Rank the previous owner first, and then the members that would have to give up the least."""
    return not state.had_resolver, state.had_similarity, len(state.shards)


def _rank_for_similarity(state: MemberState) -> tuple[bool, int]:
    return not state.had_similarity, len(state.shards)


def _assign_shards(members: Mapping[str, MemberState], base_loads: dict[str, float], shard_count: int) -> list[str]:
    """Return the owner's member id, by shard index. Each member keeps as many of its shards as its quota allows."""
    previous_shards = {member_id: members[member_id].shards for member_id in base_loads}
    quotas = _compute_quotas(base_loads, previous_shards, shard_count)
    owner_ids: dict[int, str] = {}
    for member_id, shard_indices in previous_shards.items():
        for shard_index in shard_indices:
            if quotas[member_id] and shard_index < shard_count and shard_index not in owner_ids:
                owner_ids[shard_index] = member_id
                quotas[member_id] -= 1
    free_slots = (member_id for member_id, quota in quotas.items() for _ in range(quota))
    return [owner_ids.get(shard_index) or next(free_slots) for shard_index in range(shard_count)]


def _compute_quotas(
    base_loads: dict[str, float], previous_shards: dict[str, list[int]], shard_count: int
) -> dict[str, int]:
    """Return the shard counts that minimise the highest load, by member id. A tie goes to a previous owner."""
    quotas = dict.fromkeys(base_loads, 0)

    def rank_member(member_id: str) -> tuple[float, bool]:
        needs_transfer = quotas[member_id] >= len(previous_shards[member_id])
        return base_loads[member_id] + quotas[member_id], needs_transfer

    for _ in range(shard_count):
        quotas[min(quotas, key=rank_member)] += 1
    return quotas
