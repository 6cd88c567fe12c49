"""Erasures persist across restored backups, a lost erasures topic and an upgrade of the stored format."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

from streamer.errors import UsageError
from streamer.runtime.common.topic_roles import ERASURES_ROLE
from streamer.runtime.kafka import clients, topics
from streamer.runtime.recovery import bootstrap, deployment_settings
from streamer.runtime.storage import changelog, heartbeats
from streamer.runtime.storage.erasure_log import encode_record_key
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.state.erasures import ERASURE_DTYPE, NEVER
from streamer.state.event_encoder import EventEncoder
from streamer.state.update_batch import UpdateBatch
from tests.cluster import ClusterFixture
from tests.events import SECONDS_PER_DAY
from tests.kafka_admin import delete_all_records
from tests.runtime import format_fixtures
from tests.sample_events import encode_event, encode_label
from tests.waiting import wait_until

pytestmark = pytest.mark.live

MICROSECONDS_PER_SECOND = 1_000_000


@pytest.fixture
def cluster(create_settings, tmp_path):
    with ClusterFixture(create_settings(method="declared"), tmp_path) as cluster:
        yield cluster


def delete_redis_keys(store):
    store.redis.delete(*store.redis.keys(f"{store.keys.prefix}*"))


def test_erasure_survives_restoring_a_backup_older_than_the_retained_input(cluster):
    redis = cluster.store.redis
    worker = cluster.start_worker()
    labels = [encode_label("forum/vanished", "chat/partner"), encode_label("forum/kept", "chat/kept")]
    cluster.send_events(labels, wait=True)
    backup = {key: redis.dump(key) for key in redis.keys(f"{cluster.store.keys.prefix}*")}
    assert cluster.run_cli("erase", "forum/vanished").exit_code == 0
    cluster.stop_worker(worker, gracefully=True)
    delete_all_records(cluster.settings, cluster.store.read_input_offsets())
    delete_redis_keys(cluster.store)
    for key, value in backup.items():
        if value:
            redis.restore(key, 0, value)

    assert "Applied 1 erases" in cluster.run_cli("recover").output
    cluster.start_worker()
    cluster.wait_for_barrier()
    assert cluster.read_stored_table("matches").keys() == {"forum/kept/chat", "chat/kept/forum"}
    assert "vanished" not in cluster.dump_redis_as_text()
    cluster.check_outputs()


def test_erasures_topic_deleted_while_no_worker_ran_is_republished(cluster):
    worker = cluster.start_worker()
    events = [encode_label("forum/vanished", "chat/partner"), encode_event("erase", "forum/vanished")]
    cluster.send_events(events, wait=True)
    records_before = {record.key: record.value for record in cluster.read_records(ERASURES_ROLE)}
    cluster.stop_worker(worker, gracefully=True)
    topic = topics.get_topic_name(cluster.settings, ERASURES_ROLE)
    with clients.connect_admin_client(cluster.settings) as admin:
        admin.delete_topics([topic])
        wait_until(lambda: topic not in admin.list_topics())
    cluster.start_worker()
    cluster.wait_for_barrier()
    assert {record.key: record.value for record in cluster.read_records(ERASURES_ROLE)} == records_before
    assert len(records_before) == 2


def test_foreign_records_on_the_erasures_topic_are_skipped(cluster):
    bootstrap.join_deployment(cluster.store)
    with clients.connect_producer(cluster.settings) as producer:
        for key, value in (
            (b"junk", b"{}"),
            (b"origin", b"junk"),
            (b"erase/1/" + b"9" * 19, b"{}"),
            (b"erase/1/2", None),
        ):
            producer.send(topics.get_topic_name(cluster.settings, ERASURES_ROLE), value, key).get(30)
    assert "Nothing needs recovering" in cluster.run_cli("recover").output


def test_future_dated_erases_and_restores_of_format_1_are_overridden_by_later_commands(cluster):
    format_fixtures.load_format_fixture(cluster, 1)
    store = cluster.store
    compute_key = EventEncoder(bootstrap.get_hash_secret(store)).compute_account_key
    now = round(time.time() * MICROSECONDS_PER_SECOND)
    rows = np.array(
        [
            (compute_key("forum", "returner"), now + 180 * 365 * SECONDS_PER_DAY * MICROSECONDS_PER_SECOND, NEVER),
            (compute_key("forum", "unfolded"), NEVER, now + 3600 * MICROSECONDS_PER_SECOND),
            (compute_key("forum", "unfolded"), now - MICROSECONDS_PER_SECOND, NEVER),
        ],
        ERASURE_DTYPE,
    )
    transaction = Transaction()
    transaction.add_command("APPEND", store.keys.erasures, rows.tobytes())
    changelog.append_updates(store, transaction, UpdateBatch.from_erasures(rows))
    store.commit(transaction, expected_format=1)
    topics.ensure_topics(cluster.settings)
    with clients.connect_producer(cluster.settings) as producer:
        for row in rows.tolist():
            topic = topics.get_topic_name(cluster.settings, ERASURES_ROLE)
            producer.send(topic, b"{}", encode_record_key(*row), timestamp_ms=now // 1000 - 2000).get(30)

    cluster.start_worker()
    cluster.wait_for_barrier()
    assert "unfolded" not in cluster.dump_redis_as_text()
    assert cluster.run_cli("erase", "--restore", "forum/returner").exit_code == 0
    cluster.send_events([encode_event("profile", "forum/returner", name="Returned")], wait=True)
    active_names = ["forum/returner", "forum/41"]
    assert cluster.deployment.get_account_summaries(active_names).keys() == set(active_names)


def test_commands_read_format_1_and_a_worker_refuses_to_upgrade_it_under_running_workers(cluster, monkeypatch):
    format_fixtures.load_format_fixture(cluster, 1)
    assert cluster.run_cli("export", "--out", cluster.directory / "export").exit_code == 0
    assert cluster.run_cli("models", "--unpin").exit_code == 0

    store = StateStore(cluster.settings)

    def send_heartbeat(seconds=0):
        transaction = Transaction()
        heartbeats.write_heartbeat(store, transaction, "earlier-release")
        store.commit(transaction)

    send_heartbeat()
    monkeypatch.setattr(deployment_settings, "time", SimpleNamespace(sleep=send_heartbeat, monotonic=time.monotonic))
    with pytest.raises(UsageError, match="workers of an earlier release"):
        bootstrap.join_deployment(store)
    assert store.read_metadata()["format"] == "1"
