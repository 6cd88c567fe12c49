"""The erasures topic: a second copy of the erasure log, so that either copy can restore the other."""

import re
from typing import NamedTuple

import msgspec
import numpy as np

from streamer.runtime.common.topic_roles import ERASURES_ROLE
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.topic_reader import read_topic
from streamer.runtime.storage import outbox
from streamer.runtime.storage.erasure_log import ErasureLog, commit_erasures, enqueue_erasures
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.settings import Settings
from streamer.state.erasures import ERASURE_DTYPE, FOREVER, NEVER, ErasureRows, ErasureTable

HASH_KEY_RECORD = b"origin"
"""The key of the record that holds the HashKeyMetadata."""
MAX_CLOCK_SKEW_MILLISECONDS = 10_000
"""The tolerated difference between the clocks of producers and workers."""

_ROW_KEY_PATTERN = re.compile(rb"(?P<operation>erase|restore)/(?P<key>-?\d{1,19})/(?P<time>-?\d{1,19})")


class HashKeyMetadata(msgspec.Struct):
    """The secret with which account ids are hashed, and its fingerprint. `secret` is empty if it is a setting."""

    secret: str
    fingerprint: str = msgspec.field(name="check")


class ErasureTopicContent(NamedTuple):
    """The decoded records of the erasures topic."""

    hash_key: HashKeyMetadata | None
    rows: ErasureRows


def read_erasure_topic(settings: Settings) -> ErasureTopicContent:
    """Read the whole topic. Malformed records are skipped."""
    hash_key = None
    rows = []
    for record in read_topic(settings, topics.get_topic_name(settings, ERASURES_ROLE)):
        if record.value is None:
            continue
        if record.key == HASH_KEY_RECORD:
            hash_key = _decode_hash_key(record.value) or hash_key
        elif row := _decode_row(record.key or b"", record.timestamp):
            rows.append(row)
    return ErasureTopicContent(hash_key, np.array(rows, ERASURE_DTYPE))


def synchronize_erasure_topic(store: StateStore) -> int:
    """Apply the rows that only the topic has, and enqueue those that only Redis has.

    Returns the number of account erases and restores that Redis lacked.
    """
    content = read_erasure_topic(store.settings)
    applied_count = commit_erasures(store, content.rows, publish=False)

    published_erasures = ErasureTable()
    published_erasures.add(content.rows)
    erasure_log = ErasureLog(store)
    erasure_log.read_new_rows()
    transaction = Transaction()
    if not content.hash_key:
        _enqueue_hash_key(store, transaction)
    enqueue_erasures(store, transaction, published_erasures.filter_new_rows(erasure_log.erasures.rows))
    if transaction.commands:
        store.commit(transaction)
    return applied_count


def _enqueue_hash_key(store: StateStore, transaction: Transaction) -> None:
    metadata = store.read_metadata()
    hash_key = HashKeyMetadata(metadata.get("secret", ""), metadata.get("check", ""))
    record = outbox.OutboxRecord(ERASURES_ROLE, HASH_KEY_RECORD, msgspec.json.encode(hash_key))
    outbox.enqueue_batch(store, transaction, outbox.OutboxBatch([record]))


def _decode_hash_key(value: bytes) -> HashKeyMetadata | None:
    try:
        return msgspec.json.decode(value, type=HashKeyMetadata)
    except msgspec.DecodeError:
        return None


def _decode_row(record_key: bytes, timestamp_milliseconds: int) -> tuple[int, int, int] | None:
    """Return the ERASURE_DTYPE row of a record, or None. A time after the record's timestamp is clamped to it."""
    match = _ROW_KEY_PATTERN.fullmatch(record_key)
    if not match:
        return None
    key = int(match["key"])
    row_time = int(match["time"])
    if not (NEVER <= key <= FOREVER and NEVER < row_time <= FOREVER):
        return None
    if row_time > (timestamp_milliseconds + MAX_CLOCK_SKEW_MILLISECONDS) * 1000:
        row_time = timestamp_milliseconds * 1000
    if match["operation"] == b"erase":
        return key, row_time, NEVER
    return key, NEVER, row_time
