"""Every stall of the pipeline is reported by `status`, `doctor`, the metrics and the probes."""

import json
import re
import time

import pytest
from kafka import admin as kafka_admin

from streamer.local.ports import find_free_port
from streamer.local.servers import KafkaServer, RedisServer
from streamer.runtime.admin import status
from streamer.runtime.execution import stalls
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.runtime.storage.counters import CounterIncrements
from streamer.runtime.storage.transaction import Transaction
from streamer.settings import Settings
from tests.cluster import ClusterFixture
from tests.redis_failover import make_read_only, promote_replica, run_command
from tests.sample_events import encode_event, encode_label
from tests.waiting import wait_until

pytestmark = pytest.mark.live


class MonitoredDeployment:
    """A cluster on dedicated servers, with assertions on how it reports stalls."""

    def __init__(self, cluster, redis_server):
        self.cluster = cluster
        self.redis_server = redis_server
        self.heartbeat_path = cluster.directory / "heartbeat"

    def get_stalls(self):
        return json.loads(self.cluster.run_cli("status", "--json").stdout)["stalls"]

    def get_metric(self, series):
        metrics_text = self.cluster.send_request("/metrics").text
        return float(re.search(rf"(?m)^{re.escape(series)} (.*)", metrics_text)[1])

    def assert_stalled(self, stage, cause):
        [stall] = wait_until(self.get_stalls, 90)
        assert stall["stage"] == stage
        assert cause in stall["cause"]
        assert re.search(rf"Stalled +{stage}, for \d+ s: .*{cause}", self.cluster.run_cli("status").stdout)
        result = self.cluster.run_cli("doctor")
        assert result.exit_code == 1
        assert re.search(rf"fault +{stage} has been stalled for \d+ s: .*{cause}", result.stdout)
        assert self.get_metric(f'streamer_stall_seconds{{stage="{stage}"}}') >= stall["seconds"] > 0
        time.sleep(1)  # A heartbeat may be in progress.
        self.heartbeat_path.unlink(missing_ok=True)
        time.sleep(2)
        assert not self.heartbeat_path.exists()

    def assert_recovered(self):
        self.cluster.wait_for_barrier()
        wait_until(lambda: not self.get_stalls() and self.heartbeat_path.exists(), 60)
        assert self.cluster.run_cli("doctor").exit_code == 0
        self.cluster.check_outputs()


@pytest.fixture(scope="module")
def monitored_deployment(pretrained_model_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stalls")
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    with RedisServer(directory / "redis") as redis_server, KafkaServer(directory / "kafka", 0, properties) as kafka:
        settings = Settings(
            kafka=kafka.address,
            redis=redis_server.url,
            shards=2,
            model=pretrained_model_path,
            http_port=find_free_port(),
        )
        with ClusterFixture(settings, directory) as cluster, cluster.web_server:
            deployment = MonitoredDeployment(cluster, redis_server)
            cluster.start_worker(heartbeat_file=deployment.heartbeat_path)
            cluster.send_events([encode_event("profile", "forum/0", name="Ann Example")], wait=True)
            wait_until(cluster.is_web_server_ready)
            assert deployment.get_stalls() == []
            yield deployment


def test_read_only_redis_stalls_commits(monitored_deployment):
    make_read_only(monitored_deployment.redis_server)
    monitored_deployment.assert_stalled("committing", "read only replica")
    response = monitored_deployment.cluster.send_request("/readyz")
    assert response.status == 503
    assert "read only replica" in response.text
    promote_replica(monitored_deployment.redis_server)
    monitored_deployment.assert_recovered()
    assert monitored_deployment.cluster.is_web_server_ready()


def test_full_redis_stalls_reading(monitored_deployment):
    run_command(monitored_deployment.redis_server, "CONFIG SET", "maxmemory", 1)
    monitored_deployment.cluster.send_events([encode_label("forum/1", "chat/1")])
    monitored_deployment.assert_stalled("reading", "maxmemory")
    run_command(monitored_deployment.redis_server, "CONFIG SET", "maxmemory", 0)
    monitored_deployment.assert_recovered()
    assert "forum/1/chat" in monitored_deployment.cluster.read_published_table("matches")


def test_topic_that_denies_writes_stalls_sending(monitored_deployment):
    topic = topics.get_topic_name(monitored_deployment.cluster.settings, "matches")
    resource = kafka_admin.ResourcePattern(kafka_admin.ResourceType.TOPIC, topic)
    allow_all = kafka_admin.ACL(
        "User:*", "*", kafka_admin.ACLOperation.ALL, kafka_admin.ACLPermissionType.ALLOW, resource
    )
    deny_write = kafka_admin.ACL(
        "User:*", "*", kafka_admin.ACLOperation.WRITE, kafka_admin.ACLPermissionType.DENY, resource
    )
    with connect_admin_client(monitored_deployment.cluster.settings) as client:
        assert not client.create_acls([allow_all, deny_write])["failed"]
        monitored_deployment.cluster.send_events([encode_label("forum/2", "chat/2")])
        monitored_deployment.assert_stalled("sending", "denied access")
        client.delete_acls([deny_write])
    monitored_deployment.assert_recovered()
    assert "forum/2/chat" in monitored_deployment.cluster.read_published_table("matches")


def test_oversized_records_are_reported_by_status_doctor_and_the_metrics(monitored_deployment):
    assert monitored_deployment.get_metric("streamer_oversized_records_total") == 0
    increments = CounterIncrements()
    increments.increment_counter("outputs", "oversized", 3)
    transaction = Transaction()
    increments.write_increments(monitored_deployment.cluster.store, transaction)
    monitored_deployment.cluster.store.commit(transaction)
    assert "Oversized 3 output records" in monitored_deployment.cluster.run_cli("status").stdout
    assert "warning output topics have refused 3 record(s)" in monitored_deployment.cluster.run_cli("doctor").stdout
    assert monitored_deployment.get_metric("streamer_oversized_records_total") == 3


def test_outbox_is_stalled_only_while_its_head_is_unchanged(store, monkeypatch):
    monkeypatch.setattr(stalls, "OUTBOX_STALL_SECONDS", 0)
    watcher = stalls.OutboxWatcher(store)

    def list_stalled_stages(is_leader=True):
        transaction = Transaction()
        watcher.check_head(transaction, is_leader)
        store.commit(transaction)
        return [stall.stage for stall in status.get_stalls(store)]

    assert list_stalled_stages() == list_stalled_stages() == []
    store.redis.rpush(store.keys.outbox, "first", "second")
    assert list_stalled_stages(is_leader=False) == list_stalled_stages(is_leader=False) == []
    assert list_stalled_stages() == []
    store.redis.lpop(store.keys.outbox)
    assert list_stalled_stages() == []
    store.redis.rpush(store.keys.outbox, "third")
    assert list_stalled_stages() == ["sending"]


def test_failures_are_a_stall_only_if_they_recur_before_a_recovery(store, monkeypatch):
    monkeypatch.setattr(stalls, "STALL_SECONDS", 0.1)
    tracker = stalls.FailureTracker(store.settings, "matching")
    for _ in range(5):
        tracker.record_failure("isolated", recovery_seconds=0)
        tracker.record_success()
        time.sleep(0.1)
    assert status.get_stalls(store) == []
    for _ in range(2):
        tracker.record_failure("recurring", recovery_seconds=5)
        tracker.record_success()
        time.sleep(0.1)
    [stall] = wait_until(lambda: status.get_stalls(store), 30)
    assert (stall.stage, stall.cause) == ("matching", "recurring")
