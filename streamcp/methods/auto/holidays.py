"""Public holidays, as days of their own kind.

The model takes a holiday for a Sunday. Before it does, a small regression corrects the forecast by its
distance from a Sunday's profile, and by earlier holidays' errors at that hour. The scale is then multiplied
by how large holidays' errors have been at that hour. So it suits a forecast that knows of holidays, and one
that does not. The regressions, the profiles and the calibration learn nothing from a holiday.

Within a few hours of an outcome, that outcome says more than the calendar, and a holiday is an ordinary day.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, ensure, exists
from streamcp.jit.pointers import Float32, Pointer, Struct, words
from streamcp.jit.simd import LANES, clipped, load, load_halved, scratch, store, store_halved, total
from streamcp.kernels.clip import clip
from streamcp.kernels.regression import REGRESSION_WORDS, coefficients, regress, start_regression
from streamcp.methods.auto import tuning
from streamcp.methods.auto.clock import HOURS, Clock, Moment
from streamcp.methods.auto.history import expected_actuals
from streamcp.methods.auto.layout import (
    HOLIDAY_FEATURES,
    HOLIDAYS,
    Group,
    History,
    Prediction,
    group_node,
    guard_of,
    holiday_of,
    profiles,
)
from streamcp.methods.auto.strata import lead_factor, share_of_time
from streamcp.methods.base.interface import Call, Context

_SUNDAY = 6


class _Hour(Struct):
    """Holidays at one hour of the day. These follow the regression, and the last is for all hours."""

    residual: float  # In raw units.
    excess: float  # The errors' size over the model's scale, less 1.
    count: float


class HolidayFeatures(Struct):
    """In raw units."""

    to_weekend_profile: Float32
    to_sunday_profile: Float32
    holiday_residual: Float32


_HOUR_WORDS = _Hour.WORDS
HOLIDAYS_WORDS = REGRESSION_WORDS + (HOURS + 1) * _HOUR_WORDS


@inlined
def _hour(node: Pointer, hour: int) -> _Hour:
    return _Hour(node + (REGRESSION_WORDS + hour * _HOUR_WORDS))


@inlined
def is_holiday(call: Call, clock: Clock, gap: int) -> bool:
    has_weeks = clock.dated != 0 and clock.week_slots == 7 * clock.day_slots
    return Context(call.context).holiday == 1 and has_weeks and gap > tuning.HOLIDAY_GAP * clock.day_steps


@inlined
def take_for_sunday(moment: Moment, clock: Clock) -> None:
    moment.weekend, moment.week_slot = (
        1,
        min(_SUNDAY * clock.day_slots + moment.day_slot, clock.week_slots - 1),
    )
    moment.hour = moment.hour if clock.day_slots > 1 else _SUNDAY


@kernel
def correct_for_holiday(call: Call, history: History, clock: Clock, moment: Moment) -> None:
    """In `predict`: make the moment a Sunday's, and note the shift of the forecast."""
    if not exists(child(call.shared, HOLIDAYS)):
        start_regression(ensure(call.shared, HOLIDAYS, HOLIDAYS_WORDS, 0), tuning.LOCATION_PRIOR)
    node, holiday, features = child(call.shared, HOLIDAYS), holiday_of(call), scratch(LANES)
    take_for_sunday(moment, clock)
    holiday.unit = Group(group_node(call)).raw_unit * lead_factor(call)
    day, day_type, week, _ = profiles(history, moment, 0)
    _, by_weekend, by_sunday = expected_actuals(history, day, day_type, week, call.forecast)
    store(features, 0.0)
    named = HolidayFeatures(features)
    named.to_weekend_profile = (by_weekend - call.forecast) / holiday.unit
    named.to_sunday_profile = (by_sunday - call.forecast) / holiday.unit
    named.holiday_residual = _hour(node, moment.hour).residual
    store(features, clipped(load(features), -tuning.MAX_SHIFT, tuning.MAX_SHIFT))
    store_halved(words(holiday) + HOLIDAY_FEATURES, load(features))
    holiday.shift = holiday.unit * total(coefficients(node) * load(features))


@inlined
def widen_for_holiday(call: Call, hour: int) -> None:
    """In `predict`, once the model has given its scale."""
    node, holiday, prediction = child(call.shared, HOLIDAYS), holiday_of(call), Prediction(call.memo)
    holiday.spread = max(1 + (_hour(node, hour).excess + _hour(node, HOURS).excess) / 2, 1.0)
    prediction.scale *= holiday.spread
    guard = guard_of(call)
    guard.bias = prediction.center - call.forecast
    guard.size += abs(guard.bias) + prediction.scale


@inlined
def _visit(hour: _Hour, residual: float, size: float, worth: float) -> None:
    hour.count += worth
    rate = worth * max(tuning.PROFILE_RATE, 1 / (hour.count + tuning.HOLIDAY_PRIOR))
    hour.residual += rate * (residual - hour.residual)
    hour.excess += rate * (size - 1 - hour.excess)


@kernel
def learn_holiday(call: Call, hour: int, day_steps: int) -> None:
    node, holiday, prediction = child(call.shared, HOLIDAYS), holiday_of(call), Prediction(call.memo)
    error = clip(call.actual - prediction.center, tuning.HOLIDAY_LIMIT * prediction.scale)
    residual, features = clip((holiday.shift + error) / holiday.unit, tuning.MAX_SHIFT), scratch(LANES)
    store(features, load_halved(words(holiday) + HOLIDAY_FEATURES))
    missed, worth = residual - total(coefficients(node) * load(features)), share_of_time(call) / day_steps
    regress(node, features, missed, worth / math.hypot(1.0, missed), 0.0)
    size = abs(error) / prediction.scale * holiday.spread
    _visit(_hour(node, hour), residual, size, worth * min(HOURS, day_steps))
    _visit(_hour(node, HOURS), residual, size, worth)
