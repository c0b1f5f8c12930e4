"""Conformal p-values from a River anomaly detector's scores."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from river import base

from streamcp.engine import Engine
from streamcp.events import MAX_VALUE
from streamcp.ledger import label_text
from streamcp_connectors.river.sketch import Sketch, sketch
from streamcp_connectors.river.stored import Stored

_LARGEST_LOG = math.log(MAX_VALUE / 2)
_LONGEST_WITHHELD = 10
_MOST_REPEATS = 3  # River's filters score one point up to three times.


@dataclass
class _Pending:
    """One series' scores that have yet to join its window."""

    scores: deque[float]
    unlearned: int = 0  # Points whose scores have joined, and that may yet come to `learn_one`.
    last: tuple[Sketch, Any] | None = None
    repeats: int = 0
    high_run: int = 0  # Scores in a row above the median, with no `learn_one` among them.


class ConformalAnomalyDetector(Stored, base.Wrapper[Any], base.AnomalyDetector):
    """Ranks a detector's score among its latest ones, which gives a p-value.

    If those scores and the new one are exchangeable, P(p ≤ ε) ≤ ε. A detector that is still learning
    meets that only roughly. `score_one` gives 1 − p, since River takes high scores as anomalous.

    Scores join the window at the next `learn_one`, so scoring ordinary points changes no p-value. A filter
    withholds that call from what it flags, so scores also join once ten in a row are above the median.
    Each `series` is ranked apart.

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
        self._pending: dict[str, _Pending] = {}

    @property
    def _wrapped_model(self) -> Any:
        return self.anomaly_detector

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from river import anomaly, preprocessing

        trees = anomaly.HalfSpaceTrees(n_trees=5, height=4, window_size=50, seed=0)
        yield {"anomaly_detector": preprocessing.MinMaxScaler() | trees}

    def learn_one(self, x: Any, y: Any = None, *, series: object = None, **kwargs: Any) -> None:
        name, pending = self._pending_of(series)
        if not pending.scores and not pending.unlearned:
            pending.scores.append(self._strangeness(x, y, {}))
        self._join(name, pending)
        pending.unlearned -= 1
        pending.last, pending.repeats, pending.high_run = (sketch(x), y), 0, 0
        self.anomaly_detector.learn_one(x, *self._target(y), **kwargs)

    def score_one(
        self, x: Any, y: Any = None, with_p_value: bool = False, *, series: object = None, **kwargs: Any
    ) -> float:
        """1 − p, or with `with_p_value` the p-value itself."""
        name, pending = self._pending_of(series)
        strangeness, point = self._strangeness(x, y, kwargs), (sketch(x), y)
        is_new = point != pending.last or pending.repeats == _MOST_REPEATS
        if is_new and pending.high_run >= _LONGEST_WITHHELD:
            self._join(name, pending)
        p_value = self._engine.p_value(strangeness, series=name)
        if is_new:
            pending.scores.append(strangeness)
            pending.last, pending.repeats = point, 0
            pending.high_run = pending.high_run + 1 if p_value <= 0.5 else 0
        pending.repeats += 1
        return p_value if with_p_value else 1 - p_value

    def _pending_of(self, series: object) -> tuple[str, _Pending]:
        name = label_text("series", series)
        if name not in self._pending:
            self._pending[name] = _Pending(deque(maxlen=self.window_size))
        return name, self._pending[name]

    def _join(self, name: str, pending: _Pending) -> None:
        pending.unlearned = min(pending.unlearned + len(pending.scores), self.window_size)
        self._engine.seed(pending.scores, series=name)
        pending.scores.clear()

    def _upgrade(self) -> None:
        old = vars(self)
        self._pending = {"": _Pending(old.pop("_issued"), old.pop("_unlearned"))}
        del old["_last"]

    def _target(self, y: Any) -> tuple[Any, ...]:
        return (y,) if self._supervised else ()

    def _strangeness(self, x: Any, y: Any, kwargs: dict[str, Any]) -> float:
        """The detector's score as a size, which is what the engine ranks. NaN is as ordinary as can be."""
        score = float(self.anomaly_detector.score_one(x, *self._target(y), **kwargs))
        return 0.0 if math.isnan(score) else math.exp(min(math.asinh(score), _LARGEST_LOG))
