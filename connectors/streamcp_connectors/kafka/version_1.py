"""Reads what only version 1 of the state topic has: raw input messages, and its position in every entry."""

import json
import struct
from itertools import accumulate, pairwise
from typing import Any

import orjson

from streamcp_connectors.kafka.state_format import Entry

# 0.1.0 read no others, though a later release might.
FIELDS = (
    "series",
    "time",
    "issued",
    "forecast",
    "actual",
    "horizon",
    "group",
    "x",
    "scale",
    "lower",
    "upper",
    "weight",
    "probabilities",
)
# These could change from one start to the next without a trace, so the manifest's are no guide.
FREE_SETTINGS = (
    "max_open",
    "memory",
    "max_series",
    "retire_after",
    "monitor",
    "anomaly_rate",
    "drift_threshold",
)


def head_of(newest: Entry, number: int, end: int) -> dict[str, Any]:
    offsets = [[topic, number, offset] for topic, offset in newest.header["offsets"].items()]
    return newest.header | {"offsets": offsets, "topic_ids": {}, "end": end, "commits": 0}


def events_of(body: bytes) -> list[dict[str, Any]]:
    (count,) = struct.unpack_from("<I", body)
    edges = accumulate(struct.unpack_from(f"<{2 * count}I", body, 4), initial=4 + 8 * count)
    parts = [body[start:end] for start, end in pairwise(edges)]
    events = []
    for key, value in zip(parts[:count], parts[count:], strict=True):
        sent = json.loads(value.decode("utf-8-sig"), parse_int=orjson.loads)
        event = {name: sent[name] for name in FIELDS if name in sent}
        if event.get("series") is None and key:
            event["series"] = key.decode()
        events.append(event)
    return events
