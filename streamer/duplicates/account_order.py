"""Orders of accounts that depend only on their state, so that files and workers give the same result."""

import numpy as np
from xxhash import xxh3_128_hexdigest

from streamer.arrays.types import AccountIndices
from streamer.decoding import UNDATED
from streamer.state.account_registry import AccountRegistry


def sort_accounts(registry: AccountRegistry, account_indices: AccountIndices) -> AccountIndices:
    """Return the accounts in the order of their ids, the shorter first, so that numbers are in ascending order."""
    sort_keys = [(len(account_id), account_id) for account_id in registry.account_ids[account_indices].tolist()]
    return account_indices[np.array(sorted(range(len(sort_keys)), key=sort_keys.__getitem__), np.int64)]


def get_age_key(registry: AccountRegistry, account_index: int) -> tuple[int, int, str]:
    """Return a sort key that is smaller for an older profile. Undated profiles are in their order of arrival."""
    profile_time = registry.get_oldest_profile_time(account_index)
    account_id = registry.account_ids[account_index]
    tie_breaker = account_index if profile_time == UNDATED else len(account_id)
    return profile_time, tie_breaker, account_id


def compute_group_id(leader_name: str) -> str:
    """Return the id of the group whose first account has the name "network/account"."""
    return xxh3_128_hexdigest(f"duplicates/{leader_name}".encode())
