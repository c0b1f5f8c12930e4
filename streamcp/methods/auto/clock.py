"""Where a time falls in its day and week, by the step that the ledger has found.

Without a steady step, events are numbered as they come, and dates still give the time of day.
"""

import math
from typing import Annotated

from streamcp.jit.compiler import inlined
from streamcp.jit.pointers import Count, Struct, Within
from streamcp.kernels.clip import clip
from streamcp.kernels.durations import DAY, SECOND, YEAR
from streamcp.methods.auto import tuning
from streamcp.methods.base.interface import Call

HOURS = 24
_MAX_INDEX = 2.0**52
Steps = Annotated[int, Within(0, 100_000)]


class Clock(Struct):
    step: Annotated[float, Within(0, math.inf)]  # That the cycles are laid out for, or 0.
    origin: float
    regular: int
    dated: int
    day_steps: Steps  # The lags of the short and the long cycle. Without a day in sight they are 1 and 7.
    week_steps: Steps
    day_slots: Steps  # How finely the profiles divide them.
    week_slots: Steps
    last_time: float
    sequence: Count
    last_forecast_time: float


class Moment(Struct):
    index: int  # Steps since the origin.
    day_slot: int
    week_slot: int
    weekend: int
    hour: int  # Of the day; for daily data, the day of the week.


CLOCK_WORDS = Clock.WORDS


@inlined
def _lay_out(clock: Clock) -> None:
    per_day = int(min(DAY / clock.step, 1e9) + 0.5) if clock.dated else 0
    clock.day_steps = per_day if clock.regular and 1 < per_day <= tuning.MAX_DAY_STEPS else 1
    clock.day_slots = max(1, min(per_day, tuning.MAX_DAY_SLOTS if clock.regular else HOURS))
    clock.week_steps, clock.week_slots = 7 * clock.day_steps, 7 * clock.day_slots
    if clock.dated and clock.regular and 6 * DAY < clock.step < YEAR / 2:
        clock.week_steps = clock.week_slots = int(YEAR / clock.step + 0.5)


@inlined
def tick(clock: Clock, call: Call, utc_offset: float) -> bool:
    """Take in a newly learned time. Returns whether the step has changed, which voids every `Moment`."""
    clock.last_time = call.time
    is_same = call.time_step == clock.step and call.is_regular == clock.regular
    if is_same or not call.time_step > 0 or (call.is_regular and math.isnan(call.time)):
        return False
    clock.step, clock.origin, clock.regular = call.time_step, call.time + utc_offset, call.is_regular
    clock.dated = call.dated and not math.isnan(call.time)
    _lay_out(clock)
    return True


@inlined
def set_day(clock: Clock, steps: int) -> None:
    """Give a clock without dates a day of this many steps. It voids every `Moment`."""
    clock.day_steps, clock.day_slots = steps, min(steps, tuning.MAX_DAY_SLOTS)
    clock.week_steps, clock.week_slots = 7 * steps, 7 * clock.day_slots


@inlined
def locate(clock: Clock, local_time: float, sequence: int, moment: Moment) -> None:
    """Place a time, or the `sequence`-th event of a series that has no steady step."""
    moment.index = sequence
    if clock.regular and not math.isnan(local_time):
        steps = clip((local_time - clock.origin) / clock.step, _MAX_INDEX)
        moment.index = math.floor(steps + 0.5)
        local_time = clock.origin + moment.index * clock.step
    if clock.dated and clock.step < 2 * DAY and abs(local_time) < _MAX_INDEX * SECOND:
        day = math.floor(local_time / DAY)
        share = min(max((local_time - day * DAY) / DAY + 1e-9, 0.0), 1 - 1e-9)
        weekday = (day + 3) % 7  # 1 January 1970 was a Thursday.
        moment.day_slot = int(share * clock.day_slots)
        moment.week_slot = weekday * clock.day_slots + moment.day_slot
        moment.weekend = weekday >= 5
        moment.hour = int(share * HOURS) if clock.day_slots > 1 else weekday
    else:
        day_steps = max(clock.day_steps, 1)
        moment.week_slot = moment.index % max(clock.week_steps, 1) * clock.day_slots // day_steps
        moment.day_slot = moment.index % day_steps * clock.day_slots // day_steps
        moment.weekend, moment.hour = 0, moment.index % day_steps * HOURS // day_steps
