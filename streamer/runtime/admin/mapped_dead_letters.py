"""The dead letters of mapped topics: decoding them for display, and mapping them again to resend their events."""

from base64 import b64decode

import msgspec

from streamer.errors import StreamerError
from streamer.mappings.batches import NO_TIMESTAMP, SourceRecord
from streamer.mappings.cursor import PartitionCursor
from streamer.mappings.deletions import DeletionLog
from streamer.mappings.topic_mappers import create_topic_mappers
from streamer.runtime.admin.dead_letters import DeadLetter
from streamer.settings import Settings


class DeadLetterMapper:
    """Applies the setting `mappings` to dead letters. The mapped topics themselves are never written to."""

    def __init__(self, settings: Settings, deletions: DeletionLog) -> None:
        self._wire_mappers = create_topic_mappers(settings)
        self._json_mappers = create_topic_mappers(settings, is_json=True)
        self._deletions = deletions
        self._is_registry_available = True

    def decode_record(self, dead_letter: DeadLetter) -> DeadLetter:
        """Return `dead_letter` with its record as an object that can be corrected, if its topic's format allows."""
        mapper = self._wire_mappers.get(dead_letter.topic)
        if not (mapper and dead_letter.encoding and self._is_registry_available):
            return dead_letter
        try:
            [row] = mapper.decoder.decode_values([_encode_value(dead_letter)])
        except StreamerError:
            self._is_registry_available = False
            return dead_letter
        return (
            msgspec.structs.replace(dead_letter, record=row, encoding=msgspec.UNSET)
            if isinstance(row, dict)
            else dead_letter
        )

    def encode_events(self, dead_letter: DeadLetter) -> tuple[list[bytes], str]:
        """Return the events to resend for `dead_letter`, and the cause if a mapping still rejects it."""
        if dead_letter.topic not in self._wire_mappers:
            return [_encode_value(dead_letter) if dead_letter.encoding else dead_letter.encode_event()], ""
        wire_mapper = self._wire_mappers[dead_letter.topic]
        mapper = wire_mapper if dead_letter.encoding else self._json_mappers[dead_letter.topic]
        key = msgspec.json.encode(wire_mapper.decoder.decode_key(dead_letter.key)) if dead_letter.key else None
        timestamp = round(dead_letter.time.timestamp() * 1000) if dead_letter.time else NO_TIMESTAMP
        record = SourceRecord(key, _encode_value(dead_letter), timestamp)
        batch = mapper.map_records([record], PartitionCursor(), self._deletions)
        return batch.values, batch.errors.get(0, "")


def _encode_value(dead_letter: DeadLetter) -> bytes:
    """Return the dead letter's record as the value of a Kafka record. Raises ValueError for invalid Base64."""
    record = dead_letter.record
    if not isinstance(record, str):
        return msgspec.json.encode(record)
    return b64decode(record, validate=True) if dead_letter.encoding else record.encode()
