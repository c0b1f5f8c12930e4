"""Conformal p-values from a River anomaly detector's scores."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

from river import base

from streamcp.engine import Engine
from streamcp.events import MAX_VALUE
from streamcp_connectors.river.sketch import sketch
from streamcp_connectors.river.stored import Stored

_LARGEST_LOG = math.log(MAX_VALUE / 2)


class ConformalAnomalyDetector(Stored, base.Wrapper[Any], base.AnomalyDetector):
    """Ranks a detector's score among its latest ones, which gives a p-value.

    If those scores and the new one are exchangeable, P(p ≤ ε) ≤ ε. A detector that is still learning
    meets that only roughly. `score_one` gives 1 − p, since River takes high scores as anomalous.

    Scores join the window at the next `learn_one`. So scoring alone changes no p-value, and points
    that a filter keeps from the detector still count, without which the filter would flag ever more.

    Parameters
    ----------
    anomaly_detector
        The detector or pipeline to wrap. It may be supervised.
    window_size
        How many of the latest scores to rank among. The smallest p-value is 1 / (window_size + 1).

    Examples
    --------
    >>> from river import anomaly
    >>> model = ConformalAnomalyDetector(anomaly.GaussianScorer(grace_period=10))
    >>> for step in range(199):
    ...     model.learn_one({}, step % 7)
    >>> model.score_one({}, 12, with_p_value=True)
    0.005
    """

    def __init__(self, anomaly_detector: Any, window_size: int = 1000) -> None:
        self.anomaly_detector = anomaly_detector
        self.window_size = window_size
        self._engine = Engine("split", 50, window=window_size)
        self._issued: deque[float] = deque(maxlen=window_size)
        self._unlearned = 0  # Points that were scored, and may yet come to `learn_one`.
        self._last: tuple[bytes, Any] | None = None

    @property
    def _wrapped_model(self) -> Any:
        return self.anomaly_detector

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from river import anomaly, preprocessing

        trees = anomaly.HalfSpaceTrees(n_trees=5, height=4, window_size=50, seed=0)
        yield {"anomaly_detector": preprocessing.MinMaxScaler() | trees}

    def learn_one(self, x: Any, y: Any = None, **kwargs: Any) -> None:
        if not self._issued and not self._unlearned:
            self._issued.append(self._strangeness(x, y, {}))
        self._unlearned = min(self._unlearned + len(self._issued), self.window_size) - 1
        self._engine.seed(self._issued)
        self._issued.clear()
        self._last = sketch(x), y
        self.anomaly_detector.learn_one(x, *self._target(y), **kwargs)

    def score_one(self, x: Any, y: Any = None, with_p_value: bool = False, **kwargs: Any) -> float:
        """1 − p, or with `with_p_value` the p-value itself."""
        strangeness, point = self._strangeness(x, y, kwargs), (sketch(x), y)
        if point != self._last:  # River's filters score one point up to three times.
            self._issued.append(strangeness)
            self._last = point
        p_value = self._engine.p_value(strangeness)
        return p_value if with_p_value else 1 - p_value

    def _target(self, y: Any) -> tuple[Any, ...]:
        return (y,) if self._supervised else ()

    def _strangeness(self, x: Any, y: Any, kwargs: dict[str, Any]) -> float:
        """The detector's score as a size, which is what the engine ranks. NaN is as ordinary as can be."""
        score = float(self.anomaly_detector.score_one(x, *self._target(y), **kwargs))
        return 0.0 if math.isnan(score) else math.exp(min(math.asinh(score), _LARGEST_LOG))
