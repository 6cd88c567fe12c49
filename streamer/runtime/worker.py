"""The main process of a worker.

It runs the ingest consumer, the outbox relay and the heartbeat, and spawns the shard processor and the match
processor. The stages share state only through Redis, and the worker's roles through shared memory. They are separate
processes so that they can use several cores.
"""

import asyncio
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import redis

from streamer.errors import StreamerError, UsageError
from streamer.runtime.common import garbage_collection
from streamer.runtime.common.errors import translate_errors
from streamer.runtime.execution import stalls
from streamer.runtime.execution.cpu_timer import CpuTimer
from streamer.runtime.execution.retry import RetryHandler
from streamer.runtime.execution.subprocesses import spawn_process
from streamer.runtime.group.departure import remove_member
from streamer.runtime.group.roles import SharedRoles
from streamer.runtime.recovery import bootstrap
from streamer.runtime.recovery.deployment_settings import encode_deployment_settings
from streamer.runtime.storage import heartbeats
from streamer.runtime.storage.counters import CounterIncrements
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.settings import Settings

_THREAD_SWITCH_INTERVAL_SECONDS = 0.001
"""A thread that receives a server's reply waits this long for the running thread to release the GIL."""

log = logging.getLogger(__name__)


def prepare_worker(settings: Settings) -> tuple[StateStore, str]:
    """Validate the settings, the servers and the stored state, and join the deployment, without starting any stage.

    Returns the store and the deployment's encoded settings.
    """
    garbage_collection.configure_allocator()  # The clients of Redis and Kafka start threads.
    if settings.method == "friends":
        raise UsageError("the method `friends` cannot be kept current as events arrive: use it with `streamer link`")
    encoded_settings = encode_deployment_settings(settings)
    store = StateStore(settings)
    with translate_errors(settings):
        bootstrap.join_deployment(store, encoded_settings)
    return store, encoded_settings


def run(store: StateStore, encoded_settings: str) -> None:
    """Run a worker until SIGINT or SIGTERM. The process must exit afterwards, as its threads are still running."""
    settings = store.settings
    worker_name = f"{socket.gethostname()}-{os.getpid()}-{os.urandom(2).hex()}"
    stalls.worker_name = worker_name
    roles = SharedRoles(settings.shards)
    processes = [
        spawn_process("streamer.runtime.tasks.match_processor", settings, worker_name, roles),
        spawn_process("streamer.runtime.tasks.shard_processor", settings, roles),
    ]
    shutdown = threading.Event()
    log.info("worker %s is starting, on Kafka at %s and %s", worker_name, settings.kafka, store.description)
    try:
        loop = asyncio.new_event_loop()
        loop.run_until_complete(_run_stages(store, encoded_settings, worker_name, roles, processes, shutdown))
    finally:
        shutdown.set()
        for process in processes:
            process.kill()  # Every commit is atomic, so a process can be killed at any point.
        remove_member(settings, roles.member_id)
        with suppress(redis.RedisError):
            heartbeats.delete_record(store, worker_name)
    log.info("worker %s has stopped", worker_name)


async def _run_stages(
    store: StateStore,
    encoded_settings: str,
    worker_name: str,
    roles: SharedRoles,
    processes: list[BaseProcess],
    shutdown: threading.Event,
) -> None:
    """Run this process's stages until a signal arrives, one of them fails or one of `processes` exits."""
    cpu_timer = CpuTimer("ingest")
    signal_received = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, signal_received.set)
    heartbeat = _start_thread(
        partial(_send_heartbeats, store, encoded_settings, worker_name, roles, cpu_timer, shutdown)
    )
    process_monitor = _start_thread(partial(_monitor_processes, processes))

    # These imports are slow, so they run while the subprocesses start.
    from streamer.runtime.ingest.autoscaler import ConsumerAutoscaler
    from streamer.runtime.ingest.batch_consumer import BatchConsumer
    from streamer.runtime.ingest.processor import IngestProcessor
    from streamer.runtime.output import relay

    garbage_collection.start_periodic_collection()
    sys.setswitchinterval(_THREAD_SWITCH_INTERVAL_SECONDS)
    with translate_errors(store.settings):
        processor = IngestProcessor(store)
        autoscaler = ConsumerAutoscaler(store.settings, processor)
        consumer = BatchConsumer(store.settings, processor.get_start_offsets, autoscaler.process_batch)
        try:
            outbox_relay = _start_thread(partial(relay.run, store, roles))
            await consumer.run(signal_received.wait(), outbox_relay, heartbeat, process_monitor)
        except Exception:
            if not signal_received.is_set():  # A signal to the whole process group also ends the subprocesses.
                raise


def _start_thread(function: Callable[[], None]) -> asyncio.Future[Any]:
    """Call `function` in a daemon thread, and return a future that receives its exception.

    Unlike the thread of `asyncio.to_thread`, this one is not joined at exit.
    """
    future = asyncio.get_running_loop().create_future()

    def call_function() -> None:
        try:
            function()
        except Exception as error:
            future.get_loop().call_soon_threadsafe(future.set_exception, error)

    threading.Thread(target=call_function, daemon=True).start()
    return future


def _send_heartbeats(
    store: StateStore,
    encoded_settings: str,
    worker_name: str,
    roles: SharedRoles,
    cpu_timer: CpuTimer,
    shutdown: threading.Event,
) -> None:
    retry_handler = RetryHandler(store.settings, "the heartbeat")
    outbox_watcher = stalls.OutboxWatcher(store)
    reported_rebalance_count = 0
    while not shutdown.is_set():
        with retry_handler:
            transaction = Transaction()
            bootstrap.check_state(store, transaction, encoded_settings)
            heartbeats.write_heartbeat(store, transaction, worker_name, roles.shards, roles.is_leader)
            cpu_timer.write_totals(store, transaction)
            outbox_watcher.check_head(transaction, roles.is_leader)
            rebalance_count = roles.rebalance_count
            counters = CounterIncrements()
            counters.increment_counter("group", "rebalances", rebalance_count - reported_rebalance_count)
            counters.write_increments(store, transaction)
            store.commit(transaction)
            reported_rebalance_count = rebalance_count
            _touch_heartbeat_file(store, worker_name)
        time.sleep(heartbeats.HEARTBEAT_INTERVAL_SECONDS)


def _touch_heartbeat_file(store: StateStore, worker_name: str) -> None:
    """Touch `heartbeat_file`, if it is set and no stage of the worker `worker_name` is stalled."""
    path = store.settings.heartbeat_file
    if not path:
        return
    reports = stalls.read_stall_reports(store, store.get_server_time())
    if all(report.worker != worker_name or report.stage == stalls.DECODING_STAGE for report in reports):
        Path(path).touch()


def _monitor_processes(processes: list[BaseProcess]) -> None:
    """Block until one of `processes` exits, and then raise StreamerError."""
    ready_sentinels = wait([process.sentinel for process in processes])
    process = next(process for process in processes if process.sentinel in ready_sentinels)
    process.join()
    raise StreamerError(f"the worker's {process.name} process ended with status {process.exitcode}")
