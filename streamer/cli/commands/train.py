"""`streamer train`."""

import click

from streamer.cli.options import CONNECTION_SETTINGS, with_settings
from streamer.cli.terminal import format_count, open_progress_bar, print_to_stderr
from streamer.settings import Settings


@click.command()
@with_settings(*CONNECTION_SETTINGS)
def command(settings: Settings) -> None:
    """Refit a deployment's model now, and wait until the new one is live.

    Workers refit automatically whenever the labels or the data have grown by a quarter. Ingest does not pause.
    """
    from streamer.runtime.admin import barrier
    from streamer.runtime.admin.deployment import Deployment

    with open_progress_bar() as show_progress:
        barrier.wait_for_outputs(settings, show_progress, refit=True)
    with Deployment(settings) as deployment:
        newest_model = deployment.list_models()[0]
    print_to_stderr(f"Trained model {newest_model.id} on {format_count(newest_model.labels, 'label')}.")
    if newest_model.live:
        print_to_stderr("It is live.")
    else:
        print_to_stderr("Another model is pinned: `streamer models --unpin` makes this one live.")
