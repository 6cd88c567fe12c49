"""`streamer simulate`."""

from pathlib import Path

import click
import msgspec

from streamer.cli.terminal import format_count, open_progress_bar, print_to_stderr
from streamer.errors import StreamerError, UsageError


@click.command()
@click.option("--accounts", default=2000, show_default=True, help="The number of accounts, over all networks.")
@click.option("--events", default=100_000, show_default=True, help="The number of events, excluding labels.")
@click.option("--seed", default=0, show_default=True, help="The same seed gives the same files.")
@click.option("--networks", default=3, show_default=True, help="The number of networks.")
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="PARAMETER=VALUE",
    help="Any other parameter of docs/simulator.md.",
)
@click.option(
    "--out",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The output directory.",
)
def command(assignments: tuple[str, ...], output_directory: Path, **flag_parameters: int) -> None:
    """Write a synthetic data set and its ground truth.

    The output is events.jsonl.gz, labels.jsonl (a fifth of the true pairs) and truth.csv (the held-out pairs).
    """
    from streamer.simulation import Shape, World

    parameters = flag_parameters | _parse_assignments(assignments, Shape.__struct_fields__)
    try:
        config = msgspec.convert(parameters, Shape, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"invalid parameter: {error}".replace("$.", "")) from None

    with open_progress_bar() as show_progress:
        show_progress("Generating owners", 0, None)
        world = World(config)
        try:
            world.write(output_directory, lambda event_count: show_progress("Writing events", event_count, len(world)))
        except OSError as error:
            raise StreamerError(f"cannot write to {output_directory}: {error.strerror}") from None
    print_to_stderr(
        f"Wrote {format_count(len(world), 'event')} of {format_count(config.accounts, 'account')}, "
        f"{format_count(len(world.labels()), 'label')} and {format_count(len(world.truth()), 'held-out pair')} "
        f"to {output_directory}"
    )


def _parse_assignments(assignments: tuple[str, ...], valid_names: tuple[str, ...]) -> dict[str, str]:
    """Parse the `--set` arguments into values by parameter name."""
    parameters = {}
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        name = name.replace("-", "_")
        if name not in valid_names:
            raise UsageError(f"unknown parameter {name!r}. The parameters are: {', '.join(valid_names)}")
        parameters[name] = value
    return parameters
