"""The stream of match changes, as server-sent events."""

import asyncio
import re
import time
from contextlib import suppress

import msgspec
from aiohttp import web

from streamer.errors import StreamerError
from streamer.runtime.storage.match_changes import MAX_CHANGES, MatchChange
from streamer.web.api import Api
from streamer.web.errors import HttpError

POLL_INTERVAL_SECONDS = 0.2
HEARTBEAT_INTERVAL_SECONDS = 10
MAX_LISTENERS = 100
_CHANGE_ID_PATTERN = r"[0-9]{1,18}-[0-9]{1,18}"  # A Redis stream id.
_HEARTBEAT = b":\n\n"  # An empty comment.


class MatchChangeStream:
    """The endpoint /api/stream. Each listener polls Redis independently, so a slow one blocks no other."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._listener_count = 0
        self._is_open = True

    async def close(self, application: web.Application) -> None:
        """End all streams. This is an aiohttp shutdown handler."""
        self._is_open = False

    async def handle_request(self, request: web.Request) -> web.StreamResponse:
        """Stream the changes after the request's Last-Event-ID, or from now on, until either side closes."""
        if self._listener_count >= MAX_LISTENERS:
            raise HttpError(429, f"{MAX_LISTENERS} streams are open already: programs should read the Kafka topic")
        self._listener_count += 1
        try:
            last_id = await self._resolve_last_id(request.headers.get("Last-Event-ID", ""))
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
            await response.prepare(request)
            # After an error the listener reconnects, and that response reports the cause.
            with suppress(ConnectionError, StreamerError):
                await self._write_changes(request, response, last_id)
            return response
        finally:
            self._listener_count -= 1

    async def _resolve_last_id(self, requested_id: str) -> str:
        if not requested_id:
            return await asyncio.to_thread(self._api.get_last_change_id)
        if not re.fullmatch(_CHANGE_ID_PATTERN, requested_id):
            raise HttpError(400, "Last-Event-ID is not the id of an event")
        return requested_id

    async def _write_changes(self, request: web.Request, response: web.StreamResponse, last_id: str) -> None:
        await response.write(b"retry: 1000\nid: %s\n\n" % last_id.encode())
        last_write_time = time.monotonic()
        while self._is_open and request.transport:
            newest_first = await asyncio.to_thread(self._api.list_changes_after, last_id, MAX_CHANGES)
            changes = newest_first.items[::-1]
            if changes:
                await response.write(b"".join(map(_encode_event, changes)))
                last_id = changes[-1].id
                last_write_time = time.monotonic()
            elif time.monotonic() - last_write_time > HEARTBEAT_INTERVAL_SECONDS:
                await response.write(_HEARTBEAT)
                last_write_time = time.monotonic()
            await asyncio.sleep(POLL_INTERVAL_SECONDS)


def _encode_event(change: MatchChange) -> bytes:
    return b"id: %s\ndata: %s\n\n" % (change.id.encode(), msgspec.json.encode(change))
