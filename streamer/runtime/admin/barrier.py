"""The caller's side of a barrier: waiting until all input so far has had its full effect on the outputs.

Zero consumer lag does not imply that. The caller waits for the stored offsets to reach the input's end offsets, and
then requests a barrier. The match processor collects the shards' statistics, refits if that is due, flushes every
dirty account, converges, and enqueues the barrier's id in the outbox after its last output. The outbox relay then
marks the barrier as completed.
"""

import time
from contextlib import closing

import redis

from streamer.errors import StreamerError, UsageError
from streamer.progress import ProgressCallback, ignore_progress
from streamer.runtime.admin import status
from streamer.runtime.admin.input_lag import InputRanges, compute_input_lag, read_input_ranges
from streamer.runtime.common.errors import translate_errors
from streamer.runtime.common.topic_roles import INPUT_ROLE
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.runtime.output.metadata_fields import (
    COMPLETED_BARRIER_FIELD,
    FAILURE_REASON_FIELD,
    FAILURE_TIME_FIELD,
    REQUESTED_BARRIER_FIELD,
)
from streamer.runtime.recovery.deployment_settings import get_deployment_inputs
from streamer.runtime.storage import task_status
from streamer.runtime.storage.keys import FORMAT_FIELD
from streamer.runtime.storage.store import StateStore
from streamer.runtime.tasks.messages import request_barrier
from streamer.settings import Settings

MIN_POLL_INTERVAL_SECONDS = 0.05
MAX_POLL_INTERVAL_SECONDS = 0.5
POLL_INTERVAL_FRACTION = 0.01
"""Between those two, the interval is this fraction of the time waited so far."""
TIMEOUT_SECONDS = 60
"""How long to wait while no worker is running, Redis is unavailable or a stage is stalled."""


def wait_for_outputs(settings: Settings, progress: ProgressCallback | None = None, *, refit: bool = False) -> None:
    """Block until the output topics reflect all current input. With `refit`, a new model is trained even if not due."""
    topics.ensure_topics(settings, INPUT_ROLE)
    with closing(StateStore(settings)) as store, translate_errors(settings):
        with connect_admin_client(settings) as admin_client:
            input_ranges = read_input_ranges(admin_client, store)
        poller = _BarrierPoller(store, input_ranges, refit, progress or ignore_progress)
        start_time = time.monotonic()
        worker_seen_time = start_time
        while True:
            try:
                if poller.poll_barrier():
                    return
                if status.list_live_workers(store):
                    worker_seen_time = time.monotonic()
                    _check_inputs(store)
                for stall in status.get_stalls(store):
                    if stall.seconds > TIMEOUT_SECONDS and time.monotonic() - start_time > TIMEOUT_SECONDS:
                        raise StreamerError(f"{stall}. The events are safe in Kafka, and take effect once that ends")
            except redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError:
                if time.monotonic() - worker_seen_time > TIMEOUT_SECONDS:
                    raise
            if time.monotonic() - worker_seen_time > TIMEOUT_SECONDS + 1:  # A Redis error is raised first.
                raise StreamerError(
                    f"no worker has run for {TIMEOUT_SECONDS} s against {store.description} with the prefix "
                    f"{settings.prefix!r}. The events are safe in Kafka: start one with `streamer worker`"
                )
            interval_seconds = POLL_INTERVAL_FRACTION * (time.monotonic() - start_time)
            time.sleep(min(max(interval_seconds, MIN_POLL_INTERVAL_SECONDS), MAX_POLL_INTERVAL_SECONDS))


def _check_inputs(store: StateStore) -> None:
    """Raise UsageError if the running workers do not read one of the caller's input topics."""
    deployment_inputs = get_deployment_inputs(store)
    if not deployment_inputs:
        return
    unread_topics = set(topics.list_input_topics(store.settings)).difference(deployment_inputs)
    if unread_topics:
        raise UsageError(
            f"the workers do not read the topic {min(unread_topics)}, so events sent there have no effect: "
            f"the deployment's `inputs` are {', '.join(deployment_inputs)}"
        )


class _BarrierPoller:
    """Requests a barrier once `input_ranges` have been ingested, and again if Redis loses the request."""

    def __init__(
        self, store: StateStore, input_ranges: InputRanges, refit: bool, report_progress: ProgressCallback
    ) -> None:
        self._store = store
        self._input_ranges = input_ranges
        self._refit = refit
        self._report_progress = report_progress
        self._initial_lag = compute_input_lag(store, input_ranges)
        self._barrier_id: int | None = None

    def poll_barrier(self) -> bool:
        """Request the barrier if that is due, and report progress. Returns whether the barrier has completed."""
        store = self._store
        metadata = store.read_metadata()
        lag = compute_input_lag(store, self._input_ranges)
        if lag or FORMAT_FIELD not in metadata or (self._barrier_id is None and self._is_rewind_pending()):
            self._barrier_id = None
            self._report_progress("Taking in events", max(0, self._initial_lag - lag), self._initial_lag)
        elif self._barrier_id is None or int(metadata.get(REQUESTED_BARRIER_FIELD, 0)) < self._barrier_id:
            self._barrier_id = request_barrier(store, refit=self._refit)
        elif int(metadata.get(COMPLETED_BARRIER_FIELD, 0)) >= self._barrier_id:
            if int(metadata.get(FAILURE_TIME_FIELD, 0)) > self._barrier_id:
                reason = metadata[FAILURE_REASON_FIELD]
                raise StreamerError(f"the outputs are up to date, but training failed: {reason}")
            return True
        else:
            self._report_progress(task_status.read_match_status(store).state.capitalize(), 0, None)
        return False

    def _is_rewind_pending(self) -> bool:
        """Return whether a consumer has yet to rewind for a restore, or has just done so."""
        restore_count = self._store.redis.llen(self._store.keys.restores)
        end_offsets = self._input_ranges.end_offsets
        return any(
            stored_offset.restore_count < restore_count or stored_offset.offset < end_offsets[partition]
            for partition, stored_offset in self._store.read_input_offsets().items()
            if partition in end_offsets
        )
