"""Point masses: outcomes that can be named exactly, as with a stuck meter or solar output at night.

They are calibrated apart and teach the model nothing. Otherwise their sure hits would hide misses by
day, and a long flat stretch would shrink every scale to zero.
"""

import math

from streamcp.jit.compiler import inlined
from streamcp.jit.pointers import Pointer, words
from streamcp.methods.auto import tuning
from streamcp.methods.auto.history import gap_to, known_lag, past_forecast, past_residual
from streamcp.methods.auto.layout import ACTUAL_RUN, RESIDUAL_RUN, History, PointMasses, Run


@inlined
def _is_stuck(at: Pointer, gap: int) -> bool:
    return Run(at).length >= max(tuning.SHORTEST_RUN, 2 * gap) + tuning.RUN_MARGIN * Run(at).usual_length


@inlined
def _extend(at: Pointer, value: float, day_steps: int) -> bool:
    run, longest = Run(at), max(day_steps, tuning.LONGEST_USUAL_RUN)
    run.usual_length *= 1 - tuning.USUAL_RUN_DECAY / longest
    if value == run.value:
        run.length += 1
    else:
        if run.length > 1:
            run.usual_length = max(run.usual_length, min(run.length, longest))
        run.value, run.length = value, 1
    return run.length >= 2 + tuning.RUN_MARGIN * run.usual_length


@inlined
def note_runs(masses: PointMasses, forecast: float, actual: float, day_steps: int) -> bool:
    """Learn one time's outcome. Returns whether it belongs to an unusually long run."""
    stuck = _extend(words(masses) + ACTUAL_RUN, actual, day_steps)
    return _extend(words(masses) + RESIDUAL_RUN, actual - forecast, day_steps) or stuck


@inlined
def stuck_value(masses: PointMasses, forecast: float, gap: int) -> float:
    """The outcome that an unusually long run foretells, or NaN."""
    actuals, residuals = words(masses) + ACTUAL_RUN, words(masses) + RESIDUAL_RUN
    if _is_stuck(actuals, gap):
        return Run(actuals).value
    return forecast + Run(residuals).value if _is_stuck(residuals, gap) else math.nan


@inlined
def was_exact_yesterday(history: History, day_steps: int, index: int, forecast: float) -> bool:
    """Whether this same forecast was exactly right a day ago, and a step to either side of that."""
    day_ago = index - known_lag(day_steps, gap_to(history, index))
    for other in range(day_ago - 1, day_ago + 2):
        if past_residual(history, other) != 0 or past_forecast(history, other) != forecast:
            return False
    return True


@inlined
def note_repeat(masses: PointMasses, moved: bool) -> None:
    masses.repeat_failures += tuning.REPEAT_FAILURE_RATE * (moved - masses.repeat_failures)


@inlined
def repeats_are_reliable(masses: PointMasses) -> bool:
    """False for sparse counts, where a zero yesterday says little."""
    return masses.repeat_failures < tuning.MAX_REPEAT_FAILURES
