"""`streamer recover`."""

from contextlib import closing

import click

from streamer.cli.options import CONNECTION_SETTINGS, with_settings
from streamer.cli.terminal import print_to_stderr
from streamer.settings import Settings


@click.command()
@with_settings(*CONNECTION_SETTINGS, "shards")
def command(settings: Settings) -> None:
    """Let workers resume after Redis was emptied, or after Kafka deleted input that was never read.

    With an empty Redis, the state is rebuilt from the input that Kafka still has, and erased accounts stay erased.
    Each gap in the input is printed and then skipped. If nothing is wrong, nothing changes.
    """
    from streamer.runtime.common.errors import translate_errors
    from streamer.runtime.recovery import bootstrap
    from streamer.runtime.storage.store import StateStore

    with closing(StateStore(settings)) as store, translate_errors(settings):
        action_descriptions = bootstrap.recover_state(store)
    print_to_stderr(*action_descriptions)
    print_to_stderr("Start the workers again." if action_descriptions else "Nothing needs recovering.")
