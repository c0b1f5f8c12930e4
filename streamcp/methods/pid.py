"""Conformal PID control: the radius is steered directly, in the data's own unit.

A miss widens it by η(1 − α) and a hit narrows it by ηα, where η is a tenth of the range of the latest
100 errors, over √D. A tangent of the running excess of misses is added, which reaches ±∞ if coverage
strays too far. Until there are 100 errors, the intervals are `split`'s.

For any outcomes within `limits` and one level, with each known before the next forecast, the miss rate
over T outcomes is within 0.9/ln T + 2/T of α, unless the first 100 errors were all zero. It says nothing
of any one interval. The paper's optional score forecaster is left out.

Angelopoulos, Candès and Tibshirani (2023), Conformal PID Control for Time Series Prediction.

>>> import streamcp
>>> engine = streamcp.Engine(method="pid", levels=(50,))
>>> engine.seed([0] + [10] * 99)
>>> engine.predict(0.0).upper
{50: 10.0}
>>> engine.observe(11)
>>> engine.predict(0.0).upper
{50: 10.5}
"""

import math

from streamcp.jit.compiler import entry_point, inlined
from streamcp.jit.pointers import Struct
from streamcp.kernels.tracker import Tracker, tracker_radius, tracker_steer
from streamcp.kernels.window import window_push, window_select, window_size
from streamcp.methods.base.interface import Call, Method, Plan, Request, miss, set_bounds
from streamcp.methods.base.quantiles import conformal_rank, require_support, set_from_rank, start_issue
from streamcp.methods.base.residuals import errors, replace_error, score_absolute_error

_SPAN = 100
_STEP_SHARE = 0.1
_SATURATION = 0.57


class _Control(Struct):
    """Followed by a tracker for each level."""

    outcomes: int
    gain: float
    spread: float  # The latest range of the errors that was not zero.


class _Memo(Struct):
    step: float


_CONTROL_WORDS, _TRACKER_WORDS = _Control.WORDS, Tracker.WORDS


@inlined
def _span(call: Call) -> int:
    return int(call.parameters[1])


@inlined
def _tracker(call: Call, level: int) -> Tracker:
    return Tracker(call.cell + (_CONTROL_WORDS + level * _TRACKER_WORDS))


@inlined
def _take_stock(call: Call) -> None:
    """Follow the errors' range and, until the first steered outcome, start from their quantiles."""
    control, scores, span = _Control(call.cell), errors(call), _span(call)
    if window_size(scores) < span:
        return
    largest = window_select(scores, span)
    control.spread = largest - window_select(scores, 1) or control.spread
    if control.outcomes == 0:
        control.gain = largest
        for level in range(call.level_count):
            _tracker(call, level).quantile = window_select(
                scores, conformal_rank(span, call.alphas[level], 1)
            )


@entry_point
def issue(call: Call) -> None:
    control, scores = _Control(call.cell), errors(call)
    start_issue(call, scores, 1)
    for level in range(call.level_count):
        if call.n < _span(call):
            set_from_rank(call, level, scores, conformal_rank(call.n, call.alphas[level], 1), 1, 1.0)
            continue
        radius = tracker_radius(_tracker(call, level), control.outcomes, control.gain, _SATURATION)
        if radius < 0:
            set_bounds(call, level, math.inf, -math.inf)
        else:
            set_bounds(call, level, call.forecast - radius, call.forecast + radius)


@entry_point
def learn(call: Call) -> None:
    if call.n == _span(call):
        step = _Memo(call.memo).step = _STEP_SHARE * _Control(call.cell).spread / math.sqrt(call.backlog)
        _Control(call.cell).outcomes += 1
        for level in range(call.level_count):
            tracker_steer(_tracker(call, level), step, miss(call.missed, level) - call.alphas[level])
    call.ticket = window_push(call.cell, 0, _span(call), abs(call.actual - call.forecast))
    _take_stock(call)


@entry_point
def revise(call: Call) -> None:
    if call.n == _span(call):
        for level in range(call.level_count):
            change = miss(call.missed, level) - miss(call.missed_before, level)
            tracker_steer(_tracker(call, level), _Memo(call.memo).step, change)
    replace_error(call)
    _take_stock(call)


def plan(request: Request) -> Plan:
    require_support(request, 1)
    span = min(request.window, max(_SPAN, math.ceil(1 / request.alphas[-1])))
    return Plan(
        issue,
        learn,
        revise,
        score_absolute_error,
        parameters=(1, span),
        memo_words=_Memo.WORDS,
        cell_words=_CONTROL_WORDS + _TRACKER_WORDS * len(request.alphas),
        cell_links=1,
        seedable=True,
    )


METHOD = Method(plan)
