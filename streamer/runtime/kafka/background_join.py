"""Lets a kafka-python consumer complete a rebalance that takes longer than one poll.

In kafka-python 3.0, a join that completes between two polls is discarded and repeated. If changed metadata caused the
rebalance, it is not even repeated, and the consumer stays without partitions. The Java client had that as KAFKA-9815.
"""

from contextlib import suppress
from typing import Any

from kafka.errors import KafkaTimeoutError


class BackgroundJoin:
    """Runs each join of `consumer` to completion in its I/O thread. The consumer has no public method for that."""

    def __init__(self, consumer: Any) -> None:
        self._coordinator = consumer._coordinator
        self._manager = consumer._manager
        self._event_loop = consumer._net
        self._join_future: Any = None
        self._join_group = self._coordinator.ensure_active_group_async
        self._coordinator.ensure_active_group = self._start_join

    @property
    def is_pending(self) -> bool:
        """Whether a join awaits `wait_for_completion`. Otherwise, the assignment is stable until the next poll."""
        return self._join_future is not None

    def wait_for_completion(self, timeout_ms: float) -> None:
        """Wait at most `timeout_ms` for the pending join, and raise its error if it has failed."""
        with suppress(KafkaTimeoutError):
            self._event_loop.run(self._manager.wait_for, self._join_future, timeout_ms)
        if self._join_future.is_done:
            completed_future, self._join_future = self._join_future, None
            if completed_future.failed():
                raise completed_future.exception

    def _start_join(self, timeout_ms: float) -> bool:
        """Start a join unless one is pending, and return whether it completes within `timeout_ms`."""
        if not self.is_pending:
            self._join_future = self._manager.call_soon(self._join_group)
        self.wait_for_completion(timeout_ms)
        return not self.is_pending
