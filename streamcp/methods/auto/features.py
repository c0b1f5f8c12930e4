"""The regressions' features by name. Each set fills one SIMD vector, so a new one must replace another.

An anomaly is an actual less its seasonal profile. "Day ago" is the latest day back that has its outcome.
"""

import math

from streamcp.jit.compiler import inlined
from streamcp.jit.pointers import Float32, Struct
from streamcp.kernels.clip import clip
from streamcp.methods.auto import tuning
from streamcp.methods.auto.clock import Clock, Moment
from streamcp.methods.auto.history import (
    bounded_ratio,
    expected_actuals,
    fade,
    gap_to,
    known_lag,
    level_bin,
    past,
    past_forecast,
    past_residual,
    relative_level,
)
from streamcp.methods.auto.layout import History, Volatility, profiles


class LocationFeatures(Struct):
    """Guesses at the residual, in units."""

    intercept: Float32
    lead_bias: Float32
    last_residual: Float32
    last_residual_clipped: Float32
    recent_residual: Float32
    last_residual_by_level: Float32
    last_residual_by_season: Float32
    revision: Float32
    residual_day_ago: Float32
    residual_after_day_ago: Float32
    residual_week_ago: Float32
    day_residual: Float32
    day_type_residual: Float32
    week_residual: Float32
    level_residual: Float32
    change: Float32
    previous_change: Float32
    timing_error: Float32
    change_after_day_ago: Float32
    change_day_ago: Float32
    to_last_actual: Float32
    last_rise: Float32
    to_day_profile: Float32
    to_day_type_profile: Float32
    to_week_profile: Float32
    previous_to_week_profile: Float32
    day_anomaly: Float32
    day_type_anomaly: Float32
    week_anomaly: Float32
    recent_anomaly: Float32
    earlier_anomaly: Float32
    anomaly_day_ago: Float32


class ScaleFeatures(Struct):
    """Logarithms of ratios that are near 1 in a usual situation."""

    day_errors: Float32
    level_errors: Float32
    plain_fast: Float32
    medium: Float32
    slow: Float32
    fast: Float32
    plain_slow: Float32
    revision_size: Float32
    day_type_errors: Float32
    week_errors: Float32
    last_error: Float32
    residual_change: Float32
    anomaly_size: Float32
    gap: Float32
    magnitude: Float32
    height: Float32
    height_size: Float32
    change_size: Float32
    change: Float32
    change_since_day_ago: Float32
    shift_size: Float32
    shift: Float32
    from_day_type_profile: Float32
    from_week_profile: Float32
    from_day_profile: Float32
    below_day_profile: Float32
    signed_errors: Float32
    residual_size: Float32
    intercept: Float32
    leverage: Float32
    lead_errors: Float32
    lead_size: Float32


@inlined
def location_features(
    history: History,
    clock: Clock,
    moment: Moment,
    forecast: float,
    unit: float,
    bias: float,
    out: LocationFeatures,
) -> None:
    """Those that lack their data are NaN."""
    index, per_unit = moment.index, 1 / unit
    gap = gap_to(history, index)
    faded, stored = fade(gap) * per_unit, history.scale * per_unit
    day, day_type, week, level = profiles(history, moment, level_bin(history, forecast))
    by_day, by_day_type, by_week = expected_actuals(history, day, day_type, week, forecast)
    previous, _, previous_expected = past(history, index - 1)
    day_ago = index - known_lag(clock.day_steps, gap)
    old_forecast, old_residual, old_expected = past(history, day_ago)
    change = (forecast - previous) * per_unit

    out.intercept = 1.0
    out.lead_bias = bias * per_unit

    # Errors persist.
    out.last_residual = history.residual * faded
    out.last_residual_clipped = clip(history.residual * faded, 1.0)
    out.recent_residual = history.residual_mean * per_unit
    out.last_residual_by_level = history.residual_share * (abs(forecast) + unit) * faded
    out.last_residual_by_season = history.seasonal_residual * (tuning.ERROR_BASE + day.error) * faded

    # Errors come back with the cycles, and with the forecast's level.
    out.residual_day_ago = old_residual * per_unit
    out.residual_after_day_ago = past_residual(history, min(day_ago + 1, history.index)) * per_unit
    out.residual_week_ago = past_residual(history, index - known_lag(clock.week_steps, gap)) * per_unit
    out.day_residual = day.residual * stored
    out.day_type_residual = day_type.residual * stored
    out.week_residual = week.residual * stored
    out.level_residual = level.residual * stored

    # Forecasts run early or late, and overshoot.
    out.revision = (forecast - past_forecast(history, index)) * per_unit
    out.change = change
    out.previous_change = (previous - past_forecast(history, index - 2)) * per_unit
    out.timing_error = change * clip(
        history.timing_cross / (history.timing_square + tuning.TIMING_RIDGE), 1.0
    )
    out.change_after_day_ago = (past_forecast(history, day_ago + 1) - old_forecast) * per_unit
    out.change_day_ago = (old_forecast - past_forecast(history, day_ago - 1)) * per_unit

    # Simple rival forecasts know things that the given one does not.
    out.to_last_actual = (history.actual - forecast) * per_unit
    out.last_rise = history.rise * faded
    out.to_day_profile = (by_day - forecast) * per_unit
    out.to_day_type_profile = (by_day_type - forecast) * per_unit
    out.to_week_profile = (by_week - forecast) * per_unit
    out.previous_to_week_profile = (previous_expected - previous) * per_unit

    # And the rivals' own errors persist, in proportion to the level.
    out.day_anomaly = history.day_share * (abs(by_day) + 2 * unit) * faded
    out.day_type_anomaly = history.day_type_share * (abs(by_day_type) + 2 * unit) * faded
    out.week_anomaly = history.week_share * (abs(by_week) + 2 * unit) * faded
    out.recent_anomaly = bounded_ratio(history.anomaly_mean, history.expected_size + unit) * (
        abs(by_week) * per_unit + 1
    )
    out.earlier_anomaly = history.earlier_anomaly * faded
    out.anomaly_day_ago = (old_forecast + old_residual - old_expected) * per_unit


