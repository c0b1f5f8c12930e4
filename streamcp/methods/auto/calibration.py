"""From a prediction to a distribution: the model's, hedged with split conformal's, steered by feedback.

    model = μ + σ·(quantiles of the scores + a quantile regression on the scale's features)
    split = forecast ± quantiles of the absolute residuals
    knots = w·model + (1 − w)·split, widened while young, + σ·(the hour's offsets)

Everything that is learned here takes a step down its pinball loss. ACI moves the probabilities at which both
windows are read. Each quantile then passes the ceiling, the guard, and where outcomes can lie.
"""

import math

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
    load_halved,
    load_packed,
    scratch,
    store,
    store_halved,
    total,
)
from streamcp.kernels.clip import clip
from streamcp.kernels.regression import nudge_each
from streamcp.methods.auto import tuning
from streamcp.methods.auto.ceiling import capped, learn_ceiling, weigh_caps
from streamcp.methods.auto.changes import is_outdated, is_settling
from streamcp.methods.auto.grid import (
    MAX_KNOT,
    MEDIAN,
    TAILS,
    interpolate,
    logistic_knots,
    loss_weights,
    pinball,
    probabilities,
    sides,
    step_sizes,
    tails,
    uncrossed,
)
from streamcp.methods.auto.guard import GUARDED_TAIL, guarded, judge, open_guard
from streamcp.methods.auto.layout import (
    DISAGREEMENT,
    DRIFTS,
    EXACT,
    EXACT_KNOTS,
    EXACT_SCORES,
    INTERIM,
    KNOTS,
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
    group_node,
    guard_of,
    holiday_of,
    scale_regression,
    terms_of,
)
from streamcp.methods.auto.model import was_fitted
from streamcp.methods.auto.strata import lead_factor, share_of_time, standardised
from streamcp.methods.auto.support import floor_of, on_support
from streamcp.methods.auto.windows import keep_outcome, refresh_windows
from streamcp.methods.base.interface import FALLBACK, WARMING_UP, Call, note, set_bounds
from streamcp.methods.base.quantiles import step_size, supports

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
    if state.reference == 0:
        return model
    size, forecast = state.reference * lead_factor(call), call.forecast
    if Note(note(call)).is_holiday:
        size, forecast = size * holiday_of(call).spread, forecast + holiday_of(call).shift
    split = load(group + RESIDUAL_KNOTS) * min(size / prediction.scale, MAX_KNOT)
    split = split + clip((forecast - prediction.center) / prediction.scale, MAX_KNOT)
    store_halved(note(call) + DISAGREEMENT, model - split)
    weight = Note(note(call)).weight = model_weight(call)
    return model * weight + split * (1 - weight)


@inlined
def _wanted(call: Call, tail: float, is_upper: bool) -> float:
    """The model's quantile, before the guard has seen it."""
    prediction = Prediction(call.memo)
    value = prediction.center + prediction.scale * interpolate(singles(note(call) + KNOTS), tail, is_upper)
    return capped(call, value, tail) if is_upper else value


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
    elif prediction.kind == INTERIM:
        store(knots, logistic_knots() * (1 + tuning.STALE_WIDENING))
    elif prediction.scale > 0:
        store(knots, _hedged(call, departure))
        widening = tuning.YOUNG_WIDENING / (1 + state.blocks) + tuning.STALE_WIDENING * call.stale
        sent = fused(load(knots) - knots[MEDIAN], widening, load(knots))
        if _has_offsets(call):
            # Offsets mostly widen, so where errors have no pattern they would only chase runs of misses.
            applied = tuning.OFFSET_BASE + (1 - tuning.OFFSET_BASE) * model_weight(call)
            sent = fused(load(_hour_offsets(call)), sides() * applied, sent)
        store(knots, uncrossed(sent))
        Note(note(call)).has_knots = state.outcomes >= tuning.FEEDBACK_AFTER and prediction.kind != OVERDUE

    call.n = min(state.outcomes, call.window)
    if Note(note(call)).is_far_lead or not supports(call.n, call.alphas[call.level_count - 1], 2):
        call.status = WARMING_UP
    weigh_caps(call)
    open_guard(call, _wanted(call, GUARDED_TAIL, False), _wanted(call, GUARDED_TAIL, True))
    if (guard_of(call).is_fallback or prediction.kind == INTERIM) and call.status != WARMING_UP:
        call.status = FALLBACK
    _send(call)


