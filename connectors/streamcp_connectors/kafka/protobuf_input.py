"""Protobuf messages as plain values, by descriptors from the registry instead of generated code."""

import base64
import io
from collections.abc import Callable, Iterable, Mapping
from typing import Any

# Importing this also loads the descriptors that a registry takes as given.
from confluent_kafka.schema_registry.protobuf import protobuf_to_decimal
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import DecodeError


def reader(files: Mapping[str, str]) -> Callable[[bytes], Any]:
    """`files` holds descriptors in base64, by name and in order of import. The last is the schema's own."""
    pool = descriptor_pool.DescriptorPool()
    added: set[str] = set()

    def add(file: Any) -> None:
        if file.name not in added:
            added.add(file.name)
            for name in set(file.dependency) - added:
                known = descriptor_pool.Default().FindFileByName(name).serialized_pb
                add(descriptor_pb2.FileDescriptorProto.FromString(known))
            pool.Add(file)

    for name, text in files.items():
        try:
            file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
        except (ValueError, DecodeError):
            raise ValueError("the registry must give it as a descriptor, for format=serialized") from None
        file.name = name or "message.proto"
        _add_synthetic_oneofs(file.message_type)
        add(file)

    def read(framed: bytes) -> Any:
        schema = SchemaId("PROTOBUF")
        payload = schema.from_bytes(io.BytesIO(framed)).read()
        names, choices = [file.package] if file.package else [], file.message_type
        for index in schema.message_indexes or ():
            if index < 0:
                raise ValueError("its message index is negative")
            names.append(choices[index].name)
            choices = choices[index].nested_type
        kind = message_factory.GetMessageClass(pool.FindMessageTypeByName(".".join(names)))
        return _plain(kind.FromString(payload))

    return read


def _add_synthetic_oneofs(messages: Iterable[Any]) -> None:
    """proto3 wants each `optional` field in a oneof of its own, which some registries leave out."""
    for message in messages:
        for field in message.field:
            if field.proto3_optional and not field.HasField("oneof_index"):
                field.oneof_index = len(message.oneof_decl)
                message.oneof_decl.add(name=f"_optional_{field.number}")
        _add_synthetic_oneofs(message.nested_type)


def _plain(message: Any) -> Any:
    """Protobuf's own JSON would turn 64-bit numbers into text, and leave out a forecast of 0."""
    kind = message.DESCRIPTOR
    if kind.full_name == "confluent.type.Decimal":
        return protobuf_to_decimal(message)
    if kind.file.name == "google/protobuf/wrappers.proto":
        return message.value
    if kind.full_name in ("google.protobuf.Timestamp", "google.protobuf.Struct"):
        return json_format.MessageToDict(message)
    fields: dict[str, Any] = {}
    for field in kind.fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            entry = field.message_type.fields_by_name["value"]
            fields |= {field.name: {str(key): _value(entry, value[key]) for key in value}} if value else {}
        elif field.is_repeated:
            fields |= {field.name: [_value(field, each) for each in value]} if value else {}
        elif message.HasField(field.name) if field.has_presence else value != "":
            fields[field.name] = _value(field, value)
    return fields


def _value(field: Any, value: Any) -> Any:
    if field.enum_type and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return _plain(value) if field.message_type else value
