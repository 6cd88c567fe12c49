"""The record that each running worker keeps in Redis, for `status` and for workers that start.

It only reports the worker's roles, which the consumer group assigns.
"""

from collections.abc import Iterable
from typing import NamedTuple

from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction

HEARTBEAT_INTERVAL_SECONDS = 0.5
HEARTBEAT_TIMEOUT_SECONDS = 4.0
_LEADER_FLAG = "leader"


class WorkerRecord(NamedTuple):
    """A worker's latest heartbeat. The times are Unix times by Redis's clock."""

    start_time: float
    name: str
    heartbeat_time: float
    shards: tuple[int, ...]
    is_leader: bool


def list_workers(store: StateStore) -> list[WorkerRecord]:
    """Return the recorded workers, earliest `start_time` first."""
    workers = []
    for name, value in store.redis.hgetall(store.keys.workers).items():
        start_time, heartbeat_time, *roles = value.decode().split()
        shards = tuple(int(role) for role in roles if role != _LEADER_FLAG)
        is_leader = _LEADER_FLAG in roles
        workers.append(WorkerRecord(float(start_time), name.decode(), float(heartbeat_time), shards, is_leader))
    return sorted(workers)


def write_heartbeat(
    store: StateStore, transaction: Transaction, worker_name: str, shards: Iterable[int] = (), is_leader: bool = False
) -> None:
    """Create or update the record of `worker_name`, and remove the records that have timed out.

    A worker whose own heartbeat is late removes none, since the others may have had the same outage.
    """
    now = store.get_server_time()
    workers = list_workers(store)
    own_record = next((worker for worker in workers if worker.name == worker_name), None)
    if not own_record or now - own_record.heartbeat_time < HEARTBEAT_TIMEOUT_SECONDS / 2:
        expired_names = [worker.name for worker in workers if now - worker.heartbeat_time > HEARTBEAT_TIMEOUT_SECONDS]
        transaction.add_variadic_command("HDEL", store.keys.workers, expired_names)
    fields: list[object] = [own_record.start_time if own_record else now, now, *sorted(shards)]
    if is_leader:
        fields.append(_LEADER_FLAG)
    transaction.set_hash_fields(store.keys.workers, [(worker_name, " ".join(map(str, fields)))])


def delete_record(store: StateStore, worker_name: str) -> None:
    """Remove the record of a worker that has stopped."""
    store.redis.hdel(store.keys.workers, worker_name)
