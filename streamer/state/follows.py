"""Follow records. An unfollow is kept as a tombstone, so that the state does not depend on arrival order."""

import numpy as np

from streamer.arrays import Ragged, argsort_stable, kernel
from streamer.arrays.types import AccountIndices

FOLLOW_DTYPE = np.dtype([("target", "i8"), ("time", "i8"), ("ended", "?")])
"""The followed account's key, the event's time, and whether it is an unfollow. The field names are stored."""
_MIN_VERSION = -(2**63)


@kernel
def compact_follows(follows: Ragged, account_indices: AccountIndices) -> None:
    """Reduce each account's row, in place, to the latest record for each target, sorted by target.

    At equal times the unfollow wins.
    """
    for account_index in account_indices:
        start = follows.start[account_index]
        count = follows.size[account_index]
        is_canonical = True
        for i in range(start + 1, start + count):
            is_canonical &= follows.data[i - 1]["target"] < follows.data[i]["target"]
        if is_canonical:
            continue

        targets = np.empty(count, np.int64)
        versions = np.empty(count, np.int64)  # The time, with the "ended" flag as one more low bit.
        for i in range(count):
            follow = follows.data[start + i]
            targets[i] = follow["target"]
            versions[i] = 2 * follow["time"] + follow["ended"]

        target_order = argsort_stable(targets)
        kept_count = 0
        latest_version = _MIN_VERSION
        for position in range(count):
            i = target_order[position]
            latest_version = max(latest_version, versions[i])
            if position + 1 == count or targets[target_order[position + 1]] != targets[i]:
                follow = follows.data[start + kept_count]
                follow["target"] = targets[i]
                follow["time"] = latest_version >> 1
                follow["ended"] = latest_version & 1
                kept_count += 1
                latest_version = _MIN_VERSION
        follows.size[account_index] = kept_count
