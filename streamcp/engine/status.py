"""How each series is doing, as a table with the worst first."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamcp.engine.health import WORST_FIRST, statuses
from streamcp.errors import SettingsError
from streamcp.events.times import Clock, format_time
from streamcp.settings.settings import Settings
from streamcp.tables.moments import as_datetimes


def status_table(names: list[str], records: NDArray[Any], settings: Settings, now: object) -> pl.DataFrame:
    rows = records["summary"]
    has_times = ~np.isnan(np.fmax(rows["last_forecast"], rows["last_actual"]))
    dated = rows["dated"] == 1
    present = np.full(len(rows), np.nan)
    if now is not None:
        moment, kind = Clock(settings.timezone, settings.time_unit, settings.utc).read("now", now)
        comparable = has_times & (dated == bool(kind))
        if has_times.any() and not comparable.any():
            raise SettingsError(f"now must be a {'number' if kind else 'date'}, like the times of the series")
        present[comparable] = moment

    def times(name: str) -> pl.Series:
        return _spelled(rows[name], dated, set(dated[has_times].tolist()), settings.timezone or "UTC")

    by_level = {
        f"recent_{measure}_{level}": pl.Series(rows[measure][:, place], nan_to_null=True)
        for place, level in enumerate(settings.level_names)
        for measure in ("coverage", "width")
    }
    table = pl.DataFrame(
        {
            "series": pl.Series(names, dtype=pl.String),
            "status": pl.Series(statuses(rows, settings, present), dtype=pl.String),
            "last_forecast": times("last_forecast"),
            "last_actual": times("last_actual"),
            **{name: rows[name].astype(np.int64) for name in ("open", "learned")},
            **by_level,
            "recent_revisions": rows["recent_revisions"].astype(np.int64),
            "provisional": rows["provisional"] == 1,
            "last_drift": times("last_drift"),
        }
    )
    coverage = f"recent_coverage_{settings.level_names[-1]}"
    return table.sort(pl.col("status").cast(pl.Enum(WORST_FIRST)), coverage, "series")


def _spelled(times: NDArray[np.float64], dated: NDArray[np.bool_], kinds: set[bool], zone: str) -> pl.Series:
    """Dates or numbers, and text if some series have the one and some the other."""
    if len(kinds) > 1:
        pairs = zip(times.tolist(), dated.tolist(), strict=True)
        return pl.Series(
            [str(format_time(*pair)) if pair[0] == pair[0] else None for pair in pairs], dtype=pl.String
        )
    if kinds != {False}:
        return as_datetimes(np.ascontiguousarray(times), zone)
    ticks = pl.Series(times, nan_to_null=True)
    return ticks.cast(pl.Int64) if (ticks % 1 == 0).all() else ticks
