"""Connects the tasks of each model epoch through the consumer group, and runs those that are not the leader's."""

import logging
import threading
import time
from collections.abc import Collection
from typing import NamedTuple

from streamer.engine.linker import Linker
from streamer.engine.methods import get_method_class
from streamer.errors import StreamerError
from streamer.partition.channel import Channel, ChannelClosedError, Mailbox
from streamer.partition.communicator import TaskLayout
from streamer.partition.lockstep import LockstepTask
from streamer.runtime.common import garbage_collection
from streamer.runtime.group.assignment import GroupAssignment
from streamer.runtime.group.member import GroupMember
from streamer.runtime.group.roles import ROLE_POLL_INTERVAL_SECONDS
from streamer.scoring.model import Model
from streamer.settings import Settings

EPOCH_ID_LENGTH = 8
"""Every message starts with the id of its epoch, which has this many ASCII characters."""

log = logging.getLogger(__name__)


class _EpochTransport(NamedTuple):
    member: GroupMember
    assignment: GroupAssignment
    epoch_id: str

    def send_message(self, task_index: int, message: bytes) -> None:
        self.member.send_message(self.assignment, task_index, self.epoch_id.encode() + message)

    def broadcast_message(self, message: bytes) -> None:
        self.member.broadcast_message(self.assignment, self.epoch_id.encode() + message)


class EpochRouter:
    """Delivers a worker's messages to the mailbox of their epoch. An epoch lasts no longer than its assignment.

    Unless the worker is the leader, the first message of an epoch starts a thread that runs the worker's task of it.
    """

    def __init__(self, settings: Settings, member: GroupMember) -> None:
        self._settings = settings
        self._member = member
        self._mailboxes: dict[tuple[str, str], Mailbox] = {}  # By assignment id and epoch id, the closed ones too.
        member.set_message_handler(self._deliver_message)
        threading.Thread(target=self._close_ended_assignments, name="assignments", daemon=True).start()

    def create_task(self, assignment: GroupAssignment, epoch_id: str) -> LockstepTask:
        """Return this worker's task of an epoch."""
        assert assignment.task_index is not None
        mailbox = self._mailboxes.setdefault((assignment.id, epoch_id), Mailbox())
        layout = TaskLayout(assignment.task_count, assignment.shard_owners, assignment.similarity_owner)
        transport = _EpochTransport(self._member, assignment, epoch_id)
        return LockstepTask(layout, Channel(assignment.task_index, transport, mailbox))

    def _deliver_message(self, assignment_id: str, payload: bytes) -> None:
        epoch_id = payload[:EPOCH_ID_LENGTH].decode()
        assignment = self._member.assignment
        if not assignment or assignment.id != assignment_id:
            return
        if (assignment_id, epoch_id) not in self._mailboxes and not assignment.is_leader:
            task = self.create_task(assignment, epoch_id)
            threading.Thread(target=self._run_task, args=(task,), name=f"epoch {epoch_id}", daemon=True).start()
        if mailbox := self._mailboxes.get((assignment_id, epoch_id)):
            mailbox.deliver_message(memoryview(payload)[EPOCH_ID_LENGTH:])

    def _run_task(self, task: LockstepTask) -> None:
        try:
            with task.close_on_error():
                _serve_epoch(self._settings, task)
        except ChannelClosedError as error:
            log.info("a model epoch has ended: %s", error)
        except Exception:
            log.exception("this worker's task of a model epoch failed")
        garbage_collection.release_memory()

    def _close_ended_assignments(self) -> None:
        """End the waits of every epoch whose assignment is not current. It runs until the member fails."""
        while True:
            time.sleep(ROLE_POLL_INTERVAL_SECONDS)
            keys = [*self._mailboxes]  # Before the assignment is read, so that none belongs to a later one.
            try:
                assignment = self._member.assignment
            except StreamerError:  # The main thread gets the same error.
                assignment = None
            for key in keys:
                if not assignment or assignment.id != key[0]:
                    self._mailboxes.pop(key).close("the workers' assignment has changed")


class EpochLinkers:
    """Creates the leader's Linker for each epoch of one assignment, and ends the other workers' tasks of it."""

    def __init__(
        self, settings: Settings, router: EpochRouter | None = None, assignment: GroupAssignment | None = None
    ) -> None:
        """Without `router` and `assignment`, a Linker has a single task."""
        self._settings = settings
        self._router = router
        self._assignment = assignment
        self._tasks: dict[str, LockstepTask] = {}  # By epoch id.

    def create_linker(self, epoch_id: str, model: Model) -> Linker:
        """Return a Linker of `model`, and have every other worker create its own if the method can be partitioned."""
        task = LockstepTask()
        is_partitioned = bool(get_method_class(model.method).payload_columns)
        if is_partitioned and self._router and self._assignment and self._assignment.task_count > 1:
            task = self._router.create_task(self._assignment, epoch_id)
        self._tasks[epoch_id] = task
        linker = Linker(self._settings, model, similar=True, task=task)
        if not task.is_alone:
            task.broadcast((model.encode(), linker.method.evidence_kinds))
        return linker

    def close_other_epochs(self, epoch_ids: Collection[str]) -> None:
        """End every epoch but these, on all workers."""
        for epoch_id in self._tasks.keys() - epoch_ids:
            self._tasks.pop(epoch_id).channel.close("the leader has discarded it")

    def close(self) -> None:
        """End every epoch."""
        self.close_other_epochs(())


def _serve_epoch(settings: Settings, task: LockstepTask) -> None:
    encoded_model, evidence_kinds = task.broadcast()
    linker = Linker(settings, Model.decode(encoded_model), similar=True, task=task)
    if [*linker.method.evidence_kinds] != evidence_kinds:
        raise StreamerError(
            f"the leader has the comparators {evidence_kinds}, but another worker has {[*linker.method.evidence_kinds]}"
        )
    task.serve_commands()
