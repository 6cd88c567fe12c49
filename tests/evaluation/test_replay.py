"""The order of a replay."""

from streamer.evaluation.replay import split_records
from tests.events import build_label, build_post, encode_json_records


def test_labels_are_separated_and_valid_events_are_batched_by_time():
    posts = encode_json_records([build_post("forum/1", str(day), "text", day) for day in (None, 1, 2, 3)])
    labels = encode_json_records([build_label("forum/1", "chat/1", True, day=9)])
    records = [posts[3], b"not JSON", posts[1], *labels, posts[0], posts[2]]
    assert split_records(records, 2) == (labels, [posts[:2], posts[2:]])
