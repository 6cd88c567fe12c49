"""Consumes a Bluesky Jetstream, and publishes its events.

The cursor is committed only after a batch has been published. After a crash between the two, that batch is published
again, which is idempotent.
"""

import asyncio
import logging
import random
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from http import HTTPStatus
from pathlib import Path

import aiohttp
from yarl import URL

from streamer import limits
from streamer.connectors.batches import InputFile, ReadStatistics, Source
from streamer.connectors.jetstream.cursor import DEFAULT_REWIND_MICROSECONDS, MIN_TIME_CURSOR, JetstreamCursor
from streamer.connectors.jetstream.follow_index import FollowRecordIndex
from streamer.connectors.jetstream.messages import COLLECTIONS, JetstreamMessage, JetstreamParser, decode_message
from streamer.connectors.parse_results import RECORD_ERRORS, ParseResults, RejectedRecord, encode_results
from streamer.decoding import SECOND, get_current_time
from streamer.errors import StreamerError, UsageError
from streamer.escaping import escape_control_characters

MAX_BATCH_FRAMES = 2000
LINGER_SECONDS = 0.2
MIN_BACKOFF_SECONDS = 0.05
MAX_BACKOFF_SECONDS = 60
DEFAULT_RETENTION_HOURS = 36
_CONNECT_TIMEOUT_SECONDS = 30
_HEARTBEAT_SECONDS = 60
_REWIND_DIVISOR = 1000
_RETRYABLE_CLIENT_ERRORS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)

log = logging.getLogger(__name__)

type PublishFunction = Callable[[list[bytes]], Iterable[tuple[int, str]]]
"""Publishes events, and returns the index and the cause of each that it rejects."""


def build_subscription_url(url: str) -> URL:
    """Return `url` with a filter for `COLLECTIONS`, unless it has one. Its path determines the protocol version."""
    try:
        parsed_url = URL(url)
    except ValueError:
        parsed_url = URL()
    if parsed_url.scheme not in ("ws", "wss") or not parsed_url.host:
        raise UsageError("--url must start with wss:// or ws:// and name a host")
    if parsed_url.path == "/":
        parsed_url = parsed_url.with_path("/subscribe", keep_query=True)
    filter_parameter = "collections" if parsed_url.path.startswith("/xrpc/") else "wantedCollections"
    if filter_parameter in parsed_url.query:
        return parsed_url
    return parsed_url.extend_query([(filter_parameter, collection) for collection in COLLECTIONS])


