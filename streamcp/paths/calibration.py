"""A path's band, total and peak: conformal ranks among past paths' errors, laid on the new path."""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import free_tree, workspace
from streamcp.jit.pointers import Pointer, ints, move, words
from streamcp.kernels.clip import clip
from streamcp.kernels.select import select
from streamcp.ledger.paths import (
    BOUNDS,
    PEAK,
    TARGETS,
    TOTAL,
    Path,
    Paths,
    answer_of,
    body_words,
    columns_of,
    first_body,
    path_at,
)
from streamcp.methods.base.interface import Call
from streamcp.paths.storage import SETTLED, SIMILAR, SIMILAR_LENGTH, TEACHES

RATE_STEP, FULL_STEP_PATHS = 0.02, 175  # With more paths the ranks are surer, and the step shrinks.
LEAST_RATE, MOST_RATE = 0.125, 1.5  # Of the target.
FITTED_AFTER = 40  # Paths. Until then, nothing is fitted to the paths that calibrate.
_FAILED = 3.0  # A path's mean error, in scales, past which its intervals said nothing of its errors.
_SHORT_RUN, _REACH = 7, 3.0  # Paths that an accident may spoil, and how far they may move a bound.
_BALANCE_RANK = 0.8
_LINE_PRIOR = 10  # Paths without a slope.
_MOST_LINE_WEIGHT, _LINE_POWER, _MOST_RATIO = 0.7, 8, 3.0


@inlined
def source_step(kept: int, length: int, step: int) -> int:
    """A past path of similar length is stretched or squeezed. A longer one gives its first steps."""
    return (2 * step + 1) * (kept if kept <= SIMILAR_LENGTH * length else length) // (2 * length)


@kernel
def _filled_errors(body: Pointer, count: int, errors: Pointer) -> None:
    """A gap is bridged by a straight line, and one at either end takes the nearest error."""
    previous = -1
    for step in range(count):
        errors[step] = body[step]
        if math.isnan(errors[step]):
            errors[step] = errors[previous] if previous >= 0 else 0.0
            continue
        for gap in range(previous + 1, step):
            share = (gap - previous) / (step - previous) if previous >= 0 else 1.0
            errors[gap] += share * (errors[step] - errors[gap])
        previous = step


@kernel
def past_errors(path: Path, body: Pointer, length: int, errors: Pointer) -> None:
    """A past path's standardised errors, fitted to `length` steps."""
    own = workspace(path.kept)
    _filled_errors(body, path.kept, own)
    for step in range(length):
        errors[step] = own[source_step(path.kept, length, step)]
    free_tree(own)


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
def _lay(errors: Pointer, new: Path, body: Pointer, ceilings: Pointer, laid: Pointer, stride: int) -> float:
    """Write the least and the greatest error, the total and the peak. Returns the errors' mean size."""
    (centers, scales, _), floor = columns_of(body, new.length), answer_of(body, new.length).floor
    least, most, total, peak, size = math.inf, -math.inf, 0.0, -math.inf, 0.0
    for step in range(new.length):
        error = errors[step]
        value = min(max(centers[step] + scales[step] * error, floor), ceilings[step])
        least, most, total, peak = min(least, error), max(most, error), total + value, max(peak, value)
        size += abs(error)
    laid[0], laid[stride], laid[2 * stride], laid[3 * stride] = least, most, total, peak
    return float(size / new.length)


