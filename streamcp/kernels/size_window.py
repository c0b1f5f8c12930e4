"""A ring of the latest sizes, also kept in order, at four bytes a size.

A size is kept as its ratio to the first positive one, rounded to 32 steps a doubling, so to within 1.6%.
That holds over 150 powers of ten either way, and no change of units moves a size to another step.

A window is one node, which grows with use. `size_count` accepts one that was never made.
"""

import numpy as np

from streamcp.jit.checks import require
from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, ensure, exists, size
from streamcp.jit.pointers import Pointer, Struct, move, shorts

_DROPPED_BITS = 52 - 5
_MOST_CODE = 2**15 - 1
_FIRST_CODE = int(np.float64(2.0**-512).view(np.int64)) >> _DROPPED_BITS


class _SizeWindow(Struct):
    """Followed by the codes in ascending order, and by as much room for them as a ring."""

    count: int
    head: int
    reference: float


_CODES = _SizeWindow.WORDS


@inlined
def _room(window: Pointer) -> int:
    return 2 * (size(window) - _CODES)


@inlined
def _code_of(ratio: float) -> int:
    code = (np.float64(ratio).view(np.int64) + (1 << _DROPPED_BITS - 1) >> _DROPPED_BITS) - _FIRST_CODE
    return min(max(int(code), 0), _MOST_CODE)


@inlined
def size_count(window: Pointer) -> int:
    return _SizeWindow(window).count if exists(window) else 0


@inlined
def size_select(window: Pointer, rank: int) -> float:
    """The `rank`-th smallest size, for a rank from 1 to the count."""
    code = shorts(window + _CODES)[rank - 1]
    ratio = np.int64(_FIRST_CODE + code << _DROPPED_BITS).view(np.float64)
    return float(ratio * _SizeWindow(window).reference) if code else 0.0


@kernel
def size_push(parent: Pointer, index: int, limit: int, value: float) -> None:
    """Add a finite size to the window under `parent`, evicting the oldest of `limit`."""
    window = child(parent, index)
    count = size_count(window)
    if count < limit and count >= _room(window):
        window = ensure(parent, index, _CODES + (min(limit, 2 * count + 32) + 1) // 2, 0)
        move(shorts(window + _CODES) + _room(window), shorts(window + _CODES) + count, count)
    head, ordered = _SizeWindow(window), shorts(window + _CODES)
    ring = ordered + _room(window)
    head.reference = head.reference or value
    new = _code_of(value / head.reference) if value else 0
    old = ring[head.head] if count == limit else _MOST_CODE + 1
    target, source, span = 0, 0, count + 1
    while span > 1:  # Both binary searches in step, and without branches.
        half = span // 2
        target += half * (ordered[target + half - 1] < new)
        source += half * (ordered[source + half - 1] < old)
        span -= half
    if source < target:
        target -= 1
        move(ordered + source, ordered + (source + 1), target - source)
    else:
        move(ordered + (target + 1), ordered + target, source - target)
    ordered[target] = ring[head.head] = new
    head.count, head.head = min(count + 1, limit), head.head + 1 if head.head + 1 < limit else 0


@kernel
def check_size_window(window: Pointer, limit: int) -> None:
    """Refuse a saved window unless its ordered codes are those of its ring."""
    if not exists(window):
        return
    require(size(window) > _CODES, "a window's size")
    head, ordered = _SizeWindow(window), shorts(window + _CODES)
    count, ring = head.count, ordered + _room(window)
    require(0 < count <= min(limit, _room(window)) and head.reference >= 0, "a window's count")
    require(0 <= head.head < limit if count == limit else head.head == count, "a window's head")
    codes = np.empty(count, np.int64)
    for place in range(count):
        codes[place] = ring[place]
    codes.sort()
    for place in range(count):
        require(0 <= ordered[place] == codes[place], "a window's order")
