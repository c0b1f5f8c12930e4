"""Input messages as events under the engine's own names, in a form that the journal can keep."""

import re
import threading
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice, repeat
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import orjson

from streamcp.errors import EventError
from streamcp.events import OWN_KEYS, Names, Renamer, own_names
from streamcp_connectors.jsonl import decode, decode_all
from streamcp_connectors.kafka.config import Config
from streamcp_connectors.kafka.framing import KEY_HEADER, VALUE_HEADER, is_framed, with_header
from streamcp_connectors.kafka.messages import without
from streamcp_connectors.kafka.port import Message, RegistryUnavailableError

GivenNames = Mapping[str, str | Sequence[str]]

# A record repeats parts of its event, and must still fit Kafka's 1 MB.
MAX_INPUT_BYTES = 256 * 1024
SHOWN_FIELDS = 30
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_MILLIS = 253_402_300_799_999


class Schemas(Protocol):
    def json_of(self, framed: bytes, subject: str) -> bytes: ...


class Decoded(NamedTuple):
    events: list[dict[str, Any]]
    json: bytes
    """The events, as an array."""
    causes: dict[int, str]
    """By place, why the other messages are not events."""

    @property
    def size(self) -> int:
        """The number of messages."""
        return len(self.events) + len(self.causes)

    @property
    def places(self) -> Sequence[int]:
        """Of each event's message."""
        return without(range(self.size), self.causes)

    def before(self, place: int) -> "Decoded":
        if place == self.size:
            return self
        causes = {index: cause for index, cause in self.causes.items() if index < place}
        events = self.events[: place - len(causes)]
        return Decoded(events, orjson.dumps(events), causes)


class _Naming:
    def __init__(self, names: GivenNames) -> None:
        given = [name for each in names.values() for name in ([each] if isinstance(each, str) else each)]
        self.renamer = Renamer(names)
        self.reads_key = "@key" in given
        self.reads_into_key = any(name.startswith("@key.") for name in given)
        self.reads_timestamp = "@timestamp" in given
        self.reads_beyond_value = self.reads_key or self.reads_into_key or self.reads_timestamp
        self.has_series = "series" not in Names(names).declined


