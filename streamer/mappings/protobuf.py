"""Decodes Protobuf payloads to rows, with message classes that are built from the registry's descriptors."""

from base64 import b64decode
from collections.abc import Callable
from decimal import Decimal
from importlib import import_module
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import DecodeError

from streamer.mappings.expressions import Row
from streamer.mappings.schema_registry import RegisteredSchema
from streamer.mappings.zigzag import read_zigzag_integer

type _Converter = Callable[[Any], Any]

_ROOT_FILE_NAME = "<record>"
_CONFLUENT_DECIMAL_FILE = "confluent/type/decimal.proto"
_STRUCT_FILE = "google/protobuf/struct.proto"
_WRAPPERS_FILE = "google/protobuf/wrappers.proto"


class ProtobufReader:
    """Reads the payloads of one schema. The constructor raises ValueError if the schema is invalid."""

    def __init__(self, schema: RegisteredSchema) -> None:
        self._pool = descriptor_pool.DescriptorPool()
        self._file_names: set[str] = set()
        self._converters: dict[str, _Converter] = {}
        self._parsers: dict[tuple[int, ...], Callable[[bytes], Row]] = {}
        try:
            for name, text in (*schema.references.items(), (_ROOT_FILE_NAME, schema.text)):
                self._root_file = descriptor_pb2.FileDescriptorProto.FromString(b64decode(text))
                self._root_file.name = name
                self._add_file(self._root_file)
        except (DecodeError, ImportError, TypeError, ValueError) as error:
            raise ValueError(f"the record's Protobuf schema is invalid: {error}") from None

    def read_payloads(self, payloads: list[bytes]) -> list[Any]:
        """Return the row of each payload, or a ValueError in place of one that is invalid."""
        return [self._read_payload(payload) for payload in payloads]

    def _read_payload(self, payload: bytes) -> Row | ValueError:
        try:
            message_indexes, offset = _read_message_indexes(payload)
            if message_indexes not in self._parsers:
                self._parsers[message_indexes] = self._build_parser(message_indexes)
            return self._parsers[message_indexes](payload[offset:])
        except DecodeError, IndexError, ValueError, ArithmeticError, RecursionError, json_format.Error:
            return ValueError("the record is not valid Protobuf for its schema")

    def _add_file(self, file: Any) -> None:
        for name in file.dependency:
            if name not in self._file_names:
                self._add_file(_load_built_in_file(name))
        self._pool.Add(file)
        self._file_names.add(file.name)

    def _build_parser(self, message_indexes: tuple[int, ...]) -> Callable[[bytes], Row]:
        names = [self._root_file.package] if self._root_file.package else []
        messages = self._root_file.message_type
        for index in message_indexes:
            names.append(messages[index].name)
            messages = messages[index].nested_type
        descriptor = self._pool.FindMessageTypeByName(".".join(names))
        parse_message = message_factory.GetMessageClass(descriptor).FromString
        convert_message = self._get_message_converter(descriptor)
        return lambda payload: convert_message(parse_message(payload))

    def _get_message_converter(self, descriptor: Any) -> _Converter:
        """Return the function from a message to a row. Unlike `MessageToDict`, it keeps 64-bit integers as numbers."""
        if converter := _get_well_known_converter(descriptor) or self._converters.get(descriptor.full_name):
            return converter
        defaults: Row = {}
        field_converters: dict[str, _Converter] = {}

        def convert_message(message: Any) -> Row:
            row = defaults.copy()
            for field, value in message.ListFields():
                convert = field_converters.get(field.name)
                row[field.name] = convert(value) if convert else value
            return row

        self._converters[descriptor.full_name] = convert_message  # A message may contain its own type.
        for field in descriptor.fields:
            convert_field = self._get_field_converter(field)
            if convert_field:
                field_converters[field.name] = convert_field
            if field.has_presence:
                defaults[field.name] = None
            else:
                defaults[field.name] = convert_field(field.default_value) if convert_field else field.default_value
        return convert_message

    def _get_field_converter(self, field: Any) -> _Converter | None:
        if field.message_type and field.message_type.GetOptions().map_entry:
            convert_value = self._get_item_converter(field.message_type.fields_by_name["value"]) or _keep_value
            return lambda entries: {str(key): convert_value(entries[key]) for key in entries}
        convert_item = self._get_item_converter(field)
        if not field.is_repeated:
            return convert_item
        return (lambda items: list(map(convert_item, items))) if convert_item else list

    def _get_item_converter(self, field: Any) -> _Converter | None:
        if field.message_type:
            return self._get_message_converter(field.message_type)
        if field.enum_type:
            names = {value.number: value.name for value in field.enum_type.values}
            return lambda number: names.get(number, number)
        return None


def _keep_value(value: Any) -> Any:
    return value


def _get_well_known_converter(descriptor: Any) -> _Converter | None:
    if descriptor.full_name == "google.protobuf.Timestamp":
        return lambda message: message.ToJsonString()
    if descriptor.full_name == "google.type.Date":
        return lambda message: f"{message.year:04}-{message.month:02}-{message.day:02}"
    if descriptor.full_name == "confluent.type.Decimal":
        return lambda message: Decimal(int.from_bytes(message.value, signed=True)).scaleb(-message.scale)
    if descriptor.file.name == _WRAPPERS_FILE:
        return lambda message: message.value
    return json_format.MessageToDict if descriptor.file.name == _STRUCT_FILE else None


def _load_built_in_file(name: str) -> Any:
    """Return the descriptor of a file that a schema may import without a reference."""
    file = descriptor_pb2.FileDescriptorProto(name=name, syntax="proto3")
    if name == _CONFLUENT_DECIMAL_FILE:
        file.package = "confluent.type"
        message = file.message_type.add(name="Decimal")
        message.field.add(name="value", number=1, type="TYPE_BYTES", label="LABEL_OPTIONAL")
        message.field.add(name="scale", number=3, type="TYPE_INT32", label="LABEL_OPTIONAL")
    elif name.startswith(("google/protobuf/", "google/type/")):
        module = import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
        file.ParseFromString(module.DESCRIPTOR.serialized_pb)
    return file  # Any other file is empty, which suffices if it only defines options, as confluent/meta.proto does.


def _read_message_indexes(payload: bytes) -> tuple[tuple[int, ...], int]:
    """Return the path to the message's type in its file, and the offset of the message, which follows that path."""
    if payload[0] == 0:
        return (0,), 1
    count, offset = read_zigzag_integer(payload, 0, max_bit_count=32)
    indexes = []
    for _ in range(count):
        index, offset = read_zigzag_integer(payload, offset, max_bit_count=32)
        indexes.append(index)
    if not indexes or min(indexes) < 0:
        raise ValueError("the message indexes are invalid")
    return tuple(indexes), offset
