"""What a series has done lately and at each time of its day and week.

There is one entry per time. When a time has forecasts at several leads, the last one issued stands for it.
"""

import math

import numpy as np

from streamcp.jit.compiler import inlined
from streamcp.kernels.clip import clip
from streamcp.methods.auto import tuning
from streamcp.methods.auto.clock import Moment
from streamcp.methods.auto.layout import INDEX_MASK, LEVEL_BINS, History, Profile, profiles, step_at

_MAX_SINGLE = 1e30
MAX_VISITS = 10_000


@inlined
def to_single(history: History, value: float) -> float:
    """A value as the ring, the profiles and the caps hold it."""
    return float(np.float32(clip(value / history.scale, _MAX_SINGLE)))


@inlined
def past(history: History, index: int) -> tuple[float, float, float]:
    """The forecast, residual and expected actual at an index; NaN if the ring lacks it."""
    step = step_at(history, index)
    if step.index != index & INDEX_MASK:
        return math.nan, math.nan, math.nan
    return history.scale * step.forecast, history.scale * step.residual, history.scale * step.expected


@inlined
def past_forecast(history: History, index: int) -> float:
    return past(history, index)[0]


@inlined
def is_past_forecast(history: History, index: int, forecast: float) -> bool:
    return past_forecast(history, index) == history.scale * to_single(history, forecast)


@inlined
def last_forecast(history: History, index: int, forecast: float) -> float:
    """The last one issued for an index. If that is the one in hand, it keeps its full precision."""
    last = past_forecast(history, index)
    return forecast if math.isnan(last) or is_past_forecast(history, index, forecast) else last


@inlined
def past_residual(history: History, index: int) -> float:
    return past(history, index)[1]


@inlined
def relative_level(history: History, forecast: float) -> float:
    """How far a forecast is from the usual one, in mean deviations."""
    spread = history.level_spread
    return clip((forecast - history.level) / spread, tuning.MAX_HEIGHT) if spread > 0 else 0.0


@inlined
def level_bin(history: History, forecast: float) -> int:
    return min(
        max(int(tuning.BINS_PER_DEVIATION * relative_level(history, forecast) + LEVEL_BINS / 2), 0),
        LEVEL_BINS - 1,
    )


@inlined
def expected_actuals(
    history: History, day: Profile, day_type: Profile, week: Profile, forecast: float
) -> tuple[float, float, float]:
    """Each profile's actual. One that is still empty borrows the coarser one's."""
    by_day = history.scale * day.actual if day.visits else forecast
    by_day_type = history.scale * day_type.actual if day_type.visits else by_day
    return by_day, by_day_type, history.scale * week.actual if week.visits else by_day_type


@inlined
def gap_to(history: History, index: int) -> int:
    """Steps from the latest learned outcome."""
    return max(abs(index - history.index), 1)


