"""Output records that exceed their topic's `max.message.bytes`: what replaces them, and when they are retried."""

import logging
import time
from collections import Counter
from collections.abc import Mapping

from streamer.outputs import TABLES
from streamer.runtime.common.topic_roles import DEAD_LETTERS_ROLE
from streamer.runtime.kafka.batch_producer import ProducerRecord
from streamer.runtime.output.relayed_topics import list_relayed_topics
from streamer.runtime.storage.counters import CounterIncrements
from streamer.runtime.storage.outbox import build_reason_headers
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction

TRUNCATED_BYTES = 64 << 10
"""The maximum retained length of the key and of the value of an oversized dead letter."""
MIN_RETRY_SECONDS = 10
MAX_RETRY_SECONDS = 600
_FIELD_PREFIX = "oversized/"
"""With a role, a field of the metadata hash: the size in bytes of the smallest record that its topic lacks."""
_TRUNCATED_HEADER = ("cut", b"true")
_OVERSIZED_HEADER = ("oversized", b"true")

log = logging.getLogger(__name__)


class OversizedRecords:
    """Replaces, counts and logs the records that a topic rejects."""

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._roles = {topic.name: topic.role for topic in list_relayed_topics(store)}
        metadata = store.read_metadata()
        self._smallest_bytes = {
            topic: int(metadata[_FIELD_PREFIX + role])
            for topic, role in self._roles.items()
            if _FIELD_PREFIX + role in metadata
        }
        self._uncommitted_counts: Counter[str] = Counter()
        self._retry_interval = MIN_RETRY_SECONDS
        self._retry_time = 0.0

    def replace_record(self, topic: str, record: ProducerRecord, byte_count: int) -> ProducerRecord | None:
        """Return a truncated dead letter, or a tombstone that removes a row's stale predecessor, or None."""
        key, value, headers = record
        role = self._roles[topic]
        if _TRUNCATED_HEADER not in headers and _OVERSIZED_HEADER not in headers:
            self._uncommitted_counts[topic] += 1
        if role == DEAD_LETTERS_ROLE:
            return _truncate_dead_letter(record)
        if _OVERSIZED_HEADER in headers:
            return None
        self._smallest_bytes[topic] = min(byte_count, self._smallest_bytes.get(topic, byte_count))
        if role in TABLES and value is not None:
            return key, None, (*headers, *build_reason_headers(role, "policy"), _OVERSIZED_HEADER)
        return None

    def write_counts(self, transaction: Transaction) -> None:
        """Count and log the records that were replaced since the last call."""
        counters = CounterIncrements()
        for topic, record_count in self._uncommitted_counts.items():
            counters.increment_counter("outputs", "oversized", record_count)
            outcome = "were truncated or dropped"
            if topic in self._smallest_bytes:
                outcome = "are missing from it until that setting is raised"
                transaction.set_hash_fields(
                    self._store.keys.metadata, [(_FIELD_PREFIX + self._roles[topic], self._smallest_bytes[topic])]
                )
            log.warning("%d record(s) exceed `max.message.bytes` of the topic %s and %s", record_count, topic, outcome)
        counters.write_increments(self._store, transaction)
        self._uncommitted_counts.clear()

    def pop_retryable_topics(self, transaction: Transaction, message_limits: Mapping[str, int | None]) -> set[str]:
        """Return the topics that lack a record and whose limit is unknown or admits it, with exponential backoff."""
        if time.monotonic() < self._retry_time:
            return set()
        retryable_topics = {
            topic for topic, size in self._smallest_bytes.items() if (message_limits[topic] or size) >= size
        }
        if not retryable_topics:
            self._retry_interval = MIN_RETRY_SECONDS
            return retryable_topics
        self._retry_time = time.monotonic() + self._retry_interval
        self._retry_interval = min(2 * self._retry_interval, MAX_RETRY_SECONDS)
        for topic in retryable_topics:
            del self._smallest_bytes[topic]
            transaction.add_command("HDEL", self._store.keys.metadata, _FIELD_PREFIX + self._roles[topic])
        return retryable_topics


def _truncate_dead_letter(record: ProducerRecord) -> ProducerRecord | None:
    """Return `record` with the longer of its key and value at least halved, or None if both are empty."""
    key, value, headers = record
    if not key and not value:
        return None
    length = min(TRUNCATED_BYTES, max(len(key or b""), len(value or b"")) // 2)
    if _TRUNCATED_HEADER not in headers:
        headers = (*headers, _TRUNCATED_HEADER)
    return key and key[:length], value and value[:length], headers
