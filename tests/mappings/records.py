"""Mappings, and records in the shapes of users' topics."""

import json
from contextlib import closing

from streamer.mappings.batches import SourceRecord
from streamer.mappings.cursor import PartitionCursor
from streamer.mappings.deletions import DeletionLog
from streamer.mappings.topic_mappers import create_topic_mappers
from streamer.runtime.kafka import clients
from streamer.settings import Settings

START_SECONDS = 1_700_000_000
START_MILLISECONDS = START_SECONDS * 1000


def build_mapping(event_type="profile", fields=None, **overrides):
    fields = fields or {"account": "id", "handle": "login"}
    return {"topic": "users", "network": "forum", "type": event_type, "fields": fields} | overrides


def build_envelope(operation, before=None, after=None, second=0):
    """Return a Debezium change that was committed `second` seconds after START_SECONDS."""
    source = {"connector": "postgresql", "table": "users", "ts_ms": START_MILLISECONDS + 1000 * second}
    return {"before": before, "after": after, "source": source, "op": operation, "ts_ms": source["ts_ms"] + 300}


def encode_value(value):
    return value if value is None or isinstance(value, bytes) else json.dumps(value).encode()


def map_values(mappings, values, key=None, **settings):
    """Return the MappedBatch of `values`, which were sent an hour after START_SECONDS, and its events."""
    [mapper] = create_topic_mappers(Settings(mappings=mappings, **settings)).values()
    records = [SourceRecord(encode_value(key), encode_value(value), START_MILLISECONDS + 3_600_000) for value in values]
    batch = mapper.map_records(records, PartitionCursor(), DeletionLog())
    return batch, list(map(json.loads, batch.values))


def produce_values(settings, topic, values, key=None):
    """Send `values` to `topic` as the user's application would, after creating the topic if it is missing."""
    with clients.connect_admin_client(settings) as admin_client:
        admin_client.create_topics({topic: {"num_partitions": 1}}, raise_errors=False)
        admin_client.wait_for_topics([topic])
    with closing(clients.connect_producer(settings)) as producer:
        for value in values:
            producer.send(topic, encode_value(value), encode_value(key) or b"key")
        producer.flush()
