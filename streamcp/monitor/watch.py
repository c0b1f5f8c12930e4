"""Each settled forecast's p-value, anomaly flag and drift alarm.

The p-value ranks the method's own score among the latest ones of the same series, horizon and group.
If the scores are exchangeable, it is at most ε with probability at most ε.
"""

import math

from streamcp.jit.compiler import entry_point
from streamcp.jit.nodes import child, ensure
from streamcp.kernels.p_values import plain_p_value
from streamcp.kernels.window import window_push
from streamcp.methods.base.interface import Call, Verdict
from streamcp.monitor.drift import DRIFT_LINKS, DRIFT_WORDS, has_drifted

_SCORES, _DRIFT, _LINKS = range(3)
_LEAST_WINDOW = 1000  # A short calibration window must not rule out small p-values.


@entry_point
def watch(verdict: Verdict) -> None:
    call, node = Call(verdict.call), ensure(verdict.parent, verdict.link, 0, _LINKS)
    verdict.p_value = 1.0
    if not math.isnan(call.score):  # A method that has no scale yet cannot say.
        verdict.p_value = plain_p_value(child(node, _SCORES), call.score)
        window_push(node, _SCORES, max(call.window, _LEAST_WINDOW), call.score)
    verdict.anomaly = verdict.p_value <= verdict.anomaly_rate
    drift = ensure(node, _DRIFT, DRIFT_WORDS, DRIFT_LINKS)
    verdict.drift = has_drifted(drift, call, bool(verdict.is_set), verdict.drift_threshold)
