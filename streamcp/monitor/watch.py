"""Each settled forecast's p-value, anomaly flag and drift alarm.

The p-value ranks the method's own score among the latest ones of the same series, horizon and group.
If the scores are exchangeable, it is at most ε with probability at most ε.

A window of n scores gives no p-value below 1/(n + 1). For a smaller `anomaly_rate`, a score is also set
against the largest of a longer past, which takes four words whatever the rate.
"""

import math

from streamcp.jit.compiler import entry_point, inlined
from streamcp.jit.nodes import child, ensure
from streamcp.jit.pointers import Count, Struct
from streamcp.kernels.p_values import plain_p_value
from streamcp.kernels.window import window_push
from streamcp.methods.base.interface import Call, Verdict
from streamcp.monitor.drift import DRIFT_LINKS, DRIFT_WORDS, has_drifted

_SCORES, _DRIFT, _LINKS = range(3)
_LEAST_WINDOW = 1000  # A short calibration window must not rule out small p-values.


class Maxima(Struct):
    """The largest score of the current run of scores and of the run before it, and the runs' lengths."""

    current: float
    current_count: Count
    previous: float
    previous_count: Count


_WORDS = Maxima.WORDS


@inlined
def _tail_p_value(maxima: Maxima, score: float) -> float:
    """A new maximum ranks first. Beyond that, a score c times as large is taken to be c times as rare."""
    count = maxima.current_count + maxima.previous_count
    largest = max(maxima.current, maxima.previous) if maxima.previous_count else maxima.current
    if not count or score <= largest:
        return 1.0
    return (largest / score if largest > 0 else 1.0) / (count + 1)


@inlined
def _note_maximum(maxima: Maxima, score: float, run_length: float) -> None:
    if maxima.current_count >= run_length:
        maxima.previous, maxima.previous_count, maxima.current_count = maxima.current, maxima.current_count, 0
    maxima.current = max(maxima.current, score) if maxima.current_count else score
    maxima.current_count += 1


@entry_point
def watch(verdict: Verdict) -> None:
    call, node = Call(verdict.call), ensure(verdict.parent, verdict.link, _WORDS, _LINKS)
    verdict.p_value, window = 1.0, max(call.window, _LEAST_WINDOW)
    if not math.isnan(call.score):  # A method that has no scale yet cannot say.
        verdict.p_value = plain_p_value(child(node, _SCORES), call.score)
        if verdict.anomaly_rate < 1 / (window + 1):
            verdict.p_value = min(verdict.p_value, _tail_p_value(Maxima(node), call.score))
        window_push(node, _SCORES, window, call.score)
        _note_maximum(Maxima(node), call.score, max(window, 1 / verdict.anomaly_rate))
    verdict.anomaly = verdict.p_value <= verdict.anomaly_rate
    drift = ensure(node, _DRIFT, DRIFT_WORDS, DRIFT_LINKS)
    verdict.drift = has_drifted(drift, call, bool(verdict.is_set), verdict.drift_threshold)
