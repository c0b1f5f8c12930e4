"""Schemas from Schema Registry, and the values and keys that are written in them."""

import base64
import io
import json
import logging
import math
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple

import fastavro
import orjson
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.serde import SchemaId
from fastavro.schema import to_parsing_canonical_form

from streamcp.errors import EventError
from streamcp_connectors.kafka import protobuf_input
from streamcp_connectors.kafka.framing import id_bytes
from streamcp_connectors.kafka.oauth import TokenSource
from streamcp_connectors.kafka.port import (
    CONNECT_SECONDS,
    RegistryUnavailableError,
    ServiceError,
    in_background,
)
from streamcp_connectors.kafka.security import Security

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
SECONDS_BETWEEN_WARNINGS = 60.0
# A schema that is unknown or unreadable is asked for again after this long, since it may be mended.
REFUSED_SECONDS = 10.0
MOST_REFUSED = 10_000
# The API's own codes for what it lacks. A plain 404 means a wrong address.
NOT_FOUND = range(40400, 40500)
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_CONTEXT = re.compile(r":\.[^:]*:")

Reader = Callable[[bytes], bytes]


class _Wanted(NamedTuple):
    """An id is unique only within a context, which the registry finds by the subject."""

    subject: str
    id: bytes


class Registry:
    def __init__(self, url: str, security: Security) -> None:
        settings = {"url": url, "timeout": CONNECT_SECONDS, "max.retries": 0} | _access(security)
        try:
            # A client caches a schema in the first form that it asked for, and Protobuf's is asked for twice.
            self._client, self._descriptors = SchemaRegistryClient(settings), SchemaRegistryClient(settings)
        except OSError as error:
            raise ServiceError(f"cannot read the schema registry's PEM files: {error}") from None
        self._url, self._security = url, security
        self._readers: dict[_Wanted, Reader] = {}
        self._fetching: dict[_Wanted, Future[Reader]] = {}
        self._failures: dict[_Wanted, tuple[float, str | None]] = {}
        """When each may be asked for again, and why it was refused, unless it is waited for."""
        self._awaited: dict[object, float] = {}
        self._warned_at = -math.inf

    @property
    def is_awaited(self) -> bool:
        return time.monotonic() - max(self._awaited.copy().values(), default=-math.inf) < 2 * CONNECT_SECONDS

    def json_of(self, framed: bytes, subject: str) -> bytes:
        """Raises EventError if the fault is the message's, and RegistryUnavailableError if it may not be."""
        wanted = _Wanted(subject, id_bytes(framed))
        read = self._readers.get(wanted) or self._await_reader(wanted)
        try:
            return read(framed)
        except Exception as error:  # Parsers of binary input raise whatever they run into.
            raise EventError(f"the message does not fit schema {_name(wanted)}: {error!r}") from None

    def id_of(self, subject: str, avro_schema: dict[str, Any]) -> int:
        """The id under which the subject has this schema. It is registered only if it must be."""
        try:
            number = self._registered(subject, avro_schema)
        except ServiceError:
            raise
        except Exception as error:
            status = error.http_status_code if isinstance(error, SchemaRegistryError) else None
            if status and status < HTTPStatus.INTERNAL_SERVER_ERROR and status not in _PASSING:
                raise ServiceError(
                    f"the schema registry refused the schema for {subject}: {error}. To register it "
                    "beforehand, get it with --print-schemas"
                ) from None
            raise self._unavailable(subject, error) from None
        self._awaited.pop(subject, None)
        return number

    def _registered(self, subject: str, ours: dict[str, Any]) -> int:
        schema = Schema(orjson.dumps(ours).decode(), "AVRO")
        with _unless_absent():
            return self._client.lookup_schema(subject, schema).schema_id or 0
        with _unless_absent():
            # Its owner may have added documentation, which changes no byte of a message.
            latest = self._client.get_latest_version(subject)
            if latest.schema.schema_type in (None, "AVRO") and not latest.schema.references:
                theirs = _without_defaults(latest.schema.schema_str or "")
                if to_parsing_canonical_form(theirs) == to_parsing_canonical_form(ours):
                    return latest.schema_id or 0
        if self._security.registry.get("auto.register.schemas") == "false":
            raise ServiceError(
                f"subject {subject} lacks the output's schema, and auto.register.schemas is false: register "
                "the one that --print-schemas gives"
            )
        return self._client.register_schema(subject, schema)

    def _await_reader(self, wanted: _Wanted) -> Reader:
        """Each schema is fetched, and fails, on its own, so that none holds up another's messages."""
        retry_at, cause = self._failures.get(wanted, (0.0, None))
        if time.monotonic() < retry_at:
            raise EventError(cause) if cause else RegistryUnavailableError
        if wanted not in self._fetching:
            self._fetching[wanted] = in_background(self._fetch_reader, wanted)
            wait([self._fetching[wanted]], RETRY_SECONDS / 10 if self.is_awaited else CONNECT_SECONDS)
        if not self._fetching[wanted].done():
            self._awaited[wanted] = time.monotonic()
            raise RegistryUnavailableError
        self._awaited.pop(wanted, None)
        if len(self._failures) >= MOST_REFUSED:
            self._failures.clear()
        try:
            self._readers[wanted] = self._fetching.pop(wanted).result()
        except EventError as error:
            self._failures[wanted] = (time.monotonic() + REFUSED_SECONDS, error.cause)
            raise
        except Exception as error:  # Even a refused login counts as an outage: waiting loses nothing.
            self._failures[wanted] = (time.monotonic() + RETRY_SECONDS, None)
            raise self._unavailable(wanted, error) from None
        return self._readers[wanted]

    def _unavailable(self, awaited: object, error: Exception) -> RegistryUnavailableError:
        now = self._awaited[awaited] = time.monotonic()
        if now - self._warned_at >= SECONDS_BETWEEN_WARNINGS:
            self._warned_at = now
            log.warning(
                "waiting for the schema registry at %s: %.300s", self._url, self._security.mask(repr(error))
            )
        return RegistryUnavailableError()

    def _fetch_reader(self, wanted: _Wanted) -> Reader:
        try:
            kind, texts = self._fetch(wanted)
        except SchemaRegistryError as error:
            if error.error_code in NOT_FOUND or error.http_status_code == HTTPStatus.UNPROCESSABLE_ENTITY:
                raise EventError(f"schema {_name(wanted)} cannot be read: {error}") from None
            raise
        try:
            read = {"JSON": _json_reader, "PROTOBUF": _protobuf_reader, "AVRO": _avro_reader}[kind](texts)
        except Exception as error:
            raise EventError(f"schema {_name(wanted)} cannot be read: {error!r}") from None
        return read

    def _fetch(self, wanted: _Wanted) -> tuple[str, dict[str, str]]:
        """The schema's type, and its texts by name, each after those that it refers to. Its own is last."""
        name = _name(wanted)
        # A producer may name its subjects by record instead of by topic, and some registries then find none.
        for subject in (wanted.subject, None) if isinstance(name, str) or name < 2**31 else ():
            if schema := _get(self._client, name, subject, None):
                break
        else:
            raise EventError(f"the registry has no schema {name}")
        kind, client, form = schema.schema_type or "AVRO", self._client, None
        if kind == "JSON":
            return kind, {}
        if kind == "PROTOBUF":
            client, form = self._descriptors, "serialized"
            schema = _get(client, name, subject, form) or schema
        texts: dict[str, str] = {}
        _gather(client, "", schema, self._context(name, subject) if schema.references else "", form, texts)
        return kind, texts

    def _context(self, name: int | str, subject: str | None) -> str:
        """A reference is to a subject in the context of the schema that makes it."""
        try:
            owners = self._client.get_schema_versions(name, subject) if isinstance(name, int) else []
        except SchemaRegistryError as error:
            if error.http_status_code != HTTPStatus.NOT_FOUND:
                raise
            owners = []
        return _context_of(owners[0].subject or "") if owners else ""


