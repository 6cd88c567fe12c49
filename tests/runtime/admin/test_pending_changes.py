"""The age of the oldest unpublished change, for each stage that can hold it."""

import msgspec
import pytest

from streamer.runtime.admin.pending_changes import measure_oldest_change_seconds
from streamer.runtime.output.metadata_fields import COMPLETED_BARRIER_FIELD
from streamer.runtime.storage.outbox import OutboxBatch
from streamer.runtime.storage.task_status import MATCH_ROLE, MatchTaskStatus, ShardTaskStatus
from streamer.runtime.tasks.messages import FeatureBatch

pytestmark = pytest.mark.live

SHARD_COUNT = 2


def store_status(store, role, status):
    store.redis.hset(store.keys.task_statuses, role, msgspec.json.encode(status))


def add_changelog_entry(store, change_time):
    return store.redis.xadd(store.keys.get_changelog_key(1), {"changes": ""}, f"{change_time * 1000}-0").decode()


def add_shard_change(store, change_time):
    store_status(store, 0, ShardTaskStatus(oldest_change_time=change_time))


def add_feature_batch(store, change_time):
    batch = FeatureBatch("epoch", b"features", False, 0, 0, [], oldest_change_time=change_time)
    store.redis.rpush(store.keys.feature_queue, msgspec.msgpack.encode(batch))


def add_match_change(store, change_time):
    store_status(store, MATCH_ROLE, MatchTaskStatus(oldest_change_time=change_time))


def add_outbox_batch(store, change_time):
    store.redis.rpush(store.keys.outbox, msgspec.msgpack.encode(OutboxBatch([], oldest_change_time=change_time)))


def assert_oldest_change_time(store, expected_time):
    min_age = store.get_server_time() - expected_time
    age = measure_oldest_change_seconds(store, SHARD_COUNT)
    assert min_age <= age <= store.get_server_time() - expected_time


def test_the_age_is_that_of_the_oldest_change_in_any_stage(cluster):
    store = cluster.store
    assert measure_oldest_change_seconds(store, SHARD_COUNT) == 0
    change_time = int(store.get_server_time())
    for add_change in (add_changelog_entry, add_shard_change, add_feature_batch, add_match_change, add_outbox_batch):
        change_time -= 1000
        add_change(store, change_time)
        assert_oldest_change_time(store, change_time)


def test_applied_changelog_entries_are_not_pending(cluster):
    store = cluster.store
    first_id, _, last_id = (add_changelog_entry(store, change_time) for change_time in (1000, 2000, 3000))
    store_status(store, 1, ShardTaskStatus(applied_id=first_id))
    assert_oldest_change_time(store, 2000)
    store_status(store, 1, ShardTaskStatus(applied_id=last_id))
    assert measure_oldest_change_seconds(store, SHARD_COUNT) == 0


def test_batches_without_a_change_time_do_not_hide_later_ones(cluster):
    store = cluster.store
    store.redis.rpush(store.keys.outbox, msgspec.msgpack.encode([[], 0, 0, False]))
    add_outbox_batch(store, 0)
    assert measure_oldest_change_seconds(store, SHARD_COUNT) == 0
    add_outbox_batch(store, 1000)
    assert_oldest_change_time(store, 1000)


def test_a_completed_barrier_overrides_the_statuses_of_earlier_changes(cluster):
    store = cluster.store
    add_shard_change(store, 1000)
    add_match_change(store, 3000)
    store.redis.hset(store.keys.metadata, COMPLETED_BARRIER_FIELD, 2000 * 10**6)
    assert_oldest_change_time(store, 3000)
    store.redis.hset(store.keys.metadata, COMPLETED_BARRIER_FIELD, 4000 * 10**6)
    assert measure_oldest_change_seconds(store, SHARD_COUNT) == 0
