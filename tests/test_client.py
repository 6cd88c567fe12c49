"""The Python client, against a real Kafka."""

import json
from contextlib import closing
from functools import partial

import msgspec
import pytest

from streamer.client import Client, RejectedEvents
from streamer.events import Profile
from streamer.outputs import Match
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.clients import connect_admin_client, connect_producer
from tests.kafka_admin import delete_all_records, delete_topic, set_topic_config
from tests.kafka_records import read_topic_records
from tests.waiting import SHORT_TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.live


def send_match_record(producer, topic, account, other_account, version):
    """Write a row to the matches topic as a worker does, or a tombstone if `other_account` is None."""
    value = None
    if other_account is not None:
        value = msgspec.json.encode(Match("forum", account, "chat", other_account, 0.95, {}, "m", version))
    producer.send(topic, value, f"forum/{account}/chat".encode(), [("version", b"%d" % version)]).get()


@pytest.fixture
def client(settings):
    with Client(settings) as client:
        yield client


@pytest.fixture
def write_match(settings):
    """`send_match_record`, bound to a producer and the matches topic."""
    [topic] = topics.ensure_topics(settings, "matches")

    with closing(connect_producer(settings)) as producer:
        yield partial(send_match_record, producer, topic)


def poll_changes(subscription, min_count):
    """Poll until there are `min_count` changes, and return the kind and the two account ids of each."""
    changes = []

    def has_enough_changes():
        changes.extend(subscription.poll())
        return len(changes) >= min_count

    wait_until(has_enough_changes, timeout_seconds=SHORT_TIMEOUT_SECONDS)
    return [(change.kind, change.value.account, change.value.other_account) for change in changes]


def test_subscription_distinguishes_new_changed_and_withdrawn_rows(client, write_match):
    write_match("a", "x", 1)
    write_match("b", "y", 1)
    subscription = client.matches()
    write_match("a", "z", 2)
    write_match("b", None, 2)
    write_match("c/1", "y", 1)
    assert poll_changes(subscription, 3) == [("changed", "a", "z"), ("withdrawn", "b", "y"), ("new", "c/1", "y")]
    assert set(subscription.table) == {"forum/a/chat", "forum/c/1/chat"}


def test_whole_subscription_starts_with_the_current_rows_and_not_their_history(client, write_match):
    for account, other_account, version in (("a", "x", 1), ("a", "z", 2), ("b", "y", 1), ("b", None, 2)):
        write_match(account, other_account, version)
    subscription = client.matches(whole=True)
    write_match("c", "y", 1)
    assert poll_changes(subscription, 2) == [("new", "a", "z"), ("new", "c", "y")]


def test_stale_and_duplicate_versions_are_dropped_even_after_a_withdrawal(client, write_match):
    subscription = client.matches()
    for other_account, version in (("x", 5), ("x", 5), ("old", 4), (None, 3), (None, 7), ("old", 6), ("z", 8)):
        write_match("a", other_account, version)
    assert poll_changes(subscription, 3) == [("new", "a", "x"), ("withdrawn", "a", "x"), ("new", "a", "z")]


def test_subscription_follows_a_recreated_topic_and_withdraws_the_rows_that_it_lacks(
    client, write_match, settings, monkeypatch
):
    monkeypatch.setattr("streamer.client.REPUBLISH_TIMEOUT_SECONDS", 1)
    write_match("kept", "x", 1)
    write_match("erased", "y", 1)
    subscription = client.matches()
    delete_topic(settings, topics.get_topic_name(settings, "matches"))
    [topic] = topics.ensure_topics(settings, "matches")
    with closing(connect_producer(settings)) as producer:
        send_match_record(producer, topic, "kept", "x", 2)
        send_match_record(producer, topic, "added", "z", 2)
    assert poll_changes(subscription, 3) == [
        ("changed", "kept", "x"),
        ("new", "added", "z"),
        ("withdrawn", "erased", "y"),
    ]


def test_abandoning_an_iterator_loses_no_change(client, write_match):
    subscription = client.matches()
    write_match("a", "x", 1)
    write_match("b", "y", 1)
    assert [next(iter(subscription)).value.account for _ in range(2)] == ["a", "b"]


