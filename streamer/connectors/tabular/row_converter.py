"""Converts the rows of a table into events, one column at a time for speed."""

from collections.abc import Callable, Mapping, Sequence, Set
from datetime import datetime
from itertools import repeat
from typing import Any

import msgspec
from msgspec import UNSET
from xxhash import xxh3_64_hexdigest

from streamer.connectors.batches import EventBatch, InputFile
from streamer.connectors.jetstream.seeds import build_visibility_event
from streamer.connectors.parse_results import (
    INVALID_UTF8_MESSAGE,
    NOT_PUBLIC,
    ParseResult,
    RejectedRecord,
    SkippedRecord,
)
from streamer.connectors.tabular import cell_parsers
from streamer.connectors.tabular.column_aliases import ATTRIBUTE_PREFIX, AUTHOR_ALIASES
from streamer.connectors.tabular.column_mapping import ColumnMapping
from streamer.connectors.tabular.dates import AmbiguousDateError, DateParser
from streamer.connectors.tabular.tweet_references import REFERENCE_ALIASES, REFERENCE_ID_FIELDS, apply_references
from streamer.errors import UsageError
from streamer.events import ID_FIELDS, Profile

type CellParser = Callable[[str], Any]
type CellsByColumn = Mapping[int, Sequence[str]]
"""The cells of each mapped column, by column index."""
type ErrorsByRow = dict[int, ValueError]
type ValuesByField = dict[str, Any]
"""For each field, an iterable of its value in every row."""

_PARSERS_BY_FIELD: dict[str, CellParser] = {
    **dict.fromkeys(
        ("active", "discoverable", "mutual", "same", "sampled", "author_protected"), cell_parsers.parse_boolean
    ),
    **dict.fromkeys(("tags", "mentions", "labels"), cell_parsers.parse_word_list),
    "categories": cell_parsers.parse_phrase_list,
    **dict.fromkeys(("links", "author_links"), cell_parsers.parse_link_list),
    "attributes": cell_parsers.parse_attribute_object,
    "type": str.lower,
}
_AUXILIARY_FIELDS = frozenset((*AUTHOR_ALIASES, *REFERENCE_ALIASES, "labels"))
"""The mapped fields that the row's own event does not have."""
_MAX_TRACKED_NETWORKS = 1000
_UNLABELED_PAIR = SkippedRecord("a pair without a verdict")
_encoder = msgspec.json.Encoder()