@kernel
def _spread(values: Pointer, count: int) -> float:
    return select(values, count, count - 1 - count // 10) - select(values, count, count // 10)


@kernel
def _line_weight(
    node: Pointer, marks: Pointer, new: Path, count: int, totals: Pointer, means: Pointer
) -> float:
    """Write the mean actuals that a line through past paths' mean forecasts gives, and return their weight.

    Errors that cancel within a day, or a bias that grows with the forecast, mislead the steps' own scales and
    centers. The line weighs as it has done against the centers, and nothing after a change of unit.
    """
    row, mean_forecast, mean_error = 0, 0.0, 0.0
    forecasts = workspace(2 * count)
    errors = forecasts + count
    for index in range(Paths(node).count):
        if ints(marks)[index] & TEACHES:
            path = path_at(node, index)
            forecasts[row], errors[row] = path.mean_forecast, path.mean_error
            means[row] = path.mean_error + path.mean_center - path.mean_forecast
            row, mean_forecast, mean_error = row + 1, mean_forecast + forecasts[row], mean_error + errors[row]
    product = square = mean = line_size = own_size = 0.0
    for row in range(count):
        offset = forecasts[row] - mean_forecast / count
        product, square = product + offset * means[row], square + offset * offset
    slope = product / (square if square else 1.0) * count / (count + _LINE_PRIOR)
    for row in range(count):
        means[row] += new.mean_forecast + slope * (new.mean_forecast - forecasts[row])
        mean += means[row]
    for row in range(count):
        line_size += abs(means[row] - mean / count)
        own_size += abs(errors[row] - mean_error / count)
    free_tree(forecasts)
    own, line = _spread(totals, count), new.length * _spread(means, count)
    if not (own < _MOST_RATIO * line and line < _MOST_RATIO * own and line_size < _MOST_RATIO * own_size):
        return 0.0
    return float(_MOST_LINE_WEIGHT / (1 + (line_size / own_size) ** _LINE_POWER))


@inlined
def _steered(rate: float, alpha: float, step: float, misses: int) -> float:
    moved = min(max(rate + step * (alpha - (misses & 1)), LEAST_RATE * alpha), min(MOST_RATE * alpha, 1.0))
    return moved if misses > 1 else rate


@kernel
def _steer(node: Pointer, marks: Pointer, call: Call, rates: Pointer) -> None:
    """ACI over the settled paths of this length that have every actual: miss rates by target and level."""
    weight, both, level_count = 0.0, SIMILAR | SETTLED, call.level_count
    for index in range(Paths(node).count):
        weight += path_at(node, index).weight if ints(marks)[index] & both == both else 0.0
    for level in range(level_count):
        band = total = peak = alpha = call.alphas[level]
        # A step is sized for level 90, and shrinks with the rate so that one miss cannot halve it.
        step = RATE_STEP * FULL_STEP_PATHS / max(weight, 1.0 * FULL_STEP_PATHS) * min(1.0, 10 * alpha)
        for index in range(Paths(node).count):
            if ints(marks)[index] & both == both:
                path = path_at(node, index)
                band = _steered(band, alpha, step * path.weight, path.band_misses >> level)
                total = _steered(total, alpha, step * path.weight, path.total_misses >> level)
                peak = _steered(peak, alpha, step * path.weight, path.peak_misses >> level)
        rates[level], rates[level_count + level], rates[2 * level_count + level] = band, total, peak


@kernel
def _rank_levels(call: Call, rates: Pointer, tails: int, count: int, evidence: int, ranks: Pointer) -> int:
    """Write two ranks for each level that the evidence can bound, and return how many levels those are.

    Ranks count in from an end. The first is the controller's, and the second lies past a short run of paths.
    """
    rank = count
    for level in range(call.level_count):
        if not count or (evidence + 1) * call.alphas[level] + 1e-9 < tails:
            return level
        # A controller that asks for less than the first gets the first.
        # Overlapping paths reach an extreme together, so their ranks start further out.
        wanted = rates[level] / tails * (count + 1) - (count / max(evidence, 1) - 1) + 1e-9
        rank = int(min(wanted, rank)) if wanted > 1 else 1
        tame = min(int(call.alphas[level] / tails * (count + 1) + 1e-9) + _SHORT_RUN, count // 4 + 1)
        ints(ranks)[2 * level], ints(ranks)[2 * level + 1] = rank, max(rank, tame)
    return call.level_count


@kernel
def _bound_side(
    values: Pointer,
    count: int,
    ranks: Pointer,
    levels: int,
    side: int,
    center: float,
    scale: float,
    out: Pointer,
) -> None:
    """Write every other word of `out`: each level's value from the low end, or for `side` 1 the high one.

    The guard keeps it within `_REACH` times as far from the center as the second rank, or so many scales.
    A short run of wild paths so moves a bound only a little, however few the paths or far out the rank.
    """
    for level in range(levels):
        rank, tame = ints(ranks)[2 * level], ints(ranks)[2 * level + 1]
        reach = _REACH * max(
            side * (select(values, count, count - tame if side > 0 else tame - 1) - center), scale
        )
        values, count = values + (count - tame if side > 0 else 0), tame  # All later ranks lie among these.
        value = select(values, count, count - rank if side > 0 else rank - 1)
        out[2 * level] = value if side * (value - center) <= reach else center + side * reach


@kernel
def calibrate(node: Pointer, marks: Pointer, call: Call, new: Path, body: Pointer, ceilings: Pointer) -> None:
    """Bound what the teachers are enough for. The new path's bounds are infinite until then."""
    answer, length, row, weight, are_alike = answer_of(body, new.length), new.length, 0, 0.0, True
    count = int(answer.count)
    least = workspace(6 * count + length + (TARGETS + 4) * call.level_count)
    most, totals, peaks = least + count, least + 2 * count, least + 3 * count
    excesses, means, errors = least + 4 * count, least + 5 * count, least + 6 * count
    past, rates = first_body(node), errors + length
    for index in range(Paths(node).count):
        path = path_at(node, index)
        if ints(marks)[index] & TEACHES:
            is_whole = path.known == path.kept == length
            if not is_whole:
                past_errors(path, past, length, errors)
            if _lay(past if is_whole else errors, new, body, ceilings, least + row, count) > _FAILED:
                past_errors(path, past, length, errors)
                _temper(errors, length, path.mean_scale / new.mean_scale)
                _lay(errors, new, body, ceilings, least + row, count)
            row, weight = row + 1, weight + path.weight
            are_alike &= ints(marks)[index] & SIMILAR > 0
        past = past + body_words(node, path)

    # Overlapping paths are worth more than those of them that are disjoint, and less than their number.
    evidence = int(count**0.4 * weight**0.6 + 0.5) if 0 < weight <= count else 0
    below = above = line_weight = 0.0
    if evidence >= FITTED_AFTER:
        # Where errors reach further on one side, that side of the band starts further out.
        move(excesses, least, count)
        move(means, most, count)
        below = -select(excesses, count, count - 1 - int(_BALANCE_RANK * count))
        above = select(means, count, int(_BALANCE_RANK * count))
        line_weight = _line_weight(node, marks, new, count, totals, means) if are_alike else 0.0
    for row in range(count):
        excesses[row] = max(-least[row] - below, most[row] - above)
    _steer(node, marks, call, rates)

    sides, peak, half, (centers, scales, _) = 2 * call.level_count, -math.inf, 0.0, columns_of(body, length)
    ranks, bounds = rates + TARGETS * call.level_count, words(answer) + BOUNDS
    levels = _rank_levels(call, rates, 1, count, evidence, ranks)
    _bound_side(excesses, count, ranks, levels, 1, -(below + above) / 2, 1.0, bounds)
    for level in range(levels):
        bounds[2 * level], bounds[2 * level + 1] = -below - bounds[2 * level], above + bounds[2 * level]

    levels = _rank_levels(call, rates + TOTAL * call.level_count, 2, count, evidence, ranks)
    own, lines = bounds + TOTAL * sides, ranks + sides
    for word in range(2):
        side, center, scale = 2 * word - 1, new.mean_center, new.mean_scale
        _bound_side(totals, count, ranks, levels, side, length * center, length * scale, own + word)
        _bound_side(means, count, ranks, levels if line_weight else 0, side, center, scale, lines + word)
    for word in range(2 * levels if line_weight else 0):
        own[word] = (1 - line_weight) * own[word] + line_weight * (length * lines[word])

    levels = _rank_levels(call, rates + PEAK * call.level_count, 2, count, evidence, ranks)
    for step in range(length):
        peak, half = max(peak, centers[step]), max(half, scales[step])
    for word in range(2):
        _bound_side(peaks, count, ranks, levels, 2 * word - 1, peak, half, bounds + (PEAK * sides + word))
    free_tree(least)