def test_subscription_skips_a_malformed_record(client, write_match, settings, caplog):
    with closing(connect_producer(settings)) as producer:
        producer.send(topics.get_topic_name(settings, "matches"), b"hello", b"key").get()
    write_match("a", "x", 1)
    assert poll_changes(client.matches(whole=True), 1) == [("new", "a", "x")]
    assert "offset 0" in caplog.text


def test_publish_accepts_structs_dicts_and_bytes_and_raises_after_sending_the_valid_events(client, settings):
    post = {"type": "post", "network": "Forum", "account": 41, "id": "p"}
    with pytest.raises(RejectedEvents, match="`id`") as raised:
        client.publish(
            [
                Profile(network="forum", account="41"),
                {"type": "post", "network": "a", "account": "b"},
                post,
                json.dumps(post).encode(),
            ]
        )
    assert [index for index, _ in raised.value.rejections] == [1]
    post_records = read_topic_records(settings, f"{settings.prefix}.posts")
    assert [json.loads(record.value) for record in post_records] == [post, post]
    assert [record.key for record in read_topic_records(settings, f"{settings.prefix}.profiles")] == [b"forum/41"]


def test_a_single_event_outside_a_list_is_a_type_error(client):
    with pytest.raises(TypeError, match="in a list"):
        client.publish({"type": "erase", "network": "forum", "account": "41"})


def poll_updates(subscription, min_count, poll_timeout_seconds=1):
    """Poll a group subscription until there are `min_count` updates, and return the kind and the key of each."""
    updates = []

    def has_enough_updates():
        updates.extend(subscription.poll(poll_timeout_seconds))
        return len(updates) >= min_count

    wait_until(has_enough_updates, timeout_seconds=SHORT_TIMEOUT_SECONDS)
    return [(update.kind, update.key) for update in updates]


def test_group_resumes_after_its_last_commit(client, write_match):
    write_match("a", "x", 1)
    with client.join_group(client.settings.prefix, Match) as subscription:
        assert poll_updates(subscription, 2) == [("reset", ""), ("upsert", "forum/a/chat")]
        subscription.commit()
        write_match("b", "y", 1)
        assert poll_updates(subscription, 1) == [("upsert", "forum/b/chat")]
    write_match("a", None, 2)
    subscription = client.join_group(client.settings.prefix, Match)
    assert poll_updates(subscription, 2) == [("upsert", "forum/b/chat"), ("delete", "forum/a/chat")]


def test_group_is_reset_when_its_topic_is_truncated_or_recreated(client, write_match, settings):
    topic = topics.get_topic_name(settings, "matches")
    write_match("a", "x", 1)
    with client.join_group(settings.prefix, Match) as subscription:
        poll_updates(subscription, 2)
        subscription.commit()
    write_match("a", None, 2)
    set_topic_config(settings, topic, {"cleanup.policy": "compact,delete"})
    delete_all_records(settings, [(topic, 0)])
    write_match("b", "y", 3)
    subscription = client.join_group(settings.prefix, Match)
    assert poll_updates(subscription, 2) == [("reset", ""), ("upsert", "forum/b/chat")]
    subscription.commit()

    delete_topic(settings, topic)
    topics.ensure_topics(settings, "matches")
    with closing(connect_producer(settings)) as producer:
        send_match_record(producer, topic, "c", "z", 4)
    assert poll_updates(subscription, 2) == [("reset", ""), ("upsert", "forum/c/chat")]


@pytest.mark.parametrize("poll_timeout_seconds", [0, 0.002])
def test_group_rebalance_completes_when_it_takes_longer_than_a_poll(
    client, write_match, settings, poll_timeout_seconds
):
    write_match("a", "x", 1)
    subscription = client.join_group(settings.prefix, Match)
    assert poll_updates(subscription, 2, poll_timeout_seconds) == [("reset", ""), ("upsert", "forum/a/chat")]
    subscription.commit()
    with connect_admin_client(settings) as admin_client:
        admin_client.create_partitions({topics.get_topic_name(settings, "matches"): 2})
    assert poll_updates(subscription, 1, poll_timeout_seconds) == [("reset", "")]


def test_join_group_rejects_a_type_with_no_table_and_the_workers_group(client):
    with pytest.raises(TypeError, match="one of Match, Candidates"):
        client.join_group("copy", "matches")
    with pytest.raises(ValueError, match="workers' group"):
        client.join_group(topics.get_consumer_group(client.settings), Match)
