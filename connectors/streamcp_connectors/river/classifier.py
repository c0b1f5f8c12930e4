"""Label sets from a River classifier."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from river import base

from streamcp.engine import Engine
from streamcp.errors import SettingsError
from streamcp.events import Interval
from streamcp_connectors.river.calibration import Calibration, Forecast, is_missing
from streamcp_connectors.river.settings import new_engine
from streamcp_connectors.river.stored import Stored


class ConformalClassifier(Stored, base.Wrapper[Any], base.Classifier):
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
        self.confidence_level = confidence_level
        self.method = method
        self.window_size = window_size
        self.kwargs = kwargs
        self._calibration = Calibration(new_engine(confidence_level, method, window_size, kwargs))
        if not self.engine.settings.answers_sets:
            raise SettingsError(f"method {method} gives no label sets; use auto, aci or split")
        # River's labels are any hashable values, so the engine gets their numbers.
        self._numbers: dict[Hashable, int] = {}

    @property
    def engine(self) -> Engine:
        """For reading, as in `model.engine.counts`."""
        return self._calibration.engine

    @property
    def _wrapped_model(self) -> Any:
        return self.classifier

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from river import dummy, linear_model, preprocessing

        yield {"classifier": preprocessing.StandardScaler() | linear_model.LogisticRegression()}
        yield {"classifier": dummy.PriorClassifier(), "score": "aps", "per_class": True}

    def learn_one(self, x: Any, y: Any, *, id: Hashable = None, **kwargs: Any) -> None:
        """A `y` of None or NaN closes its prediction, and the classifier does not see it."""
        actual = None if is_missing(y) else self._number(y)
        self._calibration.settle(x, id, actual, lambda: self._forecast(self.classifier.predict_proba_one(x)))
        if actual is not None:
            self.classifier.learn_one(x, y, **kwargs)

    def predict_proba_one(self, x: Any, *, id: Hashable = None, **kwargs: Any) -> dict[Any, float]:
        """The classifier's own probabilities. They are remembered for their label."""
        return self._issue(x, id, "probabilities", kwargs)[0]

    def predict_one(self, x: Any, with_set: bool = False, *, id: Hashable = None, **kwargs: Any) -> Any:
        """The classifier's own label, or the set of labels. Either way it is remembered for its label."""
        _, answer = self._issue(x, id, "set" if with_set else "label", kwargs)
        if not with_set:
            return self.classifier.predict_one(x, **kwargs)
        labels = list(self._numbers)
        if answer is None or answer.sets is None:
            return set(labels)
        return {labels[number] for members in answer.sets.values() for number in members}

    def _issue(
        self, x: Any, id: Hashable, form: str, kwargs: dict[str, Any]
    ) -> tuple[dict[Any, float], Interval | None]:
        probabilities = self.classifier.predict_proba_one(x, **kwargs)
        return probabilities, self._calibration.issue(x, id, form, self._forecast(probabilities))

    def _number(self, label: Hashable) -> int:
        return self._numbers.setdefault(label, len(self._numbers))

    def _forecast(self, probabilities: Mapping[Any, float]) -> Forecast | None:
        if not probabilities or any(map(is_missing, probabilities.values())):
            return None
        given = {self._number(label): float(value) for label, value in probabilities.items()}
        # Some models leave out the labels that they rule out, but a set may need them.
        return {"probabilities": {number: given.get(number, 0.0) for number in self._numbers.values()}}
