"""Output topics that an administrator limits, repartitions or deletes, on a broker that auto-creates topics."""

import json
import signal
import time
from contextlib import closing, contextmanager

import pytest
from kafka import KafkaProducer
from kafka import admin as kafka_admin
from kafka.partitioner import murmur2

from streamer.client import Client
from streamer.errors import StreamerError
from streamer.local.servers import KafkaServer
from streamer.outputs import REQUIRED_TABLES, Match
from streamer.runtime.common.topic_roles import DEAD_LETTERS_ROLE, ERASURES_ROLE
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.bulk_event_producer import BulkEventProducer
from streamer.runtime.kafka.clients import connect_admin_client, connect_producer
from streamer.runtime.storage import counters, outbox
from streamer.runtime.storage.transaction import Transaction
from tests.cluster import ClusterFixture
from tests.kafka_admin import (
    delete_all_records,
    delete_topic,
    get_partition_count,
    get_topic_config,
    set_partition_count,
    set_topic_config,
)
from tests.kafka_records import fold_by_version, list_retained_keys, read_topic_records
from tests.sample_events import encode_event, encode_label
from tests.waiting import SHORT_TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.live

BROKER_PROPERTIES = {
    "auto.create.topics.enable": "true",
    "log.cleaner.backoff.ms": 200,
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
}


@pytest.fixture(scope="module")
def auto_creating_kafka(tmp_path_factory):
    server = KafkaServer(tmp_path_factory.mktemp("auto-creating-kafka"), properties=BROKER_PROPERTIES).start()
    yield server
    server.kill()


@pytest.fixture
def settings(create_settings, auto_creating_kafka, pretrained_model_path):
    return create_settings(kafka=auto_creating_kafka.address, model=pretrained_model_path, staleness=1)


def encode_labels(indexes):
    return [encode_label(f"forum/{index}", f"chat/u{index}") for index in indexes]


def get_oversized_count(cluster):
    return counters.read_counters(cluster.store)["outputs"].get("oversized", 0)


def assert_topics_equal_tables(cluster):
    for table in REQUIRED_TABLES:
        published = cluster.read_records(table)
        stored = cluster.read_stored_table(table)
        assert fold_by_version(published) == stored, table
        last_partition_first = sorted(published, key=lambda record: (-record.partition, record.offset))
        assert fold_by_version(last_partition_first) == stored
        assert list_retained_keys(published) == sorted(stored), table


def deny_describe_configs(settings, topic):
    pattern = kafka_admin.ResourcePattern(kafka_admin.ResourceType.TOPIC, topic)
    acls = [
        kafka_admin.ACL("User:ANONYMOUS", "*", operation, permission, pattern)
        for operation, permission in (
            (kafka_admin.ACLOperation.ALL, kafka_admin.ACLPermissionType.ALLOW),
            (kafka_admin.ACLOperation.DESCRIBE_CONFIGS, kafka_admin.ACLPermissionType.DENY),
        )
    ]
    with connect_admin_client(settings) as client:
        assert not client.create_acls(acls)["failed"]
    wait_until(lambda: not get_topic_config(settings, topic), SHORT_TIMEOUT_SECONDS)


@contextmanager
def suspend_worker(worker):
    """Stop the worker's main process, which runs the outbox relay."""
    worker.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        worker.send_signal(signal.SIGCONT)


def test_oversized_identity_is_truncated_and_a_stored_one_does_not_block_the_outbox(cluster):
    cluster.start_worker()
    cluster.send_events(encode_labels([1]), wait=True)
    transaction = Transaction()
    stored_record = outbox.OutboxRecord("identities", b"stored", b"x" * 2_100_000, (("version", b"1"),))
    outbox.enqueue_batch(cluster.store, transaction, outbox.OutboxBatch([stored_record]))
    cluster.store.commit(transaction)
    # Each account of the identity "a" is also matched with the accounts of "b" on all other networks.
    names = {owner: [f"n{index:02}/{owner * 2000}" for index in range(24)] for owner in "ab"}
    labels = [encode_label(names["a"][i], names["b"][j]) for i in range(24) for j in range(24) if i != j]
    cluster.send_events(labels)
    cluster.wait_for_barrier(SHORT_TIMEOUT_SECONDS)

    cluster.check_outputs()
    truncated = [row for row in cluster.read_published_table("identities").values() if row.get("omitted_left_out")]
    assert max(len(row["accounts"]) for row in truncated) > 20
    assert get_oversized_count(cluster) == 1


