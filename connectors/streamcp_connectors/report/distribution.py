"""How often the actuals stayed below each quantile."""

from dataclasses import dataclass

import numpy as np

from streamcp_connectors.report.history import History
from streamcp_connectors.report.significance import RISK, Sample
from streamcp_connectors.report.verdict import Standing

MOST_QUANTILES = 99
# A gap under a point is immaterial, however certain it is, and "held" must rule out one of five points.
TOLERANCE, ASSURANCE = 0.01, 0.05


@dataclass(frozen=True)
class Calibration:
    count: int
    nominal: list[float]
    observed: list[float]
    low: list[float]
    high: list[float]
    off: list[bool]
    """Away from the nominal share by more than chance explains, given how many quantiles there are."""

    @property
    def standing(self) -> Standing:
        if any(self.off):
            return Standing.OFF
        reach = np.abs(np.array([self.low, self.high]) - self.nominal).max()
        return Standing.HELD if reach <= ASSURANCE else Standing.SO_FAR

    @property
    def furthest(self) -> int:
        """The place of the largest gap, among those that are off if any is."""
        return int((np.abs(np.subtract(self.observed, self.nominal)) + self.off).argmax())


def calibration_of(history: History) -> Calibration | None:
    """Of the scored forecasts whose quantiles are all bounded. A tie may count either way."""
    prefix = "quantile_"
    quantiles = sorted(
        (float(name.removeprefix(prefix)), name) for name in history.rows.columns if name.startswith(prefix)
    )
    if not quantiles or history.is_sets:
        return None
    usable = (
        history.scored
        & np.isfinite(history.floats(quantiles[0][1]))
        & np.isfinite(history.floats(quantiles[-1][1]))
    )
    if not usable.any():
        return None
    actual, sample = history.floats("actual")[usable], Sample(history.step[usable[history.scored]])
    places = np.linspace(0, len(quantiles) - 1, min(len(quantiles), MOST_QUANTILES)).round().astype(int)
    points, off, risk = [], [], RISK / len(places)
    for place in places:
        nominal, values = quantiles[place][0] / 100, history.floats(quantiles[place][1])[usable]
        below, up_to = sample.coverage(actual >= values), sample.coverage(actual > values)
        observed = min(max(nominal, below.share[0]), up_to.share[0])
        points.append((nominal, observed, below.range()[0][0], up_to.range()[1][0]))
        is_chance = below.range(risk)[0][0] <= nominal <= up_to.range(risk)[1][0]
        off.append(bool(not is_chance and abs(observed - nominal) > TOLERANCE))
    nominals, shares, low, high = np.round(points, 6).T.tolist()
    return Calibration(len(actual), nominals, shares, low, high, off)
