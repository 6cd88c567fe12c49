"""JSON files: layouts, encodings and invalid records."""

import gzip
import json

import pytest

EVENTS = [
    {"type": "profile", "network": "forum", "account": "41", "time": 1772355600, "name": 'José "}{" \\'},
    {"type": "post", "network": "chat", "account": "u3", "time": 1772355900, "id": "p1", "text": "Hi", "tags": ["a"]},
]
PROFILE, POST = (json.dumps(event, ensure_ascii=False) for event in EVENTS)
CANONICAL_JSON = f"{PROFILE}\n{POST}\n"
JSON_VARIANTS = {
    "clean": CANONICAL_JSON,
    "windows": "\ufeff" + CANONICAL_JSON.replace("\n", "\r\n"),
    "carriage returns": CANONICAL_JSON.replace("\n", "\r"),
    "utf-16": CANONICAL_JSON.encode("utf-16"),
    "blank lines": f"\n{PROFILE}\n \n\n{POST}",
    "concatenated files": f"\ufeff{PROFILE}\n\ufeff{POST}\n",
    "gzip": gzip.compress(CANONICAL_JSON.encode()),
    "gzip members": gzip.compress(f"{PROFILE}\n".encode()) + gzip.compress(POST.encode()),
    "array": json.dumps(EVENTS),
    "indented array": json.dumps(EVENTS, indent=2),
    "array after a comment": "// Exported\n" + json.dumps(EVENTS, indent=2),
    "array by lines": f"[\n{PROFILE},\n{POST}\n]\n",
    "indented objects": "\n".join(json.dumps(event, indent=2) for event in EVENTS),
    "commas": f"{PROFILE},\n{POST},\n",
    "other dates": CANONICAL_JSON.replace("1772355600", '"1 March 2026 09:00"').replace(
        "1772355900", '"1772355900000"'
    ),
}


@pytest.mark.parametrize("variant", JSON_VARIANTS)
def test_each_json_variant_produces_the_same_events(read_input, variant):
    for result in (
        read_input(files={"events.json": JSON_VARIANTS[variant]}),
        read_input("-", stdin=JSON_VARIANTS[variant]),
    ):
        assert (result.events, result.exit_code) == (EVENTS, 0)


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (PROFILE[:40].encode(), "truncated"),
        (b"{", "truncated"),
        (b"[1, 2]", "Expected `object`"),
        (b"null", "Expected `object`"),
        (b"Events of March", "malformed"),
        (PROFILE.encode("cp1252"), "--encoding"),
        (b'{"type":"post","network":"a","account":"1"}', "missing required field `id`"),
        (b'{"type":"post","account":"1","id":"p","text":"Hi"}', "missing required field `network`"),
        (b'{"type":"wave","network":"a","account":"1"}', "Invalid value 'wave'"),
        (b'{"type":"erase","network":"a","account":"1","time":"01/02/2026"}', "--dates"),
        (b'{"type":"profile","network":"a","account":"1","time":"2099-01-01"}', "more than a day ahead"),
        (b'{"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}", "MAX_NESTING"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_only_the_invalid_line_is_rejected_with_its_line_number(read_input, record, cause, is_first):
    lines = [PROFILE.encode(), POST.encode()]
    lines.insert(0 if is_first else 1, record)
    result = read_input(files={"e.jsonl": b"\n".join(lines)})
    assert (result.events, result.exit_code) == (EVENTS, 3)
    assert result.stderr.startswith(f"e.jsonl:{1 if is_first else 2}: ")
    assert cause in result.stderr
    assert "Read 3 records: 2 used, 0 skipped by design, 1 rejected" in result.stderr


def test_an_invalid_array_item_is_rejected_with_its_position(read_input):
    assert "e.json: item 2: Object missing" in read_input(files={"e.json": f"[{PROFILE},{{}},{POST}]"}).stderr
    result = read_input(files={"e.json": f"[\n{PROFILE},\n{{}},\n7,\n{POST},\n{PROFILE[:30]}"})
    assert result.events == EVENTS
    for cause in (
        "e.json:3: Object missing",
        "e.json:5: there is text",
        "e.json:6: the JSON that starts here is never",
    ):
        assert cause in result.stderr


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [(f"[{PROFILE},{POST},", "cut short"), (f"[{PROFILE},{POST}," + "[" * 300, "MAX_NESTING")],
)
def test_an_array_that_is_never_closed_is_reported(read_input, text, expected_error):
    result = read_input(files={"e.json": text})
    assert (result.events, result.exit_code) == (EVENTS, 3)
    assert expected_error in result.stderr


def test_flags_supply_missing_fields_and_preserve_nulls(read_input):
    lines = '{"type":"profile","account":7,"name":null}\n{"type":"erase","network":"chat","account":"1"}\n'
    assert read_input("--network", "forum", "e.jsonl", files={"e.jsonl": lines}).events == [
        {"type": "profile", "network": "forum", "account": "7", "name": None},
        {"type": "erase", "network": "chat", "account": "1"},
    ]


def test_plain_objects_are_read_as_rows(read_input):
    users = [
        {"id": 9007199254740993, "username": "ann", "nom": "Ann", "age": 3},
        {"id": 2, "username": "bob"},
        {"x": 1},
    ]
    result = read_input("--network", "forum", "--column", "nom=name", "u.json", files={"u.json": users})
    assert result.select_fields("account", "handle", "name") == [("9007199254740993", "ann", "Ann"), ("2", "bob", None)]
    assert "ignored columns: age" in result.stderr
    assert "1 rejected" in result.stderr
