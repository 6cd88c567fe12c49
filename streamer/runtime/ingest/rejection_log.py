"""The rejected records that the status shows: the latest ones, and the number of each cause."""

import re
from collections import Counter

import msgspec
from msgspec import Struct

from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction

MAX_REJECTIONS = 50
MAX_CAUSES = 200
"""Beyond this many, the least frequent causes are dropped."""
_VARIABLE_PARTS = re.compile(r"""(?<!\w)(?:'.*?(?:'(?!\w)|$)|".*?(?:"(?!\w)|$))|(?<=\(byte )\d+|(?<=\[)\d+(?=\])""")
"""What differs between records of one cause: a quoted value, which may be truncated, a byte offset or a list index."""


class Rejection(Struct):
    """A record that went to the dead-letter topic. `time` is a Unix time."""

    time: float
    topic: str
    partition: int
    offset: int
    reason: str


class RejectionCause(Struct):
    """The number of records that were rejected for one cause: a reason, with "…" for the record's own values."""

    cause: str
    count: int


def write_rejections(store: StateStore, transaction: Transaction, rejections: list[Rejection]) -> None:
    """Add `rejections`, which are oldest first, to the latest ones and to the counts."""
    keys = store.keys
    latest = [msgspec.json.encode(msgspec.structs.astuple(rejection)) for rejection in rejections[-MAX_REJECTIONS:]]
    transaction.add_variadic_command("LPUSH", keys.rejections, latest)
    transaction.add_command("LTRIM", keys.rejections, 0, MAX_REJECTIONS - 1)

    counts_by_cause = Counter[str]()
    for reason, count in Counter(rejection.reason for rejection in rejections).items():
        counts_by_cause[_VARIABLE_PARTS.sub("…", reason)] += count
    for cause, count in counts_by_cause.most_common(MAX_CAUSES):
        transaction.add_command("ZINCRBY", keys.rejection_causes, count, cause.encode(errors="replace"))
    transaction.add_command("ZREMRANGEBYRANK", keys.rejection_causes, 0, -MAX_CAUSES - 1)


def read_rejections(store: StateStore) -> list[Rejection]:
    """Return the latest rejections, newest first."""
    return [Rejection(*msgspec.json.decode(encoded)) for encoded in store.redis.lrange(store.keys.rejections, 0, -1)]


def read_causes(store: StateStore) -> list[RejectionCause]:
    """Return the causes of all rejections so far, the most frequent first."""
    counts = store.redis.zrange(store.keys.rejection_causes, 0, -1, desc=True, withscores=True)
    return [RejectionCause(cause.decode(), round(count)) for cause, count in counts]
