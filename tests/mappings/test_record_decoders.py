"""Confluent's wire format, and the client of the schema registry."""

import io
import json
from base64 import b64encode
from datetime import date
from decimal import Decimal

import fastavro
import pytest
import trustme
from google.protobuf import descriptor_pb2, text_format
from hypothesis import given
from hypothesis import strategies as st

from streamer.errors import StreamerError
from streamer.local.ports import LOOPBACK
from streamer.mappings.avro import AvroReader
from streamer.mappings.protobuf import ProtobufReader
from streamer.mappings.schema_registry import RegisteredSchema
from streamer.settings import Settings
from tests.mappings.records import build_mapping, map_values
from tests.mappings.registry import LoopbackRegistry
from tests.mappings.serializers import FORMATS, USER_FIELDS, list_users, serialize_users

DECIMAL_TYPE = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
AVRO_FIELD_TYPES = {
    "number": "long",
    "text": ["null", "string"],
    "flag": ["boolean", "null"],
    "either": ["null", "long", "string"],
    "ratio": "double",
    "kind": {"type": "enum", "name": "Kind", "symbols": ["a", "b"]},
    "kinds": {"type": "array", "items": "Kind"},
    "counts": {"type": "map", "values": "int"},
    "digest": {"type": "fixed", "name": "Digest", "size": 2},
    "amount": DECIMAL_TYPE,
    "day": {"type": "int", "logicalType": "date"},
    "parent": ["null", "Row"],
}
AVRO_SCHEMA = {
    "type": "record",
    "name": "app.Row",
    "fields": [{"name": name, "type": field_type} for name, field_type in AVRO_FIELD_TYPES.items()],
}
AVRO_READER = AvroReader(RegisteredSchema("AVRO", json.dumps(AVRO_SCHEMA), {}))
AVRO_ROWS = st.fixed_dictionaries(
    {
        "number": st.integers(-(2**63), 2**63 - 1),
        "text": st.none() | st.text() | st.just("x" * 300),
        "flag": st.none() | st.booleans(),
        "either": st.sampled_from([None, 1, "a"]),
        "ratio": st.floats(allow_nan=False),
        "kind": st.sampled_from("ab"),
        "kinds": st.lists(st.sampled_from("ab")),
        "counts": st.dictionaries(st.text(), st.integers(-999, 999), max_size=3),
        "digest": st.binary(min_size=2, max_size=2),
        "amount": st.just(Decimal("-12.50")),
        "day": st.just(date(1990, 4, 2)),
        "parent": st.none(),
    }
)


@pytest.fixture(scope="module")
def registry():
    with LoopbackRegistry() as registry:
        yield registry


def map_users(record_format, values, url, **settings):
    return map_values(
        [build_mapping(fields=USER_FIELDS, format=record_format)], values, schema_registry=url, **settings
    )


@pytest.mark.parametrize("record_format", FORMATS[1:])
def test_a_format_gives_the_events_of_json_across_a_schema_change(registry, record_format):
    values = serialize_users({"url": registry.url}, record_format, f"users-{record_format}", list_users())
    assert values[0][:5] != values[-1][:5]
    _, expected_events = map_users("json", list_users(), "")
    batch, events = map_users(record_format, [*values, values[0][:-2], b'"text"'], registry.url)
    assert events == expected_events
    assert len(events) == len(values)
    assert list(batch.errors) == [len(values), len(values) + 1]


def test_a_wrong_format_and_an_unknown_schema_are_named(registry):
    [value] = serialize_users({"url": registry.url}, "protobuf", "users-protobuf", list_users()[:1])
    batch, _ = map_users("avro", [value, b"\0\0\0\1\0data"], registry.url)
    assert "schema is protobuf, but the mapping's `format` is avro" in batch.errors[0]
    assert "no schema with id 256" in batch.errors[1]


