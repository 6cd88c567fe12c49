"""A worker's member of the shard group: a Faust app on its own thread, whose agents receive the tasks' messages."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterable, Callable
from contextlib import suppress
from typing import Any

from aiokafka import TopicPartition

from streamer.runtime.common.errors import KAFKA_ERRORS, FatalError, translate_errors
from streamer.runtime.common.topic_roles import INTERNAL_ROLES, RESOLVER_ROLE, SHARD_TASKS_ROLE, SIMILARITY_ROLE
from streamer.runtime.execution.retry import RetryHandler
from streamer.runtime.group import reader
from streamer.runtime.group.assignment import GroupAssignment
from streamer.runtime.group.partitions import get_broadcast_partition, get_inbox_partition
from streamer.runtime.group.reader import PartitionReader, RecordBatch
from streamer.runtime.group.roles import ROLE_POLL_INTERVAL_SECONDS, SharedRoles
from streamer.runtime.group.sender import MessageSender
from streamer.runtime.group.session import GroupSession
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.clients import create_async_consumer
from streamer.runtime.kafka.faust_transport import BatchApp
from streamer.settings import Settings

MONITOR_INTERVAL_SECONDS = 1
END_OFFSETS_TIMEOUT_SECONDS = 2
_CLOSE_TIMEOUT_SECONDS = 3
_AGENT_NAMES = {SHARD_TASKS_ROLE: "process_shard", RESOLVER_ROLE: "resolve_matches", SIMILARITY_ROLE: "update_similar"}

type MessageHandler = Callable[[str, bytes], None]

log = logging.getLogger(__name__)


class GroupMember:
    """Joins the group as `worker_name`, keeps `roles` current, and exchanges messages. It is thread-safe.

    A task receives each message of its current assignment once, and in order for each sender and method of sending.
    If a message is lost, the assignment ends on all members, and the next one has a new id.
    """

    def __init__(self, settings: Settings, worker_name: str, roles: SharedRoles) -> None:
        self.roles = roles
        self._settings = settings
        self._loop = asyncio.new_event_loop()
        self._agents = _GroupAgents(settings, worker_name, roles, self._loop)
        self._thread = threading.Thread(target=self._run_agents, name="group", daemon=True)
        self._thread.start()

    @property
    def assignment(self) -> GroupAssignment | None:
        """The current assignment. It is unchanged during a rebalance, until the result is known.

        It is None before the first join, and from the loss of the membership or of a message until the next join.
        Raises FatalError if the Faust app has crashed.
        """
        if self._agents.failure:
            with translate_errors(self._settings, FatalError):
                raise self._agents.failure
        return self._agents.assignment

    def wait_for_assignment(self) -> GroupAssignment:
        """Block until there is an assignment and the worker has a lease, so that it may acquire fences."""
        while not ((assignment := self.assignment) and self.roles.has_lease):
            time.sleep(ROLE_POLL_INTERVAL_SECONDS)
        return assignment

    def set_message_handler(self, handler: MessageHandler) -> None:
        """Have the agents call `handler(assignment_id, payload)`, which must not block. Until then, messages wait."""
        self._loop.call_soon_threadsafe(self._agents.set_message_handler, handler)

    def send_message(self, assignment: GroupAssignment, task_index: int, payload: bytes) -> None:
        """Send `payload` to another task, unless `assignment` has ended. It blocks only for back-pressure.

        Raises StreamerError if an earlier message of `assignment` could not be delivered.
        """
        partition = get_inbox_partition(self._settings, assignment, task_index)
        self._agents.sender.send_payload(assignment, partition, payload)

    def broadcast_message(self, assignment: GroupAssignment, payload: bytes) -> None:
        """Send `payload` to every other task, like `send_message`."""
        if _uses_broadcast_topic(assignment):
            self._agents.sender.send_payload(assignment, get_broadcast_partition(self._settings), payload)
            return
        for task_index in range(assignment.task_count):
            if task_index != assignment.task_index:
                self.send_message(assignment, task_index, payload)

    def close(self) -> None:
        """Leave the group, and stop the thread."""
        self._loop.call_soon_threadsafe(self._agents.stop_event.set)
        self._thread.join()

    def _run_agents(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            asyncio.set_event_loop(self._loop)
            runner.run(self._agents.run())


class _GroupAgents:
    """The Faust app of a GroupMember, with its consumers and its producer. All of them run on one event loop."""

    def __init__(
        self, settings: Settings, worker_name: str, roles: SharedRoles, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._settings = settings
        self._worker_name = worker_name
        self.session = GroupSession(settings, roles, self)
        self.sender = MessageSender(settings, loop, self._report_loss)
        self.assignment: GroupAssignment | None = None
        self.failure: BaseException | None = None
        self.stop_event = asyncio.Event()
        self._handler: MessageHandler | None = None
        self._undelivered_messages: list[tuple[str, bytes]] = []
        self._start_offsets: dict[TopicPartition, int] = {}
        self._retry_handler = RetryHandler(settings, "exchanging messages")
        self._tasks: list[asyncio.Task[None]] = []

    async def run(self) -> None:
        """Run until `stop_event` is set. An error is stored in `failure`."""
        self._group_consumer = self._create_consumer(**self.session.get_consumer_options())
        self._broadcast_consumer = self._create_consumer()
        self._inbox_reader = PartitionReader(self._group_consumer, self._deliver_message, self._report_loss)
        self._broadcast_reader = PartitionReader(self._broadcast_consumer, self._deliver_message, self._report_loss)
        self._start_task(self._start_app())
        await self.stop_event.wait()
        for consumer in (self._group_consumer, self._broadcast_consumer):
            with suppress(TimeoutError, *KAFKA_ERRORS):
                await asyncio.wait_for(consumer.stop(), _CLOSE_TIMEOUT_SECONDS)

    def set_message_handler(self, handler: MessageHandler) -> None:
        """Set the handler, and call it with the messages that have arrived so far."""
        self._handler = handler
        while self._undelivered_messages:
            handler(*self._undelivered_messages.pop(0))

    # The callbacks of BatchApp.

    async def start_consumer(self) -> Any:
        await self._group_consumer.start()
        self.session.attach_consumer(self._group_consumer)
        return self._group_consumer

    async def fetch_batch(self, consumer: Any) -> RecordBatch | None:
        return await self._fetch_with_retry(self._inbox_reader)

    def report_failure(self, error: BaseException) -> None:
        self.failure = self.failure or error

    # The callbacks of GroupSession.

    async def prepare_join(self) -> None:
        """Read the end offsets. Every message of the next assignment will follow them, whenever it is sent."""
        partitions = [
            TopicPartition(topic.name, partition_index)
            for topic in topics.list_internal_topics(self._settings)
            for partition_index in range(topic.partitions)
        ]
        try:
            request = self._broadcast_consumer.end_offsets(partitions)
            self._start_offsets = await asyncio.wait_for(request, END_OFFSETS_TIMEOUT_SECONDS)
        except (TimeoutError, *KAFKA_ERRORS):  # Reading from the beginning is slower, and also complete.
            self._start_offsets = {}

    def handle_assignment(self, assignment: GroupAssignment | None) -> None:
        self.sender.set_assignment(assignment)
        if assignment != self.assignment:
            self._undelivered_messages.clear()
        self.assignment = assignment
        if not assignment or assignment.task_index is None or assignment.task_count == 1:
            self._inbox_reader.stop_reading()
            self._broadcast_reader.stop_reading()
            return
        partition = get_inbox_partition(self._settings, assignment, assignment.task_index)
        self._inbox_reader.start_reading(assignment, partition, self._start_offsets.get(partition))
        if _uses_broadcast_topic(assignment):
            partition = get_broadcast_partition(self._settings)
            self._broadcast_reader.start_reading(assignment, partition, self._start_offsets.get(partition))
        else:
            self._broadcast_reader.stop_reading()

    def _create_consumer(self, **options: Any) -> Any:
        return create_async_consumer(self._settings, client_id=self._worker_name, **reader.CONSUMER_OPTIONS, **options)

    def _start_task(self, coroutine: Any) -> None:
        def check_result(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self.report_failure(error)

        task = asyncio.create_task(coroutine)
        task.add_done_callback(check_result)
        self._tasks.append(task)

    async def _start_app(self) -> None:
        await self._broadcast_consumer.start()
        self._broadcast_consumer.assign([get_broadcast_partition(self._settings)])
        self._broadcast_reader.stop_reading()
        await self._broadcast_consumer._client.set_topics(self._list_topic_names())

        app = BatchApp(self._settings, topics.get_shard_group(self._settings), self, has_consumer_thread=False)
        for role, agent_name in _AGENT_NAMES.items():
            topic = app.topic(topics.get_internal_topic_name(self._settings, role), acks=False)
            app.agent(topic, name=agent_name)(self._process_inbox_batches)
        broadcast_channel = app.channel()
        app.agent(broadcast_channel, name="read_broadcast")(self._process_broadcast_batches)
        self._start_task(self._fetch_broadcast_batches(broadcast_channel))
        self._start_task(self.sender.run())
        self._start_task(self._monitor_group())
        await app.start()

    def _list_topic_names(self) -> list[str]:
        return [topic.name for topic in topics.list_internal_topics(self._settings)]

    async def _process_inbox_batches(self, batches: AsyncIterable[RecordBatch]) -> None:
        """Run as the Faust agent of a topic that the group assigns."""
        async for batch in batches:
            self._inbox_reader.process_batch(batch)

    async def _process_broadcast_batches(self, batches: AsyncIterable[RecordBatch]) -> None:
        """Run as the Faust agent of the broadcast topic."""
        async for batch in batches:
            self._broadcast_reader.process_batch(batch)

    async def _fetch_broadcast_batches(self, channel: Any) -> None:
        while not self.stop_event.is_set():
            if batch := await self._fetch_with_retry(self._broadcast_reader):
                await channel.put(batch)

    async def _fetch_with_retry(self, partition_reader: PartitionReader) -> RecordBatch | None:
        if self.stop_event.is_set():
            await asyncio.sleep(reader.FETCH_TIMEOUT_SECONDS)
            return None
        with self._retry_handler:
            return await partition_reader.fetch_batch()
        return None

    async def _monitor_group(self) -> None:
        """Report the errors of the group's coordinator, which Faust ignores, and recreate deleted topics."""
        while True:
            await asyncio.sleep(MONITOR_INTERVAL_SECONDS)
            with self._retry_handler:
                self.session.check_errors()
                if not all(map(self._broadcast_consumer.partitions_for_topic, self._list_topic_names())):
                    await asyncio.to_thread(topics.ensure_topics, self._settings, *INTERNAL_ROLES)
                    await self._broadcast_consumer._client.force_metadata_update()
                    if self.assignment and self.assignment.task_count > 1:
                        self._report_loss(self.assignment.id, "an internal topic was deleted")

    def _deliver_message(self, assignment_id: str, payload: bytes) -> None:
        if self._handler:
            self._handler(assignment_id, payload)
        else:
            self._undelivered_messages.append((assignment_id, payload))

    def _report_loss(self, assignment_id: str, reason: str) -> None:
        log.warning("the assignment %s ends, as its messages are incomplete: %s", assignment_id, reason)
        self.session.invalidate_assignment(assignment_id)


def _uses_broadcast_topic(assignment: GroupAssignment) -> bool:
    """Return whether a broadcast has several receivers. Otherwise it goes to the inbox of the only one."""
    return assignment.task_count > 2
