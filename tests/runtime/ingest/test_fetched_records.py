"""The parser of Kafka's record batches."""

import re

import numpy as np
import pytest
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from crc32c import crc32c

from streamer.columnar.event_table import RecordBatch
from streamer.runtime.ingest.fetched_records import FetchedRecord, FetchedRecords, parse_record_batches

RECORDS = [
    FetchedRecord(10, 1_770_000_000_000, b"key", b"x" * 300),
    FetchedRecord(11, 5, None, b""),
    FetchedRecord(14, 1_770_000_000_001, b"", None),
    FetchedRecord(20, 7, b"other", b"last"),
]


def encode_batch(records, compression_type=0, is_transactional=False):
    builder = DefaultRecordBatchBuilder(2, compression_type, is_transactional, 1, 0, 0, 1 << 20)
    for offset, timestamp, key, value in records:
        builder.append(offset - records[0].offset, timestamp, key, value, [("name", b"value")])
    return records[0].offset.to_bytes(8) + bytes(builder.build())[8:]


def replace_bytes(batch, offset, new_bytes):
    """Return `batch` with `new_bytes` at `offset`, and with a valid checksum."""
    batch = batch[:offset] + new_bytes + batch[offset + len(new_bytes) :]
    return batch[:17] + crc32c(batch[21:]).to_bytes(4) + batch[21:]


@pytest.mark.parametrize("partial_batch_length", [0, 5, 70])
def test_complete_batches_are_parsed_from_the_fetch_offset(partial_batch_length):
    buffer = encode_batch(RECORDS[:3]) + encode_batch(RECORDS[3:]) + encode_batch(RECORDS)[:partial_batch_length]
    records, next_offset = parse_record_batches(buffer, 11)
    assert list(records) == RECORDS[1:]
    assert next_offset == 21


def test_fetches_of_one_partition_are_concatenated():
    parsed_records, _ = parse_record_batches(encode_batch(RECORDS[:3]), 11)
    records = FetchedRecords.concatenate([parsed_records, FetchedRecords.from_records(RECORDS[3:])])
    assert list(records) == RECORDS[1:]
    assert RecordBatch.concatenate([records.get_values()]).list_values(np.arange(3)) == [b"", None, b"last"]
    assert records.has_match(re.compile(b"last"))
    assert not records.has_match(re.compile(b"xxx"))


def test_values_of_several_partitions_are_concatenated():
    parsed_records, _ = parse_record_batches(encode_batch(RECORDS), 0)
    copied_records = FetchedRecords.from_records(RECORDS)
    assert list(copied_records) == RECORDS
    parts = [parsed_records[1:], copied_records[:3], parsed_records[:0]]
    batch = RecordBatch.concatenate([part.get_values() for part in parts])
    expected_records = RECORDS[1:] + RECORDS[:3]
    assert batch.list_values(np.arange(6)) == [record.value for record in expected_records]
    assert batch.timestamps.tolist() == [record.timestamp for record in expected_records]


def test_log_append_time_replaces_the_timestamps():
    batch = replace_bytes(encode_batch(RECORDS), 22, b"\x08")
    records, _ = parse_record_batches(batch, 0)
    assert list(records) == list(FetchedRecords.from_records(list(MemoryRecords(batch).next_batch())))
    assert {record.timestamp for record in records} == {1_770_000_000_001}


@pytest.mark.parametrize(
    "batch",
    [
        encode_batch(RECORDS, compression_type=1),
        encode_batch(RECORDS, is_transactional=True),
        encode_batch(RECORDS).replace(b"last", b"lost"),
        replace_bytes(encode_batch(RECORDS), 16, b"\x01"),
        replace_bytes(encode_batch(RECORDS), 57, (5).to_bytes(4)),
        replace_bytes(encode_batch(RECORDS), 61, b"\xfe\x7f"),
    ],
    ids=["compressed", "transactional", "checksum", "format", "record count", "record length"],
)
def test_unsupported_or_corrupt_batch_is_left_to_aiokafka(batch):
    assert parse_record_batches(encode_batch(RECORDS[:1]) + batch, 0) is None
