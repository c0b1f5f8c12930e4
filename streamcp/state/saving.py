"""A series as the parts that are saved: the live one, its bases, and each sealed block."""

import numpy as np

from streamcp.ledger.store import Store
from streamcp.state.packing import pack


def series_parts(store: Store, name: str) -> dict[int, bytes]:
    """By key, a signed 64-bit number. A part keeps its key and its bytes for as long as it is unchanged.

    One that is absent is empty.
    """
    words, parts, start = store.dump_parts(name), {}, 1
    ints = words.view(np.int64)
    count = int(ints[0])
    start += 2 * count
    for key, length in ints[1:start].reshape(count, 2).tolist():
        parts[key] = pack(words[start : start + length]) if length else b""
        start += length
    return parts
