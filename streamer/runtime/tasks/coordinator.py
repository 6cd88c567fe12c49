"""The leader's control logic: when to defer work, to refit, to replace the model epoch and to complete a barrier."""

import logging
import time

from streamer.engine.burst_detector import BurstDetector
from streamer.engine.linker import Linker
from streamer.engine.reconciliation import resume_from_matches
from streamer.runtime.common import garbage_collection
from streamer.runtime.output.erasure_cleanup import ErasureCleanup
from streamer.runtime.output.metadata_fields import (
    COMPLETED_BARRIER_FIELD,
    PINNED_MODEL_FIELD,
    REFIT_BARRIER_FIELD,
    REQUESTED_BARRIER_FIELD,
    VERIFIED_BARRIER_FIELD,
)
from streamer.runtime.output.reconciler import OutputReconciler
from streamer.runtime.output.tables import OutputTables
from streamer.runtime.storage import model_registry, task_status
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.runtime.tasks.account_limit import describe_account_limit
from streamer.runtime.tasks.coordinator_state import CoordinatorState, DeferralState
from streamer.runtime.tasks.epoch_channels import EpochLinkers
from streamer.runtime.tasks.messages import ControlState, Priority, request_barrier
from streamer.runtime.tasks.model_epoch import ModelEpoch
from streamer.runtime.tasks.training_scheduler import TrainingScheduler
from streamer.runtime.tasks.utilization import UtilizationMeter

MAX_DEFERRAL_SECONDS = 600
"""The longest that a backlog defers feature extraction, training and scoring."""
MIN_BACKLOG_SECONDS = 3
"""A shorter backlog that interrupts training or the build of an epoch defers nothing once it has ended."""
MIN_STATISTICS_INTERVAL_SECONDS = 5
STATISTICS_ITEMS_PER_SECOND = 100_000
"""Computing statistics reads every changed account, so the interval is at least the training size over this rate."""
MAX_REFIT_UTILIZATION = 0.5
"""A second epoch doubles the work of the match processor's loop. Above this, a refit waits until it is overdue."""
MAX_CATCH_UP_FRACTION = 0.2
"""A building epoch whose flush round took longer than this fraction of `staleness` runs another before it serves.

Otherwise it would revert the changes of that time, and publish them late.
"""
MAX_BUILD_ROUNDS = 5

log = logging.getLogger(__name__)


