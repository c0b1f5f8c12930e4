"""A path's band, total and peak: conformal ranks among past paths' errors, laid on the new path."""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import free_tree, workspace
from streamcp.jit.pointers import Pointer, ints, move
from streamcp.kernels.clip import clip
from streamcp.kernels.select import select
from streamcp.methods.base.interface import Call
from streamcp.paths.layout import (
    BAND,
    BOUNDS,
    CENTER,
    COUNT,
    FACTS,
    FLOOR,
    KEPT,
    KNOWN,
    LENGTH,
    MEAN_CENTER,
    MEAN_ERROR,
    MEAN_FORECAST,
    PEAK,
    SCALE,
    STEP_WORDS,
    TARGETS,
    TOTAL,
    WEIGHT,
)
from streamcp.paths.storage import (
    SETTLED,
    SIMILAR,
    SIMILAR_LENGTH,
    TEACHES,
    after,
    error_of,
    first_steps,
    path_at,
    path_count,
)

RATE_STEP, FULL_STEP_PATHS = 0.02, 175  # With more paths the ranks are surer, and the step shrinks.
LEAST_RATE, MOST_RATE = 0.125, 1.5  # Of the target.
FITTED_AFTER = 40  # Paths. Until then, nothing is fitted to the paths that calibrate.
_FAILED = 3.0  # A path's mean error, in scales, past which its intervals said nothing of its errors.
_BALANCE_RANK = 0.8
_LINE_PRIOR = 10  # Paths without a slope.
_MOST_LINE_WEIGHT, _LINE_POWER, _MOST_RATIO = 0.7, 8, 3.0


@inlined
def source_step(kept: int, length: int, step: int) -> int:
    """A past path of similar length is stretched or squeezed. A longer one gives its first steps."""
    return (2 * step + 1) * (kept if kept <= SIMILAR_LENGTH * length else length) // (2 * length)


@kernel
def _filled_errors(steps: Pointer, count: int, errors: Pointer) -> None:
    """A gap is bridged by a straight line, and one at either end takes the nearest error."""
    previous = -1
    for step in range(count):
        errors[step] = error_of(steps + STEP_WORDS * step)
        if math.isnan(errors[step]):
            errors[step] = errors[previous] if previous >= 0 else 0.0
            continue
        for gap in range(previous + 1, step):
            share = (gap - previous) / (step - previous) if previous >= 0 else 1.0
            errors[gap] += share * (errors[step] - errors[gap])
        previous = step


@inlined
def past_errors(path: Pointer, steps: Pointer, length: int, errors: Pointer) -> None:
    """A past path's standardised errors, fitted to `length` steps."""
    kept = int(path[KEPT])
    if path[KNOWN] == kept == length:
        for step in range(length):
            errors[step] = error_of(steps + STEP_WORDS * step)
        return
    own = workspace(kept)
    _filled_errors(steps, kept, own)
    for step in range(length):
        errors[step] = own[source_step(kept, length, step)]
    free_tree(own)


@inlined
def _mean_scale(steps: Pointer, count: int) -> float:
    total = 0.0
    for step in range(count):
        total += steps[STEP_WORDS * step + SCALE]
    return total / count


@kernel
def _temper(errors: Pointer, length: int, ratio: float) -> None:
    """The errors of a failed path, as after a stop, count at their own size, but for no less than a bad day.

    `ratio` is that path's mean scale over the new one's.
    """
    size = 0.0
    for step in range(length):
        errors[step] = clip(errors[step], 1e150)
        size += abs(errors[step]) / length
    for step in range(length):
        errors[step] *= min(max(ratio, 1 / size), 1.0)


@inlined
def _lay(
    errors: Pointer, new: Pointer, steps: Pointer, ceilings: Pointer, laid: Pointer, stride: int
) -> float:
    """Write the least and the greatest error, the total and the peak. Returns the errors' mean size."""
    least, most, total, peak, size, floor = math.inf, -math.inf, 0.0, -math.inf, 0.0, new[FLOOR]
    for place in range(int(new[LENGTH])):
        step, error = steps + STEP_WORDS * place, errors[place]
        value = min(max(step[CENTER] + step[SCALE] * error, floor), ceilings[place])
        least, most, total, peak = min(least, error), max(most, error), total + value, max(peak, value)
        size += abs(error)
    laid[0], laid[stride], laid[2 * stride], laid[3 * stride] = least, most, total, peak
    return float(size / new[LENGTH])


