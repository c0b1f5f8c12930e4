"""How often the actuals stayed below each quantile."""

from dataclasses import dataclass

import numpy as np

from streamcp_connectors.report.ranking import Candidate
from streamcp_connectors.report.significance import Sample

MOST_QUANTILES = 99


@dataclass(frozen=True)
class CalibrationPlot:
    name: str
    count: int
    pinball: float | None
    nominal: list[float]
    observed: list[float]
    low: list[float]
    high: list[float]


def calibration_plot(candidate: Candidate) -> CalibrationPlot | None:
    """Of the scored forecasts whose quantiles are all bounded. A tie may count either way."""
    history, settings = candidate.history, candidate.history.trial.engine.settings
    quantiles = list(zip(settings.quantiles, settings.quantile_names, strict=True))
    if not quantiles or history.is_sets:
        return None
    usable = history.scored & np.isfinite(history.floats(quantiles[-1][1]) - history.floats(quantiles[0][1]))
    if not usable.any():
        return None
    actual, sample = history.floats("actual")[usable], Sample(history.step[usable[history.scored]])
    points = []
    for place in np.linspace(0, len(quantiles) - 1, min(len(quantiles), MOST_QUANTILES)).round().astype(int):
        nominal, values = quantiles[place][0] / 100, history.floats(quantiles[place][1])[usable]
        below, up_to = sample.coverage(actual >= values), sample.coverage(actual > values)
        observed = min(max(nominal, below.share[0]), up_to.share[0])
        points.append((nominal, observed, below.range()[0][0], up_to.range()[1][0]))
    pinball = candidate.verdicts[0].further.get("pinball")
    return CalibrationPlot(candidate.name, len(actual), pinball, *np.round(points, 6).T.tolist())
