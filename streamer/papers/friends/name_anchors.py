"""Anchor links from names: two accounts that are the only ones on their networks with one rare handle or name."""

from collections import Counter

import numpy as np

from streamer.arrays import Ragged
from streamer.arrays.types import AccountIndices, Indices
from streamer.comparison.declared_links.exact_names import is_rare_name, read_names
from streamer.state.account_registry import AccountRegistry


def find_name_anchors(
    registry: AccountRegistry, name_hashes: Ragged, first_accounts: AccountIndices, second_accounts: AccountIndices
) -> Indices:
    """Return two rows: indices in `first_accounts`, and those in `second_accounts` of the accounts with their names.

    `name_hashes` has each account's row from `ExactNameIndex.hash_names`. An account whose handle and display name
    lead to different accounts gets no anchor link, and neither does one that is not discoverable.
    """
    first_holders = _find_sole_holders(name_hashes.take(first_accounts))
    second_holders = _find_sole_holders(name_hashes.take(second_accounts))
    pairs = set()
    for name_hash in first_holders.keys() & second_holders.keys():
        first, name_index = first_holders[name_hash]
        second, _ = second_holders[name_hash]
        if registry.is_discoverable[[first_accounts[first], second_accounts[second]]].all():
            name = read_names(registry.get_profile(first_accounts[first]))[name_index]
            if is_rare_name(name):
                pairs.add((first, second))
    first_counts = Counter(first for first, _ in pairs)
    second_counts = Counter(second for _, second in pairs)
    anchors = sorted((first, second) for first, second in pairs if first_counts[first] == second_counts[second] == 1)
    return np.array(anchors, np.int64).reshape(-1, 2).T.copy()


def _find_sole_holders(name_hashes: Ragged) -> dict[int, tuple[int, int]]:
    """Return, for each hash other than 0 that exactly one row has, that row and the hash's index in it."""
    positions = np.flatnonzero(name_hashes.data)
    rows = name_hashes.get_row_indices()[positions]
    columns = (name_hashes.data[positions], rows, positions - name_hashes.start[rows])
    holders: dict[int, tuple[int, int]] = {}
    shared_hashes = set()
    for name_hash, row, name_index in zip(*(column.tolist() for column in columns), strict=True):
        holder_row, _ = holders.setdefault(name_hash, (row, name_index))
        if holder_row != row:
            shared_hashes.add(name_hash)
    return {name_hash: holder for name_hash, holder in holders.items() if name_hash not in shared_hashes}
