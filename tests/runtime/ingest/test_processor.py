"""IngestProcessor and ConsumerAutoscaler, called directly with prepared batches."""

import multiprocessing
import os

import pytest
from kafka import TopicPartition
from msgspec.structs import replace

from streamer.errors import StreamerError, UsageError
from streamer.runtime.common.partition import Partition
from streamer.runtime.ingest.autoscaler import MIN_SCALE_OUT_LAG, ConsumerAutoscaler
from streamer.runtime.ingest.batch_consumer import FetchedBatch
from streamer.runtime.ingest.fetched_records import FetchedRecords
from streamer.runtime.ingest.processor import IngestProcessor
from streamer.runtime.kafka import clients, topics
from streamer.runtime.kafka.topic_reader import read_offset_ranges
from streamer.runtime.recovery import bootstrap
from streamer.runtime.storage.store import StateStore
from tests.cluster import ClusterFixture
from tests.sample_events import encode_event
from tests.waiting import wait_until

pytestmark = pytest.mark.live


def encode_posts(count):
    return [encode_event("post", f"forum/{index % 7}", id=str(index), text=f"word{index}") for index in range(count)]


def fetch_batches(settings, partition, record_count, batch_size):
    """Return the first `record_count` records of `partition`, as a consumer would deliver them."""
    records = FetchedRecords.from_records(list(read_offset_ranges(settings, {partition: 0}, {partition: record_count})))
    return [
        FetchedBatch(
            seek_epoch=0,
            start_offsets={partition: offset},
            end_offsets={partition: offset + batch_size},
            records={partition: records[offset : offset + batch_size]},
            lag=0,
        )
        for offset in range(0, len(records), batch_size)
    ]


def prepare_processor(cluster, records, batch_size):
    """Send `records` to one input partition. Return a processor, that partition, and the records as batches."""
    bootstrap.join_deployment(cluster.store)
    partition = Partition(topics.get_topics_by_event_type(cluster.settings)["post"], 0)
    processor = IngestProcessor(cluster.store)
    assert processor.get_start_offsets([partition]) == {partition: 0}
    with clients.connect_producer(cluster.settings) as producer:
        for record in records:
            producer.send(partition.topic, record, partition=0)
        producer.flush()
    return processor, partition, fetch_batches(cluster.settings, partition, len(records), batch_size)


def test_each_batch_is_applied_exactly_once_across_a_redis_outage(settings, dedicated_redis, tmp_path):
    records = encode_posts(90)
    with ClusterFixture(replace(settings, redis=dedicated_redis.url), tmp_path) as cluster:
        processor, partition, batches = prepare_processor(cluster, records, batch_size=10)
        assert all(processor.process_batch(batch) for batch in batches[:4])

        dedicated_redis.kill()
        assert not processor.process_batch(batches[4])
        assert processor.get_start_offsets([partition]) is None

        dedicated_redis.start()
        assert wait_until(lambda: processor.get_start_offsets([partition])) == {partition: 40}
        assert not processor.process_batch(batches[5])
        assert not processor.process_batch(batches[3])
        assert all(processor.process_batch(batch) for batch in batches[4:])
        assert cluster.count_ingested_records() == 90
        cluster.check_state([records])


def test_commit_of_a_superseded_processor_is_rejected(cluster, monkeypatch):
    stale_processor, _, batches = prepare_processor(cluster, encode_posts(20), batch_size=10)
    successor = IngestProcessor(StateStore(cluster.settings))

    def commit_after_successor(transaction, **options):
        assert successor.process_batch(batches[0])
        assert successor.process_batch(batches[1])
        return StateStore.commit(cluster.store, transaction, **options)

    monkeypatch.setattr(cluster.store, "commit", commit_after_successor)
    assert not stale_processor.process_batch(batches[0])
    assert cluster.count_ingested_records() == 20


