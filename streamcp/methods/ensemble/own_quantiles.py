"""A blend of the method's distribution with the model's own quantiles, recalibrated.

    value(p) = center + width · [(1 − w) · method's distance at p + w · model's distance at g(p)]

Distances are from each one's median. g undoes the model's past miscalibration. w, and the model's share of
the center, are means over a grid, weighted exponentially by pinball loss. The width tracks misses.
Quantiles are interpolated along the logit of the probability, which gives exponential tails.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import allocate, child, exists, free_tree, release
from streamcp.jit.pointers import Pointer
from streamcp.kernels.histogram import histogram_push, histogram_select, histogram_size
from streamcp.methods.base.interface import Call, item_count, item_key, item_value, note
from streamcp.methods.ensemble.layout import (
    BLEND_NOTE_WORDS,
    BLENDER_WORDS,
    BLENDS,
    CALIBRATED_KNOTS,
    CENTER_SHARES,
    KNOT_COUNT,
    KNOTS,
    METHOD_KNOTS,
    MIDDLE,
    MODEL_KNOTS,
    OWN_QUANTILES,
    SCORE_WINDOW,
    SHAPE_SHARES,
    Blend,
    Blender,
    ensure_series_part,
    new_note_part,
    note_part,
    series_part,
)

PRIOR_EVIDENCE = 50.0
MEMORY = 1000.0  # In evidence.
EAGERNESS = 0.3
WIDTH_STEP = 0.01
MAX_LOG_WIDTH = 1.0
LEAST_TAIL_SLOPE = 0.25  # Of the mean slope.
_MAX_RATIO = 100.0
_FARTHEST_FORECAST = 8.0  # In logits.
_MAX_LOSS = 20.0

LOGITS = tuple(math.log(probability / (1 - probability)) for probability in KNOTS)
_LAST = KNOT_COUNT - 1
_TAIL_KNOTS = 3  # On each side, after the outermost: those of the levels 95, 90 and 80.


@inlined
def _logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


@inlined
def _insert(values: Pointer, count: int, value: float) -> None:
    while count > 0 and values[count - 1] > value:
        values[count] = values[count - 1]
        count -= 1
    values[count] = value


@inlined
def _tail_slope(knots: Pointer, segment: int) -> float:
    slope = (knots[segment + 1] - knots[segment]) / (LOGITS[segment + 1] - LOGITS[segment])
    return float(max(slope, LEAST_TAIL_SLOPE * (knots[_LAST] - knots[0]) / (2 * LOGITS[_LAST])))


@kernel
def _value_at(knots: Pointer, logit: float) -> float:
    if logit <= LOGITS[0]:
        return float(knots[0] + (logit - LOGITS[0]) * _tail_slope(knots, 0))
    for knot in range(_LAST):
        if logit < LOGITS[knot + 1]:
            share = (logit - LOGITS[knot]) / (LOGITS[knot + 1] - LOGITS[knot])
            return float(min(knots[knot] + share * (knots[knot + 1] - knots[knot]), knots[knot + 1]))
    return float(knots[_LAST] + (logit - LOGITS[_LAST]) * _tail_slope(knots, _LAST - 1))


@kernel
def _logit_of(knots: Pointer, value: float) -> float:
    if value == 0:
        return 0.0
    if value <= knots[0]:
        return float(LOGITS[0] + (value - knots[0]) / _tail_slope(knots, 0))
    for knot in range(_LAST):
        if value < knots[knot + 1]:
            share = (value - knots[knot]) / (knots[knot + 1] - knots[knot])
            return float(LOGITS[knot] + share * (LOGITS[knot + 1] - LOGITS[knot]))
    return float(LOGITS[_LAST] + (value - knots[_LAST]) / _tail_slope(knots, _LAST - 1))


@inlined
def _read_model(call: Call, knots: Pointer) -> None:
    """The event's quantiles at the knots, sorted if they cross. The forecast stands in for a median."""
    room, forecast = item_count(call) + 1, call.forecast
    logits, count, has_median = allocate(2 * room, 0), 0, False
    values = logits + room
    for item in range(item_count(call)):
        key = item_key(call, item)
        if 0 < key < 1:
            _insert(logits, count, _logit(key))
            _insert(values, count, item_value(call, item))
            count, has_median = count + 1, has_median or key == 0.5
    below = 0
    while below < count and logits[below] < 0:
        below += 1
    fits = (below == 0 or values[below - 1] < forecast) and (below == count or forecast < values[below])
    if fits and not has_median:
        _insert(logits, count, 0.0)
        _insert(values, count, forecast)
        count += 1
    segment = 0
    for knot in range(KNOT_COUNT if count > 1 else 0):
        while segment < count - 2 and logits[segment + 1] <= LOGITS[knot]:
            segment += 1
        share = (LOGITS[knot] - logits[segment]) / (logits[segment + 1] - logits[segment])
        value = values[segment] + share * (values[segment + 1] - values[segment])
        knots[knot] = max(value, knots[knot - 1]) if knot else value
    free_tree(logits)


@inlined
def _calibrated_logit(blender: Pointer, probability: float) -> float:
    """Where the model's distribution has in fact had this probability."""
    logit = _logit(probability)
    count = histogram_size(child(blender, 0)) if exists(blender) else 0
    if count == 0:
        return logit
    # Beyond the extreme scores, the tails go on as the model has them.
    inner = min(max(probability, 1 / (count + 1)), count / (count + 1))
    rank = min(max(int(inner * (count + 1) + 0.5), 1), count)
    seen = histogram_select(child(blender, 0), rank) + logit - _logit(inner)
    trust = Blender(blender).evidence / (Blender(blender).evidence + PRIOR_EVIDENCE)
    return logit + trust * (seen - logit)


