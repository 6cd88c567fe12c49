"""`streamer up`."""

import logging
import time
from pathlib import Path

import click

from streamer import logs
from streamer.cli.options import LINKING_SETTINGS, with_port_option, with_settings
from streamer.cli.signals import handle_stop_signals
from streamer.settings import Settings

SUPERVISION_INTERVAL_SECONDS = 0.5

_log = logging.getLogger("streamer.up")


@click.command()
@click.option(
    "--state",
    "state_directory",
    type=Path,
    default=".streamer",
    show_default=True,
    metavar="DIR",
    help="The state directory.",
)
@with_port_option("kafka", 9092)
@with_port_option("redis", 6379)
@with_port_option("http", 8080)
@click.option(
    "--workers",
    "worker_count",
    type=click.IntRange(0, 64),
    default=1,
    show_default=True,
    metavar="N",
    help="The number of workers, or 0 for none.",
)
@with_settings(*LINKING_SETTINGS, "prefix", "shards", "log_format")
def command(
    settings: Settings, state_directory: Path, kafka_port: int, redis_port: int, http_port: int, worker_count: int
) -> None:
    """Run Kafka, Redis, workers and the dashboard on this machine.

    They listen on loopback, and keep their data across restarts. The first run installs Kafka and, if they are missing,
    Java and Redis. A process that exits is restarted, and Ctrl-C or SIGTERM stops them all.

    To restore a backup, copy it to DIR/redis/dump.rdb before starting. It replaces Redis's data, and is then deleted.
    """
    with handle_stop_signals():
        from streamer.local.stack import LocalStack

        logs.configure_logging(settings)
        _log.info("Starting Kafka and Redis in %s", state_directory)
        with LocalStack(state_directory, settings, kafka_port, redis_port, http_port, worker_count) as stack:
            _log.info("Ready. Dashboard: %s", stack.web_server.url)
            _log.info("export STREAMER_KAFKA=%s STREAMER_REDIS=%s", stack.kafka.address, stack.redis.url)
            while True:
                time.sleep(SUPERVISION_INTERVAL_SECONDS)
                stack.supervise_processes()
