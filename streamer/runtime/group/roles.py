"""A worker's roles in shared memory. The match process writes them, and the worker's other processes read them."""

import ctypes
import math
import time
from multiprocessing.sharedctypes import RawArray, RawValue

from streamer.runtime.group.assignment import GroupAssignment

SESSION_TIMEOUT_SECONDS = 6
"""A broker's default minimum. It bounds the time to detect a killed worker."""
ROLE_POLL_INTERVAL_SECONDS = 0.1
_MAX_MEMBER_ID_BYTES = 1024


class SharedRoles:
    """The shards that a worker owns, and whether it is the leader. Pass it to a subprocess when that is spawned.

    There is no lock, which a stopped process could hold. Fencing makes a stale or partly written value safe.
    """

    def __init__(self, shard_count: int) -> None:
        self._shard_flags = RawArray(ctypes.c_bool, shard_count)
        self._leader_flag = RawValue(ctypes.c_bool, False)
        self._lease_expiry_time = RawValue(ctypes.c_double, -math.inf)  # By the system-wide monotonic clock.
        self._rebalance_count = RawValue(ctypes.c_int64, 0)
        self._member_id = RawArray(ctypes.c_char, _MAX_MEMBER_ID_BYTES)

    @property
    def shards(self) -> set[int]:
        """The indices of the worker's shards."""
        return {shard_index for shard_index, is_owned in enumerate(self._shard_flags[:]) if is_owned}

    @property
    def is_leader(self) -> bool:
        """Whether the worker is the leader."""
        return self._leader_flag.value

    @property
    def has_lease(self) -> bool:
        """Whether the group cannot have expired this worker's session yet.

        Acquire a fence only with a lease. Without one, the roles may have a new owner, whose fence it would revoke.
        """
        return time.monotonic() < self._lease_expiry_time.value

    @property
    def member_id(self) -> str:
        """The id that the group's coordinator gave to the worker, or ""."""
        return bytes(self._member_id).rstrip(b"\0").decode()

    @property
    def rebalance_count(self) -> int:
        """The number of new assignments in which the worker was the leader."""
        return self._rebalance_count.value

    def count_rebalance(self) -> None:
        """Increment `rebalance_count`."""
        self._rebalance_count.value += 1

    def set_assignment(self, assignment: GroupAssignment | None) -> None:
        """Replace the roles by those of `assignment`. With None, the worker has no role."""
        owned_shards = set(assignment.owned_shards if assignment else ())
        self._shard_flags[:] = [shard_index in owned_shards for shard_index in range(len(self._shard_flags))]
        self._leader_flag.value = bool(assignment and assignment.is_leader)

    def set_member_id(self, member_id: str) -> None:
        """Replace the member id."""
        ctypes.memmove(self._member_id, member_id.encode().ljust(_MAX_MEMBER_ID_BYTES, b"\0"), _MAX_MEMBER_ID_BYTES)

    def renew_lease(self, heartbeat_time: float) -> None:
        """Record that the group accepted a heartbeat that was sent at `heartbeat_time`, by the monotonic clock."""
        self._lease_expiry_time.value = heartbeat_time + SESSION_TIMEOUT_SECONDS

    def wait_for_leadership(self) -> None:
        """Block until the worker is the leader and has a lease."""
        while not (self.is_leader and self.has_lease):
            time.sleep(ROLE_POLL_INTERVAL_SECONDS)
