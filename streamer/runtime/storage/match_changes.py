"""A capped stream of the latest changes to matches, for dashboards. Subscribers that need all read the topic."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct

from streamer.outputs import ChangeKind, Match, TombstoneReason
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction

MAX_CHANGES = 1000
_CHANGE_FIELD = b"change"


class MatchChange(Struct, gc=False):
    """A change to the match of a pair of accounts. A withdrawal has the match's last probability, and its `reason`.

    `id` and `time` are those of the stream entry, and are set when it is read.
    """

    kind: ChangeKind
    network: str
    account: str
    other_network: str
    other_account: str
    probability: float
    id: str = ""
    time: float = 0
    corroborated: bool = False
    reason: TombstoneReason | None = None

    @staticmethod
    def from_match(kind: ChangeKind, match: Match, reason: TombstoneReason | None = None) -> MatchChange:
        """Return a change with the accounts, the probability and `corroborated` of `match`."""
        return MatchChange(
            kind,
            match.network,
            match.account,
            match.other_network,
            match.other_account,
            match.probability,
            corroborated=match.corroborated,
            reason=reason,
        )


def append_changes(store: StateStore, transaction: Transaction, changes: Iterable[MatchChange]) -> None:
    """Append `changes` to the stream, which retains the last MAX_CHANGES."""
    key = store.keys.match_changes
    for change in changes:
        transaction.add_command("XADD", key, "MAXLEN", MAX_CHANGES, "*", _CHANGE_FIELD, msgspec.json.encode(change))


def read_latest_changes(store: StateStore, count: int = MAX_CHANGES, after: str = "") -> list[MatchChange]:
    """Return the last `count` changes whose id is greater than `after`, oldest first."""
    lower_bound = f"({after}" if after else "-"
    entries = store.redis.xrevrange(store.keys.match_changes, "+", lower_bound, count)
    changes = []
    for entry_id, fields in reversed(entries):
        milliseconds, _, _ = entry_id.partition(b"-")
        change = msgspec.json.decode(fields[_CHANGE_FIELD], type=MatchChange)
        change.id = entry_id.decode()
        change.time = int(milliseconds) / 1000
        changes.append(change)
    return changes


def replace_changes(store: StateStore, transaction: Transaction, changes: list[MatchChange]) -> None:
    """Replace the stream with `changes`, which come from `read_latest_changes` and keep their ids."""
    key = store.keys.match_changes
    transaction.add_command("DEL", key)
    for change in changes:
        transaction.add_command("XADD", key, change.id, _CHANGE_FIELD, msgspec.json.encode(change))
