"""A mock Jetstream server for tests."""

import asyncio
import json
import random
import threading

from aiohttp import web

from streamer.connectors.jetstream.cursor import MIN_TIME_CURSOR
from tests.connectors.jetstream.records import convert_to_version_2

PATHS_BY_VERSION = {1: "/subscribe", 2: "/xrpc/network.bsky.jetstream.subscribeEvents"}
MAX_MESSAGES_PER_CONNECTION = 25


class MockJetstreamServer:
    """Serves `messages` on loopback with the documented cursors, and drops each connection after a few of them."""

    def __init__(self, version, messages):
        self.queries = []
        self.error_statuses = []
        """The HTTP statuses with which the next requests are rejected."""
        self.start_index = 0
        """The messages before this index have expired."""
        self.end_index = len(messages)
        """The messages from this index on have not arrived."""
        self.first_sequence_number = 1
        self._version = version
        self._messages = messages
        self._rng = random.Random(version)
        self._loop = asyncio.new_event_loop()
        application = web.Application()
        application.router.add_get(PATHS_BY_VERSION[version], self._handle_subscription)
        self._runner = web.AppRunner(application, shutdown_timeout=0.01)
        self._loop.run_until_complete(self._runner.setup())
        self._loop.run_until_complete(web.TCPSite(self._runner, "127.0.0.1", 0).start())
        _, port = self._runner.addresses[0]
        self.url = f"ws://127.0.0.1:{port}{PATHS_BY_VERSION[version]}"
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()

    def close(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _handle_subscription(self, request):
        self.queries.append(request.query)
        cursor = int(request.query.get("cursor", 0))
        if self.error_statuses:
            return web.Response(status=self.error_statuses.pop(0))
        if self._version == 2 and ("wantedCollections" in request.query or 0 < cursor < self.start_index):
            return web.json_response({"error": "CursorTooOld"}, status=400)
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        if self._version == 2 and self.start_index and MIN_TIME_CURSOR <= cursor < self._get_oldest_time():
            await socket.send_json({"$type": "message", "payload": {"name": "OutdatedCursor"}})
        message_count = self._rng.randrange(MAX_MESSAGES_PER_CONNECTION)
        for message in self._list_messages_from(cursor)[:message_count]:
            await socket.send_str(json.dumps(message))
        if self._rng.random() < 0.5:
            request.transport.close()
        return socket

    def _get_oldest_time(self):
        return self._messages[self.start_index]["time_us"]

    def _list_messages_from(self, cursor):
        messages = []
        for index in range(self.start_index, self.end_index):
            message = self._messages[index]
            sequence_number = index + self.first_sequence_number
            position = message["time_us"] if cursor >= MIN_TIME_CURSOR else sequence_number
            if position >= cursor:
                messages.append(message if self._version == 1 else convert_to_version_2(message, sequence_number))
        return messages
