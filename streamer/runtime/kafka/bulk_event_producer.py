"""The producer of the commands that send events in bulk, such as `streamer send`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Self

from streamer.decoding import Rejection
from streamer.errors import StreamerError
from streamer.runtime.common.errors import translate_errors
from streamer.runtime.kafka.batch_producer import BatchProducer, TopicAndPartition
from streamer.runtime.kafka.event_router import EventRouter
from streamer.settings import Settings


class BulkEventProducer:
    """Validates events and sends them to the input topics in batches, several times as fast as `Client` does."""

    def __init__(self, settings: Settings, *, track_offsets: bool = False) -> None:
        """With `track_offsets`, `sent_offsets` holds the offsets of the records sent, by partition."""
        self.sent_count = 0
        self.sent_offsets: defaultdict[TopicAndPartition, list[range]] = defaultdict(list)
        self._settings = settings
        self._track_offsets = track_offsets
        self._router = EventRouter(settings, keep_entries_undated=True)
        with translate_errors(settings):
            self._producer = BatchProducer(settings)

    def send_records(self, records: Sequence[bytes]) -> list[Rejection]:
        """Send the valid JSON `records` and wait for Kafka to acknowledge them. Returns the others' rejections."""
        records_by_partition, rejections = self._router.route_records(records)
        try:
            with translate_errors(self._settings):
                acknowledged_offsets = self._producer.send_records(records_by_partition)
        except StreamerError as error:
            message = f"{error}. {self.sent_count:,} events were sent, and sending them again is safe"
            raise StreamerError(message) from None
        if self._track_offsets:
            for partition, offset_range in acknowledged_offsets:
                self.sent_offsets[partition].append(offset_range)
        self.sent_count += len(records) - len(rejections)
        return rejections

    def close(self) -> None:
        """Close the producer."""
        self._producer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()
