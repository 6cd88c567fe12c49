"""`streamer watch`."""

import json

import click
import msgspec

from streamer.cli.match_formatter import print_match_change
from streamer.cli.options import CONNECTION_SETTINGS, with_settings
from streamer.cli.signals import handle_stop_signals
from streamer.cli.terminal import format_count, print_to_stderr
from streamer.settings import Settings


@click.command()
@click.option("--all", "include_current", is_flag=True, help="First print every current match.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print a JSON line for every record, including both of each pair."
)
@with_settings(*CONNECTION_SETTINGS)
def command(settings: Settings, include_current: bool, as_json: bool) -> None:
    """Print match changes as they happen."""
    with handle_stop_signals():
        from streamer.client import Client

        with Client(settings) as client:
            subscription = client.matches(whole=include_current)
            match_count = len(subscription.table) // 2  # Both accounts of a pair have a row.
            print_to_stderr(
                f"Watching for changes; {format_count(match_count, 'match', 'matches')} so far. Ctrl-C stops"
            )
            for change in subscription:
                if as_json:
                    click.echo(json.dumps(msgspec.to_builtins(change)))
                else:
                    print_match_change(change)