def test_batch_is_rejected_after_a_concurrent_erase(cluster, monkeypatch):
    profile = encode_event("profile", "forum/racing", name="Racer")
    processor, partition, [profile_batch] = prepare_processor(cluster, [profile], batch_size=1)
    other_processor = IngestProcessor(StateStore(cluster.settings))
    with clients.connect_producer(cluster.settings) as producer:
        producer.send(partition.topic, encode_event("erase", "forum/racing"), partition=1).get(30)
    [erase_batch] = fetch_batches(cluster.settings, Partition(partition.topic, 1), record_count=1, batch_size=1)

    def commit_after_erase(transaction, **options):
        monkeypatch.undo()
        assert other_processor.process_batch(erase_batch)
        return cluster.store.commit(transaction, **options)

    monkeypatch.setattr(cluster.store, "commit", commit_after_erase)
    assert not processor.process_batch(profile_batch)
    assert processor.get_start_offsets([partition])
    assert processor.process_batch(profile_batch)
    assert "Racer" not in cluster.dump_redis_as_text()


def test_large_backlog_starts_an_extra_consumer_that_exits_afterwards(cluster, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    records = encode_posts(30)
    processor, partition, batches = prepare_processor(cluster, records, batch_size=10)
    autoscaler = ConsumerAutoscaler(cluster.settings, processor)
    initial_children = set(multiprocessing.active_children())

    assert autoscaler.process_batch(batches[0]._replace(lag=MIN_SCALE_OUT_LAG))
    assert set(multiprocessing.active_children()) == initial_children  # One partition cannot be shared.

    records_of_two_partitions = batches[1].records | {Partition(partition.topic, 1): FetchedRecords.from_records([])}
    assert autoscaler.process_batch(batches[1]._replace(lag=MIN_SCALE_OUT_LAG, records=records_of_two_partitions))
    [extra_consumer] = set(multiprocessing.active_children()) - initial_children
    extra_consumer.join(120)
    assert extra_consumer.exitcode == 0
    assert cluster.count_ingested_records() == 30
    cluster.check_state([records])


def test_unread_input_deleted_by_retention_stops_ingestion_until_recovery(cluster):
    processor, partition, batches = prepare_processor(cluster, encode_posts(30), batch_size=10)
    assert processor.process_batch(batches[0])
    with clients.connect_admin_client(cluster.settings) as admin:
        admin.delete_records({TopicPartition(*partition): 25})
    with pytest.raises(StreamerError, match=rf"offsets 10 to 24 of {partition} .*streamer recover"):
        processor.get_start_offsets([partition])

    worker = cluster.start_worker()
    wait_until(lambda: not worker.is_running)
    assert "offsets 10 to 24" in cluster.read_worker_logs()
    assert "Traceback" not in cluster.read_worker_logs()

    assert "offsets 10 to 24" in cluster.run_cli("recover").output
    assert processor.get_start_offsets([partition]) == {partition: 25}
    assert "Nothing needs" in cluster.run_cli("recover").output


def test_recreated_input_topic_is_detected_even_with_higher_end_offsets(cluster):
    processor, partition, batches = prepare_processor(cluster, encode_posts(5), batch_size=5)
    assert processor.process_batch(batches[0])
    with clients.connect_admin_client(cluster.settings) as admin:
        admin.delete_topics([partition.topic])
        wait_until(lambda: partition.topic not in admin.list_topics())
    cluster.send_events(encode_posts(70))
    with pytest.raises(StreamerError, match="was deleted"):
        processor.get_start_offsets([partition])
    cluster.run_cli("recover")
    assert processor.get_start_offsets([partition]) == {partition: 0}


@pytest.mark.parametrize("override", [{"shards": 5}, {"secret": "another"}, {"secret": ""}])
def test_joining_requires_the_deployments_shard_count_and_secret(cluster, override):
    settings = replace(cluster.settings, secret="original")
    bootstrap.join_deployment(StateStore(settings))
    [setting_name] = override
    with pytest.raises(UsageError, match=setting_name):
        bootstrap.join_deployment(StateStore(replace(settings, **override)))


def test_configured_secret_is_not_stored_in_redis(create_settings, tmp_path):
    with ClusterFixture(create_settings(secret="hunter2-hunter2"), tmp_path) as cluster:
        bootstrap.join_deployment(cluster.store)
        assert "hunter2" not in cluster.dump_redis_as_text()
