"""The time of the oldest change that the match processor holds."""

import time

import pytest

from streamer.engine import Engine
from streamer.engine.feature_extraction import extract_features
from streamer.runtime.tasks.pending_times import PendingTimes
from tests.events import build_post, build_profile, encode_json_records
from tests.waiting import wait_until


def apply_profile(engine, account_name):
    engine.add([build_profile(account_name, name="Ann Lee")])
    features = extract_features(engine.shard, engine.shard.get_dirty_indices(), engine.model, similar=False)
    engine.linker.apply_features(features, is_high_priority=False)


def test_a_change_is_pending_until_a_round_that_starts_after_it_is_published():
    engine = Engine()
    method = engine.linker.method
    pending_times = PendingTimes(0)
    pending_times.record_scoring(method)
    apply_profile(engine, "forum/1")
    pending_times.record_batch(100)
    method.run_step(1)
    apply_profile(engine, "chat/1")
    pending_times.record_batch(200)

    def publish_and_get_oldest_time():
        pending_times.record_scoring(method)
        pending_times.record_publishing(time.monotonic())
        return pending_times.oldest_time

    assert publish_and_get_oldest_time() == 100
    method.finish_round()
    earlier_time = time.monotonic() - 1
    pending_times.record_scoring(method)
    pending_times.record_publishing(earlier_time)
    assert pending_times.oldest_time == 100
    assert publish_and_get_oldest_time() == 200
    method.finish_round()
    assert publish_and_get_oldest_time() == 0


def test_an_inherited_change_is_pending_until_the_new_method_has_scored():
    engine = Engine()
    apply_profile(engine, "forum/1")
    pending_times = PendingTimes(100)
    pending_times.record_scoring(engine.linker.method)
    pending_times.record_publishing(time.monotonic())
    assert pending_times.oldest_time == 100


@pytest.mark.live
def test_a_running_worker_brings_the_age_back_to_zero_with_no_barrier(running_cluster):
    def get_accepted_post_count():
        return running_cluster.deployment.get_status().events["post"]["accepted"]

    initial_count = get_accepted_post_count()
    running_cluster.send_events(encode_json_records([build_post("forum/pending", "1", "one late post")]))
    wait_until(lambda: get_accepted_post_count() > initial_count)
    wait_until(lambda: running_cluster.deployment.get_status().oldest_pending_change_seconds == 0)
