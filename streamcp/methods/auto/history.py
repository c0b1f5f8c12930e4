"""What a series has done lately and at each time of its day and week, and the location features from it.

There is one entry per time. When a time has forecasts at several leads, the last one issued stands for it.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import ensure, release
from streamcp.jit.pointers import Float32, Pointer, Struct, words
from streamcp.methods.auto.clock import Clock, Moment

LAST_RESIDUAL, BELOW_KIND = 3, 23
"""The places of the location features that also describe a situation for retrieval."""

_LEVEL_BINS = 16
_LONGEST_WEEK = 700  # Steps. A longer week keeps its profile, but not its single values.
_WILD = 12.0
_OUTLYING = 50.0
_FADE_STEPS = 12.0
_RECENT_RATE = 0.25
_SHIFT_RATE = 0.05
_LEVEL_RATE = 0.002
_DAY_ACTUAL_RATE = 0.1
_DAY_RESIDUAL_RATE = 0.2
_KIND_ACTUAL_RATE = 0.3
_KIND_RESIDUAL_RATE = 0.1
_WEEK_ACTUAL_RATE = 0.15
_WEEK_RESIDUAL_RATE = 0.15
_BIN_RESIDUAL_RATE = 0.03


class History(Struct):
    """Followed by the ring of `Step`s and the `Profile`s. An anomaly is an actual less its profile."""

    ring_mask: int
    day_slots: int
    visits_per_day: float  # To one slot, when steps are finer than slots.
    count: int
    stragglers: int
    outliers: int
    level: float
    level_spread: float
    residual_mean: float
    residual_size: float
    residual_change: float
    anomaly_mean: float
    anomaly_size: float
    expected_size: float
    shift_cross: float
    shift_square: float

    # The latest outcome. A share is relative to the size of what it was measured from.
    index: int
    actual: float
    residual: float
    rise: float
    residual_share: float
    seasonal_residual: float
    day_share: float
    kind_share: float
    week_share: float
    earlier_anomaly: float


class Step(Struct):
    index: int
    forecast: float
    residual: float  # NaN until the outcome is learned.
    expected: float  # The weekly profile, before this outcome.


class Profile(Struct):
    """Averages over one slot of a cycle, or one bin of the forecast's level."""

    actual: float
    residual: float
    visits: Float32
    error: Float32  # The size of the model's errors, relative to the unit, less 1.
    errors_seen: Float32
    fresh_error: Float32


_RING = History.WORDS
_STEP_WORDS = Step.WORDS
_PROFILE_WORDS = Profile.WORDS
_NO_INDEX = -(2**62)


@kernel
def start_history(parent: Pointer, link: int, clock: Clock) -> None:
    week = clock.week_steps if clock.week_steps <= _LONGEST_WEEK else 0
    ring = 64
    while ring < week + 2 * clock.day_steps + clock.day_steps // 2:
        ring *= 2
    profiles = _LEVEL_BINS + 3 * clock.day_slots + clock.week_slots
    release(parent, link)
    node = ensure(parent, link, _RING + ring * _STEP_WORDS + profiles * _PROFILE_WORDS, 0)
    history = History(node)
    history.ring_mask, history.day_slots = ring - 1, clock.day_slots
    history.visits_per_day = max(1.0, 86400e6 / (clock.step * clock.day_slots)) if clock.dated else 1.0
    for place in range(ring):
        step_at(history, place).index = _NO_INDEX


@inlined
def step_at(history: History, index: int) -> Step:
    """The ring's place for this index. It may hold another."""
    return Step(words(history) + (_RING + (index & history.ring_mask) * _STEP_WORDS))


@inlined
def _past(history: History, index: int) -> tuple[float, float, float]:
    """The forecast, residual and expected actual at an index; NaN if the ring lacks it."""
    step = step_at(history, index)
    if step.index != index:
        return math.nan, math.nan, math.nan
    return step.forecast, step.residual, step.expected


@inlined
def past_forecast(history: History, index: int) -> float:
    return _past(history, index)[0]


@inlined
def past_residual(history: History, index: int) -> float:
    return _past(history, index)[1]


@inlined
def relative_level(history: History, forecast: float) -> float:
    """How far a forecast is from the usual one, in mean deviations."""
    spread = history.level_spread
    return min(max((forecast - history.level) / spread, -4.0), 4.0) if spread > 0 else 0.0


@inlined
def level_bin(history: History, forecast: float) -> int:
    return min(max(int(2.5 * relative_level(history, forecast) + _LEVEL_BINS / 2), 0), _LEVEL_BINS - 1)


