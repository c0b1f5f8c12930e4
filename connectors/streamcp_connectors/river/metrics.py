"""Metrics for intervals and label sets, in River's style: they add up, roll, revert and take weights."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Set
from typing import Any

from river import conf, stats
from river.metrics.base import ClassificationMetric, Metric, RegressionMetric

from streamcp_connectors.river.calibration import is_missing
from streamcp_connectors.river.settings import percent


class _Average(Metric):
    """The mean of a value per prediction. Infinite values are counted apart, and missing labels skipped."""

    _takes: type
    _keyword: str

    def __init__(self) -> None:
        self._mean = stats.Mean()
        self.unbounded = 0.0

    @abstractmethod
    def _value(self, y_true: Any, y_pred: Any) -> float: ...

    def update(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        self._add(y_true, y_pred, w, self._mean.update, 1)

    def revert(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        self._add(y_true, y_pred, w, self._mean.revert, -1)

    def _add(self, y_true: Any, y_pred: Any, w: float, to_mean: Callable[..., object], sign: int) -> None:
        if isinstance(y_pred, dict) and isinstance(y_true, Mapping):
            for target in y_true.keys() & y_pred.keys():  # Each target of a multi-output model counts.
                self._add(y_true[target], y_pred[target], w, to_mean, sign)
        elif not isinstance(y_pred, self._takes):
            raise TypeError(
                f"{type(self).__name__} needs the answer of predict_one(x, {self._keyword}=True), "
                f"not {type(y_pred).__name__}; evaluate with streamcp_connectors.river.progressive_val_score"
            )
        elif not is_missing(y_true):
            if math.isinf(value := self._value(y_true, y_pred)):
                self.unbounded += sign * w
            elif w:
                to_mean(value, w)

    def get(self) -> float:
        # With nothing but unbounded intervals, a mean of 0 would win every comparison.
        return math.inf if self.unbounded and not self._mean.n else float(self._mean.get())

    def __repr__(self) -> str:
        text = f"{type(self).__name__}: {self.get():{self._fmt}}".rstrip("0").rstrip(".")
        return f"{text} ({self.unbounded:,g} unbounded)" if self.unbounded else text


class IntervalMetric(_Average, RegressionMetric):
    _takes, _keyword = conf.Interval, "with_interval"


class SetMetric(_Average, ClassificationMetric):
    _takes, _keyword = Set, "with_set"


class Coverage(IntervalMetric):
    """The share of labels inside their intervals, bounds included.

    >>> metric = Coverage()
    >>> for y in (88, 100, 112, 115):
    ...     metric.update(y, conf.Interval(88, 112))
    >>> metric
    Coverage: 75.00%
    """

    _fmt = ".2%"

    @property
    def bigger_is_better(self) -> bool:
        return True

    def _value(self, y_true: float, y_pred: conf.Interval) -> float:
        return float(y_true in y_pred)


class Width(IntervalMetric):
    """The mean width of the bounded intervals.

    >>> metric = Width()
    >>> metric.update(100, conf.Interval(-math.inf, math.inf))
    >>> metric.update(100, conf.Interval(88, 112))
    >>> metric
    Width: 24 (1 unbounded)
    """

    def _value(self, y_true: float, y_pred: conf.Interval) -> float:
        return y_pred.width


class Winkler(IntervalMetric):
    """The mean Winkler score of the bounded intervals: the width, plus 2/α times the distance of a miss.

    Winkler (1972), A Decision-Theoretic Approach to Interval Estimation.

    >>> metric = Winkler(confidence_level=0.9)
    >>> metric.update(115, conf.Interval(88, 112))
    >>> metric
    Winkler: 84
    """

    def __init__(self, confidence_level: float = 0.9) -> None:
        super().__init__()
        self.confidence_level = confidence_level
        self._penalty = 200 / (100 - percent(confidence_level))

    def _value(self, y_true: float, y_pred: conf.Interval) -> float:
        return y_pred.width + self._penalty * max(y_pred.lower - y_true, y_true - y_pred.upper, 0.0)


class SetCoverage(SetMetric):
    """The share of labels inside their sets."""

    def _value(self, y_true: Any, y_pred: Set[Any]) -> float:
        return float(y_true in y_pred)


class SetSize(SetMetric):
    """The mean number of labels in a set."""

    _fmt = ",.6f"

    @property
    def bigger_is_better(self) -> bool:
        return False

    def _value(self, y_true: Any, y_pred: Set[Any]) -> float:
        return len(y_pred)
