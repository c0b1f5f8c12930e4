"""The regressions for the residual's location and log scale, and how far each is shrunk.

The location has one set of coefficients, to which the hour, the part of the week, the forecast's level
and the lead each add their own offsets. A second pair of regressions reads `x`. What they all predict is
shrunk by how well earlier predictions held up, so that on errors with no pattern the model falls silent.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, exists
from streamcp.jit.pointers import Pointer, singles, words
from streamcp.jit.simd import LANES, Lanes, load, load_halved, load_packed, scratch, store, total
from streamcp.kernels.clip import clip
from streamcp.kernels.regression import (
    coefficients,
    coefficients_at,
    nudge,
    regress,
    uncertainty,
    usual_leverage,
)
from streamcp.methods.auto import tuning
from streamcp.methods.auto.clock import HOURS
from streamcp.methods.auto.features import LocationFeatures, start_coefficients
from streamcp.methods.auto.layout import (
    FIRST_BAND,
    FIRST_PART,
    LOCATION_FEATURES,
    REGRESSIONS,
    SCALE_FEATURES,
    SCALE_REGRESSION,
    X_FEATURES,
    Group,
    Terms,
    regressions_at,
    subset_offsets,
)
from streamcp.methods.base.interface import Call


@inlined
def all_offsets(pair: Pointer, terms: Terms, lead_offsets: Pointer) -> Lanes:
    narrow = load(subset_offsets(pair, terms.hour)) + load(lead_offsets)
    part, band = FIRST_PART + terms.week_part, FIRST_BAND + terms.level_band
    return narrow + load(subset_offsets(pair, part)) + load(subset_offsets(pair, band))


@inlined
def shrinkage(group: Group, cross: float, square: float, start: float) -> float:
    return group.is_fitted * min(
        max((cross + start * tuning.SHRINKAGE_PRIOR) / (square + tuning.SHRINKAGE_PRIOR), 0.0), 1.0
    )


@inlined
def predict_from_x(pair: Pointer, terms: Terms) -> None:
    features = load(words(terms) + X_FEATURES)
    terms.x_shift = terms.x_unit * total(
        (coefficients(pair) + load(subset_offsets(pair, terms.hour))) * features
    )
    terms.x_log_scale = total(coefficients(pair + SCALE_REGRESSION) * features)


@inlined
def predict_shift(
    pair: Pointer, terms: Terms, features: Pointer, group: Group, lead_offsets: Pointer
) -> tuple[float, float]:
    """The residual to expect, in units, and its features' leverage over the usual one."""
    variance = uncertainty(pair, features)
    discount = 1 / (1 + tuning.LEVERAGE_DISCOUNT * variance * variance / (1 + variance))
    terms.discount = discount
    terms.shift = discount * total(coefficients(pair) * load(features))
    terms.interaction = discount * total(all_offsets(pair, terms, lead_offsets) * load(features))
    shift = shrinkage(group, group.shift_cross, group.shift_square, tuning.START_SHIFT_SLOPE) * (
        terms.shift + terms.x_shift
    )
    shift += (
        shrinkage(group, group.interaction_cross, group.interaction_square, tuning.START_SHIFT_SLOPE)
        * terms.interaction
    )
    return shift, (variance + tuning.LEVERAGE_FLOOR) / (usual_leverage(pair) + tuning.LEVERAGE_FLOOR)


@inlined
def predict_scale(pair: Pointer, terms: Terms, group: Group, lead_offsets: Pointer) -> float:
    """The error's size to expect, in units."""
    learned = total(
        (coefficients(pair + SCALE_REGRESSION) + load(lead_offsets))
        * load_packed(words(terms) + SCALE_FEATURES)
    )
    terms.log_scale = terms.starting_log_scale + learned + terms.x_log_scale
    return _exp(shrinkage(group, group.scale_cross, group.scale_square, 1.0) * terms.log_scale)


@inlined
def _exp(log_scale: float) -> float:
    return math.exp(clip(log_scale, tuning.MAX_LOG_SCALE))


@inlined
def _robust_weight(error: float, scale: float) -> float:
    # The interval score is linear in the error, so small and large errors weigh by 1/scale, not its square.
    return 1 / math.sqrt(scale * scale + error * error / tuning.HUBER**2)


