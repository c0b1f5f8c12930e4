"""A ceiling that the series has earned, such as a road's top speed or a wind farm's nameplate.

Each upper knot has a cap, which tracks that quantile of the outcomes whose knot lay above it. Knots go down
to their caps only as far as that has lowered the pinball loss, so a series that grows is left alone.
"""

from streamcp.jit.compiler import inlined
from streamcp.jit.nodes import child
from streamcp.jit.pointers import Pointer, singles
from streamcp.jit.simd import LANES, Lanes, below, clipped, filled, fused, larger, load, store, total
from streamcp.kernels.clip import clip
from streamcp.methods.auto import tuning
from streamcp.methods.auto.grid import (
    MAX_KNOT,
    MEDIAN,
    interpolate,
    loss_weights,
    pinball,
    probabilities,
    step_sizes,
    uncrossed,
)
from streamcp.methods.auto.history import to_single
from streamcp.methods.auto.layout import (
    CAPS,
    HISTORY,
    KNOTS,
    MODELLED,
    Group,
    History,
    Note,
    Prediction,
    group_node,
)
from streamcp.methods.auto.strata import share_of_time, standardised
from streamcp.methods.base.interface import Call, note

_LEVEL_90 = 25


@inlined
def _history(call: Call) -> History:
    return History(child(call.shared, HISTORY))


@inlined
def _caps(call: Call) -> Pointer:
    return singles(child(call.shared, HISTORY) + CAPS)


@inlined
def weigh_caps(call: Call) -> None:
    """In `issue`: how far this forecast's knots go down to their caps. One above them all knows better."""
    if Prediction(call.memo).kind != MODELLED:
        return
    history, kept = _history(call), Note(note(call))
    kept.cap = _caps(call)[_LEVEL_90]
    if call.forecast <= history.scale * _caps(call)[LANES - 1]:
        kept.cap_weight = min(max(tuning.CAP_TRUST * history.cap_gain / (history.cap_stake + 1), 0.0), 1.0)


@inlined
def capped(call: Call, value: float, tail: float) -> float:
    """After `weigh_caps`: an upper quantile, pulled down to its cap but not past the median."""
    weight, prediction = Note(note(call)).cap_weight, Prediction(call.memo)
    if weight == 0:
        return value
    median = prediction.center + prediction.scale * singles(note(call) + KNOTS)[MEDIAN]
    cap = max(_history(call).scale * interpolate(_caps(call), tail, True), median)
    return value - weight * max(value - cap, 0.0)


@inlined
def _caps_as_issued(call: Call) -> Lanes:
    """Nearly so. Outcomes that waited together must not be judged by caps that the first of them lifted."""
    return load(_caps(call)) + float(Note(note(call)).cap - _caps(call)[_LEVEL_90])


@inlined
def _excess(call: Call, knots: Lanes) -> Lanes:
    prediction = Prediction(call.memo)
    stretch, start = _history(call).scale / prediction.scale, prediction.center / prediction.scale
    caps = fused(_caps_as_issued(call), clip(stretch, MAX_KNOT), filled(clip(-start, MAX_KNOT)))
    caps = larger(caps, filled(singles(note(call) + KNOTS)[MEDIAN]))
    return clipped(knots - caps, 0.0, MAX_KNOT) * below(0.5, probabilities())


@inlined
def learn_ceiling(call: Call) -> None:
    """In `learn`, for a `MODELLED` forecast. The caps start at the highest of the first outcomes."""
    history, caps, knots = _history(call), _caps(call), load(note(call) + KNOTS)
    actual, share, unit = to_single(history, call.actual), share_of_time(call), Group(group_node(call)).unit
    if history.cap_count < tuning.CAP_AFTER:
        store(caps, larger(load(caps), filled(actual)) if history.cap_count else filled(actual))
        history.cap_count += share
        return
    excess = _excess(call, knots)
    if not total(excess) > 0:
        return
    step = (
        share
        * to_single(history, unit)
        * tuning.CAP_STEP
        * max(tuning.CAP_AFTER / history.cap_count, tuning.CAP_LEAST)
    )
    short = (probabilities() - 1.0 + below(_caps_as_issued(call), actual)) * below(0.0, excess)
    store(caps, uncrossed(fused(short * step_sizes(), step, load(caps))))
    if total(excess * loss_weights()) > 0:
        score, keep = clip(standardised(call), MAX_KNOT), 1 - share * tuning.CAP_RATE
        gain = (pinball(knots, score) - pinball(knots - excess, score)) * Prediction(call.memo).scale / unit
        gain = share * clip(gain, tuning.WINSOR_LIMIT)
        history.cap_gain, history.cap_stake = (
            keep * history.cap_gain + gain,
            keep * history.cap_stake + abs(gain),
        )
        history.cap_count += share
