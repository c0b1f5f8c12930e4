"""What was missing, repeated or refused."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from streamcp.backtesting import BacktestResult
from streamcp_connectors.report.history import History

# A series has gaps only if this share of its steps are equal. Otherwise it is simply irregular.
REGULAR_SHARE = 0.8


@dataclass(frozen=True)
class Tally:
    name: str
    count: int
    meaning: str


def tallies(result: BacktestResult, history: History) -> list[Tally]:
    rows, statuses = history.trial.rows, Counter(dict(history.trial.rows["status"].value_counts().rows()))
    counts = history.engine.counts if history.engine else None
    waiting = int((rows["status"].is_not_null() & rows["actual"].is_null()).sum())
    repeats = rows.height - statuses[None] - statuses["late"] - waiting - history.count
    refused_rows = len(history.trial.replayed.refusals) if result.trials and result.source is not None else 0
    found = {
        "Scored": (history.count, "Forecasts with an actual. Every figure here rests on them."),
        "No actual": (waiting, "Given an interval, but counted as neither hit nor miss."),
        "No forecast": (statuses[None] - refused_rows, "Rows without a forecast get no interval."),
        "Skipped times": (_skipped_times(history), "Steps of a regular series that have no forecast."),
        "Repeated": (
            counts.repeated if counts else max(repeats, 0),
            "Forecasts and actuals that came again. Each counts once.",
        ),
        "Late": (
            counts.late if counts else statuses["late"],
            "Came too late to be judged without look-ahead, so not scored.",
        ),
        "Stale": (
            statuses["stale"],
            "Made when no actual had come for much longer than usual. They are scored.",
        ),
        "Fallback": (
            statuses["fallback"],
            "The plain interval was sent, since the method was losing to it. They are scored.",
        ),
    }
    if counts:
        found |= {
            "Revised": (counts.revised, "Actuals that changed. The last value counts."),
            "Replaced": (counts.replaced, "Forecasts that a correction took the place of."),
            "Expired": (counts.expired, "Waited too long for their other half, so not learned from."),
        }
    found["Refused"] = (len(result.refusals), "Could not be read, and changed nothing.")
    return [Tally(name, *rest) for name, rest in found.items()]


def _skipped_times(history: History) -> int:
    if not history.timed or not len(history.lane):
        return 0
    gap, usual = pl.col("gap"), pl.col("usual")
    times = history.rows.select("series", "instant")
    if len(history.starts) > history.series_count:
        times = times.unique().sort("series", "instant")
    series = (
        times.lazy()
        .with_columns(series=pl.col("series").rle_id(), gap=pl.col("instant").diff())
        .filter(pl.col("series").diff() == 0)
        .with_columns(usual=gap.median().over("series"))
        .group_by("series")
        .agg(
            regular=((gap / usual - 1).abs() < 0.12).mean(),  # Months and days at a clock change vary.
            skipped=((gap / usual).round() - 1).clip(lower_bound=0).sum(),
        )
        .filter(pl.col("regular") >= REGULAR_SHARE)
        .collect()
    )
    return int(np.sum(series["skipped"].to_numpy()))
