"""The records of the internal topics. A message is a series of chunks, each a record whose key is a ChunkHeader."""

from collections import defaultdict

import msgspec

MAX_CHUNK_BYTES = 768 << 10  # Under the 1 MB that a broker accepts by default.
MIN_MESSAGE_LIMIT_BYTES = MAX_CHUNK_BYTES + 1024
"""The `max.message.bytes` that admits a chunk with its headers."""


class ChunkHeader(msgspec.Struct, array_like=True):
    """The origin and the position of a chunk."""

    assignment_id: str
    sender_index: int
    sequence_number: int
    """The number of chunks that the sender has sent to the partition before this one, under this assignment."""
    is_last: bool
    """Whether the chunk ends its message."""


class MissingChunkError(Exception):
    """A partition lacks a chunk that Kafka had acknowledged, or that its sender failed to deliver."""


_header_decoder = msgspec.msgpack.Decoder(ChunkHeader)


def split_payload(payload: bytes) -> list[memoryview]:
    """Return the chunks of `payload`, at least one."""
    view = memoryview(payload)
    return [view[start : start + MAX_CHUNK_BYTES] for start in range(0, len(view) or 1, MAX_CHUNK_BYTES)]


class MessageAssembler:
    """Joins the chunks that other tasks have sent to one partition under one assignment, and drops duplicates."""

    def __init__(self, assignment_id: str, task_index: int | None) -> None:
        self._assignment_id = assignment_id
        self._task_index = task_index
        self._next_sequence_numbers = defaultdict[int, int](int)  # By sender index.
        self._partial_messages = defaultdict[int, list[bytes]](list)  # By sender index.

    def add_record(self, key: bytes | None, value: bytes) -> bytes | None:
        """Return the message that the record completes, or None. Raises MissingChunkError if one was skipped."""
        try:
            header = _header_decoder.decode(key or b"")
        except msgspec.DecodeError:
            return None
        sender_index = header.sender_index
        if header.assignment_id != self._assignment_id or sender_index == self._task_index:
            return None
        expected_number = self._next_sequence_numbers[sender_index]
        if header.sequence_number < expected_number:
            return None
        if header.sequence_number > expected_number:
            raise MissingChunkError(
                f"task {sender_index} sent chunk {header.sequence_number}, expected {expected_number}"
            )
        self._next_sequence_numbers[sender_index] += 1
        self._partial_messages[sender_index].append(value)
        return b"".join(self._partial_messages.pop(sender_index)) if header.is_last else None
