"""What a backtest's rows suggest that the user could tell the engine."""

import polars as pl

_FEWEST_TIMES = 30  # For each lead, or a calibration of its own would mostly be warming up.
_MOST_LEADS = 1000


def has_leads_to_calibrate(rows: pl.DataFrame) -> bool:
    """Whether several leads recur, and no `horizon` keeps them apart already."""
    if "horizon" in rows.columns or not {"time", "issued"} <= set(rows.columns):
        return False
    time, issued = rows["time"], rows["issued"]
    if time.dtype.is_temporal() and issued.dtype.is_temporal():
        time, issued = time.dt.epoch("us"), issued.dt.epoch("us")
    elif not (time.dtype.is_numeric() and issued.dtype.is_numeric()):
        return False
    leads = pl.DataFrame({"lead": time - issued, "time": time}).drop_nulls().group_by("lead").n_unique()
    usual = leads.filter(pl.col("time") >= _FEWEST_TIMES)["time"]
    return (
        len(usual) > 1
        and leads.height <= _MOST_LEADS
        and float(usual.sum()) >= 0.9 * float(leads["time"].sum())
    )
