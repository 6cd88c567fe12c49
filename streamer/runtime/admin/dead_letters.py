"""Rejected records: reading them from their topic, and converting corrected ones back to events."""

from base64 import b64encode
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType

from streamer.mappings.record_decoders import MAGIC_BYTE
from streamer.runtime.common.errors import translate_errors
from streamer.runtime.common.partition import Partition
from streamer.runtime.common.topic_roles import DEAD_LETTERS_ROLE
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.topic_reader import read_topic
from streamer.settings import Settings


class DeadLetter(Struct, kw_only=True):
    """A rejected input record, with its origin and the reason.

    `record` is the original as a JSON object if it is one, in Base64 if it is in Confluent's wire format, and else as
    text. `time` is when it was produced. `key` is present only if the topic is mapped with an envelope.
    """

    topic: str = ""
    partition: int | None = None
    offset: int | None = None
    time: datetime | None = None
    reason: str = ""
    record: dict[str, Any] | str | None
    encoding: Literal["base64"] | UnsetType = UNSET
    key: bytes | UnsetType = UNSET

    def encode_event(self) -> bytes:
        """Return the event to resend. Its time defaults to the original's, so that it cannot undo later events."""
        record = _parse_record(self.record.encode()) if isinstance(self.record, str) else self.record
        if isinstance(record, dict):
            return msgspec.json.encode({"time": self.time} | record)
        return (record or "").encode()


def read_dead_letters(settings: Settings, start_offsets: Mapping[Partition, int] | None = None) -> Iterator[DeadLetter]:
    """Yield the dead letters from `start_offsets` on, oldest first and each once: a crash may have duplicated one."""
    seen_origins = set()
    keyed_topics = {mapping.topic for mapping in settings.mappings if mapping.envelope != "none"}
    with translate_errors(settings):
        for record in read_topic(settings, topics.get_topic_name(settings, DEAD_LETTERS_ROLE), start_offsets):
            headers = {name: (value or b"").decode(errors="replace") for name, value in record.headers}
            integer_headers = {name: int(value) for name, value in headers.items() if value.isdecimal()}
            produced_milliseconds = integer_headers.get("timestamp", record.timestamp)
            dead_letter = DeadLetter(
                topic=headers.get("topic", ""),
                partition=integer_headers.get("partition"),
                offset=integer_headers.get("offset"),
                time=datetime.fromtimestamp(min(produced_milliseconds, record.timestamp) / 1000, UTC),
                reason=headers.get("reason", ""),
                record=None if record.value is None else _parse_record(record.value),
            )
            if record.value and record.value.startswith(MAGIC_BYTE):
                dead_letter.record = b64encode(record.value).decode()
                dead_letter.encoding = "base64"
            if record.key and dead_letter.topic in keyed_topics:
                dead_letter.key = record.key
            origin = (dead_letter.topic, dead_letter.partition, dead_letter.offset, hash(record.value))
            if origin not in seen_origins:
                seen_origins.add(origin)
                yield dead_letter


def _parse_record(original: bytes) -> dict[str, Any] | str:
    """Return `original` as a JSON object if it is one, else as text."""
    try:
        return msgspec.json.decode(original, type=dict)
    except ValueError, RecursionError, msgspec.DecodeError:
        return original.decode(errors="backslashreplace")
