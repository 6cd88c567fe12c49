"""`doctor`'s checks of one Kafka topic's configuration and replicas."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from streamer import limits
from streamer.outputs import TABLES
from streamer.runtime.admin.check_result import CheckResult
from streamer.runtime.common.topic_roles import INPUT_ROLE, INTERNAL_ROLES, SHARD_TASKS_ROLE
from streamer.runtime.group.chunks import MIN_MESSAGE_LIMIT_BYTES
from streamer.runtime.kafka.topics import INTERNAL_RETENTION_MINUTES, TopicSpec, format_partition_command
from streamer.settings import Settings

DEFAULT_MESSAGE_BYTES = 1 << 20
"""Kafka's default `max.message.bytes`, less its 12 bytes of overhead."""


class TopicChecker:
    """Compares a topic's `config` with what the deployment needs. A broker may omit any entry, or give it as None."""

    def __init__(self, settings: Settings, topic: TopicSpec, config: Mapping[str, str | None]) -> None:
        self._settings = settings
        self._topic = topic
        self._config = {name: value for name, value in config.items() if value is not None}

    def check_config(self) -> Iterator[CheckResult]:
        """Yield the problems with the cleanup policy, the retention and the message size limit."""
        if not self._config:
            yield CheckResult(
                "warning", f"the settings of {self._topic.name} cannot be read", "Allow DescribeConfigs on it"
            )
            return
        is_table = self._topic.config["cleanup.policy"] == "compact"
        yield from self._check_table() if is_table else self._check_event_log()
        yield from self._check_message_limit()
        required_names = ("max.compaction.lag.ms", "delete.retention.ms") if is_table else ("retention.ms",)
        if missing_names := [name for name in ("cleanup.policy", *required_names) if name not in self._config]:
            yield CheckResult(
                "warning",
                f"the broker reports no {', '.join(missing_names)} for {self._topic.name}, so how long it keeps "
                "records, erased accounts' too, cannot be checked",
                "Look up the broker's retention and compaction limits in its provider's documentation",
            )

    def check_partition_count(self, partition_count: int) -> Iterator[CheckResult]:
        """Yield a problem if the topic is that of a table or of the shards, and has too few partitions."""
        topic = self._topic
        if partition_count >= topic.partitions:
            return
        summary = f"{topic.name} has {partition_count} partition(s)"
        suggested_fix = format_partition_command(self._settings, topic.name, topic.partitions)
        if topic.role in TABLES:
            yield CheckResult("warning", f"{summary}, but `output_partitions` is {topic.partitions}", suggested_fix)
        elif topic.role == SHARD_TASKS_ROLE:
            yield CheckResult("fault", f"{summary} for {topic.partitions} shards", suggested_fix)

    def check_replicas(
        self, partitions: Sequence[Mapping[str, Any]], broker_count: int, caps_min_isr: bool
    ) -> Iterator[CheckResult]:
        """Yield the problems with the replication of `partitions`.

        `caps_min_isr` is whether the broker lowers `min.insync.replicas` to a partition's replica count.
        """
        replica_count = min(len(partition["replica_nodes"]) for partition in partitions)
        if broker_count > 1 and replica_count < 2:
            suggested_fix = "Add replicas with kafka-reassign-partitions.sh"
            yield CheckResult("warning", f"{self._topic.name} is lost with a single broker", suggested_fix)
        if replica_count > 1 and self._config.get("unclean.leader.election.enable") == "true":
            message = f"{self._topic.name} loses acknowledged records when an out-of-sync replica becomes its leader"
            yield CheckResult("warning", message, self._format_command({"unclean.leader.election.enable": "false"}))
        min_isr = self._get_integer("min.insync.replicas")
        if min_isr is None:
            return
        summary = f"{self._topic.name} has min.insync.replicas={min_isr} and {replica_count} replica(s)"
        suggested_fix = self._format_command({"min.insync.replicas": min(2, replica_count)})
        if min_isr > replica_count and caps_min_isr:
            yield CheckResult(
                "warning", f"{summary}, so a write gets fewer copies than that setting asks for", suggested_fix
            )
        elif min_isr > replica_count:
            yield CheckResult("fault", f"{summary}, so it refuses every write", suggested_fix)
        elif min_isr == 1 and replica_count > 1:
            yield CheckResult(
                "warning", f"{summary}, so one broker's failure can lose acknowledged records", suggested_fix
            )
        blocked_partitions = [
            str(partition["partition_index"])
            for partition in partitions
            if len(partition["isr_nodes"]) < min(min_isr, len(partition["replica_nodes"]))
        ]
        if blocked_partitions:
            message = (
                f"{summary}, and refuses writes: too few are in sync on partition(s) {', '.join(blocked_partitions)}"
            )
            yield CheckResult(
                "fault", message, "Start the brokers that are down, and wait for their replicas to catch up"
            )

    def _check_table(self) -> Iterator[CheckResult]:
        if self._config.get("cleanup.policy", "compact") != "compact":
            size_limit = self._get_size_limit()
            criteria = "age" if size_limit is None else f"age and by size (retention.bytes={size_limit})"
            message = f"{self._topic.name} is a table, but deletes rows by {criteria}"
            yield CheckResult("fault", message, self._format_reset_command("cleanup.policy"))

        lag_ms = int(self._topic.config["max.compaction.lag.ms"])
        message = f"{self._topic.name} may keep an erased account for longer than {self._settings.compaction_lag}"
        # This fix comes first: Kafka refuses a maximum lag below the minimum.
        if (self._get_integer("min.compaction.lag.ms") or 0) > lag_ms:
            suggested_fix = self._format_command({"min.compaction.lag.ms": 0})
            yield CheckResult("warning", f"{message}, as min.compaction.lag.ms delays compaction", suggested_fix)
        lag_settings = ("max.compaction.lag.ms", "segment.ms", "min.cleanable.dirty.ratio")
        if any(float(self._config.get(name) or 0) > float(self._topic.config[name]) for name in lag_settings):
            yield CheckResult("warning", message, self._format_reset_command(*lag_settings))

        tombstone_ms = self._get_integer("delete.retention.ms")
        expected_ms = int(self._topic.config["delete.retention.ms"])
        if tombstone_ms is not None and tombstone_ms != expected_ms:
            consequence = (
                "erased ids stay as keys for that long"
                if tombstone_ms > expected_ms
                else "a subscriber that is away for longer misses withdrawals"
            )
            message = f"{self._topic.name} keeps tombstones for {tombstone_ms:,} ms, not {expected_ms:,}: {consequence}"
            yield CheckResult("warning", message, self._format_reset_command("delete.retention.ms"))

    def _check_event_log(self) -> Iterator[CheckResult]:
        if "compact" in self._config.get("cleanup.policy", ""):
            message = f"{self._topic.name} is compacted, which drops all but the last record of each key"
            yield CheckResult("fault", message, self._format_reset_command("cleanup.policy"))
            return
        is_internal = self._topic.role in INTERNAL_ROLES
        if self._exceeds_expected_time("retention.ms") or (is_internal and self._exceeds_expected_time("segment.ms")):
            retention = f"{INTERNAL_RETENTION_MINUTES} minutes" if is_internal else self._settings.retention
            message = f"{self._topic.name} keeps records, erased accounts' too, for longer than {retention}"
            yield CheckResult("warning", message, self._format_reset_command("retention.ms", "segment.ms"))
        size_limit = self._get_size_limit()
        if size_limit is not None:
            message = (
                f"{self._topic.name} has retention.bytes={size_limit}, so a full partition drops records, read or not"
            )
            yield CheckResult("warning", message, self._format_command({"retention.bytes": -1}))

    def _check_message_limit(self) -> Iterator[CheckResult]:
        if self._topic.role == INPUT_ROLE:
            required_bytes = limits.MAX_RECORD_BYTES
            consequence = f"it refuses valid events, which may have {required_bytes:,} bytes"
        elif self._topic.role in INTERNAL_ROLES:
            required_bytes = MIN_MESSAGE_LIMIT_BYTES
            consequence = "it refuses the messages between workers"
        else:
            required_bytes = DEFAULT_MESSAGE_BYTES
            consequence = "it may refuse output records that Kafka's default limit admits"
        max_bytes = self._get_integer("max.message.bytes")
        if max_bytes is not None and max_bytes < required_bytes:
            limit = self._topic.config.get("max.message.bytes", DEFAULT_MESSAGE_BYTES)
            message = f"{self._topic.name} has max.message.bytes={max_bytes}, so {consequence}"
            yield CheckResult("warning", message, self._format_command({"max.message.bytes": limit}))

    def _exceeds_expected_time(self, name: str) -> bool:
        """Return whether the entry `name` is longer than the topic's specification allows. -1 is no limit."""
        actual_ms = self._get_integer(name)
        expected_ms = int(self._topic.config[name])
        return actual_ms is not None and expected_ms >= 0 and not 0 <= actual_ms <= expected_ms

    def _get_integer(self, name: str) -> int | None:
        try:
            return int(self._config[name])
        except KeyError, ValueError:
            return None

    def _get_size_limit(self) -> int | None:
        size_limit = self._get_integer("retention.bytes")
        return None if size_limit is None or size_limit < 0 else size_limit

    def _format_reset_command(self, *names: str) -> str:
        """Return the command that gives the entries `names` the values with which the topic would be created."""
        return self._format_command({name: self._topic.config[name] for name in names})

    def _format_command(self, changes: Mapping[str, object]) -> str:
        entries = ",".join(f"{name}={value}" for name, value in changes.items())
        broker = self._settings.kafka
        return f"kafka-configs.sh --bootstrap-server {broker} --alter --topic {self._topic.name} --add-config {entries}"
