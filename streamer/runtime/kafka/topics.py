"""The topics of a deployment: their names, their configuration and their creation."""

from collections import Counter
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, errors
from kafka.partitioner import murmur2

from streamer.errors import StreamerError, UsageError
from streamer.events import INPUT_TOPICS
from streamer.outputs import REQUIRED_TABLES, TABLES
from streamer.runtime.common.errors import translate_errors
from streamer.runtime.common.topic_roles import (
    DEAD_LETTERS_ROLE,
    ERASURES_ROLE,
    INPUT_ROLE,
    INTERNAL_ROLES,
    SHARD_TASKS_ROLE,
)
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.settings import Settings, parse_duration

INTERNAL_RETENTION_MINUTES = 5
_MAX_SEGMENT_MS = 86_400_000  # One day.
_MAX_DEAD_LETTER_BYTES = 4 << 20
_CREATION_TIMEOUT_MS = 60_000
_INTERNAL_TOPIC_CONFIG = {
    "cleanup.policy": "delete",
    "retention.ms": str(INTERNAL_RETENTION_MINUTES * 60_000),
    "segment.ms": "60000",
    "segment.bytes": str(64 << 20),
    "message.timestamp.type": "LogAppendTime",  # Retention then does not depend on a worker's clock.
}
"""The internal topics hold names and words that no erasure rewrites, so their records expire within minutes."""


class TopicSpec(NamedTuple):
    """A topic that the deployment requires. `partitions` and `config` apply only if it has to be created.

    `role` is INPUT_ROLE, a table's name, DEAD_LETTERS_ROLE, ERASURES_ROLE or one of INTERNAL_ROLES. The field names
    are public: `streamer topics --json` prints them.
    """

    name: str
    role: str
    partitions: int
    config: dict[str, str]


def list_input_topics(settings: Settings) -> list[str]:
    """Return every topic that the workers read."""
    return [*list_event_topics(settings), *list_mapped_topics(settings)]


def list_event_topics(settings: Settings) -> list[str]:
    """Return the input topics that hold events as they are: those of the setting `inputs`, or else the default ones."""
    return _list_unmapped_inputs(settings) or [f"{settings.prefix}.{suffix}" for suffix in INPUT_TOPICS]


def list_mapped_topics(settings: Settings) -> list[str]:
    """Return the topics of the setting `mappings`. They are the user's: never create, alter or write to one."""
    return list(dict.fromkeys(mapping.topic for mapping in settings.mappings))


def _list_unmapped_inputs(settings: Settings) -> list[str]:
    mapped_topics = list_mapped_topics(settings)
    return [name for name in dict.fromkeys(settings.inputs) if name not in mapped_topics]


def get_topics_by_event_type(settings: Settings) -> dict[str, str]:
    """Return the topic to which each event type is sent.

    Every input topic accepts every type, so if `inputs` is set, its first topic gets them all.
    """
    inputs = _list_unmapped_inputs(settings)
    return {
        event_type: inputs[0] if inputs else f"{settings.prefix}.{suffix}"
        for suffix, event_types in INPUT_TOPICS.items()
        for event_type in event_types
    }


def get_topic_name(settings: Settings, role: str) -> str:
    """Return the name of the output topic that has `role`."""
    return getattr(settings, get_topic_setting_name(role)) or f"{settings.prefix}.{role}"


def get_topic_setting_name(role: str) -> str:
    """Return the name of the setting that renames the output topic of `role`, such as `dead_letters_topic`."""
    return f"{role.replace('-', '_')}_topic"


def get_consumer_group(settings: Settings) -> str:
    """Return the id of the consumer group that reads the input topics."""
    return settings.group or f"{settings.prefix}.workers"


def get_shard_group(settings: Settings) -> str:
    """Return the id of the consumer group that assigns the shards and the leadership."""
    return f"{get_consumer_group(settings)}.shards"


