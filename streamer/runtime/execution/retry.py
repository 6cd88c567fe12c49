"""Retries after a state conflict or a transient failure of Kafka or Redis."""

import logging
import time

import redis

from streamer.errors import StreamerError, UsageError
from streamer.runtime.common.errors import KAFKA_ERRORS, FatalError, StateConflictError, describe_error
from streamer.runtime.execution import stalls
from streamer.runtime.storage.store import StateStore
from streamer.settings import Settings

RETRY_DELAY_SECONDS = 0.5
CONFLICT_RETRY_DELAY_SECONDS = 0.1
LOG_INTERVAL_SECONDS = 30
"""The minimum interval between two log lines for the same cause."""

_TRANSIENT_ERRORS = (StreamerError, redis.RedisError, *KAFKA_ERRORS)
_PERMANENT_ERRORS = (FatalError, UsageError)
_STAGE_BY_ACTIVITY = {
    "fetching": "reading",
    "loading schemas": stalls.DECODING_STAGE,
    "keeping the shards": "keeping",
    "exchanging messages": "matching",
    "the heartbeat": "committing",
}
"""The member of `stalls.STAGES` for each activity whose name differs from its stage's."""
_CONFLICT_CAUSE = "Redis refuses every commit: the stored state differs from what the worker has just read"

log = logging.getLogger(__name__)


class RetryHandler:
    """A reusable context manager that logs and suppresses a retryable error, after a delay. The caller loops.

    State conflicts and failures of Kafka or Redis are retryable. If they keep recurring, they are reported as a stall.
    """

    def __init__(self, settings: Settings, activity: str) -> None:
        """`activity` is the subject of the log lines, and selects the stage under which a stall is reported."""
        self._settings = settings
        self._activity = activity
        self._logged_cause = ""
        self._last_log_time = 0.0
        self._tracker = stalls.FailureTracker(settings, _STAGE_BY_ACTIVITY.get(activity, activity))

    def __enter__(self) -> None:
        stalls.current_tracker.set(self._tracker)

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> bool:
        if error is None:
            self._tracker.record_success()
            return False
        if isinstance(error, StateConflictError):
            self._handle_conflict(error)
            return True
        if isinstance(error, _TRANSIENT_ERRORS) and not isinstance(error, _PERMANENT_ERRORS):
            self._handle_transient_error(error)
            return True
        return False

    def _handle_conflict(self, error: StateConflictError) -> None:
        # Contention between workers is not a stall, so any success ends the series of failures.
        self._tracker.record_failure(_CONFLICT_CAUSE, recovery_seconds=0)
        error_name = type(error).__name__
        log.info("%s: commit conflict (%s: %s); reloading the state", self._activity, error_name, error)
        time.sleep(CONFLICT_RETRY_DELAY_SECONDS)

    def _handle_transient_error(self, error: BaseException) -> None:
        cause = describe_error(self._settings, error)
        self._tracker.record_failure(cause)
        if cause != self._logged_cause or time.monotonic() - self._last_log_time > LOG_INTERVAL_SECONDS:
            log.warning("%s failed, retrying: %s", self._activity, cause)
            self._logged_cause = cause
            self._last_log_time = time.monotonic()
        time.sleep(RETRY_DELAY_SECONDS)


def open_store_with_retry(settings: Settings) -> StateStore:
    """Open the store, retrying until Redis is available. A subprocess of a running worker must survive an outage."""
    retry_handler = RetryHandler(settings, "starting")
    while True:
        with retry_handler:
            return StateStore(settings)
