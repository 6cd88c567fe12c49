"""The latest status that each shard task and the match task has written. The stored field names differ."""

import msgspec
from msgspec import Struct, field

from streamer.precision import Precision
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction

MATCH_ROLE = "match"
"""The role of the match task. A shard task's role is its shard index."""


class ShardTaskStatus(Struct, kw_only=True):
    """The progress and the statistics of one shard."""

    applied_id: str = field(default="0-0", name="applied")
    """The id of the last applied changelog entry."""
    dirty_count: int = field(default=0, name="pending")
    """The number of accounts that await feature extraction."""
    stored_bytes: int = field(default=0, name="stored")
    training_size: int = field(default=0, name="volume")
    label_count: int = field(default=0, name="labels")
    networks: list[str] = []
    """The networks that had an account in the shard when its statistics were computed."""
    statistics_request_id: int = field(default=0, name="measured")
    """The id of the last completed statistics request."""
    checkpoint_id: int = field(default=0, name="tidied")
    """The id of the last completed checkpoint request."""
    oldest_change_time: float = 0
    """The Redis server time at which the oldest applied change that awaits feature extraction was accepted, or 0."""


class MatchTaskStatus(Struct, kw_only=True):
    """The progress of the match stage."""

    state: str = field(default="starting", name="doing")
    """A short description, for display."""
    pending_count: int = field(default=0, name="waiting")
    """The number of accounts that await scoring."""
    held_count: int = field(default=0, name="held")
    """The number of rows of `matches` whose change is held by hysteresis."""
    oldest_change_time: float = 0
    """The Redis server time at which the oldest change that awaits scoring or the outbox was accepted, or 0."""
    updated_account_count: int = 0
    """The number of account updates that the match processor has applied since it started."""
    precision: Precision | None = None


def write_status(store: StateStore, transaction: Transaction, role: int | str, status: Struct) -> None:
    """Replace the stored status of `role`."""
    transaction.set_hash_fields(store.keys.task_statuses, [(role, msgspec.json.encode(status))])


def read_shard_statuses(store: StateStore, shard_count: int) -> list[ShardTaskStatus]:
    """Return each shard's status, by shard index. A shard that has written none gets the defaults."""
    values = store.redis.hmget(store.keys.task_statuses, list(range(shard_count)))
    return [msgspec.json.decode(value or b"{}", type=ShardTaskStatus) for value in values]


def read_match_status(store: StateStore) -> MatchTaskStatus:
    """Return the match task's status, or the defaults if it has written none."""
    value = store.redis.hget(store.keys.task_statuses, MATCH_ROLE)
    return msgspec.json.decode(value or b"{}", type=MatchTaskStatus)
