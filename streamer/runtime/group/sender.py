"""Sends the messages of the current assignment to partitions of the internal topics."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from aiokafka import TopicPartition

from streamer.errors import StreamerError
from streamer.runtime.common.errors import KAFKA_ERRORS, describe_error
from streamer.runtime.group.assignment import GroupAssignment
from streamer.runtime.group.chunks import MAX_CHUNK_BYTES, ChunkHeader, split_payload
from streamer.runtime.kafka.clients import start_async_producer, stop_async_producer
from streamer.settings import Settings

MAX_PENDING_BYTES = 32 << 20
"""With this many unacknowledged bytes, `send_payload` blocks."""
DELIVERY_TIMEOUT_SECONDS = 30
_PRODUCER_OPTIONS = {
    "enable_idempotence": False,  # The reader drops duplicates. An idempotent producer would never give up.
    "acks": "all",
    "request_timeout_ms": DELIVERY_TIMEOUT_SECONDS * 1000,
    "max_batch_size": 64 << 10,  # A larger chunk is a batch of its own.
    "max_request_size": 2 * MAX_CHUNK_BYTES,
}


@dataclass
class _SendState:
    """The progress of sending under one assignment."""

    assignment: GroupAssignment
    pending_bytes: int = 0
    sequence_numbers: defaultdict[TopicPartition, int] = field(default_factory=lambda: defaultdict(int))


class MessageSender:
    """A queue of messages and its producer. Only `send_payload` may be called from outside the event loop `loop`."""

    def __init__(
        self, settings: Settings, loop: asyncio.AbstractEventLoop, report_loss: Callable[[str, str], None]
    ) -> None:
        """`report_loss` gets the id of an assignment under which a message cannot be delivered, and the reason."""
        self._settings = settings
        self._loop = loop
        self._report_loss = report_loss
        self._queue = asyncio.Queue[tuple[_SendState, TopicPartition, bytes]]()
        self._condition = threading.Condition()
        self._state: _SendState | None = None
        self._failure: tuple[str, str] | None = None  # The assignment id and the message of the latest failure.
        self._producer: Any = None

    def set_assignment(self, assignment: GroupAssignment | None) -> None:
        """Discard the messages of every other assignment, and unblock their callers."""
        with self._condition:
            if not self._state or self._state.assignment != assignment:
                self._state = _SendState(assignment) if assignment else None
                self._condition.notify_all()

    def send_payload(self, assignment: GroupAssignment, partition: TopicPartition, payload: bytes) -> None:
        """Queue a message, unless `assignment` has ended. Raises StreamerError if an earlier one of it has failed."""
        with self._condition:
            while self._state and self._state.assignment.id == assignment.id:
                if self._state.pending_bytes < MAX_PENDING_BYTES:
                    self._state.pending_bytes += len(payload)
                    self._loop.call_soon_threadsafe(self._queue.put_nowait, (self._state, partition, payload))
                    return
                self._condition.wait()
            if self._failure and self._failure[0] == assignment.id:
                raise StreamerError(self._failure[1])

    async def run(self) -> None:
        """Send the queued messages until cancelled. The producer connects when there is a first one."""
        try:
            while True:
                await self._send_message(*await self._queue.get())
        finally:
            if self._producer:
                await stop_async_producer(self._producer)

    async def _send_message(self, state: _SendState, partition: TopicPartition, payload: bytes) -> None:
        assignment = state.assignment
        assert assignment.task_index is not None
        chunks = split_payload(payload)
        for chunk_index, chunk in enumerate(chunks):
            if state is not self._state:
                return
            is_last = chunk_index == len(chunks) - 1
            header = ChunkHeader(assignment.id, assignment.task_index, state.sequence_numbers[partition], is_last)
            state.sequence_numbers[partition] += 1
            try:
                self._producer = self._producer or await start_async_producer(self._settings, **_PRODUCER_OPTIONS)
                key = msgspec.msgpack.encode(header)
                delivery = await self._producer.send(partition.topic, bytes(chunk), key, partition.partition)
            except (*KAFKA_ERRORS, AssertionError) as error:  # aiokafka asserts that the partition exists.
                self._handle_failure(state, partition, error)
                return
            delivery.add_done_callback(partial(self._handle_delivery, state, partition, len(chunk)))

    def _handle_delivery(
        self, state: _SendState, partition: TopicPartition, byte_count: int, delivery: asyncio.Future[Any]
    ) -> None:
        if delivery.cancelled():
            return
        if error := delivery.exception():
            self._handle_failure(state, partition, error)
            return
        with self._condition:
            state.pending_bytes -= byte_count
            self._condition.notify_all()

    def _handle_failure(self, state: _SendState, partition: TopicPartition, error: BaseException) -> None:
        if state is not self._state:
            return
        cause = describe_error(self._settings, error)
        reason = f"cannot send to partition {partition.partition} of {partition.topic}: {cause}"
        with self._condition:
            self._failure = (state.assignment.id, reason)
        self._report_loss(state.assignment.id, reason)
