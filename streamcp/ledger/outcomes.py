"""What paths and tables need of a series: its times and outcomes, to read, and a node for paths' words."""

import ctypes
import math

import numpy as np
from numpy.typing import NDArray

from streamcp.jit.compiler import entry_point, kernel
from streamcp.jit.nodes import allocate, child, ensure, exists, free_tree, release, size
from streamcp.jit.pointers import Pointer, address, move, words
from streamcp.ledger.history.blocks import read_outcomes
from streamcp.ledger.history.sealing import block_at, blocks_before, remembered_times, whole_block
from streamcp.ledger.layout import HISTORY, PATHS, RUN_LINKS, SLOT_WORDS, TIMELESS_END, History, Series, Slot
from streamcp.ledger.revisions import estimate
from streamcp.ledger.storage import locate, series_at, slot_at


@kernel
def list_outcomes(node: Pointer, since: float, as_learned: bool, times: Pointer, actuals: Pointer) -> int:
    """Write the times from `since` on, ascending, and their actuals. Some earlier ones may come too.

    With `as_learned`, a provisional reading is corrected as it is for the method. Returns their number.
    """
    holder = allocate(0, RUN_LINKS)
    count, live, block_count = 0, locate(node, since), History(node + HISTORY).block_count
    for block in range(blocks_before(node, since), block_count + 1):
        sealed, left = words(0), block_at(node, block).slot_count if block < block_count else 0
        if left:
            sealed = read_outcomes(holder, whole_block(node, block))
        while left or (block == block_count and live < Series(node).slot_count):
            is_live = live < Series(node).slot_count and not (
                left and Slot(sealed).time < slot_at(node, live).time
            )
            slot = slot_at(node, live) if is_live else Slot(sealed)
            times[count] = slot.time
            actuals[count], count = estimate(node, slot) if as_learned and is_live else slot.actual, count + 1
            live, left, sealed = (
                (live + 1, left, sealed) if is_live else (live, left - 1, sealed + SLOT_WORDS)
            )
    free_tree(holder)
    return count


@entry_point
def _remembered(root: int, index: int, since: float) -> NDArray[np.float64]:
    node = series_at(words(root), index)
    if not exists(node):
        return np.empty((2, 0))
    found = np.empty((2, remembered_times(node)))
    times = words(found.ctypes.data)
    return found[:, : list_outcomes(node, since, False, times, times + found.shape[1])]


def known_outcomes(root: int, index: int, since: float = -math.inf) -> NDArray[np.float64]:
    """Two rows: the remembered times that have a value, ascending, and their latest values."""
    found = _remembered(root, index, since)
    return np.ascontiguousarray(found[:, np.isfinite(found[1]) & (found[0] >= since)])


def known_times(root: int, index: int) -> NDArray[np.float64]:
    """Every remembered time, settled or not, ascending. A table's horizons count them."""
    times: NDArray[np.float64] = _remembered(root, index, -math.inf)[0]
    return times[times > TIMELESS_END]


@entry_point
def _paths_node(root: int, index: int) -> int:
    node = series_at(words(root), index)
    return address(child(node, PATHS)) if exists(node) else 0


def path_words(root: int, index: int) -> NDArray[np.float64]:
    """A view of the series' words for paths. It is void once they are replaced or the series is dropped."""
    node = _paths_node(root, index)
    if not node:
        return np.empty(0)
    count = ctypes.c_int64.from_address(node - 8).value
    return np.frombuffer(memoryview((ctypes.c_char * (8 * count)).from_address(node)))


@entry_point
def replace_path_words(root: int, index: int, source: int, count: int) -> None:
    node = series_at(words(root), index)
    if size(child(node, PATHS)) != count:
        release(node, PATHS)
    move(ensure(node, PATHS, count, 0), words(source), count)
