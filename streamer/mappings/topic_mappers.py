"""Converts a batch of one topic's records to events."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from msgspec import UNSET, UnsetType

from streamer.decoding import get_current_time
from streamer.errors import UsageError
from streamer.mappings import debezium
from streamer.mappings.batches import FILTERED_REASON, MappedBatch, SourceRecord
from streamer.mappings.cursor import PartitionCursor
from streamer.mappings.deletions import DeletionLog
from streamer.mappings.event_builder import EventBuilder, EventFields
from streamer.mappings.expressions import Row
from streamer.mappings.record_decoders import RecordDecoder, create_record_decoder
from streamer.mappings.row_events import RowEventBuilder
from streamer.settings import Settings

TOMBSTONE_REASON = "a tombstone"
_ENVELOPE_ADVICE = 'set `envelope = "debezium"` in the mapping'


class TopicMapper(ABC):
    """Applies all mappings of one topic."""

    def __init__(self, builders: list[EventBuilder], decoder: RecordDecoder) -> None:
        self.builders = builders
        self.decoder = decoder

    @abstractmethod
    def map_records(
        self, records: Sequence[SourceRecord], cursor: PartitionCursor, deletions: DeletionLog
    ) -> MappedBatch:
        """Return the events of consecutive `records` of a partition, and update `cursor` and `deletions`.

        Raises StreamerError if the schema registry is unavailable.
        """


def create_topic_mappers(settings: Settings, *, is_json: bool = False) -> dict[str, TopicMapper]:
    """Return the mapper of each mapped topic. Raises UsageError if a mapping has a wrong field or expression.

    With `is_json`, the records are JSON whatever their topic's format is, as they are when saved to a file.
    """
    builders_by_topic = defaultdict(list)
    for number, mapping in enumerate(settings.mappings, 1):
        try:
            builders_by_topic[mapping.topic].append(EventBuilder(mapping))
        except ValueError as error:
            raise UsageError(f"mapping {number}, of the topic {mapping.topic}: {error}") from None
    mappers: dict[str, TopicMapper] = {}
    for topic, builders in builders_by_topic.items():
        mapping = builders[0].mapping
        is_debezium = mapping.envelope == "debezium"
        decoder = create_record_decoder(settings, "json" if is_json else mapping.format, is_debezium)
        mappers[topic] = _DebeziumMapper(builders, decoder) if is_debezium else _PlainMapper(builders, decoder)
    return mappers


class _PlainMapper(TopicMapper):
    """The mapper of a topic without an envelope."""

    def map_records(
        self, records: Sequence[SourceRecord], cursor: PartitionCursor, deletions: DeletionLog
    ) -> MappedBatch:
        batch = MappedBatch()
        rows: dict[int, Row] = {}  # By position.
        for position, row in enumerate(self.decoder.decode_values([record.value for record in records])):
            if row is None:
                batch.skip_reasons[position] = TOMBSTONE_REASON
            elif type(row) is not dict:
                batch.add_error(position, row)
            elif ("__deleted" in row or "__op" in row) and debezium.is_flattened_delete(row):
                batch.add_error(position, f"the record is a Debezium delete: {_ENVELOPE_ADVICE}")
            else:
                rows[position] = row

        @cache
        def get_record_times() -> list[int | UnsetType]:
            return [
                UNSET if record.timestamp < 0 else cursor.assign_time(record.timestamp * 1000) for record in records
            ]

        for builder in self.builders:
            positions, columns = _build_valid_columns(batch, builder, rows)
            times = columns.setdefault("time", [UNSET] * len(positions))
            timestamps = [records[position].timestamp for position in positions]
            for index in [index for index, time in enumerate(times) if time is None or time is UNSET]:
                times[index] = get_record_times()[positions[index]]
                if times[index] is not UNSET:
                    timestamps[index] = times[index] // 1000
            batch.add_columns(positions, columns, timestamps)
        if len(self.builders) > 1:
            batch.sort_events()
        batch.skip_reasons |= dict.fromkeys(rows.keys() - batch.positions - batch.errors.keys(), FILTERED_REASON)
        return batch


def _build_valid_columns(
    batch: MappedBatch, builder: EventBuilder, rows: dict[int, Row]
) -> tuple[list[int], dict[str, list[Any]]]:
    """Return the positions and the fields of the rows that `builder` accepts, and reject invalid ones in `batch`."""
    with suppress(ValueError):
        positions = [position for position in rows if not builder.condition or builder.matches_row(rows[position])]
        return positions, builder.build_columns([rows[position] for position in positions])
    positions = []
    for position, row in rows.items():
        try:
            if builder.matches_row(row):
                builder.build_event(row)
                positions.append(position)
        except ValueError as error:
            is_change = debezium.is_envelope(row) or row.keys() == {"schema", "payload"}
            batch.add_error(position, f"{error}. For a Debezium change, {_ENVELOPE_ADVICE}" if is_change else error)
    return positions, builder.build_columns([rows[position] for position in positions])


class _UndatedEvent(NamedTuple):
    """The event of a live row or, if `is_inverse`, the fields that identify the event to undo."""

    position: int
    builder: RowEventBuilder
    change: debezium.RowChange
    fields: EventFields
    is_inverse: bool


class _DebeziumMapper(TopicMapper):
    """The mapper of a topic of Debezium's changes. It builds all events first, to look up their deletions at once."""

    def __init__(self, builders: list[EventBuilder], decoder: RecordDecoder) -> None:
        super().__init__(builders, decoder)
        self._row_builders = [RowEventBuilder(builder) for builder in builders]

    def map_records(
        self, records: Sequence[SourceRecord], cursor: PartitionCursor, deletions: DeletionLog
    ) -> MappedBatch:
        batch = MappedBatch()
        undated_events: list[_UndatedEvent] = []
        change_times = [0] * len(records)
        current_time = get_current_time()
        for position, value in enumerate(self.decoder.decode_values([record.value for record in records])):
            record = records[position]
            sending_time = record.timestamp * 1000 if record.timestamp >= 0 else current_time
            if value is None:
                change = debezium.RowChange("delete", {})
                if not cursor.is_after_delete and self._map_tombstone(undated_events, position, change, record):
                    change_times[position] = cursor.assign_later_time(sending_time)
                else:
                    batch.skip_reasons[position] = TOMBSTONE_REASON
                cursor.is_after_delete = False
            elif parsed_change := _parse_change(batch, position, value):
                # The database's clock may be ahead, but an erase takes effect when it is sent at the latest.
                change_times[position] = cursor.assign_time(min(parsed_change.time or sending_time, sending_time))
                if record.timestamp >= 0:
                    parsed_change.time = change_times[position]
                cursor.is_after_delete = parsed_change.operation == "delete"
                self._map_change(batch, undated_events, position, parsed_change, record)

        deletions.load_times(
            event.builder.get_row_name(event.fields) for event in undated_events if event.builder.logs_deletions
        )
        for position, builder, change, fields, is_inverse in undated_events:
            change_time = change_times[position]
            timestamp = max(records[position].timestamp, change_time // 1000)
            if is_inverse:
                batch.add_event(position, builder.build_inverse_event(fields, change_time, deletions), timestamp)
                continue
            for event in builder.date_live_event(fields, change, change_time, deletions):
                batch.add_event(position, event, timestamp)
        return batch

    def _map_change(
        self,
        batch: MappedBatch,
        events: list[_UndatedEvent],
        position: int,
        change: debezium.RowChange,
        record: SourceRecord,
    ) -> None:
        initial_count = len(events)
        is_delete = change.operation == "delete"
        key = self.decoder.decode_key(record.key) if is_delete else {}
        for builder in self._row_builders:
            try:
                if is_delete:
                    inverse_fields = builder.find_deleted_fields(change.row, key)
                else:
                    inverse_fields = builder.find_replaced_fields(change)
                if inverse_fields:
                    events.append(_UndatedEvent(position, builder, change, inverse_fields, is_inverse=True))
                if not is_delete and (event := builder.build_live_event(change)):
                    events.append(_UndatedEvent(position, builder, change, event, is_inverse=False))
            except ValueError as error:
                batch.add_error(position, error)
        if len(events) == initial_count and position not in batch.errors:
            batch.skip_reasons[position] = FILTERED_REASON

    def _map_tombstone(
        self, events: list[_UndatedEvent], position: int, change: debezium.RowChange, record: SourceRecord
    ) -> bool:
        """Append the inverse events that a tombstone's key identifies, and return whether there are any."""
        initial_count = len(events)
        key = self.decoder.decode_key(record.key)
        for builder in self._row_builders:
            try:
                fields = builder.find_deleted_fields(change.row, key)
            except ValueError:
                continue
            if fields:
                events.append(_UndatedEvent(position, builder, change, fields, is_inverse=True))
        return len(events) > initial_count


def _parse_change(batch: MappedBatch, position: int, value: Row | ValueError) -> debezium.RowChange | None:
    """Return the change in `value`, or record in `batch` why there is none."""
    try:
        if isinstance(value, ValueError):
            raise value
        change = debezium.parse_change(value)
    except (ValueError, RecursionError) as error:
        batch.add_error(position, error)
        return None
    if change is None:
        batch.skip_reasons[position] = "a logical decoding message"
    return change
