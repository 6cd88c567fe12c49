"""The documented program that copies the matches to SQL, as two instances against a running deployment."""

import sqlite3
import sys
from contextlib import ExitStack, closing

import pytest
from kafka.errors import CoordinatorNotAvailableError
from msgspec.structs import replace

from streamer.local.process import ChildProcess
from streamer.runtime.admin import diagnostics
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.settings import build_environment
from tests.cluster import ClusterFixture
from tests.kafka_admin import set_partition_count
from tests.sample_events import encode_event, encode_label
from tests.test_docs import ROOT, find_code_blocks
from tests.waiting import SHORT_TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.live


def encode_labels(indices, same=True):
    return [encode_label(f"forum/{index}", f"chat/u{index}", same) for index in indices]


def test_two_instances_keep_a_sql_table_current_across_restarts_and_added_partitions(create_settings, tmp_path):
    settings = create_settings(output_partitions=2, method="declared", staleness=1)
    [block] = [block for block in find_code_blocks(ROOT / "docs/client.md") if "copy_matches.py" in block.info]
    database_path = tmp_path / "matches.db"
    program = block.content.replace("matches.db", str(database_path)).replace("sql-copy", settings.prefix)

    def start_instance(name):
        command = [sys.executable, "-c", program]
        instance = ChildProcess(name, command, tmp_path / f"{name}.log", build_environment(settings)).start()
        stack.callback(instance.kill)
        return instance

    def wait_for_members(member_count):
        def has_members():
            try:
                description = admin_client.describe_groups([settings.prefix])[settings.prefix]
            except CoordinatorNotAvailableError:  # A new broker has none until a group is first used.
                return False
            return description["group_state"] == "Stable" and len(description["members"]) == member_count

        wait_until(has_members, SHORT_TIMEOUT_SECONDS)

    def check_copy(events, pair_count):
        cluster.send_events(events, wait=True)
        rows = cluster.read_stored_table("matches")
        assert len(rows) == 2 * pair_count
        expected = {(key, row["other_account"], row["version"]) for key, row in rows.items()}
        query = "SELECT key, other_account, version FROM matches"
        wait_until(lambda: set(database.execute(query)) == expected, SHORT_TIMEOUT_SECONDS)

    with ExitStack() as stack:
        cluster = stack.enter_context(ClusterFixture(settings, tmp_path))
        admin_client = stack.enter_context(connect_admin_client(settings))
        database = stack.enter_context(closing(sqlite3.connect(database_path, timeout=60)))
        cluster.start_worker()
        first_instance = start_instance("first")
        second_instance = start_instance("second")
        wait_for_members(2)
        check_copy(encode_labels(range(20)), pair_count=20)
        assert set(database.execute("SELECT source FROM matches")) == {(0,), (1,)}

        first_instance.kill()
        check_copy([encode_event("erase", "forum/0"), *encode_labels([1], same=False)], pair_count=18)

        # Both are stopped while rows are written to the old partitions, are moved, and are withdrawn from the new ones.
        second_instance.kill()
        cluster.send_events(encode_labels(range(20, 30)), wait=True)
        results = diagnostics.run_checks(replace(settings, output_partitions=3))
        assert any("--partitions 3" in result.suggested_fix for result in results)
        set_partition_count(settings, topics.get_topic_name(settings, "matches"), 3)
        cluster.wait_for_barrier()
        start_instance("third")
        start_instance("fourth")
        check_copy(encode_labels(range(15, 25), same=False), pair_count=18)

        wait_for_members(2)
        set_partition_count(settings, topics.get_topic_name(settings, "matches"), 5)
        check_copy(encode_labels([2, 3], same=False), pair_count=16)
        cluster.check_outputs()
        assert not cluster.find_version_regressions("matches")

        identities = cluster.client.identities()
        merged_id = next(key for key, row in identities.table.items() if row.accounts[0].account == "u4")
        cluster.send_events([encode_label("blog/1", "wiki/1"), encode_label("wiki/1", "news/1")], wait=True)
        cluster.send_events([encode_label("forum/4", "blog/1")], wait=True)
        tombstone, *_ = wait_until(
            lambda: [change for change in identities.poll() if change.key == merged_id], SHORT_TIMEOUT_SECONDS
        )
        assert tombstone.merged_into in cluster.read_stored_table("identities")
