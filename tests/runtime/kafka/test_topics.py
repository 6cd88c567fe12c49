"""The names, creation and default configuration of the topics."""

import pytest

from streamer.errors import UsageError
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.settings import Settings
from tests.kafka_admin import get_topic_config

MILLISECONDS_PER_DAY = 86_400_000


@pytest.mark.live
def test_created_topics_have_finite_retention_and_existing_topics_are_unchanged(settings):
    existing_topic = f"{settings.prefix}.posts"
    existing_options = {"num_partitions": 5, "configs": {"retention.ms": "-1"}}
    with connect_admin_client(settings) as client:
        client.create_topics({existing_topic: existing_options}, wait_for_metadata=True)

    partition_counts = topics.ensure_topics(settings)
    assert partition_counts[existing_topic] == 5
    assert get_topic_config(settings, existing_topic)["retention.ms"] == "-1"
    assert partition_counts[f"{settings.prefix}.follows"] == settings.shards
    for suffix in ("follows", "dead-letters"):
        config = get_topic_config(settings, f"{settings.prefix}.{suffix}")
        assert config["retention.ms"] == str(14 * MILLISECONDS_PER_DAY)
    matches_config = get_topic_config(settings, f"{settings.prefix}.matches")
    assert matches_config["cleanup.policy"] == "compact"
    assert matches_config["max.compaction.lag.ms"] == str(MILLISECONDS_PER_DAY)


def test_topic_names_are_derived_from_the_settings(cli):
    output = cli(Settings(prefix="p", inputs=("one", "two"), matches_topic="pairs", group="g"), "topics").stdout
    for expected in ("--topic one ", "--topic two ", "--topic pairs ", "--topic p.candidates ", "--group g", "~p:*"):
        assert expected in output
    assert "p.posts" not in output
    assert "p.matches" not in output


def test_output_topic_is_rejected_as_an_input():
    with pytest.raises(UsageError, match="more than one role"):
        topics.list_required_topics(Settings(inputs=("streamer.dead-letters",)))
