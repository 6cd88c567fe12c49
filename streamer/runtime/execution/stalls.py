"""Detects the stages of a worker that make no progress, and records them in Redis for `status.get_stalls`."""

import os
import threading
import time
from contextlib import suppress
from contextvars import ContextVar

import msgspec
import redis
from msgspec import Struct

from streamer.errors import StreamerError
from streamer.runtime.common.errors import StateConflictError
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.settings import Settings

DECODING_STAGE = "decoding"
"""It waits for the schema registry. That pauses only some inputs, so the worker remains healthy."""
STAGES = ("reading", DECODING_STAGE, "keeping", "matching", "sending", "committing")
"""The labels under which the status and the metrics report stalls.

They stand for ingestion, loading schemas, shard processing, matching, the outbox relay, and any write to Redis.
"""
STALL_SECONDS = 10
"""Failures are a stall once they have recurred for this long."""
RECOVERY_SECONDS = 10
"""A stall ends when a success is followed by no failure for this long. A failing stage has successes in between."""
MAX_ATTEMPT_SECONDS = 90
"""A stall also ends after this long without a failure, which exceeds the Kafka and Redis clients' timeouts."""
OUTBOX_STALL_SECONDS = 20
REPORT_INTERVAL_SECONDS = 1
REPORT_TTL_SECONDS = 5
_MAX_CAUSE_LENGTH = 500
_HEAD_DIGEST_SCRIPT = "local head = redis.call('LINDEX', KEYS[1], 0) return head and redis.sha1hex(head)"

worker_name = ""
"""The name of the worker to which this process belongs."""
current_tracker = ContextVar["FailureTracker | None"]("current_tracker", default=None)
"""The tracker of the `RetryHandler` that the calling thread entered last."""


class StallReport(Struct, kw_only=True):
    """A worker's report of a stall. `started` and `expires` are Unix times by Redis's clock."""

    worker: str
    stage: str
    cause: str
    started: float
    expires: float
    has_error: bool  # Whether `cause` is an error that the stage raised, as opposed to a symptom.


class FailureTracker:
    """Tracks one stage's series of failures. While the series is a stall, a background thread reports it."""

    def __init__(self, settings: Settings, stage: str) -> None:
        self._settings = settings
        self._stage = stage
        self._lock = threading.Lock()
        self._cause = ""
        self._first_failure_time = 0.0
        self._last_failure_time = 0.0
        self._end_time = 0.0
        self._recovery_seconds = 0.0
        self._is_reporting = False

    def record_failure(self, cause: str, recovery_seconds: float = RECOVERY_SECONDS) -> None:
        """Record a failure. The series ends `recovery_seconds` after the next success, unless a failure intervenes."""
        with self._lock:
            now = time.monotonic()
            if now >= self._end_time:
                self._first_failure_time = now
            self._cause = cause
            self._last_failure_time = now
            self._end_time = now + MAX_ATTEMPT_SECONDS
            self._recovery_seconds = recovery_seconds
            if self._is_stalled() and not self._is_reporting:
                self._is_reporting = True
                threading.Thread(target=self._report_until_recovery, daemon=True).start()

    def record_success(self) -> None:
        """Record a success, which starts the recovery period."""
        with self._lock:
            self._end_time = min(self._end_time, time.monotonic() + self._recovery_seconds)

    def _is_stalled(self) -> bool:
        has_recurred = self._last_failure_time - self._first_failure_time >= STALL_SECONDS
        return has_recurred and time.monotonic() < self._end_time

    def _report_until_recovery(self) -> None:
        store = None
        while True:
            with self._lock:
                self._is_reporting = self._is_stalled()
                if not self._is_reporting:
                    break
                first_failure_time = self._first_failure_time
            # If Redis rejects the report, it rejects every write, which `status.get_stalls` detects by itself.
            with suppress(StreamerError, StateConflictError, redis.RedisError):
                store = store or StateStore(self._settings)
                transaction = Transaction()
                stalled_seconds = time.monotonic() - first_failure_time
                _write_report(store, transaction, self._stage, stalled_seconds, self._cause, has_error=True)
                store.commit(transaction)
            time.sleep(REPORT_INTERVAL_SECONDS)
        if store:
            store.close()


def record_progress() -> None:
    """Record a success of the calling thread's stage, whose `RetryHandler` block may last for its whole run."""
    tracker = current_tracker.get()
    if tracker:
        tracker.record_success()


class OutboxWatcher:
    """Detects an outbox whose first batch is not removed, whether the relay fails or blocks."""

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._get_head_digest = store.redis.register_script(_HEAD_DIGEST_SCRIPT)
        self._head_digest: bytes | None = None
        self._head_change_time = 0.0

    def check_head(self, transaction: Transaction, is_leader: bool) -> None:
        """Add a report to `transaction` if `is_leader` and the head has not changed for OUTBOX_STALL_SECONDS."""
        digest = self._get_head_digest(keys=[self._store.keys.outbox]) if is_leader else None
        if digest is None or digest != self._head_digest:
            self._head_digest = digest
            self._head_change_time = time.monotonic()
            return
        stalled_seconds = time.monotonic() - self._head_change_time
        if stalled_seconds >= OUTBOX_STALL_SECONDS:
            cause = f"Kafka at {self._store.settings.kafka} has not acknowledged the first batch in the outbox"
            _write_report(self._store, transaction, "sending", stalled_seconds, cause, has_error=False)


def read_stall_reports(store: StateStore, now: float) -> list[StallReport]:
    """Return the reports of all workers that have not expired at `now`, by Redis's clock."""
    reports = (msgspec.json.decode(value, type=StallReport) for value in store.redis.hvals(store.keys.stalls))
    return [report for report in reports if report.expires > now]


def _write_report(
    store: StateStore, transaction: Transaction, stage: str, stalled_seconds: float, cause: str, *, has_error: bool
) -> None:
    now = store.get_server_time()
    report = StallReport(
        worker=worker_name,
        stage=stage,
        cause=cause[:_MAX_CAUSE_LENGTH],
        started=now - stalled_seconds,
        expires=now + REPORT_TTL_SECONDS,
        has_error=has_error,
    )
    field = f"{worker_name}/{os.getpid()}/{threading.get_ident()}"
    transaction.set_hash_fields(store.keys.stalls, [(field, msgspec.json.encode(report))])
    transaction.add_command("EXPIRE", store.keys.stalls, REPORT_TTL_SECONDS)
