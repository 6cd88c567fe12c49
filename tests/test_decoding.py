"""Every record is either accepted or rejected with a reason."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from streamer import limits
from streamer.decoding import DAY, SECOND, UNDATED, EventDecoder, get_current_time
from streamer.events import ID_FIELDS
from streamer.state.event_encoder import EventEncoder
from streamer.state.shard import SEGMENT_COUNT, Shard
from tests.events import (
    SECONDS_PER_DAY,
    build_event,
    build_follow,
    build_label,
    build_post,
    build_profile,
    encode_json_records,
    run_seeded_examples,
)

UNIX_TIME = int(datetime(2026, 3, 1, 9, tzinfo=UTC).timestamp())
POST = build_post("forum/41", "p1", "Repotted the bonsai")
VALID_EVENTS = [
    POST | {"tags": ["bonsai"], "links": ["a.example/x"], "mentions": ["77"]},
    build_profile("forum/41", handle="ann", name="Ann", bio="@ann@a.example", location="Leeds", links=[], active=True),
    build_event("share", "forum/41", target="p9", target_account="77", target_text="Hi"),
    build_event("like", "forum/41", target="p9", target_account="77", target_text="Hi"),
    build_event("comment", "forum/41", id="c1", text="Yes"),
    build_event("delete", "forum/41", id="p1"),
    build_follow("forum/41", "77", mutual=True),
    build_event("unfollow", "forum/41", target="77"),
    build_event("join", "forum/41", group="g", name="G", description="D", categories=["c"]),
    build_event("leave", "forum/41", group="g", name="G", description="D", categories=["c"]),
    build_label("forum/41", "chat/u3", True),
    build_event("erase", "forum/41"),
    build_event("restore", "forum/41"),
]
FIELD_NAMES = sorted({field for event in VALID_EVENTS for field in event})
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=12),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.text(max_size=3), values, max_size=3),
    max_leaves=4,
)


def decode_record(record, timestamp=None):
    """Decode one record, which is given as bytes, None or a dict."""
    if isinstance(record, dict):
        record = json.dumps(record).encode()
    return EventDecoder().decode([record], None if timestamp is None else [timestamp])


def get_rejection_reason(record):
    (rejection,) = decode_record(record).rejections
    return rejection.reason


def drop_field(event, field):
    return {name: value for name, value in event.items() if name != field}


def assert_accepted_or_rejected_with_reason(record):
    """Send `record` between two valid records, through to the stored state."""
    first_record, last_record = encode_json_records([build_post("first/1", "p", "a"), build_post("last/1", "p", "z")])
    updates, rejections = EventEncoder().encode_records([first_record, record, last_record])
    assert [position for position, _ in rejections] in ([], [1])
    assert all(0 < len(reason) <= 300 for _, reason in rejections)
    shard = Shard(120 * DAY)
    shard.apply_updates(updates)
    names = shard.get_names(shard.get_all_indices())
    assert {"first/1", "last/1"} <= set(names)
    assert len(names) == 2 or not rejections
    assert shard.get_windows(shard.get_all_indices()).entries.size.sum() >= 2
    assert shard.build_segment(SEGMENT_COUNT - 1).encode()


@run_seeded_examples(300)
@given(st.binary(max_size=400) | JSON_VALUES.map(lambda value: json.dumps(value).encode()))
def test_arbitrary_bytes_and_json_are_accepted_or_rejected_with_reason(record):
    assert_accepted_or_rejected_with_reason(record)


@run_seeded_examples(1000)
@given(
    st.sampled_from(VALID_EVENTS), st.dictionaries(st.sampled_from(FIELD_NAMES), JSON_VALUES, min_size=1, max_size=2)
)
@example(POST, {"time": -9e14})
@example(POST, {"time": 10**400, "account": 7})
@example(POST, {"time": "0001-01-01T00:00:00+23:59"})
@example(POST, {"text": "\ud800"})
@example(POST, {"account": 7, "extra": "\ud800"})
def test_event_with_arbitrary_field_values_is_accepted_or_rejected_with_reason(event, overrides):
    assert_accepted_or_rejected_with_reason(json.dumps(event | overrides).encode())


@run_seeded_examples(500)
@given(
    st.sampled_from(encode_json_records(VALID_EVENTS)), st.integers(0, 200), st.integers(0, 4), st.binary(max_size=3)
)
def test_corrupted_record_is_accepted_or_rejected_with_reason(record, offset, removed_length, inserted_bytes):
    assert_accepted_or_rejected_with_reason(record[:offset] + inserted_bytes + record[offset + removed_length :])


def test_every_event_type_is_accepted_and_unknown_fields_are_ignored():
    batch = EventDecoder().decode(encode_json_records(event | {"mood": {"deep": [1, None]}} for event in VALID_EVENTS))
    assert batch.rejections == []
    assert [type(event).__name__.lower() for event in batch.events] == [event["type"] for event in VALID_EVENTS]


@pytest.mark.parametrize(
    ("record", "expected_reason"),
    [
        (None, "no value"),
        (b"", "truncated"),
        (b'{"type":"post","network":"forum","account":"\xff","id":"p"}', "UTF-8"),
        (b'{"type":"post","network":"fo', "truncated"),
        (b"[]", "Expected `object`"),
        (POST | {"type": "poke"}, "'poke'"),
        (POST | {"account": ""}, "account"),
        (POST | {"account": 4.5}, "account"),
        (POST | {"account": True}, "account"),
        (POST | {"text": 5}, "text"),
        (POST | {"network": " "}, "network name"),
        (POST | {"network": "a/b"}, "network name"),
        (POST | {"network": "forum\0"}, "network name"),
        (POST | {"time": "yesterday"}, "time"),
        (POST | {"time": 1e18}, "`time` is out of range"),
        (POST | {"time": -9e14}, "`time` is out of range"),
        (build_event("like", "forum/41"), "needs `id` or `target`"),
        (build_label("forum/41", "Forum /77", True), "two different networks"),
    ],
)
def test_rejection_states_the_reason(record, expected_reason):
    assert expected_reason in get_rejection_reason(record)


@pytest.mark.parametrize(
    ("event_type", "field"),
    [
        *(("post", field) for field in ("type", "network", "account", "id")),
        ("delete", "id"),
        ("follow", "target"),
        ("unfollow", "target"),
        ("join", "group"),
        ("leave", "group"),
        *(("label", field) for field in ("other_network", "other_account", "same")),
    ],
)
def test_rejection_names_the_missing_field(event_type, field):
    event = next(event for event in VALID_EVENTS if event["type"] == event_type)
    assert f"missing required field `{field}`" in get_rejection_reason(drop_field(event, field))


@pytest.mark.parametrize("integer_id", [0, -5, 2**53, 2**53 + 1, 2**64 + 1, 10**40])
def test_integer_id_is_converted_to_decimal_string(integer_id):
    for event in VALID_EVENTS:
        id_fields = [field for field in ID_FIELDS if field in event]
        (decoded_event,) = decode_record(event | dict.fromkeys(id_fields, integer_id)).events
        assert {getattr(decoded_event, field) for field in id_fields} == {str(integer_id)}
    assert decode_record(POST | {"mentions": [integer_id, "x"]}).events[0].mentions == [str(integer_id), "x"]


def test_network_names_are_normalized_and_ids_are_unchanged():
    labels = [build_label("forum/a", "chat/b", True), build_label(" Forum / A ", "CHAT\t/B/c", True)]
    label = EventDecoder().decode(encode_json_records(labels)).events[1]
    assert (label.network, label.account) == ("forum", " A ")
    assert (label.other_network, label.other_account) == ("chat", "B/c")


@pytest.mark.parametrize(
    ("time_field", "expected_seconds"),
    [
        ("2026-03-01T09:00:00Z", UNIX_TIME),
        ("2026-03-01T09:00:00", UNIX_TIME),
        ("2026-03-01t09:00:00z", UNIX_TIME),
        ("2026-03-01 09:00:00Z", UNIX_TIME),
        ("2026-03-01T10:30:00+01:30", UNIX_TIME),
        ("2026-03-01T09:00:00.250000000Z", UNIX_TIME + 0.25),
        (UNIX_TIME, UNIX_TIME),
        (UNIX_TIME + 0.25, UNIX_TIME + 0.25),
        (UNIX_TIME * 1000 + 250, UNIX_TIME + 0.25),
        (10**11, 10**8),
        (0, 0),
        (-86_400, -86_400),
    ],
)
@pytest.mark.parametrize("account", ["41", 41])
def test_time_is_rfc_3339_or_unix_seconds_or_milliseconds(time_field, expected_seconds, account):
    batch = decode_record(POST | {"time": time_field, "account": account}, timestamp=5)
    assert batch.times == [expected_seconds * SECOND]


def test_record_timestamp_is_used_only_if_time_is_absent():
    post_without_time = drop_field(POST, "time")
    assert decode_record(post_without_time, timestamp=UNIX_TIME * 1000).times == [UNIX_TIME * SECOND]
    assert decode_record(post_without_time).times == [UNDATED]
    assert decode_record(post_without_time, timestamp=-1).times == [UNDATED]
    assert decode_record(POST | {"time": None}, timestamp=UNIX_TIME * 1000).times == [UNDATED]


@pytest.mark.parametrize("event", VALID_EVENTS, ids=lambda event: event["type"])
def test_only_erase_may_be_dated_more_than_a_day_ahead(event):
    max_time = get_current_time() // SECOND + SECONDS_PER_DAY
    assert not decode_record(event | {"time": max_time - 600}).rejections
    for time in (max_time + 600, 10**11 - 1, "2099-01-01T00:00:00Z"):
        reasons = [reason for _, reason in decode_record(event | {"time": time}).rejections]
        assert reasons == ([] if event["type"] == "erase" else ["`time` is more than a day ahead"])


def build_padded_record(size):
    return json.dumps(POST).encode().ljust(size)


def build_nested_record(depth):
    nested_lists = b"[" * (depth - 1) + b"]" * (depth - 1)
    return json.dumps(POST).encode().removesuffix(b"}") + b',"extra":' + nested_lists + b"}"


@pytest.mark.parametrize(
    ("limit_name", "build_record"),
    [
        ("MAX_RECORD_BYTES", build_padded_record),
        ("MAX_NESTING", build_nested_record),
        ("MAX_TEXT_LENGTH", lambda size: POST | {"text": "x" * size}),
        ("MAX_TEXT_LENGTH", lambda size: POST | {"account": 41, "tags": ["x" * size]}),
        ("MAX_TEXT_LENGTH", lambda size: build_profile("forum/41", bio="x" * size)),
        ("MAX_ID_LENGTH", lambda size: POST | {"account": "x" * size}),
        ("MAX_ID_LENGTH", lambda size: POST | {"id": int("1" * size)}),
        ("MAX_ID_LENGTH", lambda size: POST | {"mentions": ["x" * size]}),
        ("MAX_NAME_LENGTH", lambda size: build_profile("forum/41", name="é" * size)),
        ("MAX_LIST_LENGTH", lambda size: POST | {"mentions": ["x"] * size}),
        ("MAX_LIST_LENGTH", lambda size: build_profile("forum/41", links=["x"] * size)),
    ],
)
def test_record_at_limit_is_accepted_and_above_it_is_rejected_with_limit_name(limit_name, build_record):
    limit = getattr(limits, limit_name)
    assert not decode_record(build_record(limit)).rejections
    assert f"{limit_name} ({limit:,})" in get_rejection_reason(build_record(limit + 1))


def test_nesting_limit_counts_only_brackets_outside_strings():
    assert not decode_record(POST | {"text": '\\"' + "[{" * limits.MAX_NESTING}).rejections
    assert "MAX_NESTING" in get_rejection_reason(b"[" * limits.MAX_RECORD_BYTES)


def test_network_limit_rejects_new_networks_but_not_known_ones_or_erases():
    initial_events = [build_post(f"n{number}/1", "p", "") for number in range(limits.MAX_NETWORKS)]
    rejected_events = [build_post("new/1", "p", ""), build_label("n0/1", "new/1", True)]
    accepted_events = [build_post("N0/2", "p", ""), build_event("erase", "new/1")]
    records = encode_json_records(initial_events + rejected_events + accepted_events)
    rejections = EventDecoder().decode(records).rejections
    assert [position - len(initial_events) for position, reason in rejections if "MAX_NETWORKS" in reason] == [0, 1]
    assert len(rejections) == 2
