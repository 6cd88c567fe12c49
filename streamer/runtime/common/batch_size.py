"""Batch sizes that adapt to a time budget."""

import time

_SHRINK_THRESHOLD = 1.5
"""The batch size is halved after a batch that takes more than this multiple of the target time."""
_GROWTH_THRESHOLD = 0.5
"""The batch size grows by half after a full batch that takes less than this multiple of the target time."""


class AdaptiveBatchSize:
    """A batch size from `min_size` to `max_size`, adjusted so that a batch takes about `target_seconds`.

    It measures the thread's CPU time, because smaller batches would not compensate for time spent waiting for a core.
    """

    def __init__(self, target_seconds: float, min_size: int, max_size: int) -> None:
        self._target_seconds = target_seconds
        self._min_size = min_size
        self._max_size = max_size
        self._size = min_size
        self._start_time = 0.0

    def begin_batch(self) -> int:
        """Start timing a batch, and return the number of items to process."""
        self._start_time = time.thread_time()
        return self._size

    def end_batch(self, available_count: int) -> None:
        """Adjust the size. `available_count` is a lower bound on the number of items that were pending."""
        elapsed_seconds = time.thread_time() - self._start_time
        if elapsed_seconds > _SHRINK_THRESHOLD * self._target_seconds:
            self._size = max(self._min_size, self._size // 2)
        elif elapsed_seconds < _GROWTH_THRESHOLD * self._target_seconds and available_count >= self._size:
            self._size = min(self._max_size, self._size + self._size // 2)
