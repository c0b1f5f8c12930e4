"""The regressions for the residual's location and log scale, and how far each is trusted.

The location has one set of coefficients, to which the hour, the part of the week, the forecast's level
and the lead each add their own offsets. A second pair of regressions reads `x`. What they all predict is
shrunk by how well earlier predictions held up, so that on errors with no pattern the model falls silent.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import ensure
from streamcp.jit.pointers import Float32, Int8, Pointer, Struct, singles, words
from streamcp.jit.simd import LANE_WORDS, PACKED_WORDS, Lanes, load, load_packed, scratch, store, total
from streamcp.kernels.regression import (
    REGRESSION_WORDS,
    coefficients,
    nudge,
    regress,
    start_regression,
    uncertainty,
    usual_leverage,
)
from streamcp.methods.auto.clock import HOURS
from streamcp.methods.auto.strata import Group

DAY_PARTS = 4
LEVEL_BANDS = 4

_LOCATION_PRIOR = 0.005
_SCALE_PRIOR = 0.01
_X_PRIOR = 0.01
_LOCATION_FORGETTING = 0.0004
_SCALE_FORGETTING = 0.00015
_HOUR_STEP = 0.3
_NEXT_HOUR_STEP = 0.1
_HOUR_DECAY = 0.002
_X_HOUR_STEP = 0.1
_BROAD_STEP = 0.1
_BROAD_DECAY = 0.0005
_LEAD_STEP = 0.25
_LEAD_DECAY = 0.01
_HUBER = 2.5
_SCALE_CAP = 10.0
_SCALE_FLOOR = 0.003
_TRUST_RATE = 0.001
_TRUST_PRIOR = 20.0
_CAUTION = 0.1
_MAX_LOG_SCALE = 8.0

SCALE_REGRESSION = REGRESSION_WORDS
_OFFSETS = 2 * REGRESSION_WORDS
_FIRST_PART = HOURS
_FIRST_BAND = _FIRST_PART + 2 * DAY_PARTS
_SUBSETS = _FIRST_BAND + LEVEL_BANDS


class Guess(Struct):
    """What was predicted for one forecast, in units and before shrinking. Followed by the features."""

    shift: Float32
    detail: Float32  # The part of the shift that the offsets add.
    x_shift: Float32
    log_scale: Float32
    starting_log_scale: Float32
    x_log_scale: Float32
    caution: Float32  # Near 0 for features unlike any that were seen.
    x_unit: Float32  # What the regression on `x` measures its shift in.
    hour: Int8
    week_part: Int8
    level_band: Int8


LOCATION_FEATURES = Guess.WORDS
SCALE_FEATURES = LOCATION_FEATURES + LANE_WORDS  # Packed.
X_FEATURES = SCALE_FEATURES + PACKED_WORDS


@kernel
def start_regressions(parent: Pointer, link: int, for_x: bool) -> Pointer:
    pair = ensure(parent, link, _OFFSETS + (HOURS if for_x else _SUBSETS) * LANE_WORDS, 0)
    start_regression(pair, _X_PRIOR if for_x else _LOCATION_PRIOR)
    start_regression(pair + SCALE_REGRESSION, _SCALE_PRIOR)
    return pair


@inlined
def _offsets(pair: Pointer, subset: int) -> Pointer:
    return pair + (_OFFSETS + subset * LANE_WORDS)


@inlined
def _all_offsets(pair: Pointer, guess: Guess, lead_offsets: Pointer) -> Lanes:
    narrow = load(_offsets(pair, guess.hour)) + load(lead_offsets)
    part, band = _FIRST_PART + guess.week_part, _FIRST_BAND + guess.level_band
    return narrow + load(_offsets(pair, part)) + load(_offsets(pair, band))


@inlined
def _trust(group: Group, cross: float, square: float, start: float) -> float:
    return group.maturity * min(max((cross + start * _TRUST_PRIOR) / (square + _TRUST_PRIOR), 0.0), 1.0)


@inlined
def guess_from_x(pair: Pointer, guess: Guess) -> None:
    features = load(words(guess) + X_FEATURES)
    guess.x_shift = guess.x_unit * total((coefficients(pair) + load(_offsets(pair, guess.hour))) * features)
    guess.x_log_scale = total(coefficients(pair + SCALE_REGRESSION) * features)


@inlined
def guess_shift(pair: Pointer, guess: Guess, group: Group, lead_offsets: Pointer) -> tuple[float, float]:
    """The residual to expect, in units, and how unfamiliar its features are; 1 is usual."""
    features = words(guess) + LOCATION_FEATURES
    doubt = uncertainty(pair, singles(features))
    caution = 1 / (1 + _CAUTION * doubt * doubt / (1 + doubt))
    guess.caution = caution
    guess.shift = caution * total(coefficients(pair) * load(features))
    guess.detail = caution * total(_all_offsets(pair, guess, lead_offsets) * load(features))
    shift = _trust(group, group.shift_cross, group.shift_square, 0.5) * (guess.shift + guess.x_shift)
    shift += _trust(group, group.detail_cross, group.detail_square, 0.5) * guess.detail
    return shift, (doubt + 1e-3) / (usual_leverage(pair) + 1e-3)


@inlined
def guess_scale(pair: Pointer, guess: Guess, group: Group) -> float:
    """The error's size to expect, in units."""
    learned = total(coefficients(pair + SCALE_REGRESSION) * load_packed(words(guess) + SCALE_FEATURES))
    guess.log_scale = guess.starting_log_scale + learned + guess.x_log_scale
    return _exp(_trust(group, group.scale_cross, group.scale_square, 1.0) * guess.log_scale)


