"""Remote procedure calls to a worker's stages. They use Redis Pub/Sub, so nothing is stored or waits for a disk."""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import redis
from msgspec import Struct

from streamer.errors import StreamerError
from streamer.runtime.execution import stalls
from streamer.runtime.storage.store import StateStore

NO_RESPONSE = object()
"""What a request handler returns if another worker is responsible for the request."""
_MAX_OVERRUN_SECONDS = 0.05
"""How long after its timeout a server still accepts requests. The limit keeps them from starving the stage."""


class RpcUnavailableError(StreamerError):
    """No worker responded to a request."""


class _RpcRequest(Struct, array_like=True):
    reply_channel: str
    request_id: int
    method: str
    arguments: list[Any]


class RpcServer:
    """A subscription to a stage's channel, which carries both RPC requests and notifications (empty messages)."""

    def __init__(
        self, store: StateStore, channel: str, handle_request: Callable[..., object] = lambda *_: NO_RESPONSE
    ) -> None:
        """`handle_request` is called with a request's method name and arguments, and returns the response."""
        self._store = store
        self._handle_request = handle_request
        self._subscription = store.redis.pubsub()
        self._subscription.subscribe(store.get_channel_name(channel))
        self._is_notified = False

    def wait_for_notification(self, timeout_seconds: float) -> None:
        """Serve requests until a notification arrives or `timeout_seconds` elapse, and consume the notification.

        A stage calls it after each iteration of its loop, so the call also counts as progress for stall detection.
        """
        stalls.record_progress()
        self.serve_requests(timeout_seconds)
        self._is_notified = False

    def serve_requests(self, timeout_seconds: float = 0) -> None:
        """Serve requests as `wait_for_notification` does, but leave a notification pending for the next wait."""
        deadline = time.monotonic() + timeout_seconds
        while True:
            remaining_seconds = 0 if self._is_notified else _get_remaining_seconds(deadline)
            message = self._subscription.get_message(timeout=remaining_seconds)
            if not message:
                return
            # Notifications may have been missed before a subscription, so its confirmation counts as one.
            if message["type"] != "message" or not message["data"]:
                self._is_notified = True
                continue
            self._respond_to_request(msgspec.json.decode(message["data"], type=_RpcRequest))
            if time.monotonic() > deadline + _MAX_OVERRUN_SECONDS:
                return

    def close(self) -> None:
        """Close the subscription."""
        self._subscription.close()

    def _respond_to_request(self, request: _RpcRequest) -> None:
        response = self._handle_request(request.method, *request.arguments)
        if response is not NO_RESPONSE:
            self._store.redis.publish(request.reply_channel, msgspec.json.encode([request.request_id, response]))


class RpcClient(threading.local):
    """Sends requests to a stage. It is thread-safe: each thread has its own reply channel."""

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._request_id = 0
        self._reply_channel = store.get_channel_name(f"answers:{secrets.token_hex(8)}")
        self._subscription = store.redis.pubsub()

    def call_method(self, channel: str, method: str, *arguments: Any, timeout_seconds: float = 10) -> Any:
        """Call `method` of the stage that listens on `channel`, and return the response as plain JSON values.

        Raises RpcUnavailableError if no worker is subscribed, or if none responds within `timeout_seconds`.
        """
        deadline = time.monotonic() + timeout_seconds
        try:
            if self._subscription.subscribed:
                # The subscription's connection may have been closed since the last request, as by a failover.
                with suppress(redis.ConnectionError):
                    return self._send_request(channel, method, list(arguments), deadline)
                self._subscription.reset()
            return self._send_request(channel, method, list(arguments), deadline)
        except BaseException:
            self._subscription.reset()
            raise

    def _send_request(self, channel: str, method: str, arguments: list[Any], deadline: float) -> Any:
        if not self._subscription.subscribed:
            self._subscription.subscribe(self._reply_channel)
            self._subscription.get_message(timeout=_get_remaining_seconds(deadline))  # The confirmation.
        self._request_id += 1
        request = _RpcRequest(self._reply_channel, self._request_id, method, arguments)
        receiver_count = self._store.redis.publish(self._store.get_channel_name(channel), msgspec.json.encode(request))
        if not receiver_count:
            raise RpcUnavailableError("no worker is running: start one with `streamer worker`")
        while message := self._subscription.get_message(timeout=_get_remaining_seconds(deadline)):
            if message["type"] != "message":
                continue
            request_id, response = msgspec.json.decode(message["data"])
            if request_id == self._request_id:
                return response
        raise RpcUnavailableError("no worker answered in time: they may be loading their state. Try again shortly")


def _get_remaining_seconds(deadline: float) -> float:
    return max(0, deadline - time.monotonic())
