"""A series as the parts that are saved: the live one, its bases, and each sealed block."""

import struct
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamcp.errors import StateError
from streamcp.ledger.layout import BASE, BLOCKS, NEXT_BASE, NONE
from streamcp.ledger.store import Store
from streamcp.state.packing import LIVE, pack, unpack

# A block's key is the bits of its first time. As floats, these three would be NaN.
_LINKS = {LIVE: NONE, -2: BASE, -3: NEXT_BASE}
_NODE = struct.Struct("<qqq")  # Its size, its links, and its first word.
_CHECKSUM = struct.Struct("<I")
_RESIDUE = zlib.crc32(_CHECKSUM.pack(0))  # The CRC of any bytes that end in their own.


def series_parts(store: Store, name: str) -> dict[int, bytes]:
    """By key, a signed 64-bit number. A part keeps its key and its bytes for as long as it is unchanged."""
    dumps = {key: store.dump_part(name, link) for key, link in _LINKS.items()}
    parts = {key: pack(words) for key, words in dumps.items() if len(words)}
    blocks = store.dump_part(name, BLOCKS)
    data, start = blocks.tobytes(), 8 * (2 + int(blocks.view(np.int64)[1])) if len(blocks) else 0
    while start < len(data):  # Blocks are compact as they lie.
        size, _, key = _NODE.unpack_from(data, start)
        block, start = data[start : start + 8 * (2 + size)], start + 8 * (2 + size)
        parts[key] = block + _CHECKSUM.pack(zlib.crc32(block))
    return parts


def load_parts(store: Store, name: str, parts: Mapping[int, Any]) -> None:
    """The series is still unchecked."""
    keys = np.array([key for key in parts if key not in _LINKS], np.int64)
    blocks = [parts[key] for key in keys[keys.view(np.float64).argsort()].tolist()]
    if any(len(block) % 8 != 4 or zlib.crc32(block) != _RESIDUE for block in blocks):
        raise StateError("a sealed block")
    is_whole = store.load(name, unpack(parts.get(LIVE, b"")))
    for key, link in _LINKS.items():
        if key != LIVE and key in parts:
            is_whole = is_whole and store.load_part(name, link, unpack(parts[key]))
    if blocks:
        head = np.array([0, len(blocks), *[1] * len(blocks)], np.int64)
        words = np.frombuffer(b"".join([head.data, *(block[: -_CHECKSUM.size] for block in blocks)]))
        is_whole = is_whole and store.load_part(name, BLOCKS, words)
    if not is_whole:
        raise StateError("its tree of nodes")
