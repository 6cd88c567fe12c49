"""The derived state of one model version."""

import logging
import math
import secrets
import time
from collections.abc import Callable

from streamer.engine.linker import Linker
from streamer.runtime.common.batch_size import AdaptiveBatchSize
from streamer.runtime.tasks.account_limit import apply_account_limit, describe_account_limit
from streamer.runtime.tasks.epoch_channels import EPOCH_ID_LENGTH, EpochLinkers
from streamer.runtime.tasks.messages import FeatureBatch, FeatureSubscription, Priority
from streamer.scoring.model import Model, ModelParameters
from streamer.settings import Settings
from streamer.state.account_features import AccountFeatures

ROUNDS_PER_STALENESS = 15
"""While low-priority changes keep arriving, at most this many rounds start in each `staleness`.

A round has a fixed cost, and so has each of the rounds that propagate its result.
"""
_MIN_STEP_SIZE = 128
_HIGH_PRIORITY_STEP_SIZE = 1024
_MAX_STEP_SIZE_PER_SECOND = 16_000
"""For each task and second of budget. Steps differ widely in cost, and cheap ones must not make the next too long."""

log = logging.getLogger(__name__)


class ModelEpoch:
    """One model's Linker, from the first feature batch until another epoch replaces it."""

    def __init__(self, settings: Settings, linkers: EpochLinkers, model: Model) -> None:
        self.id = secrets.token_hex(EPOCH_ID_LENGTH // 2)
        self.linker = linkers.create_linker(self.id, model)
        self.is_training = False  # Whether its model has only the parameters on which features depend.
        self.flush_round = 0
        self.event_sent_time = 0.0  # The Unix time of the oldest unpublished high-priority event, or 0.
        self.high_priority_names: set[str] = set()  # The accounts with unpublished high-priority changes.
        self.is_over_account_limit = False  # Whether it has dropped any account.
        self.updated_account_count = 0
        self.on_first_flush: Callable[[Linker], None] | None = None  # Called once the Linker has every account.
        self._shard_count = settings.shards
        self._round_interval_seconds = settings.staleness / ROUNDS_PER_STALENESS
        self._round_start_time = -math.inf
        self._low_priority_batch_time = -math.inf  # When a batch was last applied outside a flush round.
        self._flush_start_time = 0.0
        self._is_flush_exact = False
        self._flushed_shards: set[int] = set()
        self._step_sizes: dict[float, AdaptiveBatchSize] = {}  # By time budget.
        self._buffered_batches: list[FeatureBatch] | None = None  # A list while it is paused.

    @property
    def model(self) -> Model:
        """The model of the Linker."""
        return self.linker.model

    @property
    def flush_age_seconds(self) -> float:
        """The time since the latest flush round started."""
        return time.monotonic() - self._flush_start_time

    @property
    def is_flushed(self) -> bool:
        """Whether every shard has finished the latest flush round."""
        return len(self._flushed_shards) == self._shard_count

    @property
    def has_all_accounts(self) -> bool:
        """Whether every shard has finished the first flush round."""
        return self.is_flushed or self.flush_round > 1

    @property
    def is_converged(self) -> bool:
        """Whether it is flushed, and the Linker has no pending work."""
        return self.is_flushed and self.linker.is_converged

    @property
    def has_work(self) -> bool:
        """Whether `run_steps` has work. Until all accounts have arrived, low-priority work would only be repeated."""
        if self.has_all_accounts and not self._is_awaiting_round:
            return not self.linker.is_converged
        return self.linker.has_high_priority_work

    @property
    def is_round_overdue(self) -> bool:
        """Whether the current round has taken over two intervals, so that scoring is falling behind."""
        is_long = time.monotonic() - self._round_start_time > 2 * self._round_interval_seconds
        return self._is_in_round and is_long

    @property
    def _is_in_round(self) -> bool:
        return self.linker.method.started_round_count > self.linker.method.finished_round_count

    @property
    def _is_awaiting_round(self) -> bool:
        """Whether the next round waits to collect more changes. See ROUNDS_PER_STALENESS."""
        earlier_time = min(self._round_start_time, self._low_priority_batch_time)
        return not self._is_in_round and time.monotonic() - earlier_time < self._round_interval_seconds

    def build_subscription(self, min_priority: Priority) -> FeatureSubscription:
        """Return this epoch's subscription to the changes of at least `min_priority`."""
        return FeatureSubscription(self.id, self.model.id, min_priority, self.flush_round, self._is_flush_exact)

    def start_flush_round(self, is_exact: bool = False) -> None:
        """Request every dirty account of every shard, through the next subscription. See FeatureSubscription."""
        self._is_flush_exact = is_exact
        self.flush_round += 1
        self._flush_start_time = time.monotonic()
        self._flushed_shards = set()
        self._low_priority_batch_time = -math.inf

    def pause(self) -> None:
        """Leave the Linker to another thread until `complete_model`, and buffer the batches that arrive."""
        self._buffered_batches = []

    def complete_model(self, parameters: ModelParameters) -> None:
        """End training: add `parameters` to the model, and apply the buffered batches."""
        self.linker.complete_model(parameters)
        self.is_training = False
        buffered_batches = self._buffered_batches or []
        self._buffered_batches = None
        for batch in buffered_batches:
            self.apply_batch(batch)

    def apply_batch(self, batch: FeatureBatch) -> None:
        """Apply the features of `batch` to the Linker, and record the flushed shards."""
        if self._buffered_batches is not None:
            self._buffered_batches.append(batch)
            return
        if batch.encoded_features:
            self._apply_features(batch)
        if batch.flush_round == self.flush_round:
            self._flushed_shards.update(batch.flushed_shards)
        if self.on_first_flush and self.is_flushed:
            self.on_first_flush(self.linker)
            self.on_first_flush = None

    def run_high_priority_step(self) -> None:
        """Score and match one batch of the accounts with high-priority changes."""
        if self.linker.has_high_priority_work:
            self.linker.run_step(_HIGH_PRIORITY_STEP_SIZE)

    def pop_high_priority_names(self) -> set[str]:
        """Return `high_priority_names`, and clear them if all of those accounts have been scored."""
        names = self.high_priority_names
        self.high_priority_names = set(names) if self.linker.has_high_priority_work else set()
        return names

    def run_steps(self, budget_seconds: float) -> None:
        """Score and match accounts for about `budget_seconds`."""
        last_start_time = time.monotonic() + budget_seconds / 2
        if budget_seconds not in self._step_sizes:
            task_count = self.linker.task.task_count
            max_step_size = round(task_count * budget_seconds * _MAX_STEP_SIZE_PER_SECOND)
            min_step_size = task_count * _MIN_STEP_SIZE
            self._step_sizes[budget_seconds] = AdaptiveBatchSize(budget_seconds, min_step_size, max_step_size)
        step_size = self._step_sizes[budget_seconds]
        while self.has_work and time.monotonic() < last_start_time:
            round_count = self.linker.method.started_round_count
            self.linker.run_step(step_size.begin_batch())
            step_size.end_batch(self.linker.pending_count)
            if self.linker.method.started_round_count > round_count:
                self._round_start_time = time.monotonic()

    def _apply_features(self, batch: FeatureBatch) -> None:
        features = AccountFeatures.decode(batch.encoded_features)
        features, has_dropped_accounts = apply_account_limit(features, self.linker.registry)
        if has_dropped_accounts and not self.is_over_account_limit:
            self.is_over_account_limit = True
            log.error("%s", describe_account_limit())
        account_count = len(features)
        if not account_count:
            return
        self.updated_account_count += account_count
        is_high_priority = batch.is_high_priority and not self.is_training
        self.linker.apply_features(features, is_high_priority)
        if not is_high_priority and self.is_flushed:
            self._low_priority_batch_time = time.monotonic()
        if is_high_priority:
            self.high_priority_names.update(features.names)
            self.event_sent_time = self.event_sent_time or batch.event_sent_time
