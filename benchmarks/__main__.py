"""The command line of the benchmarks."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks import (
    api,
    backfill,
    batch,
    first_run,
    freshness,
    growth,
    increment,
    mappings,
    parity,
    readers,
    record_linkage,
    scale_out,
    throughput,
)
from benchmarks.continuation import get_continuation_path
from benchmarks.datasets import Dataset, get_simulated_dataset
from benchmarks.load import LoadGenerator
from streamer.errors import StreamerError
from streamer.evaluation.replay import BATCH_INTERVAL_SECONDS


class ReferenceProgram(NamedTuple):
    """A batch program that `link` is compared with, and the targets for `link`."""

    script_name: str
    min_speedup: float
    max_mb: int | None


DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
REFERENCES_BY_DATASET = {
    "foursquare-twitter": ReferenceProgram("graph_reference.py", min_speedup=5, max_mb=1024),
    "brand-handles": ReferenceProgram("splink_reference.py", min_speedup=3, max_mb=None),
}
PARITY_DATASETS = ("congress", "congress-nameless", "foursquare-twitter")
BACKFILL_DATASETS = ("congress-apart", "congress-nameless", "brand-handles")
LIVE_PARTS = ("throughput", *throughput.PEERS, "link", "api", "restart", "freshness")
MAX_API_SECONDS = 60
API_READS_PER_SECOND = 40

log_directory_option = click.option(
    "--log-directory", type=click.Path(file_okay=False, path_type=Path), help="Keeps the workers' logs there."
)


def create_count_option(flag: str, default: int, help: str = "") -> Callable:
    return click.option(flag, type=click.IntRange(1), default=default, show_default=True, help=help)


@click.group(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--scale", type=click.FloatRange(0.002), default=1.0, help="Multiplies every size, for a shorter run.")
@click.option("--data", type=DIRECTORY, help="The directory of the real data sets.")
@click.option("--references", type=DIRECTORY, help="The directory of graph_reference.py and splink_reference.py.")
@click.pass_context
def main(context: click.Context, scale: float, data: Path | None, references: Path | None) -> None:
    """Run one benchmark or, with no command, all. Use an idle machine. Each starts its own Kafka and Redis."""
    for name in [name for name in os.environ if name.startswith(("STREAMER_", "PYTHONDONTWRITEBYTECODE"))]:
        del os.environ[name]
    if context.invoked_subcommand:
        return

    def scale_step(command: click.Command, *option_names: str, **arguments: object) -> tuple[click.Command, dict]:
        defaults = {option.name: option.default for option in command.params}
        return command, {name: round(defaults[name] * scale) for name in option_names} | arguments

    steps = [
        (run_startup, {}),
        (run_first_run, {}),
        scale_step(run_live, "accounts", "events", seconds=max(10, round(600 * min(scale, 1)))),
        scale_step(run_scale_out, "accounts", "events"),
        scale_step(run_increment, "accounts"),
        scale_step(run_rate, "accounts", "events"),
        scale_step(run_skew, "accounts", "events", "followers"),
        scale_step(run_mappings, "accounts", "events"),
        scale_step(run_memory, "accounts"),
        scale_step(readers.main, "events"),
    ]
    if data and references:
        steps.append((run_references, {"data": data, "references": references}))
    else:
        click.echo("Skipping what needs the real data sets (--data) or the reference programs (--references).")
    if data:
        steps.append((run_splink, {"data": data}))
        directories = [data / name for name in PARITY_DATASETS]
        steps += [(run_real, {"sets": directories}), (run_real, {"sets": directories, "workers": 2, "batches": 20})]
        steps.append((run_backfill, {"sets": [data / name for name in BACKFILL_DATASETS], "has_labels": None}))
    steps.append(scale_step(run_scaling, "accounts"))
    has_failed = False
    for command, arguments in steps:
        start_time = time.monotonic()
        try:
            context.invoke(command, **arguments)
        except (click.ClickException, StreamerError) as error:
            click.echo(f"FAILED: {error}", err=True)
            has_failed = True
        click.echo(f"  [{command.name} took {time.monotonic() - start_time:.0f} s]")
    context.exit(int(has_failed))


@main.command("live")
@create_count_option("--accounts", 100_000)
@create_count_option("--events", 5_000_000)
@create_count_option("--workers", 1)
@create_count_option("--peer-seconds", throughput.PEER_SECONDS, "The maximum time for which each peer reads.")
@click.option(
    "--rate",
    "rates",
    type=click.IntRange(1),
    multiple=True,
    default=(5000, 10_000),
    show_default=True,
    help="Events per second in a steady stream. Repeat it for one stream after another.",
)
@click.option("--seconds", type=click.IntRange(5), default=600, show_default=True, help="The duration of each stream.")
@click.option(
    "--only",
    multiple=True,
    type=click.Choice(LIVE_PARTS),
    help="Repeatable. Every part includes streamer's throughput, as that loads the deployment.",
)
@log_directory_option
def run_live(
    accounts: int,
    events: int,
    workers: int,
    peer_seconds: int,
    rates: tuple[int, ...],
    seconds: int,
    only: tuple[str, ...],
    log_directory: Path | None,
) -> None:
    """On one deployment: throughput against the peers, memory, CPU shares, F1, freshness, API reads and a restart."""
    parts = only or LIVE_PARTS
    peers = [peer for name, peer in throughput.PEERS.items() if name in parts]
    api_seconds = min(seconds, MAX_API_SECONDS)
    event_counts = {"freshness": sum(rates) * seconds, "api": rates[0] * api_seconds}
    dataset = get_simulated_dataset(accounts, events)
    continuation_path = get_continuation_path(dataset, sum(event_counts.get(part, 0) for part in parts))
    with (
        throughput.measure_backfill(dataset, peers, peer_seconds, log_directory, workers) as loaded,
        LoadGenerator(loaded.cluster.settings, continuation_path) as load_generator,
    ):
        if "link" in parts:
            throughput.compare_with_link(loaded)
        if "api" in parts:
            api.measure_api(loaded, load_generator, rates[0], API_READS_PER_SECOND, api_seconds)
        if "restart" in parts:
            freshness.measure_restart(loaded, load_generator)
        if "freshness" in parts:  # It is last, as it multiplies the stored events.
            for rate in rates:
                freshness.measure_steady_stream(loaded, load_generator, rate, seconds)


@main.command("scale-out")
@create_count_option("--accounts", 100_000)
@create_count_option("--events", 5_000_000)
@click.option(
    "--workers",
    "worker_counts",
    type=click.IntRange(1),
    multiple=True,
    default=(1, 4, 8),
    show_default=True,
    help="Repeatable. The ratios need a run with one worker.",
)
@log_directory_option
def run_scale_out(accounts: int, events: int, worker_counts: tuple[int, ...], log_directory: Path | None) -> None:
    """Each worker's peak memory and CPU time in a backfill, against those of a lone worker, and F1."""
    scale_out.measure_scale_out(get_simulated_dataset(accounts, events), worker_counts, log_directory)


