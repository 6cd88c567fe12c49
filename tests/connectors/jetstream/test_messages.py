"""Jetstream messages read from files."""

import json

import pytest

from streamer.connectors.jetstream.follow_index import FollowRecordIndex
from tests.connectors.jetstream.records import ANN, BOB, START_TIME, build_commit, build_message, convert_to_version_2

BOB_POST_URI = f"at://{BOB}/app.bsky.feed.post/9"
ANN_POST_URI = f"at://{ANN}/app.bsky.feed.post/1"
FACETS = [{"features": [{"did": BOB}]}, {"features": [{"uri": "https://a.example/long"}]}]
OPTED_OUT_PROFILE = {"displayName": "Ann", "labels": {"values": [{"val": "!no-unauthenticated"}]}}
FOLLOW = build_commit(7, "graph.follow", "6", {"subject": BOB})
UNFOLLOW = build_commit(8, "graph.follow", "6")
MESSAGES_AND_EVENTS = [
    (build_message(0, "identity", {"handle": "ann.bsky.social"}), {"type": "profile", "handle": "ann.bsky.social"}),
    (
        build_commit(1, "actor.profile", "self", OPTED_OUT_PROFILE),
        {"type": "profile", "name": "Ann", "discoverable": False},
    ),
    (
        build_commit(2, "feed.post", "1", {"text": "Hi", "facets": FACETS, "createdAt": "2099-01-01T00:00:00Z"}),
        {"type": "post", "id": ANN_POST_URI, "text": "Hi", "mentions": [BOB], "links": ["https://a.example/long"]},
    ),
    (
        build_commit(
            3,
            "feed.post",
            "2",
            {"text": "No", "reply": {"parent": {"uri": BOB_POST_URI}}, "createdAt": "2026-01-01T00:00:00Z"},
        ),
        {"type": "comment", "target": BOB_POST_URI, "target_account": BOB, "time": 1767225600},
    ),
    (
        build_commit(4, "feed.post", "3", {"text": "See", "embed": {"record": {"record": {"uri": BOB_POST_URI}}}}),
        {"type": "share", "text": "See", "target_account": BOB},
    ),
    (build_commit(5, "feed.like", "4", {"subject": {"uri": BOB_POST_URI}}), {"type": "like", "target_account": BOB}),
    (
        build_commit(6, "feed.repost", "5", {"subject": {"uri": BOB_POST_URI}}),
        {"type": "share", "target": BOB_POST_URI},
    ),
    (FOLLOW, {"type": "follow", "target": BOB}),
    (UNFOLLOW, {"type": "unfollow", "target": BOB}),
    (build_commit(9, "feed.post", "1"), {"type": "delete", "id": ANN_POST_URI}),
    (build_message(10, "account", {"active": False, "status": "deactivated"}), {"type": "profile", "active": False}),
    (build_message(11, "account", {"active": True}), {"type": "profile", "active": True}),
    (build_message(12, "account", {"active": False, "status": "deleted"}), {"type": "erase"}),
]


def format_json_lines(messages):
    return "\n".join(map(json.dumps, messages))


@pytest.mark.parametrize("version", [1, 2])
def test_both_versions_give_the_same_events(read_input, version):
    messages = [message for message, _ in MESSAGES_AND_EVENTS]
    if version == 2:
        messages = [convert_to_version_2(message, sequence_number) for sequence_number, message in enumerate(messages)]
    result = read_input(files={"feed.jsonl": format_json_lines(messages)})
    assert result.exit_code == 0
    default_opt_outs = [event for event in result.events if event["time"] == 0]
    assert [(event["account"], event["discoverable"]) for event in default_opt_outs] == [(ANN, False), (BOB, False)]
    events = [event for event in result.events if event not in default_opt_outs]
    for elapsed_seconds, ((_, expected), event) in enumerate(zip(MESSAGES_AND_EVENTS, events, strict=True)):
        assert (
            event.items()
            >= ({"network": "bluesky", "account": ANN, "time": START_TIME + elapsed_seconds} | expected).items()
        )


def test_skipped_and_rejected_messages_are_counted(read_input):
    messages = [
        build_commit(0, "graph.block", "1", {"subject": BOB}),
        build_commit(1, "graph.follow", "old"),
        build_message(2, "identity", {}),
        {"$type": "error", "error": "ConsumerTooSlow"},
        build_commit(3, "graph.follow", "2", {"subject": 5}),
    ]
    assert (
        "Read 5 records: 0 used, 4 skipped by design, 1 rejected"
        in read_input(files={"feed.jsonl": format_json_lines(messages)}).stderr
    )


@pytest.mark.parametrize("file_order", [("a.jsonl", "b.jsonl"), ("b.jsonl", "a.jsonl")])
def test_a_follow_is_undone_from_another_file_in_either_order(read_input, file_order):
    files = {"a.jsonl": format_json_lines([FOLLOW]), "b.jsonl": format_json_lines([UNFOLLOW])}
    assert ("unfollow", BOB, START_TIME + 8) in read_input(*file_order, files=files).select_fields(
        "type", "target", "time"
    )


def test_the_follow_index_stores_no_plain_id(tmp_path):
    index = FollowRecordIndex(tmp_path / "state")
    index.record_creation(f"at://{ANN}/app.bsky.graph.follow/1", BOB)
    index.database.commit()
    assert b"did:plc" not in (tmp_path / "state").read_bytes()
    assert index.record_deletion(f"at://{ANN}/app.bsky.graph.follow/1", 1) == BOB
