"""Flattens output rows into tables with handles and names beside the ids, and writes those as CSV or Parquet."""

import csv
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from streamer.escaping import escape_csv_cell
from streamer.outputs import Candidates, DuplicateGroup, Identity, Match

ProfileLookup = Callable[[str, str], Mapping[str, Any]]
"""Takes a network and an account id, and returns the fields of the account's profile."""


class TableColumn(NamedTuple):
    """The values of one column. Each is a `value_type` or None."""

    value_type: type
    values: Sequence[Any]


TableColumns = dict[str, TableColumn]


def build_match_table(matches: Sequence[Match], get_profile: ProfileLookup) -> TableColumns:
    """Return a row for each match, with a column for each kind of evidence that any match has."""
    columns = _build_pair_columns(matches, get_profile)
    columns["probability"] = TableColumn(float, [match.probability for match in matches])
    evidence_kinds = dict.fromkeys(kind for match in matches for kind in match.evidence)
    for kind in evidence_kinds:
        columns[f"evidence_{kind}"] = TableColumn(float, [match.evidence.get(kind) for match in matches])
    columns["corroborated"] = TableColumn(bool, [match.corroborated for match in matches])
    return columns


def build_candidate_table(candidate_lists: Sequence[Candidates], get_profile: ProfileLookup) -> TableColumns:
    """Return a row for each candidate of each list, with its rank from 1."""
    accounts = []
    other_accounts = []
    ranks = []
    probabilities = []
    for candidate_list in candidate_lists:
        for rank, candidate in enumerate(candidate_list.candidates, 1):
            accounts.append((candidate_list.network, candidate_list.account))
            other_accounts.append((candidate_list.other_network, candidate.account))
            ranks.append(rank)
            probabilities.append(candidate.probability)
    return {
        **_build_account_columns("", accounts, get_profile),
        **_build_account_columns("other_", other_accounts, get_profile),
        "rank": TableColumn(int, ranks),
        "probability": TableColumn(float, probabilities),
    }


def build_identity_table(identities: Sequence[Identity], get_profile: ProfileLookup) -> TableColumns:
    """Return a row for each account of each identity."""
    accounts = [(member.network, member.account) for identity in identities for member in identity.accounts]
    identity_ids = [identity.id for identity in identities for _ in identity.accounts]
    return {"identity": TableColumn(str, identity_ids)} | _build_account_columns("", accounts, get_profile)


def build_duplicate_table(groups: Sequence[DuplicateGroup], get_profile: ProfileLookup) -> TableColumns:
    """Return a row for each account of each group."""
    accounts = [(group.network, account) for group in groups for account in group.accounts]
    return {
        "group": TableColumn(str, [group.id for group in groups for _ in group.accounts]),
        **_build_account_columns("", accounts, get_profile),
        "probability": TableColumn(float, [group.probability for group in groups for _ in group.accounts]),
    }


def build_pair_table(pairs: Sequence[Any], get_profile: ProfileLookup) -> TableColumns:
    """Return a row for each Struct in `pairs`. Its fields other than the two accounts become float columns."""
    columns = _build_pair_columns(pairs, get_profile)
    field_names = pairs[0].__struct_fields__ if pairs else ()
    for name in field_names:
        if name not in columns:
            columns[name] = TableColumn(float, [getattr(pair, name) for pair in pairs])
    return columns


def write_csv(path: Path, columns: TableColumns) -> None:
    """Write `columns` as CSV, with text escaped so that a spreadsheet does not evaluate it."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(zip(*map(_escape_column, columns.values()), strict=True))


def write_parquet(path: Path, columns: TableColumns) -> None:
    """Write `columns` as Parquet, with text unchanged."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    arrow_types = {str: pa.string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_()}
    arrays = {name: pa.array(column.values, arrow_types[column.value_type]) for name, column in columns.items()}
    pq.write_table(pa.table(arrays), path)


def _escape_column(column: TableColumn) -> Iterable[Any]:
    """Return the CSV cells of `column`. Each distinct text is escaped only once."""
    if column.value_type is bool:
        return map({True: "true", False: "false"}.get, column.values)
    if column.value_type is not str:
        return column.values
    escaped_texts = {text: escape_csv_cell(text or "") for text in set(column.values)}
    return map(escaped_texts.get, column.values)


def _build_pair_columns(pairs: Sequence[Any], get_profile: ProfileLookup) -> TableColumns:
    return {
        **_build_account_columns("", [(pair.network, pair.account) for pair in pairs], get_profile),
        **_build_account_columns("other_", [(pair.other_network, pair.other_account) for pair in pairs], get_profile),
    }


def _build_account_columns(prefix: str, accounts: list[tuple[str, str]], get_profile: ProfileLookup) -> TableColumns:
    profiles = [get_profile(network, account) for network, account in accounts]
    return {
        f"{prefix}network": TableColumn(str, [network for network, _ in accounts]),
        f"{prefix}account": TableColumn(str, [account for _, account in accounts]),
        f"{prefix}handle": TableColumn(str, [profile.get("handle") for profile in profiles]),
        f"{prefix}name": TableColumn(str, [profile.get("name") for profile in profiles]),
    }