@pytest.mark.parametrize("can_describe_configs", [True, False])
def test_lowered_message_limit_withholds_only_oversized_rows_until_it_is_raised(cluster, can_describe_configs):
    topic = topics.get_topic_name(cluster.settings, "matches")
    dead_letter_topic = topics.get_topic_name(cluster.settings, DEAD_LETTERS_ROLE)
    cluster.start_worker()
    cluster.send_events([encode_label("forum/ann", "chat/leaving")], wait=True)
    for name in (topic, dead_letter_topic):
        if not can_describe_configs:
            deny_describe_configs(cluster.settings, name)
        set_topic_config(cluster.settings, name, {"max.message.bytes": "1500"})
    with closing(connect_producer(cluster.settings)) as producer:
        producer.send(f"{cluster.settings.prefix}.posts", b"x" * 900_000).get()
    # The row of forum/ann is too large. For the long id, so is the key alone.
    long_id = "9" * 2000
    cluster.send_events([encode_label("forum/ann", f"chat/{long_id}"), *encode_labels(range(100))])
    cluster.wait_for_barrier(SHORT_TIMEOUT_SECONDS)

    expected = cluster.read_stored_table("matches").keys() - {"forum/ann/chat", f"chat/{long_id}/forum"}
    assert len(expected) == 200
    assert fold_by_version(cluster.read_records("matches")).keys() == expected
    [dead_letter] = cluster.read_records(DEAD_LETTERS_ROLE)
    assert 0 < len(dead_letter.value) < 1500
    assert dead_letter.headers.count(("cut", b"true")) == 1
    assert get_oversized_count(cluster) >= 3
    assert read_tombstone_reasons(cluster) == {b"label", b"policy"}  # Of the former partner and the oversized row.
    assert f"`max.message.bytes` of the topic {topic}" in cluster.read_worker_logs()
    if can_describe_configs:
        cluster.wait_for_barrier()
        record_count = len(cluster.read_records("matches"))
        cluster.wait_for_barrier()
        cluster.wait_for_barrier()
        assert len(cluster.read_records("matches")) == record_count

    set_topic_config(cluster.settings, topic, {"max.message.bytes": "100000"})
    wait_until(
        lambda: fold_by_version(cluster.read_records("matches")) == cluster.read_stored_table("matches"),
        SHORT_TIMEOUT_SECONDS,
    )


def read_tombstone_reasons(cluster):
    return {dict(record.headers)["reason"] for record in cluster.read_records("matches") if record.value is None}


def read_post_ids(settings, topic):
    return [json.loads(record.value)["id"] for record in read_topic_records(settings, topic)]


def send_with_command(settings, events):
    with BulkEventProducer(settings) as producer:
        producer.send_records(events)


def send_with_client(settings, events):
    with Client(settings) as client:
        client.publish(events)


@pytest.mark.parametrize("send_events", [send_with_command, send_with_client])
def test_input_batches_fit_a_small_message_limit(settings, send_events):
    topic = f"{settings.prefix}.posts"
    topics.ensure_topics(settings, "input")
    set_topic_config(settings, topic, {"max.message.bytes": "4000"})
    events = [encode_event("post", "forum/1", id=str(index), text="word " * 40) for index in range(1000)]
    send_events(settings, events)
    assert read_post_ids(settings, topic) == [str(index) for index in range(1000)]
    with pytest.raises(StreamerError, match=rf"5,\d+ bytes exceeds `max.message.bytes` of the topic {topic}"):
        send_events(settings, [events[0], encode_event("post", "forum/1", id="long", text="word " * 1000), events[1]])


def test_client_publishes_again_after_an_oversized_event(settings):
    topic = f"{settings.prefix}.posts"
    topics.ensure_topics(settings, "input")
    set_topic_config(settings, topic, {"max.message.bytes": "4000"})
    following_ids = [str(index) for index in range(1500)]
    following_events = [encode_event("post", "forum/1", id=post_id, text="word " * 100) for post_id in following_ids]
    with Client(settings) as client:
        client.publish([encode_event("post", "forum/1", id="before")])
        with pytest.raises(StreamerError, match="exceeds"):
            client.publish([encode_event("post", "forum/1", id="long", text="word " * 1000), *following_events])
        client.publish([encode_event("post", "forum/1", id="after")])
    assert read_post_ids(settings, topic) == ["before", *following_ids, "after"]


