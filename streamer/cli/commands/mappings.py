"""`streamer mappings`."""

from pathlib import Path

import click

from streamer.cli import REJECTIONS_EXIT_STATUS
from streamer.cli.options import with_settings
from streamer.cli.terminal import format_count, print_to_stderr
from streamer.errors import UsageError
from streamer.settings import Settings


@click.group()
def command() -> None:
    """Check the mappings that turn your own topics into events."""


@command.command("test")
@click.argument("names", nargs=-1, metavar="[TOPIC|FILE]...")
@click.option("--topic", metavar="NAME", help="The topic to sample, or the one whose records the files hold.")
@click.option("--count", type=click.IntRange(1), default=10, show_default=True, help="Records to show of each.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON line for each record.")
@with_settings("kafka", "schema_registry")
def test_mappings(names: tuple[str, ...], topic: str | None, count: int, as_json: bool, settings: Settings) -> None:
    """Show sample records beside the events that they become. Nothing is sent, stored or committed.

    It samples the latest records of each TOPIC, by default of every mapped one, and the first of each FILE of saved
    records, or - for standard input. The exit status is 3 if a record would be rejected.
    """
    from streamer.cli import mapping_samples
    from streamer.mappings.saved_records import SavedRecordMapper

    if not settings.mappings:
        raise UsageError("there are no `mappings`: give --config with a file that has a [[mappings]] table")
    if topic:
        SavedRecordMapper(settings).check_topic(topic)
    mapped_topics = list(dict.fromkeys(mapping.topic for mapping in settings.mappings))
    samples = []
    for name in names or ([topic] if topic else mapped_topics):
        if name == "-" or (names and Path(name).exists()):
            samples += mapping_samples.sample_file(settings, name, topic, count)
        elif name in mapped_topics:
            samples += mapping_samples.sample_topic(settings, name, count)
        else:
            raise UsageError(f"{name!r} is neither a file nor one of the mapped topics, {', '.join(mapped_topics)}")
    for sample in samples:
        click.echo(sample.format_json() if as_json else sample.format_text())
    event_count = sum(len(sample.events) for sample in samples)
    rejected_count = sum(bool(sample.rejected) for sample in samples)
    skipped_count = sum(bool(sample.skipped) for sample in samples)
    print_to_stderr(
        f"{format_count(len(samples), 'record')}: {format_count(event_count, 'event')}, "
        f"{skipped_count:,} skipped, {rejected_count:,} rejected"
    )
    if rejected_count:
        raise click.exceptions.Exit(REJECTIONS_EXIT_STATUS)
