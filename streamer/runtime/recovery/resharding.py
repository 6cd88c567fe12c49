"""Changes the shard count of the stored state, while no worker runs.

Each old shard is copied to staging changelogs and then deleted, and one transaction makes those the new changelogs.
Applying updates is idempotent, so a resumed run can copy a shard again. The workers then write new snapshots.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from itertools import batched

import numpy as np
from msgspec.structs import replace

from streamer.errors import StreamerError, UsageError
from streamer.runtime.common import failpoints
from streamer.runtime.common.errors import StateConflictError
from streamer.runtime.common.topic_roles import SHARD_TASKS_ROLE
from streamer.runtime.kafka import topics
from streamer.runtime.recovery import bootstrap
from streamer.runtime.recovery.deployment_settings import has_running_worker
from streamer.runtime.recovery.migrations import migrate_state
from streamer.runtime.storage import changelog
from streamer.runtime.storage.checkpoint import StoredShard
from streamer.runtime.storage.erasure_log import ErasureLog, enqueue_erasures
from streamer.runtime.storage.fencing import Fence
from streamer.runtime.storage.shard_count import SHARD_COUNT_FIELD, TARGET_COUNT_FIELD, get_retired_field
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.settings import Settings
from streamer.state.event_encoder import EventEncoder
from streamer.state.shard import Shard
from streamer.state.update_batch import UpdateBatch

_ACCOUNTS_PER_COMMIT = 5000
_STAGING_SUFFIX = ":staging"


def reshard_state(settings: Settings, report_progress: Callable[[int, int], object]) -> int:
    """Divide the stored accounts into `settings.shards` shards, or resume doing so. Returns the previous count.

    `report_progress` gets the number of old shards that are copied, and their total.
    """
    # Without a window no entry is dropped, whatever the deployment's settings are.
    with closing(StateStore(replace(settings, window="all", max_age="all"))) as store:
        metadata = bootstrap.read_existing_metadata(store)
        old_count = int(metadata[SHARD_COUNT_FIELD])
        target_count = int(metadata.get(TARGET_COUNT_FIELD, settings.shards))
        if target_count != settings.shards:
            raise UsageError(f"a reshard is not complete: first run `streamer reshard --shards {target_count}`")
        try:
            if old_count != target_count:
                if TARGET_COUNT_FIELD not in metadata:
                    _begin_reshard(store, old_count)
                _Resharder(store).move_shards(old_count, report_progress)
        except StateConflictError as error:
            raise StreamerError(
                f"another process changed the state in {store.description}, or Redis lost writes: {error}. "
                "Run the command again to resume"
            ) from None
        return old_count


def _begin_reshard(store: StateStore, old_count: int) -> None:
    """Lock out all workers, including any that is only suspended."""
    if has_running_worker(store):
        raise UsageError(f"workers are running on {store.description}: stop them all, and run the command again")
    migrate_state(store)
    topics.ensure_topics(store.settings, SHARD_TASKS_ROLE)
    topics.ensure_shard_partitions(store.settings)
    keys = store.keys
    transaction = Transaction()
    transaction.add_precondition(old_count, "HGET", keys.metadata, SHARD_COUNT_FIELD)
    transaction.add_precondition("", "HGET", keys.metadata, TARGET_COUNT_FIELD)
    fields = {TARGET_COUNT_FIELD: store.settings.shards, get_retired_field(old_count): ""}
    transaction.set_hash_fields(keys.metadata, fields.items())
    transaction.add_command("DEL", keys.fences, keys.task_statuses, keys.control_state, keys.feature_queue)
    store.commit(transaction)


class _Resharder:
    """Moves the accounts of a reshard that has begun. Its fence stops a concurrent run, and detects lost writes."""

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._new_count = store.settings.shards
        self._encoder = EventEncoder(bootstrap.get_hash_secret(store))
        self._erasure_log = ErasureLog(store)
        self._fence = Fence(store)
        transaction = Transaction()
        transaction.add_precondition(self._new_count, "HGET", store.keys.metadata, TARGET_COUNT_FIELD)
        self._fence.commit(transaction, acquired_roles=["reshard"])

    def move_shards(self, old_count: int, report_progress: Callable[[int, int], object]) -> None:
        """Move each old shard that still has data, and activate the new shards."""
        for shard_index in range(old_count):
            report_progress(shard_index, old_count)
            shard = self._load_shard(shard_index)
            self._copy_accounts(shard)
            self._copy_account_names(shard_index)
            failpoints.trigger_failpoint(failpoints.RESHARD_FAILPOINT)
            self._delete_shard(shard_index, shard)
        self._copy_erasures()
        self._activate_shards()

    def _load_shard(self, shard_index: int) -> Shard:
        """Return an old shard. The snapshot is applied first, so that an erase in the changelog finds its entries."""
        store = self._store
        stored_shard = StoredShard(store, shard_index)
        for entry in changelog.iterate_entries(store, shard_index, changelog.get_last_id(store, shard_index)):
            stored_shard.apply_entry(entry)
        return stored_shard.shard

    def _copy_accounts(self, shard: Shard) -> None:
        for start in range(0, len(shard), _ACCOUNTS_PER_COMMIT):
            updates = shard.export_accounts(np.arange(start, min(start + _ACCOUNTS_PER_COMMIT, len(shard))))
            transaction = Transaction()
            for new_index, shard_updates in updates.split_by_shard(self._new_count).items():
                changelog.append_entry(transaction, self._get_staging_changelog_key(new_index), shard_updates)
            self._fence.commit(transaction)

    def _copy_account_names(self, shard_index: int) -> None:
        """Copy the record of which accounts are in the search index. It includes those that await removal from it."""
        keys = self._store.keys
        names = self._store.redis.hscan_iter(keys.get_account_names_key(shard_index), count=_ACCOUNTS_PER_COMMIT)
        for name_batch in batched(names, _ACCOUNTS_PER_COMMIT, strict=False):
            items_by_shard = defaultdict(list)
            for account_key, name in name_batch:
                items_by_shard[int(account_key) % self._new_count].append((account_key, name))
            transaction = Transaction()
            for new_index, items in items_by_shard.items():
                transaction.set_hash_fields(keys.get_account_names_key(new_index) + _STAGING_SUFFIX, items)
            self._fence.commit(transaction)

    def _delete_shard(self, shard_index: int, shard: Shard) -> None:
        """Delete an old shard, and log the entries that the erases in its changelog dropped, as its owner would."""
        keys = self._store.keys
        transaction = Transaction()
        self._erasure_log.begin_transaction(transaction)
        entry_erasures = self._encoder.build_entry_erasures(shard.pop_erased_entries())
        new_rows, _ = self._erasure_log.append_rows(transaction, entry_erasures)
        enqueue_erasures(self._store, transaction, new_rows)
        for get_key in (keys.get_changelog_key, keys.get_segments_key, keys.get_account_names_key):
            transaction.add_command("UNLINK", get_key(shard_index))
        self._fence.commit(transaction)

    def _copy_erasures(self) -> None:
        """Give every new shard all erasures."""
        self._erasure_log.read_new_rows()
        updates = UpdateBatch.from_erasures(self._erasure_log.erasures.rows)
        for new_index in range(self._new_count if len(updates) else 0):
            transaction = Transaction()
            changelog.append_entry(transaction, self._get_staging_changelog_key(new_index), updates)
            self._fence.commit(transaction)

    def _activate_shards(self) -> None:
        keys = self._store.keys
        transaction = Transaction()
        for new_index in range(self._new_count):
            for key in (keys.get_changelog_key(new_index), keys.get_account_names_key(new_index)):
                if self._store.redis.exists(key + _STAGING_SUFFIX):
                    transaction.add_command("RENAME", key + _STAGING_SUFFIX, key)
        transaction.set_hash_fields(keys.metadata, [(SHARD_COUNT_FIELD, self._new_count)])
        transaction.add_command("HDEL", keys.metadata, TARGET_COUNT_FIELD, get_retired_field(self._new_count))
        self._fence.commit(transaction)

    def _get_staging_changelog_key(self, new_index: int) -> str:
        return self._store.keys.get_changelog_key(new_index) + _STAGING_SUFFIX
