"""Collects the changed rows of `matches`, `candidates` and `similar` from the tasks that compute them."""

from collections import deque
from typing import NamedTuple

import msgspec

from streamer.arrays import Array
from streamer.assignment.change_emitter import ChangeEmitter
from streamer.assignment.matcher import Matcher
from streamer.outputs import Candidates, Output, Similar
from streamer.partition.lockstep import collective
from streamer.similarity.processor import SimilarityProcessor

_decode_rows = msgspec.msgpack.Decoder(
    tuple[list[tuple[str, Candidates | None]], list[tuple[str, Similar | None]]]
).decode


class OutputPosition(NamedTuple):
    """The number of changes that each source of a Linker's outputs has queued so far."""

    vertex_count: int
    similarity_count: int
    update_count: int  # The calls of `record_update`, which stand for the changes in other tasks.


class _TaskProgress(NamedTuple):
    """The state of another task's outputs, as of its latest reply."""

    minor_change_count: int
    completed_update_count: int  # It has returned or deferred the changes of this many updates.
    is_similarity_converged: bool


class OutputCollector:
    """One task's sources of output rows. The resolver's public methods cover those of all tasks."""

    def __init__(self, matcher: Matcher, model_id: str, has_similarity: bool) -> None:
        self.task = matcher.task
        self.task.register_instance(self)
        self.emitter = ChangeEmitter(matcher, model_id)
        is_similarity_owner = self.task.task_index == self.task.layout.similarity_owner
        self.similarity = SimilarityProcessor(matcher.registry) if has_similarity and is_similarity_owner else None
        self._matcher = matcher
        self._update_count = 0

        # On the resolver:
        self._progress: list[_TaskProgress] = []
        self._is_similarity_remote = has_similarity and not is_similarity_owner
        self._has_remote_search = False  # Whether the owner of the similarity graph may have searches to run.
        self._drained_request: tuple[int, bool] | None = None  # The other tasks have no rows for it. See `pop_outputs`.

        # On the other tasks:
        self._positions: deque[OutputPosition] = deque()  # Where each later `update_count` is complete.
        self._completed_update_count = 0

    @property
    def is_similarity_converged(self) -> bool:
        """Whether no account needs a search for similar ones."""
        return self.similarity.is_converged if self.similarity else not self._has_remote_search

    @property
    def minor_change_count(self) -> int:
        """The number of vertices whose rows may have a deferred minor change."""
        return self.emitter.minor_change_count + sum(progress.minor_change_count for progress in self._progress)

    @property
    def position(self) -> OutputPosition:
        """The position that follows every change so far, for `has_output_up_to`."""
        similarity_count = self.similarity.queued_count if self.similarity else 0
        return OutputPosition(self._matcher.changed_vertices.pushed_count, similarity_count, self._update_count)

    def record_update(self, has_vectors: bool = False) -> None:
        """Record that the rows of other tasks may change. `has_vectors` is whether similarity vectors do."""
        if not self.task.is_alone:
            self._update_count += 1
            self._has_remote_search |= has_vectors and self._is_similarity_remote

    def restart_outputs(self, model_id: str) -> None:
        """Emit the matches under `model_id`. Call it on every task, before any output is popped."""
        self.emitter = ChangeEmitter(self._matcher, model_id)
        self.record_update()

    def has_output_up_to(self, position: OutputPosition) -> bool:
        """Return whether `pop_outputs` has returned or deferred every change before `position`."""
        if any(progress.completed_update_count < position.update_count for progress in self._progress):
            return False
        if self.similarity and self.similarity.completed_count < position.similarity_count:
            return False
        return self.emitter.completed_count >= position.vertex_count

    @collective
    def search_similar(self, limit: int, should_wait: bool) -> None:
        """Run up to `limit` pending searches for similar accounts. Unless `should_wait`, the resolver goes on."""
        if self.similarity and not self.similarity.is_converged:
            self.similarity.search_neighbours(limit)
        if should_wait:
            self._has_remote_search = not all(self.task.gather(self.is_similarity_converged))

    def schedule_minor_changes(self, count: int) -> None:
        """Have `pop_outputs` return the minor changes of each task's `count` vertices that have waited longest."""
        if self.minor_change_count:
            self._drained_request = None
            self._schedule_minor_changes(count)

    def pop_outputs(self, limit: int | None, high_priority_only: bool, defer_minor: bool) -> list[Output]:
        """Return about `limit` of the resolver's changed rows, and as many of the other tasks'."""
        outputs = self._pop_own_outputs(limit, high_priority_only, defer_minor)
        if self.task.is_alone:
            return outputs
        rematched_keys = self.emitter.pop_rematched_keys()
        request = (self._update_count, defer_minor)
        if request == self._drained_request and not len(rematched_keys):
            return outputs
        task_limit = limit and limit // (self.task.task_count - 1) + 1
        replies = self._gather_outputs(task_limit, high_priority_only, defer_minor, rematched_keys, self._update_count)
        self._progress = [_TaskProgress(*progress) for _, progress in replies]
        self._has_remote_search = not all(progress.is_similarity_converged for progress in self._progress)
        own_count = len(outputs)
        for encoded_rows, _ in replies:
            candidate_rows, similar_rows = _decode_rows(encoded_rows)
            outputs += [Output("candidates", key, value) for key, value in candidate_rows]
            outputs += [Output("similar", key, value) for key, value in similar_rows]
        if len(outputs) == own_count and not high_priority_only:
            self._drained_request = request
        return outputs

    def _pop_own_outputs(self, limit: int | None, high_priority_only: bool, defer_minor: bool) -> list[Output]:
        outputs = self.emitter.pop_outputs(limit, high_priority_only, defer_minor)
        if self.similarity and not high_priority_only:
            outputs += self.similarity.pop_outputs(limit)
        return outputs

    @collective
    def _schedule_minor_changes(self, count: int) -> None:
        self.emitter.schedule_minor_changes(count)

    @collective
    def _gather_outputs(
        self, limit: int | None, high_priority_only: bool, defer_minor: bool, rematched_keys: Array, update_count: int
    ) -> list[tuple[bytes, _TaskProgress]]:
        """Return each other task's encoded rows and its progress."""
        if self.task.is_resolver:
            return self.task.gather(None)
        if update_count > self._update_count:
            self._update_count = update_count
            self._positions.append(self.position)
        outputs = self._pop_own_outputs(limit, high_priority_only, defer_minor)
        outputs += self.emitter.emit_candidates(rematched_keys)
        while self._positions and self.has_output_up_to(self._positions[0]):
            self._completed_update_count = self._positions.popleft().update_count
        rows = [[(key, value) for table, key, value in outputs if table == name] for name in ("candidates", "similar")]
        progress = _TaskProgress(self.minor_change_count, self._completed_update_count, self.is_similarity_converged)
        return self.task.gather((msgspec.msgpack.encode(rows), progress))
