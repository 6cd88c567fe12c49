"""Applies the setting `mappings` to fetched records, with state that is committed together with their offsets."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec

from streamer.mappings.batches import MappedBatch
from streamer.mappings.cursor import PartitionCursor
from streamer.mappings.topic_mappers import TopicMapper
from streamer.runtime.common.partition import Partition
from streamer.runtime.recovery import bootstrap
from streamer.runtime.storage.erasure_log import ErasureLog
from streamer.runtime.storage.row_deletions import StoredDeletionLog
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction

_decode_stored_cursor = msgspec.json.Decoder(tuple[int, PartitionCursor]).decode


class MappedInputs:
    """Maps the records of one fetch, and adds the mappers' new state to that fetch's `transaction`."""

    def __init__(
        self, store: StateStore, mappers: Mapping[str, TopicMapper], erasure_log: ErasureLog, transaction: Transaction
    ) -> None:
        self._store = store
        self._mappers = mappers
        self._erasure_log = erasure_log
        self._transaction = transaction
        self._cursors: dict[Partition, PartitionCursor] = {}

    @cached_property
    def _deletions(self) -> StoredDeletionLog:
        return StoredDeletionLog(self._store, bootstrap.get_hash_secret(self._store), self._erasure_log)

    def map_records(self, partition: Partition, records: Sequence[Any]) -> MappedBatch | None:
        """Return the events of the next `records` of `partition`, or None if its topic is not mapped."""
        mapper = self._mappers.get(partition.topic)
        if mapper is None:
            return None
        if partition not in self._cursors:
            self._cursors[partition] = self._read_cursor(partition, records[0].offset)
        cursor = self._cursors[partition]
        batch = mapper.map_records(list(records), cursor, self._deletions)
        encoded_cursor = msgspec.json.encode((records[-1].offset, cursor))
        self._transaction.set_hash_fields(self._store.keys.mapping_cursors, [(str(partition), encoded_cursor)])
        self._deletions.write_times(self._transaction)
        return batch

    def _read_cursor(self, partition: Partition, first_offset: int) -> PartitionCursor:
        """Return the cursor for the record at `first_offset`. After a rewind, the stored one is a later record's."""
        stored_cursor = self._store.redis.hget(self._store.keys.mapping_cursors, str(partition))
        if not stored_cursor:
            return PartitionCursor()
        last_offset, cursor = _decode_stored_cursor(stored_cursor)
        # A replay that starts at a tombstone must not apply it as a new delete.
        return cursor if last_offset < first_offset else PartitionCursor(is_after_delete=True)
