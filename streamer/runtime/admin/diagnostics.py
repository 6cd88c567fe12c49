"""The checks of `streamer doctor`. They change nothing, and suggest a fix for each problem."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from typing import Any

from kafka.admin import ConfigResource
from redis import ResponseError

from streamer.errors import StreamerError
from streamer.mappings.schema_registry import get_schema_registry
from streamer.runtime.admin import redis_checks, status
from streamer.runtime.admin.check_result import CheckResult
from streamer.runtime.admin.input_lag import compute_input_lag, read_input_ranges
from streamer.runtime.admin.topic_checks import TopicChecker
from streamer.runtime.common.errors import translate_errors
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.runtime.kafka.group_description import describe_shard_group
from streamer.runtime.storage.client import connect_redis
from streamer.runtime.storage.counters import read_counters
from streamer.runtime.storage.store import StateStore
from streamer.settings import Settings, mask_url

_RECOVERY_FIX = "See `streamer recover --help`"
_MIN_ISR_CAP_VERSION = (3, 7)
"""From this release, Kafka lowers `min.insync.replicas` to a partition's replica count."""

type _CheckFunction = Callable[[Settings], Iterator[CheckResult]]


def run_checks(settings: Settings) -> Iterator[CheckResult]:
    """Yield the results of all checks, skipping those that need a server which has already failed."""
    is_kafka_available = yield from _run_check(_check_kafka, settings)
    if is_kafka_available:
        yield from _run_check(_check_shard_group, settings)
    if is_kafka_available and settings.mappings:
        yield from _run_check(_check_mapped_topics, settings)
    if settings.schema_registry or settings.mappings:
        yield from _run_check(_check_schema_registry, settings)
    is_redis_available = yield from _run_check(_check_redis, settings)
    if not is_redis_available:
        return
    is_state_readable = yield from _run_check(_check_pipeline, settings)
    if is_state_readable and is_kafka_available:
        yield from _run_check(_check_ingestion, settings)


def _run_check(check: _CheckFunction, settings: Settings) -> Generator[CheckResult, None, bool]:
    """Yield the results of `check`, or its error as a fault. Returns whether it ran without an error."""
    try:
        with translate_errors(settings):
            yield from check(settings)
    except StreamerError as error:
        yield CheckResult("fault", str(error))
        return False
    return True


def _check_kafka(settings: Settings) -> Iterator[CheckResult]:
    required_topics = topics.list_required_topics(settings)
    with connect_admin_client(settings) as admin_client:
        broker_ids = [broker["broker_id"] for broker in admin_client.describe_cluster()["brokers"]]
        broker_count = len(broker_ids)
        caps_min_isr = admin_client.get_broker_version_data(broker_ids[0]).broker_version >= _MIN_ISR_CAP_VERSION
        yield CheckResult("ok", f"Kafka at {settings.kafka} answers, with {broker_count} broker(s)")
        partition_counts = topics.get_partition_counts(admin_client, [topic.name for topic in required_topics])
        missing_topics = [topic.name for topic in required_topics if topic.name not in partition_counts]
        if missing_topics:
            suggested_fix = "Run `streamer topics --create`, or give an administrator what `streamer topics` prints"
            yield CheckResult("fault", f"topics are missing: {', '.join(missing_topics)}", suggested_fix)
        if not partition_counts:
            return
        resources = [ConfigResource("topic", name) for name in partition_counts]
        configs = admin_client.describe_configs(resources, config_filter="all")
        descriptions = admin_client.describe_topics(list(partition_counts))
        partitions_by_topic = {description["name"]: description["partitions"] for description in descriptions}
    for topic in required_topics:
        if topic.name in partition_counts:
            entries = configs.get("topic", {}).get(topic.name, {})
            checker = TopicChecker(settings, topic, {name: entry["value"] for name, entry in entries.items()})
            results = list(checker.check_config())
            results += checker.check_partition_count(partition_counts[topic.name])
            results += checker.check_replicas(partitions_by_topic[topic.name], broker_count, caps_min_isr)
            yield from results or [CheckResult("ok", f"{topic.name} has {partition_counts[topic.name]} partition(s)")]


