"""Delimited text: dialects, encodings, invalid rows and chunk boundaries."""

import csv
import io
import tempfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamer.connectors.files import streams

CANONICAL_CSV = (
    "network,account,time,handle,name,bio,active\n"
    'forum,007,2026-02-01T09:00:00Z,ann_lee,José Núñez,"Bonsai, tea; ""zen""",true\n'
    "chat,9007199254740993,2026-03-15T10:30:00Z,bob,Bob Ray,,false\n"
)
ANN_FIELDS = {"network": "forum", "account": "007", "time": 1769936400, "handle": "ann_lee", "name": "José Núñez"}
BOB_FIELDS = {"network": "chat", "account": "9007199254740993", "time": 1773570600, "handle": "bob", "name": "Bob Ray"}
EVENTS = [
    {"type": "profile", **ANN_FIELDS, "bio": 'Bonsai, tea; "zen"', "active": True},
    {"type": "profile", **BOB_FIELDS, "active": False},
]


def rewrite_csv(transform_row=lambda row: row, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(map(transform_row, csv.reader(CANONICAL_CSV.splitlines())))
    return buffer.getvalue()


CSV_VARIANTS = {
    "clean": CANONICAL_CSV,
    "semicolons": rewrite_csv(delimiter=";"),
    "tabs": rewrite_csv(delimiter="\t"),
    "pipes": rewrite_csv(delimiter="|"),
    "quoted": rewrite_csv(quoting=csv.QUOTE_ALL),
    "reversed": rewrite_csv(lambda row: row[::-1]),
    "padded": rewrite_csv(lambda row: [f" {cell} " for cell in row]),
    "empty last column": rewrite_csv(lambda row: [*row, ""]),
    "index column": rewrite_csv(lambda row: ["" if row[0] == "network" else "0", *row]),
    "byte-order mark": "\ufeff" + CANONICAL_CSV,
    "utf-16": rewrite_csv(delimiter="\t").encode("utf-16"),
    "carriage returns": CANONICAL_CSV.replace("\n", "\r"),
    "no last line end": CANONICAL_CSV.strip(),
    "blank rows": "\n" + CANONICAL_CSV.replace("\n", "\n\n  \n,,,,,,\n"),
    "title": "Account export,,\nName,All users\n\n" + CANONICAL_CSV,
    "separator hint": "sep=;\n" + rewrite_csv(delimiter=";"),
    "capitals": CANONICAL_CSV.replace("network,account,time", "Network,ACCOUNT, Time ").replace("true", "TRUE"),
    "repeated header": CANONICAL_CSV.replace("\nchat", "\n" + CANONICAL_CSV.split("\n")[0] + "\nchat"),
    "column aliases": CANONICAL_CSV.replace(
        "account,time,handle,name,bio", "User ID,created_at,username,display_name,description"
    ),
    "day first": CANONICAL_CSV.replace("2026-02-01T09:00:00Z", "01/02/2026 09:00").replace(
        "2026-03-15T", "15/03/2026 "
    ),
    "month first": CANONICAL_CSV.replace("2026-02-01T09:00:00Z", "2/1/2026 9:00 AM").replace(
        "2026-03-15T", "3/15/2026 "
    ),
    "escaped ids": CANONICAL_CSV.replace(",007,", ',"=""007""",'),
    "null marker": CANONICAL_CSV.replace("Ray,,", "Ray,NULL,"),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_each_csv_variant_produces_the_same_events(read_input, variant):
    result = read_input(files={"users.csv": CSV_VARIANTS[variant]})
    assert (result.events, result.exit_code) == (EVENTS, 0)


def test_an_encoding_error_names_the_encoding_flag(read_input):
    files = {"users.csv": CANONICAL_CSV.encode("cp1252")}
    result = read_input(files=files)
    assert (result.events, result.exit_code) == (EVENTS[1:], 3)
    assert "users.csv:2: the record is not valid UTF-8: name the file's encoding with --encoding" in result.stderr
    assert read_input("--encoding", "cp1252", "users.csv").events == EVENTS


def test_an_ambiguous_date_is_a_usage_error_that_names_the_dates_flag(read_input):
    result = read_input(files={"users.csv": "network,account,name,time\na,1,Ann,\na,2,Bob,01/02/2026\n"})
    assert result.exit_code == 2
    assert "line 3: the date '01/02/2026' is ambiguous: give its order with --dates dmy or --dates mdy" in result.stderr
    assert read_input("--dates", "dmy", "users.csv").select_fields("time") == [(None,), (1769904000,)]
    assert read_input("--dates", "mdy", "users.csv").select_fields("time") == [(None,), (1767312000,)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,1.23457E+17,Bob,", "lost digits"),
        ('a,2,"Bob,', "a quote is not closed"),
        ('a,2,"Bob" Ray,', "a quote is not closed"),
        ("a,2,Ray, Bob,true", "the table has 4 columns and the row 5"),
        ("Exported by Ann", "the table has 4 columns and the row 1"),
        ("a,2,Bob,maybe", "`active` is 'maybe'"),
        ("a,,Bob,", "missing required field `account`"),
        (f"a,2,{'x' * 3000},", "MAX_NAME_LENGTH"),
        (f'a,2,"{"x" * 600_000}",', "MAX_RECORD_BYTES"),
    ],
    ids=lambda value: value[:20],
)
def test_only_the_invalid_row_is_rejected_with_its_line_number(read_input, row, cause):
    result = read_input(files={"t.csv": f'network,account,name,active\na,1,"Ann\nLee",\n{row}\na,3,Cy,\na,4,"Di",\n'})
    assert result.select_fields("account", "name") == [("1", "Ann\nLee"), ("3", "Cy"), ("4", "Di")]
    assert result.stderr.startswith("t.csv:4: ")
    assert cause in result.stderr
    assert "Read 4 records: 3 used, 0 skipped by design, 1 rejected" in result.stderr
    assert result.exit_code == 3


def test_a_float_id_that_has_lost_digits_is_rejected(read_input):
    result = read_input("--network", "a", "t.csv", files={"t.csv": "source,target\n1,2.0\n1,9007199254740992.0\n"})
    assert result.select_fields("target") == [("2",)]
    assert "t.csv:3: `target` is 9.007199E+15" in result.stderr


def test_tab_separated_text_needs_no_quoting(read_input):
    result = read_input(
        "--network", "a", "t.tsv", files={"t.tsv": 'account\ttext\n1\t"Hi" she said\n2\t"Open\n3\tend\n'}
    )
    assert result.select_fields("text") == [('"Hi" she said',), ('"Open',), ("end",)]


@settings(max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text('a,;"é\n ', max_size=12).map("x{}x".format), min_size=1, max_size=8), st.integers(1, 40))
def test_rows_are_independent_of_chunk_boundaries(read_input, monkeypatch, texts, chunk_bytes):
    def read_header_only(chunks, min_bytes):
        return (b"account,text\r\n" if min_bytes == streams.HEAD_BYTES else b""), chunks

    monkeypatch.setattr(streams, "_read_head", read_header_only)
    monkeypatch.setattr(streams, "CHUNK_BYTES", chunk_bytes)
    with tempfile.TemporaryFile("w+", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(enumerate(texts))
        file.seek(0)
        result = read_input("--network", "a", "t.csv", files={"t.csv": file.read()})
    assert result.select_fields("text") == [(text,) for text in texts]


def test_a_last_row_without_a_newline_determines_the_date_order(read_input):
    result = read_input("--network", "a", "t.csv", files={"t.csv": "account,text,time\n1,a,01/02/1970\n1,b,13/02/1970"})
    assert result.select_fields("time") == [(31 * 86_400,), (43 * 86_400,)]


@pytest.mark.parametrize(("repeated_id", "last_id", "expected"), [("1.5", "2.0", "2.0"), ("1.0", "2.0\n7,x", "2")])
def test_an_id_in_a_later_batch_is_parsed_like_the_rest_of_its_column(
    read_input, monkeypatch, repeated_id, last_id, expected
):
    monkeypatch.setattr(streams, "CHUNK_BYTES", streams.HEAD_BYTES)
    table = "source,target\n" + f"1,{repeated_id}\n" * 12_000 + f"7,{last_id}"
    assert ("7", expected) in read_input("--network", "a", "t.csv", files={"t.csv": table}).select_fields(
        "account", "target"
    )


@pytest.mark.parametrize("separator", [",", ".", "’", "\u202f"])
def test_ids_lose_thousands_separators_only_in_a_column_of_such_numbers(read_input, separator):
    table = f"source;target\n7;1{separator}234\n1{separator}234{separator}567;007\n-;-\n"
    result = read_input("--network", "a", "t.csv", files={"t.csv": table})
    assert result.select_fields("account", "target") == [("7", f"1{separator}234"), ("1234567", "007")]
    assert "without .0 or thousands separators" in result.stderr
    assert "t.csv:4: " in result.stderr


def test_a_byte_order_mark_does_not_split_the_row_at_the_end_of_the_first_chunk(read_input, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", streams.HEAD_BYTES)
    text = "x" * 1000
    result = read_input("--network", "a", "t.csv", files={"t.csv": "\ufeffaccount,text\n" + f"1,{text}\n" * 100})
    assert (result.select_fields("text"), result.exit_code) == ([(text,)] * 100, 0)
