"""Compares records of a table's topic with the table in Redis."""

from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Any

from streamer.outputs import MOVED_HEADER
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.batch_producer import ProducerRecord
from streamer.runtime.output.metadata_fields import OUTPUT_VERSION_FIELD
from streamer.runtime.recovery import bootstrap
from streamer.runtime.storage.outbox import build_reason_headers
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.tombstone_headers import TombstoneHeaderStore

_KEYS_PER_REQUEST = 2000


class TableScan:
    """The last record of each key and partition, among those added.

    A record is misplaced if its key hashes to another partition, as happens when partitions are added.
    """

    def __init__(self, store: StateStore, table: str, partition_count: int) -> None:
        self._store = store
        self._table = table
        self._table_key = store.keys.get_table_key(table)
        self._partition_count = partition_count
        self._value_hashes: dict[bytes, int] = {}
        self._misplaced_row_versions: dict[tuple[bytes, int], int] = {}
        self._misplaced_tombstone_keys: set[bytes] = set()

    def add_record(self, record: Any) -> None:
        """Add a consumer record. The records of a partition must be added in offset order."""
        if record.partition == topics.compute_partition(record.key, self._partition_count):
            self._value_hashes[record.key] = hash(record.value)
        elif record.value is None:
            self._misplaced_row_versions.pop((record.key, record.partition), None)
            self._misplaced_tombstone_keys.add(record.key)
        else:
            version = dict(record.headers).get("version") or b""
            self._misplaced_row_versions[record.key, record.partition] = int(version) if version.isdigit() else 0

    def find_divergent_keys(self, is_complete: bool) -> set[bytes]:
        """Return the keys to republish. `is_complete` is whether the whole topic was added."""
        keys = {key for key, _ in self._misplaced_row_versions}
        keys.update(key for key, row in self._read_rows(self._value_hashes) if hash(row) != self._value_hashes[key])
        keys.update(key for key, row in self._read_rows(self._misplaced_tombstone_keys) if row)
        if is_complete:
            keys.update(key for key in self._store.redis.hkeys(self._table_key) if key not in self._value_hashes)
        return keys

    def build_tombstones(self) -> Iterator[tuple[int, ProducerRecord]]:
        """Yield a partition and a tombstone for each misplaced row.

        If the key is still in the table, its tombstone repeats the misplaced row's version, so subscribers skip it.
        """
        if not self._misplaced_row_versions:
            return
        # Read before the rows, so that any row which is published later has a greater version.
        table_version = int(self._store.read_metadata().get(OUTPUT_VERSION_FIELD, 0))
        live_keys = {key for key, row in self._read_rows({key for key, _ in self._misplaced_row_versions}) if row}
        header_store = TombstoneHeaderStore(self._store, bootstrap.get_hash_secret(self._store))
        removed_keys = [key.decode(errors="replace") for key, _ in self._misplaced_row_versions if key not in live_keys]
        stored_headers = header_store.read_headers(self._table, removed_keys)
        for (key, partition), version in self._misplaced_row_versions.items():
            if key in live_keys:
                headers = [("version", b"%d" % version), (MOVED_HEADER, b"true")]
                headers += build_reason_headers(self._table, "policy")
            else:
                headers = [("version", b"%d" % max(version, table_version))]
                headers += stored_headers[key.decode(errors="replace")]
            yield partition, (key, None, headers)

    def _read_rows(self, keys: Iterable[bytes]) -> Iterator[tuple[bytes, bytes | None]]:
        for batch in batched(keys, _KEYS_PER_REQUEST, strict=False):
            yield from zip(batch, self._store.redis.hmget(self._table_key, batch), strict=True)
