"""The consumer of the input topics, which fetches batches from offsets that the caller stores.

Faust's offsets are not used, because it can commit past a record that was never processed. Each batch carries its start
offsets, so that its processor detects a dropped or repeated batch.
"""

import asyncio
import logging
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from itertools import starmap
from typing import Any, NamedTuple

import aiokafka.errors
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor

from streamer.runtime.common.partition import Partition
from streamer.runtime.execution.retry import RetryHandler
from streamer.runtime.ingest.columnar_fetcher import install_columnar_fetcher
from streamer.runtime.ingest.fetched_records import FetchedRecords
from streamer.runtime.ingest.schema_gate import SchemaGate
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.clients import create_async_consumer
from streamer.runtime.kafka.faust_transport import BatchApp
from streamer.settings import Settings

MAX_RECORDS_PER_FETCH = 100_000
"""A larger batch repeats fewer names and term strings in the changelogs."""
MIN_FETCH_INTERVAL_SECONDS = 0.04
"""The minimum interval between fetches, which bounds the CPU share of their fixed cost."""
MIN_BATCH_INTERVAL_SECONDS = 0.25
"""A batch costs more than a fetch. So fetches are joined for this long, unless one may have a high-priority event."""
MAX_JOINED_RECORDS = 5000
_HIGH_PRIORITY_PATTERN = re.compile(rb'"(?:profile|label|erase|restore)"')
FETCH_TIMEOUT_SECONDS = 0.5
GROUP_COMMIT_INTERVAL_SECONDS = 2
_ASSIGNMENT_POLL_INTERVAL_SECONDS = 0.1
_LEAVE_GROUP_TIMEOUT_SECONDS = 3
_CONSUMER_OPTIONS = {
    "partition_assignment_strategy": [RoundRobinPartitionAssignor],
    "auto_offset_reset": "none",
    "session_timeout_ms": 6000,  # A broker's default minimum. It bounds the time to detect a killed worker.
    "heartbeat_interval_ms": 500,
    "rebalance_timeout_ms": 20_000,
    "metadata_max_age_ms": 5000,  # It bounds the time to detect an added partition.
    "fetch_max_wait_ms": 200,
    "max_partition_fetch_bytes": 4 << 20,
    "fetch_max_bytes": 16 << 20,
}


class FetchedBatch(NamedTuple):
    """The result of one or more fetches, which may have no records. The offsets cover every assigned partition."""

    seek_epoch: int
    """The number of uncommitted batches before the fetch. Each of them causes a seek, and invalidates older fetches."""
    start_offsets: dict[Partition, int]
    end_offsets: dict[Partition, int]
    records: dict[Partition, FetchedRecords]
    lag: int
    """The number of records that are known to follow the batch."""