@inlined
def method_knots(call: Call) -> Pointer:
    """In `issue`: room for the method's own quantiles at `KNOTS`, to fill in before `start_blend`."""
    return new_note_part(call, OWN_QUANTILES, BLEND_NOTE_WORDS) + METHOD_KNOTS


@kernel
def start_blend(call: Call) -> None:
    """Read the model's quantiles. They are left out if they have no width or seem to be in the wrong unit."""
    kept, blender = note_part(call, OWN_QUANTILES), series_part(call, OWN_QUANTILES)
    blend, model, method = Blend(kept), kept + MODEL_KNOTS, kept + METHOD_KNOTS
    _read_model(call, model)
    blend.model_median, blend.method_median = model[MIDDLE], method[MIDDLE]
    for knot in range(KNOT_COUNT):
        model[knot] -= blend.model_median
        method[knot] -= blend.method_median
    model_width, method_width = model[_LAST - 2] - model[2], method[_LAST - 2] - method[2]
    if not (
        0 < model_width < _MAX_RATIO * method_width < math.inf
        and abs(_logit_of(model, call.forecast - blend.model_median)) < _FARTHEST_FORECAST
    ):
        release(note(call), OWN_QUANTILES)
        return
    center_share, blend.shape_share, blend.width = 0.5, 0.5, 1.0
    if exists(blender):
        center_share, blend.shape_share = Blender(blender).center_share, Blender(blender).shape_share
        # The method keeps its own distribution calibrated, so the correction fades with the model's share.
        blend.width = math.exp(
            Blender(blender).log_width * min(1.0, 4 * max(center_share, blend.shape_share))
        )
    blend.center = blend.method_median + center_share * (blend.model_median - blend.method_median)
    for knot in range(KNOT_COUNT):
        kept[CALIBRATED_KNOTS + knot] = _value_at(model, _calibrated_logit(blender, KNOTS[knot]))


@kernel
def blended(call: Call, probability: float, value: float) -> float:
    """After `start_blend`: the blend's quantile, given the method's."""
    kept = note_part(call, OWN_QUANTILES)
    blend, blender = Blend(kept), series_part(call, OWN_QUANTILES)
    model = _value_at(kept + MODEL_KNOTS, _calibrated_logit(blender, probability))
    distance = (1 - blend.shape_share) * (value - blend.method_median) + blend.shape_share * model
    return blend.center + blend.width * distance


@inlined
def _loss(kept: Pointer, actual: float, center_share: float, shape_share: float) -> float:
    """The sum of the Winkler scores of one blend."""
    blend, loss = Blend(kept), 0.0
    error = actual - blend.method_median - center_share * (blend.model_median - blend.method_median)
    for knot in range(1, 1 + _TAIL_KNOTS):
        lower, upper = _distance(kept, knot, shape_share), _distance(kept, _LAST - knot, shape_share)
        if math.isfinite(upper - lower):
            loss += upper - lower + (max(lower - error, 0.0) + max(error - upper, 0.0)) / KNOTS[knot]
    return loss


@inlined
def _distance(kept: Pointer, knot: int, shape_share: float) -> float:
    return float((1 - shape_share) * kept[METHOD_KNOTS + knot] + shape_share * kept[CALIBRATED_KNOTS + knot])


@kernel
def learn_blend(call: Call) -> None:
    """In `learn`, for a forecast that was blended."""
    kept = note_part(call, OWN_QUANTILES)
    blender = ensure_series_part(call, OWN_QUANTILES, BLENDER_WORDS + BLENDS, 1)
    head, blend, losses = Blender(blender), Blend(kept), blender + BLENDER_WORDS
    worth, error = 1 / math.sqrt(max(call.backlog, 1.0)), call.actual - blend.center
    head.evidence = min(head.evidence + worth, MEMORY)
    histogram_push(blender, 0, SCORE_WINDOW, _logit_of(kept + MODEL_KNOTS, error))

    excess = 0.0
    for knot in range(1, 1 + _TAIL_KNOTS):
        lower = blend.width * _distance(kept, knot, blend.shape_share)
        upper = blend.width * _distance(kept, _LAST - knot, blend.shape_share)
        if math.isfinite(upper - lower):
            excess += (error < lower or error > upper) - 2 * KNOTS[knot]
    head.log_width = min(max(head.log_width + WIDTH_STEP * worth * excess, -MAX_LOG_WIDTH), MAX_LOG_WIDTH)

    # Losses are in units of the even blend's width, and a wild outcome counts for little.
    even = _loss(kept, call.actual, 0.5, 0.5)
    unit = max(_distance(kept, _LAST - 2, 0.5) - _distance(kept, 2, 0.5), even / (_TAIL_KNOTS * _MAX_LOSS))
    least = math.inf
    for place in range(BLENDS):
        loss = _loss(kept, call.actual, _center_share(place), _shape_share(place)) / unit if unit > 0 else 0.0
        losses[place] += worth / head.evidence * (loss - losses[place])
        least = min(least, losses[place])
    total = head.center_share = head.shape_share = 0.0
    for place in range(BLENDS):
        weight = math.exp(-EAGERNESS * head.evidence * (losses[place] / least - 1)) if least > 0 else 1.0
        total += weight
        head.center_share += weight * _center_share(place)
        head.shape_share += weight * _shape_share(place)
    head.center_share /= total
    head.shape_share /= total


@inlined
def _center_share(place: int) -> float:
    return place // SHAPE_SHARES / (CENTER_SHARES - 1)


@inlined
def _shape_share(place: int) -> float:
    return place % SHAPE_SHARES / (SHAPE_SHARES - 1)
