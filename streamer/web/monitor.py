"""Periodic sampling of the deployment's status, with a short history."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

from streamer.errors import StreamerError
from streamer.runtime.admin.deployment import Deployment
from streamer.runtime.admin.status import Histogram, Status
from streamer.settings import mask_url
from streamer.web.responses import Overview, Sample

SAMPLE_INTERVAL_SECONDS = 2
HISTORY_SECONDS = 300
BACKEND_TIMEOUT_SECONDS = 3
"""How long a request waits for Kafka or Redis."""
_PING_SECONDS = 0.5
"""In this last part of the timeout, Redis is pinged to tell which of the two does not respond."""

log = logging.getLogger(__name__)


class SingleFlightCall[Result]:
    """A blocking call to Kafka or Redis. It has its own thread, so that blocked requests cannot delay it.

    Concurrent callers share one attempt, so that attempts do not accumulate while a server is down.
    """

    def __init__(self, function: Callable[[], Result]) -> None:
        self._function = function
        self._executor = ThreadPoolExecutor(1)
        self._attempt: asyncio.Future[Result] | None = None

    def start_attempt(self) -> asyncio.Future[Result]:
        """Return the running attempt, or a new one if there is none."""
        if not self._attempt or self._attempt.done():
            self._attempt = asyncio.get_running_loop().run_in_executor(self._executor, self._function)
            # All callers may have timed out when it fails, and asyncio logs an exception that is never retrieved.
            self._attempt.add_done_callback(lambda attempt: attempt.cancelled() or attempt.exception())
        return self._attempt


class _TimedStatus(NamedTuple):
    """A status and the Unix time at which it was read."""

    time: float
    status: Status


class StatusMonitor:
    """Samples the deployment's status, and keeps the samples of the last HISTORY_SECONDS."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._status_call = SingleFlightCall(deployment.get_status)
        self._readiness_call = SingleFlightCall(deployment.get_readiness_error)
        self._rejections_call = SingleFlightCall(deployment.list_rejections)
        self._causes_call = SingleFlightCall(deployment.list_rejection_causes)
        self._ping_call = SingleFlightCall(deployment.ping_redis)
        sample_count = HISTORY_SECONDS // SAMPLE_INTERVAL_SECONDS
        self._statuses: deque[_TimedStatus] = deque(maxlen=sample_count + 1)
        self._samples: deque[Sample] = deque(maxlen=sample_count)

    async def run(self) -> None:
        """Take a sample every SAMPLE_INTERVAL_SECONDS, until cancelled."""
        while True:
            try:
                await self._take_sample()
            except StreamerError:
                pass  # The requests that need the server report that it is unavailable.
            except Exception:
                log.exception("sampling the status failed")
            await asyncio.sleep(SAMPLE_INTERVAL_SECONDS)

    async def fetch_status(self) -> Status:
        """Read the current status from Kafka and Redis."""
        return await self._await_call(self._status_call)

    async def get_readiness_error(self) -> str:
        """Return why events cannot be sent at present, or "" if they can."""
        try:
            return await self._await_call(self._readiness_call)
        except StreamerError as error:
            return str(error)

    async def get_overview(self) -> Overview:
        """Return the current status with its history. Raises StreamerError if Kafka or Redis does not respond."""
        status, rejections, causes = await asyncio.gather(
            self.fetch_status(), self._await_call(self._rejections_call), self._await_call(self._causes_call)
        )
        oldest_status = self._statuses[0].status if self._statuses else status
        latency = _subtract_histograms(status.latency, oldest_status.latency)
        return Overview(status, list(self._samples), latency, rejections, causes)

    async def _await_call[Result](self, call: SingleFlightCall[Result]) -> Result:
        """Return the result of `call`. At the timeout, raise a StreamerError that names the unresponsive server."""
        attempt = call.start_attempt()
        await asyncio.wait([attempt], timeout=BACKEND_TIMEOUT_SECONDS - _PING_SECONDS)
        if attempt.done():
            return attempt.result()
        ping = self._ping_call.start_attempt()
        await asyncio.wait([attempt], timeout=_PING_SECONDS)
        if attempt.done():
            return attempt.result()
        settings = self._deployment.settings
        is_redis_responsive = ping.done() and not ping.exception()
        server = f"Kafka at {settings.kafka}" if is_redis_responsive else f"Redis at {mask_url(settings.redis)}"
        raise StreamerError(f"{server} has not responded for {BACKEND_TIMEOUT_SECONDS} s")

    async def _take_sample(self) -> None:
        status = await self.fetch_status()
        current = _TimedStatus(time.time(), status)
        if self._statuses:
            self._samples.append(_build_sample(self._statuses[-1], current))
        self._statuses.append(current)


def _build_sample(previous: _TimedStatus, current: _TimedStatus) -> Sample:
    new_event_count = max(0, _count_events(current.status) - _count_events(previous.status))
    latencies = _subtract_histograms(current.status.latency, previous.status.latency)
    return Sample(
        time=current.time,
        events=round(new_event_count / (current.time - previous.time), 1),
        latency=round(latencies.sum / max(1, latencies.counts[-1]), 3),
        lag=current.status.lag["ingest"],
        matches=current.status.rows["matches"] // 2,
    )


def _count_events(status: Status) -> int:
    return sum(sum(counts_by_outcome.values()) for counts_by_outcome in status.events.values())


def _subtract_histograms(new: Histogram, old: Histogram) -> Histogram:
    """Return the observations of the cumulative histogram `new` that are not in `old`.

    Counts decrease only when Redis loses writes. All of `new` is then the best estimate.
    """
    counts = [new_count - old_count for old_count, new_count in zip(old.counts, new.counts, strict=True)]
    if any(lower > upper for lower, upper in pairwise([0, *counts])):
        return new
    return Histogram(new.bounds, counts, new.sum - old.sum)
