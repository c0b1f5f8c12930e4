"""A snapshot: state as one run of bytes, described in docs/state.md."""

import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import orjson

from streamcp.errors import StateError
from streamcp.state.migrations import upgrade_header
from streamcp.state.packing import LIVE

VERSION = 3
MAGIC = b"STREAMCP"
_START = struct.Struct("<8sII")  # The magic, the version and the header's length.
_LENGTH = struct.Struct("<Q")
_PART = struct.Struct("<qQ")  # Its key and its length.
_CHECKSUM = struct.Struct("<I")
_HEADER_FIELDS = {
    "version": int,
    "settings": dict,
    "chosen": list,
    "identity": str,
    "has_sets": bool,
    "series": list,
}


def encode_state(header: Mapping[str, Any], series: Iterable[Mapping[int, Any]]) -> Iterator[bytes]:
    """The state in pieces, so that saving never holds a second copy of it. A series comes as its parts."""
    text = orjson.dumps(header)
    start = _START.pack(MAGIC, VERSION, len(text)) + text
    checksum = zlib.crc32(start)
    yield start
    for parts in series:
        packed = b"".join(each for key, part in parts.items() for each in (_PART.pack(key, len(part)), part))
        piece = _LENGTH.pack(len(packed)) + packed
        checksum = zlib.crc32(piece, checksum)
        yield piece
    yield _CHECKSUM.pack(checksum)


def decode_state(data: Any) -> tuple[dict[str, Any], list[dict[int, memoryview]]]:
    """The header with the format's `version`, and each series' parts as views of the buffer `data`."""
    view = memoryview(data)
    end = len(view) - _CHECKSUM.size
    if end < _START.size or bytes(view[: len(MAGIC)]) != MAGIC:
        raise StateError("this is not streamcp state, or its start is damaged")
    if zlib.crc32(view[:end]) != _CHECKSUM.unpack_from(view, end)[0]:
        raise StateError("the state is damaged or cut short: its checksum does not match")
    _, version, header_length = _START.unpack_from(view)
    refuse_later_version(version)
    try:
        position, series = _START.size + header_length, []
        header = orjson.loads(view[_START.size : position]) | {"version": version}
        upgrade_header(header)
        check_header(header)
        for _name in header["series"]:
            start = position + _LENGTH.size
            position = start + _LENGTH.unpack_from(view, position)[0] * (8 if version == 1 else 1)
            series.append(_parts(view[start:position]) if version > 2 else {LIVE: view[start:position]})
        if position != end:
            raise ValueError("its series do not fill it")
    except StateError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, struct.error) as error:
        raise StateError(f"the state is damaged: {error}") from None
    return header, series


def refuse_later_version(version: int) -> None:
    if not 1 <= version <= VERSION:
        raise StateError(
            f"the state has format {version}, and this release reads up to {VERSION}; upgrade streamcp"
        )


def check_header(header: Mapping[str, Any]) -> None:
    for name, kind in _HEADER_FIELDS.items():
        if not isinstance(header.get(name), kind):
            raise StateError(f"the state is damaged: its {name} field is missing or has the wrong type")
    for names in (header["series"], header["chosen"]):
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise StateError("the state is damaged: a name is repeated, or is not text")


def _parts(view: memoryview) -> dict[int, memoryview]:
    parts = {}
    while view:
        key, length = _PART.unpack_from(view)
        parts[key], view = view[_PART.size : _PART.size + length], view[_PART.size + length :]
    return parts
