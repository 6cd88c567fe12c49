"""The short run of the fault suite. `python -m tests.runtime.chaos` is the long one."""

import time
import warnings

import pytest
from msgspec.structs import replace

from streamer.runtime.common import failpoints
from streamer.settings import Settings
from tests.cluster import ClusterFixture
from tests.redis_failover import ProxiedRedisPair
from tests.runtime.chaos import BACKUP_FAULTS, DISK_FAULTS, DISK_SKIP_REASON, REDIS_FAULTS, TOPIC_FAULTS, ChaosTest
from tests.runtime.rebalance_faults import REBALANCE_FAULTS
from tests.sample_events import encode_label
from tests.waiting import wait_until

pytestmark = pytest.mark.live

MIN_OUTAGE_SECONDS = 7  # Longer than the consumer group's session timeout.


def test_events_are_processed_exactly_once_under_faults(settings, pretrained_model_path, world, tmp_path):
    if not DISK_FAULTS:
        warnings.warn(DISK_SKIP_REASON, stacklevel=1)
    faults = [*TOPIC_FAULTS, *failpoints.FAILPOINTS, *REDIS_FAULTS, *BACKUP_FAULTS, *DISK_FAULTS]
    settings = replace(settings, model=pretrained_model_path, staleness=1)
    with (
        ProxiedRedisPair(tmp_path) as redis_pair,
        ClusterFixture(replace(settings, redis=redis_pair.url), tmp_path) as cluster,
    ):
        chaos_test = ChaosTest(cluster, redis_pair, broker=None, world=world, seed=1)
        chaos_test.inject_faults(faults, print)
        chaos_test.check_invariants()
        assert cluster.read_stored_table("matches")
        assert not cluster.find_version_regressions("matches")

        chaos_test.inject_faults(["freeze_worker"])
        chaos_test.check_invariants()


def test_no_true_match_is_withdrawn_by_rebalances(create_settings, world, tmp_path):
    with ClusterFixture(create_settings(shards=4), tmp_path) as cluster:
        chaos_test = ChaosTest(cluster, redis_pair=None, broker=None, world=world, seed=1)
        chaos_test.inject_faults([])  # With all records sent, no fault makes a refit due.
        assert len(chaos_test.get_true_match_keys()) > 50
        chaos_test.inject_faults(REBALANCE_FAULTS, print)
        chaos_test.check_invariants()


def test_worker_survives_a_redis_outage_during_startup(settings, dedicated_redis, pretrained_model_path, tmp_path):
    settings = replace(settings, redis=dedicated_redis.url, model=pretrained_model_path)
    with ClusterFixture(settings, tmp_path) as cluster:
        worker = cluster.start_worker()
        wait_until(lambda: "is starting" in cluster.read_worker_logs())
        dedicated_redis.kill()
        wait_until(lambda: not worker.is_running or cluster.read_worker_logs().count("starting failed, retrying") == 2)
        dedicated_redis.start()
        cluster.send_events([encode_label("forum/1", "chat/1")], wait=True)
        assert len(cluster.read_published_table("matches")) == 2


def test_processing_resumes_after_a_broker_outage_longer_than_the_session_timeout(
    dedicated_kafka, redis_url, pretrained_model_path, tmp_path
):
    settings = Settings(
        kafka=dedicated_kafka.address,
        redis=redis_url,
        prefix=f"outage{time.time_ns()}",
        model=pretrained_model_path,
        shards=1,
    )
    with ClusterFixture(settings, tmp_path) as cluster:
        get_readiness_error = cluster.deployment.get_readiness_error
        cluster.start_worker()
        cluster.send_events([encode_label("forum/1", "chat/1")], wait=True)
        assert not get_readiness_error()

        dedicated_kafka.kill()
        restart_time = time.monotonic() + MIN_OUTAGE_SECONDS
        wait_until(lambda: dedicated_kafka.address in get_readiness_error() and time.monotonic() > restart_time)
        dedicated_kafka.start()
        wait_until(lambda: not get_readiness_error())

        cluster.send_events([encode_label("forum/2", "chat/2")], wait=True)
        assert len(cluster.read_published_table("matches")) == 4
        cluster.check_outputs()
