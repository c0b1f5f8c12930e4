"""Judges series by their saved records, so that none need be loaded."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streamcp.fleet.fleet import Fleet
from streamcp.kernels.durations import DAY
from streamcp.methods.base.interface import STATUSES, WARMING_UP
from streamcp.settings.settings import Settings

if TYPE_CHECKING:
    import polars as pl

WORST_FIRST = ["stale", "low_coverage", "fallback", "warming_up", "unbounded", "empty", "late", "ok"]
_LEAST_SURPRISE = np.log(1000)  # Of a coverage that is too low to be chance.
_LEEWAY = DAY  # The series of one morning may come in separate runs.
_LEADING_SHARE = 0.99  # Of the series lie at or behind the fleet's present.


def statuses(rows: NDArray[Any], settings: Settings, now: NDArray[np.float64] | float = np.nan) -> list[str]:
    """For `Summary` rows. A series is stale by its own times, by the other series' or as of `now`."""
    found = np.array(STATUSES, object)[np.nan_to_num(rows["status"], nan=WARMING_UP).astype(np.int64)]
    is_left_behind = _present(rows) - _LEEWAY * rows["dated"] > rows["stale_after"]
    is_left_behind &= found != "warming_up"
    found[_covers_too_little(rows, settings) & (found != "stale")] = "low_coverage"
    found[is_left_behind | (now > rows["stale_after"])] = "stale"
    return list(found)


def _present(rows: NDArray[Any]) -> NDArray[np.float64]:
    """How far the actuals of the other series have come, for dates and for numbers.

    A series whose times have just leapt may have a wrong clock, and has no say.
    """
    present = np.full(len(rows), np.nan)
    is_steady = rows["longest_gap"] <= rows["stale_after"] - rows["last_actual"]
    for kind in (rows["dated"] == 1, rows["dated"] == 0):
        if len(times := rows["last_actual"][kind & is_steady]):
            present[kind] = np.quantile(times, _LEADING_SHARE, method="higher")
    return present


def _covers_too_little(rows: NDArray[Any], settings: Settings) -> NDArray[np.bool_]:
    """Chernoff's bound at each level. Misses come in runs, so n times count as √n independent ones."""
    aim, coverage = 1 - np.array(settings.alphas), np.clip(rows["coverage"], 1e-9, 1 - 1e-9)
    divergence = coverage * np.log(coverage / aim) + (1 - coverage) * np.log((1 - coverage) / (1 - aim))
    is_low = (coverage < aim) & (np.sqrt(rows["recent"])[:, None] * divergence > _LEAST_SURPRISE)
    return np.asarray(is_low.any(axis=1))


def health(fleet: Fleet) -> "pl.DataFrame":
    """What tells, for each series, what a run has done to it. Times are as the ledger counts them."""
    import polars as pl

    records = fleet.records()
    rows, kept = records["summary"], ("dated", "last_forecast", "last_drift", "provisional")
    outliers = ("outliers", "outlier_time", "outlier_actual")
    columns = {
        "series": pl.Series(list(fleet.held), dtype=pl.String),
        "status": pl.Series(statuses(rows, fleet.settings), dtype=pl.String),
        "revised": records["head"]["series"]["revised"].copy(),
        **{name: rows[name].copy() for name in (*kept, *outliers)},
    }
    return pl.DataFrame(columns, nan_to_null=True)
