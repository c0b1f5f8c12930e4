"""What a morning has left that someone should look at."""

import polars as pl

from streamcp.engine import Engine, fleet_of
from streamcp.errors import TableError
from streamcp.tables import OFFSET, series_and_times


def troubled_intervals(engine: Engine, intervals: pl.DataFrame, before: pl.DataFrame) -> dict[str, int]:
    """How many have each status other than ok. `before` is the `health` that the run began with.

    Exports overlap, so an interval counts only if its time is new or its series' newest has the same status.
    """
    if intervals.is_empty() or (intervals["status"] == "ok").all():
        return {}
    intervals = intervals[
        [name for name in ("series", "time", OFFSET, "status") if name in intervals.columns]
    ]
    if "series" in intervals.columns:
        troubled = intervals.filter(pl.col("status") != "ok")["series"].unique()
        intervals = intervals.filter(pl.col("series").is_in(troubled.implode(), nulls_equal=True))
    try:
        rows = series_and_times(fleet_of(engine), intervals)
    except TableError:  # A log may have dates for one series and numbers for another.
        rows = pl.DataFrame({"series": "", "time": pl.Series([None] * intervals.height, dtype=pl.Float64)})
    rows = rows.with_columns(intervals["status"])
    rows = rows.join(before["series", "last_forecast"], on="series", how="left", maintain_order="left")
    status, time = pl.col("status"), pl.col("time")
    is_new = (time > pl.col("last_forecast")).fill_null(True)
    lasts = status == status.sort_by(time, maintain_order=True).last().over("series")
    return dict(rows.filter(status != "ok", is_new | lasts)["status"].value_counts().rows())
