"""Coverage of all series in a moving window, and where a calibrated method's would stay."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from streamcp.tables import Floats
from streamcp_connectors.report.history import History
from streamcp_connectors.report.significance import RISK, Sample

MOST_POINTS = 600
# The window is a fiftieth of the history. A short history's grows to this many forecasts, or to a third.
SMALLEST_WINDOW = 200


@dataclass(frozen=True)
class Curve:
    coverage: Floats
    independent: tuple[Floats, Floats]
    clustered: tuple[Floats, Floats]


@dataclass(frozen=True)
class Rolling:
    window: int
    """The usual number of forecasts behind a point."""
    at: Floats
    levels: list[Curve]


def roll(history: History, levels: Sequence[float]) -> Rolling | None:
    if not history.count:
        return None
    steps = int(history.step.max()) + 1
    points = min(steps, MOST_POINTS)
    point = history.step * points // steps
    reach = max(1, points // 50, min(points // 3, round(points * SMALLEST_WINDOW / history.count)))

    def in_window(values: Floats | None) -> Floats:
        running: Floats = np.concatenate([[0.0], np.bincount(point, values).cumsum()])
        return running[reach:] - running[:-reach]

    at = np.full(points, -np.inf)
    np.maximum.at(at, point, history.at[history.scored])
    count, curves = in_window(None), []
    # Clustering is measured over quarter windows. Whole ones would widen the band to fit any drift.
    quarters = Sample(history.step, waves=4 * points // reach)
    for level in levels:
        missed = history.outcomes[level].missed[history.scored]
        worth = quarters.coverage(missed).effective[0] / history.count
        coverage = 1 - in_window(missed.astype(np.float64)) / count
        curves.append(Curve(coverage.round(4), _band(count, level), _band(count * worth, level)))
    return Rolling(round(float(np.median(count))), at[reach - 1 :], curves)


def _band(count: Floats, level: float) -> tuple[Floats, Floats]:
    """A beta distribution stands in for the binomial share, since counts need not be whole."""
    weight = np.maximum(count - 1, 0.01)
    low, high = (
        betaincinv(weight * level / 100, weight * (1 - level / 100), tail).round(4)
        for tail in (RISK / 2, 1 - RISK / 2)
    )
    return low, high
