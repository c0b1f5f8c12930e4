"""The drift alarm: CUSUM tests on the ranks of the errors, written as bets.

Real errors are never exchangeable, and a plain test martingale soon proves it. This one is made to react
only to a change that is large and lasts:

- An error is standardised by its rank among those of forecasts of like size, which takes out most of
  the daily and yearly cycle. A method's own scale would hide a change, since it follows within days.
- The errors' second difference, their roughness, is ranked too. A day of errors that share one bias is
  about one observation of their size, but many of their roughness.
- Outcomes wait before they join the reference, so a change does not set its own standard.
- One bet covers a block of outcomes and its gain is capped, so a few wild days cannot win enough.
- A fast series bets, and renews its reference, no faster than a quarter-hourly one. Or one morning
  that is unlike the last would be a lasting change.
- Bets pay a fee, which is higher on a series whose ranks usually wander more.

Page (1954), Continuous Inspection Schemes.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, release
from streamcp.jit.pointers import Count, Pointer, Struct
from streamcp.kernels.draws import uniform
from streamcp.kernels.durations import HOUR, MINUTE
from streamcp.kernels.p_values import smoothed_p_value
from streamcp.kernels.window import window_push, window_size
from streamcp.methods.base.interface import Call

_OCTAVES = 16
BANDS = _OCTAVES + 1  # The last is for forecasts of zero.
REMEMBERED_TIMES = 400
QUEUE = 150
_REFERENCE = 500
_MATURE = 200
_BLOCK, _LEAST_BLOCK = 24, 4
_BLOCK_MICROS = _BLOCK * HOUR  # Slow series bet sooner: their outcomes depend less on each other.
_PACE_MICROS = 15 * MINUTE
_MOST_PER_PACE = 30  # Past this many outcomes in a quarter of an hour, their number sets the pace.
_STAKE = 15.0
_SIZE_SHARE = 0.25
# The quick gambler bets on size and roughness together. The slow one catches a change in size alone.
_QUICK_FEE, _QUICK_CAP = 0.07, 1.2
_SLOW_FEE, _SLOW_CAP = 0.15, 0.5
_SET_FEE = 0.03  # When a classifier goes wrong on one example in four, the mean rank moves by only 1/8.
_SHRINK_SURCHARGE = 0.06
_FIRST_WANDER, _FIRST_BETS, _REMEMBERED_BETS = 0.07, 20, 125


class Gambler(Struct):
    """Zeroed memory is the start."""

    growth: float  # The log of the capital won by betting that errors have grown. Never below 0.
    shrinkage: float
    wander: float  # How far a block's mean rank usually is from 1/2, less `_FIRST_WANDER`.


class Drift(Struct):
    """Followed by two gamblers, a ring of the times seen, and the queue of (band, size, roughness).

    The node's links are a window of sizes for each band, then one of roughnesses for each.
    """

    seen: Count
    latest: float
    bet_time: float
    bets: Count
    block_count: Count
    block_size: float  # Sums of rank − 1/2 over the block.
    block_roughness: float
    last_error: float
    last_change: float
    queued: int  # Outcomes since the last alarm...
    filed: Count  # ...and those of them that have joined the reference.


_QUICK = Drift.WORDS
_SLOW = _QUICK + Gambler.WORDS
_TIMES = _SLOW + Gambler.WORDS
_QUEUED = _TIMES + REMEMBERED_TIMES
DRIFT_WORDS = _QUEUED + 3 * QUEUE
DRIFT_LINKS = 2 * BANDS


@inlined
def _band(forecast: float) -> int:
    return math.frexp(forecast)[1] % _OCTAVES if forecast else _OCTAVES


@inlined
def _reference_band(node: Pointer, band: int) -> int:
    """A young band borrows the nearest mature one, or a forecast that broke would set its own standard."""
    if window_size(child(node, band)) < _MATURE:
        for distance in range(_OCTAVES // 2 + 1):
            for other in ((band + distance) % _OCTAVES, (band - distance) % _OCTAVES):
                if window_size(child(node, other)) >= _MATURE:
                    return other
    return band


@inlined
def _is_new_time(node: Pointer, time: float) -> bool:
    """Re-issued forecasts share one outcome, which must count once, in whatever order they settle."""
    state, times, matches = Drift(node), node + _TIMES, 0
    if state.seen == 0 or time > state.latest:
        state.latest = time
    elif not math.isnan(time):
        for place in range(min(state.seen, REMEMBERED_TIMES)):
            matches += times[place] == time
    if not matches:
        times[state.seen % REMEMBERED_TIMES] = time
    return not matches


@inlined
def _paces(call: Call, since: float, outcomes: int) -> float:
    """The quarter hours from `since` to this outcome. Without dates, each of the `outcomes` counts as one."""
    paces = abs(call.time - since) / _PACE_MICROS
    return max(paces, outcomes / _MOST_PER_PACE) if call.dated and not math.isnan(paces) else float(outcomes)


@inlined
def _enqueue(node: Pointer, band: int, size: float, roughness: float) -> None:
    """The queue is never longer than the reference, so a young series soon has one."""
    state = Drift(node)
    if state.queued - state.filed > min(state.filed, QUEUE - 1):
        oldest = node + (_QUEUED + 3 * (state.filed % QUEUE))
        window_push(node, int(oldest[0]), _REFERENCE, oldest[1])
        window_push(node, BANDS + int(oldest[0]), _REFERENCE, oldest[2])
        state.filed += 1
    newest = node + (_QUEUED + 3 * (state.queued % QUEUE))
    newest[0], newest[1], newest[2] = band, size, roughness
    state.queued += 1


@inlined
def _bet(gambler: Gambler, lean: float, fee: float, cap: float, bets: int) -> float:
    """Bet on a block whose mean rank is `lean` above 1/2. Returns the log of the larger capital."""
    wander = _FIRST_WANDER + gambler.wander
    gambler.growth = max(gambler.growth + min(_STAKE * (lean - fee - wander), cap), 0.0)
    gain = _STAKE * (-lean - fee - wander - _SHRINK_SURCHARGE)
    gambler.shrinkage = max(gambler.shrinkage + min(gain, cap), 0.0)
    gambler.wander += (min(abs(lean), 2 * wander) - wander) / min(_FIRST_BETS + bets, _REMEMBERED_BETS)
    return max(gambler.growth, gambler.shrinkage)


@kernel
def has_drifted(node: Pointer, call: Call, is_set: bool, threshold: float) -> bool:
    """Take in one settled forecast. After an alarm, the errors that follow become the reference."""
    state, quick, slow = Drift(node), Gambler(node + _QUICK), Gambler(node + _SLOW)
    is_idle = not is_set and call.forecast == 0 and call.actual == 0
    if is_idle or not _is_new_time(node, call.time):
        return False
    size = roughness = call.score
    if not is_set:
        error = call.actual - call.forecast
        change = error - state.last_error
        size, roughness = abs(error), abs(change - state.last_change)
        state.last_error, state.last_change = error, change
    band, draw = _band(call.forecast), uniform(-1 - state.seen)
    reference = _reference_band(node, band)
    state.block_size += 0.5 - smoothed_p_value(child(node, reference), size, draw)
    state.block_roughness += 0.5 - smoothed_p_value(child(node, BANDS + reference), roughness, draw)
    previous_time = node[_TIMES + (state.seen + REMEMBERED_TIMES - 1) % REMEMBERED_TIMES]
    if draw < _paces(call, previous_time, 1):  # At random, since every third outcome may be of one kind.
        _enqueue(node, band, size, roughness)
    state.seen, state.block_count = state.seen + 1, state.block_count + 1
    is_overdue = call.dated and call.time - state.bet_time >= _BLOCK_MICROS
    is_full = min(state.block_count, _paces(call, state.bet_time, state.block_count)) >= _BLOCK
    if not (is_full or (is_overdue and state.block_count >= _LEAST_BLOCK)):
        return False

    size, roughness = state.block_size / state.block_count, state.block_roughness / state.block_count
    both = _SIZE_SHARE * size + (1 - _SIZE_SHARE) * roughness
    capital = max(
        _bet(quick, both, _SET_FEE if is_set else _QUICK_FEE, _QUICK_CAP, state.bets),
        _bet(slow, size, _SLOW_FEE, _SLOW_CAP, state.bets),
    )
    state.block_size = state.block_roughness = 0.0
    state.block_count, state.bet_time, state.bets = 0, call.time, state.bets + 1
    if capital < math.log(threshold):
        return False
    quick.growth = quick.shrinkage = slow.growth = slow.shrinkage = 0.0
    state.queued = state.filed = 0
    for link in range(DRIFT_LINKS):
        release(node, link)
    return True