@inlined
def known_lag(cycle: int, gap: int) -> int:
    """The fewest whole cycles back that have their outcome."""
    return cycle if gap <= cycle else -(-gap // cycle) * cycle


@inlined
def fade(gap: int) -> float:
    """How much the latest outcome still says after this many steps."""
    return math.exp((1 - gap) / tuning.FADE_STEPS) if gap > 1 else 1.0


@inlined
def note_forecast(history: History, moment: Moment, forecast: float) -> None:
    step = step_at(history, moment.index)
    if step.index != moment.index & INDEX_MASK or math.isnan(step.residual):
        day, day_type, week, _ = profiles(history, moment, 0)
        step.index, step.forecast, step.residual = (
            moment.index & INDEX_MASK,
            to_single(history, forecast),
            math.nan,
        )
        step.expected = to_single(history, expected_actuals(history, day, day_type, week, forecast)[2])


@inlined
def bounded_ratio(part: float, whole: float) -> float:
    return clip(part / whole, 1.0)


@inlined
def _winsorised(
    history: History, forecast: float, actual: float, unit: float, shift: float
) -> tuple[float, float]:
    """Limit a wild residual, by moving whichever of the two values is farther from the usual level."""
    limit = tuning.WINSOR_LIMIT * max(unit, history.residual_size) + abs(shift)
    residual = clip(actual - forecast, limit)
    if residual == actual - forecast:
        return forecast, actual
    if abs(forecast - history.level) > abs(actual - history.level):
        return actual - residual, actual
    return forecast, forecast + residual


@inlined
def _visit(
    profile: Profile, actual: float, residual: float, actual_rate: float, residual_rate: float
) -> None:
    profile.visits = min(profile.visits + 1, MAX_VISITS)
    even = 1 / profile.visits
    profile.actual += max(actual_rate, even) * (actual - profile.actual)
    profile.residual += max(residual_rate, even) * (residual - profile.residual)


@inlined
def remember(
    history: History,
    moment: Moment,
    forecast: float,
    actual: float,
    unit: float,
    shift: float,
    week_steps: int,
) -> None:
    """Learn one time's outcome. `shift` is the residual that the model predicted.

    A time that belongs to no ordinary week has `week_steps` of 0, and stays out of the long averages.
    """
    step = step_at(history, moment.index)
    forecast, actual = _winsorised(
        history, last_forecast(history, moment.index, forecast), actual, unit, shift
    )
    residual = actual - forecast
    # A pair that is absurd but agrees would stay in every average. Three in a row are a new level.
    is_outlier = abs(forecast - history.level) > tuning.OUTLYING_LEVEL * (history.level_spread + unit)
    history.outliers = history.outliers + 1 if is_outlier else 0
    if 0 < history.outliers < tuning.CONFIRMING_RUN:
        return
    day, day_type, week, level = profiles(history, moment, level_bin(history, forecast))
    by_day, by_day_type, by_week = expected_actuals(history, day, day_type, week, forecast)
    step.index, step.forecast = moment.index & INDEX_MASK, to_single(history, forecast)
    step.residual, step.expected = to_single(history, residual), to_single(history, by_week)
    previous, previous_residual, previous_expected = past(history, moment.index - 1)

    # An outcome that comes out of order is not the latest, but several in a row mean that one was misdated.
    behind = 0 < history.index - moment.index <= history.ring_mask and history.count > 0
    history.out_of_order = history.out_of_order + 1 if behind else 0
    if not 0 < history.out_of_order < tuning.CONFIRMING_RUN:
        history.residual_change += tuning.RECENT_RATE * (
            abs(residual - history.residual) - history.residual_change
        )
        history.index, history.actual, history.residual = moment.index, actual, residual
        history.rise = actual - (previous + previous_residual)
        history.earlier_anomaly = previous + previous_residual - previous_expected
        history.residual_share = residual / (abs(forecast) + unit)
        history.seasonal_residual = residual / (tuning.ERROR_BASE + day.error)
        history.day_share = bounded_ratio(actual - by_day, abs(by_day) + 2 * unit)
        history.day_type_share = bounded_ratio(actual - by_day_type, abs(by_day_type) + 2 * unit)
        history.week_share = bounded_ratio(actual - by_week, abs(by_week) + 2 * unit)

    history.count += 1
    history.residual_mean += tuning.RECENT_RATE * (residual - history.residual_mean)
    history.residual_size += tuning.RECENT_RATE * (abs(residual) - history.residual_size)
    history.anomaly_mean += tuning.RECENT_RATE * (actual - by_week - history.anomaly_mean)
    history.anomaly_size += tuning.RECENT_RATE * (abs(actual - by_week) - history.anomaly_size)
    history.expected_size += tuning.RECENT_RATE * (abs(by_week) - history.expected_size)
    change = (forecast - previous) / unit
    if abs(change) < 1e6:
        history.timing_cross += tuning.TIMING_RATE * (change * residual / unit - history.timing_cross)
        history.timing_square += tuning.TIMING_RATE * (change * change - history.timing_square)
    if week_steps == 0:
        return
    history.bias += max(tuning.PROFILE_RATE / week_steps, 1 / history.count) * (residual - history.bias)
    rate = max(tuning.LEVEL_RATE, 1 / history.count)
    history.level += rate * (forecast - history.level)
    history.level_spread += rate * (abs(forecast - history.level) - history.level_spread)

    rate, actual = tuning.PROFILE_RATE / history.visits_per_day, to_single(history, actual)
    _visit(day, actual, step.residual, rate, rate)
    _visit(day_type, actual, step.residual, tuning.DAY_TYPE_RATE / history.visits_per_day, rate)
    _visit(week, actual, step.residual, rate, rate)
    _visit(level, actual, step.residual, 0.0, tuning.BIN_RATE)
