"""A steady stream of events. The generator shares the worker's cores, so it sends prepared records undecoded.

It uses aiokafka, which sends a tick in one request. librdkafka sends one for each partition, which triples the
broker's CPU time.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Self
from zlib import crc32

import click

from benchmarks.continuation import FIELD_SEPARATOR
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.batch_producer import BatchProducer, ProducerRecord, TopicAndPartition
from streamer.settings import Settings

TICK_SECONDS = 0.05

type KeyedEvent = Sequence[bytes]
"""An event's type, its Kafka key and its JSON record."""


class LoadGenerator:
    """Sends the events of a file from `get_continuation_path`, each once, to the partitions that `send` would use."""

    def __init__(self, settings: Settings, continuation_path: Path) -> None:
        self._lines = continuation_path.open("rb")
        self._topics_by_type = {
            event_type.encode(): topic for event_type, topic in topics.get_topics_by_event_type(settings).items()
        }
        self._partition_count = settings.shards
        self._queued_records: defaultdict[TopicAndPartition, list[ProducerRecord]] = defaultdict(list)
        self._producer = BatchProducer(settings)

    def generate_ticks(self, rate: int, seconds: float) -> Iterator[int]:
        """Send `rate` events per second. Yields each tick's index after queueing its events, and before flushing."""
        start_time = time.monotonic()
        tick_count = count_ticks(seconds)
        sent_count = 0
        for tick in range(tick_count):
            time.sleep(max(0, start_time + tick * TICK_SECONDS - time.monotonic()))
            batch_size = round(rate * seconds * (tick + 1) / tick_count) - sent_count
            events = [line[:-1].split(FIELD_SEPARATOR) for line in islice(self._lines, batch_size)]
            if len(events) < batch_size:
                raise click.ClickException(f"{self._lines.name} has too few events for {rate:,} a second")
            self.queue_events(events)
            sent_count += batch_size
            yield tick
            self.flush_events()

    def queue_events(self, events: Iterable[KeyedEvent]) -> None:
        """Add `events` to those that the next flush sends."""
        for event_type, key, record in events:
            partition = (self._topics_by_type[event_type], crc32(key) % self._partition_count)
            self._queued_records[partition].append((key, record, ()))

    def flush_events(self) -> None:
        """Send the queued events, and wait for Kafka to acknowledge them."""
        self._producer.send_records(self._queued_records)
        self._queued_records.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._lines.close()
        self._producer.close()


def count_ticks(seconds: float) -> int:
    return round(seconds / TICK_SECONDS)