@inlined
def profiles(history: History, moment: Moment, bin_index: int) -> tuple[Profile, Profile, Profile, Profile]:
    """Those of the time of day, the same on workdays or weekends, the time of week, and the level's bin."""
    bins = words(history) + (_RING + (history.ring_mask + 1) * _STEP_WORDS)
    days = bins + _LEVEL_BINS * _PROFILE_WORDS
    return (
        Profile(days + moment.day_slot * _PROFILE_WORDS),
        Profile(days + ((1 + moment.weekend) * history.day_slots + moment.day_slot) * _PROFILE_WORDS),
        Profile(days + (3 * history.day_slots + moment.week_slot) * _PROFILE_WORDS),
        Profile(bins + bin_index * _PROFILE_WORDS),
    )


@inlined
def expected_actuals(
    day: Profile, kind: Profile, week: Profile, forecast: float
) -> tuple[float, float, float]:
    """Each profile's actual. One that is still empty borrows the coarser one's."""
    by_day = day.actual if day.visits else forecast
    by_kind = kind.actual if kind.visits else by_day
    return by_day, by_kind, week.actual if week.visits else by_kind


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
    return math.exp((1 - gap) / _FADE_STEPS) if gap > 1 else 1.0


@inlined
def note_forecast(history: History, moment: Moment, forecast: float) -> None:
    step = step_at(history, moment.index)
    if step.index != moment.index or math.isnan(step.residual):
        day, kind, week, _ = profiles(history, moment, 0)
        step.index, step.forecast, step.residual = moment.index, forecast, math.nan
        step.expected = expected_actuals(day, kind, week, forecast)[2]


@inlined
def location_features(
    history: History, clock: Clock, moment: Moment, forecast: float, unit: float, bias: float, out: Pointer
) -> None:
    """Fill 32 guesses at the residual, in units. Those that lack their data are NaN."""
    index, per_unit = moment.index, 1 / unit
    gap = gap_to(history, index)
    faded = fade(gap) * per_unit
    day, kind, week, level = profiles(history, moment, level_bin(history, forecast))
    by_day, by_kind, by_week = expected_actuals(day, kind, week, forecast)
    previous, _, previous_expected = _past(history, index - 1)
    day_ago = index - known_lag(clock.day_steps, gap)
    old_forecast, old_residual, old_expected = _past(history, day_ago)
    change = (forecast - previous) * per_unit

    out[0] = 1.0
    out[1] = bias * per_unit

    # Errors persist.
    out[2] = history.residual * faded
    out[LAST_RESIDUAL] = min(max(history.residual * faded, -1.0), 1.0)
    out[4] = history.residual_mean * per_unit
    out[5] = history.residual_share * (abs(forecast) + unit) * faded
    out[6] = history.seasonal_residual * (1.05 + day.error) * faded

    # Errors come back with the cycles, and with the forecast's level.
    out[7] = past_residual(history, day_ago - 1) * per_unit
    out[8] = old_residual * per_unit
    out[9] = past_residual(history, min(day_ago + 1, history.index)) * per_unit
    out[10] = past_residual(history, index - known_lag(clock.week_steps, gap)) * per_unit
    out[11] = day.residual * per_unit
    out[12] = kind.residual * per_unit
    out[13] = week.residual * per_unit
    out[14] = level.residual * per_unit

    # Forecasts run early or late, and overshoot.
    out[15] = change
    out[16] = (previous - past_forecast(history, index - 2)) * per_unit
    out[17] = change * min(max(history.shift_cross / (history.shift_square + 0.1), -1.0), 1.0)
    out[18] = (past_forecast(history, day_ago + 1) - old_forecast) * per_unit
    out[19] = (old_forecast - past_forecast(history, day_ago - 1)) * per_unit

    # Simple rival forecasts know things that the given one does not.
    out[20] = (history.actual - forecast) * per_unit
    out[21] = history.rise * faded
    out[22] = (by_day - forecast) * per_unit
    out[BELOW_KIND] = (by_kind - forecast) * per_unit
    out[24] = (by_week - forecast) * per_unit
    out[25] = (previous_expected - previous) * per_unit

    # And the rivals' own errors persist, in proportion to the level.
    out[26] = history.day_share * (abs(by_day) + 2 * unit) * faded
    out[27] = history.kind_share * (abs(by_kind) + 2 * unit) * faded
    out[28] = history.week_share * (abs(by_week) + 2 * unit) * faded
    out[29] = _share(history.anomaly_mean, history.expected_size + unit) * (abs(by_week) * per_unit + 1)
    out[30] = history.earlier_anomaly * faded
    out[31] = (old_forecast + old_residual - old_expected) * per_unit


@inlined
def _share(part: float, whole: float) -> float:
    return min(max(part / whole, -1.0), 1.0)