@kernel
def _spread(values: Pointer, count: int) -> float:
    return select(values, count, count - 1 - count // 10) - select(values, count, count // 10)


@kernel
def _line_weight(node: Pointer, marks: Pointer, new: Pointer, totals: Pointer, means: Pointer) -> float:
    """Write the mean actuals that a line through past paths' mean forecasts gives, and return their weight.

    Errors that cancel within a day, or a bias that grows with the forecast, mislead the steps' own scales and
    centers. The line weighs as it has done against the centers, and nothing after a change of unit.
    """
    count, row, mean_forecast, mean_error = int(new[COUNT]), 0, 0.0, 0.0
    forecasts = workspace(2 * count)
    errors = forecasts + count
    for index in range(path_count(node)):
        if ints(marks)[index] & TEACHES:
            path = path_at(node, index)
            forecasts[row], errors[row] = path[MEAN_FORECAST], path[MEAN_ERROR]
            means[row] = path[MEAN_ERROR] + path[MEAN_CENTER] - path[MEAN_FORECAST]
            row, mean_forecast, mean_error = row + 1, mean_forecast + forecasts[row], mean_error + errors[row]
    product = square = mean = line_size = own_size = 0.0
    for row in range(count):
        offset = forecasts[row] - mean_forecast / count
        product, square = product + offset * means[row], square + offset * offset
    slope = product / (square if square else 1.0) * count / (count + _LINE_PRIOR)
    for row in range(count):
        means[row] += new[MEAN_FORECAST] + slope * (new[MEAN_FORECAST] - forecasts[row])
        mean += means[row]
    for row in range(count):
        line_size += abs(means[row] - mean / count)
        own_size += abs(errors[row] - mean_error / count)
    free_tree(forecasts)
    own, line = _spread(totals, count), new[LENGTH] * _spread(means, count)
    if not (own < _MOST_RATIO * line and line < _MOST_RATIO * own and line_size < _MOST_RATIO * own_size):
        return 0.0
    return float(_MOST_LINE_WEIGHT / (1 + (line_size / own_size) ** _LINE_POWER))


@kernel
def _steer(node: Pointer, marks: Pointer, call: Call, rates: Pointer) -> None:
    """ACI over the settled paths of this length that have every actual: miss rates by target and level."""
    weight, both = 0.0, SIMILAR | SETTLED
    for index in range(path_count(node)):
        weight += path_at(node, index)[WEIGHT] if ints(marks)[index] & both == both else 0.0
    for place in range(TARGETS * call.level_count):
        rate = alpha = call.alphas[place % call.level_count]
        # A step is sized for level 90, and shrinks with the rate so that one miss cannot halve it.
        step = RATE_STEP * FULL_STEP_PATHS / max(weight, 1.0 * FULL_STEP_PATHS) * min(1.0, 10 * alpha)
        facts, bounds = FACTS + 2 * (place // call.level_count), BOUNDS + 2 * place
        for index in range(path_count(node)):
            path = path_at(node, index)
            if (
                ints(marks)[index] & both == both
                and path[KNOWN] == path[LENGTH]
                and math.isfinite(path[bounds])
            ):
                missed = (path[facts] < path[bounds]) | (path[facts + 1] > path[bounds + 1])
                rate += step * path[WEIGHT] * (alpha - missed)
                rate = min(max(rate, LEAST_RATE * alpha), min(MOST_RATE * alpha, 1.0))
        rates[place] = rate


@kernel
def calibrate(
    node: Pointer, marks: Pointer, call: Call, new: Pointer, steps: Pointer, ceilings: Pointer
) -> None:
    """Bound what the teachers are enough for. The new path's bounds are infinite until then."""
    count, length, row, weight, are_alike = int(new[COUNT]), int(new[LENGTH]), 0, 0.0, True
    least = workspace(6 * count + length + TARGETS * call.level_count)
    most, totals, peaks = least + count, least + 2 * count, least + 3 * count
    excesses, means, errors = least + 4 * count, least + 5 * count, least + 6 * count
    past, rates = first_steps(node), errors + length
    for index in range(path_count(node)):
        path = path_at(node, index)
        if ints(marks)[index] & TEACHES:
            past_errors(path, past, length, errors)
            if _lay(errors, new, steps, ceilings, least + row, count) > _FAILED:
                _temper(errors, length, _mean_scale(past, int(path[KEPT])) / _mean_scale(steps, length))
                _lay(errors, new, steps, ceilings, least + row, count)
            row, weight, are_alike = (
                row + 1,
                weight + path[WEIGHT],
                are_alike and ints(marks)[index] & SIMILAR > 0,
            )
        past = after(past, path)

    # Overlapping paths are worth more than those of them that are disjoint, and less than their number.
    evidence = int(count**0.4 * weight**0.6 + 0.5) if 0 < weight <= count else 0
    below = above = line_weight = 0.0
    if evidence >= FITTED_AFTER:
        # Where errors reach further on one side, that side of the band starts further out.
        move(excesses, least, count)
        move(means, most, count)
        below = -select(excesses, count, count - 1 - int(_BALANCE_RANK * count))
        above = select(means, count, int(_BALANCE_RANK * count))
        line_weight = _line_weight(node, marks, new, totals, means) if are_alike else 0.0
    for row in range(count):
        excesses[row] = max(-least[row] - below, most[row] - above)
    _steer(node, marks, call, rates)

    for target in range(TARGETS if count else 0):
        rank, tails = count, 1 if target == BAND else 2
        for level in range(call.level_count):
            if (evidence + 1) * call.alphas[level] + 1e-9 < tails:
                break
            # A rank counts in from its end. A controller that asks for less than the first gets the first.
            # Overlapping paths reach an extreme together, so their ranks start further out.
            place = target * call.level_count + level
            wanted = rates[place] / tails * (count + 1) - (count / max(evidence, 1) - 1) + 1e-9
            rank, bounds = int(min(wanted, rank)) if wanted > 1 else 1, new + (BOUNDS + 2 * place)
            if target == BAND:
                excess = select(excesses, count, count - rank)
                bounds[0], bounds[1] = -below - excess, above + excess
                continue
            for side in range(2):
                at = count - rank if side else rank - 1
                bounds[side] = select(peaks if target == PEAK else totals, count, at)
                if target == TOTAL and line_weight:
                    line = length * select(means, count, at)
                    bounds[side] = (1 - line_weight) * bounds[side] + line_weight * line
    free_tree(least)
