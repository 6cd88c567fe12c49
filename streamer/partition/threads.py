"""Runs all tasks in one process, as threads. That needs no server, so tests and `streamer compile` use it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from streamer.partition.channel import Channel, ChannelClosedError, Mailbox
from streamer.partition.communicator import TaskLayout
from streamer.partition.lockstep import LockstepTask


class _MemoryTransport(NamedTuple):
    task_index: int
    mailboxes: list[Mailbox]

    def send_message(self, task_index: int, message: bytes) -> None:
        self.mailboxes[task_index].deliver_message(message)

    def broadcast_message(self, message: bytes) -> None:
        for task_index in range(len(self.mailboxes)):
            if task_index != self.task_index:
                self.send_message(task_index, message)


@contextmanager
def start_tasks[Instance](
    shard_owners: Sequence[int], create_instance: Callable[[LockstepTask], Instance]
) -> Iterator[list[Instance]]:
    """Give `create_instance(task)` of every task. All but the resolver serve its commands until the context ends.

    The last task owns the similarity graph.
    """
    task_count = max(shard_owners) + 1
    layout = TaskLayout(task_count, tuple(shard_owners), similarity_owner=task_count - 1)
    mailboxes = [Mailbox() for _ in range(task_count)]
    tasks = [
        LockstepTask(layout, Channel(index, _MemoryTransport(index, mailboxes), mailbox))
        for index, mailbox in enumerate(mailboxes)
    ]
    instances = [create_instance(task) for task in tasks]
    threads = [threading.Thread(target=_serve_commands, args=(task,)) for task in tasks[1:]]
    for thread in threads:
        thread.start()
    try:
        yield instances
    finally:
        tasks[0].channel.close("the tasks were stopped")
        for thread in threads:
            thread.join()


def _serve_commands(task: LockstepTask) -> None:
    with suppress(ChannelClosedError), task.close_on_error():
        task.serve_commands()
