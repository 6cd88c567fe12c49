"""Checks that a table of known pairs refers to accounts in the rest of the input."""

from collections.abc import Callable

import numpy as np

from streamer.arrays.types import AccountKeys
from streamer.decoding import EventDecoder
from streamer.errors import UsageError
from streamer.events import Label
from streamer.state.attributes import LABEL_PREFIX, decode_attributes
from streamer.state.shard import Shard


def validate_labels(file_name: str, records: list[bytes], shard: Shard, compute_key: Callable[[str, str], int]) -> None:
    """Raise `UsageError` if no account on one side of the labels in `records` has other data in `shard`.

    Such a table has the wrong ids or the wrong network. `compute_key` maps a network and an id to an account key.
    """
    labels = [
        event for event in EventDecoder(duplicate_networks=None).decode(records).events if isinstance(event, Label)
    ]
    if not labels:
        return
    left_accounts = [(label.network, label.account) for label in labels]
    right_accounts = [(label.other_network, label.other_account) for label in labels]
    for accounts in (left_accounts, right_accounts):
        keys = np.array([compute_key(network, account) for network, account in accounts], np.int64)
        if not _has_non_label_data(keys, shard):
            network, account = accounts[0]
            raise UsageError(
                f"{file_name}: the known pairs name no account in the data on one side, such as {account!r} of "
                f"{network!r}. Check the networks, the order of the columns, and that they hold ids, not handles"
            )


def _has_non_label_data(keys: AccountKeys, shard: Shard) -> bool:
    """Return whether any of the accounts has attributes, follows or entries, or is followed or interacted with."""
    account_indices = shard.key_index.get(keys)
    account_indices = np.unique(account_indices[account_indices >= 0])
    for index in account_indices.tolist():
        if any(not name.startswith(LABEL_PREFIX) for name in decode_attributes(shard.attributes[index])):
            return True
    return bool(
        shard.get_followed_keys(account_indices).size.any()
        or shard.get_windows(account_indices).entries.size.any()
        or np.isin(keys, shard.get_followed_keys(shard.get_all_indices()).data).any()
        or np.isin(keys, shard.get_interaction_targets(shard.get_all_indices()).data).any()
    )
