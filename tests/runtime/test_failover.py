"""Workers and the web server follow the Redis primary."""

import signal
from contextlib import closing

import pytest
import redis
from msgspec.structs import replace

from streamer.errors import StreamerError
from streamer.local.ports import LOOPBACK, find_free_port
from streamer.local.servers import RedisServer
from streamer.runtime.storage.client import connect_redis
from streamer.runtime.storage.notifications import MATCH_CHANNEL, OUTBOX_CHANNEL, SHARD_CHANNEL
from streamer.settings import Settings
from tests.cluster import ClusterFixture
from tests.redis_failover import ProxiedRedisPair, run_command, run_sentinel, start_replication, use_redis_6_2
from tests.sample_events import encode_event, encode_label
from tests.waiting import wait_until

pytestmark = pytest.mark.live


MATCH_KEYS_OF_BOTH_PAIRS = {"forum/1/chat", "chat/1/forum", "forum/2/chat", "chat/2/forum"}


def send_labelled_pair(cluster, account_id):
    names = (f"forum/{account_id}", f"chat/{account_id}")
    profiles = [encode_event("profile", name, name=f"Person {account_id}") for name in names]
    cluster.send_events([*profiles, encode_label(*names)], wait=True)


def count_subscribers(cluster, server):
    """Return the number of subscribers on `server` of each stage's notification channel."""
    channels = [cluster.store.get_channel_name(stage) for stage in (SHARD_CHANNEL, MATCH_CHANNEL, OUTBOX_CHANNEL)]
    with redis.Redis(LOOPBACK, server.port) as client:
        return [count for _, count in client.pubsub_numsub(*channels)]


def test_every_process_disconnects_from_a_demoted_primary_that_keeps_its_connections(
    create_settings, pretrained_model_path, tmp_path
):
    settings = create_settings(model=pretrained_model_path, http_port=find_free_port())
    with (
        ProxiedRedisPair(tmp_path) as redis_pair,
        ClusterFixture(replace(settings, redis=redis_pair.url), tmp_path) as cluster,
    ):
        cluster.start_worker()
        with cluster.web_server:
            send_labelled_pair(cluster, 1)
            wait_until(cluster.is_web_server_ready)
            assert cluster.send_request("/api/account", network="forum", account="1").status == 200

            redis_pair.fail_over()
            wait_until(lambda: count_subscribers(cluster, redis_pair.primary) == [1, 1, 1], 60)
            # The one remaining connection is that of the INFO command.
            wait_until(lambda: run_command(redis_pair.replica, "INFO")["connected_clients"] == 1, 60)
            send_labelled_pair(cluster, 2)
            assert cluster.is_web_server_ready()
            assert cluster.send_request("/api/account", network="forum", account="2").status == 200
        assert cluster.read_stored_table("matches").keys() == MATCH_KEYS_OF_BOTH_PAIRS
        cluster.check_outputs()


def test_subscription_disconnects_from_a_demoted_redis_6_2(tmp_path, monkeypatch):
    use_redis_6_2(monkeypatch)
    with ProxiedRedisPair(tmp_path) as redis_pair, closing(connect_redis(Settings(redis=redis_pair.url))) as client:
        subscriber = client.pubsub()
        subscriber.subscribe("channel")
        assert subscriber.get_message(timeout=60)["type"] == "subscribe"
        redis_pair.fail_over()
        with pytest.raises(redis.ConnectionError):
            subscriber.get_message(timeout=60)
        assert client.eval("return redis.call('INCR', 'key')", 0) == 1
        assert run_command(redis_pair.primary, "GET", "key") == b"1"


def test_worker_follows_a_sentinel_failover_from_a_suspended_primary(create_settings, pretrained_model_path, tmp_path):
    with RedisServer(tmp_path / "primary") as primary, RedisServer(tmp_path / "replica") as replica:
        start_replication(replica, primary)
        config_lines = ["user default off", "user watcher on >hunter2 +sentinel|masters"]
        with run_sentinel(tmp_path / "sentinel", "main", primary.port, config_lines) as port:
            sentinels = f"{LOOPBACK}:{primary.port},{LOOPBACK}:{port}"  # The first address is not a Sentinel.
            url = f"redis+sentinel://{sentinels}/main/3?sentinel_username=watcher&sentinel_password=hunter2"
            with pytest.raises(StreamerError, match="invalid username-password") as raised:
                connect_redis(Settings(redis=url.replace("hunter2", "hunter3")))
            assert "hunter" not in str(raised.value)

            with ClusterFixture(create_settings(redis=url, model=pretrained_model_path), tmp_path) as cluster:
                cluster.start_worker()
                send_labelled_pair(cluster, 1)
                primary.send_signal(signal.SIGSTOP)
                wait_until(lambda: run_command(replica, "INFO")["role"] == "master", 60)
                # This timeout is shorter than the socket timeout.
                wait_until(lambda: count_subscribers(cluster, replica) == [1, 1, 1], 50)
                send_labelled_pair(cluster, 2)
                assert "db3" in run_command(replica, "INFO")
                assert cluster.read_stored_table("matches").keys() == MATCH_KEYS_OF_BOTH_PAIRS
                assert cluster.run_cli("doctor").exit_code == 0
                cluster.check_outputs()
