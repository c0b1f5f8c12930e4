"""A group's three windows of past errors, and their quantiles on the grid.

`SCORES` holds (actual − μ)/σ, each with the μ and σ that were issued. `RESIDUALS` holds the absolute errors
of the forecast as given, which is split conformal. `EXACT_SCORES` holds the scores of point masses.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, exists, release
from streamcp.jit.pointers import Pointer, singles
from streamcp.jit.simd import LANES
from streamcp.kernels.histogram import (
    FINEST,
    histogram_push,
    histogram_select,
    histogram_size,
)
from streamcp.methods.auto import tuning
from streamcp.methods.auto.grid import MEDIAN, SIDES, TAILS
from streamcp.methods.auto.layout import (
    DRIFTS,
    EXACT,
    EXACT_KNOTS,
    EXACT_SCORES,
    RESIDUAL_KNOTS,
    RESIDUALS,
    SCORE_KNOTS,
    SCORES,
    Group,
    Lead,
    Prediction,
    Series,
    calibration_of,
    group_node,
    lead_node,
)
from streamcp.methods.auto.model import share_of_time, standardised
from streamcp.methods.base.interface import Call

_GOLDEN_RATIO = (1 + 5**0.5) / 2
_LEAST_TAIL = 1e-5
_MAX_RATIO = 2.0**15
_MAX_DRIFT = 2.0**7  # Of the raw unit from the reference, so that sizes stay within the histogram's range.


@inlined
def lead_factor(call: Call) -> float:
    """The size of this lead's raw residuals. It is 1 where a lead is only another name for a time of day."""
    apart = Prediction(call.memo).by_lead or Lead(lead_node(call)).count == 0
    weight = 1.0 if apart else min(Series(call.shared).extra_forecasts, 1.0)
    return max(1 + weight * Lead(lead_node(call)).raw_excess, 1e-6)


@inlined
def _folded_residual(call: Call) -> float:
    """The residual's size as a score, positive above the reference and negative below, for log bins."""
    size = abs(call.actual - call.forecast) / lead_factor(call) / calibration_of(call).reference
    ratio = min(size, _MAX_RATIO) if size > 0.5 / _MAX_RATIO else 0.5 / _MAX_RATIO
    return (ratio - 1 if ratio > 1 else 1 - 1 / ratio) * FINEST


@inlined
def _unfolded(score: float) -> float:
    ratio = 1 + abs(score) / FINEST
    return ratio if score > 0 else 1 / ratio if ratio < _MAX_RATIO else 0.0


@inlined
def _logistic(tail: float) -> float:
    """The value with this probability above it, in a logistic distribution of mean size 1."""
    return math.log(1 / tail - 1) / math.log(4)


@inlined
def _rank(count: int, tail: float) -> int:
    """The conformal rank from the outside, which is 0 if there are too few scores."""
    return min(int((count + 1) * tail + 1e-4), count)


@inlined
def _quantile(window: Pointer, tail: float, side: float) -> float:
    count = histogram_size(window)
    rank = max(_rank(count, tail), 1)
    return histogram_select(window, count + 1 - rank if side > 0 else rank) if count else 0.0


@kernel
def read_windows(call: Call) -> None:
    """Work out the knots at the probabilities that ACI now asks for."""
    group, state = group_node(call), calibration_of(call)
    scores, residuals, exact = child(group, SCORES), child(group, RESIDUALS), child(group, EXACT_SCORES)
    count, state.unread = histogram_size(scores), 0
    prior = math.exp(-state.blocks / tuning.SHAPE_PRIOR) if count else 1.0
    residual_prior = tuning.RESIDUAL_PRIOR / (tuning.RESIDUAL_PRIOR + state.blocks)
    usual_size = Group(group).raw_unit / state.reference if state.reference > 0 else 0.0
    for knot in range(LANES):
        side = SIDES[min(knot, MEDIAN - 1)] if knot == MEDIAN else SIDES[knot]
        tail = min(max(TAILS[knot] - side * singles(group + DRIFTS)[knot], _LEAST_TAIL), 1 - _LEAST_TAIL)
        score, usual = _quantile(scores, tail, side), side * _logistic(tail)
        if _rank(count, tail) == 0:
            score = side * max(side * score, side * usual)
        score += prior * (usual - score)
        singles(group + SCORE_KNOTS)[knot] = score
        size = _unfolded(_quantile(residuals, 2 * min(tail, 1 - tail), 1.0))
        size *= side if tail < 0.5 else -side
        size += residual_prior * (usual * usual_size - size)
        singles(group + RESIDUAL_KNOTS)[knot] = size
        if exists(exact):
            is_known = (
                _rank(histogram_size(exact), TAILS[knot]) > 0 or histogram_size(exact) >= tuning.EXACT_WINDOW
            )
            singles(group + EXACT_KNOTS)[knot] = _quantile(exact, TAILS[knot], side) if is_known else usual


@inlined
def refresh_windows(call: Call) -> None:
    if calibration_of(call).unread < 0:
        read_windows(call)


@inlined
def has_residuals(call: Call) -> bool:
    """False while the window of residuals fills again, after a change of unit."""
    count = histogram_size(child(group_node(call), RESIDUALS))
    return count >= max(min(calibration_of(call).kept, tuning.LEAST_RESIDUALS, call.window), 1)


@inlined
def _is_sampled(call: Call) -> bool:
    """The forecasts for one time miss together, so a window of them all would span only a few days. Once it
    is partly filled, a few per time are kept. The golden ratio spreads those evenly over the leads."""
    state = calibration_of(call)
    state.offered += 1
    if state.outcomes < call.window * tuning.UNTHINNED:
        return True
    return state.offered * _GOLDEN_RATIO % 1 < tuning.SCORES_PER_TIME * share_of_time(call)


@inlined
def _keep(call: Call, score: float) -> None:
    group, state = group_node(call), calibration_of(call)
    raw_unit = Group(group).raw_unit
    if not raw_unit / _MAX_DRIFT < state.reference < raw_unit * _MAX_DRIFT:
        release(group, RESIDUALS)
        state.reference, state.unread = raw_unit, -1
    histogram_push(group, SCORES, call.window, score)
    histogram_push(group, RESIDUALS, min(call.window, tuning.RESIDUAL_WINDOW), _folded_residual(call))
    state.kept += 1


@kernel
def keep_outcome(call: Call) -> None:
    """In `learn`. A run of wild scores, as when a meter fails and outcomes are late, is kept once."""
    group, state, score = group_node(call), calibration_of(call), standardised(call)
    was_wild, state.was_wild = state.was_wild, abs(score) > tuning.WILD_SCORE
    if not _is_sampled(call):
        return
    state.outcomes += 1
    if Prediction(call.memo).kind == EXACT:
        histogram_push(group, EXACT_SCORES, min(call.window, tuning.EXACT_WINDOW), score)
    elif Prediction(call.memo).scale > 0 and Group(group).raw_unit > 0 and not (was_wild and state.was_wild):
        _keep(call, score)
    state.unread += state.unread >= 0
    if not 0 <= state.unread <= min(state.outcomes * tuning.UNREAD_SHARE, tuning.MOST_UNREAD):
        read_windows(call)
