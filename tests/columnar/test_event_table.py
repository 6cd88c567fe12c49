"""EventTable, with EventDecoder as the reference implementation."""

import json
import random

import pytest

from streamer import limits
from streamer.columnar.event_scanner import COLUMNAR_TYPES, EVENT_TYPES, FIELD_NAMES, MUTUAL, NO_EVENT, scan_events
from streamer.columnar.event_table import EventTable, RecordBatch, split_items
from streamer.decoding import EventDecoder
from tests.events import build_event, build_follow, build_label, build_post, encode_json_records
from tests.test_decoding import POST, VALID_EVENTS

TIMESTAMP = 1_770_000_000_123
JSON_FRAGMENTS = [
    *(bytes([byte]) for byte in b'"\\,:{}[]0159.-+eEZTu \t\n\0\x1f\x7f\x80\xc0\xc3\xed\xf4\xff'),
    *(rb"\n", rb"\/", rb"\x", rb"\u0000", rb"\u00E9", rb"\ud83c", rb"\udf38", rb"\ud83c\udf38", rb"\u12"),
    *(b"\xc0\xaf", b"\xe0\x80\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", "é盆🌸".encode()),
    *(b"null", b"true", b"false", b'"id":"x",', b'"type":"like",', b'"time":null,', b'"\\u0069d":"y",'),
]
FIELD_VALUES = [
    *(None, True, False, 0, 7, -7, 2**70, 10**40, 1.5, 1e300, {}, {"a": 1}),
    *("", "x", "Forum", 'é盆🌸\n"', "x" * 2049, "é" * 2048, "post", "like", "delete", "unfollow"),
    *([], [""], ["a", "#b", "c://d"], ["a", 7], [None], [["a"]], ["x"] * 1001, ["x" * 2049]),
    *(1_770_000_000, 1_770_000_000.123456, 1_770_000_000_123, 1_770_000_000_123.5, 10**11, 10**11 - 1, 10**15),
    *("2024-02-29T23:59:59Z", "2025-02-29T00:00:00Z", "2025-12-31T23:59:60Z", "1969-12-31T23:59:59Z"),
    *("2026-03-01T09:00:00", "2026-03-01T09:00:00.5-07:30", "1970-01-01T00:00:00+23:59", "2099-01-01T00:00:00Z"),
    *("2026-03-01T09:00:00.1234565Z", "2026-03-01T09:59:59.999999500Z", "2026-03-01T09:00:00.1234564999Z"),
]


def describe_row(table, row):
    """Return the type, the time and the content of a row, in the form of `describe_event`."""
    event_type = EVENT_TYPES[table.type_indices[row]]
    if not issubclass(event_type, COLUMNAR_TYPES):
        return event_type, table.times[row], table.other_events[row]
    values = {"mutual": "mutual" in event_type.__struct_fields__ and table.is_mutual[row]}
    for field, name in enumerate(FIELD_NAMES[:MUTUAL]):
        value = table.get_strings(field).get_row(row).tobytes()
        is_list = name in ("tags", "links", "mentions")
        values[name] = [item.decode() for item in split_items(value)] if is_list else value.decode()
    return event_type, table.times[row], {name: value for name, value in values.items() if value}


def describe_event(event, time):
    if not isinstance(event, COLUMNAR_TYPES):
        return type(event), time, event
    values = {name: getattr(event, name, None) for name in FIELD_NAMES[: MUTUAL + 1]}
    return type(event), time, {name: value for name, value in values.items() if value}


def assert_table_equals_decoder(records, timestamp=TIMESTAMP, allowed_networks=()):
    timestamps = [timestamp] * len(records)
    reference_decoder = EventDecoder(allowed_networks)
    expected = reference_decoder.decode(records, timestamps)
    decoder = EventDecoder(allowed_networks)
    table = EventTable(decoder, RecordBatch.from_values(records, timestamps))
    assert table.rejections == expected.rejections
    rows = [row for row in range(len(records)) if table.type_indices[row] != NO_EVENT]
    for row, event, time in zip(rows, expected.events, expected.times, strict=True):
        assert describe_row(table, row) == describe_event(event, time), records[row]
    assert decoder.networks == reference_decoder.networks


def generate_record(generator):
    event = dict(generator.choice([*VALID_EVENTS, POST | {"time": "2026-03-01T09:00:00.25+01:00"}]))
    for name in generator.sample([*FIELD_NAMES, "time", "other"], generator.randrange(3)):
        event[name] = generator.choice(FIELD_VALUES)
    if generator.random() < 0.2:
        del event[generator.choice(list(event))]
    members = generator.sample(list(event.items()), len(event))
    record = json.dumps(dict(members), ensure_ascii=generator.random() < 0.5, indent=generator.choice([None, 0]))
    return record.encode()


def corrupt_record(generator, record):
    offset = generator.randrange(len(record) + 1)
    return record[:offset] + generator.choice([b"", *JSON_FRAGMENTS]) + record[offset + generator.randrange(3) :]


@pytest.mark.parametrize("timestamp", [TIMESTAMP, -1, 2**62])
def test_arbitrary_field_values_have_the_outcome_of_the_decoder(timestamp):
    generator = random.Random(timestamp)
    records = [generate_record(generator) for _ in range(10_000)]
    # Without a timestamp, an erase or a restore takes effect at the time of its decoding.
    records = [record for record in records if b'"erase"' not in record and b'"restore"' not in record]
    assert_table_equals_decoder(records, timestamp)


def test_corrupted_records_have_the_outcome_of_the_decoder():
    generator = random.Random(1)
    records = [corrupt_record(generator, generate_record(generator)) for _ in range(30_000)]
    oversized_record = json.dumps(POST).encode().ljust(limits.MAX_RECORD_BYTES + 1)
    assert_table_equals_decoder([*records, None, b"", oversized_record], allowed_networks=["forum", "chat"])


def test_networks_are_registered_in_record_order_up_to_the_limit():
    events = [build_post(f"n{number}/1", "p", "") for number in range(limits.MAX_NETWORKS - 2)]
    events += [build_post("Upper/1", "p", ""), build_label("n0/1", "labelled/1", True), build_post("new/1", "p", "")]
    events += [build_post(f"{network}/2", "p", "") for network in ("new", "labelled", "Upper", "upper", "n0")]
    assert_table_equals_decoder(encode_json_records(events))


@pytest.mark.parametrize("time", [None, 1_770_000_000, 1_770_000_000.25, "2026-03-01T09:00:00.123456789+01:00"])
def test_common_records_take_the_fast_path(time):
    events = [
        build_post("forum/41", "p1", 'é盆🌸\n"') | {"tags": ["a"], "links": [], "mentions": ["77"], "other": 5},
        build_event("like", "forum/41", target=2**63, target_account="77", target_text=None),
        build_follow("forum/41", "77", mutual=True),
    ]
    values = [
        json.dumps(event | {"time": time}, ensure_ascii=ensure_ascii).encode()
        for event in events
        for ensure_ascii in (True, False)
    ]
    records = RecordBatch.from_values(values)
    _, type_indices, _ = scan_events(records.values, records.timestamps)
    assert NO_EVENT not in type_indices
