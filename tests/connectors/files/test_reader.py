"""Directories, zip and gzip archives, Parquet files, and the limits on expansion and memory."""

import gzip
import io
import json
import tracemalloc
import zipfile
import zlib
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamer.connectors.batches import ReadStatistics, Source
from streamer.connectors.files import streams
from streamer.connectors.files.reader import read_source
from tests.connectors.archives import build_zip

EVENT = b'{"type":"profile","network":"a","account":"1"}\n'


def build_gzip(*parts):
    compressor = zlib.compressobj(wbits=31)
    return b"".join(map(compressor.compress, parts)) + compressor.flush()


def build_parquet(**columns):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer, store_schema=False)
    return buffer.getvalue()


def count_events(path):
    return sum(len(batch.records) for batch in read_source(Source(path), ReadStatistics()))


def test_ground_truth_results_and_hidden_files_in_a_directory_are_not_opened(read_input):
    pairs = "network,account,other_network,other_account\na,1,b,2\n"
    files = {"events.jsonl.gz": gzip.compress(EVENT), "more/Users.CSV": "network,id,name\nb,2,Bob", "truth.csv": pairs}
    files |= {"out/matches.csv": pairs, "out/candidates.csv": pairs, ".cache/e.json": "{", "README.md": "Hello"}
    files |= {"evaluation.json": '{"methods": []}'}
    result = read_input("d", files={f"d/{name}": content for name, content in files.items()})
    assert (result.select_fields("type", "account"), result.exit_code) == ([("profile", "1"), ("profile", "2")], 0)
    for note in ("truth.csv: not opened: for scoring only", "2 other files: not opened: earlier results", "README.md"):
        assert note in result.stderr


def test_a_zip_archive_is_read_as_a_directory(read_input):
    result = read_input(files={"d.zip": build_zip({"x/e.jsonl": EVENT + b"{\n", "__MACOSX/x/._e.jsonl": "\0"})})
    assert len(result.events) == 1
    assert "d.zip/x/e.jsonl:2:" in result.stderr


def test_parquet_values_keep_their_types_and_precision(read_input):
    table = build_parquet(
        ID=[9007199254740993, 2],
        Username=["ann", None],
        time=pa.array([datetime(2026, 1, 1, tzinfo=UTC), None], pa.timestamp("ns", "Asia/Tokyo")),
        links=[["https://a.example/x,y"], None],
        active=[True, None],
        photo=[b"\xff", b""],
    )
    result = read_input("--network", "a", "t.parquet", files={"t.parquet": table})
    assert result.select_fields("account", "handle", "time", "links", "active") == [
        ("9007199254740993", "ann", 1767225600, ["https://a.example/x,y"], True),
        ("2", None, None, None, None),
    ]
    assert "ignored columns: photo" in result.stderr


def test_a_parquet_float_id_that_has_lost_digits_is_rejected(read_input):
    result = read_input(
        "--network", "a", "t.parquet", files={"t.parquet": build_parquet(source=[1.0, 1.2e18], target=[2, 3])}
    )
    assert result.select_fields("account") == [("1",)]
    assert "t.parquet: row 2: `account` is 1.2E+18" in result.stderr


