"""The JSON Schemas of the topics."""

import json

import msgspec
import pytest
from click.testing import CliRunner
from jsonschema import Draft202012Validator

from streamer.cli import main
from streamer.decoding import EventDecoder
from streamer.outputs import Identity, Match, Member
from streamer.runtime.common.topic_roles import INTERNAL_ROLES
from streamer.runtime.kafka import topics
from streamer.schemas import build_topic_schema
from streamer.settings import Settings


@pytest.mark.parametrize(
    ("fields", "is_valid"),
    [
        ({"type": "profile", "name": None, "unknown": 1, "time": "2026-03-01T09:00:00"}, True),
        ({"type": "post", "account": 9007199254740993, "id": 7, "mentions": [1, "b"], "time": 1.7e9}, True),
        ({"type": "like", "target": 5, "target_account": None}, True),
        ({"type": "label", "other_network": "chat", "other_account": 3, "same": None}, True),
        ({"type": "label", "other_network": "chat", "other_account": "3"}, False),
        ({"type": "post"}, False),
        ({"type": "follow", "target": ""}, False),
        ({"type": "wave"}, False),
        ({}, False),
    ],
)
def test_the_event_schema_agrees_with_the_decoder(fields, is_valid):
    event = {"network": "forum", "account": "41"} | fields
    assert Draft202012Validator(build_topic_schema("posts")).is_valid(event) == is_valid
    assert bool(EventDecoder().decode([json.dumps(event).encode()]).events) == is_valid


def test_a_table_schema_accepts_only_its_row_type_and_tombstones():
    match = msgspec.to_builtins(Match("forum", "41", "chat", "u3", 0.97, {"name": 3.1}, "m"))
    identity = json.loads(msgspec.json.encode(Identity("1", [Member("a", "1")], [(Member("a", "1"),) * 2])))
    match_validator = Draft202012Validator(build_topic_schema("matches"))
    identity_validator = Draft202012Validator(build_topic_schema("identities"))
    assert [match_validator.is_valid(row) for row in (match, None, identity)] == [True, True, False]
    assert [identity_validator.is_valid(row) for row in (identity, None, match)] == [True, True, False]


def test_the_command_writes_a_valid_schema_for_every_topic(tmp_path):
    assert CliRunner().invoke(main, ["schemas", "--out", str(tmp_path)]).exit_code == 0
    for topic in topics.list_required_topics(Settings()):
        if topic.role in INTERNAL_ROLES:
            continue
        schema_path = tmp_path / f"{topic.name.removeprefix('streamer.')}.schema.json"
        Draft202012Validator.check_schema(json.loads(schema_path.read_text()))
