"""The latest whole path of a backtest, with its band and some scenarios."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from streamcp.engine import Engine
from streamcp.errors import StreamcpError
from streamcp_connectors.report.ranking import Candidate
from streamcp_connectors.report.words import shown

SCENARIOS = 20
_INPUTS = r"^(series|time|issued|horizon|group|forecast|x_.+|rival_.+|forecast_p\d.*)$"


@dataclass(frozen=True)
class Day:
    name: str
    series: str
    at: list[float]
    forecast: list[float]
    actual: list[float | None]
    levels: list[dict[str, list[float]]]
    """The columns of each level's interval, band, total and peak."""
    scenarios: list[list[float]]


def latest_day(candidate: Candidate, levels: Sequence[float]) -> Day | None:
    """A path that is less than half as long as usual, as at the end of a file, is passed over."""
    history = candidate.history
    if "path_status" not in history.rows.columns or not {"issued", "time"} <= set(history.rows.columns):
        return None
    steps = pl.len().over("series", "issued")
    rows = history.rows.filter(pl.col("path_status") == "ok").filter(2 * steps >= steps.median(), steps > 1)
    if rows.is_empty():
        return None
    last = rows.row(rows["issued"].arg_max() or 0, named=True)
    path = rows.filter(series=last["series"], issued=last["issued"]).unique("instant").sort("instant")
    sides = [f"{kind}{side}" for kind in ("", "band_", "total_", "peak_") for side in ("lower", "upper")]
    return Day(
        candidate.name,
        shown(str(last["series"])),
        at=path["at"].to_list(),
        forecast=path["forecast"].to_list(),
        actual=path["actual"].to_list(),
        levels=[{side: path[f"{side}_{level}"].to_list() for side in sides} for level in levels],
        scenarios=_scenarios(history.trial.engine, path.select(pl.col(_INPUTS))),
    )


def _scenarios(engine: Engine, path: pl.DataFrame) -> list[list[float]]:
    """None from a method without quantiles, or from an engine that has seen too few of this series' paths."""
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            drawn = engine.scenarios(path, SCENARIOS)
    except (StreamcpError, UserWarning):
        return []
    return list(drawn.tolist()) if np.isfinite(drawn).all() else []
