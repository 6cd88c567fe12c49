"""The accept times of the changes that the match processor has received and not yet published."""

import time
from collections import deque

from streamer.scoring.method import LinkingMethod


class PendingTimes:
    """Follows each feature batch through a round of scoring and then through publishing.

    A change counts as published once the outputs of its first round are. The later rounds only propagate it.
    """

    def __init__(self, inherited_time: float) -> None:
        """`inherited_time` is the `oldest_time` that the previous match processor left."""
        self._method: LinkingMethod | None = None
        self._unscored: deque[tuple[int, float]] = deque()  # The `started_round_count` on arrival, and the time.
        self._unpublished: deque[tuple[float, float]] = deque()  # The monotonic time of scoring, and the time.
        self.record_batch(inherited_time)

    @property
    def oldest_time(self) -> float:
        """The Redis server time at which the oldest pending change was accepted, or 0."""
        return min((accept_time for _, accept_time in (*self._unscored, *self._unpublished)), default=0)

    def record_batch(self, accept_time: float) -> None:
        """Record that a batch has been applied. `accept_time` is that of its oldest change, or 0 if it has none."""
        if not accept_time:
            return
        round_count = self._method.started_round_count if self._method else 0
        if self._unscored and self._unscored[-1][0] == round_count:
            accept_time = min(accept_time, self._unscored.pop()[1])
        self._unscored.append((round_count, accept_time))

    def record_scoring(self, method: LinkingMethod) -> None:
        """Record the progress of the `method` whose outputs are published. A new one must score every change again."""
        if method is not self._method:
            oldest_time = self.oldest_time
            self._method = method
            self._unscored.clear()
            self._unpublished.clear()
            self.record_batch(oldest_time)
        while self._unscored and (method.finished_round_count > self._unscored[0][0] or not method.pending_count):
            self._unpublished.append((time.monotonic(), self._unscored.popleft()[1]))

    def record_publishing(self, published_time: float) -> None:
        """Forget the changes that were scored before the monotonic `published_time`."""
        while self._unpublished and self._unpublished[0][0] <= published_time:
            self._unpublished.popleft()
