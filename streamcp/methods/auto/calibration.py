"""From a prediction to bounds: quantiles of the standardised errors, kept honest by feedback.

Each tail of each level has an ACI controller on the group's scores. Each lead and each hour of the day
then moves its own bound out after a miss and in after a hit, which is quantile tracking. The same step
along the scale's features is a quantile regression, which bends each tail to the situation.

Tail 2i is level i's lower and 2i + 1 its upper. A reach is how far out a bound lies, in scales.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, ensure, exists
from streamcp.jit.pointers import Pointer
from streamcp.jit.simd import LANE_WORDS, load, load_packed, total
from streamcp.kernels.histogram import histogram_push, histogram_replace, histogram_select, histogram_size
from streamcp.kernels.regression import nudge
from streamcp.methods.auto.clock import HOURS
from streamcp.methods.auto.layout import (
    BENDS,
    EXACT,
    EXACT_SCORES,
    GROUP_WORDS,
    HOUR_TRACKERS,
    LEAD_TRACKERS,
    MODELLED,
    SCALE_FEATURES,
    SCORES,
    Group,
    Prediction,
    group_node,
    lead_node,
    scale_regression,
    terms_of,
)
from streamcp.methods.auto.model import floor_of, share_of_time, standardised, was_fitted
from streamcp.methods.auto.strata import lead_pace
from streamcp.methods.base.interface import WARMING_UP, Call, miss, set_bounds
from streamcp.methods.base.quantiles import step_size, supports

DEFAULT_STEP = 0.0005
_LEAD_STEP = 0.002
_HOUR_STEP = 0.006
_YOUNG_HURRY = 3.0
_YOUTH = 500.0
_BEND_STEP = 0.04
_BEND_DECAY = 0.0001
_SPELL_RANKS = 0.1
_SCORES_PER_TIME = 2.0
_WILD_SCORE = 8.0
_UNTHINNED = 0.1
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_LEAST_RATE = 0.125  # Of the target. Lower, and one absurd score would set the bound.
_MOST_RATE = 3.0
_MAX_PULL = 0.04  # An hour or lead that covers too often gives little of that back.
_MAX_PUSH = 20.0
_STILL_SHARE = 4


@inlined
def _is_supported(call: Call, scores: Pointer) -> bool:
    return supports(histogram_size(scores), call.alphas[call.level_count - 1], 2)


@inlined
def scores_of(call: Call) -> Pointer:
    """The scores behind this forecast. Exact predictions use their own once they have enough."""
    still = child(group_node(call), EXACT_SCORES)
    if Prediction(call.memo).kind == EXACT and _is_supported(call, still):
        return still
    return child(group_node(call), SCORES)


@inlined
def _drifts(call: Call) -> Pointer:
    """Each tail's miss rate less its target."""
    return group_node(call) + (
        GROUP_WORDS + (2 * call.level_count if Prediction(call.memo).kind == EXACT else 0)
    )


@inlined
def tail_rate(call: Call, tail: int) -> float:
    """The share of scores to leave beyond this bound now."""
    rate = float(call.alphas[tail >> 1] / 2 + _drifts(call)[tail])
    # Correlated scores say less about the tails than their number suggests.
    return max(rate - _SPELL_RANKS * Group(group_node(call)).correlation_time / (call.n + 1), rate / 2)


@inlined
def pooled_reach(call: Call, scores: Pointer, tail: int) -> float:
    rank = max(int((call.n + 1) * tail_rate(call, tail) + 1e-9), 1)
    return histogram_select(scores, call.n + 1 - rank) if tail & 1 else -histogram_select(scores, rank)


@inlined
def start_bounds(call: Call, scores: Pointer) -> None:
    call.n = histogram_size(scores)
    if not _is_supported(call, scores):
        call.status = WARMING_UP


@inlined
def _hour_trackers(call: Call) -> Pointer:
    return child(group_node(call), HOUR_TRACKERS) + 2 * call.level_count * Prediction(call.memo).hour


@inlined
def _bend_weights(call: Call, tail: int) -> Pointer:
    return child(group_node(call), BENDS) + tail * LANE_WORDS


@inlined
def _adjustment(call: Call, tail: int) -> float:
    """What the lead, the hour and the situation add to a reach."""
    bend = total(load(_bend_weights(call, tail)) * load_packed(terms_of(call) + SCALE_FEATURES))
    return float(lead_node(call)[LEAD_TRACKERS + tail] + _hour_trackers(call)[tail] + bend)


@inlined
def send(call: Call, level: int, below: float, above: float) -> None:
    """Set a level's bounds from its two reaches."""
    prediction = Prediction(call.memo)
    if prediction.kind == MODELLED and exists(child(group_node(call), HOUR_TRACKERS)):
        below += _adjustment(call, 2 * level)
        above += _adjustment(call, 2 * level + 1)
    if below + above < 0:
        below, above = (below - above) / 2, (above - below) / 2
    floor = floor_of(call)
    lower, upper = prediction.center - prediction.scale * below, prediction.center + prediction.scale * above
    set_bounds(call, level, max(lower, floor), max(upper, floor))