def test_adding_partitions_retains_no_erased_or_moved_row_and_withdraws_no_current_row(cluster):
    worker = cluster.start_worker()
    cluster.send_events(encode_labels(range(20)), wait=True)
    with Client(cluster.settings) as client:
        subscription = client.matches()
        for role in (*REQUIRED_TABLES, ERASURES_ROLE, DEAD_LETTERS_ROLE):
            set_partition_count(cluster.settings, topics.get_topic_name(cluster.settings, role), 3)
        with closing(connect_producer(cluster.settings)) as producer:
            for index in range(6):
                producer.send(f"{cluster.settings.prefix}.posts", b"invalid", b"%d" % index).get()
        erases = [encode_event("erase", f"forum/{index}") for index in range(6)]
        cluster.send_events(erases + encode_labels(range(20, 26)))
        cluster.wait_for_barrier(SHORT_TIMEOUT_SECONDS)
        assert_topics_equal_tables(cluster)
        assert len(cluster.read_records(DEAD_LETTERS_ROLE)) == 6
        assert {record.partition for record in cluster.read_records("matches")} == {0, 1, 2}

        cluster.stop_worker(worker)
        set_partition_count(cluster.settings, topics.get_topic_name(cluster.settings, "matches"), 4)
        cluster.send_events([encode_event("erase", f"forum/{index}") for index in range(6, 12)])
        cluster.start_worker()
        cluster.wait_for_barrier()
        assert_topics_equal_tables(cluster)

        changes = []
        expected = {key: row["version"] for key, row in cluster.read_stored_table("matches").items()}
        assert len(expected) == 2 * 14

        def has_expected_table():
            changes.extend(subscription.poll(0.2))
            return {key: row.version for key, row in subscription.table.items()} == expected

        wait_until(has_expected_table, SHORT_TIMEOUT_SECONDS)
        withdrawn_keys = [change.key for change in changes if change.kind == "withdrawn"]
        assert len(withdrawn_keys) == 2 * 12
        assert expected.keys().isdisjoint(withdrawn_keys)
        assert read_tombstone_reasons(cluster) == {b"removed", b"policy"}  # Of erased rows and of moved rows.


def test_rows_that_an_earlier_release_left_in_an_old_partition_are_removed(cluster):
    worker = cluster.start_worker()
    cluster.send_events(encode_labels(range(6)), wait=True)
    cluster.stop_worker(worker)
    # What that release leaves: rows in partition 0 whose tombstones went elsewhere, and all offsets accounted for.
    topic = topics.get_topic_name(cluster.settings, "matches")
    set_partition_count(cluster.settings, topic, 3)
    with closing(connect_producer(cluster.settings)) as producer:
        for index in range(6):
            key = b"forum/erased%d/chat" % index
            producer.send(topic, b'{"version":1}', key, [("version", b"1")], partition=0).get()
            if index % 2:  # The other tombstones have expired.
                key_partition = (murmur2(key) & 0x7FFFFFFF) % 3  # As in Kafka's default partitioner.
                producer.send(topic, None, key, [("version", b"2")], partition=key_partition).get()
    for record in cluster.read_records("matches"):
        cluster.store.redis.hset(cluster.store.keys.verified_offsets, f"{topic}/{record.partition}", record.offset + 1)
    cluster.store.redis.hdel(cluster.store.keys.metadata, "output/matches")

    cluster.start_worker()
    cluster.wait_for_barrier()
    assert_topics_equal_tables(cluster)


