"""The utilization of a processing loop."""

import time

from streamer.arrays.parallel import get_cpu_seconds


class UtilizationMeter:
    """Measures the fraction of the time in which the calling thread works, its parallel chunks included."""

    def __init__(self) -> None:
        self._start_time = time.monotonic()
        self._start_cpu_seconds = get_cpu_seconds()

    def pop_utilization(self) -> float:
        """Return the CPU seconds per second since the previous call."""
        now = time.monotonic()
        cpu_seconds = get_cpu_seconds()
        utilization = (cpu_seconds - self._start_cpu_seconds) / (now - self._start_time)
        self._start_time = now
        self._start_cpu_seconds = cpu_seconds
        return utilization
