"""A distribution as its quantiles at 32 fixed probabilities, which fill one SIMD vector.

Whatever `auto` calibrates, it calibrates on this grid. Levels and quantiles are read off it afterwards, so
they cost no state. The median appears twice, once for each half.
"""

import math

import numpy as np

from streamcp.jit.compiler import inlined
from streamcp.jit.pointers import Pointer
from streamcp.jit.simd import LANES, Lanes, constant, filled, larger, rising_outwards, total

_LOWER_HALF = (
    0.0005,
    0.001,
    0.0025,
    0.005,
    0.01,
    0.025,
    0.05,
    0.075,
    0.1,
    0.15,
    0.2,
    0.25,
    0.3,
    0.35,
    0.4,
    0.5,
)
TAILS = np.array([*_LOWER_HALF, *reversed(_LOWER_HALF)])
"""The probability beyond each knot, on its own side."""
MEDIAN = LANES // 2
SIDES = np.repeat([-1.0, 1.0], MEDIAN)
PROBABILITIES = np.where(SIDES < 0, TAILS, 1 - TAILS)

tails, sides, probabilities = (
    constant(TAILS.tolist()),
    constant(SIDES.tolist()),
    constant(PROBABILITIES.tolist()),
)
MAX_KNOT = 1e15
_TAIL_WEIGHTS = np.gradient(np.log(TAILS[:MEDIAN])) * (TAILS[:MEDIAN] >= 0.01)
loss_weights = constant((np.r_[_TAIL_WEIGHTS, _TAIL_WEIGHTS[::-1]] / _TAIL_WEIGHTS.sum()).tolist())
"""Weighs the knots' pinball losses into the mean Winkler score of the levels up to 98."""
step_sizes = constant((1 / np.sqrt(np.maximum(TAILS, 0.005))).tolist())
logistic_knots = constant((SIDES * np.log(1 / TAILS - 1) / np.log(4)).tolist())
"""Those of a logistic distribution of mean size 1."""
_PER_STEP = 1 / np.diff(_LOWER_HALF)
_EXTRAPOLATED_FROM = 2
_TICKS = round(1 / _LOWER_HALF[0])  # Every knot's tail is a whole number of these parts of 1.
_KNOTS_BELOW = np.searchsorted(np.round(TAILS[:MEDIAN] * _TICKS), np.arange(_TICKS // 2 + 1))


@inlined
def uncrossed(knots: Lanes) -> Lanes:
    """Move each knot out as far as those nearer the median."""
    return rising_outwards(knots * sides()) * sides()


@inlined
def pinball(knots: Lanes, score: float) -> float:
    excess = filled(score) - knots
    return total(larger(excess * probabilities(), excess * (probabilities() - 1.0)) * loss_weights())


@inlined
def interpolate(knots: Pointer, tail: float, is_upper: bool) -> float:
    """The quantile with this probability beyond it: linear between float32 knots, exponential past them."""
    first, inward = (LANES - 1, -1) if is_upper else (0, 1)
    if tail < TAILS[0] - 1e-12:
        rise = np.float64(knots[first]) - np.float64(knots[first + _EXTRAPOLATED_FROM * inward])
        return float(
            knots[first] + rise * math.log(TAILS[0] / tail) / math.log(TAILS[_EXTRAPOLATED_FROM] / TAILS[0])
        )
    place = _KNOTS_BELOW[min(max(int(tail * _TICKS), 0), _TICKS // 2)]
    place = max(place + (np.float32(TAILS[place]) < np.float32(tail)), 1)
    outer, inner = np.float64(knots[first + (place - 1) * inward]), np.float64(knots[first + place * inward])
    share = min((tail - TAILS[place - 1]) * _PER_STEP[place - 1], 1.0)
    return float(outer + share * (inner - outer))
