"""A bounded sample of accounts for fitting a vocabulary. It does not depend on arrival order or on sharding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamer.arrays.types import AccountIndices, Indices
from streamer.state.shard import Shard


class AccountSample(NamedTuple):
    """Sampled accounts, by shard. `key_order` sorts the concatenation of all shards' accounts by key."""

    indices_by_shard: list[tuple[Shard, AccountIndices]]
    key_order: Indices


def sample_accounts(shards: Sequence[Shard], max_accounts: int, max_tokens: int) -> AccountSample:
    """Return accounts that have text, smallest key first, until `max_accounts` or `max_tokens` is reached."""
    keys = np.concatenate([shard.key_index.keys for shard in shards])
    shard_numbers = np.repeat(np.arange(len(shards)), [len(shard) for shard in shards])
    account_indices = np.concatenate([shard.get_all_indices() for shard in shards])
    token_counts = np.concatenate([shard.get_token_counts() for shard in shards])

    author_rows = np.flatnonzero(token_counts)
    sampled_rows = author_rows[np.argsort(keys[author_rows])[:max_accounts]]
    preceding_token_counts = np.cumsum(token_counts[sampled_rows]) - token_counts[sampled_rows]
    sampled_rows = np.sort(sampled_rows[preceding_token_counts < max_tokens])
    indices_by_shard = []
    for shard_number, shard in enumerate(shards):
        rows = sampled_rows[shard_numbers[sampled_rows] == shard_number]
        indices_by_shard.append((shard, account_indices[rows]))
    return AccountSample(indices_by_shard, np.argsort(keys[sampled_rows]))