def test_a_debezium_delete_in_avro_is_identified_by_its_key(registry):
    def encode_record(name, fields, record):
        schema = {"type": "record", "name": name, "fields": [{"name": key, "type": fields[key]} for key in fields]}
        stream = io.BytesIO()
        fastavro.schemaless_writer(stream, schema, record)
        return registry.register_schema(name, {"schema": json.dumps(schema)})["id"].to_bytes(5) + stream.getvalue()

    row_type = {"type": "record", "name": "Value", "fields": [{"name": "id", "type": "long"}]}
    envelope_fields = {"before": ["null", row_type], "after": ["null", "Value"], "op": "string"}
    create = encode_record("Envelope", envelope_fields, {"before": None, "after": {"id": 41}, "op": "c"})
    delete = encode_record("Envelope", envelope_fields, {"before": None, "after": None, "op": "d"})
    key = encode_record("Key", {"id": "long"}, {"id": 41})
    mapping = build_mapping(format="avro", envelope="debezium")
    _, events = map_values([mapping], [create, delete, None], key, schema_registry=registry.url)
    assert [(event["type"], event["account"]) for event in events] == [("profile", "41"), ("erase", "41")]


def test_protobuf_collections_wrappers_and_built_in_imports():
    file_text = """
        syntax: "proto3"
        dependency: ["confluent/meta.proto", "confluent/type/decimal.proto", "google/protobuf/wrappers.proto"]
        message_type {
            name: "Row"
            field { name: "tags" number: 1 type: TYPE_STRING label: LABEL_REPEATED }
            field { name: "counts" number: 2 type_name: ".Row.CountsEntry" label: LABEL_REPEATED }
            field { name: "bio" number: 3 type_name: ".google.protobuf.StringValue" }
            field { name: "amount" number: 4 type_name: ".confluent.type.Decimal" }
            field { name: "parent" number: 5 type_name: ".Row" }
            nested_type {
                name: "CountsEntry" options { map_entry: true }
                field { name: "key" number: 1 type: TYPE_STRING }
                field { name: "value" number: 2 type: TYPE_INT32 }
            }
        }
    """
    file = text_format.Parse(file_text, descriptor_pb2.FileDescriptorProto())
    reader = ProtobufReader(RegisteredSchema("PROTOBUF", b64encode(file.SerializeToString()).decode(), {}))
    [row] = reader.read_payloads([bytes.fromhex("00 0a0161 12050a01621007 1a030a0163 22050a017d1801 2a00")])
    empty_row = {"tags": [], "counts": {}, "bio": None, "amount": None, "parent": None}
    assert row == {"tags": ["a"], "counts": {"b": 7}, "bio": "c", "amount": Decimal("12.5"), "parent": empty_row}


@given(AVRO_ROWS, st.data())
def test_avro_reader_agrees_with_fastavro_and_survives_corruption(row, data):
    row = row | {"parent": row}
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, AVRO_SCHEMA, row)
    payload = stream.getvalue()
    offset = data.draw(st.integers(0, len(payload) - 1))
    corrupt_payload = payload[:offset] + data.draw(st.binary(max_size=12)) + payload[offset + 1 :]
    value, truncated_value, corrupt_value = AVRO_READER.read_payloads([payload, payload[:offset], corrupt_payload])
    assert value == row
    assert isinstance(truncated_value, ValueError)
    assert isinstance(corrupt_value, (dict, ValueError))


def test_registry_with_tls_and_a_password_and_its_failures(tmp_path):
    authority = trustme.CA()
    ca_path = str(tmp_path / "ca.pem")
    authority.cert_pem.write_to_path(ca_path)
    with LoopbackRegistry("linker:hunter2", authority.issue_cert(LOOPBACK)) as registry:
        config = {"url": registry.url, "basic.auth.user.info": "linker:hunter2", "ssl.ca.location": ca_path}
        values = serialize_users(config, "avro", "users", list_users()[:1])
        settings = {"schema_registry_user": "linker", "schema_registry_password": "hunter2"}
        with pytest.raises(StreamerError, match=r"not trusted.*schema_registry_ca"):
            map_users("avro", values, registry.url, **settings)

        wrong_url = registry.url.replace("//", "//linker:hunter3@")
        with pytest.raises(StreamerError, match="refused the credentials") as error_info:
            map_users("avro", values, wrong_url, schema_registry_ca=ca_path)
        assert "hunter" not in f"{error_info.value} {Settings(schema_registry=wrong_url, **settings)}"

        settings["schema_registry_ca"] = ca_path
        with pytest.raises(StreamerError, match="HTTP 404"):
            map_users("avro", values, f"{registry.url}/wrong-path", **settings)
        _, events = map_users("avro", values, registry.url, **settings)
        assert events[0]["handle"] == "ottoline_vexley"
