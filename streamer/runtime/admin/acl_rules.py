"""The minimum Kafka and Redis permissions of each kind of client."""

from typing import NamedTuple

from streamer.outputs import TABLES
from streamer.runtime.common.topic_roles import INPUT_ROLE
from streamer.runtime.kafka import topics
from streamer.settings import Settings


class AclRule(NamedTuple):
    """The Kafka operations that a client needs on one resource. `streamer topics --json` prints these fields.

    `who` is "service" (workers, the web server and the commands), "producer" or "subscriber".
    """

    who: str
    resource: str
    name: str
    operations: tuple[str, ...]


def list_kafka_rules(settings: Settings) -> list[AclRule]:
    """Return the Kafka ACL rules that the deployment and its clients need."""
    required_topics = topics.list_required_topics(settings)
    return [
        *(AclRule("service", "topic", topic.name, ("Read", "Write", "DescribeConfigs")) for topic in required_topics),
        *(AclRule("service", "topic", name, ("Read",)) for name in topics.list_mapped_topics(settings)),
        AclRule("service", "group", topics.get_consumer_group(settings), ("Read",)),
        AclRule("service", "group", topics.get_shard_group(settings), ("Read",)),
        *(
            AclRule("producer", "topic", topic.name, ("Write",))
            for topic in required_topics
            if topic.role == INPUT_ROLE
        ),
        *(AclRule("subscriber", "topic", topic.name, ("Read",)) for topic in required_topics if topic.role in TABLES),
    ]


def list_redis_rules(settings: Settings) -> list[str]:
    """Return the rules for ACL SETUSER. `doctor` needs INFO, and erasure needs BGREWRITEAOF."""
    pattern = f"{settings.prefix}:*"
    return [f"~{pattern}", f"&{pattern}", "+@all", "-@dangerous", "+info", "+bgrewriteaof"]
