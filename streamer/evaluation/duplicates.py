"""Scores groups of duplicates against the true owners of the accounts."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from math import comb

from msgspec import Struct

from streamer.evaluation.ground_truth import AccountRef
from streamer.outputs import DuplicateGroup


class DuplicateMetrics(Struct):
    """The accuracy of one network's groups. The ratios are of pairs of accounts, and None if they are undefined."""

    groups: int
    pairs: int
    precision: float | None
    recall: float | None
    f1: float | None


def list_duplicate_networks(entities: Mapping[AccountRef, str]) -> list[str]:
    """Return the networks on which some entity has several accounts."""
    account_counts = Counter((account.network, entity) for account, entity in entities.items())
    return sorted({network for (network, _), count in account_counts.items() if count > 1})


def score_duplicates(
    groups: Iterable[DuplicateGroup], entities: Mapping[AccountRef, str], network: str
) -> DuplicateMetrics:
    """Return the metrics of the groups on `network`. An account that `entities` lacks has an owner of its own."""
    members = [
        (group.id, AccountRef(network, account))
        for group in groups
        if group.network == network
        for account in group.accounts
    ]
    grouped_count = _count_equal_pairs(group_id for group_id, _ in members)
    correct_count = _count_equal_pairs((group_id, entities.get(account, account)) for group_id, account in members)
    true_count = _count_equal_pairs(entity for account, entity in entities.items() if account.network == network)
    return DuplicateMetrics(
        groups=len({group_id for group_id, _ in members}),
        pairs=grouped_count,
        precision=correct_count / grouped_count if grouped_count else None,
        recall=correct_count / true_count if true_count else None,
        f1=2 * correct_count / (grouped_count + true_count) if grouped_count + true_count else None,
    )


def _count_equal_pairs(values: Iterable[Hashable]) -> int:
    return sum(comb(count, 2) for count in Counter(values).values())
