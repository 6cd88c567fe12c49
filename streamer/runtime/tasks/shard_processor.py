"""The process that owns a worker's shards: it applies their changelogs, extracts features and writes checkpoints."""

import logging
import math
import time
from collections.abc import Callable, Iterable
from contextlib import closing

import msgspec
import numpy as np

from streamer.arrays.types import AccountIndices
from streamer.engine.feature_extraction import extract_changed_features
from streamer.runtime.common import failpoints, garbage_collection
from streamer.runtime.common.batch_size import AdaptiveBatchSize
from streamer.runtime.execution.cpu_timer import CpuTimer
from streamer.runtime.execution.retry import RetryHandler, open_store_with_retry
from streamer.runtime.execution.rpc import NO_RESPONSE, RpcServer
from streamer.runtime.group.roles import SharedRoles
from streamer.runtime.recovery import bootstrap
from streamer.runtime.storage import changelog, task_status
from streamer.runtime.storage.erasure_log import commit_erasures
from streamer.runtime.storage.fencing import Fence
from streamer.runtime.storage.notifications import MATCH_CHANNEL, SHARD_CHANNEL, notify_channels
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.runtime.tasks.messages import (
    ControlState,
    FeatureBatch,
    FeatureSubscription,
    Priority,
    read_control_state,
)
from streamer.runtime.tasks.model_cache import ModelCache
from streamer.runtime.tasks.shard_task import ShardTask
from streamer.scoring.model import Model
from streamer.settings import Settings
from streamer.state.account_features import AccountFeatures
from streamer.state.attributes import LABEL_PREFIX
from streamer.state.event_encoder import EventEncoder

LOW_PRIORITY_BATCH_SECONDS = 0.06
"""The time budget of a batch of low-priority accounts. RPC requests and high-priority changes wait for its end."""
FLUSH_BATCH_SECONDS = 0.2
"""The time budget of a batch for a flush round."""
MIN_BATCH_SIZE = 128
MAX_BATCH_SIZE = 16_384
MAX_QUEUED_BATCHES = 4
"""With this many batches in the feature queue, low-priority changes stay in the backlogs, where they coalesce."""
FULL_QUEUE_WAIT_SECONDS = 0.02
"""The interval at which a full feature queue is polled."""
MAINTENANCE_BUDGET_SECONDS = 0.02
STATUS_INTERVAL_SECONDS = 0.5
MAX_IDLE_WAIT_SECONDS = 0.25

log = logging.getLogger(__name__)


def run(settings: Settings, roles: SharedRoles) -> None:
    """Process the shards of `roles` forever, reloading them after each recoverable error."""
    store = open_store_with_retry(settings)
    retry_handler = RetryHandler(store.settings, "keeping the shards")
    cpu_timer = CpuTimer("shards")
    while True:
        with retry_handler:
            _process_shards(store, roles, cpu_timer)
        garbage_collection.release_memory()


def _process_shards(store: StateStore, roles: SharedRoles, cpu_timer: CpuTimer) -> None:
    processor = ShardProcessor(store, roles, cpu_timer)
    with closing(RpcServer(store, SHARD_CHANNEL, processor.handle_request)) as rpc_server:
        while True:
            has_more_work = processor.run_iteration(rpc_server.serve_requests)
            idle_seconds = min(MAX_IDLE_WAIT_SECONDS, store.settings.staleness / 8)
            if processor.is_queue_full:
                idle_seconds = min(idle_seconds, FULL_QUEUE_WAIT_SECONDS)
            rpc_server.wait_for_notification(0 if has_more_work else idle_seconds)


