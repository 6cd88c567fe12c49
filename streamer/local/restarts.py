"""Restarts a child process that has exited, with exponential backoff."""

import logging
import time
from collections.abc import Callable, Sequence

from streamer.errors import StreamerError
from streamer.local.process import ChildProcess

MIN_DELAY_SECONDS = 1
MAX_DELAY_SECONDS = 16
STABLE_SECONDS = 60
"""A process that ran for this long is restarted after MIN_DELAY_SECONDS again."""

_log = logging.getLogger(__name__)


class Restarter:
    """The restart policy of one process. It is restarted only while all of its `dependencies` are ready.

    `get_advice` takes the exit status, and returns what the operator should do about it.
    """

    def __init__(
        self,
        process: ChildProcess,
        dependencies: Sequence[ChildProcess] = (),
        get_advice: Callable[[int | None], str] = lambda exit_status: "",
    ) -> None:
        self._process = process
        self._dependencies = dependencies
        self._get_advice = get_advice
        self._delay_seconds = MIN_DELAY_SECONDS
        self._start_time = time.monotonic()
        self._restart_time: float | None = None

    def restart_if_due(self) -> None:
        """Report an exit, or launch the process once its delay has passed. It does not wait for the process."""
        if self._process.is_running:
            return
        if self._restart_time is None:
            self._schedule_restart()
        elif time.monotonic() >= self._restart_time and all(server.is_ready() for server in self._dependencies):
            self._restart_time = None
            self._start_time = time.monotonic()
            try:
                self._process.launch_program()
            except (OSError, StreamerError) as error:
                _log.error("%s cannot be started: %s", self._process.name, error)

    def _schedule_restart(self) -> None:
        if time.monotonic() - self._start_time >= STABLE_SECONDS:
            self._delay_seconds = MIN_DELAY_SECONDS
        exit_status = self._process.exit_status
        self._process.kill()  # Its own children may still be running.
        if exit_status is not None:
            summary = f"stopped with exit status {exit_status}, and is restarted in {self._delay_seconds} s"
            _log.warning("%s", self._process.build_error(summary))
        advice = self._get_advice(exit_status)
        if advice:
            _log.warning("%s", advice)
        self._restart_time = time.monotonic() + self._delay_seconds
        self._delay_seconds = min(2 * self._delay_seconds, MAX_DELAY_SECONDS)
