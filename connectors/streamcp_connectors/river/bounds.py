"""A model's point prediction on its way into the engine, and its interval on the way out."""

import math
from collections.abc import Mapping

from river import conf

from streamcp.events import Interval
from streamcp.methods import MAX_COVARIATES
from streamcp_connectors.river.calibration import Forecast
from streamcp_connectors.river.sketch import as_number


def point_forecast(prediction: object, x: object) -> Forecast | None:
    """None if the model has no answer, or has diverged. Numeric features go along, unless there are many."""
    forecast = as_number(prediction)
    if forecast is None:
        return None
    if not isinstance(x, Mapping) or not 0 < len(x) <= MAX_COVARIATES:
        return {"forecast": forecast}
    numbers = {ascii(name)[:200]: as_number(value) for name, value in x.items()}
    return {"forecast": forecast, "x": numbers}


def river_interval(answer: Interval | None) -> conf.Interval:
    if answer is None:
        return conf.Interval(-math.inf, math.inf)
    return conf.Interval(*answer.lower.values(), *answer.upper.values())
