"""Values and keys in Schema Registry's framing: Avro, Protobuf and JSON Schema."""

import base64
import io
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from http import HTTPStatus
from typing import Any

import fastavro
import orjson
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from streamcp.errors import EventError
from streamcp_connectors.kafka import protobuf_input
from streamcp_connectors.kafka.decoding import FRAME_BYTES
from streamcp_connectors.kafka.port import CONNECT_SECONDS, RegistryUnavailableError, ServiceError
from streamcp_connectors.kafka.security import Security

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
SECONDS_BETWEEN_WARNINGS = 60.0
# An id that the registry does not know is asked for again after this long, since it may come to be.
UNKNOWN_SECONDS = 10.0
MOST_UNKNOWN_IDS = 10_000
# The API's own codes for what it lacks. A plain 404 means a wrong address.
NOT_FOUND = range(40400, 40500)

Reader = Callable[[bytes], bytes]


class Registry:
    def __init__(self, url: str, security: Security) -> None:
        settings: dict[str, Any] = {"url": url, "timeout": CONNECT_SECONDS, "max.retries": 0}
        settings |= {"basic.auth.user.info": security.registry_login} if security.registry_login else {}
        settings |= {"ssl.ca.location": security.https_ca_file} if security.https_ca_file else {}
        # A client caches a schema in the first form that it asked for, and Protobuf's is asked for twice.
        self._client, self._descriptor_client = SchemaRegistryClient(settings), SchemaRegistryClient(settings)
        self._url, self._mask = url, security.mask
        self._readers: dict[int, Reader] = {}
        self._unknown: dict[int, float] = {}
        self._failed_at = self._warned_at = -math.inf

    @property
    def is_awaited(self) -> bool:
        return time.monotonic() - self._failed_at < RETRY_SECONDS + 2 * CONNECT_SECONDS

    def json_of(self, framed: bytes) -> bytes:
        """Raises EventError if the fault is the message's, and RegistryUnavailableError if it may not be."""
        number = int.from_bytes(framed[1:FRAME_BYTES])
        read = self._readers.get(number) or self._fetch_reader(number)
        try:
            return read(framed[FRAME_BYTES:])
        except Exception as error:  # Parsers of binary input raise whatever they run into.
            raise EventError(f"the message does not fit schema {number}: {error!r}") from None

    def register(self, subject: str, avro_schema: object) -> int:
        schema = Schema(orjson.dumps(avro_schema).decode(), "AVRO")
        with self._asking():
            try:
                return self._client.register_schema(subject, schema)
            except SchemaRegistryError as error:
                if error.http_status_code >= HTTPStatus.INTERNAL_SERVER_ERROR:
                    raise
                raise ServiceError(f"the schema registry refused the schema for {subject}: {error}") from None

    def _fetch_reader(self, number: int) -> Reader:
        if number < 2**31 and time.monotonic() - self._unknown.get(number, -math.inf) > UNKNOWN_SECONDS:
            with self._asking():
                try:
                    self._readers[number] = self._reader(number)
                    return self._readers[number]
                except SchemaRegistryError as error:
                    if error.error_code not in NOT_FOUND:
                        raise
            if len(self._unknown) >= MOST_UNKNOWN_IDS:
                self._unknown.clear()
            self._unknown[number] = time.monotonic()
        raise EventError(f"the registry has no schema {number}")

    def _reader(self, number: int) -> Reader:
        schema = self._client.get_schema(number)
        if schema.schema_type == "JSON":
            return bytes
        if schema.schema_type == "PROTOBUF":
            schema = self._descriptor_client.get_schema(number, fmt="serialized")
            files = dict(_with_references(self._descriptor_client, "", schema, "serialized"))
            read = protobuf_input.reader(files, number)
            return lambda payload: _as_json(read(payload))
        named: dict[str, Any] = {}
        for _, text in dict(_with_references(self._client, "", schema, None)).items():
            parsed = fastavro.parse_schema(orjson.loads(text), named)
        return lambda payload: _as_json(fastavro.schemaless_reader(io.BytesIO(payload), parsed))

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """Any failure counts as an outage, even a refused login: waiting loses nothing."""
        if time.monotonic() - self._failed_at < RETRY_SECONDS:
            raise RegistryUnavailableError
        try:
            yield
        except ServiceError:
            raise
        except Exception as error:
            self._failed_at = time.monotonic()
            if self._failed_at - self._warned_at >= SECONDS_BETWEEN_WARNINGS:
                self._warned_at = self._failed_at
                log.warning(
                    "waiting for the schema registry at %s: %.300s", self._url, self._mask(repr(error))
                )
            raise RegistryUnavailableError from None
        self._failed_at = self._warned_at = -math.inf


def _with_references(
    client: SchemaRegistryClient, name: str, schema: Schema, form: str | None
) -> Iterator[tuple[str, str]]:
    """Names and texts, each after those that it refers to."""
    for reference in schema.references or ():
        found = client.get_version(reference.subject or "", reference.version or 0, True, form)
        yield from _with_references(client, reference.name or "", found.schema, form)
    yield name, schema.schema_str or ""


def _as_json(value: object) -> bytes:
    return orjson.dumps(value, default=_plain, option=orjson.OPT_UTC_Z)


def _plain(value: object) -> object:
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() and abs(value) < 2**63 else float(value)
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
