"""The shard group as Kafka describes it, which is what `kafka-consumer-groups.sh --describe` prints."""

from typing import NamedTuple

from kafka import KafkaAdminClient, errors

from streamer.runtime.common.partition import Partition
from streamer.runtime.kafka import topics
from streamer.settings import Settings


class GroupDescription(NamedTuple):
    """The members of the shard group."""

    is_stable: bool
    """Whether the group has members and is not rebalancing. Only then are the partitions known."""
    partitions_by_worker: dict[str, list[Partition]]
    """Each member's partitions, by its client id, which is its worker's name."""


def describe_shard_group(client: KafkaAdminClient, settings: Settings) -> GroupDescription:
    """Return the group's description. Raises GroupAuthorizationFailedError, with the group's id, if it is denied."""
    group_id = topics.get_shard_group(settings)
    try:
        description = client.describe_groups([group_id])[group_id]
    except errors.GroupAuthorizationFailedError:
        raise errors.GroupAuthorizationFailedError(group_id) from None
    except errors.CoordinatorNotAvailableError:  # A new cluster has none until a group is first used.
        return GroupDescription(is_stable=False, partitions_by_worker={})
    partitions_by_worker = {}
    for member in description["members"]:
        assignment = member["member_assignment"]
        partitions_by_worker[member["client_id"]] = [
            Partition(entry["topic"], partition_index)
            for entry in (assignment["assigned_partitions"] if assignment else ())
            for partition_index in entry["partitions"]
        ]
    return GroupDescription(description["group_state"] == "Stable", partitions_by_worker)
