"""Failpoints: named points in the code at which the fault-injection tests kill or suspend a worker's process."""

import os
import signal
from collections import Counter

FAILPOINT_VARIABLE = "STREAMER_FAULT"
"""An environment variable of the form `failpoint:hit_count:signal`.

With `committed:5:SIGKILL`, a process sends itself SIGKILL the fifth time that it reaches the failpoint `committed`.
"""
FAILPOINTS = (
    "fetched",  # An input batch is fetched.
    "parsed",  # Its transaction is built.
    "committed",  # That transaction is committed.
    "applied",  # A changelog entry is applied to a shard.
    "sketched",  # Account features are extracted.
    "paged",  # Snapshot segments are added to a transaction.
    "scored",  # Accounts are scored.
    "published",  # Output rows are published.
    "delivered",  # Outbox records are acknowledged by Kafka.
)
RESHARD_FAILPOINT = "resharded"
"""In `streamer reshard`, and in no worker: an old shard is copied, and not yet deleted."""

_hit_counts: Counter[str] = Counter()


def trigger_failpoint(failpoint: str) -> None:
    """Raise the signal that FAILPOINT_VARIABLE specifies, if it names `failpoint` and this hit of it."""
    specification = os.environ.get(FAILPOINT_VARIABLE, "")
    if not specification.startswith(f"{failpoint}:"):
        return
    _, hit_count, signal_name = specification.split(":")
    _hit_counts[failpoint] += 1
    if _hit_counts[failpoint] == int(hit_count):
        signal.raise_signal(signal.Signals[signal_name])
