"""Where a series' outcomes can lie: whether they are ever negative, often zero, or whole numbers.

All of it fades, so that no single reading leaves a lasting mark.
"""

import math

import numpy as np

from streamcp.jit.compiler import inlined
from streamcp.methods.auto import tuning
from streamcp.methods.auto.layout import EXACT, Group, Prediction, Series, group_node
from streamcp.methods.auto.strata import share_of_time
from streamcp.methods.base.interface import Call


@inlined
def floor_of(call: Call) -> float:
    """The lowest bound worth sending: 0 unless a forecast or an outcome has been negative of late."""
    series = Series(call.shared)
    return -math.inf if series.times < series.negative_until or call.forecast < 0 else 0.0


@inlined
def note_negative(series: Series, is_wild: bool) -> None:
    """Each value below zero allows negative bounds for a while more. A wild one does while its like come."""
    if is_wild:
        series.negative_until = max(series.negative_until, series.times + tuning.CONFIRMING_RUN)
    else:
        left = max(series.negative_until - series.times, 0) + tuning.RESIDUAL_WINDOW
        series.negative_until = series.times + min(left, 10 * tuning.RESIDUAL_WINDOW)


@inlined
def note_support(call: Call, is_new_value: bool, is_wild: bool) -> None:
    """In `learn`. Only a value that differs from the last one says whether the series counts things."""
    series, actual = Series(call.shared), call.actual
    if actual < 0 and (is_new_value or series.forecasts_now == 1):
        note_negative(series, is_wild)
    if is_new_value and actual != 0:
        step = 1 if actual == np.floor(actual) else -tuning.WHOLE_AFTER
        series.whole = min(max(series.whole + step, -tuning.WHOLE_MEMORY), tuning.WHOLE_MEMORY)
    if actual > 0 and not is_wild:
        least = series.least_positive or actual
        series.least_positive = min(actual, least + tuning.ZERO_RATE * (actual - least))
    if Prediction(call.memo).kind != EXACT:
        rate = share_of_time(call) * max(tuning.ZERO_RATE, 1 / series.times)
        series.zero_share += rate * ((actual == 0) - series.zero_share)


@inlined
def as_whole(call: Call, value: float) -> float:
    """The nearest whole number, if the series counts things. No outcome leaves an interval that way."""
    is_count = Series(call.shared).whole >= tuning.WHOLE_AFTER and call.unit == 1
    return float(np.rint(value)) + 0.0 if is_count else value


@inlined
def on_support(call: Call, value: float, probability: float) -> float:
    """The quantile of this probability, moved to a value that an outcome can have."""
    series = Series(call.shared)
    # No outcome has fallen between zero and here, so leaving zero out would gain nothing.
    reach = min(series.least_positive, tuning.ZERO_REACH * Group(group_node(call)).raw_unit)
    if 0 < value < reach and probability < series.zero_share:
        return 0.0
    return as_whole(call, max(value, floor_of(call)))
