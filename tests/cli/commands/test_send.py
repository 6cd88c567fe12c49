"""`streamer send`."""

import json
import time
from itertools import pairwise

import pytest

from streamer import limits
from streamer.local.ports import LOOPBACK, find_free_port
from streamer.settings import Settings
from tests.kafka_records import read_topic_records

ACCOUNT_FIELDS = {"network": "forum", "account": "41"}


def format_event_lines(*events):
    return "".join(f"{json.dumps(ACCOUNT_FIELDS | event)}\n" for event in events)


@pytest.mark.live
def test_an_invalid_record_is_reported_with_file_and_line_and_the_rest_are_sent(cli, settings, tmp_path):
    path = tmp_path / "events.jsonl"
    path.write_text(
        format_event_lines({"type": "post", "id": "1"}, {"type": "post"}, {"type": "follow", "target": "7"})
    )
    result = cli(settings, "send", path)
    assert result.exit_code == 3
    assert f"{path}:2: Object missing required field `id`" in result.stderr
    for topic_suffix in ("posts", "follows"):
        records = read_topic_records(settings, f"{settings.prefix}.{topic_suffix}")
        assert [record.key for record in records] == [b"forum/41"]


@pytest.mark.live
def test_an_undated_event_gets_the_send_time_unless_it_is_an_activity(cli, create_settings):
    topic = f"{create_settings().prefix}.custom"
    settings = create_settings(inputs=(topic, f"{topic}-second"))
    event_lines = format_event_lines(
        {"type": "post", "id": "1"},
        {"type": "like", "target": "1"},
        {"type": "profile", "time": None},
        {"type": "post", "id": "1", "time": 5},
        *[{"type": "profile"}, {"type": "delete", "id": "1"}, {"type": "follow", "target": "7"}] * 100,
    )
    start_time = time.time()
    assert cli(settings, "send", "-", text=event_lines).exit_code == 0
    times = [json.loads(record.value)["time"] for record in read_topic_records(settings, topic)]
    assert times[:4] == [None, None, None, 5]
    assert all(earlier < later for earlier, later in pairwise([start_time, *times[4:], time.time()]))


@pytest.mark.live
def test_records_of_the_maximum_size_all_arrive_in_order(cli, settings):
    padding = "x" * (limits.MAX_RECORD_BYTES - 200)
    events = [{"type": "post", "id": str(index), "extra": padding} for index in range(5)]
    assert cli(settings, "send", "-", text=format_event_lines(*events)).exit_code == 0
    records = read_topic_records(settings, f"{settings.prefix}.posts")
    assert [json.loads(record.value)["id"] for record in records] == list("01234")


def test_no_files_and_no_wait_flag_is_a_usage_error(cli):
    assert cli(None, "send").exit_code == 2


@pytest.mark.parametrize(
    "arguments", [["send", "-"], ["send", "--wait"], ["watch"], ["dead-letters"], ["topics", "--create"]]
)
def test_unreachable_kafka_gives_a_one_line_error_with_its_address(cli, arguments):
    address = f"{LOOPBACK}:{find_free_port()}"
    result = cli(Settings(kafka=address), *arguments, text=format_event_lines({"type": "profile"}))
    assert result.exit_code == 1
    [line] = result.stderr.splitlines()
    assert line.startswith(f"Error: cannot reach Kafka at {address}: Connection refused")