class Coordinator:
    """The state machine of the match processor. `coordinator_state.py` documents its transitions.

    The outputs of `serving_epoch` are published through `reconciler`. `building_epoch` replaces it once it has
    converged. While work `is_deferred`, only high-priority changes are scored.
    """

    def __init__(
        self,
        store: StateStore,
        linkers: EpochLinkers,
        tables: OutputTables,
        training_scheduler: TrainingScheduler,
        erasure_cleanup: ErasureCleanup,
    ) -> None:
        self._store = store
        self._linkers = linkers
        self._tables = tables
        self._training_scheduler = training_scheduler
        self._erasure_cleanup = erasure_cleanup

        self.serving_epoch: ModelEpoch | None = None
        self.building_epoch: ModelEpoch | None = None
        self.reconciler: OutputReconciler  # Created with the first epoch.

        self._state = CoordinatorState.RUNNING
        self.barrier_id = int(store.read_metadata().get(COMPLETED_BARRIER_FIELD, 0))  # The open or the last barrier.
        self._is_refit_forced = False  # By the open barrier.
        self._checkpoint_id = self.barrier_id  # The latest barrier for which checkpoints were requested.
        self._statistics_request_id = 0
        self._statistics_request_time = 0.0
        self._shard_statuses: list[task_status.ShardTaskStatus] = []

        self._deferral_state = DeferralState.NONE
        self._deferral_start_time = 0.0
        self._has_deferral_interrupted_build = False  # Whether training or a build was in progress when it started.

        self._utilization_meter = UtilizationMeter()
        self._burst_detector = BurstDetector(store.settings.staleness)

    @property
    def epochs(self) -> list[ModelEpoch]:
        """The serving epoch and then the building epoch, of those that exist."""
        return [epoch for epoch in (self.serving_epoch, self.building_epoch) if epoch]

    @property
    def subscribed_epochs(self) -> list[ModelEpoch]:
        """The `epochs`, and then the one on which a model is being trained, if any."""
        training_epoch = self._training_scheduler.training_epoch
        return [*self.epochs, training_epoch] if training_epoch else self.epochs

    @property
    def has_barrier(self) -> bool:
        """Whether the barrier `barrier_id` is open."""
        return self._state.has_barrier

    @property
    def has_backlog(self) -> bool:
        """Whether the scoring of low-priority changes is suspended for an ingest backlog."""
        return self._deferral_state is DeferralState.BACKLOG

    @property
    def is_deferred(self) -> bool:
        """Whether low-priority changes wait for a backlog, or for the model that it made due."""
        return self._deferral_state is not DeferralState.NONE

    @property
    def is_up_to_date(self) -> bool:
        """Whether the tables contain every output that the newest epoch has computed so far."""
        if not self.serving_epoch or self.building_epoch:
            return False
        return self.reconciler.is_drained and not self.is_deferred

    @property
    def held_count(self) -> int:
        """The number of rows of `matches` whose change is held by hysteresis."""
        return self.reconciler.hysteresis.held_count if self.epochs else 0

    @property
    def _is_model_pending(self) -> bool:
        return self._state.is_refit_undecided or self._training_scheduler.is_running

    def update_state(self, metadata: dict[str, str], has_input_backlog: bool) -> ControlState:
        """Make the transitions that are due, and return the control state for the shard processors."""
        if self._state is not CoordinatorState.RUNNING:
            self._shard_statuses = task_status.read_shard_statuses(self._store, self._store.settings.shards)
        self._open_requested_barrier(metadata)
        self._update_deferral(has_input_backlog and not self.has_barrier)
        self._request_checkpoints()
        self._schedule_training(metadata)
        self._update_epochs(metadata.get(PINNED_MODEL_FIELD) or self._training_scheduler.newest_model.id)
        self._start_barrier_flush()
        return ControlState(
            subscriptions=[epoch.build_subscription(self._get_min_priority(epoch)) for epoch in self.subscribed_epochs],
            statistics_request_id=self._statistics_request_id,
            checkpoint_id=self._checkpoint_id,
            sample_request_id=self._training_scheduler.sample_request_id,
            has_backlog=self.has_backlog,
            models_revision=self._training_scheduler.models_revision,
        )

    def update_hysteresis(self, event_count: int) -> None:
        """Enable hysteresis during a burst, which a barrier ends. `event_count` is the total of accepted events.

        Call it after `update_state`, and before publishing.
        """
        now = time.monotonic()
        self.reconciler.is_flushing = self._is_barrier_converged()
        if self.reconciler.is_flushing:
            self._burst_detector.end_burst(now, event_count)
        training_size = sum(status.training_size for status in self._shard_statuses)
        is_model_pending = self._training_scheduler.is_running or self.building_epoch is not None
        is_burst = self._burst_detector.detect_burst(now, event_count, training_size, is_model_pending)
        self.reconciler.hysteresis.is_enabled = is_burst

    def is_barrier_reached(self, metadata: dict[str, str]) -> bool:
        """Return whether the open barrier can be closed. Call it only while `is_up_to_date`."""
        return (
            self._is_barrier_converged()
            and not self.reconciler.has_held_changes
            and not self._needs_registry_rebuild()
            and self._checkpoint_id == self.barrier_id
            and all(status.checkpoint_id == self.barrier_id for status in self._shard_statuses)
            and int(metadata.get(VERIFIED_BARRIER_FIELD, 0)) >= self.barrier_id
        )

    def close_barrier(self, transaction: Transaction) -> bool:
        """Close the barrier, and add its erasure cleanup to `transaction`. Returns whether it covered any erasure."""
        self._state = CoordinatorState.RUNNING
        return self._erasure_cleanup.finish_barrier(transaction, self._shard_statuses)

    def describe_state(self) -> str:
        """Return the text of the status field `doing`."""
        if any(epoch.is_over_account_limit for epoch in self.epochs):
            return f"{self._describe_activity()}, but {describe_account_limit()}"
        return self._describe_activity()

    def _is_barrier_converged(self) -> bool:
        is_flushing = self._state is CoordinatorState.BARRIER_FLUSHING
        return is_flushing and self.serving_epoch is not None and self.serving_epoch.is_converged

    def _describe_activity(self) -> str:
        if self.has_backlog:
            return "taking in a backlog"
        if self._training_scheduler.is_scrubbing:
            return "scrubbing the models"
        if self._training_scheduler.is_running:
            return "training"
        if self.building_epoch:
            return "scoring with a new model" if self.serving_epoch else "rebuilding the indexes"
        if self.has_barrier:
            return "settling"
        return "holding marginal changes" if self.held_count else "running"

    def _open_requested_barrier(self, metadata: dict[str, str]) -> None:
        requested_id = int(metadata.get(REQUESTED_BARRIER_FIELD, 0))
        if self.has_barrier or requested_id <= self.barrier_id:
            return
        self._is_refit_forced = int(metadata.get(REFIT_BARRIER_FIELD, 0)) > self.barrier_id
        self.barrier_id = requested_id
        self._erasure_cleanup.begin_barrier()
        if self._erasure_cleanup.covers_erasures:
            self._state = CoordinatorState.BARRIER_AWAITING_SCRUB
        else:
            self._state = CoordinatorState.BARRIER_DECIDING_REFIT
        self._request_statistics()

    def _update_deferral(self, has_backlog: bool) -> None:
        now = time.monotonic()
        if has_backlog:
            if not self.is_deferred:
                self._deferral_start_time = now
                is_building = self.building_epoch is not None and len(self.building_epoch.linker.registry) > 0
                self._has_deferral_interrupted_build = self._training_scheduler.is_running or is_building
            elif now - self._deferral_start_time > MAX_DEFERRAL_SECONDS:
                self._deferral_start_time = now
                request_barrier(self._store)
            self._deferral_state = DeferralState.BACKLOG
        elif self.has_backlog:
            self._request_statistics()
            if self._has_deferral_interrupted_build and now - self._deferral_start_time < MIN_BACKLOG_SECONDS:
                self._deferral_state = DeferralState.NONE
            else:
                self._deferral_state = DeferralState.AWAITING_MODEL

    def _request_statistics(self) -> None:
        self._statistics_request_id = time.time_ns()
        self._statistics_request_time = time.monotonic()
        if self._state is CoordinatorState.RUNNING:
            self._state = CoordinatorState.DECIDING_REFIT

    def _has_all_statistics(self) -> bool:
        acknowledged_ids = {status.statistics_request_id for status in self._shard_statuses}
        return acknowledged_ids == {self._statistics_request_id}

    def _request_checkpoints(self) -> None:
        """Request the barrier's checkpoints once all shards have acknowledged its statistics request.

        A shard processor can append to the erasure log while it catches up, and every shard's checkpoint must include
        those rows.
        """
        if self.has_barrier and self._checkpoint_id != self.barrier_id and self._has_all_statistics():
            self._erasure_cleanup.cover_entry_erasures()
            self._checkpoint_id = self.barrier_id

    def _schedule_training(self, metadata: dict[str, str]) -> None:
        """Request statistics periodically, and once they have arrived start the scrub or the training that is due."""
        if self.has_backlog or self._training_scheduler.is_running:
            return
        if self._state is CoordinatorState.RUNNING:
            training_size = sum(status.training_size for status in self._shard_statuses)
            interval_seconds = max(MIN_STATISTICS_INTERVAL_SECONDS, training_size / STATISTICS_ITEMS_PER_SECOND)
            now = time.monotonic()
            has_interval_elapsed = now - self._statistics_request_time > interval_seconds
            if not self.building_epoch and (has_interval_elapsed or self._burst_detector.has_unreported_pause(now)):
                self._request_statistics()
        elif self._state is CoordinatorState.BARRIER_AWAITING_SCRUB and self._has_all_statistics():
            # No training is running, so every model that contains the erased accounts is stored. The barrier's flush
            # round follows the scrub, so each shard processor reads the new `models_revision` before the barrier ends.
            self._state = CoordinatorState.BARRIER_DECIDING_REFIT
            self._training_scheduler.start_scrub(self._erasure_cleanup.covered_length)
        elif self._state.is_refit_undecided and self._has_all_statistics():
            self._decide_refit(metadata)

    def _decide_refit(self, metadata: dict[str, str]) -> None:
        scheduler = self._training_scheduler
        is_forced = self.has_barrier and self._is_refit_forced
        # The end of a burst refits as a barrier does, so that an up-to-date model decides the held changes.
        is_final = self.has_barrier or self._burst_detector.detect_pause(time.monotonic())
        is_busy = self._utilization_meter.pop_utilization() > MAX_REFIT_UTILIZATION
        is_due = is_forced or scheduler.is_training_due(self._shard_statuses, metadata, is_final, is_busy)
        if is_due and not scheduler.has_scrub_failed:  # A new model would clear the record of that failure.
            scheduler.start_training()
        self._state = CoordinatorState.BARRIER_AWAITING_MODEL if self.has_barrier else CoordinatorState.RUNNING

    def _update_epochs(self, target_model_id: str) -> None:
        """Create, flush and promote the building epoch, so that the serving epoch comes to use `target_model_id`."""
        if self.building_epoch and self.building_epoch.model.id != target_model_id:
            self.building_epoch = None
        trained_epoch = self._training_scheduler.pop_trained_epoch()
        if not self.building_epoch and self._needs_new_epoch(target_model_id):
            if trained_epoch and trained_epoch.model.id == target_model_id:
                self.building_epoch = trained_epoch
                trained_epoch.start_flush_round()  # For the changes during training.
            else:
                model = model_registry.load_model(self._store, target_model_id)
                self.building_epoch = ModelEpoch(self._store.settings, self._linkers, model)
                self.building_epoch.on_first_flush = self._resume_from_published_matches
            if not self.serving_epoch:
                self.reconciler = OutputReconciler(self.building_epoch.linker, self._tables)

        epoch = self.building_epoch
        if not epoch:
            if self._deferral_state is DeferralState.AWAITING_MODEL and not self._is_model_pending:
                self._deferral_state = DeferralState.NONE
        elif not epoch.flush_round:
            should_await_model = self._is_model_pending and (self.is_deferred or self.has_barrier)
            if not self.has_backlog and not should_await_model:
                epoch.start_flush_round()
        elif epoch.is_converged:
            is_long_round = epoch.flush_age_seconds > MAX_CATCH_UP_FRACTION * self._store.settings.staleness
            if is_long_round and epoch.flush_round < MAX_BUILD_ROUNDS:
                epoch.start_flush_round()
            else:
                self._promote_epoch(epoch)

    def _resume_from_published_matches(self, linker: Linker) -> None:
        matches = self._tables.scan_inherited_matches(linker.model.id)
        resume_from_matches(linker, self._tables.compute_account_key, matches)

    def _promote_epoch(self, epoch: ModelEpoch) -> None:
        if self.serving_epoch:
            self.reconciler = OutputReconciler(epoch.linker, self._tables)
        self.serving_epoch = epoch
        self.building_epoch = None
        if self._state is CoordinatorState.BARRIER_FLUSHING:
            self._state = CoordinatorState.BARRIER_AWAITING_MODEL
        garbage_collection.release_memory()
        log.info("model %s is live, with %s accounts", epoch.model.id, f"{len(epoch.linker.registry):,}")

    def _start_barrier_flush(self) -> None:
        if self._state is not CoordinatorState.BARRIER_AWAITING_MODEL or self._is_model_pending:
            return
        if self.serving_epoch and not self.building_epoch:
            self.serving_epoch.start_flush_round(is_exact=True)
            self._state = CoordinatorState.BARRIER_FLUSHING

    def _needs_new_epoch(self, model_id: str) -> bool:
        if not self.serving_epoch or self.serving_epoch.model.id != model_id:
            return True
        return self._needs_registry_rebuild()

    def _needs_registry_rebuild(self) -> bool:
        return bool(self.serving_epoch and self.serving_epoch.linker.registry.needs_rebuild)

    def _get_min_priority(self, epoch: ModelEpoch) -> Priority:
        """Return the lowest priority that `epoch` subscribes to.

        An epoch that must converge gets no low-priority changes, and after MAX_DEFERRAL_SECONDS only erasures.
        """
        is_building = epoch is self.building_epoch
        must_converge = is_building or self._state is CoordinatorState.BARRIER_FLUSHING
        is_overdue = must_converge and epoch.flush_round > 0 and epoch.flush_age_seconds > MAX_DEFERRAL_SECONDS
        is_idle_replacement = is_building and self.serving_epoch is not None and not epoch.flush_round
        if self.has_backlog or is_overdue or is_idle_replacement or epoch.is_training:
            return Priority.ERASED
        if must_converge or self.is_deferred or not self.reconciler.has_cut_over:
            return Priority.HIGH
        return Priority.LOW
