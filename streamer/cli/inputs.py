"""Reads the input files of a command, and reports progress, rejections and totals."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import click

from streamer.cli import REJECTIONS_EXIT_STATUS
from streamer.cli.terminal import format_count, open_progress_bar, print_to_stderr
from streamer.connectors.batches import ReadStatistics, Source
from streamer.errors import UsageError
from streamer.mappings.deletions import DeletionLog
from streamer.settings import Settings


class InputFiles:
    """The files of a command, as one stream of events. It is false if there are none."""

    def __init__(self, sources: list[Source]) -> None:
        self.sources = sources
        self.statistics = ReadStatistics()
        self.statistics.networks = {
            network for source in sources for network in (source.network, source.other_network) if network
        }
        self.label_samples: dict[str, list[bytes]] = {}
        """The first batch of labels in each table of known pairs, by file name."""

    def __bool__(self) -> bool:
        return bool(self.sources)

    def apply_mappings(self, settings: Settings, deletions: DeletionLog | None = None) -> None:
        """Have the files that hold the saved records of a mapped topic read through its mappings."""
        from streamer.mappings.saved_records import SavedRecordMapper

        mapper = SavedRecordMapper(settings, deletions)
        for source in self.sources:
            if source.topic:
                mapper.check_topic(source.topic)
        if settings.mappings:
            self.sources = [replace(source, mapper=mapper) for source in self.sources]

    def read_events(self, add_records: Callable[[list[bytes]], Iterable[tuple[int, str]]]) -> None:
        """Pass each batch of encoded events to `add_records`, which returns the index and cause of each rejection."""
        from streamer.connectors.files.reader import build_fediverse_index, read_source
        from streamer.connectors.jetstream.follow_index import FollowRecordIndex
        from streamer.mappings.unmapped_records import explain_rejection

        statistics = self.statistics
        follow_index = FollowRecordIndex()
        total_bytes = self._compute_total_bytes()
        with open_progress_bar() as show_progress:
            show_progress("Reading", 0, total_bytes)
            fediverse_index = build_fediverse_index(self.sources)
            for source in self.sources:
                for batch in read_source(source, statistics, follow_index, fediverse_index):
                    if source.topic and batch.records and not batch.is_mapped:
                        raise UsageError(f"--topic applies only to JSON, which {batch.file_name} is not")
                    rejections = add_records(batch.records) if batch.records else ()
                    rejection_messages = batch.format_rejections(
                        (index, explain_rejection(batch.records[index], cause)) for index, cause in rejections
                    )
                    print_to_stderr(*rejection_messages)
                    statistics.rejected_count += len(rejection_messages)
                    if batch.is_label_table and batch.records:
                        self.label_samples.setdefault(batch.file_name, batch.records)
                    show_progress("Reading", statistics.bytes_read, total_bytes)

        mapped_columns = {column for source in self.sources for column in source.columns}
        missing_columns = mapped_columns - statistics.matched_columns
        if missing_columns:
            raise UsageError(
                f"--column names {min(missing_columns)!r}, and no file that it applies to has such a column"
            )

    def finish_command(self, *lines: str) -> None:
        """Print the read statistics and then `lines`. Exit with REJECTIONS_EXIT_STATUS if any record was rejected."""
        print_to_stderr(*format_read_statistics(self.statistics), *lines)
        if self.statistics.rejected_count:
            raise click.exceptions.Exit(REJECTIONS_EXIT_STATUS)

    def _compute_total_bytes(self) -> int | None:
        """Return the size of all input, or None if part of it is not a regular file."""
        from streamer.connectors.files.discovery import list_files

        file_paths: list[Path] = []
        for source in self.sources:
            path = Path(source.path)
            file_paths.extend(list_files(path) if path.is_dir() else [path])
        if not all(path.is_file() for path in file_paths):
            return None
        return sum(path.stat().st_size for path in file_paths)


def format_read_statistics(statistics: ReadStatistics) -> Iterator[str]:
    """Yield a line for each note about the files, one of record counts, and one for each reason for skipping."""
    for note, file_names in statistics.files_by_note.items():
        other_files = f" and {format_count(len(file_names) - 1, 'other file')}" if len(file_names) > 1 else ""
        yield f"{file_names[0]}{other_files}: {note}"
    yield (
        f"Read {format_count(statistics.read_count, 'record')}: {statistics.used_count:,} used, "
        f"{statistics.skip_counts.total():,} skipped by design, {statistics.rejected_count:,} rejected"
    )
    for reason, count in statistics.skip_counts.most_common():
        yield f"  {count:,} skipped: {reason}"
