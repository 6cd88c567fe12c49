"""The partitions of the internal topics that a task owns, and the one on which it receives its messages."""

from aiokafka import TopicPartition

from streamer.runtime.common.topic_roles import BROADCAST_ROLE, RESOLVER_ROLE, SHARD_TASKS_ROLE, SIMILARITY_ROLE
from streamer.runtime.group.assignment import LEADER_TASK_INDEX, GroupAssignment
from streamer.runtime.kafka.topics import get_internal_topic_name
from streamer.settings import Settings


def list_owned_partitions(
    settings: Settings, assignment: GroupAssignment, task_index: int | None
) -> list[TopicPartition]:
    """Return the partitions of the task `task_index`. The first is its inbox, to which other tasks send."""
    partitions = []
    if task_index == LEADER_TASK_INDEX:
        partitions.append(TopicPartition(get_internal_topic_name(settings, RESOLVER_ROLE), 0))
    if task_index == assignment.similarity_owner:
        partitions.append(TopicPartition(get_internal_topic_name(settings, SIMILARITY_ROLE), 0))
    shard_topic = get_internal_topic_name(settings, SHARD_TASKS_ROLE)
    for shard_index in assignment._replace(task_index=task_index).owned_shards:
        partitions.append(TopicPartition(shard_topic, shard_index))
    return partitions


def get_inbox_partition(settings: Settings, assignment: GroupAssignment, task_index: int) -> TopicPartition:
    """Return the partition that carries the messages for the task `task_index` alone."""
    return list_owned_partitions(settings, assignment, task_index)[0]


def get_broadcast_partition(settings: Settings) -> TopicPartition:
    """Return the partition that every task reads."""
    return TopicPartition(get_internal_topic_name(settings, BROADCAST_ROLE), 0)
