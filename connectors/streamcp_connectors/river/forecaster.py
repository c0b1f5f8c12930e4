"""Intervals for each step of a River forecaster's horizon."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from river import base, conf
from river.time_series.base import Forecaster

from streamcp.errors import SettingsError
from streamcp.events import read_number
from streamcp_connectors.river.bounds import UNBOUNDED, point_forecast
from streamcp_connectors.river.calibration import is_missing
from streamcp_connectors.river.settings import Configured
from streamcp_connectors.river.sketch import as_number, read_features


class ConformalForecaster(Configured, base.Wrapper[Any], Forecaster):
    """Prediction intervals per horizon, each calibrated on the forecasts made that far ahead.

    Each `learn_one` is one step, and settles every forecast that was made for that step. An interval
    covers its own step, not the whole path. The guarantee is that of `method`. See docs/river.md.

    Parameters
    ----------
    forecaster
        The `time_series` forecaster, or a pipeline that ends in one.
    confidence_level
        The share of values that each horizon's intervals should cover.
    method
        The engine's method.
    window_size
        How many of the latest errors calibrate an interval. None is the method's default.
    horizon
        If set, the wrapper forecasts this far at each step where you did not, so that training alone
        calibrates it. It cannot know future features, so it is for series without `x`.
    kwargs
        More of the engine's settings, such as `limits` or `step`.

    Examples
    --------
    >>> from river import time_series
    >>> model = ConformalForecaster(time_series.HoltWinters(alpha=1), method="split", horizon=2)
    >>> for y in range(100):
    ...     model.learn_one(y)
    >>> model.forecast(2, with_interval=True)
    [Interval(lower=98.0, upper=100.0), Interval(lower=97.0, upper=101.0)]
    """

    _last: float | None = None  # What the forecaster was last given.

    def __init__(
        self,
        forecaster: Any,
        confidence_level: float = 0.9,
        method: str = "auto",
        window_size: int | None = None,
        horizon: int | None = None,
        **kwargs: Any,
    ) -> None:
        if horizon is not None and (type(horizon) is not int or horizon < 1):
            raise SettingsError(f"horizon must be a whole number of steps from 1, not {horizon!r}")
        self.forecaster = forecaster
        self.horizon = horizon
        self.engine = self._configure(confidence_level, method, window_size, kwargs)
        self._step = self._furthest = self._steps_asked = 0

    @property
    def _wrapped_model(self) -> Any:
        return self.forecaster

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from river import time_series

        yield {"forecaster": time_series.SNARIMAX(p=1, d=0, q=0)}

    def learn_one(self, y: float, x: Any = None, **kwargs: Any) -> None:
        """A `y` of None or NaN scores nothing. The forecaster gets a stand-in, to keep in step."""
        actual = None if is_missing(y) else read_number("y", float(y))
        if self.horizon is not None and self._steps_asked < self.horizon:
            if x:
                raise SettingsError(
                    "future features are unknown; leave horizon unset, and call forecast with xs at each step"
                )
            with suppress(IndexError):  # How HoltWinters says that it has yet to see a whole season.
                self.forecast(self.horizon)
        self._last = self._stand_in(x) if actual is None else y
        if self._last is not None:
            self.forecaster.learn_one(y=self._last, x=x, **kwargs)
        self._step, self._steps_asked = self._step + 1, 0
        if self._step <= self._furthest:
            self.engine.observe(actual, time=self._step)

    def _stand_in(self, x: Any) -> float | None:
        """The forecast for this step or, from a forecaster that cannot give one yet, the last value."""
        if self._last is None and not self._furthest:
            return None
        try:
            own = as_number(self.forecaster.forecast(horizon=1, xs=[x] if x else None)[0])
        except IndexError:
            own = None
        return self._last if own is None else own

    def forecast(
        self, horizon: int, xs: Sequence[Any] | None = None, with_interval: bool = False, **kwargs: Any
    ) -> list[Any]:
        """The forecaster's own points, or their intervals. Either way they are kept until their step."""
        points: list[float] = self.forecaster.forecast(horizon=horizon, xs=xs, **kwargs)
        features = [None] * len(points) if xs is None else xs
        intervals = [
            self._issue(lead, point, x)
            for lead, (point, x) in enumerate(zip(points, features, strict=False), start=1)
        ]
        self._steps_asked = max(self._steps_asked, horizon)
        return intervals if with_interval else points

    def _issue(self, lead: int, point: float, x: object) -> conf.Interval:
        forecast = point_forecast(point, None if x is None else read_features(x, for_engine=True)[1])
        if forecast is None:
            return conf.Interval(*UNBOUNDED)
        self._furthest = max(self._furthest, self._step + lead)
        answer = self.engine.predict(time=self._step + lead, issued=self._step, horizon=lead, **forecast)
        return conf.Interval(*answer.bounds)
