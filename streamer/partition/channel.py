"""Numbered messages between the tasks of one linker, over a transport that may reorder and repeat them."""

import struct
import threading
from collections.abc import Collection
from contextlib import suppress
from typing import Protocol

from streamer.errors import StreamerError

_HEADER = struct.Struct("<qH")  # The sequence number, and the index of the sending task.
_CLOSE_SEQUENCE_NUMBER = -1
"""It marks a message that closes the channel. Its body is the reason."""


class ChannelClosedError(StreamerError):
    """A task has failed or left, or the linker was discarded. Its tasks cannot continue."""


class Transport(Protocol):
    """Carries a message to the `Mailbox` of other tasks, at least once and in any order."""

    def send_message(self, task_index: int, message: bytes) -> None:
        """Send `message` to one other task, without waiting for its delivery."""

    def broadcast_message(self, message: bytes) -> None:
        """Send `message` to every other task, without waiting for its delivery."""


class Mailbox:
    """The messages that have arrived for one task. It is thread-safe."""

    def __init__(self) -> None:
        self.close_reason = ""  # Not empty once it is closed.
        self._bodies: dict[int, dict[int, memoryview]] = {}  # By sequence number and sender.
        self._min_sequence_number = 0  # A message with a lower one is a repeat.
        self._condition = threading.Condition()

    def deliver_message(self, message: bytes | memoryview) -> None:
        """Store a message that a `Channel` sent."""
        sequence_number, sender = _HEADER.unpack_from(message)
        body = memoryview(message)[_HEADER.size :]
        if sequence_number == _CLOSE_SEQUENCE_NUMBER:
            self.close(str(body, "utf-8"))
            return
        with self._condition:
            if sequence_number >= self._min_sequence_number and not self.close_reason:
                self._bodies.setdefault(sequence_number, {})[sender] = body
                self._condition.notify()

    def pop_bodies(
        self, sequence_number: int, senders: Collection[int], timeout_seconds: float | None
    ) -> dict[int, memoryview]:
        """Wait for each sender's message with `sequence_number`. Raises ChannelClosedError if one cannot arrive."""

        def find_missing_senders() -> list[int]:
            return [sender for sender in senders if sender not in self._bodies.get(sequence_number, ())]

        with self._condition:
            if not self._condition.wait_for(lambda: self.close_reason or not find_missing_senders(), timeout_seconds):
                self.close(f"the tasks {find_missing_senders()} sent no message for {timeout_seconds} s")
            self.check_open()
            self._min_sequence_number = sequence_number + 1
            return self._bodies.pop(sequence_number)

    def check_open(self) -> None:
        """Raise ChannelClosedError if it is closed."""
        if self.close_reason:
            raise ChannelClosedError(self.close_reason)

    def close(self, reason: str) -> None:
        """Drop all messages, and make every wait fail with `reason`, unless it is closed already."""
        with self._condition:
            self.close_reason = self.close_reason or reason
            self._bodies.clear()
            self._condition.notify_all()


class Channel:
    """One task's end of the connections among all tasks."""

    def __init__(self, task_index: int, transport: Transport | None, mailbox: Mailbox) -> None:
        """`transport` is None if there is no other task."""
        self.task_index = task_index
        self.mailbox = mailbox
        self._transport = transport

    def send_body(self, sequence_number: int, body: bytes, task_index: int | None = None) -> None:
        """Send `body` to the task `task_index`, or to every other task if that is None."""
        if not self._transport:
            return
        message = _HEADER.pack(sequence_number, self.task_index) + body
        if task_index is None:
            self._transport.broadcast_message(message)
        else:
            self._transport.send_message(task_index, message)

    def close(self, reason: str) -> None:
        """Close the mailbox of every task."""
        self.mailbox.close(reason)
        with suppress(StreamerError):  # A transport that has failed ends the other tasks by itself.
            self.send_body(_CLOSE_SEQUENCE_NUMBER, self.mailbox.close_reason.encode())
