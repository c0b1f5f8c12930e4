"""Features of any kind and number as a few floats, which move a little when the features do."""

import math
import struct
import zlib
from collections.abc import Mapping
from functools import lru_cache
from numbers import Real
from typing import Any

from streamcp.events import MAX_VALUE

WIDTH = 24
Sketch = bytes
BLANK = bytes(8 * WIDTH)
_LOWEST = -MAX_VALUE
_FORMAT = struct.Struct(f"{WIDTH}d")
_pack, _unpack = _FORMAT.pack, _FORMAT.unpack


def as_number(value: Any) -> float | None:
    """The value as a float that the engine accepts, or None."""
    if type(value) is float:
        return value if _LOWEST <= value <= MAX_VALUE else None
    if type(value) is not int and not isinstance(value, Real):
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


@lru_cache(maxsize=256, typed=True)
def _places(*names: object) -> list[tuple[int, float, int]]:
    """Each name's place, weight and position. Sorted, since rounding depends on the order of a sum."""
    return sorted((*_place(name), position) for position, name in enumerate(names))


def sketch(x: object) -> Sketch:
    """Equal features give equal bytes, whatever their order. Text pipelines take an `x` that is no dict."""
    features = x if type(x) is dict or isinstance(x, Mapping) else {None: x}
    values, sums = [*features.values()], [0.0] * WIDTH
    for place, weight, position in _places(*features):
        value = values[position]
        if type(value) is not float or not (value >= _LOWEST and value <= MAX_VALUE):
            number = as_number(value)
            value = _digest(value) / 2**32 if number is None else number
        sums[place] += weight * value
    return _pack(*sums)


def distance(one: Sketch, other: Sketch) -> float:
    return math.dist(_unpack(one), _unpack(other))