@inlined
def send_pooled(call: Call, scores: Pointer) -> None:
    """Set every level's bounds from all the scores."""
    for level in range(call.level_count):
        if call.status == WARMING_UP and not supports(call.n, call.alphas[level], 2):
            set_bounds(call, level, -math.inf, math.inf)
        else:
            send(
                call, level, pooled_reach(call, scores, 2 * level), pooled_reach(call, scores, 2 * level + 1)
            )


@inlined
def tail_miss(call: Call, tail: int) -> int:
    return miss(call.missed, tail >> 1) & (bool(call.actual > call.bounds[tail | 1]) == (tail & 1))


@inlined
def _track(tracker: Pointer, tail: int, change: float) -> None:
    tracker[tail] = min(max(tracker[tail] + change, -_MAX_PULL), _MAX_PUSH)


@kernel
def _steer(call: Call, tail: int, excess: float, bends: bool) -> None:
    """Act on a tail's miss, less what was expected or counted before."""
    if not supports(call.n, call.alphas[tail >> 1], 2):
        return
    target, drifts, kind = call.alphas[tail >> 1] / 2, _drifts(call), Prediction(call.memo).kind
    # Sure hits must not be spent on misses later, so exact predictions never rise above their target.
    highest = target if kind == EXACT else min(_MOST_RATE * target, 0.5)
    rate = target + drifts[tail] - step_size(call, DEFAULT_STEP) * excess
    drifts[tail] = min(max(rate, _LEAST_RATE * target), highest) - target
    if kind == MODELLED and (excess > 0 or call.bounds[tail | 1] != 0):
        change, share, group = excess / math.sqrt(target), share_of_time(call), Group(group_node(call))
        # A young series' quantiles are the least sure, so its trackers move faster.
        hurried = change * (1 + _YOUNG_HURRY / (1 + group.count * share / _YOUTH))
        _track(lead_node(call) + LEAD_TRACKERS, tail, _LEAD_STEP * lead_pace(group, share) * hurried)
        _track(_hour_trackers(call), tail, _HOUR_STEP * share * hurried)
        if bends:
            step = _BEND_STEP * share * group.pace * change
            nudge(scale_regression(call), _bend_weights(call, tail), step, share * _BEND_DECAY)


@inlined
def _is_sampled(call: Call, score: float) -> bool:
    """In `learn`: whether to keep this score.

    The forecasts for one time miss together, so a window of them all would span only a few days. Once
    it is partly filled, about two per time are kept. The golden ratio spreads those evenly over the leads.
    A run of wild scores, as when a meter fails and outcomes are late, is one event and is kept once.
    """
    group = Group(group_node(call))
    was_wild, group.was_wild = group.was_wild, abs(score) > _WILD_SCORE
    if was_wild and group.was_wild:
        return False
    if histogram_size(child(group_node(call), SCORES)) < call.window * _UNTHINNED:
        return True
    return group.count * _GOLDEN_RATIO % 1 < _SCORES_PER_TIME * share_of_time(call)


@inlined
def _stand_in(count: int) -> float:
    """A typical score, from a logistic of mean size 1, so that a series that starts still can warm up.

    Its own scores are zeros, which would make the intervals too narrow once it moves.
    """
    share = (count + 1) * _GOLDEN_RATIO % 1
    return math.log(share / (1 - share)) / math.log(4)


@kernel
def calibrate(call: Call) -> None:
    """In `learn`, after the model has: steer by the hits and misses, and keep the score."""
    group, score, kind = group_node(call), standardised(call), Prediction(call.memo).kind
    if kind == MODELLED:
        ensure(group, HOUR_TRACKERS, HOURS * 2 * call.level_count, 0)
        ensure(group, BENDS, LANE_WORDS * 2 * call.level_count, 0)
    for tail in range(2 * call.level_count):
        if math.isfinite(call.bounds[tail]):
            _steer(call, tail, tail_miss(call, tail) - call.alphas[tail >> 1] / 2, was_fitted(call))
    is_warming = not _is_supported(call, child(group, SCORES))
    is_exact = kind == EXACT or Prediction(call.memo).scale == 0
    if is_exact and is_warming:
        histogram_push(group, SCORES, call.window, _stand_in(histogram_size(child(group, SCORES))))
    elif not is_exact and (is_warming or _is_sampled(call, score)):
        call.ticket = histogram_push(group, SCORES, call.window, score)
    if kind == EXACT:
        limit = min(call.window, max(call.window // _STILL_SHARE, int(2 / call.alphas[call.level_count - 1])))
        call.ticket = histogram_push(group, EXACT_SCORES, limit, score)


@kernel
def recalibrate(call: Call) -> None:
    """In `revise`: replace the score, and take back a miss that has become a hit, or the reverse."""
    scores = child(group_node(call), EXACT_SCORES if Prediction(call.memo).kind == EXACT else SCORES)
    old_side = histogram_replace(scores, call.ticket, standardised(call)) if call.ticket else 0
    for tail in range(2 * call.level_count):
        # If the old score is not in the window, each side takes back half of its miss.
        before = miss(call.missed_before, tail >> 1) * (1 + (old_side if tail & 1 else -old_side)) / 2
        now = tail_miss(call, tail)
        if now != before and (old_side or miss(call.missed ^ call.missed_before, tail >> 1)):
            _steer(call, tail, now - before, False)
