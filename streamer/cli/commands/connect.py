"""`streamer connect`."""

from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamer import logs
from streamer.cli.inputs import format_read_statistics
from streamer.cli.options import CONNECTION_SETTINGS, with_settings
from streamer.cli.signals import handle_stop_signals
from streamer.cli.terminal import print_to_stderr
from streamer.settings import Settings

if TYPE_CHECKING:
    from yarl import URL


@click.group()
def command() -> None:
    """Publish a platform's live feed to a running deployment."""


@command.command("bluesky")
@click.option("--url", required=True, help="The Jetstream's WebSocket URL, with its path and any filters.")
@click.option(
    "--state",
    "cursor_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file for the cursor.  [default: one per filter and deployment, in the user's state directory]",
)
@with_settings(*CONNECTION_SETTINGS, "log_format")
def connect_bluesky(url: str, cursor_path: Path | None, settings: Settings) -> None:
    """Follow a Bluesky Jetstream until SIGINT or SIGTERM.

    The path determines the protocol version: /subscribe is 1, and /xrpc/network.bsky.jetstream.subscribeEvents is 2.
    After a lost connection or a restart it resumes from the stored cursor.
    """
    from streamer.connectors.jetstream.consumer import JetstreamConsumer, build_subscription_url
    from streamer.runtime.kafka.bulk_event_producer import BulkEventProducer

    subscription_url = build_subscription_url(url)
    if cursor_path is None:
        cursor_path = _locate_cursor_file(subscription_url, settings)
    logs.configure_logging(settings)
    with handle_stop_signals(), BulkEventProducer(settings) as producer:
        consumer = JetstreamConsumer(subscription_url, cursor_path, producer.send_records)
        try:
            consumer.run()
        finally:
            print_to_stderr(*format_read_statistics(consumer.statistics), f"The cursor is in {cursor_path}")


def _locate_cursor_file(url: URL, settings: Settings) -> Path:
    """Return the default cursor file. It depends on the filters of `url`, and not on its host or protocol version."""
    from platformdirs import user_state_path

    def build_path(feed_identity: object) -> Path:
        digest = sha256(f"{feed_identity} {settings.kafka} {settings.prefix}".encode()).hexdigest()[:16]
        return user_state_path("streamer") / f"bluesky-{digest}.sqlite"

    feed_url = url.without_query_params("cursor")
    path = build_path(sorted(feed_url.query.values()))
    path_by_url = build_path(feed_url)  # Earlier versions named the file after the whole URL.
    if path_by_url.exists() and not path.exists():
        path_by_url.rename(path)
    return path
