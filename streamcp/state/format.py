"""The saved-state format, described in docs/state.md."""

import os
import struct
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import orjson
import zstandard
from numpy.typing import NDArray

from streamcp.errors import StateError

VERSION = 2
_MAGIC = b"STREAMCP"
_START = struct.Struct("<8sII")  # The magic, the version and the header's length.
_LENGTH = struct.Struct("<Q")
_WIDTHS = struct.Struct("<HH")
_CHECKSUM = struct.Struct("<I")
_HEADER_FIELDS = {"settings": dict, "chosen": list, "identity": str, "has_sets": bool, "series": list}
_FEWEST_TRANSPOSED = 2000  # Words.
_MAX_RATIO = 256  # A series is padded if it compresses further, so a small file cannot claim much memory.

_DEFAULTS_OF_VERSION_1 = {
    "method": "auto",
    "levels": [90],
    "limits": [None, None],
    "delay": 0.0,
    "max_open": 50_000,
    "memory": 200,
    "max_series": 1_000_000,
    "monitor": False,
    "anomaly_rate": 0.01,
    "drift_threshold": 100.0,
}
_threads = threading.local()


def _codecs() -> tuple[zstandard.ZstdCompressor, zstandard.ZstdDecompressor]:
    """Making them takes longer than packing a small series, and threads cannot share them."""
    if not hasattr(_threads, "compressor"):
        _threads.compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        _threads.decompressor = zstandard.ZstdDecompressor()
    return _threads.compressor, _threads.decompressor


def _tables(words: NDArray[np.float64], widths: Sequence[int]) -> Iterator[NDArray[np.uint8]]:
    """The bytes of the root's first children, as rows of these many words."""
    if len(words) < _FEWEST_TRANSPOSED or not any(widths):
        return
    ints, start, end = words.view(np.int64), 0, 0
    for link, width in enumerate((0, *widths), -1):
        if link < 0 or ints[2 + link]:
            size, links = ints[end : end + 2].tolist()
            start, end = end + 2 + links, end + 2 + links + size
            if width > 0:
                yield words[start : end - size % width].view(np.uint8).reshape(-1, 8 * width)


def pack_series(words: NDArray[np.float64], widths: tuple[int, int] = (0, 0)) -> bytes:
    """It overwrites `words`. The first two children are stored by column, so that like bytes meet."""
    for table in _tables(words, widths):
        table.reshape(-1)[:] = table.T.flatten()
    packed = _WIDTHS.pack(*widths) + _codecs()[0].compress(words.data)
    return packed + bytes(max(-(-words.nbytes // _MAX_RATIO) - len(packed), 0))


def unpack_series(packed: Any) -> NDArray[np.float64]:
    try:
        frame = packed[_WIDTHS.size :]
        if not 0 < zstandard.frame_content_size(frame) <= _MAX_RATIO * len(packed):
            raise ValueError("it claims too much room")
        words = np.frombuffer(_codecs()[1].decompress(frame), np.float64).copy()
        for table in _tables(words, _WIDTHS.unpack_from(packed)):
            table[:] = table.reshape(table.shape[::-1]).T.copy()
    except (zstandard.ZstdError, ValueError, IndexError):
        raise StateError("its compressed bytes") from None
    return words


def encode_state(header: Mapping[str, Any], series: Iterable[Any]) -> Iterator[bytes]:
    """The state in pieces, so that saving never holds a second copy of it. Each series comes packed."""
    text = orjson.dumps(header)
    start = _START.pack(_MAGIC, VERSION, len(text)) + text
    checksum = zlib.crc32(start)
    yield start
    for packed in series:
        piece = _LENGTH.pack(len(packed)) + bytes(packed)
        checksum = zlib.crc32(piece, checksum)
        yield piece
    yield _CHECKSUM.pack(checksum)


def decode_state(data: Any) -> tuple[dict[str, Any], list[memoryview]]:
    """The header with the format's `version`, and each series as a view of `data`, which is any buffer."""
    view = memoryview(data)
    end = len(view) - _CHECKSUM.size
    if end < _START.size or bytes(view[: len(_MAGIC)]) != _MAGIC:
        raise StateError("this is not streamcp state, or its start is damaged")
    if zlib.crc32(view[:end]) != _CHECKSUM.unpack_from(view, end)[0]:
        raise StateError("the state is damaged or cut short: its checksum does not match")
    _, version, header_length = _START.unpack_from(view)
    if not 1 <= version <= VERSION:
        raise StateError(
            f"the state has format {version}, and this release reads up to {VERSION}; upgrade streamcp"
        )
    try:
        position, series = _START.size + header_length, []
        header = orjson.loads(view[_START.size : position]) | {"version": version}
        if version == 1:
            header["chosen"] = _chosen_in_version_1(header["settings"])
            if "tally" in header:
                header["tally"][6:6] = [0]  # The count of replaced forecasts.
        for name, kind in _HEADER_FIELDS.items():
            if not isinstance(header[name], kind):
                raise TypeError(f"its {name} field has the wrong type")
        for names in (header["series"], header["chosen"]):
            if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
                raise ValueError("a name is repeated, or is not text")
        for _name in header["series"]:
            start = position + _LENGTH.size
            position = start + _LENGTH.unpack_from(view, position)[0] * (8 if version == 1 else 1)
            series.append(view[start:position])
        if position != end:
            raise ValueError("its series do not fill it")
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, struct.error) as error:
        raise StateError(f"the state is damaged: {error}") from None
    return header, series


def _chosen_in_version_1(settings: Mapping[str, Any]) -> list[str]:
    """Version 1 did not say, so a value that was then the default counts as not chosen."""
    return [name for name, value in settings.items() if value != _DEFAULTS_OF_VERSION_1.get(name)]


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
