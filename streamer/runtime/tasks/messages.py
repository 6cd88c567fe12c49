"""Messages between the match processor and the shard processors, and barrier requests."""

from enum import IntEnum

import msgspec
from msgspec import Struct, field

from streamer.runtime.common.errors import StateConflictError
from streamer.runtime.output.metadata_fields import REFIT_BARRIER_FIELD, REQUESTED_BARRIER_FIELD
from streamer.runtime.storage.notifications import MATCH_CHANNEL, OUTBOX_CHANNEL, SHARD_CHANNEL, notify_channels
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction


class Priority(IntEnum):
    """The scheduling priority of an account whose features must be extracted again."""

    NONE = 0  # The account is not dirty.
    LOW = 1  # Its posts or follows have changed, or it is part of a bulk load.
    HIGH = 2  # Its profile or labels have changed.
    ERASED = 3


class FeatureSubscription(Struct):
    """A model epoch's subscription to the features of dirty accounts of at least `min_priority`.

    An increment of `flush_round` requests every dirty account of each shard, however small its change, followed by an
    acknowledgement in `FeatureBatch.flushed_shards`. If `is_flush_exact`, the round also replaces merged features with
    recomputed ones.
    """

    epoch_id: str = field(name="generation")
    model_id: str = field(name="model")
    min_priority: Priority = field(name="urgent")
    flush_round: int = field(name="round")
    is_flush_exact: bool = True


class ControlState(Struct, kw_only=True):
    """The match processor's instructions to all shard tasks. A task acknowledges a request id in its status."""

    subscriptions: list[FeatureSubscription] = field(default_factory=list, name="orders")
    statistics_request_id: int = field(default=0, name="measure")
    """A new value requests that the task catch up with its changelog and report the size of its training data."""
    checkpoint_id: int = field(default=0, name="tidy")
    """A new value requests that the task catch up, write a checkpoint and update the search index."""
    sample_request_id: int = 0
    """A new value other than 0 requests that the task catch up and write its training sample."""
    has_backlog: bool = field(default=False, name="backlog")
    models_revision: int = 0
    """Changes when stored models are rewritten, so that the shard processors reload theirs."""


class FeatureBatch(Struct, array_like=True):
    """An entry of the feature queue, from a shard processor to the model epoch `epoch_id`."""

    epoch_id: str
    encoded_features: bytes
    """Encoded AccountFeatures, or empty."""
    is_high_priority: bool
    event_sent_time: float
    """The Unix time at which the oldest high-priority event of the batch was sent, or 0."""
    flush_round: int
    flushed_shards: list[int]
    """The shards that complete `flush_round` with this batch."""
    oldest_change_time: float = 0
    """The Redis server time at which the oldest change of the batch's accounts was accepted, or 0."""


decode_feature_batch = msgspec.msgpack.Decoder(FeatureBatch).decode


def write_control_state(store: StateStore, transaction: Transaction, control_state: ControlState) -> None:
    """Add `control_state`, and a notification of the shard processors, to `transaction`."""
    transaction.add_command("SET", store.keys.control_state, msgspec.json.encode(control_state))
    notify_channels(store, transaction, SHARD_CHANNEL)


def read_control_state(store: StateStore) -> ControlState:
    """Return the stored control state, or the default one if none is stored."""
    return msgspec.json.decode(store.redis.get(store.keys.control_state) or b"{}", type=ControlState)


def request_barrier(store: StateStore, *, refit: bool = False) -> int:
    """Request a barrier and return its id. With `refit`, the barrier trains a model whether or not one is due.

    Ids are derived from the server's clock, so that they stay unique even if Redis loses writes.
    """
    while True:
        previous_id = store.read_metadata().get(REQUESTED_BARRIER_FIELD, "")
        barrier_id = max(int(previous_id or 0) + 1, round(store.get_server_time() * 1e6))
        fields = [(REQUESTED_BARRIER_FIELD, barrier_id)]
        if refit:
            fields.append((REFIT_BARRIER_FIELD, barrier_id))
        transaction = Transaction()
        transaction.add_precondition(previous_id, "HGET", store.keys.metadata, REQUESTED_BARRIER_FIELD)
        transaction.set_hash_fields(store.keys.metadata, fields)
        notify_channels(store, transaction, MATCH_CHANNEL, OUTBOX_CHANNEL)
        try:
            store.commit(transaction)
        except StateConflictError:
            continue
        return barrier_id