@inlined
def _send(call: Call) -> None:
    """The 80% interval is worked out last for its width, unless it was among the levels."""
    has_width = False
    for level in range(call.level_count + 1):
        is_level = level < call.level_count
        if is_level or not has_width:
            tail = call.alphas[level] / 2 if is_level else 0.1
            lower, upper = quantile(call, tail, False), quantile(call, tail, True)
            if is_level:
                set_bounds(call, level, lower, upper)
            if abs(tail - 0.1) < 1e-13:
                call.width, has_width = upper - lower, True


@inlined
def quantile(call: Call, tail: float, is_upper: bool) -> float:
    """After `distribute`: the value with this probability beyond it, at most a half, above or below."""
    if call.n * tail < 2 and not supports(call.n, min(2 * tail, 1 - 1e-6), 2):
        return math.inf if is_upper else -math.inf
    tail = math.floor(tail * 1e12 + 0.5) * 1e-12  # So that 1 − 0.95 is 0.1 / 2.
    value = guarded(call, _wanted(call, tail, is_upper), tail, is_upper)
    return on_support(call, value, 1 - tail if is_upper else tail)


@inlined
def shortfall(call: Call) -> Lanes:
    """In `learn`: minus the gradient of each knot's pinball loss. One below the floor has only misses.

    A miss that only the ceiling caused is for the ceiling to mend. Knots cannot move a capped bound, so they
    would wind up, and be far too wide once it lifts.
    """
    prediction, knots, score = Prediction(call.memo), load(note(call) + KNOTS), standardised(call)
    floor = filled(clip((floor_of(call) - prediction.center) / prediction.scale, MAX_KNOT))
    is_seen, is_upper = below(floor, knots), below(0.5, probabilities())
    rising = below(larger(knots, floor), score) * probabilities() * larger(is_seen, is_upper)
    return fused(below(score, knots) * is_seen, probabilities() - 1.0, rising)


@inlined
def _steer_probabilities(call: Call, short: Lanes) -> None:
    """ACI for each knot."""
    drifts = group_node(call) + DRIFTS
    outward = fused(short, step_size(call, tuning.ACI_STEP), load(drifts)) * sides()
    # At the median, which belongs to both halves, the two limits are equal.
    most_out = tails() * (1 - tuning.LEAST_RATE)
    most_in = fused(tails() * _off_center(), tuning.MOST_INWARD, most_out)
    store(drifts, clipped(outward, most_in * -1.0, most_out) * sides())


@inlined
def _steer_offsets(call: Call, short: Lanes) -> None:
    """Quantile tracking for the hour, and the same step along the scale's features."""
    group, share, change = Group(group_node(call)), share_of_time(call), short * step_sizes()
    slopes, offsets = ensure(group_node(call), OFFSETS, OFFSET_WORDS, 0) + SLOPES, _hour_offsets(call)
    moved = fused(change * sides() * _off_center(), tuning.HOUR_TRACKER_STEP * share, load(offsets))
    store(offsets, clipped(moved, -tuning.MAX_PULL, tuning.MAX_PUSH))
    if was_fitted(call):
        change = change * (tuning.SLOPE_STEP * share * group.pace)
        nudge_each(scale_regression(call), slopes, change, share * tuning.SCALE_FORGETTING)


@inlined
def _steer_hedge(call: Call, short: Lanes, worth: float) -> None:
    """Projected gradient descent on the model's weight, with steps that shrink as AdaGrad's do."""
    state, prediction = calibration_of(call), Prediction(call.memo)
    apart, score = load_halved(note(call) + DISAGREEMENT), clip(standardised(call), MAX_KNOT)
    split = fused(apart, -Note(note(call)).weight, load(note(call) + KNOTS))
    advantage = pinball(split, score) - pinball(split + apart, score)
    gradient = total(short * loss_weights() * apart)
    gradient += tuning.WINNER_SHARE * (advantage - gradient)
    gradient = clip(
        gradient * prediction.scale / (Group(group_node(call)).raw_unit * lead_factor(call)),
        tuning.WINSOR_LIMIT,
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
def calibrate(call: Call) -> bool:
    """In `learn`, after the model has: learn where the outcome fell. Returns whether its score is kept."""
    worth, kept = _count_block(call), Note(note(call))
    kept.has_knots &= not (kept.is_set_aside or is_outdated(call))
    if kept.is_holiday:
        return False
    judge(call)
    if kept.has_knots:
        short = shortfall(call)
        _steer_probabilities(call, short)
        if Prediction(call.memo).kind == MODELLED:
            _steer_offsets(call, short)
            if not is_settling(call):
                _steer_hedge(call, short, worth)
            learn_ceiling(call)
    return keep_outcome(call)
