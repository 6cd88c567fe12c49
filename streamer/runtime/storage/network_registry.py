"""The set of network names that have accounts. It bounds their number; a name is released with its last account.

A census finds the unused names without pausing ingestion: the ingest processors record every name that they commit
after its start, and the shards report the names that they hold once they have applied all earlier commits.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress

from streamer.runtime.common.errors import StateConflictError
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.task_status import ShardTaskStatus
from streamer.runtime.storage.transaction import Transaction


def get_networks(store: StateStore) -> set[str]:
    """Return the registered network names."""
    return {name.decode() for name in store.redis.smembers(store.keys.networks)}


def register_networks(
    store: StateStore, transaction: Transaction, networks: Collection[str], registered_networks: set[str]
) -> None:
    """Add the `networks` of a batch that was validated against `registered_networks`."""
    if not registered_networks.issuperset(networks):
        # Two concurrent batches must not exceed the limit on the number of networks together.
        transaction.add_precondition(len(registered_networks), "SCARD", store.keys.networks)
    for key in (store.keys.networks, store.keys.network_census):
        transaction.add_variadic_command("SADD", key, sorted(networks))


def begin_network_census(store: StateStore) -> None:
    """Start a census. Call it before requesting the shard statuses that `release_unused_networks` takes."""
    store.redis.delete(store.keys.network_census)


def release_unused_networks(
    store: StateStore, transaction: Transaction, shard_statuses: Iterable[ShardTaskStatus]
) -> None:
    """Remove the names that no shard holds and no ingest processor has committed since the census began."""
    keys = store.keys
    networks_in_use = {network for status in shard_statuses for network in status.networks}
    transaction.add_variadic_command("SADD", keys.network_census, sorted(networks_in_use))
    transaction.add_command("SINTERSTORE", keys.networks, keys.networks, keys.network_census)
    for network in get_networks(store) - networks_in_use:
        _delete_account_counter(store, network)


def _delete_account_counter(store: StateStore, network: str) -> None:
    """Delete the network's count of accounts, whose field holds its name, if that count is 0."""
    field = f"accounts/{network}"
    transaction = Transaction()
    transaction.add_precondition(0, "HGET", store.keys.counters, field)
    transaction.add_command("HDEL", store.keys.counters, field)
    with suppress(StateConflictError):
        store.commit(transaction)
