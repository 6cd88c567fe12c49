"""The stored shard count, and the guard that keeps a worker with an earlier count from writing after a reshard."""

from collections.abc import Mapping

from streamer.errors import UsageError
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction

SHARD_COUNT_FIELD = "shards"
"""A field of the metadata hash: the number of shards."""
TARGET_COUNT_FIELD = "resharding"
"""A field of the metadata hash: the new number of shards, while a reshard has begun and is not complete."""


def get_retired_field(shard_count: int) -> str:
    """Return the metadata field that exists once a reshard away from `shard_count` has begun."""
    return f"retired_shards/{shard_count}"


def require_current_count(store: StateStore, transaction: Transaction) -> None:
    """Make `transaction` fail if a reshard has retired the count in the setting `shards`."""
    transaction.add_precondition(0, "HEXISTS", store.keys.metadata, get_retired_field(store.settings.shards))


def get_stored_count(store: StateStore, metadata: Mapping[str, str]) -> int:
    """Return the shard count in `metadata`. Raises UsageError if a reshard is not complete."""
    if target_count := metadata.get(TARGET_COUNT_FIELD):
        raise UsageError(
            f"the state in {store.description} is being resharded. If that command has ended, "
            f"run `streamer reshard --shards {target_count}` to resume it"
        )
    return int(metadata[SHARD_COUNT_FIELD])


def check_shard_setting(store: StateStore, metadata: Mapping[str, str]) -> None:
    """Raise UsageError unless the setting `shards` is the count in `metadata`."""
    stored_count = get_stored_count(store, metadata)
    if stored_count != store.settings.shards:
        raise UsageError(
            f"`shards` is {store.settings.shards}, but the state in {store.description} has {stored_count}. "
            "Correct the setting, or change the state with `streamer reshard`"
        )