class RowConverter:
    """Converts the rows of one table into events. A blank cell is an absent field."""

    def __init__(self, mapping: ColumnMapping, file: InputFile, date_parser: DateParser) -> None:
        self.mapping = mapping
        self._file = file
        self._date_parser = date_parser
        self._attribute_fields = mapping.attribute_fields
        self._author_fields = [field for field in AUTHOR_ALIASES if field in mapping.columns]
        fields = [field for field in (*mapping.columns, *mapping.constants) if field not in self._attribute_fields]
        if self._attribute_fields:
            is_profile_table = mapping.event_type == "profile" or "type" in mapping.columns
            (fields if is_profile_table else self._author_fields).append("attributes")
        if mapping.event_type == "post":
            fields.append("id")
        if file.source.is_undated:
            fields.append("time")
        self._fields = [field for field in dict.fromkeys(fields) if field not in _AUXILIARY_FIELDS]
        self._event_class = msgspec.defstruct("Row", self._fields, gc=False)
        self._reference_fields = [field for field in REFERENCE_ALIASES if field in mapping.columns]
        self._id_parsers: dict[str, CellParser] = {}
        """The parser of each id field. The first batch that has values for the field decides."""

    def convert_batch(
        self, columns: CellsByColumn, line_numbers: Sequence[int], known_errors: ErrorsByRow | None = None
    ) -> EventBatch:
        """Convert the rows at `line_numbers`, and reject those with `known_errors`.

        Raises `UsageError` for an ambiguous date.
        """
        values, errors = self._parse_columns(columns, len(line_numbers))
        errors |= known_errors or {}
        events = self._build_events(values)
        is_label_table = self.mapping.event_type == "label"
        record_ids: Sequence[int] | None = None
        if errors or is_label_table or self._author_fields or "labels" in values:
            valid_indices, skipped_indices = self._filter_rows(events, values, errors, line_numbers)
            profiles = self._build_profiles(values, valid_indices + skipped_indices)
            record_ids = valid_indices + [index for index, _ in profiles]
            events = [events[index] for index in valid_indices] + [profile for _, profile in profiles]
            line_numbers = [line_numbers[index] for index in record_ids]
            # A skipped row that yields its author's opt-out has been counted already.
            self._file.statistics.read_count -= len(set(skipped_indices).intersection(record_ids))
        batch = self._file.build_batch(_encoder.encode_lines(events).splitlines(), line_numbers, record_ids)
        batch.is_label_table = is_label_table
        return batch

    def convert_row(self, row: Sequence[str]) -> list[ParseResult]:
        """Convert a single row. An ambiguous date rejects only that row."""
        values, errors = self._parse_columns({index: [cell] for index, cell in enumerate(row)}, 1)
        if errors:
            return [RejectedRecord(str(errors[0]))]
        (event,) = self._build_events(values)
        profiles = [profile for _, profile in self._build_profiles(values, [0])]
        skipped_record = self._find_skip_reason(event, values, 0)
        return [skipped_record, profiles] if skipped_record else [[event, *profiles]]

    def _filter_rows(
        self, events: list[Any], values: ValuesByField, errors: ErrorsByRow, line_numbers: Sequence[int]
    ) -> tuple[list[int], list[int]]:
        """Count the invalid and the skipped rows. Return the indices of the valid rows, and of the skipped ones."""
        file = self._file
        valid_indices = []
        skipped_indices = []
        for index, event in enumerate(events):
            error = errors.get(index)
            if isinstance(error, AmbiguousDateError):
                raise UsageError(f"{file.name}, {file.position_unit} {line_numbers[index]}: {error}")
            if error:
                file.reject_record(line_numbers[index], str(error))
            elif skipped_record := self._find_skip_reason(event, values, index):
                file.skip_records(skipped_record.reason)
                skipped_indices.append(index)
            else:
                valid_indices.append(index)
        return valid_indices, skipped_indices

    def _find_skip_reason(self, event: Any, values: ValuesByField, index: int) -> SkippedRecord | None:
        event_type = self.mapping.event_type
        if event_type == "label":
            return _UNLABELED_PAIR if event.type == "label" and event.same is None else None
        is_protected = "author_protected" in values and values["author_protected"][index]
        return NOT_PUBLIC if is_protected and event_type != "profile" else None

    def _parse_columns(self, columns: CellsByColumn, row_count: int) -> tuple[ValuesByField, ErrorsByRow]:
        """Return the values of every row, valid or not, and the errors of the invalid rows."""
        mapping = self.mapping
        errors: ErrorsByRow = {}
        values: ValuesByField = {
            field: [constant or UNSET] * row_count for field, constant in mapping.constants.items()
        }
        for field, indices in mapping.columns.items():
            values[field] = self._parse_column(field, _join_columns(columns, indices), errors)
        if self._attribute_fields:
            values["attributes"] = self._collect_attributes(values, row_count)
        if self._file.source.is_undated:
            values.setdefault("time", repeat(None, row_count))
        seen_networks = self._file.statistics.networks
        if "network" in mapping.columns and len(seen_networks) < _MAX_TRACKED_NETWORKS:
            seen_networks.update(name.lower() for name in set(values["network"]) if name)
        if mapping.event_type == "post" and "id" not in mapping.columns:
            posts = zip(values["text"], values.get("time", repeat("")), strict=False)
            values["id"] = [xxh3_64_hexdigest(f"{text}\n{time}".encode()) for text, time in posts]
        return values, errors

    def _collect_attributes(self, values: ValuesByField, row_count: int) -> list[Any]:
        """Return each row's `attributes`, with the members that have columns of their own."""
        objects = [dict(attributes or {}) for attributes in values.get("attributes", [None] * row_count)]
        for field in self._attribute_fields:
            name = field.removeprefix(ATTRIBUTE_PREFIX)
            for attributes, value in zip(objects, values[field], strict=True):
                if value is not UNSET:
                    attributes[name] = value
        return [attributes or UNSET for attributes in objects]

    def _build_events(self, values: ValuesByField) -> list[Any]:
        """Return each row's own event."""
        events = list(map(self._event_class, *(values[field] for field in self._fields), strict=False))
        if not self._reference_fields:
            return events
        rows = zip(*(values[field] for field in self._reference_fields), strict=True)
        references = (
            {field: cell for field, cell in zip(self._reference_fields, row, strict=True) if cell} for row in rows
        )
        return list(map(apply_references, events, references, strict=True))

    def _build_profiles(self, values: ValuesByField, row_indices: list[int]) -> list[tuple[int, Profile]]:
        """Return the profile events that the rows imply besides their own, each with the index of its row."""
        networks = values["network"]
        accounts = values["account"]
        row_indices = [index for index in row_indices if networks[index] and accounts[index]]
        profiles = []
        if "labels" in values:
            for index in row_indices:
                labels = values["labels"][index] or ()
                profiles.append((index, build_visibility_event(networks[index], accounts[index], labels)))
        if not self._author_fields:
            return profiles
        author_columns = [values[field] for field in self._author_fields]
        # Every entry repeats its author, so there is one event for each distinct author.
        authors = list(zip(networks, accounts, *(map(repr, column) for column in author_columns), strict=True))
        for index in {authors[index]: index for index in row_indices}.values():
            fields = {field.removeprefix("author_"): values[field][index] for field in self._author_fields}
            if fields.pop("protected", False):
                fields["discoverable"] = False
            if any(value is not UNSET for value in fields.values()):
                profiles.append((index, Profile(network=networks[index], account=accounts[index], **fields)))
        return profiles

    def _parse_column(self, field: str, cells: list[str], errors: ErrorsByRow) -> list[Any]:
        """Return the value of `field` in each row, and add the invalid cells to `errors`."""
        # One scan of the joined text shows whether any cell needs individual treatment.
        column_text = "\n".join(cells)
        if not column_text.isascii() and not _is_valid_unicode(column_text):
            cells = _blank_invalid_unicode(cells, errors)
        if "#" in column_text and not cell_parsers.SPREADSHEET_ERRORS.isdisjoint(cells):
            cells = _blank_spreadsheet_errors(field, cells, errors)
        default = self.mapping.constants.get(field) or (None if field == "same" else UNSET)
        is_own_id = field in ("account", "id")
        missing_markers = cell_parsers.MISSING_ID_MARKERS if is_own_id else cell_parsers.MISSING_VALUE_MARKERS

        parse_cell = _PARSERS_BY_FIELD.get(field)
        if field in ID_FIELDS or field in REFERENCE_ID_FIELDS:
            if not column_text.isascii():
                cells = list(map(cell_parsers.normalize_digits, cells))
            parse_cell = self._select_id_parser(field, cells, column_text, missing_markers)
        elif field.startswith(ATTRIBUTE_PREFIX):
            parse_cell = cell_parsers.parse_attribute
        elif field == "time":
            try:
                return msgspec.convert(cells, list[datetime])
            except msgspec.ValidationError:
                self._date_parser.infer_format(cells)
                parse_cell = self._date_parser.parse_time
        if parse_cell is None:
            if missing_markers.isdisjoint(cells):
                return cells
            return [default if cell in missing_markers else cell for cell in cells]

        values_by_cell = dict.fromkeys(missing_markers, default)
        errors_by_cell = {}
        for cell in dict.fromkeys(cells).keys() - missing_markers:
            try:
                values_by_cell[cell] = parse_cell(cell)
            except ValueError as error:
                values_by_cell[cell] = default
                errors_by_cell[cell] = error if field == "time" else ValueError(f"`{field}` {error}")
        if errors_by_cell:
            errors |= {index: errors_by_cell[cell] for index, cell in enumerate(cells) if cell in errors_by_cell}
        return [values_by_cell[cell] for cell in cells]

    def _select_id_parser(
        self, field: str, cells: list[str], column_text: str, missing_markers: Set[str]
    ) -> CellParser | None:
        """Return the parser that undoes a spreadsheet's formatting of the ids, or None if there is none to undo."""
        if field not in self._id_parsers:
            ids = set(cells) - missing_markers
            if not ids:
                return None
            if cell_parsers.is_numeric_id_column(ids):
                self._id_parsers[field] = cell_parsers.parse_numeric_id
            elif cell_parsers.is_rounded_id_column(ids):
                self._id_parsers[field] = cell_parsers.parse_rounded_id
            else:
                self._id_parsers[field] = cell_parsers.parse_id
        parser = self._id_parsers[field]
        if parser is cell_parsers.parse_rounded_id:
            return parser
        has_exponent = "+" in column_text
        if parser is cell_parsers.parse_numeric_id and (
            has_exponent or cell_parsers.THOUSANDS_SEPARATOR.search(column_text)
        ):
            self._file.add_note("ids that are written as numbers are read without .0 or thousands separators")
            return parser
        has_escape = "'" in column_text or '="' in column_text
        if (has_escape or has_exponent) and cell_parsers.ESCAPED_OR_ROUNDED_ID.search(column_text):
            return cell_parsers.parse_id
        return None