class Decoder:
    def __init__(
        self, config: Config, names: GivenNames | None = None, registry: Schemas | None = None
    ) -> None:
        self._integer_keys = config.key_format == "integer"
        self._registry = registry
        self._lock = threading.Lock()  # Partitions share the registry's client and the renamers' memory.
        self._namings = {
            topic: _Naming({**(names or {}), **config.topic_names.get(topic, {})}) for topic in config.inputs
        }
        self.own_names = own_names(names, *config.topic_names.values())
        """The names under which an engine reads the decoded events."""
        if config.repartition:
            self._namings[config.repartition_topic] = _Naming(self.own_names or {})
        self._plain_keys = frozenset.intersection(
            *(
                frozenset() if each.reads_beyond_value else each.renamer.plain_keys
                for each in self._namings.values()
            )
        )

    def decode(self, messages: Sequence[Message], known: Container[str] = ()) -> Decoded:
        """Raises RegistryUnavailableError, having changed nothing. `known` holds the series met so far."""
        with self._lock:
            return self._decode(self._framed(messages), known)

    def _framed(self, messages: Sequence[Message]) -> Sequence[Message]:
        if not (self._registry and any(map(itemgetter(5), messages))):
            return messages
        return [
            (
                *each[:3],
                with_header(each[3], each[5], KEY_HEADER),
                with_header(each[4], each[5], VALUE_HEADER),
                None,
            )
            for each in messages
        ]

    def _decode(self, messages: Sequence[Message], known: Container[str]) -> Decoded:
        values, causes = self._json_values(messages)
        events, errors = decode_all(values)
        causes = {index: error.cause for index, error in errors.items()} | causes
        places = without(range(len(messages)), causes)
        is_plain = not self._registry and self._plain_keys.issuperset(set().union(*events))
        if is_plain and all(map(dict.get, events, repeat("series"))):
            return _as_json(events, places, causes)
        names: dict[tuple[str, bytes], Any] = {}
        for at, (index, event) in enumerate(zip(places, events, strict=True)):
            if is_plain and event.get("series") is not None:
                continue
            timestamp, (topic, _), _, key, value, _ = messages[index]
            naming = self._namings[topic]
            try:
                if naming.reads_beyond_value:
                    self._add_key_and_timestamp(event, topic, key, timestamp)
                if not is_plain:
                    event = events[at] = naming.renamer.rename(event)
                    if (
                        is_framed(value)
                        and event.get("forecast") is not None
                        and event.get("actual", 0) is None
                    ):
                        del event["actual"]  # A schema cannot leave a field out, so this null says nothing.
                if event.get("series") is None and key and naming.has_series:
                    if (topic, key) not in names:
                        # 0.1.0 took every key as text, and those series keep their calibration.
                        text = key.decode(errors="surrogateescape")
                        names[topic, key] = text if text in known else _only_value(self._key(topic, key))
                    if not is_plain:
                        event = events[at] = {name: each for name, each in event.items() if name in OWN_KEYS}
                    event["series"] = names[topic, key]
            except EventError as error:
                causes[index] = error.cause
        return _as_json(events, places, causes)

    def fields(self, message: Message) -> list[str]:
        """The paths that a message offers to the field flags."""
        with self._lock, suppress(EventError, RegistryUnavailableError):
            (value,), _ = self._json_values(self._framed([message]))
            return list(islice(_paths(decode(value), ""), SHOWN_FIELDS))
        return []

    def _json_values(self, messages: Sequence[Message]) -> tuple[list[bytes], dict[int, str]]:
        values, causes = [message[4] or b"" for message in messages], {}
        longest_key = max(map(len, filter(None, map(itemgetter(3), messages))), default=0)
        if min(values)[:1] > b"\1" and longest_key + max(map(len, values)) <= MAX_INPUT_BYTES:
            return values, {}
        for index, value in enumerate(values):
            try:
                if not value:
                    raise EventError("the message has no value")
                if (size := len(messages[index][3] or b"") + len(value)) > MAX_INPUT_BYTES:
                    raise EventError(f"the message has {size} bytes, and the limit is {MAX_INPUT_BYTES}")
                if is_framed(value):
                    if self._registry is None:
                        raise EventError("the value has Schema Registry's framing: give --schema-registry")
                    values[index] = self._registry.json_of(value, f"{messages[index][1][0]}-value")
            except EventError as error:
                values[index], causes[index] = b"", error.cause
        return values, causes

    def _add_key_and_timestamp(
        self, event: dict[str, Any], topic: str, key: bytes | None, millis: int
    ) -> None:
        naming = self._namings[topic]
        if naming.reads_key or naming.reads_into_key:
            if not key:
                raise EventError("the message has no key")
            read = self._key(topic, key)
            event["@key"] = read if naming.reads_into_key else _only_value(read)
        if naming.reads_timestamp:
            if not 0 <= millis <= _LAST_MILLIS:
                raise EventError("the message has no timestamp")
            event["@timestamp"] = (_EPOCH + timedelta(milliseconds=millis)).isoformat().replace("+00:00", "Z")

    def _key(self, topic: str, key: bytes) -> Any:
        if self._integer_keys:
            if len(key) not in (2, 4, 8):
                raise EventError(f"the key has {len(key)} bytes, and an integer has 2, 4 or 8")
            return int.from_bytes(key, signed=True)
        if self._registry and is_framed(key):
            key = self._registry.json_of(key, f"{topic}-key")
        elif not key.lstrip().startswith((b'"', b"{")):
            return _text(key)
        try:
            return orjson.loads(key)
        except orjson.JSONDecodeError:
            return _text(key)


def _text(key: bytes) -> str:
    with suppress(UnicodeDecodeError):
        if not _CONTROL.search(text := key.decode()):
            return text
    raise EventError(
        "the key is binary, so it names no series: give --series, --key-format integer or --schema-registry"
    )


def _only_value(key: Any) -> Any:
    """Kafka Connect wraps a key with its schema, and Debezium makes it an object of the key columns."""
    if type(key) is dict and key.keys() == {"schema", "payload"}:
        prefix, key = "@key.payload.", key["payload"]
    else:
        prefix = "@key."
    if type(key) is dict:
        if len(key) != 1:
            choices = ", ".join(islice(_paths(key, prefix), SHOWN_FIELDS))
            raise EventError(f"the key has {len(key)} fields: give --series one or more of {choices}")
        (key,) = key.values()
    return key


def _paths(fields: dict[str, Any], prefix: str) -> Iterator[str]:
    for name, value in fields.items():
        if type(value) is not dict or prefix.count(".") > 5:
            yield ascii(f"{prefix}{name}"[:100])[1:-1]
        elif (prefix, name) != ("", "schema"):
            yield from _paths(value, f"{prefix}{name}.")


def _as_json(events: list[dict[str, Any]], places: Sequence[int], causes: dict[int, str]) -> Decoded:
    if causes:
        events = [event for index, event in zip(places, events, strict=True) if index not in causes]
        places = [index for index in places if index not in causes]
    try:
        return Decoded(events, orjson.dumps(events), causes)
    except orjson.JSONEncodeError:
        for index, event in zip(places, events, strict=True):
            try:
                orjson.dumps([event])
            except orjson.JSONEncodeError as error:
                causes[index] = f"the event cannot be written as JSON: {error}"
        return _as_json(events, places, causes)