@inlined
def learn_shift(
    pair: Pointer,
    terms: Terms,
    lead_offsets: Pointer,
    residual: float,
    scale: float,
    share: float,
    gap: float,
) -> None:
    """Errors within one gap move together, so with late outcomes each counts for less and fades slower."""
    features = scratch(LANES)
    store(features, load_halved(words(terms) + LOCATION_FEATURES))
    error = residual - terms.x_shift - total(coefficients(pair) * load(features))
    left = error - total(all_offsets(pair, terms, lead_offsets) * load(features))
    worth, broad = share / math.sqrt(math.sqrt(gap)), share * tuning.BROAD_STEP / math.sqrt(gap) * left
    # At full weight, one row of absurd features would pin their coefficients for thousands of steps.
    weight = worth * _robust_weight(error, scale) * terms.discount * terms.discount
    regress(pair, features, error, weight, worth * tuning.LOCATION_FORGETTING)
    nudge(pair, subset_offsets(pair, terms.hour), share * tuning.HOUR_STEP * left, share * tuning.HOUR_DECAY)
    for later in (1, HOURS - 1):
        nudge(
            pair,
            subset_offsets(pair, (terms.hour + later) % HOURS),
            share * tuning.HOUR_STEP / 2 * left,
            0.0,
        )
    nudge(pair, subset_offsets(pair, FIRST_PART + terms.week_part), broad, share * tuning.BROAD_DECAY)
    nudge(pair, subset_offsets(pair, FIRST_BAND + terms.level_band), broad, share * tuning.BROAD_DECAY)
    nudge(pair, lead_offsets, tuning.LEAD_STEP / gap * left, tuning.HOUR_DECAY)


@inlined
def _scale_gradient(error: float, log_scale: float) -> float:
    """The gradient of a Laplace likelihood in the log scale."""
    return min((abs(error) + tuning.SCALE_FLOOR) / _exp(log_scale), tuning.MAX_SCALE_SCORE) - 1


@inlined
def learn_scale(
    pair: Pointer, terms: Terms, lead_offsets: Pointer, error: float, scale: float, share: float, gap: float
) -> None:
    features, regression = scratch(LANES), pair + SCALE_REGRESSION
    store(features, load_packed(words(terms) + SCALE_FEATURES))
    now = terms.starting_log_scale + terms.x_log_scale + total(coefficients(regression) * load(features))
    weight, forgetting = (
        share * math.sqrt(min(scale, tuning.WINSOR_LIMIT)),
        share * tuning.SCALE_FORGETTING / math.sqrt(gap),
    )
    regress(regression, features, _scale_gradient(error, now), weight, forgetting)
    if share < 1:  # With one forecast for each time, a lead is only another name for an hour.
        left = _scale_gradient(error, now + total(load(lead_offsets) * load(features)))
        step = tuning.LEAD_SCALE_STEP * (1 - share) / math.sqrt(gap)
        nudge(regression, lead_offsets, step * left, tuning.HOUR_DECAY)


@kernel
def learn_from_x(
    pair: Pointer, terms: Terms, residual: float, error: float, scale: float, share: float
) -> None:
    features, offsets, for_scale = (
        words(terms) + X_FEATURES,
        subset_offsets(pair, terms.hour),
        pair + SCALE_REGRESSION,
    )
    missed = (residual - terms.shift - terms.interaction) / terms.x_unit - total(
        coefficients(pair) * load(features)
    )
    left = missed - total(load(offsets) * load(features))
    weight = share * terms.x_unit * terms.x_unit * _robust_weight(missed * terms.x_unit, scale)
    regress(pair, singles(features), missed, weight, share * tuning.LOCATION_FORGETTING)
    nudge(pair, offsets, share * tuning.HOUR_STEP / 2 * left, share * tuning.HOUR_DECAY)
    now = terms.log_scale - terms.x_log_scale + total(coefficients(for_scale) * load(features))
    regress(for_scale, singles(features), _scale_gradient(error, now), share, share * tuning.SCALE_FORGETTING)


@inlined
def learn_shrinkage(terms: Terms, group: Group, error: float, scale: float, share: float) -> None:
    """Regress what happened on each part of what was predicted, with the other parts as they were sent."""
    group.is_fitted = 1
    weight, keep = share * _robust_weight(error, scale), 1 - share * tuning.SHRINKAGE_RATE * group.pace
    shift, interaction, log_scale = terms.shift + terms.x_shift, terms.interaction, terms.log_scale
    for_shift = (
        error + shrinkage(group, group.shift_cross, group.shift_square, tuning.START_SHIFT_SLOPE) * shift
    )
    for_interaction = (
        error
        + shrinkage(group, group.interaction_cross, group.interaction_square, tuning.START_SHIFT_SLOPE)
        * interaction
    )
    sent = shrinkage(group, group.scale_cross, group.scale_square, 1.0) * log_scale
    for_scale = sent + min((abs(error) + tuning.SCALE_FLOOR) / scale, tuning.MAX_SCALE_SCORE) - 1
    group.shift_cross = keep * group.shift_cross + weight * shift * for_shift
    group.shift_square = keep * group.shift_square + weight * shift * shift
    group.interaction_cross = keep * group.interaction_cross + weight * interaction * for_interaction
    group.interaction_square = keep * group.interaction_square + weight * interaction * interaction
    weight = share * min(scale, 1.0)
    group.scale_cross = keep * group.scale_cross + weight * log_scale * for_scale
    group.scale_square = keep * group.scale_square + weight * log_scale * log_scale


@kernel
def open_regressions(call: Call) -> Pointer:
    if not exists(child(call.shared, REGRESSIONS)):
        start_coefficients(LocationFeatures(coefficients_at(regressions_at(call, REGRESSIONS))))
    return child(call.shared, REGRESSIONS)
