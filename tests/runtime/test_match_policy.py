"""Tombstone reasons, rows without `corroborated`, and the settings of the match policy, in a running deployment."""

import json

import msgspec
import pytest
from msgspec.structs import replace

from streamer.errors import UsageError
from streamer.runtime.kafka import clients, topics
from streamer.runtime.recovery import bootstrap
from streamer.runtime.recovery.deployment_settings import SETTINGS_FIELD
from streamer.runtime.storage.store import StateStore
from tests.cluster import ClusterFixture
from tests.runtime.format_fixtures import load_format_fixture
from tests.sample_events import encode_event, encode_label
from tests.waiting import wait_until

pytestmark = pytest.mark.live

NETWORK_PAIRS = [{"networks": ["forum", "chat"], "enabled": False}]


def read_reasons(cluster):
    """Return the reason of each key whose last record on the matches topic is a tombstone."""
    tombstones = [record for record in cluster.read_compacted_records("matches") if record.value is None]
    return {record.key.decode(): dict(record.headers)["reason"].decode() for record in tombstones}


def test_upgrade_tombstone_reasons_and_change_of_policy(create_settings, tmp_path):
    with ClusterFixture(create_settings(method="declared"), tmp_path) as cluster:
        load_format_fixture(cluster, 1)
        assert "corroborated" not in cluster.read_stored_table("matches")["forum/41/chat"]
        worker = cluster.start_worker()
        cluster.send_events([encode_label(f"forum/{name}", f"chat/{name}") for name in "abc"], wait=True)
        assert cluster.read_published_table("matches")["forum/41/chat"]["corroborated"] is True

        subscription = cluster.client.matches()
        stale_row = msgspec.json.encode(subscription.table["forum/a/chat"])
        withdrawals = [
            encode_label("forum/a", "chat/a", same=False),
            encode_event("erase", "chat/b"),
            encode_event("profile", "chat/c", active=False),
        ]
        cluster.send_events(withdrawals, wait=True)
        expected_reasons = {}
        for name, reason in (("a", "label"), ("b", "removed"), ("c", "removed")):
            expected_reasons |= {f"forum/{name}/chat": reason, f"chat/{name}/forum": reason}
        assert expected_reasons.items() <= read_reasons(cluster).items()
        changes = []
        wait_until(
            lambda: changes.extend(subscription.poll(0.1)) or subscription.table.keys().isdisjoint(expected_reasons)
        )
        assert {change.key: change.reason for change in changes if change.kind == "withdrawn"} == expected_reasons
        feed = cluster.deployment.list_match_changes(10)
        assert [change.reason for change in feed if change.account == "a" and change.kind == "withdrawn"] == ["label"]

        # A late duplicate of a withdrawn row makes the worker publish the tombstone again.
        with clients.connect_producer(cluster.settings) as producer:
            topic = topics.get_topic_name(cluster.settings, "matches")
            producer.send(topic, stale_row, b"forum/a/chat", headers=[("version", b"1")]).get(30)
        assert wait_until(lambda: read_reasons(cluster).get("forum/a/chat")) == "label"

        # Stored settings that lack the two settings have their defaults.
        stored_settings = json.loads(cluster.store.read_metadata()[SETTINGS_FIELD])
        del stored_settings["require_corroboration"], stored_settings["network_pairs"]
        cluster.store.redis.hset(cluster.store.keys.metadata, SETTINGS_FIELD, json.dumps(stored_settings))
        for name, value in (("require_corroboration", True), ("network_pairs", NETWORK_PAIRS)):
            with pytest.raises(UsageError, match=f"`{name}` is .*, but the deployment has"):
                bootstrap.join_deployment(StateStore(replace(cluster.settings, **{name: value})))
        bootstrap.join_deployment(StateStore(cluster.settings))

        cluster.stop_worker(worker, gracefully=True)
        cluster.start_worker(network_pairs=json.dumps(NETWORK_PAIRS))
        cluster.wait_for_barrier()
        assert read_reasons(cluster)["forum/41/chat"] == "policy"
        assert cluster.read_published_table("identities") == {}
        cluster.check_outputs()