def _join_columns(columns: CellsByColumn, indices: list[int]) -> list[str]:
    """Return each row's cells at `indices`, joined with spaces and stripped."""
    if len(indices) == 1:
        return list(map(str.strip, columns[indices[0]]))
    rows = zip(*(map(str.strip, columns[index]) for index in indices), strict=True)
    return list(map(_join_cells, rows))


def _join_cells(cells: Sequence[str]) -> str:
    """Join the cells that have a value. A spreadsheet's error in any of them stands for the whole."""
    for cell in cells:
        if cell in cell_parsers.SPREADSHEET_ERRORS:
            return cell
    return " ".join(cell for cell in cells if cell not in cell_parsers.MISSING_VALUE_MARKERS)


def _blank_spreadsheet_errors(field: str, cells: list[str], errors: ErrorsByRow) -> list[str]:
    """Return `cells` with "" in place of each of `SPREADSHEET_ERRORS`, and add those to `errors`."""
    cells = cells.copy()
    for index, cell in enumerate(cells):
        if cell in cell_parsers.SPREADSHEET_ERRORS:
            errors[index] = ValueError(f"`{field}` is the spreadsheet error {cell}: correct or clear the cell")
            cells[index] = ""
    return cells


def _blank_invalid_unicode(cells: list[str], errors: ErrorsByRow) -> list[str]:
    """Return `cells` with "" in place of each cell that is not valid Unicode, and add those to `errors`."""
    cells = cells.copy()
    for index, cell in enumerate(cells):
        if not _is_valid_unicode(cell):
            errors[index] = ValueError(INVALID_UTF8_MESSAGE)
            cells[index] = ""
    return cells


def _is_valid_unicode(text: str) -> bool:
    """Return whether `text` is free of the surrogates that represent undecodable bytes."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
