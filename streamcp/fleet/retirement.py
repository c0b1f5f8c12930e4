"""Decides which series have gone quiet, from event times alone."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FEWEST_EVENTS_BETWEEN_CHECKS = 256


def event_count(series: NDArray[Any]) -> NDArray[np.int64]:
    count: NDArray[np.int64] = series["dated_events"] + series["tick_events"] + series["timeless_forecasts"]
    return count


@dataclass
class Retirement:
    """The engine's clock is the median time of recent events, and must hold for two checks to count.

    A wrong timestamp, or one series with a wrong clock, then cannot retire the others.
    """

    events_until_check: int = _FEWEST_EVENTS_BETWEEN_CHECKS
    clock: float | None = None
    furthest: float | None = None

    def quiet_rows(self, series: NDArray[Any], patience: float) -> list[int]:
        """Of these `Series`. Those that have had events must then be marked as `heard`."""
        self.events_until_check = max(_FEWEST_EVENTS_BETWEEN_CHECKS, 2 * len(series))
        recent = event_count(series) - series["events_at_check"]
        voters = (recent > 0) & ~np.isnan(series["latest"])
        previous = self.clock
        if voters.any():
            times, weights = series["latest"][voters], recent[voters]
            self.clock = float(np.quantile(times, 0.5, weights=weights, method="inverted_cdf"))
        if self.clock is None:
            return []
        confirmed = -math.inf if previous is None else min(previous, self.clock)
        if previous is not None:
            self.furthest = confirmed if self.furthest is None else max(self.furthest, confirmed)
        return np.flatnonzero((recent == 0) & (series["heard"] < confirmed - patience)).tolist()

    @property
    def heard(self) -> float | None:
        """During a backfill the clock runs behind, but the series that take part are active now."""
        return self.clock if self.clock is None or self.furthest is None else max(self.clock, self.furthest)