def test_deleted_topics_are_recreated_compacted_and_complete(cluster):
    settings = cluster.settings
    worker = cluster.start_worker()
    erases = [encode_event("erase", "forum/0"), encode_event("erase", "forum/1")]
    cluster.send_events(encode_labels(range(10)) + erases, wait=True)
    erasure_keys = {record.key for record in cluster.read_records(ERASURES_ROLE)}
    assert len(erasure_keys) == 3

    def has_all_erasures():
        return {record.key for record in cluster.read_records(ERASURES_ROLE)} == erasure_keys

    for role in (*REQUIRED_TABLES, ERASURES_ROLE, DEAD_LETTERS_ROLE):
        delete_topic(settings, topics.get_topic_name(settings, role))
    cluster.send_events(encode_labels([10]))
    cluster.wait_for_barrier(SHORT_TIMEOUT_SECONDS)
    cluster.check_outputs()
    wait_until(has_all_erasures, SHORT_TIMEOUT_SECONDS)
    for topic in topics.list_required_topics(settings):
        assert topic.config.items() <= get_topic_config(settings, topic.name).items()

    # Another client auto-creates the topic, and it grows past the offset that the outbox relay expects.
    topic = topics.get_topic_name(settings, "matches")
    record_count = len(cluster.read_records("matches"))
    with suspend_worker(worker), closing(KafkaProducer(bootstrap_servers=settings.kafka)) as producer:
        delete_topic(settings, topic)
        for _ in range(record_count + 1):
            producer.send(topic, None, b"no/such/key", [("version", b"1")]).get()
        assert get_topic_config(settings, topic)["cleanup.policy"] == "delete"
    cluster.wait_for_barrier()
    cluster.check_outputs()
    wait_until(lambda: get_topic_config(settings, topic)["cleanup.policy"] == "compact", SHORT_TIMEOUT_SECONDS)

    # The erasures topic loses its records, but keeps its id and its end offset.
    topic = topics.get_topic_name(settings, ERASURES_ROLE)
    set_topic_config(settings, topic, {"cleanup.policy": "compact,delete"})
    delete_all_records(settings, [(topic, 0)])
    wait_until(has_all_erasures, SHORT_TIMEOUT_SECONDS)


def test_no_client_auto_creates_an_input_topic(cluster):
    topic = f"{cluster.settings.prefix}.labels"
    cluster.start_worker()
    cluster.send_events(encode_labels([1]), wait=True)
    with BulkEventProducer(cluster.settings) as producer:
        producer.send_records(encode_labels([2]))
        delete_topic(cluster.settings, topic)
        deletion_time = time.monotonic()
        with pytest.raises(StreamerError, match=f"no partition . of topic {topic}"):
            producer.send_records(encode_labels([3]))
    time.sleep(max(0, deletion_time + 6 - time.monotonic()))  # The worker refreshes its metadata every 5 s.
    assert get_partition_count(cluster.settings, topic) == 0


def apply_updates(member, partitions_by_key):
    """Apply and commit one poll of a group subscription, and return the keys that `partitions_by_key` then has."""
    for update in member.poll(0.2):
        if update.kind == "upsert":
            partitions_by_key[update.key] = update.partition
        elif update.kind == "delete":
            partitions_by_key.pop(update.key, None)
        else:
            for key in [key for key, partition in partitions_by_key.items() if partition == update.partition]:
                del partitions_by_key[key]
    member.commit()
    return partitions_by_key.keys()


def test_erased_id_is_compacted_out_of_idle_topics_and_a_lagging_subscriber_withdraws_it(
    create_settings, auto_creating_kafka, pretrained_model_path, tmp_path
):
    settings = create_settings(
        kafka=auto_creating_kafka.address,
        model=pretrained_model_path,
        staleness=1,
        compaction_lag="8s",
        output_partitions=3,
    )
    with ClusterFixture(settings, tmp_path) as cluster, Client(settings) as client:
        cluster.start_worker()
        cluster.send_events([encode_label("forum/leaving", "chat/u0"), *encode_labels([1])], wait=True)
        subscription = client.matches()
        assert len(subscription.table) == 4
        with client.join_group("lagging", Match) as member:
            partitions_by_key = {}
            wait_until(lambda: apply_updates(member, partitions_by_key) == subscription.table.keys())
        cluster.send_events([encode_event("erase", "forum/leaving")], wait=True)
        assert get_topic_config(settings, topics.get_topic_name(settings, "matches"))["delete.retention.ms"] == "8000"

        def is_id_removed():
            published = [record for table in REQUIRED_TABLES for record in cluster.read_records(table)]
            return not any(b"leaving" in record.key + (record.value or b"") for record in published)

        wait_until(is_id_removed, SHORT_TIMEOUT_SECONDS)
        assert read_tombstone_reasons(cluster) <= {b"removed"}
        changes = []

        def has_both_changes():
            changes.extend(subscription.poll(0.2))
            return len(changes) >= 2

        wait_until(has_both_changes, SHORT_TIMEOUT_SECONDS)
        assert sorted((change.kind, change.key) for change in changes) == [
            ("withdrawn", "chat/u0/forum"),
            ("withdrawn", "forum/leaving/chat"),
        ]
        assert subscription.table.keys() == {"forum/1/chat", "chat/u1/forum"}
        member = client.join_group("lagging", Match)
        wait_until(lambda: apply_updates(member, partitions_by_key) == subscription.table.keys(), SHORT_TIMEOUT_SECONDS)
