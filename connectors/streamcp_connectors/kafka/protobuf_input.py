"""Protobuf messages as plain values, by descriptors from the registry instead of generated code."""

import base64
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import confluent_kafka.schema_registry.protobuf  # noqa: F401  It loads the files that a registry takes as given.
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import DecodeError

from streamcp_connectors.kafka.port import ServiceError


def reader(files: Mapping[str, str], number: int) -> Callable[[bytes], Any]:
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
            raise ServiceError(
                f"the registry does not give Protobuf schema {number} as a descriptor: it must support "
                "format=serialized"
            ) from None
        file.name = name or "message.proto"
        add(file)

    def read(payload: bytes) -> Any:
        # A list of indices says which of the file's messages this is. An empty one means the first.
        count, at = _zigzag(payload, 0)
        names, choices = [file.package] if file.package else [], file.message_type
        for _ in range(max(count, 1)):
            index, at = _zigzag(payload, at) if count else (0, at)
            names.append(choices[index].name)
            choices = choices[index].nested_type
        kind = message_factory.GetMessageClass(pool.FindMessageTypeByName(".".join(names)))
        return _plain(kind.FromString(payload[at:]))

    return read


def _zigzag(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 35, 7):
        value, at = value | (data[at] & 0x7F) << shift, at + 1
        if data[at - 1] < 0x80 and not value & 1:
            return value >> 1, at
    raise ValueError("its message index is not valid")


def _plain(message: Any) -> Any:
    """Protobuf's own JSON would turn 64-bit numbers into text, and leave out a forecast of 0."""
    kind = message.DESCRIPTOR
    if kind.full_name == "confluent.type.Decimal":
        return Decimal(int.from_bytes(message.value, signed=True)).scaleb(-message.scale)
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
