"""`streamer export`."""

from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec.structs import asdict

from streamer.cli.account_names import parse_account_name
from streamer.cli.options import CONNECTION_SETTINGS, with_settings
from streamer.cli.terminal import format_count, print_to_stderr
from streamer.errors import StreamerError, UsageError
from streamer.export import TABLE_FORMATS, TableFormat, list_link_tables, write_link_results
from streamer.export.output_directory import prepare_output_directory
from streamer.settings import Settings


@click.command()
@click.option("--out", "output_directory", required=True, type=Path, metavar="DIR", help="The output directory.")
@click.option(
    "--format",
    "table_format",
    type=click.Choice(TABLE_FORMATS),
    default="jsonl",
    show_default=True,
    help="The format of the tables.",
)
@click.option(
    "--account",
    "account_name",
    metavar="NETWORK/ACCOUNT",
    help="Write account.json instead: everything that is stored about this account.",
)
@with_settings(*CONNECTION_SETTINGS)
def command(settings: Settings, output_directory: Path, table_format: TableFormat, account_name: str | None) -> None:
    """Write a deployment's current tables, as the files that `link` writes, or one account's data.

    It needs no worker. Run `streamer send --wait` first to include all input so far.
    """
    if account_name is None:
        _export_tables(settings, output_directory, table_format)
    elif table_format != "jsonl":
        raise UsageError("--account writes JSON, so it cannot be combined with --format")
    else:
        _export_account(settings, output_directory, account_name)


def _export_account(settings: Settings, output_directory: Path, account_name: str) -> None:
    from streamer.runtime.admin.account_export import collect_account_data
    from streamer.runtime.common.errors import translate_errors

    network, account = parse_account_name(account_name)
    with translate_errors(settings):
        account_data = collect_account_data(settings, network, account)
    path = output_directory / "account.json"
    with prepare_output_directory(output_directory):
        path.write_bytes(msgspec.json.format(msgspec.json.encode(account_data)) + b"\n")
    print_to_stderr(f"Wrote {path}")


def _export_tables(settings: Settings, output_directory: Path, table_format: TableFormat) -> None:
    from streamer.runtime.admin.deployment import Deployment

    with Deployment(settings) as deployment:
        store = deployment.store
        if "format" not in store.read_metadata():
            raise StreamerError(f"{store.description} holds no deployment with the prefix {settings.prefix!r}")
        table_names = list_link_tables(bool(deployment.list_duplicate_networks()))
        tables: dict[str, dict[str, Any]] = {name: deployment.read_table(name) for name in table_names}
        # The keys of both tables are "network/account/other_network".
        account_names = {key.rpartition("/")[0] for key in (*tables["matches"], *tables["candidates"])}
        for group in tables.get("duplicates", {}).values():
            account_names.update(f"{group.network}/{account}" for account in group.accounts)
        summaries = deployment.get_account_summaries(list(account_names))

    def get_profile(network: str, account: str) -> dict[str, str]:
        summary = summaries.get(f"{network}/{account}")
        return asdict(summary) if summary else {}

    paths = write_link_results(output_directory, tables, get_profile, table_format)
    match_count = len(tables["matches"]) // 2  # Both accounts of a pair have a row.
    print_to_stderr(f"{format_count(match_count, 'match', 'matches')}. Wrote {', '.join(map(str, paths))}")