def get_internal_topic_name(settings: Settings, role: str) -> str:
    """Return the name of the topic that has `role`, one of INTERNAL_ROLES."""
    return f"{settings.prefix}.{role}"


def list_internal_topics(settings: Settings) -> list[TopicSpec]:
    """Return the topics of INTERNAL_ROLES. Each needs at least `partitions` partitions, and uses only that many."""
    topics = []
    for role in INTERNAL_ROLES:
        partition_count = settings.shards if role == SHARD_TASKS_ROLE else 1
        topics.append(TopicSpec(get_internal_topic_name(settings, role), role, partition_count, _INTERNAL_TOPIC_CONFIG))
    return topics


def list_required_topics(settings: Settings, include_duplicates: bool = False) -> list[TopicSpec]:
    """Return the deployment's own topics. Raises UsageError if two of them, or one and a mapped one, share a name.

    With `include_duplicates`, they include the topic of that table even if the setting `duplicates` is empty.
    """
    tables = TABLES if settings.duplicates or include_duplicates else REQUIRED_TABLES
    retention_config = _build_retention_config(settings)
    compaction_config = _build_compaction_config(settings)
    topics = [TopicSpec(name, INPUT_ROLE, settings.shards, retention_config) for name in list_event_topics(settings)]
    for role in (*tables, ERASURES_ROLE):
        partition_count = settings.output_partitions if role in TABLES else 1
        topics.append(TopicSpec(get_topic_name(settings, role), role, partition_count, compaction_config))
    dead_letters_config = retention_config | {"max.message.bytes": str(_MAX_DEAD_LETTER_BYTES)}
    topics.append(TopicSpec(get_topic_name(settings, DEAD_LETTERS_ROLE), DEAD_LETTERS_ROLE, 1, dead_letters_config))
    topics += list_internal_topics(settings)

    for name, role_count in Counter([*(topic.name for topic in topics), *list_mapped_topics(settings)]).items():
        if role_count > 1:
            raise UsageError(f"the settings give the topic {name} more than one role")
    return topics


def list_output_topics(settings: Settings, include_duplicates: bool = False) -> list[TopicSpec]:
    """Return the topics of the tables, of the erasures and of the dead letters."""
    required_topics = list_required_topics(settings, include_duplicates)
    return [topic for topic in required_topics if topic.role not in (INPUT_ROLE, *INTERNAL_ROLES)]


def compute_partition(key: bytes | None, partition_count: int) -> int:
    """Return the partition of an output record, as Kafka's default partitioner chooses it."""
    if partition_count <= 1 or not key:
        return 0
    return (murmur2(key) & 0x7FFFFFFF) % partition_count


def ensure_topics(settings: Settings, *roles: str) -> dict[str, int]:
    """Create the missing topics of `roles` (by default, of all), and return each topic's partition count.

    Existing topics are not altered.
    """
    all_topics = list_required_topics(settings, include_duplicates="duplicates" in roles)
    required_topics = [topic for topic in all_topics if not roles or topic.role in roles]
    names = [topic.name for topic in required_topics]
    with connect_admin_client(settings) as client, translate_errors(settings):
        partition_counts = get_partition_counts(client, names)
        missing_topics = [topic for topic in required_topics if topic.name not in partition_counts]
        if missing_topics:
            _create_topics(client, missing_topics, settings)
            partition_counts = get_partition_counts(client, names)
        return partition_counts


def has_topic(settings: Settings, role: str) -> bool:
    """Return whether the output topic of `role` exists, or may exist because its description is denied."""
    with connect_admin_client(settings) as client, translate_errors(settings):
        try:
            return bool(describe_topics(client, [get_topic_name(settings, role)]))
        except errors.TopicAuthorizationFailedError:
            return True


