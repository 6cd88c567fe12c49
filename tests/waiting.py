"""Polling for conditions on real servers and processes."""

import time

DEFAULT_TIMEOUT_SECONDS = 240  # The first run compiles every kernel.
SHORT_TIMEOUT_SECONDS = 90  # For conditions that wait for no compilation.
POLL_INTERVAL_SECONDS = 0.05


def wait_until(condition, timeout_seconds=DEFAULT_TIMEOUT_SECONDS):
    """Call `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {timeout_seconds} s"
        time.sleep(POLL_INTERVAL_SECONDS)
    return result
