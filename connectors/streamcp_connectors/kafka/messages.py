"""Input messages as events, and results as messages."""

from collections.abc import Collection, Sequence
from typing import Any, TypeVar

import orjson

from streamcp.ledger import label_text
from streamcp_connectors.jsonl import decode_all, encode_all
from streamcp_connectors.kafka.port import KeyValue, Message

Item = TypeVar("Item")

# A record repeats parts of its event, and must still fit Kafka's 1 MB.
MAX_INPUT_BYTES = 256 * 1024
MAX_OUTPUT_BYTES = 900 * 1024
QUOTED_BYTES = 16 * 1024
CAUSE_CHARACTERS = 1000


def events_of(keys: Sequence[bytes], values: Sequence[bytes]) -> tuple[list[dict[str, Any]], dict[int, str]]:
    """The events, and by index why the other messages are none. A null key or value is given as empty."""
    causes = {}
    if values and not (all(values) and max(map(len, keys)) + max(map(len, values)) <= MAX_INPUT_BYTES):
        for index, (key, value) in enumerate(zip(keys, values, strict=True)):
            if not value:
                causes[index] = "the message has no value"
            elif (size := len(key) + len(value)) > MAX_INPUT_BYTES:
                causes[index] = f"the message has {size} bytes, and the limit is {MAX_INPUT_BYTES}"
        values = [b"" if index in causes else value for index, value in enumerate(values)]
    events, errors = decode_all(list(values))
    causes = {index: error.cause for index, error in errors.items()} | causes
    for event, key in zip(events, without(keys, causes), strict=True):
        if event.get("series") is None and key:
            event["series"] = key.decode(errors="surrogateescape")  # The engine refuses what is not text.
    return events, causes


def without(items: Sequence[Item], indices: Collection[int]) -> Sequence[Item]:
    return [item for index, item in enumerate(items) if index not in indices] if indices else items


def series_of(fields: dict[str, Any]) -> str:
    name = fields.get("series")
    return name if type(name) is str else label_text("series", name)


def keyed_by_series(records: list[dict[str, Any]]) -> list[tuple[bytes, bytes]]:
    keys = [series_of(record).encode() for record in records]
    return list(zip(keys, encode_all(records).splitlines(), strict=True))


def dead_letter(message: Message, partition: int, cause: str) -> KeyValue:
    timestamp, topic, offset, key, value = message
    letter = {
        "cause": cause[:CAUSE_CHARACTERS],
        "topic": topic,
        "partition": partition,
        "offset": offset,
        "timestamp": timestamp,
        "key": _quoted(key),
        "value": _quoted(value),
        "truncated": max(len(key or b""), len(value or b"")) > QUOTED_BYTES,
    }
    return f"{topic}:{partition}:{offset}".encode(), orjson.dumps(letter)


def summary_of(letter: KeyValue) -> str:
    return "{topic}[{partition}] at offset {offset}: {cause}".format_map(orjson.loads(letter[1] or b""))


def _quoted(data: bytes | None) -> str | None:
    return None if data is None else data[:QUOTED_BYTES].decode(errors="backslashreplace")
