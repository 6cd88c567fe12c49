"""Detection of the periods in which the data changes so fast that match probabilities are unstable."""

import math

MIN_CHANGE_RATIO = 0.02
"""A burst needs this many events within one window, as a fraction of the training size."""
WINDOWS_PER_STALENESS = 3
MAX_MODEL_WAIT_SECONDS = 600
"""The longest that a pending model extends a burst after the last fast input."""


class BurstDetector:
    """Decides whether the input is in a burst, such as a backfill. A window is a third of `staleness`.

    A burst ends one window after the input becomes slow, but not before the refit decision that follows the pause, nor
    before the resulting model is live. Events that do not change the training size, such as duplicates, sustain a burst
    for at most two windows.
    """

    def __init__(self, staleness: float) -> None:
        self._window_seconds = staleness / WINDOWS_PER_STALENESS
        self._window_start_time = -math.inf
        self._window_start_count = 0  # The first window includes all earlier events.
        self._fast_input_time = -math.inf  # When a window last had enough events for a burst.
        self._size_change_time = -math.inf  # When the burst started, or the training size last changed.
        self._reference_size = 0
        self._is_pause_reported = True
        self._is_burst = False

    def detect_burst(self, now: float, event_count: int, training_size: int, is_model_pending: bool = False) -> bool:
        """Record the total `event_count` and the latest `training_size`, and return whether a burst is in progress.

        `now` is in seconds, on any monotonic clock. `training_size` is not measured while `is_model_pending`.
        """
        window_seconds = self._window_seconds
        if event_count - self._window_start_count > MIN_CHANGE_RATIO * training_size:
            if now - self._fast_input_time > window_seconds:
                self._size_change_time = now
            self._fast_input_time = now
            self._is_pause_reported = False
            self._start_window(now, event_count)
        elif now - self._window_start_time > window_seconds:
            self._start_window(now, event_count)

        if is_model_pending or abs(training_size - self._reference_size) > MIN_CHANGE_RATIO * self._reference_size:
            self._size_change_time = now
            self._reference_size = training_size

        is_awaiting_model = self._is_burst and (is_model_pending or not self._is_pause_reported)
        timeout_seconds = max(window_seconds, MAX_MODEL_WAIT_SECONDS) if is_awaiting_model else window_seconds
        is_size_changing = self._fast_input_time - self._size_change_time <= 2 * window_seconds
        self._is_burst = is_size_changing and now - self._fast_input_time <= timeout_seconds
        return self._is_burst

    def has_unreported_pause(self, now: float) -> bool:
        """Return whether fast input has been slow for half a window, and `detect_pause` has yet to report that."""
        return not self._is_pause_reported and now - self._fast_input_time >= self._window_seconds / 2

    def detect_pause(self, now: float) -> bool:
        """Return true once for each pause. Call it for each refit decision."""
        if not self.has_unreported_pause(now):
            return False
        self._is_pause_reported = True
        return True

    def end_burst(self, now: float, event_count: int) -> None:
        """End any burst. The first `event_count` events do not count towards another."""
        self._fast_input_time = -math.inf
        self._is_pause_reported = True
        self._start_window(now, event_count)

    def _start_window(self, now: float, event_count: int) -> None:
        self._window_start_time = now
        self._window_start_count = event_count
