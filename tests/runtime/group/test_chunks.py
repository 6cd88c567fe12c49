"""The reassembly of messages from interleaved, repeated and missing chunks."""

import msgspec
import pytest

from streamer.runtime.group.chunks import ChunkHeader, MessageAssembler, MissingChunkError


def encode_header(sender_index, sequence_number, is_last, assignment_id="current"):
    return msgspec.msgpack.encode(ChunkHeader(assignment_id, sender_index, sequence_number, is_last))


def test_each_message_of_another_task_is_assembled_once():
    assembler = MessageAssembler("current", task_index=0)
    records = [
        (encode_header(1, 0, True, "earlier"), b"stale"),
        (encode_header(1, 0, False), b"a"),
        (encode_header(2, 0, True), b"other"),
        (encode_header(0, 0, True), b"own"),
        (encode_header(1, 0, False), b"a"),
        (None, b"foreign"),
        (encode_header(1, 1, True), b"b"),
        (encode_header(1, 1, True), b"b"),
    ]
    messages = [assembler.add_record(key, value) for key, value in records]
    assert messages == [None, None, b"other", None, None, None, b"ab", None]


def test_missing_chunk_is_an_error():
    with pytest.raises(MissingChunkError, match="task 1 sent chunk 1, expected 0"):
        MessageAssembler("current", task_index=0).add_record(encode_header(1, 1, True), b"")
