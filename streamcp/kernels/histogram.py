"""A ring of the latest standardised scores with approximate order statistics, at ten bits a score.

A score is kept as one of 1,023 bins: exact zero, and on each side 32 bins per doubling of |score| + 1/64,
up to about ±1,000. Larger scores count as the last bin. Running totals on two levels of 32 make a push
and a selection a few vector operations, whatever the size. The totals are float32, so it holds up to 2²⁴.

A histogram is one node, which grows with use. `histogram_size` accepts one that was never made.
"""

import numpy as np

from streamcp.jit.checks import require
from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, ensure, exists, size
from streamcp.jit.pointers import Pointer, Struct, ints, singles, words
from streamcp.jit.simd import LANE_WORDS, LANES, count_at_least, from_lane, load, scratch, store

_BIN_COUNT = LANES * LANES
_BIN_HALVES, _LANE_HALVES = 2 * _BIN_COUNT, 2 * LANES  # Room for as many words.
_ZERO = _BIN_COUNT // 2
_PER_WORD = 6
FINEST = 1 / 64
_DROPPED_BITS = 52 - 5
_FIRST_CODE = int(np.float64(FINEST).view(np.int64)) >> _DROPPED_BITS


class _Histogram(Struct):
    """Followed by the running totals of the blocks, those of the bins within each block, and the ring."""

    count: int
    head: int


_BLOCKS = _Histogram.WORDS
_BINS = _BLOCKS + LANE_WORDS
_RING = _BINS + LANES * LANE_WORDS


@inlined
def _exchange(histogram: Pointer, place: int, new: int) -> int:
    """Put a bin at a place in the ring, and return the one that was there."""
    word, shift = ints(histogram) + (_RING + place // _PER_WORD), place % _PER_WORD * 10
    old = int(word[0] >> shift) & 1023
    word[0] ^= (old ^ new) << shift
    return old


@inlined
def _bin_of(score: float) -> int:
    code = (np.float64(abs(score) + FINEST).view(np.int64) >> _DROPPED_BITS) - _FIRST_CODE
    steps = min(int(code) + 1, _ZERO - 1)
    return _ZERO + steps * (score > 0) - steps * (score < 0)  # A branch would be mispredicted half the time.


@inlined
def _edge(steps: int) -> float:
    return float(np.int64((_FIRST_CODE + steps) << _DROPPED_BITS).view(np.float64)) - FINEST


@inlined
def _count(histogram: Pointer, place: int, change: float) -> None:
    blocks, bins = histogram + _BLOCKS, histogram + (_BINS + (place >> 5) * LANE_WORDS)
    store(blocks, load(blocks) + from_lane(place >> 5, change))
    store(bins, load(bins) + from_lane(place & 31, change))


@inlined
def histogram_size(histogram: Pointer) -> int:
    return _Histogram(histogram).count if exists(histogram) else 0


@kernel
def histogram_push(parent: Pointer, index: int, limit: int, score: float) -> None:
    """Add a score to the histogram under `parent`, evicting the oldest of `limit`."""
    histogram = child(parent, index)
    count = histogram_size(histogram)
    if count < limit and _RING + count // _PER_WORD >= size(histogram):
        histogram = ensure(parent, index, _RING + min(limit, 2 * count + 32) // _PER_WORD + 1, 0)
    head, new = _Histogram(histogram), _bin_of(score)
    old = _exchange(histogram, head.head, new)
    if count == limit:
        _count(histogram, old, -1.0)
    else:
        head.count += 1
    _count(histogram, new, 1.0)
    head.head = head.head + 1 if head.head + 1 < limit else 0


@inlined
def histogram_select(histogram: Pointer, rank: int) -> float:
    """The `rank`-th smallest score, for a rank from 1 to the size. A bin's scores count as evenly spaced."""
    block = LANES - count_at_least(load(histogram + _BLOCKS), rank)
    within = rank - (singles(histogram + _BLOCKS)[block - 1] if block else 0.0)
    bins = singles(histogram + (_BINS + block * LANE_WORDS))
    place = LANES - count_at_least(load(bins), within)
    before = bins[place - 1] if place else 0.0
    return _score_in(block * LANES + place, (within - before - 0.5) / (bins[place] - before))


@inlined
def _score_in(place: int, share: float) -> float:
    steps = place - _ZERO
    if steps == 0:
        return 0.0
    inner, outer = _edge(abs(steps) - 1), _edge(abs(steps))
    return float(inner + share * (outer - inner) if steps > 0 else share * (outer - inner) - outer)


@kernel
def check_histogram(histogram: Pointer, limit: int) -> None:
    """Refuse a saved histogram unless its totals are those of its ring."""
    if not exists(histogram):
        return
    require(size(histogram) > _RING, "a histogram's size")
    head, counts = _Histogram(histogram), scratch(_BIN_COUNT)
    count = head.count
    require((count > 0) & (count <= limit), "a histogram's count")
    require(size(histogram) > _RING + (count - 1) // _PER_WORD, "a histogram's size")
    require(0 <= head.head < limit if count == limit else head.head == count, "a histogram's head")
    for block in range(LANES):
        store(counts + block * LANES, 0.0)
    for place in range(count):
        counts[ints(histogram)[_RING + place // _PER_WORD] >> place % _PER_WORD * 10 & 1023] += 1
    total, agrees = 0.0, True
    for block in range(LANES):
        within = 0.0
        for place in range(block * LANES, (block + 1) * LANES):
            within += counts[place]
            agrees &= singles(histogram + _BINS)[place] == within
        total += within
        agrees &= singles(histogram + _BLOCKS)[block] == total
    require(agrees, "a histogram's totals")


@kernel
def weighted_quantiles(scores: Pointer, weights: Pointer, count: int, shares: Pointer, out: Pointer) -> None:
    """32 quantiles of weighted scores, binned as above. `shares` ascend; they and `out` are float32."""
    masses, before, whole = scratch(_BIN_COUNT), words(scratch(_BIN_HALVES)), 0.0
    for start in range(0, _BIN_COUNT, LANES):
        store(masses + start, 0.0)
    first, last = _BIN_COUNT - 1, 0
    for row in range(count):
        place = _bin_of(scores[row])
        masses[place] += weights[row]
        first, last, whole = min(first, place), max(last, place), whole + weights[row]
    before[first] = running = 0.0
    for place in range(first, last):
        running += masses[place]
        before[place + 1] = running
    places, span = ints(scratch(_LANE_HALVES)), last - first + 1
    for lane in range(LANES):
        places[lane] = first
    while span > 1:  # All the binary searches in step, so that none waits for its own loads.
        half = span // 2
        for lane in range(LANES):
            places[lane] += half * (before[places[lane] + half] < shares[lane] * whole)
        span -= half
    place = first
    for lane in range(LANES):
        place = max(place, places[lane])
        share = (shares[lane] * whole - before[place]) / (masses[place] + 1e-30)
        out[lane] = _score_in(place, min(max(share, 0.0), 1.0))
