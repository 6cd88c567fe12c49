"""The collective operations by which the tasks of one linker exchange arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamer.arrays import deserialize_arrays, serialize_arrays
from streamer.arrays.types import AccountKeys, Indices
from streamer.partition.channel import Channel, Mailbox

RESOLVER = 0
"""The index of the task that also keeps the one-to-one matching, and decides what all tasks do."""
EXCHANGE_TIMEOUT_SECONDS = 300
"""The longest wait for another task's part of an operation. That task may first have to compile its kernels."""


class TaskLayout(NamedTuple):
    """Which task owns what. An account belongs to the shard whose index is its key modulo the number of shards."""

    task_count: int = 1
    shard_owners: tuple[int, ...] = (RESOLVER,)
    similarity_owner: int = RESOLVER


class Communicator:
    """One task's access to the others. All tasks must call the same operations in the same order.

    A value is anything that `serialize_arrays` accepts. A tuple arrives as a list. By default there is one task.
    """

    def __init__(self, layout: TaskLayout | None = None, channel: Channel | None = None) -> None:
        self.layout = layout or TaskLayout()
        self.channel = channel or Channel(RESOLVER, None, Mailbox())
        self.task_index = self.channel.task_index
        self.task_count = self.layout.task_count
        self.is_resolver = self.task_index == RESOLVER
        self.is_alone = self.task_count == 1
        self._shard_owners = np.array(self.layout.shard_owners)
        self._other_tasks = [index for index in range(self.task_count) if index != self.task_index]
        self._operation_count = 0

    def get_owners(self, account_keys: AccountKeys) -> Indices:
        """Return the index of the task that owns each account."""
        return self._shard_owners[account_keys % len(self._shard_owners)]

    def broadcast(self, value: Any = None, has_timeout: bool = True) -> Any:
        """Return the resolver's `value` on every task. The resolver does not wait."""
        sequence_number = self._begin_operation()
        if not self.is_resolver:
            return self._receive_values(sequence_number, [RESOLVER], has_timeout)[RESOLVER]
        self.channel.send_body(sequence_number, serialize_arrays(value))
        return value

    def scatter(self, values: Sequence[Any]) -> Any:
        """Return on each task its item of the resolver's `values`. The resolver does not wait."""
        sequence_number = self._begin_operation()
        if not self.is_resolver:
            return self._receive_values(sequence_number, [RESOLVER])[RESOLVER]
        self._send_values(sequence_number, values)
        return values[RESOLVER]

    def gather(self, value: Any) -> list[Any]:
        """Return on the resolver the `value` of each other task. The others get an empty list, and do not wait."""
        sequence_number = self._begin_operation()
        if not self.is_resolver:
            self.channel.send_body(sequence_number, serialize_arrays(value), RESOLVER)
            return []
        return [*self._receive_values(sequence_number, self._other_tasks).values()]

    def all_gather(self, value: Any) -> list[Any]:
        """Return every task's `value`, by task index."""
        sequence_number = self._begin_operation()
        if not self.is_alone:
            self.channel.send_body(sequence_number, serialize_arrays(value))
        return self._receive_from_all(sequence_number, value)

    def all_to_all(self, values: Sequence[Any]) -> list[Any]:
        """Send each task its item of `values`, and return what each task sent to this one."""
        sequence_number = self._begin_operation()
        self._send_values(sequence_number, values)
        return self._receive_from_all(sequence_number, values[self.task_index])

    def _begin_operation(self) -> int:
        """Return the sequence number of the next operation."""
        self.channel.mailbox.check_open()
        self._operation_count += 1
        return self._operation_count

    def _send_values(self, sequence_number: int, values: Sequence[Any]) -> None:
        for index in self._other_tasks:
            self.channel.send_body(sequence_number, serialize_arrays(values[index]), index)

    def _receive_from_all(self, sequence_number: int, own_value: Any) -> list[Any]:
        values = self._receive_values(sequence_number, self._other_tasks) | {self.task_index: own_value}
        return [values[index] for index in range(self.task_count)]

    def _receive_values(self, sequence_number: int, senders: list[int], has_timeout: bool = True) -> dict[int, Any]:
        if not senders:
            return {}
        timeout_seconds = EXCHANGE_TIMEOUT_SECONDS if has_timeout else None
        bodies = self.channel.mailbox.pop_bodies(sequence_number, senders, timeout_seconds)
        return {sender: deserialize_arrays(bodies[sender]) for sender in senders}
