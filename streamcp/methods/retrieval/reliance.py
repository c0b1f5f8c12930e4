"""How far `auto`'s distribution moves towards that of a forecast's neighbours.

A few hundred neighbours make a noisy tail, so each knot lies between theirs and the whole window's. How far
towards theirs is learned from the pinball loss, and is near zero where neighbours say nothing.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.pointers import Pointer, Struct, singles
from streamcp.jit.simd import LANE_WORDS, LANES, clipped, load, scratch, store, total
from streamcp.kernels.histogram import weighted_quantiles
from streamcp.methods.auto.calibration import distribute, shortfall
from streamcp.methods.auto.grid import MEDIAN, loss_weights, probabilities, uncrossed
from streamcp.methods.auto.layout import DRIFTS, SCORE_KNOTS, Note, group_node, own_words
from streamcp.methods.auto.windows import refresh_windows
from streamcp.methods.base.interface import Call, note

_FIRST_RELIANCE = 0.3
_STEP = 0.02
_MAX_DEPARTURE = 3.0
DEPARTURE_WORDS = LANE_WORDS
"""At the start of the method's own words in the note."""


class Reliance(Struct):
    """The start of a group's extension."""

    excess: float


@kernel
def distribute_near(call: Call, reliance: Reliance, scores: Pointer, weights: Pointer, count: int) -> None:
    """In `issue`, in place of `distribute`: use these weighted scores as far as they have earned it."""
    group, shares, departure = group_node(call), scratch(LANES), singles(own_words(call))
    refresh_windows(call)
    store(shares, uncrossed(probabilities() + load(group + DRIFTS)))
    weighted_quantiles(scores, weights, count, shares, departure)
    departure[MEDIAN] = departure[MEDIAN - 1]
    store(departure, clipped(load(departure) - load(group + SCORE_KNOTS), -_MAX_DEPARTURE, _MAX_DEPARTURE))
    distribute(call, load(departure) * (_FIRST_RELIANCE + reliance.excess))


@inlined
def learn_reliance(call: Call, reliance: Reliance) -> None:
    if Note(note(call)).has_knots:
        gradient = total(shortfall(call) * loss_weights() * load(own_words(call)))
        excess = reliance.excess + _STEP / math.sqrt(call.backlog) * gradient
        reliance.excess = min(max(excess, -_FIRST_RELIANCE), 1 - _FIRST_RELIANCE)
