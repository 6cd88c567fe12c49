"""The state that a mapper carries from one record of a partition to the next."""

from msgspec import Struct


class PartitionCursor(Struct, array_like=True):
    """Dates the records of a partition so that their order decides between those with equal times.

    The later of two events takes precedence, but a whole database transaction has one time, and a Kafka timestamp
    has only milliseconds. Times are in microseconds.
    """

    last_record_time: int = 0
    last_assigned_time: int = 0
    is_after_delete: bool = False
    """Whether the last record was a Debezium delete, which a tombstone only repeats."""

    def assign_time(self, record_time: int) -> int:
        """Return `record_time`, raised above the last result unless it goes back in time, as a redelivery does."""
        if self.last_record_time <= record_time <= self.last_assigned_time:
            self.last_assigned_time += 1
        else:
            self.last_assigned_time = record_time
        self.last_record_time = record_time
        return self.last_assigned_time

    def assign_later_time(self, record_time: int) -> int:
        """Return a time above the last result, for a tombstone, whose time is Kafka's and not the database's."""
        self.last_assigned_time = max(record_time, self.last_assigned_time + 1)
        return self.last_assigned_time