@main.command("rate")
@create_count_option("--accounts", 20_000)
@create_count_option("--events", 1_000_000)
@create_count_option("--peer-seconds", throughput.PEER_SECONDS, "The maximum time for which each peer reads.")
def run_rate(accounts: int, events: int, peer_seconds: int) -> None:
    """Throughput against the peers on a shorter stream, where start-up and training take a larger share."""
    peers = [throughput.PEERS["faust"]._replace(min_speedup=1), throughput.PEERS["quix"]._replace(min_speedup=None)]
    with throughput.measure_backfill(get_simulated_dataset(accounts, events), peers, peer_seconds):
        pass


@main.command("increment")
@create_count_option("--accounts", 100_000, "The larger size; the smaller is a tenth.")
@create_count_option("--repeats", 300, "The number of events that are timed at each size.")
def run_increment(accounts: int, repeats: int) -> None:
    """Engine.add of one event and settle, at two sizes."""
    increment.measure_single_events(accounts, repeats)


@main.command("scaling")
@create_count_option("--accounts", 500_000, "The larger size; the smaller is a tenth.")
def run_scaling(accounts: int) -> None:
    """Time per event and memory at two sizes."""
    throughput.measure_scaling(accounts)


@main.command("skew")
@create_count_option("--accounts", 20_000)
@create_count_option("--events", 1_000_000)
@create_count_option("--followers", 1_000_000)
def run_skew(accounts: int, events: int, followers: int) -> None:
    """Throughput with one account that has very many posts, and with one that has very many followers."""
    throughput.measure_skew(accounts, events, followers)


