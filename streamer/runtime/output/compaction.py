"""Records that make Kafka compact idle table partitions after an erasure.

Kafka closes a segment only when a later record arrives, and compacts only closed segments. An erased key takes two
compactions: one removes its rows, and one at least `delete.retention.ms` later removes its tombstone.
"""

import math
import time
from collections.abc import Mapping

from streamer.runtime.kafka import topics
from streamer.runtime.kafka.batch_producer import ProducerRecord, TopicAndPartition
from streamer.runtime.storage.keys import COMPACTION_REQUEST_PREFIX
from streamer.runtime.storage.outbox import build_reason_headers
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.settings import parse_duration

TRIGGERS_PER_LAG = 8
"""How many trigger records each partition gets per `compaction_lag` while a compaction is pending."""
_NEXT_TRIGGER_FIELD = "compaction_trigger"
"""A field of the metadata hash: the Unix time at which the next trigger records are due."""
_UNUSED_KEYS = {"matches": b"//", "candidates": b"//", "similar": b"/", "identities": b"/", "duplicates": b"/"}


def request_compaction(store: StateStore, transaction: Transaction) -> None:
    """Have trigger records sent for the next three times `compaction_lag`."""
    _write_request(store, transaction, time.time() + _get_lag_seconds(store))


def request_erasure_compaction(store: StateStore, transaction: Transaction) -> None:
    """Like `request_compaction`, with the time rounded up to a multiple of `compaction_lag`, so that requests merge."""
    lag_seconds = _get_lag_seconds(store)
    if lag_seconds:
        _write_request(store, transaction, (time.time() // lag_seconds + 2) * lag_seconds)


def build_due_triggers(
    store: StateStore, transaction: Transaction, metadata: Mapping[str, str], partition_counts: Mapping[str, int]
) -> dict[TopicAndPartition, list[ProducerRecord]]:
    """Return a tombstone for each table partition if one is due. Commit `transaction` after sending them."""
    request_fields = [field for field in metadata if field.startswith(COMPACTION_REQUEST_PREFIX)]
    now = time.time()
    if not request_fields or now < float(metadata.get(_NEXT_TRIGGER_FIELD, 0)):
        return {}
    lag_seconds = _get_lag_seconds(store)
    transaction.set_hash_fields(store.keys.metadata, [(_NEXT_TRIGGER_FIELD, now + lag_seconds / TRIGGERS_PER_LAG)])
    if _NEXT_TRIGGER_FIELD not in metadata:
        return {}
    # A request's time is at least one `compaction_lag` after its erasure.
    expired_fields = [
        field for field in request_fields if int(field.removeprefix(COMPACTION_REQUEST_PREFIX)) + 2 * lag_seconds < now
    ]
    transaction.add_variadic_command("HDEL", store.keys.metadata, expired_fields)
    if expired_fields == request_fields:
        transaction.add_command("HDEL", store.keys.metadata, _NEXT_TRIGGER_FIELD)
    headers = [("version", b"%d" % (time.time_ns() // 1000))]
    triggers: dict[TopicAndPartition, list[ProducerRecord]] = {}
    for table, key in _UNUSED_KEYS.items():
        topic = topics.get_topic_name(store.settings, table)
        for partition in range(partition_counts.get(topic, 0)):
            triggers[topic, partition] = [(key, None, [*headers, *build_reason_headers(table, "removed")])]
    return triggers


def _write_request(store: StateStore, transaction: Transaction, request_time: float) -> None:
    transaction.set_hash_fields(store.keys.metadata, [(f"{COMPACTION_REQUEST_PREFIX}{math.ceil(request_time)}", "")])


def _get_lag_seconds(store: StateStore) -> float:
    return (parse_duration(store.settings.compaction_lag) or 0) / 1e6