class JetstreamConsumer:
    """Passes the events of the Jetstream at `url` to `publish`, and reconnects with exponential backoff.

    `state_path` is the SQLite file that stores the cursor and the `FollowRecordIndex`.
    """

    def __init__(self, url: URL, state_path: Path, publish: PublishFunction) -> None:
        self.statistics = ReadStatistics()
        self._url = url
        self._server_name = f"{url.host}:{url.port}"
        self._state_path = state_path
        self._publish = publish
        self._follow_index = FollowRecordIndex(state_path)
        self._parser = JetstreamParser(self._follow_index)
        self._file = InputFile(self._server_name, Source(""), self.statistics, position_unit="message")

    def run(self) -> None:
        """Run until interrupted. Raises `StreamerError` if the state file is unusable or the server rejects `url`."""
        try:
            self._state_path.parent.mkdir(parents=True, exist_ok=True)
            with closing(self._follow_index.database) as database:
                # The lock is held until exit: two consumers with one cursor would each skip the other's messages.
                database.execute("PRAGMA locking_mode = EXCLUSIVE")
                database.execute("BEGIN EXCLUSIVE")
                self._cursor = JetstreamCursor(database)
                self._cursor.commit()
                self._consume_with_retries()
        except (sqlite3.Error, OSError) as error:
            cause = "another connector is using it" if "locked" in str(error) else error
            raise StreamerError(f"cannot keep the cursor in {self._state_path}: {cause}") from None

    def _consume_with_retries(self) -> None:
        backoff_seconds = MIN_BACKOFF_SECONDS
        rewind_microseconds = DEFAULT_REWIND_MICROSECONDS
        is_cursor_expired = False
        while True:
            initial_position = self._cursor.get_latest_position()
            start_time = time.monotonic()
            try:
                if is_cursor_expired:
                    self._consume_connection(MIN_TIME_CURSOR)
                else:
                    self._consume_connection(self._cursor.get_resume_position(rewind_microseconds))
                cause = "closed the connection"
                # Connections that close before the end of the redelivered messages would never make progress.
                if self._cursor.get_latest_position() == initial_position:
                    rewind_microseconds = max(rewind_microseconds // _REWIND_DIVISOR, 1)
            except aiohttp.WSServerHandshakeError as error:
                cause = f"answered HTTP {error.status}"
                is_sequence_cursor = initial_position is not None and initial_position < MIN_TIME_CURSOR
                if error.status == HTTPStatus.BAD_REQUEST and is_sequence_cursor and not is_cursor_expired:
                    cause += ", as it does when it no longer keeps the cursor's events. Resuming at its oldest"
                    is_cursor_expired = True
                elif error.status < HTTPStatus.INTERNAL_SERVER_ERROR and error.status not in _RETRYABLE_CLIENT_ERRORS:
                    raise StreamerError(f"Jetstream at {self._server_name} {cause}: check --url") from None
            except (aiohttp.ClientError, OSError) as error:
                self._follow_index.database.rollback()
                self._parser = JetstreamParser(self._follow_index)  # Its default opt-outs may not have been published.
                cause = f"cannot be reached ({getattr(error, 'strerror', None) or type(error).__name__})"
            if self._cursor.get_latest_position() == initial_position:
                backoff_seconds = min(2 * backoff_seconds, MAX_BACKOFF_SECONDS)
            else:
                backoff_seconds = MIN_BACKOFF_SECONDS
                is_cursor_expired = False
                if time.monotonic() - start_time > MAX_BACKOFF_SECONDS:
                    rewind_microseconds = DEFAULT_REWIND_MICROSECONDS
            log.warning("Jetstream at %s %s. Trying again within %.1f s", self._server_name, cause, backoff_seconds)
            time.sleep(backoff_seconds * random.uniform(0.5, 1))

    def _consume_connection(self, position: int | None) -> None:
        """Connect at `position`, and publish messages until the connection closes.

        The event loop runs only while a batch is awaited, so a slow `publish` applies backpressure to the server.
        """
        url = self._url if position is None else self._url.update_query(cursor=position)
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            session = runner.run(_create_session())
            try:
                socket = runner.run(_connect_websocket(session, url))
                log.info("Connected to Jetstream at %s", self._server_name)
                self._warn_if_expired(position)
                is_connected = True
                while is_connected:
                    frames, is_connected = runner.run(_receive_frames(socket))
                    self._publish_frames(frames)
            finally:
                runner.run(session.close())

    def _warn_if_expired(self, position: int | None) -> None:
        """Version 1 skips expired messages without reporting the gap."""
        retention_start = get_current_time() - DEFAULT_RETENTION_HOURS * 3600 * SECOND
        if position is not None and MIN_TIME_CURSOR < position < retention_start:
            log.warning(
                "The cursor is older than Jetstream's default retention of %d hours: deletions and opt-outs that have "
                "expired at %s will not arrive",
                DEFAULT_RETENTION_HOURS,
                self._server_name,
            )

    def _publish_frames(self, frames: Sequence[bytes]) -> None:
        """Publish the events of `frames`, then commit the cursor."""
        first_number = self.statistics.read_count + 1
        message_numbers = range(first_number, first_number + len(frames))
        batch = encode_results(self._file, message_numbers, map(self._parse_frame, frames))
        rejected_events = self._publish(batch.records) if batch.records else ()
        rejections = batch.format_rejections(rejected_events)
        self._cursor.commit()
        self.statistics.rejected_count += len(rejections)
        for rejection in rejections:
            log.warning("%s", escape_control_characters(rejection))

    def _parse_frame(self, frame: bytes) -> ParseResults:
        """Return no result for a redelivered message."""
        try:
            message = decode_message(frame)
            if not self._cursor.mark_seen(message, frame):
                return ()
            self._handle_notice(message)
            return (self._parser.convert_message(message),)
        except RECORD_ERRORS as error:
            return (RejectedRecord.from_error(error),)

    def _handle_notice(self, message: JetstreamMessage) -> None:
        """Log an error or an informational message from the server, and discard a cursor that is ahead of it."""
        notice = message.error or (message.payload and message.payload.name)
        if not notice:
            return
        detail = ": some events are no longer kept there" if notice in ("OutdatedCursor", "FutureCursor") else ""
        log.warning("Jetstream at %s says %s%s", self._server_name, escape_control_characters(notice[:100]), detail)
        if notice == "FutureCursor":
            self._cursor.clear()


async def _create_session() -> aiohttp.ClientSession:
    """Create a session, which needs a running event loop."""
    return aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_CONNECT_TIMEOUT_SECONDS), trust_env=True)


async def _connect_websocket(session: aiohttp.ClientSession, url: URL) -> aiohttp.ClientWebSocketResponse:
    return await session.ws_connect(url, heartbeat=_HEARTBEAT_SECONDS, max_msg_size=limits.MAX_DOCUMENT_BYTES)


async def _receive_frames(socket: aiohttp.ClientWebSocketResponse) -> tuple[list[bytes], bool]:
    """Return the frames that arrive within `LINGER_SECONDS` of the next one, and whether the connection is open."""
    frames: list[bytes] = []
    try:
        async with asyncio.timeout(None) as linger_timeout:
            while len(frames) < MAX_BATCH_FRAMES:
                message = await socket.receive()
                if message.type not in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
                    return frames, False
                if not frames:
                    linger_timeout.reschedule(asyncio.get_running_loop().time() + LINGER_SECONDS)
                frames.append(message.data.encode() if isinstance(message.data, str) else message.data)
    except TimeoutError:
        pass
    return frames, True
