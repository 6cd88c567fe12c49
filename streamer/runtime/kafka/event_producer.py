"""The producer of `Client`: kafka-python's producer, adapted to topics with a small `max.message.bytes`."""

from contextlib import closing, suppress
from typing import Any, NamedTuple

from kafka.errors import MessageSizeTooLargeError, RecordListTooLargeError, UnknownError

from streamer.runtime.kafka.batch_producer import RecordTooLargeError
from streamer.runtime.kafka.clients import connect_producer
from streamer.settings import Settings

# The producer splits a batch that exceeds the topic's limit. One request in flight preserves the order even then.
_PRODUCER_OPTIONS = {"linger_ms": 50, "batch_size": 256 << 10, "max_in_flight_requests_per_connection": 1}


class InputRecord(NamedTuple):
    """A record for a partition of an input topic."""

    topic: str
    partition: int
    key: bytes | None
    value: bytes | None


class EventProducer:
    """Sends records synchronously. It connects on first use."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._producer: Any = None

    def send_records(self, records: list[InputRecord]) -> None:
        """Send `records`, and wait for Kafka to acknowledge them.

        If one exceeds its topic's limit, raises RecordTooLargeError after sending the others.
        """
        self._producer = self._producer or connect_producer(self._settings, **_PRODUCER_OPTIONS)
        failed_records = _send_and_list_oversized(self._producer, records)
        if not failed_records:
            return
        # One oversized record is fatal to an idempotent producer, which fails all unsent records with the same error.
        self.close()
        with closing(
            connect_producer(self._settings, enable_idempotence=False, **_PRODUCER_OPTIONS)
        ) as fallback_producer:
            oversized_records = _send_and_list_oversized(fallback_producer, failed_records)
        if oversized_records:
            topic, _, key, value = oversized_records[0]
            raise RecordTooLargeError(topic, len(key or b"") + len(value or b""))

    def close(self) -> None:
        """Close the connection. A later call to `send_records` reopens it."""
        if self._producer:
            self._producer.close()
            self._producer = None


def _send_and_list_oversized(producer: Any, records: list[InputRecord]) -> list[InputRecord]:
    """Send `records`, and return those that failed with a size error. Any other error is raised."""
    futures = [producer.send(topic, value, key, partition=partition) for topic, partition, key, value in records]
    with suppress(UnknownError):  # Raised when a batch is split during the flush. The futures follow the split.
        producer.flush()
    failed_records = []
    for record, future in zip(records, futures, strict=True):
        try:
            future.get()
        except MessageSizeTooLargeError, RecordListTooLargeError:
            failed_records.append(record)
    return failed_records
