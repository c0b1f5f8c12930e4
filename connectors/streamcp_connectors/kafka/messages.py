"""Results as messages: records, routed events and dead letters."""

import re
import zlib
from collections.abc import Collection, Sequence
from itertools import repeat
from operator import itemgetter
from typing import Any, TypeVar

import orjson

from streamcp.events import is_action
from streamcp.ledger import label_text
from streamcp_connectors.jsonl import encode_each
from streamcp_connectors.kafka.port import Headers, Message, Outgoing

Item = TypeVar("Item")

MAX_OUTPUT_BYTES = 900 * 1024
MAX_HEADER_BYTES = 16 * 1024
QUOTED_BYTES = 16 * 1024
CAUSE_CHARACTERS = 1000
# On a routed event: the topic, partition, offset and timestamp of the message that it came in.
ORIGIN_HEADER = "streamcp.origin"
# Not all headers: others describe the input's encoding, or may hold credentials.
_CARRIED = re.compile(
    r"id|traceparent|tracestate|baggage|b3|uber-trace-id|sentry-trace|newrelic|elasticapmtraceparent|sw8"
    r"|(x-b3|x-datadog|uberctx|ot-tracer)-.+|(x-|kafka_)?(amzn-trace|trace|request|correlation)[-_]?id",
    re.IGNORECASE,
)


def without(items: Sequence[Item], indices: Collection[int]) -> Sequence[Item]:
    return [item for index, item in enumerate(items) if index not in indices] if indices else items


def series_of(fields: dict[str, Any]) -> str:
    name = fields.get("series")
    return name if type(name) is str else label_text("series", name)


def is_drop(event: dict[str, Any]) -> bool:
    return event.get("action") == "drop" and is_action(event)


def keyed_by_series(records: list[dict[str, Any]]) -> list[tuple[bytes, bytes, Headers | None]]:
    try:
        keys = list(map(str.encode, map(itemgetter("series"), records)))
    except (KeyError, TypeError):
        keys = [series_of(record).encode() for record in records]
    return list(zip(keys, encode_each(records), repeat(None)))


def checksums(
    outputs: Sequence[tuple[bytes, bytes, object]], sources: Sequence[int], events: int
) -> list[int]:
    """For each event, that of its record. Bounds are written in full, so any change in one shows."""
    sums = list(map(zlib.crc32, map(itemgetter(1), outputs)))
    if len(sums) == events:
        return sums
    return list(map(dict(zip(sources, sums, strict=True)).get, range(events), repeat(0)))


def carried(headers: Headers | None) -> Headers:
    kept = [(name, value) for name, value in headers or () if value is not None and _CARRIED.fullmatch(name)]
    return kept if sum(len(name) + len(value) for name, value in kept) <= MAX_HEADER_BYTES else []


def routed(message: Message, series: str, event: bytes) -> Outgoing:
    timestamp, (topic, partition), offset, _, _, headers = message
    place = f"{topic}:{partition}:{offset}:{timestamp}".encode()
    return series.encode(), event, [*carried(headers), (ORIGIN_HEADER, place)]


def origin(message: Message, is_routed: bool) -> tuple[str, int, int, int]:
    """The topic, partition, offset and timestamp that it had as input."""
    timestamp, (topic, partition), offset, _, _, headers = message
    if is_routed and (header := dict(headers or ()).get(ORIGIN_HEADER)):
        topic, *numbers = header.decode().split(":")
        partition, offset, timestamp = map(int, numbers)
    return topic, partition, offset, timestamp


def dead_letter(message: Message, cause: str, is_routed: bool = False) -> Outgoing:
    topic, partition, offset, timestamp = origin(message, is_routed)
    key, value, headers = message[3:]
    letter = {
        "cause": cause[:CAUSE_CHARACTERS].encode(errors="backslashreplace").decode(),
        "topic": topic,
        "partition": partition,
        "offset": offset,
        "timestamp": timestamp,
        "key": _quoted(key),
        "value": _quoted(value),
        "truncated": max(len(key or b""), len(value or b"")) > QUOTED_BYTES,
    }
    return f"{topic}:{partition}:{offset}".encode(), orjson.dumps(letter), carried(headers)


def summary_of(letter: Outgoing) -> str:
    return "{topic}[{partition}] at offset {offset}: {cause}".format_map(orjson.loads(letter[1] or b""))


def _quoted(data: bytes | None) -> str | None:
    return None if data is None else data[:QUOTED_BYTES].decode(errors="backslashreplace")