def test_a_truncated_gzip_file_produces_its_complete_rows_and_an_error(read_input):
    table = "network,id,name\n" + "".join(f"a,{index},name{index}x\n" for index in range(3000))
    compressed = gzip.compress(table.encode())
    result = read_input(files={"t.csv.gz": compressed[: len(compressed) // 2]})
    assert len(result.events) > 500
    assert all(name.endswith("x") for (name,) in result.select_fields("name"))
    assert result.exit_code == 3
    assert "t.csv.gz: the gzip file ends too early" in result.stderr


def test_only_the_oversized_record_of_a_gzip_file_is_rejected(read_input):
    result = read_input(files={"e.gz": build_gzip(EVENT, b'{"text":"', *[b"a" * 2**20] * 40, b'"}\n', EVENT)})
    assert len(result.events) == 2
    assert "e.gz:2: the record's size is past the limit MAX_RECORD_BYTES" in result.stderr


@pytest.mark.parametrize("filler", [b"\n", b"1\n", b"{},"])
def test_a_file_past_the_expansion_limit_is_rejected_unparsed(read_input, filler):
    content = filler * (2**23 // len(filler))
    for name, compressed in (("e.json.gz", build_gzip(content)), ("e.zip", build_zip({"e.json": content}))):
        result = read_input(files={name: compressed})
        assert result.exit_code == 3
        assert "past the limit MAX_EXPANSION" in result.stderr
        assert "Read 1 record:" in result.stderr


def test_a_parquet_file_past_the_expansion_limit_is_rejected(read_input):
    texts = pa.DictionaryArray.from_arrays([0] * 100 + [1] * 10_000, ["Hi", "a" * 2**20])
    result = read_input(
        "--network", "a", "t.parquet", files={"t.parquet": build_parquet(account=[1] * 10_100, text=texts)}
    )
    assert result.exit_code == 3
    assert "past the limit MAX_EXPANSION" in result.stderr


def test_a_file_of_one_repeated_event_is_within_the_expansion_limit(tmp_path):
    (tmp_path / "e.gz").write_bytes(build_gzip(EVENT * 200_000))
    assert count_events(tmp_path / "e.gz") == 200_000


@pytest.mark.parametrize(
    ("name", "content", "exit_code", "expected_message"),
    [
        ("t.docx", build_zip({"[Content_Types].xml": ""}), 2, "export its table as .xlsx or CSV"),
        ("t.tar.gz", gzip.compress(b"x" * 257 + b"ustar\0"), 2, "unpack it"),
        ("t.zip", build_zip({"e.json": EVENT})[:-10], 1, "not a whole zip file"),
        ("t.zip", build_zip({"e.json": EVENT}, zipfile.ZIP_BZIP2), 3, "not compressed with deflate"),
        ("t.parquet", build_parquet(id=[1])[:-10], 1, "not a whole Parquet file"),
        ("t.jsonl", b"", 0, "t.jsonl: empty"),
    ],
    ids=lambda value: value if type(value) is str else "",
)
def test_an_unreadable_file_is_reported_with_the_cause(read_input, name, content, exit_code, expected_message):
    result = read_input(files={name: content})
    assert result.exit_code == exit_code
    assert expected_message in result.stderr


def format_json_lines(rows):
    return "\n".join(map(json.dumps, rows))


def format_csv(rows):
    header = ",".join(rows[0])
    return "\n".join([header, *(",".join(row.values()) for row in rows)])


def format_collection(rows):
    return json.dumps({"type": "OrderedCollection", "orderedItems": rows})


@pytest.mark.parametrize(
    ("name", "format_rows"),
    [("e.jsonl", format_json_lines), ("e.json", json.dumps), ("e.csv", format_csv), ("outbox.json", format_collection)],
)
def test_peak_memory_is_independent_of_the_file_size(tmp_path, monkeypatch, name, format_rows):
    monkeypatch.setattr(streams, "CHUNK_BYTES", streams.HEAD_BYTES)

    def measure_peak_bytes(row_count):
        rows = [
            {"type": "post", "network": "a", "account": "1", "id": str(index), "text": "word " * 80}
            for index in range(row_count)
        ]
        (tmp_path / name).write_text(format_rows(rows))
        tracemalloc.start()
        assert count_events(tmp_path / name) == row_count
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(1000) * 1.5 > measure_peak_bytes(8000)


FRAGMENTS = [
    *'{}[]",;\t\n\r\\ 1',
    "\xff",
    "\0",
    "id",
    "name",
    "time",
    "text",
    '"type":"Note"',
    '"actor":',
    '"data":',
    '"did":',
    '"time_us":1',
    '"orderedItems":[',
    '"acct":"a"',
    '"url":"//["',
    '"uri":"u"',
    '"account":{}',
    "null",
    "account",
]


@settings(max_examples=300, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=25), st.sampled_from(["t.csv", "t.json", "t"]))
def test_arbitrary_bytes_are_read_or_rejected_without_a_crash(read_input, fragments, name):
    result = read_input("--network", "a", name, files={name: "".join(fragments).encode("latin-1")})
    assert result.exit_code in (0, 2, 3)
    assert "records: -" not in result.stderr
