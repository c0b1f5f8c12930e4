"""What the regressor and the classifier share: River's calls, singly and in batches, on a calibration."""

import sys
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cache
from types import FrameType
from typing import Any

import narwhals as nw
from river import base, compose

from streamcp.engine import Engine
from streamcp.errors import EventError, SettingsError
from streamcp_connectors.river.calibration import Calibration, SeriesCalibration, When, when_of
from streamcp_connectors.river.matching import upgrade
from streamcp_connectors.river.movement import Forecast
from streamcp_connectors.river.pairing import PairingCounts
from streamcp_connectors.river.settings import Configured

Row = tuple[dict[Any, Any], Hashable, SeriesCalibration, When | None]
_PIPELINE_PREDICT = compose.Pipeline.predict_one.__code__


class if_wrapped_model_has_it:
    """A method that the wrapper lacks, also for `hasattr`, unless its model has one of that name."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method, self.__doc__ = method, method.__doc__

    def __get__(self, wrapper: Any, owner: type | None = None) -> Any:
        if wrapper is not None:
            getattr(wrapper._wrapped_model, self._method.__name__)
        return self._method.__get__(wrapper, owner)


def refuse_lost_keyword(keyword: str) -> None:
    """A pipeline drops a keyword that its last step does not name, and only its own frame knows of it."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_globals.get("__name__", "").startswith("river."):
        if frame.f_code is _PIPELINE_PREDICT and frame.f_locals["params"].get(keyword):
            raise SettingsError(
                f"{type(frame.f_locals['self'][-1]).__name__} does not pass {keyword} on; "
                "put it inside the conformal wrapper, not around it"
            )
        frame = frame.f_back


class CalibratedWrapper(Configured, base.Wrapper[Any], base.Estimator):
    _calibration: Calibration

    @property
    def engine(self) -> Engine:
        """For reading, as in `model.engine.counts`."""
        return self._calibration.engine

    @property
    def pairing(self) -> PairingCounts:
        """How many labels were `exact`, `guessed` and `unmatched`."""
        return self._calibration.counts

    @abstractmethod
    def _actual(self, y: Any) -> float | None:
        """The label as the engine takes it, or None if it is missing."""

    @abstractmethod
    def _forecast_for(self, x: Any) -> Forecast | None: ...

    @abstractmethod
    def _forecasts_for(self, X: Any, rows: list[Row]) -> list[Forecast | None]: ...

    def learn_one(
        self,
        x: Any,
        y: Any,
        *,
        id: Hashable = None,
        series: object = None,
        time: Hashable = None,
        issued: object = None,
        **kwargs: Any,
    ) -> None:
        """A `y` of None or NaN closes its prediction, and the model does not see it."""
        if type(y) is not float and isinstance(y, Mapping):
            return self._learn_targets(x, y, id, series, when_of(time, issued), kwargs)
        actual, calibration = self._actual(y), self._calibration.of(series)
        calibration.settle(x, id, actual, self._forecast_for, when_of(time, issued))
        if actual is not None:
            self._wrapped_model.learn_one(x, y, **kwargs)
            if calibration.prompt_scores:
                calibration.learned(x, self._forecast_for)

    def _learn_targets(
        self,
        x: Any,
        y: Mapping[Any, Any],
        id: Hashable,
        series: object,
        when: When | None,
        kwargs: dict[str, Any],
    ) -> None:
        raise SettingsError(f"{type(self).__name__} takes one label, not several; wrap a model for each")

    @if_wrapped_model_has_it
    def learn_many(
        self,
        X: Any,
        y: Any,
        *,
        id: Any = None,
        series: Any = None,
        time: Any = None,
        issued: Any = None,
        **kwargs: Any,
    ) -> None:
        """`learn_one` for a frame. Keywords have a value a row; `series` and `issued` may be one for all."""
        labels, rows = nw.from_native(y, series_only=True), self._rows(X, id, series, time, issued)
        actuals = [*map(self._actual, _column("y", labels, rows))]
        forecasts = cache(lambda: self._forecasts_for(X, rows))
        for place, (x, row_id, calibration, when) in enumerate(rows):
            calibration.settle(x, row_id, actuals[place], lambda _, place=place: forecasts()[place], when)  # type: ignore[misc]
        known = [place for place, actual in enumerate(actuals) if actual is not None]
        if not known:
            return
        if len(known) < len(rows):
            X, y = nw.from_native(X, eager_only=True)[known].to_native(), labels[known].to_native()
            if hasattr(kwargs.get("w"), "__len__"):
                kwargs["w"] = nw.from_native(kwargs["w"], series_only=True)[known].to_native()
        self._wrapped_model.learn_many(X, y, **kwargs)
        for x, _, calibration, _ in rows:
            calibration.learned(x, self._forecast_for)

    def _rows(self, X: Any, id: Any, series: Any, time: Any, issued: Any) -> list[Row]:
        features = nw.from_native(X, eager_only=True).rows(named=True)

        def each(name: str, values: Any, may_share: bool) -> list[Any]:
            is_one = values is None or (
                may_share and (isinstance(values, str) or not isinstance(values, Iterable))
            )
            return [values] * len(features) if is_one else _column(name, values, features)

        calibrations = map(self._calibration.of, each("series", series, True))
        whens = map(when_of, each("time", time, False), each("issued", issued, True))
        return list(zip(features, each("id", id, False), calibrations, whens, strict=True))

    def _upgrade(self) -> None:
        self._calibration = upgrade(self._calibration)


def _column(name: str, values: Any, rows: list[Any]) -> list[Any]:
    listed = values.to_list() if hasattr(values, "to_list") else list(values)
    if len(listed) != len(rows):
        raise EventError(f"X has {len(rows):,} rows, but {name} has {len(listed):,}")
    return list(listed)


def frame_like(X: Any, columns: dict[str, list[Any]]) -> Any:
    """A frame of the same library as `X`, with its index if it has one."""
    frame = nw.from_native(X, eager_only=True)
    made = nw.from_dict(columns, backend=frame.implementation).to_native()
    if (index := nw.maybe_get_index(frame)) is not None:
        made.index = index
    return made
