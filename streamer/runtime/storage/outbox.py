"""The transactional outbox: records for Kafka are committed with the state that caused them, and sent afterwards."""

import msgspec
from msgspec import Struct

from streamer.outputs import REASON_HEADER, TombstoneReason
from streamer.runtime.storage.notifications import OUTBOX_CHANNEL, notify_channels
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction

Headers = tuple[tuple[str, bytes], ...]


class OutboxRecord(Struct, array_like=True, frozen=True, gc=False):
    """A Kafka record for the topic that has the given `role`. The fields are encoded by position."""

    role: str
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


class OutboxBatch(Struct, array_like=True):
    """One item of the outbox. The fields are encoded by position."""

    records: list[OutboxRecord]
    event_sent_time: float = 0
    """The Unix time at which the oldest high-priority event that caused the records was sent, or 0."""
    barrier_id: int = 0
    """The barrier that is complete once this batch is delivered, or 0."""
    is_scrubbed: bool = False
    """Whether that barrier has removed all remaining data of erased accounts."""
    oldest_change_time: float = 0
    """The Redis server time at which the oldest change that may have caused the records was accepted, or 0."""


decode_batch = msgspec.msgpack.Decoder(OutboxBatch).decode


def build_reason_headers(role: str, reason: TombstoneReason) -> Headers:
    """Return the headers that give a tombstone's `reason`. Only the tombstones of the role "matches" have one."""
    return ((REASON_HEADER, reason.encode()),) if role == "matches" else ()


def enqueue_batch(store: StateStore, transaction: Transaction, batch: OutboxBatch) -> None:
    """Append `batch` to the outbox and notify the relay, unless it has neither records nor a barrier id."""
    if batch.records or batch.barrier_id:
        transaction.add_command("RPUSH", store.keys.outbox, msgspec.msgpack.encode(batch))
        notify_channels(store, transaction, OUTBOX_CHANNEL)
