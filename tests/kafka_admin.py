"""Administrative operations on topics. Each one waits until the broker shows its effect."""

from kafka import TopicPartition
from kafka.admin import ConfigResource

from streamer.runtime.kafka import topics
from streamer.runtime.kafka.clients import connect_admin_client
from tests.waiting import SHORT_TIMEOUT_SECONDS, wait_until

_HIGH_WATERMARK = -1  # The offset by which DeleteRecords names the end of a partition.


def get_topic_config(settings, topic):
    """Return the configuration of `topic`, with the defaults. It is empty where DescribeConfigs is denied."""
    with connect_admin_client(settings) as client:
        configs = client.describe_configs([ConfigResource("topic", topic)], config_filter="all")
    return {name: entry["value"] for name, entry in configs["topic"][topic].items()}


def set_topic_config(settings, topic, changes):
    """Apply `changes` to the configuration of `topic`."""

    def is_applied():
        config = get_topic_config(settings, topic)
        return not config or changes.items() <= config.items()

    with connect_admin_client(settings) as client:
        results = client.alter_configs([ConfigResource("topic", topic, changes)], raise_on_unknown=False)
    assert results["topic"][topic] == "OK"
    wait_until(is_applied, SHORT_TIMEOUT_SECONDS)


def get_partition_count(settings, topic):
    """Return the number of partitions of `topic`, or 0 if it does not exist."""
    with connect_admin_client(settings) as client:
        return topics.get_partition_counts(client, [topic]).get(topic, 0)


def set_partition_count(settings, topic, partition_count):
    """Add partitions to `topic` until it has `partition_count`."""
    with connect_admin_client(settings) as client:
        client.create_partitions({topic: partition_count})
        wait_until(lambda: get_partition_count(settings, topic) == partition_count, SHORT_TIMEOUT_SECONDS)
        client.wait_for_topics([topic])


def delete_topic(settings, topic):
    """Delete `topic`, and wait until the broker has dropped it or has a new topic of that name."""
    with connect_admin_client(settings) as client:

        def get_topic_id():
            [description] = client.describe_topics([topic])
            return description["topic_id"]

        old_topic_id = get_topic_id()
        client.delete_topics([topic])
        wait_until(lambda: get_topic_id() != old_topic_id, SHORT_TIMEOUT_SECONDS)


def delete_all_records(settings, partitions):
    """Delete every record of `partitions`, as retention would. Each partition is a (topic, index) pair."""
    with connect_admin_client(settings) as client:
        client.delete_records({TopicPartition(*partition): _HIGH_WATERMARK for partition in partitions})
