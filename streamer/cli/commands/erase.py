"""`streamer erase`."""

from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime

import click
import msgspec

from streamer.cli.options import CONNECTION_SETTINGS, with_settings
from streamer.cli.terminal import format_count, open_progress_bar, print_to_stderr
from streamer.errors import StreamerError, UsageError
from streamer.settings import Settings


@click.command()
@click.argument("accounts", nargs=-1, required=True, metavar="NETWORK/ACCOUNT...")
@click.option("--restore", is_flag=True, help="Accept events of erased accounts again. Only their later events count.")
@click.option("--no-wait", is_flag=True, help="Return once Kafka has the events.")
@with_settings(*CONNECTION_SETTINGS)
def command(settings: Settings, accounts: tuple[str, ...], restore: bool, no_wait: bool) -> None:
    """Erase accounts, and ignore events by them or about them from now on.

    It returns once none of their data is left in Redis's keys or in the output tables. One account may also be given as
    two arguments, NETWORK ACCOUNT.
    """
    from streamer.decoding import EventDecoder
    from streamer.runtime.admin.barrier import wait_for_outputs
    from streamer.runtime.kafka.bulk_event_producer import BulkEventProducer

    is_network_and_account = len(accounts) == 2 and "/" not in accounts[0]
    account_names = ["/".join(accounts)] if is_network_and_account else accounts
    records = _encode_events("restore" if restore else "erase", account_names)
    decoded = EventDecoder().decode(records)
    if decoded.rejections:
        index, reason = decoded.rejections[0]
        raise UsageError(f"{account_names[index]!r} is not NETWORK/ACCOUNT: {reason}")

    unknown_accounts = []
    if not (restore or no_wait):
        normalized_names = [f"{event.network}/{event.account}" for event in decoded.events]
        unknown_accounts = _find_unknown_accounts(settings, normalized_names)
    with closing(BulkEventProducer(settings)) as producer:
        producer.send_records(records)
    if no_wait:
        print_to_stderr(f"Sent {format_count(len(records), 'event')}.")
        return

    with open_progress_bar() as show_progress:
        wait_for_outputs(settings, show_progress)
    print_to_stderr(f"{'Restored' if restore else 'Erased'} {format_count(len(records), 'account')}.")
    for name in unknown_accounts:
        print_to_stderr(
            f"No active account had the id {name}. If that is a handle, erase the id that the dashboard shows for it."
        )


def _encode_events(event_type: str, account_names: Sequence[str]) -> list[bytes]:
    """Return an event of `event_type` for each "network/account", all with the current time."""
    common_fields = {"type": event_type, "time": datetime.now(UTC)}
    records = []
    for name in account_names:
        # An argument that is not valid UTF-8 contains surrogates, which cannot be encoded as JSON.
        network, _, account = name.encode(errors="replace").decode().partition("/")
        records.append(msgspec.json.encode(common_fields | {"network": network, "account": account}))
    return records


def _find_unknown_accounts(settings: Settings, account_names: list[str]) -> list[str]:
    """Return the `account_names` that no active account has. An unreachable Redis must not prevent the erasure."""
    from streamer.runtime.admin.deployment import Deployment

    try:
        with Deployment(settings) as deployment:
            return sorted(set(account_names) - deployment.get_account_summaries(account_names).keys())
    except StreamerError:
        return []