@main.command("mappings")
@create_count_option("--accounts", 20_000)
@create_count_option("--events", 1_000_000)
@click.option("--cpu-only", is_flag=True, help="Measure only the CPU time of mapping, with no servers.")
def run_mappings(accounts: int, events: int, cpu_only: bool) -> None:
    """Throughput of mapped JSON and Avro topics, against that of native events."""
    mappings.measure_mappings(get_simulated_dataset(accounts, events), include_whole_job=not cpu_only)


@main.command("memory")
@create_count_option("--accounts", 4000)
def run_memory(accounts: int) -> None:
    """Growth of the worker and of Redis over ten window lengths."""
    growth.measure_memory_growth(accounts)


@main.command("startup")
@create_count_option("--repeats", 5)
def run_startup(repeats: int) -> None:
    """link on 100 events, with and without compiling, and --help."""
    batch.measure_startup(repeats)


@main.command("first-run")
@click.option("--only", type=click.Choice(["clone", "container"]))
def run_first_run(only: str | None) -> None:
    """A fresh clone to the first match of make demo, and a new container to its first match. Each compiles anew."""
    if only != "container":
        first_run.measure_fresh_clone()
    if only != "clone":
        first_run.measure_new_container()


@main.command("link")
@click.argument("data", type=DIRECTORY)
@click.argument("references", type=DIRECTORY)
@click.option("--only", type=click.Choice(list(REFERENCES_BY_DATASET)))
def run_references(data: Path, references: Path, only: str | None = None) -> None:
    """link against the reference programs, on two real data sets in the directory DATA."""
    for name, (script_name, min_speedup, max_mb) in REFERENCES_BY_DATASET.items():
        if only in (None, name):
            batch.compare_with_reference(Dataset(data / name), references / script_name, min_speedup, max_mb)


@main.command("splink")
@click.argument("data", type=DIRECTORY)
@click.option("--only", type=click.Choice(list(record_linkage.MIN_F1_BY_DATASET)))
def run_splink(data: Path, only: str | None = None) -> None:
    """link against Splink, on the two sets of historical people in the directory DATA."""
    for name in record_linkage.MIN_F1_BY_DATASET:
        if only in (None, name):
            record_linkage.compare_with_splink(Dataset(data / name))


@main.command("real")
@click.argument("sets", type=DIRECTORY, nargs=-1, required=True)
@create_count_option("--workers", 1)
@create_count_option("--batches", 1)
def run_real(sets: tuple[Path, ...], workers: int, batches: int) -> None:
    """Accuracy of each data set through send and export, against that of link."""
    for directory in sets:
        parity.measure_parity(Dataset(directory), workers, batches)


@main.command("backfill")
@click.argument("sets", type=DIRECTORY, nargs=-1, required=True)
@create_count_option("--batches", 20)
@create_count_option("--interval", BATCH_INTERVAL_SECONDS, "Seconds from one batch to the next.")
@click.option("--labels/--no-labels", "has_labels", default=None, help="Run only with or only without the labels.")
def run_backfill(sets: tuple[Path, ...], batches: int, interval: int, has_labels: bool | None) -> None:
    """Accuracy of every match that a subscriber receives while each data set is sent in time order, with no barrier."""
    label_modes = (True, False) if has_labels is None else (has_labels,)
    backfill.measure_backfills([Dataset(directory) for directory in sets], label_modes, batches, interval)


main.add_command(readers.main)

if __name__ == "__main__":
    main()
