"""One population of users in every format, written by Confluent's own serializers."""

import json

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, text_format, timestamp_pb2

from tests.mappings.records import START_MILLISECONDS, build_mapping, produce_values

FORMATS = ("json", "avro", "protobuf", "json-schema")
NAMES = ("Ottoline Vexley", "Barnabus Quillfeather", "Zsofia Krumpholz", "Tiberius Okonkwo-Hale")
USER_FIELDS = {"account": "id", "handle": "login", "name": "person.name", "location": "city", "time": "at"}

_AVRO_PERSON = {"type": "record", "name": "app.Person", "fields": [{"name": "name", "type": "string"}]}
_AVRO_FIELDS = [
    {"name": "id", "type": "long"},
    {"name": "site", "type": {"type": "enum", "name": "Site", "symbols": ["forum", "chat"]}},
    {"name": "login", "type": "string"},
    {"name": "person", "type": "app.Person"},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
]
_AVRO_CITY = {"name": "city", "type": ["null", "string"], "default": None}
_PROTOBUF_PERSON = """
    name: "person.proto" package: "app" syntax: "proto3"
    message_type { name: "Person" field { name: "name" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL } }
"""
_PROTOBUF_USER = """
    name: "user.proto" package: "app" syntax: "proto3"
    dependency: "person.proto" dependency: "google/protobuf/timestamp.proto"
    enum_type { name: "Site" value { name: "forum" number: 0 } value { name: "chat" number: 1 } }
    message_type { name: "Unused" }
    message_type {
        name: "User"
        field { name: "id" number: 1 type: TYPE_INT64 label: LABEL_OPTIONAL }
        field { name: "site" number: 2 type: TYPE_ENUM type_name: ".app.Site" label: LABEL_OPTIONAL }
        field { name: "login" number: 3 type: TYPE_STRING label: LABEL_OPTIONAL }
        field { name: "person" number: 4 type: TYPE_MESSAGE type_name: ".app.Person" label: LABEL_OPTIONAL }
        field { name: "at" number: 5 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" label: LABEL_OPTIONAL }
        %s
    }
"""
_PROTOBUF_CITY = 'field { name: "city" number: 6 type: TYPE_STRING label: LABEL_OPTIONAL }'


def build_user(account_id, site, name, **columns):
    login = name.lower().replace(" ", "_")
    return {
        "id": account_id,
        "site": site,
        "login": login,
        "person": {"name": name},
        "at": START_MILLISECONDS,
    } | columns


def list_users():
    """Return an account on each site for each of NAMES. The later ones have a column that the earlier ones lack."""
    forum_users = [build_user(index, "forum", name) for index, name in enumerate(NAMES)]
    return forum_users + [build_user(2**40 + index, "chat", name, city="Oslo") for index, name in enumerate(NAMES)]


def serialize_users(registry_config, record_format, topic, users):
    """Return the value of each user's record. Its schema has the column `city` only if the user does."""
    if record_format == "json":
        return [json.dumps(user).encode() for user in users]
    context = SerializationContext(topic, MessageField.VALUE)
    serialize = {"avro": _serialize_avro, "protobuf": _serialize_protobuf, "json-schema": _serialize_json}
    with SchemaRegistryClient(registry_config) as client:
        return [serialize[record_format](client, user, context) for user in users]


def build_user_mappings(prefix):
    """Return mappings that give each format a topic, and its own two networks, such as `avro-forum`."""
    return [
        build_mapping(
            fields=USER_FIELDS | {"network": f"join('-', ['{record_format}', site])"},
            topic=f"{prefix}-{record_format}",
            format=record_format,
            network="",
        )
        for record_format in FORMATS
    ]


def check_formats_give_equal_matches(cluster, registry_config):
    """Send the users in every format to a cluster that has `build_user_mappings`, and check their matches."""
    for record_format in FORMATS:
        topic = f"{cluster.settings.prefix}-{record_format}"
        produce_values(cluster.settings, topic, serialize_users(registry_config, record_format, topic, list_users()))
    cluster.wait_for_barrier()
    matches = cluster.read_published_table("matches")
    for record_format in FORMATS:
        for index in range(len(NAMES)):
            match = matches[f"{record_format}-forum/{index}/{record_format}-chat"]
            assert match["other_account"] == str(2**40 + index)


def _serialize_avro(client, user, context):
    person_schema = Schema(json.dumps(_AVRO_PERSON), "AVRO")
    client.register_schema("person-avro", person_schema)
    fields = _AVRO_FIELDS + [_AVRO_CITY] * ("city" in user)
    text = json.dumps({"type": "record", "name": "User", "fields": fields})
    schema = Schema(text, "AVRO", [SchemaReference("app.Person", "person-avro", 1)])
    return AvroSerializer(client, schema)(user, context)


def _serialize_protobuf(client, user, context):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for text in (_PROTOBUF_PERSON, _PROTOBUF_USER % (_PROTOBUF_CITY * ("city" in user))):
        pool.AddSerializedFile(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()).SerializeToString())
    user_class = message_factory.GetMessageClass(pool.FindMessageTypeByName("app.User"))
    message = json_format.ParseDict(user | {"at": None}, user_class())
    message.at.FromMilliseconds(user["at"])
    return ProtobufSerializer(user_class, client)(message, context)


def _serialize_json(client, user, context):
    schema = {"title": "User", "type": "object", "properties": {name: {} for name in user}}
    return JSONSerializer(json.dumps(schema), client)(user, context)
