"""CPU time accounting, by stage."""

import time

from streamer.runtime.storage.counters import CounterIncrements
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction


class CpuTimer:
    """Adds this process's CPU time to the deployment's counter of `stage`."""

    def __init__(self, stage: str) -> None:
        self._stage = stage
        self._written_process_seconds = time.process_time()
        self._last_write_time = time.monotonic()

    def write_totals(self, store: StateStore, transaction: Transaction, min_interval_seconds: float = 2) -> None:
        """Add the CPU time since the last write to `transaction`, if `min_interval_seconds` have elapsed."""
        if time.monotonic() - self._last_write_time < min_interval_seconds:
            return
        process_seconds = time.process_time()
        increments = CounterIncrements()
        increments.increment_counter("cpu", self._stage, process_seconds - self._written_process_seconds)
        increments.write_increments(store, transaction)
        self._written_process_seconds = process_seconds
        self._last_write_time = time.monotonic()
