"""One member's side of the consumer group protocol: joining, heartbeats, and the loss of its membership.

All overrides of aiokafka's private group coordinator are in this module.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import msgspec
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata

from streamer.runtime.group.assignment import GroupAssignment
from streamer.runtime.group.assignor import MemberState, compute_assignments
from streamer.runtime.group.partitions import list_owned_partitions
from streamer.runtime.group.roles import SESSION_TIMEOUT_SECONDS, SharedRoles
from streamer.runtime.kafka import topics
from streamer.settings import Settings

_PROTOCOL_VERSION = 0
_CONSUMER_OPTIONS = {
    "session_timeout_ms": SESSION_TIMEOUT_SECONDS * 1000,
    "heartbeat_interval_ms": 500,
    "rebalance_timeout_ms": 20_000,
    "max_poll_interval_ms": float("inf"),  # Faust does not poll for a member that has no partition.
}

log = logging.getLogger(__name__)


class SessionListener(Protocol):
    """The callbacks of a GroupSession."""

    async def prepare_join(self) -> None:
        """Run before the member joins or rejoins, and so before any member can know the resulting assignment."""

    def handle_assignment(self, assignment: GroupAssignment | None) -> None:
        """Handle the result of each rebalance, which may be unchanged. None ends the current assignment."""


class GroupSession:
    """The membership of one aiokafka consumer, whose partition assignor it is. Use it on that consumer's loop."""

    name = "streamer-weighted-sticky"
    """The assignment strategy, as the group's description shows it."""

    def __init__(self, settings: Settings, roles: SharedRoles, listener: SessionListener) -> None:
        self._settings = settings
        self._roles = roles
        self._listener = listener
        self._state = MemberState()
        self._coordinator: Any = None

    def get_consumer_options(self) -> dict[str, Any]:
        """Return the group options with which to create the consumer."""
        group_id = topics.get_shard_group(self._settings)
        return _CONSUMER_OPTIONS | {"group_id": group_id, "partition_assignment_strategy": [self]}

    def attach_consumer(self, consumer: Any) -> None:
        """Observe the coordinator of the aiokafka `consumer`, which has started and has not yet subscribed."""
        self._coordinator = consumer._coordinator
        self._coordinator.__class__ = _ObservedCoordinator
        self._coordinator.session = self

    def check_errors(self) -> None:
        """Raise the coordinator's pending error, such as a denied authorization. It then retries."""
        if self._coordinator:
            self._coordinator.check_errors()

    def invalidate_assignment(self, assignment_id: str) -> None:
        """End the assignment `assignment_id`, if it is current, and start a rebalance that yields a new id."""
        previous = self._state.previous
        if self._state.is_valid and previous and previous.id == assignment_id:
            self._state = MemberState(previous, is_valid=False)
            self._listener.handle_assignment(None)
            self._coordinator.request_rejoin()

    # The interface of aiokafka's partition assignors.

    def metadata(self, topic_names: Iterable[str]) -> ConsumerProtocolMemberMetadata:
        """Return what this member sends when it joins."""
        return ConsumerProtocolMemberMetadata(_PROTOCOL_VERSION, sorted(topic_names), msgspec.json.encode(self._state))

    def assign(
        self, cluster: object, members: Mapping[str, ConsumerProtocolMemberMetadata]
    ) -> dict[str, ConsumerProtocolMemberAssignment]:
        """Return the assignment of each of `members`. The coordinator has one member call it in each rebalance."""
        states = {
            member_id: msgspec.json.decode(metadata.user_data, type=MemberState)
            for member_id, metadata in members.items()
        }
        assignments = compute_assignments(states, self._settings.shards)
        return {member_id: self._encode_assignment(assignment) for member_id, assignment in assignments.items()}

    def on_assignment(self, member_assignment: ConsumerProtocolMemberAssignment) -> None:
        """Adopt the result of a rebalance."""
        assignment = msgspec.json.decode(member_assignment.user_data, type=GroupAssignment)
        previous = self._state.previous
        is_changed = not previous or previous.id != assignment.id
        if not is_changed and not self._state.is_valid:  # It was invalidated while the join was in progress.
            self._listener.handle_assignment(None)
            self._coordinator.request_rejoin()
            return
        self._state = MemberState(assignment, is_valid=True)
        self._roles.set_member_id(self._coordinator.member_id)
        self._roles.set_assignment(assignment)
        self._roles.renew_lease(time.monotonic())
        self._listener.handle_assignment(assignment)
        if is_changed and assignment.is_leader:
            self._roles.count_rebalance()
        if is_changed:
            log.info("assignment %s: %s", assignment.id, _describe_assignment(assignment))

    def _encode_assignment(self, assignment: GroupAssignment) -> ConsumerProtocolMemberAssignment:
        partitions_by_topic = defaultdict(list)
        for topic, partition in list_owned_partitions(self._settings, assignment, assignment.task_index):
            partitions_by_topic[topic].append(partition)
        user_data = msgspec.json.encode(assignment)
        return ConsumerProtocolMemberAssignment(_PROTOCOL_VERSION, list(partitions_by_topic.items()), user_data)

    def _handle_membership_loss(self) -> None:
        if self._state.previous:
            log.warning("this worker is not a member of the group %s: rejoining", self._coordinator.group_id)
        self._state = MemberState()
        self._roles.set_assignment(None)
        self._listener.handle_assignment(None)


class _ObservedCoordinator(GroupCoordinator):
    """Reports to a GroupSession the events for which aiokafka has no callback."""

    session: GroupSession

    async def _on_join_prepare(self, previous_assignment: Any) -> None:
        await self.session._listener.prepare_join()
        await super()._on_join_prepare(previous_assignment)

    async def _do_heartbeat(self) -> bool:
        send_time = time.monotonic()
        is_accepted: bool = await super()._do_heartbeat()
        if is_accepted:
            self.session._roles.renew_lease(send_time)
        return is_accepted

    def reset_generation(self) -> None:
        super().reset_generation()
        self.session._handle_membership_loss()


def _describe_assignment(assignment: GroupAssignment) -> str:
    if assignment.task_index is None:
        return "this worker is a standby, with no partition"
    roles = [f"the shards {assignment.owned_shards}"]
    if assignment.is_leader:
        roles.append("the resolver")
    if assignment.task_index == assignment.similarity_owner:
        roles.append("the similarity graph")
    return f"this worker is task {assignment.task_index} of {assignment.task_count}, with {', '.join(roles)}"
