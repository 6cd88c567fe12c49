"""Erasure of accounts from Redis, the output topics, query results and logs."""

import pytest
from msgspec.structs import replace

from streamer.outputs import REQUIRED_TABLES
from streamer.runtime.common.topic_roles import ERASURES_ROLE
from streamer.runtime.kafka import clients, topics
from tests.cluster import ClusterFixture
from tests.kafka_admin import delete_all_records
from tests.sample_events import encode_event, encode_label
from tests.waiting import wait_until

pytestmark = pytest.mark.live

# Strings that occur only in the data of the accounts to be erased.
TRACES = ("vanishid", "vanishhandle", "vanishname", "vanishbio", "vanishword", "vanishgroup")
COMPACTION_TRIGGER_KEY = b"//"


def encode_account_events(account_name):
    """Return events of one account that contain the TRACES."""
    return [
        encode_event("profile", account_name, handle="vanishhandle", name="Vanishname Quill", bio="vanishbio"),
        *(
            encode_event("post", account_name, id=f"p{index}", text=f"vanishword and the garden {index}")
            for index in range(5)
        ),
        encode_event("join", account_name, group="g", name="vanishgroup"),
        encode_event("follow", account_name, target="friend", mutual=True),
    ]


def find_traces(text):
    return [trace for trace in TRACES if trace in text.lower()]


def is_append_only_file_clean(redis_server):
    try:
        content = b"".join(path.read_bytes() for path in redis_server.directory.rglob("*.aof*"))
    except FileNotFoundError:  # A rewrite has just replaced the file.
        return False
    return not find_traces(content.decode("latin-1"))


def test_erasure_leaves_no_trace_and_survives_the_loss_of_redis(settings, dedicated_redis, tmp_path, world):
    erased_names = ["forum/vanishid1", "chat/vanishid2"]
    with ClusterFixture(replace(settings, redis=dedicated_redis.url, compaction_lag="1s"), tmp_path) as cluster:
        worker = cluster.start_worker()
        referring_events = [
            encode_label(erased_names[0], "photos/friend"),
            encode_event("like", "forum/friend", target="p1", target_account="vanishid1", target_text="vanishword"),
        ]
        own_events = [event for name in erased_names for event in encode_account_events(name)]
        cluster.send_events([*own_events, *referring_events, *world.records()[:2000]], wait=True)
        assert find_traces(cluster.dump_redis_as_text()) == [*TRACES]
        assert "forum/vanishid1/photos" in cluster.read_published_table("matches")

        assert cluster.run_cli("erase", *erased_names).exit_code == 0
        assert cluster.run_cli("erase", "forum", "vanishid1").exit_code == 0
        mention = encode_event("post", "chat/friend", id="m", mentions=["vanishid2"])
        cluster.send_events([*encode_account_events(erased_names[0]), *referring_events, mention], wait=True)
        deployment = cluster.deployment
        assert deployment.get_status().events["post"]["ignored"] == 5
        cluster.check_outputs()

        assert [deployment.describe_account(name) for name in erased_names] == [None, None]
        query_results = [
            *(deployment.describe_account(name) for name in ("forum/friend", "chat/friend", "photos/friend")),
            deployment.search_accounts("vanish"),
            deployment.list_match_changes(1000),
            deployment.list_review_pairs(100),
        ]
        assert not find_traces(repr(query_results))
        assert not find_traces(cluster.dump_redis_as_text())
        assert not find_traces(cluster.read_worker_logs())
        assert not find_traces(repr([cluster.read_published_table(table) for table in REQUIRED_TABLES]))
        assert not find_traces(repr(cluster.read_records(ERASURES_ROLE)))
        assert not find_traces("".join(path.read_text() for path in (tmp_path / "export").iterdir()))
        wait_until(lambda: is_append_only_file_clean(dedicated_redis), 30)
        wait_until(lambda: any(record.key == COMPACTION_TRIGGER_KEY for record in cluster.read_records("matches")), 30)

        # Retention deletes the erases from the input, and Redis is flushed.
        input_partitions = cluster.store.read_input_offsets()
        profile_partitions = [partition for partition in input_partitions if partition.topic.endswith("profiles")]
        delete_all_records(cluster.settings, profile_partitions)
        cluster.store.redis.flushall()
        wait_until(lambda: not worker.is_running)
        assert "streamer recover" in worker.log_path.read_text()
        cluster.stop_worker(worker)

        refused_worker = cluster.start_worker()
        wait_until(lambda: not refused_worker.is_running)
        assert "streamer recover" in refused_worker.log_path.read_text()
        assert not cluster.store.redis.keys()
        cluster.stop_worker(refused_worker)

        assert "keeping 3 erases" in cluster.run_cli("recover").output
        cluster.start_worker()
        cluster.wait_for_barrier()
        assert deployment.get_account_summaries(["forum/friend"])
        assert not find_traces(cluster.dump_redis_as_text())
        cluster.check_outputs()


def test_erase_takes_effect_without_a_barrier(running_cluster):
    running_cluster.send_events([encode_label("forum/unaided", "chat/partner")], wait=True)
    running_cluster.send_events([encode_event("erase", "forum/unaided")])
    wait_until(lambda: not running_cluster.deployment.get_rows("matches", ["chat/partner/forum"]))
    running_cluster.wait_for_barrier()
    assert "unaided" not in running_cluster.dump_redis_as_text()


def test_posts_sent_after_a_restore_are_applied_even_if_consumed_before_it(running_cluster):
    """An open Kafka transaction keeps the restore unread while the posts are consumed from another partition."""
    cluster = running_cluster
    name = "forum/returner"
    cluster.send_events([encode_event("post", name, id="old", text="before"), encode_event("erase", name)], wait=True)
    expected_count = cluster.count_ingested_records() + 3

    restore_topic = topics.get_topics_by_event_type(cluster.settings)["restore"]
    with clients.connect_producer(cluster.settings, transactional_id=f"{cluster.settings.prefix}-restore") as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(restore_topic, encode_event("restore", name), partition=0).get(30)
        later_events = [encode_event("post", name, id="new", text="returnerword"), encode_label(name, "chat/waiting")]
        cluster.send_events(later_events, wait=True)
        assert "returner" not in cluster.dump_redis_as_text()
        producer.commit_transaction()

    wait_until(lambda: cluster.count_ingested_records() == expected_count)
    cluster.wait_for_barrier()
    assert "returnerword" in cluster.dump_redis_as_text()
    assert "forum/returner/chat" in cluster.read_stored_table("matches")
    assert cluster.count_ingested_records() == expected_count


def test_erase_command_rejects_a_name_without_a_network(cluster):
    result = cluster.run_cli("erase", "41")
    assert result.exit_code == 2
    assert "NETWORK/ACCOUNT" in result.output
