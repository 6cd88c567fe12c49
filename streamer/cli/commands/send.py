"""`streamer send`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

import click

from streamer.cli import REJECTIONS_EXIT_STATUS
from streamer.cli.input_arguments import FileInputCommand
from streamer.cli.inputs import InputFiles
from streamer.cli.options import CONNECTION_SETTINGS, with_settings
from streamer.cli.terminal import format_count, open_progress_bar, print_to_stderr
from streamer.errors import UsageError
from streamer.settings import Settings

if TYPE_CHECKING:
    from streamer.runtime.admin.ingest_report import IngestReport

MAX_LISTED_CAUSES = 10


@click.command(cls=FileInputCommand, files_required=False)
@click.option(
    "--wait", is_flag=True, help="Return once all input so far, from any producer, is reflected in the outputs."
)
@with_settings(*CONNECTION_SETTINGS)
def command(inputs: InputFiles, settings: Settings, wait: bool) -> None:
    """Publish events to a running deployment.

    FILE may be gzipped, or - for standard input. With --wait it is optional. An invalid record is reported and not
    sent, and --wait reports those that the workers reject. An event with no time takes the time of sending, except a
    post, share, like or comment. Sending dated events is idempotent.
    """
    if not inputs and not wait:
        raise UsageError("give FILE..., --wait or both")
    from streamer.runtime.admin import barrier
    from streamer.runtime.admin.ingest_report import IngestMonitor
    from streamer.runtime.admin.shared_deletions import SharedDeletionLog
    from streamer.runtime.kafka.bulk_event_producer import BulkEventProducer

    monitor = IngestMonitor(settings) if wait else None
    summary_lines = []
    own_offsets: dict[tuple[str, int], list[range]] = {}
    if inputs:
        with (
            closing(SharedDeletionLog(settings)) as deletions,
            BulkEventProducer(settings, track_offsets=wait) as producer,
        ):
            inputs.apply_mappings(settings, deletions)
            inputs.read_events(producer.send_records)
        own_offsets = producer.sent_offsets
        summary_lines.append(f"Sent {format_count(producer.sent_count, 'event')} to Kafka at {settings.kafka}")
    report = None
    if monitor:
        with open_progress_bar() as show_progress:
            barrier.wait_for_outputs(settings, show_progress)
        report = monitor.build_report(own_offsets)
        summary_lines += [*_describe_report(report), "The outputs are up to date"]
    if inputs:
        inputs.finish_command(*summary_lines)
    else:
        print_to_stderr(*summary_lines)
    if report and report.own_rejections:
        raise click.exceptions.Exit(REJECTIONS_EXIT_STATUS)


def _describe_report(report: IngestReport) -> Iterator[str]:
    yield from _describe_rejections(report.own_rejections, "of those sent")
    yield from _describe_rejections(report.other_rejections, "from other producers")
    if report.ignored_count:
        yield (
            f"The workers ignored {format_count(report.ignored_count, 'event')}: the account is erased, "
            "or the event is not dated after its restore"
        )


def _describe_rejections(counts_by_cause: Counter[str], origin: str) -> Iterator[str]:
    if counts_by_cause:
        rejected_records = format_count(counts_by_cause.total(), "record")
        yield f"The workers rejected {rejected_records} {origin}: see `streamer dead-letters`"
    for cause, count in counts_by_cause.most_common(MAX_LISTED_CAUSES):
        yield f"  {count:,} rejected: {cause}"
