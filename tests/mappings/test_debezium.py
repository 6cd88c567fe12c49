"""Mappings of Debezium's change records."""

import pytest

from streamer.mappings.debezium import UNAVAILABLE_VALUE
from tests.mappings.records import START_SECONDS, build_envelope, build_mapping, map_values

ANN = {"id": 1, "login": "ann"}
POST_FIELDS = {"account": "author", "id": "id", "text": "body", "time": "at"}
FOLLOW_FIELDS = {"account": "follower", "target": "followee"}


def map_changes(values, event_type="profile", fields=None, key=None, **overrides):
    return map_values([build_mapping(event_type, fields, envelope="debezium", **overrides)], values, key)


def list_types(events):
    return [event["type"] for event in events]


def wrap_with_schema(payload):
    return payload and {"schema": {"type": "struct", "fields": []}, "payload": payload}


ENVELOPES = [
    build_envelope("r", after=ANN),
    build_envelope("u", after=ANN),
    build_envelope("d", before={"id": 1, "login": ""}),
    None,
    build_envelope("c", after=ANN),
]
FLATTENED_ROWS = [ANN | {"__deleted": "false"}, ANN, {"id": 1, "__deleted": "true"}, None, ANN]


@pytest.mark.parametrize(
    "values",
    [
        ENVELOPES,
        list(map(wrap_with_schema, ENVELOPES)),
        FLATTENED_ROWS,
        list(map(wrap_with_schema, FLATTENED_ROWS)),
        [ANN, ANN, None, ANN],
    ],
    ids=["envelope", "wrapped", "flattened", "wrapped-flattened", "tombstone-only"],
)
def test_a_row_is_erased_and_is_recreated_within_one_millisecond(values):
    batch, events = map_changes(values, key={"id": 1})
    assert list_types(events) == ["profile", "profile", "erase", "restore", "profile"]
    times = [event["time"] for event in events]
    assert times[0] < times[1] < times[2] < times[3] <= times[4]
    assert not batch.errors


def test_a_redelivered_create_does_not_restore():
    create = build_envelope("c", after=ANN)
    _, events = map_changes([create, build_envelope("d", before=ANN, second=1), create])
    assert list_types(events) == ["profile", "erase", "profile"]
    assert events[2]["time"] == START_SECONDS


@pytest.mark.parametrize(
    ("event_type", "fields", "expected_fields"),
    [
        ("follow", {"account": "a", "target": "b"}, {"type": "unfollow", "target": "2"}),
        ("join", {"account": "a", "group": "b"}, {"type": "leave", "group": "2"}),
        ("comment", {"account": "a", "id": "b"}, {"type": "delete", "id": "2"}),
        (
            "label",
            {"account": "a", "other_network": "'chat'", "other_account": "b", "same": "`true`"},
            {"type": "label", "other_network": "chat", "other_account": "2", "same": None},
        ),
    ],
)
def test_a_deleted_row_is_the_inverse_event(event_type, fields, expected_fields):
    _, events = map_changes([build_envelope("d", before={"a": 1, "b": 2})], event_type, fields)
    assert events == [{"network": "forum", "account": "1", "time": START_SECONDS} | expected_fields]


def test_a_post_with_an_old_time_is_edited_deleted_and_is_recreated():
    row = {"id": 7, "author": 1, "body": "text", "at": 19_000}
    changes = [build_envelope("c", after=row), build_envelope("u", after=row, second=1)]
    changes += [build_envelope("d", before=row, second=2), build_envelope("c", after=row, second=3)]
    _, events = map_changes(changes, "post", POST_FIELDS)
    assert list_types(events) == ["post", "post", "delete", "post"]
    times = [event["time"] for event in events]
    assert times[0] == 19_000 * 86_400
    assert times[0] < times[1] < times[0] + 60 < times[2] < times[3]


@pytest.mark.parametrize("placeholder", [None, 0])
def test_a_delete_that_lacks_the_identity_names_the_fix(placeholder):
    change = build_envelope("d", before={"id": 7, "author": placeholder, "body": None, "at": 0})
    batch, events = map_changes([change, None], "post", POST_FIELDS, key={"id": 7})
    assert not events
    assert list(batch.errors) == [0]
    assert "REPLICA IDENTITY FULL" in batch.errors[0]


def test_when_excludes_a_delete_only_if_its_columns_are_reliable():
    partial_delete = build_envelope("d", before={"id": 1, "status": "draft"})  # The column's default.
    _, events = map_changes([partial_delete], key={"id": 1}, when="status == 'public'")
    assert list_types(events) == ["erase"]
    other_site_delete = build_envelope("d", before={"id": 1, "site": "chat"})
    _, events = map_changes([other_site_delete], key={"id": 1, "site": "chat"}, when="site == 'forum'")
    assert not events


def test_an_update_of_the_identity_undoes_the_previous_event():
    change = build_envelope("u", before={"follower": 1, "followee": 2}, after={"follower": 1, "followee": 3})
    _, events = map_changes([change], "follow", FOLLOW_FIELDS)
    assert [(event["type"], event["target"]) for event in events] == [("unfollow", "2"), ("follow", "3")]


def test_a_value_that_was_not_logged_is_kept():
    change = build_envelope("u", after=ANN | {"about": UNAVAILABLE_VALUE})
    _, [event] = map_changes([change], fields={"account": "id", "bio": "about"})
    assert "bio" not in event


def test_a_decimal_id_is_decoded_with_the_schema():
    decimal = {"field": "id", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "0"}}
    schema = {"fields": [{"field": "after", "fields": [decimal]}]}
    _, [event] = map_changes([{"schema": schema, "payload": build_envelope("c", after={"id": "AQA="})}])
    assert event["account"] == "256"


def test_a_truncate_is_rejected_and_a_message_is_skipped():
    batch, _ = map_changes([build_envelope("t"), build_envelope("m")])
    assert "TRUNCATE" in batch.errors[0]
    assert list(batch.skip_reasons) == [1]
