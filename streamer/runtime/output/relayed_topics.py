"""The output topics that the relay writes and verifies."""

from streamer.runtime.kafka.topics import TopicSpec, list_output_topics
from streamer.runtime.recovery.deployment_settings import DUPLICATES_TOPIC_FIELD
from streamer.runtime.storage.store import StateStore


def list_relayed_topics(store: StateStore) -> list[TopicSpec]:
    """Return the output topics, with that of `duplicates` if the setting was ever on: its rows need tombstones."""
    return list_output_topics(store.settings, include_duplicates=DUPLICATES_TOPIC_FIELD in store.read_metadata())
