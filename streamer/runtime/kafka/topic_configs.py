"""Monitors the output topics' configuration: reads their message size limits, and enables missing compaction."""

import logging
from typing import Any

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource

from streamer.runtime.kafka import topics

log = logging.getLogger(__name__)


class TopicConfigMonitor:
    """Reads the settings of the output topics, and makes an auto-created table or erasures topic compacted."""

    def __init__(self, output_topics: list[topics.TopicSpec], client: KafkaAdminClient) -> None:
        self._client = client
        self._topics = output_topics
        self._reported_topics: set[str] = set()

    def check_topics(self) -> dict[str, int | None]:
        """Return each topic's `max.message.bytes`, or None where DescribeConfigs is denied."""
        resources = [ConfigResource("topic", topic.name) for topic in self._topics]
        configs = self._client.describe_configs(resources, config_filter="all")["topic"]
        limits: dict[str, int | None] = {}
        for topic in self._topics:
            config = configs.get(topic.name, {})
            limits[topic.name] = int(config["max.message.bytes"]["value"]) if "max.message.bytes" in config else None
            if topic.config["cleanup.policy"] != "compact" or "cleanup.policy" not in config:
                continue
            if config["cleanup.policy"]["value"] == "compact":
                self._reported_topics.discard(topic.name)
            elif topic.name not in self._reported_topics:
                self._enable_compaction(topic, config)
        return limits

    def _enable_compaction(self, topic: topics.TopicSpec, config: dict[str, Any]) -> None:
        """Override the broker defaults of an auto-created topic. A value that was set on the topic is kept."""
        overrides = {
            name: value
            for name, value in topic.config.items()
            if name in config and config[name]["config_source"] != "DYNAMIC_TOPIC_CONFIG"
        }
        result = "its `cleanup.policy` was set explicitly"
        if "cleanup.policy" in overrides:
            resource = ConfigResource("topic", topic.name, overrides)
            result = self._client.alter_configs([resource], raise_on_unknown=False)["topic"][topic.name]
        if result == "OK":
            log.warning("the topic %s had the broker's default `cleanup.policy`, and was set to compact", topic.name)
        else:
            self._reported_topics.add(topic.name)
            log.warning("the topic %s deletes records by age (%s): run `streamer doctor`", topic.name, result)
