"""The runs of forecasts in which misses came thickest or fell furthest."""

import math
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import polars as pl

from streamcp_connectors.report.history import History, Outcomes

MOST_STRETCHES = 8
FEWEST_MISSES = 3
_CANDIDATES = 500


@dataclass(frozen=True)
class Stretch:
    lane: int
    rows: range
    """Its places in the history."""
    start: float
    end: float
    count: int
    above: int
    below: int
    furthest: float


def worst_stretches(history: History, level: float) -> list[Stretch]:
    """By turns, the run in which misses came thickest and the one with the furthest miss."""
    outcomes = history.outcomes[level]
    runs = _runs(history, outcomes)
    thickest = runs.filter(pl.col("misses") >= FEWEST_MISSES).sort(
        "height", descending=True, maintain_order=True
    )
    rankings = [thickest.select("first", "peak")]
    if not history.is_sets:
        furthest = runs.sort("distance", descending=True, maintain_order=True)
        rankings.append(furthest.select("first", pl.max_horizontal("peak", "furthest")))
    found: list[Stretch] = []
    for pair in zip_longest(*(ranking.head(_CANDIDATES).rows() for ranking in rankings)):
        for first, last in filter(None, pair):
            stretch = _stretch(history, outcomes, range(first, last + 1))
            if not any(_same_event(history, stretch, other) for other in found):
                found.append(stretch)
            if len(found) == MOST_STRETCHES:
                return found
    return found


def _runs(history: History, outcomes: Outcomes) -> pl.DataFrame:
    """The climbs of Page's cumulative sum, which weighs a miss rate halfway from α to 1 against α.

    `distance` is the furthest miss in its lane's mean widths, so that small series compete with large ones.
    """
    alpha, missed = outcomes.alpha, outcomes.missed
    evidence = np.where(missed, math.log((1 + alpha) / 2 / alpha), math.log(0.5)) * history.scored
    widths, bounded = (np.bincount(history.lane, values) for values in (outcomes.width, outcomes.bounded))
    usual = np.where(widths > 0, widths / np.maximum(bounded, 1), 1.0)
    distance = np.abs(outcomes.beyond) / usual[history.lane]
    total, row, height = pl.col("evidence").cum_sum(), pl.col("row"), pl.col("height")
    is_first = pl.col("lane").diff().fill_null(1) != 0
    return (
        pl.LazyFrame({"lane": history.lane, "evidence": evidence, "missed": missed, "distance": distance})
        .with_row_index("row")
        .with_columns(height=(total - total.cum_min().clip(upper_bound=0)).over("lane"))
        .with_columns(run=((height.shift() <= 0) | is_first).cum_sum())
        .filter("missed")
        .group_by("run", maintain_order=True)
        .agg(
            height.max(),
            pl.col("distance").max(),
            first=row.first(),
            peak=row.get(height.arg_max()),
            misses=height.arg_max() + 1,
            furthest=row.get(pl.col("distance").arg_max()),
        )
        .collect()
    )


def _stretch(history: History, outcomes: Outcomes, rows: range) -> Stretch:
    beyond = outcomes.beyond[rows.start : rows.stop]
    return Stretch(
        lane=int(history.lane[rows.start]),
        rows=rows,
        start=float(history.at[rows.start]),
        end=float(history.at[rows[-1]]),
        count=int(history.scored[rows.start : rows.stop].sum()),
        above=int((beyond > 0).sum()),
        below=int((beyond < 0).sum()),
        furthest=float(np.abs(beyond).max()),
    )


def _same_event(history: History, one: Stretch, other: Stretch) -> bool:
    """One bad day shows at every lead of its series."""
    overlap = one.start <= other.end and other.start <= one.end
    return overlap and history.series_of(one.lane) == history.series_of(other.lane)
