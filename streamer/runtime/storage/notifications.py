"""Pub/Sub notifications, which wake a stage when a transaction gives it work. `RpcServer` receives them."""

from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction

SHARD_CHANNEL = "keepers"
"""The channel of the shard processors."""
MATCH_CHANNEL = "matcher"
"""The channel of the match processor."""
OUTBOX_CHANNEL = "sender"
"""The channel of the outbox relay."""


def notify_channels(store: StateStore, transaction: Transaction, *channels: str) -> None:
    """Publish an empty message on each of `channels` when `transaction` is committed."""
    for channel in channels:
        transaction.add_command("PUBLISH", store.get_channel_name(channel), "")