def _access(security: Security) -> dict[str, Any]:
    given = {name.removeprefix("schema.registry."): value for name, value in security.registry.items()}
    settings: dict[str, Any] = {name: value for name, value in given.items() if name.startswith("ssl.")}
    if settings:
        settings.setdefault("ssl.key.password", "")  # Or OpenSSL would ask for it on the terminal.
    common = {"basic.auth.user.info": security.registry_login, "ssl.ca.location": security.https_ca_file}
    settings |= {name: value for name, value in common.items() if value}
    if "bearer.auth.credentials.source" in given:
        # The library's own OAuth client takes no certificate authority, and demands Confluent Cloud's fields.
        tokens = security.registry_grant and TokenSource(security.registry_grant)
        fields = {"bearer.auth.logical.cluster": ""} | given
        settings |= {
            "bearer.auth.credentials.source": "CUSTOM",
            "bearer.auth.custom.provider.config": {},
            "bearer.auth.custom.provider.function": lambda _: (
                fields | {"bearer.auth.token": tokens.token()} if tokens else fields
            ),
        }
    return settings


@contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except SchemaRegistryError as error:
        if error.error_code not in NOT_FOUND:
            raise


def _name(wanted: _Wanted) -> int | str:
    """The schema's id, or its GUID."""
    read = SchemaId("AVRO")
    read.from_bytes(io.BytesIO(wanted.id))
    return str(read.guid) if read.id is None else read.id


