"""The process that holds a worker's pairs and scores them. On the leader it also matches and publishes."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import msgspec

from streamer.engine.linker import Linker
from streamer.engine.resolve import resolve_account
from streamer.errors import UsageError
from streamer.explanation import LabelQuery
from streamer.partition.channel import ChannelClosedError
from streamer.resolution import Resolution
from streamer.runtime.common import failpoints, garbage_collection
from streamer.runtime.execution.cpu_timer import CpuTimer
from streamer.runtime.execution.retry import RetryHandler, open_store_with_retry
from streamer.runtime.execution.rpc import NO_RESPONSE, RpcServer
from streamer.runtime.group.assignment import GroupAssignment
from streamer.runtime.group.member import GroupMember
from streamer.runtime.group.roles import SharedRoles
from streamer.runtime.output.erasure_cleanup import ErasureCleanup
from streamer.runtime.output.metadata_fields import LIVE_MODEL_FIELD
from streamer.runtime.output.tables import OutputTables
from streamer.runtime.recovery import bootstrap
from streamer.runtime.storage import outbox, task_status
from streamer.runtime.storage.counters import read_counters
from streamer.runtime.storage.fencing import Fence
from streamer.runtime.storage.notifications import MATCH_CHANNEL
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.runtime.tasks import messages
from streamer.runtime.tasks.coordinator import Coordinator
from streamer.runtime.tasks.epoch_channels import EpochLinkers, EpochRouter
from streamer.runtime.tasks.pending_times import PendingTimes
from streamer.runtime.tasks.training_scheduler import TrainingScheduler
from streamer.settings import Settings
from streamer.state.event_encoder import EventEncoder

SHORT_BUDGET_SECONDS = 0.02
"""The time budget of a batch of scoring or publishing. RPC requests and high-priority changes wait for its end."""
MEDIUM_BUDGET_SECONDS = 0.08
"""The budget while scoring falls behind. Larger batches cost less for each account, and use several cores."""
LONG_BUDGET_SECONDS = 0.3
"""The budget when throughput matters more than latency. See `_get_budget_seconds`."""
QUIET_PERIOD_SECONDS = 2
"""How long after an RPC request or a high-priority change a barrier keeps the short budget."""
OUTPUTS_PER_SECOND = 25_000
"""Converts a time budget to the size of a batch of outputs."""
MAX_OUTBOX_BATCHES = 64
"""With this many batches in the outbox, changes stay in the Linker, where they coalesce."""
MAX_FEATURE_BATCHES_PER_READ = 16
MAX_REPUBLISHED_KEYS = 2000
PUBLICATIONS_PER_STALENESS = 10
"""How often in each `staleness` outputs are published while scoring continues. Changes coalesce in between."""
STATUS_INTERVAL_SECONDS = 0.25
IDLE_WAIT_SECONDS = 0.1
_ERASED_ACCOUNT_NAME = ""
_THREAD_SWITCH_INTERVAL_SECONDS = 0.0002
"""After each kernel and Redis call, the loop waits up to this long for another thread to release the GIL."""


def run(settings: Settings, worker_name: str, roles: SharedRoles) -> None:
    """Join the group, and lead whenever it says so. Otherwise the threads of the EpochRouter do this worker's part."""
    sys.setswitchinterval(_THREAD_SWITCH_INTERVAL_SECONDS)
    member = GroupMember(settings, worker_name, roles)
    store = open_store_with_retry(settings)
    router = EpochRouter(store.settings, member)
    retry_handler = RetryHandler(store.settings, "matching")
    cpu_timer = CpuTimer("matching")
    while True:
        with retry_handler:
            assignment = member.wait_for_assignment()
            if not assignment.is_leader:
                _write_cpu_time(store, cpu_timer)
                time.sleep(IDLE_WAIT_SECONDS)
                continue
            with closing(EpochLinkers(store.settings, router, assignment)) as linkers:
                _run_as_leader(store, linkers, cpu_timer, partial(_has_assignment, member, assignment))
        garbage_collection.release_memory()


def _has_assignment(member: GroupMember, assignment: GroupAssignment) -> bool:
    return member.assignment == assignment


def _write_cpu_time(store: StateStore, cpu_timer: CpuTimer) -> None:
    transaction = Transaction()
    cpu_timer.write_totals(store, transaction)
    if transaction.commands:
        store.commit(transaction)


