"""Schema Registry's framing: a schema's id, in front of a key or value, or in a header."""

from streamcp_connectors.kafka.port import Headers

KEY_HEADER, VALUE_HEADER = "__key_schema_id", "__value_schema_id"
# By its first byte, the length of a number and of a GUID.
_ID_BYTES = {0: 5, 1: 17}


def id_bytes(framed: bytes) -> bytes:
    return framed[: _ID_BYTES[framed[0]]]


def is_framed(data: bytes | None) -> bool:
    return bool(data and data[0] in _ID_BYTES and len(data) >= _ID_BYTES[data[0]])


def with_header(data: bytes | None, headers: Headers | None, name: str) -> bytes | None:
    """A header holds the very bytes that would otherwise stand in front."""
    if headers and data is not None and is_framed(header := dict(headers).get(name)):
        return (header or b"") + data
    return data
