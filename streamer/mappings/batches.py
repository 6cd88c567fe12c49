"""The input and the output of a topic's mapper."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET

from streamer.decoding import SECOND, Rejection
from streamer.mappings.event_builder import EventFields

NO_TIMESTAMP = -1
FILTERED_REASON = "no mapping's `when` accepts it"
_MAX_REASON_LENGTH = 400

_encode_json = msgspec.json.Encoder().encode


class SourceRecord(NamedTuple):
    """A record of a mapped topic. The Kafka clients' records have the same attributes, and serve as well."""

    key: bytes | None
    value: bytes | None
    timestamp: int = NO_TIMESTAMP
    """In milliseconds."""


@dataclass
class MappedBatch:
    """The events of consecutive records. A position is a record's index among those."""

    values: list[bytes] = field(default_factory=list)
    """The events, as JSON."""
    timestamps: list[int] = field(default_factory=list)
    """For each event, its time of sending, as `EventDecoder.decode` takes it."""
    positions: list[int] = field(default_factory=list)
    """For each event, the position of its record."""
    errors: dict[int, str] = field(default_factory=dict)
    """By position, why a mapping rejected the record. The events of the topic's other mappings are kept."""
    skip_reasons: dict[int, str] = field(default_factory=dict)
    """By position, why a record has no event by design."""

    def add_event(self, position: int, event: EventFields, timestamp: int) -> None:
        """Encode and append `event`, which is modified."""
        time = event.get("time")
        if time is not None:
            event["time"] = time / SECOND
        self.values.append(_encode_json(event))
        self.timestamps.append(timestamp)
        self.positions.append(position)

    def add_columns(self, positions: list[int], columns: dict[str, list[Any]], timestamps: list[int]) -> None:
        """Encode and append events that are given as a list of values for each field, `time` among them."""
        times = [time if time is UNSET else time / SECOND for time in columns["time"]]
        columns = columns | {"time": times}
        self.values += map(_encode_json, map(_define_event_class(tuple(columns)), *columns.values(), strict=True))
        self.timestamps += timestamps
        self.positions += positions

    def sort_events(self) -> None:
        """Put the events in the order of their records."""
        order = sorted(range(len(self.positions)), key=self.positions.__getitem__)
        self.values = [self.values[index] for index in order]
        self.timestamps = [self.timestamps[index] for index in order]
        self.positions.sort()

    def add_error(self, position: int, cause: object) -> None:
        """Reject the record at `position`. Its first cause is kept."""
        self.errors.setdefault(position, str(cause)[:_MAX_REASON_LENGTH])

    def list_rejections(self, event_rejections: list[Rejection]) -> list[Rejection]:
        """Return one rejection for each record in `errors`, or with an event among `event_rejections`."""
        reasons = {self.positions[index]: reason for index, reason in reversed(event_rejections)} | self.errors
        return [Rejection(position, reason) for position, reason in sorted(reasons.items())]


@cache
def _define_event_class(field_names: tuple[str, ...]) -> type:
    """Return a struct with `field_names`. It is built faster than a dict, and UNSET is omitted from its JSON."""
    return msgspec.defstruct("MappedEvent", field_names, gc=False)
