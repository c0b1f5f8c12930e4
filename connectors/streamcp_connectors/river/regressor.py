"""Intervals around a River regressor."""

from collections.abc import Hashable, Iterator
from typing import Any, Literal, overload

from river import base, conf

from streamcp.engine import Engine
from streamcp.events import read_number
from streamcp_connectors.river.bounds import point_forecast, river_interval
from streamcp_connectors.river.calibration import Calibration, Forecast, is_missing
from streamcp_connectors.river.settings import new_engine
from streamcp_connectors.river.stored import Stored


class ConformalRegressor(Stored, base.Wrapper[Any], base.Regressor):
    """Prediction intervals that stay calibrated when labels come late.

    It stands in for `river.conf.RegressionJackknife`, but scores each label against the prediction
    that was issued for it. Give both calls the same `id` to pair them exactly; without one they are
    paired by their features and order. The guarantee is that of `method`. See docs/river.md.

    Parameters
    ----------
    regressor
        The regressor or pipeline to wrap.
    confidence_level
        The share of labels that intervals should cover.
    method
        The engine's method.
    window_size
        How many of the latest errors calibrate an interval. None is the method's default.
    kwargs
        More of the engine's settings, such as `limits`, `step` or `max_open`.

    Examples
    --------
    >>> from river import dummy, stats
    >>> model = ConformalRegressor(dummy.StatisticRegressor(stats.Max()), 0.8, method="split")
    >>> for y in (10, 9, 8, 7, 6):
    ...     model.learn_one({}, y)
    >>> model.predict_one({}, with_interval=True)
    Interval(lower=6.0, upper=14.0)
    """

    def __init__(
        self,
        regressor: Any,
        confidence_level: float = 0.9,
        method: str = "auto",
        window_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        self.regressor = regressor
        self.confidence_level = confidence_level
        self.method = method
        self.window_size = window_size
        self.kwargs = kwargs
        engine = new_engine(confidence_level, method, window_size, kwargs)
        self._reads_features = "x" in engine.settings.plan().reads
        self._calibration = Calibration(engine, follows_delay=method == "auto")

    @property
    def engine(self) -> Engine:
        """For reading, as in `model.engine.counts`."""
        return self._calibration.engine

    @property
    def _wrapped_model(self) -> Any:
        return self.regressor

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from river import linear_model, preprocessing

        yield {"regressor": preprocessing.StandardScaler() | linear_model.LinearRegression()}

    def learn_one(self, x: Any, y: Any, *, id: Hashable = None, **kwargs: Any) -> None:
        """A `y` of None or NaN closes its prediction, and the regressor does not see it."""
        actual = None if is_missing(y) else read_number("y", float(y))
        self._calibration.settle(x, id, actual, lambda: self._forecast(self.regressor.predict_one(x), x))
        if actual is not None:
            self.regressor.learn_one(x, y, **kwargs)

    @overload
    def predict_one(
        self, x: Any, with_interval: Literal[False] = False, *, id: Hashable = None, **kwargs: Any
    ) -> float: ...
    @overload
    def predict_one(
        self, x: Any, with_interval: Literal[True], *, id: Hashable = None, **kwargs: Any
    ) -> conf.Interval: ...

    def predict_one(
        self, x: Any, with_interval: bool = False, *, id: Hashable = None, **kwargs: Any
    ) -> float | conf.Interval:
        """The regressor's own prediction, or the interval. Either way it is remembered for its label."""
        prediction: float = self.regressor.predict_one(x, **kwargs)
        form = "interval" if with_interval else "point"
        answer = self._calibration.issue(x, id, form, self._forecast(prediction, x))
        return river_interval(answer) if with_interval else prediction

    def _forecast(self, prediction: object, x: object) -> Forecast | None:
        return point_forecast(prediction, x if self._reads_features else None)
