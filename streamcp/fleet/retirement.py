"""Decides which series have gone quiet, from event times alone."""

import math
from dataclasses import dataclass

import numpy as np

from streamcp.ledger import access
from streamcp.ledger.store import Store

_FEWEST_EVENTS_BETWEEN_CHECKS = 256


@dataclass
class Retirement:
    """The engine's clock is the median time of recent events, and must hold for two checks to count.

    A wrong timestamp, or one series with a wrong clock, then cannot retire the others.
    """

    events_until_check: int = _FEWEST_EVENTS_BETWEEN_CHECKS
    clock: float | None = None
    furthest: float | None = None

    def quiet_series(self, store: Store, patience: float) -> list[str]:
        self.events_until_check = max(_FEWEST_EVENTS_BETWEEN_CHECKS, 2 * len(store.indices))
        series = store.heads()["series"]
        events = series["dated_events"] + series["tick_events"] + series["timeless_forecasts"]
        recent = events - series["events_at_check"]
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
        self.mark_heard(store)
        quiet = (recent == 0) & (series["heard"] < confirmed - patience)
        return [name for name, index in store.indices.items() if quiet[index]] if quiet.any() else []

    def mark_heard(self, store: Store) -> None:
        if self.clock is not None:
            # During a backfill the clock runs behind, but the series that take part are active now.
            heard = self.clock if self.furthest is None else max(self.clock, self.furthest)
            access.mark_heard(store.root, store.place_count, heard)
