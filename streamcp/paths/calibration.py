"""A path's band, total and peak: conformal ranks among past paths' errors, laid on the new path."""

import math

import numpy as np

from streamcp.paths.kernels import Floats, replay
from streamcp.paths.layout import BAND, PEAK, TARGETS, TOTAL

_SHARED_SCALE = 0.25
_LEAST_SCALE = 1e-9
_BALANCE_AFTER = 40
_BALANCE_RANK = 0.8


def centers_and_scales(lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """Each scale leans toward the path's mean, or the steps with narrow intervals would set the band."""
    centers, halves = (lower + upper) / 2, (upper - lower) / 2
    shared = _SHARED_SCALE * halves.sum() / len(halves) or _LEAST_SCALE * (np.abs(centers).max() or 1.0)
    return centers, (1 - _SHARED_SCALE) * halves + shared


def unbounded(level_count: int) -> Floats:
    bounds = np.empty((TARGETS, level_count, 2))
    bounds[:] = -math.inf, math.inf
    return bounds


def calibrated(
    errors: Floats,
    evidence: float,
    centers: Floats,
    scales: Floats,
    limits: tuple[float, float],
    alphas: list[float],
    rates: Floats,
) -> Floats:
    """Bounds by target, level and side. The rows of `errors` are worth `evidence` separate paths."""
    bounds, count = unbounded(len(alphas)), len(errors)
    if not count:
        return bounds
    least, most, totals, peaks = replay(errors, centers, scales, *limits)
    below = above = 0.0
    if evidence >= _BALANCE_AFTER:
        # Where errors reach further on one side, that side of the band starts further out.
        rank = int(_BALANCE_RANK * count)
        below, above = np.sort(-least)[rank], np.sort(most)[rank]
    excesses = np.sort(np.maximum(-least - below, most - above))
    totals.sort()
    peaks.sort()
    # A rank counts in from its end. The controller may ask for less than the first, and gets the first.
    # Overlapping paths reach an extreme together, so their ranks start further out.
    ranks = np.maximum((rates * (count + 1) - (count / max(evidence, 1) - 1) + 1e-9).astype(np.int64), 1)
    ranks = np.minimum.accumulate(np.minimum(ranks, count), axis=1).tolist()
    for level, alpha in enumerate(alphas):
        supported = (evidence + 1) * alpha + 1e-9
        if supported >= 1:
            excess = excesses[-ranks[BAND][level][0]]
            bounds[BAND, level] = -below - excess, above + excess
        if supported >= 2:
            for target, values in ((TOTAL, totals), (PEAK, peaks)):
                low, high = ranks[target][level]
                bounds[target, level] = sorted((values[low - 1], values[-high]))
    return bounds
