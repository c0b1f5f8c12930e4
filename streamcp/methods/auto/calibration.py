"""From a prediction to a distribution: the model's, hedged with split conformal's, steered by feedback.

    model = μ + σ·(quantiles of the scores + a quantile regression on the scale's features)
    split = forecast ± quantiles of the absolute residuals
    sent  = w·model + (1 − w)·split, widened while young, + σ·(the lead's and the hour's offsets)

Everything that is learned here takes a step down the pinball loss of what was sent. ACI moves the
probabilities at which both windows are read.
"""

import math

import numpy as np

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, ensure, exists
from streamcp.jit.pointers import Pointer, singles
from streamcp.jit.simd import (
    LANE_WORDS,
    LANES,
    Lanes,
    below,
    clipped,
    constant,
    filled,
    fused,
    larger,
    load,
    load_packed,
    scratch,
    store,
    total,
)
from streamcp.kernels.clip import clip
from streamcp.kernels.regression import nudge_each
from streamcp.methods.auto import tuning
from streamcp.methods.auto.changes import is_outdated
from streamcp.methods.auto.grid import MEDIAN, TAILS, interpolate, probabilities, sides, tails, uncrossed
from streamcp.methods.auto.layout import (
    DISAGREEMENT,
    DRIFTS,
    EXACT,
    EXACT_KNOTS,
    EXACT_SCORES,
    KNOTS,
    LEAD_TRACKERS,
    MODELLED,
    OFFSET_WORDS,
    OFFSETS,
    OVERDUE,
    RESIDUAL_KNOTS,
    SCALE_FEATURES,
    SCORE_KNOTS,
    SLOPES,
    Calibration,
    Group,
    Note,
    Prediction,
    Series,
    calibration_of,
    clock_of,
    group_node,
    lead_node,
    scale_regression,
    terms_of,
)
from streamcp.methods.auto.model import floor_of, share_of_time, standardised, was_fitted
from streamcp.methods.auto.strata import lead_pace
from streamcp.methods.auto.windows import has_residuals, keep_outcome, lead_factor, refresh_windows
from streamcp.methods.base.interface import WARMING_UP, Call, note, set_bounds
from streamcp.methods.base.quantiles import step_size, supports

_MAX_KNOT = 1e15
_TAIL_WEIGHTS = np.gradient(np.log(TAILS[:MEDIAN])) * (TAILS[:MEDIAN] >= 0.01)
loss_weights = constant((np.r_[_TAIL_WEIGHTS, _TAIL_WEIGHTS[::-1]] / _TAIL_WEIGHTS.sum()).tolist())
"""Weighs the knots' pinball losses into the mean Winkler score of the levels up to 98."""
_step_sizes = constant((1 / np.sqrt(np.maximum(TAILS, 0.005))).tolist())
_off_center = constant((1 - 2 * TAILS).tolist())


@inlined
def _hour_offsets(call: Call) -> Pointer:
    return child(group_node(call), OFFSETS) + LANE_WORDS * Prediction(call.memo).hour


@inlined
def _regressed(call: Call) -> Lanes:
    slopes, features = child(group_node(call), OFFSETS) + SLOPES, scratch(LANES)
    store(features, load_packed(terms_of(call) + SCALE_FEATURES))
    even, odd = filled(0.0), filled(0.0)
    for feature in range(0, LANES, 2):
        even = fused(load(slopes + feature * LANE_WORDS), features[feature], even)
        odd = fused(load(slopes + (feature + 1) * LANE_WORDS), features[feature + 1], odd)
    return even + odd


@inlined
def _has_offsets(call: Call) -> bool:
    return Prediction(call.memo).kind == MODELLED and exists(child(group_node(call), OFFSETS))


@inlined
def _starting_weight(state: Calibration) -> float:
    return tuning.LATE_WEIGHT + (tuning.PROMPT_WEIGHT - tuning.LATE_WEIGHT) / math.sqrt(max(state.wait, 1.0))


@inlined
def model_weight(call: Call) -> float:
    state, kind = calibration_of(call), Prediction(call.memo).kind
    if kind != MODELLED:
        return 0.0 if kind == OVERDUE else tuning.UNMODELLED_WEIGHT
    return min(max(_starting_weight(state) + state.hedge, 0.0), 1.0)


@inlined
def _hedged(call: Call, departure: Lanes) -> Lanes:
    group, state, prediction = group_node(call), calibration_of(call), Prediction(call.memo)
    model = load(group + SCORE_KNOTS) + departure
    if _has_offsets(call):
        model = model + _regressed(call)
    if not has_residuals(call):
        return model
    size = min(state.reference * lead_factor(call) / prediction.scale, _MAX_KNOT)
    split = load(group + RESIDUAL_KNOTS) * size + clip(
        (call.forecast - prediction.center) / prediction.scale, _MAX_KNOT
    )
    store(note(call) + DISAGREEMENT, model - split)
    weight = Note(note(call)).weight = model_weight(call)
    return model * weight + split * (1 - weight)