@inlined
def _signed(value: float) -> float:
    """A number whose logarithm is ±log(1 + |value|), or 1 for NaN. This form needs no branch."""
    return (1 + (value if value > 0 else 0.0)) / (1 - (value if value < 0 else 0.0))


@inlined
def _size(value: float, floor: float) -> float:
    """Kept off zero, and 1 for a size of 1 or NaN."""
    return (abs(value) + floor) / (1 + floor) if value == value else 1.0


@inlined
def scale_features(
    volatility: Volatility,
    history: History,
    clock: Clock,
    moment: Moment,
    forecast: float,
    unit: float,
    shift: float,
    out: ScaleFeatures,
) -> None:
    """Fill in all but the last three, as ratios: the caller takes logarithms. `shift` is in units."""
    per_unit, gap = 1 / unit, gap_to(history, moment.index)
    day, day_type, week, level = profiles(history, moment, level_bin(history, forecast))
    by_day, by_day_type, by_week = expected_actuals(history, day, day_type, week, forecast)
    center, faded = forecast + shift * unit, fade(gap)
    change = (forecast - past_forecast(history, moment.index - 1)) * per_unit
    day_ago = past_forecast(history, moment.index - known_lag(clock.day_steps, gap))
    height = relative_level(history, forecast)

    # Errors cluster, and follow the cycles.
    out.day_errors = tuning.ERROR_BASE + day.error
    out.level_errors = tuning.ERROR_BASE + level.error
    out.plain_fast = tuning.ERROR_BASE + volatility.plain_fast
    out.medium = tuning.ERROR_BASE + volatility.medium
    out.slow = tuning.ERROR_BASE + volatility.slow
    out.fast = tuning.ERROR_BASE + volatility.fast
    out.plain_slow = tuning.ERROR_BASE + volatility.plain_slow
    out.day_type_errors = tuning.ERROR_BASE + day_type.error
    out.week_errors = 1 + week.error / tuning.DAMPING
    out.last_error = 1 + faded * volatility.last / tuning.DAMPING
    out.residual_change = _size(history.residual_change * per_unit, tuning.SIZE_FLOOR)
    out.anomaly_size = _size(history.anomaly_size * per_unit, tuning.SIZE_FLOOR)
    out.gap = gap / (1 + volatility.gap)

    # They grow with the level and its movement.
    out.magnitude = (abs(center) + tuning.SIZE_FLOOR * unit) / (
        abs(history.level) + history.level_spread + tuning.SIZE_FLOOR * unit
    )
    out.height = _signed(height)
    out.height_size = 1 + 0.5 * abs(height)
    out.revision_size = _size((forecast - past_forecast(history, moment.index)) * per_unit, tuning.MOVE_FLOOR)
    out.change_size = _size(change, tuning.MOVE_FLOOR)
    out.change = _signed(0.5 * change)
    out.change_since_day_ago = _size((forecast - day_ago) * per_unit, tuning.MOVE_FLOOR)

    # And they are larger when the forecast and its rivals disagree.
    out.shift_size = _size(shift, tuning.MOVE_FLOOR)
    out.shift = _signed(shift)
    out.from_day_type_profile = _size((by_day_type - center) * per_unit, tuning.MOVE_FLOOR)
    out.from_week_profile = _size((by_week - center) * per_unit, tuning.MOVE_FLOOR)
    out.from_day_profile = _size((by_day - center) * per_unit, tuning.MOVE_FLOOR)
    out.below_day_profile = _signed(0.5 * (by_day - center) * per_unit)
    out.signed_errors = _signed(volatility.signed)
    out.residual_size = _size(history.residual_size * per_unit, tuning.SIZE_FLOOR)
    out.intercept = math.e


@inlined
def starting_log_scale(features: ScaleFeatures) -> float:
    return float(
        tuning.START_DAY_ERRORS * features.day_errors
        + tuning.START_LEVEL_ERRORS * features.level_errors
        + tuning.START_PLAIN_FAST * features.plain_fast
        + tuning.START_MEDIUM * features.medium
        + tuning.START_SLOW * features.slow
        + tuning.START_MAGNITUDE * features.magnitude
        + tuning.START_CHANGE_SIZE * features.change_size
        + tuning.START_LEAD_SIZE * features.lead_size
        + tuning.START_LEVERAGE * features.leverage
    )


@inlined
def start_coefficients(location: LocationFeatures) -> None:
    location.last_residual = tuning.FIRST_LAST_RESIDUAL
    location.recent_residual = tuning.FIRST_RECENT_RESIDUAL
    location.day_residual = tuning.FIRST_DAY_RESIDUAL
