"""Label sets from a River classifier."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import narwhals as nw
from river import base

from streamcp.errors import SettingsError
from streamcp_connectors.river.calibration import Calibration, SeriesCalibration, When, is_missing, when_of
from streamcp_connectors.river.movement import Forecast
from streamcp_connectors.river.sketch import sketch
from streamcp_connectors.river.wrapper import (
    CalibratedWrapper,
    Row,
    if_wrapped_model_has_it,
    refuse_lost_keyword,
)

# Prompt scores say nothing of a prediction whose probabilities may move by more than this while it waits.
_MOST_MOVEMENT = 0.15


class ConformalClassifier(CalibratedWrapper, base.Wrapper[Any], base.Classifier):
    """Sets of labels that hold the true one as often as promised, also when labels come late.

    Labels are paired with predictions as in `ConformalRegressor`. A set may be empty. While there are
    too few scores, it holds every label seen so far. See docs/river.md.

    Parameters
    ----------
    classifier
        The classifier or pipeline to wrap. It must give probabilities.
    confidence_level
        The share of labels that sets should hold.
    method
        `auto` and `aci` steer the level by the misses so far; `split` does not.
    window_size
        How many of the latest scores calibrate a set. None is the method's default.
    kwargs
        More of the engine's settings, such as `score="aps"`, `per_class=True` or `never_empty=True`.

    Examples
    --------
    >>> from river import dummy
    >>> model = ConformalClassifier(dummy.PriorClassifier(), 0.8)
    >>> for y in 10 * (5 * ["sun"] + 4 * ["rain"] + ["snow"]):
    ...     model.learn_one({}, y)
    >>> sorted(model.predict_one({}, with_set=True))
    ['rain', 'sun']
    """

    def __init__(
        self,
        classifier: Any,
        confidence_level: float = 0.9,
        method: str = "auto",
        window_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        self.classifier = classifier
        self._calibration = Calibration(self._configure(confidence_level, method, window_size, kwargs))
        if not self.engine.settings.answers_sets:
            raise SettingsError(f"method {method} gives no label sets; use auto, aci or split")
        # River's labels are any hashable values, so the engine gets their numbers.
        self._numbers: dict[Hashable, int] = {}

    @property
    def _wrapped_model(self) -> Any:
        return self.classifier

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from river import dummy, linear_model, preprocessing

        yield {"classifier": preprocessing.StandardScaler() | linear_model.LogisticRegression()}
        yield {"classifier": dummy.PriorClassifier(), "score": "aps", "per_class": True}

    def predict_proba_one(
        self,
        x: Any,
        *,
        id: Hashable = None,
        series: object = None,
        time: Hashable = None,
        issued: object = None,
        **kwargs: Any,
    ) -> dict[Any, float]:
        """The classifier's own probabilities. They are remembered for their label."""
        probabilities: dict[Any, float] = self.classifier.predict_proba_one(x, **kwargs)
        self._issue(
            x, id, self._calibration.of(series), when_of(time, issued), "probabilities", probabilities
        )
        return probabilities

    def predict_one(
        self,
        x: Any,
        with_set: bool = False,
        *,
        id: Hashable = None,
        series: object = None,
        time: Hashable = None,
        issued: object = None,
        **kwargs: Any,
    ) -> Any:
        """The classifier's own label, or the set of labels. Either way it is remembered for its label."""
        if not with_set:
            refuse_lost_keyword("with_set")
        probabilities = self.classifier.predict_proba_one(x, **kwargs)
        labels = self._issue(
            x,
            id,
            self._calibration.of(series),
            when_of(time, issued),
            "set" if with_set else "label",
            probabilities,
        )
        return labels if with_set else self.classifier.predict_one(x, **kwargs)

    @if_wrapped_model_has_it
    def predict_proba_many(
        self,
        X: Any,
        *,
        id: Any = None,
        series: Any = None,
        time: Any = None,
        issued: Any = None,
        **kwargs: Any,
    ) -> Any:
        """The classifier's own probabilities. See `learn_many`."""
        return self._issue_many(X, self._rows(X, id, series, time, issued), "probabilities", kwargs)[0]

    @if_wrapped_model_has_it
    def predict_many(
        self,
        X: Any,
        with_set: bool = False,
        *,
        id: Any = None,
        series: Any = None,
        time: Any = None,
        issued: Any = None,
        **kwargs: Any,
    ) -> Any:
        """The classifier's own labels, or a list of sets. See `learn_many`."""
        _, sets = self._issue_many(
            X, self._rows(X, id, series, time, issued), "set" if with_set else "label", kwargs
        )
        return sets if with_set else self.classifier.predict_many(X, **kwargs)

    def _issue(
        self,
        x: Any,
        id: Hashable,
        calibration: SeriesCalibration,
        when: When | None,
        form: str,
        chances: Mapping[Any, float],
    ) -> set[Any]:
        answer = calibration.issue(
            sketch(x), id, form, self._forecast(chances), self._forecast_for, when=when
        )
        labels = list(self._numbers)
        if answer is None or answer.sets is None or calibration.movement > _MOST_MOVEMENT:
            return set(labels)
        return {labels[number] for members in answer.sets.values() for number in members}

    def _issue_many(
        self, X: Any, rows: list[Row], form: str, kwargs: dict[str, Any]
    ) -> tuple[Any, list[set[Any]]]:
        frame = self.classifier.predict_proba_many(X, **kwargs)
        pairs = zip(rows, self._by_label(frame, len(rows)), strict=True)
        return frame, [self._issue(*row, form, chances) for row, chances in pairs]

    def _by_label(self, frame: Any, count: int) -> list[dict[Any, float]]:
        """Outside pandas, a column's name is its label as text. An untrained model may give no columns."""
        known = {str(label): label for label in (False, True, *self._numbers)}
        rows = nw.from_native(frame, eager_only=True).rows(named=True) or [{}] * count
        return [
            {name if name in self._numbers else known.get(name, name): value for name, value in row.items()}
            for row in rows
        ]

    def _actual(self, y: Any) -> float | None:
        return None if is_missing(y) else self._number(y)

    def _forecast_for(self, x: Any) -> Forecast | None:
        return self._forecast(self.classifier.predict_proba_one(x))

    def _forecasts_for(self, X: Any, rows: list[Row]) -> list[Forecast | None]:
        return list(map(self._forecast, self._by_label(self.classifier.predict_proba_many(X), len(rows))))

    def _number(self, label: Hashable) -> int:
        return self._numbers.setdefault(label, len(self._numbers))

    def _forecast(self, probabilities: Mapping[Any, float]) -> Forecast | None:
        if not probabilities or any(map(is_missing, probabilities.values())):
            return None
        given = {self._number(label): float(value) for label, value in probabilities.items()}
        # Some models leave out the labels that they rule out, but a set may need them.
        return {"probabilities": {number: given.get(number, 0.0) for number in self._numbers.values()}}
