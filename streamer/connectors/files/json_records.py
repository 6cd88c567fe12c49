"""Detects the format of each JSON record: an event, a platform's record, or a plain object that is a table row."""

import codecs
from collections import deque
from collections.abc import Sequence, Set
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from streamer.connectors.batches import EventBatch, InputFile
from streamer.connectors.fediverse.activitypub import ActivityPubIndexer, ActivityPubParser
from streamer.connectors.fediverse.index import FediverseIndex
from streamer.connectors.fediverse.mastodon import MastodonIndexer, MastodonParser
from streamer.connectors.jetstream.follow_index import FollowRecordIndex
from streamer.connectors.jetstream.messages import JetstreamParser
from streamer.connectors.jetstream.seeds import ProfileViewParser, is_profile_view
from streamer.connectors.parse_results import (
    JSON_DECODE_ERRORS,
    RECORD_ERRORS,
    ParseFunction,
    ParseResult,
    ParseResults,
    RejectedRecord,
    SkippedRecord,
    encode_results,
)
from streamer.connectors.tabular.cell_parsers import format_cell
from streamer.connectors.tabular.column_aliases import EVENT_TYPES, NESTED_ACCOUNT_NAMES, normalize_column_name
from streamer.connectors.tabular.column_mapping import ColumnMapping
from streamer.connectors.tabular.dates import DateParser
from streamer.connectors.tabular.row_converter import RowConverter
from streamer.connectors.x.api import XApiParser
from streamer.errors import UsageError

_MAX_CACHED_CONVERTERS = 256


class _EventHeader(Struct, gc=False):
    """The fields that show a record to be an event that needs no conversion."""

    type: Literal[EVENT_TYPES]  # type: ignore[valid-type]
    network: Raw
    account: Raw
    time: datetime | float | None = None


_decode_event_header = msgspec.json.Decoder(_EventHeader).decode
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode


