"""`streamer link`."""

import gc
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamer.cli.input_arguments import FileInputCommand
from streamer.cli.inputs import InputFiles
from streamer.cli.options import MATCH_POLICY_SETTINGS, with_settings
from streamer.cli.terminal import format_count, open_progress_bar
from streamer.export import TABLE_FORMATS, TableFormat, list_link_tables, prepare_output_directory, write_link_results
from streamer.settings import Settings

if TYPE_CHECKING:
    from streamer.engine import Engine

GC_THRESHOLD = 200_000
"""Imports and batches create many objects and few reference cycles, so the default of 2,000 wastes time."""


@click.command(cls=FileInputCommand)
@click.option(
    "--out",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The output directory.",
)
@click.option(
    "--format",
    "table_format",
    type=click.Choice(TABLE_FORMATS),
    default="jsonl",
    help="Also write tables in this format, with handles and names beside the ids.",
)
@with_settings("method", *MATCH_POLICY_SETTINGS, "window", "max_age", "model", window="all")
def command(inputs: InputFiles, settings: Settings, output_directory: Path, table_format: TableFormat) -> None:
    """Find the accounts in files that have the same owner. No server is needed.

    Writes matches.jsonl, candidates.jsonl, identities.jsonl and report.html, a page in which to browse the matches.
    With --duplicates, it also writes duplicates.jsonl. Labels in the input are used for training.
    """
    start_time = time.monotonic()
    gc.set_threshold(GC_THRESHOLD)
    from streamer.cli.compile_notice import report_compilation
    from streamer.connectors.tabular.label_validation import validate_labels
    from streamer.engine import Engine

    table_names = list_link_tables(bool(settings.duplicates))
    with prepare_output_directory(output_directory):
        _check_inputs_are_not_outputs(inputs, table_names, output_directory, table_format)
    with report_compilation():
        engine = Engine(settings)
        inputs.read_events(engine.add)
        for file_name, labels in inputs.label_samples.items():
            validate_labels(file_name, labels, engine.shard, engine.key)
        with open_progress_bar() as show_progress:
            engine.settle(show_progress)
        registry = engine.linker.registry
        index_by_name = {registry.get_name(account_index): account_index for account_index in range(len(registry))}

        def get_profile(network: str, account: str) -> Mapping[str, Any]:
            return registry.get_profile(index_by_name[f"{network}/{account}"])

        tables = {name: engine.tables[name] for name in table_names}
        paths = write_link_results(output_directory, tables, get_profile, table_format)
    file_names = ", ".join(path.name for path in paths)
    inputs.finish_command(
        *_summarize_results(engine),
        f"Wrote {file_names} to {output_directory} in {time.monotonic() - start_time:.1f} s",
    )


def _check_inputs_are_not_outputs(
    inputs: InputFiles, table_names: list[str], output_directory: Path, table_format: TableFormat
) -> None:
    output_paths = {
        (output_directory / f"{table_name}.{extension}").resolve()
        for table_name in table_names
        for extension in ("jsonl", table_format)
    }
    conflicting_paths = output_paths & {Path(source.path).resolve() for source in inputs.sources}
    if conflicting_paths:
        raise click.UsageError(f"{min(conflicting_paths)} is an input, and would be overwritten: choose another --out")


def _summarize_results(engine: Engine) -> Iterator[str]:
    """Yield lines with the numbers of accounts and matches, and the reason if there are no matches."""
    account_counts = _count_active_accounts(engine)
    if not account_counts:
        yield "No matches: the input holds no accounts, or none that is active"
        return
    total_text = format_count(sum(account_counts.values()), "account")
    counts_text = ", ".join(f"{network} {count:,}" for network, count in sorted(account_counts.items()))
    yield f"{total_text} on {format_count(len(account_counts), 'network')}: {counts_text}"
    yield from _summarize_duplicates(engine, account_counts)
    if len(account_counts) == 1:
        if not engine.settings.duplicates:
            yield "No matches: there is only one network, and linking needs accounts on two or more"
            yield f"To find duplicates within it, give --duplicates {min(account_counts)}"
        return

    registry = engine.linker.registry
    undiscoverable_count = int((registry.is_active & ~registry.is_discoverable).sum())
    if undiscoverable_count:
        yield (
            f"{format_count(undiscoverable_count, 'account')} opted out of discovery: "
            "only labels and declared links can match those"
        )
    match_count = len(engine.tables["matches"]) // 2  # Both accounts of a pair have a row.
    settings = engine.settings
    qualifier = "corroborated " if settings.require_corroboration else ""
    count_text = format_count(match_count, f"{qualifier}match", f"{qualifier}matches")
    exception = ", or as network_pairs sets" if settings.network_pairs else ""
    yield f"{count_text} with a probability of {settings.threshold:g} or more{exception}"
    absent_networks = {network for pair in settings.network_pairs for network in pair.networks} - account_counts.keys()
    if absent_networks:
        yield f"network_pairs names networks that have no account: {', '.join(sorted(absent_networks))}"
    candidate_rows = engine.tables["candidates"].values()
    if not match_count and candidate_rows:
        max_probability = max(candidate.probability for row in candidate_rows for candidate in row.candidates)
        suggested_fix = "lower --threshold"
        if settings.require_corroboration and max_probability >= settings.threshold:
            suggested_fix = "turn off --require-corroboration"
        yield (
            f"The best candidate has {max_probability:.2f}: see candidates.jsonl, give known pairs, or {suggested_fix}"
        )


def _summarize_duplicates(engine: Engine, account_counts: Mapping[str, int]) -> Iterator[str]:
    """Yield a line for each network of the setting `duplicates`."""
    for network in engine.settings.duplicates:
        if network not in account_counts:
            yield f"duplicates names a network that has no account: {network}"
            continue
        group_sizes = [
            len(group.accounts) for group in engine.tables["duplicates"].values() if group.network == network
        ]
        groups_text = format_count(len(group_sizes), "group")
        yield f"{groups_text} of duplicates on {network}, with {format_count(sum(group_sizes), 'account')}"


def _count_active_accounts(engine: Engine) -> dict[str, int]:
    """Return the number of active accounts on each network that has any."""
    registry = engine.linker.registry
    network_indices = registry.network_indices[registry.is_active]
    account_counts = {}
    for network_index, network in enumerate(registry.networks):
        count = int((network_indices == network_index).sum())
        if count:
            account_counts[network] = count
    return account_counts
