"""Mapped topics, read by a real worker."""

import json

import pytest
from msgspec.structs import replace

from streamer.runtime.admin.dead_letters import read_dead_letters
from streamer.runtime.kafka import clients, topics
from tests.cluster import ClusterFixture
from tests.mappings.records import build_envelope, build_mapping, produce_values
from tests.mappings.registry import LoopbackRegistry
from tests.mappings.serializers import (
    build_user,
    build_user_mappings,
    check_formats_give_equal_matches,
    serialize_users,
)
from tests.sample_events import encode_event
from tests.waiting import wait_until

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def registry():
    with LoopbackRegistry() as registry:
        yield registry


@pytest.fixture(scope="module")
def cluster(create_settings, registry, pretrained_model_path, tmp_path_factory):
    """A cluster whose worker starts before any of its mapped topics exists."""
    settings = create_settings(schema_registry=registry.url, model=pretrained_model_path, staleness=1)
    fields = {"account": "id", "handle": "login", "name": "name"}
    mappings = [
        *build_user_mappings(settings.prefix),
        build_mapping(fields=fields, topic=f"{settings.prefix}-rows", envelope="debezium"),
        build_mapping(fields=fields, topic=f"{settings.prefix}-late", format="avro"),
    ]
    with ClusterFixture(replace(settings, mappings=mappings), tmp_path_factory.mktemp("mappings")) as cluster:
        cluster.start_worker()
        cluster.wait_for_barrier()
        yield cluster


def produce_to(cluster, suffix, values, key=None):
    produce_values(cluster.settings, f"{cluster.settings.prefix}-{suffix}", values, key)


def is_stored(cluster, account_name):
    return account_name in cluster.deployment.get_account_summaries([account_name])


def test_a_missing_mapped_topic_is_reported_and_not_created(cluster):
    topic = f"{cluster.settings.prefix}-late"
    assert f"the mapped topic {topic} does not exist" in cluster.run_cli("doctor").output
    assert cluster.run_cli("topics", "--create").exit_code == 0
    with clients.connect_admin_client(cluster.settings) as admin_client:
        assert not topics.get_partition_counts(admin_client, [topic])
    acls = json.loads(cluster.run_cli("topics", "--json").stdout)["acls"]
    assert [(acl["who"], acl["operations"]) for acl in acls if acl["name"] == topic] == [("service", ["Read"])]


def test_every_format_gives_the_same_matches(cluster, registry):
    check_formats_give_equal_matches(cluster, {"url": registry.url})
    result = cluster.run_cli("mappings", "test", f"{cluster.settings.prefix}-protobuf", "--count", 1, "--json")
    sample = json.loads(result.stdout)
    assert sample["record"]["city"] == sample["events"][0]["location"] == "Oslo"


def test_a_deleted_row_comes_back_unless_an_operator_erased_it(cluster, cli):
    row = {"id": 1, "login": "perpetua_wrengarth", "name": "Perpetua Wrengarth"}
    cluster.send_events([encode_event("profile", "chat/9", handle=row["login"], name=row["name"])])

    def is_matched_after(changes):
        produce_to(cluster, "rows", changes, key={"id": 1})
        assert cli(replace(cluster.settings, mappings=()), "send", "--wait").exit_code == 0
        return "forum/1/chat" in cluster.read_published_table("matches")

    assert is_matched_after([build_envelope("r", after=row)])
    assert not is_matched_after([build_envelope("d", before={"id": 1}, second=1), None])
    assert not is_stored(cluster, "forum/1")
    assert is_matched_after([build_envelope("c", after=row, second=1)])

    assert cluster.run_cli("erase", "forum/1").exit_code == 0
    assert not is_matched_after([row, row | {"__deleted": "true"}, row])
    assert not list(read_dead_letters(cluster.settings))


def test_a_registry_outage_pauses_only_its_input(cluster, registry):
    topic = f"{cluster.settings.prefix}-late"
    values = serialize_users({"url": registry.url}, "avro", topic, [build_user(50, "forum", "Ida Fenwright")])
    unloaded_schema = {
        "schema": json.dumps({"type": "record", "name": "Id", "fields": [{"name": "id", "type": "int"}]})
    }
    schema_id = registry.register_schema(topic, unloaded_schema)["id"]
    registry.is_available = False
    try:
        produce_to(cluster, "late", [b"\0" + schema_id.to_bytes(4) + b"\x66", *values])
        wait_until(lambda: "answered with HTTP 503" in cluster.read_worker_logs())
        produce_to(cluster, "rows", [build_envelope("c", after={"id": 52, "login": "meanwhile"})])
        wait_until(lambda: is_stored(cluster, "forum/52"))
        assert cluster.deployment.get_status().lag["ingest"] == 2
    finally:
        registry.is_available = True
    cluster.wait_for_barrier()
    assert is_stored(cluster, "forum/50")
    assert is_stored(cluster, "forum/51")
    assert not list(read_dead_letters(cluster.settings))


def test_dead_letters_are_explained_and_resent_without_writing_to_the_topic(cluster, registry, tmp_path):
    topic = f"{cluster.settings.prefix}-late"
    [long_value] = serialize_users({"url": registry.url}, "avro", topic, [build_user(60, "forum", "x" * 3000)])
    produce_to(cluster, "late", [long_value])
    produce_to(cluster, "rows", [build_envelope("c", after={"login": "anonymous"})])
    deleted_row = {"type": "profile", "network": "forum", "account": "62", "__deleted": "true"}
    produce_values(cluster.settings, topics.list_event_topics(cluster.settings)[0], [long_value, deleted_row])
    cluster.wait_for_barrier()
    assert not is_stored(cluster, "forum/62")

    letters = sorted(
        map(json.loads, cluster.run_cli("dead-letters", "--json").stdout.splitlines()),
        key=lambda letter: (letter["topic"], letter["offset"]),
    )
    long_letter, row_letter, binary_letter, deleted_letter = letters
    assert "MAX_NAME_LENGTH" in long_letter["reason"]
    assert "Avro" in binary_letter["reason"]
    assert "`mappings`" in binary_letter["reason"]
    assert "debezium" in deleted_letter["reason"]

    long_letter["record"]["login"] = "short"
    row_letter["record"]["after"]["id"] = 61
    path = tmp_path / "letters.jsonl"
    path.write_text("\n".join(map(json.dumps, letters)))
    sample_before = cluster.run_cli("mappings", "test").stdout
    result = cluster.run_cli("dead-letters", "--resend", path)
    assert "Resent 2 events; 2 still rejected" in result.output
    cluster.wait_for_barrier()
    assert is_stored(cluster, "forum/60")
    assert is_stored(cluster, "forum/61")
    assert cluster.run_cli("mappings", "test").stdout == sample_before


def test_send_restores_a_row_that_the_workers_saw_deleted(cluster, tmp_path):
    produce_to(cluster, "rows", [build_envelope("d", before={"id": 70})])
    cluster.wait_for_barrier()
    path = tmp_path / f"{cluster.settings.prefix}-rows.jsonl"
    path.write_text(json.dumps(build_envelope("c", after={"id": 70, "login": "back"}, second=5)))
    assert cluster.run_cli("send", path, "--wait").exit_code == 0
    assert is_stored(cluster, "forum/70")
