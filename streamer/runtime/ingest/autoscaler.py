"""Additional consumer processes, which a worker runs on its other cores while the input has a large backlog."""

import asyncio
import logging
import os
import time
from multiprocessing.process import BaseProcess

from streamer.runtime.execution.cpu_timer import CpuTimer
from streamer.runtime.execution.retry import RetryHandler, open_store_with_retry
from streamer.runtime.execution.subprocesses import spawn_process
from streamer.runtime.ingest.batch_consumer import BatchConsumer, FetchedBatch
from streamer.runtime.ingest.processor import IngestProcessor
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.settings import Settings

MIN_SCALE_OUT_LAG = 1_200_000
"""With a smaller lag, starting another process and rebalancing cost more time than they save."""
MAX_CONSUMERS = 4
"""The limit for one worker, including its own consumer."""
SCALE_IN_DELAY_SECONDS = 5
"""An additional consumer exits this long after the backlog flag has expired."""
_BACKLOG_POLL_INTERVAL_SECONDS = 0.5

log = logging.getLogger(__name__)


class ConsumerAutoscaler:
    """Wraps a worker's own IngestProcessor, and starts additional consumers when a batch shows a large lag."""

    def __init__(self, settings: Settings, processor: IngestProcessor) -> None:
        self._settings = settings
        self._processor = processor
        self._processes: list[BaseProcess] = []

    def process_batch(self, batch: FetchedBatch) -> bool:
        """Return the result of `IngestProcessor.process_batch`, after scaling out if the lag requires it."""
        is_committed = self._processor.process_batch(batch)
        self._processes = [process for process in self._processes if process.is_alive()]
        if is_committed and batch.lag >= MIN_SCALE_OUT_LAG and not self._processes:
            partition_count = len(batch.records)
            consumer_count = min(os.process_cpu_count() or 1, MAX_CONSUMERS, partition_count)
            self._processes = [spawn_process(__name__, self._settings) for _ in range(consumer_count - 1)]
            if self._processes:
                log.info("the input lag is %s records: consuming with %d processes", f"{batch.lag:,}", consumer_count)
        return is_committed


def run(settings: Settings) -> None:
    """Run an additional member of the consumer group. However it exits, its partitions are reassigned."""
    store = open_store_with_retry(settings)
    asyncio.new_event_loop().run_until_complete(_consume_backlog(store))


async def _consume_backlog(store: StateStore) -> None:
    processor = IngestProcessor(store)
    consumer = BatchConsumer(store.settings, processor.get_start_offsets, processor.process_batch)
    await consumer.run(asyncio.to_thread(_wait_for_backlog_end, store))


def _wait_for_backlog_end(store: StateStore) -> None:
    """Return once the backlog flag has been absent for SCALE_IN_DELAY_SECONDS. Meanwhile, report the CPU time."""
    cpu_timer = CpuTimer("ingest")
    retry_handler = RetryHandler(store.settings, "reading")
    last_backlog_time = time.monotonic()
    while time.monotonic() - last_backlog_time < SCALE_IN_DELAY_SECONDS:
        time.sleep(_BACKLOG_POLL_INTERVAL_SECONDS)
        with retry_handler:
            if store.redis.exists(store.keys.backlog):
                last_backlog_time = time.monotonic()
            transaction = Transaction()
            cpu_timer.write_totals(store, transaction)
            if transaction.commands:
                store.commit(transaction)
