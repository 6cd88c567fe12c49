"""Writes the files of an output directory: always JSON Lines, and CSV or Parquet tables on request."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from streamer.errors import StreamerError
from streamer.export.html_report import render_match_report
from streamer.export.tables import (
    ProfileLookup,
    TableColumns,
    build_candidate_table,
    build_duplicate_table,
    build_identity_table,
    build_match_table,
    build_pair_table,
    write_csv,
    write_parquet,
)

TableFormat = Literal["jsonl", "csv", "parquet"]
TABLE_FORMATS = get_args(TableFormat)

_ROWS_PER_WRITE = 4096


def list_link_tables(has_duplicates: bool) -> list[str]:
    """Return the names of the tables in an output directory. `has_duplicates` is whether that setting is on."""
    table_names = ["matches", "candidates", "identities"]
    return [*table_names, "duplicates"] if has_duplicates else table_names


def write_link_results(
    output_directory: Path,
    tables: Mapping[str, Mapping[str, Any]],
    get_profile: ProfileLookup,
    table_format: TableFormat = "jsonl",
) -> list[Path]:
    """Write `tables`, whose keys are those of `list_link_tables`, and the HTML report, and return the paths.

    `tables` has each match in both directions. It is written once, in descending order of probability.
    """
    matches = [match for match in tables["matches"].values() if match.network < match.other_network]
    matches.sort(key=attrgetter("network", "account", "other_network"))
    matches.sort(key=attrgetter("probability"), reverse=True)
    candidates = _sort_rows_by_key(tables["candidates"])
    identities = _sort_rows_by_key(tables["identities"])
    groups = None
    if "duplicates" in tables:
        groups = sorted(tables["duplicates"].values(), key=attrgetter("network", "accounts"))
    if table_format != "jsonl":
        get_profile = cache(get_profile)
    match_table = build_match_table(matches, get_profile)

    write_rows = partial(_write_rows, output_directory, table_format)
    report_path = output_directory / "report.html"
    with prepare_output_directory(output_directory):
        paths = write_rows("matches", matches, lambda: match_table)
        paths += write_rows("candidates", candidates, lambda: build_candidate_table(candidates, get_profile))
        paths += write_rows("identities", identities, lambda: build_identity_table(identities, get_profile))
        if groups is not None:
            paths += write_rows("duplicates", groups, lambda: build_duplicate_table(groups, get_profile))
        report_path.write_bytes(render_match_report(match_table, groups, get_profile))
    return [*paths, report_path]


def write_pairs(
    output_directory: Path,
    file_stem: str,
    pairs: Sequence[Any],
    get_profile: ProfileLookup,
    table_format: TableFormat = "jsonl",
) -> list[Path]:
    """Write `pairs` and return the paths. A pair is a Struct with the account fields of `Match`, and numeric fields."""
    with prepare_output_directory(output_directory):
        return _write_rows(
            output_directory, table_format, file_stem, pairs, lambda: build_pair_table(pairs, cache(get_profile))
        )


@contextmanager
def prepare_output_directory(output_directory: Path) -> Iterator[None]:
    """Create `output_directory`, and translate an OSError in the block to a StreamerError that names the path."""
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise StreamerError(f"cannot write {error.filename or output_directory}: {error.strerror or error}") from None


def _sort_rows_by_key(table: Mapping[str, Any]) -> list[Any]:
    return [table[key] for key in sorted(table)]


def _write_rows(
    output_directory: Path,
    table_format: TableFormat,
    file_stem: str,
    rows: Sequence[Any],
    build_table: Callable[[], TableColumns],
) -> list[Path]:
    """Write `rows` as JSON Lines and, for another `table_format`, also the result of `build_table`."""
    jsonl_path = output_directory / f"{file_stem}.jsonl"
    encoder = msgspec.json.Encoder()
    with jsonl_path.open("wb") as file:
        for start in range(0, len(rows), _ROWS_PER_WRITE):
            file.write(encoder.encode_lines(rows[start : start + _ROWS_PER_WRITE]))
    if table_format == "jsonl":
        return [jsonl_path]

    table_path = output_directory / f"{file_stem}.{table_format}"
    write_table = write_csv if table_format == "csv" else write_parquet
    write_table(table_path, build_table())
    return [jsonl_path, table_path]
