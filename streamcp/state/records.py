"""The small record that is saved beside each series: all that counts, status and retiring need of it."""

import zlib
from typing import Any

import numpy as np

from streamcp.ledger.layout import Series
from streamcp.ledger.summary import Summary


def record_type(level_count: int) -> np.dtype[Any]:
    """A row of `Runner.summaries`, and one of `Store.heads`."""
    measures = [(name, np.float64, (level_count,)) for name in ("coverage", "width")]
    counts = [(name, np.int64, (level_count,)) for name in ("hits", "unjudged")]
    return np.dtype(
        [("summary", [*Summary.DTYPE.descr, *measures]), ("head", [("series", Series.DTYPE), *counts])]
    )


def record_layout(level_count: int) -> int:
    """Records that were saved under another one are made anew."""
    return zlib.crc32(str(record_type(level_count).descr).encode())
