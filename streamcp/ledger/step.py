"""The step between a series' times.

It is voted on by the latest gaps between learned times, so one wrong timestamp changes nothing.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.pointers import Pointer, words
from streamcp.kernels.durations import DAY, HOUR, MINUTE, SECOND, YEAR
from streamcp.ledger.layout import CADENCE, LATEST, TIMELESS_END, TIMELESS_STEP, VOTES, Cadence
from streamcp.ledger.storage import is_dated

FIRST_VOTES = 8
_TOLERANCE = 0.12  # How far a gap may be from a whole number of steps, in steps.
_ROUND_STEPS = (
    *(count * unit for unit in (SECOND, MINUTE) for count in (1, 2, 3, 5, 10, 15, 20, 30)),
    *(count * HOUR for count in (1, 2, 3, 4, 6, 8, 12, 24, 168)),
    *(YEAR / count for count in (12, 4, 1)),
)
_GAPS = Cadence.WORDS


@inlined
def step_of(node: Pointer) -> float:
    """Until the first vote, the mean gap between forecasts stands in. It is 0 while there is none."""
    cadence = Cadence(node + CADENCE)
    if cadence.step > 0 or cadence.advances < 2:
        return cadence.step
    return (cadence.furthest - cadence.first) / (cadence.advances - 1)


@kernel
def _fits(gaps: Pointer, count: int, step: float) -> tuple[int, int]:
    """How many gaps are one step, and how many are a whole number of steps."""
    single = whole = 0
    for place in range(count):
        if gaps[place] == step:
            single, whole = single + 1, whole + 1
        else:
            steps = gaps[place] / step
            single += abs(steps - 1) < _TOLERANCE
            whole += (steps > 0.5) & (abs(steps - math.floor(min(steps, 2.0**52) + 0.5)) < _TOLERANCE)
    return single, whole


@inlined
def _likeliest_step(gaps: Pointer, count: int, dated: bool) -> float:
    best, most = 1.0, 0
    for place in range(count):
        single, whole = _fits(gaps, count, gaps[place])
        if single + whole > most:
            best, most = gaps[place], single + whole
    excess = alike = 0.0
    for place in range(count):
        if abs(gaps[place] / best - 1) < _TOLERANCE:
            excess += gaps[place] - best
            alike += 1
    mean = best + excess / max(alike, 1.0)
    if dated and (excess != 0 or best > 27 * DAY):
        for step in _ROUND_STEPS:
            if abs(mean / step - 1) < _TOLERANCE / 2:
                return step
    return mean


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


@kernel
def _vote(cadence: Cadence, has_times: bool, dated: bool) -> None:
    gaps, count = words(cadence) + _GAPS, min(cadence.gap_count, VOTES)
    doubts, cadence.doubts = cadence.doubts, 0
    if cadence.is_regular:
        single, whole = _fits(gaps, count, cadence.step)
        if single >= 2 and 2 * whole >= count:
            return
    step = _likeliest_step(gaps, count, dated) if has_times else TIMELESS_STEP
    single, whole = _fits(gaps, count, step)
    is_regular = 4 * single >= count and 4 * whole >= 3 * count and has_times
    if not is_regular:
        step = _median(gaps, count)
        if not cadence.is_regular and cadence.step / 8 < step < 8 * cadence.step:
            return
    if cadence.step > 0 and not doubts:
        cadence.doubts = 1
    elif 0 < step < LATEST:
        cadence.step, cadence.is_regular = step, is_regular


@inlined
def note_gap(node: Pointer, time: float) -> None:
    """Take in a time that is about to be learned. Events without times are one step apart."""
    cadence, has_times = Cadence(node + CADENCE), time > TIMELESS_END
    gap, cadence.last_time = time - cadence.last_time if has_times else TIMELESS_STEP, time
    if gap > 0:
        words(cadence)[_GAPS + (cadence.gap_count & (VOTES - 1))] = gap
        cadence.gap_count += 1
        if cadence.gap_count & (VOTES - 1) == 0 or cadence.gap_count == FIRST_VOTES:
            _vote(cadence, has_times, is_dated(node))
