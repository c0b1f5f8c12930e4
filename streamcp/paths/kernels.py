"""The loops over a series' paths and steps."""

import math

import numpy as np
from numpy.typing import NDArray

from streamcp.jit.compiler import entry_point, inlined, kernel
from streamcp.paths.layout import (
    ACTUAL,
    BAND,
    BOUNDS,
    CENTER,
    FACTS,
    FIRST,
    KEPT,
    KNOWN,
    LAST,
    LENGTH,
    MEAN_ERROR,
    PEAK,
    SCALE,
    TARGETS,
    TIME,
    TOTAL,
    WEIGHT,
)

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

SIMILAR_LENGTH = 1.15
RATE_STEP, FULL_STEP_PATHS = 0.02, 175  # With more paths the ranks are surer, and the step shrinks.
LEAST_RATE, MOST_RATE = 0.125, 1.5  # Of the target.


@inlined
def _error(steps: Floats, step: int) -> float:
    return float((steps[step, ACTUAL] - steps[step, CENTER]) / steps[step, SCALE])


@kernel
def _note_facts(path: Floats, steps: Floats) -> None:
    known, total, peak, least, most = 0, 0.0, -math.inf, math.inf, -math.inf
    error = 0.0
    for step in range(len(steps)):
        if not math.isnan(steps[step, ACTUAL]):
            known, error = known + 1, error + (steps[step, ACTUAL] - steps[step, CENTER])
            total, peak = total + steps[step, ACTUAL], max(peak, steps[step, ACTUAL])
            least, most = min(least, _error(steps, step)), max(most, _error(steps, step))
    path[KNOWN], path[MEAN_ERROR] = known, error / max(known, 1)
    path[FACTS + 2 * BAND], path[FACTS + 2 * BAND + 1] = least, most
    path[FACTS + 2 * TOTAL] = path[FACTS + 2 * TOTAL + 1] = total
    path[FACTS + 2 * PEAK] = path[FACTS + 2 * PEAK + 1] = peak


@entry_point
def take_outcomes(
    paths: Floats, steps: Floats, times: Floats, actuals: Floats, lowest: float, highest: float
) -> None:
    """Copy outcomes, given in time order, to the steps for their times. One past a limit counts as on it."""
    stop = place = 0
    for path in paths:
        start, stop = stop, stop + int(path[KEPT])
        if start == stop or len(times) == 0 or path[LAST] < times[0]:
            continue
        while place > 0 and times[place - 1] >= path[FIRST]:
            place -= 1
        changed = False
        for step in range(start, stop):
            while place < len(times) and times[place] < steps[step, TIME]:
                place += 1
            if place < len(times) and times[place] == steps[step, TIME]:
                actual = min(max(actuals[place], lowest), highest)
                changed |= actual != steps[step, ACTUAL]
                steps[step, ACTUAL] = actual
        if changed:
            _note_facts(path, steps[start:stop])


@entry_point
def void_outcomes(paths: Floats, steps: Floats, is_void: Mask) -> None:
    stop = 0
    for path in paths:
        start, stop, changed = stop, stop + int(path[KEPT]), False
        for step in range(start, stop):
            if is_void[step]:
                steps[step, ACTUAL], changed = math.nan, True
        if changed:
            _note_facts(path, steps[start:stop])


@entry_point
def has_negative_actual(steps: Floats) -> bool:
    found = False
    for step in range(len(steps)):
        found |= steps[step, ACTUAL] < 0
    return found


@kernel
def _filled_errors(steps: Floats, errors: Floats) -> None:
    """A gap is bridged by a straight line, and one at either end takes the nearest error."""
    previous, has_gaps = -1, False
    for step in range(len(steps)):
        errors[step] = _error(steps, step)
        has_gaps |= math.isnan(errors[step])
    for step in range(len(steps) if has_gaps else 0):
        if math.isnan(errors[step]):
            errors[step] = errors[previous] if previous >= 0 else 0.0
            continue
        for gap in range(previous + 1, step):
            share = (gap - previous) / (step - previous) if previous >= 0 else 1.0
            errors[gap] += share * (errors[step] - errors[gap])
        previous = step


@entry_point
def past_errors(paths: Floats, steps: Floats, chosen: Mask, length: int) -> Floats:
    """A row of standardised errors for each chosen path, fitted to `length` steps.

    One of similar length is stretched or squeezed. A longer one gives its first steps.
    """
    count = 0
    for index in range(len(paths)):
        count += chosen[index]
    errors, row, stop = np.empty((count, length)), 0, 0
    for index in range(len(paths)):
        start, stop = stop, stop + int(paths[index, KEPT])
        if not chosen[index]:
            continue
        if stop - start == length:
            _filled_errors(steps[start:stop], errors[row])
        else:
            own = np.empty(stop - start)
            _filled_errors(steps[start:stop], own)
            used = len(own) if len(own) <= SIMILAR_LENGTH * length else length
            for step in range(length):
                errors[row, step] = own[(2 * step + 1) * used // (2 * length)]
        row += 1
    return errors


@entry_point
def replay(errors: Floats, centers: Floats, scales: Floats, lowest: float, highest: float) -> Floats:
    """Lay each row of errors on a new path. Four rows: least and greatest error, total and peak."""
    results = np.empty((4, len(errors)))
    for row in range(len(errors)):
        least, most, total, peak = math.inf, -math.inf, 0.0, -math.inf
        for step in range(len(centers)):
            error = errors[row, step]
            value = min(max(centers[step] + scales[step] * error, lowest), highest)
            least, most, total, peak = min(least, error), max(most, error), total + value, max(peak, value)
        results[0, row], results[1, row], results[2, row], results[3, row] = least, most, total, peak
    return results


@entry_point
def steered_rates(paths: Floats, chosen: Mask, alphas: Floats) -> Floats:
    """ACI over the chosen paths that have every actual: miss rates by target and level."""
    rates, weight = np.empty((TARGETS, len(alphas))), 0.0
    for index in range(len(paths)):
        weight += paths[index, WEIGHT] if chosen[index] else 0.0
    for target in range(TARGETS):
        for level in range(len(alphas)):
            rate = alpha = alphas[level]
            # A step is sized for level 90, and shrinks with the rate so that one miss cannot halve it.
            step = RATE_STEP * FULL_STEP_PATHS / max(weight, 1.0 * FULL_STEP_PATHS) * min(1.0, 10 * alpha)
            facts, bounds = FACTS + 2 * target, BOUNDS + 2 * (target * len(alphas) + level)
            for index in range(len(paths)):
                path = paths[index]
                if chosen[index] and path[KNOWN] == path[LENGTH] and math.isfinite(path[bounds]):
                    missed = path[facts] < path[bounds] or path[facts + 1] > path[bounds + 1]
                    rate += step * path[WEIGHT] * (alpha - missed)
                    rate = min(max(rate, LEAST_RATE * alpha), min(MOST_RATE * alpha, 1.0))
            rates[target, level] = rate
    return rates
