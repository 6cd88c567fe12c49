"""`streamer dead-letters`, against a real worker."""

import json
from contextlib import closing

import pytest

from streamer.client import Client
from streamer.runtime.kafka.clients import connect_producer
from tests.cli.command_process import CommandProcess
from tests.kafka_records import read_topic_records


@pytest.mark.live
def test_dead_letters_are_listed_and_can_be_corrected_and_resent(cli, settings, tmp_path):
    topic = f"{settings.prefix}.labels"
    timestamp_ms = 1_700_000_000_000
    label = {"type": "label", "network": "forum", "account": 2**53 + 1, "other_network": "chat", "other_account": "u"}
    assert cli(settings, "topics", "--create").exit_code == 0
    with closing(connect_producer(settings)) as producer:
        for value in (json.dumps(label).encode(), b"\xff\x1b[2J", None):
            producer.send(topic, value, b"key", partition=1, timestamp_ms=timestamp_ms).get()

    with CommandProcess(tmp_path, "worker", settings=settings), Client(settings) as client:
        assert cli(settings, "send", "--wait").exit_code == 0
        listing = cli(settings, "dead-letters").stdout
        assert f"{topic}:1:0 Object missing required field `same`" in listing
        assert r"\xff\x1b[2J" in listing

        dead_letters = [json.loads(line) for line in cli(settings, "dead-letters", "--json").stdout.splitlines()]
        dead_letters[0]["record"]["same"] = True
        corrected_path = tmp_path / "dead-letters.jsonl"
        corrected_path.write_text("\r\n".join(map(json.dumps, dead_letters)), encoding="utf-8-sig")
        result = cli(settings, "dead-letters", "--resend", corrected_path)
        assert result.exit_code == 3
        assert "Resent 1 event; 2 still rejected" in result.stderr
        assert cli(settings, "send", "--wait").exit_code == 0
        assert client.matches().table["chat/u/forum"].other_account == str(2**53 + 1)

    values = [record.value or b"" for record in read_topic_records(settings, topic)]
    assert any(b'"time":"2023-11-14T22:13:20Z"' in value for value in values)
