"""A model's point prediction on its way into the engine, and its interval on the way out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

from river import conf

from streamcp.events import Interval, are_plain
from streamcp.methods import MAX_COVARIATES
from streamcp_connectors.river.movement import Forecast
from streamcp_connectors.river.sketch import as_number

_LEAST_MARGIN, _MORE_MARGIN = 1.2, 2.0


def point_forecast(prediction: object, x: object) -> Forecast | None:
    """None if the model has no answer, or has diverged. Numeric features go along, unless there are many."""
    forecast = as_number(prediction)
    if forecast is None:
        return None
    if not (type(x) is dict or isinstance(x, Mapping)) or not 0 < len(x) <= MAX_COVARIATES:
        return {"forecast": forecast}
    numbers = x.values() if are_plain(x.values()) else map(as_number, x.values())
    return {"forecast": forecast, "x": dict(zip(_names(*x), numbers, strict=True))}


@lru_cache(maxsize=256, typed=True)
def _names(*names: object) -> list[str]:
    return [ascii(name)[:200] for name in names]


def river_interval(answer: Interval | None) -> conf.Interval:
    if answer is None:
        return conf.Interval(-math.inf, math.inf)
    return conf.Interval(*answer.bounds)


@dataclass(frozen=True)
class Caution:
    """For scores that may not speak for this prediction: trust their size but not their sign, and add."""

    forecast: float
    movement: float
    limits: tuple[float | None, float | None]

    def widen(self, lower: float, upper: float, confidence_level: float) -> tuple[float, float]:
        reach = max(self.forecast - lower, upper - self.forecast)
        if added := NormalDist().inv_cdf((1 + confidence_level) / 2) * self.movement:
            # The movement is a rough estimate, so its margin grows with how much rests on it.
            reach = math.hypot(reach, added * (_LEAST_MARGIN + _MORE_MARGIN * added / (added + reach)))
        lowest, highest = self.limits
        lower, upper = self.forecast - reach, self.forecast + reach
        return lower if lowest is None else max(lower, lowest), upper if highest is None else min(
            upper, highest
        )
