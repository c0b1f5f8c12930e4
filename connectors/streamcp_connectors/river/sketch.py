"""Features of any kind and number as a few floats, which move a little when the features do."""

import struct
import zlib
from collections.abc import Mapping
from functools import lru_cache
from numbers import Real
from typing import Any

from streamcp.events import MAX_VALUE

WIDTH = 24
_pack = struct.Struct(f"{WIDTH}d").pack


def as_number(value: Any) -> float | None:
    """The value as a float that the engine accepts, or None."""
    if type(value) is not float and not isinstance(value, Real):
        return None
    try:
        number = float(value)
    except OverflowError:
        return None
    return number if abs(number) <= MAX_VALUE else None


def _digest(value: object) -> int:
    # Unlike `hash`, it is the same in the process that loads a pickle.
    return zlib.crc32(repr(value).encode(errors="replace"))


@lru_cache(maxsize=65_536, typed=True)
def _place(name: object) -> tuple[int, float]:
    digest = _digest(name)
    return digest % WIDTH, 1 + digest / 2**32


def sketch(x: object) -> bytes:
    """Equal features give equal bytes, whatever their order. Text pipelines take an `x` that is no dict."""
    terms = []
    for name, value in x.items() if isinstance(x, Mapping) else [(None, x)]:
        place, weight = _place(name)
        number = value if type(value) is float and abs(value) <= MAX_VALUE else as_number(value)
        terms.append((weight * (_digest(value) / 2**32 if number is None else number), place))
    sums = [0.0] * WIDTH
    for term, place in sorted(terms):  # Sorted, since rounding depends on the order of a sum.
        sums[place] += term
    return _pack(*sums)
