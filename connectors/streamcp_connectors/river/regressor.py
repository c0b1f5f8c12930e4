"""Intervals around a River regressor."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, Literal, overload

import narwhals as nw
from river import base, conf

from streamcp.engine import PackedFeatures
from streamcp.events import MAX_VALUE, Interval, read_number
from streamcp_connectors.river.bounds import UNBOUNDED, Caution, point_forecast
from streamcp_connectors.river.calibration import Calibration, SeriesCalibration, When, is_missing, when_of
from streamcp_connectors.river.distribution import ConformalDistribution
from streamcp_connectors.river.movement import Forecast, Forecaster
from streamcp_connectors.river.sketch import read_features
from streamcp_connectors.river.wrapper import (
    CalibratedWrapper,
    Row,
    frame_like,
    if_wrapped_model_has_it,
    refuse_lost_keyword,
)


class ConformalRegressor(CalibratedWrapper, base.Wrapper[Any], base.Regressor):
    """Prediction intervals that stay calibrated when labels come late.

    It stands in for `river.conf.RegressionJackknife`, but scores each label against the prediction
    that was issued for it. Give both calls the same `id` to pair them exactly; without one they are
    paired by their features and order. Each `series` is calibrated apart. With `time`, and `issued` if
    it is known, `auto` learns daily and weekly cycles and leads. The guarantee is that of `method`.
    See docs/river.md.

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
        engine = self._configure(confidence_level, method, window_size, kwargs)
        self._reads_features = "x" in engine.settings.plan().reads
        self._calibration = Calibration(engine)

    @property
    def _wrapped_model(self) -> Any:
        return self.regressor

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from river import linear_model, preprocessing

        yield {"regressor": preprocessing.StandardScaler() | linear_model.LinearRegression()}

    @overload
    def predict_one(self, x: Any, with_interval: Literal[False] = False, **kwargs: Any) -> float: ...
    @overload
    def predict_one(self, x: Any, with_interval: Literal[True], **kwargs: Any) -> conf.Interval: ...

    def predict_one(
        self,
        x: Any,
        with_interval: bool = False,
        *,
        id: Hashable = None,
        series: object = None,
        time: Hashable = None,
        issued: object = None,
        **kwargs: Any,
    ) -> Any:
        """The regressor's own prediction, or the interval. Either way it is remembered for its label.

        A multi-output regressor gets a dict, with an interval for each target.
        """
        prediction, when = self.regressor.predict_one(x, **kwargs), when_of(time, issued)
        if not with_interval:
            refuse_lost_keyword("with_interval")
        answer = self._answer("interval" if with_interval else "point", prediction, x, id, series, when)
        return answer if with_interval else prediction

    def predict_dist_one(
        self,
        x: Any,
        *,
        id: Hashable = None,
        series: object = None,
        time: Hashable = None,
        issued: object = None,
        **kwargs: Any,
    ) -> Any:
        """The label's whole distribution, with `quantile` and `cdf`. It is remembered for its label."""
        prediction = self.regressor.predict_one(x, **kwargs)
        return self._answer("distribution", prediction, x, id, series, when_of(time, issued))

    @if_wrapped_model_has_it
    def predict_many(
        self,
        X: Any,
        with_interval: bool = False,
        *,
        id: Any = None,
        series: Any = None,
        time: Any = None,
        issued: Any = None,
        **kwargs: Any,
    ) -> Any:
        """The regressor's own predictions, or a frame of `lower` and `upper`. See `learn_many`."""
        predictions, rows = self.regressor.predict_many(X, **kwargs), self._rows(X, id, series, time, issued)
        intervals = [
            self._issue("interval" if with_interval else "point", point, *row, self._forecast_for)
            for row, point in zip(rows, _as_list(predictions), strict=True)
        ]
        if not with_interval:
            return predictions
        return frame_like(X, {side: [getattr(one, side) for one in intervals] for side in ("lower", "upper")})

    def _answer(
        self, form: str, prediction: Any, x: Any, id: Hashable, series: object, when: When | None
    ) -> Any:
        if type(prediction) is float or not isinstance(prediction, Mapping):
            return self._issue(
                form, prediction, x, id, self._calibration.of(series), when, self._forecast_for
            )
        return {
            target: self._issue(
                form,
                point,
                x,
                id,
                self._calibration.of_target(series, target),
                when,
                self._forecaster_of(target),
            )
            for target, point in prediction.items()
        }

    def _issue(
        self,
        form: str,
        point: object,
        x: Any,
        id: Hashable,
        calibration: SeriesCalibration,
        when: When | None,
        forecast_for: Forecaster,
    ) -> conf.Interval | ConformalDistribution | None:
        features, numbers = read_features(x, self._reads_features)
        forecast, distribution = point_forecast(point, numbers), None
        if form == "distribution" and forecast:
            distribution = calibration.preview(features, id, forecast, when)
        numeric = x if type(numbers) is PackedFeatures and type(x) is dict else None
        answer = calibration.issue(features, id, form, forecast, forecast_for, numeric, when)
        if form != "distribution":
            return self._interval(answer, forecast, calibration) if form == "interval" else None
        caution = self._caution(forecast, calibration) if forecast and calibration.is_cautious() else None
        return ConformalDistribution(distribution, caution)

    def _learn_targets(
        self,
        x: Any,
        y: Mapping[Any, Any],
        id: Hashable,
        series: object,
        when: When | None,
        kwargs: dict[str, Any],
    ) -> None:
        actuals = {target: self._actual(value) for target, value in y.items()}
        calibrations = {target: self._calibration.of_target(series, target) for target in y}
        for target, calibration in calibrations.items():
            calibration.settle(x, id, actuals[target], self._forecaster_of(target), when)
        if known := {target: y[target] for target, actual in actuals.items() if actual is not None}:
            self.regressor.learn_one(x, known, **kwargs)
        for target in known:
            calibrations[target].learned(x, self._forecaster_of(target))

    def _forecaster_of(self, target: Hashable) -> Forecaster:
        return lambda x: self._forecast((self.regressor.predict_one(x) or {}).get(target), x)

    def _interval(
        self, answer: Interval | None, forecast: Forecast | None, calibration: SeriesCalibration
    ) -> conf.Interval:
        lower, upper = UNBOUNDED if answer is None else answer.bounds
        if forecast and calibration.is_cautious():
            lower, upper = self._caution(forecast, calibration).widen(lower, upper, self.confidence_level)
        return conf.Interval(lower, upper)

    def _caution(self, forecast: Forecast, calibration: SeriesCalibration) -> Caution:
        return Caution(forecast["forecast"], calibration.movement, self.engine.settings.limits)

    def _actual(self, y: Any) -> float | None:
        if type(y) is float and abs(y) <= MAX_VALUE:
            return y
        return None if is_missing(y) else read_number("y", float(y))

    def _forecast(self, prediction: object, x: object) -> Forecast | None:
        return point_forecast(prediction, read_features(x, self._reads_features)[1])

    def _forecast_for(self, x: Any) -> Forecast | None:
        return self._forecast(self.regressor.predict_one(x), x)

    def _forecasts_for(self, X: Any, rows: list[Row]) -> list[Forecast | None]:
        points = _as_list(self.regressor.predict_many(X))
        return [self._forecast(point, x) for point, (x, *_) in zip(points, rows, strict=True)]


def _as_list(predictions: Any) -> list[Any]:
    return list(nw.from_native(predictions, series_only=True).to_list())
