"""Times when the outcome can be named exactly: a stuck meter, a perfect forecast, solar output at night.

They are calibrated apart and teach the model nothing. Otherwise their sure hits would hide misses by
day, and a long flat stretch would shrink every scale to zero.
"""

import math

from streamcp.jit.compiler import inlined
from streamcp.jit.pointers import Pointer, Struct, words
from streamcp.methods.auto.history import History, gap_to, known_lag, past_forecast, past_residual

_SHORTEST_RUN = 8
_USUAL_RUN_DECAY = 0.03  # A day.
_DOUBT_RATE = 0.01
_MAX_DOUBT = 0.1


class _Run(Struct):
    """A value that repeats."""

    value: float
    length: int
    usual_length: float  # The longest of the recent runs that ended, such as nights.


class Stillness(Struct):
    """Followed by the runs of the actual and of the residual."""

    doubt: float  # How often a time that was at rest a day ago has moved since.


_ACTUALS = Stillness.WORDS
_RESIDUALS = _ACTUALS + _Run.WORDS
STILLNESS_WORDS = _RESIDUALS + _Run.WORDS


@inlined
def _is_stuck(at: Pointer, gap: int) -> bool:
    return _Run(at).length >= max(_SHORTEST_RUN, 2 * gap) + 1.5 * _Run(at).usual_length


@inlined
def _extend(at: Pointer, value: float, day_steps: int) -> bool:
    run, longest = _Run(at), max(day_steps, 32)
    run.usual_length *= 1 - _USUAL_RUN_DECAY / longest
    if value == run.value:
        run.length += 1
    else:
        if run.length > 1:
            run.usual_length = max(run.usual_length, min(run.length, longest))
        run.value, run.length = value, 1
    return run.length >= 2 + 1.5 * run.usual_length


@inlined
def note_runs(stillness: Stillness, forecast: float, actual: float, day_steps: int) -> bool:
    """Learn one time's outcome. Returns whether it belongs to an unusually long run."""
    stuck = _extend(words(stillness) + _ACTUALS, actual, day_steps)
    return _extend(words(stillness) + _RESIDUALS, actual - forecast, day_steps) or stuck


@inlined
def stuck_value(stillness: Stillness, forecast: float, gap: int) -> float:
    """The outcome that an unusually long run foretells, or NaN."""
    actuals, residuals = words(stillness) + _ACTUALS, words(stillness) + _RESIDUALS
    if _is_stuck(actuals, gap):
        return _Run(actuals).value
    return forecast + _Run(residuals).value if _is_stuck(residuals, gap) else math.nan


@inlined
def rested_yesterday(history: History, day_steps: int, index: int, forecast: float) -> bool:
    """Whether this same forecast was exactly right a day ago, and a step to either side of that."""
    day_ago = index - known_lag(day_steps, gap_to(history, index))
    for other in range(day_ago - 1, day_ago + 2):
        if past_residual(history, other) != 0 or past_forecast(history, other) != forecast:
            return False
    return True


@inlined
def note_rest(stillness: Stillness, moved: bool) -> None:
    stillness.doubt += _DOUBT_RATE * (moved - stillness.doubt)


@inlined
def rest_is_reliable(stillness: Stillness) -> bool:
    """False for sparse counts, where a zero yesterday says little."""
    return stillness.doubt < _MAX_DOUBT
