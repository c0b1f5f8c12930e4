"""The bytes of one part of a saved series: its words, compressed and with a checksum."""

import threading
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from streamcp.errors import StateError
from streamcp.ledger.history.absent import LIVE

__all__ = ["LIVE", "pack", "unpack"]

_MAX_RATIO = 256  # A part is padded if it compresses further, so a small file cannot claim much memory.
_threads = threading.local()


def _codecs() -> tuple[zstandard.ZstdCompressor, zstandard.ZstdDecompressor]:
    """Making them takes longer than packing a small series, and threads cannot share them."""
    if not hasattr(_threads, "compressor"):
        # Floats hardly compress: level -2 takes twice as long each morning, to save a tenth.
        _threads.compressor = zstandard.ZstdCompressor(level=-10, write_checksum=True)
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
