"""Notices when the forecast's errors change size for good, as when another model is swapped in.

What was learned about the old errors would take months to fade, so most of it is dropped. The shape of the
scores and the seasonal profiles of the actuals stay, since they seldom depend on who forecasts. If the
forecasts have changed size too, the unit has, and the profiles go as well.
"""

import math

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import child, exists, links, release
from streamcp.jit.pointers import ints
from streamcp.jit.simd import store
from streamcp.kernels.regression import reopen_regression
from streamcp.methods.auto import tuning
from streamcp.methods.auto.layout import (
    DRIFTS,
    FIRST_LEAD,
    GROUPS,
    HISTORY,
    LEAD_OFFSETS,
    LEAD_TRACKERS,
    OFFSETS,
    REGRESSIONS,
    RESIDUALS,
    Group,
    History,
    Lead,
    Note,
    Series,
    calibration_of,
    clock_of,
    forget_residuals,
    group_node,
    start_history,
)
from streamcp.methods.auto.regressions import open_regressions
from streamcp.methods.base.interface import Call, note


@inlined
def is_outdated(call: Call) -> bool:
    """In `learn`: whether the forecast was issued before the latest change was noticed."""
    return Note(note(call)).times < Group(group_node(call)).changed_at


@inlined
def watch_size(call: Call, error: float, shift: float, share: float) -> None:
    """Compare the raw residuals of the last few days with those of the last weeks."""
    group = Group(group_node(call))
    day = clock_of(call).day_steps
    span = max(tuning.CHANGE_DAYS * day, tuning.CHANGE_TIMES) / share
    limit = tuning.CHANGE_CLIP * max(group.usual_size, group.new_size) if group.usual_size > 0 else math.inf
    size = min(abs(error + shift), limit)
    group.watched += 1
    group.new_level += (abs(call.forecast) - group.new_level) / min(span / tuning.CHANGE_DAYS, group.watched)
    group.new_error += (min(abs(error), limit) - group.new_error) / min(span, group.watched)
    group.new_size += (size - group.new_size) / min(span, group.watched)
    if group.watched <= span:
        group.usual_size = group.new_size
    group.usual_size += (group.new_size - group.usual_size) / min(span * tuning.CHANGE_MEMORY, group.watched)
    low, high = min(group.new_size, group.usual_size), max(group.new_size, group.usual_size)
    is_settled = group.watched * share > max(tuning.CHANGE_AFTER_DAYS * day, tuning.CHANGE_AFTER_TIMES)
    if is_settled and high > tuning.CHANGE_RATIO * low:
        _start_again(call, span)


@kernel
def _start_again(call: Call, span: float) -> None:
    node, group, state = group_node(call), Group(group_node(call)), calibration_of(call)
    group.watched, group.changed_at = 0, Series(call.shared).times
    group.count = min(group.count, int(tuning.CHANGE_COUNT * span))
    group.shift_cross = group.shift_square = group.interaction_cross = group.interaction_square = 0.0
    group.scale_cross = group.scale_square = 0.0
    state.hedge_square, state.unread, state.blocks = 0.0, -1, min(state.blocks, tuning.CHANGE_BLOCKS)
    store(node + DRIFTS, 0.0)
    release(node, OFFSETS)
    release(node, RESIDUALS)
    for link in range(FIRST_LEAD, links(node)):
        lead = child(node, link)
        if exists(lead):
            Lead(lead).count = min(Lead(lead).count, tuning.CHANGE_LEAD_COUNT)
            store(lead + LEAD_OFFSETS, 0.0)
            store(lead + LEAD_TRACKERS, 0.0)
    # The regressions and the history belong to all groups. While they still help, they stay.
    pair = child(call.shared, REGRESSIONS)
    if ints(child(call.shared, GROUPS))[0] > 1 or not exists(pair):
        return
    history = History(child(call.shared, HISTORY))
    level = max(abs(history.level), history.level_spread)
    is_new_unit = max(level, group.new_level) > tuning.CHANGE_LEVEL * min(level, group.new_level)
    if is_new_unit:
        start_history(call.shared, HISTORY, clock_of(call))
    if is_new_unit or group.new_error > tuning.CHANGE_USELESS * group.new_size:
        release(call.shared, REGRESSIONS)
        open_regressions(call)
        forget_residuals(History(child(call.shared, HISTORY)))
    else:
        reopen_regression(pair, tuning.CHANGE_PRIOR)
