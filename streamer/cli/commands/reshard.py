"""`streamer reshard`."""

from functools import partial

import click
from msgspec.structs import replace

from streamer.cli.options import CONNECTION_SETTINGS, with_settings
from streamer.cli.terminal import format_count, open_progress_bar, print_to_stderr
from streamer.settings import MAX_SHARDS, Settings


@click.command()
@click.option(
    "--shards", "shard_count", required=True, type=click.IntRange(1, MAX_SHARDS), metavar="N", help="The new count."
)
@with_settings(*CONNECTION_SETTINGS)
def command(settings: Settings, shard_count: int) -> None:
    """Change the number of shards of a deployment, without sending its events again.

    Stop all workers first. If the command is interrupted, run it again: it resumes, and no worker starts until then.
    """
    from streamer.runtime.common.errors import translate_errors
    from streamer.runtime.recovery.resharding import reshard_state

    with translate_errors(settings), open_progress_bar() as show_progress:
        old_count = reshard_state(replace(settings, shards=shard_count), partial(show_progress, "Moving shards"))
    if old_count == shard_count:
        print_to_stderr(f"The deployment has {format_count(shard_count, 'shard')} already.")
    else:
        print_to_stderr(
            f"Moved the accounts from {format_count(old_count, 'shard')} to {shard_count}. "
            f"Start the workers with `shards` set to {shard_count}."
        )
