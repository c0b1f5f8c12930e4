"""Records as Avro in Schema Registry's framing, under a flat schema that follows from the settings."""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import fastavro
import orjson

from streamcp import Settings
from streamcp_connectors.kafka.config import Config
from streamcp_connectors.kafka.port import Outgoing
from streamcp_connectors.kafka.registry import Registry

# Fields that repeat what the sender wrote, which may be text or a number.
_AS_SENT = ["string", "long", "double"]
_ECHOED = {"series": ["string"]} | dict.fromkeys(("id", "time", "issued", "horizon", "group"), _AS_SENT)
_NUMBER, _FLAG, _LABELS = ["double"], ["boolean"], [{"type": "array", "items": "string"}]

Fields = Mapping[str, Sequence[Any]]


def schemas(config: Config, settings: Settings) -> dict[str, dict[str, Any]]:
    """By subject. Every field may be null and defaults to it, so other levels give a compatible schema."""
    return {f"{topic}-value": _schema(*kind) for topic, kind in _kinds(config, settings).items()}


def writers(registry: Registry, config: Config, settings: Settings) -> dict[str, "AvroWriter"]:
    return {topic: AvroWriter(registry, topic, *kind) for topic, kind in _kinds(config, settings).items()}


def _kinds(config: Config, settings: Settings) -> dict[str, tuple[str, Fields]]:
    levels = settings.level_names
    kinds = ("", "band_", "total_", "peak_") if settings.paths else ("",)
    bounds = [f"{kind}{side}_{level}" for kind in kinds for level in levels for side in ("lower", "upper")]
    numbers = ["forecast", *bounds, *settings.quantile_names, "probability_above"]
    interval = _ECHOED | dict.fromkeys(numbers, _NUMBER) | {f"set_{level}": _LABELS for level in levels}
    interval |= {"n": ["long"], "status": ["string"]}
    interval |= {"path_n": ["long"], "path_status": ["string"]} if settings.paths else {}
    made: dict[str, tuple[str, Fields]] = {config.output: ("Interval", interval)}
    if config.monitor_topic:
        flags = dict.fromkeys([*(f"hit_{level}" for level in levels), "anomaly", "drift"], _FLAG)
        settled = _ECHOED | {"forecast": _NUMBER, "actual": ["double", "string"], "p_value": _NUMBER} | flags
        made[config.monitor_topic] = ("Settlement", settled)
    return made


def _avro_name(field: str) -> str:
    return field.replace(".", "_").replace("-", "_")


def _schema(name: str, fields: Fields) -> dict[str, Any]:
    nullable = [
        {"name": _avro_name(field), "type": ["null", *types], "default": None}
        for field, types in fields.items()
    ]
    return {"type": "record", "name": name, "namespace": "streamcp", "fields": nullable}


class AvroWriter:
    def __init__(self, registry: Registry, topic: str, name: str, fields: Fields) -> None:
        self._fields = {field: (_avro_name(field), types) for field, types in fields.items()}
        schema = _schema(name, fields)
        self._frame = b"\0" + registry.id_of(f"{topic}-value", schema).to_bytes(4)
        self._schema = fastavro.parse_schema(schema)

    def encode(self, records: Sequence[Outgoing]) -> list[Outgoing]:
        encoded: list[Outgoing] = []
        for key, value, headers in records:
            for row in _rows(orjson.loads(value or b"") | {"series": (key or b"").decode()}):
                stream = io.BytesIO()
                fields = {own: _fitted(row.get(field), types) for field, (own, types) in self._fields.items()}
                fastavro.schemaless_writer(stream, self._schema, fields)
                encoded.append((key, self._frame + stream.getvalue(), headers))
        return encoded


def _rows(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A path becomes one row for each forecast, as in a table."""
    if type(record.get("forecast")) is not list:
        yield record
        return
    lists = {name: value for name, value in record.items() if type(value) is list and name != "id"}
    for step in range(len(record["forecast"])):
        yield record | {name: values[step] for name, values in lists.items()}


def _fitted(value: Any, types: Sequence[Any]) -> Any:
    if value is None or "string" not in types:
        return [_text(label) for label in value] if value and types is _LABELS else value
    if type(value) is float or (type(value) is int and abs(value) < 2**63):
        return value if "double" in types else _text(value)
    return _text(value)


def _text(value: Any) -> str:
    return value if type(value) is str else orjson.dumps(value).decode()
