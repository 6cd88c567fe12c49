"""`streamer mappings test`, and saved records in the commands that read files."""

import json

import pytest

from streamer.cli.inputs import InputFiles
from streamer.connectors.batches import Source
from streamer.errors import UsageError
from streamer.settings import Settings
from streamer.state.event_encoder import EventEncoder
from tests.mappings.records import build_envelope, build_mapping

SETTINGS = Settings(
    mappings=[
        build_mapping(topic="app.users", envelope="debezium"),
        build_mapping(topic="members", network="chat", fields={"account": "uid", "handle": "nick"}),
        build_mapping(topic="guests", network="blog", fields={"account": "uid", "handle": "nick"}),
    ]
)
MEMBER = {"uid": 1, "nick": "ann"}


def write_records(path, records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


def read_events(path, topic=None, settings=SETTINGS):
    inputs = InputFiles([Source(path, topic=topic)])
    inputs.apply_mappings(settings)
    events = []
    inputs.read_events(lambda records: events.extend(map(json.loads, records)) or ())
    return events, inputs.statistics


@pytest.mark.parametrize(
    ("file_name", "topic", "record", "expected_network"),
    [
        ("members.jsonl", None, MEMBER, "chat"),
        ("members.jsonl", "guests", MEMBER, "blog"),
        ("dump.jsonl", None, build_envelope("c", after={"id": 1}), "forum"),
        ("dump.jsonl", None, {"id": 1, "login": "ann"}, "forum"),
        ("dump.jsonl", None, {"type": "profile", "network": "own", "account": "1", "id": 1, "login": "a"}, "own"),
    ],
)
def test_a_files_topic_is_given_or_detected(tmp_path, file_name, topic, record, expected_network):
    [event], _ = read_events(write_records(tmp_path / file_name, [record]), topic)
    assert (event["network"], event["account"]) == (expected_network, "1")


def test_an_ambiguous_or_wrong_topic_is_a_usage_error(tmp_path):
    path = write_records(tmp_path / "dump.jsonl", [MEMBER])
    with pytest.raises(UsageError, match="members and guests: name one with --topic"):
        read_events(path)
    with pytest.raises(UsageError, match="not in the `mappings`"):
        read_events(path, "users")


def test_a_flattened_delete_without_a_mapping_is_rejected(tmp_path):
    deleted_row = {"type": "profile", "network": "forum", "account": "1", "__deleted": "true"}
    events, statistics = read_events(write_records(tmp_path / "a.jsonl", [deleted_row]), settings=Settings())
    assert not events
    assert statistics.rejected_count == 1


def test_a_deleted_like_without_an_id_is_removed(tmp_path):
    mapping = build_mapping("like", {"account": "by", "target": "post", "target_text": "text"}, envelope="debezium")
    row = {"by": 1, "post": 7, "text": "some words"}
    path = write_records(tmp_path / "users.jsonl", [build_envelope("c", after=row), build_envelope("d", before=row)])
    (like, delete), _ = read_events(path, settings=Settings(mappings=[mapping]))
    updates, _ = EventEncoder().encode_records([json.dumps(like).encode(), json.dumps(delete).encode()])
    assert len(set(updates.entries["id"])) == 1


def test_sample_shows_each_records_outcome(cli, tmp_path):
    changes = [build_envelope("c", after={"id": 1}), build_envelope("d", before={"id": 1}), None]
    path = write_records(tmp_path / "app.users.jsonl", [*changes, build_envelope("c", after={}), changes[0]])
    result = cli(SETTINGS, "mappings", "test", path, "--json", "--count", 4)
    created, deleted, tombstone, invalid = map(json.loads, result.stdout.splitlines())
    assert created["events"] == [
        {"type": "profile", "network": "forum", "account": "1", "time": "2023-11-14T22:13:20Z"}
    ]
    assert deleted["events"][0]["type"] == "erase"
    assert tombstone["skipped"] == "a tombstone"
    assert "has no value" in invalid["rejected"]
    assert result.exit_code == 3


def test_sample_shows_an_undated_entry(cli, tmp_path):
    mapping = build_mapping("post", {"account": "by", "id": "id"}, envelope="debezium")
    path = write_records(tmp_path / "users.jsonl", [{"by": 1, "id": 7}])
    result = cli(Settings(mappings=[mapping]), "mappings", "test", path, "--json")
    assert json.loads(result.stdout)["events"] == [
        {"type": "post", "network": "forum", "account": "1", "id": "7", "time": None}
    ]


@pytest.mark.parametrize("arguments", [["worker"], ["send", "-"], ["link", "-", "--out", "out"], ["mappings", "test"]])
def test_a_wrong_expression_is_a_usage_error_at_start(cli, arguments):
    result = cli(Settings(mappings=[build_mapping(fields={"account": "id."})]), *arguments)
    assert result.exit_code == 2
    assert "mapping 1, of the topic users: `account`" in result.output
