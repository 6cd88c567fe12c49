"""Mappings of plain JSON records."""

import jmespath
import pytest
from msgspec import UNSET

from streamer.errors import UsageError
from streamer.mappings.expressions import compile_expression
from streamer.mappings.topic_mappers import create_topic_mappers
from streamer.settings import Settings, load_settings
from tests.mappings.records import START_SECONDS, build_envelope, build_mapping, map_values

SENDING_SECONDS = START_SECONDS + 3600


@pytest.mark.parametrize("text", ["a", "a.b", "a.b.c", '"a".b', "'x'", "a == 'x'", "a.b != 'x'", "a[0]", "a || `0`"])
def test_compiled_expression_agrees_with_jmespath(text):
    for value in (None, "x", 0, ["x"], {}, {"b": "x"}, {"b": None}, {"b": {"c": 1}}):
        for row in ({"a": value}, {}):
            result = compile_expression(text).evaluate(row)
            assert (None if result is UNSET else result) == jmespath.search(text, row)


def test_nested_values_are_converted_to_the_fields_types():
    fields = {"account": "user.id", "handle": "user.login", "bio": "about", "name": "name", "active": "enabled"}
    fields |= {"links": "[site, blog]", "location": "join(', ', [city, country])"}
    row = {"user": {"id": 41, "login": 1234}, "about": None, "enabled": 0, "site": "a.example"}
    _, events = map_values([build_mapping(fields=fields)], [row | {"city": "Oslo", "country": "NO"}])
    expected_fields = {"account": "41", "handle": "1234", "bio": None, "active": False, "links": ["a.example"]}
    expected_fields |= {"type": "profile", "network": "forum", "location": "Oslo, NO", "time": SENDING_SECONDS}
    assert events == [expected_fields]


def test_mappings_share_a_topic_and_records_keep_their_order():
    mappings = [
        build_mapping(when="kind == 'user'"),
        build_mapping("follow", {"account": "id", "target": "inviter"}, when="inviter"),
    ]
    values = [{"kind": "user", "id": 1, "inviter": 0}, {"kind": "bot", "id": 2}, None, {"kind": "user", "id": 1}]
    batch, events = map_values(mappings, values)
    assert [event["type"] for event in events] == ["profile", "follow", "profile"]
    assert batch.positions == [0, 0, 3]
    assert events[0]["time"] < events[2]["time"]
    assert sorted(batch.skip_reasons) == [1, 2]
    assert not batch.errors


@pytest.mark.parametrize(
    "time",
    [
        *(START_SECONDS * unit for unit in (1, 10**3, 10**6, 10**9)),
        str(START_SECONDS),
        "2023-11-14T22:13:20Z",
        "2023-11-14 23:13:20.000000+01",
        "2023-11-14T22:13:20",
    ],
)
def test_every_encoding_of_a_time_is_read(time):
    mapping = build_mapping("post", {"account": "by", "id": "id", "time": "at"})
    _, [event] = map_values([mapping], [{"by": 1, "id": 2, "at": time}])
    assert event["time"] == START_SECONDS


@pytest.mark.parametrize(
    ("value", "expected_cause"),
    [
        ({"login": "ann"}, '`account = "id"` of the profile mapping has no value'),
        ({"id": 1, "login": {"a": 1}}, "the value is an object"),
        ({"id": 1, "__deleted": "true"}, 'envelope = "debezium"'),
        (build_envelope("c", after={"id": 1}), 'envelope = "debezium"'),
        (b"\0\0\0\0\7abc", "`format`"),
        (b"[1]", "not an object"),
        (b"{", "truncated"),
        (b"[" * 100_000, "MAX_NESTING"),
    ],
    ids=range(8),
)
def test_an_invalid_record_is_rejected_alone_with_its_cause(value, expected_cause):
    batch, events = map_values([build_mapping()], [value, {"id": 2}])
    assert [event["account"] for event in events] == ["2"]
    assert expected_cause in batch.errors[0]


def test_a_functions_type_error_does_not_quote_the_value():
    batch, _ = map_values([build_mapping(fields={"account": "abs(id)"})], [{"id": "private"}])
    assert batch.errors[0].endswith("abs() takes number, not string")


@pytest.mark.parametrize(
    ("mapping", "expected_message"),
    [
        (build_mapping(fields={"account": "id", "handel": "login"}), "did you mean `handle`"),
        (build_mapping(fields={"account": "id", "name.first": "first"}), "`name` is not an object"),
        (build_mapping(fields={"account": "id", "secrets.email": "email"}), "`secrets.email` is not a field"),
        (build_mapping(fields={"account": "id["}), "not a JMESPath expression"),
        (build_mapping(fields={"account": ""}), "not a JMESPath expression"),
        (build_mapping(fields={"account": "lowercase(id)"}), "no function lowercase"),
        (build_mapping(when="length(a, b)"), "`when`: length.. takes 1"),
        (build_mapping("post"), "`handle` is not a field of a post"),
        (build_mapping("post", {"account": "id"}), "lacks `id`"),
        (build_mapping("like", {"account": "id"}), "lacks `id` or `target`"),
        (build_mapping("user"), "not one of profile"),
        (build_mapping(network=""), "either `network`"),
        (build_mapping(format="avro"), "set `schema_registry`"),
    ],
)
def test_a_wrong_mapping_is_a_usage_error(mapping, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        create_topic_mappers(Settings(mappings=[mapping]))


def test_mappings_of_one_topic_must_agree_on_the_format():
    with pytest.raises(UsageError, match="differ in `format`"):
        load_settings({"mappings": [build_mapping(), build_mapping(format="avro")]})


def test_a_dotted_field_is_one_attribute():
    fields = {"account": "id", "attributes.email": "contact.email", "attributes.zip": "zip", "attributes.device": "ids"}
    rows = [{"id": 1, "contact": {"email": "9f"}, "zip": 15, "ids": [7, None, "d1"]}, {"id": 2}, {"id": 3, "zip": None}]
    for envelope in ("none", "debezium"):
        _, events = map_values([build_mapping(fields=fields) | {"envelope": envelope}], rows)
        assert events[0]["attributes"] == {"email": "9f", "zip": "15", "device": ["7", "d1"]}
        assert "attributes" not in events[1]
        assert events[2]["attributes"] == {"zip": None}
