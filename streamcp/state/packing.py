"""The bytes of one part of a saved series: its words, compressed and with a checksum."""

import threading
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from streamcp.errors import StateError

LIVE = -1
"""The key of the part that every series has."""

_MAX_RATIO = 256  # A part is padded if it compresses further, so a small file cannot claim much memory.
_threads = threading.local()


def _codecs() -> tuple[zstandard.ZstdCompressor, zstandard.ZstdDecompressor]:
    """Making them takes longer than packing a small series, and threads cannot share them."""
    if not hasattr(_threads, "compressor"):
        # Level 1 takes more than twice as long each morning, and saves little on floats.
        _threads.compressor = zstandard.ZstdCompressor(level=-2, write_checksum=True)
        _threads.decompressor = zstandard.ZstdDecompressor()
    return _threads.compressor, _threads.decompressor


def pack(words: NDArray[np.float64]) -> bytes:
    packed = _codecs()[0].compress(words.data)
    return packed + bytes(max(-(-words.nbytes // _MAX_RATIO) - len(packed), 0))


def unpack(packed: Any) -> NDArray[np.float64]:
    """The result is read-only."""
    try:
        if not 0 < zstandard.frame_content_size(packed) <= _MAX_RATIO * (len(packed) + 8):
            raise ValueError("it claims too much room")
        return np.frombuffer(_codecs()[1].decompress(packed), np.float64)
    except (zstandard.ZstdError, ValueError):
        raise StateError("its compressed bytes") from None
