"""`streamer worker`."""

import logging
import os
import sys

import click

from streamer.cli.options import CONNECTION_SETTINGS, LINKING_SETTINGS, with_settings
from streamer.errors import StreamerError
from streamer.settings import Settings


@click.command()
@with_settings(*CONNECTION_SETTINGS, *LINKING_SETTINGS, "shards", "networks", "log_format")
def command(settings: Settings) -> None:
    """Run one worker against your own Kafka and Redis.

    Start more to scale out: they share the input's partitions and the shards. A worker whose settings differ
    from a running one's is rejected.
    A worker may be stopped or killed at any moment, and nothing is lost.
    """
    from streamer import logs
    from streamer.runtime import worker

    logs.configure_logging(settings)
    store, encoded_settings = worker.prepare_worker(settings)
    exit_status = 0
    try:
        worker.run(store, encoded_settings)
    except StreamerError as error:
        click.ClickException(str(error)).show()
        exit_status = 1
    except Exception:
        logging.getLogger("streamer").exception("the worker failed")
        exit_status = 1
    sys.stderr.flush()
    os._exit(exit_status)  # Faust's threads would keep the process alive.
