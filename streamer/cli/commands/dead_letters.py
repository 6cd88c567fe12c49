"""`streamer dead-letters`."""

import codecs
import json
from collections.abc import Iterable
from contextlib import closing
from itertools import batched, chain
from typing import TYPE_CHECKING, BinaryIO

import click
import msgspec

from streamer.cli import REJECTIONS_EXIT_STATUS
from streamer.cli.options import CONNECTION_SETTINGS, with_settings
from streamer.cli.terminal import format_count, print_to_stderr
from streamer.escaping import escape_control_characters
from streamer.mappings.deletions import DeletionLog
from streamer.settings import Settings

if TYPE_CHECKING:
    from streamer.runtime.admin.dead_letters import DeadLetter
    from streamer.runtime.admin.mapped_dead_letters import DeadLetterMapper

MAX_PREVIEW_LENGTH = 160
RESEND_BATCH_SIZE = 1000


@click.command()
@click.option("--reason", default="", metavar="TEXT", help="List only those whose reason contains this text.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON lines with the full record, to correct and resend.")
@click.option(
    "--resend", "resend_file", type=click.File("rb"), metavar="FILE", help="Publish the `record` of each such line."
)
@with_settings(*CONNECTION_SETTINGS)
def command(settings: Settings, reason: str, as_json: bool, resend_file: BinaryIO | None) -> None:
    """List the records that workers rejected, or resend corrected ones.

    Save the output of --json, correct each line's `record`, and pass the file to --resend. Resending is idempotent.
    A mapped topic's record is mapped again, and its events are sent as by `send`: the topic itself is not written to.
    A dead letter stays listed until its topic's retention has passed.
    """
    if resend_file:
        _resend_dead_letters(settings, resend_file)
    else:
        _list_dead_letters(settings, reason, as_json)


def _list_dead_letters(settings: Settings, reason: str, as_json: bool) -> None:
    from streamer.runtime.admin.dead_letters import read_dead_letters
    from streamer.runtime.admin.mapped_dead_letters import DeadLetterMapper

    mapper = DeadLetterMapper(settings, DeletionLog())
    listed_count = 0
    for dead_letter in read_dead_letters(settings):
        if reason.casefold() not in dead_letter.reason.casefold():
            continue
        listed_count += 1
        dead_letter = mapper.decode_record(dead_letter)
        if as_json:
            click.echo(json.dumps(msgspec.to_builtins(dead_letter)))
        else:
            _print_preview(dead_letter)
    print_to_stderr(format_count(listed_count, "dead letter"))


def _print_preview(dead_letter: DeadLetter) -> None:
    """Print the origin and the reason of `dead_letter`, and the start of its record."""
    origin = f"{dead_letter.topic}:{dead_letter.partition}:{dead_letter.offset}"
    click.echo(escape_control_characters(f"{dead_letter.time:%F %T} {origin} {dead_letter.reason}"))
    record = dead_letter.record
    record_text = record if isinstance(record, str) else msgspec.json.encode(record).decode()
    ellipsis = "..." if len(record_text) > MAX_PREVIEW_LENGTH else ""
    click.echo(f"    {escape_control_characters(record_text[:MAX_PREVIEW_LENGTH])}{ellipsis}")


def _resend_dead_letters(settings: Settings, file: BinaryIO) -> None:
    from streamer.runtime.admin.mapped_dead_letters import DeadLetterMapper
    from streamer.runtime.admin.shared_deletions import SharedDeletionLog
    from streamer.runtime.kafka.bulk_event_producer import BulkEventProducer

    rejected_count = 0
    with closing(SharedDeletionLog(settings)) as deletions, BulkEventProducer(settings) as producer:
        mapper = DeadLetterMapper(settings, deletions)
        for numbered_lines in batched(enumerate(file, 1), RESEND_BATCH_SIZE, strict=False):
            events_by_line, errors_by_line = _parse_lines(numbered_lines, mapper)
            line_numbers = [line_number for line_number, events in events_by_line.items() for _ in events]
            for index, cause in producer.send_records(list(chain.from_iterable(events_by_line.values()))):
                errors_by_line[line_numbers[index]] = cause
            for line_number, cause in sorted(errors_by_line.items()):
                print_to_stderr(f"{file.name}:{line_number}: {cause}")
            rejected_count += len(errors_by_line)
    print_to_stderr(f"Resent {format_count(producer.sent_count, 'event')}; {rejected_count:,} still rejected")
    if rejected_count:
        raise click.exceptions.Exit(REJECTIONS_EXIT_STATUS)


def _parse_lines(
    numbered_lines: Iterable[tuple[int, bytes]], mapper: DeadLetterMapper
) -> tuple[dict[int, list[bytes]], dict[int, str]]:
    """Return the encoded events of each line and the error of each invalid one, by line number."""
    from streamer.runtime.admin.dead_letters import DeadLetter

    events_by_line = {}
    errors_by_line = {}
    for line_number, line in numbered_lines:
        content = line.removeprefix(codecs.BOM_UTF8).strip()
        if not content:
            continue
        try:
            events_by_line[line_number], cause = mapper.encode_events(msgspec.json.decode(content, type=DeadLetter))
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            cause = f"not a line of `dead-letters --json`: {error}"
        if cause:
            errors_by_line[line_number] = cause
    return events_by_line, errors_by_line
