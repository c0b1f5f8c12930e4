"""The calibration pools behind label sets: one for all labels and, on request, one for each.

A pool is a window of scores with an ACI level for each coverage level. The cell's first link is the
common pool. Its second is a directory: a count, then (label, link) pairs in the order of the labels.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, ensure, exists, roomier, size
from streamcp.jit.pointers import Pointer, Struct, move, words
from streamcp.kernels.window import (
    window_count_below,
    window_push,
    window_replace,
    window_select,
    window_size,
)
from streamcp.methods.base.interface import Call, miss
from streamcp.methods.base.quantiles import DEFAULT_STEP, conformal_rank, step_size, supports

MAX_CLASSES = 4096
"""Labels past this many share the common pool, which bounds the memory."""
CELL_LINKS = 2
_COMMON, _DIRECTORY = range(CELL_LINKS)
_WITHDRAWN = -1.0  # Below every score. It holds the place of one that a revision moved to another pool.


class _Level(Struct):
    drift: float  # α_t − α.
    ready_at: int  # The cell's lessons when the pool first supported this level, or 0.


_LEVEL_WORDS = _Level.WORDS


@inlined
def _level(pool: Pointer, level: int) -> _Level:
    return _Level(pool + level * _LEVEL_WORDS)


@inlined
def common_pool(call: Call) -> Pointer:
    return child(call.cell, _COMMON)


@inlined
def make_common_pool(call: Call) -> Pointer:
    return ensure(call.cell, _COMMON, call.level_count * _LEVEL_WORDS, 1)


@kernel
def class_pool(call: Call, key: float, make: bool) -> Pointer:
    """A label's own pool. Without `make`, one that has none yet gets a null pointer, which reads as empty."""
    directory = child(call.cell, _DIRECTORY)
    count = int(directory[0]) if exists(directory) else 0
    low, high = 0, count
    while low < high:
        middle = (low + high) >> 1
        if directory[1 + 2 * middle] < key:
            low = middle + 1
        else:
            high = middle
    if low < count and directory[1 + 2 * low] == key:
        return child(directory, int(directory[2 + 2 * low]))
    if count == MAX_CLASSES:
        return common_pool(call)
    if not make:
        return words(0)
    if size(directory) < 3 + 2 * count:
        directory = ensure(call.cell, _DIRECTORY, 1 + 2 * roomier(count), roomier(count))
    move(directory + (3 + 2 * low), directory + (1 + 2 * low), 2 * (count - low))
    directory[0], directory[1 + 2 * low], directory[2 + 2 * low] = count + 1, key, count
    return ensure(directory, count, call.level_count * _LEVEL_WORDS, 1)


@inlined
def _withdrawn(scores: Pointer) -> int:
    return window_count_below(scores, -0.5) if window_select(scores, 1) == _WITHDRAWN else 0


@kernel
def set_thresholds(call: Call, pool: Pointer) -> int:
    """Put each level's greatest admitted score in `call.bounds`, and return the pool's size."""
    scores = child(pool, 0) if exists(pool) else pool
    withdrawn = _withdrawn(scores)
    n, threshold = window_size(scores) - withdrawn, -math.inf
    for level in range(call.level_count):
        drift = _level(pool, level).drift if exists(pool) else 0.0
        rank = conformal_rank(n, call.alphas[level] + drift, 1)
        if rank > 0:
            threshold = max(threshold, window_select(scores, withdrawn + rank))
        call.bounds[level] = threshold
    return n


@kernel
def pool_push(call: Call, pool: Pointer, score: float, lessons: int) -> int:
    ticket = window_push(pool, 0, call.window, score)
    if not _level(pool, call.level_count - 1).ready_at:
        n = window_size(child(pool, 0)) - _withdrawn(child(pool, 0))
        for level in range(call.level_count):
            if not _level(pool, level).ready_at and supports(n, call.alphas[level], 1):
                _level(pool, level).ready_at = lessons
    return ticket


@inlined
def pool_replace(pool: Pointer, ticket: int, score: float) -> None:
    window_replace(child(pool, 0), ticket, score)


@inlined
def pool_withdraw(pool: Pointer, ticket: int) -> None:
    pool_replace(pool, ticket, _WITHDRAWN)


@kernel
def pool_steer(call: Call, pool: Pointer, missed: int, lessons_at_issue: int, direction: float) -> None:
    """ACI's update, or with `direction` −1 its undoing, at each level that was warm when the set was sent."""
    step = direction * step_size(call, DEFAULT_STEP)
    for level in range(call.level_count):
        if 0 < _level(pool, level).ready_at <= lessons_at_issue:
            _level(pool, level).drift += step * (call.alphas[level] - miss(missed, level))