class JsonRecordParser:
    """Parses the records of one JSON file. A record of unknown format is passed on, for the event decoder to reject.

    If `is_indexing`, its purpose is only to fill `fediverse_index`, and its batches may be empty.
    """

    def __init__(
        self, file: InputFile, follow_index: FollowRecordIndex, fediverse_index: FediverseIndex, *, is_indexing: bool
    ) -> None:
        source = file.source
        self._file = file
        self._source = source
        self._is_indexing = is_indexing
        self._has_table_options = bool(source.network or source.type or source.columns)
        self._date_parser = DateParser(source.dates)
        self._jetstream_parser = JetstreamParser(follow_index, source.platform_network)
        self._profile_view_parser = ProfileViewParser(source.platform_network)
        mastodon_class = MastodonIndexer if is_indexing else MastodonParser
        activitypub_class = ActivityPubIndexer if is_indexing else ActivityPubParser
        self._mastodon_parser = mastodon_class(file, fediverse_index)
        self._activitypub_parser = activitypub_class(file, fediverse_index)
        self._x_api_parser = XApiParser(file)
        self._converters_by_header: dict[tuple[str, ...], RowConverter] = {}
        # The records of a file usually have one format, so the last format that was detected is tried first.
        self._parse_expected_format: ParseFunction = self._detect_and_parse if source.columns else _parse_event
        self._is_format_fixed = False

    def set_fixed_format(self, parse: ParseFunction) -> None:
        """Parse every record with `parse`, without format detection."""
        self._parse_expected_format = parse
        self._is_format_fixed = True

    def parse_batch(self, line_numbers: Sequence[int], records: list[bytes]) -> EventBatch:
        """Return the events of `records`."""
        if self._parse_expected_format is _parse_event and _are_all_events(records):
            return self._file.build_batch(records, line_numbers)
        if self._is_indexing:
            deque(map(self._parse_record, records), maxlen=0)
            return self._file.build_batch([], [])
        return encode_results(self._file, line_numbers, map(self._parse_record, records))

    def _parse_record(self, record: bytes) -> list[ParseResult]:
        try:
            try:
                return list(self._parse_expected_format(record))
            except JSON_DECODE_ERRORS:
                if self._is_format_fixed:
                    raise
                return list(self._detect_and_parse(record))
        except RECORD_ERRORS as error:
            return [RejectedRecord.from_error(error)]

    def _detect_and_parse(self, record: bytes) -> ParseResults:
        # Concatenated files keep their byte-order marks, and lines copied from an array keep their commas.
        record = record.removeprefix(codecs.BOM_UTF8).strip().removesuffix(b",")
        if not record:
            return ()
        if record.startswith(b'"') and self._file.base_name in ("likes.json", "bookmarks.json"):
            self._file.add_note(self._activitypub_parser.description)
            return (self._activitypub_parser.parse_bare_uri(record),)
        try:
            keys = _decode_members(record).keys()
        except JSON_DECODE_ERRORS:
            return ([Raw(record)],)
        if "network" not in keys:
            results = self._parse_platform_record(record, keys)
            if results is not None:
                return results
        if not self._source.columns:
            self._parse_expected_format = _parse_event
        return self._parse_plain_object(msgspec.json.decode(record))

    def _parse_platform_record(self, record: bytes, keys: Set[str]) -> ParseResults | None:
        """Return None if `keys` match no platform's format."""
        if "lexicon" in keys and "defs" in keys:
            return (SkippedRecord("a schema, not data"),)
        for parser in (self._jetstream_parser, self._mastodon_parser, self._activitypub_parser):
            if parser.matches_keys(keys):
                self._parse_expected_format = parser.parse_record
                self._file.add_note(parser.description)
                return parser.parse_record(record)
        if not self._source.columns and is_profile_view(keys):
            self._file.add_note(self._profile_view_parser.description)
            return self._profile_view_parser.parse_record(record)
        if self._x_api_parser.matches_keys(keys):
            self._file.add_note(self._x_api_parser.description)
            return self._x_api_parser.parse_record(record)
        return None

    def _parse_plain_object(self, fields: dict[str, Any]) -> ParseResults:
        """Parse a table row, or an event that lacks fields or has a `time` in another format."""
        if self._has_table_options:
            row = _flatten_accounts(fields)
            if self._has_explicit_column(row) or fields.get("type") not in EVENT_TYPES:
                return self._parse_row(row)
        event = self._source.default_fields | fields
        if type(event.get("time")) is str:
            event["time"] = self._date_parser.parse_time(event["time"])
        return ([event],)

    def _has_explicit_column(self, fields: dict[str, Any]) -> bool:
        """Return whether `--column` names one of `fields`."""
        explicit_names = set(map(normalize_column_name, self._source.columns))
        return bool(explicit_names) and not explicit_names.isdisjoint(map(normalize_column_name, fields))

    def _parse_row(self, fields: dict[str, Any]) -> ParseResults:
        header = tuple(fields)
        cells = list(map(format_cell, fields.values()))
        if header not in self._converters_by_header:
            if len(self._converters_by_header) == _MAX_CACHED_CONVERTERS:
                self._converters_by_header.clear()
            try:
                mapping = ColumnMapping(header, [cells], self._file)
            except UsageError as error:
                return (RejectedRecord(str(error).removeprefix(f"{self._file.name}: ")),)
            self._converters_by_header[header] = RowConverter(mapping, self._file, self._date_parser)
        return self._converters_by_header[header].convert_row(cells)


def _flatten_accounts(fields: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` with the members of an object that describes an account as `author.id` and so on."""
    row: dict[str, Any] = {}
    for name, value in fields.items():
        if name in NESTED_ACCOUNT_NAMES and isinstance(value, dict):
            row |= {f"{name}.{member}": member_value for member, member_value in value.items()}
        else:
            row[name] = value
    return row


def _parse_event(record: bytes) -> ParseResults:
    """Pass on a record that is already an event."""
    _decode_event_header(record)
    return ([Raw(record)],)


def _are_all_events(records: list[bytes]) -> bool:
    try:
        deque(map(_decode_event_header, records), maxlen=0)
    except JSON_DECODE_ERRORS:
        return False
    return True