class BatchConsumer:
    """Calls `process_batch` with each fetched batch, one at a time and outside the event loop.

    `get_start_offsets` returns the offsets from which to read the given partitions, or None if they are unavailable.
    `process_batch` returns whether the batch was committed. If not, the consumer seeks to the start offsets again.
    """

    def __init__(
        self,
        settings: Settings,
        get_start_offsets: Callable[[list[Partition]], dict[Partition, int] | None],
        process_batch: Callable[[FetchedBatch], bool],
    ) -> None:
        self._settings = settings
        self._get_start_offsets = get_start_offsets
        self._process_batch = process_batch
        self._retry_handler = RetryHandler(settings, "fetching")
        self._schema_gate = SchemaGate(settings)
        self._loop = asyncio.get_running_loop()
        self._failures = asyncio.Queue[BaseException]()
        self._seek_epoch = 0
        self._last_seek: tuple[int, Any] | None = None  # Its seek epoch and its partition assignment.
        self._last_fetch_time = 0.0
        self._last_batch_time = 0.0
        self._mapped_topics = {mapping.topic for mapping in settings.mappings}
        self._processed_offsets: dict[Partition, int] = {}
        self._last_group_commit_time = 0.0
        self._group_commit_task: asyncio.Task[None] | None = None

    async def run(self, *jobs: Awaitable[object]) -> None:
        """Consume until one of `jobs` ends, or until a failure, which is raised."""
        install_columnar_fetcher()
        app = BatchApp(self._settings, topics.get_consumer_group(self._settings), self)
        input_topics = app.topic(*topics.list_input_topics(self._settings), acks=False)
        app.agent(input_topics, name="ingest")(self._process_batches)
        self._start_task = asyncio.create_task(app.start())  # The event loop holds only a weak reference.
        try:
            await next(asyncio.as_completed([self._raise_first_failure(), *jobs]))
        finally:
            logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
            with suppress(Exception):  # If this fails, the group rebalances after the session timeout.
                await asyncio.wait_for(app.leave_group(), _LEAVE_GROUP_TIMEOUT_SECONDS)

    def report_failure(self, error: BaseException) -> None:
        """Make `run` raise `error`. It may be called from any thread."""
        self._loop.call_soon_threadsafe(self._failures.put_nowait, error)

    async def start_consumer(self) -> Any:
        """Return a started aiokafka consumer of the input group. It runs on Faust's consumer thread."""
        group_id = topics.get_consumer_group(self._settings)
        consumer = create_async_consumer(self._settings, group_id=group_id, **_CONSUMER_OPTIONS)
        await consumer.start()
        return consumer

    async def fetch_batch(self, consumer: Any) -> FetchedBatch | None:
        """Return the next batch from the aiokafka `consumer`, or None. It runs on that consumer's thread."""
        try:
            with self._retry_handler:
                return await self._fetch_assigned_partitions(consumer)
        except Exception as error:
            self.report_failure(error)
            await asyncio.sleep(FETCH_TIMEOUT_SECONDS)
        return None

    async def _raise_first_failure(self) -> None:
        raise await self._failures.get()

    async def _fetch_assigned_partitions(self, consumer: Any) -> FetchedBatch | None:
        await self._wait_for_fetch_interval()
        consumer._coordinator.check_errors()  # Faust never calls this, and a failed coordinator reports nothing else.
        seek_epoch = self._seek_epoch
        assignment = consumer._subscription.subscription.assignment
        if not (assignment and assignment.active and assignment.tps):
            await asyncio.sleep(_ASSIGNMENT_POLL_INTERVAL_SECONDS)
            return None

        partitions = [Partition(*topic_partition) for topic_partition in assignment.tps]
        if self._last_seek != (seek_epoch, assignment):
            seek_offsets = await asyncio.to_thread(self._get_start_offsets, partitions)
            if seek_offsets is None or not assignment.active:
                return None
            for topic_partition in assignment.tps:
                consumer.seek(topic_partition, seek_offsets[topic_partition])
            self._last_seek = (seek_epoch, assignment)

        states = {partition: assignment.state_value(partition) for partition in partitions}
        start_offsets = {partition: state.position for partition, state in states.items()}
        self._schema_gate.resume_partitions(consumer)
        try:
            fetched = await self._fetch_records(consumer, assignment)
        except aiokafka.errors.OffsetOutOfRangeError, aiokafka.errors.NoOffsetForPartitionError:
            self._last_seek = None  # The next fetch calls `get_start_offsets`, which diagnoses the cause.
            return None
        if not assignment.active:
            return None

        self._schema_gate.hold_back_records(consumer, fetched)
        self._schedule_group_commit(consumer, partitions)
        return FetchedBatch(
            seek_epoch=seek_epoch,
            start_offsets=start_offsets,
            end_offsets={partition: state.position for partition, state in states.items()},
            records={Partition(*topic_partition): records for topic_partition, records in fetched.items()},
            # `lso` is the last stable offset.
            lag=sum(max(0, (state.lso or 0) - state.position) for state in states.values() if not state.paused),
        )

    async def _wait_for_fetch_interval(self) -> None:
        await asyncio.sleep(self._last_fetch_time + MIN_FETCH_INTERVAL_SECONDS - time.monotonic())
        self._last_fetch_time = time.monotonic()

    async def _fetch_records(self, consumer: Any, assignment: Any) -> dict[Any, FetchedRecords]:
        """Return the joined records of one or more fetches, by partition."""
        parts_by_partition = defaultdict(list)
        record_count = 0
        timeout_seconds = FETCH_TIMEOUT_SECONDS
        while True:
            fetched = await consumer.getmany(timeout_ms=timeout_seconds * 1000, max_records=MAX_RECORDS_PER_FETCH)
            for partition, records in fetched.items():
                parts_by_partition[partition].append(records)
                record_count += len(records)
            timeout_seconds = self._last_batch_time + MIN_BATCH_INTERVAL_SECONDS - time.monotonic()
            is_complete = timeout_seconds <= MIN_FETCH_INTERVAL_SECONDS or record_count > MAX_JOINED_RECORDS
            if is_complete or not assignment.active or any(starmap(self._may_have_high_priority, fetched.items())):
                break
            await self._wait_for_fetch_interval()
        if record_count:
            self._last_batch_time = time.monotonic()
        return {partition: FetchedRecords.concatenate(parts) for partition, parts in parts_by_partition.items()}

    def _may_have_high_priority(self, partition: Any, records: FetchedRecords) -> bool:
        return partition.topic in self._mapped_topics or records.has_match(_HIGH_PRIORITY_PATTERN)

    async def _process_batches(self, batches: AsyncIterable[FetchedBatch]) -> None:
        """Run as the Faust agent."""
        async for batch in batches:
            if batch.seek_epoch != self._seek_epoch:
                continue
            try:
                is_committed = await asyncio.to_thread(self._process_batch, batch)
            except Exception as error:
                self.report_failure(error)
                continue
            if is_committed:
                self._processed_offsets = batch.end_offsets
            else:
                self._seek_epoch += 1

    def _schedule_group_commit(self, consumer: Any, partitions: list[Partition]) -> None:
        """Periodically commit the processed offsets to the consumer group. Only lag monitoring tools read them."""
        if self._last_fetch_time - self._last_group_commit_time <= GROUP_COMMIT_INTERVAL_SECONDS:
            return
        if self._group_commit_task and not self._group_commit_task.done():
            return
        offsets = {
            aiokafka.TopicPartition(*partition): offset
            for partition, offset in self._processed_offsets.items()
            if partition in partitions
        }
        self._last_group_commit_time = self._last_fetch_time
        self._group_commit_task = asyncio.create_task(_commit_group_offsets(consumer, offsets))


async def _commit_group_offsets(consumer: Any, offsets: dict[aiokafka.TopicPartition, int]) -> None:
    if offsets:
        with suppress(aiokafka.errors.KafkaError):
            await consumer.commit(offsets)
