"""Parses the FILE arguments, and the position-dependent flags that say how to read them."""

import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import click

from streamer.cli.inputs import InputFiles
from streamer.connectors.batches import Source
from streamer.errors import UsageError

type _ValuesByPosition = dict[int, list[str]]
"""The values of one flag, by the number of positional arguments that follow them on the command line."""

# The metavar and the help text of each flag. A flag with no metavar takes no value.
_FILE_FLAGS = {
    "--network": ("NAME", "The network of files that do not specify one."),
    "--other-network": ("NAME", "The second network of a table of known pairs."),
    "--type": ("TYPE", "The type of the rows, if the columns do not show it: profile, post, follow, label, ..."),
    "--column": ("THEIRS=OURS", "Read a column, by name or number, as an event's field. May be repeated."),
    "--account": ("ID", "The account of a file's posts, follows or likes, if the file does not specify it."),
    "--topic": ("NAME", "Read a JSON file as the saved records of this topic of `mappings`.  [default: detected]"),
    "--sheet": ("NAME", "Read only this sheet of a workbook. May be repeated.  [default: every visible sheet]"),
    "--undirected": ("", "Read each edge of an edge list as a follow in both directions."),
    "--encoding": ("NAME", "The text encoding, such as cp1252.  [default: UTF-8, or that of the byte-order mark]"),
    "--dates": ("dmy|mdy|ymd|excel|unix", "The format of ambiguous dates. May be one of each kind: dmy,excel."),
}

_EPILOG = (
    "FILE is JSON Lines, JSON, CSV, TSV, Parquet, a workbook, a Bluesky, Mastodon or X export, a directory or zip of "
    "these, or - for standard input. It may be gzipped. --network and the flags below it apply to the files that "
    "follow them: --network forum a.csv --network chat b.csv."
)


class FileInputCommand(click.Command):
    """A command whose last arguments are FILE... Its function receives them, with their flags, as `inputs`."""

    def __init__(self, *arguments: Any, files_required: bool = True, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.epilog = _EPILOG
        files_metavar = "FILE..." if files_required else "[FILE...]"
        self.params.append(click.Argument(["inputs"], nargs=-1, required=files_required, metavar=files_metavar))
        for flag, (metavar, help_text) in _FILE_FLAGS.items():
            value_options: dict[str, Any] = {"metavar": metavar} if metavar else {"is_flag": True}
            self.params.append(click.Option([flag], help=help_text, expose_value=False, **value_options))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse `args`, and replace the paths in the `inputs` parameter with an `InputFiles`."""
        flag_values = self._locate_file_flags(args)
        remaining_args = super().parse_args(ctx, args)
        if not ctx.resilient_parsing:
            ctx.params["inputs"] = InputFiles(_build_sources(ctx.params["inputs"], flag_values))
        return remaining_args

    def _locate_file_flags(self, args: list[str]) -> dict[str, _ValuesByPosition]:
        """Return the values and positions of each file flag. click does not record the order of flags and arguments."""
        value_options = [option for option in self.params if isinstance(option, click.Option) and not option.is_flag]
        value_counts = {flag: option.nargs for option in value_options for flag in option.opts}

        occurrences = []
        positional_count = 0
        tokens = iter(args)
        for token in tokens:
            if token == "--":
                positional_count += len(list(tokens))
            elif token == "-" or not token.startswith("-"):
                positional_count += 1
            else:
                flag, equals_sign, value = token.partition("=")
                inline_value_count = 1 if equals_sign else 0
                for _ in range(value_counts.get(flag, 0) - inline_value_count):
                    value = next(tokens, "")
                occurrences.append((flag, positional_count, value))

        flag_values: dict[str, _ValuesByPosition] = {flag: {} for flag in _FILE_FLAGS}
        for flag, preceding_count, value in occurrences:
            if flag in flag_values:
                flag_values[flag].setdefault(positional_count - preceding_count, []).append(value)
        return flag_values


def _build_sources(paths: tuple[str, ...], flag_values: dict[str, _ValuesByPosition]) -> list[Source]:
    """Return a `Source` for each of `paths`, with the flags that apply to it."""
    source_fields: list[dict[str, Any]] = [{} for _ in paths]
    for flag, values_by_position in flag_values.items():
        for file_indices, values in _find_flag_scopes(flag, values_by_position, len(paths)):
            fields = _parse_flag(flag, values)
            # The --network of a table must not also apply to a platform's export that follows the table.
            if flag == "--network" and len(file_indices) == 1:
                fields["platform_network"] = fields["network"]
            for file_index in file_indices:
                source_fields[file_index] |= fields
    for path in paths:
        if path != "-" and not os.access(path, os.R_OK):
            cause = "permission denied" if Path(path).exists() else "no such file"
            raise UsageError(f"cannot read {path!r}: {cause}")
    return [Source(path, **fields) for path, fields in zip(paths, source_fields, strict=True)]


def _find_flag_scopes(
    flag: str, values_by_position: _ValuesByPosition, file_count: int
) -> Iterator[tuple[range, list[str]]]:
    """Yield the file indices to which each occurrence of `flag` applies, with its values.

    A flag applies to the files after it. If it also occurs after the last file, each occurrence applies to the files
    before it instead. If it occurs only there, and once for each file, its values apply to the files in order.
    """
    values_by_next_file = {
        max(file_count - following_count, 0): values for following_count, values in values_by_position.items()
    }
    boundaries = sorted(values_by_next_file)
    trailing_values = values_by_next_file.get(file_count)
    if trailing_values is None:
        for start, end in pairwise([*boundaries, file_count]):
            yield range(start, end), values_by_next_file[start]
    elif flag not in ("--column", "--sheet") and len(boundaries) == 1 and len(trailing_values) == file_count:
        for file_index, value in enumerate(trailing_values):
            yield range(file_index, file_index + 1), [value]
    elif file_count and 0 in values_by_next_file:
        raise UsageError(f"{flag} is given both before the first file and after the last: put each before its file")
    else:
        for start, end in pairwise([0, *boundaries]):
            yield range(start, end), values_by_next_file[end]


def _parse_flag(flag: str, values: list[str]) -> dict[str, Any]:
    """Validate the `values` of `flag` at one position, and return them as fields of `Source`."""
    from streamer.connectors.source_options import parse_option

    if flag == "--column":
        if not all("=" in value for value in values):
            raise UsageError("--column takes THEIRS=OURS, such as --column login=handle")
        fields_by_column = {column: field for column, _, field in (value.rpartition("=") for value in values)}
        return {"columns": parse_option("columns", fields_by_column, flag)}
    if flag == "--sheet":
        return {"sheets": tuple(values)}
    if flag == "--undirected":
        return {"undirected": True}
    if len(set(values)) > 1:
        raise UsageError(f"{flag} is given twice for one file: put each before its file")
    field = flag.removeprefix("--").replace("-", "_")
    return {field: parse_option(field, values[0], flag)}
