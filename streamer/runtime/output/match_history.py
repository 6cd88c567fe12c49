"""The history of matches: each published change to a pair, with its evidence, model and reason.

A pair's history is stored once, under the keys of its two accounts, and an index lists each account's pairs. So an
erasure removes it for both accounts, and needs no account id.
"""

import struct
import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import batched, dropwhile, starmap
from typing import NamedTuple

import msgspec
from msgspec import Struct

from streamer.outputs import ChangeKind, HistoryEntry, Match, TombstoneReason
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.settings import parse_duration
from streamer.state.account_keys import build_key_hasher

MAX_ENTRIES_PER_PAIR = 50
MIN_PROBABILITY_CHANGE = 0.01
MIN_WEIGHT_CHANGE = 2
"""A change of probability or of a match weight is recorded once it is this far from the pair's last entry."""
MAX_SWEEP_INTERVAL_SECONDS = 3600
"""A sweep for expired entries starts this long after the previous one, or after `history_retention` if that is less."""
_SWEEP_STEP_INTERVAL_SECONDS = 0.25
_PAIRS_PER_SWEEP_STEP = 1000
_ACCOUNTS_PER_REQUEST = 2000
_SWEEP_FIELD = "history_sweep"
"""A field of the metadata hash: the cursor of the sweep, and the Unix time of its last step."""
_KEY = struct.Struct(">q")
_KEY_PAIR = struct.Struct(">qq")


class PairChange(NamedTuple):
    """A published change to the match of one pair. For a withdrawal, `match` is the last published row."""

    kind: ChangeKind
    match: Match
    reason: TombstoneReason | None = None


class _StoredEntry(Struct, array_like=True, gc=False):
    """An entry of a pair's history. `version` is that of the published rows: a Unix time in microseconds."""

    kind: ChangeKind
    version: int
    probability: float
    evidence: dict[str, float]
    corroborated: bool
    model: str
    reason: TombstoneReason | None


class _PairHistory(Struct, array_like=True, gc=False):
    """The "network/account" of a pair's two accounts, and its entries, oldest first."""

    name: str
    other_name: str
    entries: list[_StoredEntry]


_encode_history = msgspec.msgpack.Encoder().encode
_decode_history = msgspec.msgpack.Decoder(_PairHistory).decode


