"""Point masses: outcomes that can be named exactly, as with a stuck meter or solar output at night.

They are calibrated apart and teach the model nothing. Otherwise their sure hits would hide misses by
day, and a long flat stretch would shrink every scale to zero.
"""

import math

from streamcp.jit.compiler import inlined
from streamcp.jit.pointers import Pointer, words
from streamcp.methods.auto import tuning
from streamcp.methods.auto.history import gap_to, is_past_forecast, known_lag, past_residual
from streamcp.methods.auto.layout import ACTUAL_RUN, RESIDUAL_RUN, History, PointMasses, Run


@inlined
def _is_stuck(at: Pointer, least: int) -> bool:
    return Run(at).length >= least + tuning.RUN_MARGIN * Run(at).usual_length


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
    masses.run_forecast = forecast
    stuck = _extend(words(masses) + ACTUAL_RUN, actual, day_steps)
    return _extend(words(masses) + RESIDUAL_RUN, actual - forecast, day_steps) or stuck


@inlined
def stuck_value(masses: PointMasses, forecast: float, gap: int) -> float:
    """The outcome that an unusually long run foretells for a forecast like its own, or NaN."""
    actuals, residuals = words(masses) + ACTUAL_RUN, words(masses) + RESIDUAL_RUN
    least = max(tuning.SHORTEST_RUN, 2 * gap)
    if _is_stuck(residuals, least):
        # If the outcome stood still too, so did the forecast, and one that moves says that the stop is over.
        is_over = _is_stuck(actuals, least) and forecast != masses.run_forecast
        return math.nan if is_over else forecast + Run(residuals).value
    # A meter that sticks is believed no sooner than the plain interval would follow it.
    return Run(actuals).value if _is_stuck(actuals, max(least, tuning.RESIDUAL_WINDOW // 10)) else math.nan


@inlined
def is_new_value(masses: PointMasses) -> bool:
    """After `note_runs`: whether the outcome differs from the last."""
    return Run(words(masses) + ACTUAL_RUN).length == 1


@inlined
def was_exact_yesterday(history: History, day_steps: int, index: int, forecast: float) -> bool:
    """Whether this same forecast was exactly right a day ago, and a step to either side of that."""
    day_ago = index - known_lag(day_steps, gap_to(history, index))
    for other in range(day_ago - 1, day_ago + 2):
        if past_residual(history, other) != 0 or not is_past_forecast(history, other, forecast):
            return False
    return True


@inlined
def note_repeat(masses: PointMasses, moved: bool) -> None:
    masses.repeat_failures += tuning.REPEAT_FAILURE_RATE * (moved - masses.repeat_failures)


@inlined
def repeats_are_reliable(masses: PointMasses) -> bool:
    """False for sparse counts, where a zero yesterday says little."""
    return masses.repeat_failures < tuning.MAX_REPEAT_FAILURES
