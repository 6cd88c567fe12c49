"""Scoring of the files that `link` and `export` write against a data set's held-out pairs."""

import csv
import json
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path

from benchmarks.datasets import Dataset


def compute_accuracy(dataset: Dataset, output_directory: Path) -> dict[str, float]:
    """Return F1 and Hits@1. Labelled pairs do not count."""
    true_pairs = _read_true_pairs(dataset)
    top_candidate_pairs = [
        _get_pair(row | {"other_account": row["candidates"][0]["account"]})
        for row in _read_rows(output_directory / "candidates.jsonl")
        if row["candidates"]
    ]
    return {
        "F1": compute_match_f1(dataset, output_directory),
        "Hits@1": sum(pair in true_pairs for pair in top_candidate_pairs) / (2 * len(true_pairs)),
    }


def compute_match_f1(dataset: Dataset, output_directory: Path) -> float:
    """Return the F1 of the matches that are not labelled."""
    true_pairs = _read_true_pairs(dataset)
    labelled_pairs = set(map(_get_pair, _read_rows(dataset.labels_path)))
    matched_pairs = set(map(_get_pair, _read_rows(output_directory / "matches.jsonl"))) - labelled_pairs
    return 2 * len(matched_pairs & true_pairs) / (len(matched_pairs) + len(true_pairs))


def compute_duplicate_f1(dataset: Dataset, output_directory: Path) -> float:
    """Return the F1 of the pairs within the groups of duplicates."""
    with dataset.entities_path.open(newline="", encoding="utf-8") as file:
        entities = {(row["network"], row["account"]): row["entity"] for row in csv.DictReader(file)}
    members = [
        (group_number, entities[group["network"], account])
        for group_number, group in enumerate(_read_rows(output_directory / "duplicates.jsonl"))
        for account in group["accounts"]
    ]
    found_count = _count_equal_pairs(group_number for group_number, _ in members)
    return 2 * _count_equal_pairs(members) / (found_count + _count_equal_pairs(entities.values()))


def _count_equal_pairs(values: Iterable[Hashable]) -> int:
    return sum(math.comb(count, 2) for count in Counter(values).values())


def _read_true_pairs(dataset: Dataset) -> set[frozenset[tuple[str, str]]]:
    with dataset.truth_path.open(newline="", encoding="utf-8") as file:
        return set(map(_get_pair, csv.DictReader(file)))


def _read_rows(path: Path) -> Iterator[dict]:
    with path.open("rb") as file:
        yield from map(json.loads, file)


def _get_pair(row: dict) -> frozenset[tuple[str, str]]:
    return frozenset({(row["network"], row["account"]), (row["other_network"], row["other_account"])})