@inlined
def _tamed(
    history: History, forecast: float, actual: float, unit: float, shift: float
) -> tuple[float, float]:
    """Limit a wild residual, by moving whichever of the two values is farther from the usual level."""
    limit = _WILD * max(unit, history.residual_size) + abs(shift)
    residual = min(max(actual - forecast, -limit), limit)
    if residual == actual - forecast:
        return forecast, actual
    if abs(forecast - history.level) > abs(actual - history.level):
        return actual - residual, actual
    return forecast, forecast + residual


@inlined
def _visit(
    profile: Profile, actual: float, residual: float, actual_rate: float, residual_rate: float
) -> None:
    profile.visits += 1
    even = 1 / profile.visits
    profile.actual += max(actual_rate, even) * (actual - profile.actual)
    profile.residual += max(residual_rate, even) * (residual - profile.residual)


@inlined
def remember(
    history: History, moment: Moment, forecast: float, actual: float, unit: float, shift: float
) -> None:
    """Learn one time's outcome. `shift` is the residual that the model predicted."""
    step = step_at(history, moment.index)
    forecast, actual = _tamed(
        history, step.forecast if step.index == moment.index else forecast, actual, unit, shift
    )
    residual = actual - forecast
    # A pair that is absurd but agrees would stay in every average. Three in a row are a new level.
    is_outlier = abs(forecast - history.level) > _OUTLYING * (history.level_spread + unit)
    history.outliers = history.outliers + 1 if is_outlier else 0
    if 0 < history.outliers < 3:
        return
    day, kind, week, level = profiles(history, moment, level_bin(history, forecast))
    by_day, by_kind, by_week = expected_actuals(day, kind, week, forecast)
    step.index, step.forecast, step.residual, step.expected = moment.index, forecast, residual, by_week
    previous, previous_residual, previous_expected = _past(history, moment.index - 1)

    # An outcome that comes out of order is not the latest, but several in a row mean that one was misdated.
    behind = 0 < history.index - moment.index <= history.ring_mask and history.count > 0
    history.stragglers = history.stragglers + 1 if behind else 0
    if not 0 < history.stragglers < 3:
        history.residual_change += _RECENT_RATE * (abs(residual - history.residual) - history.residual_change)
        history.index, history.actual, history.residual = moment.index, actual, residual
        history.rise = actual - (previous + previous_residual)
        history.earlier_anomaly = previous + previous_residual - previous_expected
        history.residual_share = residual / (abs(forecast) + unit)
        history.seasonal_residual = residual / (1.05 + day.error)
        history.day_share = _share(actual - by_day, abs(by_day) + 2 * unit)
        history.kind_share = _share(actual - by_kind, abs(by_kind) + 2 * unit)
        history.week_share = _share(actual - by_week, abs(by_week) + 2 * unit)

    history.count += 1
    history.residual_mean += _RECENT_RATE * (residual - history.residual_mean)
    history.residual_size += _RECENT_RATE * (abs(residual) - history.residual_size)
    history.anomaly_mean += _RECENT_RATE * (actual - by_week - history.anomaly_mean)
    history.anomaly_size += _RECENT_RATE * (abs(actual - by_week) - history.anomaly_size)
    history.expected_size += _RECENT_RATE * (abs(by_week) - history.expected_size)
    change = (forecast - previous) / unit
    if abs(change) < 1e6:
        history.shift_cross += _SHIFT_RATE * (change * residual / unit - history.shift_cross)
        history.shift_square += _SHIFT_RATE * (change * change - history.shift_square)
    rate = max(_LEVEL_RATE, 1 / history.count)
    history.level += rate * (forecast - history.level)
    history.level_spread += rate * (abs(forecast - history.level) - history.level_spread)

    pace = 1 / history.visits_per_day
    _visit(day, actual, residual, pace * _DAY_ACTUAL_RATE, pace * _DAY_RESIDUAL_RATE)
    _visit(kind, actual, residual, pace * _KIND_ACTUAL_RATE, pace * _KIND_RESIDUAL_RATE)
    _visit(week, actual, residual, pace * _WEEK_ACTUAL_RATE, pace * _WEEK_RESIDUAL_RATE)
    _visit(level, actual, residual, 0.0, _BIN_RESIDUAL_RATE)


@kernel
def correct(history: History, index: int, actual: float, unit: float) -> None:
    """Put a revised actual among the single values. The averages keep the old one."""
    step = step_at(history, index)
    if step.index != index or math.isnan(step.residual):
        return
    limit = _WILD * max(unit, history.residual_size)
    step.residual = min(max(actual - step.forecast, -limit), limit)
    if index == history.index:
        revised = step.forecast + step.residual
        history.rise += revised - history.actual
        history.actual, history.residual = revised, step.residual
        history.residual_share = step.residual / (abs(step.forecast) + unit)
