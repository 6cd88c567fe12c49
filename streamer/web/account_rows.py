"""Reads the rows that refer to accounts, and omits those of accounts that are being erased: they have no summary."""

from collections.abc import Iterable

from streamer.clustering.identities import compute_possible_ids
from streamer.explanation import LabelRecord
from streamer.outputs import Alike, DuplicateGroup, HistoryEntry, Identity, Match, Value
from streamer.runtime.admin.deployment import Deployment
from streamer.runtime.storage.account_search import Card
from streamer.runtime.storage.match_changes import MatchChange

MAX_VISITED_ACCOUNTS = 500
"""The limit on the search for an account's identity."""

type AccountRow = Match | MatchChange | HistoryEntry | LabelRecord | Alike | Identity | DuplicateGroup
"""A row that refers to one or more accounts."""


def read_summaries(deployment: Deployment, rows: Iterable[AccountRow]) -> dict[str, Card]:
    """Return the summaries of the accounts that `rows` refer to, by account name."""
    return deployment.get_account_summaries(sorted(_get_all_account_names(rows)))


def read_matches(deployment: Deployment, account_names: Iterable[str]) -> list[Match]:
    """Return the matches of these accounts."""
    return filter_by_type(
        Match, (row for name in account_names for row in deployment.get_account_rows("matches", name))
    )


def read_identities(deployment: Deployment, identity_ids: list[str]) -> list[Identity]:
    """Return the identities of those `identity_ids` that exist."""
    return filter_by_type(Identity, deployment.get_rows("identities", identity_ids).values())


def find_identities(deployment: Deployment, account_name: str, matches: list[Match]) -> list[Identity]:
    """Return the identities that contain the account, given its `matches`.

    An identity's id derives from one of its accounts, so this searches the match graph breadth-first for it.
    """
    visited_names: set[str] = set()
    while frontier := _get_all_account_names(matches) - visited_names:
        identities = [
            identity
            for identity in read_identities(deployment, compute_possible_ids(frontier))
            if any(f"{member.network}/{member.account}" == account_name for member in identity.accounts)
        ]
        if identities:
            return identities
        visited_names |= frontier
        if len(visited_names) > MAX_VISITED_ACCOUNTS:
            break
        matches = read_matches(deployment, frontier)
    return []


def filter_by_type[Row](row_type: type[Row], rows: Iterable[Value]) -> list[Row]:
    """Return the `rows` of `row_type`."""
    return [row for row in rows if isinstance(row, row_type)]


def filter_visible[Row: AccountRow](rows: list[Row], summaries: dict[str, Card]) -> list[Row]:
    """Return the rows whose accounts all have a summary."""
    return [row for row in rows if all(name in summaries for name in _list_account_names(row))]


def _get_all_account_names(rows: Iterable[AccountRow]) -> set[str]:
    return {name for row in rows for name in _list_account_names(row)}


def _list_account_names(row: AccountRow) -> list[str]:
    """Return the "network/account" names of the accounts that `row` refers to."""
    if isinstance(row, Identity):
        return [f"{member.network}/{member.account}" for group in (row.accounts, *row.left_out) for member in group]
    if isinstance(row, DuplicateGroup):
        return [f"{row.network}/{account}" for account in row.accounts]
    if isinstance(row, Alike):
        return [f"{row.network}/{row.account}"]
    return [f"{row.network}/{row.account}", f"{row.other_network}/{row.other_account}"]
