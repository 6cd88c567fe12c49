"""`streamer topics`."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

from streamer.cli.options import with_settings
from streamer.cli.terminal import format_count, print_to_stderr
from streamer.settings import Settings

if TYPE_CHECKING:
    from streamer.runtime.admin.acl_rules import AclRule
    from streamer.runtime.kafka.topics import TopicSpec


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for provisioning tools.")
@click.option("--create", is_flag=True, help="Create the missing topics instead. An existing one is never altered.")
@with_settings("kafka", "prefix", "shards", "inputs", "group", "output_partitions", "retention", "compaction_lag")
def command(settings: Settings, as_json: bool, create: bool) -> None:
    """Print every topic, topic setting and ACL that a deployment needs.

    They are printed as commands for the administrator of your Kafka and Redis. No server is contacted without --create.
    """
    from streamer.runtime.admin.acl_rules import list_kafka_rules, list_redis_rules
    from streamer.runtime.common.topic_roles import SHARD_TASKS_ROLE
    from streamer.runtime.kafka.topics import (
        ensure_topics,
        get_internal_topic_name,
        list_mapped_topics,
        list_required_topics,
    )

    if create:
        topic_count = len(ensure_topics(settings))
        print_to_stderr(f"Kafka at {settings.kafka} has all {format_count(topic_count, 'topic')}")
        return
    topics = list_required_topics(settings)
    kafka_rules = list_kafka_rules(settings)
    redis_rules = list_redis_rules(settings)
    if as_json:
        requirements = {
            "topics": [topic._asdict() for topic in topics],
            "mapped_topics": list_mapped_topics(settings),
            "acls": [rule._asdict() for rule in kafka_rules],
            "redis_acl": redis_rules,
        }
        click.echo(json.dumps(requirements, indent=2))
        return

    shard_topic = get_internal_topic_name(settings, SHARD_TASKS_ROLE)
    click.echo(f"# Topics. Any number of partitions works, but {shard_topic} needs one for each shard.")
    for topic in topics:
        click.echo(_format_topic_command(settings, topic))
    for name in list_mapped_topics(settings):
        click.echo(f"# {name} is mapped: it is yours, and is only read.")
    click.echo("\n# ACLs. The service is the workers, the web server and the commands. Substitute your own users.")
    for acl_command in _format_acl_commands(settings, kafka_rules):
        click.echo(acl_command)
    click.echo("\n# Redis, for the service. Substitute a password.")
    click.echo(shlex.join(["redis-cli", "ACL", "SETUSER", "service", "on", ">PASSWORD", *redis_rules]))


def _format_topic_command(settings: Settings, topic: TopicSpec) -> str:
    """Return the shell command that creates `topic`."""
    arguments = ["kafka-topics.sh", "--bootstrap-server", settings.kafka, "--create", "--if-not-exists"]
    arguments += ["--topic", topic.name, "--partitions", str(topic.partitions)]
    for name, value in topic.config.items():
        arguments += ["--config", f"{name}={value}"]
    return shlex.join(arguments)


def _format_acl_commands(settings: Settings, rules: Iterable[AclRule]) -> Iterator[str]:
    """Yield the shell commands that add `rules`: one for each role and set of operations."""
    resources_by_grant: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for rule in rules:
        resources_by_grant[rule.who, rule.operations] += [f"--{rule.resource}", rule.name]
    for (role, operations), resource_arguments in resources_by_grant.items():
        user = settings.kafka_user if role == "service" and settings.kafka_user else role
        arguments = ["kafka-acls.sh", "--bootstrap-server", settings.kafka]
        arguments += ["--add", "--allow-principal", f"User:{user}"]
        for operation in operations:
            arguments += ["--operation", operation]
        yield shlex.join([*arguments, *resource_arguments])
