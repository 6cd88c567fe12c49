"""Prints changes of the matches table as human-readable lines."""

from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING

import click

from streamer.escaping import escape_control_characters
from streamer.outputs import Match

if TYPE_CHECKING:
    from streamer.client import Change

type HandlesByAccount = Mapping[tuple[str, str], str]
"""Handles by network and account id."""

MIN_PROBABILITY_CHANGE = 0.01
_COLOURS = {"new": "green", "changed": "yellow", "withdrawn": "red"}


def print_match_change(change: Change[Match], handles: HandlesByAccount | None = None) -> None:
    """Print `change`, unless it only changes the probability, by less than MIN_PROBABILITY_CHANGE.

    A change of the matched account is printed as a withdrawal and a new match.
    """
    handles = handles or {}
    match = change.value
    previous_match = change.previous
    if previous_match and previous_match.other_account != match.other_account:
        _print_match("withdrawn", previous_match, handles)
        _print_match("new", match, handles)
    elif (
        not previous_match
        or abs(match.probability - previous_match.probability) >= MIN_PROBABILITY_CHANGE
        or match.corroborated != previous_match.corroborated
    ):
        _print_match(change.kind, match, handles, change.reason)


def _print_match(change_kind: str, match: Match, handles: HandlesByAccount, reason: str | None = None) -> None:
    if match.network > match.other_network:
        return  # Both accounts of a pair have a row, and only one is printed.
    account = _format_account(match.network, match.account, handles)
    other_account = _format_account(match.other_network, match.other_account, handles)
    line = f"{account} = {other_account}"
    if change_kind != "withdrawn":
        evidence = " ".join(f"{name} {weight:+.1f}" for name, weight in match.evidence.items())
        line += f"  {match.probability:.2f}  {evidence or 'label'}"
        if evidence and match.corroborated:
            line += "  corroborated"
    elif reason:
        line += f"  {reason}"
    styled_kind = click.style(f"{change_kind:9}", fg=_COLOURS[change_kind])
    click.echo(f"{datetime.now():%H:%M:%S} {styled_kind} {escape_control_characters(line)}")


def _format_account(network: str, account: str, handles: HandlesByAccount) -> str:
    if (network, account) in handles:
        return f"{network}/{account} ({handles[network, account]})"
    return f"{network}/{account}"
