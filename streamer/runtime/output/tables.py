"""The output tables. Each output becomes a versioned row in Redis and a record in the outbox."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, starmap
from typing import Any, cast

import msgspec

from streamer.outputs import (
    TABLES,
    Identity,
    Match,
    Output,
    TombstoneReason,
    Value,
    format_match_key,
    format_reverse_key,
)
from streamer.runtime.output.match_history import MatchHistory, PairChange
from streamer.runtime.output.metadata_fields import LIVE_MODEL_FIELD, OUTPUT_VERSION_FIELD, RECONCILED_MODEL_FIELD
from streamer.runtime.recovery import bootstrap
from streamer.runtime.storage import match_changes, model_registry, outbox
from streamer.runtime.storage.counters import PROBABILITY_BOUNDS, CounterIncrements
from streamer.runtime.storage.keys import SCORING_CHANGED_FIELD
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.tombstone_headers import DEFAULT_REASON, TombstoneHeaderStore
from streamer.runtime.storage.transaction import Transaction
from streamer.state.event_encoder import EventEncoder

_encode_json = msgspec.json.Encoder().encode
_decode_match = msgspec.json.Decoder(Match).decode
_VERSION_FIELD_START = b',"version":'
_CORROBORATED_FIELD_START = b',"corroborated":'

CHUNK_ROW_COUNT = 1500
"""A transaction has at most this many rows of each of _SPLITTABLE_TABLES."""
_SPLITTABLE_TABLES = ("candidates", "similar")
"""No row of these depends on another, unlike the two rows of a match and its identity."""

type _TableValues = dict[str, dict[str, Any]]
"""Rows by table and then by key. None removes a row."""
type _ChangedRows = dict[str, dict[str, bytes | None]]
"""Encoded rows by table and then by key. None removes a row."""
type _MatchUpdate = tuple[Match | None, Match | None]
"""The old and the new row of one key of the matches table."""

_ROWS_PER_SCAN = 10_000


class OutputTables:
    """Reads and writes the output tables.

    Only the owner of the match role has one. Commit the transaction of each call before the next call.
    """

    def __init__(self, store: StateStore, commit: Callable[[Transaction], object]) -> None:
        """`commit` commits a transaction behind the fence of the match role."""
        self._store = store
        self._commit = commit
        self._version = int(store.read_metadata().get(OUTPUT_VERSION_FIELD, 0))
        secret = bootstrap.get_hash_secret(store)
        self.compute_account_key = EventEncoder(secret).compute_account_key
        self._header_store = TombstoneHeaderStore(store, secret)
        self._history = MatchHistory(store, secret)

    def read_keys(self, table: str) -> set[str]:
        """Return all keys of `table`."""
        return {key.decode() for key in self._store.redis.hkeys(self._store.keys.get_table_key(table))}

    def read_identities(self) -> list[Identity]:
        """Return all rows of the identities table."""
        rows = self._store.redis.hvals(self._store.keys.get_table_key("identities"))
        return [msgspec.json.decode(row, type=Identity) for row in rows]

    def read_matches(self, keys: Sequence[str]) -> dict[str, Match]:
        """Return the published matches of those `keys` that have one."""
        return cast(dict[str, Match], self.read_values("matches", keys))

    def read_values(self, table: str, keys: Sequence[str]) -> dict[str, Value]:
        """Return the published rows of those `keys` of `table` that have one."""
        rows = zip(keys, self._read_rows(table, keys), strict=True)
        return {key: msgspec.json.decode(row, type=TABLES[table]) for key, row in rows if row}

    def publish_outputs(
        self,
        transaction: Transaction,
        outputs: Iterable[Output],
        event_sent_time: float = 0,
        oldest_change_time: float = 0,
    ) -> None:
        """Add the last of `outputs` for each key to `transaction`, unless it equals the published row.

        Of many outputs it gets only the last chunk: each other chunk is committed while the next one is encoded.
        `event_sent_time` and `oldest_change_time` become those fields of the OutboxBatch.
        """
        self._remove_expired_history()
        values_by_table: _TableValues = defaultdict(dict)
        reasons: dict[str, TombstoneReason] = {}
        header_values: dict[tuple[str, str], str | None] = {}  # Of the tombstones, by table and key.
        version = self._advance_version()
        for output in outputs:
            table, key, value = output
            values_by_table[table][key] = value
            if value is not None:
                value.version = version
                continue
            header_values[table, key] = output.reason or output.merged_into
            if table == "matches":
                reasons[key] = output.reason or DEFAULT_REASON
        old_rows = {
            table: dict(zip(values, self._read_rows(table, [*values]), strict=True))
            for table, values in values_by_table.items()
        }

        def add_chunk(chunk_transaction: Transaction, chunk: _TableValues) -> None:
            changed_rows = {table: _encode_changed_rows(values, old_rows[table]) for table, values in chunk.items()}
            if changed_keys := changed_rows.get("matches"):
                match_updates = [
                    (_decode_match(row) if (row := old_rows["matches"][key]) else None, chunk["matches"][key])
                    for key in changed_keys
                ]
                self._record_match_changes(chunk_transaction, match_updates, reasons)
            tombstone_headers = {}
            for table, rows in changed_rows.items():
                values = {key: header_values[table, key] for key in _list_removed_keys(rows)}
                tombstone_headers[table] = self._header_store.write_headers(chunk_transaction, table, values)
            self._write_rows(chunk_transaction, changed_rows, tombstone_headers, event_sent_time, oldest_change_time)

        *first_chunks, last_chunk = _split_chunks(values_by_table)
        with ThreadPoolExecutor(1) as executor:
            pending_commit = None
            for chunk in first_chunks:
                chunk_transaction = Transaction()
                add_chunk(chunk_transaction, chunk)
                if pending_commit:
                    pending_commit.result()
                pending_commit = executor.submit(self._commit, chunk_transaction)
            add_chunk(transaction, last_chunk)
            if pending_commit:
                pending_commit.result()

    def republish_keys(self, transaction: Transaction, divergent_keys: list[bytes]) -> None:
        """Publish the current rows of `divergent_keys`, each "table/key", again under a new version."""
        version = self._advance_version()
        changed_rows: _ChangedRows = {}
        for table, value_type in TABLES.items():
            prefix = f"{table}/".encode()
            prefixed_keys = [key for key in divergent_keys if key.startswith(prefix)]
            keys = [key.removeprefix(prefix).decode(errors="replace") for key in prefixed_keys]
            changed_rows[table] = dict.fromkeys(keys)
            for key, row in zip(keys, self._read_rows(table, keys), strict=True):
                if row:
                    value = msgspec.json.decode(row, type=value_type)
                    changed_rows[table][key] = _encode_json(msgspec.structs.replace(value, version=version))
        tombstone_headers = {
            table: self._header_store.read_headers(table, _list_removed_keys(rows))
            for table, rows in changed_rows.items()
        }
        self._write_rows(transaction, changed_rows, tombstone_headers)
        transaction.add_variadic_command("SREM", self._store.keys.divergent_keys, divergent_keys)

    def scan_inherited_matches(self, model_id: str) -> Iterator[Match]:
        """Yield the published matches that are from `model_id`, with the present settings and release."""
        if SCORING_CHANGED_FIELD in self._store.read_metadata():
            return
        table_key = self._store.keys.get_table_key("matches")
        decoder = msgspec.json.Decoder(Match)
        for _, row in self._store.redis.hscan_iter(table_key, count=_ROWS_PER_SCAN):
            match = decoder.decode(row)
            if match.model == model_id:
                yield match

    def select_inherited_keys(self, keys: Iterable[str], model_id: str) -> list[str]:
        """Return those `keys` whose published match `scan_inherited_matches` yields."""
        if SCORING_CHANGED_FIELD in self._store.read_metadata():
            return []
        return [key for key, match in self.read_matches([*keys]).items() if match.model == model_id]

    def finish_cutover(self, model_id: str) -> None:
        """Record that the tables hold the outputs of `model_id`, so that later changes do not count as that model's."""
        transaction = Transaction()
        transaction.set_hash_fields(self._store.keys.metadata, [(RECONCILED_MODEL_FIELD, model_id)])
        transaction.add_command("HDEL", self._store.keys.metadata, SCORING_CHANGED_FIELD)
        self._commit(transaction)

    def _advance_version(self) -> int:
        """Return the next version. It is derived from the clock, so that it increases even if Redis loses writes."""
        self._version = max(self._version + 1, time.time_ns() // 1000)
        return self._version

    def _read_rows(self, table: str, keys: Sequence[str]) -> list[bytes | None]:
        return self._store.redis.hmget(self._store.keys.get_table_key(table), keys) if keys else []

    def _write_rows(
        self,
        transaction: Transaction,
        changed_rows: _ChangedRows,
        tombstone_headers: Mapping[str, Mapping[str, outbox.Headers]],
        event_sent_time: float = 0,
        oldest_change_time: float = 0,
    ) -> None:
        """Write `changed_rows` to the tables and the outbox. `tombstone_headers` is by table and removed key."""
        headers = (("version", b"%d" % self._version),)
        tombstones = []
        upserts = []
        for table, rows in changed_rows.items():
            table_key = self._store.keys.get_table_key(table)
            transaction.add_variadic_command("HDEL", table_key, [*tombstone_headers[table]])
            for key, key_headers in tombstone_headers[table].items():
                tombstones.append(outbox.OutboxRecord(table, key.encode(), None, headers + key_headers))
            fields = [(key.encode(), row) for key, row in rows.items() if row]
            transaction.set_hash_fields(table_key, fields)
            upserts += [outbox.OutboxRecord(table, field, row, headers) for field, row in fields]
        # Tombstones go first, so that a subscriber's table stays as close to one-to-one as possible.
        if records := tombstones + upserts:
            transaction.set_hash_fields(self._store.keys.metadata, [(OUTPUT_VERSION_FIELD, self._version)])
            batch = outbox.OutboxBatch(records, event_sent_time, oldest_change_time=oldest_change_time)
            outbox.enqueue_batch(self._store, transaction, batch)

    def _record_match_changes(
        self, transaction: Transaction, match_updates: list[_MatchUpdate], reasons: Mapping[str, TombstoneReason]
    ) -> None:
        """Count each change once, and add it to the latest changes and to the history."""
        store = self._store
        counters = CounterIncrements()
        changes = []
        for old_match, new_match in filter(_is_first_row_of_pair, match_updates):
            is_same_pair = old_match and new_match and old_match.other_account == new_match.other_account
            if old_match:
                counters.observe_value("probability", PROBABILITY_BOUNDS, old_match.probability, -1)
                if not is_same_pair:
                    changes.append(PairChange("withdrawn", old_match, _find_pair_reason(old_match, reasons)))
            if new_match:
                counters.observe_value("probability", PROBABILITY_BOUNDS, new_match.probability)
                changes.append(PairChange("changed" if is_same_pair else "new", new_match))
        counts_by_kind = Counter(change.kind for change in changes)
        for kind, change_count in counts_by_kind.items():
            counters.increment_counter("matches", kind, change_count)
        counters.write_increments(store, transaction)
        latest_changes = starmap(match_changes.MatchChange.from_match, changes[-match_changes.MAX_CHANGES :])
        match_changes.append_changes(store, transaction, latest_changes)

        metadata = store.read_metadata()
        live_model_id = metadata.get(LIVE_MODEL_FIELD, "")
        self._history.append_changes(transaction, changes, self._version, live_model_id)
        if live_model_id and live_model_id != metadata.get(RECONCILED_MODEL_FIELD):
            model_registry.count_model_changes(store, transaction, live_model_id, counts_by_kind)

    def _remove_expired_history(self) -> None:
        transaction = Transaction()
        self._history.remove_expired_entries(transaction)
        if transaction.commands:
            self._commit(transaction)


def _is_first_row_of_pair(match_update: _MatchUpdate) -> bool:
    """Return whether `match_update` is of the row with the lower network, of the two rows that a pair has."""
    match = match_update[0] or match_update[1]
    return match is not None and match.network < match.other_network


def _split_chunks(values_by_table: _TableValues) -> list[_TableValues]:
    """Return at least one chunk. The first has the first rows of each splittable table, and all of the other tables."""
    first_chunk = dict(values_by_table)
    other_chunks = []
    for table in _SPLITTABLE_TABLES:
        if len(values_by_table.get(table, ())) > CHUNK_ROW_COUNT:
            row_batches = batched(values_by_table[table].items(), CHUNK_ROW_COUNT, strict=False)
            first_chunk[table] = dict(next(row_batches))
            other_chunks += [{table: dict(rows)} for rows in row_batches]
    return [first_chunk, *other_chunks]


def _encode_changed_rows(
    values: Mapping[str, Value | None], old_rows: Mapping[str, bytes | None]
) -> dict[str, bytes | None]:
    """Return the encoded `values` that differ from their `old_rows` in more than the version."""
    changed_rows = {}
    for key, value in values.items():
        old_row = old_rows[key]
        new_row = None if value is None else _encode_json(value)
        if new_row and old_row and _strip_version(new_row) == _strip_version(old_row):
            continue
        if new_row or old_row:
            changed_rows[key] = new_row
    return changed_rows


def _list_removed_keys(rows: Mapping[str, bytes | None]) -> list[str]:
    return [key for key, row in rows.items() if row is None]


def _find_pair_reason(match: Match, reasons: Mapping[str, TombstoneReason]) -> TombstoneReason:
    """Return the reason of the tombstone of either of a pair's two keys. A key with a new partner has no tombstone."""
    return reasons.get(format_match_key(match)) or reasons.get(format_reverse_key(match)) or "competitor"


def _strip_version(row: bytes) -> bytes:
    """Return an encoded row without its version and its time. Only a match's `corroborated` follows those fields."""
    head, _, tail = row.rpartition(_VERSION_FIELD_START)
    _, _, corroborated = tail.partition(_CORROBORATED_FIELD_START)
    return head + corroborated
