"""The checks that `streamer doctor` runs on Kafka and Redis."""

import re
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import ConfigResource
from msgspec.structs import replace

from streamer.client import Client
from streamer.local.ports import LOOPBACK, find_free_port
from streamer.local.servers import RedisServer
from streamer.runtime.admin import redis_checks
from streamer.runtime.admin.topic_checks import TopicChecker
from streamer.runtime.common.partition import Partition
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.runtime.recovery import bootstrap
from streamer.runtime.storage.client import connect_redis
from streamer.runtime.storage.keys import StoredOffset
from streamer.runtime.storage.store import StateStore
from streamer.settings import Settings
from tests.waiting import wait_until

pytestmark = pytest.mark.live


def test_healthy_deployment_has_no_fault(cli, settings):
    topics.ensure_topics(settings)
    result = cli(settings, "doctor")
    assert result.exit_code == 0
    problem_lines = [line for line in result.stdout.splitlines() if not line.startswith(("ok", " "))]
    assert problem_lines == ["warning no worker is running"]


def test_each_misconfigured_topic_is_reported_with_a_fix_and_no_topic_is_created(cli, settings):
    invalid_configs = {
        "matches": {"cleanup.policy": "delete"},
        "posts": {"cleanup.policy": "compact"},
        "labels": {"retention.ms": "-1"},
    }
    with connect_admin_client(settings) as client:
        new_topics = {f"{settings.prefix}.{name}": {"configs": config} for name, config in invalid_configs.items()}
        client.create_topics(new_topics, wait_for_metadata=True)
        result = cli(settings, "doctor")
        assert {name for name in client.list_topics() if name.startswith(settings.prefix)} == set(new_topics)
    assert result.exit_code == 1
    for expected in (
        "topics are missing",
        ".matches --add-config cleanup.policy=compact",
        ".matches --add-config max.compaction.lag.ms=86400000",
        ".posts --add-config cleanup.policy=delete",
        ".labels --add-config retention.ms=",
    ):
        assert expected in result.stdout


def test_shard_topic_with_too_few_partitions_is_a_fault_until_a_worker_adds_them(cli, settings):
    topics.ensure_topics(settings)
    settings = replace(settings, shards=5)
    output = cli(settings, "doctor").stdout
    assert f"fault   {settings.prefix}.shard-tasks has 2 partition(s) for 5 shards" in output
    assert f"--alter --topic {settings.prefix}.shard-tasks --partitions 5" in output
    with closing(StateStore(settings)) as store:
        bootstrap.join_deployment(store)
    wait_until(lambda: cli(settings, "doctor").exit_code == 0, 30)


def test_redis_without_persistence_or_with_eviction_is_a_fault(cli, create_settings, dedicated_redis):
    settings = create_settings(redis=dedicated_redis.url)
    topics.ensure_topics(settings)
    with closing(connect_redis(settings)) as redis:
        redis.config_set("appendonly", "no", "maxmemory-policy", "allkeys-lru")
    result = cli(settings, "doctor")
    assert result.exit_code == 1
    assert "`appendonly yes`" in result.stdout
    assert "`maxmemory-policy noeviction`" in result.stdout


def test_kafka_is_still_checked_when_redis_is_unreachable(cli, create_settings):
    port = find_free_port()
    result = cli(create_settings(redis=f"redis://:hunter@{LOOPBACK}:{port}"), "doctor")
    assert "ok      Kafka at" in result.stdout
    assert f"fault   cannot reach Redis at redis://:***@{LOOPBACK}:{port}" in result.stdout


def test_records_deleted_before_they_were_consumed_are_a_fault(cli, create_settings):
    settings = create_settings(shards=1)
    topics.ensure_topics(settings)
    partition = Partition(f"{settings.prefix}.profiles", 0)
    with Client(settings) as client, connect_admin_client(settings) as kafka, closing(StateStore(settings)) as store:
        client.publish({"type": "profile", "network": "forum", "account": str(index)} for index in range(5))
        store.redis.hset(store.keys.input_offsets, str(partition), str(StoredOffset(1, 1, 0)))
        kafka.delete_records({TopicPartition(*partition): 4})
    result = cli(settings, "doctor")
    assert result.exit_code == 1
    assert "dropped 3 records" in result.stdout
    assert "streamer recover" in result.stdout


