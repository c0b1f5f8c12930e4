"""The k stored keys most like a query, by cosine, without sorting.

Keys are float32 and lie in tiles of `LANES` rows, feature by feature, so a tile's cosines are one
multiply-add per feature. The k-th largest is then found by bisection, counting whole vectors at a time.
That runs on a shortlist: the cosines that reach a bound which the peaks of k groups of them reach.
"""

from collections.abc import Callable

import numpy as np

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.pointers import Pointer, ints
from streamcp.jit.simd import (
    LANES,
    SCRATCH_SINGLES,
    at_least,
    count_at_least,
    filled,
    fused,
    larger,
    load,
    lowest_lane,
    scratch,
    store,
)

_lowest_bit: Callable[[int], int] = lowest_lane
_HALVINGS_BY_VALUE = 16
_SHORTLIST = SCRATCH_SINGLES // 2
_PEAKS_PER_CHOICE = 3
_LAST_LANE = 1 << LANES - 1


@inlined
def whole_tiles(rows: int) -> int:
    """The rows that the tiles for this many can hold."""
    return -(-rows // LANES) * LANES


@inlined
def key_at(tiles: Pointer, width: int, row: int) -> Pointer:
    """A stored key. Its features lie `LANES` apart."""
    return tiles + (row // LANES * LANES * width + row % LANES)


@kernel
def scan_cosines(tiles: Pointer, width: int, rows: int, query: Pointer, cosines: Pointer) -> None:
    """Fill `cosines`, which has room for `whole_tiles(rows)`. The keys and the query have unit length."""
    for start in range(0, rows, LANES):
        tile, sums = tiles + start * width, filled(0.0)
        for feature in range(width):
            sums = fused(load(tile + feature * LANES), query[feature], sums)
        store(cosines + start, sums)


@inlined
def _count(cosines: Pointer, rows: int, bound: np.float32) -> int:
    whole, count = rows - rows % LANES, 0
    for start in range(0, whole, LANES):
        count += count_at_least(load(cosines + start), float(bound))
    for row in range(whole, rows):
        count += cosines[row] >= bound
    return count


@inlined
def _between(low: np.float32, high: np.float32) -> np.float32:
    """The middle one of all the floats between two, so that bisection ends in 32 steps even near zero."""
    if low < 0 < high:
        return np.float32(0)
    bits = (np.int64(np.float32(abs(low)).view(np.int32)) + np.float32(abs(high)).view(np.int32)) >> 1
    magnitude = np.int32(bits).view(np.float32)
    return magnitude if high > 0 else -magnitude


@kernel
def _bracket(values: Pointer, count: int, k: int, slack: int) -> tuple[np.float32, int, np.float32]:
    """A bound that k values reach, how many do, and a higher bound that fewer than k reach.

    Either at most `slack` too many reach the first, or no float lies between the two.
    """
    low, reached, high, halvings = np.float32(-2), count, np.float32(2.5), 0
    while reached > k + slack:
        middle = np.float32(0.5) * (low + high) if halvings < _HALVINGS_BY_VALUE else _between(low, high)
        if not low < middle < high:
            break
        above = _count(values, count, middle)
        low, reached, high = (middle, above, high) if above >= k else (low, reached, middle)
        halvings += 1
    return low, reached, high


@inlined
def _gather(cosines: Pointer, rows: int, bound: np.float32, room: int, chosen: Pointer) -> int:
    """List the rows that reach a bound, and return how many. Gives up with `room` if they may not fit."""
    whole, found = rows - rows % LANES, 0
    for start in range(0, whole, LANES):
        if found + 2 * LANES > room:
            return room
        members = at_least(load(cosines + start), float(bound))
        while True:  # Most tiles have under four, and a branch for each would often be mispredicted.
            for _ in range(4):
                chosen[found] = start + _lowest_bit(members | _LAST_LANE)
                found += members != 0
                members &= members - 1
            if not members:
                break
    for row in range(whole, rows):
        chosen[found] = row
        found += cosines[row] >= bound
    return found


@kernel
def _select_by_shortlist(cosines: Pointer, rows: int, k: int, chosen: Pointer) -> bool:
    """The quick way. False if there are too few rows for it, or ties leave the choice open."""
    groups = min(whole_tiles(_PEAKS_PER_CHOICE * k), SCRATCH_SINGLES)
    if rows < groups or 2 * k > groups:
        return False
    values, listed = scratch(), ints(scratch())
    for first in range(0, groups, LANES):
        peaks = load(cosines + first)
        for start in range(first + groups, rows - LANES + 1, groups):
            peaks = larger(peaks, load(cosines + start))
        store(values + first, peaks)
    count = _gather(cosines, rows, _bracket(values, groups, k, k // 4)[0], _SHORTLIST, listed)
    if count == _SHORTLIST:
        return False
    store(values + (count - count % LANES), -3.0)
    for place in range(count):
        values[place] = cosines[listed[place]]
    bound, reached, _ = _bracket(values, whole_tiles(count), k, 0)
    if reached > k:
        return False
    found = place = 0
    while found < k:
        chosen[found] = listed[place]
        found += values[place] >= bound
        place += 1
    return True


@kernel
def select_top(cosines: Pointer, rows: int, k: int, newest: int, chosen: Pointer) -> int:
    """Write the rows of the k largest cosines to `chosen` (int64), in no order, and return how many.

    The rows are a ring whose latest is `newest`; ties go to the more recent. Values lie within ±2.
    """
    k = min(k, rows)
    if k == 0 or _select_by_shortlist(cosines, rows, k, chosen):
        return k
    low, _, high = _bracket(cosines, rows, k, 0)
    ties = k - _count(cosines, rows, high)
    found = 0
    for age in range(rows):
        row = newest - age if age <= newest else newest - age + rows
        if cosines[row] >= high or (cosines[row] >= low and ties > 0):
            ties -= cosines[row] < high
            chosen[found] = row
            found += 1
    return k
