"""The step between a series' times, and where a time falls in its day and week.

The step is voted on by the latest gaps between learned times, so one wrong timestamp changes nothing.
Without a steady step, events are numbered as they come, and dates still give the time of day.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.pointers import Pointer, Struct, words
from streamcp.kernels.clip import clip
from streamcp.methods.auto import tuning

HOURS = 24
_SECOND, MINUTE, _HOUR, _DAY = 1e6, 60e6, 3600e6, 86400e6
_YEAR = 365.2425 * _DAY
_ROUND_STEPS = (
    *(count * unit for unit in (_SECOND, MINUTE) for count in (1, 2, 3, 5, 10, 15, 20, 30)),
    *(count * _HOUR for count in (1, 2, 3, 4, 6, 8, 12, 24, 168)),
    *(_YEAR / count for count in (12, 4, 1)),
)
_VOTES = 16
_MAX_INDEX = 2.0**52


class Clock(Struct):
    """Followed by the latest gaps."""

    step: float  # 0 until the first vote.
    origin: float
    regular: int
    dated: int
    day_steps: int  # The lags of the short and the long cycle. Without a day in sight they are 1 and 7.
    week_steps: int
    day_slots: int  # How finely the profiles divide them.
    week_slots: int
    last_time: float
    gap_count: int
    doubts: int
    sequence: int
    last_forecast_time: float


class Moment(Struct):
    index: int  # Steps since the origin.
    day_slot: int
    week_slot: int
    weekend: int
    hour: int  # Of the day; for daily data, the day of the week.


_GAPS = Clock.WORDS
CLOCK_WORDS = _GAPS + _VOTES


@inlined
def _fits(gaps: Pointer, count: int, step: float) -> tuple[int, int]:
    """How many gaps are one step, and how many are a whole number of steps."""
    single = whole = 0
    for place in range(count):
        steps = gaps[place] / step
        single += abs(steps - 1) < tuning.STEP_TOLERANCE
        whole += (steps > 0.5) & (
            abs(steps - math.floor(min(steps, _MAX_INDEX) + 0.5)) < tuning.STEP_TOLERANCE
        )
    return single, whole


@kernel
def _likeliest_step(gaps: Pointer, count: int, dated: int) -> float:
    best, most = 1.0, 0
    for place in range(count):
        single, whole = _fits(gaps, count, gaps[place])
        if single + whole > most:
            best, most = gaps[place], single + whole
    excess = alike = 0.0
    for place in range(count):
        if abs(gaps[place] / best - 1) < tuning.STEP_TOLERANCE:
            excess += gaps[place] - best
            alike += 1
    mean = best + excess / max(alike, 1.0)
    if dated and (excess != 0 or best > 27 * _DAY):
        for step in _ROUND_STEPS:
            if abs(mean / step - 1) < tuning.STEP_TOLERANCE / 2:
                return step
    return mean


@inlined
def _lay_out(clock: Clock) -> None:
    per_day = int(min(_DAY / clock.step, 1e9) + 0.5) if clock.dated else 0
    clock.day_steps = per_day if clock.regular and 1 < per_day <= tuning.MAX_DAY_STEPS else 1
    clock.day_slots = max(1, min(per_day, tuning.MAX_DAY_SLOTS if clock.regular else HOURS))
    clock.week_steps, clock.week_slots = 7 * clock.day_steps, 7 * clock.day_slots
    if clock.dated and clock.regular and 6 * _DAY < clock.step < _YEAR / 2:
        clock.week_steps = clock.week_slots = int(_YEAR / clock.step + 0.5)


@kernel
def _vote(clock: Clock, local_time: float, dated: int) -> bool:
    gaps, count = words(clock) + _GAPS, min(clock.gap_count, _VOTES)
    if clock.regular:
        single, whole = _fits(gaps, count, clock.step)
        if single >= 2 and 2 * whole >= count:
            clock.doubts = 0
            return False
    step = _likeliest_step(gaps, count, dated)
    single, whole = _fits(gaps, count, step)
    regular = 4 * single >= count and 4 * whole >= 3 * count and not math.isnan(local_time)
    if not regular:
        step = _median(gaps, count)
        if not clock.regular and clock.step / 8 < step < 8 * clock.step:
            clock.doubts = 0
            return False
    clock.doubts += 1
    if clock.step > 0 and clock.doubts < 2:
        return False
    clock.step, clock.origin, clock.regular, clock.doubts = step, local_time, regular, 0
    clock.dated = dated and not math.isnan(local_time)
    _lay_out(clock)
    return True


@inlined
def _median(gaps: Pointer, count: int) -> float:
    median = math.inf
    for place in range(count):
        reached = 0
        for other in range(count):
            reached += gaps[other] <= gaps[place]
        if 2 * reached >= count:
            median = min(median, gaps[place])
    return median


@inlined
def tick(clock: Clock, time: float, utc_offset: float, dated: int) -> bool:
    """Take in a newly learned time. Returns whether the step has changed, which voids every `Moment`."""
    gap = 1.0 if math.isnan(time) else time - clock.last_time
    clock.last_time = time
    if not gap > 0:
        return False
    words(clock)[_GAPS + clock.gap_count % _VOTES] = gap
    clock.gap_count += 1
    is_due = clock.gap_count % _VOTES == 0 or clock.gap_count == tuning.FIRST_VOTES
    return is_due and _vote(clock, time + utc_offset, dated)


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
    if clock.dated and clock.step < 2 * _DAY and abs(local_time) < _MAX_INDEX * _SECOND:
        day = math.floor(local_time / _DAY)
        share = min(max((local_time - day * _DAY) / _DAY + 1e-9, 0.0), 1 - 1e-9)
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