class ShardProcessor:
    """Runs a ShardTask for each shard that is assigned to a worker.

    After any error its state in memory is ahead of Redis, so it must be replaced by a new instance.
    """

    def __init__(self, store: StateStore, roles: SharedRoles, cpu_timer: CpuTimer) -> None:
        self._store = store
        self._roles = roles
        self._cpu_timer = cpu_timer
        self._fence = Fence(store)
        self._encoder = EventEncoder(bootstrap.get_hash_secret(store))
        self.is_queue_full = False  # Whether the feature queue was full in the latest iteration.
        self._tasks: list[ShardTask] = []
        self._models: dict[str, Model] = {}
        self._model_cache = ModelCache(store)
        self._written_statuses: dict[int, bytes] = {}  # By shard index.
        self._status_write_time = 0.0
        # By whether the subscription has low priority, and whether any has. A flush round costs more per account.
        self._batch_sizes = {
            (True, True): AdaptiveBatchSize(LOW_PRIORITY_BATCH_SECONDS, MIN_BATCH_SIZE, MAX_BATCH_SIZE),
            (False, True): AdaptiveBatchSize(LOW_PRIORITY_BATCH_SECONDS, MIN_BATCH_SIZE, MAX_BATCH_SIZE),
            (False, False): AdaptiveBatchSize(FLUSH_BATCH_SECONDS, MIN_BATCH_SIZE, MAX_BATCH_SIZE),
        }

    def run_iteration(self, serve_requests: Callable[[], None]) -> bool:
        """Run each phase once, calling `serve_requests` between phases. Returns whether work remains."""
        self._update_assignment()
        # Read before the changelogs, so that catching up covers every entry that precedes the control state.
        control_state = read_control_state(self._store)
        self._models = self._model_cache.load_models(control_state)
        has_more_entries = self._apply_changelogs(control_state)
        has_more_features = self._send_features(control_state, serve_requests)
        serve_requests()
        has_more_maintenance = self._run_maintenance(control_state)
        self._tasks = self._tasks[1:] + self._tasks[:1]  # Round-robin, as the first task gets each budget first.
        return has_more_entries or has_more_features or has_more_maintenance

    def handle_request(self, method: str, account_name: str) -> object:
        """Return an account's interest timeline, the only RPC method, or NO_RESPONSE if its shard is not owned."""
        from streamer.topics.timeline import build_timeline

        key = self._encoder.compute_account_key(*account_name.split("/", 1))
        for task in self._tasks:
            if task.shard_index == key % self._store.settings.shards and self._models:
                account_index = task.shard.key_index.get_index(key)
                model = next(iter(self._models.values()))
                return build_timeline(task.shard, account_index, model) if account_index >= 0 else []
        return NO_RESPONSE

    def _update_assignment(self) -> None:
        """Drop the tasks of revoked shards, and acquire and load the newly assigned shards."""
        store = self._store
        shard_count = store.settings.shards
        owned_indices = {task.shard_index for task in self._tasks}
        assigned_indices = self._roles.shards if self._roles.has_lease else self._roles.shards & owned_indices
        if assigned_indices == owned_indices:
            return
        self._tasks = [task for task in self._tasks if task.shard_index in assigned_indices]
        self._fence.set_roles({f"shard {index}" for index in assigned_indices})
        statuses = task_status.read_shard_statuses(store, shard_count)
        self._written_statuses = {}
        self._tasks += [ShardTask(store, index, statuses[index]) for index in sorted(assigned_indices - owned_indices)]
        account_count = sum(len(task.shard) for task in self._tasks)
        log.info("processing %d shards, with %s accounts", len(assigned_indices), f"{account_count:,}")

    def _apply_changelogs(self, control_state: ControlState) -> bool:
        """Apply the next entries of each changelog and update the backlogs. Returns whether entries may remain."""
        read_ids = {task.shard_index: task.read_id for task in self._tasks}
        entries_by_shard = changelog.read_next_entries(self._store, read_ids)
        labelled_keys: list[int] = []
        has_more_entries = False
        for task in self._tasks:
            entries = list(entries_by_shard.pop(task.shard_index, ()))
            labelled_keys += _find_labelled_keys(entries)
            has_more_entries |= task.receive_entries(entries, control_state)
        self._commit_entry_erasures()
        server_time = self._store.get_server_time()
        for task in self._tasks:
            task.update_backlogs(control_state, np.array(labelled_keys, np.int64), server_time)
        return has_more_entries

    def _commit_entry_erasures(self) -> None:
        """Broadcast the entries of the accounts just erased to every shard, which may hold quotations of them.

        It must precede a checkpoint, which discards those entries.
        """
        erased_entries = [entry for task in self._tasks for entry in task.shard.pop_erased_entries()]
        if erased_entries:
            commit_erasures(self._store, self._encoder.build_entry_erasures(erased_entries))

    def _send_features(self, control_state: ControlState, serve_requests: Callable[[], None]) -> bool:
        """Send each subscription all high-priority accounts and a batch of the others.

        Returns whether any low-priority account was sent, so that more may remain.
        """
        store = self._store
        transaction = Transaction()
        for subscription in control_state.subscriptions:
            self._enqueue_high_priority_batch(transaction, subscription)
        for task in self._tasks:
            task.event_sent_time = 0
        self._commit_features(transaction)
        serve_requests()

        self.is_queue_full = store.redis.llen(store.keys.feature_queue) >= MAX_QUEUED_BATCHES
        if self.is_queue_full:
            return False
        transaction = Transaction()
        has_more_accounts = False
        is_serving = any(subscription.min_priority == Priority.LOW for subscription in control_state.subscriptions)
        for subscription in control_state.subscriptions:
            has_more_accounts |= self._enqueue_low_priority_batch(transaction, subscription, is_serving)
        self._commit_features(transaction)
        return has_more_accounts

    def _enqueue_high_priority_batch(self, transaction: Transaction, subscription: FeatureSubscription) -> None:
        selections = [
            (task, task.get_backlog(subscription).select_high_priority_accounts(subscription.min_priority))
            for task in self._tasks
        ]
        self._enqueue_batch(transaction, subscription, selections, is_high_priority=True)

    def _enqueue_low_priority_batch(
        self, transaction: Transaction, subscription: FeatureSubscription, is_serving: bool
    ) -> bool:
        """Enqueue as many accounts as the time budget allows, which is short if `is_serving`. Returns whether any was.

        Each extraction has a fixed cost, so the batch takes all it can from one shard before the next, beginning with
        the shard that has the oldest change.
        """
        min_priority = subscription.min_priority
        batch_size = self._batch_sizes[min_priority == Priority.LOW, is_serving]
        limit = batch_size.begin_batch()
        account_count = 0
        selections = []
        for task in sorted(
            self._tasks, key=lambda task: task.get_backlog(subscription).get_next_accept_time(min_priority)
        ):
            if account_count < limit:
                indices = task.get_backlog(subscription).select_low_priority_accounts(
                    min_priority, limit - account_count
                )
                selections.append((task, indices))
                account_count += len(indices)
        self._enqueue_batch(transaction, subscription, selections, is_high_priority=False)
        batch_size.end_batch(account_count)
        return account_count > 0

    def _enqueue_batch(
        self,
        transaction: Transaction,
        subscription: FeatureSubscription,
        selections: list[tuple[ShardTask, AccountIndices]],
        *,
        is_high_priority: bool,
    ) -> None:
        """Extract the changed features of each task's selected accounts, and enqueue them as one batch."""
        model = self._models[subscription.model_id]
        parts = []
        oldest_time = math.inf
        for task, account_indices in selections:
            if len(account_indices):
                changes = task.pop_changes(subscription, account_indices)
                parts.append(extract_changed_features(task.shard, account_indices, changes, model))
                oldest_time = min(oldest_time, float(changes["accept_time"].min()))
        flushed_shards = [
            task.shard_index
            for task in self._tasks
            if task.get_backlog(subscription).try_finish_flush(subscription.flush_round)
        ]
        if not parts and not flushed_shards:
            return
        sent_times = [task.event_sent_time for task in self._tasks if task.event_sent_time]
        batch = FeatureBatch(
            epoch_id=subscription.epoch_id,
            encoded_features=AccountFeatures.concatenate(parts).encode() if parts else b"",
            is_high_priority=is_high_priority,
            event_sent_time=min(sent_times, default=0),
            flush_round=subscription.flush_round,
            flushed_shards=flushed_shards,
            oldest_change_time=oldest_time if oldest_time < math.inf else 0,
        )
        transaction.add_command("RPUSH", self._store.keys.feature_queue, msgspec.msgpack.encode(batch))
        notify_channels(self._store, transaction, MATCH_CHANNEL)

    def _commit_features(self, transaction: Transaction) -> None:
        if transaction.commands:
            failpoints.trigger_failpoint("sketched")
            self._commit_transaction(transaction)

    def _run_maintenance(self, control_state: ControlState) -> bool:
        """Run the tasks' maintenance within its time budget, and write their statuses. Returns whether any remains."""
        transaction = Transaction()
        deadline = time.monotonic() + MAINTENANCE_BUDGET_SECONDS
        previous_ids = self._get_acknowledged_ids()
        has_more_maintenance = False
        for task in self._tasks:
            has_more_maintenance |= task.run_maintenance(control_state, transaction, deadline)
        has_new_acknowledgement = self._get_acknowledged_ids() != previous_ids
        if has_new_acknowledgement or time.monotonic() - self._status_write_time > STATUS_INTERVAL_SECONDS:
            self._write_statuses(transaction)
        if has_new_acknowledgement:
            notify_channels(self._store, transaction, MATCH_CHANNEL)
        if transaction.commands:
            self._commit_transaction(transaction)
        return has_more_maintenance

    def _get_acknowledged_ids(self) -> list[tuple[int, int]]:
        return [(task.status.statistics_request_id, task.status.checkpoint_id) for task in self._tasks]

    def _write_statuses(self, transaction: Transaction) -> None:
        """Add the statuses that have changed to `transaction`."""
        self._fence.check_ownership()
        for task in self._tasks:
            task.refresh_status()
            encoded_status = msgspec.json.encode(task.status)
            if encoded_status != self._written_statuses.get(task.shard_index):
                self._written_statuses[task.shard_index] = encoded_status
                task_status.write_status(self._store, transaction, task.shard_index, task.status)
        self._status_write_time = time.monotonic()

    def _commit_transaction(self, transaction: Transaction) -> None:
        self._cpu_timer.write_totals(self._store, transaction)
        self._fence.commit(transaction)


def _find_labelled_keys(entries: Iterable[changelog.ChangelogEntry]) -> list[int]:
    """Return the keys of the accounts that the labels in `entries` refer to."""
    updates = (update for entry in entries for update in entry.updates.attribute_updates)
    return [update.referenced_key for update in updates if update.field.startswith(LABEL_PREFIX)]
