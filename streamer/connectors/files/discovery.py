"""Selects the input files of a directory or a zip archive."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from streamer.connectors.batches import ReadStatistics
from streamer.connectors.x import archive as x_archive

_DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab")
TABLE_SUFFIXES = (*_DELIMITED_SUFFIXES, ".parquet", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json", ".js")
_DIRECTORY_SUFFIXES = (*TABLE_SUFFIXES, *JSON_SUFFIXES, ".zip")
_ZIP_MEMBER_SUFFIXES = (*TABLE_SUFFIXES, *JSON_SUFFIXES)

_GROUND_TRUTH_FILES = ("truth.csv", "triplets.csv", "entities.csv", "pairs.csv")
_RESULT_STEMS = ("matches", "candidates", "identities", "duplicates", "similar")
_EVALUATION_FILE = "evaluation.json"
_PRIVATE_MASTODON_FILE = re.compile(r"bookmarks\.(?:json|csv)|(?:blocked|muted)_\w+\.csv")


def list_files(directory: Path) -> list[Path]:
    """Return the files in `directory` and its subdirectories, sorted."""
    return sorted(path for path in directory.rglob("*") if path.is_file())


def select_input_files(
    container_name: str, paths: Sequence[PurePath], statistics: ReadStatistics, *, is_zip: bool
) -> Iterator[PurePath]:
    """Yield those of `paths` that hold input, and note in `statistics` why each of the others is not opened.

    `paths` are relative to the directory or zip archive `container_name`.
    """
    x_archive_directories = x_archive.find_archive_directories(paths)
    result_directories = {path.parent for path in paths if path.stem in ("candidates", "similar")}
    mastodon_directories = {path.parent for path in paths if path.name in ("actor.json", "following_accounts.csv")}
    for path in paths:
        name = path.name.lower()
        if not is_zip:
            name = name.removesuffix(".gz")
        if any(part.startswith((".", "~$")) or part == "__MACOSX" for part in path.parts):
            reason = "hidden"
        elif not x_archive_directories.isdisjoint(path.parents) and not x_archive.is_public_file(name):
            statistics.files_by_note[x_archive.describe_unread_file(name)].append(f"{container_name}/{path}")
            continue
        elif name in _GROUND_TRUTH_FILES and path.with_name("events.jsonl.gz") in paths:
            reason = "for scoring only"
        elif name == _EVALUATION_FILE or (path.parent in result_directories and path.stem in _RESULT_STEMS):
            reason = "earlier results"
        elif _PRIVATE_MASTODON_FILE.fullmatch(name) or (name == "lists.csv" and path.parent in mastodon_directories):
            reason = "private"
        elif not name.endswith(_ZIP_MEMBER_SUFFIXES if is_zip else _DIRECTORY_SUFFIXES):
            reason = "not JSON or a table"
        else:
            yield path
            continue
        statistics.files_by_note[f"not opened: {reason}"].append(f"{container_name}/{path}")
