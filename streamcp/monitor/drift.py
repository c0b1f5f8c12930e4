"""The drift alarm: a test martingale on the ranks of the errors.

Real errors are never exchangeable, and a plain Simple Jumper soon proves it. This one is made to react
only to a change that is large and lasts:

- An error is standardised by its rank among those of forecasts of like size, which takes out most of
  the daily and yearly cycle. A method's own scale would hide a change, since it follows within days.
- One bet covers several outcomes, so a bad day cannot win much.
- Bets pay a fee, so ranks that lean a little to one side win nothing.
- The capital never falls below 1, so a long calm does not dull the alarm.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, release
from streamcp.jit.pointers import Pointer, Struct
from streamcp.kernels.draws import uniform
from streamcp.kernels.jumper import Jumper, jumper_bet, jumper_restart
from streamcp.kernels.p_values import smoothed_p_value
from streamcp.kernels.window import window_push, window_size
from streamcp.methods.base.interface import Call

_OCTAVES = 16
BANDS = _OCTAVES + 1  # The last is for forecasts of zero.
_REMEMBERED_TIMES = 400
_REFERENCE = 1000
_MATURE = 200
_BLOCK = 4
_BLOCK_MICROS = _BLOCK * 3600e6  # Slow series bet sooner: their outcomes depend less on each other.
_GROWTH_FEE, _SHRINK_FEE = 0.15, 0.25
# When a classifier goes wrong on one example in four, the mean rank moves by only 1/8.
_SET_GROWTH_FEE, _SET_SHRINK_FEE = 0.05, 0.15


class _Drift(Struct):
    """Followed by the jumper and a ring of the times seen. The node's links are a window for each band."""

    seen: int
    latest: float
    bet_time: float
    block_count: int
    block_total: float


_JUMPER = _Drift.WORDS
_TIMES = _JUMPER + Jumper.WORDS
DRIFT_WORDS = _TIMES + _REMEMBERED_TIMES


@inlined
def _band(forecast: float) -> int:
    return math.frexp(forecast)[1] % _OCTAVES if forecast else _OCTAVES


@inlined
def _reference(node: Pointer, band: int) -> Pointer:
    """A young band borrows the nearest mature one, or a forecast that broke would set its own standard."""
    if window_size(child(node, band)) < _MATURE:
        for distance in range(_OCTAVES // 2 + 1):
            for other in ((band + distance) % _OCTAVES, (band - distance) % _OCTAVES):
                if window_size(child(node, other)) >= _MATURE:
                    return child(node, other)
    return child(node, band)


@inlined
def _is_new_time(node: Pointer, time: float) -> bool:
    """Re-issued forecasts share one outcome, which must count once, in whatever order they settle."""
    state, times, matches = _Drift(node), node + _TIMES, 0
    if state.seen == 0 or time > state.latest:
        state.latest = time
    elif not math.isnan(time):
        for place in range(min(state.seen, _REMEMBERED_TIMES)):
            matches += times[place] == time
    if not matches:
        times[state.seen % _REMEMBERED_TIMES] = time
    return not matches


@kernel
def has_drifted(node: Pointer, call: Call, is_set: bool, threshold: float) -> bool:
    """Take in one settled forecast. After an alarm, the errors that follow become the reference."""
    state, jumper = _Drift(node), Jumper(node + _JUMPER)
    is_idle = not is_set and call.forecast == 0 and call.actual == 0
    if is_idle or not _is_new_time(node, call.time):
        return False
    score = call.score if is_set else abs(call.actual - call.forecast)
    band = _band(call.forecast)
    state.block_total += smoothed_p_value(_reference(node, band), score, uniform(-1 - state.seen))
    window_push(node, band, _REFERENCE, score)
    state.seen, state.block_count = state.seen + 1, state.block_count + 1
    is_overdue = call.dated and call.time - state.bet_time >= _BLOCK_MICROS
    if state.block_count < _BLOCK and not is_overdue:
        return False

    fees = (_SET_GROWTH_FEE, _SET_SHRINK_FEE) if is_set else (_GROWTH_FEE, _SHRINK_FEE)
    jumper_bet(jumper, state.block_total / state.block_count, fees[0], fees[1])
    jumper.log_capital = max(jumper.log_capital, 0.0)
    state.block_total, state.block_count, state.bet_time = 0.0, 0, call.time
    if jumper.log_capital < math.log(threshold):
        return False
    jumper_restart(jumper)
    for band in range(BANDS):
        release(node, band)
    return True
