"""Reads a JSON file through the setting `mappings`, if it holds the saved records of a mapped topic."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from streamer.connectors.batches import EventBatch
from streamer.connectors.files.json_records import JsonRecordParser
from streamer.connectors.tabular.column_aliases import EVENT_TYPES
from streamer.mappings import unmapped_records
from streamer.mappings.saved_records import SavedRecordMapper


class MappedRecordParser(JsonRecordParser):
    """Decides by the first batch whether a file is a mapped topic's. If it is not, it is parsed as any other."""

    _topic: str | None = None
    _has_selected_topic = False

    def parse_batch(self, line_numbers: Sequence[int], records: list[bytes]) -> EventBatch:
        """Return the events of `records`."""
        mapper = self._source.mapper
        if mapper and not self._has_selected_topic:
            self._topic = self._source.topic or self._select_topic(mapper, records)
            self._has_selected_topic = True
        if mapper and self._topic:
            return self._map_records(mapper, self._topic, line_numbers, records)
        return super().parse_batch(*self._reject_changes(line_numbers, records))

    def _select_topic(self, mapper: SavedRecordMapper, records: list[bytes]) -> str | None:
        source = self._source
        if self._is_format_fixed or source.network or source.type or source.columns:
            return None
        topic = mapper.find_topic_by_name(self._file.base_name)
        if topic or any(map(self._has_known_format, records[:1])):
            return topic
        return mapper.find_topic_by_content(self._file.base_name, records)

    def _has_known_format(self, record: bytes) -> bool:
        """Return whether `record` is an event or a platform's record."""
        try:
            fields = msgspec.json.decode(record, type=dict)
        except ValueError, RecursionError:
            return False
        if fields.keys() >= {"network", "account"} and fields.get("type") in EVENT_TYPES:
            return "__deleted" not in fields
        platform_parsers = (self._jetstream_parser, self._mastodon_parser, self._activitypub_parser)
        return any(parser.matches_keys(fields.keys()) for parser in platform_parsers)

    def _map_records(
        self, mapper: SavedRecordMapper, topic: str, line_numbers: Sequence[int], records: list[bytes]
    ) -> EventBatch:
        file = self._file
        file.add_note(f"read with the mappings of the topic {topic}")
        line_numbers = [number for number, record in zip(line_numbers, records, strict=True) if record.strip()]
        batch = mapper.map_values(topic, [record for record in records if record.strip()])
        for reason in batch.skip_reasons.values():
            file.skip_records(reason)
        for position, cause in batch.errors.items():
            file.reject_record(line_numbers[position], cause)
        # A record that one mapping rejects and another accepts is counted again with its events.
        file.statistics.read_count -= len(batch.errors.keys() & batch.positions)
        event_line_numbers = [line_numbers[position] for position in batch.positions]
        return replace(file.build_batch(batch.values, event_line_numbers, batch.positions), is_mapped=True)

    def _reject_changes(self, line_numbers: Sequence[int], records: list[bytes]) -> tuple[Sequence[int], list[bytes]]:
        """Reject Debezium's deleted rows, and return the line numbers and the records of the rest."""
        live_records = unmapped_records.drop_deleted_rows(records)
        if live_records is records:
            return line_numbers, records
        for line_number, record, live_record in zip(line_numbers, records, live_records, strict=True):
            if live_record is None:
                self._file.reject_record(line_number, unmapped_records.explain_rejection(record, ""))
        live_indices = [index for index, record in enumerate(live_records) if record is not None]
        return [line_numbers[index] for index in live_indices], [records[index] for index in live_indices]
