"""The identifier of a Kafka partition, independent of any client library."""

from typing import NamedTuple


class Partition(NamedTuple):
    """A topic and a partition index. It compares equal to the Kafka clients' TopicPartition."""

    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}/{self.partition}"

    @staticmethod
    def from_field(field: bytes) -> Partition:
        """Parse the field of a Redis hash, which has the form that `str` returns."""
        topic, _, index = field.decode().rpartition("/")
        return Partition(topic, int(index))