class MatchHistory:
    """Reads and writes the history. Only the owner of the match role writes, with one call for each transaction."""

    def __init__(self, store: StateStore, secret: bytes) -> None:
        """`secret` is the deployment's hash secret."""
        self._store = store
        self._compute_key = build_key_hasher(secret)
        self._next_sweep_check_time = 0.0

    def read_entries(self, account_name: str) -> list[HistoryEntry]:
        """Return the history of the account "network/account", newest first, with that account first in each pair."""
        network, _, account = account_name.partition("/")
        entries = []
        for history in self._read_histories(self._find_pairs([self._compute_key(account_name.encode())])).values():
            other_name = history.other_name if history.name == account_name else history.name
            other_network, _, other_account = other_name.partition("/")
            for stored_entry in history.entries:
                fields = msgspec.structs.asdict(stored_entry)
                fields["time"] = fields.pop("version") / 1e6
                kind = fields.pop("kind")
                entries.append(HistoryEntry(kind, network, account, other_network, other_account, **fields))
        # In one publication, a withdrawal precedes the match that replaces it.
        return sorted(entries, key=lambda entry: (-entry.time, entry.kind == "withdrawn"))

    def append_changes(
        self, transaction: Transaction, changes: Sequence[PairChange], version: int, live_model_id: str
    ) -> None:
        """Add an entry to `transaction` for each of `changes` that is not minor. They must be of distinct pairs."""
        names = [_format_names(change.match) for change in changes]
        pair_fields = list(starmap(self._compute_pair_field, names))
        stored_histories = self._read_histories(pair_fields)
        changed_histories = {}
        for (kind, match, reason), pair_names, field in zip(changes, names, pair_fields, strict=True):
            history = stored_histories.get(field) or _PairHistory(*pair_names, [])
            model_id = (live_model_id or match.model) if kind == "withdrawn" else match.model
            entry = _StoredEntry(kind, version, match.probability, match.evidence, match.corroborated, model_id, reason)
            if kind == "changed" and history.entries and _is_minor_change(history.entries[-1], entry):
                continue
            history.entries.append(entry)
            if len(history.entries) > MAX_ENTRIES_PER_PAIR:
                del history.entries[_select_evicted_index(history.entries)]
            changed_histories[field] = history
        self._write_histories(transaction, changed_histories)
        scores_and_members: list[bytes] = []
        for field in changed_histories.keys() - stored_histories.keys():
            scores_and_members += (b"0", field, b"0", _reverse_pair(field))  # Equal scores give lexicographic order.
        transaction.add_variadic_command("ZADD", self._store.keys.history_index, scores_and_members)

    def erase_accounts(self, transaction: Transaction, cutoffs: Mapping[int, int]) -> None:
        """Remove the history of erased accounts. `cutoffs` has the erasure cutoff of each, by account key.

        A pair of a restored account keeps the entries from its first new match after the cutoff.
        """
        histories = self._read_histories(self._find_pairs(cutoffs))
        for field, history in histories.items():
            cutoff = max(cutoffs.get(key, 0) for key in _KEY_PAIR.unpack(field))
            later_entries = [entry for entry in history.entries if entry.version >= cutoff]
            history.entries = list(dropwhile(lambda entry: entry.kind != "new", later_entries))
        self._write_histories(transaction, histories)

    def remove_expired_entries(self, transaction: Transaction) -> None:
        """Add the next step of the sweep for entries older than `history_retention` to `transaction`, if it is due."""
        store = self._store
        retention = parse_duration(store.settings.history_retention)
        if retention is None or time.monotonic() < self._next_sweep_check_time:
            return
        self._next_sweep_check_time = time.monotonic() + _SWEEP_STEP_INTERVAL_SECONDS
        now = time.time()
        cursor, last_step_time = (store.redis.hget(store.keys.metadata, _SWEEP_FIELD) or b"0 0").split()
        if cursor == b"0" and now < float(last_step_time) + min(MAX_SWEEP_INTERVAL_SECONDS, retention / 1e6):
            return
        next_cursor, encoded_histories = store.redis.hscan(store.keys.history, int(cursor), count=_PAIRS_PER_SWEEP_STEP)
        min_version = now * 1e6 - retention
        changed_histories = {}
        for field, encoded_history in encoded_histories.items():
            history = _decode_history(encoded_history)
            if history.entries[0].version < min_version:
                history.entries = [entry for entry in history.entries if entry.version >= min_version]
                changed_histories[field] = history
        self._write_histories(transaction, changed_histories)
        transaction.set_hash_fields(store.keys.metadata, [(_SWEEP_FIELD, f"{next_cursor} {now}")])

    def _compute_pair_field(self, name: str, other_name: str) -> bytes:
        """Return a pair's field in the history hash: its two account keys, the smaller first."""
        key = self._compute_key(name.encode())
        other_key = self._compute_key(other_name.encode())
        return _KEY_PAIR.pack(min(key, other_key), max(key, other_key))

    def _find_pairs(self, account_keys: Iterable[int]) -> list[bytes]:
        """Return the field of each pair that has a history and one of `account_keys`."""
        pair_fields: set[bytes] = set()
        for key_batch in batched(account_keys, _ACCOUNTS_PER_REQUEST, strict=False):
            pipeline = self._store.redis.pipeline(transaction=False)
            for prefix in map(_KEY.pack, key_batch):
                pipeline.zrangebylex(self._store.keys.history_index, b"[" + prefix, b"(" + prefix + b"\xff")
            for members in pipeline.execute():
                pair_fields.update(min(member, _reverse_pair(member)) for member in members)
        return sorted(pair_fields)

    def _read_histories(self, pair_fields: Sequence[bytes]) -> dict[bytes, _PairHistory]:
        values = self._store.redis.hmget(self._store.keys.history, pair_fields) if pair_fields else []
        return {field: _decode_history(value) for field, value in zip(pair_fields, values, strict=True) if value}

    def _write_histories(self, transaction: Transaction, histories: Mapping[bytes, _PairHistory]) -> None:
        """Store `histories`, which are by pair field. One with no entries is deleted, with its index members."""
        keys = self._store.keys
        empty_fields = [field for field, history in histories.items() if not history.entries]
        transaction.add_variadic_command("HDEL", keys.history, empty_fields)
        transaction.add_variadic_command("ZREM", keys.history_index, [*empty_fields, *map(_reverse_pair, empty_fields)])
        transaction.set_hash_fields(
            keys.history, ((field, _encode_history(history)) for field, history in histories.items() if history.entries)
        )


def _format_names(match: Match) -> tuple[str, str]:
    return f"{match.network}/{match.account}", f"{match.other_network}/{match.other_account}"


def _reverse_pair(pair_field: bytes) -> bytes:
    return pair_field[_KEY.size :] + pair_field[: _KEY.size]


def _is_minor_change(previous: _StoredEntry, entry: _StoredEntry) -> bool:
    if (previous.model, previous.corroborated) != (entry.model, entry.corroborated):
        return False
    weight_changes = (
        abs(entry.evidence.get(kind, 0) - previous.evidence.get(kind, 0)) for kind in entry.evidence | previous.evidence
    )
    probability_change = round(abs(entry.probability - previous.probability), 6)
    return probability_change < MIN_PROBABILITY_CHANGE and max(weight_changes, default=0) < MIN_WEIGHT_CHANGE


def _select_evicted_index(entries: list[_StoredEntry]) -> int:
    """Return the index of the oldest "changed" entry in the older half of `entries`, or else 0."""
    older_entries = entries[: len(entries) // 2]
    return next((index for index, entry in enumerate(older_entries) if entry.kind == "changed"), 0)
