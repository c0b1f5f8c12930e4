"""The k stored keys most like a query, by cosine, without sorting.

Keys are float32 and lie in tiles of `LANES` rows, feature by feature, so a tile's cosines are one
multiply-add per feature. The k-th largest is then found by bisection, counting whole vectors at a time.
That runs on a shortlist: the cosines that reach a bound which the peaks of k groups of them reach.
"""

from collections.abc import Callable

import numpy as np

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import free_tree, workspace
from streamcp.jit.pointers import Pointer, ints, singles
from streamcp.jit.simd import (
    LANES,
    at_least,
    count_at_least,
    count_bits,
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
_PEAKS_PER_CHOICE = 3
_MOST_GROUPS = 32 * LANES
_LISTED_AT_ONCE = 6
_ROWS_AT_ONCE = 32 * LANES
_LOWEST, _HIGHEST = np.float32(-2), np.float32(2.5)


@inlined
def whole_tiles(rows: int) -> int:
    """The rows that the tiles for this many can hold."""
    return -(-rows // LANES) * LANES


@inlined
def key_at(tiles: Pointer, width: int, row: int) -> Pointer:
    """A stored key. Its features lie `LANES` apart."""
    return tiles + (row // LANES * LANES * width + row % LANES)


@kernel
def scan_cosines(tiles: Pointer, width: int, rows: int, query: Pointer, cosines: Pointer, turn: int) -> None:
    """Fill `cosines`, which has room for `whole_tiles(rows)`. The keys and the query have unit length.

    Odd turns go through the keys from the end, where an even one has just left them in the cache.
    """
    last = (rows - 1) // _ROWS_AT_ONCE * _ROWS_AT_ONCE
    for done in range(0, rows, _ROWS_AT_ONCE):
        first = last - done if turn & 1 else done
        for start in range(first, min(first + _ROWS_AT_ONCE, rows), LANES):
            tile, sums = tiles + start * width, filled(0.0)
            for feature in range(width):
                sums = fused(load(tile + feature * LANES), query[feature], sums)
            store(cosines + start, sums)


@inlined
def _count(values: Pointer, count: int, bound: np.float32) -> int:
    reached = 0
    for start in range(0, count, LANES):
        reached += count_at_least(load(values + start), float(bound))
    return reached


@inlined
def _between(low: np.float32, high: np.float32) -> np.float32:
    """The middle one of all the floats between two, so that bisection ends in 32 steps even near zero."""
    if low < 0 < high:
        return np.float32(0)
    bits = (np.int64(np.float32(abs(low)).view(np.int32)) + np.float32(abs(high)).view(np.int32)) >> 1
    magnitude = np.int32(bits).view(np.float32)
    return magnitude if high > 0 else -magnitude


@kernel
def _bracket(
    values: Pointer, count: int, k: int, slack: int, low: np.float32, high: np.float32
) -> tuple[np.float32, np.float32]:
    """Narrow down a bound that k values reach, and a higher one that fewer do. The values fill whole tiles.

    In the end at most `slack` too many reach the first, or no float lies between the two.
    """
    reached, halvings = count, 0
    while reached > k + slack:
        middle = np.float32(0.5) * (low + high) if halvings < _HALVINGS_BY_VALUE else _between(low, high)
        if not low < middle < high:
            break
        above = _count(values, count, middle)
        low, reached, high = (middle, above, high) if above >= k else (low, reached, middle)
        halvings += 1
    return low, high


@kernel
def _gather(values: Pointer, count: int, bound: np.float32, places: Pointer) -> int:
    """List the places whose values reach a bound, and return how many. It may write a few words more."""
    whole, found = count - count % (2 * LANES), 0
    for start in range(0, whole, 2 * LANES):
        members = at_least(load(values + start), float(bound))
        members |= at_least(load(values + (start + LANES)), float(bound)) << LANES
        out, found = places + found, found + count_bits(members)
        while True:  # Several at once, since a branch for each would often be mispredicted.
            for place in range(_LISTED_AT_ONCE):
                out[place] = start + _lowest_bit(members)
                members &= members - 1
            if not members:
                break
            out = out + _LISTED_AT_ONCE
    for place in range(whole, count):
        places[found] = place
        found += values[place] >= bound
    return found


@inlined
def _bound_from_peaks(cosines: Pointer, rows: int, k: int, groups: int) -> np.float32:
    peaks = scratch(_MOST_GROUPS)
    for first in range(0, groups, LANES):
        highest = load(cosines + first)
        for start in range(first + groups, rows - LANES + 1, groups):
            highest = larger(highest, load(cosines + start))
        store(peaks + first, highest)
    return _bracket(peaks, groups, k, k // 4, _LOWEST, _HIGHEST)[0]


@kernel
def select_top(cosines: Pointer, rows: int, k: int, newest: int, chosen: Pointer) -> int:
    """Write the rows of the k largest cosines to `chosen` (int64), and return how many.

    The rows are a ring whose latest is `newest`; ties go to the more recent. Values lie within ±2.
    """
    k, room = min(k, rows), whole_tiles(rows + _LISTED_AT_ONCE)
    groups = min(whole_tiles(_PEAKS_PER_CHOICE * k), _MOST_GROUPS)
    has_peaks = 0 < 2 * k <= groups <= rows
    bound = _bound_from_peaks(cosines, rows, k, groups) if has_peaks else _LOWEST

    work = workspace(2 * room + room // 2)
    listed, places, values = ints(work), ints(work + room), singles(work + 2 * room)
    count = _gather(cosines, rows, bound, listed)
    store(values + (count - count % LANES), -3.0)
    low, high = _HIGHEST, _LOWEST
    for place in range(count):
        value = values[place] = cosines[listed[place]]
        low, high = min(low, value), max(high, value)
    low, high = _bracket(values, whole_tiles(count), k, 0, low, np.nextafter(high, _HIGHEST))
    reached = _gather(values, whole_tiles(count), low, places)

    if has_peaks and reached == k:
        for place in range(k):
            chosen[place] = listed[places[place]]
    else:
        ties, found, place = k - _count(values, count, high), 0, 0
        while place < reached and listed[places[place]] <= newest:
            place += 1
        for _ in range(reached):
            if found == k:
                break
            place = (place if place else reached) - 1
            is_tie = values[places[place]] < high
            chosen[found] = listed[places[place]]
            found += (ties > 0) | (not is_tie)
            ties -= is_tie
    free_tree(work)
    return k
