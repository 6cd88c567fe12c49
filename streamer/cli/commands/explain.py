"""`streamer explain`."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

import click
import msgspec

from streamer.cli.account_names import parse_account_name
from streamer.cli.explanation_formatter import format_explanation
from streamer.cli.input_arguments import FileInputCommand
from streamer.cli.inputs import InputFiles
from streamer.cli.options import CONNECTION_SETTINGS, MATCH_POLICY_SETTINGS, with_settings
from streamer.cli.terminal import open_progress_bar
from streamer.errors import StreamerError, UsageError
from streamer.escaping import escape_control_characters
from streamer.explanation import SAME_NETWORK_PAIR_ERROR
from streamer.settings import Settings

if TYPE_CHECKING:
    from streamer.explanation import Explanation

type _NetworkAndId = tuple[str, str]


@click.command(cls=FileInputCommand, files_required=False)
@click.argument("account_name", metavar="A")
@click.argument("other_account_name", metavar="B")
@click.option("--json", "as_json", is_flag=True, help="Print the response of the API's /api/pair.")
@with_settings("method", *MATCH_POLICY_SETTINGS, "window", "model", *CONNECTION_SETTINGS, window="all")
def command(inputs: InputFiles, settings: Settings, account_name: str, other_account_name: str, as_json: bool) -> None:
    """Explain why two accounts match, or why not.

    A and B are written network/account. With FILE..., the files are linked as by `streamer link`, with no servers.
    With none, the running deployment is queried, and its workers' linking settings apply.
    """
    accounts = [parse_account_name(account_name), parse_account_name(other_account_name)]
    if inputs:
        _check_pair(accounts, lambda: settings.duplicates)
        explanation = _explain_from_files(inputs, settings, accounts)
    else:
        explanation = _explain_from_deployment(settings, accounts)
    click.echo(msgspec.json.encode(explanation) if as_json else format_explanation(explanation))
    if inputs:
        inputs.finish_command()


def _check_pair(accounts: list[_NetworkAndId], list_duplicate_networks: Callable[[], Collection[str]]) -> None:
    """Raise UsageError if the accounts are on one network, unless that is searched for duplicates."""
    [(network, _), (other_network, _)] = accounts
    if network == other_network and network not in list_duplicate_networks():
        raise UsageError(SAME_NETWORK_PAIR_ERROR)


def _explain_from_files(inputs: InputFiles, settings: Settings, accounts: list[_NetworkAndId]) -> Explanation:
    from streamer.engine import Engine

    engine = Engine(settings)
    inputs.read_events(engine.add)
    with open_progress_bar() as show_progress:
        engine.settle(show_progress)
    keys = [engine.key(*account) for account in accounts]
    explanation = engine.linker.explain(*keys)
    if explanation:
        return explanation
    raise _build_unknown_accounts_error(
        ["/".join(account) for account, key in zip(accounts, keys, strict=True) if not engine.linker.describe(key)]
    )


def _explain_from_deployment(settings: Settings, accounts: list[_NetworkAndId]) -> Explanation:
    from streamer.explanation import Explanation
    from streamer.runtime.admin.deployment import Deployment

    names = ["/".join(account) for account in accounts]
    with Deployment(settings) as deployment:
        _check_pair(accounts, deployment.list_duplicate_networks)
        explanation = deployment.explain_pair(*names)
        if explanation:
            return msgspec.convert(explanation, Explanation)
        raise _build_unknown_accounts_error([name for name in names if not deployment.describe_account(name)])


def _build_unknown_accounts_error(unknown_names: list[str]) -> StreamerError:
    subject = " or ".join(map(escape_control_characters, unknown_names)) or "one of them"
    return StreamerError(f"nothing is known of {subject}: no event names it, or it is inactive or erased")
