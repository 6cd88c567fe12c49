"""The result of a rebalance: which task owns each partition of the internal topics."""

from typing import NamedTuple

LEADER_TASK_INDEX = 0


class GroupAssignment(NamedTuple):
    """The whole group's assignment, as one member sees it. A task is a member that owns at least one partition."""

    id: str
    """The same on all members, and never reused. It changes with any partition's owner, and when a task fails."""
    task_count: int
    task_index: int | None
    """This member's index, or None if it owns nothing."""
    shard_owners: tuple[int, ...]
    """The owner's task index, by shard index."""
    similarity_owner: int
    """The index of the task that holds the similarity graph."""

    @property
    def is_leader(self) -> bool:
        """Whether this member owns the resolver's partition."""
        return self.task_index == LEADER_TASK_INDEX

    @property
    def owned_shards(self) -> list[int]:
        """The indices of this member's shards, in ascending order."""
        return [shard_index for shard_index, owner in enumerate(self.shard_owners) if owner == self.task_index]
