"""`streamer demo`."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click
import msgspec

from streamer import logs
from streamer.cli.match_formatter import print_match_change
from streamer.cli.options import with_port_option, with_settings
from streamer.cli.signals import handle_stop_signals
from streamer.cli.terminal import format_count, print_to_stderr
from streamer.errors import UsageError
from streamer.settings import Settings

if TYPE_CHECKING:
    from streamer.local.stack import LocalStack
    from streamer.simulation import World

POLL_INTERVAL_SECONDS = 0.2
MAX_BURST_SECONDS = 1
"""After a pause, one batch holds the events of at most this long."""
MAX_WARMUP_EVENTS = 3000


@click.command()
@click.option(
    "--accounts", default=2000, show_default=True, metavar="N", help="The number of accounts, over three networks."
)
@click.option("--events", default=120_000, show_default=True, metavar="N", help="The number of events to simulate.")
@click.option("--rate", type=click.IntRange(1), default=500, show_default=True, metavar="N", help="Events per second.")
@click.option("--seed", default=0, show_default=True, metavar="N", help="The random seed of the simulation.")
@click.option(
    "--state", "state_directory", type=Path, metavar="DIR", help="Keep the data here instead of discarding it."
)
@with_port_option("kafka", 9092, has_fallback=True)
@with_port_option("redis", 6379, has_fallback=True)
@with_port_option("http", 8080, has_fallback=True)
@with_settings("threshold", "staleness", staleness=5)
def command(
    settings: Settings, accounts: int, events: int, rate: int, seed: int, state_directory: Path | None, **ports: int
) -> None:
    """Run everything on a simulated stream, and print matches as they are found.

    The dashboard stays up after the stream has ended, until Ctrl-C.
    """
    with handle_stop_signals(), ExitStack() as cleanup:
        from streamer.local.stack import LocalStack
        from streamer.simulation import Shape, World

        try:
            config = msgspec.convert({"accounts": accounts, "events": events, "seed": seed}, Shape)
        except msgspec.ValidationError as error:
            raise UsageError(str(error).replace("$.", "--")) from None
        logs.configure_logging(settings)
        print_to_stderr("Starting Kafka, Redis, a worker and the dashboard")
        if state_directory is None:
            state_directory = Path(cleanup.enter_context(TemporaryDirectory(prefix="streamer-demo-")))
        stack = cleanup.enter_context(LocalStack(state_directory, settings, log_to_files=True, **ports))
        click.echo(f"Dashboard: {stack.web_server.url}")
        print_to_stderr(
            f"For other commands: export STREAMER_KAFKA={stack.kafka.address} STREAMER_REDIS={stack.redis.url}"
        )
        _run_demo(World(config), rate, stack)


def _run_demo(world: World, rate: int, stack: LocalStack) -> None:
    """Send the events of `world` at `rate` per second, and print match changes until interrupted."""
    from streamer.client import Client
    from streamer.runtime.admin.barrier import wait_for_outputs
    from streamer.runtime.kafka.bulk_event_producer import BulkEventProducer

    records = _interleave_labels(world)
    handles: dict[tuple[str, str], str] = {}
    with Client(stack.settings) as client, BulkEventProducer(stack.settings) as producer:

        def send_batch(max_records: int) -> int:
            batch = list(islice(records, max_records))
            producer.send_records(batch)
            handles.update(_extract_handles(batch))
            return len(batch)

        subscription = client.matches(whole=True)
        print_to_stderr("Warming the worker up. A first run is still compiling")
        send_batch(min(MAX_WARMUP_EVENTS, len(world) // 10))
        wait_for_outputs(stack.settings, lambda *_: stack.supervise_processes())

        print_to_stderr(f"Sending {format_count(len(world), 'event')} at {rate:,} per second")
        send_interval_seconds = max(POLL_INTERVAL_SECONDS, 1 / rate)
        last_send_time = time.monotonic()
        has_ended = False
        while True:
            elapsed_seconds = time.monotonic() - last_send_time
            if not has_ended and elapsed_seconds >= send_interval_seconds:
                last_send_time += elapsed_seconds
                sent_count = send_batch(round(rate * min(elapsed_seconds, MAX_BURST_SECONDS)))
                has_ended = sent_count == 0
                if has_ended:
                    print_to_stderr(f"The stream has ended. The dashboard stays at {stack.web_server.url} until Ctrl-C")
            for change in subscription.poll(POLL_INTERVAL_SECONDS):
                print_match_change(change, handles)
            stack.supervise_processes()


def _extract_handles(records: list[bytes]) -> dict[tuple[str, str], str]:
    """Return the handles of the profiles among `records`, by network and account id."""
    events = (msgspec.json.decode(record) for record in records if b'"handle"' in record)
    return {(event["network"], event["account"]): event["handle"] for event in events if event.get("handle")}


def _interleave_labels(world: World) -> Iterator[bytes]:
    """Yield the events of `world` with its labels spread evenly among them, as a reviewer's would be."""
    labels = world.labels()
    label_start = 0
    for event_count, record in enumerate(chain.from_iterable(world.batches()), 1):
        yield record
        label_end = len(labels) * event_count // len(world)
        yield from labels[label_start:label_end]
        label_start = label_end
