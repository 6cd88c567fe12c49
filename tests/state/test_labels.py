"""The storage of labels with their authors and reasons."""

from itertools import permutations

import pytest

from streamer.state.attributes import EMPTY_ATTRIBUTES, decode_labels, merge_attributes
from streamer.state.event_encoder import EventEncoder
from tests.events import build_label, encode_json_records


@pytest.mark.parametrize(
    ("versions", "expected_labels"),
    [
        ([(True, 0, {"author": "ana"}), (True, 1, {"reason": "photo", "sampled": True})], [(True, "", "photo", True)]),
        ([(False, 0, {"author": "ana"}), (True, 1, {})], [(True, "", "", False)]),
        ([(True, 0, {"author": "ana"}), (None, 1, {"author": "bo"})], []),
        ([(True, 0, {}), (True, 0, {"author": "ana"})], [(True, "ana", "", False)]),
        ([(True, 0, {"author": "zoe"}), (None, 0, {}), (False, 0, {"author": "ana"})], [(False, "ana", "", False)]),
    ],
)
def test_latest_label_wins_with_its_details_in_any_order(versions, expected_labels):
    events = [build_label("forum/1", "chat/2", same, day, **fields) for same, day, fields in versions]
    for ordered_events in permutations(events):
        updates, _ = EventEncoder().encode_records(encode_json_records(ordered_events))
        labels = decode_labels(merge_attributes(EMPTY_ATTRIBUTES, updates.attribute_updates))
        assert [label[1:] for label in labels.values()] == expected_labels


def test_overlong_reason_is_rejected_with_the_name_of_its_limit():
    event = build_label("forum/1", "chat/2", True, reason="x" * 3000)
    _, [rejection] = EventEncoder().encode_records(encode_json_records([event]))
    assert "`reason` is past the limit MAX_NAME_LENGTH" in rejection.reason
