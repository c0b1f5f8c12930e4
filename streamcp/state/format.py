"""The saved-state format, described in docs/state.md."""

import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from streamcp.errors import StateError

VERSION = 1
_MAGIC = b"STREAMCP"
_START = struct.Struct("<8sII")  # The magic, the version and the header's length.
_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")
_HEADER_FIELDS = {"settings": dict, "identity": str, "has_sets": bool, "series": list, "labels": list}


def encode_state(header: Mapping[str, Any], dumps: Iterable[NDArray[np.float64]]) -> Iterator[bytes]:
    """The state in pieces, so that saving never holds a second copy of it."""
    text = orjson.dumps(header)
    text += b" " * (-len(text) % 8)
    start = _START.pack(_MAGIC, VERSION, len(text)) + text
    checksum = zlib.crc32(start)
    yield start
    for dump in dumps:
        piece = _LENGTH.pack(len(dump)) + dump.tobytes()
        checksum = zlib.crc32(piece, checksum)
        yield piece
    yield _CHECKSUM.pack(checksum)


def decode_state(data: Any) -> tuple[dict[str, Any], list[NDArray[np.float64]]]:
    """The header, and each series' words as a view of `data`, which is any buffer."""
    view = memoryview(data)
    end = len(view) - _CHECKSUM.size
    if end < _START.size or bytes(view[: len(_MAGIC)]) != _MAGIC:
        raise StateError("this is not streamcp state, or its start is damaged")
    if zlib.crc32(view[:end]) != _CHECKSUM.unpack_from(view, end)[0]:
        raise StateError("the state is damaged or cut short: its checksum does not match")
    _, version, header_length = _START.unpack_from(view)
    if version != VERSION:
        raise StateError(
            f"the state has format {version}, and this release reads {VERSION}; upgrade streamcp"
        )
    try:
        position, dumps = _START.size + header_length, []
        header = orjson.loads(view[_START.size : position])
        for name, kind in _HEADER_FIELDS.items():
            if not isinstance(header[name], kind):
                raise TypeError(f"its {name} field has the wrong type")
        for _name in header["series"]:
            (length,) = _LENGTH.unpack_from(view, position)
            dumps.append(np.frombuffer(view[:end], np.float64, length, position + _LENGTH.size))
            position += _LENGTH.size + 8 * length
    except (ValueError, TypeError, KeyError, OverflowError, struct.error) as error:
        raise StateError(f"the state is damaged: {error}") from None
    return header, dumps


def read_state_file(path: str | os.PathLike[str], read: Callable[[Any], Any]) -> Any:
    """Pass the file's bytes, mapped rather than copied, to `read`. Its refusals then name the file."""
    try:
        return read(np.memmap(path, mode="r") if os.path.getsize(path) else b"")
    except StateError as error:
        raise StateError(f"{os.fspath(path)}: {error}") from None


def is_state_file(path: str | os.PathLike[str]) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC
