"""A model's point prediction on its way into the engine, and its interval on the way out."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from streamcp_connectors.river.movement import Forecast
from streamcp_connectors.river.sketch import Numbers, as_number

UNBOUNDED = (-math.inf, math.inf)
_LEAST_MARGIN, _MORE_MARGIN = 1.2, 2.0


def point_forecast(prediction: object, numbers: Numbers | None) -> Forecast | None:
    """None if the model has no answer, or has diverged."""
    forecast = as_number(prediction)
    if forecast is None:
        return None
    return {"forecast": forecast} if numbers is None else {"forecast": forecast, "x": numbers}


@dataclass(frozen=True)
class Caution:
    """Where past scores may not apply, an interval is centred on its forecast and widened by the movement."""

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
        lower = lower if lowest is None else max(lower, lowest)
        return lower, upper if highest is None else min(upper, highest)
