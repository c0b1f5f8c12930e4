"""Whether a level held."""

from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import numpy as np

from streamcp_connectors.report.history import History
from streamcp_connectors.report.significance import (
    ChiSquare,
    Coverage,
    Sample,
    christoffersen,
    conditional_coverage,
    kupiec,
)

# Both are shares of the miss rate α. At 90%, a gap under 1 point is immaterial, however certain it is,
# and "held" needs evidence that coverage is above 85%.
TOLERANCE, ASSURANCE = 0.1, 0.5


class Standing(Enum):
    HELD = "Held", "good"
    GENEROUS = "Held, with room to spare", "good"
    SO_FAR = "Held so far", "fair"
    UNCLEAR = "Low, but could be chance", "fair"
    PROPPED = "Held only by unbounded intervals", "bad"
    SHORT = "Fell short", "bad"
    OFF = "Off their levels", "bad"
    TOO_FEW = "Too few to judge", "fair"
    UNTESTED = "Not tested", "fair"

    def __init__(self, words: str, tone: str) -> None:
        self.words, self.tone = words, tone


@dataclass(frozen=True)
class Evidence:
    """`low`, `high` and `effective` are of the bounded intervals."""

    low: float
    high: float
    effective: int
    bounded_coverage: float
    above: int
    below: int
    kupiec: ChiSquare
    christoffersen: ChiSquare
    both: ChiSquare
    miss_after_miss: float | None


@dataclass(frozen=True)
class Verdict:
    """The backtest summary's row for one level, and what follows from it."""

    level: float
    scored: int
    coverage: float | None
    width: float | None
    winkler: float | None
    unbounded: float | None
    further: dict[str, Any] = field(default_factory=dict)
    """The figures that only some backtests have, such as the coverage of bands."""
    standing: Standing = Standing.UNTESTED
    evidence: Evidence | None = None


def standing_of(coverage: Coverage, level: float) -> Standing:
    """For the coverage of one group."""
    target, alpha = level / 100, 1 - level / 100
    share, (low, high) = coverage.share[0], (side[0] for side in coverage.range())
    if share < target - TOLERANCE * alpha:
        return Standing.SHORT if high < target else Standing.UNCLEAR
    if low < target - ASSURANCE * alpha:
        return Standing.SO_FAR
    return Standing.GENEROUS if low > target and share > target + TOLERANCE * alpha else Standing.HELD


def judge(history: History) -> list[Verdict]:
    verdicts = [
        Verdict(level, **totals.means(), further=totals.further_means(True))
        for level, totals in history.trial.totals().items()
    ]
    return [verdict if verdict.width is None else _weighed(verdict, history) for verdict in verdicts]


def _weighed(verdict: Verdict, history: History) -> Verdict:
    level = verdict.level
    outcomes = history.outcomes[level]
    beyond, bounded = outcomes.beyond[history.scored], outcomes.bounded[history.scored]
    missed, lane = beyond != 0, history.lane[history.scored]
    # An unbounded interval cannot miss, so it is no evidence that the level holds.
    coverage = Sample(history.step[bounded]).coverage(missed[bounded])
    standing = standing_of(coverage, level)
    if missed.mean() <= (1 + TOLERANCE) * outcomes.alpha:
        standing = {Standing.SHORT: Standing.PROPPED, Standing.UNCLEAR: Standing.TOO_FEW}.get(
            standing, standing
        )

    follows = lane[1:] == lane[:-1]
    before, after = missed[:-1][follows], missed[1:][follows]
    rate, clustering = kupiec(int(missed.sum()), len(missed), outcomes.alpha), christoffersen(before, after)
    low, high = coverage.range()
    evidence = Evidence(
        low=float(low[0]),
        high=float(high[0]),
        effective=round(coverage.effective[0]),
        bounded_coverage=float(coverage.share[0]),
        above=int(np.count_nonzero(beyond > 0)),
        below=int(np.count_nonzero(beyond < 0)),
        kupiec=rate,
        christoffersen=clustering,
        both=conditional_coverage(rate, clustering),
        miss_after_miss=float(after[before].mean()) if before.any() else None,
    )
    return replace(verdict, standing=standing, evidence=evidence)
