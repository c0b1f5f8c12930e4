"""The one owner of a change in the size of a group's errors.

A change of many times is an *excursion*, such as readings in a wrong unit or a plant on standby. Its outcomes
are set aside, and forecasts get an interim interval from them alone. After it, the model goes on as it was.

An excursion that lasts is a change for good, and so are errors that double or halve for days, as when another
model is swapped in. What was learned about the old errors would take months to fade, so most is dropped. The
shape of the scores stays. So do the profiles of the actuals, unless the forecasts have changed size too.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, exists, links, release
from streamcp.jit.simd import store
from streamcp.kernels.durations import DAY
from streamcp.kernels.regression import reopen_regression
from streamcp.methods.auto import tuning
from streamcp.methods.auto.guard import radius_among, residual_count, tame_count
from streamcp.methods.auto.layout import (
    DRIFTS,
    FIRST_LEAD,
    HISTORY,
    LEAD_OFFSETS,
    LEAD_SCALES,
    OFFSETS,
    REGRESSIONS,
    Group,
    History,
    Lead,
    Note,
    Series,
    calibration_of,
    clock_of,
    forget_residuals,
    group_node,
    guard_of,
    start_history,
)
from streamcp.methods.auto.regressions import open_regressions
from streamcp.methods.auto.strata import lead_factor, share_of_time
from streamcp.methods.base.interface import Call, note


@inlined
def is_outdated(call: Call) -> bool:
    """In `learn`: whether the forecast was issued before the latest change was noticed."""
    return Note(note(call)).times < Group(group_node(call)).changed_at


@inlined
def _day(call: Call) -> float:
    """In outcomes."""
    return max(clock_of(call).day_steps, tuning.LEAST_DAY) / share_of_time(call)


@inlined
def _lasting_run(call: Call, group: Group) -> float:
    """The outcomes after which an excursion is a change for good."""
    clock, day = clock_of(call), _day(call)
    # A young group has little to lose, and may have learned the wrong size from its first readings.
    run = min(tuning.LASTING_DAYS * day, max(calibration_of(call).offered - group.run - day, day))
    if group.direction > 0 and clock.dated and clock.step > 0:
        # Meanwhile the guard holds intervals to the plain one, which a slow series takes months to move.
        run = min(run, tuning.LASTING_DAYS * max(DAY / clock.step, 1.0) / share_of_time(call))
    return run


@inlined
def is_settling(call: Call) -> bool:
    """Whether the model has only just started again, so that its losses say little of those to come."""
    group = Group(group_node(call))
    return group.changed_at > 0 and group.watched < tuning.CHANGE_DAYS * _day(call)


@inlined
def _is_away(call: Call, group: Group) -> bool:
    """Whether the run is an excursion. Small errors are common enough, so they take a day to make one."""
    if group.direction > 0:
        return group.run * share_of_time(call) >= tuning.CONFIRMING_RUN and group.run_size > group.run_limit
    return group.direction < 0 and group.run >= _day(call) and group.run_size * tuning.WILD < group.raw_unit


@inlined
def interim(call: Call) -> tuple[float, float]:
    """In `issue`: the center and the scale that an excursion gives a forecast like its own, or NaN."""
    group = Group(group_node(call))
    if not _is_away(call, group) or (group.direction < 0 and abs(call.forecast) > 2 * group.run_peak):
        return math.nan, math.nan
    return call.forecast + group.run_mean * (group.direction > 0), group.run_size * lead_factor(call)


@inlined
def _is_new_burst(call: Call, group: Group) -> bool:
    """A fault may pause, as for a night."""
    since = (Series(call.shared).times - group.wild_at) / share_of_time(call)
    return since >= tuning.CHANGE_DAYS * _day(call)


@inlined
def _direction(call: Call, group: Group, size: float) -> int:
    """1 for a wild error, -1 for a tiny one, and otherwise 0. It takes less to go on than to begin."""
    if group.direction > 0 and size * tuning.RETURN > group.run_limit:
        return 1
    usual = max(group.raw_unit, guard_of(call).size / 2 / lead_factor(call))
    if size > tuning.WILD * usual and calibration_of(call).offered > tuning.LASTING_DAYS * _day(call):
        is_natural = group.bursts >= tuning.FAULTY_BURSTS and _is_new_burst(call, group)
        count = residual_count(call) if is_natural else tame_count(call)
        limit = max(tuning.WILD * usual, 2 * radius_among(call, count, tuning.BURST_TAIL))
        if size > limit:
            group.run_limit = limit
            return 1
    return -1 if size * tuning.RETURN < group.raw_unit * Note(note(call)).season else 0


@inlined
def follow_excursion(call: Call) -> bool:
    """In `learn`: returns whether the outcome is to be set aside."""
    group, residual = Group(group_node(call)), (call.actual - call.forecast) / lead_factor(call)
    if residual == 0 or group.raw_unit == 0:
        return _is_away(call, group)
    direction = _direction(call, group, abs(residual))
    if direction != group.direction:
        group.ordinary_run += 1
        is_open = group.direction > 0 or _is_away(call, group)
        if is_open and group.ordinary_run * share_of_time(call) < tuning.CONFIRMING_RUN:
            return False
        group.direction, group.run, group.run_peak = direction, 0, 0.0
    group.ordinary_run = 0
    if direction == 0:
        return False
    group.run += 1
    rate = 1 / min(group.run, _day(call) * tuning.CHANGE_DAYS)
    group.run_mean += rate * (residual - group.run_mean)
    group.run_size += rate * (abs(residual) - group.run_size)
    group.run_peak = max(group.run_peak, abs(call.forecast))
    if not _is_away(call, group):
        return False
    if direction > 0:
        if _is_new_burst(call, group):
            group.bursts = 1 + group.bursts * (tame_count(call) < residual_count(call))
        group.wild_at = Series(call.shared).times
    if Series(call.shared).stuck or group.run < _lasting_run(call, group):
        return True
    group.unit = group.raw_unit = group.run_size
    group.count, group.direction, group.bias, group.new_level = 1, 0, group.run_mean, group.run_peak
    calibration_of(call).wild = 0
    _start_again(call, True)
    return False


@inlined
def watch_size(call: Call, error: float, shift: float) -> None:
    """Compare the raw residuals of the last few days with those of the last weeks."""
    group, day = Group(group_node(call)), _day(call)
    span = tuning.CHANGE_DAYS * day
    limit = 2 * max(group.usual_size, group.new_size) if group.usual_size > 0 else math.inf
    size = min(abs(error + shift), limit)
    group.watched += 1
    group.new_level += (abs(call.forecast) - group.new_level) / min(day, group.watched)
    group.new_error += (min(abs(error), limit) - group.new_error) / min(span, group.watched)
    group.new_size += (size - group.new_size) / min(span, group.watched)
    if group.watched <= span:
        group.usual_size = group.new_size
    group.usual_size += (group.new_size - group.usual_size) / min(
        tuning.CHANGE_AFTER_DAYS * day, group.watched
    )
    low, high = min(group.new_size, group.usual_size), max(group.new_size, group.usual_size)
    if group.watched > tuning.CHANGE_AFTER_DAYS * day and high > tuning.CHANGE_RATIO * low:
        group.count = min(group.count, int(tuning.CHANGE_COUNT * span))
        _start_again(call, False)


@kernel
def _start_again(call: Call, is_far: bool) -> None:
    node, group, state = group_node(call), Group(group_node(call)), calibration_of(call)
    is_useless = not is_far and group.new_error > tuning.CHANGE_USELESS * group.new_size
    group.watched, group.usual_size, group.changed_at = 0, 0.0, Series(call.shared).times
    group.shift_cross = group.shift_square = group.interaction_cross = group.interaction_square = 0.0
    group.scale_cross = group.scale_square = 0.0
    state.hedge_square, state.unread, state.blocks = 0.0, -1, min(state.blocks, tuning.CHANGE_BLOCKS)
    state.former_until = state.residuals + min(call.window, tuning.RESIDUAL_WINDOW, state.residuals)
    store(node + DRIFTS, 0.0)
    release(node, OFFSETS)
    for link in range(FIRST_LEAD, links(node)):
        lead = child(node, link)
        if exists(lead):
            Lead(lead).count = min(Lead(lead).count, tuning.CONFIRMING_RUN)
            Lead(lead).bias *= not is_far
            store(lead + LEAD_OFFSETS, 0.0)
            store(lead + LEAD_SCALES, 0.0)
    # The regressions and the history belong to all groups, so only the commonest may drop them.
    pair, history = child(call.shared, REGRESSIONS), History(child(call.shared, HISTORY))
    is_commonest = 2 * state.offered * share_of_time(call) > Series(call.shared).times
    if not (is_commonest and exists(child(call.shared, HISTORY))):
        return
    level = max(abs(history.level), history.level_spread)
    is_new_unit = max(level, group.new_level) > tuning.CHANGE_LEVEL * min(level, group.new_level)
    if is_new_unit or is_far:
        start_history(call.shared, HISTORY, clock_of(call), group.unit)
    if exists(pair) and (is_useless or (is_new_unit and not is_far)):
        release(call.shared, REGRESSIONS)
        open_regressions(call)
        forget_residuals(History(child(call.shared, HISTORY)))
    elif exists(pair):
        reopen_regression(pair, tuning.CHANGE_PRIOR)
