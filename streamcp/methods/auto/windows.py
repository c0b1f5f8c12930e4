"""A group's three windows of past errors, and their quantiles on the grid.

`SCORES` holds (actual − μ)/σ, each with the μ and σ that were issued. `RESIDUALS` holds the absolute errors
of the forecast as given, which is split conformal. `EXACT_SCORES` holds the scores of point masses.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, exists
from streamcp.jit.pointers import Pointer, singles
from streamcp.jit.simd import LANES
from streamcp.kernels.histogram import (
    histogram_push,
    histogram_select,
    histogram_size,
)
from streamcp.kernels.size_window import size_push
from streamcp.methods.auto import tuning
from streamcp.methods.auto.changes import is_outdated
from streamcp.methods.auto.grid import MEDIAN, SIDES, TAILS
from streamcp.methods.auto.guard import radius_among, residual_count, tame_count
from streamcp.methods.auto.layout import (
    DRIFTS,
    EXACT,
    EXACT_KNOTS,
    EXACT_SCORES,
    INTERIM,
    RESIDUAL_KNOTS,
    RESIDUALS,
    SCORE_KNOTS,
    SCORES,
    Group,
    Note,
    Prediction,
    Series,
    calibration_of,
    group_node,
)
from streamcp.methods.auto.strata import lead_factor, share_of_time, standardised
from streamcp.methods.base.interface import Call, note

_GOLDEN_RATIO = (1 + 5**0.5) / 2
_LEAST_TAIL = 1e-5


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
    scores, exact = child(group, SCORES), child(group, EXACT_SCORES)
    count, state.unread = histogram_size(scores), 0
    prior = math.exp(-state.blocks / tuning.SHAPE_PRIOR) if count else 1.0
    # The hedge leaves out an excursion's wild residuals, and waits for those of a former size to go.
    tame = tame_count(call)
    state.reference = Group(group).raw_unit
    has_residuals = tame > 0 and state.residuals >= state.former_until and state.reference > 0
    residual_prior = tuning.RESIDUAL_PRIOR / (tuning.RESIDUAL_PRIOR + state.blocks)
    for knot in range(LANES):
        side = SIDES[min(knot, MEDIAN - 1)] if knot == MEDIAN else SIDES[knot]
        tail = min(max(TAILS[knot] - side * singles(group + DRIFTS)[knot], _LEAST_TAIL), 1 - _LEAST_TAIL)
        score, usual = _quantile(scores, tail, side), side * _logistic(tail)
        if _rank(count, tail) == 0:
            score = side * max(side * score, side * usual)
        score += prior * (usual - score)
        singles(group + SCORE_KNOTS)[knot] = score
        size, outer = usual, min(tail, 1 - tail)
        if has_residuals:
            size = radius_among(call, tame, outer) / state.reference
            size = min(size, tuning.REACH / math.sqrt(outer)) * (side if tail < 0.5 else -side)
            size += residual_prior * (usual - size)
        singles(group + RESIDUAL_KNOTS)[knot] = size
        if exists(exact):
            is_known = (
                _rank(histogram_size(exact), TAILS[knot]) > 0
                or histogram_size(exact) >= tuning.RESIDUAL_WINDOW
            )
            singles(group + EXACT_KNOTS)[knot] = _quantile(exact, TAILS[knot], side) if is_known else usual


@inlined
def refresh_windows(call: Call) -> None:
    """In `issue`. A forecast that is not kept leaves them to be read again, as if it had not come."""
    if calibration_of(call).unread < 0:
        read_windows(call)
        calibration_of(call).unread -= not call.kept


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
def _keep_residual(call: Call) -> None:
    group, state, limit = group_node(call), calibration_of(call), min(call.window, tuning.RESIDUAL_WINDOW)
    wild = residual_count(call) - tame_count(call)
    size_push(group, RESIDUALS, limit, min(abs(call.actual - call.forecast) / lead_factor(call), 1e300))
    state.residuals += 1
    if Note(note(call)).is_set_aside and Group(group).direction > 0:
        # The first to be set aside comes after those that confirmed the run.
        state.wild, state.wild_until = max(wild + 1, tuning.CONFIRMING_RUN), state.residuals + limit


@kernel
def keep_outcome(call: Call) -> bool:
    """In `learn`. Returns whether the score was kept. Of a run of wild scores, only the first is."""
    group, state, score = group_node(call), calibration_of(call), standardised(call)
    prediction, is_kept = Prediction(call.memo), False
    was_wild, state.was_wild = state.was_wild, abs(score) > tuning.WILD_SCORE
    if not _is_sampled(call):
        return False
    if not (Series(call.shared).stuck or (prediction.kind == EXACT and score == 0)):
        _keep_residual(call)
    if Note(note(call)).is_set_aside or is_outdated(call) or prediction.kind == INTERIM:
        if state.unread < 0:
            read_windows(call)
        return False
    state.outcomes += 1
    if prediction.kind == EXACT:
        histogram_push(group, EXACT_SCORES, min(call.window, tuning.RESIDUAL_WINDOW), score)
    elif prediction.scale > 0 and not (was_wild and state.was_wild):
        histogram_push(group, SCORES, call.window, score)
        is_kept = True
    state.unread += state.unread >= 0
    if not 0 <= state.unread <= min(state.outcomes * tuning.UNREAD_SHARE, tuning.MOST_UNREAD):
        read_windows(call)
    return is_kept
