"""What the networks see: a forecast's context, and a descriptor of its series.

Everything is measured against the series' own running statistics. So one model serves series of any unit,
and those that it was not trained on. The features and their order are part of the model format.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.pointers import Pointer, Struct
from streamcp.kernels.durations import DAY, MINUTE
from streamcp.methods.auto.layout import Prediction, pooled_lead
from streamcp.methods.base.interface import Call, item_count, item_key, item_value
from streamcp.methods.retrieval.memory import Memory, case_at, memory_size

LAGS = 4
REACH = 32
"""How many of the latest scores a context depends on."""
OWN_FEATURES = 18 + 2 * LAGS
STATISTICS = 3

_SHORT_REACH = 8
_RATE = 0.002
_WILD = 30.0


class _Level(Struct):
    """The running mean of the forecast or of a covariate, and its mean deviation."""

    count: int
    mean: float
    deviation: float


class _Tracked(Struct):
    """Moments of the residuals, in units. The `_Level` of the forecast and of each covariate follow."""

    forecast: float
    count: int
    last: float
    mean: float
    square: float
    product: float


_LEVELS = _Tracked.WORDS
_LEVEL_WORDS = _Level.WORDS


@inlined
def tracked_words(covariates: int) -> int:
    return _LEVELS + (1 + covariates) * _LEVEL_WORDS


@kernel
def _ratio(value: float, unit: float) -> float:
    """A ratio that a wild reading, or a unit of zero, cannot blow up."""
    return min(max(value / unit, -_WILD), _WILD) if unit > 0 else 0.0


@kernel
def _squashed(value: float, unit: float) -> float:
    """Near the ratio while that is small, and growing as its root beyond."""
    ratio = _ratio(value, unit)
    return ratio / math.sqrt(1 + abs(ratio) / 2)


@kernel
def _standing(at: Pointer, value: float, kept: int) -> float:
    """How unusual a value is. If the forecast is `kept`, the level learns from it."""
    level = _Level(at)
    offset = value - level.mean
    standing = _squashed(offset, level.deviation)
    if kept:
        level.count += 1
        rate = max(_RATE, 1 / level.count)
        if level.count * _RATE > 1 and level.deviation > 0:
            offset = _ratio(offset, level.deviation) * level.deviation
        level.mean += rate * offset
        level.deviation += rate * ((1 - rate) * abs(offset) - level.deviation)
    return standing


@inlined
def _lead_feature(steps: float) -> float:
    """The logarithm of a count that rises by 4 a step up to 8 steps, by 1 up to 32, then by 32 a doubling."""
    if steps < 32:
        return math.log(5 + min(4 * steps, steps + 24))
    doublings = math.floor(math.log2(steps / 32))
    return math.log(29 + 32 * doublings + steps / 2.0**doublings)


@kernel
def describe_forecast(call: Call, tracked: Pointer, unit: float, standardised: int, out: Pointer) -> None:
    """Features 0 to 13 of the zeroed context: the forecast, `auto`'s prediction if used, and the calendar."""
    prediction = Prediction(call.memo)
    out[0] = _standing(tracked + _LEVELS, call.forecast, call.kept)
    out[1] = _squashed(call.forecast - _Tracked(tracked).forecast, unit)
    out[2] = call.forecast == 0
    out[3] = _lead_feature(pooled_lead(prediction.lead_link))
    center, scale = (prediction.center, prediction.scale) if standardised else (call.forecast, unit)
    out[4] = _squashed(center - call.forecast, scale)
    out[5] = math.log(_ratio(scale, unit) + 0.02)
    out[6] = math.log(_ratio(abs(center), scale) + 0.3)
    if call.dated and not math.isnan(call.time):
        days = (call.time + MINUTE * prediction.utc_offset) / DAY + 3  # Since a Monday.
        daily, weekly = 2 * math.pi * (days % 1), 2 * math.pi * (days % 7) / 7
        out[7], out[8] = math.sin(daily), math.cos(daily)
        out[9], out[10] = math.sin(2 * daily), math.cos(2 * daily)
        out[11], out[12] = math.sin(weekly), math.cos(weekly)
        out[13] = days % 7 >= 5
    if call.kept:
        _Tracked(tracked).forecast = call.forecast


@kernel
def describe_scores(memory: Pointer, unit: float, out: Pointer) -> None:
    """The rest of the context's own features: the latest scores and two averages of them, signed and not."""
    for age in range(min(REACH, memory_size(memory))):
        row = (Memory(memory).head - 1 - age) % Memory(memory).count
        score = _squashed(case_at(memory, row).score, unit)
        out[14] += score / REACH
        out[15] += abs(score) / REACH
        if age < _SHORT_REACH:
            out[16] += score / _SHORT_REACH
            out[17] += abs(score) / _SHORT_REACH
        if age < LAGS:
            out[18 + 2 * age], out[19 + 2 * age] = score, abs(score)


@kernel
def describe_covariates(call: Call, tracked: Pointer, keys: Pointer, count: int, out: Pointer) -> None:
    """The model's covariates. One that the event leaves out counts as its mean."""
    for place in range(count):
        for item in range(item_count(call)):
            if item_key(call, item) == keys[place]:
                level = tracked + (_LEVELS + (1 + place) * _LEVEL_WORDS)
                out[OWN_FEATURES + place] = _standing(level, item_value(call, item), call.kept)


@inlined
def describe_series(tracked: Pointer, out: Pointer) -> None:
    """The descriptor's statistics: the residuals' mean, deviation and lag-1 autocorrelation."""
    moments = _Tracked(tracked)
    variance = max(moments.square - moments.mean * moments.mean, 0.0)
    out[0] = _squashed(moments.mean, 1.0)
    out[1] = math.log(math.sqrt(variance) + 0.1)
    out[2] = min(max(_ratio(moments.product - moments.mean * moments.mean, variance), -1.0), 1.0)


@inlined
def track_residual(tracked: Pointer, residual: float, unit: float) -> None:
    moments, value = _Tracked(tracked), _ratio(residual, unit)
    moments.count += 1
    rate = max(_RATE, 1 / moments.count)
    moments.mean += rate * (value - moments.mean)
    moments.square += rate * (value * value - moments.square)
    moments.product += rate * (value * moments.last - moments.product)
    moments.last = value
