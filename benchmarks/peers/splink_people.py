"""Links or deduplicates the historical people with Splink, and writes the files that `link` does.

Usage: splink_people.py DATA_DIRECTORY OUTPUT_DIRECTORY

Its model is written for these columns. It estimates u from random pairs, and m from the labels if there are any, or
else by expectation-maximisation. Two networks are matched one to one, and one network is clustered.
"""

import gzip
import json
import sys
from pathlib import Path

import pandas as pd
import splink.comparison_library as comparisons
from splink import DuckDBAPI, Linker, SettingsCreator, block_on

ATTRIBUTE_NAMES = ("date_of_birth", "postcode", "gender", "occupation")
PAIR_COLUMNS = ["source_dataset_l", "unique_id_l", "source_dataset_r", "unique_id_r"]
MATCH_FIELDS = ("network", "account", "other_network", "other_account")
MATCH_THRESHOLD = 0.5
CLUSTER_THRESHOLD = 0.95
"""Connected components need a higher threshold than single pairs, as one wrong pair joins two groups."""
RANDOM_PAIR_COUNT = 5e6
BLOCKING_KEYS = (
    ("substr(given_name, 1, 3)", "substr(family_name, 1, 4)"),
    ("family_name", "date_of_birth"),
    ("given_name", "date_of_birth"),
    ("postcode", "given_name"),
    ("postcode", "family_name"),
    ("date_of_birth", "location"),
    ("substr(postcode, 1, 3)", "date_of_birth"),
    ("substr(postcode, 1, 3)", "given_name"),
    ("substr(postcode, 1, 3)", "family_name"),
    ("substr(given_name, 1, 2)", "substr(family_name, 1, 2)", "substr(date_of_birth, 1, 4)"),
)
DETERMINISTIC_KEYS = (
    ("given_name", "family_name", "date_of_birth"),
    ("substr(given_name, 1, 2)", "family_name", "substr(postcode, 1, 2)"),
    ("date_of_birth", "postcode"),
)
DETERMINISTIC_RECALL = 0.6


def read_records(path: Path) -> pd.DataFrame:
    """Return a row for each profile event. A name of one word is a family name."""
    records = []
    for event in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
        words = (event.get("name") or "").split()
        record = {
            "source_dataset": event["network"],
            "unique_id": event["account"],
            "given_name": words[0] if len(words) > 1 else None,
            "family_name": words[-1] if words else None,
            "full_name": " ".join(words) or None,
            "location": event.get("location"),
        }
        records.append(record | {name: event.get("attributes", {}).get(name) for name in ATTRIBUTE_NAMES})
    return pd.DataFrame(records)


def read_labels(path: Path) -> list[tuple[str, ...]]:
    rows = map(json.loads, path.read_bytes().splitlines()) if path.exists() else ()
    return [tuple(row[field] for field in MATCH_FIELDS) for row in rows if row["same"]]


def train_linker(records: pd.DataFrame, labels: list[tuple[str, ...]]) -> Linker:
    database = DuckDBAPI()
    tables = [
        database.register(rows, dataset_display_name=network, table_name=f"records_{index}")
        for index, (network, rows) in enumerate(records.groupby("source_dataset"))
    ]
    settings = SettingsCreator(
        link_type="link_only" if len(tables) > 1 else "dedupe_only",
        comparisons=[
            comparisons.ForenameSurnameComparison(
                "given_name", "family_name", forename_surname_concat_col_name="full_name"
            ),
            comparisons.DateOfBirthComparison("date_of_birth", input_is_string=True),
            comparisons.PostcodeComparison("postcode"),
            comparisons.ExactMatch("location").configure(term_frequency_adjustments=True),
            comparisons.ExactMatch("occupation").configure(term_frequency_adjustments=True),
            comparisons.ExactMatch("gender"),
        ],
        blocking_rules_to_generate_predictions=[block_on(*keys) for keys in BLOCKING_KEYS],
        retain_matching_columns=False,
    )
    linker = Linker(tables, settings, log_level="ERROR")
    deterministic_rules = [block_on(*keys) for keys in DETERMINISTIC_KEYS]
    linker.training.estimate_probability_two_random_records_match(deterministic_rules, recall=DETERMINISTIC_RECALL)
    linker.training.estimate_u_using_random_sampling(max_pairs=RANDOM_PAIR_COUNT, seed=1)
    if labels:
        linker.training.estimate_m_from_pairwise_labels(database.register(pd.DataFrame(labels, columns=PAIR_COLUMNS)))
    else:
        for keys in (("given_name", "family_name"), ("date_of_birth",)):
            linker.training.estimate_parameters_using_expectation_maximisation(
                block_on(*keys), estimate_without_term_frequencies=True
            )
    return linker


def find_matches(linker: Linker, labels: list[tuple[str, ...]]) -> list[dict]:
    """Return the labelled pairs, and then the likeliest pairs whose accounts are still unmatched."""
    predictions = linker.inference.predict(threshold_match_probability=MATCH_THRESHOLD).as_pandas_dataframe()
    pairs = predictions.sort_values("match_weight", ascending=False)[PAIR_COLUMNS].itertuples(index=False, name=None)
    matched_accounts: set[tuple[str, ...]] = set()
    matches = []
    for pair in (*labels, *pairs):
        if matched_accounts.isdisjoint((pair[:2], pair[2:])):
            matched_accounts.update((pair[:2], pair[2:]))
            matches.append(dict(zip(MATCH_FIELDS, pair, strict=True)))
    return matches


def find_duplicates(linker: Linker, network: str) -> list[dict]:
    predictions = linker.inference.predict(threshold_match_probability=CLUSTER_THRESHOLD)
    clusters = linker.clustering.cluster_pairwise_predictions_at_threshold(predictions, CLUSTER_THRESHOLD)
    groups = clusters.as_pandas_dataframe().groupby("cluster_id")["unique_id"].agg(list)
    return [{"network": network, "accounts": accounts} for accounts in groups if len(accounts) > 1]


def main(data_directory: Path, output_directory: Path) -> None:
    records = read_records(data_directory / "events.jsonl.gz")
    labels = read_labels(data_directory / "labels.jsonl")
    linker = train_linker(records, labels)
    networks = records["source_dataset"].unique()
    if len(networks) > 1:
        file_name = "matches.jsonl"
        rows = find_matches(linker, labels)
    else:
        file_name = "duplicates.jsonl"
        rows = find_duplicates(linker, networks[0])
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / file_name).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
