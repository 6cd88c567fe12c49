"""The topic contract, as seen by a program that uses only kafka-python."""

import json
import time
from contextlib import closing

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

pytestmark = pytest.mark.live

SEND_TIMEOUT_SECONDS = 30
READ_TIMEOUT_SECONDS = 120


class PlainKafkaClient:
    """A producer and a subscriber that use none of the project's code. Topics are named without the prefix."""

    def __init__(self, settings):
        self.prefix = settings.prefix
        self.table = {}
        self.versions = {}
        self.producer = KafkaProducer(bootstrap_servers=settings.kafka)
        self.consumer = KafkaConsumer(bootstrap_servers=settings.kafka, auto_offset_reset="earliest")

    def send_event(self, topic, **event):
        self.producer.send(f"{self.prefix}.{topic}", json.dumps(event).encode()).get(SEND_TIMEOUT_SECONDS)

    def assign_topic(self, topic):
        self.consumer.assign([TopicPartition(f"{self.prefix}.{topic}", 0)])

    def iterate_records(self):
        deadline = time.monotonic() + READ_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            for records in self.consumer.poll(200, max_records=1).values():
                yield from records
        raise AssertionError(f"the expected record did not arrive within {READ_TIMEOUT_SECONDS} s")

    def wait_for_row(self, key, condition=bool):
        """Apply records to `table` until the row at `key` (None if absent) meets `condition`, and return the row."""
        records = self.iterate_records()
        while not condition(self.table.get(key)):
            record = next(records)
            record_key = record.key.decode()
            version = int(dict(record.headers)["version"])
            assert version > self.versions.get(record_key, 0)
            self.versions[record_key] = version
            self.table[record_key] = record.value and json.loads(record.value)
        return self.table.get(key)

    def wait_for_tombstone(self, key):
        self.wait_for_row(key, lambda row: row is None)

    def close(self):
        self.producer.close()
        self.consumer.close()


@pytest.fixture
def client(running_cluster):
    with closing(PlainKafkaClient(running_cluster.settings)) as client:
        yield client


def test_match_is_published_updated_and_withdrawn(client):
    client.assign_topic("matches")
    profile = {"type": "profile", "handle": "xq_bonsai77", "name": "Ottoline Vandersloot"}
    client.send_event("profiles", network="forum", account="a/1", **profile)
    client.send_event("profiles", network="chat", account="b:1", **profile)
    match = client.wait_for_row("forum/a/1/chat")
    assert (match["other_network"], match["other_account"]) == ("chat", "b:1")
    assert 0.9 <= match["probability"] <= 1
    assert match["evidence"]["name"] > 0
    assert match["model"]
    assert match["time"]
    assert client.wait_for_row("chat/b:1/forum")["other_account"] == "a/1"

    label = {"type": "label", "network": "forum", "account": "a/1", "other_network": "chat", "other_account": "b:2"}
    client.send_event("labels", **label, same=True)
    match = client.wait_for_row("forum/a/1/chat", lambda row: row and row["other_account"] == "b:2")
    assert match["probability"] == 1
    client.wait_for_tombstone("chat/b:1/forum")

    client.send_event("profiles", type="profile", network="forum", account="a/1", handle="tulipwood", name="Hiro Zed")
    client.send_event("posts", **label, same=None)
    client.wait_for_tombstone("forum/a/1/chat")
    client.wait_for_tombstone("chat/b:2/forum")


def test_invalid_records_become_dead_letters_and_do_not_block_later_records(client):
    topic = f"{client.prefix}.posts"
    invalid_values = [
        None,
        b"\xff\xfe",
        b'{"type":"post"',
        b'{"type":"post","network":"forum","account":"1"}',
        b'{"type":"poke"}',
    ]
    offsets = [
        client.producer.send(topic, value, key=b"invalid", partition=0).get(SEND_TIMEOUT_SECONDS).offset
        for value in invalid_values
    ]
    label = {"type": "label", "network": "forum", "account": "c1", "other_network": "chat", "other_account": "c2"}
    client.producer.send(topic, json.dumps(label | {"same": True}).encode(), partition=0).get(SEND_TIMEOUT_SECONDS)

    client.assign_topic("dead-letters")
    dead_letters = (record for record in client.iterate_records() if record.key == b"invalid")
    for value, offset, dead_letter in zip(invalid_values, offsets, dead_letters, strict=False):
        headers = {name: header_value.decode() for name, header_value in dead_letter.headers}
        assert dead_letter.value == value
        assert headers["reason"]
        assert (headers["topic"], headers["partition"], headers["offset"]) == (topic, "0", str(offset))

    client.assign_topic("matches")
    assert client.wait_for_row("forum/c1/chat")["other_account"] == "c2"