@inlined
def _exp(log_scale: float) -> float:
    return math.exp(min(max(log_scale, -_MAX_LOG_SCALE), _MAX_LOG_SCALE))


@inlined
def _robust_weight(error: float, scale: float) -> float:
    # The interval score is linear in the error, so small and large errors weigh by 1/scale, not its square.
    return 1 / math.sqrt(scale * scale + error * error / _HUBER**2)


@inlined
def learn_shift(
    pair: Pointer,
    guess: Guess,
    lead_offsets: Pointer,
    residual: float,
    scale: float,
    share: float,
    gap: float,
) -> None:
    """Errors within one gap move together, so with late outcomes each counts for less and fades slower."""
    features = words(guess) + LOCATION_FEATURES
    error = residual - guess.x_shift - total(coefficients(pair) * load(features))
    left = error - total(_all_offsets(pair, guess, lead_offsets) * load(features))
    worth, broad = share / math.sqrt(math.sqrt(gap)), share * _BROAD_STEP / math.sqrt(gap) * left
    # At full weight, one row of absurd features would pin their coefficients for thousands of steps.
    weight = worth * _robust_weight(error, scale) * guess.caution * guess.caution
    regress(pair, singles(features), error, weight, worth * _LOCATION_FORGETTING)
    nudge(pair, _offsets(pair, guess.hour), share * _HOUR_STEP * left, share * _HOUR_DECAY)
    for later in (1, HOURS - 1):
        nudge(pair, _offsets(pair, (guess.hour + later) % HOURS), share * _NEXT_HOUR_STEP * left, 0.0)
    nudge(pair, _offsets(pair, _FIRST_PART + guess.week_part), broad, share * _BROAD_DECAY)
    nudge(pair, _offsets(pair, _FIRST_BAND + guess.level_band), broad, share * _BROAD_DECAY)
    nudge(pair, lead_offsets, _LEAD_STEP / gap * left, _LEAD_DECAY)


@inlined
def _surprise(error: float, log_scale: float) -> float:
    """The gradient of a Laplace likelihood in the log scale."""
    return min((abs(error) + _SCALE_FLOOR) / _exp(log_scale), _SCALE_CAP) - 1


@inlined
def learn_scale(pair: Pointer, guess: Guess, error: float, scale: float, share: float, gap: float) -> None:
    features, regression = scratch(), pair + SCALE_REGRESSION
    store(features, load_packed(words(guess) + SCALE_FEATURES))
    now = guess.starting_log_scale + guess.x_log_scale + total(coefficients(regression) * load(features))
    weight, forgetting = share * math.sqrt(min(scale, 4.0)), share * _SCALE_FORGETTING / math.sqrt(gap)
    regress(regression, features, _surprise(error, now), weight, forgetting)


@kernel
def learn_from_x(
    pair: Pointer, guess: Guess, residual: float, error: float, scale: float, share: float
) -> None:
    features, offsets, for_scale = (
        words(guess) + X_FEATURES,
        _offsets(pair, guess.hour),
        pair + SCALE_REGRESSION,
    )
    missed = (residual - guess.shift - guess.detail) / guess.x_unit - total(
        coefficients(pair) * load(features)
    )
    left = missed - total(load(offsets) * load(features))
    weight = share * guess.x_unit * guess.x_unit * _robust_weight(missed * guess.x_unit, scale)
    regress(pair, singles(features), missed, weight, share * _LOCATION_FORGETTING)
    nudge(pair, offsets, share * _X_HOUR_STEP * left, share * _HOUR_DECAY)
    now = guess.log_scale - guess.x_log_scale + total(coefficients(for_scale) * load(features))
    regress(for_scale, singles(features), _surprise(error, now), share, share * _SCALE_FORGETTING)


@inlined
def learn_trust(guess: Guess, group: Group, error: float, scale: float, share: float) -> None:
    """Regress what happened on each part of what was predicted, with the other parts as they were sent."""
    weight, keep = share * _robust_weight(error, scale), 1 - share * _TRUST_RATE * group.pace
    shift, detail, log_scale = guess.shift + guess.x_shift, guess.detail, guess.log_scale
    for_shift = error + _trust(group, group.shift_cross, group.shift_square, 0.5) * shift
    for_detail = error + _trust(group, group.detail_cross, group.detail_square, 0.5) * detail
    sent = _trust(group, group.scale_cross, group.scale_square, 1.0) * log_scale
    for_scale = sent + min((abs(error) + _SCALE_FLOOR) / scale, _SCALE_CAP) - 1
    group.shift_cross = keep * group.shift_cross + weight * shift * for_shift
    group.shift_square = keep * group.shift_square + weight * shift * shift
    group.detail_cross = keep * group.detail_cross + weight * detail * for_detail
    group.detail_square = keep * group.detail_square + weight * detail * detail
    weight = share * min(scale, 1.0)
    group.scale_cross = keep * group.scale_cross + weight * log_scale * for_scale
    group.scale_square = keep * group.scale_square + weight * log_scale * log_scale
