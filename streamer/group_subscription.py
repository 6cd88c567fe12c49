"""A subscription that shares a table's partitions within a consumer group, and holds no rows."""

from dataclasses import dataclass
from typing import Literal, Self

import msgspec

from streamer.outputs import TombstoneReason, Value
from streamer.runtime.kafka.group_reader import GroupReader
from streamer.runtime.kafka.table_records import decode_table_record


@dataclass(frozen=True)
class Update[Row: Value]:
    """An instruction to a subscriber's copy of a table.

    "upsert" stores `value`, unless the stored row's version is at least `version`. "delete" removes the row of `key`,
    unless its version is above `version`. "reset" removes all rows that came from `partition`, which is then read from
    its start. `reason` and `merged_into` are the headers of a tombstone.
    """

    kind: Literal["upsert", "delete", "reset"]
    partition: int
    key: str = ""
    version: int = 0
    value: Row | None = None
    reason: TombstoneReason | None = None
    merged_into: str | None = None


class GroupSubscription[Row: Value]:
    """The updates of this member's partitions of one output table, each delivered at least once."""

    def __init__(self, reader: GroupReader, row_type: type[Row]) -> None:
        self._reader = reader
        self._decoder: msgspec.json.Decoder[Row] = msgspec.json.Decoder(row_type)

    def poll(self, timeout: float = 1) -> list[Update[Row]]:
        """Return the next updates, after waiting at most `timeout` seconds for records. The list may be empty."""
        batch = self._reader.poll_batch(timeout)
        updates: list[Update[Row]] = [Update("reset", partition) for partition in batch.reset_partitions]
        for record in batch.records:
            content = decode_table_record(record, self._decoder)
            # A key of only slashes is that of a tombstone which triggers compaction.
            if content and content.key.strip("/") and not content.is_moved:
                key, version, row, reason, merged_into, _ = content
                kind: Literal["upsert", "delete"] = "delete" if row is None else "upsert"
                updates.append(Update(kind, record.partition, key, version, row, reason, merged_into))
        return updates

    def commit(self) -> None:
        """Record that every update so far is applied, so that the group resumes after them."""
        self._reader.commit_offsets()

    def close(self) -> None:
        """Leave the group. Updates since the last `commit` are delivered again."""
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