def _check_shard_group(settings: Settings) -> Iterator[CheckResult]:
    with connect_admin_client(settings) as admin_client:
        description = describe_shard_group(admin_client, settings)
    member_count = len(description.partitions_by_worker)
    summary = f"the group {topics.get_shard_group(settings)} has {member_count} member(s)"
    standby_count = sum(not partitions for partitions in description.partitions_by_worker.values())
    if member_count and not description.is_stable:
        yield CheckResult("warning", f"{summary}, and is rebalancing", "If that lasts, look for workers that restart")
    elif standby_count:
        message = f"{summary}, of which {standby_count} own(s) no partition and only ingest(s)"
        yield CheckResult("warning", message, "Run fewer workers, or add shards with `streamer reshard`")
    else:
        yield CheckResult("ok", summary)


def _check_mapped_topics(settings: Settings) -> Iterator[CheckResult]:
    """Check that the mapped topics exist. Their configuration is their owner's choice."""
    mapped_topics = topics.list_mapped_topics(settings)
    with connect_admin_client(settings) as admin_client:
        partition_counts = topics.get_partition_counts(admin_client, mapped_topics)
    for name in mapped_topics:
        if name in partition_counts:
            yield CheckResult("ok", f"{name} is mapped, and has {partition_counts[name]} partition(s)")
        else:
            suggested_fix = "Check `topic` in its mappings. The workers read it once its producer has created it"
            yield CheckResult("warning", f"the mapped topic {name} does not exist", suggested_fix)


def _check_schema_registry(settings: Settings) -> Iterator[CheckResult]:
    settings.check_schema_registry()
    if settings.schema_registry:
        get_schema_registry(settings).check_connection()
        yield CheckResult("ok", f"the schema registry at {mask_url(settings.schema_registry)} answers")


def _check_redis(settings: Settings) -> Iterator[CheckResult]:
    info: Any = {}
    config: Any = {}
    with closing(connect_redis(settings)) as client:
        with suppress(ResponseError):
            info = client.info()
        with suppress(ResponseError):  # Hosted services and the recommended ACL both refuse CONFIG.
            config = client.config_get("appendfsync")
    version = info.get("redis_version", "of an unknown version")
    yield CheckResult("ok", f"Redis {version} at {mask_url(settings.redis)} answers")
    yield from redis_checks.check_server(info, config)


def _check_pipeline(settings: Settings) -> Iterator[CheckResult]:
    with closing(StateStore(settings)) as store:
        stalls = status.get_stalls(store)
        oversized_count = status.count_oversized_records(read_counters(store))
    for stall in stalls:
        yield CheckResult("fault", str(stall), "Remove the cause: the workers then resume by themselves")
    if oversized_count:
        message = f"output topics have refused {oversized_count:,} record(s) as too large, in total"
        yield CheckResult("warning", message, "Raise `max.message.bytes` of any topic that is named above")


def _check_ingestion(settings: Settings) -> Iterator[CheckResult]:
    """Check the stored offsets against the input topics, and the worker count against their partitions."""
    with closing(StateStore(settings)) as store, connect_admin_client(settings) as admin_client:
        stored_offsets = store.read_input_offsets()
        input_ranges = read_input_ranges(admin_client, store)
        worker_count = len(status.list_live_workers(store))
        input_lag = compute_input_lag(store, input_ranges)
    for partition, stored_offset in sorted(stored_offsets.items()):
        if partition.topic not in topics.list_input_topics(settings):
            continue
        lost_count = input_ranges.start_offsets.get(partition, 0) - stored_offset.offset
        if stored_offset.offset > input_ranges.end_offsets.get(partition, 0):
            message = f"{partition} is shorter than what was read from it: it was recreated"
            yield CheckResult("fault", message, _RECOVERY_FIX)
        elif lost_count > 0:
            message = f"{partition} dropped {lost_count:,} records before they were read"
            yield CheckResult("fault", message, _RECOVERY_FIX)
    partition_count = len(input_ranges.partitions)
    if not worker_count:
        yield CheckResult("warning", "no worker is running", "Start one with `streamer worker`")
    elif worker_count > partition_count:
        message = f"{worker_count} workers share {partition_count} input partitions"
        yield CheckResult("warning", message, "Add partitions with kafka-topics.sh --alter --partitions")
    else:
        yield CheckResult("ok", f"{worker_count} worker(s), with {input_lag:,} records to read")
