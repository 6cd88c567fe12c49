"""A Faust app whose agent receives each whole fetch as one message, which avoids Faust's cost per record.

All overrides of Faust's private interfaces are in this module.
"""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import faust
from faust.app.base import BootStrategy
from faust.transport.drivers import TRANSPORTS
from faust.transport.drivers import aiokafka as aiokafka_driver
from faust.types import TP, ConsumerMessage
from mode import CrashingSupervisor
from mode.utils.futures import maybe_async

from streamer.runtime.kafka.clients import build_faust_options
from streamer.settings import Settings

_TRANSPORT_SCHEME = "batches"

# Faust's services log under the module of their subclass. Their failures go to `BatchSource.report_failure` instead.
logging.getLogger(__name__).setLevel(logging.CRITICAL)


class BatchSource(Protocol):
    """The callbacks through which a BatchApp fetches batches and reports failures."""

    async def start_consumer(self) -> Any:
        """Create and start the aiokafka consumer of the app's group, and return it."""

    async def fetch_batch(self, consumer: Any) -> Any:
        """Return the next batch from the aiokafka `consumer`, or None. A batch has `start_offsets`, by partition."""

    def report_failure(self, error: BaseException) -> None:
        """Handle the crash of a Faust service. It may be called from any thread."""


class _BatchConsumerThread(aiokafka_driver.AIOKafkaConsumerThread):
    app: Any

    async def on_start(self) -> None:
        self.time_started = time.monotonic()
        self._consumer = await self.app.batch_source.start_consumer()

    async def getmany(self, active_partitions: Any, timeout: float) -> Any:
        """Return a whole batch as the only record of one of its partitions."""
        batch = await self.call_thread(self.app.batch_source.fetch_batch, self._ensure_consumer())
        if not batch:
            return {}
        first_partition = TP(*min(batch.start_offsets))
        return {first_partition: [batch]}

    async def leave_group(self) -> None:
        coordinator = self._ensure_consumer()._coordinator
        await self.call_thread(coordinator._maybe_leave_group)


class _InlineConsumerThread(_BatchConsumerThread):
    """Runs on the app's own event loop, which spares each batch two switches of thread."""

    async def start(self) -> None:
        await self._default_start()

    async def call_thread(self, fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return await maybe_async(fun(*args, **kwargs))

    async def cast_thread(self, fun: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        await self.call_thread(fun, *args, **kwargs)


class _UntrackedConsumer(aiokafka_driver.Consumer):
    """A Faust consumer without offset tracking or flow control."""

    app: Any

    def _new_consumer_thread(self) -> _BatchConsumerThread:
        if self.app.has_consumer_thread:
            return _BatchConsumerThread(self, loop=self.loop, beacon=self.beacon)
        return _InlineConsumerThread(self, loop=self.loop, thread_loop=self.loop, beacon=self.beacon)

    def _to_message(self, tp: TP, record: Any) -> ConsumerMessage:
        return ConsumerMessage(
            topic=tp.topic,
            partition=tp.partition,
            offset=0,
            timestamp=0,
            timestamp_type=0,
            headers=None,
            key=None,
            value=record,
            checksum=None,
            serialized_key_size=0,
            serialized_value_size=0,
            tp=tp,
            generation_id=self.app.consumer_generation_id,
        )

    async def seek_to_committed(self) -> Mapping[TP, int]:
        return {}

    def highwater(self, tp: TP) -> int:
        return 0

    def on_buffer_full(self, tp: TP) -> None:
        """Do nothing. Faust would pause the partition, and then sleep for a second."""

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Do nothing. Faust's liveness checks assume one message for each record."""


class _BatchTransport(aiokafka_driver.Transport):
    Consumer = _UntrackedConsumer


class _PassThroughSchema(faust.Schema):
    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


class _ConsumerOnlyBootStrategy(BootStrategy):
    enable_kafka_producer = False
    enable_web = False


class BatchApp(faust.App):
    """A member of the consumer group `group_id`, whose messages are the batches that `batch_source` fetches."""

    BootStrategy = _ConsumerOnlyBootStrategy

    def __init__(
        self, settings: Settings, group_id: str, batch_source: BatchSource, *, has_consumer_thread: bool = True
    ) -> None:
        self.has_consumer_thread = has_consumer_thread
        self.batch_source = batch_source
        options = build_faust_options(settings)
        options["broker"] = [url.replace("kafka://", f"{_TRANSPORT_SCHEME}://") for url in options["broker"]]
        TRANSPORTS.aliases[_TRANSPORT_SCHEME] = f"{__name__}:{_BatchTransport.__name__}"
        super().__init__(
            group_id,
            **options,
            Schema=_PassThroughSchema,
            agent_supervisor=CrashingSupervisor,
            stream_buffer_maxsize=1,
            stream_recovery_delay=0,
            stream_wait_empty=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
        )

    async def leave_group(self) -> None:
        """Leave the consumer group, so that it rebalances without waiting for the session timeout."""
        await self.consumer._thread.leave_group()  # type: ignore[attr-defined]

    def _create_directories(self) -> None:
        """Do nothing, since the app has no tables."""

    def _crash(self, reason: BaseException) -> None:
        """Forward the crash of any service, on either thread."""
        self.batch_source.report_failure(reason)