def _get(
    client: SchemaRegistryClient, name: int | str, subject: str | None, form: str | None
) -> Schema | None:
    with _unless_absent():
        if isinstance(name, str):
            return client.get_schema_by_guid(name, form)
        return client.get_schema(name, subject, form)
    return None


def _context_of(subject: str) -> str:
    return match[0] if (match := _CONTEXT.match(subject)) else ""


def _gather(
    client: SchemaRegistryClient,
    name: str,
    schema: Schema,
    context: str,
    form: str | None,
    texts: dict[str, str],
) -> None:
    texts[name] = ""  # So that each is fetched once, even in a cycle.
    for reference in schema.references or ():
        if (reference.name or "") not in texts:
            subject = reference.subject or ""
            subject = subject if _context_of(subject) else context + subject
            found = client.get_version(subject, reference.version or 0, True, form)
            _gather(client, reference.name or "", found.schema, _context_of(subject), form, texts)
    del texts[name]
    texts[name] = schema.schema_str or ""


def _json_reader(texts: dict[str, str]) -> Reader:
    return lambda framed: framed[len(id_bytes(framed)) :]


def _protobuf_reader(texts: dict[str, str]) -> Reader:
    read = protobuf_input.reader(texts)
    return lambda framed: _as_json(read(framed))


def _avro_reader(texts: dict[str, str]) -> Reader:
    named: dict[str, Any] = {}
    *references, own = map(_without_defaults, texts.values())
    for each in references:
        fastavro.parse_schema(each, named)
    # Only a record carries the types that it refers to. One with a single field has that field's bytes.
    record = {"type": "record", "name": "StreamcpEnvelope", "fields": [{"name": "own", "type": own}]}
    read: Any = partial(fastavro.schemaless_reader, writer_schema=fastavro.parse_schema(record, named))
    return lambda framed: _as_json(read(io.BytesIO(framed[len(id_bytes(framed)) :]))["own"])


def _without_defaults(text: str) -> Any:
    """A writer's defaults play no part in reading, and registries accept some that do not fit their type."""
    return json.loads(text, object_hook=lambda each: {key: each[key] for key in each if key != "default"})


def _as_json(value: object) -> bytes:
    return orjson.dumps(value, default=_plain, option=orjson.OPT_UTC_Z)


def _plain(value: object) -> object:
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() and abs(value) < 2**63 else float(value)
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
