"""How large the model's errors have been, lately and by season, and the scale features from that."""

from streamcp.jit.compiler import inlined
from streamcp.jit.pointers import Pointer, Struct
from streamcp.methods.auto.clock import Clock, Moment
from streamcp.methods.auto.history import (
    History,
    Profile,
    expected_actuals,
    fade,
    gap_to,
    known_lag,
    level_bin,
    past_forecast,
    profiles,
    relative_level,
)

UNREST, GAP, MAGNITUDE, HEIGHT, CHANGE, SHIFT, BELOW_DAY, LATEST_ERRORS, NOVELTY = (
    3,
    13,
    14,
    15,
    18,
    21,
    25,
    26,
    29,
)
"""The places of the scale features that also describe a situation for retrieval."""

_FAST_RATE = 0.5
_MEDIUM_RATE = 0.15
_SLOW_RATE = 0.03
_SIGNED_RATE = 0.3
_GAP_RATE = 0.01
_DAY_RATE = 0.04
_FRESH_RATE = 0.25
_KIND_RATE = 0.06
_WEEK_RATE = 0.1
_BIN_RATE = 0.02
_PRIOR_VISITS = 1.0
_SEASON_CAP = 12.0
_START_DAY = 0.3
_START_BIN = 0.1
_START_FAST = 0.1
_START_MEDIUM = 0.2
_START_SLOW = 0.1


class Volatility(Struct):
    """Averages of error sizes less 1, so that zeroed memory means "as usual"."""

    fast: float  # These three are relative to the time of day's usual error...
    medium: float
    slow: float
    plain_fast: float  # ...and these to the unit.
    plain_slow: float
    last: float
    signed: float
    gap: float
    count: int


@inlined
def _signed(value: float) -> float:
    """A number whose logarithm is ±log(1 + |value|)."""
    return 1 + value if value > 0 else 1 / (1 - value) if value < 0 else 1.0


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
    out: Pointer,
) -> None:
    """Fill the first 29 of 32 positive numbers, whose logarithms are the features. `shift` is in units."""
    per_unit, gap = 1 / unit, gap_to(history, moment.index)
    day, kind, week, level = profiles(history, moment, level_bin(history, forecast))
    by_day, by_kind, by_week = expected_actuals(day, kind, week, forecast)
    center, faded = forecast + shift * unit, fade(gap)
    change = (forecast - past_forecast(history, moment.index - 1)) * per_unit
    day_ago = past_forecast(history, moment.index - known_lag(clock.day_steps, gap))
    height = relative_level(history, forecast)

    # Errors come in spells, and follow the cycles.
    out[0] = 1.02 + day.error
    out[1] = 1.02 + level.error
    out[2] = 1.02 + volatility.plain_fast
    out[UNREST] = 1.02 + volatility.medium
    out[4] = 1.02 + volatility.slow
    out[5] = 1.02 + volatility.fast
    out[6] = 1.02 + volatility.plain_slow
    out[7] = 1.05 + day.fresh_error
    out[8] = 1.05 + kind.error
    out[9] = 1 + week.error / 1.5
    out[10] = 1 + faded * volatility.last / 1.3
    out[11] = _size(history.residual_change * per_unit, 0.02)
    out[12] = _size(history.anomaly_size * per_unit, 0.1)
    out[GAP] = gap / (1 + volatility.gap)

    # They grow with the level and its movement.
    out[MAGNITUDE] = (abs(center) + 0.1 * unit) / (abs(history.level) + history.level_spread + 0.1 * unit)
    out[HEIGHT] = _signed(height)
    out[16] = 1 + 0.5 * abs(height)
    out[17] = _size(change, 0.3)
    out[CHANGE] = _signed(0.5 * change)
    out[19] = _size((forecast - day_ago) * per_unit, 0.5)

    # And they are larger when the forecast and its rivals disagree.
    out[20] = _size(shift, 0.3)
    out[SHIFT] = _signed(shift)
    out[22] = _size((by_kind - center) * per_unit, 0.5)
    out[23] = _size((by_week - center) * per_unit, 0.5)
    out[24] = _size((by_day - center) * per_unit, 0.5)
    out[BELOW_DAY] = _signed(0.5 * (by_day - center) * per_unit)
    out[LATEST_ERRORS] = _signed(volatility.signed)
    out[27] = _size(history.residual_size * per_unit, 0.1)
    out[28] = 2.718281828  # The intercept.


@inlined
def starting_log_scale(features: Pointer) -> float:
    """The model before any learning, towards which the regression is drawn."""
    seasonal = _START_DAY * features[0] + _START_BIN * features[1]
    return float(
        seasonal + _START_FAST * features[2] + _START_MEDIUM * features[3] + _START_SLOW * features[4]
    )


@inlined
def _visit(profile: Profile, size: float, rate: float, share: float) -> None:
    profile.errors_seen += share
    profile.error += share * max(rate, 1 / (profile.errors_seen + _PRIOR_VISITS)) * (size - 1 - profile.error)


@inlined
def note_error(
    volatility: Volatility,
    history: History,
    moment: Moment,
    bin_index: int,
    gap: int,
    error: float,
    share: float,
) -> None:
    """Learn an error, in units. Forecasts for one time each count for a `share` of it."""
    day, kind, week, level = profiles(history, moment, bin_index)
    size, usual = abs(error), 1.05 + day.error
    surprise = (size + 0.05) / usual
    volatility.fast += share * _FAST_RATE * (surprise - 1 - volatility.fast)
    volatility.medium += share * _MEDIUM_RATE * (surprise - 1 - volatility.medium)
    volatility.slow += share * _SLOW_RATE * (surprise - 1 - volatility.slow)
    volatility.plain_fast += share * _FAST_RATE * (size - 1 - volatility.plain_fast)
    volatility.plain_slow += share * _SLOW_RATE * (size - 1 - volatility.plain_slow)
    volatility.last += share * (size - 1 - volatility.last)
    volatility.signed += share * _SIGNED_RATE * (error - volatility.signed)
    volatility.count += 1
    usual_gap = min(gap, 16 * (1 + volatility.gap)) if volatility.count > 1 else min(gap, 1000)
    volatility.gap += max(share * _GAP_RATE, 1 / volatility.count) * (usual_gap - 1 - volatility.gap)

    size, visit = min(size, _SEASON_CAP), share / history.visits_per_day
    day.fresh_error += visit * _FRESH_RATE * (size - 1 - day.fresh_error)
    _visit(week, min(size / usual, _SEASON_CAP), _WEEK_RATE, visit)
    _visit(day, size, _DAY_RATE, visit)
    _visit(kind, size, _KIND_RATE, visit)
    _visit(level, size, _BIN_RATE, share)