@kernel
def distribute(call: Call, departure: Lanes) -> None:
    """In `issue`, after `predict`: put the knots in the note, and send the bounds.

    `departure` is added to the scores' quantiles, by a method that knows better.
    """
    group, state, prediction = group_node(call), calibration_of(call), Prediction(call.memo)
    knots = singles(note(call) + KNOTS)
    refresh_windows(call)
    if prediction.kind == EXACT and exists(child(group, EXACT_SCORES)):
        store(knots, uncrossed(load(group + EXACT_KNOTS)))
    elif prediction.scale > 0:
        store(knots, _hedged(call, departure))
        widening = (
            tuning.YOUNG_WIDENING / (1 + state.blocks / tuning.YOUNG_BLOCKS)
            + tuning.STALE_WIDENING * call.stale
        )
        sent = fused(load(knots) - knots[MEDIAN], widening + state.spread, load(knots))
        if _has_offsets(call):
            offsets = load(lead_node(call) + LEAD_TRACKERS) + load(_hour_offsets(call))
            sent = fused(
                offsets, sides() * (tuning.OFFSET_BASE + (1 - tuning.OFFSET_BASE) * model_weight(call)), sent
            )
        store(knots, uncrossed(sent))
        Note(note(call)).has_knots = state.outcomes >= tuning.FEEDBACK_AFTER and prediction.kind != OVERDUE

    call.n = min(state.outcomes, call.window)
    if Note(note(call)).is_far_lead or not supports(call.n, call.alphas[call.level_count - 1], 2):
        call.status = WARMING_UP
    for level in range(call.level_count):
        tail = call.alphas[level] / 2
        set_bounds(call, level, quantile(call, tail, False), quantile(call, tail, True))
    call.width = quantile(call, 0.1, True) - quantile(call, 0.1, False)


@inlined
def quantile(call: Call, tail: float, is_upper: bool) -> float:
    """After `distribute`: the value with this probability beyond it, at most a half, above or below."""
    if call.n * tail < 2 and not supports(call.n, min(2 * tail, 1 - 1e-6), 2):
        return math.inf if is_upper else -math.inf
    prediction, series = Prediction(call.memo), Series(call.shared)
    tail = math.floor(tail * 1e12 + 0.5) * 1e-12  # So that 1 − 0.95 is 0.1 / 2.
    value = prediction.center + prediction.scale * interpolate(singles(note(call) + KNOTS), tail, is_upper)
    # No outcome has fallen between zero and here, so leaving zero out would gain nothing.
    reach = min(series.least_positive, tuning.ZERO_REACH * Group(group_node(call)).raw_unit)
    if 0 < value < reach and (1 - tail if is_upper else tail) < series.zero_share:
        return 0.0
    return max(value, floor_of(call))


@inlined
def shortfall(call: Call) -> Lanes:
    """In `learn`: minus the gradient of each knot's pinball loss. One below the floor has only misses."""
    prediction, knots, score = Prediction(call.memo), load(note(call) + KNOTS), standardised(call)
    floor = filled(clip((floor_of(call) - prediction.center) / prediction.scale, _MAX_KNOT))
    is_seen, is_upper = below(floor, knots), below(0.5, probabilities())
    rising = below(larger(knots, floor), score) * probabilities() * larger(is_seen, is_upper)
    return fused(below(score, knots) * is_seen, probabilities() - 1.0, rising)


@inlined
def _steer_probabilities(call: Call, short: Lanes) -> None:
    """ACI for each knot. Those near the median have farther to go, and take larger steps."""
    drifts = group_node(call) + DRIFTS
    state, share = calibration_of(call), share_of_time(call)
    central = tuning.CENTER_STEP * share / (1 + state.wait / tuning.CENTER_WAIT)
    central *= min(state.offered * share / tuning.CENTER_AFTER, 1.0)
    steps = tails() * (2 * central) + step_size(call, tuning.ACI_STEP)
    outward = fused(short, steps, load(drifts)) * sides()
    # At the median, which belongs to both halves, the two limits are equal.
    most_out = tails() * (1 - tuning.LEAST_RATE)
    most_in = fused(tails() * _off_center(), tuning.MOST_INWARD, most_out)
    store(drifts, clipped(outward, most_in * -1.0, most_out) * sides())


