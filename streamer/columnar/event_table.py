"""A batch of input records, and the table of their events."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple, cast

import numpy as np

from streamer.arrays import Array, Ragged
from streamer.arrays.types import Indices, Mask, Timestamps
from streamer.columnar.byte_strings import find_strings, list_strings, select_strings
from streamer.columnar.event_scanner import (
    COLUMNAR_TYPES,
    EVENT_TYPES,
    FIELD_NAMES,
    MUTUAL,
    NETWORK,
    NO_EVENT,
    scan_events,
)
from streamer.columnar.json_scanner import ITEM_TERMINATOR, TRUE
from streamer.decoding import EventDecoder, Rejection
from streamer.events import Event

_INDEX_BY_TYPE = {event_type: index for index, event_type in enumerate(EVENT_TYPES)}
_STRING_FIELDS_BY_TYPE = {
    event_type: [
        (field, name)
        for field, name in enumerate(FIELD_NAMES[:MUTUAL])
        if name in event_type.__struct_fields__
        and (issubclass(event_type, COLUMNAR_TYPES) or name in ("network", "account"))
    ]
    for event_type in EVENT_TYPES
}
_TERMINATOR = bytes([ITEM_TERMINATOR])


class RecordBatch(NamedTuple):
    """JSON records in one buffer."""

    values: Ragged
    is_null: Mask  # A null value has no bytes.
    timestamps: Array  # Kafka's, in milliseconds. A negative one means none.

    @staticmethod
    def from_values(values: Sequence[bytes | None], timestamps: Sequence[int] | None = None) -> RecordBatch:
        """Return the batch of `values`. By default they have no timestamps."""
        is_null = np.zeros(len(values), bool)
        if not all(values):
            is_null[:] = [value is None for value in values]
            values = [value or b"" for value in values]
        timestamp_array = np.full(len(values), -1) if timestamps is None else np.array(timestamps, np.int64)
        return RecordBatch(Ragged.from_bytes(cast(Sequence[bytes], values)), is_null, timestamp_array)

    @staticmethod
    def concatenate(batches: Sequence[RecordBatch]) -> RecordBatch:
        """Return a copy of the records of all `batches`."""
        values, null_masks, timestamps = zip(RecordBatch.from_values([]), *batches, strict=True)
        starts, sizes, buffers = zip(*values, strict=True)
        buffer_starts = accumulate(map(len, buffers[:-1]), initial=0)
        new_starts = np.concatenate(list(map(np.add, starts, buffer_starts, strict=True)))
        new_values = Ragged(new_starts, np.concatenate(sizes), np.concatenate(buffers))
        return RecordBatch(new_values, np.concatenate(null_masks), np.concatenate(timestamps))

    def list_values(self, rows: Indices) -> list[bytes | None]:
        """Return the values of `rows`."""
        values = list_strings(self.values, rows)
        return [None if is_null else value for value, is_null in zip(values, self.is_null[rows].tolist(), strict=True)]


class EventTable:
    """The validated events of a `RecordBatch`, in columns with a row for each record."""

    def __init__(self, decoder: EventDecoder, records: RecordBatch) -> None:
        """Decode `records`, with the same outcome for each as `decoder.decode` gives."""
        self._fields, type_indices, times = scan_events(records.values, records.timestamps)
        self.type_indices = type_indices
        """Each event's index in EVENT_TYPES, or NO_EVENT if the record was rejected."""
        self.times: Timestamps = times
        self.is_mutual: Mask = self._fields.kinds[MUTUAL] == TRUE
        """The field `mutual`, in the rows of follows and unfollows."""
        self.other_events: dict[int, Event] = {}
        """By row, the events that are not of COLUMNAR_TYPES. The columns hold only their network and account."""
        self.rejections: list[Rejection] = []

        # Only the first record of a new network can register it, so the decoder gets that one in its turn.
        needs_decoder = type_indices == NO_EVENT
        pending_rows = self._filter_unknown_networks(decoder, np.flatnonzero(~needs_decoder))
        if len(pending_rows):
            names = list_strings(self.get_strings(NETWORK), pending_rows)
            first_row_by_name = dict(zip(reversed(names), reversed(pending_rows.tolist()), strict=True))
            needs_decoder[list(first_row_by_name.values())] = True
        self._decode_rows(decoder, records, np.flatnonzero(needs_decoder))
        if len(pending_rows):
            pending_rows = self._filter_unknown_networks(decoder, pending_rows[~needs_decoder[pending_rows]])
            self._decode_rows(decoder, records, pending_rows)
            self.rejections.sort()

    def get_strings(self, field: int) -> Ragged:
        """Return the UTF-8 of a field, which is empty if it has no value. ITEM_TERMINATOR ends each item of a list."""
        return self._fields.get_strings(field)

    def _filter_unknown_networks(self, decoder: EventDecoder, rows: Indices) -> Indices:
        known_names = Ragged.from_bytes([name.encode() for name in decoder.networks])
        return rows[find_strings(known_names, select_strings(self.get_strings(NETWORK), rows)) < 0]

    def _decode_rows(self, decoder: EventDecoder, records: RecordBatch, rows: Indices) -> None:
        """Replace `rows` with the results of `decoder`."""
        if not len(rows):
            return
        decoded = decoder.decode(records.list_values(rows), records.timestamps[rows].tolist())
        self.type_indices[rows] = NO_EVENT
        self._fields.sizes[:, rows] = 0
        if decoded.rejections:
            self.rejections += [Rejection(int(rows[position]), reason) for position, reason in decoded.rejections]
            rows = np.delete(rows, [position for position, _ in decoded.rejections])
        self.type_indices[rows] = [_INDEX_BY_TYPE[type(event)] for event in decoded.events]
        self.times[rows] = decoded.times
        self.is_mutual[rows] = [getattr(event, "mutual", False) is True for event in decoded.events]
        self._store_events(rows, decoded.events)

    def _store_events(self, rows: Indices, events: list[Event]) -> None:
        string_fields = []
        string_rows = []
        strings = []
        for row, event in zip(rows.tolist(), events, strict=True):
            if not isinstance(event, COLUMNAR_TYPES):
                self.other_events[row] = event
            for field, name in _STRING_FIELDS_BY_TYPE[type(event)]:
                if value := getattr(event, name):
                    string_fields.append(field)
                    string_rows.append(row)
                    strings.append(_encode_value(value))
        starts, sizes, data = Ragged.from_bytes(strings)
        self._fields.starts[string_fields, string_rows] = starts + len(self._fields.data)
        self._fields.sizes[string_fields, string_rows] = sizes
        self._fields = self._fields._replace(data=np.concatenate([self._fields.data, data]))


def split_items(list_value: bytes) -> list[bytes]:
    """Return the items of a list field's value."""
    return list_value.split(_TERMINATOR)[:-1]


def _encode_value(value: Any) -> bytes:
    return value.encode() if type(value) is str else b"".join(item.encode() + _TERMINATOR for item in value)
