"""Reading a topic's records, and deriving from them the table that a subscriber has."""

import json

from streamer.runtime.kafka.topic_reader import read_topic


def read_topic_records(settings, topic):
    """Return all retained records of `topic`."""
    return list(read_topic(settings, topic))


def get_version(record):
    """Return the `version` header of an output record."""
    return int(dict(record.headers)["version"])


def fold_by_version(records, *, last_wins=False):
    """Return the table of a subscriber that keeps each key's highest version.

    Among records with equal versions the first one counts, or with `last_wins` the last one.
    """
    versions = {}
    values = {}
    for record in reversed(records) if last_wins else records:
        version = get_version(record)
        if version > versions.get(record.key, -1):
            versions[record.key] = version
            values[record.key] = record.value
    return {key.decode(): json.loads(value) for key, value in values.items() if value}


def compact_records(records):
    """Return the records that compaction keeps: each key's last record in each partition."""
    last_records = {(record.partition, record.key): record for record in records}
    return list(last_records.values())


def list_retained_keys(records):
    """Return the key of each row that would survive compaction, once for each partition that holds it."""
    return sorted(record.key.decode() for record in compact_records(records) if record.value)