def _run_as_leader(
    store: StateStore, linkers: EpochLinkers, cpu_timer: CpuTimer, is_assignment_current: Callable[[], bool]
) -> None:
    """Run until the assignment ends. Every epoch ends with it, as the accounts may have other owners in the next."""
    try:
        with (
            closing(MatchProcessor(store, linkers, cpu_timer)) as processor,
            closing(RpcServer(store, MATCH_CHANNEL, processor.handle_request)) as rpc_server,
        ):
            while is_assignment_current():
                has_more_work = processor.run_iteration(rpc_server.serve_requests)
                rpc_server.wait_for_notification(0 if has_more_work else IDLE_WAIT_SECONDS)
    except ChannelClosedError:
        if is_assignment_current():
            raise


class _QueueSizes(NamedTuple):
    """The sizes of the match processor's inputs and outputs in Redis."""

    has_input_backlog: bool
    erasure_log_length: int
    feature_batch_count: int
    outbox_batch_count: int
    divergent_key_count: int


class MatchProcessor:
    """The leader's scoring and publishing loop. All its state is derived, so after any error create a new one."""

    def __init__(self, store: StateStore, linkers: EpochLinkers, cpu_timer: CpuTimer) -> None:
        self._store = store
        self._linkers = linkers
        self._cpu_timer = cpu_timer
        self._fence = Fence(store, task_status.MATCH_ROLE)
        self._secret = bootstrap.get_hash_secret(store)
        self._encoder = EventEncoder(self._secret)
        self._tables = OutputTables(store, self._fence.commit)
        self._training_scheduler = TrainingScheduler(store, self._fence, linkers)
        self._erasure_cleanup = ErasureCleanup(store, self._encoder)
        self._coordinator = Coordinator(store, linkers, self._tables, self._training_scheduler, self._erasure_cleanup)
        self._control_state = messages.ControlState()
        self._status = task_status.read_match_status(store)
        self._pending_times = PendingTimes(self._status.oldest_change_time)
        self._publish_time = 0.0
        self._status_check_time = 0.0
        self._event_count = 0
        self._event_count_time = -math.inf
        self._interactive_work_time = 0.0  # Of the last RPC request or high-priority publication.
        self._has_scored = False  # In the latest iteration.

    def run_iteration(self, serve_requests: Callable[[], None]) -> bool:
        """Process the high-priority changes and a batch of the others, calling `serve_requests` between phases.

        Returns whether there is more work to do at once.
        """
        coordinator = self._coordinator
        metadata = self._store.read_metadata()
        sizes = self._read_queue_sizes()
        is_cleanup_due = not coordinator.has_barrier and self._erasure_cleanup.is_barrier_due(sizes.erasure_log_length)
        if is_cleanup_due and not sizes.has_input_backlog:
            messages.request_barrier(self._store)
            metadata = self._store.read_metadata()
        self._training_scheduler.poll_trainer()
        self._update_control_state(metadata, sizes.has_input_backlog)
        self._linkers.close_other_epochs([epoch.id for epoch in coordinator.subscribed_epochs])
        self._pending_times.record_scoring(coordinator.epochs[0].linker.method)
        if sizes.feature_batch_count:
            self._apply_feature_batches(serve_requests)
        if sizes.feature_batch_count or time.monotonic() - self._event_count_time > STATUS_INTERVAL_SECONDS:
            self._event_count = self._count_accepted_events()
            self._event_count_time = time.monotonic()
        coordinator.update_hysteresis(self._event_count)

        can_publish = sizes.outbox_batch_count < MAX_OUTBOX_BATCHES
        self._score_high_priority()
        if can_publish:
            self._publish_high_priority()
        serve_requests()

        has_more_work = self._score_or_publish(can_publish)
        if can_publish and not self._has_scored and coordinator.is_up_to_date:
            has_more_work |= self._finalize_outputs(metadata, sizes.divergent_key_count)
        if has_more_work or sizes.feature_batch_count:
            return True
        return can_publish and bool(coordinator.epochs[0].high_priority_names)

    def handle_request(self, method: str, *arguments: str) -> object:
        """Serve an RPC method, from a partly built epoch if none is serving."""
        if not self._coordinator.epochs:
            return NO_RESPONSE
        linker = self._coordinator.epochs[0].linker
        self._interactive_work_time = time.monotonic()
        if method == "resolve":
            return self._resolve_account(linker, arguments)
        if method == "review":
            return linker.review(int(arguments[0]))
        if method == "labels":
            has_all_labels = self._coordinator.epochs[0].has_all_accounts
            return linker.list_labels(msgspec.convert(arguments[0], LabelQuery)) if has_all_labels else None
        keys = []
        for account_name in arguments:
            network, _, account = account_name.partition("/")
            keys.append(self._encoder.compute_account_key(network, account))
        return linker.explain(*keys) if method == "explain" else linker.describe(*keys)

    def close(self) -> None:
        """Stop any training."""
        self._training_scheduler.close()

    def _resolve_account(self, linker: Linker, json_events: Sequence[str]) -> Resolution | str:
        """Return the candidates for the events or, as a string, the reason why they are refused."""
        try:
            return resolve_account(linker, self._store.settings, self._secret, [*map(str.encode, json_events)])
        except UsageError as error:
            return str(error)

    def _read_queue_sizes(self) -> _QueueSizes:
        keys = self._store.keys
        pipeline = self._store.redis.pipeline(transaction=False)
        pipeline.exists(keys.backlog)
        pipeline.strlen(keys.erasures)
        pipeline.llen(keys.feature_queue)
        pipeline.llen(keys.outbox)
        pipeline.scard(keys.divergent_keys)
        backlog_key_count, *sizes = pipeline.execute()
        return _QueueSizes(bool(backlog_key_count), *sizes)

    def _count_accepted_events(self) -> int:
        event_counts = read_counters(self._store)["events"]
        return round(sum(count for label, count in event_counts.items() if label.endswith("/accepted")))

    def _update_control_state(self, metadata: dict[str, str], has_input_backlog: bool) -> None:
        """Update the coordinator, and store the control state and the live model's id if they have changed."""
        transaction = Transaction()
        control_state = self._coordinator.update_state(metadata, has_input_backlog)
        if control_state != self._control_state:
            messages.write_control_state(self._store, transaction, control_state)
            self._control_state = control_state
        epoch = self._coordinator.serving_epoch
        if epoch and epoch.model.id != metadata.get(LIVE_MODEL_FIELD):
            transaction.set_hash_fields(self._store.keys.metadata, [(LIVE_MODEL_FIELD, epoch.model.id)])
        self._commit_transaction(transaction)

    def _apply_feature_batches(self, serve_requests: Callable[[], None]) -> None:
        """Pop the next batches of the feature queue and apply them. Those for a discarded epoch are dropped."""
        epochs_by_id = {epoch.id: epoch for epoch in self._coordinator.subscribed_epochs}
        serving_epoch = self._coordinator.serving_epoch
        transaction = Transaction()
        transaction.add_command("LPOP", self._store.keys.feature_queue, MAX_FEATURE_BATCHES_PER_READ)
        for encoded_batch in self._fence.commit(transaction) or []:
            batch = messages.decode_feature_batch(encoded_batch)
            if batch.epoch_id in epochs_by_id:
                epochs_by_id[batch.epoch_id].apply_batch(batch)
            if not serving_epoch or batch.epoch_id == serving_epoch.id:  # It publishes those of its replacement too.
                self._pending_times.record_batch(batch.oldest_change_time)
            serve_requests()

    def _score_high_priority(self) -> None:
        coordinator = self._coordinator
        for epoch in coordinator.epochs:
            if epoch.high_priority_names:
                epoch.run_high_priority_step()
                failpoints.trigger_failpoint("scored")
        if coordinator.serving_epoch and coordinator.building_epoch:  # Only the serving epoch publishes them.
            coordinator.building_epoch.high_priority_names.clear()
            coordinator.building_epoch.event_sent_time = 0

    def _publish_high_priority(self) -> None:
        """Commit the outputs of the high-priority changes to the outbox, ahead of any other work."""
        coordinator = self._coordinator
        epoch = coordinator.epochs[0]
        if not epoch.high_priority_names:
            return
        self._interactive_work_time = time.monotonic()
        account_names = epoch.pop_high_priority_names()
        if _ERASED_ACCOUNT_NAME in account_names:  # An erased account must also leave the similar lists at once.
            self._publish_time = 0
        if coordinator.serving_epoch:
            outputs = coordinator.reconciler.pop_high_priority_outputs()
        else:
            outputs = coordinator.reconciler.pop_early_matches(account_names)
        transaction = Transaction()
        self._tables.publish_outputs(transaction, outputs, epoch.event_sent_time)
        epoch.event_sent_time = 0
        self._commit_transaction(transaction)

    def _score_or_publish(self, can_publish: bool) -> bool:
        """Score or publish one batch, alternating while both are due. Returns whether more of either may remain."""
        transaction = Transaction()
        should_publish = can_publish and self._is_publishing_due()
        has_scored_previously = self._has_scored
        budget_seconds = self._get_budget_seconds()
        if should_publish and has_scored_previously:
            self._has_scored = False
        else:
            self._has_scored = self._score_batch(budget_seconds)
        has_more_work = has_scored_previously or self._has_scored
        if should_publish and not self._has_scored:
            has_more_work |= self._publish_batch(transaction, budget_seconds)
        self._commit_transaction(transaction)
        return has_more_work

    def _get_budget_seconds(self) -> float:
        """Return the long budget while the outputs lag anyway, or while only a barrier is being waited for."""
        coordinator = self._coordinator
        is_lagging = coordinator.is_deferred or not coordinator.serving_epoch
        is_quiet = time.monotonic() - self._interactive_work_time > QUIET_PERIOD_SECONDS
        if is_lagging or (coordinator.has_barrier and is_quiet):
            return LONG_BUDGET_SECONDS
        return MEDIUM_BUDGET_SECONDS if coordinator.epochs[0].is_round_overdue else SHORT_BUDGET_SECONDS

    def _score_batch(self, budget_seconds: float) -> bool:
        """Run each epoch that has work for about `budget_seconds`. Returns whether there was any."""
        if self._coordinator.has_backlog:
            return False
        epochs = [epoch for epoch in self._coordinator.epochs if epoch.has_work]
        for epoch in epochs:
            epoch.run_steps(budget_seconds)
            failpoints.trigger_failpoint("scored")
        return bool(epochs)

    def _is_publishing_due(self) -> bool:
        epoch = self._coordinator.serving_epoch
        if not epoch:
            return False
        interval_seconds = self._store.settings.staleness / PUBLICATIONS_PER_STALENESS
        has_interval_elapsed = time.monotonic() - self._publish_time >= interval_seconds
        return not epoch.has_work or not self._coordinator.reconciler.is_drained or has_interval_elapsed

    def _publish_batch(self, transaction: Transaction, budget_seconds: float) -> bool:
        """Add a batch of outputs to `transaction`. Returns whether more may remain."""
        reconciler = self._coordinator.reconciler
        self._publish_time = time.monotonic()
        outputs = reconciler.pop_outputs(round(budget_seconds * OUTPUTS_PER_SECOND), budget_seconds / 2)
        self._tables.publish_outputs(transaction, outputs, oldest_change_time=self._pending_times.oldest_time)
        self._pending_times.record_publishing(reconciler.published_time)
        return bool(outputs) or not reconciler.is_drained

    def _finalize_outputs(self, metadata: dict[str, str], divergent_key_count: int) -> bool:
        """Republish divergent keys or, if there are none, close a barrier that is reached.

        Call it once every change is published. Returns whether it did either.
        """
        store = self._store
        coordinator = self._coordinator
        transaction = Transaction()
        if divergent_key_count:
            divergent_keys = store.redis.srandmember(store.keys.divergent_keys, MAX_REPUBLISHED_KEYS)
            self._tables.republish_keys(transaction, divergent_keys)
        elif coordinator.is_barrier_reached(metadata):
            is_scrubbed = coordinator.close_barrier(transaction)
            marker = outbox.OutboxBatch([], barrier_id=coordinator.barrier_id, is_scrubbed=is_scrubbed)
            outbox.enqueue_batch(store, transaction, marker)
            self._cpu_timer.write_totals(store, transaction, min_interval_seconds=0)
        else:
            return False
        self._commit_transaction(transaction)
        return True

    def _commit_transaction(self, transaction: Transaction) -> None:
        """Commit `transaction`, with the status if that is due, unless it is empty."""
        if time.monotonic() - self._status_check_time > STATUS_INTERVAL_SECONDS:
            self._write_status(transaction)
        if transaction.commands:
            self._cpu_timer.write_totals(self._store, transaction)
            self._fence.commit(transaction)
            failpoints.trigger_failpoint("published")

    def _write_status(self, transaction: Transaction) -> None:
        self._fence.check_ownership()
        pending_count = sum(epoch.linker.pending_count for epoch in self._coordinator.epochs)
        epoch = self._coordinator.epochs[0]
        status = task_status.MatchTaskStatus(
            state=self._coordinator.describe_state(),
            pending_count=pending_count,
            held_count=self._coordinator.held_count,
            oldest_change_time=self._pending_times.oldest_time,
            updated_account_count=epoch.updated_account_count,
            precision=epoch.linker.measure_precision() if epoch.has_all_accounts else self._status.precision,
        )
        if status != self._status:
            task_status.write_status(self._store, transaction, task_status.MATCH_ROLE, status)
        self._status = status
        self._status_check_time = time.monotonic()
