"""The current groups of duplicates, and the changes to the `duplicates` table."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from streamer.arrays import ensure_capacity
from streamer.arrays.types import AccountIndices, Indices, Probabilities
from streamer.duplicates.account_order import compute_group_id
from streamer.outputs import DuplicateGroup, Output
from streamer.state.account_registry import AccountRegistry

NO_GROUP = -1


class Group(NamedTuple):
    """Two or more accounts in the order of `sort_accounts`. The first is the group's leader, and gives it its id."""

    members: tuple[int, ...]
    probability: float


class GroupTable:
    """Stores the groups, and tracks which of them differ from their published rows.

    Attributes:
        groups: By the leader's index.
        leader_indices: By account, the leader of its group or NO_GROUP.
        version: It rises with each change of a group's members.
    """

    def __init__(self, registry: AccountRegistry) -> None:
        self.groups: dict[int, Group] = {}
        self.leader_indices = np.zeros(0, np.int64)
        self.version = 0
        self._registry = registry
        self._published_groups: dict[int, tuple[str, Group]] = {}  # By leader, with the id.
        self._changed_leaders: dict[int, None] = {}  # An ordered set.

    def ensure_capacity(self) -> None:
        """Grow `leader_indices` to the size of the registry."""
        self.leader_indices = ensure_capacity(self.leader_indices, len(self._registry), NO_GROUP)

    def get_group(self, account_index: int) -> Group | None:
        """Return the group that has the account, if there is one."""
        return self.groups.get(int(self.leader_indices[account_index]))

    def replace_groups(
        self, account_indices: AccountIndices, leader_rows: Indices, probabilities: Probabilities
    ) -> None:
        """Remove these accounts from their groups, and group those that have equal `leader_rows`.

        A group's accounts are in order in `account_indices`. `probabilities` has its value in the row of the first.
        """
        previous_leaders = self.leader_indices[account_indices]
        self._remove_members(account_indices)
        members_by_row: dict[int, list[int]] = {}
        for leader_row, account_index in zip(leader_rows.tolist(), account_indices.tolist(), strict=True):
            members_by_row.setdefault(leader_row, []).append(account_index)
        rounded_probabilities = probabilities.round(4).tolist()
        for leader_row, members in members_by_row.items():
            self._add_group(Group(tuple(members), rounded_probabilities[leader_row]))
        self.version += not np.array_equal(previous_leaders, self.leader_indices[account_indices])

    def remove_accounts(self, account_indices: AccountIndices) -> None:
        """Remove these accounts from their groups, whose other members stay together."""
        self.replace_groups(account_indices, np.arange(len(account_indices)), np.zeros(len(account_indices)))

    def pop_outputs(self, limit: int | None) -> list[Output]:
        """Return the changes of up to `limit` groups, tombstones first. It is empty only if none remain."""
        outputs: list[Output] = []
        while self._changed_leaders and not outputs:
            for leader in list(islice(self._changed_leaders, limit)):
                del self._changed_leaders[leader]
                if output := self._publish_group(leader):
                    outputs.append(output)
        return sorted(outputs, key=lambda output: output.value is not None)

    def build_row(self, group: Group) -> DuplicateGroup:
        """Return the row of `group`, without a version."""
        registry = self._registry
        leader = group.members[0]
        network = registry.networks[registry.network_indices[leader]]
        account_ids = sorted(registry.account_ids[member] for member in group.members)
        return DuplicateGroup(compute_group_id(registry.get_name(leader)), network, account_ids, group.probability)

    def _remove_members(self, account_indices: AccountIndices) -> None:
        account_indices = account_indices[self.leader_indices[account_indices] != NO_GROUP]
        removed_members = set(account_indices.tolist())
        for leader in np.unique(self.leader_indices[account_indices]).tolist():
            members, probability = self.groups.pop(leader)
            self._changed_leaders[leader] = None
            self.leader_indices[list(members)] = NO_GROUP
            self._add_group(Group(tuple(member for member in members if member not in removed_members), probability))

    def _add_group(self, group: Group) -> None:
        if len(group.members) > 1:
            leader = group.members[0]
            self.groups[leader] = group
            self.leader_indices[list(group.members)] = leader
            self._changed_leaders[leader] = None

    def _publish_group(self, leader: int) -> Output | None:
        """Record the leader's current group as published. Returns the change, if there is one."""
        group = self.groups.get(leader)
        published_id, published_group = self._published_groups.get(leader, ("", None))
        if group == published_group:
            return None
        if group is None:
            del self._published_groups[leader]
            return Output("duplicates", published_id, None)
        row = self.build_row(group)
        self._published_groups[leader] = (row.id, group)
        return Output("duplicates", row.id, row)