def ensure_shard_partitions(settings: Settings) -> None:
    """Add partitions to the existing topic of SHARD_TASKS_ROLE, if it has fewer than there are shards."""
    name = get_internal_topic_name(settings, SHARD_TASKS_ROLE)
    with connect_admin_client(settings) as client, translate_errors(settings):
        if get_partition_counts(client, [name]).get(name, 0) >= settings.shards:
            return
        try:
            client.create_partitions({name: settings.shards})
        except errors.InvalidPartitionsError:  # Another worker has just added them.
            pass
        except errors.BrokerResponseError as error:
            command = format_partition_command(settings, name, settings.shards)
            raise StreamerError(
                f"{name} has fewer partitions than the {settings.shards} shards, and Kafka refuses to add any: "
                f"{type(error).__name__}. Have an administrator run `{command}`"
            ) from None


def format_partition_command(settings: Settings, name: str, partition_count: int) -> str:
    """Return the shell command that gives the topic `name` `partition_count` partitions."""
    return f"kafka-topics.sh --bootstrap-server {settings.kafka} --alter --topic {name} --partitions {partition_count}"


def get_partition_counts(client: KafkaAdminClient, names: list[str]) -> dict[str, int]:
    """Return the partition count of those topics that exist, by name."""
    return {name: len(description["partitions"]) for name, description in describe_topics(client, names).items()}


def describe_topics(client: KafkaAdminClient, names: list[str]) -> dict[str, dict[str, Any]]:
    """Return the metadata of those topics that exist, by name. Raises TopicAuthorizationFailedError if denied."""
    descriptions = client.describe_topics(names)
    denied_code = errors.TopicAuthorizationFailedError.errno
    denied_names = [description["name"] for description in descriptions if description["error_code"] == denied_code]
    if denied_names:
        raise errors.TopicAuthorizationFailedError(", ".join(sorted(denied_names)))
    return {description["name"]: description for description in descriptions if description["partitions"]}


def _create_topics(client: KafkaAdminClient, topics: list[TopicSpec], settings: Settings) -> None:
    requests = {topic.name: {"num_partitions": topic.partitions, "configs": topic.config} for topic in topics}
    results = client.create_topics(requests, raise_errors=False)["topics"]
    success_codes = (errors.NoError.errno, errors.TopicAlreadyExistsError.errno)
    failures = [result for result in results if result["error_code"] not in success_codes]
    if failures:
        failed_names = ", ".join(sorted(failure["name"] for failure in failures))
        raise StreamerError(
            f"Kafka at {settings.kafka} lacks {failed_names} and refuses to create them: "
            f"{failures[0]['error_message']} `streamer topics` prints what an administrator must create"
        )
    client.wait_for_topics(list(requests), timeout_ms=_CREATION_TIMEOUT_MS)


def _build_retention_config(settings: Settings) -> dict[str, str]:
    """Return the configuration of a topic whose records expire after `retention`.

    Kafka deletes and compacts whole segments, so a time bound holds only if segments are rolled as often.
    """
    retention_ms = _parse_milliseconds(settings.retention)
    segment_ms = retention_ms if 0 < retention_ms < _MAX_SEGMENT_MS else _MAX_SEGMENT_MS
    return {"cleanup.policy": "delete", "retention.ms": str(retention_ms), "segment.ms": str(segment_ms)}


def _build_compaction_config(settings: Settings) -> dict[str, str]:
    """Return the configuration of a compacted topic.

    Removing an erased key takes two compactions, with its tombstone's retention between them. Compacting every closed
    segment, and rolling two segments per `compaction_lag`, keeps the total under three times that lag.
    """
    lag_ms = _parse_milliseconds(settings.compaction_lag)
    return {
        "cleanup.policy": "compact",
        "max.compaction.lag.ms": str(lag_ms),
        "segment.ms": str(max(1, lag_ms // 2)),
        "min.cleanable.dirty.ratio": "0.0",
        "delete.retention.ms": str(lag_ms),
    }


def _parse_milliseconds(duration: str) -> int:
    """Return a duration setting in milliseconds, or -1, which is Kafka's value for no limit."""
    microseconds = parse_duration(duration)
    return -1 if microseconds is None else max(1, microseconds // 1000)
