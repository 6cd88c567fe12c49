"""The types that all readers share: an input source, an open file, a batch of events and the read statistics."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from streamer.mappings.saved_records import SavedRecordMapper

WHOLE_FILE = 0
"""The line number of an error that concerns the file and no particular record."""
_ENCODING_HINT = ": name the file's encoding with --encoding, such as --encoding cp1252"

type PositionUnit = Literal["line", "row", "item", "message"]
"""What line numbers count. Input without lines has rows, array items or messages."""


@dataclass(frozen=True)
class Source:
    """A file, a directory or `-` for standard input, with the command-line options that apply to it."""

    path: str | Path
    network: str | None = None
    """The network of tables and events that name none."""
    platform_network: str | None = None
    """The network of records in a platform's own format. The default is the platform's name."""
    other_network: str | None = None
    type: str | None = None
    account: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    """Maps a column's name or number to an event field, or to "" to ignore the column."""
    topic: str | None = None
    """The mapped topic whose saved records the source holds. By default, `mapper` detects it."""
    mapper: SavedRecordMapper | None = None
    sheets: Sequence[str] = ()
    """The sheets to read of a workbook. The default is the visible ones."""
    undirected: bool = False
    encoding: str | None = None
    dates: str | None = None
    is_undated: bool = False
    """Whether the rows of a table without a time column get a null `time` instead of the time of sending."""

    @property
    def default_fields(self) -> dict[str, str]:
        """The event fields that the options supply, for records that lack them."""
        fields = {"network": self.network, "other_network": self.other_network, "account": self.account}
        return {name: value for name, value in fields.items() if value}


@dataclass
class EventBatch:
    """Events encoded as JSON, each with the line number of the input record that produced it."""

    file_name: str
    records: list[bytes]
    line_numbers: Sequence[int]
    position_unit: PositionUnit = "line"
    record_ids: Sequence[int] | None = None
    """For each event, a number shared by the events of one input record. None if each record produced one event."""
    errors: list[tuple[int, str]] = field(default_factory=list)
    """The line number and cause of each invalid record, which produced no event."""
    is_mapped: bool = False
    """Whether the setting `mappings` produced the events."""
    is_label_table: bool = False
    """Whether the batch comes from a table of known pairs."""

    def format_rejections(self, rejected_events: Iterable[tuple[int, str]] = ()) -> list[str]:
        """Return a message for each result of `list_rejections`."""
        return [self._format_error(line_number, cause) for line_number, cause in self.list_rejections(rejected_events)]

    def list_rejections(self, rejected_events: Iterable[tuple[int, str]]) -> list[tuple[int, str]]:
        """Return the line number and the cause of each invalid input record, in order.

        `rejected_events` holds the index in `records` and the cause of each event that a later stage rejected.
        """
        errors_by_record = {}
        for index, cause in rejected_events:
            record_id = self.record_ids[index] if self.record_ids else index
            errors_by_record[record_id] = (self.line_numbers[index], cause)
        return sorted([*self.errors, *errors_by_record.values()])

    def _format_error(self, line_number: int, cause: str) -> str:
        if line_number == WHOLE_FILE:
            location = self.file_name
        elif self.position_unit == "line":
            location = f"{self.file_name}:{line_number}"
        else:
            location = f"{self.file_name}: {self.position_unit} {line_number}"
        hint = _ENCODING_HINT if "UTF-8" in cause and self.position_unit in ("line", "item") else ""
        return f"{location}: {cause}{hint}"


@dataclass
class ReadStatistics:
    """Counts and notes for all the files of one command."""

    read_count: int = 0
    rejected_count: int = 0
    """Incremented by the caller that reports the rejections, because later stages reject events too."""
    skip_counts: Counter[str] = field(default_factory=Counter)
    """The number of records skipped by design, by reason."""
    files_by_note: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """File names by note. A note says how a file was interpreted, or why it was not opened."""
    networks: set[str] = field(default_factory=set)
    """The networks seen so far. A table of known pairs may name its columns after them."""
    matched_columns: set[str] = field(default_factory=set)
    """The keys of `Source.columns` that matched a column."""
    bytes_read: int = 0

    @property
    def used_count(self) -> int:
        return self.read_count - self.rejected_count - self.skip_counts.total()


@dataclass
class InputFile:
    """The state of one file while it is read."""

    name: str
    source: Source
    statistics: ReadStatistics
    read_sibling: Callable[[str, int], bytes | None] = lambda name, max_bytes: None
    """Returns up to `max_bytes` of the named file in the same directory, or None if there is no such file."""
    position_unit: PositionUnit = "line"
    is_aborted: bool = False
    errors: list[tuple[int, str]] = field(default_factory=list)
    """The line number and cause of each record rejected since the last batch."""

    @property
    def base_name(self) -> str:
        """The lower-cased file name, without its directory or `.gz`."""
        return PurePath(self.name).name.lower().removesuffix(".gz")

    def reject_record(self, line_number: int, cause: str) -> None:
        """Count a record as read, and report it as invalid with the next batch."""
        self.statistics.read_count += 1
        self.errors.append((line_number, cause))

    def abort_reading(self, cause: str) -> None:
        """Report that the rest of the file cannot be read."""
        self.is_aborted = True
        self.reject_record(WHOLE_FILE, f"{cause}, so the rest of it was not read")

    def skip_records(self, reason: str, count: int = 1) -> None:
        """Count records as read, and as skipped by design."""
        if count:
            self.statistics.read_count += count
            self.statistics.skip_counts[reason] += count

    def add_note(self, note: str) -> None:
        """List the file under `note` in the summary, unless it was the last to be listed there."""
        file_names = self.statistics.files_by_note[note]
        if not file_names or file_names[-1] != self.name:
            file_names.append(self.name)

    def build_batch(
        self, records: list[bytes], line_numbers: Sequence[int], record_ids: Sequence[int] | None = None
    ) -> EventBatch:
        """Count the input records as read, and return their events with the errors since the last batch."""
        self.statistics.read_count += len(records) if record_ids is None else len(set(record_ids))
        batch = EventBatch(self.name, records, line_numbers, self.position_unit, record_ids, self.errors)
        self.errors = []
        return batch
