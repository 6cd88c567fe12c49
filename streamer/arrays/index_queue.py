"""A FIFO queue of distinct indices, whose operations cost nothing for the indices that they do not touch."""

from typing import NamedTuple

import numpy as np

from streamer.arrays.jit import kernel_no_alloc
from streamer.arrays.operations import ensure_capacity
from streamer.arrays.types import Array, Indices, Mask

# The items of `QueueArrays.state`.
_HEAD, _TAIL, _PUSHED_COUNT, _POPPED_COUNT = range(4)
_NOT_QUEUED = 0


class QueueArrays(NamedTuple):
    """The singly linked list of an `IndexQueue`, for passing to kernels."""

    links: Array  # By index: the next index plus 1, or _NOT_QUEUED. The tail links to itself.
    state: Array


class IndexQueue:
    """A set of non-negative indices in order of insertion. An index that is already queued keeps its position."""

    def __init__(self) -> None:
        self.arrays = QueueArrays(np.zeros(0, np.int32), np.zeros(4, np.int64))

    def __len__(self) -> int:
        return self.pushed_count - self.popped_count

    @property
    def pushed_count(self) -> int:
        """The number of insertions so far. The queued indices have left once `popped_count` reaches it."""
        return int(self.arrays.state[_PUSHED_COUNT])

    @property
    def popped_count(self) -> int:
        """The number of removals so far."""
        return int(self.arrays.state[_POPPED_COUNT])

    def reserve_indices(self, index_count: int) -> None:
        """Allow `push_index` for the indices below `index_count`. It may replace `arrays`."""
        if index_count > len(self.arrays.links):
            self.arrays = self.arrays._replace(links=ensure_capacity(self.arrays.links, index_count))

    def push_indices(self, indices: Indices) -> None:
        """Append those of `indices` that are not queued."""
        if len(indices):
            self.reserve_indices(int(indices.max()) + 1)
            _push_indices(self.arrays, np.ascontiguousarray(indices, np.int64))

    def pop_indices(self, limit: int | None = None) -> Indices:
        """Remove the oldest `limit` indices, or all of them, and return them in ascending order."""
        indices = np.empty(len(self) if limit is None else min(limit, len(self)), np.int64)
        _pop_indices(self.arrays, indices)
        indices.sort()
        return indices

    def are_queued(self, indices: Indices) -> Mask:
        """Return whether each of `indices`, which must be reserved, is in the queue."""
        return self.arrays.links[indices] != _NOT_QUEUED

    def list_indices(self) -> Indices:
        """Return the queued indices in ascending order. Unlike the other methods, it reads every index."""
        return np.flatnonzero(self.arrays.links) if len(self) else np.zeros(0, np.int64)


@kernel_no_alloc
def push_index(queue: QueueArrays, index: int) -> None:
    """Append `index`, which must be reserved, unless it is queued."""
    links, state = queue
    if links[index] != _NOT_QUEUED:
        return
    if state[_PUSHED_COUNT] == state[_POPPED_COUNT]:
        state[_HEAD] = index
    else:
        links[state[_TAIL]] = index + 1
    links[index] = index + 1
    state[_TAIL] = index
    state[_PUSHED_COUNT] += 1


@kernel_no_alloc
def _push_indices(queue: QueueArrays, indices: Array) -> None:
    for index in indices:
        push_index(queue, index)


@kernel_no_alloc
def _pop_indices(queue: QueueArrays, indices: Array) -> None:
    links, state = queue
    for position in range(len(indices)):
        index = state[_HEAD]
        indices[position] = index
        state[_HEAD] = links[index] - 1
        links[index] = _NOT_QUEUED
    state[_POPPED_COUNT] += len(indices)
