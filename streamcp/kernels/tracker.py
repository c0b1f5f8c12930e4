"""Conformal PID's controller for one level: quantile tracking plus a saturating integrator."""

import math

from streamcp.jit.compiler import inlined
from streamcp.jit.pointers import Struct


class Tracker(Struct):
    quantile: float
    excess: float  # Misses so far, less those expected.


@inlined
def tracker_steer(tracker: Tracker, step: float, excess: float) -> None:
    tracker.quantile += step * excess
    tracker.excess += excess


@inlined
def tracker_radius(tracker: Tracker, outcomes: int, gain: float, saturation: float) -> float:
    """P + K·tan(E·ln t/(C·t)). It is infinite once the angle reaches a right angle."""
    if gain == 0 or outcomes == 0:
        return tracker.quantile
    angle = tracker.excess * math.log(outcomes) / (saturation * outcomes)
    if abs(angle) >= math.pi / 2:
        return math.copysign(math.inf, angle)
    return tracker.quantile + gain * math.tan(angle)