@inlined
def _steer_spread(state: Calibration, short: Lanes, worth: float) -> None:
    """A young series that misses too often is widened at once, where ACI would take months."""
    excess = total(short * sides() * loss_weights() * _step_sizes())
    step = tuning.SPREAD_STEP * worth / (1 + state.blocks / tuning.SPREAD_BLOCKS)
    state.spread = min(
        max(state.spread * (1 - worth * tuning.SPREAD_DECAY) + step * excess, 0.0),
        tuning.MAX_SPREAD,
    )


@inlined
def _track(offsets: Pointer, change: Lanes) -> None:
    store(offsets, clipped(load(offsets) + change, -tuning.MAX_PULL, tuning.MAX_PUSH))


@inlined
def _steer_offsets(call: Call, short: Lanes) -> None:
    """Quantile tracking for the lead and the hour, and the same step along the scale's features."""
    group, share, change = Group(group_node(call)), share_of_time(call), short * _step_sizes()
    # An offset is visited once a day, or at every time if that has many leads or the day is unknown.
    day = max(clock_of(call).day_steps * share, tuning.LEAST_DAY)
    change = change * (1 / (1 + calibration_of(call).wait / (tuning.LATE_DAYS * day)))
    slopes = ensure(group_node(call), OFFSETS, OFFSET_WORDS, 0) + SLOPES
    # A young series' quantiles are the least sure, so its trackers move faster.
    hurry = 1 + tuning.YOUNG_HURRY / (1 + group.count * share / tuning.YOUTH)
    outward = change * sides() * _off_center() * hurry
    _track(lead_node(call) + LEAD_TRACKERS, outward * (tuning.LEAD_TRACKER_STEP * lead_pace(group, share)))
    _track(_hour_offsets(call), outward * (tuning.HOUR_TRACKER_STEP * share))
    if was_fitted(call):
        change = change * (tuning.SLOPE_STEP * share * group.pace)
        nudge_each(scale_regression(call), slopes, change, share * tuning.SLOPE_DECAY)


@inlined
def _pinball(knots: Lanes, score: float) -> float:
    excess = filled(score) - knots
    return total(larger(excess * probabilities(), excess * (probabilities() - 1.0)) * loss_weights())


@inlined
def _steer_hedge(call: Call, short: Lanes, worth: float) -> None:
    """Projected gradient descent on the model's weight, with steps that shrink as AdaGrad's do."""
    state, prediction = calibration_of(call), Prediction(call.memo)
    apart, score = load(note(call) + DISAGREEMENT), clip(standardised(call), _MAX_KNOT)
    split = fused(apart, -Note(note(call)).weight, load(note(call) + KNOTS))
    advantage = _pinball(split, score) - _pinball(split + apart, score)
    gradient = total(short * loss_weights() * apart)
    gradient += tuning.WINNER_SHARE * (advantage - gradient)
    gradient = clip(
        gradient * prediction.scale / (Group(group_node(call)).raw_unit * lead_factor(call)),
        tuning.MAX_GRADIENT,
    )
    if gradient == gradient:
        state.hedge_square += worth * (gradient * gradient - tuning.HEDGE_FORGETTING * state.hedge_square)
        step = tuning.HEDGE_STEP * worth / math.sqrt(state.hedge_square + tuning.HEDGE_PRIOR)
        start = _starting_weight(state)
        state.hedge = min(
            max(state.hedge + step * gradient, -start - tuning.HEDGE_SLACK), 1 - start + tuning.HEDGE_SLACK
        )


@inlined
def _count_block(call: Call) -> float:
    """What this outcome is worth. Those that wait together say much the same, so they count as one."""
    state, share = calibration_of(call), share_of_time(call)
    wait = min(Series(call.shared).times - Note(note(call)).times, tuning.MAX_GAP_RATIO * (1 + state.wait))
    if Prediction(call.memo).kind != OVERDUE:
        state.wait += max(share * tuning.GAP_RATE, 1 / (state.offered + 1)) * (wait - state.wait)
    worth = share / max(state.wait, 1.0)
    state.blocks += worth * (Prediction(call.memo).kind != EXACT)
    return worth


@kernel
def calibrate(call: Call) -> None:
    """In `learn`, after the model has: learn from where the outcome fell among the knots, and keep it."""
    worth = _count_block(call)
    if is_outdated(call):
        return
    if Note(note(call)).has_knots:
        short = shortfall(call)
        _steer_probabilities(call, short)
        _steer_spread(calibration_of(call), short, worth)
        if Prediction(call.memo).kind == MODELLED:
            _steer_offsets(call, short)
            _steer_hedge(call, short, worth)
    keep_outcome(call)