def test_each_risky_topic_setting_is_reported_and_its_suggested_fix_clears_it(cli, settings):
    cases = {
        "posts": ({"retention.bytes": "1000000"}, "retention.bytes=1000000, so a full partition drops records"),
        "labels": ({"max.message.bytes": "100000"}, "max.message.bytes=100000, so it refuses valid events"),
        "profiles": ({"min.insync.replicas": "2"}, "min.insync.replicas=2 and 1 replica(s), so a write gets fewer"),
        "matches": ({"cleanup.policy": "compact,delete", "retention.bytes": "5000"}, "by size (retention.bytes=5000)"),
        "resolver": ({"segment.ms": "604800000"}, "for longer than 5 minutes"),
        "broadcast": ({"max.message.bytes": "500000"}, "refuses the messages between workers"),
        "shard-tasks": ({"retention.ms": "604800000"}, "for longer than 5 minutes"),
        "similar": ({"delete.retention.ms": "1000"}, "misses withdrawals"),
        "erasures": ({"delete.retention.ms": "999000000"}, "erased ids stay as keys"),
        "identities": ({"max.message.bytes": "600000"}, "may refuse output records"),
        "candidates": (
            {"min.compaction.lag.ms": "999000000", "max.compaction.lag.ms": "999000000"},
            "min.compaction.lag.ms delays compaction",
        ),
    }
    new_topics = {topic.name: {"configs": dict(topic.config)} for topic in topics.list_required_topics(settings)}
    for suffix, (config, _) in cases.items():
        new_topics[f"{settings.prefix}.{suffix}"]["configs"] |= config
    with connect_admin_client(settings) as client:
        client.create_topics(new_topics, wait_for_metadata=True)
        output = cli(settings, "doctor").stdout
        for suffix, (_, expected) in cases.items():
            assert any(f".{suffix} " in line and expected in line for line in output.splitlines()), output
        for name, entries in re.findall(r"--topic (\S+) --add-config (\S+)", output):
            fixed_config = dict(entry.split("=") for entry in entries.split(","))
            client.alter_configs([ConfigResource("topic", name, fixed_config)])
    wait_until(lambda: "--add-config" not in cli(settings, "doctor").stdout, 30)


@pytest.mark.parametrize("omitted", ["max.compaction.lag.ms", "delete.retention.ms", "cleanup.policy", "retention.ms"])
def test_setting_that_the_broker_does_not_report_is_a_warning(cli, settings, monkeypatch, omitted):
    describe_configs = KafkaAdminClient.describe_configs

    def describe_fewer_configs(*arguments, **options):
        result = describe_configs(*arguments, **options)
        for config in result["topic"].values():
            del config[omitted]
            config["max.message.bytes"]["value"] = None
        return result

    topics.ensure_topics(settings)
    monkeypatch.setattr(KafkaAdminClient, "describe_configs", describe_fewer_configs)
    result = cli(settings, "doctor")
    assert result.exit_code == 0
    assert f"warning the broker reports no {omitted} for" in result.stdout


@pytest.mark.parametrize(
    ("min_isr", "replica_count", "isr_count", "caps_min_isr", "expected"),
    [
        (2, 3, 2, True, []),
        (1, 1, 1, True, []),
        (1, 3, 3, True, [("warning", "one broker's failure can lose acknowledged records")]),
        (2, 3, 1, True, [("fault", "too few are in sync on partition(s) 0")]),
        (2, 1, 1, False, [("fault", "refuses every write")]),
    ],
)
def test_min_insync_replicas_is_compared_with_the_replicas(min_isr, replica_count, isr_count, caps_min_isr, expected):
    settings = Settings()
    checker = TopicChecker(settings, topics.list_required_topics(settings)[0], {"min.insync.replicas": str(min_isr)})
    partition = {"partition_index": 0, "replica_nodes": range(replica_count), "isr_nodes": range(isr_count)}
    check_results = checker.check_replicas([partition], replica_count, caps_min_isr)
    for check_result, (level, message_suffix) in zip(check_results, expected, strict=True):
        assert check_result.level == level
        assert check_result.message.endswith(message_suffix)


def test_managed_redis_without_appendonly_passes_after_the_suggested_fix(cli, create_settings, tmp_path):
    arguments = ["--appendonly", "no", "--repl-diskless-sync-delay", "0", "--rename-command", "CONFIG", ""]
    with RedisServer(tmp_path / "primary", 0, arguments) as primary:
        settings = create_settings(redis=primary.url)
        topics.ensure_topics(settings)
        result = cli(settings, "doctor")
        assert result.exit_code == 1
        assert "add a replica with automatic failover" in result.stdout
        assert "redis.conf" not in result.stdout
        with RedisServer(tmp_path / "replica", 0, ["--replicaof", LOOPBACK, str(primary.port)]):
            wait_until(lambda: cli(settings, "doctor").exit_code == 0, 60)


def test_info_fields_that_redis_omits_are_warnings():
    check_results = list(redis_checks.check_server({}, {}))
    assert [check_result.level for check_result in check_results] == ["warning", "warning"]
    assert all("does not report" in check_result.message for check_result in check_results)
